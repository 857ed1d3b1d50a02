"""A series' deviation from its baseline, which either ends or becomes the new baseline."""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring.history import MIN_BLOCKS, release_blocks
from odavg_stream.scoring.quantiles import MISSING
from odavg_stream.scoring.statistics import (
    HIGH,
    LAGS,
    LEVEL_BOUNDS,
    LOCAL_LEVEL,
    LOCAL_SPIKE,
    LOW,
    NOISE,
    SPIKE,
    STEP,
    reset_averages,
    scale_blocks,
)
from odavg_stream.series.constants import (
    ADAPT_SECONDS,
    CLIP_SCALES,
    DOMINANCE,
    MIN_RUN,
    MINUTE,
    REMNANT_SHARE,
    STEADY_VALUES,
    STEP_SCALES,
    SUSTAIN_SHARE,
    WEEK,
)
from odavg_stream.series.forecast import find_return, get_period, rescale_forecast, reset_one_step
from odavg_stream.series.forecast_state import get_min_scale
from odavg_stream.series.timestamps import Record

NO_INCIDENT: Any = np.int64(0)
_MAX_GAIN = 100.0  # a change by a factor must be one that can be undone

DEVIATION = np.dtype(
    [
        ("is_open", np.bool_),
        ("incident", np.int64),  # the number of its incident, counted from 1, or `NO_INCIDENT`
        ("adapted_incident", np.int64),  # the incident whose deviation has just become normal
        ("start", np.float64),  # on the clock's `elapsed`
        ("value_count", np.int64),
        ("steady_count", np.int64),  # values since the last step
        ("sum_count", np.int64),  # values since the last step or return
        ("quiet_count", np.int64),  # consecutive values that were normal
        ("peak", np.float64),  # of the average residual
        # Sums over those, of the residual r and the baseline b: r, r * b, b * b, |r|.
        ("sums", np.float64, 4),
        # The last change that became normal, which can be undone. A gain of 0 means none.
        ("gain", np.float64),
        ("shift", np.float64),
        ("changed_at", np.float64),
        ("is_confirmed", np.bool_),  # whether an operator has called its incident real
        ("must_undo", np.bool_),  # whether one has done so after it became normal
        ("is_paused", np.bool_),  # whether that change was to stand still, and it still does
    ],
    align=True,
)


@kernel(inner=True)
def open_deviation(series: Record, clock: Record) -> None:
    """Freeze the baseline and the history, from the present value on."""
    deviation = series.deviation
    deviation.is_open, deviation.start, deviation.peak = True, clock.elapsed, 0.0
    deviation.value_count = deviation.steady_count = deviation.sum_count = deviation.quiet_count = 0


@kernel(inner=True, forceinline=True)
def get_adapt_seconds(series: Record) -> float:
    """Return how long the open deviation must last to become normal."""
    if series.deviation.is_confirmed:
        return math.inf
    return series.adapt_seconds if series.deviation.incident else ADAPT_SECONDS


@kernel(inner=True, forceinline=True)
def is_held(series: Record) -> bool:
    """Return whether a deviation may last so long that no cycle or history can learn it."""
    return series.deviation.is_open and get_adapt_seconds(series) > ADAPT_SECONDS


@kernel(inner=True)
def mask_lagging(series: Record) -> None:
    """Mask the statistics that still reflect earlier values."""
    for s in range(len(LAGS)):
        series.statistics.mask_count[s] = LAGS[s]


@kernel(inner=True)
def _move_baseline(series: Record, gain: float, shift: float, kept: tuple[float, float]) -> None:
    rescale_forecast(series.forecast, gain, shift, kept)
    series.filters.centre *= gain
    reset_averages(series.filters, 0.0)
    mask_lagging(series)


