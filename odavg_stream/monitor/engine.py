"""The compiled path of one key's events: extract the series, score them, apply the policy."""

import math

import numpy as np

from odavg_stream.core.intrinsics import acquire_gil, release_gil
from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import SAMPLE_SECONDS
from odavg_stream.fleet.episodes import EPISODE, EPISODE_COUNT, record_episode
from odavg_stream.monitor import policy
from odavg_stream.monitor.policy import POLICY, REASONS
from odavg_stream.scoring import event as joint_scoring
from odavg_stream.scoring.deviation import open_deviation
from odavg_stream.scoring.event import JOINT
from odavg_stream.scoring.history import learn_statistics
from odavg_stream.scoring.limits import check_limits
from odavg_stream.scoring.model import FIRST_EVENT_TERM, TERM_NAMES, compute_score
from odavg_stream.scoring.series import (
    CATEGORY,
    EVENT_RATE,
    NUMBER,
    SHARE,
    UNUSED,
    clear_result,
    get_alert_distance,
    is_warm,
    learn_series,
    predict_series,
    score_series,
)
from odavg_stream.scoring.statistics import GROSS
from odavg_stream.scoring.window_detector import WORKSPACE
from odavg_stream.series import presence
from odavg_stream.series.buckets import BUCKET, fill_bucket, resize_bucket
from odavg_stream.series.constants import (
    BUCKET_SECONDS,
    DAY,
    GROSS_RATIO,
    HOUR,
    MAX_CATEGORIES,
    QUIET_EVENTS,
    WARM_UP_EVENTS,
)
from odavg_stream.series.counters import extract_value
from odavg_stream.series.timestamps import (
    CLOCK,
    ZONE,
    Record,
    advance_clock,
    has_raw_events,
    to_local_time,
)

# What Python must do before an event can be scored: add a series for a feature, a category or the
# event rate, or restart one that has turned from a gauge into a counter or back.
NO_REQUEST, ADD_FEATURE, ADD_CATEGORY, ADD_EVENT_RATE, RESTART_SERIES = range(5)
NO_SERIES = -1
HAS_RESULT, HAS_REQUEST = -1.0, -2.0  # in place of a score
_SHARE_EVENTS = int(BUCKET_SECONDS)  # the fewest events that a share is measured over

_RESULT = np.dtype(
    [
        ("score", np.float64),
        ("transition", np.int64),  # the slot of the incident that the event opened or closed, or -1
        ("is_alert", np.bool_),
        ("has_sample", np.bool_),  # whether it ended a period of the series' samples
        ("sample_time", np.float64),  # the start of that period
    ],
    align=True,
)

KEY = np.dtype(
    [
        # From the settings.
        ("threshold", np.float64),
        ("alert_severity", np.float64),  # the severity whose score is the threshold
        ("field_timeout", np.float64),  # seconds, or infinite if missing fields are not reported
        ("horizon", np.float64),  # seconds of a forecast, or 0
        ("has_limits", np.bool_),
        ("has_peers", np.bool_),  # whether Python takes the series' samples
        ("is_holiday", np.bool_),  # set for the next events
        ("logit_offset", np.float64),  # from feedback
        ("event_count", np.int64),
        ("warm_at", np.int64),  # the first event that was scored, or 0
        # The results of the last event.
        ("request", np.int64),
        ("request_column", np.int64),
        ("result", _RESULT),
        ("run", [(name, np.int64) for name in ("stop", "alert_count", "sample_count")]),  # in bulk
        ("period_start", np.float64),  # of the samples in progress
        ("clock", CLOCK),
        ("zone", ZONE),
        ("share_bucket", BUCKET),
        ("rate_bucket", BUCKET),  # its `min_seconds` is 0 unless the events are raw
        ("reasons", REASONS),
        ("policy", POLICY),
        ("joint", JOINT),
        ("episode_count", np.int64),
        ("episodes", EPISODE, EPISODE_COUNT),  # a ring buffer
        ("inputs", np.float32, len(TERM_NAMES)),  # scratch space, as is the next
        ("workspace", WORKSPACE),
    ],
    align=True,
)

# `links` holds the series of each column, and then all series in the order of their names.


