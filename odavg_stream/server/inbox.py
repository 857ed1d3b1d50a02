"""The source of type `http`: posted events, read from the inbox as JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from threading import Event
from typing import Any

import orjson

from odavg_stream.columns.roles import SAMPLE_ROWS
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.formats.jsonl import read_jsonl
from odavg_stream.io.read.formats.lines import LineBlock
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import BLOCK_BYTES, POLL_SECONDS, Source
from odavg_stream.io.rows import Layout, Rows
from odavg_stream.jobs.score.loop import Sink
from odavg_stream.monitor import Monitor
from odavg_stream.server.catalog import Catalog, InboxBatch


def encode_events(body: bytes) -> bytes:
    """Return a JSON array of objects as JSON Lines, or raise `InputError`.

    >>> encode_events(b'[{"cpu": 1}, {"cpu": NaN}]')
    b'{"cpu":1}\\n{"cpu":null}\\n'
    """
    try:
        events = json.loads(body)  # unlike orjson, it accepts NaN and keeps every digit
        if not isinstance(events, list):
            raise InputError("its top level is not an array")
        for index, event in enumerate(events):
            if not isinstance(event, dict):
                raise InputError(f"item {index} is not an object")
        return b"".join(orjson.dumps(e, option=orjson.OPT_APPEND_NEWLINE) for e in events)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the body must be a JSON array of objects: {error}") from None


class _BatchInput:
    """Parses lists of batches, with the interface of a reader's input. An empty list is idle."""

    may_be_empty, is_resumed = True, False

    def __init__(self, blocks: Iterable[list[InboxBatch]], row_count: int) -> None:
        self._blocks, self._row_count = blocks, row_count
        self.layout = Layout("jsonl")

    def _iter_lines(self) -> Iterator[LineBlock]:
        for batches in self._blocks:
            count = sum(batch.event_count for batch in batches)
            position = {"batch": batches[-1].id, "rows": self._row_count + count} if count else None
            data = b"".join(batch.lines for batch in batches)
            yield LineBlock(data, self._row_count + 1, count, position)

    def __iter__(self) -> Iterator[Rows | None]:
        for rows in read_jsonl(self._iter_lines(), self.layout):
            if rows is not None:
                rows.first, self._row_count = self._row_count, self._row_count + len(rows)
            yield rows


class _BatchReader(Reader):
    def __init__(self, name: str, roles: TableRoles, batches: _BatchInput) -> None:
        source = Source("-")
        source.name, source.follow = name, True
        super().__init__(source, roles)
        self._input = batches  # type: ignore[assignment]


class Inbox(Sink):
    """A job's `Feed`, and the sink that deletes the batches whose results are committed."""

    def __init__(self, catalog: Catalog, name: str, read: ReadOptions, max_bytes: int) -> None:
        self._catalog, self._name, self._read, self._max_bytes = catalog, name, read, max_bytes
        self._has_new_batch = Event()
        self._has_roles = False
        self._scored_id = self._removed_id = 0

    def post_lines(self, lines: bytes, idempotency_key: str | None = None) -> bool:
        """Store events durably. Return False if this `idempotency_key` has stored them before."""
        if not self._has_roles:
            self._check_first_batch(lines)
        is_new = self._catalog.add_batch(self._name, lines, idempotency_key, self._max_bytes)
        self._has_new_batch.set()
        return is_new

    def _check_first_batch(self, lines: bytes) -> None:
        """Raise `InputError` for events from which no roles can be inferred.

        Once accepted, they would fail the source at every retry.
        """
        if self.count_queued() < SAMPLE_ROWS:
            batches = _BatchInput([[InboxBatch(0, lines.count(b"\n"), lines)]], 0)
            for _ in _BatchReader(self._name, TableRoles(self._read), batches):
                pass

    def count_queued(self) -> int:
        """Return the number of events that are stored and not yet scored."""
        return self._catalog.count_events(self._name, self._scored_id)

    def open(self, saved: dict[str, Any], forget_after: Any, stop: Event) -> dict[str, Any]:
        """Return the position to start from."""
        position = saved.get("input", {"batch": 0, "rows": 0})
        if "batch" not in position or "prometheus" in saved:
            raise ValueError("the state was made by another type of source; rename this source")
        self.forget_after, self._stop = forget_after, stop
        self._scored_id, self._has_roles = position["batch"], "columns" in saved
        return {"input": position}

    def get_history(self, saved: dict[str, Any]) -> None:
        """Return no history: every posted event is scored."""

    def get_events(self, saved: dict[str, Any]) -> Reader:
        """Return the events after the position `saved`."""
        batches = _BatchInput(self._iter_batches(saved["input"]["batch"]), saved["input"]["rows"])
        return _BatchReader(self._name, TableRoles(self._read, saved.get("columns")), batches)

    def _iter_batches(self, last_id: int) -> Iterator[list[InboxBatch]]:
        # Only the first block can fail the order check, so it is the batch that was validated.
        min_bytes = 1
        while not self._stop.is_set():
            self._has_new_batch.clear()
            if batches := self._catalog.read_batches(self._name, last_id, min_bytes):
                last_id, min_bytes = batches[-1].id, BLOCK_BYTES
                yield batches
            elif not self._has_new_batch.wait(POLL_SECONDS):
                yield []

    def attach_monitor(self, monitor: Monitor) -> None:
        """Take the monitor, whose committed position says which batches can be deleted."""
        self._monitor = monitor

    def write(self, results: Any) -> None:
        """Note how far scoring has got."""
        if (position := results.events.position) and not results.events.preview:
            self._scored_id, self._has_roles = position["input"]["batch"], True

    def on_commit(self) -> None:
        """Delete the committed batches."""
        if (last_id := self._monitor.position["input"]["batch"]) > self._removed_id:
            self._catalog.remove_batches(self._name, last_id)
            self._removed_id = last_id
