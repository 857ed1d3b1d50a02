"""Heuristics for whether an unterminated last line is complete or truncated."""

import csv
import re
from contextlib import suppress

from odavg_stream.io.options import InputError
from odavg_stream.io.read.formats.jsonl import load_object
from odavg_stream.io.read.formats.layout import make_csv_reader
from odavg_stream.io.read.formats.logs import LOG_FORMATS, parse_log_line
from odavg_stream.io.rows import Layout

TRUNCATED_LINE = "the line was cut off before its end"
_MIN_ROWS = 16  # fewer rows can have equal decimal counts by chance
_MAX_ROWS = 1000  # enough to include an integer, if the writer omits ".0"
_MIN_REPEATS = 4  # mean occurrences per value in a low-cardinality column
_NUMBER = re.compile(r"[+-]?\d*(?:[.,](\d*))?")


def describe_deferred_line(name: str) -> str:
    """Return the message for a last line that is not scored in this run."""
    return f"the last row of {name} is left for later; if it is complete, add a line terminator"


def _parse_cells(line: bytes, layout: Layout) -> list[str]:
    """Return the cells of `line`, or none if it has an unclosed quote."""
    with suppress(csv.Error):
        text = line.decode("latin-1").rstrip("\r\n")
        return next(make_csv_reader([text], layout, strict=True), [])
    return []


def _list_log_fields(line: bytes, layout: Layout) -> list[str]:
    """Return the field names of a log line, or none if it is invalid."""
    with suppress(InputError):
        return list(parse_log_line(layout.format, line.strip())[0])
    return []


def is_row(line: bytes, layout: Layout) -> bool:
    """Return whether `line` has the structure of a row, although its last cell can be truncated."""
    if layout.is_log:
        return bool(_list_log_fields(line, layout))
    if layout.format == "jsonl":
        with suppress(InputError):
            return load_object(line) is not None
        return False
    cells: list[str] = next(make_csv_reader([line.decode("latin-1").rstrip("\r\n")], layout), [])
    return len(cells) - len(layout.names) in (0, layout.trailing)


def is_split_row(fragment: bytes, rest: bytes, layout: Layout) -> bool:
    """Return whether a file's last line and the next file's first line are parts of one row."""
    if layout.is_log:
        parts = (part.decode(errors="replace") for part in (fragment, rest))
        can_join = LOG_FORMATS[layout.format].is_continuation(*parts)
    else:
        can_join = len(layout.names) != 1  # with one column, any two lines would form a row
    return can_join and is_row(fragment + rest, layout)


def has_all_cells(line: bytes, layout: Layout) -> bool:
    """Return whether a line that appears truncated can be a row with an unusual last value."""
    cells = _parse_cells(line.replace(b"\0", b""), layout) if layout.format == "csv" else []
    return any(cell[-1:].isalnum() for cell in cells[len(layout.names) - 1 :])


def _count_decimals(cell: str) -> int | None:
    number = _NUMBER.fullmatch(cell.strip())
    return len(number[1] or "") if number else None


def is_line_complete(text: bytes, layout: Layout, in_quote: bool = False) -> bool | None:
    """Return whether the last line of `text` is complete, or None if the others do not show it.

    `in_quote` means that an earlier line has an unclosed quote.

    >>> rows, layout = b"a,120.5\\n" * 20, Layout("csv", names=["host", "ms"])
    >>> [is_line_complete(rows + last, layout) for last in (b"a,121.5", b"a,1", b"a", b"a,timeout")]
    [True, False, False, None]
    """
    text = text.replace(b"\0", b"")  # sufficient for digits and delimiters in UTF-16
    *previous, last = text.splitlines()[-_MAX_ROWS:] or [b""]
    if layout.format == "jsonl":
        return is_row(last.decode("latin-1").encode(), layout)
    if layout.is_log:  # complete lines have the fields of an earlier line
        names = _list_log_fields(last, layout)
        is_known = not previous or any(_list_log_fields(x, layout) == names for x in previous[::-1])
        return (text.endswith((b'"', b"\r")) or None) if names and is_known else False
    width, cells = len(layout.names), _parse_cells(last, layout)
    if in_quote:  # this line can close the quote; a complete row suggests a stray quote
        closes_quote = last.count(b'"') % 2 and not text.endswith(b"\n")
        return None if closes_quote or len(cells) >= width else False
    if text.endswith(b"\r"):
        return True
    if len(cells) < width:
        return False
    rows = [row for line in previous[1:] if len(row := _parse_cells(line, layout)) >= width]
    return _is_cell_complete(cells[width - 1], [row[width - 1] for row in rows])


def _is_cell_complete(cell: str, previous: list[str]) -> bool | None:
    if len(previous) < _MIN_ROWS:
        return None
    values = set(previous)
    expected, actual = set(map(_count_decimals, values)), _count_decimals(cell)
    if 0 not in expected and expected != {None}:
        return False if actual == 0 else True if expected == {actual} else None
    if len(values) * _MIN_REPEATS > len(previous):
        return None
    is_prefix = any(value != cell and value.startswith(cell) for value in values)
    if cell in values:  # more digits can always follow a number
        return True if cell[-1:].isalpha() and not is_prefix else None
    return False if is_prefix else None
