"""Writers for the output formats. Each takes rows and their result columns."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import as_numbers, as_text, mask_missing
from odavg_stream.columns.inference import NUMBER, ROW_NUMBER
from odavg_stream.columns.results import OTHER
from odavg_stream.formatting import join_names
from odavg_stream.io.options import MAX_COLUMNS, InputError
from odavg_stream.io.read.formats.parquet import serialize_batch
from odavg_stream.io.rows import Rows
from odavg_stream.io.write import render
from odavg_stream.io.write.growing import GrowingFile
from odavg_stream.io.write.render import Columns

_ROW_GROUP_BYTES = 32 << 20  # large enough to compress well, small enough to buffer


def _merge_extra_fields(cells: Columns, names: list[str], row_count: int) -> Columns:
    """Return the columns `names`, plus one column with all other fields as JSON."""
    extra_fields: list[dict[str, str]] = [{} for _ in range(row_count)]
    for name in sorted(cells.keys() - names):
        rows = pc.indices_nonzero(cells[name].is_valid())
        texts = as_text(cells[name].take(rows)).to_pylist()
        for row, text in zip(rows.to_pylist(), texts, strict=True):
            extra_fields[row][name] = text
    others = pa.array([orjson.dumps(x) if x else None for x in extra_fields], pa.string())
    return {name: cells[name] for name in names if name in cells} | {OTHER: others}


class Writer:
    """Writes to a binary file. If `format` is None, the input's text format is kept.

    Set `columns` and `delimiter` if the file already has a CSV header.
    """

    def __init__(self, file: IO[bytes], format: str | None, growing: bool = True) -> None:
        self.file, self.format, self.growing = file, format, growing
        self.columns: list[str] | None = None
        self.delimiter = ","
        self._spool: _RowSpool | None = None
        self._parquet: _ParquetOutput | None = None

    def write(self, rows: Rows, result_arrays: dict[str, np.ndarray | pa.Array]) -> None:
        """Write each row, followed by its values in `result_arrays`."""
        results = render.as_columns(result_arrays)
        format = self.format or ("jsonl" if rows.layout.is_sparse else "csv")
        if format == "jsonl":
            self.file.write(render.format_json_lines(rows, results))
        elif format == rows.layout.format == "parquet":
            batch = rows.original
            cells = rows.cells if batch is None else {n: batch[n] for n in batch.schema.names}
            self._parquet = self._parquet or _ParquetOutput(self.file)
            self._parquet.write({n: c for n, c in cells.items() if n not in results} | results)
        elif format == "parquet" or (rows.layout.is_sparse and not self.growing):
            self._spool = self._spool or _RowSpool(is_typed=format == "parquet")
            self._spool.add_rows(rows, results)
        else:
            self._write_csv(rows, results)

    def _write_csv(self, rows: Rows, results: Columns) -> None:
        layout, cells = rows.layout, render.get_input_columns(rows, results)
        if layout.is_sparse:
            cells = self._fit_to_header(rows, cells, results)
        if self.columns is None:
            self.columns = [*cells, *results]
            keeps_delimiter = self.format is None or layout.delimiter in ",;"
            delimiter = layout.delimiter if keeps_delimiter else ","
            self.delimiter = "\t" if self.format == "tsv" else delimiter
            original_names = dict(zip(layout.names, layout.header, strict=True))
            names = [original_names.get(name, name) for name in self.columns]
            header = render.format_csv_header(names, self.delimiter)
            (self.file.start if isinstance(self.file, GrowingFile) else self.file.write)(header)
        cells |= results
        if new := sorted(cells.keys() - self.columns):
            raise InputError(f"the output's header lacks {join_names(new)}; write to a new file")
        columns = {name: cells.get(name, pa.nulls(len(rows), pa.string())) for name in self.columns}
        decimal = "," if rows.decimal == "," and self.delimiter != "," else "."
        lines = render.format_csv_lines(columns, self.delimiter, decimal, rows.finite_columns)
        self.file.write(lines)

    def _fit_to_header(self, rows: Rows, cells: Columns, results: Columns) -> Columns:
        """Merge the fields that the header lacks into one column, because the header is final."""
        first = [name for name in cells if len(rows) and cells[name][0].is_valid]
        names = [n for n in self.columns or sorted(first) if n not in results]
        return _merge_extra_fields(cells, names, len(rows))

    def finish_output(self) -> None:
        """Write the spooled rows and close the writer."""
        if self._spool and self.format == "parquet":
            self._parquet = _ParquetOutput(self.file)
            for columns in self._spool.iter_blocks():
                self._parquet.write(columns)
        elif self._spool:
            delimiter = "\t" if self.format == "tsv" else ","
            self.file.write(render.format_csv_header(self._spool.get_names(), delimiter))
            for columns in self._spool.iter_blocks():
                self.file.write(render.format_csv_lines(columns, delimiter))
        self.close()

    def close(self) -> None:
        """Release the writer's resources, but leave `file` open."""
        if self._spool:
            self._spool.file.close()
        if self._parquet:
            self._parquet.close()
        self._spool = self._parquet = None


