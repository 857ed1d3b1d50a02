"""Buffers a source's values and scores, and writes them by key and series."""

from collections.abc import Hashable

import numpy as np

from odavg_stream.jobs.score.batch import Results
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.storage.store import Store
from odavg_stream.monitor.table import factorize_keys
from odavg_stream.series.constants import HOUR
from odavg_stream.server.history import points, scores
from odavg_stream.server.history.database import encode_json

_SCORE_BYTES = 24  # with its key and its time


def format_key(key: Hashable) -> str:
    """Return a key as history stores it. A source without keys has the key ""."""
    return "" if key is None else str(key)


class MetricWriter:
    """Writes to the monitor's open transaction."""

    def __init__(self, monitor: Monitor, store: Store) -> None:
        self._monitor, self._store = monitor, store
        self._points = points.PointBuffer()
        self._scores: list[tuple[np.ndarray, ...]] = []
        self._last_times: dict[Hashable, float] = {}
        self._score_count = 0
        self._load_ids()

    @property
    def size(self) -> int:
        """About how many bytes are buffered."""
        return self._points.size + _SCORE_BYTES * self._score_count

    def _load_ids(self) -> None:
        execute = self._store.execute
        self._key_ids: dict[str, int] = dict(execute("SELECT key, id FROM history_keys"))
        series = execute("SELECT key_id, feature, id FROM history_series")
        self._series_ids = {(key_id, feature): series_id for key_id, feature, series_id in series}

    def _get_key_id(self, key: str) -> int:
        if key not in self._key_ids:
            statement = "INSERT INTO history_keys (key, labels) VALUES (?, '{}') RETURNING id"
            self._key_ids[key] = self._store.execute(statement, key)[0][0]
        return self._key_ids[key]

    def _get_series_id(self, key_id: int, feature: str) -> int:
        if (series_id := self._series_ids.get((key_id, feature))) is None:
            statement = "INSERT INTO history_series (key_id, feature) VALUES (?, ?) RETURNING id"
            series_id = self._store.execute(statement, key_id, feature)[0][0]
            self._series_ids[key_id, feature] = series_id
        return series_id

    def add_results(
        self, results: Results, rows: np.ndarray, seconds: np.ndarray, now: float
    ) -> None:
        """Buffer the events at the indices `rows`, whose Unix times are `seconds`.

        A key's last time only rises, and not past `now`: retention deletes keys by it.
        """
        keys: list[Hashable] = [None]
        codes = np.zeros(len(rows), np.intp)
        if results.events.keys is not None:
            keys, codes = factorize_keys(results.events.keys.take(rows))
        key_ids = np.array([self._get_key_id(format_key(key)) for key in keys])
        last_times = np.array([self._last_times.get(key, -np.inf) for key in keys])
        np.maximum.at(last_times, codes, np.minimum(seconds, now))
        self._last_times.update(zip(keys, last_times.tolist(), strict=True))
        self._scores.append((key_ids[codes], seconds, results.scores[rows]))
        self._score_count += len(rows)
        order = np.lexsort((np.floor(seconds / HOUR), codes.astype(np.min_scalar_type(len(keys)))))
        rows, codes, seconds = rows[order], codes[order], seconds[order]
        for feature, values in results.expected.items():
            present = np.flatnonzero(~np.isnan(values[:, 0].take(rows)))
            used, name = np.flatnonzero(np.bincount(codes[present])), str(feature)
            series_ids = np.zeros(len(keys), np.int64)
            series_ids[used] = [self._get_series_id(i, name) for i in key_ids[used].tolist()]
            traces = values.take(rows[present], axis=0)
            self._points.add_points(series_ids[codes[present]], seconds[present], traces)

    def flush(self) -> None:
        """Write the buffer."""
        if not self._scores:
            return
        self._points.flush(self._store)
        scores.merge_scores(self._store, *map(np.concatenate, zip(*self._scores, strict=True)))
        labels = self._monitor.list_keys()
        self._store.execute_many(
            "UPDATE history_keys SET labels = ?1, last_time = max(coalesce(last_time, ?2), ?2) "
            "WHERE key = ?3",
            [
                (encode_json(labels.get(key, {})), last_time, format_key(key))
                for key, last_time in self._last_times.items()
            ],
        )
        self._scores, self._last_times, self._score_count = [], {}, 0

    def delete_before(self, seconds: float) -> None:
        """Delete the values and scores before a Unix time, and the keys with no later event."""
        points.delete_points(self._store, seconds)
        scores.delete_scores(self._store, seconds)
        statement = "DELETE FROM history_keys WHERE last_time < ? RETURNING id"
        if expired_ids := self._store.execute(statement, seconds):
            self._store.execute_many("DELETE FROM history_series WHERE key_id = ?", expired_ids)
            self._load_ids()
