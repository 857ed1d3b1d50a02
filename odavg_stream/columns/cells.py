"""Vectorized versions of the rules in `values`, for Arrow columns."""

import functools
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.units import FACTORS, WITH_UNIT
from odavg_stream.columns.values import (
    AMBIGUOUS,
    ANY_DECIMAL_MARK,
    BOOLEANS,
    COMMA_NUMBER,
    GROUP_SEPARATOR,
    MISSING,
    NEGATIVE,
    PLAIN_NUMBER,
    POINT_NUMBER,
    SYMBOLS,
)

_KEY_PART = re.compile(r'(?:"((?:[^"]|"")*)"|([^,]*)),')


def get_text_bytes(column: pa.Array) -> bytes:
    """Return the concatenated cells of a string column, to search all of them in one call."""
    if not len(column):
        return b""
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
    return data[ends[0] : ends[1]].to_pybytes() if data else b""


def is_numeric(data_type: pa.DataType) -> bool:
    """Return whether a column of `data_type` holds numbers that need no parsing."""
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal
    return any(test(data_type) for test in tests)


def is_text(data_type: pa.DataType) -> bool:
    """Return whether a column of `data_type` holds strings, possibly as a dictionary."""
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return value_type in (pa.string(), pa.large_string(), pa.string_view())


def as_text(column: pa.Array) -> pa.Array:
    """Cast any column to strings, preserving nulls."""
    if pa.types.is_string(column.type):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        cells = column.to_pylist()
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in cells]
        return pa.array(texts, pa.string())


def trim_cells(column: pa.Array) -> pa.Array:
    """Return a column as strings without surrounding whitespace. Blank cells become null."""
    text = pc.utf8_trim_whitespace(as_text(column))
    blank = pc.equal(text, "")
    return pc.if_else(blank, None, text) if blank.true_count else text


def join_keys(parts: list[pa.Array]) -> pa.Array:
    """Join string columns with CSV quoting, so that distinct keys stay distinct.

    >>> join_keys([pa.array(["a", "a,b", None]), pa.array(["b,c", "c", "d"])]).to_pylist()
    ['a,"b,c"', '"a,b",c', ',d']
    """
    if len(parts) == 1:
        return parts[0]
    cells = []
    for part in parts:
        if (needs_quotes := pc.match_substring_regex(part, '[,"]')).true_count:
            escaped = pc.replace_substring(part, '"', '""')
            quoted = pc.binary_join_element_wise('"', escaped, '"', "")
            part = pc.if_else(needs_quotes, quoted, part)
        cells.append(part.fill_null(""))
    return pc.binary_join_element_wise(*cells, ",")


def split_key(key: str) -> list[str]:
    """Return the parts that `join_keys` has made a key of several columns from.

    >>> split_key('"a,""b",,c')
    ['a,"b', '', 'c']
    """
    if '"' not in key:
        return key.split(",")
    return [quoted.replace('""', '"') or plain for quoted, plain in _KEY_PART.findall(f"{key},")]


def get_key_labels(names: Sequence[str], key: str | None) -> dict[str, str] | None:
    """Return the labels of a key that was joined from the columns `names`."""
    if key is None:
        return None
    return dict(zip(names, split_key(key) if len(names) > 1 else [key], strict=False))


def as_times(column: pa.Array | None) -> pa.Array | None:
    """Return a time column as numbers or strings, the two forms that incident records use."""
    if column is None or is_numeric(column.type):
        return column
    if getattr(column.type, "tz", None) == "UTC":  # Arrow formats zoned times 10 times slower
        plain = as_text(column.cast(pa.timestamp(column.type.unit)))
        return pc.binary_join_element_wise(plain, "Z", "")
    return trim_cells(column)


def mask_missing(column: pa.Array) -> pa.Array:
    """Return a column as trimmed strings, with null for every missing-value marker."""
    text = pc.utf8_trim_whitespace(as_text(column))
    missing = pc.is_in(pc.ascii_lower(text), pa.array(list(MISSING)))
    return pc.if_else(missing, None, text) if missing.true_count else text


class ParsedNumbers(NamedTuple):
    """A column's values, NaN where missing or invalid, and error messages by row index."""

    values: np.ndarray
    errors: dict[int, str]
    is_plain: bool = False  # every cell is a finite number with no unit or formatting


