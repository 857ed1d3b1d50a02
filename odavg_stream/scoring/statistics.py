"""The table of statistics, and how each is computed.

To add one, add a row to a table and a line to the kernel below it, and run `make train`. States are
stored by name, so a stored state gains the new statistic with an empty history.
"""

import math
from typing import NamedTuple

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring.quantiles import decode_number, encode_number
from odavg_stream.scoring.window_detector import WINDOW_DETECTOR, score_window
from odavg_stream.series.constants import (
    CENTRE_VALUES,
    CLIP_SCALES,
    DAY,
    EXTREME_RATIO,
    MANY_SERIES,
    MIN_RUN,
    MIN_STEP_SHARE,
    RANGE_VALUES,
    SEED_VALUES,
    WINDOW_SIZES,
)
from odavg_stream.series.forecast import find_return
from odavg_stream.series.forecast_state import clip_value, get_min_scale
from odavg_stream.series.timestamps import Record, compute_median
from odavg_stream.series.windows import DESCRIPTORS, describe_window


class StatisticSpec(NamedTuple):
    """One row of a table of statistics."""

    name: str
    lower_bound: float  # of its quantiles, so that a constant history has a finite scale
    has_unit: bool = False  # whether `lower_bound` counts steps of the series' resolution
    rate: float = 1.0  # of its moving average
    is_level: bool = False  # whether a nonstationary series keeps raising it
    kind: str | None = None  # of the reason, if it says more than a value and its expectation
    lag: int = 0  # values for which it is masked after a deviation, which it still reflects


SERIES_STATISTICS = (
    StatisticSpec("spike", 1.05, True),  # the error of the one-step forecast
    StatisticSpec("local_spike", 3.0),  # the same over its recent mean
    StatisticSpec("step", 0.1, True, 0.35, True),  # a short average of the residual less a long one
    StatisticSpec("local_level", 0.3, False, 0.2, True),  # an average of it over its hour's scale
    StatisticSpec("drift", 0.05, True, 0.025, True),  # a long average of the residual
    StatisticSpec("high", 1.05, True, 1.0, True),  # how far the value is above the long-run centre
    StatisticSpec("low", 1.05, True, 1.0, True),  # how far it is below
    StatisticSpec("noise", 0.1, True, 0.04),  # an average of the residual's absolute change
    StatisticSpec("repeats", 3.0, kind="still"),  # consecutive equal values
    StatisticSpec("correlation", 0.15, False, 0.2),  # the residual that other series leave
    *(StatisticSpec(f"shape_{n}", 0.4, False, 1.0, True, "shape", lag=n) for n in WINDOW_SIZES),
)
(SPIKE, LOCAL_SPIKE, STEP, LOCAL_LEVEL, DRIFT, HIGH, LOW, NOISE) = range(8)
REPEATS, CORRELATION, FIRST_SHAPE = range(8, 11)

# Statistics of a whole event, for a key with several series.
EVENT_STATISTICS = (
    StatisticSpec("extreme", 1 / EXTREME_RATIO),  # the highest share of any statistic's bound
    StatisticSpec("evidence", 0.4, rate=0.5),  # the pooled evidence of the series
    StatisticSpec("odavg", 3.0, lag=2),  # the score of the key's `ODAVG`
)
EXTREME = 0

# Inputs of the model that describe the series or the key, and not a deviation.
SERIES_CONTEXT = ("age", "interval", "spread", "smoothness", "tail_weight", "size")
EVENT_CONTEXT = ("interval",)

_RATES = np.array([spec.rate for spec in SERIES_STATISTICS])
_EVENT_RATES = np.array([spec.rate for spec in EVENT_STATISTICS])
_LOWER_BOUNDS = np.array([spec.lower_bound for spec in SERIES_STATISTICS], np.float32)
_HAS_UNIT = np.array([spec.has_unit for spec in SERIES_STATISTICS])
IS_LEVEL = np.array([spec.is_level for spec in SERIES_STATISTICS])
IS_MOMENTARY = np.array([spec.rate == 1 and not spec.kind for spec in SERIES_STATISTICS])
LAGS = np.array([spec.lag for spec in SERIES_STATISTICS])
# For each statistic, one that is no smaller while the level is as expected.
LEVEL_BOUNDS = np.where(IS_LEVEL, np.where(_HAS_UNIT, SPIKE, LOCAL_SPIKE), np.arange(len(LAGS)))
EVENT_LOWER_BOUNDS = np.array([spec.lower_bound for spec in EVENT_STATISTICS])
EVENT_LAGS = np.array([spec.lag for spec in EVENT_STATISTICS])
_SIZES = np.array(WINDOW_SIZES)
_RING_SIZE, _SCALE_SLOTS = max(WINDOW_SIZES), 48

