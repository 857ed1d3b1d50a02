"""Parsing of times and durations to seconds. An ambiguous or invalid time is NaN."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

NO_TIME = math.nan, 0.0

_EPOCH = datetime(1970, 1, 1)
_MAX_SECONDS = 1e11  # the year 5138; a larger Unix time is in a smaller unit
_UNITS = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0, "w": 604_800.0}
_DURATION = re.compile(r"(\d+\.?\d*)(ms|[smhdw])")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?\s?(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:utc|gmt|z)?\s*(?P<zone>[+-]\d\d(?::?\d\d)?)?"
)
_TIME_SUFFIX = rf"(?:(?:[t _:,]+| at ){_TIME_OF_DAY}| utc| gmt)?"
# A date like 01/02/2026 is ambiguous without its column: see `TimeNormalizer`.
_PATTERNS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{pattern}")
    for pattern in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME_SUFFIX}",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{{4}}){_TIME_SUFFIX}",
        rf"(?P<day>\d\d?)\.?[-/ ]{_MONTH}[-/ ,]+(?P<year>\d{{4}}|\d\d){_TIME_SUFFIX}",
        rf"{_MONTH} +(?P<day>\d\d?),? (?P<year>\d{{4}}){_TIME_SUFFIX}",
        rf"{_MONTH} +(?P<day>\d\d?) {_TIME_OF_DAY} (?P<year>\d{{4}})",
    )
]
_PIVOT_YEAR = 69  # as in POSIX, two-digit years from 69 are in the 1900s


def read_time(value: Any) -> tuple[float, float]:
    """Return a time's Unix seconds and UTC offset. A time without a zone is UTC.

    >>> read_time("1970-01-01T02:00:00+01:00"), read_time(1_700_000_000_500), read_time("noon")
    ((3600.0, 3600.0), (1700000000.5, 0.0), (nan, 0.0))
    """
    if type(value) is float or type(value) is int:
        return (float(value) if -_MAX_SECONDS < value < _MAX_SECONDS else _from_number(value)), 0.0
    if isinstance(value, str):
        try:
            # Digits alone are a number, although 20240102 is also ISO 8601.
            return read_time(float(value) if value.isdigit() else datetime.fromisoformat(value))
        except ValueError:
            return _from_text(value.strip("[] "))
    if isinstance(value, datetime):
        if value != value:  # pandas' NaT
            return NO_TIME
        offset = value.utcoffset()
        local = value if offset is None else value.replace(tzinfo=None)
        offset = offset or timedelta()
        return (datetime.__sub__(local, _EPOCH) - offset).total_seconds(), offset.total_seconds()
    if isinstance(value, np.datetime64):
        return float(_from_dates(np.array([value]))[0]), 0.0
    if isinstance(value, date):
        return read_time(datetime(value.year, value.month, value.day))
    if isinstance(value, np.number) and value.dtype.kind in "iuf":
        return read_time(float(value))
    return read_time(value.as_py()) if hasattr(value, "as_py") else NO_TIME


def _from_number(value: float) -> float:
    for unit in (1e3, 1e6, 1e9):
        if abs(value) < _MAX_SECONDS * unit:
            return float(value) / unit
    return math.nan


@lru_cache(1024)  # in a log, many lines share a time
def _from_text(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        return read_time(float(text))
    for pattern in _PATTERNS:
        if parts := pattern.fullmatch(text.lower()):
            with suppress(ValueError):
                return read_time(datetime.fromisoformat(_as_iso(**parts.groupdict(""))))
    return NO_TIME


def _as_iso(
    year: str, month: str, day: str, hour: str, minute: str, second: str, half: str, zone: str
) -> str:
    number = _MONTHS.index(month) + 1 if month.isalpha() else month
    hours = int(hour) % 12 + 12 * (half == "p") if half else hour
    return f"{expand_year(year):04}-{number:0>2}-{day:0>2}T{hours:0>2}:{minute:0>2}{second}{zone}"


def expand_year(digits: str) -> int:
    """Return the full year for two or four `digits`."""
    year = int(digits)
    return year if len(digits) > 2 else year + (1900 if year >= _PIVOT_YEAR else 2000)


def _from_dates(dates: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(dates), np.nan, dates.astype("datetime64[us]").view(np.int64) / 1e6)


def read_times(times: Any) -> tuple[np.ndarray, np.ndarray]:
    """Apply `read_time` to a sequence, array or series. Return the seconds and the offsets."""
    if isinstance(times, range):
        times = np.array(times)
    if not isinstance(times, np.ndarray | list | tuple) and getattr(times, "dtype", 0) != "O":
        return _from_arrow(times)
    if isinstance(times, np.ndarray) and times.dtype.kind == "M":
        return _from_dates(times), np.zeros(len(times))
    if isinstance(times, np.ndarray) and times.dtype.kind in "iuf":
        seconds = times.astype(np.float64)
        magnitudes = np.abs(seconds)
        if not magnitudes.max(initial=0.0) < _MAX_SECONDS:
            units = np.array([1.0, 1e3, 1e6, 1e9, np.nan])
            seconds /= units[(_MAX_SECONDS * units[:4]).searchsorted(magnitudes, "right")]
        return seconds, np.zeros(len(times))
    pairs = np.array(list(map(read_time, times))).reshape(-1, 2)
    return pairs[:, 0].copy(), pairs[:, 1].copy()


def _from_arrow(times: Any) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow as pa
    import pyarrow.compute as pc

    column = times if isinstance(times, pa.Array | pa.ChunkedArray) else pa.array(times)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        return read_times(column.to_pylist())
    if pa.types.is_timestamp(column.type) and column.type.tz:
        seconds, local = (_from_dates(np.asarray(c)) for c in (column, pc.local_timestamp(column)))
        return seconds, np.nan_to_num(np.round(local - seconds))
    if "string" not in str(column.type):
        return read_times(np.asarray(column))
    text = column.cast(pa.string())
    # Arrow parses a uniform column in bulk. A failing cast is slow, so try a few cells first.
    for data_type in (pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            text[:8].cast(data_type)
            seconds, offsets = read_times(np.asarray(text.cast(data_type)))
            if getattr(data_type, "tz", None):
                zones = pc.utf8_slice_codeunits(text, -6).fill_null("Z")
                if pc.ends_with(zones, "Z").false_count:
                    names = pc.unique(zones)
                    zone_offsets = np.array([_parse_utc_offset(name) for name in names.to_pylist()])
                    offsets = zone_offsets[np.asarray(pc.index_in(zones, names))]
            return seconds, offsets
    return read_times(text.to_pylist())


def _parse_utc_offset(suffix: str) -> float:
    return read_time("2000-01-01T00:00" + "".join(re.findall(r"[+-][\d:]+$", suffix)))[1]


def read_duration(name: str, value: Any) -> float:
    """Return the seconds of a number, a `timedelta` or text such as "1h30m".

    >>> read_duration("silence", "1h30m")
    5400.0
    """
    seconds = math.nan
    if isinstance(value, str) and not _DURATION.sub("", value):
        seconds = sum(float(n) * _UNITS[unit] for n, unit in _DURATION.findall(value))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif not isinstance(value, bool):
        with suppress(TypeError, ValueError):
            seconds = float(value)
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} must be a duration such as 90s, 15m, 2h or 7d, not {value!r}")
    return seconds
