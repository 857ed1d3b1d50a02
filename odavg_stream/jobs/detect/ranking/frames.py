"""`find_outliers`: the default of `odavg detect`, for a dataframe."""

import re
import warnings
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from odavg_stream import checks
from odavg_stream.columns.frames import as_array, as_frame
from odavg_stream.columns.inference import CATEGORY, SCORED
from odavg_stream.columns.results import REASON, ROW, SCORE
from odavg_stream.formatting import summarise
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.arrays import Chunks, as_arrays, infer_table_roles
from odavg_stream.io.read.formats.parquet import flatten_batch
from odavg_stream.io.rows import Layout, Rows
from odavg_stream.jobs.detect.ranking.run import PartitionedTable, rank_table
from odavg_stream.jobs.detect.tasks import TaskRunner

_BLOCK_CELLS = 1 << 18  # about 2 MB of numbers, which stay in the cache
_BLOCK_ROWS = 1024  # at least, so that the first block decides the columns' roles
_OPTION_PATTERN = re.compile(r"--(features|ignore|categorical|numeric)\b")

Names = Hashable | Iterable[Hashable]


def find_outliers(
    frame: Any,
    top: int = 10,
    *,
    features: Names = (),
    ignore: Names = (),
    categorical: Names = (),
    numeric: Names = (),
) -> Any:
    """Return the most anomalous rows of a dataframe, with any units, missing values and text.

    Parameters
    ----------
    frame : dataframe
        Of pandas, polars or pyarrow. Ids, times and row numbers are recognised and not scored.
    top : int
        The number of rows to return.
    features, ignore : column name or list of names, optional
        The only columns to score, and columns not to score.
    categorical, numeric : column name or list of names, optional
        Columns to score as categories or as numbers, overriding the inferred type.

    Returns
    -------
    dataframe
        Of the same library, highest first, with `odavg_score` and `odavg_reason`. It keeps the
        index, or for a library without one gives each row's position as `odavg_row`.

    Examples
    --------
    >>> import pandas as pd
    >>> random = np.random.default_rng(0)
    >>> orders = pd.DataFrame(random.integers(18, 80, (900, 2)), columns=["age", "price"])
    >>> orders.loc[17, "age"] = 212
    >>> top = find_outliers(orders, top=1)
    >>> top.index.tolist(), top["odavg_reason"].iloc[0][:7]
    ([17], 'age=212')
    """
    top, data = checks.validate_integer("top", top), as_frame(frame)
    if data is None:
        data = as_frame(pa.table({str(j): x for j, x in enumerate(as_array(frame).T.tolist())}))
    if not len(data) or not data.columns:
        raise ValueError("the frame is empty")
    columns = pa.table({str(name): _as_arrow(data.get_column(name)) for name in data.columns})
    lists = {"features": features, "ignore": ignore, "categorical": categorical, "numeric": numeric}
    options: dict[str, Any] = {option: _normalize_names(names) for option, names in lists.items()}
    options["decimal"] = "."  # as in a Python event, 1,234 is a thousand
    try:
        result = rank_table(_as_table(columns, ReadOptions(**options)), top, TaskRunner(None))
    except InputError as error:  # its message names command-line options
        raise ValueError(_OPTION_PATTERN.sub(r"`\1`", str(error))) from None
    if result.warnings:
        warnings.warn("\n".join(result.warnings), stacklevel=2)

    added = {SCORE: result.scores, REASON: np.array(list(map(summarise, result.reasons)), str)}
    if nw.maybe_get_index(data) is None:
        added = {ROW: result.rows} | added
    backend = nw.get_native_namespace(data)
    series = [nw.new_series(name, values, backend=backend) for name, values in added.items()]
    return data[result.rows.tolist()].with_columns(*series).to_native()


def _normalize_names(names: Names) -> tuple[str, ...]:
    is_collection = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(map(str, names if is_collection else [names]))  # type: ignore[arg-type]


def _as_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    try:
        array = column.to_arrow()
    except pa.ArrowException, OverflowError:  # Python objects of several types
        return pa.array(map(str, column.to_list()), pa.string())
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


@dataclass
class _FramePart:
    columns: pa.Table
    name = "the frame"

    @property
    def rows(self) -> int:
        return len(self.columns)

    def iter_blocks(self) -> Iterator[Rows]:
        size = max(_BLOCK_CELLS // self.columns.num_columns, _BLOCK_ROWS)
        for start in range(0, self.rows, size):
            yield _as_rows(self.columns.slice(start, size), start)


def _as_rows(columns: pa.Table, start: int = 0) -> Rows:
    (batch,) = columns.combine_chunks().to_batches()
    return Rows(Layout("parquet"), flatten_batch(batch), np.arange(start, start + len(batch)))


def _as_table(columns: pa.Table, options: ReadOptions) -> PartitionedTable:
    part = _FramePart(columns)
    blocks = part.iter_blocks()
    roles, names = infer_table_roles([next(blocks)], blocks, options, mixed=True)
    for field in columns.schema:
        guessed = roles.roles.get(field.name) in SCORED and not roles.is_chosen(field.name)
        if guessed and pa.types.is_dictionary(field.type):
            roles.roles[field.name] = CATEGORY
    features = [name for name in names if roles.roles.get(name) in SCORED]
    categorical = [j for j, name in enumerate(features) if roles.roles[name] == CATEGORY]

    def read_part(part: _FramePart, labels: dict[float, str] | None = None) -> Chunks:
        return (as_arrays(rows, roles, features, True, labels) for rows in part.iter_blocks())

    def fetch_rows(rows: np.ndarray, row_counts: list[int]) -> Rows:
        return _as_rows(columns.take(rows))

    return PartitionedTable([part], features, categorical, (read_part, read_part), fetch_rows)
