"""Dates written as numbers: a spreadsheet's days since the end of 1899, or 20260102."""

import re
from collections.abc import Iterable

import numpy as np

_DAY_SECONDS = 86_400
_EPOCH, _MAX_SERIAL = 25_569, 73_051  # 1970 and 2100
_DECIMALS = range(5, 11)  # decimal digits that a spreadsheet saves for a time with seconds
_MONTH, _DAY, _HOUR = r"(19|20)\d\d(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])"
_COMPACT_DATE = rf"{_MONTH}{_DAY}({_HOUR}([0-5]\d){{1,2}})?"
# Under another name, YYYYMM could be a time of day, and YYYYMMDDHH a Unix time.
_FORMS_BY_WORD = dict.fromkeys(["month", "period", "yyyymm"], _MONTH)
_FORMS_BY_WORD |= dict.fromkeys(["hour", "yyyymmddhh"], _MONTH + _DAY + _HOUR)


def are_compact_dates(values: Iterable[float], words: Iterable[str]) -> bool:
    """Return whether all `values` are YYYYMMDD[HHMM[SS]], or a form that a name's `words` allow."""
    pattern = "|".join([_COMPACT_DATE, *filter(None, map(_FORMS_BY_WORD.get, words))])
    return all(re.fullmatch(pattern, f"{value:.14g}") for value in values)


def is_in_serial_range(values: np.ndarray) -> bool:
    """Return whether all `values` are between 1970 and 2100 as serial dates."""
    return bool(len(values) and values.min() >= _EPOCH and values.max() < _MAX_SERIAL)


def _are_multiples(values: np.ndarray, unit: int) -> np.ndarray:
    """Return which values are multiples of `unit` seconds, up to decimal rounding."""
    nearest = np.round(values * _DAY_SECONDS / unit) * unit / _DAY_SECONDS
    return np.any([np.abs(np.round(nearest, n) - values) < 1e-10 for n in _DECIMALS], axis=0)


def are_serial_dates(values: np.ndarray, unit: int = 1) -> bool:
    """Return whether `values` have long fractions that are multiples of `unit` seconds.

    >>> are_serial_dates(np.array([45123.5, 45123.54167])), are_serial_dates(np.array([45123.5]))
    (True, False)
    """
    if not is_in_serial_range(values):
        return False
    is_long = np.abs(np.round(values, _DECIMALS[0] - 1) - values) > 1e-9
    return bool(is_long.any() and _are_multiples(values, unit).all())


def to_unix_seconds(values: np.ndarray) -> np.ndarray:
    """Convert to Unix seconds, undoing decimal rounding. Out-of-range values become NaN."""
    values = np.where((values > 0) & (values < _MAX_SERIAL), values, np.nan)
    seconds = (values - _EPOCH) * _DAY_SECONDS
    return np.where(_are_multiples(values, 1), np.round(seconds), seconds)
