"""The share by which each statistic is lowered, where its history understates what is normal."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring.statistics import (
    CORRELATION,
    FIRST_SHAPE,
    HIGH,
    IS_LEVEL,
    LOW,
    NOISE,
    SPIKE,
    STEP,
)
from odavg_stream.scoring.window_detector import CAPACITY
from odavg_stream.series.calendar import is_weekend
from odavg_stream.series.constants import (
    BASELINE_SECONDS,
    CENTRE_VALUES,
    CLIP_SCALES,
    NONSTATIONARITY_VALUES,
    PRIOR_ALLOWANCE,
    WEEK,
    WINDOW_SIZES,
)
from odavg_stream.series.forecast_state import CONSTANT, get_min_scale
from odavg_stream.series.profiles import DAILY
from odavg_stream.series.timestamps import Record, compute_median

_MIN_COUPLED_BLOCKS = 64  # a relation that has held for fewer blocks may be a passing one


@kernel(inner=True, forceinline=True)
def _compute_burst_allowance(filters: Record, statistics: Record) -> float:
    """Return the share of a residual that a burst of noise explains, in a series that has many."""
    noise = filters.averages[NOISE]
    median = max(statistics.median[NOISE], statistics.lower_bound[NOISE])
    gate = max(statistics.gate[NOISE], median)
    if not noise > gate:
        return 0.0
    allowance = 1.0 - min(max(gate / noise, (1.05 * median / gate) ** 2), 1.0)
    size = max(abs(filters.residuals[0]), 2.0 * abs(filters.averages[STEP])) / noise
    return allowance * compute_median(0.0, 3.0 - size / CLIP_SCALES, 1.0)


@kernel(inner=True, forceinline=True)
def _compute_walk_allowance(forecast: Record, frozen_count: int) -> float:
    """Return the share of a level's residual that the series' nonstationarity explains.

    Such a series has given few independent samples of its level. And the variance of its residual
    grows in proportion to `frozen_count`, the values for which the baseline has stood still.
    """
    min_scale = get_min_scale(forecast)
    variance = max(forecast.baseline_scale, min_scale) ** 2
    anchor_variance = max(forecast.anchor_scale, min_scale) ** 2
    rate = NONSTATIONARITY_VALUES / min(max(forecast.count - frozen_count, 1), CENTRE_VALUES)
    factor = min(1.0 + rate * max(variance / anchor_variance - 1.0, 0.0), CLIP_SCALES)
    if frozen_count:
        # The anchor lags a walk, and so misses it by much more than the one-step forecast does.
        diffusion = max(anchor_variance - 2.0 * max(forecast.local_scale, min_scale) ** 2, 0.0)
        factor *= math.sqrt(1.0 + frozen_count * min(diffusion / variance, rate))
    return 1.0 - 1.0 / factor


@kernel(inner=True, forceinline=True)
def _compute_cycle_allowance(filters: Record, forecast: Record, interval: float) -> float:
    """Return the allowance for a cycle that the series has not yet shown by itself."""
    # A daily cycle is often lower on a weekend, which the first week of history cannot show.
    is_daily = forecast.long_term.weights[CONSTANT] < 0.1 and forecast.depths[DAILY] > 0
    if is_daily and forecast.count * interval < WEEK and filters.averages[STEP] < 0.0:
        share = (forecast.origin + forecast.value) / (forecast.origin + forecast.baseline)
        if is_weekend(forecast.time) and share > 1.0 - PRIOR_ALLOWANCE:
            return PRIOR_ALLOWANCE
    if forecast.inherited_count:  # a peer's cycles fit less well than a series' own will
        observed_seconds = (forecast.count - forecast.inherited_count) * interval
        return PRIOR_ALLOWANCE * (1.0 - observed_seconds / BASELINE_SECONDS)
    return 0.0


@kernel(inner=True, forceinline=True)
def _compute_range_allowance(
    filters: Record, forecast: Record, statistics: Record, s: int
) -> float:
    """Return the share of `HIGH` or `LOW` that the baseline expects, as in a trend or a workday."""
    offset = (forecast.baseline - filters.centre) * (1.0 if s == HIGH else -1.0)
    noise = CLIP_SCALES * min(forecast.local_scale, forecast.baseline_scale)
    expected = (offset + min(noise, offset)) * statistics.discount[s]
    tail = max(statistics.tail[s], statistics.lower_bound[s])
    return 1.0 - tail / expected if expected > tail else 0.0


@kernel(inner=True)
def set_allowances(series: Record) -> None:
    """Set each statistic's allowance for the present value."""
    filters, forecast, statistics = series.filters, series.forecast, series.statistics
    burst_allowance, allowances = (
        _compute_burst_allowance(filters, statistics),
        statistics.allowance,
    )
    allowance = max(
        _compute_walk_allowance(forecast, series.deviation.value_count * series.deviation.is_open),
        _compute_cycle_allowance(filters, forecast, series.interval),
        burst_allowance,
    )
    for s in range(len(IS_LEVEL)):
        peak_allowance = filters.peak_allowance if s < HIGH else np.float32(0.0)
        allowances[s] = max(np.float32(allowance), peak_allowance) if IS_LEVEL[s] else 0
    s = HIGH if forecast.value > filters.centre else LOW
    allowances[s] = max(allowance, _compute_range_allowance(filters, forecast, statistics, s))
    allowances[SPIKE] = burst_allowance
    is_proven = statistics.valid_count[CORRELATION] >= _MIN_COUPLED_BLOCKS
    allowances[CORRELATION] = allowance if is_proven else 1.0
    # Windows hold raw values, so they are as unusual as a scheduled peak or dip makes them.
    allowance = max(allowance, 1.0 - min(statistics.discount[HIGH], statistics.discount[LOW]))
    for w in range(len(WINDOW_SIZES)):  # a new detector has seen few of the normal shapes
        age = filters.detectors[w].window_count / CAPACITY
        allowances[FIRST_SHAPE + w] = max(allowance, 1.0 - age)
