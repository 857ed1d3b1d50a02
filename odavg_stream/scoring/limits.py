"""A series' fixed limits: whether its value is past one, and whether its trend will cross one."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import DAY
from odavg_stream.series.timestamps import Record

_BUCKET_COUNT, _BUCKETS_PER_HORIZON, _MIN_BUCKETS = 32, 16, 8
_MAX_SCATTER = 0.2  # of the bucket means about their trend line, as a share of its rise
_NOISE_RATE = 0.1  # of the moving average of the steps between values
_MAX_MARGIN = 0.02  # of a limit: how far within it a noisy value must be to end an incident
_DAY_COUNT = 9  # of extremes, so that a Monday is compared with the last one

LIMITS = np.dtype(
    [
        ("bounds", np.float64, 2),  # minus `min_value`, and `max_value`; infinite if not set
        ("value", np.float64),  # the last one, as it was given
        ("noise", np.float64),  # the mean size of a step
        ("limit", np.float64),  # the one that it has crossed, or is heading for
        ("is_crossed", np.bool_),
        ("is_forecast", np.bool_),
        ("quiet_count", np.int64),  # consecutive values that were clear of the limits
        ("crossing", np.float64),  # when the trend meets `limit`, on the clock's `elapsed`
        # The bucket in progress, and the means of the last ones, newest first.
        ("sum", np.float64),
        ("time_sum", np.float64),
        ("value_count", np.int64),
        ("bucket", np.int64),
        ("bucket_count", np.int64),
        ("times", np.float32, _BUCKET_COUNT),
        ("means", np.float32, _BUCKET_COUNT),
        ("day", np.int64),
        ("extremes", np.float32, (2, _DAY_COUNT)),  # of the means, by side and day, newest first
    ],
    align=True,
)


@kernel(inner=True)
def _fit_line(limits: Record, start: int, stop: int) -> tuple[float, float, float]:
    """Return the slope of some buckets, the line's value at the newest, and the RMS error."""
    count, t_sum, x_sum, tt, tx, xx = stop - start, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(start, stop):
        t = np.float64(limits.times[i]) - limits.times[0]
        x = np.float64(limits.means[i]) - limits.means[0]
        t_sum, x_sum, tt, tx, xx = t_sum + t, x_sum + x, tt + t * t, tx + t * x, xx + x * x
    covariance = tx - t_sum * x_sum / count
    slope = covariance / max(tt - t_sum * t_sum / count, 1e-9)
    error = math.sqrt(max(xx - x_sum * x_sum / count - slope * covariance, 0.0) / count)
    return slope, limits.means[0] + (x_sum - slope * t_sum) / count, error


@kernel(inner=True)
def _predict_crossing(limits: Record, horizon: float) -> None:
    """Set `crossing` and `limit` from the straightest of the trends over several spans."""
    limits.crossing, count, best = math.inf, np.int64(_MIN_BUCKETS), _MAX_SCATTER
    while count <= limits.bucket_count:
        slope, level, error = _fit_line(limits, np.int64(0), count)
        side, sign = int(slope > 0.0), math.copysign(1.0, slope)
        span = np.float64(limits.times[0]) - limits.times[count - 1]
        # A step is no trend, so each half must rise by itself.
        newer, older = _fit_line(limits, np.int64(0), count // 2)[0], _fit_line(limits, count // 2, count)[0]
        is_steady = min(newer / slope, older / slope) > 0.25
        # A short rise may be the daily cycle, unless much of it is past the last days' peak.
        peak = -math.inf
        for day in range(1, _DAY_COUNT):
            peak = max(peak, limits.extremes[side, day])
        is_past_peak = sign * limits.means[0] - peak > abs(slope * span) / 2
        is_new = span > 1.5 * DAY or (is_past_peak if limits.day else span > horizon)
        scatter = error / abs(slope * span)
        if is_steady and is_new and scatter < best and limits.bounds[side] < math.inf:
            best, limits.limit = scatter, sign * limits.bounds[side]
            limits.crossing = limits.times[0] + (limits.limit - level) / slope
        count *= 2


@kernel(inner=True)
def _finish_bucket(limits: Record, elapsed: float) -> None:
    for i in range(_BUCKET_COUNT - 1, 0, -1):
        limits.times[i], limits.means[i] = limits.times[i - 1], limits.means[i - 1]
    limits.times[0] = limits.time_sum / limits.value_count
    mean = limits.means[0] = limits.sum / limits.value_count
    limits.sum, limits.time_sum, limits.value_count = 0.0, 0.0, 0
    day = math.floor(elapsed / DAY) if limits.bucket_count else 0
    for side in range(2):
        extremes, signed = limits.extremes[side], mean if side else -mean
        if day != limits.day or not limits.bucket_count:
            for i in range(_DAY_COUNT - 1, 0, -1):
                extremes[i] = extremes[i - 1] if limits.bucket_count else signed
            extremes[0] = signed
        extremes[0] = max(extremes[0], signed)
    limits.day, limits.bucket_count = day, min(limits.bucket_count + 1, _BUCKET_COUNT)


@kernel(inner=True)
def check_limits(
    limits: Record, value: float, elapsed: float, horizon: float, quiet_count: int
) -> None:
    """Update `is_crossed` and `is_forecast`. A `horizon` of 0 seconds turns forecasts off."""
    limits.noise += _NOISE_RATE * (min(abs(value - limits.value), 1e300) - limits.noise)
    limits.value, side = value, int(value > limits.bounds[1])
    margin = min(limits.noise, _MAX_MARGIN * abs(limits.limit))
    is_clear = value + margin <= limits.bounds[1] and margin - value <= limits.bounds[0]
    limits.quiet_count = limits.quiet_count + 1 if is_clear else 0
    if side or -value > limits.bounds[0]:
        limits.limit = limits.bounds[1] if side else -limits.bounds[0]
        limits.is_crossed = True
    limits.is_crossed &= limits.quiet_count < quiet_count
    if not horizon or min(limits.bounds[0], limits.bounds[1]) == math.inf:
        limits.is_forecast = False
        return
    bucket = math.floor(elapsed * _BUCKETS_PER_HORIZON / horizon)
    if bucket != limits.bucket and limits.value_count:
        _finish_bucket(limits, elapsed)
        if not limits.is_crossed:  # a forecast stays open for as long as the limit is crossed
            _predict_crossing(limits, horizon)
            is_near = limits.crossing - elapsed <= horizon * (2 if limits.is_forecast else 1)
            is_stalled = limits.is_forecast and limits.crossing == math.inf
            # A trend that has only become irregular is still open while it goes on.
            limits.is_forecast = is_near or (is_stalled and _is_approaching(limits))
    limits.bucket, limits.value_count = bucket, limits.value_count + 1
    limits.sum += min(max(value, -1e30), 1e30)
    limits.time_sum += elapsed


@kernel(inner=True, forceinline=True)
def _is_approaching(limits: Record) -> bool:
    earlier = limits.means[min(_BUCKETS_PER_HORIZON, limits.bucket_count - 1)]
    return abs(limits.limit - limits.means[0]) < 0.75 * abs(limits.limit - earlier)