class _ParquetOutput:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: Any = None
        self._batches: list[pa.RecordBatch] = []
        self._byte_count = 0

    def write(self, columns: Columns) -> None:
        from pyarrow.parquet import ParquetWriter

        batch = pa.record_batch(columns)
        if self._writer is None:
            # Dictionary encoding of floats doubles the write time and saves no space.
            names = [field.name for field in batch.schema if not pa.types.is_floating(field.type)]
            self._writer = ParquetWriter(self._file, batch.schema, use_dictionary=names)
        self._batches.append(batch)
        self._byte_count += batch.nbytes
        if self._byte_count >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def _write_row_group(self) -> None:
        batches, self._batches, self._byte_count = self._batches, [], 0
        if batches:
            self._writer.write_table(pa.Table.from_batches(batches))

    def close(self) -> None:
        with self._writer:
            self._write_row_group()


class _RowSpool:
    """Buffers rows on disk until all columns and their types are known."""

    def __init__(self, is_typed: bool) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_typed = is_typed
        self._sizes: list[int] = []
        self._types: dict[str, set[pa.DataType]] = {}
        self._results: list[str] = []
        self._decimal: str | None = "."

    def get_names(self) -> list[str]:
        return [name for name in self._types if name not in self._results] + self._results

    def add_rows(self, rows: Rows, results: Columns) -> None:
        columns = render.get_input_columns(rows, results)
        new = [name for name in columns if name not in self._types]
        if new and len(self._types) + len(new) > MAX_COLUMNS and rows.layout.is_sparse:
            known = [name for name in columns if name in self._types]
            capacity = max(MAX_COLUMNS - len(self._types), 0)
            columns = _merge_extra_fields(columns, known + new[:capacity], len(rows))
        columns |= results
        self._results, self._decimal = list(results), rows.decimal
        is_text = rows.layout.format == "csv" or rows.layout.is_log
        for name, column in columns.items():
            types = self._types.setdefault(name, set())
            if self._is_typed and is_text and name in rows.cells and name not in results:
                types.update(self._infer_text_types(rows, name))
            elif column.null_count < len(column) or name in results:
                types.add(column.type)
        self._sizes.append(self.file.write(serialize_batch(pa.record_batch(columns))))

    def _infer_text_types(self, rows: Rows, name: str) -> list[pa.DataType]:
        """Return a numeric type for a numeric column, unless conversion would lose a cell."""
        cells = rows.cells[name] if name in rows.finite_columns else mask_missing(rows.cells[name])
        if cells.null_count == len(cells):
            return []
        if render.get_output_role(rows, name) not in (NUMBER, ROW_NUMBER):
            return [pa.string()]
        if not pc.match_substring_regex(cells, r"^-?\d{1,18}$").false_count:
            has_leading_zero = pc.match_substring_regex(cells, r"^0\d").true_count
            return [pa.string() if has_leading_zero else pa.int64()]
        is_clean = name in rows.finite_columns or not as_numbers(cells, rows.decimal).errors
        return [pa.float64() if is_clean else pa.string()]

    def iter_blocks(self) -> Iterator[Columns]:
        self.file.seek(0)
        for size in self._sizes:
            batch = pa.ipc.open_stream(self.file.read(size)).read_next_batch()
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield {
                name: self._convert_column(
                    columns.get(name, pa.nulls(len(batch))), self._types[name]
                )
                for name in self.get_names()
            }

    def _convert_column(self, column: pa.Array, types: set[pa.DataType]) -> pa.Array:
        if types == {pa.int64(), pa.float64()} and self._is_typed:
            types = {pa.float64()}
        if len(types) != 1 or types == {pa.string()}:
            return as_text(column)
        (data_type,) = types
        if not pa.types.is_string(column.type):
            return column.cast(data_type, safe=False)
        if data_type == pa.float64():
            return pa.array(as_numbers(column, self._decimal).values, from_pandas=True)
        return mask_missing(column).cast(data_type)
