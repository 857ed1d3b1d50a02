"""The score of an event with several series, from theirs and from how they move together.

Kernels take the series in the `order` of their names, so that no sum depends on the order in which
features first appeared.
"""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring import model
from odavg_stream.scoring.history import HISTORY, create_statistics_dtype
from odavg_stream.scoring.model import FIRST_EVENT_TERM, MIN_LOGIT
from odavg_stream.scoring.series import NUMBER, is_warm
from odavg_stream.scoring.statistics import (
    EVENT_CONTEXT,
    EVENT_LAGS,
    EVENT_STATISTICS,
    EXTREME,
    HIGH,
    IS_MOMENTARY,
    LOW,
    SPIKE,
    update_event_statistics,
)
from odavg_stream.series.constants import (
    BASELINE_RATE,
    BASELINE_SECONDS,
    CLIP_SCALES,
    COUPLED_SHARE,
    EVENT_MARGIN,
    EXTREME_RATIO,
    LOGIT_SCALE,
    MANY_SERIES,
    SERIES_PENALTY,
    WARM_UP_EVENTS,
)
from odavg_stream.series.forecast_state import clip_value, get_min_scale
from odavg_stream.series.timestamps import Record

JOINT = np.dtype(
    [
        ("count", np.int64),  # events that the components have learned
        ("variances", np.float64, 2),  # along the components, whose loadings the series hold
        ("totals", np.float64, 2),  # the variance that each had left to explain
        ("series_count", np.int64),  # of numeric features, past their warm-up
        ("logit", np.float64),
        ("history", HISTORY),
        ("statistics", create_statistics_dtype(len(EVENT_STATISTICS), has_schedule=False)),
    ],
    align=True,
)


@kernel(inner=True)
def remove_components(joint: Record, table: np.ndarray, order: np.ndarray, is_frozen: bool) -> None:
    """Set the part of each series' residual that the main principal components leave unexplained.

    The components are learned one event at a time (Weng, Zhang and Hwang, 2003).
    """
    if len(order) == 1 or joint.series_count >= MANY_SERIES:
        for s in order:
            table[s].filters.unexplained = math.nan
        return
    count, is_reliable = 0, joint.count >= 4 * WARM_UP_EVENTS
    for s in order:
        series, forecast = table[s], table[s].forecast
        series.filters.unexplained = math.nan
        if series.is_updated and series.kind == NUMBER and forecast.count > WARM_UP_EVENTS // 2:
            scale = max(forecast.baseline_scale, get_min_scale(forecast))
            residual = (forecast.value - forecast.baseline) / scale
            series.filters.unexplained, count = clip_value(residual, CLIP_SCALES), count + 1
            is_reliable &= abs(residual) < CLIP_SCALES or series.deviation.is_open
    joint.count += count > 1 and not is_frozen
    rate = max(BASELINE_RATE / 4, 2.0 / (joint.count + 2)) * (not is_frozen)
    for k in range(1 if count < 5 else 2):
        projection = squares = length = 0.0
        for s in order:
            residual = table[s].filters.unexplained
            if residual == residual:
                projection += residual * table[s].loadings[k]
                squares += residual * residual
        joint.totals[k] += rate * (squares - joint.totals[k])
        # A component that is no larger than the rest is chance, and explains nothing.
        rest = (joint.totals[k] - joint.variances[k]) / max(count - k - 1, 1)
        strength = (
            min(2.0 - 2.0 * rest / joint.variances[k], 1.0) if joint.variances[k] > rest else 0.0
        )
        kept = (1.0 - rate) * joint.variances[k]
        added = rate * (projection if kept else math.sqrt(squares)) * (count > 1)
        for s in order:
            series, residual = table[s], table[s].filters.unexplained
            explained = strength * projection * series.loadings[k] if count > 1 else math.nan
            update = added * residual if residual == residual else 0.0
            series.filters.unexplained = residual - explained
            series.explained = abs(explained) + (series.explained if k else 0.0)
            series.loadings[k] = kept * series.loadings[k] + update
            length += series.loadings[k] ** 2
        joint.variances[k] = length = math.sqrt(length)
        for s in order:
            table[s].loadings[k] /= max(length, 1e-300)
    for s in order:
        loadings, variances = table[s].loadings, joint.variances
        variance = variances[0] * loadings[0] ** 2 + variances[1] * loadings[1] ** 2
        # The variance of normal noise is pi / 2 times its squared scale.
        is_coupled = variance > COUPLED_SHARE * math.pi / 2 and loadings[0] ** 2 < COUPLED_SHARE
        # No relation is quite linear, so what is left grows with what is explained.
        table[s].filters.unexplained /= 1.0 + table[s].explained ** 2 / CLIP_SCALES
        if not (is_reliable and is_coupled):
            table[s].filters.unexplained = math.nan


