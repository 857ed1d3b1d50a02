"""The incident policy: which alerts of a key open an incident, and when each one closes."""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring.deviation import NO_INCIDENT, open_deviation
from odavg_stream.scoring.series import NUMBER, SHARE, UNUSED
from odavg_stream.series.constants import (
    ADAPT_SECONDS,
    DEBOUNCE_ALERTS,
    MINUTE,
    QUIET_EVENTS,
    QUIET_SECONDS,
    SUSTAIN_SHARE,
)
from odavg_stream.series.timestamps import Record

MAX_REASONS, MAX_INCIDENTS = 10, 8
CLOSED, DEVIATION, SILENCE, LIMIT, FORECAST = range(5)  # the kind of an incident's slot
OPEN, RECOVERED, NEW_NORMAL = range(3)  # the outcome of a transition
NOT_ANNOUNCED = -1
ALL_INCIDENTS: Any = np.int64(-1)  # a literal would compile each callee once more
MISSING_FIELD, PAST_LIMIT, NEAR_LIMIT = -2, -3, -4  # in place of a reason's statistic
_MIN_SHARE, _MAIN_SHARE = 0.01, 0.2  # of an alert, for a series to be listed and to be part of it

REASON = np.dtype(
    [
        ("series", np.int32),
        ("statistic", np.int16),
        ("is_rate", np.bool_),
        ("share", np.float64),
        ("value", np.float64),
        ("expected", np.float64),
    ],
    align=True,
)
REASONS = np.dtype([("count", np.int64), ("entries", REASON, MAX_REASONS)], align=True)

INCIDENT = np.dtype(
    [
        ("kind", np.int64),
        ("number", np.int64),  # by which its series refer to it
        ("first_event", np.int64),  # events are counted from 0 within their key
        ("start", np.int64),  # the event that announced it, which history never does
        ("last_alert", np.int64),
        ("alert_count", np.int64),
        ("opened_at", np.float64),  # on the clock's `elapsed`
        ("peak", np.float64),
        ("outcome", np.int64),
        ("crossing", np.float64),  # of a forecast: when the limit is expected to be crossed
        ("reasons", REASONS),  # of its highest alert
    ],
    align=True,
)

