"""Parquet, read in record batches."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.formatting import quote_text
from odavg_stream.io.options import MAX_COLUMNS, MAX_DOCUMENT_BYTES, InputError
from odavg_stream.io.rows import Layout, Rows

MAGIC = b"PAR1"
_BATCH_CELLS = 1 << 18  # about 2 MB of numbers, which fit in the CPU cache
_BATCH_ROWS = 256  # minimum, to amortize the per-column overhead of a wide table
_BATCH_BYTES = 16 << 20  # maximum, for rows with long text
_MAX_BATCH_BYTES = 64 << 20  # if every row had the longest string of each dictionary
_ISOLATED_BATCH_ROWS = 8192  # so that rows of tens of kilobytes fit the memory limit
_BUFFER_BYTES = 1 << 18
_PROBE_ROWS = 64  # read at a time to find a dictionary


def _replace_views(field: pa.Field) -> pa.Field:
    """Replace string and binary view types, which Arrow's `take` does not support."""
    dtype = field.type
    if pa.types.is_string_view(dtype) or dtype == pa.json_(pa.string_view()):
        dtype = pa.large_string()
    elif pa.types.is_binary_view(dtype):
        dtype = pa.large_binary()
    elif pa.types.is_struct(dtype):
        dtype = pa.struct(map(_replace_views, dtype))
    elif pa.types.is_map(dtype):
        key, item = _replace_views(dtype.key_field), _replace_views(dtype.item_field)
        dtype = pa.map_(key, item, dtype.keys_sorted)
    elif pa.types.is_large_list(dtype):
        dtype = pa.large_list(_replace_views(dtype.value_field))
    elif pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype):
        dtype = pa.list_(_replace_views(dtype.value_field), getattr(dtype, "list_size", -1))
    return field.with_type(dtype)


