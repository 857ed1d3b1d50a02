"""Whether a field still comes. One that always did, and has stopped, is missing."""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import (
    MIN_RUN,
    MINUTE,
    SETBACK_EVENTS,
    TIMEOUT_MARGIN,
    WARM_UP_EVENTS,
    WEEK,
)
from odavg_stream.series.timestamps import Record

PRESENCE = np.dtype(
    [
        ("value_count", np.int64),
        ("absent_count", np.int64),  # events since the last value
        ("longest_absences", np.float64, 2),  # in events, slowly decaying
        ("last_seen", np.float64),  # the clock's `elapsed` at the last value
        ("is_missing", np.bool_),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def record_present(presence: Record, clock: Record) -> None:
    """Count an event that has the field."""
    longest, decay = presence.longest_absences, 1.0 - MINUTE / WEEK
    longest[1] = max(longest[1] * decay, min(longest[0], presence.absent_count))
    longest[0] = max(longest[0] * decay, presence.absent_count)
    presence.value_count += 1
    presence.absent_count, presence.last_seen, presence.is_missing = 0, clock.elapsed, False


@kernel(inner=True)
def record_absent(presence: Record, clock: Record, timeout: float) -> bool:
    """Count an event that lacks the field. Return whether it has just become missing.

    That takes at least `timeout` seconds, and longer than an absence that it has had twice.
    """
    presence.absent_count += 1
    allowed_count = 2 * TIMEOUT_MARGIN * presence.longest_absences[1]
    if presence.is_missing or presence.value_count < max(WARM_UP_EVENTS, allowed_count):
        return False
    seconds = clock.elapsed - presence.last_seen
    is_long = seconds >= MINUTE or presence.absent_count >= 3 * SETBACK_EVENTS
    is_late = is_long and seconds >= timeout
    presence.is_missing = is_late and presence.absent_count > max(MIN_RUN, allowed_count)
    return presence.is_missing


@kernel(inner=True, forceinline=True)
def has_expired(presence: Record, clock: Record) -> bool:
    """Return whether the field's series can be freed."""
    is_stray = presence.value_count < WARM_UP_EVENTS or clock.elapsed - presence.last_seen > WEEK
    return is_stray and presence.absent_count > SETBACK_EVENTS
