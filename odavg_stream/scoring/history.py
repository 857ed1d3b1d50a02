"""What each statistic has reached before: its block maxima, and its maxima at this time of day.

The model sees a statistic only relative to this history, so it needs no unit and no distribution.
"""

import math

import numpy as np

from odavg_stream.core.intrinsics import shift_right
from odavg_stream.core.jit import kernel
from odavg_stream.scoring.quantiles import (
    MISSING,
    TOP_BIT,
    count_at_least,
    decode_number,
    encode_number,
    refine_code,
)
from odavg_stream.series.constants import (
    BLOCK_VALUES,
    DAY,
    EPISODE_SHARE,
    HOUR,
    MIN_SPREAD,
    MINUTE,
    QUANTILES,
    WEEK,
)
from odavg_stream.series.timestamps import Record

BLOCK_COUNT, MIN_BLOCKS = 256, 16
_MAX_PENDING = BLOCK_COUNT // 4
_MAX_FLOAT = np.finfo(np.float32).max  # a masked value is lowered by this, which needs no branch
STALE = 2**20  # a `stale_count` at which the quantiles are set before the next value is scored
# The schedule holds four days in slots of half an hour, and two weeks in slots of four hours.
_DAY_SLOTS, _WEEK_SLOTS, _SLOT_SECONDS = 48, 42, HOUR / 2
_SLOTS_PER_WEEK_SLOT = int(WEEK / _WEEK_SLOTS / _SLOT_SECONDS)
_SCHEDULE_STEPS = 16  # for each factor of e

# What the model sees of each statistic. All are logarithms that grow with its value.
INPUTS = ("over_gate", "z_score", "over_tail", "rarity", "tail_score")


def create_statistics_dtype(count: int, has_schedule: bool) -> np.dtype:
    """Return the record of `count` statistics. Each field's first axis has an item for each one.

    What every value reads is thus contiguous, and is updated by vector instructions.
    """
    fields = [
        ("value", np.float32, ()),  # for the present event; negative if there is none
        ("discount", np.float32, ()),  # 1, or less where the schedule expects a high value now
        ("allowance", np.float32, ()),  # the value is scored as if it were this share smaller
        ("block_maximum", np.float32, ()),  # of the discounted values
        ("slot_maximum", np.float32, ()),
        ("lower_bound", np.float32, ()),  # of the quantiles
        ("mask_count", np.int32, ()),  # values for which it may still lag behind a past deviation
        ("gate", np.float32, ()),  # the model is evaluated only above it; infinite at first
        ("median", np.float32, ()),
        ("tail", np.float32, ()),
        ("maximum", np.float32, ()),
        ("valid_count", np.int32, ()),  # of the blocks that the quantiles are from
        ("blocks", np.int16, (BLOCK_COUNT,)),  # codes of block maxima, newest first
    ]
    if has_schedule:
        fields += [
            ("scheduled", np.uint8, ()),  # the schedule at the present slot
            ("week_slot_maximum", np.uint8, ()),
            ("daily", np.uint8, (_DAY_SLOTS, 4)),
            ("weekly", np.uint8, (_WEEK_SLOTS, 2)),
        ]
    return np.dtype([(name, kind, (count, *shape)) for name, kind, shape in fields], align=True)


HISTORY = np.dtype(
    [
        ("block_size", np.int64),
        ("value_count", np.int64),  # in the block in progress
        ("block_count", np.int64),
        ("pending_count", np.int64),  # the newest blocks, which are of an open deviation
        ("stale_count", np.int64),  # blocks since the quantiles were set
        ("slot", np.int64),  # of the schedule, counted from 1970
        ("time", np.float64),  # of the last value
        ("ends", np.uint32, BLOCK_COUNT),  # that time for each block, modulo 2 ** 32
    ]
)


def clear_statistics(statistics: Record) -> None:
    """Give the `statistics` an empty history."""
    statistics["value"] = statistics["block_maximum"] = statistics["blocks"] = MISSING
    statistics["discount"], statistics["gate"] = 1.0, math.inf


