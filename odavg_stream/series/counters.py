"""Counters: numbers that only rise, which are scored by their rate."""

import math
import re

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import DAY, DOMINANCE, HOUR, MIN_RUN, REMNANT_SHARE
from odavg_stream.series.timestamps import IN_ORDER, Record

_COUNTER_NAME = re.compile(r"[_.](total|count|sum)(\{.*\})?$")  # Prometheus's suffixes

COUNTER = np.dtype(
    [
        ("is_counter", np.bool_),
        ("is_named_total", np.bool_),
        ("rise_count", np.int64),  # less the penalties for falls
        ("value", np.float64),  # the last one in order
        ("rise", np.float64),  # the last positive difference
        ("rising_since", np.float64),  # the clock's `elapsed` at the last fall that was no reset
        # Where the next rate starts: a value, with the clock's `elapsed` and `jump_count`.
        ("base", np.float64),
        ("base_elapsed", np.float64),
        ("base_jump_count", np.int64),
    ],
    align=True,
)


def start_counter(counter: Record, name: object, value: float, elapsed: float) -> None:
    """Prepare for a feature's first `value`. A counter that seldom rises is known by its name."""
    match = _COUNTER_NAME.search(name) if isinstance(name, str) else None
    counter["is_counter"], counter["is_named_total"] = bool(match), match and match[1] == "total"
    counter["value"], counter["base_jump_count"], counter["rising_since"] = value, -1, elapsed


@kernel(inner=True, forceinline=True)
def _is_reset(counter: Record, value: float, clock: Record) -> bool:
    """Return whether a fall to `value` is a restart from 0, and not a loss of what was counted."""
    if counter.rise_count < MIN_RUN or not 0.0 <= value < counter.value / 2:
        return False
    if counter.is_named_total:
        return True
    # A counter that restarts between two sparse samples has counted something by the second.
    is_emptied = value == 0.0 and clock.interval >= HOUR
    return not is_emptied and value <= max(DOMINANCE * counter.rise, REMNANT_SHARE * counter.value)


@kernel(inner=True)
def extract_value(counter: Record, value: float, clock: Record) -> tuple[float, bool]:
    """Return the value to score, and whether the feature has just become a counter or a gauge.

    For a counter it is the rate per second, or per event without timestamps. That is NaN across a
    reset or a gap, for a late event, and while the time stands still.
    """
    was_counter = counter.is_counter
    if clock.status != IN_ORDER:
        return math.nan if was_counter else value, False
    is_valid = clock.jump_count == counter.base_jump_count
    if value > counter.value:
        counter.rise_count, counter.rise = counter.rise_count + 1, value - counter.value
        counter.is_counter |= counter.rise_count >= MIN_RUN
    elif value < counter.value and _is_reset(counter, value, clock):
        is_valid = False
    elif value < counter.value:
        # After a day and more of rising, a fall is a fault. Otherwise it shows a gauge.
        has_risen = counter.rise_count >= MIN_RUN and clock.elapsed - counter.rising_since > DAY
        counter.is_counter &= has_risen
        if not counter.is_counter:  # a sawtooth must not become a counter again
            counter.rise_count = min(counter.rise_count, 0) - (
                MIN_RUN**4 if was_counter else MIN_RUN
            )
        counter.rising_since = clock.elapsed
    counter.value, seconds = value, clock.elapsed - counter.base_elapsed
    if counter.is_counter and is_valid and seconds <= 0.0:
        return math.nan, not was_counter
    rate = (value - counter.base) / seconds * (1.0 if clock.is_timed else clock.interval)
    counter.base, counter.base_elapsed = value, clock.elapsed
    counter.base_jump_count = clock.jump_count
    if not counter.is_counter:
        return value, was_counter
    return min(max(rate, -1e300), 1e300) if is_valid else math.nan, not was_counter
