"""Splitting of text into blocks of complete lines, and checksums for resuming after them."""

import codecs
import hashlib
import itertools
import re
import tempfile
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any, NamedTuple

from odavg_stream.io.options import MAX_LINE_BYTES, InputError
from odavg_stream.io.read.source import BLOCK_BYTES

LINE_TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
NOT_UTF8 = "the line is not in the encoding of the text before it; name one with --encoding"
_RECENT_BYTES = 1 << 16  # text kept before the last line, as a sample of complete rows
_EARLY_MARKS = 40  # one per line at first, to detect a different input on a live pipe early
_PREVIEW_BYTES = 200  # kept from an oversized line, to identify it
_LINE_END = re.compile(rb"\r\n?|\n")


class LineBlock(NamedTuple):
    """Complete lines with their terminators. `data` is empty while the input is idle."""

    data: bytes = b""
    line: int = 0  # the number of the first line
    line_count: int = 0
    position: dict[str, Any] | None = None  # the checkpoint after these lines
    error: str | None = None  # why `data`, a part of one line, is invalid


class PrefixChecksums:
    """Checksums of prefixes of the text read, by which a later run recognizes the same input."""

    def __init__(self) -> None:
        self.offset = 0
        self.marks: list[tuple[int, str]] = []  # (offset, checksum), at doubling offsets
        self.is_truncated = False  # whether verification failed only because the text ended
        self.recent = b""  # the last lines
        self._hash = hashlib.sha256()

    def add_text(self, data: bytes) -> None:
        """Append `data` to the text read."""
        while len(self.marks) < _EARLY_MARKS and (end := _LINE_END.search(data)):
            self._update_hash(data[: end.end()])
            self.marks.append(self._make_mark())
            data = data[end.end() :]
        self._update_hash(data)
        if self.marks and self.offset >= 2 * self.marks[-1][0]:
            self.marks.append(self._make_mark())

    def get_position(self, line: int, is_unterminated: bool) -> dict[str, Any]:
        """Return the current position: the start of `line`, or its end if `is_unterminated`."""
        marks = [*self.marks, self._make_mark()]
        return {"line": line, "unended": is_unterminated, "marks": marks}

    def get_text_before(self, position: dict[str, Any]) -> bytes:
        """Return the part of `recent` before `position`."""
        return self.recent[: max(len(self.recent) - self.offset + position["marks"][-1][0], 0)]

    def verify_prefix(
        self, position: dict[str, Any], text: Iterator[bytes], is_file: bool
    ) -> Generator[None, None, tuple[bool, Iterator[bytes]]]:
        """Read `text` up to `position`, and return whether it matches the checksums there.

        Also return the text after `position` or, for a pipe that does not match, all of it.
        """
        marks = [(offset, digest) for offset, digest in position["marks"]]
        spool = tempfile.SpooledTemporaryFile(16 * BLOCK_BYTES)  # noqa: SIM115
        rest = b""
        for offset, digest in marks:
            while self.offset < offset:
                if not rest:
                    block = next(text, None)
                    if block is None:
                        self.is_truncated = True
                        break
                    if not is_file:
                        spool.write(block)
                    rest = block
                    yield None
                size = offset - self.offset
                self._update_hash(rest[:size])
                rest = rest[size:]
            if self._make_mark() != (offset, digest):
                return False, itertools.chain(_replay_spool(spool), text)
        spool.close()
        self.marks = marks[:-1]
        return True, itertools.chain([rest], text)

    def _update_hash(self, data: bytes) -> None:
        self._hash.update(data)
        self.offset += len(data)
        text = self.recent + data
        last = max(text.rfind(b"\n"), text.rfind(b"\r"), len(text) - MAX_LINE_BYTES)
        self.recent = text[max(last - _RECENT_BYTES, 0) :]

    def _make_mark(self) -> tuple[int, str]:
        return self.offset, self._hash.hexdigest()[:24]


def _replay_spool(spool: IO[bytes]) -> Iterator[bytes]:
    with spool:
        spool.seek(0)
        yield from iter(lambda: spool.read(BLOCK_BYTES), b"")


def split_line_blocks(
    text: Iterator[bytes],
    line: int,
    checksums: PrefixChecksums | None,
    is_unterminated: bool = False,
    should_repeat: Callable[[bytes, bytes], bool] = lambda prefix, rest: True,
) -> Iterator[LineBlock]:
    """Regroup `text`, which starts in line number `line`, into blocks of complete lines.

    If `is_unterminated`, `text` continues a line that was already yielded. If that line has grown,
    it is yielded in full when `should_repeat(prefix, rest)` is true, and otherwise as a blank line.
    """
    buffer = b""
    prefix = checksums.recent.splitlines()[-1] if checksums and is_unterminated else b""
    long_prefix: bytes | None = None  # of an oversized line whose end has not been read

    def make_block(data: bytes, long_prefix: bytes | None = None) -> LineBlock:
        nonlocal line, is_unterminated
        if checksums:
            checksums.add_text(data)
        is_terminated, error = data.endswith((b"\n", b"\r")), None
        if is_unterminated and data.strip():
            data = prefix + data if should_repeat(prefix, data) else b""
        if line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        if long_prefix is not None:
            data, error = long_prefix.decode(errors="replace").encode(), LINE_TOO_LONG
        if not data.endswith((b"\n", b"\r")):
            data += b"\n"
        line_count = data.count(b"\n")
        if b"\r" in data:
            line_count += data.count(b"\r") - data.count(b"\r\n")
        line, is_unterminated = line + line_count, False
        is_open = not is_terminated
        position = checksums.get_position(line - is_open, is_open) if checksums else None
        return LineBlock(data, line - line_count, line_count, position, error)

    for data in text:
        if not data:
            yield LineBlock()
            continue
        buffer += data
        # A final carriage return can be the first half of CRLF.
        end = max(buffer.rfind(b"\n"), buffer.rfind(b"\r", 0, -1)) + 1
        if is_unterminated and long_prefix is None and (first := _LINE_END.search(buffer, 0, end)):
            yield make_block(buffer[: first.end()])
            buffer, end = buffer[first.end() :], end - first.end()
        if long_prefix is not None or len(buffer) > MAX_LINE_BYTES:
            first = _LINE_END.search(buffer, 0, end)
            line_size = first.start() if first else len(buffer) - 1
            if long_prefix is None and line_size > MAX_LINE_BYTES:
                if line == 1:
                    raise InputError(f"line 1: {LINE_TOO_LONG}")
                long_prefix = buffer[:_PREVIEW_BYTES]
            if long_prefix is not None and first:
                yield make_block(buffer[: first.end()], long_prefix)
                buffer, end, long_prefix = buffer[first.end() :], end - first.end(), None
            elif long_prefix is not None:
                if checksums:
                    checksums.add_text(buffer[:-1])
                buffer = buffer[-1:]
        if end:
            yield make_block(buffer[:end])
            buffer = buffer[end:]
    if buffer:
        yield make_block(buffer, long_prefix)
