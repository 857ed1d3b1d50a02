"""Time formats that are ambiguous in one cell but not in a column: 01/02/2026 and 45123.5."""

import itertools
import logging
import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns import serial_dates
from odavg_stream.columns.cells import as_numbers, as_text, is_numeric, trim_cells
from odavg_stream.columns.names import split_words
from odavg_stream.columns.times import expand_year
from odavg_stream.columns.values import classify_cell

logger = logging.getLogger(__name__)

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
DAYS, DIGITS, SECONDS = "days", "digits", "seconds"
_DATE_PREFIX = r"^\[?(?P<day>\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))(?P<rest>(?:[T ,_].*)?)$"
_SAMPLE_CELLS = 32
_MAX_DATES = 3  # after this many distinct dates, only an invalid one changes the order


def _parse_date(text: str, order: str) -> date | None:
    parts = dict(zip(order, re.findall(r"\d+", text), strict=True))
    with suppress(ValueError):
        return date(expand_year(parts["y"]), int(parts["m"]), int(parts["d"]))
    return None


def _compute_cost(days: list[str], order: str) -> tuple[int, int, int]:
    """Return the counts of invalid dates and backward steps in `order`, and the longest step."""
    dates = [parsed for day in days if (parsed := _parse_date(day, order))]
    steps = [(after - before).days for before, after in itertools.pairwise(dates)]
    return len(days) - len(dates), sum(step < 0 for step in steps), max(map(abs, steps), default=0)


def _measure_distance_from_today(day: str, order: str) -> tuple[bool, int]:
    """Rank `order` for a log with a single date, which is probably today and not in the future."""
    days_ahead = ((_parse_date(day, order) or date.max) - date.today()).days
    return days_ahead > 1, abs(days_ahead)


class TimeNormalizer:
    """Converts a time column, block by block, to text that `read_times` parses.

    `time_format` is the user's option, and `stored` the result of an earlier `to_dict`.
    """

    def __init__(self, time_format: str | None, stored: dict[str, Any] | None = None) -> None:
        stored = stored or {}
        self._time_format = time_format
        self._unit = time_format if time_format in (DAYS, SECONDS) else stored.get("unit")
        self._order: str | None = stored.get("order")
        self._dates: list[str] = stored.get("days", [])  # the latest distinct dates, unparsed
        self._shift: int = stored.get("shift", 0)  # in days; avoids a jump if the order changes

    def to_dict(self) -> dict[str, Any]:
        """Return the state to pass to the constructor as `stored`."""
        return {"unit": self._unit, "order": self._order, "days": self._dates, "shift": self._shift}

    def detect_unit(self, name: str, cells: list[str], decimal: str | None) -> None:
        """Infer the unit of a numeric time column from its name and first `cells`."""
        if self._unit or 2 * list(map(classify_cell, cells)).count("number") <= len(cells):
            return
        values = as_numbers(pa.array(cells, pa.string()), decimal or ".").values
        values, self._unit = values[~np.isnan(values)], SECONDS
        words = set(split_words(name))
        if serial_dates.are_compact_dates(values, words):
            self._unit = DIGITS
        elif serial_dates.is_in_serial_range(values):
            step = np.median(np.abs(np.diff(values, prepend=values[0])))
            is_date = words & {"date", "day", "datetime"} or ("timestamp" in words and step <= 1)
            self._unit = DAYS if is_date or serial_dates.are_serial_dates(values) else SECONDS
            unit, other = ("a serial date", SECONDS) if self._unit == DAYS else (SECONDS, DAYS)
            logger.info(f"reading {cells[0]} as {unit}; for {other}, give --time-format {other}")

    def normalize_times(self, name: str, times: pa.Array, decimal: str | None) -> pa.Array | None:
        """Return the next block's `times` as text, or None if they need no conversion."""
        if not (is_numeric(times.type) or times.type in (pa.string(), pa.large_string())):
            return None
        sample = trim_cells(times.drop_null()[:_SAMPLE_CELLS]).drop_null().to_pylist()
        if self._order or any(re.match(_DATE_PREFIX, cell) for cell in sample):
            return self._normalize_dates(trim_cells(times))
        self.detect_unit(name, sample, decimal)
        if self._unit == DAYS:
            seconds = serial_dates.to_unix_seconds(as_numbers(times, decimal or ".").values)
            timestamps = pa.array(np.round(seconds * 1000), from_pandas=True).cast(pa.int64())
            return pc.coalesce(as_text(timestamps.cast(pa.timestamp("ms"))), trim_cells(times))
        if self._unit == DIGITS:
            numbers = as_numbers(times, decimal or ".").values  # also parses 20260102.0
            digits = as_text(pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False))
            digits = pc.replace_substring_regex(digits, r"^(\d{6})$", r"\101")  # a month's 1st
            digits = pc.replace_substring_regex(digits, r"^(\d{10})$", r"\100")  # a whole hour
            replacement = r"^(\d{4})(\d\d)(\d\d)(\d{4}|\d{6})?$", r"\1-\2-\3T\4"
            dates = pc.utf8_rtrim(pc.replace_substring_regex(digits, *replacement), "T")
            return pc.coalesce(dates, trim_cells(times))
        if self._unit == SECONDS and decimal == ",":
            return pc.replace_substring_regex(trim_cells(times), r"^(\d+),(\d+)$", r"\1.\2")
        return None

    def _normalize_dates(self, times: pa.Array) -> pa.Array:
        parts = pc.extract_regex(times, _DATE_PREFIX)
        date_texts = pc.struct_field(parts, "day")
        distinct = date_texts.drop_null().unique()
        if not (days := distinct.to_pylist()):
            return times
        order, iso_dates = self._choose_order(days), []
        for day in days:
            parsed = _parse_date(day, order)
            iso_dates.append(parsed and (parsed + timedelta(self._shift)).isoformat())
        dates = pa.array(iso_dates, pa.string()).take(pc.index_in(date_texts, distinct))
        normalized = pc.binary_join_element_wise(dates, pc.struct_field(parts, "rest"), "")
        return pc.if_else(date_texts.is_valid(), normalized, times)

    def _choose_order(self, new_dates: list[str]) -> str:
        """Return the field order with the fewest invalid dates, then with the smallest steps."""
        previous, days = self._order, list(dict.fromkeys([*self._dates, *new_dates]))
        if self._time_format in ORDERS:
            orders = [str(self._time_format)]
        elif previous:
            orders = sorted(ORDERS, key=lambda order: order != previous)
        elif "." in days[0]:
            orders = list(ORDERS)
        else:
            orders = sorted(ORDERS, key=lambda order: _measure_distance_from_today(days[0], order))
        is_decided = len(self._dates) >= _MAX_DATES or "." in days[0]
        costs = {order: _compute_cost(days, order)[: 1 if is_decided else None] for order in orders}
        self._order = order = min(orders, key=costs.__getitem__)
        alternatives = [o for o in orders if o != order and costs[o][0] == costs[order][0]]
        if not previous and alternatives and "." not in days[0]:
            hint = f"if that is wrong, give --time-format {alternatives[0]}"
            logger.info(f"reading {days[0]} {ORDERS[order]}; {hint}")
        if previous and previous != order:
            before, after = (_parse_date(self._dates[-1], o) for o in (previous, order))
            self._shift += (before - after).days if before and after else 0
            logger.warning(
                f"later dates show that the order is {ORDERS[order]}; for correct dates in a "
                f"report, rerun with --time-format {order}"
            )
        self._dates = [day for day in days if _parse_date(day, order)][-_MAX_DATES:] or days[-1:]
        return order