@kernel(inner=True, forceinline=True)
def compute_evidence(logit: float) -> float:
    """Return a series' part in the pooled evidence, which is near 0 unless it is near an alert."""
    return math.log1p(math.exp(min(logit / 2, 15.0) + 1.0)) if logit > MIN_LOGIT else 0.0


@kernel(inner=True)
def score_jointly(
    joint: Record,
    table: np.ndarray,
    order: np.ndarray,
    clock: Record,
    detector_score: float,
    parameters: np.ndarray,
    inputs: np.ndarray,
    offset: float,
) -> float:
    """Return the severity of all series that are not muted and are in no incident yet."""
    top = second = MIN_LOGIT
    severity = bound_severity = evidence = 0.0
    count, is_partial, is_momentary, statistics = 0, False, False, joint.statistics
    for s in order:
        series, forecast = table[s], table[s].forecast
        if not is_warm(forecast.count, forecast.count * series.interval):
            continue
        count += series.kind == NUMBER
        # `ODAVG` sees raw values, so it cannot tell what the series have an explanation for.
        is_partial |= series.deviation.is_open or (series.is_muted and series.severity > 1.0)
        is_partial |= series.kind == NUMBER and not series.is_updated
        is_partial |= series.statistics.discount[SPIKE] < 0.5
        age = clock.elapsed - series.deviation.changed_at
        is_partial |= series.deviation.gain != 0.0 and age < BASELINE_SECONDS
        if series.deviation.incident or (series.is_muted and series.statistic >= 0):
            continue
        # Shares and the event rate are few, as are features with a lower threshold of their own.
        if series.kind != NUMBER or series.sensitivity > 1.0:
            severity = max(severity, series.severity)
            continue
        is_momentary = IS_MOMENTARY[series.statistic] if series.logit > top else is_momentary
        top, second = max(top, series.logit), max(second, min(top, series.logit))
        bound_severity = max(bound_severity, series.bound_severity)
        # A job that runs in several series deviates in all of them at once.
        discounts = series.statistics.discount
        discount = min(discounts[SPIKE], discounts[HIGH], discounts[LOW])
        evidence += compute_evidence(series.logit) * discount
    joint.series_count, joint.logit = count, top
    if count < 2:
        return max(severity, model.compute_severity(top - offset, bound_severity))
    values = bound_severity, evidence, max(detector_score - 1.0, 0.0)
    update_event_statistics(
        statistics, values, joint.history.block_count * joint.history.block_size
    )
    for s in range(len(statistics.value) if is_partial else 0):
        statistics.mask_count[s] = EVENT_LAGS[s]
    parameters, inputs = parameters[FIRST_EVENT_TERM:], inputs[FIRST_EVENT_TERM:]
    logit, joint_bound, _ = model.evaluate_statistics(
        joint.history, statistics, parameters, inputs, count
    )
    inputs[0] = math.log(clock.interval) if top > MIN_LOGIT else math.nan
    if top > MIN_LOGIT:
        # What one series alone shows is no more of a fault for having others beside it.
        # If that is a single value, each of the others had the same chance of one.
        penalty = SERIES_PENALTY * math.log(1.6 * count) ** 2
        limit = top + max(2 * (second + LOGIT_SCALE), 0.0) - penalty * is_momentary
        logit += model.evaluate_context(parameters, inputs[: len(EVENT_CONTEXT)]) - EVENT_MARGIN
        joint.logit = max(min(logit, limit), top - penalty)
    # Among many features, either one is often extreme or none ever is.
    if statistics.gate[EXTREME] < math.inf:
        bound_severity /= max(2 * EXTREME_RATIO * statistics.tail[EXTREME] - CLIP_SCALES, 1.0)
        bound_severity = max(bound_severity, joint_bound * (top > 1.0 - LOGIT_SCALE))
    return max(severity, model.compute_severity(joint.logit - offset, bound_severity))
