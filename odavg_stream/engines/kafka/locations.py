"""Tracks keys that have moved to another partition. A key is identified by its `repr`.

No message announces a move, so the other partitions are scanned before a key pages as silent. The
old partition tracks a moved key until the new one has enough events to estimate its interval.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from odavg_stream.engines.kafka.partitioners import KEYLESS
from odavg_stream.monitor.liveness import MIN_OBSERVED_SECONDS
from odavg_stream.monitor.timeouts import TimeoutTracker
from odavg_stream.series.constants import GAP_INTERVALS, MIN_REGULAR_GAPS

SCAN_SECONDS = 60.0  # shortest period of the scans for absent keys with an open incident
_BACKOFF_DIVISOR = 4  # the period grows to the absence over this, since most keys never return
_MAX_PERIOD = 64  # in units of SCAN_SECONDS

type ScannedMessage = tuple[str, int, bool, int]  # key, timestamp, is_tombstone, partition


class EventTime(NamedTuple):
    """The current time of a partition, on both of its time scales."""

    now: float  # event time, in seconds
    timestamp: int  # message time, in ms


class KeyLocation(NamedTuple):
    """A key's last message in another partition. Instances sort by time."""

    timestamp: int  # in ms
    is_tombstone: bool
    partition: int
    message_count: int  # in that partition, since the key was last seen


def find_overdue_keys(silences: TimeoutTracker, now: float) -> dict[str, float]:
    """Return the no-data timeout, in ms, of each key that is past its deadline."""
    timers, is_expected = silences.get_expected()
    slots = np.flatnonzero(is_expected & (timers["deadline"] < now))
    timeouts = 1000 * (timers["deadline"][slots] - timers["last_seen"][slots])
    return dict(zip((str(silences.keys[slot]) for slot in slots), timeouts.tolist(), strict=True))


