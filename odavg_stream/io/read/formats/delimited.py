"""CSV and TSV. Arrow parses well-formed blocks, and the csv module all others."""

import csv
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from odavg_stream.io.options import MAX_BLOCK_CELLS, MAX_CELL_LINES, MAX_LINE_BYTES
from odavg_stream.io.read.formats import aligned
from odavg_stream.io.read.formats.layout import make_csv_reader
from odavg_stream.io.read.formats.lines import NOT_UTF8, LineBlock
from odavg_stream.io.rows import Layout, Rows


def decode_lines(data: bytes) -> list[str]:
    """Split `data` into decoded lines. Invalid UTF-8 bytes become lone surrogates."""
    return [line.decode(errors="surrogateescape") for line in data.splitlines(keepends=True)]


def escape_undecodable(text: str) -> str:
    """Replace the bytes that `decode_lines` could not decode with backslash escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def read_delimited(blocks: Iterator[LineBlock], layout: Layout) -> Iterator[Rows | None]:
    """Yield the rows below the header, and None while the input is idle."""
    parser = _CsvBlockParser(layout)
    for block in blocks:
        if not block.data:
            yield None
            continue
        if block.error:
            yield from parser.parse_by_line(LineBlock(), is_final=True)
            prefix = parser.fit_to_width([block.data.decode().rstrip()])
            yield parser.build_rows([prefix], [block.line], {0: block.error}, block.position)
        elif not parser.pending_lines and (rows := parser.parse_with_arrow(block)) is not None:
            rows.position = block.position
            yield rows
        else:
            yield from parser.parse_by_line(block, is_final=False)
        position = block.position
    if parser.pending_lines:
        yield from parser.parse_by_line(LineBlock(position=position), is_final=True)


class _CsvBlockParser:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.width = len(layout.names)
        self.pending_lines: list[str] = []  # of a record with an unclosed quote
        self.pending_start = 0  # the line number of the first pending line
        self._columns = [str(j) for j in range(self.width + layout.trailing)]
        types = dict.fromkeys(self._columns, pa.string())
        self._convert_options = pa.csv.ConvertOptions(column_types=types)

    def parse_with_arrow(self, block: LineBlock) -> Rows | None:
        """Parse a block with one record per line. Return None for any other block."""
        data, has_quotes = block.data, b'"' in block.data
        if self.layout.is_aligned or (has_quotes and self.layout.padded):
            return None
        if has_quotes:
            # An unclosed quote on the last line absorbs this sentinel row, changing the count.
            data += self.layout.delimiter.join("x" * len(self._columns)).encode() + b"\n"
        ragged: dict[int, str] = {}
        try:
            table = self._read_table(data, ragged)
        except pa.ArrowInvalid, UnicodeDecodeError:
            return None
        if len(table) + len(ragged) != block.line_count + has_quotes:
            return None
        lines = np.delete(np.arange(block.line_count), list(ragged))
        rows = self._drop_blank_rows(table, block.line + lines)
        if rows is None or not ragged:
            return rows
        text = "".join(f"{line}\n" for line in ragged.values())
        (ragged_rows,) = self.parse_by_line(LineBlock(text.encode()), is_final=True)
        lines = np.append(rows.lines, block.line + np.array(list(ragged))[ragged_rows.lines])
        cells = {n: pa.concat_arrays([rows.cells[n], c]) for n, c in ragged_rows.cells.items()}
        errors = {len(rows) + row: cause for row, cause in ragged_rows.errors.items()}
        return Rows(self.layout, cells, lines, errors=errors).take(np.argsort(lines))

    def _read_table(self, data: bytes, ragged: dict[int, str]) -> pa.Table:
        """Return the rows of the expected width, and add the others to `ragged` by line index."""

        def skip_row(row: Any) -> str:
            ragged[row.number - 1] = row.text
            return "skip" if len(ragged) * self.width < MAX_BLOCK_CELLS else "error"

        read = pa.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=self._columns
        )
        parse = pa.csv.ParseOptions(
            delimiter=self.layout.delimiter, newlines_in_values=True, ignore_empty_lines=False
        )
        with suppress(pa.ArrowInvalid):
            return pa.csv.read_csv(pa.BufferReader(data), read, parse, self._convert_options)
        data.decode()  # Arrow prints a traceback if it cannot decode a row for the handler
        parse.invalid_row_handler = skip_row
        return pa.csv.read_csv(pa.BufferReader(data), read, parse, self._convert_options)

    def _drop_blank_rows(self, table: pa.Table, lines: np.ndarray) -> Rows | None:
        """Return the non-blank rows, or None if there is text after a trailing delimiter."""
        columns = [
            (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())[: len(lines)]
            for column in table.columns
        ]
        if self.layout.trailing and pc.max(pc.binary_length(columns.pop())).as_py():
            return None
        if self.layout.padded:
            columns = [pc.utf8_ltrim(column, " ") for column in columns]
        rows = Rows(self.layout, dict(zip(self.layout.names, columns, strict=True)), lines)
        is_blank = np.ones(len(lines), bool)
        for column in columns:
            lengths = pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy()
            is_blank &= lengths == 0
            if not is_blank.any():
                return rows
        return rows.take(np.flatnonzero(~is_blank))

    def parse_by_line(self, block: LineBlock, is_final: bool) -> Iterator[Rows]:
        """Parse any lines. Unless `is_final`, hold back a record that may continue later."""
        first = self.pending_start if self.pending_lines else block.line
        lines, self.pending_lines = self.pending_lines + decode_lines(block.data), []
        table: list[list[str]] = []
        line_numbers: list[int] = []
        errors: dict[int, str] = {}
        start = 0
        while start < len(lines):
            line = lines[start]
            if self.layout.is_aligned and aligned.is_between_rows(line, self.layout.headings):
                start += 1
                continue
            cells: list[str] = next(make_csv_reader([line], self.layout), [])
            line_count, error = 1, None
            if cells and cells[-1].endswith(("\n", "\r")):
                joined = self._parse_multiline(lines[start : start + MAX_CELL_LINES], is_final)
                if joined is None:
                    self.pending_lines, self.pending_start = lines[start:], first + start
                    break
                if joined[0]:
                    cells, line_count = joined
                else:
                    cells[-1], error = cells[-1].rstrip("\r\n"), "a quote is not closed"
            if error or any(map(str.strip, cells)):
                if line_count > 1 or not line.isascii():
                    escaped = [escape_undecodable(cell) for cell in cells]
                    cells, error = escaped, error if escaped == cells else NOT_UTF8
                if len(cells) != self.width:
                    error = error or self._check_width(cells)
                    cells = self.fit_to_width(cells)
                if error:
                    errors[len(table)] = error
                table.append(cells)
                line_numbers.append(first + start)
                if len(table) * self.width >= MAX_BLOCK_CELLS:
                    yield self.build_rows(table, line_numbers, errors)
                    table, line_numbers, errors = [], [], {}
            start += line_count
        position = None if self.pending_lines else block.position
        yield self.build_rows(table, line_numbers, errors, position)

    def _parse_multiline(self, lines: list[str], is_final: bool) -> tuple[list[str], int] | None:
        """Return a record's cells and line count, no cells for a stray quote, or None to wait."""
        sizes = itertools.accumulate(map(len, lines))
        max_lines = sum(size <= MAX_LINE_BYTES for size in sizes)
        exhausted = []

        def iter_lines() -> Iterator[str]:
            yield from lines[:max_lines]
            exhausted.append(True)

        reader = make_csv_reader(iter_lines(), self.layout, strict=True)
        try:
            cells: list[str] = next(reader, [])
        except csv.Error:
            may_continue = exhausted and not is_final and max_lines == len(lines) < MAX_CELL_LINES
            return None if may_continue else ([], 1)
        return ([], 1) if self._check_width(cells) else (cells, reader.line_num)

    def _check_width(self, cells: list[str]) -> str | None:
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            return f"expected {self.width} cells, found {len(cells)}"
        return None

    def fit_to_width(self, cells: list[str]) -> list[str]:
        """Pad or shorten a record to the table's width. Surplus cells join the last cell."""
        if any(map(str.strip, cells[self.width :])):
            last = self.width - 1
            return [*cells[:last], self.layout.delimiter.join(cells[last:])]
        return cells[: self.width] + [""] * (self.width - len(cells))

    def build_rows(
        self, table: list[list[str]], lines: list[int], errors: dict[int, str], position: Any = None
    ) -> Rows:
        """Transpose records into columns."""
        flat = pa.array(list(itertools.chain.from_iterable(table)), pa.string())
        starts = np.arange(len(table)) * self.width
        cells = {name: flat.take(starts + j) for j, name in enumerate(self.layout.names)}
        return Rows(self.layout, cells, np.array(lines, np.int64), errors=errors, position=position)
