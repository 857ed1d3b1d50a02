"""A log in Quix state: a snapshot, and the JSON lines since, which recovery replays.

The entry names depend only on the lines. A worker that crashes between writing its changelog and
committing its offsets leaves records behind, and the next worker must overwrite all of them.
"""

import itertools
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from odavg_stream.columns.roles import SAMPLE_ROWS

VERSION = 3
PAGE_BYTES = 4096  # lines are batched, since each state entry is a changelog message
PAGES_PER_CHUNK = 64  # per snapshot chunk, between snapshots; they replay in a few milliseconds
CHUNK_BYTES = 512 * 1024  # below the default message size limit of 1 MB

# Quix parses a value's first bytes as an expiry time if they are a valid one. These are not.
_MAGIC = b"odavg"
# Magic, version, settings digest, line count, chunk count, page count, and the incident id of the
# first line. The lines of the incomplete page follow.
HEAD = struct.Struct("<5sBIQIIQ")
_V1_HEAD_BYTES = HEAD.size - 8  # without the incident id
_KINDS = (b"origin", b"model", b"page", b"skipped", b"included")  # other entries, numbered from 0


class StateError(ValueError):
    """The stored state is unusable, so the worker must stop."""


class StateEntries:
    """The entries called `name` in a Quix state. Each has a kind and an index."""

    def __init__(self, name: bytes, state: Any) -> None:
        self._name, self._state = name, state

    def read_entry(self, kind: bytes, index: int = 0) -> bytes:
        """Return one entry, empty if it is missing."""
        return self._state.get_bytes(self._format_name(kind, index), b"")[len(_MAGIC) :]

    def write_entry(self, kind: bytes, data: bytes, index: int = 0) -> None:
        """Replace one entry."""
        self._state.set_bytes(self._format_name(kind, index), _MAGIC + data)

    def delete_entry(self, kind: bytes, index: int) -> None:
        """Delete one entry."""
        self._state.delete(self._format_name(kind, index))

    def _has_entry(self, kind: bytes, index: int) -> bool:
        return self._state.get_bytes(self._format_name(kind, index)) is not None

    def _format_name(self, kind: bytes, index: int) -> bytes:
        return b"%s %s %d" % (self._name, kind, index)


class StateLog(StateEntries):
    """The log of `owner`, during one Quix transaction. Its `head` entry indexes the others.

    `digest` and `first_id` are those of a new log. A stored log has its own.
    """

    def __init__(
        self, name: bytes, state: Any, owner: str, digest: int = 0, first_id: int = 0
    ) -> None:
        super().__init__(name, state)
        if (head := state.get_bytes(name)) is None:
            if any(self._has_entry(kind, 0) for kind in _KINDS):
                raise StateError(
                    f"cannot recover from the changelog: the head record of {owner} is "
                    "missing. Use a new group to learn from the input again"
                )
            head = HEAD.pack(_MAGIC, VERSION, digest, 0, 0, 0, first_id)
        elif (version := head[len(_MAGIC)]) > VERSION:
            raise StateError("the group's state is from a newer release: upgrade odavg_stream")
        elif version == 1:
            head = head[:_V1_HEAD_BYTES] + bytes(8) + head[_V1_HEAD_BYTES:]
        self.head: bytes = head
        fields = HEAD.unpack_from(head)[2:]
        self.digest, self.line_count, self._chunk_count, self._page_count, self.first_id = fields

    def append_line(
        self, line: bytes, dump_snapshot: Callable[[], bytes] | None, count: int = 1
    ) -> None:
        """Append `line`, which counts as `count` lines.

        Without `dump_snapshot`, the log stays consistent if only a prefix of the writes is stored.
        """
        page = self.head[HEAD.size :] + line
        if not self.line_count:  # distinguishes a lost head from a new log
            self.write_entry(b"origin", b"")
        if len(page) >= PAGE_BYTES:
            # An oversized line counts as several pages, which bounds the replay time.
            journal_bytes = (self._page_count + 1) * max(PAGE_BYTES, len(line))
            is_full = journal_bytes >= PAGES_PER_CHUNK * PAGE_BYTES * (self._chunk_count or 1)
            if dump_snapshot and is_full and self.line_count >= SAMPLE_ROWS:
                self._write_snapshot(dump_snapshot())
            else:
                self.write_entry(b"page", page, self._page_count)
                self._state.delete(self._name)  # Quix stores entries in the order of first write
                self._page_count += 1
            page = b""
        self.line_count += count
        counts = self.line_count, self._chunk_count, self._page_count
        self.head = HEAD.pack(_MAGIC, VERSION, self.digest, *counts, self.first_id) + page
        self._state.set_bytes(self._name, self.head)

    def read_snapshot(self) -> bytes | None:
        """Return the last snapshot, if one has been taken."""
        return b"".join(self.read_entry(b"model", i) for i in range(self._chunk_count)) or None

    def read_lines(self) -> list[Any]:
        """Return the values of the lines since the snapshot."""
        pages = b"".join(self.read_entry(b"page", i) for i in range(self._page_count))
        return list(map(orjson.loads, (pages + self.head[HEAD.size :]).splitlines()))

    def clear_entries(self) -> None:
        """Delete every entry. Further lines start a new log with the same `first_id`."""
        for kind in _KINDS:
            for index in itertools.takewhile(partial(self._has_entry, kind), itertools.count()):
                self.delete_entry(kind, index)
        self._state.delete(self._name)
        self.head, self.line_count, self._chunk_count, self._page_count = b"", 0, 0, 0

    def _write_snapshot(self, snapshot: bytes) -> None:
        starts = range(0, len(snapshot), CHUNK_BYTES)
        for index, start in enumerate(starts):
            self.write_entry(b"model", snapshot[start : start + CHUNK_BYTES], index)
        self._chunk_count, self._page_count = len(starts), 0


def as_line(value: Any) -> bytes:
    """Return a value of JSON types as a line."""
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
