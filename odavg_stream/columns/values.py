"""Parsing of a single value as a number, a category, a date or a missing value."""

import math
import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from odavg_stream.columns.units import FACTORS, WITH_UNIT

# Lowercase missing-value markers, and whether each is a valid value in a categorical column.
MISSING = dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "+nan", "null"], False)
MISSING |= dict.fromkeys(["none", "nat", "\\n", "?", "-", "--", "\u2013", "\u2014"], True)
MISSING |= dict.fromkeys(["undefined", "nil", "missing", "no data", "n.a.", "(null)"], True)
MISSING |= dict.fromkeys(["unavailable", "unknown"], True)  # as Home Assistant exports them
MISSING |= dict.fromkeys(["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"], False)
_LIKELY_CATEGORIES = {"none", "NONE", "nat", "NAT"}  # an error field can be "none" for days
BOOLEANS = {"true": "1", "false": "0"}
ANY_DECIMAL_MARK = ".,"  # both 1,234 and 1.234 parse as 1.234
_NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)

# These patterns match trimmed lowercase text, identically in Python and in Arrow (RE2).
SYMBOLS = "[$€£%]"
GROUP_SEPARATOR = "[ '\u2019\u00a0\u202f]"
NEGATIVE = r"^(?:\(([\d., ]+)\)|([\d., ]+)-)$"  # accounting notation: (8.5) or 8.5-
_EXPONENT = r"(e[+-]?\d+)?"
PLAIN_NUMBER = rf"[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)"
_GROUPS = r"[+-]?[1-9]\d{0,2}"
_LAKHS = r"[+-]?[1-9]\d?(,\d\d)+,\d{3}"  # 12,34,567
_GROUPED = rf"{_GROUPS}(,\d{{3}})+|{_GROUPS}({GROUP_SEPARATOR}\d{{3}})+|{_LAKHS}"
POINT_NUMBER = rf"{PLAIN_NUMBER}|({_GROUPED})(\.\d*)?"
COMMA_NUMBER = rf"[+-]?(\d+,\d*|,\d+){_EXPONENT}|{_GROUPS}((\.|{GROUP_SEPARATOR})\d{{3}})+(,\d+)?"
AMBIGUOUS = rf"{_GROUPS}[.,]\d{{3}}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\[?([a-z]{3,9},? )?("
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d)|\d{4}-\d\d$|\d{8}t\d{4,6}(\.\d+)?"
    rf"|\d\d?\.?[-/ ]{_MONTH}[-/ ,]+\d{{2,4}}|{_MONTH} +\d\d?,? \d{{2,4}}"
    rf"|(\d\d?[-/]\d\d?|\d\d?[-/ ]{_MONTH}) \d\d?:\d\d"
    r")($|[t ,:_z+-])|\d\d?:\d\d(:\d\d)?([.,]\d+)?($|[ z+-])"
)
_IS_POINT, _IS_COMMA = re.compile(POINT_NUMBER, re.ASCII), re.compile(COMMA_NUMBER, re.ASCII)
_IS_PLAIN, _IS_AMBIGUOUS = re.compile(PLAIN_NUMBER, re.ASCII), re.compile(AMBIGUOUS, re.ASCII)
_HAS_SYMBOL, _IS_NEGATIVE = re.compile(SYMBOLS), re.compile(NEGATIVE)
_HAS_UNIT = re.compile(WITH_UNIT)
_IS_LABEL = re.compile(r"\d\d?[A-Za-rt-z]")  # 5G or 12A: a number only in a numeric column


def parse_value(value: Any, category: bool | None = False) -> float | str:
    """Return a value as a float, NaN if it is missing, or as text if it is a word.

    If `category` is true, "-" and "45%" are words. Pass None for a feature's first value.

    >>> parse_value("45%"), parse_value("1,234.5"), parse_value("-")
    (45.0, 1234.5, nan)
    >>> parse_value("-", category=True), parse_value(" tcp ")
    ('-', 'tcp')
    >>> parse_value("120 ms"), parse_value("1.5 s"), parse_value("2 KiB")
    (120.0, 1500.0, 2048.0)
    """
    if isinstance(value, str):
        text = value.strip()
        folded = text.lower()
        if folded in MISSING:
            if category is None:
                return text if text in _LIKELY_CATEGORIES else math.nan
            return text if category and MISSING[folded] and text != "None" else math.nan
        if text.isascii() and "_" not in text:  # `float` also accepts forms that Arrow rejects
            try:
                return float(BOOLEANS.get(folded, text))
            except ValueError:
                pass
        is_word = category or (category is None and _IS_LABEL.fullmatch(text))
        number = None if is_word else _parse_formatted(text)
        return text if number is None else number
    if isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return math.nan
    raise ValueError(f"is a {type(value).__name__} ({value!r:.60}), not a number or text")


def _parse_formatted(text: str) -> float | None:
    """Parse a number with a currency symbol, unit or digit groups. 1,234 is 1234."""
    text, factor = _strip_unit(text)
    digits = BOOLEANS.get(digits := _strip_symbols(text.lower()), digits)
    if _IS_POINT.fullmatch(digits):
        return float(re.sub(f",|{GROUP_SEPARATOR}", "", digits)) * factor
    if _IS_COMMA.fullmatch(digits):
        return float(re.sub(rf"\.|{GROUP_SEPARATOR}", "", digits).replace(",", ".")) * factor
    return None


def _strip_unit(text: str) -> tuple[str, float]:
    match = _HAS_UNIT.match(text)
    return (match[1], FACTORS[match[2]]) if match and match[2] in FACTORS else (text, 1.0)


def classify_cell(cell: str) -> str:
    """Return "missing", "number", "date" or "text"."""
    if _IS_PLAIN.fullmatch(cell):
        return "number"
    text = cell.strip().lower()
    if text in MISSING:
        return "missing"
    if _parse_formatted(cell.strip()) is not None and not _IS_LABEL.fullmatch(cell.strip()):
        return "number"
    return "date" if _DATE.match(text) else "text"


def detect_decimal_mark(cell: str) -> str | None:
    """Return the decimal mark of `cell`: "?" if ambiguous, as in 1,234, or None if unknown."""
    text = cell if _IS_PLAIN.fullmatch(cell) else _strip_symbols(_strip_unit(cell)[0].lower())
    if _IS_AMBIGUOUS.fullmatch(text):
        return "?" if "," in text else None
    point, comma = _IS_POINT.fullmatch(text), _IS_COMMA.fullmatch(text)
    if bool(point) == bool(comma) or not ("." in text or "," in text):
        return None
    return "." if point else ","


def _strip_symbols(text: str) -> str:
    return _IS_NEGATIVE.sub(r"-\1\2", _HAS_SYMBOL.sub("", text).replace("\u2212", "-").strip())
