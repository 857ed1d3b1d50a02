"""A series' forecast record. Values are relative to `origin`, so that float32 holds them."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series import profiles
from odavg_stream.series.constants import (
    CLIP_SCALES,
    GAP_INTERVALS,
    SEED_VALUES,
    STEP_SCALES,
)
from odavg_stream.series.periods import PERIOD, STRIDES
from odavg_stream.series.profiles import CYCLE_COUNT, PROFILES
from odavg_stream.series.timestamps import Record, compute_median

MAX_VALUE = 1e30
# The members of the baseline: a constant, a profile for each cycle, and a period for each stride.
CONSTANT, FIRST_PROFILE, FIRST_PERIOD = 0, 1, 1 + CYCLE_COUNT
MEMBER_COUNT = 8  # of each blend; the baseline's last is unused
USED_MEMBERS = FIRST_PERIOD + len(STRIDES)

_BLEND = np.dtype(
    [(name, np.float64, MEMBER_COUNT) for name in ("offsets", "predictions", "errors", "weights")]
)

FORECAST = np.dtype(
    [
        ("count", np.int64),
        ("inherited_count", np.int64),  # of those values, the ones that a peer had
        ("origin", np.float64),
        ("resolution", np.float64),  # the smallest step between two values
        ("min_step", np.float64),  # a smaller one is negligible beside the range of values
        ("is_resolution_fixed", np.bool_),  # whether the caller sets it instead
        # For the present value:
        ("is_beside_step", np.bool_),  # of a profile, whose close fit then lowers no scale
        ("time", np.float64),  # on the clock that the series follows
        ("value", np.float64),
        ("baseline", np.float64),
        ("one_step", np.float64),
        ("last_time", np.float64),  # on the key's clock
        ("last_value", np.float64),
        ("last_residual", np.float64),
        ("last_change", np.float32),  # of the baseline: a slope repeats it, and a step does not
        ("trend", np.float64),  # of the constant member, per value
        ("anchor", np.float64),  # an average of the residual that leaves out steps and deviations
        ("repeat_count", np.int64),
        ("step_count", np.int64),  # values that differed from the one before
        # Clipped mean absolute errors of the baseline and of the one-step forecast.
        ("baseline_scale", np.float64),
        ("local_scale", np.float64),
        ("anchor_scale", np.float64),  # the same for `anchor`
        # Daylight saving. The phases are an hour later, unchanged, and an hour earlier.
        ("time_shift", np.float64),
        ("changes", np.float64, 3),  # of the baseline, by phase
        ("phase_errors", np.float64, 3),  # decaying sums of squares
        ("recent_errors", np.float64, 3),
        ("phase_seconds", np.float64),  # for which a shifted phase has been much better
        ("phase_settled_at", np.float64),  # when a phase was last confirmed
        ("seed_values", np.float64, SEED_VALUES),
        ("bases", np.float64, MEMBER_COUNT),  # NaN for a member that has no history
        ("depths", np.int64, CYCLE_COUNT),  # the cycles that each profile's base is from
        ("long_term", _BLEND),
        ("short_term", _BLEND),
        ("periods", PERIOD, len(STRIDES)),
        ("profiles", PROFILES),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def clip_value(value: float, limit: float) -> float:
    """Return `value` clipped to the range from `-limit` to `limit`."""
    return min(max(value, -limit), limit)


@kernel(inner=True, forceinline=True)
def get_min_scale(forecast: Record) -> float:
    """Return the lower bound of all scales, which follows from the resolution."""
    return max(forecast.resolution, forecast.min_step) / CLIP_SCALES


@kernel(inner=True, forceinline=True)
def read_base(
    forecast: Record, cycle: int, time: float, interval: float
) -> tuple[float, int, bool]:
    """Read a profile. Where a slot holds many values, its steps are blurred and allowed for."""
    scale = forecast.baseline_scale
    scale = compute_median(scale / 2, scale, 2.0 * forecast.local_scale)
    min_step = STEP_SCALES * max(scale, get_min_scale(forecast))
    min_step = min_step if GAP_INTERVALS * interval < profiles.SLOT_SECONDS[cycle] else math.inf
    observed = forecast.value - forecast.long_term.offsets[FIRST_PROFILE + cycle]
    return profiles.read_profile(forecast.profiles, cycle, time, observed, min_step)
