"""A hash table that assigns ids to distinct rows of 64-bit words and counts them."""

import numpy as np

from odavg_stream.core.grid import assign_cell_ids, find_slot
from odavg_stream.core.jit import kernel

_BLOCK_ROWS = 1 << 14  # rows per capacity check, so that the capacity follows the distinct rows
_NO_COUNTS = np.empty(0, np.int64)


class CellTable:
    """Counts of distinct keys of `n_words` uint64 each, with ids in order of appearance.

    Keys are compared in full. An initial `capacity` avoids repeated resizing.
    """

    def __init__(self, n_words: int, capacity: int = 0) -> None:
        self._size = 0
        self._keys = np.empty((0, n_words), np.uint64)
        self._counts = np.zeros(0, np.int64)
        self.slots = np.full(1, -1, np.int32)
        self._reserve_capacity(capacity)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._size]

    @property
    def counts(self) -> np.ndarray:
        return self._counts[: self._size]

    def assign_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return the id of each key. New keys are inserted with a count of 0."""
        ids = np.empty(len(keys), np.int32)
        for start in range(0, len(keys), _BLOCK_ROWS):
            block = keys[start : start + _BLOCK_ROWS]
            self._reserve_capacity(self._size + len(block))
            self._size = assign_cell_ids(block, self.slots, self._keys, self._size, ids[start:])
        return ids

    def add_counts(self, ids: np.ndarray, counts: np.ndarray | None = None, cap: int = 0) -> int:
        """Add `counts`, or one each, to `ids`.

        Returns the change in the sum of all the counts that do not exceed `cap`.
        """
        return _add_counts(self._counts, ids, _NO_COUNTS if counts is None else counts, cap)

    def add_keys(self, keys: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Count each key once, or `counts` times, and return its id."""
        ids = self.assign_ids(keys)
        self.add_counts(ids, counts)
        return ids

    def find_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return the id of each key, or -1 where it is not in the table."""
        ids = np.empty(len(keys), np.int32)
        _find_ids(keys, self.slots, self._keys, ids)
        return ids

    def truncate(self, size: int) -> None:
        """Remove the newest keys, whose counts must be 0, so that `size` keys remain."""
        _free_slots(self.slots, self._keys, size, self._size)
        self._size = size

    def _reserve_capacity(self, size: int) -> None:
        if size <= len(self._keys):
            return
        keys, counts = self.keys, self.counts
        capacity = 1 << (size - 1).bit_length()
        self._keys = np.empty((capacity, keys.shape[1]), np.uint64)
        self._counts = np.zeros(capacity, np.int64)
        self._counts[: len(counts)] = counts
        self.slots = np.full(2 * capacity, -1, np.int32)  # a load factor of 0.5 keeps probes short
        assign_cell_ids(keys, self.slots, self._keys, 0, np.empty(len(keys), np.int32))

    def __getstate__(self) -> tuple[np.ndarray, np.ndarray]:
        return self.keys, self.counts

    def __setstate__(self, state: tuple[np.ndarray, np.ndarray]) -> None:
        keys, counts = state
        CellTable.__init__(self, keys.shape[1])
        self.add_keys(keys.copy(), counts.copy())  # unpickled arrays can be read-only


@kernel
def _add_counts(totals: np.ndarray, ids: np.ndarray, counts: np.ndarray, cap: int) -> int:
    change = 0
    for i in range(len(ids)):
        before = totals[ids[i]]
        after = before + (counts[i] if len(counts) else 1)
        totals[ids[i]] = after
        change += (after if after <= cap else 0) - (before if before <= cap else 0)
    return change


@kernel
def _find_ids(keys: np.ndarray, slots: np.ndarray, table_keys: np.ndarray, ids: np.ndarray) -> None:
    for row in range(len(keys)):
        ids[row] = slots[find_slot(keys, row, slots, table_keys)]


@kernel
def _free_slots(slots: np.ndarray, table_keys: np.ndarray, first: int, last: int) -> None:
    """Free slots from newest to oldest: no older key's probe sequence contains a newer key."""
    for row in range(last - 1, first - 1, -1):
        slots[find_slot(table_keys, row, slots, table_keys)] = -1
