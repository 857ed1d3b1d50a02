"""No-data detection for the keys of one partition, stored in Quix state.

Each partition has its own event time, since a worker consumes partitions at different rates.
"""

import math
from collections.abc import Hashable
from itertools import batched
from time import monotonic
from typing import Any, NamedTuple

from odavg_stream.columns.times import read_time
from odavg_stream.engines.kafka.locations import (
    SCAN_SECONDS,
    EventTime,
    KeyLocation,
    KeyLocator,
    find_overdue_keys,
)
from odavg_stream.engines.kafka.log import StateError, StateLog, as_line
from odavg_stream.engines.kafka.message_keys import MessageKeyMutes, MuteSettings
from odavg_stream.engines.kafka.partitioners import parse_key
from odavg_stream.engines.kafka.scanner import PartitionScanner
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.timeouts import KeyTransition, TimeoutTracker
from odavg_stream.series.calendar import is_naive
from odavg_stream.stream.checkpoint import pack_checkpoint, unpack_checkpoint

PARTITION, TOPIC = None, "*"  # keys of the incidents that cover all keys; any other key is a `repr`
_SNAPSHOT_KIND = "Paces"
_LOCATIONS_PER_LINE = 4096


class IdleWait(NamedTuple):
    """Wall-clock time without events on a partition that is consumed to its end."""

    seconds: float
    offset: int  # of the partition's next message
    timestamp: int  # wall-clock time, in ms
    stalled_at: int | None = None  # the sum of the end offsets, if the whole topic has stalled
    is_topic_wide: bool = False  # whether other partitions stalled with this one
    has_topic_resumed: bool = False  # whether the topic has resumed without this partition


class MovedKey(NamedTuple):
    """A key that another partition now tracks. The incidents of its model are to be closed."""

    key: str


type Changes = list[KeyTransition | MovedKey]