@kernel(inner=True, forceinline=True)
def _find_request(key: Record, table: np.ndarray, owners: np.ndarray, row: np.ndarray) -> int:
    for column in range(len(owners)):
        key.request_column, owner = column, owners[column]
        if row[column] != row[column]:
            continue
        if owner == NO_SERIES:
            return ADD_FEATURE
        if table[owner].kind == CATEGORY and table[owner].category_count < MAX_CATEGORIES:
            is_known = False
            for s in range(len(table)):
                is_known |= table[s].column == column and table[s].code == row[column]
            if not is_known:
                return ADD_CATEGORY
    is_new = not key.rate_bucket.min_seconds and key.clock.step_count >= WARM_UP_EVENTS
    return ADD_EVENT_RATE if is_new and has_raw_events(key.clock) else NO_REQUEST


@kernel(inner=True)
def _count_category(table: np.ndarray, parent: int, code: float) -> None:
    """Count a category towards its own share, or towards that of the rare ones."""
    match = parent
    for s in range(len(table)):
        if table[s].parent == parent and table[s].kind != UNUSED:
            table[s].event_count += 1
            match = s if table[s].code == code else match
    table[match].match_count += 1


@kernel(inner=True)
def _record_absent(key: Record, table: np.ndarray, owners: np.ndarray, s: int) -> None:
    """Count an event that lacks a field, and free the field's series once it has expired."""
    series = table[s]
    timeout = key.field_timeout if key.field_timeout < math.inf else 0.0
    if presence.record_absent(series.presence, key.clock, timeout) and timeout == key.field_timeout:
        policy.begin_silence(key.policy, table, s, key.event_count, key.clock)
    if presence.has_expired(series.presence, key.clock) and not key.policy.open_count:
        if series.column >= 0:
            owners[series.column] = NO_SERIES
        key.request = RESTART_SERIES  # of none, but Python then links the others again
        for other in range(len(table)):
            if table[other].parent == s:
                table[other].kind, table[other].column = UNUSED, -1


@kernel(inner=True)
def _predict_all(
    key: Record, table: np.ndarray, owners: np.ndarray, order: np.ndarray, row: np.ndarray
) -> bool:
    """Give each series its value from `row`, if it has one. Return whether any is deviating."""
    clock, is_deviating, is_raw = key.clock, False, key.rate_bucket.min_seconds > 0.0
    share_seconds = fill_bucket(key.share_bucket, clock, _SHARE_EVENTS)[1]
    rate_count, rate_seconds = 0, 0.0
    if is_raw:
        rate_count, rate_seconds = fill_bucket(key.rate_bucket, clock, 1)
    for s in order:
        series, value = table[s], math.nan
        series.is_updated = series.holiday.is_suppressed = False
        if series.kind == NUMBER or series.kind == CATEGORY:
            value = row[series.column] if series.column >= 0 else math.nan
            if value != value:
                _record_absent(key, table, owners, s)
            else:
                presence.record_present(series.presence, clock)
        if series.kind == NUMBER:
            clear_result(series)
            series.interval = clock.interval
            if value == value:
                if key.has_limits:
                    quiet_count = key.policy.close_after or policy.get_quiet_count(clock, is_raw)
                    check_limits(series.limits, value, clock.elapsed, key.horizon, quiet_count)
                value, has_switched = extract_value(series.counter, value, clock)
                if has_switched and series.forecast.count:
                    key.request, series.forecast.count, value = RESTART_SERIES, -1, math.nan
        elif series.kind == EVENT_RATE and rate_count:
            resize_bucket(key.rate_bucket, rate_count, rate_seconds)
            # A rate that has been even so far may still vary as a Poisson count does.
            series.forecast.resolution = max(math.sqrt(rate_count), 2.0) / rate_seconds
            value, series.interval = rate_count / rate_seconds, rate_seconds
        elif series.kind == CATEGORY or series.kind == SHARE:
            if value == value:
                _count_category(table, s, value)
            value = math.nan
            if share_seconds:
                clear_result(series)
            if share_seconds and 2 * series.event_count >= _SHARE_EVENTS:
                value, series.interval = series.match_count / series.event_count, share_seconds
                series.forecast.resolution = 2.0 / series.event_count
                series.match_count = series.event_count = 0
        if value == value:
            series.forecast.is_resolution_fixed = series.kind != NUMBER
            predict_series(series, value, clock, key.zone, key.is_holiday)
            series.sample_sum += series.forecast.origin + series.forecast.value
            series.sample_count += 1
        is_deviating |= series.deviation.is_open
    return is_deviating


