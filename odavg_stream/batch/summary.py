"""The exact summary of a table that arrives in chunks.

A later merge of bins can split a dense merged cell, but an unmerged cell's count only grows, and
any merged cell around it holds at least as many. So rows of dense unmerged cells are dropped by
every possible final grid. The counts of the unmerged cells, which add up to the bin counts, and
the rows of the sparse ones therefore give exactly the batch result.
"""

from typing import Any, NamedTuple

import numpy as np

from odavg_stream import checks
from odavg_stream.batch.inputs import as_bounds, as_table, check_grid, check_scoring
from odavg_stream.batch.result import Survivors
from odavg_stream.core import steps
from odavg_stream.core.cells import CellTable
from odavg_stream.core.lof import LocalOutlierFactors, Progress
from odavg_stream.core.steps import Grid, count_key_words


class SummaryFullError(ValueError):
    """The rows would take a summary past its limit. None of them was added."""


class Points(NamedTuple):
    """Rows with their numbers and the ids of their unmerged cells."""

    values: np.ndarray
    rows: np.ndarray
    cells: np.ndarray

    def select_rows(self, mask: np.ndarray) -> Points:
        positions = np.flatnonzero(mask)
        return Points(*(array.take(positions, axis=0) for array in self))


class Summary:
    """Counts of unmerged cells and the rows of the sparse ones. Two summaries add.

    Parameters
    ----------
    bounds : sequence of (lo, hi)
        The range of each column.
    n_bins, min_points : int
        As in `odavg`.
    max_entries, max_bytes : int, optional
        Limits on `n_entries` and `nbytes`. A call that would pass one raises `SummaryFullError`
        and changes nothing.

    Attributes
    ----------
    n_rows, n_points : int
        The number of rows added, and of those that lie in sparse unmerged cells.

    Examples
    --------
    >>> left, right = (Summary([(0, 10)], n_bins=5, min_points=2) for _ in range(2))
    >>> left.add([1.0, 1.5, 9.0])
    >>> right.add([0.5, 5.0])
    >>> left.merge(right)
    >>> left.detect().rows
    array([2, 4])
    """

    def __init__(
        self,
        bounds: Any,
        n_bins: int = 10,
        min_points: int = 120,
        max_entries: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        self.bounds = as_bounds(bounds, range(len(bounds)))
        self.n_bins, self.min_points = check_grid(n_bins, min_points)
        self.max_entries, self.max_bytes = max_entries, max_bytes
        self.n_rows = self.n_points = 0
        width = len(self.bounds)
        self.cells = CellTable(count_key_words(width))
        # Rows of cells that became dense stay among the first `_used` until the buffer is full.
        self._buffer = Points(np.empty((0, width)), np.empty(0, np.int64), np.empty(0, np.int32))
        self._used = 0

    @property
    def n_entries(self) -> int:
        """The number of occupied unmerged cells plus the number of surviving rows."""
        return len(self.cells) + self.n_points

    @property
    def nbytes(self) -> int:
        """The size of the content, as pickled. Unused capacity can double it in memory."""
        width = len(self.bounds)
        return self.n_points * (8 * width + 12) + len(self.cells) * (8 * count_key_words(width) + 8)

    @property
    def points(self) -> Points:
        """A copy of the surviving rows, in the order they were added."""
        buffered = Points(*(array[: self._used] for array in self._buffer))
        return buffered.select_rows(self.cells.counts.take(buffered.cells) <= self.min_points)

    def compute_keys(self, X: np.ndarray) -> np.ndarray:
        """Return the key of each row's unmerged cell."""
        return steps.compute_cell_keys(X, self.bounds, self.n_bins)

    def add(self, X: Any, rows: np.ndarray | None = None) -> None:
        """Add the rows of `X`, numbered by `rows` or else on from `n_rows`."""
        X, _ = as_table(X, features=range(len(self.bounds)))
        if rows is not None and np.shape(rows) != (len(X),):
            raise ValueError(f"rows must hold one number for each of the {len(X):,} rows of X")
        ids = self._count_cells(self.compute_keys(X), None)
        rows = np.arange(self.n_rows, self.n_rows + len(X)) if rows is None else np.asarray(rows)
        self._store_sparse(Points(X, rows, ids))
        self.n_rows += len(X)

    def merge(self, other: Summary, offset: int | None = None) -> None:
        """Add all of `other`, with `offset`, by default `n_rows`, added to its row numbers."""
        for name in ("bounds", "n_bins", "min_points"):
            if not np.array_equal(getattr(self, name), getattr(other, name)):
                raise ValueError(f"cannot merge summaries whose {name} differ")
        points = other.points
        points.rows[:] += self.n_rows if offset is None else offset
        self.add_cells(other.cells.keys, other.cells.counts.copy(), points)

    def add_cells(self, keys: np.ndarray, counts: np.ndarray, points: Points) -> None:
        """Add another summary's cells with their counts, and its points, which refer to those."""
        ids = self._count_cells(keys, counts)
        self._store_sparse(points._replace(cells=ids[points.cells]))
        self.n_rows += int(counts.sum())

    def prune(self, similarity: float) -> tuple[Grid, Points]:
        """Return the variable grid of all rows so far, and the rows that it keeps, in order."""
        bin_counts = steps.count_bins(self.cells, len(self.bounds), self.n_bins)
        similarity = checks.validate_fraction("similarity", similarity)
        intervals = steps.merge_intervals(bin_counts, self.bounds, similarity)
        grid, sparse = steps.prune_cells(self.cells, self.bounds, intervals, self.min_points)
        kept = np.flatnonzero(sparse.take(self._buffer.cells[: self._used]))
        kept = kept[self._buffer.rows[kept].argsort(kind="stable")]
        return grid, Points(*(array.take(kept, axis=0) for array in self._buffer))

    def detect(
        self,
        n_neighbors: int | None = None,
        similarity: float = 0.5,
        n_jobs: int | None = None,
        progress: Progress | None = None,
    ) -> Survivors:
        """Return the rows and scores that `odavg` gives on all rows so far, with these bounds.

        `progress(total)` gives a context whose value's `update(n)` follows the neighbour search.
        """
        n_neighbors, n_jobs = check_scoring(n_neighbors, n_jobs)
        grid, kept = self.prune(similarity)
        factors = LocalOutlierFactors(kept.values, n_neighbors, n_jobs, kept.rows, progress)
        return Survivors(kept.rows, kept.values, factors.scores, grid, self.n_rows, factors.k)

    def _count_cells(self, keys: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
        """Count cells and return their ids. If a limit is exceeded, roll back and raise."""
        n_cells = len(self.cells)
        ids = self.cells.assign_ids(keys)
        self.n_points += self.cells.add_counts(ids, counts, self.min_points)
        for size, limit, unit in (
            (self.n_entries, self.max_entries, "entries"),
            (self.nbytes, self.max_bytes, "bytes"),
        ):
            if limit is not None and size > limit:
                message = (
                    f"{self.n_points:,} rows in sparse cells and {len(self.cells):,} cells would "
                    f"pass the limit of {limit:,} {unit}"
                )
                undo = np.full(len(ids), -1) if counts is None else -counts
                self.n_points += self.cells.add_counts(ids, undo, self.min_points)
                self.cells.truncate(n_cells)
                raise SummaryFullError(message)
        return ids

    def _store_sparse(self, points: Points) -> None:
        """Store those of the counted `points` whose cells are still sparse."""
        new = points.select_rows(self.cells.counts.take(points.cells) <= self.min_points)
        if self._used + len(new.rows) > len(self._buffer.rows):
            live = self.points
            capacity = self.n_points * 3 // 2  # amortizes compaction to constant time per row
            self._buffer = Points(*(np.empty((capacity, *a.shape[1:]), a.dtype) for a in live))
            self._used = 0
            self._append_points(live)
        self._append_points(new)

    def _append_points(self, points: Points) -> None:
        for array, new in zip(self._buffer, points, strict=True):
            array[self._used : self._used + len(new)] = new
        self._used += len(points.rows)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_buffer": self.points, "_used": self.n_points}