@kernel(inner=True)
def _adapt_baseline(series: Record, clock: Record) -> None:
    """Make the deviation normal, as a shift or as a factor, whichever fits it better."""
    deviation, sums = series.deviation, series.deviation.sums
    count, was_learned = max(deviation.sum_count, 1), not is_held(series)
    gain, shift, factor = 1.0, sums[0] / count, 1.0 + sums[1] / sums[2]
    if (factor - 1.0) * sums[1] > 1.001 * shift * sums[0] and -0.01 < factor < _MAX_GAIN:
        gain, shift = max(factor, 1.0 / _MAX_GAIN), 0.0
    if sums[3] / count >= REMNANT_SHARE * deviation.peak:
        deviation.adapted_incident = deviation.incident
    deviation.incident, deviation.changed_at = NO_INCIDENT, deviation.start
    deviation.is_paused = 2 * series.forecast.repeat_count > deviation.value_count
    deviation.gain, deviation.shift = gain * (not deviation.is_paused), shift
    if not deviation.is_paused:  # no shift or factor turns a cycle into a constant
        seconds = (clock.elapsed - deviation.start) * was_learned
        _move_baseline(series, gain, shift, (seconds, seconds))


@kernel(inner=True)
def _accept_level(series: Record, level: float) -> None:
    """Go on from the present `level` and noise, after a deviation that has become normal."""
    forecast, high, low = (
        series.forecast,
        series.statistics.blocks[HIGH],
        series.statistics.blocks[LOW],
    )
    reset_one_step(forecast, level)
    reset_averages(series.filters, forecast.last_residual)
    was_constant = CLIP_SCALES**2 * forecast.baseline_scale < forecast.local_scale
    if series.history.pending_count < MIN_BLOCKS // 4:  # too few to show the new noise
        scale_blocks(series.statistics, forecast.local_scale / forecast.baseline_scale)
    forecast.anchor = forecast.last_residual
    forecast.anchor_scale = max(forecast.anchor_scale, forecast.local_scale)
    forecast.baseline_scale = max(forecast.baseline_scale, forecast.local_scale)
    for i in range(series.history.pending_count):  # the values were on one side of the old centre
        high[i] = low[i] = max(high[i], low[i])
    # These blocks are then the only useful history, so they must not hold the step itself.
    for s in range(len(LEVEL_BOUNDS) if was_constant else 0):
        blocks, bounds = series.statistics.blocks[s], series.statistics.blocks[LEVEL_BOUNDS[s]]
        for i in range(series.history.pending_count):
            is_onset = i >= series.history.pending_count - 2
            blocks[i] = MISSING if is_onset else min(blocks[i], bounds[i])


@kernel(inner=True, forceinline=True)
def _is_undone(series: Record, clock: Record) -> bool:
    """Return whether the values are back at the baseline from before the last lasting change."""
    deviation, forecast = series.deviation, series.forecast
    max_age = max(WEEK, STEADY_VALUES * series.interval)
    if not deviation.gain or clock.elapsed - deviation.changed_at > max_age:
        return False
    expected, residual = forecast.origin + forecast.baseline, forecast.value - forecast.baseline
    distance = (expected - deviation.shift) / deviation.gain - expected
    scale = max(forecast.baseline_scale * min(deviation.gain, 1.0), get_min_scale(forecast))
    if abs(residual) > STEP_SCALES * scale and DOMINANCE * abs(residual - distance) < abs(residual):
        return True
    average = (series.filters.averages[STEP] + residual) / 2
    return abs(distance) > DOMINANCE * scale and abs(average - distance) < abs(distance) / 3


