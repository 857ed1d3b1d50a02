"""Bounds and a number of bins that suit a table, from its column statistics."""

import bisect
import math
import sys
from typing import NamedTuple

import numpy as np

from odavg_stream.core.cells import CellTable
from odavg_stream.core.steps import compute_cell_keys
from odavg_stream.jobs.detect.statistics import TAIL_SIZE, ColumnStatistics

_TRIMMED_SHARE = 0.05  # maximum fraction of a small table's rows trimmed at each end
_SPREAD_TRIM = 0.05  # a column's spread leaves out this share of its distinct values at each end
_MAX_BINS = 50_000  # enough for a tail thousands of times as long as the spread
_MAX_TOTAL_BINS = 1_000_000  # of bins in all the columns together
# The resolutions to try, in bins across a column's spread. Each is a fifth finer than the last.
_RESOLUTIONS = 1.2 ** np.arange(-60, 60)
_MIN_RESOLUTION = 4  # with fewer bins, dense cells are so wide that they hold outliers
_SHORT_TAIL = 0.25  # in bins; a tail this short is a natural limit, such as 0 for a size
_MAX_EXPONENT = 0.5  # caps the extrapolation of the survivor count; finer grids merge slowly
_MAX_VALUE = sys.float_info.max / _MAX_BINS / 64  # so that the bounds' width stays finite


class Binning(NamedTuple):
    """The settings of the paper's first step."""

    bounds: np.ndarray
    n_bins: int


