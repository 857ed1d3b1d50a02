"""The events among a Parquet file's rows. Column statistics prove most files to have no others."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import as_text, is_numeric, is_text
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.formats.converted import (
    BLANK_CELLS,
    BlankRowCounter,
    StoredHeader,
    find_stored_header,
)
from odavg_stream.io.read.formats.layout import HEAD_LINES
from odavg_stream.io.read.formats.parquet import open_parquet, read_parquet
from odavg_stream.io.read.summary_rows import SUMMARY_LABELS
from odavg_stream.io.rows import Layout, Rows

_INDEX_LEVEL = re.compile(r"__index_level_\d+__")  # an unnamed pandas index, stored last


@dataclass
class ParquetTable:
    """Which rows of a Parquet file are not events. It is picklable.

    `columns` are those of the original table, in its order: without pandas' row numbers.
    """

    columns: list[str] = field(default_factory=list)
    text_columns: frozenset[str] = frozenset()
    may_have_blank_rows: bool = False
    is_numeric: bool = False  # see `BlankRowCounter`
    header: StoredHeader = field(default_factory=StoredHeader)
    layout: Layout = field(default_factory=lambda: Layout("parquet"))  # if `header` has names

    @property
    def is_regular(self) -> bool:
        """Whether every row is an event or a bad row, under the file's own column names."""
        return self.is_numeric or not (self.may_have_blank_rows or self.header.row_count)

    def iter_events(
        self, blocks: Iterable[Rows], name: str, report: Callable[[str], None]
    ) -> Iterator[tuple[int, Rows]]:
        """Yield each block's last row number, and the block without header and blank rows.

        Unless the table `is_regular`, `blocks` must have every column. Skipped rows are reported.
        """
        blank_rows = BlankRowCounter(name, self.is_numeric, report)
        for rows in blocks:
            last_row = int(rows.lines[-1])
            if rows.lines[0] <= self.header.row_count:
                report(self.header.describe_rows(name))
                rows = rows.take(np.flatnonzero(rows.lines > self.header.row_count))
            can_be_blank = self.may_have_blank_rows and rows.cells.keys() >= set(self.columns)
            if can_be_blank and (is_blank := self._find_blank_rows(rows)).any():
                rows = rows if self.is_numeric else rows.take(np.flatnonzero(~is_blank))
                blank_rows.add_rows(int(is_blank.sum()), last_row)
            if self.header.names:
                columns = zip(self.header.names, self.columns, strict=True)
                rows = Rows(self.layout, {new: rows.cells[old] for new, old in columns}, rows.lines)
            yield last_row, rows

    def _find_blank_rows(self, rows: Rows) -> np.ndarray:
        is_blank = np.ones(len(rows), bool)
        for name in self.columns:
            column = rows.cells[name]
            if column.null_count == len(column):
                continue
            if name in self.text_columns:
                text = pc.ascii_trim_whitespace(as_text(column)).fill_null("")
                is_blank &= pc.is_in(text, pa.array(BLANK_CELLS)).to_numpy(zero_copy_only=False)
            else:
                is_blank &= column.is_null().to_numpy(zero_copy_only=False)
            if not is_blank.any():
                break
        return is_blank

    def list_summary_columns(self, path: str, id_column: str | None, first: str) -> list[str]:
        """Return the columns that `find_summary_rows` needs: none if no row can be a summary."""
        if id_column is None or self.text_columns.isdisjoint([id_column, first]):
            return []
        with open_parquet(path) as file:
            indices = _get_column_indices(file)
            for group in range(file.num_row_groups) if id_column in indices else ():
                ids = file.metadata.row_group(group).column(indices[id_column])
                if _may_be_blank(ids) or _may_contain(ids, SUMMARY_LABELS):
                    return [name for name in (first, id_column) if name in indices]
        return []


def inspect_table(path: str, file: Any, options: ReadOptions) -> ParquetTable:
    """Examine the open Parquet `file`. Its first rows are read only if they can be a header."""
    types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    text_columns = frozenset(name for name, data_type in types.items() if is_text(data_type))
    indices = _get_column_indices(file)
    if list(indices) != list(types) or not file.metadata.num_rows:  # no sheet has nested columns
        return ParquetTable(text_columns=text_columns)
    levels = [name for name in types if _INDEX_LEVEL.fullmatch(name)]
    columns = [name for name in levels if not pa.types.is_integer(types[name])]
    columns += [name for name in types if name not in levels]
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))

    def may_be_blank(group: Any, names: Iterable[str]) -> bool:
        return all(_may_be_blank(group.column(indices[name])) for name in names)

    # In a single column, a null is a missing value.
    may_have_blank_rows = len(columns) > 1 and any(may_be_blank(g, columns) for g in groups)
    has_only_numbers = all(is_numeric(types[name]) for name in columns)
    table = ParquetTable(columns, text_columns, may_have_blank_rows, has_only_numbers)
    typed_columns = (name for name in columns if name not in text_columns)
    if text_columns and options.header is not False and may_be_blank(groups[0], typed_columns):
        with closing(read_parquet(path)) as blocks:
            cells = next(blocks).cells
        head = zip(*(as_text(cells[n][:HEAD_LINES]).to_pylist() for n in columns), strict=True)
        table.header = header = find_stored_header(columns, head)
        table.layout = Layout("parquet", names=[*header.names], header=[*header.cells])
    return table


def _get_column_indices(file: Any) -> dict[str, int]:
    return {file.schema.column(index).path: index for index in range(file.metadata.num_columns)}


def _may_be_blank(chunk: Any) -> bool:
    """Return False if the statistics of a column chunk rule out a blank cell."""
    statistics = chunk.statistics
    if statistics is None or statistics.null_count != 0:
        return True
    if chunk.physical_type != "BYTE_ARRAY":
        return False
    return _may_contain(chunk, BLANK_CELLS) or not statistics.min_raw[:1].strip()


def _may_contain(chunk: Any, texts: Collection[str]) -> bool:
    """Return False if the statistics of a column chunk rule out all `texts`."""
    if chunk.physical_type != "BYTE_ARRAY":
        return False
    if (statistics := chunk.statistics) is None or not statistics.has_min_max:
        return True
    return any(statistics.min_raw <= text.encode() <= statistics.max_raw for text in texts)