FILTERS = np.dtype(
    [
        ("averages", np.float64, len(SERIES_STATISTICS)),  # signed, by statistic
        ("residuals", np.float64, 3),  # the last three
        ("centre", np.float64),
        ("amplitude", np.float32),  # the baseline's mean distance from it
        ("peak_allowance", np.float32),  # for a rare peak of the baseline; it decays afterwards
        ("unexplained", np.float64),  # set by `scoring/event.py`, or NaN for a single series
        ("slot_scales", np.float32, _SCALE_SLOTS),  # mean absolute residuals by time of day
        ("slot_counts", np.uint16, _SCALE_SLOTS),
        ("recent_count", np.int64),
        ("recent_values", np.float32, 2 * _RING_SIZE),  # twice, so that a window is one slice
        ("descriptors", np.float32, len(DESCRIPTORS)),
        ("detectors", WINDOW_DETECTOR, len(WINDOW_SIZES)),
    ],
    align=True,
)


@kernel(inner=True)
def reset_averages(filters: Record, residual: float) -> None:
    """Replace the residuals so far by `residual`, once they no longer apply."""
    averages = filters.averages
    averages[STEP] = averages[DRIFT] = residual
    averages[LOCAL_LEVEL] = averages[CORRELATION] = 0.0
    filters.residuals[0] = filters.residuals[1] = filters.residuals[2] = residual


@kernel(inner=True)
def scale_blocks(statistics: Record, factor: float) -> None:
    """Multiply the history of the statistics that have a unit by `factor`, if that is over 1."""
    for s in range(len(statistics.value) if 1.0 < factor < math.inf else 0):
        blocks = statistics.blocks[s]
        for i in range(len(blocks) if _HAS_UNIT[s] else 0):
            if blocks[i] > 0:
                blocks[i] = encode_number(factor * decode_number(blocks[i]))


@kernel(inner=True, forceinline=True)
def _update_average(filters: Record, s: int, value: float) -> float:
    filters.averages[s] += _RATES[s] * (value - filters.averages[s])
    return abs(filters.averages[s])


@kernel(inner=True, forceinline=True)
def _update_slot_scale(filters: Record, forecast: Record, is_frozen: bool) -> float:
    """Return the residuals' scale at this time of day, and learn the present residual."""
    slot = math.floor(forecast.time * (_SCALE_SLOTS / DAY)) % _SCALE_SLOTS
    count, slot_scale = filters.slot_counts[slot], np.float64(filters.slot_scales[slot])
    scale = slot_scale + (forecast.baseline_scale - slot_scale) * (4.0 / (count + 4.0))
    scale = max(scale, get_min_scale(forecast))
    if not is_frozen:
        count = filters.slot_counts[slot] = min(count + 1, 150)
        error = min(abs(forecast.value - forecast.baseline), CLIP_SCALES * scale)
        filters.slot_scales[slot] += (error - slot_scale) / count
    return scale


