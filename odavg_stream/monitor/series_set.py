"""The series of one key by name: added as features appear, and read out as reasons."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from odavg_stream.columns.schema import Schema
from odavg_stream.monitor.engine import (
    ADD_CATEGORY,
    ADD_EVENT_RATE,
    ADD_FEATURE,
    KEY,
    NO_REQUEST,
    NO_SERIES,
)
from odavg_stream.monitor.policy import FORECAST, LIMIT, MISSING_FIELD, NEAR_LIMIT, PAST_LIMIT
from odavg_stream.monitor.reasons import EVENTS, DerivedReason
from odavg_stream.monitor.settings import Settings
from odavg_stream.scoring.history import clear_statistics
from odavg_stream.scoring.model import compute_alert_severity
from odavg_stream.scoring.series import CATEGORY, EVENT_RATE, NUMBER, SERIES, SHARE, UNUSED
from odavg_stream.scoring.statistics import SERIES_STATISTICS
from odavg_stream.series.constants import BUCKET_SECONDS, RATE_BUCKET_EVENTS
from odavg_stream.series.counters import start_counter
from odavg_stream.stream.results import Reason

_KINDS = {MISSING_FIELD: "missing", PAST_LIMIT: "limit", NEAR_LIMIT: "forecast"}  # of a reason
LEARNED_FIELDS = ("cycle_found_at", "deviation", "history", "statistics", "filters", "forecast")


class SeriesSet:
    """Holds the arrays that the engine works on, and knows which series is which feature's.

    Attributes
    ----------
    keys, table, links : ndarray
        As `engine.score_rows` takes them. `key` is the one item of `keys`.
    names, labels : list
        For each series, its feature, and the category whose share it is.
    numbers, features
        The indices of the numeric features' series in the order of their names, and those names.
    layout : int
        The detector's layout that `links` is for.
    """

    __slots__ = (
        "features",
        "key",
        "keys",
        "labels",
        "layout",
        "links",
        "names",
        "numbers",
        "settings",
        "table",
    )

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys, self.table = np.zeros(1, KEY), np.zeros(0, SERIES)
        self.key, self.links = self.keys[0], np.zeros(0, np.int64)
        self.names: list[Hashable] = []
        self.labels: list[str | None] = []
        self.layout, self.numbers = 0, self.links
        self.features: tuple[Hashable, ...] = ()
        clear_statistics(self.key["joint"]["statistics"])
        self.apply_settings()

    def apply_settings(self) -> None:
        """Write what the kernels need of the settings into the arrays."""
        key, settings = self.key, self.settings
        key["threshold"] = settings.alert_above
        key["alert_severity"] = compute_alert_severity(settings.alert_above)
        key["field_timeout"] = math.inf if settings.silence == 0 else settings.silence or 0.0
        key["policy"]["open_after"] = min(settings.open_after or 0, 2**31)
        key["policy"]["close_after"] = min(settings.close_after or 0, 2**62)
        key["horizon"], kinds = (
            settings.forecast_horizon,
            key["policy"]["incidents"]["kind"].tolist(),
        )
        has_open_limit = LIMIT in kinds or FORECAST in kinds  # it closes if its limit has gone
        key["has_limits"] = bool(settings.max_value or settings.min_value or has_open_limit)
        for s in range(len(self.table)):
            self._set_filters(s)

    def _set_filters(self, s: int) -> None:
        series = self.table[s]
        values = self.settings.resolve_feature(self.names[s], series["kind"] == NUMBER)._asdict()
        series["limits"]["bounds"] = values.pop("bounds")
        for field, value in values.items():
            series[field] = value

    def link_columns(self, schema: Schema, layout: int) -> None:
        """Find each series' column, after the detector's columns or the series have changed."""
        owners = np.full(len(schema.columns), NO_SERIES)
        kinds, columns = self.table["kind"], self.table["column"]
        for s, kind in enumerate(kinds.tolist()):
            column = -1 if kind in (UNUSED, EVENT_RATE) else schema.columns.get(self.names[s], -1)
            if column >= 0 and (kind == NUMBER) == (self.names[s] in schema.categorical):
                kinds[s], column = UNUSED, -1  # a categorical feature has turned out to be numeric
            elif column >= 0 and kind != SHARE:
                owners[column] = s
            columns[s] = column
        order = sorted(range(len(kinds)), key=lambda s: (repr(self.names[s]), self.labels[s] or ""))
        self.layout, self.links = layout, np.array([*owners, *order], np.int64)
        self.numbers = np.array([s for s in order if kinds[s] == NUMBER], np.int64)
        self.features = tuple(self.names[s] for s in self.numbers)

    def handle_request(self, schema: Schema, row: np.ndarray) -> None:
        """Add or restart the series for which the engine has stopped before `row`."""
        key, owners = self.key, self.links[: len(schema.columns)]
        request, column, key["request"] = key["request"], key["request_column"], NO_REQUEST
        if request == ADD_FEATURE:
            names, values = list(schema.columns), row[: len(owners)]
            columns = np.flatnonzero((owners == NO_SERIES) & (values == values)).tolist()
            for column, s in zip(columns, self.allocate_series(len(columns)), strict=True):
                name = names[column]
                kind = CATEGORY if name in schema.categorical else NUMBER
                counter = self.start_series(s, kind, name)["counter"]
                start_counter(counter, name, row[column], key["clock"]["elapsed"])
        elif request == ADD_CATEGORY:
            # Until now the category has been one of the rare ones, so it starts with their history.
            (s,), parent = self.allocate_series(1), owners[column]
            self.table[parent]["category_count"] += 1
            self.table[s] = self.table[parent]
            series = self.table[s]
            series["kind"], series["code"], series["match_count"] = SHARE, row[column], 0
            series["presence"]["is_missing"] = False
            self.names[s], self.labels[s] = self.names[parent], schema.labels[row[column]]
        elif request == ADD_EVENT_RATE:
            self.start_series(self.allocate_series(1)[0], EVENT_RATE, EVENTS)
            # The first buckets are shorter, so that a new log is soon scored.
            seconds = max(BUCKET_SECONDS, RATE_BUCKET_EVENTS / 3 * key["clock"]["interval"])
            key["rate_bucket"] = 0, key["clock"]["elapsed"], seconds
        else:
            for s in np.flatnonzero(self.table["forecast"]["count"] < 0).tolist():
                for field in LEARNED_FIELDS:
                    self.table[field][s] = np.zeros((), SERIES[field].base)
                clear_statistics(self.table["statistics"][s])
        self.link_columns(schema, self.layout)

    def allocate_series(self, count: int) -> list[int]:
        """Return the indices of `count` unused series. The table grows if need be."""
        unused = np.flatnonzero(self.table["kind"] == UNUSED).tolist()
        if count > len(unused):
            size = len(self.table)
            # A trickle of new features must not copy the table each time.
            added_count = max(count - len(unused), size // 16)
            table = np.zeros(size + added_count, SERIES)
            table[:size].view(np.uint8)[:] = self.table.view(np.uint8)
            self.table, unused = table, [*unused, *range(size, len(table))]
            self.names += [None] * added_count
            self.labels += [None] * added_count
        return unused[:count]

    def start_series(self, s: int, kind: int, name: Hashable) -> Any:
        """Make `s` an empty series of the feature `name`, and return it."""
        self.table[s : s + 1].view(np.uint8)[:] = 0
        series = self.table[s]
        series["kind"], series["code"], series["parent"] = kind, math.nan, s
        clear_statistics(series["statistics"])
        self.names[s], self.labels[s] = name, None
        self._set_filters(s)
        return series

    def read_reasons(self, reasons: np.ndarray) -> list[list[Reason]]:
        """Return the reasons that each of an array of `policy.REASONS` holds."""
        details: dict[tuple[int, int, bool], dict[str, Any]] = {}
        result, names, create_tuple = [], self.names, tuple.__new__
        for count, entries in zip(reasons["count"].tolist(), reasons["entries"], strict=True):
            row: list[Reason] = []
            for s, statistic, is_rate, share, value, expected in entries[:count].tolist():
                if statistic == MISSING_FIELD:
                    share, value, expected = 1 / count, None, None if is_rate else expected
                if (identity := (s, statistic, is_rate)) not in details:
                    details[identity] = self._describe_reason(*identity)
                reason = create_tuple(DerivedReason, (names[s], share, value, expected))
                reason.__dict__ = details[identity].copy()
                row.append(reason)
            result.append(row)
        return result

    def _describe_reason(self, s: int, statistic: int, is_rate: bool) -> dict[str, Any]:
        """Return the attributes of a `DerivedReason` for the series `s`."""
        if statistic in _KINDS:
            return {"kind": _KINDS[statistic]}
        kind, spec = self.table["kind"][s], SERIES_STATISTICS[statistic] if statistic >= 0 else None
        fields: dict[str, Any] = {"kind": spec.kind} if spec and spec.kind else {}
        if kind in (SHARE, CATEGORY):
            fields = {"kind": "share", "category": self.labels[s]}
        elif is_rate or kind == EVENT_RATE:
            fields = {"kind": "rate", "per": "second" if self.key["clock"]["is_timed"] else "event"}
        return fields | {"statistic": spec.name} if spec else fields

    def get_expected(self) -> dict[Hashable, float]:
        """Return the last expected value of each numeric feature."""
        numbers = np.flatnonzero(self.table["kind"] == NUMBER).tolist()
        return {self.names[s]: float(self.table[s]["expected"]) for s in numbers}
