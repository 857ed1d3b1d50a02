"""Calendar profiles: for each slot of a day, a week or a month, its median over recent cycles."""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.calendar import get_month_slot
from odavg_stream.series.constants import DAY, GAP_INTERVALS, WEEK
from odavg_stream.series.timestamps import Record, compute_median

DAILY, WEEKLY, MONTHLY, CYCLE_COUNT = range(4)
# For each cycle. The median of five days outvotes a weekend, and that of three weeks a holiday.
SLOT_COUNTS, DEPTHS = np.array([288, 336, 31]), np.array([5, 3, 3])
SLOT_SECONDS = np.array([DAY / 288, WEEK / 336, DAY])
CYCLE_SECONDS = SLOT_COUNTS * SLOT_SECONDS
FIRST_SLOTS = np.cumsum(SLOT_COUNTS) - SLOT_COUNTS
FIRST_VALUES = np.cumsum(SLOT_COUNTS * DEPTHS) - SLOT_COUNTS * DEPTHS

PROFILES = np.dtype(
    [
        # For each cycle: the slot in progress, counted from 1970, and the one that ended last.
        ("slots", np.int64, CYCLE_COUNT),
        ("sums", np.float64, CYCLE_COUNT),
        ("value_counts", np.int64, CYCLE_COUNT),
        ("last_slots", np.int64, CYCLE_COUNT),
        ("last_means", np.float64, CYCLE_COUNT),
        ("tie_breakers", np.float32, (CYCLE_COUNT, 2)),  # of the last two slots, by their parity
        # For each slot of all cycles: its median, and its means in recent cycles, newest first.
        ("depths", np.uint8, SLOT_COUNTS.sum()),
        ("medians", np.float32, SLOT_COUNTS.sum()),
        ("means", np.float32, SLOT_COUNTS @ DEPTHS),
    ],
    align=True,
)


@kernel(inner=True, forceinline=True)
def is_resolved(cycle: int, interval: float) -> bool:
    """Return whether a cycle is modelled for values that are `interval` seconds apart."""
    return cycle == WEEKLY or (cycle == MONTHLY) == (interval > DAY / 2)


@kernel(inner=True, forceinline=True)
def _locate_slot(cycle: int, time: float) -> tuple[int, float]:
    """Return the slot of `time`, counted from 1970, and the distance from its centre in slots."""
    position = time * (1.0 / SLOT_SECONDS[cycle])
    slot = math.floor(position + 0.5)
    if cycle == MONTHLY:
        return get_month_slot(time), 0.0
    return slot, position - slot


@kernel(inner=True, forceinline=True)
def _get_index(cycle: int, slot: int, distance: int) -> Any:
    """Return the index in `medians` of the slot at `distance` from one within its cycle."""
    slot, count = slot + distance, SLOT_COUNTS[cycle]
    return np.uint32(FIRST_SLOTS[cycle] + slot + count * (slot < 0) - count * (slot >= count))


@kernel(inner=True, forceinline=True)
def read_profile(
    profiles: Record, cycle: int, time: float, observed: float, min_step: float
) -> tuple[float, int, bool]:
    """Return the profile at `time`, its number of cycles, which may be 0, and if it has a step.

    A step of over `min_step` in the profile is never on the dot, so beside one the result is
    whatever lies between its two levels and is nearest to the `observed` value.
    """
    slot, distance = _locate_slot(cycle, time)
    slot, medians = slot % SLOT_COUNTS[cycle], profiles.medians
    index, before, after = (
        _get_index(cycle, slot, 0),
        _get_index(cycle, slot, -1),
        _get_index(cycle, slot, 1),
    )
    value, depth = np.float64(medians[index]), profiles.depths[index]
    if depth > 1 and min_step < math.inf:
        first, last = medians[before], medians[after]
        earlier, later = medians[_get_index(cycle, slot, -2)], medians[_get_index(cycle, slot, 2)]
        # A job may run a little outside its slots, but must still run inside them.
        low = np.float64(min(first, last, later if distance > 0.0 else earlier))
        high = np.float64(max(first, last, earlier, later))
        slack = 4.0 * min(abs(later - last), abs(earlier - first))  # what the slope explains
        if high - low > min_step + slack:
            return compute_median(low - slack / 2, high + slack / 2, observed), int(depth), True
    neighbour = after if distance > 0.0 else before
    if profiles.depths[neighbour] == depth:
        value += abs(distance) * (medians[neighbour] - value)
    return value, int(depth), False


@kernel(inner=True)
def _update_median(profiles: Record, cycle: int, slot: int, tie_breaker: float) -> None:
    """Set a slot's median. With an even number of cycles, `tie_breaker` is one more."""
    index, first = FIRST_SLOTS[cycle] + slot, FIRST_VALUES[cycle] + slot * DEPTHS[cycle]
    depth, lowest, second, third = int(profiles.depths[index]), math.inf, math.inf, math.inf
    for i in range(depth | 1):
        mean = profiles.means[first + i] if i < depth else tie_breaker
        third, second = min(third, max(second, mean)), min(second, max(lowest, mean))
        lowest = min(lowest, mean)
    profiles.medians[index] = lowest if depth < 2 else second if depth < 4 else third