def flatten_batch(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns, with those of a struct under dotted names."""
    table = pa.Table.from_batches([batch])
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    cells: dict[str, pa.Array] = {}
    for name, chunks in zip(table.schema.names, table.columns, strict=True):
        if name in cells:
            raise InputError(f"two columns are named {quote_text(name)}")
        column = chunks.chunk(0)
        cells[name] = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return cells


def is_parquet(path: str) -> bool:
    """Return whether a file starts and ends with the Parquet magic number."""
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return False
        file.seek(-len(MAGIC), 2)
        return file.read() == MAGIC


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    """Open a Parquet file, converting read errors to `InputError`."""
    from pyarrow.parquet import ParquetFile

    try:
        # Without a buffer, Arrow reads an entire row group at once.
        with ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            if (width := file.metadata.num_columns) > MAX_COLUMNS:
                raise InputError(f"{width:,} columns are more than the limit of {MAX_COLUMNS:,}")
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot be read as Parquet ({error})") from None


def hash_file(path: str) -> str:
    """Return a checksum of the entire file. Unlike a text file, it cannot be appended to."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _limit_batch_size(path: str, file: Any, group: int, size: int) -> int:
    """Reduce the row count `size` so that a decoded batch of row `group` fits in memory."""
    metadata = file.metadata.row_group(group)
    chunks = [metadata.column(index) for index in range(metadata.num_columns)]
    # Run-length and dictionary encoding store a repeated value once, but each row gets a copy.
    widths = (max(file.schema.column(index).length, 8) for index in range(len(chunks)))
    fixed_bytes = sum(chunk.num_values * width for chunk, width in zip(chunks, widths, strict=True))
    row_bytes = max(metadata.total_byte_size, fixed_bytes) // max(metadata.num_rows, 1)
    size = max(min(size, _BATCH_BYTES // max(row_bytes, 1)), 1)
    for chunk in chunks:
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and _has_values(chunk):
            length = chunk.total_uncompressed_size  # an upper bound for any one value
            values_per_row = -(-chunk.num_values // metadata.num_rows)
            if length * values_per_row * size > _BATCH_BYTES:
                length = _measure_longest_string(path, file, group, chunk.path_in_schema)
            row_bytes += length * values_per_row
    if row_bytes > MAX_DOCUMENT_BYTES:
        limit = f"the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"
        raise InputError(f"a row can expand to {row_bytes >> 20:,} MiB, more than {limit}")
    return max(min(size, _MAX_BATCH_BYTES // max(row_bytes, 1)), 1)


def _has_values(chunk: Any) -> bool:
    """Return False for a column chunk of nulls, in which a search for a value would be slow."""
    return chunk.num_values > ((chunk.is_stats_set and chunk.statistics.null_count) or 0)


def _measure_longest_string(path: str, file: Any, group: int, column: str) -> int:
    """Return the length of the longest entry in a column chunk's dictionary, without decoding."""
    from pyarrow.parquet import ParquetFile

    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "read_dictionary": [column]}
    with ParquetFile(path, metadata=file.metadata, **options) as encoded:
        for batch in encoded.iter_batches(_PROBE_ROWS, [group], [column], use_threads=False):
            if length := max(map(_measure_longest_entry, batch.columns), default=0):
                return length  # the first batch with a value has the entire dictionary
    return 0


def _measure_longest_entry(array: pa.Array) -> int:
    if pa.types.is_struct(array.type):
        return max(map(_measure_longest_entry, array.flatten()), default=0)
    if pa.types.is_nested(array.type):
        return _measure_longest_entry(array.values)
    if pa.types.is_dictionary(array.type):
        return pc.max(pc.binary_length(array.dictionary)).as_py() or 0
    return array.nbytes // max(len(array), 1)


def _is_unbounded(group: Any) -> bool:
    """Return whether the metadata of a row group leaves a batch's size without a safe bound."""
    chunks = [group.column(index) for index in range(group.num_columns)]
    # One batch can hold nearly all of a column's strings or list elements.
    uneven = [c for c in chunks if c.physical_type == "BYTE_ARRAY" or c.num_values > group.num_rows]
    size = sum(c.total_uncompressed_size + 8 * (c.num_values - group.num_rows) for c in uneven)
    return size > MAX_DOCUMENT_BYTES or any("DELTA_BYTE_ARRAY" in c.encodings for c in chunks)


def _iter_streams(
    path: str, groups: Sequence[int], columns: Sequence[str] | None, size: int
) -> Iterator[pa.Buffer]:
    """Yield serialized batches, each of one row or of at most `_BATCH_BYTES`."""
    with open_parquet(path) as file:
        size = min(size, _ISOLATED_BATCH_ROWS)
        for decoded in file.iter_batches(size, groups, columns, use_threads=False):
            pending = [decoded]
            while pending:
                batch = pending.pop()
                if (middle := len(batch) // 2) and batch.nbytes > _BATCH_BYTES:
                    pending += batch[middle:], batch[:middle]
                else:
                    yield serialize_batch(batch)


def serialize_batch(batch: pa.RecordBatch) -> pa.Buffer:
    """Return `batch` as an Arrow stream. Pickle would include all of a slice's buffers."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def read_parquet(
    path: str,
    groups: Sequence[int] | None = None,
    columns: Sequence[str] | None = None,
    skip: int = 0,
) -> Generator[Rows]:
    """Yield the rows of the row `groups`, by default all, after the first `skip` rows."""
    with open_parquet(path) as file:
        end = sum(file.metadata.row_group(g).num_rows for g in range(groups[0] if groups else 0))
        groups = groups or range(file.num_row_groups)
        size = max(_BATCH_CELLS // max(len(columns or file.schema), 1), _BATCH_ROWS)
        for group in groups:
            size = _limit_batch_size(path, file, group, size)
        layout, schema = Layout("parquet"), None
        if any(_is_unbounded(file.metadata.row_group(group)) for group in groups):
            from odavg_stream.io.read.isolation import iter_isolated

            streams = iter_isolated(_iter_streams, path, groups, columns, size)
            batches = (pa.ipc.open_stream(stream).read_next_batch() for stream in streams)
        else:
            batches = file.iter_batches(size, groups, columns, use_threads=False)
        for batch in batches:
            start, end = end, end + len(batch)
            if end > skip:
                batch = batch.slice(max(skip - start, 0))
                fields = map(_replace_views, batch.schema)
                schema = schema or pa.schema(fields, batch.schema.metadata)
                batch = batch if batch.schema == schema else batch.cast(schema)
                lines = np.arange(end - len(batch), end) + 1
                yield Rows(layout, flatten_batch(batch), lines, original=batch)
