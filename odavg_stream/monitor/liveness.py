"""When each key was last seen, and the deadline by which its next event is overdue."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import (
    DAY,
    GAP_INTERVALS,
    MAX_JITTER,
    MAX_UNCONFIRMED_STEP,
    MIN_REGULAR_GAPS,
    MINUTE,
    SETBACK_EVENTS,
    TIMEOUT_MARGIN,
    WEEK,
)
from odavg_stream.series.timestamps import (
    CLOCK,
    Record,
    advance_clock,
    get_max_step,
    is_regular,
    validate_time,
)

MIN_OBSERVED_SECONDS = 5 * MINUTE  # before a key can time out

LIVENESS = np.dtype(
    [
        ("clock", CLOCK),  # on the key's own timestamps, which may be off by hours
        ("last_seen", np.float64),  # this and `deadline` are on the feed's time
        ("deadline", np.float64),  # infinite if there is none
        ("timeout", np.float64),
        ("gap_count", np.int64),
        # Sums that decay over a week: seconds, those in outages, and outages.
        ("observed_seconds", np.float64),
        ("outage_seconds", np.float64),
        ("outage_count", np.float64),
        ("longest_gaps", np.float64, 3),
        ("batch_seconds", np.float64),  # how far its own time has moved since the feed's last did
        ("batch_end", np.float64),  # where the feed's time was before this key set it back
        ("waited_seconds", np.float64),  # by the wall clock, since its last event
        ("silent_seconds", np.float64),  # after which its open incident began, or 0
        ("start", np.int64),  # the feed's `event_count` then
        ("was_muted", np.bool_),  # whether a mute window explains its present gap
    ],
    align=True,
)

# All keys together.
FEED = np.dtype(
    [
        ("now", np.float64),  # the latest valid time of any event
        ("previous", np.float64),  # the last timestamp as it was given
        ("old_count", np.int64),  # consecutive events that were over a minute behind `now`
        ("old_since", np.float64),
        ("leader_timeout", np.float64),  # of the key that has set `now`, whose clock may be ahead
        ("next_sweep", np.float64),  # when bulk calls next look for expired keys
        ("earliest_deadline", np.float64),  # a lower bound
        ("timeout", np.float64),  # the user's, for all keys, or 0
        ("key_count", np.int64),
        ("event_count", np.int64),
        ("backward_count", np.int64),  # events that were older than their key's last
        ("is_timed", np.int64),
        ("silent_seconds", np.float64),  # as for a key, if all have stopped
        ("start", np.int64),
        ("interval", np.float64),  # of the key with the shortest
        ("is_history", np.int64),  # whether the last events were history
    ]
)


@kernel(inner=True)
def _learn_gap(liveness: Record, gap: float, max_step: float) -> None:
    """Count a gap between two events, and set how long the next may be."""
    is_outage = liveness.gap_count >= MIN_REGULAR_GAPS and gap > max_step
    decay = math.exp(-gap / WEEK)
    liveness.gap_count += 1
    liveness.observed_seconds = liveness.observed_seconds * decay + gap
    liveness.outage_seconds = liveness.outage_seconds * decay + gap * is_outage
    liveness.outage_count = liveness.outage_count * decay + is_outage
    # A writer that seldom flushes looks silent by the wall clock, with no gap in its timestamps.
    length = max(gap, liveness.silent_seconds, liveness.waited_seconds)
    decay, liveness.waited_seconds = math.exp(-length / WEEK), 0.0
    for i in range(3):
        decayed = liveness.longest_gaps[i] * decay
        liveness.longest_gaps[i], length = max(decayed, length), min(decayed, length)
    is_known = liveness.gap_count >= MIN_REGULAR_GAPS
    is_known &= liveness.observed_seconds >= MIN_OBSERVED_SECONDS
    is_intermittent = liveness.outage_count > 2.0
    is_intermittent &= liveness.outage_seconds > MAX_JITTER * liveness.observed_seconds
    # A gap may be the first of a longer interval, so the next is waited for as long.
    expected_gap = max(liveness.longest_gaps[2], min(gap, DAY) * (gap > max_step))
    liveness.timeout = max(get_max_step(liveness.clock), TIMEOUT_MARGIN * expected_gap)
    if not is_known or is_intermittent or not is_regular(liveness.clock):
        liveness.timeout = math.inf


@kernel(inner=True, forceinline=True)
def _get_valid_time(feed: Record, liveness: Record, time: float) -> float:
    """Return how far an event of a key at `time` takes the time of all keys."""
    max_step = max(MAX_UNCONFIRMED_STEP, GAP_INTERVALS * liveness.clock.interval, feed.timeout)
    if not feed.is_timed or time <= feed.now:
        return time
    return validate_time(feed.now, feed.previous, time, max_step)


@kernel(inner=True)
def _advance_feed(feed: Record, liveness: Record, time: float) -> None:
    """Move `now` on, or set it back once only old timestamps have come for long."""
    valid_time, feed.previous = _get_valid_time(feed, liveness, time), time
    # The record that closes a silence gives its whole length.
    if feed.silent_seconds:
        feed.silent_seconds = max(feed.silent_seconds, time - feed.now)
    if liveness.silent_seconds:
        liveness.silent_seconds = max(liveness.silent_seconds, time - liveness.last_seen)
    feed.old_count = feed.old_count + 1 if time < feed.now - MINUTE else 0
    feed.old_since = min(feed.old_since, time) if feed.old_count > 1 else time
    is_set_back = feed.old_count >= SETBACK_EVENTS and time - feed.old_since > feed.leader_timeout
    if is_set_back or not feed.is_timed:
        if liveness.clock.previous <= time and feed.now - time < DAY:
            liveness.batch_end = feed.now  # this key may only be catching up
        feed.now, feed.is_timed, feed.old_count = time, 1, 0
    if valid_time == time and time >= feed.now:
        feed.leader_timeout = min(GAP_INTERVALS * liveness.clock.interval, DAY)
    feed.now = max(feed.now, valid_time)


@kernel(_nrt=False, nogil=False)
def record_event(feeds: np.ndarray, table: np.ndarray, slot: int, time: float) -> bool:
    """Count an event of the key at `slot`. Return whether that key, or the feed, was silent."""
    feed, liveness = feeds[0], table[slot]
    clock, gap, max_step = liveness.clock, 0.0, get_max_step(liveness.clock)
    feed.event_count += 1
    if time == time:
        _advance_feed(feed, liveness, time)
        gap = (
            time - max(clock.time, clock.previous * (clock.previous <= time))
            if clock.is_timed
            else 0.0
        )
        feed.backward_count += clock.is_timed and time < clock.previous
        advance_clock(clock, time)
        if feed.now != liveness.last_seen and time > liveness.batch_end:
            liveness.batch_seconds = 0.0
        elif 0.0 < gap <= max_step:
            liveness.batch_seconds += gap
        if gap > 0.0 and not liveness.was_muted:
            _learn_gap(liveness, min(gap, WEEK) if time > feed.now else gap, max_step)
        liveness.was_muted = False
    # A key that sends its rows in batches is away for as long as one covers.
    timeout = feed.timeout or max(liveness.timeout, TIMEOUT_MARGIN * liveness.batch_seconds)
    was_silent = liveness.silent_seconds > 0.0 or feed.silent_seconds > 0.0
    # An unconfirmed time past the deadline is wrong, or ends a silence that the next event shows.
    is_ahead = time > max(feed.now, liveness.deadline) and abs(gap) > max_step
    if not is_ahead or was_silent or feed.is_history:
        is_plausible = was_silent or time - feed.now < timeout < math.inf
        liveness.last_seen = time if is_plausible and time > feed.now else feed.now
        liveness.deadline = liveness.last_seen + timeout if feed.is_timed else math.inf
    feed.earliest_deadline = min(feed.earliest_deadline, liveness.deadline)
    return liveness.silent_seconds > 0.0 or (feed.silent_seconds > 0.0 and timeout < math.inf)


@kernel(_nrt=False, nogil=False)
def is_overdue(feeds: np.ndarray, table: np.ndarray, now: float) -> bool:
    """Return whether any key has passed its deadline, and has no incident for it yet."""
    feed = feeds[0]
    if feed.silent_seconds or not now > feed.earliest_deadline:
        return False
    feed.earliest_deadline = math.inf
    for slot in range(min(feed.key_count, len(table))):
        if not table[slot].silent_seconds:
            feed.earliest_deadline = min(feed.earliest_deadline, table[slot].deadline)
    return now > feed.earliest_deadline


@kernel(_nrt=False, nogil=False)
def validate_event_time(feeds: np.ndarray, table: np.ndarray, slot: int, time: float) -> float:
    """Return the time up to which an event of the key at `slot` shows other keys to be absent."""
    return _get_valid_time(feeds[0], table[slot], time) if time == time else time


@kernel(_nrt=False)
def record_rows(
    feeds: np.ndarray,
    table: np.ndarray,
    slots: np.ndarray,
    times: np.ndarray,
    start: int,
    checks_deadlines: bool,
) -> tuple[int, bool]:
    """Do `record_event` from `start` on for the rows with a slot, after `is_overdue` if asked.

    Return the first row for which either is true, and whether that row has been recorded.
    """
    for i in range(start, len(slots)):
        if slots[i] < 0:
            continue
        now = validate_event_time(feeds, table, slots[i], times[i])
        if checks_deadlines and is_overdue(feeds, table, now):
            return i, False
        if record_event(feeds, table, slots[i], times[i]):
            return i, True
    return len(slots), True
