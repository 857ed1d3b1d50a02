"""The expected value of one series.

The baseline says what is normal. It blends a constant, three calendar profiles and three detected
periods by their errors, and stands still during a deviation. The one-step forecast says what comes
next. It blends moving averages of the values and of the baseline's residuals.
"""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series import periods, profiles
from odavg_stream.series.constants import (
    BASELINE_RATE,
    BASELINE_SECONDS,
    CLIP_SCALES,
    DOMINANCE,
    HOUR,
    SCALE_RATE,
    SEED_VALUES,
    SHORT_TERM_RATES,
    STEP_SCALES,
    WEEK,
)
from odavg_stream.series.daylight import follow_phase
from odavg_stream.series.forecast_state import (
    CONSTANT,
    FIRST_PERIOD,
    FIRST_PROFILE,
    MAX_VALUE,
    MEMBER_COUNT,
    USED_MEMBERS,
    clip_value,
    get_min_scale,
    read_base,
)
from odavg_stream.series.periods import STRIDES
from odavg_stream.series.profiles import CYCLE_COUNT, CYCLE_SECONDS, DAILY, MONTHLY, WEEKLY
from odavg_stream.series.timestamps import IN_ORDER, Record, compute_median

# The one-step members: averages of the residual, averages of the value, and a straight line.
_RATES = np.array([*SHORT_TERM_RATES, *SHORT_TERM_RATES[:-1], 1.0])
_FIRST_RAW, _LINE = len(SHORT_TERM_RATES), MEMBER_COUNT - 1


@kernel(inner=True, forceinline=True)
def get_period(forecast: Record) -> float:
    """Return the detected period, in values, that most of the baseline follows, or 0."""
    period = 0.0
    for level in range(len(STRIDES)):
        if forecast.long_term.weights[FIRST_PERIOD + level] > 0.5:
            period = forecast.periods[level].lag * STRIDES[level]
    return period


@kernel(inner=True, forceinline=True)
def _update_resolution(forecast: Record, value: float) -> None:
    """Count repeats and track the smallest step. Until there is one, integers step by 1."""
    step = abs(value - forecast.origin - forecast.value)
    rounding = max(1e-12 * abs(value), 1.0 / MAX_VALUE)
    if forecast.is_resolution_fixed:
        forecast.repeat_count = 0
    elif not forecast.count:
        forecast.resolution = 1.0 if value == math.floor(value) else rounding
    elif step <= rounding:
        forecast.repeat_count += 1
    else:
        # One step does not show the resolution of a fraction, which is taken to be finer until two.
        if forecast.step_count < 2 and forecast.resolution != 1.0:
            first_step = forecast.resolution * STEP_SCALES
            forecast.resolution = first_step if forecast.step_count else step / STEP_SCALES
        forecast.resolution = min(forecast.resolution, step)
        forecast.repeat_count, forecast.step_count = 0, forecast.step_count + 1


@kernel(inner=True)
def _add_seed(forecast: Record, value: float) -> None:
    """Take one of the first values, whose median and quartiles give the first level and scale."""
    seeds, i = forecast.seed_values, forecast.count
    _update_resolution(forecast, value)
    while i and seeds[i - 1] > value:
        seeds[i], i = seeds[i - 1], i - 1
    seeds[i], forecast.count = value, forecast.count + 1
    middle, quarter = forecast.count // 2, forecast.count // 4
    forecast.origin = seeds[middle]
    forecast.value = forecast.last_value = value - forecast.origin
    lower, upper = (
        seeds[middle] - seeds[quarter],
        seeds[-1 - quarter + forecast.count - SEED_VALUES],
    )
    forecast.baseline_scale = forecast.local_scale = forecast.anchor_scale = min(
        lower, upper - seeds[middle]
    )


@kernel(inner=True)
def _update_weights(blend: Record, member_count: int) -> None:
    """Weight each member by the eighth power of the lowest mean squared error over its own."""
    lowest, total = math.inf, 0.0
    for k in range(member_count):
        lowest = min(lowest, blend.errors[k])
    for k in range(member_count):
        blend.weights[k] = (lowest / blend.errors[k] if blend.errors[k] > lowest else 1.0) ** 8
        total += blend.weights[k]
    for k in range(member_count):
        blend.weights[k] /= total


