"""The trained model: a sum of piecewise linear terms, one for each input.

The terms of a statistic never fall as it grows, and each is its part of the explanation. There is
one such sum for a series, and one for an event of several series. `training` writes the parameters.
"""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.simd import trailing_zeros
from odavg_stream.scoring.history import INPUTS, STALE, compute_inputs, update_quantiles
from odavg_stream.scoring.statistics import (
    EVENT_CONTEXT,
    EVENT_STATISTICS,
    FIRST_SHAPE,
    HIGH,
    LOW,
    SERIES_CONTEXT,
    SERIES_STATISTICS,
    SPIKE,
    STEP,
)
from odavg_stream.series.constants import (
    ALERT_LOGIT,
    EXTREME_RATIO,
    EXTREME_RECORD,
    EXTREME_Z_SCORE,
    LOGIT_SCALE,
    RANGE_VALUES,
    RATE_EXPONENT,
)
from odavg_stream.series.timestamps import Record

PARAMETER_PATH = Path(__file__).with_name("parameters.json")
DEFAULT_RATE, DEFAULT_THRESHOLD = 1e-4, 3.0
KNOT_COUNT = 9
MIN_LOGIT = -30.0  # where no statistic passes its gate
_INPUT_COUNT = len(INPUTS)

SERIES_INPUTS, EVENT_INPUTS = (
    [*context, *(f"{spec.name}.{name}" for spec in table for name in INPUTS)]
    for context, table in ((SERIES_CONTEXT, SERIES_STATISTICS), (EVENT_CONTEXT, EVENT_STATISTICS))
)
# A row of the parameters is one term: its first and last knot, and its value at each knot.
FIRST_EVENT_TERM = len(SERIES_INPUTS)
TERM_NAMES = [f"series.{name}" for name in SERIES_INPUTS] + [f"event.{n}" for n in EVENT_INPUTS]


def build_parameters(terms: dict[str, list[float]]) -> np.ndarray:
    """Return the array that kernels take. A term that `terms` lacks is 0."""
    return np.array([terms.get(name, [0.0, 1.0] + [0.0] * KNOT_COUNT) for name in TERM_NAMES])


@cache
def load_parameters() -> np.ndarray:
    """Return the parameters that ship with the package."""
    return build_parameters(json.loads(PARAMETER_PATH.read_bytes()))


@kernel(inner=True, forceinline=True)
def evaluate_term(parameters: np.ndarray, term: int, value: float) -> float:
    """Return one term of the sum. It is constant outside its knots."""
    first, last = parameters[term, 0], parameters[term, 1]
    position = min(max((value - first) / (last - first), 0.0), 1.0 - 1e-9) * (KNOT_COUNT - 1)
    knot = np.uint32(position)
    left = parameters[term, knot + 2]
    return left + (position - knot) * (parameters[term, knot + 3] - left)


@kernel(inner=True, forceinline=True)
def _check_bounds(
    history: Record,
    statistics: Record,
    s: int,
    value: float,
    inputs: np.ndarray,
    series_count: int,
) -> float:
    """Return a severity over 1 if a series' statistic is extreme despite a wide tail, or 0."""
    severity = 0.0
    if s == STEP and statistics.median[s] > statistics.lower_bound[s]:
        # A fault that keeps returning fills the tail, but it leaves the body narrow.
        severity = min(inputs[1] / EXTREME_Z_SCORE, inputs[0] / math.log(EXTREME_RATIO))
    elif HIGH <= s <= LOW and not history.pending_count:  # a record only opens a deviation
        noise = max(statistics.median[SPIKE], statistics.lower_bound[s])
        # Among several series with heavy tails, one often sets a record by chance.
        noise = max(noise, 6 * math.log(series_count) * (statistics.tail[s] - statistics.gate[s]))
        span = statistics.maximum[HIGH] + statistics.maximum[LOW]
        value_count = statistics.valid_count[s] * history.block_size
        share = EXTREME_RECORD * (1.0 + RANGE_VALUES * math.sqrt(series_count) / value_count)
        share += statistics.allowance[s]
        severity = min((value - statistics.maximum[s]) / max(share * span, noise), 1.1)
    return severity if severity > 1.0 else 0.0


@kernel(inner=True, forceinline=True)
def _get_scored_value(statistics: Record, s: int) -> float:
    share = statistics.discount[s] * (np.float32(1.0) - statistics.allowance[s])
    return statistics.value[s] * share


