"""Kernels of the paper's first three steps: binning, merging bins and identifying cells."""

from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel

# 2**64 over the golden ratio, for Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ZERO: Any = np.int64(0)  # a literal 0 would compile `assign_cell_ids` a second time


@kernel
def find_bin(value: float, lo: float, width: float, n_bins: int) -> int:
    """Return the bin of `value` among `n_bins` whose edges are `lo + j * width`.

    A value on an edge belongs to the upper bin, and one outside the range to the nearest end.
    A `width` of 0 is one bin.
    """
    if not (width > 0.0 and value >= lo):
        return 0
    estimate = (value - lo) / width
    index = int(estimate) if estimate < n_bins - 1 else n_bins - 1
    # The quotient is rounded, so compare with the edges themselves.
    while index > 0 and value < lo + index * width:
        index -= 1
    while index < n_bins - 1 and value >= lo + (index + 1) * width:
        index += 1
    return index


@kernel
def merge_bins(counts: np.ndarray, similarity: float, intervals: np.ndarray) -> int:
    """Write the interval of each of one feature's bins to `intervals`; return their number.

    Adjacent bins merge when the smaller of their counts over the larger, or 1 if both are
    empty, is strictly above `similarity`.
    """
    interval = 0
    intervals[0] = 0
    for j in range(1, len(counts)):
        left, right = counts[j - 1], counts[j]
        ratio = 1.0 if left == right else (left / right if left < right else right / left)
        if not ratio > similarity:
            interval += 1
        intervals[j] = interval
    return interval + 1


@kernel(inline="always")
def find_slot(codes: np.ndarray, row: int, table: np.ndarray, cells: np.ndarray) -> int:
    """Return the slot of `table` that holds the id of `codes[row]`, or the free one for it.

    `table` holds row numbers of `cells`, and -1 in free slots, of which there must be one. Its
    length is a power of two. Rows are compared in full, so a hash collision changes nothing.
    """
    digest = np.uint64(0)
    for j in range(codes.shape[1]):
        digest = (digest ^ np.uint64(codes[row, j])) * _HASH_MULTIPLIER
        digest ^= digest >> np.uint64(32)
    mask = len(table) - 1
    slot = int(np.int64((digest * _HASH_MULTIPLIER) >> np.uint64(24))) & mask
    while table[slot] >= 0:
        j = 0
        while j < codes.shape[1] and cells[table[slot], j] == codes[row, j]:
            j += 1
        if j == codes.shape[1]:
            break
        slot = (slot + 1) & mask
    return slot


@kernel(_nrt=False)
def assign_cell_ids(
    codes: np.ndarray, table: np.ndarray, cells: np.ndarray, n_cells: int, ids: np.ndarray
) -> int:
    """Number the distinct rows of `codes` in order of appearance; return how many there are.

    Each row's number goes to `ids`, and each new row to `cells`, after the `n_cells` that
    `table` (see `find_slot`) already knows. To start afresh, fill `table` with -1 and pass 0.
    """
    for row in range(len(codes)):
        slot = find_slot(codes, row, table, cells)
        if table[slot] < 0:
            table[slot] = n_cells
            for j in range(codes.shape[1]):
                cells[n_cells, j] = codes[row, j]
            n_cells += 1
        ids[row] = table[slot]
    return n_cells


@kernel(inline="always")
def hash_bits(bits: np.uint64) -> np.uint64:
    """Return a hash that depends on every bit, so that sums of hashes distinguish rows."""
    bits = (bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0xD6E8FEB86659FD93)


@kernel(no_cpython_wrapper=True)
def assign_key_ids(keys: np.ndarray, ids: np.ndarray) -> None:
    """Write an id for each one-word row of `keys`, counting from 0 in order of appearance."""
    size = 4
    while size < 4 * len(keys):
        size *= 2
    slots = np.empty(size, np.int32)
    for slot in range(size):
        slots[slot] = -1
    assign_cell_ids(keys, slots, np.empty(keys.shape, np.uint64), _ZERO, ids)
