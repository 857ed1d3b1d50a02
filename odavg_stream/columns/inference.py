"""Inference of a column's role from its name and its first values."""

import functools
import itertools
import math
import re
from typing import Any

import numpy as np

from odavg_stream.columns.names import is_code, is_counter, is_serial_number, split_words
from odavg_stream.columns.schema import MAX_FEATURES, MAX_LABEL
from odavg_stream.columns.serial_dates import are_compact_dates, are_serial_dates
from odavg_stream.columns.values import classify_cell, parse_value

NUMBER, CATEGORY, KEY, TIME = "number", "category", "key", "time"
ID, ROW_NUMBER, LIST, IGNORED = "id", "row number", "list", "ignored"
SCORED = (NUMBER, CATEGORY)

_MIN_ROWS = 8  # fewer values can be consecutive, or all distinct, by chance
_UNIT_STEP_SHARE = 0.8  # a sequence number may skip, repeat or restart occasionally
_MINUTE = 60  # a measurement can equal whole seconds of a day by chance, but not whole minutes
_ID_WORDS = {"id", "uuid", "guid"}
_ROW_NAMES = re.compile(r"index|idx|row|rownum|rownumber|rownames|unnamed0|indexlevel\d+")
_TIME_WORDS = {"timestamp", "datetime", "date"}
TIME_OR_DURATION_WORDS = {"time", "ts", "t", "epoch", "at", "unix"}
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_NUMBER_TOKEN = re.compile(r"\W*(\d+([.,]\d+)?|\d+[.,]\d+[^\d.,]+)\W*")
_DATE_WORDS = {"day", "date", "dt", "ds", "period", "week", "month"}
_DIGIT = re.compile(r"\d")
_SWAP_MARKS = str.maketrans(".,", ",.")


@functools.lru_cache(MAX_FEATURES)
def classify_name(name: str) -> tuple[str | None, frozenset[str]]:
    """Return the role that `name` implies, if any, and the words of `name`."""
    words = split_words(name)
    role = None
    if words[-1] in _ID_WORDS:
        role = ID
    elif _ROW_NAMES.fullmatch("".join(words)):
        role = ROW_NUMBER
    elif words[-1] in _TIME_WORDS or words[0] == "timestamp":
        role = TIME
    return role, frozenset(words)


def infer_role(name: str, cells: list[str], decimal: str | None = ".", labels: bool = True) -> str:
    """Return a column's role from its first non-missing `cells`, with `name` as a hint.

    The role that `name` implies applies unless the values contradict it. Without `labels`, status
    codes and serial numbers are ordinary numbers.
    """
    hint, kinds = classify_name(name)[0], list(map(classify_cell, cells))
    numbers = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == "number"]
    if hint == TIME and any(map(_DIGIT.search, cells)):  # in any format, even an unknown one
        return TIME
    # A single word among several numbers, such as "timeout", is a placeholder for a number.
    has_placeholder = len(set(numbers)) > 2 and len(set(cells)) == len(set(numbers)) + 1
    if 2 * len(numbers) >= len(cells) or has_placeholder:
        parsed = (
            parse_value(cell.translate(_SWAP_MARKS) if decimal == "," else cell) for cell in numbers
        )
        values = [v for v in parsed if type(v) is float and math.isfinite(v)]
        if hint in (ID, ROW_NUMBER):
            return _check_identifier(name, hint, values)
        if labels and (role := _get_label_role(name)) and all(map(float.is_integer, values)):
            return role
        return _infer_numeric_role(name, values)
    if 2 * kinds.count("date") >= len(cells):
        return TIME
    if hint == ID or (hint == ROW_NUMBER and len(set(cells)) == len(cells)):
        return hint
    if all(cell.startswith(("[", "{")) and cell.endswith(("]", "}")) for cell in cells):
        return LIST
    is_unique = len(cells) >= 2 * _MIN_ROWS and len(set(cells)) == len(cells)
    return ID if is_unique or all(map(_UUID.fullmatch, cells)) else CATEGORY


def _check_identifier(name: str, hint: str, values: list[float]) -> str:
    """Return the role of numbers in a column that is named like an id or a row number."""
    may_be_time = hint == ROW_NUMBER or classify_name(name)[1] & _DATE_WORDS  # such as `date_id`
    if may_be_time and _infer_numeric_role(name, values) == TIME:
        return TIME
    is_fractional = 2 * sum(map(float.is_integer, values)) < len(values)
    return NUMBER if is_fractional and not _is_monotonic(values) else hint


def _is_monotonic(values: list[float]) -> bool:
    return sorted(values) in (values, values[::-1])


def _get_label_role(name: str) -> str | None:
    return CATEGORY if is_code(name) else ID if is_serial_number(name) else None


def has_unparsed_numbers(cells: list[str]) -> bool:
    """Return whether most `cells` contain measurements in a form that is not parsed, as cpu=1."""
    tokens = [re.split(r"[\s;|=]+|,(?!\d+\b[^.])", cell) for cell in cells]
    count = sum(2 * sum(map(bool, map(_NUMBER_TOKEN.fullmatch, p))) >= len(p) for p in tokens)
    return len(cells) >= _MIN_ROWS and min(count, len(set(cells))) > len(cells) / 2


def infer_field_role(name: str, value: Any) -> str:
    """Return the result of `infer_role` for a single value of a JSON field."""
    if type(value) is str:
        is_cached = len(name + value) < MAX_LABEL
        return (_infer_text_role if is_cached else _infer_text_role.__wrapped__)(name, value)
    role, words = classify_name(name)
    if role or type(value) is list:
        return role or LIST
    if type(value) is int and (role := _get_label_role(name)):
        return role
    return TIME if value and _is_epoch(value, value) and words & TIME_OR_DURATION_WORDS else NUMBER


@functools.lru_cache(MAX_FEATURES)
def _infer_text_role(name: str, value: str) -> str:
    return infer_role(name, [value.strip()])


def _is_epoch(low: float, high: float) -> bool:
    """Return whether the range is Unix time from 2001 to 2096, in seconds to nanoseconds."""
    return any(unit <= low and high < 4 * unit for unit in (1e9, 1e12, 1e15, 1e18))


def _infer_numeric_role(name: str, values: list[float]) -> str:
    words = classify_name(name)[1]
    if is_counter(name):
        return NUMBER
    steps = [after - before for before, after in itertools.pairwise(values)]
    fall_count, is_long = sum(step < 0 for step in steps), len(values) >= _MIN_ROWS
    is_rising = bool(steps) and fall_count <= len(steps) // 10 and values[-1] > values[0]
    if values and are_compact_dates(values, words):
        is_ordered = is_long and values[0] != values[-1] and _is_monotonic(values)
        if is_ordered or words & (_DATE_WORDS | TIME_OR_DURATION_WORDS):
            return TIME
    may_be_time = words & TIME_OR_DURATION_WORDS or (is_long and is_rising)
    if values and may_be_time and _is_epoch(min(values), max(values)):
        return TIME
    if is_long and is_rising and are_serial_dates(np.array(values), _MINUTE):
        return TIME
    if is_rising and words and words <= TIME_OR_DURATION_WORDS | {"s", "ms", "sec", "seconds"}:
        return TIME if words & TIME_OR_DURATION_WORDS and not fall_count else NUMBER
    is_sequence = is_long and fall_count <= 1 and steps.count(1) >= _UNIT_STEP_SHARE * len(steps)
    return ROW_NUMBER if is_sequence else NUMBER
