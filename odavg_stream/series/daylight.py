"""Daylight saving: the phase of the calendar profiles, which may move by an hour."""

from odavg_stream.core.jit import kernel
from odavg_stream.series.calendar import get_change_start
from odavg_stream.series.constants import (
    DOMINANCE,
    HOUR,
    PHASE_SECONDS,
    WEEK,
)
from odavg_stream.series.forecast_state import FIRST_PROFILE, get_min_scale, read_base
from odavg_stream.series.profiles import MONTHLY
from odavg_stream.series.timestamps import Record


@kernel(inner=True)
def follow_phase(forecast: Record, zone: Record, interval: float) -> None:
    """Compare the profiles an hour either way, and move them once that has been better for long.

    In a week in which clocks are known to change, a better phase is used at once.
    """
    errors, recent_errors, changes = forecast.phase_errors, forecast.recent_errors, forecast.changes
    residual, decay = forecast.value - forecast.baseline, 1.0 - interval / PHASE_SECONDS
    scale = max(forecast.anchor_scale, get_min_scale(forecast))
    for phase in (1, 0, 2):
        changes[phase], time = 0.0, forecast.time + (phase - 1) * HOUR
        for cycle in range(MONTHLY if phase != 1 else 0):
            k = FIRST_PROFILE + cycle
            weight = forecast.long_term.weights[k]
            if weight > 0.01 and forecast.depths[cycle]:
                base, depth, _ = read_base(forecast, cycle, time, interval)
                changes[phase] += weight * (base - forecast.bases[k]) * (depth > 0)
        error = (residual - changes[phase]) ** 2
        errors[phase] = decay * errors[phase] + error
        # The change may have come just now, so the phase is not blamed for the time before.
        recent_errors[phase] = min(decay * recent_errors[phase] + error, errors[1] + scale * scale)
    best = 0 if errors[0] < errors[2] else 2
    if min(recent_errors[0], recent_errors[2]) < errors[1] <= recent_errors[best]:
        best = 2 - best
    is_better = DOMINANCE * recent_errors[best] < errors[1] and 1.5 * errors[best] < errors[1]
    forecast.phase_seconds = forecast.phase_seconds + interval if is_better else 0.0
    now = forecast.time - forecast.time_shift - zone.offset
    announced_at = max(get_change_start(now), zone.changed_at * (now - zone.changed_at < WEEK))
    if forecast.phase_seconds > 1.5 * HOUR:
        forecast.time_shift += (best - 1) * HOUR
        errors[0] = errors[2] = recent_errors[0] = recent_errors[2] = errors[1]
        errors[1], forecast.phase_seconds, forecast.phase_settled_at = 0.0, 0.0, now
    elif announced_at <= forecast.phase_settled_at or recent_errors[best] >= errors[1]:
        # The change comes up to a day after `announced_at`, and later evidence rules it out.
        if min(errors[0], errors[2]) > DOMINANCE * errors[1] and now - announced_at > 24 * HOUR:
            forecast.phase_settled_at = now
        return
    elif not is_better and abs(residual - changes[best]) > abs(residual):
        return
    forecast.time += (best - 1) * HOUR * is_better
    forecast.baseline += changes[best]