@dataclass
class KeyLocator:
    """Where and when the keys of one partition were last seen. Timestamps are in ms."""

    timestamp: int = 0  # of the partition's last event
    last_seen: dict[str, int] = field(default_factory=dict)  # in any partition
    # For a moved key: its new partition, and the seconds that its events there cover.
    remote_keys: dict[str, tuple[int, float]] = field(default_factory=dict)
    incident_keys: set[str] = field(default_factory=set)  # their models have an open incident
    released_keys: set[str] = field(default_factory=set)  # their incidents were closed by a move
    scan_index: float = -math.inf  # event time of the last periodic scan, over SCAN_SECONDS
    scanned_ranges: dict[Any, Any] = field(default_factory=dict)  # the scanner's; not stored

    def record_event(self, key: str, timestamp: int, has_open_incident: bool) -> None:
        """Record an event of `key` in this partition."""
        self.timestamp = self.last_seen[key] = timestamp
        self.remote_keys.pop(key, None)
        (self.incident_keys.add if has_open_incident else self.incident_keys.discard)(key)

    def remove_key(self, key: str) -> None:
        """Remove a key that was deleted, or that another partition now tracks."""
        self.last_seen.pop(key, None)
        self.remote_keys.pop(key, None)
        self.incident_keys.discard(key)

    def has_incidents(self, silences: TimeoutTracker) -> bool:
        """Whether an incident is open that finding a key in another partition could close."""
        return bool(self.incident_keys or silences.list_silent())

    def select_scan_keys(
        self, silences: TimeoutTracker, at: EventTime, overdue: Iterable[str]
    ) -> dict[str, int]:
        """Return the keys to scan for, each with the timestamp to start from."""
        last_seen, starts = self.last_seen, {}
        for key, absence, window in self._start_scan(silences, at.now):
            key_time = min(at.timestamp, last_seen[key] + 1000 * absence)  # its clock may lag
            starts[key] = max(last_seen[key], round(key_time - 1000 * window))
        starts.update((key, last_seen[key]) for key in overdue)
        return {key: starts[key] for key in starts if key != KEYLESS and last_seen[key] > 0}

    def _start_scan(self, silences: TimeoutTracker, now: float) -> list[tuple[str, float, float]]:
        """Return each absent key whose scan is due, with its absence and window in seconds."""
        previous, self.scan_index = self.scan_index, now // SCAN_SECONDS
        if previous == self.scan_index or not self.has_incidents(silences):
            return []
        timers, is_expected = silences.get_expected()
        is_open = (timers["silent_seconds"] > 0) | (
            is_expected & bool(silences.feed["silent_seconds"])
        )
        is_open[[silences.slots[key] for key in self.incident_keys]] = True
        slots = np.flatnonzero(is_open)
        absence = now - timers["last_seen"][slots]
        max_window = 2 * _MAX_PERIOD * SCAN_SECONDS
        windows = np.clip(
            GAP_INTERVALS * timers["clock"]["interval"][slots], SCAN_SECONDS, max_window
        )
        periods = np.clip(absence / SCAN_SECONDS / _BACKOFF_DIVISOR, 1, _MAX_PERIOD)
        periods = 2 ** np.floor(np.log2(periods))  # powers of two let keys share scans
        is_new_period = np.floor(previous / periods) != np.floor(self.scan_index / periods)
        due = (absence > windows) & is_new_period
        keys = (str(silences.keys[slot]) for slot in slots[due].tolist())
        return list(zip(keys, absence[due].tolist(), windows[due].tolist(), strict=True))

    def locate_keys(
        self, messages: Iterable[ScannedMessage], timeouts: Mapping[str, float]
    ) -> dict[str, KeyLocation]:
        """Return the latest location of each key among the `messages` of other partitions.

        Messages after a gap longer than the key's timeout are ignored, so that the gap pages.
        """
        # For each key and partition, its runs without such a gap: first timestamp, last message.
        runs: dict[tuple[str, int], list[tuple[int, KeyLocation]]] = defaultdict(list)
        for key, timestamp, is_tombstone, partition in messages:
            if timestamp <= self.last_seen.get(key, timestamp):
                continue
            key_runs = runs[key, partition]
            if key_runs and timestamp - key_runs[-1][1].timestamp <= timeouts.get(key, math.inf):
                start, last = key_runs[-1]
                latest = max(last[:2], (timestamp, is_tombstone))
                key_runs[-1] = start, KeyLocation(*latest, partition, last.message_count + 1)
            else:
                key_runs.append((timestamp, KeyLocation(timestamp, is_tombstone, partition, 1)))
        locations: dict[str, KeyLocation] = {}
        for start, last, key in sorted((*run, k) for (k, _), rs in runs.items() for run in rs):
            last_seen = locations[key].timestamp if key in locations else self.last_seen[key]
            if last.is_tombstone or start - last_seen <= timeouts.get(key, math.inf):
                locations[key] = max(locations.get(key, last), last)
        return locations

    def record_location(self, key: str, location: KeyLocation, timer: Any, at: EventTime) -> float:
        """Record the `location` of a key, and return the event time of its last message."""
        # The key's timestamps barely advance in a backfill, and its clock may lag the partition's.
        by_key = timer["last_seen"] + (location.timestamp - self.last_seen[key]) / 1000
        event_time = float(max(by_key, at.now - max(at.timestamp - location.timestamp, 0) / 1000))
        # Neither gaps nor simultaneous messages count towards the covered time.
        elapsed = max(at.now, event_time) - timer["last_seen"]
        seconds = min(location.message_count * timer["clock"]["interval"], elapsed)
        partition, covered = self.remote_keys.get(key, (None, 0.0))
        covered = covered if partition == location.partition else 0.0
        self.remote_keys[key] = location.partition, covered + float(seconds)
        self.last_seen[key] = location.timestamp
        return event_time

    def is_tracked_remotely(self, key: str, interval: float) -> bool:
        """Whether the key's new partition has enough events to estimate its `interval`."""
        # The first event there completes no interval, and half an interval allows for rounding.
        required = max((MIN_REGULAR_GAPS + 0.5) * interval, MIN_OBSERVED_SECONDS + 1.5 * interval)
        return self.remote_keys[key][1] >= required

    def to_json(self) -> dict[str, Any]:
        """Return the stored fields. Without `scan_index`, a takeover starts with a scan."""
        sets = {"faulty": sorted(self.incident_keys), "left": sorted(self.released_keys)}
        times = {"timestamp": self.timestamp, "last": self.last_seen, "away": self.remote_keys}
        return times | sets

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        sets = set(fields["faulty"]), set(fields["left"])
        return cls(fields["timestamp"], fields["last"], fields["away"], *sets)