def as_numbers(column: pa.Array, decimal: str | None) -> ParsedNumbers:
    """Parse a column as numbers. `decimal`, if known, disambiguates 1,234 and 1.234.

    A cell's value depends on that cell alone, so the fast path and the general path agree.
    """
    if is_numeric(column.type):
        return _reject_infinite(_cast_to_float(column), {})
    text = as_text(column)
    if decimal != "," or b"." not in get_text_bytes(text):
        plain_text = pc.replace_substring(text, ",", ".") if decimal == "," else text
        try:
            _cast_to_float(plain_text[:64])  # fail early: a failing cast of the full column is slow
            values = _cast_to_float(plain_text)
        except pa.ArrowInvalid:
            pass
        else:
            if np.isfinite(values).all():
                return ParsedNumbers(values, {}, is_plain=True)
    text, factors = _strip_units(mask_missing(text))
    values, errors = _parse_formatted(pc.ascii_lower(text), decimal)
    with np.errstate(over="ignore"):
        return _reject_infinite(values * factors, errors)


@functools.cache
def _get_unit_table() -> tuple[pa.Array, pa.Array]:
    return pa.array(list(FACTORS)), pa.array(list(FACTORS.values()))


def _strip_units(text: pa.Array) -> tuple[pa.Array, np.ndarray | float]:
    """Return the cells without their units, and each cell's scale factor."""
    if not get_text_bytes(text).translate(None, b"0123456789.,+-% "):
        return text, 1.0
    units, factors = _get_unit_table()
    parts = pc.extract_regex(text, WITH_UNIT)
    cell_factors = factors.take(pc.index_in(pc.struct_field(parts, "unit"), units))
    numbers = pc.if_else(cell_factors.is_valid(), pc.struct_field(parts, "number"), text)
    return numbers, cell_factors.fill_null(1.0).to_numpy()


def _cast_to_float(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _reject_infinite(values: np.ndarray, errors: dict[int, str]) -> ParsedNumbers:
    infinite = np.isinf(values)
    if infinite.any():
        errors |= dict.fromkeys(np.flatnonzero(infinite).tolist(), "is infinite")
        values = np.where(infinite, np.nan, values)
    return ParsedNumbers(values, errors)


def _match_cells(text: pa.Array, pattern: str) -> np.ndarray:
    matches = pc.match_substring_regex(text, f"^({pattern})$")
    return matches.fill_null(False).to_numpy(zero_copy_only=False)


def _parse_formatted(text: pa.Array, decimal: str | None) -> tuple[np.ndarray, dict[int, str]]:
    values = np.full(len(text), np.nan)
    is_plain = _match_cells(text, PLAIN_NUMBER)
    if decimal == ",":
        is_plain &= ~_match_cells(text, AMBIGUOUS)
    values[is_plain] = _cast_to_float(text.filter(is_plain))
    rows = np.flatnonzero(~is_plain & text.is_valid().to_numpy(zero_copy_only=False))
    if not len(rows):
        return values, {}

    text = pc.replace_substring_regex(text.take(rows), SYMBOLS, "")
    text = pc.utf8_trim_whitespace(pc.replace_substring(text, "\u2212", "-"))
    text = pc.replace_substring_regex(text, NEGATIVE, r"-\1\2")
    for word, digit in BOOLEANS.items():
        text = pc.if_else(pc.equal(text, word), digit, text)
    uses_point, uses_comma = _match_cells(text, POINT_NUMBER), _match_cells(text, COMMA_NUMBER)
    is_ambiguous = _match_cells(text, AMBIGUOUS)
    has_comma = is_ambiguous & _match_cells(text, ".*,.*")
    is_undecided = has_comma & (decimal is None)
    prefers_comma = (is_ambiguous & (decimal == ",")) | (has_comma & (decimal == ANY_DECIMAL_MARK))
    uses_comma &= ~uses_point | prefers_comma
    uses_point &= ~uses_comma & ~is_undecided
    for mask, separator in ((uses_point, ","), (uses_comma, r"\.")):
        digits = pc.replace_substring_regex(text.filter(mask), f"{separator}|{GROUP_SEPARATOR}", "")
        values[rows[mask]] = _cast_to_float(pc.replace_substring(digits, ",", "."))
    errors = dict.fromkeys(rows[~uses_point & ~uses_comma].tolist(), "is not a number")
    errors |= dict.fromkeys(rows[is_undecided].tolist(), "can be read two ways; set --decimal")
    return values, errors
