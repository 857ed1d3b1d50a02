"""Each metric's values, in one row for each series and hour."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from odavg_stream.monitor.storage.store import Store
from odavg_stream.report.plot import select_extremes
from odavg_stream.series.constants import HOUR
from odavg_stream.server.history.database import HistoryDatabase, encode_json

_TICKS_PER_SECOND = 16  # an hour's ticks fit in 16 bits
_POINT = np.dtype([("tick", "<u2"), ("values", "<f4", 3)])  # value, expected, alert distance
_SERIES_BITS = 32  # a row's id is its hour, followed by these bits of its series' id
_BUCKET_TICKS = 10 * _TICKS_PER_SECOND
_MAX_ROW_POINTS = 1440  # twice what is left after downsampling to `_BUCKET_TICKS`
_MAX_FLOAT = np.finfo(np.float32).max
_APPEND_ROW = """INSERT INTO history_points VALUES (?, ?)
    ON CONFLICT DO UPDATE SET points = CAST(points || excluded.points AS BLOB)"""
_SELECT_ROWS = "SELECT id, points FROM history_points WHERE id IN (SELECT value FROM json_each(?))"


class PointBuffer:
    """Packs points as they arrive, while they are in the CPU cache. `size` is in bytes."""

    def __init__(self) -> None:
        self._rows: defaultdict[int, bytearray] = defaultdict(bytearray)
        self.size = 0

    def add_points(self, series_ids: np.ndarray, seconds: np.ndarray, values: np.ndarray) -> None:
        """Add points. It is fastest if those of each series and hour are adjacent."""
        hours = np.floor(seconds / HOUR)
        points = np.empty(len(seconds), _POINT)
        points["tick"] = (seconds - hours * HOUR) * _TICKS_PER_SECOND
        points["values"] = values.clip(-_MAX_FLOAT, _MAX_FLOAT)
        row_ids, data = (hours.astype(np.int64) << _SERIES_BITS) | series_ids, points.tobytes()
        starts = np.flatnonzero(np.diff(row_ids, prepend=0))
        offsets = pairwise([*(starts * _POINT.itemsize).tolist(), len(data)])
        for row_id, (start, end) in zip(row_ids[starts].tolist(), offsets, strict=True):
            self._rows[row_id] += data[start:end]
        self.size += len(data)

    def flush(self, store: Store) -> None:
        """Append the points. A row that grows too long keeps only its buckets' extremes."""
        store.execute_many(_APPEND_ROW, sorted(self._rows.items()))
        query = f"{_SELECT_ROWS} AND length(points) > {_MAX_ROW_POINTS * _POINT.itemsize}"
        for row_id, blob in store.execute(query, encode_json(list(self._rows))):
            points = np.frombuffer(blob, _POINT)
            kept = points[select_extremes(points["tick"] // _BUCKET_TICKS, points["values"][:, 0])]
            store.execute("REPLACE INTO history_points VALUES (?, ?)", row_id, kept.tobytes())
        self._rows.clear()
        self.size = 0


def delete_points(store: Store, before: float) -> None:
    """Delete the hours that ended before a Unix time."""
    store.execute("DELETE FROM history_points WHERE id < ?", int(before // HOUR) << _SERIES_BITS)


def read_points(
    database: HistoryDatabase, series_id: int, span: Sequence[float], bucket_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the three values of each bucket's extremes, in the order of time."""
    start, end = span
    hours = range(math.floor(start / HOUR), math.floor(end / HOUR) + 1)
    ids = [(hour << _SERIES_BITS) | series_id for hour in hours]
    rows = database.query_rows(_SELECT_ROWS, encode_json(ids))
    points = np.frombuffer(b"".join(blob for _, blob in rows), _POINT)
    row_starts = [(row_id >> _SERIES_BITS) * HOUR for row_id, _ in rows]
    seconds = np.repeat(row_starts, [len(blob) // _POINT.itemsize for _, blob in rows])
    seconds = seconds + points["tick"] / _TICKS_PER_SECOND
    order = seconds.argsort(kind="stable")
    order = order[(start <= seconds[order]) & (seconds[order] <= end)]
    buckets = seconds[order] // ((end - start) / bucket_count)
    order = order[select_extremes(buckets, points["values"][order, 0])]
    return seconds[order], points["values"][order]
