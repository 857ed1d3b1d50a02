"""Validation of users' tables and parameters, which yields finite float64 and plain numbers."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.columns.frames import as_array, as_frame
from odavg_stream.columns.values import parse_value
from odavg_stream.core.steps import MAX_BINS

_MAX_COUNT = 2**62  # kernels count in int64


def as_table(
    X: Any, columns: Sequence[Hashable] | None = None, features: Sequence[Hashable] | None = None
) -> tuple[np.ndarray, Sequence[Hashable]]:
    """Return an array or dataframe as finite float64 rows, with the names of its columns.

    `features` names an array's columns. `columns` selects columns by name; an array without names
    must have exactly those. A 1-D array is one column. Errors name the row and the column.
    """
    frame = None if isinstance(X, np.ndarray | list | tuple) else as_frame(X)
    if frame is not None:
        n_rows, names = len(frame), list(frame.columns)
    else:
        X = as_array(X)
        labels = columns if features is None else features
        n_rows, names = len(X), list(range(X.shape[1]) if labels is None else labels)
        if not n_rows:
            X = X.reshape(0, len(names))
        if len(names) != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, not one for each of {names}")
    columns = names if columns is None else list(columns)
    positions = {name: j for j, name in enumerate(names)}
    for name in columns:
        if name not in positions:
            raise ValueError(f"X has no column {name!r}")
    if frame is None and X.dtype.kind in "biuf" and columns == names:
        table = np.ascontiguousarray(X, np.float64)
    else:
        table = np.empty((n_rows, len(columns)))
        for j, name in enumerate(columns):
            values = X[:, positions[name]] if frame is None else frame.get_column(name).to_numpy()
            table[:, j] = _as_column(values, name)
    finite = np.isfinite(table)
    if not finite.all():
        row, j = divmod(int(finite.argmin()), table.shape[1])
        as_number(table[row, j], row, columns[j])
    return table, columns


def as_number(value: Any, row: int, column: Hashable) -> float:
    """Return a number or numeric text as a finite float. The error names the row and column."""
    try:
        number = parse_value(value)
    except ValueError:
        number = ""
    if isinstance(number, str):
        raise ValueError(f"row {row}, column {column!r} is {value!r:.60}, not a number")
    if math.isfinite(number):
        return number
    cause = "missing (NaN): fill it in or drop the row" if math.isnan(number) else "infinite"
    raise ValueError(f"row {row}, column {column!r} is {cause}")


def _as_column(values: np.ndarray, name: Hashable) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind == "U":
        values = values.astype(object)
    return np.array([as_number(value, row, name) for row, value in enumerate(values)])


def as_bounds(bounds: Any, names: Sequence[Hashable]) -> np.ndarray:
    """Return one (lo, hi) for each name, from a sequence of pairs or a mapping by name."""
    if isinstance(bounds, Mapping):
        if set(bounds) != set(names):
            raise ValueError(f"bounds must name the columns {list(names)}, not {list(bounds)}")
        bounds = [bounds[name] for name in names]
    try:
        pairs = np.array(bounds, np.float64, order="C")
    except TypeError, ValueError, OverflowError:
        pairs = np.empty(0)
    if not names or pairs.shape != (len(names), 2):
        raise ValueError(
            f"bounds must be one (lo, hi) pair of numbers for each of the {len(names)} columns, "
            f"not {bounds!r:.100}"
        )
    for name, (lo, hi) in zip(names, pairs.tolist(), strict=True):
        if not 0 <= hi - lo < math.inf:
            raise ValueError(
                f"the bounds of column {name!r} must have lo <= hi and a finite width in float64, "
                f"not ({lo:g}, {hi:g})"
            )
    return pairs


def check_grid(n_bins: object, min_points: object) -> tuple[int, int]:
    """Return `n_bins` and `min_points` as plain integers."""
    bins = checks.validate_integer("n_bins", n_bins, 1, MAX_BINS)
    return bins, min(checks.validate_integer("min_points", min_points, 0), _MAX_COUNT)


def check_scoring(n_neighbors: object, n_jobs: object) -> tuple[int | None, int | None]:
    """Return `n_neighbors` and `n_jobs` as plain integers or None; -1 jobs means all cores."""
    k = None if n_neighbors is None else checks.validate_integer("n_neighbors", n_neighbors)
    return k, None if n_jobs in (None, -1) else checks.validate_integer("n_jobs", n_jobs)
