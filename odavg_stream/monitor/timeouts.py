"""Incidents for keys that have stopped. Each key's deadline is kept here, wherever its state is."""

import logging
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from odavg_stream.core.binding import bind_kernel
from odavg_stream.monitor import liveness
from odavg_stream.monitor.liveness import FEED, LIVENESS
from odavg_stream.monitor.reasons import EVENTS, DerivedReason
from odavg_stream.monitor.records import Outcome, Transition
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.storage.fields import dump_fields, restore_fields
from odavg_stream.monitor.storage.migrations import migrate_liveness
from odavg_stream.series.calendar import find_skipped_hour, is_naive
from odavg_stream.series.constants import (
    BUCKET_SECONDS,
    HOUR,
    REMNANT_SHARE,
    TIMEOUT_MARGIN,
    WARM_UP_EVENTS,
)
from odavg_stream.stream.checkpoint import Arrays
from odavg_stream.stream.snapshot import as_name

logger = logging.getLogger(__name__)


class KeyTransition(NamedTuple):
    """The opening or closing of an incident of `key`, which is None if all keys have stopped."""

    key: Hashable
    transition: Transition


def _bind_and_record(*arguments: Any) -> bool:
    """Replace `_record_event` by the compiled kernel, whose argument types never change."""
    global _record_event
    _record_event = bind_kernel(liveness.record_event, *arguments)
    return _record_event(*arguments)


_record_event: Callable[..., bool] = _bind_and_record


