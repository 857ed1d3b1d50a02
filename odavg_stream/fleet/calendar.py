"""Local time and public holidays."""

import math
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from odavg_stream.series.constants import DAY, HOUR

_OFFSET_SECONDS = HOUR / 4  # clocks change only at multiples of this
_MAX_SECONDS = 6e10  # `datetime` holds the times this far from 1970


@cache
def load_zone(name: Any) -> ZoneInfo:
    """Return the time zone `name`."""
    try:
        return ZoneInfo(name)
    except LookupError, ValueError, OSError, TypeError:
        raise ValueError(
            f"timezone must be an IANA name such as 'America/New_York', not {name!r}"
        ) from None


@cache
def load_holidays(item: str) -> Any:
    """Return the dates of a country such as "US", a subdivision such as "DE-BY", or one date."""
    import holidays

    country, _, subdivision = item.partition("-")
    try:
        if country.isdigit():
            return {date.fromisoformat(item)}
        return holidays.country_holidays(country.upper(), subdivision.upper() or None)
    except NotImplementedError, ValueError:
        raise ValueError(
            f"holidays must name a country such as 'US', a subdivision such as 'DE-BY', or a date "
            f"such as '2026-12-24', not {item!r}"
        ) from None


@lru_cache(4096)
def _find_offset(zone: str, period: float) -> float:
    if not abs(seconds := period * _OFFSET_SECONDS) < _MAX_SECONDS:
        return 0.0
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return (moment.astimezone(load_zone(zone)).utcoffset() or timedelta()).total_seconds()


@lru_cache(4096)
def _is_holiday(items: tuple[str, ...], day: float) -> bool:
    if not abs(day * DAY) < _MAX_SECONDS:
        return False
    moment = date(1970, 1, 1) + timedelta(day)
    return any(moment in load_holidays(item) for item in items)


def _map_distinct(function: Any, argument: Any, numbers: Any) -> Any:
    """Return `function(argument, number)` for a number, or for each of an array's."""
    if not isinstance(numbers, np.ndarray):
        return function(argument, numbers if numbers == numbers else math.inf)
    distinct, indices = np.unique(numbers, return_inverse=True)
    return np.array([function(argument, number) for number in distinct.tolist()])[indices]


class Calendar:
    """Converts between Unix and local time. Each method takes a number or an array."""

    def __init__(self, timezone: str | None, holidays: list[str] | None) -> None:
        self.timezone, self.holidays = timezone, tuple(holidays or ())

    def get_offsets(self, seconds: Any) -> Any:
        """Return the UTC offset of `timezone` at Unix times, or 0 without one."""
        if not self.timezone:
            return 0.0
        return _map_distinct(_find_offset, self.timezone, seconds // _OFFSET_SECONDS)

    def to_unix(self, seconds: Any, is_naive: bool) -> Any:
        """Return Unix times. Naive timestamps were read as UTC, but are in `timezone`."""
        if not is_naive:
            return seconds
        return seconds - self.get_offsets(seconds - self.get_offsets(seconds))

    def is_holiday(self, seconds: Any, offsets: Any) -> Any:
        """Return whether Unix times are on a holiday: in `timezone`, or else at their `offsets`."""
        local = seconds + (self.get_offsets(seconds) if self.timezone else offsets)
        return _map_distinct(_is_holiday, self.holidays, local // DAY)
