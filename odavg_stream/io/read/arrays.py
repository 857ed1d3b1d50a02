"""Conversion of a complete table to float arrays, block by block."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from odavg_stream.columns.cells import mask_missing, trim_cells
from odavg_stream.columns.inference import CATEGORY, NUMBER
from odavg_stream.columns.roles import SAMPLE_ROWS
from odavg_stream.columns.schema import Schema
from odavg_stream.formatting import join_names
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.reader import check_option_names, make_no_features_error
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.summary_rows import find_summary_rows
from odavg_stream.io.rows import Rows

_SAMPLE_CELLS = 20_000  # batch input has no latency requirement, so the sample is larger
_SAMPLE_ROWS = 1_000

Chunks = Iterator[tuple[np.ndarray, dict[int, str]]]


def get_sample_size(first: Rows) -> int:
    """Return the number of rows from which column roles are inferred."""
    width = sum(column[0].is_valid for column in first.cells.values())
    return min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // max(width, 1), SAMPLE_ROWS))


def infer_table_roles(
    sample: list[Rows], rest: Iterable[Rows], options: ReadOptions, mixed: bool
) -> tuple[TableRoles, list[str]]:
    """Return the roles of a table's columns, and their names. See `Dataset` for `mixed`."""
    roles, size = TableRoles(options), get_sample_size(sample[0])
    roles.is_frozen, roles.has_labels = True, mixed
    roles.infer_roles(sample, size)
    is_sparse = sample[0].layout.is_sparse
    if mixed:
        _infer_late_roles(roles, itertools.chain(sample, rest), size)
    names = list(roles.roles if is_sparse else sample[0].cells)
    check_option_names(roles, names)
    if not mixed:
        text_columns = roles.get_columns(CATEGORY)
        requested = [name for name in text_columns if options.features or roles.is_chosen(name)]
        if requested:
            raise InputError(
                f"the paper's methods take numbers only, not {join_names(requested)}; to score "
                "categories too, leave out --method and its settings"
            )
        roles.roles |= dict.fromkeys(text_columns, "text")
    if not roles.get_columns(NUMBER) and not roles.get_columns(CATEGORY):
        raise make_no_features_error(roles, names)
    return roles, names


def _infer_late_roles(roles: TableRoles, blocks: Iterable[Rows], size: int) -> None:
    """Scan `blocks` for the first values of the columns that are empty in the sample."""
    undecided: set[str] = set()
    for rows in blocks:
        undecided |= rows.cells.keys() - roles.roles.keys()
        for name in [name for name in rows.cells if name in undecided]:
            values = mask_missing(rows.cells[name].take(rows.get_valid_indices())).drop_null()
            if role := roles.choose_role(name, values[:size].to_pylist()):
                roles.roles[name] = role
                undecided.remove(name)
        if not undecided:
            return


def as_arrays(
    rows: Rows, roles: TableRoles, features: Sequence[str], mixed: bool, labels: dict | None = None
) -> tuple[np.ndarray, dict[int, str]]:
    """Return the features of `rows`, and error messages by row index. An invalid row is all NaN.

    Categories are encoded as codes, and their labels are added to `labels`.
    """
    malformed = list(rows.errors)
    roles.apply_roles(rows)
    errors = {row: rows.format_error(row) for row in sorted(rows.errors)}
    values, excluded = rows.to_matrix(list(features)), list(errors)
    if mixed and errors:
        # Exclude rows with no parsable number, such as a repeated header.
        excluded = [*malformed, *find_summary_rows(rows, roles.id_column, roles.first_column)]
        excluded += np.compress(np.isnan(values[list(errors)]).all(axis=1), list(errors)).tolist()
    for j, name in enumerate(features):
        if name in rows.categories:
            values[:, j] = _encode_labels(rows.categories[name], {} if labels is None else labels)
    values[excluded] = np.nan
    return values, errors


def as_labels(rows: Rows, names: Iterable[str]) -> dict[float, str]:
    """Return the label of each code that `as_arrays` assigns in the columns `names`."""
    labels: dict[float, str] = {}
    for name in names:
        _encode_labels(trim_cells(rows.cells[name]), labels)
    return labels


def _encode_labels(column: pa.Array, labels: dict[float, str]) -> np.ndarray:
    dictionary_column = column.dictionary_encode(null_encoding="encode")
    distinct = np.array(dictionary_column.dictionary.to_pylist(), object)[:, None]
    encoded = Schema([0]).encode_table(distinct, [0])
    labels |= encoded.labels
    return encoded.values[dictionary_column.indices.to_numpy(), 0]