@kernel(inner=True)
def _take_samples(key: Record, table: np.ndarray) -> None:
    """If the event is in a new period, set each series' `sample` to its mean in the last one."""
    interval = 0.9 * key.clock.interval
    seconds = SAMPLE_SECONDS if interval < SAMPLE_SECONDS else HOUR if interval < HOUR else DAY
    start = math.floor((key.clock.time - key.zone.offset) / seconds) * seconds
    key.result.has_sample = key.has_peers and start != key.period_start and key.event_count > 0
    if start != key.period_start:
        key.result.sample_time, key.period_start = key.period_start, start
        for s in range(len(table)):
            series = table[s]
            series.sample = series.sample_sum / series.sample_count  # NaN without a value
            series.sample_sum, series.sample_count = 0.0, 0


@kernel(inner=True)
def _apply_policy(
    key: Record, table: np.ndarray, order: np.ndarray, severity: float, is_live: bool
) -> int:
    """Set the event's results, given the `severity` of the series that are in no incident.

    Return the number of normal values that ends a deviation.
    """
    rules, clock, event, limit = key.policy, key.clock, key.event_count, key.alert_severity
    is_raw = key.rate_bucket.min_seconds > 0.0
    quiet_count = policy.get_quiet_count(clock, is_raw)
    if compute_score(severity) > key.threshold:
        policy.assign_series(rules, table, order, key.reasons, limit, event, clock, quiet_count)
    for s in order:
        series = table[s]
        if series.is_muted and series.severity > limit and not series.deviation.is_open:
            open_deviation(series, clock)
        if series.deviation.incident and not series.is_muted:
            severity = max(severity, series.severity)
            for slot in range(policy.MAX_INCIDENTS if series.severity > limit else 0):
                if rules.incidents[slot].number == series.deviation.incident:
                    rules.incidents[slot].last_alert = event
    key.result.score = compute_score(severity)
    record_episode(key, severity, quiet_count * clock.interval)
    key.result.is_alert = key.result.score > key.threshold
    rules.recent_alerts = (2 * rules.recent_alerts + key.result.is_alert) % 2**61
    if key.result.is_alert:
        policy.collect_reasons(table, order, policy.ALL_INCIDENTS, key.reasons)
        can_open = is_live and key.result.transition < 0
        slot = policy.count_alert(rules, table, order, key.result.score, event, is_raw, can_open)
        key.result.transition = max(key.result.transition, slot)
    return quiet_count


@kernel(inner=True)
def score_event(
    key: Record,
    table: np.ndarray,
    links: np.ndarray,
    parameters: np.ndarray,
    row: np.ndarray,
    detector_score: float,
    time: float,
    offset: float,
    is_live: bool,
) -> bool:
    """Score and learn a `row`, given `ODAVG`'s score of it, its Unix time and its UTC offset.

    Return False, with nothing learned, if the key has a `request` first.
    """
    owners, order = links[: len(links) - len(table)], links[len(links) - len(table) :]
    key.result.transition = -1
    key.request = key.request or _find_request(key, table, owners, row)
    if key.request:
        return False
    clock, joint, rules = key.clock, key.joint, key.policy
    key.inputs[0] = key.inputs[FIRST_EVENT_TERM] = math.nan
    advance_clock(clock, to_local_time(key.zone, time, offset))
    _take_samples(key, table)
    is_deviating = _predict_all(key, table, owners, order, row) or key.is_holiday
    if key.has_limits and is_live:
        key.result.transition = policy.find_limit_transition(
            rules, table, order, key.event_count, clock
        )
    joint_scoring.remove_components(joint, table, order, is_deviating)
    for s in order:
        if table[s].is_updated:
            score_series(table[s], key, parameters)
    severity = joint_scoring.score_jointly(
        joint, table, order, clock, detector_score, parameters, key.inputs[:], key.logit_offset
    )
    key.result.score, key.result.is_alert, quiet_count = 0.0, False, QUIET_EVENTS
    if key.warm_at:
        quiet_count = _apply_policy(key, table, order, severity, is_live)
    quiet_count = rules.close_after or quiet_count
    # Among raw events, a short run of normal values also occurs by chance during a fault.
    max_count = QUIET_EVENTS * (2 if key.rate_bucket.min_seconds else 1)
    for s in order:
        if table[s].is_updated or table[s].holiday.is_suppressed:
            value_count = min(quiet_count, max_count if table[s].kind == NUMBER else 6)
            learn_series(table[s], clock, key.alert_severity, value_count)
    if key.result.is_alert:  # or a few gross faults would raise the bound for the next
        statistics = joint.statistics
        bound = GROSS_RATIO / 2 * max(statistics.tail[GROSS], statistics.lower_bound[GROSS])
        statistics.value[GROSS] = min(statistics.value[GROSS], bound)
    if joint.series_count > 1 and not key.is_holiday:
        learn_statistics(joint.history, joint.statistics, clock.time, clock.interval, False)
    if rules.open_count and key.result.transition < 0:
        key.result.transition = policy.find_transition(
            rules, table, key.event_count, clock, quiet_count, is_live
        )
    key.event_count += 1
    if not key.warm_at and is_warm(key.event_count, clock.elapsed):
        key.warm_at = key.event_count
    return True