class PartitionLiveness:
    """One partition's `TimeoutTracker`. Each change is a line in `log`, which recovery replays.

    Attributes
    ----------
    log : StateLog
        The caller replaces it in each Quix transaction.
    first_id : int
        Where the incident ids of a new key start: past those of every deleted key.
    last_seen : float
        The `monotonic` time of the last event. Time without a worker does not count.
    last_wait, unsent
        The latest `IdleWait` since that event, and the changes of each wait until `mark_sent`.
    stalled_at : int or None
        The id of the open incident of the whole topic.
    """

    def __init__(
        self,
        partition: int,
        settings: Settings,
        mute: MuteSettings,
        log: StateLog,
        scanner: PartitionScanner | None,
    ) -> None:
        self.partition, self.log, self._scanner = partition, log, scanner
        self._settings = settings._replace(silence=None)  # as of the last line of the log
        self._requested_silence, self._requested_mute = settings.silence, mute
        self.silences, self.locator = TimeoutTracker(self._settings), KeyLocator()
        self.silences.find_mute_end = self._find_mute_end
        self._apply_mute(MuteSettings())
        self.first_id = self._line_count = 0
        self.last_wait: IdleWait | None = None
        self.unsent: list[tuple[IdleWait, Changes]] = []
        self.stalled_at: int | None = None
        try:
            self._replay_log()
        except ValueError as error:
            message = f"cannot recover partition {partition} from the changelog: {error}"
            raise StateError(message) from error
        self.last_seen = monotonic() - (self.last_wait.seconds if self.last_wait else 0.0)

    def record_event(self, key: str, time: Any, timestamp: int, has_incident: bool) -> Changes:
        """Advance to the `time` of an event, after a scan if one is due."""
        now, changes = max(read_time(time)[0], float(self.silences.feed["now"])), []
        if now // SCAN_SECONDS != self.locator.scan_index or self.silences.is_due(now):
            changes = self._scan_absent_keys(EventTime(now, timestamp), key, None)
        self.last_seen = monotonic()
        return changes + self._log_change("hear", key, time, timestamp, int(has_incident))

    def record_wait(self, wait: IdleWait, is_timeout: bool) -> None:
        """Scan, and advance by the wall clock if `is_timeout`.

        A replay of the input would not, so commit before sending `unsent`.
        """
        self._scan_absent_keys(self.get_time_after(wait), None, wait)
        if is_timeout:
            self._log_change("wait", *wait, by_clock=True)

    def delete_key(self, key: str, next_id: int) -> Changes:
        """Delete a key whose incident ids are below `next_id`, and close its silence."""
        return self._log_change("forget", key, next_id)

    def mark_returned(self, key: str) -> None:
        """Record that a released key has returned to this partition."""
        self._log_change("back", key)

    def mark_sent(self) -> None:
        """Record that `unsent` has been delivered."""
        self._log_change("sent", by_clock=True)

    def is_scan_due(self, idle_seconds: float) -> bool:
        """Whether a periodic scan is due after `idle_seconds` without events."""
        scan_index = (self.silences.feed["now"] + idle_seconds) // SCAN_SECONDS
        is_new_period = idle_seconds > SCAN_SECONDS and scan_index != self.locator.scan_index
        return is_new_period and self.locator.has_incidents(self.silences)

    def get_time_after(self, wait: IdleWait) -> EventTime:
        """Return the partition's time at the end of `wait`."""
        now = float(self.silences.feed["now"]) + wait.seconds
        return EventTime(now, self.locator.timestamp + round(1000 * wait.seconds))

    def _scan_absent_keys(self, at: EventTime, key: str | None, wait: IdleWait | None) -> Changes:
        """Scan the other partitions, either before an event of `key` or after a `wait`."""
        silences, locator = self.silences, self.locator
        may_page = bool(wait and wait.has_topic_resumed) or silences.is_due(at.now)
        overdue = find_overdue_keys(silences, at.now) if may_page else {}
        keys = locator.select_scan_keys(silences, at, overdue)
        if not (keys and self._scanner):
            return []
        messages = self._scanner.scan_partitions(
            self.partition, locator, keys, at.timestamp, bool(wait)
        )
        locations, changes = sorted(locator.locate_keys(messages, overdue).items()), []
        for batch in batched(locations, _LOCATIONS_PER_LINE, strict=False):
            # Slots in place of keys keep the line within the message size limit.
            rows = [(silences.slots[moved], *location) for moved, location in batch]
            line = "seen", rows, tuple(at), key, wait and tuple(wait)
            changes += self._log_change(*line, by_clock=bool(wait))
        return changes

    def _log_change(self, *line: Any, by_clock: bool = False) -> Any:
        """Apply a change and append it to the log.

        No input offset guards the commit of a change `by_clock`, so it never replaces the snapshot.
        """
        if self._requested_silence != self._settings.silence:  # earlier lines keep their setting
            self._log_line(("silence", self._requested_silence), can_snapshot=False)
        if self._requested_mute != self._mute:
            self._log_line(("mute", *self._requested_mute), can_snapshot=False)
        return self._log_line(line, can_snapshot=not by_clock)

    def _log_line(self, line: tuple, can_snapshot: bool) -> Any:
        changes = self._apply_line(*line)
        self.log.append_line(as_line(line), self._dump_snapshot if can_snapshot else None)
        return changes

    def _apply_silence(self, silence: float | None) -> None:
        self._settings = self._settings._replace(silence=silence)
        self.silences.apply_settings(self._settings)

    def _apply_mute(self, mute: MuteSettings) -> None:
        self._mute, self._mutes = mute, MessageKeyMutes(mute)

    def _find_mute_end(self, key: Hashable, since: float, now: float) -> float:
        shift = self._mutes.calendar.to_unix(now, is_naive(self.silences.raw_time)) - now
        return self._mutes.find_end(key, {}, since + shift, now + shift) - shift

    def _apply_line(self, action: str, *values: Any) -> Any:
        """Apply one line of the log. The action names are part of the stored format."""
        self._line_count += 1
        match action:
            case "hear":
                return self._apply_event(*values)
            case "forget":
                self.first_id = max(self.first_id, values[1])
                return self._remove_keys([values[0]])
            case "seen":
                return self._apply_locations(*values)
            case "wait":
                self._apply_wait(IdleWait(*values))
            case "back":
                self.locator.released_keys.remove(values[0])
            case "sent":
                self.unsent = []
            case "silence":
                self._apply_silence(values[0])
            case "mute":
                self._apply_mute(MuteSettings(*values))
            case _:
                raise ValueError(f"unknown action {action!r}")

    def _apply_event(
        self, key: str, time: Any, timestamp: int, has_incident: bool
    ) -> list[KeyTransition]:
        silences, (seconds, _) = self.silences, read_time(time)
        silences.raw_time, self.last_wait = time, None
        transitions = silences.advance_to_event(key, seconds)
        if close := silences.record_event(key, seconds, True, True):
            transitions.append(close)
        self.locator.record_event(key, timestamp, has_incident)
        return self._assign_topic_id(transitions) if transitions else transitions

    def _remove_keys(self, keys: list[str]) -> list[KeyTransition]:
        """Remove `keys`. If no other key is expected, the incident of all keys closes too."""
        transitions = list(filter(None, map(self.silences.remove_key, keys)))
        for key in keys:
            self.locator.remove_key(key)
        if (
            keys
            and self.silences.feed["silent_seconds"]
            and self.silences.get_next_deadline()[0] == math.inf
        ):
            transitions.append(self.silences.close_all("new_normal"))
        return self._assign_topic_id(transitions)

    def _apply_locations(self, rows: list, at: Any, event_key: Any, wait: Any) -> Changes:
        silences, locator, closes, released = self.silences, self.locator, list[KeyTransition](), []
        for slot, *values in rows:
            key, timer = str(silences.keys[slot]), silences.table[slot]
            location = KeyLocation(*values)
            if not location.is_tombstone:
                event_time = locator.record_location(key, location, timer, EventTime(*at))
                closes += filter(None, [silences.extend_deadline(key, event_time)])
            # With an explicit `silence` timeout, the new partition needs no interval estimate.
            is_final = location.is_tombstone or self._settings.silence
            if key != event_key and (
                is_final or locator.is_tracked_remotely(key, timer["clock"]["interval"])
            ):
                released.append(key)
        # A model is loaded by its message key, which `parse_key` cannot always rebuild.
        moved = [k for k in released if k in locator.incident_keys and parse_key(k) is not None]
        locator.released_keys.update(moved)
        changes: Changes = [*self._assign_topic_id(closes), *self._remove_keys(released)]
        changes += map(MovedKey, moved)
        if wait:
            self._queue_changes(IdleWait(*wait), changes)
        return changes

    def _apply_wait(self, wait: IdleWait) -> None:
        silences, now = self.silences, self.get_time_after(wait).now
        silences.raw_time = None
        silences.record_wait(now)
        has_recovered = wait.has_topic_resumed and silences.feed["silent_seconds"]
        closes = self._assign_topic_id([silences.close_all("recovered")] if has_recovered else [])
        if (opens := silences.advance(now, wait.is_topic_wide)) and silences.feed["silent_seconds"]:
            self.stalled_at = wait.stalled_at
        self._queue_changes(wait, [*closes, *self._assign_topic_id(opens)])

    def _queue_changes(self, wait: IdleWait, changes: Changes) -> None:
        self.last_wait = wait
        if changes:
            self.unsent.append((wait, changes))

    def _assign_topic_id(self, transitions: list[KeyTransition]) -> list[KeyTransition]:
        """While the topic is stalled, give the incident of all keys the id of the topic's."""
        for i, (key, transition) in enumerate(transitions):
            if key is PARTITION and self.stalled_at is not None:
                transitions[i] = KeyTransition(TOPIC, transition._replace(start=self.stalled_at))
                self.stalled_at = None if transition.outcome else self.stalled_at
        return transitions

    def _dump_snapshot(self) -> bytes:
        keys, arrays = self.silences.dump_state()
        fields = {"keys": keys, "silence": self._settings.silence, "wait": self.last_wait}
        fields |= {"lines": self._line_count, "first": self.first_id, "still": self.stalled_at}
        others = {"moves": self.locator.to_json(), "mute": self._mute}
        return pack_checkpoint(_SNAPSHOT_KIND, fields | others, arrays)

    def _replay_log(self) -> None:
        if snapshot := self.log.read_snapshot():
            fields, arrays = unpack_checkpoint(snapshot, _SNAPSHOT_KIND)
            self._apply_silence(fields["silence"])
            self.silences.restore_state(fields["keys"], arrays)
            self._apply_mute(MuteSettings(*fields.get("mute", ())))
            self._line_count, self.first_id = fields["lines"], fields["first"]
            self.last_wait = fields["wait"] and IdleWait(*fields["wait"])
            self.stalled_at, self.locator = fields["still"], KeyLocator.from_json(fields["moves"])
        for line in self.log.read_lines():
            self._apply_line(*line)
        if self._line_count != (expected := self.log.line_count):
            raise ValueError(f"log lines are missing: expected {expected}, got {self._line_count}")
