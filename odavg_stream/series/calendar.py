"""Calendar facts: days of the month, and when daylight saving may start or end."""

import math
import re
from datetime import datetime
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import DAY, HOUR, WEEK

_FIRST_SUNDAY = 3 * DAY  # of 1970
_SPRING_MONTHS = (3, 4, 9, 10)  # in which clocks go forward, north and south
_ZONED_OR_UNIX = re.compile(r"(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$|^[\d.e+]+$")
_MONTHS = np.arange("2000-01", "2028-02", dtype="datetime64[M]")  # the calendar repeats after these
_MONTH_STARTS = _MONTHS.astype("datetime64[D]").astype(np.int64)

# The Sundays on which North America, Europe, Australia or New Zealand change their clocks, as a
# month and the index of a Sunday from its start; -1 is the last Sunday of the month before.
_CHANGE_SUNDAYS = (3, 1), (4, -1), (4, 0), (10, -1), (10, 0), (11, -1), (11, 0)


def _build_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return each day's slot in its month, and whether its week begins with a clock change."""
    days = np.arange(_MONTH_STARTS[0], _MONTH_STARTS[-1])
    month = _MONTH_STARTS.searchsorted(days, "right")
    days_left = _MONTH_STARTS[month] - days
    slots = np.where(days_left <= 3, 31 - days_left, days - _MONTH_STARTS[month - 1])
    is_change_week = np.zeros(len(days), bool)
    for month_number, sunday in _CHANGE_SUNDAYS:
        firsts = _MONTHS[month_number - 1 : -1 : 12].astype("datetime64[D]")
        changes = np.busday_offset(firsts, sunday, roll="forward", weekmask="Sun").astype(int)
        is_change_week[changes[:, None] - days[0] + np.arange(7)] = True
    return slots.astype(np.uint8), is_change_week


_MONTH_SLOTS, _IS_CHANGE_WEEK = _build_tables()
_FIRST_DAY = int(_MONTH_STARTS[0])


@kernel(inner=True, forceinline=True)
def _get_day_index(time: float) -> int:
    return (math.floor(time / DAY) - _FIRST_DAY) % len(_MONTH_SLOTS)


@kernel(inner=True, forceinline=True)
def get_month_slot(time: float) -> int:
    """Return the day of the month from 0. The last three days are 28 to 30 in every month."""
    return int(_MONTH_SLOTS[_get_day_index(time + 2 * HOUR)])  # midnight may be an hour early


@kernel(inner=True, forceinline=True)
def get_change_start(time: float) -> float:
    """Return the start of the week of `time` if a major zone changes its clocks in it, else 0."""
    earliest = time + 12 * HOUR  # Sunday begins that much sooner in New Zealand
    if not _IS_CHANGE_WEEK[_get_day_index(earliest)]:
        return 0.0
    return math.floor((earliest - _FIRST_SUNDAY) / WEEK) * WEEK + _FIRST_SUNDAY - 12 * HOUR


@kernel(inner=True, forceinline=True)
def is_weekend(time: float) -> bool:
    """Return whether it is Saturday or Sunday in any zone within 12 hours of UTC."""
    return (time - _FIRST_SUNDAY + 1.5 * DAY) % WEEK < 3 * DAY


def is_naive(time: Any) -> bool:
    """Return whether a timestamp, as it was given, may be that of a local clock.

    >>> [is_naive(time) for time in ("2026-03-29 03:00", "2026-03-29T03:00Z", 1774753200)]
    [True, False, False]
    """
    if isinstance(time, str):
        return not _ZONED_OR_UNIX.search(time.strip("[] "))
    return time.tzinfo is None if isinstance(time, datetime) else isinstance(time, np.datetime64)


def find_skipped_hour(before: float, after: float) -> float | None:
    """Return the start of an hour between two local times that clocks may have skipped."""
    start = (math.floor(before / HOUR) + 1) * HOUR
    if start + HOUR > after or (start - _FIRST_SUNDAY) % WEEK > 3 * HOUR:
        return None
    month = np.datetime64(int(start), "s").astype("datetime64[M]").astype(int) % 12 + 1
    return start if month in _SPRING_MONTHS else None
