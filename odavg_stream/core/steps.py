"""The paper's first three steps on whole tables.

They are `compute_cell_keys`, `merge_intervals` and `prune_cells`.
A cell's key is one uint16 per feature, padded with zeros to whole 64-bit words.
"""

from dataclasses import dataclass

import numpy as np

from odavg_stream.core.cells import CellTable
from odavg_stream.core.grid import find_bin, find_slot, merge_bins
from odavg_stream.core.jit import kernel
from odavg_stream.core.threads import map_threads

MAX_BINS = 1 << 16  # the range of a uint16
_VALUES_PER_TASK = 1 << 19  # about 1 ms of work, which amortizes the thread handoff


def count_key_words(n_features: int) -> int:
    """Return the length of a cell's key in 64-bit words."""
    return -(-n_features // 4)


def to_keys(codes: np.ndarray) -> np.ndarray:
    """Return the keys of cells given as one bin or interval a feature."""
    keys = np.zeros((len(codes), count_key_words(codes.shape[1])), np.uint64)
    keys.view(np.uint16)[:, : codes.shape[1]] = codes
    return keys


def compute_cell_keys(
    X: np.ndarray, bounds: np.ndarray, n_bins: int, n_jobs: int | None = 1
) -> np.ndarray:
    """Step 1: cut each feature's bounds into equal bins; return each row's unmerged cell."""
    keys = np.zeros((len(X), count_key_words(len(bounds))), np.uint64)
    X, codes = _as_read_only(X), keys.view(np.uint16)
    step = _VALUES_PER_TASK // len(bounds) + 1
    if len(X) <= step:
        _assign_bins(X, bounds, n_bins, codes)
    else:
        parts = [slice(start, start + step) for start in range(0, len(X), step)]
        map_threads(lambda part: _assign_bins(X[part], bounds, n_bins, codes[part]), parts, n_jobs)
    return keys


def count_bins(cells: CellTable, n_features: int, n_bins: int) -> np.ndarray:
    """Return the number of rows in each bin of each feature, given the unmerged cells."""
    counts = np.zeros((n_features, n_bins))
    _count_bins(cells.keys.view(np.uint16), cells.counts, counts)
    return counts


def merge_intervals(bin_counts: np.ndarray, bounds: np.ndarray, similarity: float) -> np.ndarray:
    """Step 2: merge similar adjacent bins; return the interval of each feature's each bin."""
    intervals = np.zeros(bin_counts.shape, np.uint16)
    for j in np.flatnonzero(bounds[:, 0] < bounds[:, 1]):
        merge_bins(bin_counts[j], similarity, intervals[j])
    return intervals


@dataclass(frozen=True, eq=False)
class Grid:
    """A variable grid and its occupied cells."""

    bounds: np.ndarray
    intervals: np.ndarray
    table: CellTable
    min_points: int

    @property
    def edges(self) -> list[np.ndarray]:
        """For each feature, the edges of its intervals, both ends included."""
        edges = []
        for (lo, hi), intervals in zip(self.bounds, self.intervals, strict=True):
            inner = np.flatnonzero(np.diff(intervals)) + 1
            edges.append(np.concatenate([[lo], lo + inner * ((hi - lo) / len(intervals)), [hi]]))
        return edges

    @property
    def cells(self) -> np.ndarray:
        """For each occupied cell, its interval in each feature."""
        return self.table.keys.view(np.uint16)[:, : len(self.bounds)].astype(np.int64)

    @property
    def counts(self) -> np.ndarray:
        """For each occupied cell, the number of its rows."""
        return self.table.counts

    @property
    def dense(self) -> np.ndarray:
        """For each occupied cell, whether it holds more than `min_points` rows."""
        return self.counts > self.min_points

    def is_dense(self, X: np.ndarray) -> np.ndarray:
        """Return for each row of the 2-D array `X` whether it lies in a dense cell."""
        X = np.asarray(X, np.float64)
        if X.ndim != 2 or X.shape[1] != len(self.bounds):
            raise ValueError(f"X must have {len(self.bounds)} columns, not the shape {X.shape}")
        table = self.table
        grid = self.bounds, self.intervals, table.slots, table.keys, table.counts, self.min_points
        return _is_dense(_as_read_only(X), *grid)


def prune_cells(
    cells: CellTable, bounds: np.ndarray, intervals: np.ndarray, min_points: int
) -> tuple[Grid, np.ndarray]:
    """Step 3: count the merged cells; return the grid, and which unmerged `cells` it keeps."""
    keys = cells.keys.copy()
    _to_intervals(keys.view(np.uint16), intervals)
    merged = CellTable(keys.shape[1])
    ids = merged.add_keys(keys, cells.counts)
    return Grid(bounds, intervals, merged, min_points), merged.counts[ids] <= min_points


def compute_bounds(X: np.ndarray) -> np.ndarray:
    """Return the lowest and highest value of each column, as (columns, 2)."""
    low, high = X[0].copy(), X[0].copy()
    _update_bounds(_as_read_only(X), low, high)
    return np.stack([low, high], axis=1)


def _as_read_only(X: np.ndarray) -> np.ndarray:
    """Return a read-only contiguous view, so that each kernel is compiled for one type."""
    view = np.ascontiguousarray(X).view()
    view.setflags(write=False)
    return view


@kernel
def _update_bounds(X: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for row in range(len(X)):
        for j in range(X.shape[1]):
            if X[row, j] < low[j]:
                low[j] = X[row, j]
            elif X[row, j] > high[j]:
                high[j] = X[row, j]


@kernel
def _assign_bins(X: np.ndarray, bounds: np.ndarray, n_bins: int, codes: np.ndarray) -> None:
    for row in range(len(X)):
        for j in range(len(bounds)):
            lo, hi = bounds[j, 0], bounds[j, 1]
            codes[row, j] = find_bin(X[row, j], lo, (hi - lo) / n_bins, n_bins)


@kernel
def _count_bins(codes: np.ndarray, cell_counts: np.ndarray, bin_counts: np.ndarray) -> None:
    for cell in range(len(codes)):
        for j in range(len(bin_counts)):
            bin_counts[j, codes[cell, j]] += cell_counts[cell]


@kernel
def _to_intervals(codes: np.ndarray, intervals: np.ndarray) -> None:
    for row in range(len(codes)):
        for j in range(len(intervals)):
            codes[row, j] = intervals[j, codes[row, j]]


@kernel
def _is_dense(
    X: np.ndarray,
    bounds: np.ndarray,
    intervals: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
    min_points: int,
) -> np.ndarray:
    dense = np.empty(len(X), np.bool_)
    key = np.zeros((1, keys.shape[1]), np.uint64)
    codes = key.view(np.uint16)
    for row in range(len(X)):
        _assign_bins(X[row : row + 1], bounds, intervals.shape[1], codes)
        _to_intervals(codes, intervals)
        cell = slots[find_slot(key, 0, slots, keys)]
        dense[row] = cell >= 0 and counts[cell] > min_points
    return dense
