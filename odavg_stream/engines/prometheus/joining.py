"""Series to events: the key of each series, and rows in time order."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from odavg_stream.columns.cells import join_keys
from odavg_stream.engines.prometheus.series import RangeSeries, format_series
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.events import Events

logger = logging.getLogger(__name__)


@dataclass
class KeyLayout:
    """A key's labels, and the index of the column that holds each of its features."""

    labels: dict[str, str] = field(default_factory=dict)
    columns: dict[str, int] = field(default_factory=dict)


class JoinedSeries(NamedTuple):
    """The samples of one key. `values` has a row for each time, with NaN where one is missing."""

    key: str
    layout: KeyLayout
    times: np.ndarray
    values: np.ndarray


@dataclass(kw_only=True)
class SampleEvents(Events):
    """Events whose errors are located by series and time, not by row number."""

    layouts: Sequence[KeyLayout] = ()  # keeps them in `SeriesJoiner` until the events are scored

    def format_error(self, row: int) -> str:
        """Return the series, time and cause of an invalid sample."""
        assert self.keys is not None and self.times is not None
        return f"{join_names([self.keys[row].as_py()])} at {self.times[row]}: {self.errors[row]}"


def _format_column(index: int) -> str:
    """Return the name of a column that all keys share. Each renames it to one of its features."""
    return f"value {index}" if index else "value"


class SeriesJoiner:
    """Joins the series that agree in the labels `key_names`. One that has none is its own key."""

    def __init__(self, key_names: Sequence[str]) -> None:
        self._key_names, self._excluded = key_names, {*key_names, "job"}
        # Consecutive blocks are scored as one batch, so they must agree on a key's columns.
        self._layouts = WeakValueDictionary[str, KeyLayout]()
        self._has_warned = False

    def join_series(self, matrix: list[RangeSeries]) -> list[JoinedSeries]:
        """Return the samples by key. Raises `ValueError` if two series are one feature of a key."""
        matrix = [series for series in matrix if len(series.times)]
        by_key: dict[str, list[RangeSeries]] = {}
        for key, series in zip(self._list_keys(matrix), matrix, strict=True):
            by_key.setdefault(key, []).append(series)
        return [self._join_key(key, by_key[key]) for key in sorted(by_key)]

    def _has_key_label(self, series: RangeSeries) -> bool:
        return any(name in series.labels for name in self._key_names)

    def _list_keys(self, matrix: list[RangeSeries]) -> list[str]:
        if not self._key_names:
            return [series.key for series in matrix]
        parts = [pa.array([s.labels.get(n) for s in matrix], pa.string()) for n in self._key_names]
        keys = join_keys(parts).to_pylist()
        return [k if self._has_key_label(s) else s.key for k, s in zip(keys, matrix, strict=True)]

    def _join_key(self, key: str, parts: list[RangeSeries]) -> JoinedSeries:
        layout, first = self._layouts.setdefault(key, KeyLayout()), parts[0]
        if not self._has_key_label(first):
            self._warn_of_unjoined_series(first)
            layout.labels = {n: v for n, v in first.labels.items() if n != "__name__"}
            layout.columns = {first.feature: 0}
            return JoinedSeries(key, layout, first.times, first.values[:, None])
        jobs = {series.labels["job"] for series in parts if "job" in series.labels}
        labels = {name: first.labels[name] for name in self._key_names if name in first.labels}
        layout.labels = labels | ({"job": jobs.pop()} if len(jobs) == 1 else {})
        features = [format_series(s.feature, s.labels, self._excluded) for s in parts]
        # In order of appearance, so that a model's features do not depend on batching.
        for _, feature in sorted(zip((s.times[0] for s in parts), features, strict=True)):
            layout.columns.setdefault(feature, len(layout.columns))
        times = np.unique(np.concatenate([series.times for series in parts]))
        values = np.full((len(times), len(layout.columns)), np.nan)
        for feature, series in zip(features, parts, strict=True):
            cells = times.searchsorted(series.times), layout.columns[feature]
            if not np.isnan(values[cells]).all():
                raise ValueError(
                    f"two series, such as {quote_text(series.key, 200)}, would both be the feature "
                    f"{quote_text(feature)} of the key {quote_text(key)}: add job to --key, or "
                    "select one job in the query"
                )
            values[cells] = series.values
        return JoinedSeries(key, layout, times, values)

    def _warn_of_unjoined_series(self, series: RangeSeries) -> None:
        if self._key_names and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"{quote_text(series.key, 200)} has none of the labels of --key "
                f"({join_names(list(self._key_names))}), so it is a key of its own"
            )

    def build_events(
        self, matrix: list[JoinedSeries], first_row: int, has_integer_times: bool
    ) -> SampleEvents:
        """Return samples sorted by time and key, so that row order is independent of batching.

        An infinite value counts as missing, and a row with no other value is an error.
        """
        if not matrix:
            return SampleEvents(first=first_row)
        times, sizes = np.concatenate([s.times for s in matrix]), [len(s.times) for s in matrix]
        values = np.full((max(s.values.shape[1] for s in matrix), len(times)), np.nan)
        for series, end in zip(matrix, np.cumsum(sizes).tolist(), strict=True):
            values[: series.values.shape[1], end - len(series.times) : end] = series.values.T
        order = np.argsort(times, kind="stable")
        times, values = times[order], values.take(order, axis=1)
        values[np.isinf(values)] = np.nan
        invalid_rows = np.flatnonzero(np.isnan(values).all(axis=0)).tolist()
        key_indices = np.repeat(np.arange(len(matrix), dtype=np.int32), sizes)
        return SampleEvents(
            size=len(times),
            first=first_row,
            numbers={_format_column(index): column for index, column in enumerate(values)},
            keys=pa.DictionaryArray.from_arrays(key_indices[order], [s.key for s in matrix]),
            times=pa.array(times // 1000 if has_integer_times else times / 1000),
            rename={
                s.key: {_format_column(i): name for name, i in s.layout.columns.items()}
                for s in matrix
            },
            get_labels=lambda key: self._layouts[key].labels,
            layouts=[series.layout for series in matrix],
            errors=dict.fromkeys(invalid_rows, "the value is infinite"),
        )
