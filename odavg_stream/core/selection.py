"""Branchless quickselect, for building the tree and for the neighbour search."""

import numpy as np

from odavg_stream.core.jit import kernel

_SPARE_MASS = 0.15  # ends a selection about two rounds early, and admits few more candidates


@kernel(inner=True)
def narrow_candidates(
    values: np.ndarray,
    candidates: np.ndarray,
    n: int,
    weights: np.ndarray,
    mass: float,
    slack: float,
    scratch: np.ndarray,
) -> tuple[int, float]:
    """Keep the candidates within `slack` times the smallest value that encloses `mass`.

    Returns their count and that limit, which is infinite if their total weight is below `mass`.
    With a `slack` above 1 the limit is an upper bound, which is faster to find.
    """
    pool, pool_weights = scratch[0], scratch[1]
    for i in range(n):
        pool[i], pool_weights[i] = values[i], weights[np.uint32(candidates[i])]
    limit, remaining = np.inf, n
    spare = mass * _SPARE_MASS if slack > 1 else 0.0
    while remaining:
        pivot = pool[_choose_pivot(remaining, remaining)]
        enclosed = 0
        for i in range(remaining):
            enclosed += int(pool_weights[i]) if pool[i] <= pivot else 0
        kept = np.uint64(0)
        if enclosed >= mass:
            limit = pivot * slack
            if enclosed <= mass + spare:
                break
            for i in range(remaining):
                value = pool[i]
                pool[kept], pool_weights[kept] = value, pool_weights[i]
                kept += np.uint64(value < pivot)
        else:
            mass -= enclosed
            for i in range(remaining):
                value = pool[i]
                pool[kept], pool_weights[kept] = value, pool_weights[i]
                kept += np.uint64(value > pivot)
        remaining = int(np.int64(kept))
    kept = np.uint64(0)
    for i in range(n):
        value = values[i]
        values[kept], candidates[kept] = value, candidates[i]
        kept += np.uint64(value <= limit)
    return int(np.int64(kept)), limit


@kernel(inner=True)
def partition_keys(keys: np.ndarray, order: np.ndarray, start: int, stop: int, middle: int) -> None:
    """Move the smallest keys in front of `middle`, and `order` with them."""
    while start < middle < stop:
        pivot = keys[start + _choose_pivot(start + stop, stop - start)]
        below = _move_below(keys, order, start, stop, pivot)
        if middle <= below:
            stop = below
        elif below > start:
            start = below
        else:  # the pivot is the minimum: skip all keys equal to it
            start = _move_below(keys, order, start, stop, np.nextafter(pivot, np.inf))


@kernel(inner=True)
def _move_below(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float) -> int:
    """Move the keys below `pivot` to the front, without a branch; return where they end."""
    for i in range(start, stop):
        key, row = keys[i], order[i]
        keys[i], order[i] = keys[start], order[start]
        keys[start], order[start] = key, row
        start += key < pivot
    return start


@kernel(inline="always")
def _choose_pivot(seed: int, size: int) -> int:
    """Return a pseudorandom index below `size`, so that sorted input gets good pivots."""
    return ((seed * 0x9E3779B1) & 0x7FFFFFFF) * size >> 31