@kernel(inner=True)
def _finish_slot(profiles: Record, cycle: int, interval: float, tie_breaker: float) -> None:
    """Store the mean of the slot in progress, and interpolate those that sparse values skipped."""
    mean = profiles.sums[cycle] / profiles.value_counts[cycle]
    span = profiles.slots[cycle] - profiles.last_slots[cycle]
    max_span = min(GAP_INTERVALS * interval / SLOT_SECONDS[cycle], SLOT_COUNTS[cycle])
    span = span if 0 < span <= max_span and cycle != MONTHLY else 1
    for back in range(span - 1, -1, -1):
        slot = (profiles.slots[cycle] - back) % SLOT_COUNTS[cycle]
        index, first = FIRST_SLOTS[cycle] + slot, FIRST_VALUES[cycle] + slot * DEPTHS[cycle]
        for i in range(first + DEPTHS[cycle] - 1, first, -1):
            profiles.means[i] = profiles.means[i - 1]
        profiles.means[first] = mean + (profiles.last_means[cycle] - mean) * back / span
        profiles.depths[index] = min(profiles.depths[index] + 1, DEPTHS[cycle])
        if profiles.depths[index] == 1:
            profiles.medians[index] = profiles.means[first]
        # `read_profile` compares five slots. If the last two were a cycle newer than the others,
        # a trend would look like a step.
        slot, parity = (slot - 2) % SLOT_COUNTS[cycle], (profiles.slots[cycle] - back) & 1
        if profiles.depths[FIRST_SLOTS[cycle] + slot]:
            _update_median(profiles, cycle, slot, profiles.tie_breakers[cycle, parity])
        profiles.tie_breakers[cycle, parity] = tie_breaker
    profiles.last_slots[cycle], profiles.last_means[cycle] = profiles.slots[cycle], mean


@kernel(inner=True, forceinline=True)
def learn_profile(
    profiles: Record, cycle: int, time: float, value: float, interval: float, tie_breaker: float
) -> None:
    """Add a value to the slot of `time`."""
    slot = _locate_slot(cycle, time)[0]
    if slot != profiles.slots[cycle]:
        if profiles.value_counts[cycle]:
            _finish_slot(profiles, cycle, interval, tie_breaker)
        profiles.slots[cycle], profiles.sums[cycle], profiles.value_counts[cycle] = slot, 0.0, 0
    profiles.sums[cycle] += value
    profiles.value_counts[cycle] += 1


def erase_span(profiles: Record, start: float, end: float) -> None:
    """Replace the means of the slots from the time `start` to `end` by those of other cycles."""
    for cycle in DAILY, WEEKLY:
        count, depth, seconds = SLOT_COUNTS[cycle], DEPTHS[cycle], SLOT_SECONDS[cycle]
        newest = int(profiles["slots"][cycle]) - 1
        first, last = (math.floor(time / seconds + 0.5) for time in (start, end))
        for slot in range(max(first, newest + 1 - count * depth), min(last, newest) + 1):
            index, age = FIRST_SLOTS[cycle] + slot % count, (newest - slot) // count
            offset = FIRST_VALUES[cycle] + slot % count * depth
            means = profiles["means"][offset : offset + profiles["depths"][index]]
            if age < len(means) > 1:
                means[age] = np.median(np.delete(means, age))
                profiles["medians"][index] = np.median(means)
            elif age < len(means):
                profiles["depths"][index] = 0


@kernel(inner=True)
def rescale_profiles(
    profiles: Record, gain: float, shift: float, kept: tuple[float, float]
) -> None:
    """Multiply the stored values by `gain`, but add `shift` to those of the last `kept` seconds.

    `kept` has one duration for the daily cycle, and one for the others.
    """
    for cycle in range(CYCLE_COUNT):
        slot_count = SLOT_COUNTS[cycle]
        profiles.sums[cycle] += shift * profiles.value_counts[cycle]
        profiles.last_means[cycle] += shift
        for back in range(slot_count):
            slot = (profiles.slots[cycle] - 1 - back) % slot_count
            index, first = FIRST_SLOTS[cycle] + slot, FIRST_VALUES[cycle] + slot * DEPTHS[cycle]
            for i in range(profiles.depths[index]):
                is_recent = (back + i * slot_count) * SLOT_SECONDS[cycle] < kept[min(cycle, 1)]
                mean = profiles.means[first + i]
                profiles.means[first + i] = compute_median(
                    -1e37, mean + shift if is_recent else gain * mean, 1e37
                )
            _update_median(profiles, cycle, slot, gain * profiles.medians[index])
