"""Titles, headers, units and blank rows that a conversion from a sheet has stored as data rows."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from odavg_stream.io.options import MAX_EMPTY_ROWS, InputError, ReadOptions
from odavg_stream.io.read.formats.layout import HEAD_LINES, find_layout, has_no_values

BLANK_CELLS = ("", "nan", "NaT", "None", "<NA>")  # an empty cell, also after pandas' `astype(str)`
# What pandas, polars, readr, Arrow, DuckDB and Spark call an unnamed column, or all of them.
_UNNAMED = re.compile(r"(Unnamed: |__UNNAMED__|_duplicated_|__index_level_|\.\.\.)\d+(__)?")
_POSITIONAL_NAME = re.compile(r"(f|column_?|_c)?\d+")
_MAX_CELL_LENGTH = 200  # of the text that is examined


class StoredHeader(NamedTuple):
    """The `row_count` rows above the first event. The lists are empty unless one is the header."""

    row_count: int = 0
    names: Sequence[str] = ()  # unique and not blank
    cells: Sequence[str] = ()

    def describe_rows(self, name: str) -> str:
        """Return the message that reports these rows of the input `name`."""
        contents = "titles, units or the header" if self.names else "units"
        return f"the events in {name} start at row {self.row_count + 1}; above are {contents}"


def find_stored_header(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> StoredHeader:
    """Apply the CSV layout detection to a table's column `names` and first `rows`."""
    is_positional = all(map(_POSITIONAL_NAME.fullmatch, names))
    explicit_names = ["" if is_positional or _UNNAMED.fullmatch(name) else name for name in names]
    records = [list(map(_format_cell, row)) for row in [explicit_names, *rows]]
    text = io.StringIO()
    csv.writer(text).writerows(records)
    lines = text.getvalue().splitlines(keepends=True)
    layout, header_end, _ = find_layout(lines, ReadOptions(delimiter=","), is_tsv=False)
    # Among text alone, a header cannot be distinguished from an event.
    if not layout.has_header or all(map(has_no_values, records[header_end:])):
        return StoredHeader()
    if not layout.titles:
        return StoredHeader(header_end - 1)
    if all(explicit_names):
        return StoredHeader()
    return StoredHeader(header_end - 1, layout.names, layout.header)


def _format_cell(cell: Any) -> str:
    text = "" if cell is None else str(cell)[:_MAX_CELL_LENGTH]
    return "" if text in BLANK_CELLS else " ".join(text.replace("\0", " ").split())


def describe_blank_rows(name: str) -> str:
    """Return the message that reports blank rows in the input `name`."""
    return f"skipping the rows of {name} in which every cell is blank"


class BlankRowCounter:
    """Reports the first blank row of the input `name`, and rejects an input that has no others.

    If the table `is_numeric`, a blank row can be a sample whose values are all missing. It then
    stays an event, so that row numbers remain indices into the table.
    """

    def __init__(self, name: str, is_numeric: bool, report: Callable[[str], None]) -> None:
        self._report, self._count = report, 0
        kept = f"{name} has blank rows; in a table of numbers, they are events without values"
        self._message = kept if is_numeric else describe_blank_rows(name)

    def add_rows(self, count: int, last_row: int) -> None:
        """Count blank rows that end at or before the one-based row number `last_row`."""
        if not self._count:
            self._report(self._message)
        self._count += count
        if self._count == last_row > MAX_EMPTY_ROWS:
            raise InputError(f"nothing to score: the first {last_row:,} rows are blank")


def select_events(
    rows: Iterable[Any], may_have_header: bool, name: str, report: Callable[[str], None]
) -> Iterator[Any]:
    """Yield the `rows` of the JSON document `name`, with `...` for each that is not an event."""
    rows = iter(rows)
    head = list(itertools.islice(rows, HEAD_LINES))
    shapes = {tuple(row) if type(row) is dict else () for row in head}
    names = shapes.pop() if len(shapes) == 1 else ()
    rows = itertools.chain(head, rows)
    if not names or any(type(cell) in (dict, list) for row in head for cell in row.values()):
        yield from rows
        return
    header = find_stored_header(names, map(dict.values, head) if may_have_header else ())
    if header.row_count:
        report(header.describe_rows(name))
    new_names = dict(zip(names, header.names, strict=False))
    cell_types = {type(cell) for row in head for cell in row.values() if cell is not None}
    is_numeric = bool(cell_types) and str not in cell_types
    blank_rows = BlankRowCounter(name, is_numeric, report)
    for index, row in enumerate(rows):
        if index < header.row_count:
            yield ...
        elif type(row) is not dict:
            yield row
        elif len(row) > 1 and all(map(_is_blank, row.values())):
            blank_rows.add_rows(1, index + 1)
            yield row if is_numeric else ...
        else:
            yield {new_names.get(key, key): cell for key, cell in row.items()} if new_names else row


def _is_blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and cell.strip() in BLANK_CELLS)