@kernel(inner=True)
def evaluate_statistics(
    history: Record,
    statistics: Record,
    parameters: np.ndarray,
    inputs: np.ndarray,
    series_count: int,
) -> tuple[float, float, int]:
    """Return the sum of the terms, the severity by the bounds, and the deciding statistic.

    That is -1 if none passes its gate. `inputs` gets what the terms were given, or -inf.
    """
    total, bound_severity, top_part, top_statistic, extreme_statistic = 0.0, 0.0, -1.0, -1, -1
    if history.stale_count >= STALE:
        update_quantiles(history, statistics)
    inputs_start = len(inputs) - len(statistics.value) * _INPUT_COUNT
    candidates = 0  # a bit for each statistic that passes its gate
    for s in range(len(statistics.value)):
        gate = max(statistics.gate[s], statistics.lower_bound[s])
        is_above = _get_scored_value(statistics, s) > gate
        # The last count of a mask is taken only by a normal value.
        statistics.mask_count[s] -= statistics.mask_count[s] > np.int32(is_above)
        candidates |= (is_above & (statistics.mask_count[s] == 0)) << s
    for s in range(len(statistics.value)):
        inputs[inputs_start + s * _INPUT_COUNT] = -math.inf
    while candidates:
        s, candidates = trailing_zeros(candidates), candidates & (candidates - 1)
        value, first = np.float64(_get_scored_value(statistics, s)), inputs_start + s * _INPUT_COUNT
        compute_inputs(history, statistics, s, value, inputs, first)
        part = 0.0
        for i in range(first, first + _INPUT_COUNT):
            part += evaluate_term(parameters, i, inputs[i])
        total += part
        part /= 1 + 2 * (s >= FIRST_SHAPE)  # a window sees every fault, and says least of it
        if part > top_part:
            top_part, top_statistic = part, s
        severity = value / (EXTREME_RATIO * max(statistics.tail[s], statistics.lower_bound[s]))
        if len(statistics.value) > FIRST_SHAPE:
            bound = _check_bounds(history, statistics, s, value, inputs[first:], series_count)
            severity = max(severity, bound)
        if severity > bound_severity and (s < FIRST_SHAPE or bound_severity <= 1.0):
            extreme_statistic = s
        bound_severity = max(bound_severity, severity)
    return total, bound_severity, extreme_statistic if bound_severity > 1.0 else top_statistic


@kernel(inner=True)
def evaluate_context(parameters: np.ndarray, inputs: np.ndarray) -> float:
    """Return the sum of the context's terms, relative to the logit that alerts by default."""
    total = -ALERT_LOGIT
    for i in range(len(inputs)):
        total += evaluate_term(parameters, i, inputs[i])
    return total


@kernel(inner=True, forceinline=True)
def compute_severity(logit: float, bound_severity: float) -> float:
    """Return the severity, which is 1 at the default threshold.

    The model's terms level off, so an extreme statistic carries it on in proportion.
    """
    return max(
        math.exp(logit / LOGIT_SCALE) if logit < 0.0 else 1.0 + logit / LOGIT_SCALE, bound_severity
    )


@kernel(inner=True, forceinline=True)
def compute_logit(severity: float) -> float:
    """Return the logit that has this severity."""
    if severity > 1.0:
        return LOGIT_SCALE * (severity - 1.0)
    return max(LOGIT_SCALE * math.log(max(severity, 1e-9)), MIN_LOGIT)


@kernel(inline="always")
def compute_score(severity: float) -> float:
    """Return about 1 for a normal event, and for others a score in proportion to `severity`."""
    squared = min(severity, 1e50) ** 2
    return math.sqrt(math.sqrt(1.0 + (DEFAULT_THRESHOLD**4 - 1.0) * squared * squared))


def compute_alert_severity(threshold: float) -> float:
    """Return the severity whose score is `threshold`."""
    return (max(min(threshold, 1e50) ** 4 - 1.0, 0.0) / (DEFAULT_THRESHOLD**4 - 1.0)) ** 0.25


def compute_threshold(false_alarm_rate: float) -> float:
    """Return the threshold that clean events pass no more often than at `false_alarm_rate`."""
    severity = (DEFAULT_RATE / false_alarm_rate) ** RATE_EXPONENT
    return compute_score.py_func(severity)  # type: ignore[attr-defined]
