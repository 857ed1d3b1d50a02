"""Column-wise formatting of rows and their results as CSV or JSON Lines."""

import json

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import as_text, get_text_bytes, is_numeric
from odavg_stream.columns.inference import CATEGORY, ID, KEY, NUMBER
from odavg_stream.columns.names import is_code
from odavg_stream.columns.results import ALERT, ERROR, REASON, SCORE
from odavg_stream.io.rows import Rows

Columns = dict[str, pa.Array]

_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[+-][$€£]?[\d.,' \x{a0}\x{202f}]*([eE][+-]?\d+)?\s*[%$€£]?\s*$"
_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d\d?)?$"
_UNESCAPED = bytes(set(range(32, 256)) - set(b'"\\'))
_RESULTS = (SCORE, ALERT, REASON, ERROR)


def _join_cells(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator, null_handling="replace")


def _format_csv_cells(
    column: pa.Array, delimiter: str, decimal: str = ".", is_safe: bool = False
) -> pa.Array:
    text = as_text(column)
    if is_numeric(column.type):
        is_safe = True
        text = pc.replace_substring(text, ".", decimal) if decimal != "." else text
    data = get_text_bytes(text)
    if not is_safe and any(character in data for character in b"=+@-\t\r"):
        is_formula = pc.match_substring_regex(text, _FORMULA)
        if is_formula.true_count:
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
            text = pc.if_else(is_formula, _join_cells("'", text), text)
    if any(character.encode() in data for character in (delimiter, '"', "\n", "\r")):
        needs_quotes = pc.match_substring_regex(text, f'["\\n\\r\\x{{{ord(delimiter):x}}}]')
        quoted = _join_cells('"', pc.replace_substring(text, '"', '""'), '"')
        text = pc.if_else(needs_quotes, quoted, text)
    return text


def format_csv_header(names: list[str], delimiter: str) -> bytes:
    """Return the CSV header line."""
    cells = _format_csv_cells(pa.array(names, pa.string()), delimiter).to_pylist()
    return (delimiter.join(cells) + "\n").encode()


def format_csv_lines(
    columns: Columns, delimiter: str, decimal: str = ".", finite_columns: set[str] | None = None
) -> bytes:
    """Return one line for each row. Spreadsheet formulas are escaped with an apostrophe."""
    safe = finite_columns or ()
    cells = [_format_csv_cells(c, delimiter, decimal, name in safe) for name, c in columns.items()]
    cells[-1] = _join_cells(cells[-1], "\n")
    return get_text_bytes(_join_cells(*cells, separator=delimiter))


def _format_json_values(column: pa.Array, unquote_numbers: bool = False) -> pa.Array:
    """Format cells as JSON. With `unquote_numbers`, numeric strings become JSON numbers."""
    if pa.types.is_floating(column.type):
        return as_text(pc.if_else(pc.is_finite(column), column, None))
    if pa.types.is_nested(column.type):
        cells = column.to_pylist()  # orjson writes null for NaN, which JSON lacks
        return pa.array([None if c is None else orjson.dumps(c, str) for c in cells], pa.string())
    text = as_text(column)
    if is_numeric(column.type):
        return text
    if unquote_numbers:
        is_number = pc.match_substring_regex(text, _JSON_NUMBER)
        if not is_number.false_count:
            return text
    if get_text_bytes(text).translate(None, _UNESCAPED):
        dumped = [None if cell is None else orjson.dumps(cell) for cell in text.to_pylist()]
        quoted = pa.array(dumped, pa.string())
    else:
        quoted = pc.binary_join_element_wise('"', text, '"', "")
    if not unquote_numbers:
        return quoted
    return pc.if_else(is_number, text, pc.if_else(pc.equal(text, ""), None, quoted))


def get_output_role(rows: Rows, name: str) -> str | None:
    """Return a column's role for output, where a code such as a status stays a number."""
    role = rows.roles.get(name)
    return NUMBER if role == CATEGORY and is_code(name) else role


def _unquote_numbers(rows: Rows) -> pa.Array:
    """Return a log's JSON lines, with the strings in numeric fields converted to numbers."""
    names = [name for name in rows.cells if get_output_role(rows, name) == NUMBER]
    keys = "|".join(rf"\Q{name}\E" for name in names if "\\" not in name)
    # Quotes inside a string are escaped, so the pattern matches only entire values.
    pattern = rf'([{{,]"(?:{keys})":)"({_JSON_NUMBER[1:-1]})"'
    return pc.replace_substring_regex(rows.original, pattern, r"\1\2") if keys else rows.original


def _format_open_objects(rows: Rows, results: Columns) -> pa.Array:
    """Return each row as a JSON object that lacks its closing brace."""
    if rows.layout.is_sparse and rows.original is not None:
        text = _unquote_numbers(rows) if rows.layout.is_log else rows.original
        if stale := [name for name in rows.cells if name in results or name in _RESULTS]:
            text = pa.array([_remove_fields(line, stale) for line in text.to_pylist()], pa.string())
        return pc.ascii_rtrim_whitespace(pc.binary_replace_slice(text, -1, 1 << 30, ""))
    parts: list[pa.Array | str] = []
    has_json_numbers = rows.layout.format == "csv" and rows.decimal != ","
    for name, column in get_input_columns(rows, results).items():
        is_label = get_output_role(rows, name) in (CATEGORY, ID, KEY)
        unquote_numbers = has_json_numbers and not is_label
        label = ("," if parts else "{") + orjson.dumps(name).decode() + ":"
        parts += [label, _format_json_values(column, unquote_numbers).fill_null("null")]
    return _join_cells(*parts) if parts else pa.repeat("{", len(rows))


def _remove_fields(line: str, names: list[str]) -> str:
    event = json.loads(line)
    if event.keys().isdisjoint(names):
        return line
    return json.dumps({k: v for k, v in event.items() if k not in names}, ensure_ascii=False)


def format_json_lines(rows: Rows, results: Columns) -> bytes:
    """Return one object a row. A null score is written, and other null results are left out."""
    objects = _format_open_objects(rows, results)
    parts = [objects, pc.if_else(pc.equal(objects, "{"), "", ",")]
    for j, (name, column) in enumerate(results.items()):
        label, values = ("," if j else "") + f'"{name}":', _format_json_values(column)
        if j == 0 or name == SCORE:
            parts += [label, values.fill_null("null")]
        elif values.null_count < len(values):
            parts.append(pc.binary_join_element_wise(label, values, ""))
    return get_text_bytes(_join_cells(*parts, "}\n"))


def get_input_columns(rows: Rows, results: Columns) -> Columns:
    """Return the input columns, except those that `results` replace."""
    return {name: column for name, column in rows.cells.items() if name not in results}


def as_columns(results: dict[str, np.ndarray | pa.Array]) -> Columns:
    """Return results as Arrow columns, with null for NaN."""
    return {
        n: c if isinstance(c, pa.Array) else pa.array(c, from_pandas=True)
        for n, c in results.items()
    }