@kernel(inner=True, forceinline=True)
def score_windows(
    filters: Record, forecast: Record, statistics: Record, workspace: Record, series_count: int
) -> None:
    """Score the windows that end at this value. The others keep their last score.

    Windows overlap less among many series, where one series' shape decides less.
    """
    end = filters.recent_count % _RING_SIZE + _RING_SIZE + 1
    filters.recent_values[end - 1] = filters.recent_values[end - 1 - _RING_SIZE] = forecast.value
    filters.recent_count += 1
    for w in range(len(_SIZES)):
        size = _SIZES[w]
        hop = max(size // 8, 4) if series_count < MANY_SERIES else max(size // 2, 8)
        if filters.recent_count >= size and not filters.recent_count & (hop - 1):
            describe_window(filters.recent_values[end - size : end], filters.descriptors[:])
            step = CLIP_SCALES * get_min_scale(forecast)
            min_scale = max(step, forecast.local_scale) / math.sqrt(size / 8)
            statistics.value[FIRST_SHAPE + w] = score_window(
                filters.detectors[w], workspace, filters.descriptors[:], min_scale, step
            )


@kernel(inner=True)
def compute_statistics(
    filters: Record, forecast: Record, statistics: Record, is_frozen: bool
) -> None:
    """Set the value of each of `SERIES_STATISTICS` for the value that `forecast` holds."""
    value, min_scale, averages = forecast.value, get_min_scale(forecast), filters.averages
    residual, error = value - forecast.baseline, abs(value - forecast.one_step)
    # Noise grows with the level, which no history shows where a rare peak is expected.
    typical = forecast.origin + filters.centre + 2.0 * filters.amplitude + CLIP_SCALES * min_scale
    gain = 1.0
    if forecast.origin + filters.centre > statistics.gate[LOW]:
        ratio = (forecast.origin + forecast.baseline) / typical
        gain = max(min(2.0 * ratio - 3.0, ratio), 1.0)
    error /= gain
    filters.peak_allowance = max(1.0 - 1.0 / gain, filters.peak_allowance - _RATES[DRIFT])
    normal = find_return(forecast, averages[STEP])
    if normal == normal:
        reset_averages(filters, normal)
    # A median of three leaves a lone spike to the statistics that are made for it.
    last, second, third = filters.residuals[0], filters.residuals[1], filters.residuals[2]
    lasting = compute_median(residual, last, second)
    filters.residuals[0], filters.residuals[1], filters.residuals[2] = residual, last, second
    local_scale = max(forecast.local_scale, 1.5 * min_scale)
    statistics.value[SPIKE], statistics.value[LOCAL_SPIKE] = error, error / local_scale
    statistics.value[DRIFT] = _update_average(filters, DRIFT, lasting)
    _update_average(filters, STEP, lasting)
    if is_frozen and CLIP_SCALES * averages[STEP] / averages[DRIFT] < 1.0:
        averages[DRIFT] *= 1.0 - _RATES[STEP]  # or it would outlast the deviation
    statistics.value[STEP] = abs(averages[STEP] - averages[DRIFT])
    slot_scale = _update_slot_scale(filters, forecast, is_frozen)
    statistics.value[LOCAL_LEVEL] = _update_average(filters, LOCAL_LEVEL, lasting / slot_scale)
    offset = value - filters.centre
    statistics.value[HIGH], statistics.value[LOW] = max(offset, 0.0), max(-offset, 0.0)
    if not is_frozen:
        limit = max(min(statistics.gate[HIGH], statistics.gate[LOW]), CLIP_SCALES * local_scale)
        limit = limit if limit < math.inf else CLIP_SCALES * local_scale
        rate = 1.0 / min(forecast.count - SEED_VALUES + 2, CENTRE_VALUES)
        filters.centre += rate * clip_value(offset, limit)
        filters.amplitude += rate * (abs(forecast.baseline - filters.centre) - filters.amplitude)
    change = min(abs(residual - last), abs(second - third), CLIP_SCALES * local_scale)
    noise = _update_average(filters, NOISE, change)
    statistics.value[NOISE] = noise if forecast.count > 4 * MIN_RUN else -1.0
    statistics.value[REPEATS] = forecast.repeat_count if forecast.step_count else -1.0
    statistics.value[CORRELATION] = -1.0
    if filters.unexplained == filters.unexplained:
        statistics.value[CORRELATION] = _update_average(filters, CORRELATION, filters.unexplained)
    forecast.min_step = MIN_STEP_SHARE * (statistics.median[HIGH] + statistics.median[LOW])
    unit = np.float32(CLIP_SCALES * min_scale)
    for s in range(len(_LOWER_BOUNDS)):
        statistics.lower_bound[s] = _LOWER_BOUNDS[s] * unit if _HAS_UNIT[s] else _LOWER_BOUNDS[s]
    for s in (HIGH, LOW):  # values that have only risen so far have no history on the other side
        statistics.lower_bound[s] = max(statistics.lower_bound[s], forecast.baseline_scale)


@kernel(inner=True, forceinline=True)
def compute_context(
    forecast: Record, statistics: Record, interval: float, inputs: np.ndarray
) -> None:
    """Write the `SERIES_CONTEXT` to the start of `inputs`."""
    min_scale = get_min_scale(forecast)
    inputs[0], inputs[1] = math.log(forecast.count), math.log(interval)
    inputs[2] = math.log(
        max(statistics.gate[SPIKE], min_scale) / max(statistics.median[SPIKE], min_scale)
    )
    inputs[3] = math.log(
        max(forecast.baseline_scale, min_scale) / max(statistics.median[SPIKE], min_scale)
    )
    inputs[4] = math.log(
        max(statistics.tail[SPIKE], min_scale) / max(statistics.median[SPIKE], min_scale)
    )
    size = max(statistics.value[SPIKE], statistics.value[STEP], statistics.value[DRIFT], min_scale)
    inputs[5] = math.log(size / max(statistics.tail[HIGH] + statistics.tail[LOW], min_scale))


@kernel(inner=True, forceinline=True)
def update_event_statistics(statistics: Record, values: tuple[float, ...], age: float) -> None:
    """Move each of `EVENT_STATISTICS` towards its item of `values`, at its rate.

    They count less in a key whose `age`, in events, is too low to have shown its range.
    """
    for s in range(len(values)):
        statistics.allowance[s] = max(1.0 - age / RANGE_VALUES, 0.0)
        last = max(statistics.value[s], 0.0)
        statistics.value[s] = last + _EVENT_RATES[s] * (values[s] - last)
        statistics.lower_bound[s] = EVENT_LOWER_BOUNDS[s]
