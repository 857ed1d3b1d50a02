"""Several files as one table that can be read repeatedly, in parts."""

import itertools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from odavg_stream.columns.cells import as_text
from odavg_stream.columns.inference import CATEGORY, NUMBER, SCORED
from odavg_stream.formatting import join_names
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.arrays import Chunks, as_arrays, get_sample_size, infer_table_roles
from odavg_stream.io.read.formats import SourceParser, is_workbook
from odavg_stream.io.read.formats.converted import describe_blank_rows
from odavg_stream.io.read.formats.parquet import is_parquet, open_parquet, read_parquet
from odavg_stream.io.read.formats.parquet_table import ParquetTable, inspect_table
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source, iter_prefetched
from odavg_stream.io.rows import Layout, Rows
from odavg_stream.saving import PathLike

logger = logging.getLogger(__name__)

_BLOCKS_AHEAD = 2
_SAMPLE_BYTES = 64 << 20  # limits the sample for role inference if rows are very long
_PART_CELLS = 1 << 24  # row groups are merged up to this size, about 50 times a task's overhead


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@dataclass(frozen=True)
class Part:
    """A text file, or consecutive row groups of a Parquet file. It is picklable."""

    path: str
    name: str
    options: ReadOptions
    size: int  # in bytes
    groups: dict[int, int] | None = None  # the row count of each row group
    rows: int | None = None  # known for Parquet, where it includes rows that are not events
    table: ParquetTable | None = None
    features: tuple[str, ...] = ()
    texts: frozenset[str] = frozenset()  # the categorical features
    mixed: bool = False  # see `Dataset`
    decimal: str | None = None
    id_column: str | None = None  # see `find_summary_rows`
    first_column: str = ""
    layout: Layout | None = None  # the first file's, for later files without a header
    is_continuation: bool = False  # a later part can have its own decimal mark

    def iter_rows(
        self, columns: Sequence[str] | None = None, report: Callable[[str], None] = logger.debug
    ) -> Iterator[Rows]:
        """Yield the unconverted rows. For Parquet, `columns` may restrict what is read."""
        with _prefix_errors(self.name):
            if self.table and self.groups:
                columns = self._select_columns(self.table, columns) if columns else None
                blocks = read_parquet(self.path, list(self.groups), columns)
                events = self.table.iter_events(blocks, self.name, report)
                yield from (rows for _, rows in events if rows)
                return
            source = Source(self.path)
            source.name = self.name  # not that of a spooled copy
            parser = SourceParser(source, self.options, layout=self.layout, report=report)
            yield from filter(None, parser.iter_rows())

    def _select_columns(self, table: ParquetTable, features: Sequence[str]) -> list[str] | None:
        """Return `features` and the columns that identify other rows than events, or None: all."""
        if not table.is_regular:
            return None
        labels = table.list_summary_columns(self.path, self.id_column, self.first_column)
        return list(dict.fromkeys([*features, *labels]))

    def take_rows(self, rows: np.ndarray) -> list[Rows]:
        """Return the cells at the ascending indices `rows`, relative to this part."""
        blocks = []
        if self.table and self.table.is_regular and self.groups and len(self.groups) > 1:
            for group, size in self.groups.items():  # skip row groups that are not needed
                if len(selected := rows[rows < size]):
                    blocks += replace(self, groups={group: size}).take_rows(selected)
                rows = rows[len(selected) :] - size
            return blocks
        for block in self.iter_rows():
            if len(selected := rows[rows < len(block)]):
                blocks.append(block.take(selected))
            if not len(rows := rows[len(selected) :] - len(block)):
                break
        return blocks

    def iter_arrays(self, labels: dict[float, str] | None = None) -> Chunks:
        """Yield the result of `as_arrays` for each block."""
        if not os.path.exists(self.path):
            hint = "all workers need the files at the same paths"
            raise InputError(f"{self.name}: a worker cannot find {self.path}; {hint}")
        scored = {name: CATEGORY if name in self.texts else NUMBER for name in self.features}
        stored = {"roles": scored, "decimal": self.decimal, "stamp": self.id_column}
        stored["first_column"] = self.first_column
        roles = TableRoles(ReadOptions(decimal=self.options.decimal), stored)
        roles.is_frozen = True
        # Parse the next block while this one is processed.
        with closing(iter_prefetched(self.iter_rows(self.features), _BLOCKS_AHEAD)) as ready:
            for n, rows in enumerate(itertools.chain.from_iterable(ready)):
                if n == 0 and self.is_continuation:
                    roles.detect_decimal([rows], is_final=False)
                absent = [name for name in self.features if name not in rows.cells]
                if absent and not rows.layout.is_sparse:
                    raise InputError(f"{self.name}: it lacks the first file's {join_names(absent)}")
                values, errors = as_arrays(rows, roles, self.features, self.mixed, labels)
                if errors and self.options.strict:
                    raise InputError(f"{self.name}: {errors[min(errors)]}")
                yield values, errors


