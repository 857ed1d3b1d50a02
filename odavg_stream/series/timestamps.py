"""Timestamp validation and the interval estimator, for scoring, timeouts and expiry alike."""

from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import (
    BUCKET_SECONDS,
    GAP_INTERVALS,
    HOUR,
    INTERVAL_RATE,
    MAX_JITTER,
    MINUTE,
    WEEK,
)

Record = Any  # one item of a structured array, which kernels change in place

# The status of an event's timestamp. An unconfirmed one is far from the clock: it is either wrong
# or the first after a gap, and only the next timestamp can tell which.
IN_ORDER, LATE, UNCONFIRMED = range(3)

CLOCK = np.dtype(
    [
        ("time", np.float64),  # the latest valid timestamp, in seconds
        ("previous", np.float64),  # the last timestamp as it was given
        ("elapsed", np.float64),  # seconds observed, a gap counting as one interval
        ("interval", np.float64),  # mean seconds between events; a minute without timestamps
        ("jitter", np.float64),  # mean absolute deviation from `interval`
        ("step_count", np.int64),  # steps that `interval` is estimated from
        ("jump_count", np.int64),  # confirmed gaps and setbacks
        ("gap_run", np.int64),  # consecutive steps that were gaps
        ("status", np.int64),
        ("is_timed", np.bool_),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def compute_median(first: float, second: float, third: float) -> float:
    """Return the median of three numbers."""
    return max(min(first, second), min(max(first, second), third))


@kernel(inner=True, forceinline=True)
def validate_time(now: float, previous: float, time: float, max_step: float) -> float:
    """Return the time to trust, given the trusted time `now` and the last two timestamps.

    A step of more than `max_step` seconds takes two consecutive timestamps on the same side.
    """
    if abs(time - now) <= max_step:
        return time
    confirmed = compute_median(now, previous, time)
    return confirmed if abs(confirmed - now) > max_step else now


@kernel(inner=True, forceinline=True)
def get_max_step(clock: Record) -> float:
    """Return the longest step between two timestamps, in seconds, that is not a gap."""
    return max(GAP_INTERVALS * clock.interval, MINUTE)


@kernel(inner=True, forceinline=True)
def _learn_step(clock: Record, step: float) -> None:
    clock.step_count += 1
    rate, error = max(INTERVAL_RATE, 1.0 / clock.step_count), step - clock.interval
    clock.interval = max(clock.interval + rate * error, 1e-9)
    clock.jitter += rate * (abs(error) * (clock.step_count > 1) - clock.jitter)


@kernel(inner=True)
def advance_clock(clock: Record, time: float) -> None:
    """Validate the next event's timestamp, which is NaN if it has none, and learn the interval."""
    clock.interval, clock.status = clock.interval or MINUTE, IN_ORDER
    if time != time:
        clock.time += clock.interval
        clock.elapsed += clock.interval
        clock.previous = clock.time
        return
    if not clock.is_timed:
        clock.time, clock.previous, clock.is_timed = time, time, True
        clock.jump_count += 1
        return
    max_step, clock_time = get_max_step(clock), clock.time
    trusted = validate_time(clock_time, clock.previous, time, max_step)
    if abs(trusted - clock_time) > max_step:
        clock.time, clock.jump_count = trusted, clock.jump_count + 1
        clock.elapsed += clock.interval
        step = min(trusted - clock_time, time - trusted)
        clock.gap_run = clock.gap_run + 1 if step > max_step else 0
        if clock.gap_run > (clock.step_count > 0):  # gaps in a row are a longer interval
            clock.interval, clock.jitter, clock.step_count, clock.gap_run = step, 0.0, 1, 0
        elif trusted > clock_time and clock.step_count:
            _learn_step(clock, max_step)
    step, clock.previous = time - clock.time, time
    if abs(step) > get_max_step(clock):
        clock.status = UNCONFIRMED
        return
    clock.status, clock.gap_run = LATE if step < 0.0 else IN_ORDER, 0
    clock.time, clock.elapsed = max(clock.time, time), clock.elapsed + max(step, 0.0)
    _learn_step(clock, max(step, 0.0))


@kernel(inner=True, forceinline=True)
def is_regular(clock: Record) -> bool:
    """Return whether events come at even steps, or so often that no step is long."""
    is_frequent = clock.interval + clock.jitter < BUCKET_SECONDS
    return is_frequent or clock.jitter <= MAX_JITTER * clock.interval


@kernel(inner=True, forceinline=True)
def has_raw_events(clock: Record) -> bool:
    """Return whether the events are occurrences, such as requests, and not samples of a metric."""
    is_random = clock.jitter > 2 * MAX_JITTER * clock.interval
    return clock.interval < (2 * BUCKET_SECONDS if is_random else 0.5)


ZONE = np.dtype(
    [
        ("offset", np.float64),  # from UTC, of the local clock that cycles follow
        ("last_offset", np.float64),  # of the last timestamp
        ("changed_at", np.float64),  # the Unix time at which `offset` last moved, or 0
        ("is_known", np.bool_),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def to_local_time(zone: Record, time: float, offset: float) -> float:
    """Return a Unix `time`, whose timestamp had this UTC `offset`, on the key's local clock.

    That clock follows a change of one hour, as for daylight saving. Any other change of `offset`
    is only another spelling of the same instants.
    """
    if time != time:
        return time
    if not zone.is_known:
        zone.offset, zone.is_known = offset, True
    elif abs(offset - zone.last_offset) == HOUR and time - zone.changed_at > WEEK:
        zone.offset, zone.changed_at = zone.offset + offset - zone.last_offset, time
    zone.last_offset = offset
    return time + zone.offset