INPUT_TRACE_DEPTH = len(TERM_NAMES) + 1  # the model's inputs, and the number of open incidents
ALERT = np.dtype([("row", np.int64), ("reasons", REASONS)], align=True)

# The arrays of a bulk call. The first holds each row's detector score, time and offset, and gets its
# score. The second gets each `ALERT`. A row of the third gets, from its third column on, an event's
# number, the time of its sample, and each series' sample. The fourth gets each numeric column's
# value, expected value and alert distance or, if its last axis has length 1, what training needs.
type Buffers = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
NO_TRACE = np.zeros((0, 0, 0))
NO_BUFFERS = np.zeros((0, 0)), np.zeros(0, ALERT), np.zeros((0, 0)), NO_TRACE


@kernel(inner=True)
def _write_outputs(
    key: Record,
    table: np.ndarray,
    i: int,
    alerts: np.ndarray,
    samples: np.ndarray,
    trace: np.ndarray,
) -> bool:
    """Write the trace, the alert and the samples of the row `i`. Return whether a buffer is full."""
    for j in range(len(key.inputs) if trace.shape[2] == 1 else 0):
        trace[i, j, 0], trace[i, -1, 0] = key.inputs[j], key.policy.open_count
    for s in range(len(table) if trace.shape[2] == 3 else 0):
        series = table[s]
        has_value = series.is_updated or series.holiday.is_suppressed
        if series.kind == NUMBER and series.column >= 0 and has_value:
            trace[i, series.column, 0] = series.value
            trace[i, series.column, 1] = series.expected
            trace[i, series.column, 2] = get_alert_distance(series) * key.alert_severity
    run = key.run
    if key.result.is_alert:
        alert, run.alert_count = alerts[run.alert_count], run.alert_count + 1
        alert.row, alert.reasons.count = i, key.reasons.count
        for j in range(key.reasons.count):
            alert.reasons.entries[j] = key.reasons.entries[j]
    if key.result.has_sample:
        sample, run.sample_count = samples[run.sample_count], run.sample_count + 1
        sample[2], sample[3] = key.event_count - 1, key.result.sample_time
        for s in range(len(table)):
            sample[4 + s] = table[s].sample
    return run.alert_count == len(alerts) or run.sample_count == len(samples)


@kernel(entry=True)
def score_rows(
    keys: np.ndarray,
    table: np.ndarray,
    links: np.ndarray,
    parameters: np.ndarray,
    rows: np.ndarray,
    start: int,
    detector_score: float,
    time: float,
    offset: float,
    is_live: bool,
    buffers: Buffers,
) -> float:
    """Do `score_event` from the row `start` on. One kernel serves single events and bulk.

    With `NO_BUFFERS`, it scores one row and returns the score; or `HAS_RESULT` if Python must read
    an alert, a transition or a sample; or `HAS_REQUEST`. Otherwise it releases the GIL, goes on
    until a request, a transition or a full buffer, and sets the key's `run`.
    """
    key, (columns, alerts, samples, trace) = keys[0], buffers
    is_bulk, run = len(columns) > 0, keys[0].run
    run.stop, run.alert_count, run.sample_count = start, 0, 0
    thread_state = release_gil() if is_bulk else 0
    for i in range(start, len(rows)):
        if is_bulk:
            detector_score, time, offset = columns[0, i], columns[1, i], columns[2, i]
        row = rows[i]
        is_scored = score_event(
            key, table, links, parameters, row, detector_score, time, offset, is_live
        )
        if not is_bulk:
            has_result = key.result.is_alert or key.result.transition >= 0 or key.result.has_sample
            return HAS_REQUEST if not is_scored else HAS_RESULT if has_result else key.result.score
        if not is_scored:
            break
        run.stop, columns[3, i] = i + 1, key.result.score
        if _write_outputs(key, table, i, alerts, samples, trace) or key.result.transition >= 0:
            break
    if is_bulk:
        acquire_gil(thread_state)
    return HAS_RESULT
