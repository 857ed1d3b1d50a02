"""Consecutive blocks of events joined into one batch for a model, and the results by block."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from odavg_stream.columns.cells import as_times
from odavg_stream.io.events import Events
from odavg_stream.stream.results import Reason

if TYPE_CHECKING:
    from odavg_stream.monitor import Incident


@dataclass
class Results:
    """The results for one block of events. A bad event's score is NaN."""

    events: Events
    scores: np.ndarray
    thresholds: np.ndarray | None = None  # this and the later fields require a monitor
    alerts: np.ndarray | None = None
    reasons: dict[int, list[Reason]] = field(default_factory=dict)  # of each alert
    incidents: list[Incident] = field(default_factory=list)
    expected: dict[Any, np.ndarray] = field(default_factory=dict)  # as in `Verdicts`, if requested

    def get_records(self) -> list[Incident]:
        """Return the incident records, with each time in the format of the input."""
        events = self.events
        source_times = as_times(events.times) if self.incidents else None
        if events.normalized_times is None or source_times is None:
            return self.incidents
        records = []
        for record in self.incidents:
            index = record.row - events.first
            if 0 <= index < len(events) and record.time == events.normalized_times[index].as_py():
                record = record._replace(time=source_times[index].as_py())
            records.append(record)
        return records

    def truncate_at(self, row: int) -> Results:
        """Return the results before the index `row`. `events` is not truncated."""
        return replace(
            self,
            scores=self.scores[:row],
            thresholds=None if self.thresholds is None else self.thresholds[:row],
            alerts=None if self.alerts is None else self.alerts[:row],
            reasons={index: reasons for index, reasons in self.reasons.items() if index < row},
            incidents=[record for record in self.incidents if record.row < self.events.first + row],
        )


class EventBatch:
    """The valid events of consecutive blocks: their values `X`, keys, times and row numbers."""

    def __init__(self, blocks: Sequence[Events]) -> None:
        self.blocks = blocks
        self._size = sum(map(len, blocks))
        self.rows = np.concatenate([block.first + block.get_valid_indices() for block in blocks])
        self._valid_indices = self.rows - blocks[0].first
        self._offsets = np.array([block.first - blocks[0].first for block in blocks])
        self.rename = {key: names for block in blocks for key, names in block.rename.items()}
        self.get_labels = next(filter(None, (block.get_labels for block in blocks)), None)
        numbers = list(dict.fromkeys(name for block in blocks for name in block.numbers))
        categories = list(dict.fromkeys(name for block in blocks for name in block.categories))
        # Rows without any value still count as events, so they get one all-NaN column.
        self.features = numbers if numbers or categories else [""]
        self.X: Any = np.empty((self._size, len(self.features)))
        for block, start in zip(blocks, self._offsets, strict=True):
            block.to_matrix(self.features, self.X[start : start + len(block)])
        if len(self.rows) < self._size:
            self.X = self.X[self._valid_indices]
        if categories:
            columns = dict(zip(numbers, self.X.T, strict=True))
            for name in categories:
                columns[name] = self._concatenate_columns([b.categories.get(name) for b in blocks])
            self.X, self.features = pa.table(columns), list(columns)

    @property
    def keys(self) -> pa.Array | None:
        """The keys, or None if the source has none."""
        return self._concatenate_columns([block.keys for block in self.blocks])

    @property
    def times(self) -> pa.Array | None:
        """The times, as numbers or as text, or None if the source has none."""
        return as_times(self._concatenate_columns([block.parsable_times for block in self.blocks]))

    def _concatenate_columns(self, columns: list[pa.Array | None]) -> pa.Array | None:
        data_type = next((column.type for column in columns if column is not None), None)
        if data_type is None:
            return None
        pairs = zip(self.blocks, columns, strict=True)
        arrays = [pa.nulls(len(block), data_type) if c is None else c for block, c in pairs]
        combined = pa.concat_arrays(arrays)
        return combined if len(combined) == len(self.rows) else combined.take(self._valid_indices)

    def split_by_block(self, values: np.ndarray) -> list[np.ndarray]:
        """Split `values` into one array for each block, with NaN for its bad events."""
        combined = np.full((self._size, *values.shape[1:]), np.nan)
        combined[self._valid_indices] = values
        return np.split(combined, self._offsets[1:])

    def locate_row(self, row: int) -> tuple[int, int]:
        """Return the index of the block that has the row number `row`, and the index within it."""
        block = max(int(self._offsets.searchsorted(row - self.blocks[0].first, "right")) - 1, 0)
        return block, int(row) - self.blocks[block].first

    def mark_errors(self, errors: dict[int, str]) -> None:
        """Mark events as bad. `errors` maps an index in the batch to the cause."""
        for batch_index, cause in errors.items():
            block, index = self.locate_row(self.rows[batch_index])
            self.blocks[block].errors[index] = cause.removeprefix("row 0: ")
