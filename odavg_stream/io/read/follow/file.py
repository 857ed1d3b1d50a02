"""An open file of a log, which a writer can still append to or truncate."""

import codecs
import hashlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from odavg_stream.io.options import MAX_LINE_BYTES
from odavg_stream.io.read.compression import READ_ERRORS, open_decompressed
from odavg_stream.io.read.follow.directory import get_signature
from odavg_stream.io.read.source import Source

_GUARD_BYTES = 1 << 16  # of the head and of the last bytes read, compared to detect a rewrite
_MIN_MATCH_BYTES = 16  # unrelated files can share a shorter prefix
_HOLE = bytes(4)  # no text starts with this many zero bytes


class FileTruncatedError(Exception):
    """The file no longer contains the bytes that were read from it."""


class LogFile(Source):
    """A file that stays readable after it is renamed or deleted.

    While `is_waiting`, it yields ``b""`` at its end and holds back an unterminated last line.
    """

    def __init__(self, path: str, stop: threading.Event | None = None) -> None:
        super().__init__(path, stop=stop)
        self.is_file = True
        self.is_waiting = self.is_at_end = self._is_truncated = self._is_final = False
        self.fragment = b""  # the unterminated last line
        self.tail = b""  # the last bytes read
        self.released_size = 0  # bytes of the last line that were yielded without a terminator
        self._released = b""
        self._raw = open(path, "rb", buffering=0)  # noqa: SIM115
        self.signature = self.get_signature()
        self._file: Any = open_decompressed(self._raw, path)
        self.is_compressed = self._file is not self._raw
        self._start = 0
        self.head = b""
        try:
            # After copytruncate, a writer without O_APPEND leaves a hole of zeros at the start.
            self.head = self.read_at(0, _GUARD_BYTES)
            has_hole = self.head.startswith(_HOLE)
            while has_hole and self.head.startswith(b"\0"):
                self._start += len(self.head) - len(self.head.lstrip(b"\0"))
                self.head = self.read_at(0, _GUARD_BYTES)
        except READ_ERRORS:  # the next read reports the error
            self._raw.seek(0)
            self._file = open_decompressed(self._raw, path)
        self._offset = 0
        self.is_growing = b"\n" in self.head.rstrip()  # a single line can be a JSON document

    def hash_head(self, size: int = _GUARD_BYTES) -> str:
        """Return a checksum of the first `size` bytes of the decompressed content."""
        return hashlib.sha256(self.head[:size]).hexdigest()[:24]

    @property
    def is_binary(self) -> bool:
        """Whether the file is not text, as a workbook is not."""
        return b"\0" in self.head and not self.head.startswith((codecs.BOM_LE, codecs.BOM_BE))

    def get_signature(self) -> list[int]:
        """Return the file's current inode, size and modification time."""
        return get_signature(os.fstat(self._raw.fileno()))

    def read_at(self, offset: int, size: int) -> bytes:
        """Return `size` bytes of the decompressed content, from `offset`."""
        self._file.seek(self._start + offset)
        return self._file.read(size)

    def is_intact(self) -> bool:
        """Return whether the file still contains the bytes that were read from it."""
        if not (self.is_compressed or self._is_truncated):
            head, tail = self.read_at(0, _GUARD_BYTES), self.tail
            self._is_truncated = not head.startswith(self.head)
            self._is_truncated |= self.read_at(self._offset - len(tail), len(tail)) != tail
            self.head = self.head if self._is_truncated else head
        return not self._is_truncated

    def is_prefix_of(self, other: LogFile, is_proper: bool) -> bool:
        """Return whether `other` starts with this file's content and, if `is_proper`, is longer."""
        if len(self.head) < _MIN_MATCH_BYTES or not other.head.startswith(self.head):
            return False
        with suppress(*READ_ERRORS):
            size = self._file.seek(0, os.SEEK_END) - self._start
            start = max(size - _GUARD_BYTES, 0)
            end = self.read_at(start, size - start)
            other_end = other.read_at(start, len(end) + 1)
            return other_end.startswith(end) and len(other_end) >= len(end) + is_proper
        return False

    def read_first_line(self) -> bytes | None:
        """Return the first line with its terminator, or None if it is incomplete."""
        line, end, _ = self.read_at(0, MAX_LINE_BYTES).partition(b"\n")
        if not self.is_intact():
            raise FileTruncatedError
        return line + end if end else None

    def has_extended_line(self, signature: list[int]) -> bool:
        """Return whether the line that ended the file at `signature` has grown since."""
        if self.is_compressed or signature[0] != self.signature[0] or signature[1] < self._start:
            return False
        return bool(self.read_at(signature[1] - self._start, 1).strip(b"\0\r\n"))

    def has_writer(self) -> bool | None:
        """Return whether a process has the file open for writing, or None if that is unknown."""
        if sys.platform != "linux":
            return None
        import fcntl

        # Linux grants the owner a read lease only if there is no writer. A concurrent open for
        # writing would send us a signal, so select one that is ignored by default.
        try:
            fcntl.fcntl(self._raw, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(self._raw, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(self._raw, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        return False

    def release_fragment(self, size: int | None = None) -> None:
        """Yield `fragment`, or its first `size` bytes, without waiting for a terminator."""
        self._released = self.fragment[:size]
        self.fragment = self.fragment[len(self._released) :]
        self.released_size += len(self._released)

    def stop_waiting(self) -> None:
        """Read to the end of the file, including an unterminated last line."""
        self._is_final = True

    def _read_blocks(self) -> Iterator[bytes]:
        self._offset, self.released_size, self.tail, self.fragment = 0, 0, b"", b""
        self._is_final = not self.is_waiting
        if self.is_compressed:
            self._file.seek(self._start)
        while True:
            block = self._read_next_block()
            self.bytes_read = self._raw.tell() if self.is_compressed else self._offset
            self.is_at_end = not block
            if block:
                self.tail = (self.tail + block[-_GUARD_BYTES:])[-_GUARD_BYTES:]
                block = self.fragment + block
                end = len(block) if self._is_final else self._find_last_line_end(block)
                block, self.fragment = block[:end], block[end:]
                if block:
                    self.released_size = 0
                    yield block
                continue
            if self._is_final:
                self.is_at_end, last, self.fragment = False, self.fragment, b""
                yield from filter(None, [last])
                return
            yield b""
            self.is_at_end = False
            if block := self._released:
                self._released = b""
                yield block
            if not self.is_waiting:
                return

    def _read_next_block(self) -> bytes:
        if self.is_compressed:
            try:  # `read` discards its partial result if a growing file ends mid-stream
                return getattr(self._file, "read1" if self.follow else "read")(self.block_bytes)
            except EOFError:
                if self.follow:
                    return b""
                raise
        block = self.read_at(self._offset, self.block_bytes)
        # Check after reading, because the file can be truncated at any time before.
        if not self.is_intact():
            raise FileTruncatedError
        self._offset += len(block)
        return block

    def _find_last_line_end(self, data: bytes) -> int:
        newline = b"\n\0" if self.head.startswith(codecs.BOM_LE) else b"\n"
        # A final carriage return can be the first half of CRLF.
        index = data.rfind(newline)
        end = index + len(newline) if index >= 0 else data.rfind(b"\r", 0, -1) + 1
        return end if len(data) - end <= MAX_LINE_BYTES else len(data)

    def close(self) -> None:
        """Close the file."""
        self._file.close()
        self._raw.close()