POLICY = np.dtype(
    [
        ("open_after", np.int64),  # as set, or 0
        ("close_after", np.int64),
        ("open_count", np.int64),  # slots in use
        ("last_number", np.int64),
        ("recent_alerts", np.int64),  # a bit for each of the last events, the newest lowest
        ("run_count", np.int64),  # alerts since the last long pause, for a large `open_after`
        ("incidents", INCIDENT, MAX_INCIDENTS),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def get_quiet_count(clock: Record, is_raw: bool) -> int:
    """Return the default number of events without an alert that closes an incident."""
    if is_raw:
        return max(QUIET_EVENTS, math.ceil(MINUTE / max(clock.interval, 1e-3)))
    return int(min(max(QUIET_SECONDS / clock.interval, QUIET_EVENTS / 4 + 1), QUIET_EVENTS))


@kernel(inner=True, forceinline=True)
def _get_weight(series: Record, number: int) -> float:
    is_counted = series.kind != UNUSED and not series.is_muted
    is_counted &= number < 0 or series.deviation.incident == number
    # When one category takes over, the fall of the others says less than its rise.
    is_displaced = series.kind == SHARE and series.value < series.expected
    severity = min(series.severity, 1e30) / (1 + is_displaced) * is_counted
    # Past the threshold it grows slowly, so that one gross feature hides no other.
    return severity**4 if severity < 1.0 else 1.0 + 4.0 * math.log(severity)


@kernel(inner=True)
def collect_reasons(table: np.ndarray, order: np.ndarray, number: int, reasons: Record) -> float:
    """List the series of the incident `number`, or `ALL_INCIDENTS`, from the most severe down.

    Return the sum of their weights.
    """
    total, items = 0.0, reasons.entries
    reasons.count = 0
    for s in order:
        total += _get_weight(table[s], number)
    for s in order:
        series, i = table[s], reasons.count
        share = _get_weight(series, number) / total
        if not share > min(_MIN_SHARE, 0.5 / len(order)):
            continue
        while i and items[i - 1].share < share:
            if i < MAX_REASONS:
                items[i] = items[i - 1]
            i -= 1
        if i < MAX_REASONS:
            item = items[i]
            reasons.count = min(reasons.count + 1, MAX_REASONS)
            item.series, item.statistic, item.share = s, series.statistic, share
            item.value = series.value
            item.expected = series.expected if series.kind == NUMBER else abs(series.expected)
            item.is_rate = series.kind == NUMBER and series.counter.is_counter
    return total


@kernel(inner=True)
def _begin_incident(policy: Record, kind: int, event: int, clock: Record) -> int:
    """Return the slot of a new incident, or -1 if all are in use."""
    for slot in range(MAX_INCIDENTS):
        incident = policy.incidents[slot]
        if incident.kind == CLOSED:
            policy.open_count, policy.last_number = policy.open_count + 1, policy.last_number + 1
            incident.kind, incident.number, incident.outcome = kind, policy.last_number, OPEN
            incident.first_event, incident.last_alert, incident.start = event, event, NOT_ANNOUNCED
            incident.opened_at, incident.alert_count, incident.peak = clock.elapsed, 0, 0.0
            incident.reasons.count = 0
            return slot
    return -1


@kernel(inner=True)
def begin_silence(policy: Record, table: np.ndarray, s: int, event: int, clock: Record) -> None:
    """Add the series `s`, whose field has just become missing, to an incident of this event."""
    slot = -1
    for i in range(MAX_INCIDENTS):
        if policy.incidents[i].kind == SILENCE and policy.incidents[i].first_event == event:
            slot = i
    slot = slot if slot >= 0 else _begin_incident(policy, SILENCE, event, clock)
    reasons = policy.incidents[max(slot, 0)].reasons
    if slot >= 0 and reasons.count < MAX_REASONS:
        item = reasons.entries[reasons.count]
        reasons.count += 1
        item.series, item.statistic, item.expected = s, MISSING_FIELD, table[s].expected
        item.is_rate = table[s].kind != NUMBER or table[s].counter.is_counter


@kernel(inner=True)
def find_limit_transition(
    policy: Record, table: np.ndarray, order: np.ndarray, event: int, clock: Record
) -> int:
    """Return the slot of an incident of a limit or a forecast that opens or closes now, or -1."""
    for s in order:
        limits = table[s].limits
        for kind in range(LIMIT, FORECAST + 1):
            is_active, slot = limits.is_crossed if kind == LIMIT else limits.is_forecast, -1
            for i in range(MAX_INCIDENTS if policy.open_count else 0):
                incident = policy.incidents[i]
                if incident.kind == kind and incident.reasons.entries[0].series == s:
                    slot = i
            # Two slots are left for deviations.
            if is_active and slot < 0 and policy.open_count < MAX_INCIDENTS - 2:
                slot = _begin_incident(policy, kind, event, clock)
                incident = policy.incidents[slot]
                incident.start, incident.reasons.count = event, 1
                incident.crossing = clock.time + max(limits.crossing - clock.elapsed, 0.0)
                item = incident.reasons.entries[0]
                item.series, item.statistic = s, PAST_LIMIT if kind == LIMIT else NEAR_LIMIT
                item.share, item.value, item.expected = 1.0, limits.value, limits.limit
                return slot
            if slot >= 0 and not is_active:
                policy.incidents[slot].kind, policy.incidents[slot].outcome = -kind, RECOVERED
                policy.open_count -= 1
                return slot
    return -1


@kernel(inner=True)
def assign_series(
    policy: Record,
    table: np.ndarray,
    order: np.ndarray,
    reasons: Record,
    alert_severity: float,
    event: int,
    clock: Record,
    quiet_count: int,
) -> None:
    """Give the series behind a new alert an incident: the newest if that is young, or a new one."""
    newest = -1
    for slot in range(MAX_INCIDENTS):
        incident = policy.incidents[slot]
        if incident.kind == DEVIATION:
            newest = (
                slot if newest < 0 or incident.number > policy.incidents[newest].number else newest
            )
    # One fault takes a few events to reach all its features, and may pause as it ends.
    incident = policy.incidents[max(newest, 0)]
    if newest < 0 or event - incident.first_event > quiet_count:
        slot = _begin_incident(policy, DEVIATION, event, clock)
        newest = slot if slot >= 0 else newest
    if newest < 0:
        return
    total = collect_reasons(table, order, NO_INCIDENT, reasons)
    for s in order:
        series, weight = table[s], _get_weight(table[s], NO_INCIDENT)
        is_main = weight > _MAIN_SHARE * total or series.evidence > SUSTAIN_SHARE * alert_severity
        if weight and (is_main or s == reasons.entries[0].series):
            if not series.deviation.is_open:
                open_deviation(series, clock)
            series.deviation.incident = policy.incidents[newest].number
    policy.incidents[newest].last_alert = event


@kernel(inner=True)
def count_alert(
    policy: Record,
    table: np.ndarray,
    order: np.ndarray,
    score: float,
    event: int,
    is_raw: bool,
    is_live: bool,
) -> int:
    """Count an alert in the incidents whose `last_alert` it is. Return the slot that it opens."""
    required_count = policy.open_after or (DEBOUNCE_ALERTS if is_raw else 1)
    recent_count = 0
    for age in range(min(2 * required_count - 1, 61)):
        recent_count += policy.recent_alerts >> age & 1
    policy.run_count = policy.run_count + 1 if 2 * recent_count > 31 else recent_count
    opened = -1
    for slot in range(MAX_INCIDENTS):
        incident = policy.incidents[slot]
        if incident.kind != DEVIATION or incident.last_alert != event:
            continue
        incident.alert_count += 1
        is_opening = is_live and opened < 0 and incident.start == NOT_ANNOUNCED
        is_opening &= policy.run_count >= required_count
        if is_opening:
            opened, incident.start, incident.alert_count = slot, event, required_count
        if is_opening or score > incident.peak:
            incident.peak = score
            number = incident.number if policy.open_count > 1 else ALL_INCIDENTS
            collect_reasons(table, order, number, incident.reasons)
    return opened


@kernel(inner=True)
def find_transition(
    policy: Record, table: np.ndarray, event: int, clock: Record, quiet_count: int, is_live: bool
) -> int:
    """Return the slot of an incident that closes now, or of a silence that opens, or -1."""
    for slot in range(MAX_INCIDENTS):
        incident = policy.incidents[slot]
        if incident.kind != DEVIATION and incident.kind != SILENCE:
            continue
        is_active = is_missing = False
        for i in range(incident.reasons.count if incident.kind == SILENCE else 0):
            is_missing |= table[incident.reasons.entries[i].series].presence.is_missing
        for s in range(len(table)):
            series = table[s]
            if series.deviation.adapted_incident == incident.number:
                incident.outcome = NEW_NORMAL
            if series.deviation.incident == incident.number:
                is_missing |= series.presence.is_missing
                is_active |= not series.presence.is_missing
        if is_missing and clock.elapsed - incident.opened_at >= ADAPT_SECONDS:
            incident.outcome, is_missing = NEW_NORMAL, False
        is_announced = incident.start != NOT_ANNOUNCED
        if is_missing and incident.kind == SILENCE and is_live and not is_announced:
            incident.start = event
            return slot
        is_recent = incident.kind == DEVIATION and event - incident.last_alert < quiet_count
        # History raises no records, so it leaves an announced incident for live events.
        if is_active or is_missing or is_recent or (is_announced and not is_live):
            continue
        for s in range(len(table)):
            if table[s].deviation.incident == incident.number:
                table[s].deviation.incident = NO_INCIDENT
        incident.kind, policy.open_count = -incident.kind * is_announced, policy.open_count - 1
        if is_announced:
            incident.outcome, policy.recent_alerts = incident.outcome or RECOVERED, 0
            return slot
    return -1
