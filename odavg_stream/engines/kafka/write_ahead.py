"""A write-ahead log of `open` records, which guarantees a `close` record for each.

After a crash, the uncommitted messages are scored again. If a setting has changed, they may not
reproduce an `open` record that was already sent, and only this log knows of it.
"""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import orjson

from odavg_stream.engines.kafka.log import StateEntries, as_line

_ENTRY, _FIRST, _NEXT = b"entry", b"first", b"next"


class OpenRecord(NamedTuple):
    """An `open` record, with the offset, topic, key `repr` and timestamp of its message."""

    offset: int
    topic: str
    key: str
    timestamp: int
    record: dict[str, Any]

    @property
    def identity(self) -> tuple[int, str, str]:
        """The fields that are equal when a replay reproduces the record."""
        return self.offset, self.topic, self.record["id"]


class WriteAheadLog:
    """The numbered entries of one partition, during one Quix transaction.

    An entry is stored immediately and deleted by the transaction. The entries that exist at the
    start, `pending`, therefore belong to messages that were never committed.
    """

    def __init__(self, name: bytes, state: Any) -> None:
        self._name, self._entries = name, StateEntries(name, state)
        first, self._next_index = (int(self._entries.read_entry(k) or 0) for k in (_FIRST, _NEXT))
        entries = ((i, self._entries.read_entry(_ENTRY, i)) for i in range(first, self._next_index))
        records = [(i, OpenRecord(*orjson.loads(entry))) for i, entry in entries if entry]
        records.sort(key=lambda pair: pair[1].offset)
        self.pending = {record.identity: (i, record) for i, record in records}

    def add_records(self, records: Iterable[OpenRecord], immediate_state: Any) -> None:
        """Write `records` to `immediate_state`, which must be flushed before they are sent."""
        immediate, indices = StateEntries(self._name, immediate_state), []
        for record in records:
            if record.identity in self.pending:
                indices.append(self.pending.pop(record.identity)[0])
                continue
            indices.append(self._next_index)
            immediate.write_entry(_ENTRY, as_line(tuple(record)), self._next_index)
            self._next_index += 1
        immediate.write_entry(_NEXT, b"%d" % self._next_index)
        self._delete_entries(indices)

    def pop_orphans(self, topic: str, offset: int) -> list[OpenRecord]:
        """Remove and return the pending records up to `offset`, which were not reproduced."""
        replayed = list(takewhile(lambda identity: identity[0] <= offset, self.pending))
        orphans = [self.pending.pop(identity) for identity in replayed if identity[1] == topic]
        if orphans:
            self._delete_entries(index for index, _ in orphans)
        return [record for _, record in orphans]

    def _delete_entries(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._entries.delete_entry(_ENTRY, index)
        first = min((index for index, _ in self.pending.values()), default=self._next_index)
        self._entries.write_entry(_FIRST, b"%d" % first)
