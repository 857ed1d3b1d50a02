"""Locating the resume position in a log whose first lines were removed."""

import base64
import os
import zlib
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from time import monotonic, sleep, time
from typing import Any, NamedTuple

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.follow.file import LogFile
from odavg_stream.io.read.formats import SourceParser
from odavg_stream.io.read.formats.lines import PrefixChecksums, split_line_blocks
from odavg_stream.io.read.source import POLL_SECONDS

_SAVED_BYTES = 1 << 12  # small, because every commit writes them
_MIN_MATCH_LINES = 16  # fewer lines can match by chance in a repetitive log
_MIN_MATCH_BYTES = 32  # less text cannot show whether the log is repetitive
_IDLE_SECONDS = 0.5  # a copy that has not grown for this long is complete
_COPY_TIMEOUT = 3  # seconds; a busy log is never idle


class TextOverlap(NamedTuple):
    """Text that was already read, located in another file."""

    size: int
    end: int  # the offset of its end in that file
    is_last: bool  # whether it includes the last line read
    is_unique: bool  # false if the log is so repetitive that another offset matches too


def encode_recent(recent: bytes) -> str:
    """Serialize the end of `recent`, or all of it if the end is not unique in it."""
    end = recent[-_SAVED_BYTES:]
    return base64.b64encode(zlib.compress(end if _is_unique(end, recent) else recent)).decode()


def decode_recent(saved: str) -> bytes:
    """Invert `encode_recent`."""
    return zlib.decompress(base64.b64decode(saved))


def poll_during_copy(path: str) -> Iterator[None]:
    """Yield once, and then periodically while a copy to `path` can still be in progress."""
    deadline = monotonic() + _COPY_TIMEOUT
    yield
    with suppress(OSError):
        while monotonic() < deadline and abs(time() - os.path.getmtime(path)) < _IDLE_SECONDS:
            sleep(POLL_SECONDS)
            yield


def _is_unique(part: bytes, text: bytes) -> bool:
    return text.find(part) == text.rfind(part)


def _find_longest_prefix(start: bytes, text: bytes) -> bytes:
    """Return the longest prefix of `start` that occurs in `text`."""
    return start[: bisect(range(len(start)), False, key=lambda n: start[: n + 1] not in text)]


def _find_line_starts(text: bytes) -> list[int]:
    return list(accumulate(map(len, text.splitlines(keepends=True)), initial=0))[:-1]


@dataclass
class OverlapFinder:
    """Searches `file` for `recent`, the text that ends at `position` in the previous file.

    If `is_concurrent`, the last rows read can be newer than the copy that the trim made.
    """

    file: LogFile
    options: ReadOptions
    position: dict[str, Any]
    recent: bytes
    is_concurrent: bool

    def __post_init__(self) -> None:
        self._read_size = self.position["marks"][-1][0]
        # Skip the header, which every file has, or else a first line that can be partial.
        layout = self.position["layout"]
        self._header_lines = max(layout["titles"] + 1, len(layout.get("headings", ())))
        self._recent = b"".join(self.recent.splitlines(keepends=True)[self._header_lines :])

    def find_overlap(self) -> TextOverlap | None:
        """Return the longest overlap that is not a chance match, in one pass over the file."""
        overlap = None
        for _ in poll_during_copy(self.file.path) if len(self._recent) >= _MIN_MATCH_BYTES else ():
            overlap = None
            with suppress(InputError):  # the next read reports the error
                overlap = max([*self._match_at_start(), *self._match_inside()], default=None)
            has_more = overlap and overlap.end < self.file.get_signature()[1]
            if overlap and (has_more or (overlap.is_last and overlap.is_unique)):
                break
        return overlap

    def get_position(self, overlap: TextOverlap) -> dict[str, Any]:
        """Return the position in `file` after `overlap`."""
        blocks = split_line_blocks(self._read_text(overlap.end), 1, PrefixChecksums())
        (last,) = deque(blocks, maxlen=1)
        return last.position or {}

    def _read_text(self, size: int) -> Iterator[bytes]:
        # The trimmed text is shorter than the text that was read.
        size = min(size, self._read_size - 1)
        for block in SourceParser(self.file, self.options).iter_text():
            yield block[:size]
            if (size := size - len(block)) <= 0:
                return

    def _match_at_start(self) -> Iterator[TextOverlap]:
        """Yield the overlaps for a trim that removed a part of the recent text."""
        recent = self._recent
        head = b"".join(self._read_text(len(recent) + len(self.file.head)))
        view, starts = memoryview(recent), _find_line_starts(recent)
        for start in _find_line_starts(head)[: self._header_lines + 1]:
            rows = head[start:]
            if match := next((recent[n:] for n in starts if rows.startswith(view[n:])), None):
                is_unique = self._is_distinctive(match)
                if is_unique or match.count(b"\n") >= _MIN_MATCH_LINES:
                    yield TextOverlap(len(match), start + len(match), True, is_unique)
            elif self.is_concurrent:
                match = _find_longest_prefix(b"\n" + rows, b"\n" + recent)[1:]
                match = match[: match.rfind(b"\n") + 1]
                if match and self._is_distinctive(match):
                    yield TextOverlap(len(match), start + len(match), False, True)

    def _match_inside(self) -> Iterator[TextOverlap]:
        """Yield the overlap for a trim that kept the start of the recent text."""
        recent, match, start, window, offset = self._recent, b"", 0, b"", 0
        for block in self._read_text(self._read_size):
            window, offset = window[-len(recent) :] + block, offset + len(block)
            if recent[: len(match) + 1] in window:
                match = _find_longest_prefix(recent, window)
                start = offset - len(window) + window.find(match)
            if match == recent:
                break
        else:
            match = match[: match.rfind(b"\n") + 1]
            if not self.is_concurrent or len(set(match.splitlines())) < _MIN_MATCH_LINES:
                return
        if self._is_distinctive(match):  # a wrong match would skip unread lines
            yield TextOverlap(len(match), start + len(match), match == recent, True)

    def _is_distinctive(self, match: bytes) -> bool:
        """Return whether `match`, a part of the recent text, is unlikely to be written again."""
        size = len(match.splitlines())
        if size >= _MIN_MATCH_LINES:
            halves = match[: len(match) // 2], match[len(match) // 2 :]
            return any(_is_unique(half, self._recent) for half in halves)
        lines = self._recent.splitlines()
        windows = [tuple(lines[n : n + size]) for n in range(len(lines) - size + 1)]
        return len(set(windows)) == len(windows)