def add_to_schedule(statistics: Record, times: np.ndarray, now: float, ratios: np.ndarray) -> None:
    """Note that each statistic was at its multiple `ratios` of its gate at some past `times`."""
    codes = np.minimum(_SCHEDULE_STEPS * np.log(np.fmax(ratios, 1.0)), 255).astype(np.uint8)
    for slot in np.unique(times // _SLOT_SECONDS).astype(int).tolist():
        age = now - slot * _SLOT_SECONDS
        cells = [
            statistics["weekly"][:, slot // _SLOTS_PER_WEEK_SLOT % _WEEK_SLOTS, int(age > WEEK)]
        ]
        if 0 <= age < 4 * DAY:
            cells.append(statistics["daily"][:, slot % _DAY_SLOTS, int(age // DAY)])
        for cell in cells:
            np.maximum(cell, codes, out=cell)


def hide_blocks(history: Record, statistics: Record, start: float, end: float) -> None:
    """Take the values from the time `start` to `end` out of the blocks.

    `reveal_blocks` brings them back, since their codes only change sign.
    """
    now = history["time"]
    ends = now - (int(now) - history["ends"][: history["block_count"]].astype(int)) % 2**32
    starts = np.append(ends[1:], -math.inf)
    blocks = statistics["blocks"][:, : len(ends)]
    is_hidden = (ends >= math.floor(start)) & (starts < end) & (blocks >= 0)
    blocks[is_hidden] = -2 - np.minimum(blocks[is_hidden], 2**15 - 2)
    if end > ends[:1].max(initial=-math.inf):
        statistics["block_maximum"] = MISSING
    history["stale_count"] = STALE


def erase_schedule(history: Record, statistics: Record, start: float, end: float) -> None:
    """Take the values from the time `start` to `end` out of the schedule."""
    now = history["time"]
    slots = np.arange(max(start, now - 2 * WEEK) // _SLOT_SECONDS, end // _SLOT_SECONDS + 1)
    for slot in slots.astype(int).tolist():
        age, week_slot = history["slot"] - slot, slot // _SLOTS_PER_WEEK_SLOT
        week_age = history["slot"] // _SLOTS_PER_WEEK_SLOT - week_slot
        if 0 < age <= 4 * _DAY_SLOTS:
            statistics["daily"][:, slot % _DAY_SLOTS, (age - 1) // _DAY_SLOTS] = 0
        if 0 < week_age <= 2 * _WEEK_SLOTS:
            statistics["weekly"][:, week_slot % _WEEK_SLOTS, (week_age - 1) // _WEEK_SLOTS] = 0
        statistics["slot_maximum"] *= age != 0
        statistics["week_slot_maximum"] *= week_age != 0


def reveal_blocks(history: Record, statistics: Record) -> None:
    """Undo what `hide_blocks` did."""
    blocks = statistics["blocks"]
    blocks[blocks < MISSING] = -2 - blocks[blocks < MISSING]
    history["stale_count"] = STALE


@kernel(inner=True)
def update_quantiles(history: Record, statistics: Record) -> None:
    """Set each statistic's quantiles from its blocks, leaving out the pending ones."""
    history.stale_count, start, stop = 0, history.pending_count, history.block_count
    for s in range(len(statistics.value)):
        blocks = statistics.blocks[s]
        count = statistics.valid_count[s] = count_at_least(blocks, start, stop, MISSING + 1, False)
        statistics.gate[s] = math.inf
        if count >= MIN_BLOCKS // 4:
            median_rank = int((1 - QUANTILES[0]) * count + 1)
            gate_rank = int((1 - QUANTILES[1]) * count + 1)
            tail_rank = int((1 - QUANTILES[2]) * count + 1.5)
            median = gate = tail = 0
            for bit in range(TOP_BIT, -1, -1):  # in one loop, the CPU overlaps the three searches
                median = refine_code(blocks, start, stop, median_rank, median, bit)
                gate = refine_code(blocks, start, stop, gate_rank, gate, bit)
                tail = refine_code(blocks, start, stop, tail_rank, tail, bit)
            statistics.median[s], statistics.gate[s] = decode_number(median), decode_number(gate)
            statistics.tail[s] = decode_number(tail)
            highest = np.int16(0)
            for i in range(BLOCK_COUNT):
                highest = max(highest, blocks[i] if start <= i < stop else np.int16(0))
            statistics.maximum[s] = decode_number(highest)


@kernel(inner=True)
def _merge_blocks(history: Record, statistics: Record, group_size: int, count: int) -> None:
    """Replace each `group_size` of the newest `count` blocks by their maximum."""
    merged_count = -(-count // group_size)
    for s in range(len(statistics.value)):
        blocks = statistics.blocks[s]
        target = size = 0
        for i in range(history.block_count):
            blocks[target] = max(blocks[target], blocks[i]) if size else blocks[i]
            size = (size + 1) * (size + 1 < group_size and i + 1 < count)
            target += not size
    for i in range(history.block_count - count + merged_count):
        history.ends[i] = history.ends[
            i * group_size if i < merged_count else i + count - merged_count
        ]
    history.block_count -= count - merged_count


@kernel(inner=True)
def release_blocks(history: Record, statistics: Record, is_normal: bool) -> None:
    """End a deviation. Its blocks count as one, or outweigh older ones if it `is_normal` now."""
    pending_count, history.pending_count = history.pending_count, 0
    if is_normal:
        history.block_count = min(history.block_count, max(3 * pending_count, 2 * MIN_BLOCKS))
    elif pending_count:
        for s in range(len(statistics.value)):
            code = encode_number(statistics.block_maximum[s])
            statistics.blocks[s, 0] = max(statistics.blocks[s, 0], code)
            statistics.block_maximum[s] = -1.0
        _merge_blocks(history, statistics, pending_count, pending_count)
        history.ends[0] = np.int64(history.time)
    update_quantiles(history, statistics)


@kernel(inner=True)
def _finish_block(history: Record, statistics: Record, interval: float, is_pending: bool) -> None:
    """Store the block's maxima. Blocks double in size until they have their full size."""
    history.block_size = max(history.block_size, 1)
    is_full = history.pending_count >= _MAX_PENDING
    moved_count = 0 if is_full else min(history.block_count, BLOCK_COUNT - 1)
    for s in range(len(statistics.value)):
        blocks, code = statistics.blocks[s], encode_number(statistics.block_maximum[s])
        shift_right(blocks, moved_count)
        blocks[0], statistics.block_maximum[s] = max(code, blocks[0]) if is_full else code, -1.0
    shift_right(history.ends, moved_count)
    history.ends[0] = np.int64(history.time)
    history.value_count, history.stale_count = 0, history.stale_count + 1
    history.block_count = min(history.block_count + (not is_full), BLOCK_COUNT)
    history.pending_count += is_pending and not is_full
    if is_pending:
        return
    full_size = min(max(BLOCK_VALUES, MINUTE / interval), 1e4)
    if history.block_count >= 2 * MIN_BLOCKS and history.block_size < full_size:
        _merge_blocks(history, statistics, min(history.block_count, 2), history.block_count)
        history.block_size *= 2
    if history.stale_count >= min(history.block_count / 8, MIN_BLOCKS):
        update_quantiles(history, statistics)


@kernel(inner=True)
def _is_common(schedule: np.ndarray, code: int) -> bool:
    """Return whether over a tenth of a `schedule`'s slots reached about this `code`."""
    count, limit = np.uint8(0), np.uint8(2 * code // 3)
    for slot in range(schedule.shape[0]):
        for cycle in range(schedule.shape[1]):
            count = np.uint8(count + (schedule[slot, cycle] > limit))
    return 10 * int(count) > schedule.size


@kernel(inner=True)
def move_schedule(history: Record, statistics: Record, time: float, interval: float) -> None:
    """If `time` is in a new slot, store the last one's maxima and set the discounts.

    A statistic is discounted by what it reached at about this time on three of the last four days
    or in both of the last two weeks.
    """
    slot, last_slot = math.floor(time / _SLOT_SECONDS), history.slot
    if slot == last_slot or interval > DAY / 4:
        return
    history.slot = slot
    week_slot, last_week_slot = slot // _SLOTS_PER_WEEK_SLOT, last_slot // _SLOTS_PER_WEEK_SLOT
    for s in range(len(statistics.value)):
        ratio = statistics.slot_maximum[s] / max(statistics.gate[s], statistics.lower_bound[s])
        code = min(int(_SCHEDULE_STEPS * math.log(ratio) + 0.5), 255) if ratio > 1.0 else 0
        days = statistics.daily[s, last_slot % _DAY_SLOTS]
        days[3], days[2], days[1], days[0] = days[2], days[1], days[0], code
        statistics.slot_maximum[s] = 0.0
        statistics.week_slot_maximum[s] = max(statistics.week_slot_maximum[s], code)
        if week_slot != last_week_slot:
            weeks = statistics.weekly[s, last_week_slot % _WEEK_SLOTS]
            weeks[1], weeks[0] = weeks[0], statistics.week_slot_maximum[s]
            statistics.week_slot_maximum[s] = 0
        code = statistics.scheduled[s] * (slot == last_slot + 1)
        for ahead in range(2):
            days = statistics.daily[s, (slot + ahead) % _DAY_SLOTS]
            weeks = statistics.weekly[s, (slot + ahead) // _SLOTS_PER_WEEK_SLOT % _WEEK_SLOTS]
            newer, older = min(days[0], days[1]), min(days[2], days[3])
            daily = min(max(newer, older), max(days[0], days[1]), max(days[2], days[3]))
            # Where high values are common, three days or two weeks may be a coincidence.
            if daily and _is_common(statistics.daily[s], daily):
                daily, code = min(newer, older) * (not ahead), code * ahead
            weekly = min(weeks[0], weeks[1])
            if weekly > daily and _is_common(statistics.weekly[s], weekly):
                weekly = min(weekly, days[3])  # a workday's job ran four days before Monday too
            scheduled = max(daily, weekly)
            code = max(code, scheduled)
            if not ahead:
                statistics.scheduled[s] = scheduled
        code = min(code, max(2 * code - _SCHEDULE_STEPS, 0))  # noise alone often passes the gate
        statistics.discount[s] = math.exp(-code / _SCHEDULE_STEPS) if code else 1.0


@kernel(inner=True)
def learn_statistics(
    history: Record, statistics: Record, time: float, interval: float, is_pending: bool
) -> None:
    """Add the present values to the history. `is_pending` says that they are of a deviation."""
    history.time = time
    for s in range(len(statistics.value)):
        value = statistics.value[s] - np.float32(statistics.mask_count[s]) * _MAX_FLOAT
        statistics.slot_maximum[s] = max(statistics.slot_maximum[s], value)
        statistics.block_maximum[s] = max(
            statistics.block_maximum[s], value * statistics.discount[s]
        )
    history.value_count += 1
    if history.value_count >= history.block_size:
        _finish_block(history, statistics, interval, is_pending)


@kernel(inner=True, forceinline=True)
def compute_inputs(
    history: Record, statistics: Record, s: int, value: float, inputs: np.ndarray, first: int
) -> None:
    """Write the `INPUTS` for a discounted `value` above the gate to `inputs`, from `first` on."""
    limit, bound = encode_number(EPISODE_SHARE * value), statistics.lower_bound[s]
    start, stop = history.pending_count, history.block_count
    episode_count = count_at_least(statistics.blocks[s], start, stop, limit, True)
    gate = max(np.float64(statistics.gate[s]), bound)
    over_gate = inputs[first] = math.log(np.float32(min(value / gate, 1e30)))
    spread = math.log(np.float32(min(gate / max(statistics.median[s], bound), 1e30)))
    spread = max(spread, MIN_SPREAD * (statistics.median[s] < bound))
    inputs[first + 1] = over_gate / (spread + 0.1)
    tail = math.log(np.float32(min(max(statistics.tail[s] / gate, 1), 1e30)))
    inputs[first + 2], inputs[first + 4] = over_gate - tail, over_gate / (spread + tail + 0.1)
    value_count = statistics.valid_count[s] * history.block_size
    inputs[first + 3] = math.log(np.float32(value_count / (episode_count + 0.5)))
