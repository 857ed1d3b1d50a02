"""Detection of a CSV file's delimiter, title rows and header from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from odavg_stream.columns.units import is_unit
from odavg_stream.columns.values import classify_cell
from odavg_stream.io.options import MAX_COLUMNS, MAX_LINE_BYTES, InputError, ReadOptions
from odavg_stream.io.read.formats import aligned
from odavg_stream.io.rows import Layout

HEAD_LINES = 100  # enough for a long preamble and some data rows
_SNIFFED_LINES = 12  # CleverCSV takes milliseconds per line
_SNIFFED_CHARACTERS = 2_000  # per line, for the same reason
_MAX_SUBHEADER_ROWS = 3  # of units and descriptions, between the header and the data
_DELIMITERS = [",", ";", "\t", "|"]


class _CsvRecord(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def make_csv_reader(lines: Iterable[str], layout: Layout, strict: bool = False) -> Any:
    """Return a `csv.reader` for `lines` in `layout`."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    return csv.reader(
        (aligned.quote_timestamps(line, layout.stamped) for line in lines)
        if layout.is_aligned
        else lines,
        delimiter=layout.delimiter,
        skipinitialspace=layout.padded,
        strict=strict,
    )


def find_layout(lines: list[str], options: ReadOptions, is_tsv: bool) -> tuple[Layout, int, bool]:
    """Return the layout, the number of lines above the data, and whether any data was seen."""
    if any("\0" in line for line in lines[:1]):
        hint = "for UTF-16 without a byte order mark give --encoding utf-16-le"
        raise InputError(f"this is not text, a workbook or Parquet; {hint}")
    delimiter = options.delimiter or ("\t" if is_tsv else _detect_delimiter(lines))
    padded_quote = re.compile(f'(^|{re.escape(delimiter)}) +"')
    padded = delimiter == " " or any(map(padded_quote.search, lines))
    layout = Layout("csv", delimiter, padded=padded)
    if layout.is_aligned:
        lines = ["\n" if aligned.is_date_line(line) else line for line in lines]
        layout.stamped = aligned.has_joined_timestamps(lines)
    records = _parse_records(lines, layout)
    if not records:
        return layout, len(lines), False

    widths = Counter(len(record.cells) for record in reversed(records[len(records) // 4 :]))
    width = widths.most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise InputError(f"{width:,} columns are more than the limit of {MAX_COLUMNS:,}")
    if layout.is_aligned:  # a title can have more words than the header
        records = [r for r in records if len(r.cells) <= width + (r.cells[0] == "#")]
    header = _find_header(records, width, options.header)
    if header is None:
        first = next(record for record in records if len(record.cells) == width)
        layout.has_header, layout.titles = False, first.start
        layout.header = layout.names = _make_unique_names([""] * width)
        return layout, first.start, True

    layout.titles, layout.header = header.start, header.cells
    if layout.is_aligned:
        layout.headings = [aligned.normalize_heading(x) for x in lines[: header.end] if x.strip()]
        if header.cells[0] == "#" and len(header.cells) > width:
            del header.cells[0]
        if classify_cell(header.cells[0]) == "date":  # sar puts the time in its header too
            header.cells[0] = "time"
    body = [r.cells for r in records if r.start >= header.end and len(r.cells) == width]
    if body and len(header.cells) == width - 1:
        if not any(cells[-1].strip() for cells in body):
            layout.trailing = True
        elif width == 2 and all(re.fullmatch(r"-?\d+,\d+", line.strip()) for line in lines[-2:]):
            raise InputError(
                "the header has one column and the rows have two; "
                "if the commas are decimal marks, give --delimiter ';'"
            )
        elif len({cells[0] for cells in body}) == len(body):
            layout.header = ["", *header.cells]  # R writes no name above its row names
    elif body and len(header.cells) == width + 1 and not header.cells[-1].strip():
        layout.header = header.cells[:-1]
    layout.names = _make_unique_names(layout.header)
    below = [record.cells for record in records if record.start >= header.end]
    text_rows = list(itertools.takewhile(has_no_values, below[:_MAX_SUBHEADER_ROWS]))
    data_rows = below[len(text_rows) : _SNIFFED_LINES]
    unit_indices = [i for i, cells in enumerate(text_rows) if _has_units(cells, data_rows)]
    header_end = header.end
    if unit_indices and not data_rows:
        return layout, header_end, False  # only a later row shows whether these are units
    if unit_indices:
        header_end = [r.end for r in records if r.start >= header.end][unit_indices[-1]]
        layout.headings = [aligned.normalize_heading(x) for x in lines[:header_end] if x.strip()]
    kinds = {classify_cell(cell) for cells in below[:_SNIFFED_LINES] for cell in cells}
    # Rows without a number can still be title rows, especially if they contain a date.
    is_regular = len(below) > ("date" in kinds) and len(below[-1]) == width
    return layout, header_end, "number" in kinds or is_regular


def has_no_values(cells: list[str]) -> bool:
    """Return whether no cell is a number or a date."""
    return {"number", "date"}.isdisjoint(map(classify_cell, cells))


def _has_units(cells: list[str], rows: list[list[str]]) -> bool:
    """Return whether `cells` include a unit, above a numeric column if there are any `rows`."""
    # A dash marks a dimensionless column. It is also a missing value, but an event has its date.
    if set(map(str.strip, cells)) - {""} == {"-"}:
        return not rows or "date" in map(classify_cell, rows[-1])
    indices = [j for j, cell in enumerate(cells) if classify_cell(cell) == "text" and is_unit(cell)]
    below = (row[j] for row in rows for j in indices if j < len(row))
    return bool(indices) and (not rows or "number" in map(classify_cell, below))


def _detect_delimiter(lines: list[str]) -> str:
    nonblank = [line.rstrip("\r\n")[:_SNIFFED_CHARACTERS] for line in lines if line.strip()]
    # Sample the last lines, which are below any title, and ignore quoted text.
    sample = re.sub(r'"[^"]*"', "x", "\n".join(nonblank)).split("\n")[-_SNIFFED_LINES:]
    choices = [d for d in _DELIMITERS if any(d in line for line in sample)]
    if set(choices) <= {","} and aligned.is_aligned(sample, nonblank[:_SNIFFED_LINES]):
        return " "
    has_two = len(choices) == 2 and choices[0] == ","
    if has_two and _has_only_numeric_commas(nonblank, choices[1]):
        return choices[1]
    if len(choices) < 2:
        return choices[0] if choices else ","
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect("\n".join(sample), delimiters=choices)
    if dialect is None or not dialect.delimiter:
        raise InputError("cannot tell what separates the columns; give --delimiter")
    return dialect.delimiter


def _has_only_numeric_commas(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` gives rows of equal width with commas only inside numbers."""
    last = lines[-_SNIFFED_LINES:]
    rows = [line.split(delimiter) for line in last if delimiter in line]
    comma_cells = [cell for cells in rows for cell in cells if "," in cell]
    is_regular = 2 * len(rows) > len(last) and len(set(map(len, rows))) == 1
    return is_regular and all(classify_cell(cell) == "number" for cell in comma_cells)


def _parse_records(lines: list[str], layout: Layout) -> list[_CsvRecord]:
    records, start = [], 0
    while start < len(lines):
        reader = make_csv_reader(lines[start:], layout, strict=True)
        try:
            record = _CsvRecord(start, start, next(reader))._replace(end=start + reader.line_num)
        except csv.Error:
            cells = next(make_csv_reader([lines[start].rstrip()], layout))
            record = _CsvRecord(start, start + 1, cells)
        if record.filled:
            records.append(record)
        start = record.end
    return records


def _find_header(records: list[_CsvRecord], width: int, exists: bool | None) -> _CsvRecord | None:
    """Return the header record, chosen from the records above the first data row."""
    if exists is False:
        return None
    comments = _find_comments_end(records, width)
    if 0 < comments < len(records):
        # A comment is the header, as NumPy writes it, only if no other header follows.
        below = _find_header(records[comments:], width, None)
        if below is not None:
            return below
    full_records = [record for record in records if len(record.cells) == width]
    last_kinds = [
        list(map(classify_cell, r.cells)) for r in full_records[len(full_records) // 2 :][-9:]
    ]
    typed_columns = []
    for j, kinds in enumerate(zip(*last_kinds, strict=True)):
        if kinds.count("number") + kinds.count("date") > kinds.count("text"):
            typed_columns.append(j)

    def has_values(record: _CsvRecord) -> bool:
        kinds = {classify_cell(record.cells[j]) for j in typed_columns}
        return "text" not in kinds and bool(kinds - {"missing"})

    first = next((record for record in full_records if has_values(record)), records[-1])
    if _is_numbered(first.cells, full_records):
        return first
    above = [r for r in records if r.start < first.start or not typed_columns]
    # A title fills few cells. R writes a header with one cell fewer than the rows.
    choices = [r for r in above if 2 * r.filled > width or len(r.cells) == width - 1 == r.filled]
    choices = choices or [r for r in above if len(r.cells) == width and 2 * r.filled == width]
    if not choices:
        return first if exists or not typed_columns else None
    max_filled = max(record.filled for record in choices)
    # A header can leave its index column unnamed, unlike an invalid row below it.
    best = [r for r in choices if max_filled - r.filled <= (not r.cells[0].strip())]
    # Of adjacent choices the first is the header, and the others are units or bad rows.
    header = best[-1] if typed_columns else best[0]
    units = {r.end: r.start for r in above if has_no_values(r.cells) and _has_units(r.cells, [])}
    for record in reversed(best):
        is_adjacent = record.end in (header.start, units.get(header.start))
        if is_adjacent and not record.cells[0].startswith("#"):
            header = record
    return header


def _find_comments_end(records: list[_CsvRecord], width: int) -> int:
    """Return the index after the leading comments, which can be mixed with title rows."""
    top = itertools.takewhile(lambda r: r.cells[0][:1] == "#" or r.filled == 1 < width, records)
    return max((n for n, record in enumerate(top, 1) if record.cells[0][:1] == "#"), default=0)


def _is_numbered(cells: list[str], full_records: list[_CsvRecord]) -> bool:
    """Return whether `cells` is the header 0,1,2... that pandas writes for unnamed columns."""
    names = cells[1:] if not cells[0] else cells
    if len(names) < 2 or names != [str(j) for j in range(len(names))]:
        return False
    below = [cell for record in full_records[1:] for cell in record.cells]
    return not cells[0] or not below or any("." in cell for cell in below)


def _make_unique_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for j, cell in enumerate(header, 1):
        name = cell.strip() or f"column_{j}"
        while name in names:
            name = f"{name}_{j}"
        names[name] = None
    return list(names)
