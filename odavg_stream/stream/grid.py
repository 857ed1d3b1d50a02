"""The variable grid of a stream: decayed bin counts over ranges that follow the data.

Bins cover a feature's core. Each tail is one more interval, which never merges.
"""

import numpy as np

from odavg_stream.core.grid import assign_key_ids, hash_bits, merge_bins
from odavg_stream.core.jit import kernel
from odavg_stream.stream.buffer import PoolState
from odavg_stream.stream.features import CORE, HIGH, LOW, MEAN, SPREAD, pad_rows
from odavg_stream.stream.metric import COLUMN, MISMATCH, SKETCH

_ACCUMULATORS = 4  # independent accumulators, so that repeated bins do not serialize the additions


@kernel(inner=True)
def _update_range(summary: np.ndarray, ends: np.ndarray, counts: np.ndarray, decay: float) -> bool:
    """Decay `counts`, or reset them and the range if that is off by a bin. Return if reset."""
    low = max(summary[MEAN] - CORE * summary[SPREAD], summary[LOW])
    high = max(min(summary[MEAN] + CORE * summary[SPREAD], summary[HIGH]), low)
    is_reset = max(abs(low - ends[0]), abs(high - ends[1])) > (high - low) / len(counts)
    if is_reset:
        ends[0], ends[1] = low, high
    for j in range(len(counts)):
        counts[j] *= 0.0 if is_reset else decay
    return is_reset


@kernel(inner=True)
def _assign_bins(
    values: np.ndarray, low: float, high: float, n_bins: int, bins: np.ndarray
) -> None:
    """Write each value's bin, counted from 1. The tails are 0 and `n_bins + 1`."""
    rate = n_bins / (high - low)
    for i in range(len(values)):
        position = (values[i] - low) * rate
        inside = np.uint32(
            position if 0.0 < position < n_bins - 1 else (n_bins - 1) * (position > 0.0)
        )
        bins[i] = (values[i] >= low) * (inside + 1 if values[i] <= high else n_bins + 1)


@kernel
def _assign_cells(
    pool: PoolState,
    axes: np.ndarray,
    summary: np.ndarray,
    ranges: np.ndarray,
    counts: np.ndarray,
    decay: float,
    similarity: float,
    ids: np.ndarray,
) -> None:
    points, masses, n, n_bins = pool.points, pool.masses, len(ids), counts.shape[1]
    keys, values, bins = np.zeros((n, 1), np.uint64), np.empty(n), np.empty(n, np.uint32)
    intervals, hashes = np.empty(n_bins, np.uint16), np.empty(n_bins + 2, np.uint64)
    added = np.empty((_ACCUMULATORS, n_bins + 2))
    for a in range(len(axes)):
        column, salt = int(axes[a, COLUMN]), hash_bits(np.uint64(a + 1))
        for i in range(n):
            values[i] = points[i, column]
        if axes[a, SKETCH] >= 0:  # each category is a bin that never merges
            for i in range(n if axes[a, MISMATCH] > 0.0 else 0):
                keys[i, 0] += hash_bits(salt + np.uint64(values[i]))
            continue
        is_reset = _update_range(summary[column], ranges[column], counts[column], decay)
        _assign_bins(values, ranges[column, 0], ranges[column, 1], n_bins, bins)
        added.fill(0.0)
        for i in range(0 if is_reset else pool.n_entries, n):
            added[np.uint32(i) % _ACCUMULATORS, bins[np.uint32(i)]] += masses[np.uint32(i)]
        for accumulator in range(_ACCUMULATORS):
            for j in range(n_bins):
                counts[column, j] += added[accumulator, j + 1]
        merge_bins(counts[column], similarity, intervals)
        for j in range(n_bins + 2):
            interval = intervals[j - 1] + 1 if 0 < j <= n_bins else j
            hashes[j] = hash_bits(salt + np.uint64(interval))
        for i in range(n):
            keys[i, 0] += hashes[bins[i]]
    assign_key_ids(keys, ids)


class StreamGrid:
    """For each column, the range that its bins divide, and their decayed counts."""

    def __init__(self, n_bins: int, similarity: float) -> None:
        self.similarity = similarity
        self.ranges = np.zeros((0, 2))
        self.counts = np.zeros((0, n_bins))

    def add_columns(self, width: int) -> None:
        """Add unused columns, up to `width`."""
        self.ranges, self.counts = pad_rows(self.ranges, width), pad_rows(self.counts, width)

    def keep_columns(self, kept: np.ndarray) -> None:
        """Drop the columns that are not `kept`."""
        self.ranges, self.counts = self.ranges[kept], self.counts[kept]

    def assign_cells(
        self, pool: PoolState, axes: np.ndarray, summary: np.ndarray, decay: float
    ) -> np.ndarray:
        """Decay the counts, count the pending events of `pool`, and merge the bins.

        Returns each point's cell id; cells are compared by a 64-bit hash. The ranges follow the
        `summary` statistics, and the entries are counted again where a range is reset.
        """
        ids = np.empty(len(pool.points), np.int32)
        _assign_cells(pool, axes, summary, self.ranges, self.counts, decay, self.similarity, ids)
        return ids

    def get_edges(self, column: int) -> np.ndarray:
        """Return the edges of one column's intervals, both ends included."""
        counts = self.counts[column]
        intervals = np.empty(len(counts), np.uint16)
        merge_bins(counts, self.similarity, intervals)
        starts = np.flatnonzero(np.diff(intervals, prepend=-1, append=-1))
        low, high = self.ranges[column]
        return np.linspace(low, high, len(counts) + 1)[starts]
