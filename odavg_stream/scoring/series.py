"""One series of a key, a value at a time: predict it, score it, and learn it."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring import deviation, model
from odavg_stream.scoring.allowances import set_allowances
from odavg_stream.scoring.deviation import DEVIATION
from odavg_stream.scoring.history import (
    HISTORY,
    MIN_BLOCKS,
    create_statistics_dtype,
    learn_statistics,
    move_schedule,
)
from odavg_stream.scoring.holiday import HOLIDAY, is_explained
from odavg_stream.scoring.limits import LIMITS
from odavg_stream.scoring.model import FIRST_EVENT_TERM, MIN_LOGIT
from odavg_stream.scoring.statistics import (
    DRIFT,
    FILTERS,
    HIGH,
    LOCAL_SPIKE,
    LOW,
    REPEATS,
    SERIES_CONTEXT,
    SERIES_STATISTICS,
    SPIKE,
    STEP,
    compute_context,
    compute_statistics,
    reset_averages,
    score_windows,
)
from odavg_stream.series.constants import (
    LOGIT_SCALE,
    MANY_SERIES,
    MIN_STEP_SHARE,
    STEP_SCALES,
    WARM_UP_EVENTS,
    WEEK,
)
from odavg_stream.series.counters import COUNTER
from odavg_stream.series.forecast import follow_value, learn_value, predict_value, reset_one_step
from odavg_stream.series.forecast_state import CONSTANT, FORECAST
from odavg_stream.series.presence import PRESENCE
from odavg_stream.series.timestamps import UNCONFIRMED, Record

# What a series follows: a numeric feature; a categorical feature, by the share of all its rare
# values; the share of one of its values; or the rate of the key's events.
UNUSED, NUMBER, CATEGORY, SHARE, EVENT_RATE = range(5)

SERIES = np.dtype(
    [
        ("kind", np.int64),
        ("column", np.int64),  # of its feature in the detector's rows, or -1
        ("parent", np.int64),  # the index of its feature's first series
        ("code", np.float64),  # the category whose share it is, or NaN for all the rare ones
        ("category_count", np.int64),  # values of its feature that have a series of their own
        ("match_count", np.int64),  # events of the bucket in progress that have its category
        ("event_count", np.int64),  # and that have any
        ("interval", np.float64),  # seconds between its values
        ("direction", np.float64),  # 1 or -1 if only a rise or a fall may alert
        ("min_change", np.float64),
        ("min_share", np.float64),  # the same, as a share of the expected value
        ("sensitivity", np.float64),  # the key's alert severity over this feature's
        ("adapt_seconds", np.float64),
        # The results for its last value.
        ("is_updated", np.bool_),  # whether the present event gave it one that has a forecast
        ("is_muted", np.bool_),  # whether `direction` or `min_change` rules out an alert
        ("value", np.float64),
        ("expected", np.float64),
        ("logit", np.float64),
        ("bound_severity", np.float64),  # over 1 if a statistic is extreme
        ("severity", np.float64),
        ("evidence", np.float64),  # as a share of what an alert takes
        ("statistic", np.int64),  # the one that decided, or -1
        (
            "cycle_detected_at",
            np.int64,
        ),  # the forecast's count when a cycle first explained it, or 0
        ("explained", np.float64),  # of its residual, by the other series, in scales
        ("loadings", np.float64, 2),  # on the principal components of the key's residuals
        # The mean value in the last period, for the comparison with peers, and the next one's sums.
        ("sample", np.float64),
        ("sample_sum", np.float64),
        ("sample_count", np.int64),
        ("holiday", HOLIDAY),
        ("deviation", DEVIATION),
        ("presence", PRESENCE),
        ("counter", COUNTER),
        ("history", HISTORY),
        ("statistics", create_statistics_dtype(len(SERIES_STATISTICS), has_schedule=True)),
        ("filters", FILTERS),
        ("forecast", FORECAST),
        ("limits", LIMITS),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def is_warm(value_count: int, seconds: float) -> bool:
    """Return whether `value_count` values, which span `seconds`, are enough to score the next."""
    return value_count >= WARM_UP_EVENTS // (2 if seconds >= WEEK else 1)


@kernel(inner=True, forceinline=True)
def clear_result(series: Record) -> None:
    """Give the series the result of a normal value."""
    series.logit, series.bound_severity, series.severity, series.statistic = MIN_LOGIT, 0.0, 0.0, -1
    series.evidence = 0.0


@kernel(inner=True)
def predict_series(
    series: Record, value: float, clock: Record, zone: Record, is_holiday: bool
) -> None:
    """Set the forecasts for `value`, and `is_updated` if it is to be scored and learned."""
    forecast, statistics = series.forecast, series.statistics
    clear_result(series)
    series.value = series.expected = value
    series.is_updated = predict_value(forecast, value, clock, zone, series.interval)
    series.holiday.has_begun &= is_holiday
    if is_holiday and series.is_updated and is_explained(series, clock.elapsed):
        series.holiday.is_suppressed, series.is_updated = True, False
        reset_one_step(forecast, forecast.baseline)
        reset_averages(series.filters, 0.0)
        deviation.mask_lagging(series)
    series.is_updated = series.is_updated and deviation.check_baseline(series, clock)
    offset = forecast.value - series.filters.centre
    if series.is_updated and clock.status == UNCONFIRMED and not series.deviation.is_open:
        deviation.mask_lagging(series)
        # After a gap the forecasts are stale, or else the timestamp is wrong.
        if -statistics.maximum[LOW] <= offset <= statistics.maximum[HIGH]:
            reset_one_step(forecast, forecast.value)
            # One value is no estimate of a long average, unless noise cannot explain it.
            residual, average = forecast.last_residual, series.filters.averages[DRIFT]
            is_noise = abs(residual - average) < STEP_SCALES * forecast.local_scale
            reset_averages(series.filters, average if is_noise else residual)
            series.is_updated = False


@kernel(inner=True)
def score_series(series: Record, key: Record, parameters: np.ndarray) -> None:
    """Set the results for the value that `predict_series` was given.

    The key's `logit_offset` is taken from the logit, but not from an extreme severity.
    """
    forecast, statistics, history = series.forecast, series.statistics, series.history
    inputs, count = key.inputs[:FIRST_EVENT_TERM], max(key.joint.series_count, 1)
    if series.kind == CATEGORY or series.kind == SHARE:  # each value of a feature has a share
        count = max(count, MANY_SERIES)
    inputs[0] = math.nan
    move_schedule(history, statistics, forecast.time, series.interval)
    if series.counter.is_counter:  # a rate carries the rounding error of a much larger total
        forecast.min_step = max(forecast.min_step, MIN_STEP_SHARE * abs(forecast.origin))
    is_frozen = series.deviation.is_open or series.holiday.has_begun
    compute_statistics(series.filters, forecast, statistics, is_frozen)
    set_allowances(series)
    score_windows(series.filters, forecast, statistics, key.workspace, count)
    expected = forecast.baseline if series.deviation.is_open else forecast.one_step
    logit, bound_severity, statistic = model.evaluate_statistics(
        history, statistics, parameters, inputs, count
    )
    if statistic >= 0 and is_warm(forecast.count, forecast.count * series.interval):
        compute_context(forecast, statistics, series.interval, inputs)
        context = model.evaluate_context(parameters, inputs[: len(SERIES_CONTEXT)])
        series.logit = max(logit + context, MIN_LOGIT)
        series.evidence = (
            max(logit / max(-context, LOGIT_SCALE), bound_severity) * series.sensitivity
        )
        if series.sensitivity != 1.0:
            severity = model.compute_severity(series.logit, 0.0) * series.sensitivity
            series.logit, bound_severity = (
                model.compute_logit(severity),
                bound_severity * series.sensitivity,
            )
        series.bound_severity, series.statistic = bound_severity, statistic
        series.severity = model.compute_severity(series.logit - key.logit_offset, bound_severity)
        is_sudden = statistic <= LOCAL_SPIKE
        expected = expected if is_sudden else forecast.baseline
        change = forecast.value - expected
        if statistic > LOCAL_SPIKE and statistic != HIGH and statistic != LOW:
            change = series.filters.averages[STEP]
        min_change = max(series.min_change, series.min_share * abs(forecast.origin + expected))
        is_filtered = change * series.direction < 0.0 or abs(change) < min_change
        series.is_muted = is_filtered and statistic != REPEATS
    series.expected = forecast.origin + expected


@kernel(inner=True, forceinline=True)
def _drop_early_blocks(series: Record) -> None:
    """Drop the history from before a cycle was found, once as many values have followed."""
    forecast, history = series.forecast, series.history
    if not series.cycle_detected_at and forecast.long_term.weights[CONSTANT] < MIN_STEP_SHARE:
        series.cycle_detected_at = forecast.count
    elif 0 < 2 * series.cycle_detected_at <= forecast.count:
        kept_count = max(series.cycle_detected_at // history.block_size, MIN_BLOCKS // 2)
        history.block_count, series.cycle_detected_at = min(history.block_count, kept_count), -1


@kernel(inner=True)
def learn_series(series: Record, clock: Record, alert_severity: float, quiet_count: int) -> None:
    """Learn the value that was scored. A deviation ends after `quiet_count` normal values."""
    forecast, is_open = series.forecast, series.deviation.is_open
    is_learned = not (series.holiday.has_begun or deviation.is_held(series))
    if is_learned:
        time = forecast.time
        learn_statistics(series.history, series.statistics, time, series.interval, is_open)
    if is_open:
        deviation.update_deviation(series, clock, alert_severity, quiet_count)
    else:
        series.deviation.is_confirmed = False
        _drop_early_blocks(series)
    if is_learned:
        learn_value(forecast, clock, series.interval, series.deviation.value_count * is_open)
    elif series.is_updated:
        follow_value(forecast)


@kernel(inner=True, forceinline=True)
def get_alert_distance(series: Record) -> float:
    """Return about how far from the expected value one value must be to alert by itself."""
    statistics = series.statistics
    limit = (
        max(
            2.0 * max(statistics.gate[SPIKE], statistics.lower_bound[SPIKE]),
            1.5 * statistics.tail[SPIKE],
        )
        / statistics.discount[SPIKE]
    )
    return limit if statistics.gate[SPIKE] < math.inf else math.inf
