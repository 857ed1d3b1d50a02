"""Periods of any length, found in the recent values at three resolutions."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import MAX_PERIOD_MISMATCH
from odavg_stream.series.timestamps import Record, compute_median

SAMPLE_COUNT = 256
_INDEX_MASK = SAMPLE_COUNT - 1
_MAX_LAG = SAMPLE_COUNT // 3 - 1  # three periods must fit
STRIDES = np.array([1, 6, 36])  # values per sample, for periods of up to about 3,000 values

PERIOD = np.dtype(
    [
        ("lag", np.float64),  # the period in samples, or 0 while none has been found
        ("count", np.int64),  # samples so far
        ("sum", np.float64),  # of the values of the sample in progress
        ("value_count", np.int64),
        ("samples", np.float32, SAMPLE_COUNT),  # a ring buffer
    ],
    align=True,
)


@kernel(inner=True, forceinline=True, fastmath=True)
def _measure_mismatch(samples: np.ndarray, count: int, lag: int) -> float:
    total = np.float32(0.0)
    for i in range(count - lag):
        total += abs(samples[np.uint32(i + lag)] - samples[np.uint32(i)])
    return float(total) / (count - lag)


@kernel(inner=True)
def _find_lag(period: Record) -> None:
    """Set `lag` to the deepest dip of the mean absolute difference, preferring short lags."""
    count = min(period.count, SAMPLE_COUNT)
    best, total, before, middle, known_lag = MAX_PERIOD_MISMATCH, 0.0, 0.0, 0.0, period.lag
    for lag in range(1, min(count // 3, _MAX_LAG) + 1):
        after = _measure_mismatch(period.samples, count, lag)
        tip = max(middle - abs(before - after) / 2, middle / 2)  # of a V, maybe between two lags
        if middle < before and middle <= after and tip * (lag - 1) < best * total:
            period.lag = lag - 1 + (before - after) / (2.0 * (max(before, after) - middle))
            best = 0.7 * tip * (lag - 1) / total
        total, before, middle = total + after, middle, after
    if abs(period.lag - known_lag) < 0.5:  # one disturbed period must not blur a known lag
        period.lag = known_lag + (period.lag - known_lag) * best


@kernel(inner=True, forceinline=True)
def _read_sample(period: Record, position: float) -> float:
    index = math.floor(position)
    sample, following = period.samples[index & _INDEX_MASK], period.samples[index + 1 & _INDEX_MASK]
    return sample + (position - index) * (np.float64(following) - sample)


@kernel(inner=True, forceinline=True)
def predict_period(period: Record, stride: int) -> float:
    """Return the median of the next value's counterparts in the last three periods, or NaN."""
    if not period.lag:
        return math.nan
    position = period.count + (period.value_count + 0.5) * (1.0 / stride) - 0.5
    return compute_median(
        _read_sample(period, position - period.lag),
        _read_sample(period, position - 2 * period.lag),
        _read_sample(period, position - 3 * period.lag),
    )


@kernel(inner=True)
def _read_step(period: Record, lag: float, min_step: float) -> tuple[float, float]:
    """Return the levels on either side of a step about `lag` samples ago, or an empty range."""
    index, samples = round(period.count - lag), period.samples
    before, after = samples[index - 2 & _INDEX_MASK], samples[index + 2 & _INDEX_MASK]
    slope = max(
        abs(before - samples[index - 3 & _INDEX_MASK]),
        abs(after - samples[index + 3 & _INDEX_MASK]),
    )
    if abs(after - before) < min_step + 8.0 * slope:
        return math.inf, -math.inf
    return min(before, after) - 2.0 * slope, max(before, after) + 2.0 * slope


@kernel(inner=True, forceinline=True)
def find_step(period: Record, min_step: float) -> tuple[float, float]:
    """Return the range of a step that two of the last three periods had here. It may be empty.

    A sample is the mean of several values, so it does not show at which of them the step is.
    """
    low_1, high_1 = _read_step(period, period.lag, min_step)
    low_2, high_2 = _read_step(period, 2 * period.lag, min_step)
    if low_1 > high_1 and low_2 > high_2:
        return low_1, high_1
    low_3, high_3 = _read_step(period, 3 * period.lag, min_step)
    return compute_median(low_1, low_2, low_3), compute_median(high_1, high_2, high_3)


@kernel(inner=True, forceinline=True)
def learn_period(period: Record, stride: int, value: float, is_frozen: bool) -> None:
    """Add a value. Search for the period whenever the buffer is in order, unless frozen."""
    period.sum, period.value_count = period.sum + value, period.value_count + 1
    if period.value_count >= stride:
        period.samples[period.count & _INDEX_MASK] = period.sum / stride
        period.count, period.sum, period.value_count = period.count + 1, 0.0, 0
        is_due = not period.count & (_INDEX_MASK if period.count > SAMPLE_COUNT else 31)
        if is_due and not (is_frozen and period.lag):
            _find_lag(period)
