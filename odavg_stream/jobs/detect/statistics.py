"""The first pass's column statistics: enough to choose settings, in bounded memory.

They depend on the rows' values alone, so merging is independent of row order and partitioning.
"""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.jobs.detect.sample import HashSample

TAIL_SIZE = 121  # the default min_points and one more: see `grid.ColumnRanges`
_SAMPLE_ROWS = 1 << 14  # estimates a quantile within 0.4%, and tries a grid in a millisecond


class ColumnStatistics:
    """The exact extremes of each column, and a sample of the distinct rows with their counts."""

    def __init__(self, width: int) -> None:
        self.n_rows = 0
        # Two heaps a column, of its largest values and of its largest negated values.
        self._heaps = np.full((2, width, TAIL_SIZE), -np.inf)
        self.sample = HashSample(width, _SAMPLE_ROWS)

    def add_rows(self, X: np.ndarray) -> None:
        """Add finite float64 rows."""
        X = np.add(X, 0.0, order="C")  # -0.0 becomes 0.0, so that equal rows have equal bits
        _push_extremes(X, self._heaps)
        self.sample.add_rows(X)
        self.n_rows += len(X)

    def merge(self, other: ColumnStatistics) -> None:
        """Merge `other` into these statistics."""
        merged = np.sort(np.concatenate([self._heaps, other._heaps], axis=2))
        self._heaps = merged[:, :, TAIL_SIZE:].copy()  # a sorted array is a heap
        self.sample.merge(other.sample)
        self.n_rows += other.n_rows

    def get_extremes(self) -> np.ndarray:
        """Return the lowest and the highest values as (rank, columns), the most extreme first."""
        high, low = np.sort(self._heaps)[:, :, ::-1][:, :, : self.n_rows]
        return np.stack([-low.T, high.T])


@kernel
def _push_extremes(X: np.ndarray, heaps: np.ndarray) -> None:
    """Let each value replace the root of its column's heap, if it is larger."""
    size = heaps.shape[2]
    for side in range(2):
        sign = 1.0 - 2.0 * side
        for j in range(X.shape[1]):
            root = heaps[side, j, 0]
            for i in range(len(X)):
                # Rising values would each displace a root, so they are taken from the end.
                row = len(X) - 1 - i if sign * X[-1, j] > sign * X[0, j] else i
                value = sign * X[row, j]
                if value <= root:
                    continue
                node = 0
                while 2 * node + 1 < size:
                    child = 2 * node + 1
                    if child + 1 < size and heaps[side, j, child + 1] < heaps[side, j, child]:
                        child += 1
                    if heaps[side, j, child] >= value:
                        break
                    heaps[side, j, node] = heaps[side, j, child]
                    node = child
                heaps[side, j, node] = value
                root = heaps[side, j, 0]
