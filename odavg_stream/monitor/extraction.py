"""From an event to a value for each series: numbers, rates, category shares and the event rate."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import SAMPLE_SECONDS
from odavg_stream.monitor import policy
from odavg_stream.scoring.limits import check_limits
from odavg_stream.scoring.series import (
    CATEGORY,
    EVENT_RATE,
    NUMBER,
    SHARE,
    UNUSED,
    clear_result,
    predict_series,
)
from odavg_stream.series import presence
from odavg_stream.series.buckets import fill_bucket, hold_bucket_size, resize_bucket
from odavg_stream.series.constants import (
    BUCKET_SECONDS,
    DAY,
    HOUR,
    MAX_CATEGORIES,
    WARM_UP_EVENTS,
)
from odavg_stream.series.counters import extract_value
from odavg_stream.series.timestamps import (
    Record,
    has_raw_events,
)

# What Python must do before an event can be scored: add a series for a feature, a category or the
# event rate, or restart one that has turned from a gauge into a counter or back.
NO_REQUEST, ADD_FEATURE, ADD_CATEGORY, ADD_EVENT_RATE, RESTART_SERIES = range(5)
NO_SERIES = -1
_SHARE_EVENTS = int(BUCKET_SECONDS)  # the fewest events that a share is measured over


@kernel(inner=True, forceinline=True)
def find_request(key: Record, table: np.ndarray, owners: np.ndarray, row: np.ndarray) -> int:
    """Return the first series that Python must add before `row` can be scored, if any."""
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
def predict_all(
    key: Record, table: np.ndarray, owners: np.ndarray, order: np.ndarray, row: np.ndarray
) -> bool:
    """Give each series its value from `row`, if it has one. Return whether any is deviating."""
    clock, is_deviating, is_raw = key.clock, False, key.rate_bucket.min_seconds > 0.0
    share_count, share_seconds = fill_bucket(key.share_bucket, clock, _SHARE_EVENTS)
    if share_count:
        hold_bucket_size(key.share_bucket, share_count, share_seconds)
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
def take_samples(key: Record, table: np.ndarray) -> None:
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