class TimeoutTracker:
    """Follows when each key was last seen. Times are Unix seconds.

    Attributes
    ----------
    feed, table
        The `FEED` record, and a `LIVENESS` record for each of `keys`, at its index in `slots`.
    raw_time
        A timestamp as it was given, which shows whether timestamps have a zone.
    find_mute_end
        Given a key and two times, returns the end of its last mute window between them, or -inf.
    """

    def __init__(self, settings: Settings) -> None:
        self._feeds, self.table = np.zeros(1, FEED), np.zeros(4, LIVENESS)
        self.feed = self._feeds[0]
        self.apply_settings(settings)
        self.find_mute_end: Callable[[Hashable, float, float], float] = lambda *_: -math.inf
        self._is_history = self._has_warned = False
        self.raw_time: Any = None
        self.slots: dict[Hashable, int] = {}
        self.keys: list[Hashable] = []

    @property
    def _entries(self) -> np.ndarray:
        return self.table[: len(self.keys)]

    def apply_settings(self, settings: Settings) -> None:
        """Use these `settings` from now on."""
        self._is_enabled = settings.silence != 0
        self._timeout, self._threshold = settings.silence or 0.0, settings.alert_above
        self.feed["timeout"] = self._timeout

    def copy_timeout(self, key: Hashable, donor: Hashable) -> None:
        """Expect a new key's events as often as those of its peer `donor`."""
        if key in self.slots and donor in self.slots:
            entry, source = self.table[self.slots[key]], self.table[self.slots[donor]]
            for field in "timeout", "gap_count", "observed_seconds", "longest_gaps":
                entry[field] = source[field]
            for field in "interval", "jitter", "step_count":
                entry["clock"][field] = source["clock"][field]

    def get_slot(self, key: Hashable) -> int:
        """Return a key's index in `table`, new if need be."""
        if (slot := self.slots.get(key)) is None:
            slot = self.slots[key] = len(self.keys)
            self.keys.append(key)
            if slot == len(self.table):
                self.table = np.concatenate([self.table, np.zeros(slot + 1, LIVENESS)])
            entry, self.feed["key_count"] = self.table[slot], slot + 1
            entry["deadline"] = entry["timeout"] = math.inf
            entry["last_seen"] = self.feed["now"]
        return slot

    def is_silent(self, key: Hashable) -> bool:
        """Return whether a key has an open incident of silence, its own or that of all keys."""
        if (slot := self.slots.get(key)) is None:
            return False
        entry = self.table[slot]
        is_shared = self.feed["silent_seconds"] and entry["deadline"] < math.inf
        return bool(entry["silent_seconds"] or is_shared)

    def list_silent(self) -> list[Hashable]:
        """Return the keys with an incident of silence of their own, and None if all have one."""
        keys = [self.keys[slot] for slot in np.flatnonzero(self.table["silent_seconds"]).tolist()]
        return [None, *keys] if self.feed["silent_seconds"] else keys

    def record_event(
        self, key: Hashable, time: float, is_live: bool, can_close: bool
    ) -> KeyTransition | None:
        """Count an event. A live one that has no other record closes the silence that it ends."""
        if (slot := self.slots.get(key)) is None:
            slot = self.get_slot(key)
        if self._is_history is is_live:
            self.set_live(is_live, time)
        if _record_event(self._feeds, self.table, slot, time) and is_live and can_close:
            return self._close_silence(slot, "recovered")
        return None

    def record_rows(
        self, slots: np.ndarray, times: np.ndarray, busy_rows: set[int] | None, advance: bool
    ) -> Iterator[tuple[int, KeyTransition]]:
        """Do `record_event` for each row, after `advance` if asked. Yield the transitions by row.

        A row with the slot -1 is skipped. The `busy_rows` close nothing; None means history.
        """
        row, advance, is_live = 0, advance and self._is_enabled, busy_rows is not None
        if self._is_history is is_live and (slots >= 0).any():
            self.set_live(is_live, times[(slots >= 0).argmax()])
        while True:
            arrays = self._feeds, self.table, slots, times
            row, is_recorded = liveness.record_rows(*arrays, row, advance)
            if row == len(slots):
                return self._warn_if_unordered()
            if not is_recorded:
                now = liveness.validate_event_time(self._feeds, self.table, slots[row], times[row])
                yield from ((row, transition) for transition in self.advance(now))
                continue
            if busy_rows is not None and row not in busy_rows:
                yield row, self._close_silence(slots[row], "recovered")
            row += 1

    def _warn_if_unordered(self) -> None:
        count, total = int(self.feed["backward_count"]), int(self.feed["event_count"])
        if count > max(REMNANT_SHARE * total, WARM_UP_EVENTS) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"{count:,} of {total:,} rows go back in time, and rows are scored in the order "
                "they arrive: sort the input by time, or give a key for each series in it"
            )

    def advance_to_event(self, key: Hashable, time: float) -> list[KeyTransition]:
        """Do `advance` to the time of an event of `key`, as far as that time is valid."""
        return self.advance(self.validate_time(key, time))

    def validate_time(self, key: Hashable, time: float) -> float:
        """Return the time up to which an event of `key` shows other keys to be absent."""
        slot = self.get_slot(key)
        return liveness.validate_event_time(self._feeds, self.table, slot, time)

    def extend_deadline(self, key: Hashable, time: float) -> KeyTransition | None:
        """Record that a key was alive at `time`, with no event. Close any silence that ends."""
        slot, feed = self.slots[key], self.feed
        entry = self.table[slot]
        silent = entry if entry["silent_seconds"] else feed
        # A time from before the silence of all keys began does not end it.
        is_ended = entry["silent_seconds"] or (
            self.is_silent(key) and time > self.get_next_deadline()[0]
        )
        if is_ended:
            silent["silent_seconds"] = max(silent["silent_seconds"], time - entry["last_seen"])
            if silent is feed:
                self._restart_timeouts(time)
        timeout = self._timeout or max(entry["timeout"], TIMEOUT_MARGIN * entry["batch_seconds"])
        entry["last_seen"], entry["deadline"] = time, max(entry["deadline"], time + timeout)
        feed["earliest_deadline"] = min(feed["earliest_deadline"], entry["deadline"])
        return self._close_silence(slot, "recovered") if is_ended else None

    def set_live(self, is_live: bool, time: float) -> None:
        """Set whether events from `time` on are live. The gap after history is no silence."""
        if self._is_history is is_live:
            self._is_history = self.feed["is_history"] = not is_live
            if is_live:
                self.feed["previous"] = time  # the gap is expected, and needs no confirmation
                self._restart_timeouts(time)

    def record_wait(self, now: float) -> None:
        """Record that the wall clock has reached `now`, so that a recurring delay is learned."""
        self._entries["waited_seconds"] = now - self._entries["last_seen"]

    def is_due(self, now: float) -> bool:
        """Return whether `advance` would find a key overdue."""
        may_be_due = self._is_enabled and now > self.feed["earliest_deadline"]  # saves a call
        return may_be_due and liveness.is_overdue(self._feeds, self.table, now)

    def advance(self, now: float, is_shared: bool = False) -> list[KeyTransition]:
        """Open an incident for each key that is overdue, or one for all if none is left.

        `is_shared` says that keys elsewhere have stopped too, so that it is one for all.
        """
        if not self.is_due(now):
            return []
        entries, is_expected = self.get_expected()
        overdue = np.flatnonzero(is_expected & (entries["deadline"] < now))
        if self._skip_hour(now) or self._extend_muted(overdue, now):
            return self.advance(now, is_shared)
        feed, intervals = self.feed, entries["clock"]["interval"]
        missed_at = entries["last_seen"] + TIMEOUT_MARGIN * np.maximum(intervals, BUCKET_SECONDS)
        latest = entries["last_seen"][is_expected].max()
        has_several = (is_expected & (missed_at < now)).sum() > 1
        if is_shared or (has_several and latest <= missed_at[overdue].max()):
            feed["silent_seconds"], feed["start"] = max(now - latest, 1e-9), feed["event_count"]
            feed["interval"] = intervals[is_expected].min()
            return [self._build_transition(None, None)]
        entries["silent_seconds"][overdue] = now - entries["last_seen"][overdue]
        entries["start"][overdue] = feed["event_count"]  # a key's own count restarts on expiry
        # Slots depend on how the rows were grouped, so they cannot give the order.
        slots = sorted(overdue.tolist(), key=lambda slot: str(self.keys[slot]))
        return [self._build_transition(slot, None) for slot in slots]

    def _extend_muted(self, overdue: np.ndarray, now: float) -> bool:
        """Give each overdue key in a mute window its whole timeout again. Return whether any is."""
        has_extended = False
        for slot in overdue.tolist():
            entry = self.table[slot]
            timeout = self._timeout or min(entry["timeout"], entry["deadline"] - entry["last_seen"])
            if (end := self.find_mute_end(self.keys[slot], now - timeout, now)) > -math.inf:
                entry["deadline"], entry["was_muted"] = min(end, now) + timeout, True
                has_extended = True
        return has_extended

    def get_expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys' entries, and which have a deadline and no incident of their own."""
        entries = self._entries
        return entries, (entries["deadline"] < math.inf) & (entries["silent_seconds"] == 0)

    def get_next_deadline(self) -> tuple[float, float]:
        """Return the earliest deadline, and its key's timeout. Both may be infinite."""
        entries, is_expected = self.get_expected()
        if not is_expected.any():
            return math.inf, math.inf
        entry = entries[np.where(is_expected, entries["deadline"], math.inf).argmin()]
        return float(entry["deadline"]), float(entry["deadline"] - entry["last_seen"])

    def _skip_hour(self, now: float) -> bool:
        """Move every deadline on, if the start of daylight saving explains the gap before `now`."""
        feed, entries = self.feed, self._entries
        start = find_skipped_hour(feed["now"], now) if is_naive(self.raw_time) else None
        if start is None or now - HOUR - feed["now"] > self.get_next_deadline()[1]:
            return False
        is_behind = entries["clock"]["previous"] < start
        for times in entries["clock"]["time"], entries["clock"]["previous"]:
            times[is_behind] += HOUR
        entries["last_seen"] += HOUR
        entries["deadline"] += HOUR
        feed["now"] = start + HOUR
        return True

    def _close_silence(self, slot: int, outcome: Outcome) -> KeyTransition:
        if not self.table[slot]["silent_seconds"]:
            self._restart_timeouts(max(self.feed["now"], self.feed["previous"]))
            return self.close_all(outcome)
        transition = self._build_transition(slot, outcome)
        self.table[slot]["silent_seconds"] = 0.0
        return transition

    def close_all(self, outcome: Outcome) -> KeyTransition:
        """Close the incident of all keys. Those that are overdue stay so."""
        transition = self._build_transition(None, outcome)
        self.feed["silent_seconds"] = 0.0
        return transition

    def _restart_timeouts(self, now: float) -> None:
        """Give every key its whole timeout again from `now`, after a gap that all of them had."""
        deadlines = now + (self._timeout or self._entries["timeout"])
        self._entries["deadline"] = np.maximum(self._entries["deadline"], deadlines)

    def _build_transition(self, slot: int | None, outcome: Outcome | None) -> KeyTransition:
        entry = self.feed if slot is None else self.table[slot]
        interval = float(entry["interval"] if slot is None else entry["clock"]["interval"])
        reason = DerivedReason(EVENTS, 1.0, float(entry["silent_seconds"]), interval, kind="gap")
        last_seen = self.feed["now"] if slot is None else entry["last_seen"]
        time, start = float(last_seen + entry["silent_seconds"]), int(entry["start"])
        transition = Transition(
            "silence", [reason], start, 0, self._threshold, outcome, time, interval
        )
        return KeyTransition(None if slot is None else self.keys[slot], transition)

    def list_before(self, field: Literal["last_seen", "deadline"], time: float) -> list[Hashable]:
        """Return the keys whose `field` is before `time`."""
        return [self.keys[slot] for slot in np.flatnonzero(self._entries[field] < time).tolist()]

    def remove_key(self, key: Hashable) -> KeyTransition | None:
        """Drop a key, and close its silence if it has one."""
        if (slot := self.slots.get(key)) is None:
            return None
        is_silent, last = self.table[slot]["silent_seconds"], len(self.keys) - 1
        transition = self._close_silence(slot, "new_normal") if is_silent else None
        self.keys[slot], self.table[slot] = self.keys[last], self.table[last]
        self.slots[self.keys.pop()] = slot
        del self.slots[key]
        self.table[last], self.feed["key_count"] = 0, last
        return transition

    def dump_state(self) -> tuple[list[Hashable], Arrays]:
        """Return the keys, and all that is known of them."""
        return self.keys, dump_fields(feed=self._feeds, liveness=self._entries)

    def restore_state(self, keys: list[Any], arrays: Arrays) -> None:
        """Restore what `dump_state` returned, in this release or an earlier one."""
        self.keys = list(map(as_name, keys))
        self.slots = {key: slot for slot, key in enumerate(self.keys)}
        self.table = np.zeros(len(keys), LIVENESS)
        restore = migrate_liveness if "beats" in arrays else restore_fields
        restore(arrays, feed=self._feeds, liveness=self.table)
        if not len(self.slots) == len(keys) == self.feed["key_count"]:
            raise ValueError(
                f"corrupt state: expected {self.feed['key_count']} keys, got {len(self.slots)}"
            )
        self.feed["timeout"], self._is_history = self._timeout, bool(self.feed["is_history"])
