"""Window descriptors: eight numbers for the shape of a run of values."""

import math

import numpy as np

from odavg_stream.core.jit import kernel

DESCRIPTORS = ("mean", "std", "min", "max", "mean_step", "max_step", "mean_curvature", "trend")


@kernel(inner=True, fastmath=True)
def describe_window(values: np.ndarray, descriptors: np.ndarray) -> None:
    """Write the `DESCRIPTORS` of consecutive `values` to `descriptors`.

    Steps are absolute differences, curvatures are absolute second differences, and the trend is
    the mean of the second half less that of the first.
    """
    size, first = len(values), values[0]
    half = size // 2
    total = squares = steps = max_step = curvatures = trend = 0.0
    lowest = highest = previous = first
    previous_step = values[min(1, size - 1)] - first
    for i in range(1, size):
        value = values[i]
        step, offset = value - previous, value - first
        total += offset
        squares += offset * offset
        trend += offset * ((i >= size - half) - (i < half))
        lowest, highest = min(lowest, value), max(highest, value)
        steps, max_step = steps + abs(step), max(max_step, abs(step))
        curvatures += abs(step - previous_step)
        previous, previous_step = value, step
    descriptors[0] = first + total / size
    descriptors[1] = math.sqrt(max(squares / size - (total / size) ** 2, 0.0))
    descriptors[2], descriptors[3] = lowest, highest
    descriptors[4], descriptors[5] = steps / max(size - 1, 1), max_step
    descriptors[6], descriptors[7] = curvatures / max(size - 2, 1), trend / max(half, 1)