class ColumnRanges:
    """The range and spread of each column, after division by `scale`.

    The trimmed range, `low` to `high`, leaves out the `min_points` most extreme rows at each end,
    which get bins of their own. With more, an end bin would be dense and its rows dropped. With
    only a few, they would have no kept neighbours, and LOF would overrate them.
    """

    def __init__(self, statistics: ColumnStatistics, scale: np.ndarray, min_points: int) -> None:
        n = statistics.n_rows
        lowest, highest = np.clip(statistics.get_extremes() / scale, -_MAX_VALUE, _MAX_VALUE)
        rank = min(max(min(int(n * _TRIMMED_SHARE), min_points), 1), TAIL_SIZE - 1, (n - 1) // 2)
        low, high = lowest[rank], highest[rank]
        self.constant = lowest[0] == highest[0]
        self.sample, self.counts, self.share = statistics.sample.get_rows()
        self.sample /= scale
        ordered = np.sort(np.clip(self.sample, low, high), axis=0)
        self.median = ordered[len(ordered) // 2]
        spread = np.array([_compute_spread(column) for column in ordered.T])
        self.spread = np.where(spread > 0, spread, high - low)

        # The trimmed range ends between two values, far enough from them to survive rounding.
        size = np.maximum(np.abs(low), np.abs(high))
        max_margin = np.where(high > low, self.spread / 100, np.maximum(size, 1) / 2)
        gaps = np.stack([low - lowest, highest - high])
        margins = np.minimum(gaps.min(axis=1, where=gaps > 0, initial=np.inf) / 2, max_margin)
        min_margin = 4e-15 * size + 1e-9 * (high - low + margins.sum(axis=0)) + sys.float_info.min
        margins = np.maximum(margins, min_margin)
        self.low, self.high = low - margins[0], high + margins[1]
        self.rounding_tolerance = margins.min(axis=0)
        self.tails = gaps[:, rank // 10]  # the length of each, but for its last tenth


def fit_bounds(columns: ColumnRanges, n_bins: int) -> Binning:
    """Return bounds for a given number of bins: the inner ones span the trimmed range."""
    inner = n_bins - 2 if n_bins > 2 else n_bins
    width = (columns.high - columns.low) / inner
    return _round_bounds(columns, columns.low - width * (n_bins - inner) / 2, width, n_bins)


def fit_binning(
    columns: ColumnRanges, min_points: int, target_rows: float, max_rows: float
) -> Binning:
    """Return the coarsest usable bins that keep `target_rows`, or the finest within `max_rows`."""

    def estimate_kept(step: int) -> float:
        binning = _make_binning(columns, _RESOLUTIONS[step])
        return estimate_survivors(columns, binning, min_points)[0]

    steps = range(len(_RESOLUTIONS) - 1)
    target_rows = min(target_rows, 0.9 * estimate_kept(-1))  # duplicates always share a cell
    min_step = int(_RESOLUTIONS.searchsorted(_MIN_RESOLUTION))
    step = bisect.bisect_left(steps, target_rows, min_step, key=estimate_kept)
    if estimate_kept(step) > max_rows:
        step = bisect.bisect_right(steps, max_rows, 1, step, key=estimate_kept) - 1
    return _make_binning(columns, _RESOLUTIONS[step])


def estimate_survivors(
    columns: ColumnRanges, binning: Binning, min_points: int
) -> tuple[float, float]:
    """Return an upper and a lower estimate of the number of rows in sparse, unmerged cells."""
    keys = compute_cell_keys(columns.sample, *binning)
    cells = CellTable(keys.shape[1])
    ids = cells.add_keys(keys, columns.counts)
    counts, share = columns.counts, columns.share
    sparse = counts + (cells.counts[ids] - counts) / share <= min_points
    observed = counts[sparse].sum() / share
    cell_quota = max(min_points, 1) * share  # expected sampled rows in an almost dense cell
    if share == 1:
        return observed, observed
    # A row can be alone in the sample though its cell is dense. But such cells also show as
    # pairs, at least `cell_quota / 2` for each singleton. The roots allow for sampling error.
    cell_sizes = np.bincount(ids)
    singleton_count = int(np.count_nonzero(sparse & (cell_sizes[ids] == 1)))
    pair_count = int(np.count_nonzero(cell_sizes == 2))
    false_singletons = 2 * (pair_count + 4 * math.sqrt(pair_count) + 8) / cell_quota
    # If the rows in cells of up to c rows grow as a power of c, this is the exponent.
    exponent = min(2 * pair_count / max(singleton_count, 1), _MAX_EXPONENT)
    lower = max(singleton_count - 4 * math.sqrt(singleton_count) - false_singletons, 0) / share
    return observed * min(cell_quota, 1) ** exponent, lower


def _compute_spread(ordered: np.ndarray) -> float:
    """Return the span of most distinct values, which a frequent code such as -9999 cannot widen."""
    values = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    skip = min(math.ceil(len(values) * _SPREAD_TRIM), max(len(values) - 2, 0) // 2)
    return values[-1 - skip] - values[skip]


def _make_binning(columns: ColumnRanges, resolution: float) -> Binning:
    """Cut each spread into about `resolution` bins, and extend them into the tails.

    All columns have as many bins as the one with the longest tails, so the others' bounds widen.
    """
    low, median, high = columns.low, columns.median, columns.high
    span = high - low
    width = np.where(columns.spread > 0, columns.spread / resolution, span)
    width = np.maximum(width, span / min(_MAX_BINS, _MAX_TOTAL_BINS // len(span)))
    if resolution >= _MIN_RESOLUTION:
        # Rows at a natural limit are ordinary, so they join the trimmed range.
        extension = np.where(columns.tails < _SHORT_TAIL * width, 2 * columns.tails, 0)
        low, inner = low - extension[0], np.ceil(span / width)
        width = (high + extension[1] - low) / inner
    else:  # one bin lies around the median, since an edge there would halve every cell
        width = np.minimum(width, 2 * np.maximum(median - low, high - median))
        before, after = (np.ceil(side / width - 0.5) for side in (median - low, high - median))
        low, inner = median - (before + 0.5) * width, before + after + 1
    n_bins = int(inner.max()) + 2
    return _round_bounds(columns, low - (n_bins - inner) // 2 * width, width, n_bins)


def _round_bounds(
    columns: ColumnRanges, start: np.ndarray, width: np.ndarray, n_bins: int
) -> Binning:
    """Round the bounds as far as the trimmed range allows, so that they are short in print."""
    bounds = np.stack([columns.median, columns.median], axis=1)
    for j in np.flatnonzero(~columns.constant):
        digits = -math.floor(math.log10(min(columns.rounding_tolerance[j], width[j] / 10)))
        bounds[j] = [round(float(end), digits) for end in (start[j], start[j] + n_bins * width[j])]
    return Binning(bounds + 0.0, n_bins)