class Dataset:
    """Files read as one table. Use it as a context manager, which deletes spooled input.

    A `mixed` table can have categorical features, and keeps a row's other values if one cell is
    invalid. Otherwise every feature is numeric, including codes. `features` lists the columns in
    the order of `Part.iter_arrays`, and `parts` covers all rows in order.
    """

    def __init__(
        self, paths: PathLike | Sequence[PathLike], options: ReadOptions, mixed: bool = False
    ) -> None:
        self._mixed, paths = mixed, [paths] if isinstance(paths, str | os.PathLike) else paths
        self._messages: list[str] = []  # about the layout of the files that the sample covers
        self._spool_directory = tempfile.TemporaryDirectory(prefix="odavg-")
        try:
            self.parts = [part for path in paths for part in self._split_file(str(path), options)]
            self._infer_roles(options)
        except BaseException:
            self._spool_directory.cleanup()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._spool_directory.cleanup()

    def _spool_blocks(self, name: str, blocks: Iterator[bytes]) -> str:
        descriptor, path = tempfile.mkstemp(dir=self._spool_directory.name)
        with _prefix_errors(name), open(descriptor, "wb") as spool:
            spool.writelines(blocks)
        return path

    def _split_file(self, path: str, options: ReadOptions) -> Iterator[Part]:
        source = Source(path)
        if not source.is_file:
            path = self._spool_blocks(source.name, source.iter_blocks())
        with open(path, "rb") as file:
            head = file.read(8)
        if is_workbook(head):  # convert once, not in every pass
            path = self._spool_blocks(source.name, SourceParser(Source(path), options).iter_text())
            options = replace(options, format="csv", delimiter=",", encoding="utf-8")
        part = Part(os.path.abspath(path), source.name, options, os.path.getsize(path))
        if not is_parquet(path):
            yield part
            return
        with _prefix_errors(source.name), open_parquet(path) as file:
            counts = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
            part = replace(part, table=inspect_table(path, file, options))
            max_rows = _PART_CELLS // max(file.metadata.num_columns, 1)
        first, rows, total = 0, 0, sum(counts)
        for group, count in enumerate(counts, 1):
            rows += count
            if rows and (group == len(counts) or rows + counts[group] > max_rows):
                groups = {g: counts[g] for g in range(first, group)}
                yield replace(part, size=part.size * rows // total, groups=groups, rows=rows)
                first, rows = group, 0

    def _iter_rows(self) -> Iterator[Rows]:
        layout = None
        for part in self.parts:
            for rows in replace(part, layout=layout).iter_rows(report=self._messages.append):
                layout = layout or rows.layout
                yield rows

    def _infer_roles(self, options: ReadOptions) -> None:
        blocks, sample, byte_count = self._iter_rows(), [], 0
        for rows in blocks:
            sample.append(rows)
            byte_count += sum(column.nbytes for column in rows.cells.values())
            if sum(map(len, sample)) >= get_sample_size(sample[0]) or byte_count > _SAMPLE_BYTES:
                break
        if not sample:
            raise InputError(f"{self.parts[0].name if self.parts else 'the input'} has no rows")
        self.layout = sample[0].layout
        with _prefix_errors(self.parts[0].name):
            roles, self._names = infer_table_roles(sample, blocks, options, self._mixed)
        self.roles = roles
        self.features = [name for name in self._names if roles.roles.get(name) in SCORED]
        texts = frozenset(roles.get_columns(CATEGORY))
        bind = partial(replace, features=tuple(self.features), texts=texts, mixed=self._mixed)
        bind = partial(bind, decimal=roles.decimal, id_column=roles.id_column, layout=self.layout)
        bind = partial(bind, first_column=roles.first_column)
        self.parts = [bind(part, is_continuation=n > 0) for n, part in enumerate(self.parts)]

    def describe_columns(self) -> list[str]:
        """Return lines for the user that describe the layout and each column's role."""
        return [*self._messages, *self.roles.describe_columns(self._names)]

    def fetch_rows(
        self, rows: Sequence[int] | np.ndarray, counts: Sequence[int], map: Callable = map
    ) -> Rows:
        """Return the cells at the indices `rows`, in that order.

        `counts` has each part's row count. Pass an executor's `map` to read the parts in parallel.
        """
        self._report_blank_rows(counts)
        requested, order = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        ends = np.cumsum(counts)
        part_indices = np.searchsorted(ends, requested, "right")
        used = np.unique(part_indices[part_indices < len(ends)])
        local_indices = [requested[part_indices == n] - (ends[n] - counts[n]) for n in used]
        taken = map(Part.take_rows, [self.parts[n] for n in used], local_indices)
        blocks = [chunk for chunks in taken for chunk in chunks]
        if sum(len(chunk) for chunk in blocks) != len(requested):
            raise InputError("the input changed while it was being read")
        joined = self._concatenate_rows(blocks).take(order)
        joined.roles, joined.decimal = self.roles.roles, self.roles.decimal
        return joined

    def _report_blank_rows(self, counts: Sequence[int]) -> None:
        """Report the Parquet files that have fewer events than rows below their headers."""
        for part, count in zip(self.parts, counts, strict=True):
            if part.table and part.groups and part.rows:
                header_rows = part.table.header.row_count if 0 in part.groups else 0
                message = describe_blank_rows(part.name)
                if count + header_rows < part.rows and message not in self._messages:
                    self._messages.append(message)
                    logger.info(message)

    def _concatenate_rows(self, blocks: list[Rows]) -> Rows:
        names = list(dict.fromkeys([*self._names, *(n for rows in blocks for n in rows.cells)]))
        cells = {}
        for name in names:
            types = {rows.cells[name].type for rows in blocks if name in rows.cells}
            data_type = types.pop() if len(types) == 1 else pa.string()
            columns = [rows.cells.get(name, pa.nulls(len(rows), data_type)) for rows in blocks]
            converted = [c if c.type == data_type else as_text(c) for c in columns]
            cells[name] = pa.concat_arrays(converted or [pa.nulls(0, data_type)])
        original = None
        if blocks and all(rows.layout.is_sparse for rows in blocks):
            original = pa.concat_arrays([rows.original for rows in blocks])
        lines = np.concatenate([np.empty(0, np.int64), *(rows.lines for rows in blocks)])
        return Rows(self.layout, cells, lines, original=original)