@kernel(inner=True, forceinline=True, fastmath={"reassoc", "contract"})
def _blend_predictions(blend: Record) -> float:
    total = 0.0
    for k in range(MEMBER_COUNT):
        total += blend.weights[k] * blend.predictions[k]
    return total


@kernel(inner=True, forceinline=True)
def predict_one_step(forecast: Record) -> None:
    """Set `one_step` from the baseline and the moving averages."""
    blend = forecast.short_term
    for k in range(MEMBER_COUNT):
        blend.predictions[k] = blend.offsets[k] + (forecast.baseline if k < _FIRST_RAW else 0.0)
    forecast.one_step = _blend_predictions(blend)


@kernel(inner=True)
def reset_one_step(forecast: Record, value: float) -> None:
    """Move the moving averages to `value`, when what they have followed is out of date."""
    for k in range(MEMBER_COUNT):
        forecast.short_term.offsets[k] = value - (forecast.baseline if k < _FIRST_RAW else 0.0)
    forecast.last_value, forecast.last_residual = value, value - forecast.baseline
    predict_one_step(forecast)


@kernel(inner=True, forceinline=True)
def find_return(forecast: Record, earlier_residual: float) -> float:
    """Return the normal residual that the present value has stepped back to, or NaN.

    That is 0 or `anchor`, and the step is from `earlier_residual`.
    """
    residual = forecast.value - forecast.baseline
    normal = forecast.anchor if abs(residual - forecast.anchor) < abs(residual) else 0.0
    step = STEP_SCALES * max(forecast.anchor_scale, get_min_scale(forecast) / 2)
    is_step = abs(earlier_residual - residual) > step
    is_back = DOMINANCE * abs(residual - normal) < abs(earlier_residual - normal)
    return normal if is_step and is_back else math.nan


@kernel(inner=True)
def predict_value(
    forecast: Record, value: float, clock: Record, zone: Record, interval: float
) -> bool:
    """Set the forecasts for `value`. Return False if it was one of the first, which have none."""
    value, blend = clip_value(value, MAX_VALUE), forecast.long_term
    if forecast.count < SEED_VALUES:
        _add_seed(forecast, value)
        return False
    _update_resolution(forecast, value)
    value = forecast.value = value - forecast.origin
    forecast.time = clock.previous + forecast.time_shift
    missed_count = round(clip_value((clock.previous - forecast.last_time) / interval, 1e6)) - 1
    forecast.last_time = clock.previous - interval  # until this value is learned
    fallback = blend.predictions[CONSTANT] = blend.offsets[CONSTANT]
    forecast.is_beside_step = False
    for cycle in range(CYCLE_COUNT):
        k, base, depth = FIRST_PROFILE + cycle, math.nan, 0
        if profiles.is_resolved(cycle, interval):
            base, depth, is_step = read_base(forecast, cycle, forecast.time, interval)
            forecast.is_beside_step |= is_step and blend.weights[k] > 0.1
        forecast.depths[cycle] = depth
        forecast.bases[k], prediction = base if depth else math.nan, base + blend.offsets[k]
        # One cycle is no pattern yet, so the value may follow it or the shorter cycle.
        if depth > 1 or (depth and abs(value - prediction) < abs(value - fallback)):
            fallback = prediction
        blend.predictions[k] = (
            fallback if depth or cycle != MONTHLY else blend.predictions[CONSTANT]
        )
    for level in range(len(STRIDES)):
        k, period = FIRST_PERIOD + level, forecast.periods[level]
        for _ in range(missed_count if period.lag and missed_count < 1024 else 0):
            stride = STRIDES[level]
            periods.learn_period(period, stride, periods.predict_period(period, stride), True)
        base = periods.predict_period(period, STRIDES[level])
        is_blurred = STRIDES[level] > 1 and period.lag > 3.0
        if is_blurred and blend.weights[k] > 0.25:
            min_step = STEP_SCALES * max(forecast.local_scale, get_min_scale(forecast))
            low, high = periods.find_step(period, min_step)
            if low < high:
                base = compute_median(low, high, value - blend.offsets[k])
                forecast.is_beside_step = True
        forecast.bases[k] = base
        blend.predictions[k] = (
            base + blend.offsets[k] if base == base else blend.predictions[CONSTANT]
        )
    if forecast.count < 64 or not forecast.count % 8:
        _update_weights(blend, USED_MEMBERS)
        _update_weights(forecast.short_term, MEMBER_COUNT)
    last_baseline, forecast.baseline = forecast.baseline, _blend_predictions(blend)
    calendar_weight = blend.weights[FIRST_PROFILE + DAILY] + blend.weights[FIRST_PROFILE + WEEKLY]
    if calendar_weight > 0.5 and interval <= HOUR and clock.status == IN_ORDER:
        follow_phase(forecast, zone, interval)
    else:
        forecast.phase_seconds = 0.0
    predict_one_step(forecast)
    last, missed = forecast.last_residual, forecast.one_step - forecast.baseline
    normal = find_return(forecast, last if abs(last) > abs(missed) else missed)
    scale = max(forecast.local_scale, get_min_scale(forecast))
    change = forecast.baseline - last_baseline
    jump, forecast.last_change = min(abs(change), abs(change - forecast.last_change)), change
    if jump > STEP_SCALES * max(scale, forecast.baseline_scale):
        # The averages are from before a step that was expected, and may no longer apply.
        normal = compute_median(0.0, missed, value - forecast.baseline)
    elif jump > max(CLIP_SCALES * scale, 2.0 * abs(value - forecast.last_value)):
        # A jump that is within the baseline's own error need not come.
        normal = compute_median(forecast.last_value, forecast.one_step, value) - forecast.baseline
    if normal == normal:
        reset_one_step(forecast, forecast.baseline + normal)
    return True


