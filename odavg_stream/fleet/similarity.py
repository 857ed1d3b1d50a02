"""Kernels that decide whether two keys' recent samples are alike."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import PEER_LEVEL_SHARE, PEER_MIN_SHARE

RING_SIZE = 16  # rounds by which keys are compared; they are clustered after each half


@kernel(inner=True)
def is_tracking(error: float, noise: float, size: float, variation: float) -> bool:
    """Return whether two series' `error` is explained by noise, or is small beside the series."""
    return error <= 1.5 * noise + PEER_MIN_SHARE / 3 * size + variation / 5


@kernel(inner=True)
def _compare_rings(first: np.ndarray, other: np.ndarray, last: int) -> int:
    """Return 1 if two series' recent samples are alike, -1 if not, and 0 if they are too few."""
    count, first_sum, other_sum, size = 0, 0.0, 0.0, 1e-300
    first_steps = other_steps = joint_steps = first_last = other_last = 0.0
    for age in range(RING_SIZE):
        a, b = (
            np.float64(first[(last - age) % RING_SIZE]),
            np.float64(other[(last - age) % RING_SIZE]),
        )
        if a == a and b == b:
            if count:
                first_steps, other_steps = (
                    first_steps + abs(a - first_last),
                    other_steps + abs(b - other_last),
                )
                joint_steps += abs(a - first_last - b + other_last)
            count, first_sum, other_sum, size = (
                count + 1,
                first_sum + a,
                other_sum + b,
                size + abs(b),
            )
            first_last, other_last = a, b
    if count < RING_SIZE // 2:
        return 0
    share, error, variation = min(max((first_sum - other_sum) / size, -1.0), 2.0), 0.0, 0.0
    for i in range(RING_SIZE):
        if first[i] == first[i] and other[i] == other[i]:
            error += abs(first[i] - other[i] - share * abs(other[i]))
            variation += abs(other[i] - other_sum / count)
    noise = min(joint_steps, 2.0 * min(first_steps, other_steps))
    is_covarying = variation > 2.0 * noise and error < variation / 3
    max_difference = PEER_LEVEL_SHARE * (1 + is_covarying) * max(size, abs(first_sum)) + noise
    is_close = is_tracking(error, noise, size, variation)
    return 1 if is_close and abs(first_sum - other_sum) <= max_difference else -1


@kernel(inner=True)
def compare_keys(tracks: np.ndarray, first: int, other: int, last: int) -> int:
    """Return a positive number if over two thirds of two keys' features are alike, 0 if unknown."""
    total = 0
    for f in range(tracks.shape[1]):
        result = _compare_rings(tracks[first, f].recent[:], tracks[other, f].recent[:], last)
        total += 5 * result if result < 0 else 2 * result
    return total


@kernel
def compute_level(values: np.ndarray) -> float:
    """Return one number for a sample, which is similar for samples that are alike."""
    level = 0.0
    for value in values:
        level += math.asinh(value) if value == value else 0.0
    return level