@kernel(inner=True)
def check_baseline(series: Record, clock: Record) -> bool:
    """Move the baseline if the present value shows it to be outdated.

    Return False if the value is not to be scored, because the series is paused.
    """
    deviation, forecast, statistics = series.deviation, series.forecast, series.statistics
    residual = forecast.value - forecast.baseline
    max_error = (
        2.0
        * max(statistics.tail[SPIKE], statistics.lower_bound[SPIKE])
        / statistics.discount[SPIKE]
    )
    if deviation.is_paused and forecast.repeat_count:
        return False
    if deviation.is_paused:
        deviation.is_paused, deviation.changed_at = False, clock.elapsed
        if abs(residual) > max(max_error, STEP_SCALES * forecast.baseline_scale):
            deviation.gain, deviation.shift = 1.0, forecast.last_value - forecast.baseline
        _move_baseline(series, 1.0, deviation.shift * deviation.gain, (0.0, 0.0))
    elif deviation.must_undo and deviation.gain:
        gain, deviation.gain = 1.0 / deviation.gain, 0.0
        deviation.must_undo, deviation.is_confirmed = False, True
        _move_baseline(series, gain, -gain * deviation.shift, (0.0, 0.0))
    elif _is_undone(series, clock):
        gain, deviation.gain = 1.0 / deviation.gain, 0.0
        # The longer cycles keep the change as it was seen, since it may have been a weekend.
        kept = 0.0, clock.elapsed - deviation.changed_at
        _move_baseline(series, gain, -gain * deviation.shift, kept)
    elif deviation.is_open:
        local_tail = max(statistics.tail[LOCAL_SPIKE], CLIP_SCALES)
        max_error = max(max_error, 2.0 * local_tail * forecast.local_scale)
        is_step = abs(forecast.value - forecast.one_step) > max_error
        average = series.filters.averages[STEP]
        is_reversed = residual * average < -average * average / 2
        is_outward = abs(residual) > 1.3 * deviation.peak or is_reversed
        is_steady = deviation.steady_count >= STEADY_VALUES and get_adapt_seconds(series) < math.inf
        if is_step and is_outward and is_steady:
            _adapt_baseline(series, clock)
            deviation.is_paused = False
            open_deviation(series, clock)
        elif is_step:
            deviation.steady_count = deviation.sum_count = 0
        last = series.filters.residuals[0]
        normal = find_return(forecast, last if abs(last) > abs(average) else average)
        if normal == normal:
            reset_one_step(forecast, forecast.baseline + normal)
            mask_lagging(series)
            noise = forecast.local_scale * (1.0 if deviation.value_count < MIN_RUN else 2.0)
            if abs(last) > CLIP_SCALES * noise:  # it was not just noise
                deviation.sum_count = 0
            if abs(average) > noise:  # a level has returned, and its noise went with it
                averages = series.filters.averages
                averages[NOISE] = min(averages[NOISE], statistics.gate[NOISE])
    return True


@kernel(inner=True)
def update_deviation(
    series: Record, clock: Record, alert_severity: float, quiet_count: int
) -> None:
    """Count a scored value of an open deviation, and end that if it is over or has lasted."""
    deviation, forecast, sums = series.deviation, series.forecast, series.deviation.sums
    expected, residual = forecast.origin + forecast.baseline, forecast.value - forecast.baseline
    for i, term in enumerate((residual, residual * expected, expected * expected, abs(residual))):
        sums[i] = sums[i] * (deviation.sum_count > 0) + term
    deviation.value_count += 1
    deviation.steady_count += 1
    deviation.sum_count += 1
    deviation.peak = max(deviation.peak, abs(series.filters.averages[STEP]))
    is_deviating = (
        series.evidence > SUSTAIN_SHARE * alert_severity or series.severity > alert_severity
    )
    # These two count for little in the model, but are rarely past their tails without a cause.
    statistics = series.statistics
    for s in (NOISE, LOCAL_LEVEL):
        typical = max(statistics.gate[s], statistics.tail[s], statistics.lower_bound[s])
        is_deviating |= statistics.value[s] * statistics.discount[s] > 1.2 * typical
    is_deviating |= forecast.phase_seconds > 0.0
    deviation.quiet_count = 0 if is_deviating else deviation.quiet_count + 1
    seconds = clock.elapsed - deviation.start
    if seconds < 1.0:  # the time stands still
        seconds = deviation.value_count * MINUTE / MIN_RUN
    adapt_seconds = get_adapt_seconds(series)
    has_lasted = seconds >= adapt_seconds and deviation.value_count >= MIN_RUN
    # A wave that has stopped agrees with its baseline twice in each period.
    lasted_count = deviation.value_count - deviation.quiet_count
    quiet_count = max(quiet_count, int(min(get_period(forecast) / 4, lasted_count)))
    if deviation.quiet_count >= quiet_count:
        deviation.incident = NO_INCIDENT
        for s in range(len(LAGS)):
            series.statistics.mask_count[s] = max(series.statistics.mask_count[s], LAGS[s] > 0)
    elif has_lasted and (deviation.sum_count >= MIN_RUN or seconds >= 1.1 * adapt_seconds):
        level = forecast.origin + forecast.one_step
        _adapt_baseline(series, clock)
        _accept_level(series, level - forecast.origin)
    else:
        return
    deviation.is_open = deviation.is_confirmed = False
    is_normal = deviation.quiet_count < quiet_count and not deviation.is_paused
    release_blocks(series.history, series.statistics, is_normal)
