"""Quantiles of non-negative numbers that are stored as 16-bit codes.

A code is the upper half of a float32. Codes are ordered as their numbers are, have a relative
error under 1%, and are compared 32 at a time.
"""

from typing import Any

import numpy as np

from odavg_stream.core.intrinsics import count_bits, find_at_least
from odavg_stream.core.jit import kernel
from odavg_stream.core.simd import LANES

MISSING = -1  # the code of no number
TOP_BIT = 14  # of any other code


@kernel(inner=True, forceinline=True)
def encode_number(number: float) -> Any:
    """Return the code of a number, or `MISSING` for a negative one."""
    bits: Any = np.float32(min(number, 1e38)).view(np.int32)
    return np.int16(max(bits >> 16, MISSING))


@kernel(inner=True, forceinline=True)
def decode_number(code: Any) -> float:
    """Return the smallest number that has this code."""
    return np.float64(np.int32(max(code, 0) << 16).view(np.float32))


@kernel(inner=True, forceinline=True)
def count_at_least(codes: np.ndarray, start: int, stop: int, limit: int, is_grouped: bool) -> int:
    """Return how many of `codes[start:stop]` are at least `limit`.

    If `is_grouped`, each four in a row count as one. `len(codes)` must be a multiple of `LANES`.
    """
    count = 0
    for first in range(start & -LANES, stop, LANES):
        mask = find_at_least(codes, first, limit) & ((1 << min(stop - first, LANES)) - 1)
        mask &= -1 << max(start - first, 0)
        if is_grouped:
            mask = (mask | mask >> 1 | mask >> 2 | mask >> 3) & 0x11111111
        count += count_bits(mask)
    return count


@kernel(inner=True, forceinline=True)
def refine_code(codes: np.ndarray, start: int, stop: int, rank: int, code: int, bit: int) -> int:
    """Return `code` with its `bit` set, unless that is above the code of this `rank`."""
    return code + (1 << bit) * (
        count_at_least(codes, start, stop, code + (1 << bit), False) >= rank
    )


@kernel(inner=True)
def find_ranked(codes: np.ndarray, count: int, rank: int) -> float:
    """Return the number with this `rank` among the first `count` codes. The highest has rank 1."""
    code = 0
    for bit in range(TOP_BIT, -1, -1):
        code = refine_code(codes, 0, count, rank, code, bit)
    return decode_number(code)
