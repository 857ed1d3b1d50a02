"""ODAVG, OMAGT and LOF on a table in memory."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.batch.inputs import as_bounds, as_table, check_grid, check_scoring
from odavg_stream.batch.regions import find_regions
from odavg_stream.batch.result import Result
from odavg_stream.core import steps
from odavg_stream.core.cells import CellTable
from odavg_stream.core.lof import LocalOutlierFactors
from odavg_stream.core.steps import Grid


def odavg(
    X: Any,
    n_neighbors: int | None = None,
    n_bins: int = 10,
    similarity: float = 0.5,
    min_points: int = 120,
    bounds: Any = None,
    n_jobs: int | None = None,
) -> Result:
    """Drop the rows in dense cells of a variable grid, and score the rest by LOF.

    Parameters
    ----------
    X : array or dataframe
        Finite numbers, one row per point. Distances are Euclidean on the raw values.
    n_neighbors : int, optional
        The paper's k. By default 20, or half the kept rows if that is fewer. A k that is not
        below the number of kept rows also becomes half of them.
    n_bins : int
        Equal bins that each feature's range is cut into.
    similarity : float
        The paper's T. Adjacent bins merge when the smaller count over the larger is above it.
    min_points : int
        The paper's MinP. A cell that holds more rows is dense.
    bounds : sequence or mapping of (lo, hi), optional
        The range of each column, by default the data's. Values outside join the end bins.
    n_jobs : int, optional
        The maximum number of threads, by default one per core. Results do not depend on it.

    Returns
    -------
    Result

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 2))
    >>> X[17] = 9, -9
    >>> result = odavg(X)
    >>> result.top(1)
    array([17])
    >>> result.n_kept < 1000
    True
    """
    return fit_odavg(X, n_neighbors, n_bins, similarity, min_points, bounds, n_jobs)[0]


def omagt(
    X: Any,
    n_neighbors: int | None = None,
    n_bins: int = 10,
    min_points: int = 120,
    bounds: Any = None,
    n_jobs: int | None = None,
) -> Result:
    """Drop the rows in cluster regions of an equal grid, and score the rest by LOF.

    A region is a set of dense cells joined by shared faces, and a lone dense cell is one too.
    The scores are therefore those of `odavg` at `similarity=1`, whose parameters these are.

    Examples
    --------
    >>> result = omagt([0, 0, 0, 1, 1, 1, 5, 9, 9, 9], min_points=2)
    >>> result.n_regions, result.top(3)
    (2, array([6]))
    """
    result, grid, _ = fit_odavg(X, n_neighbors, n_bins, 1.0, min_points, bounds, n_jobs)
    return replace(result, regions=find_regions(grid))


def lof(X: Any, n_neighbors: int | None = None, n_jobs: int | None = None) -> Result:
    """Score every row by its local outlier factor, with ties included in its neighbourhood.

    The parameters are those of `odavg`.

    Examples
    --------
    >>> lof([1, 2, 3, 4, 5, 6, 7], n_neighbors=3).scores.round(3)
    array([1.068, 1.068, 1.013, 0.873, 1.013, 1.068, 1.068])
    """
    n_neighbors, n_jobs = check_scoring(n_neighbors, n_jobs)
    X, _ = _as_nonempty_table(X)
    factors = LocalOutlierFactors(X, n_neighbors, n_jobs)
    return Result(factors.scores, np.ones(len(X), bool), factors.k)


def fit_odavg(
    X: Any,
    n_neighbors: int | None,
    n_bins: int,
    similarity: float,
    min_points: int,
    bounds: Any,
    n_jobs: int | None,
    features: Sequence[Hashable] | None = None,
    keep_rows: np.ndarray | None = None,
) -> tuple[Result, Grid, LocalOutlierFactors]:
    """Run the paper's four steps. Return the result, and the grid and LOF tables for new rows.

    The rows with the indices `keep_rows` are kept even in a dense cell.
    """
    n_neighbors, n_jobs = check_scoring(n_neighbors, n_jobs)
    n_bins, min_points = check_grid(n_bins, min_points)
    similarity = checks.validate_fraction("similarity", similarity)
    X, names = _as_nonempty_table(X, features)
    bounds = as_bounds(steps.compute_bounds(X) if bounds is None else bounds, names)

    keys = steps.compute_cell_keys(X, bounds, n_bins, n_jobs)
    cells = CellTable(keys.shape[1])
    cell_of_row = cells.add_keys(keys)
    bin_counts = steps.count_bins(cells, len(names), n_bins)
    intervals = steps.merge_intervals(bin_counts, bounds, similarity)
    grid, sparse = steps.prune_cells(cells, bounds, intervals, min_points)
    kept = sparse.take(cell_of_row)
    if keep_rows is not None:
        kept[keep_rows] = True
    rows = np.flatnonzero(kept)
    factors = LocalOutlierFactors(X.take(rows, axis=0), n_neighbors, n_jobs, rows)

    scores = np.zeros(len(X))
    scores[rows] = factors.scores
    return Result(scores, kept, factors.k, grid), grid, factors


def _as_nonempty_table(
    X: Any, features: Sequence[Hashable] | None = None
) -> tuple[np.ndarray, Sequence[Hashable]]:
    table, names = as_table(X, features=features)
    if not table.size:
        raise ValueError(f"X is empty: it has no {'columns' if len(table) else 'rows'}")
    return table, names
