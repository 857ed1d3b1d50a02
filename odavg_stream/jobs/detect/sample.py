"""A sample of rows that depends on their values alone, not on their order or how they are split."""

import numpy as np

from odavg_stream.core.cells import CellTable
from odavg_stream.core.jit import kernel

MAX_SAMPLE_VALUES = 1 << 21  # 16 MB; limits the sampled rows of a wide table
HASH_BUCKETS = 1 << 16  # rows are counted by hash, which reveals a frequent duplicate
_MAX_HASH = 2**64 - 1
# Odd multipliers with evenly mixed bits: 2**64 times the fractions of the roots of 5 and 3.
_MIX, _REMIX = np.uint64(0x3C6EF372FE94F82B), np.uint64(0xBB67AE8584CAA73B)


class HashSample:
    """The distinct rows with the lowest hashes, and how often each occurs. Samples can be merged.

    With the `buckets` of an earlier pass, a row's probability grows with the count of its bucket
    (priority sampling), so that no frequent duplicate is missed.
    """

    def __init__(self, width: int, size: int, buckets: np.ndarray | None = None) -> None:
        self.size, self.buckets = min(size, MAX_SAMPLE_VALUES // width), buckets
        self._table = CellTable(width)
        self._max_priority = _MAX_HASH

    def add_rows(self, X: np.ndarray, hashes: np.ndarray | None = None) -> None:
        """Add C-ordered float64 rows, of which equal ones have equal bits."""
        self._add_keys(X.view(np.uint64), None, hashes)

    def merge(self, other: HashSample) -> None:
        """Merge `other` into this sample."""
        self._max_priority = min(self._max_priority, other._max_priority)
        self._add_keys(other._table.keys, other._table.counts)

    def get_rows(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the rows, how often each occurs, and the share of distinct rows taken."""
        self.trim_sample()
        order = hash_rows(self._table.keys).argsort()
        rows = self._table.keys[order].view(np.float64)
        return rows, self._table.counts[order], self._max_priority / _MAX_HASH

    def get_weighted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows, and the number of table rows that each represents."""
        rows, counts, share = self.get_rows()
        if self.buckets is None:
            return rows, counts / share
        bucket_counts = self.buckets[get_bucket_indices(hash_rows(rows.view(np.uint64)))]
        return rows, counts / np.minimum(share * bucket_counts, 1.0)

    def trim_sample(self) -> None:
        """Reduce the sample to `size` rows."""
        keys, counts = self._table.keys, self._table.counts
        priorities = self._get_priorities(hash_rows(keys))
        if len(keys) >= self.size:
            highest = np.partition(priorities, self.size - 1)[self.size - 1]
            self._max_priority = min(self._max_priority, int(highest))
        selected = np.flatnonzero(priorities <= self._max_priority)
        if len(selected) < len(keys):
            self._table = CellTable(keys.shape[1])
            self._table.add_keys(keys.take(selected, axis=0), counts[selected])

    def _get_priorities(self, hashes: np.ndarray) -> np.ndarray:
        if self.buckets is None:
            return hashes
        return hashes // self.buckets[get_bucket_indices(hashes)].astype(np.uint64)

    def _add_keys(
        self, keys: np.ndarray, counts: np.ndarray | None, hashes: np.ndarray | None = None
    ) -> None:
        if self._max_priority < _MAX_HASH:
            priorities = self._get_priorities(hash_rows(keys) if hashes is None else hashes)
            selected = np.flatnonzero(priorities <= self._max_priority)
            keys, counts = keys.take(selected, axis=0), None if counts is None else counts[selected]
        self._table.add_keys(keys, counts)
        if len(self._table) > 2 * self.size:
            self.trim_sample()


def get_bucket_indices(hashes: np.ndarray) -> np.ndarray:
    """Return the bucket of each hash, from bits that have no part in its priority."""
    return (hashes.view(np.int64) >> 24) & (HASH_BUCKETS - 1)


@kernel
def hash_rows(keys: np.ndarray) -> np.ndarray:
    """Return a hash of each row of uint64."""
    hashes = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        mixed = _REMIX
        for j in range(keys.shape[1]):
            mixed ^= keys[row, j]
            mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIX
            mixed ^= mixed >> np.uint64(29)
        hashes[row] = mixed * _REMIX
    return hashes