@kernel(inner=True)
def _learn_one_step(forecast: Record, warm_up_rate: float) -> None:
    blend, value = forecast.short_term, forecast.value
    limit = CLIP_SCALES * max(forecast.local_scale, get_min_scale(forecast))
    error = min(abs(value - forecast.one_step), limit)
    if forecast.is_beside_step:
        error = max(error, min(forecast.local_scale, forecast.baseline_scale))
    forecast.local_scale += max(SCALE_RATE, warm_up_rate) * (error - forecast.local_scale)
    rate = max(BASELINE_RATE, warm_up_rate)
    for k in range(MEMBER_COUNT):
        error = value - blend.predictions[k]
        blend.errors[k] += rate * (min(error * error, 4.0 * limit * limit) - blend.errors[k])
        blend.offsets[k] += _RATES[k] * error
    blend.offsets[_LINE] = 2.0 * value - forecast.last_value
    forecast.last_value, forecast.last_residual = value, value - forecast.baseline


@kernel(inner=True)
def follow_value(forecast: Record) -> None:
    """Move only the one-step forecast with the value that `predict_value` was given."""
    _learn_one_step(forecast, 0.0)


@kernel(inner=True)
def learn_value(forecast: Record, clock: Record, interval: float, frozen_count: int) -> None:
    """Learn the value that `predict_value` was given.

    `frozen_count` is its position in a deviation, during which the baseline stands still, or 0.
    """
    blend, value, is_frozen = forecast.long_term, forecast.value, frozen_count > 0
    forecast.count, forecast.last_time = forecast.count + 1, clock.previous
    warm_up_rate = 1.0 / (forecast.count - SEED_VALUES + 2)
    _learn_one_step(forecast, warm_up_rate)
    limit = CLIP_SCALES * max(forecast.baseline_scale, get_min_scale(forecast))
    steady_rate = max(BASELINE_RATE, min(interval / BASELINE_SECONDS, 0.1))
    rate = max(steady_rate, warm_up_rate)
    if not is_frozen:
        # Holt's linear method, at the highest rate of the trend that does not overshoot.
        forecast.trend += steady_rate**2 / 4 * clip_value(value - blend.offsets[CONSTANT], limit)
        error = min(abs(value - forecast.baseline), limit)
        error = max(error, forecast.baseline_scale * forecast.is_beside_step)
        forecast.baseline_scale += max(rate, 2 * warm_up_rate) * (error - forecast.baseline_scale)
        max_error = CLIP_SCALES * max(forecast.anchor_scale, get_min_scale(forecast))
        error = clip_value(value - forecast.baseline - forecast.anchor, max_error)
        forecast.anchor += SHORT_TERM_RATES[2] * error
        forecast.anchor_scale += max(SCALE_RATE, warm_up_rate) * (
            abs(error) - forecast.anchor_scale
        )
    # The error that all members share is clipped, so that a fault leaves their order.
    shared_error = math.inf
    for k in range(USED_MEMBERS):
        shared_error = min(shared_error, abs(value - blend.predictions[k]))
    excess = max(shared_error - limit, 0.0)
    error_rate = max(min(interval / (2 * WEEK), SCALE_RATE), warm_up_rate, BASELINE_RATE / 20)
    residual = 0.0
    offset_rate = max(rate, 1.0 / (forecast.count - forecast.inherited_count + 1))
    for k in range(USED_MEMBERS):
        last_residual, residual = residual, value - forecast.bases[k] - blend.offsets[k]
        if residual != residual:  # a member without a history is as good as its fallback
            residual = (
                last_residual if k == FIRST_PROFILE + WEEKLY else value - blend.predictions[k]
            )
        elif not is_frozen:
            blend.offsets[k] += offset_rate * clip_value(residual, limit)
        error = compute_median(0.0, abs(residual) - excess, 8.0 * limit)
        blend.errors[k] += error_rate * (error * error - blend.errors[k])
    # A trend that may be noise is not carried through a deviation of many thousand values.
    is_clear = abs(forecast.trend) > steady_rate * forecast.baseline_scale
    blend.offsets[CONSTANT] += forecast.trend * (is_clear or frozen_count * BASELINE_RATE < 3.0)
    # A median outvotes one cycle of a fault, and the rest is kept out.
    for cycle in range(CYCLE_COUNT):
        if clock.status == IN_ORDER and profiles.is_resolved(cycle, interval):
            k = FIRST_PROFILE + cycle
            is_kept_out = frozen_count * interval > CYCLE_SECONDS[cycle]
            is_kept_out &= forecast.depths[cycle] > 0
            sample, shorter = forecast.bases[k] if is_kept_out else value, blend.predictions[k - 1]
            profiles.learn_profile(
                forecast.profiles, cycle, forecast.time, sample, interval, shorter
            )
    for level in range(len(STRIDES)):
        period, stride = forecast.periods[level], STRIDES[level]
        is_kept_out = frozen_count > period.lag * stride > 0
        sample = periods.predict_period(period, stride) if is_kept_out else value
        periods.learn_period(period, stride, sample, is_frozen)


@kernel(inner=True)
def rescale_forecast(
    forecast: Record, gain: float, shift: float, kept: tuple[float, float]
) -> None:
    """Expect `gain * value + shift` in place of each value, from the present one on.

    The profiles' values of the last `kept` seconds already are on the new scale.
    """
    origin = clip_value(gain * forecast.origin + shift, MAX_VALUE)
    moved, forecast.origin = forecast.origin - origin, origin
    profiles.rescale_profiles(forecast.profiles, gain, moved, kept)
    for period in forecast.periods:
        period.sum *= gain
        for i in range(periods.SAMPLE_COUNT):
            period.samples[i] = clip_value(gain * period.samples[i], MAX_VALUE)
    for k in range(USED_MEMBERS):
        forecast.bases[k] *= gain
        forecast.long_term.offsets[k] *= gain
        forecast.long_term.predictions[k] *= gain
    forecast.baseline, forecast.anchor = gain * forecast.baseline, 0.0
    forecast.value, forecast.trend = forecast.value + moved, gain * forecast.trend
    reset_one_step(forecast, forecast.baseline)
