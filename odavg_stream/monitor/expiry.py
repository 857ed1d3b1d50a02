"""Expiry of the keys that have had no event for `forget_after`."""

import math
from collections.abc import Callable, Hashable, Iterable
from time import time as wall_clock
from typing import Any

import numpy as np

from odavg_stream.monitor.batch import EventBatch
from odavg_stream.monitor.timeouts import KeyTransition, TimeoutTracker
from odavg_stream.series.constants import WEEK
from odavg_stream.stream.snapshot import as_name

_SWEEPS_PER_TTL = 4  # times that bulk calls look for expired keys


class KeyExpiry:
    """Drops the keys that have had no event for `ttl` seconds.

    `timeouts` knows when a key last had an event with a timestamp. One without counts as of the
    next timestamp of any key, and on the wall clock for as long as there is none.
    """

    def __init__(
        self,
        keys: Iterable[Hashable],
        timeouts: TimeoutTracker,
        remove_key: Callable[[Hashable], list[KeyTransition]],
        ttl: float,
        stored: Any,
    ) -> None:
        self._timeouts, self._remove_key, self._ttl = timeouts, remove_key, ttl
        # Each key's last event with no timestamp: on the wall clock, and on the time of events.
        self._untimed: dict[Hashable, list[Any]] = {as_name(k): times for k, *times in stored or ()}
        self.undated_keys = {key for key, (_, time) in self._untimed.items() if time is None}
        for key in keys if stored is None else ():  # the state has never had `forget_after`
            if key not in timeouts.slots:
                self.record_untimed(key)

    def dump_state(self) -> list[Any]:
        """Return what a new instance takes as `stored`."""
        return [[key, *times] for key, times in self._untimed.items()]

    def record_untimed(self, key: Hashable) -> None:
        """Count an event that has no timestamp."""
        self._untimed[key] = [wall_clock(), None]
        self.undated_keys.add(key)

    def assign_time(self, now: float) -> None:
        """Give the time `now` to the events that have had none."""
        while self.undated_keys:
            self._untimed[self.undated_keys.pop()][1] = float(now)

    def record_rows(self, batch: EventBatch, is_accepted: np.ndarray, latest: float) -> None:
        """Do `record_untimed` or `assign_time` for each row, given the `latest` time before."""
        is_timed = batch.seconds == batch.seconds
        timed, untimed = (np.flatnonzero(is_accepted & mask) for mask in (is_timed, ~is_timed))
        times: Any = np.maximum.accumulate(np.maximum(batch.seconds[timed], latest))
        if len(times):
            self.assign_time(times[0])
        following = zip(batch.codes[untimed].tolist(), timed.searchsorted(untimed), strict=True)
        for code, i in dict(following).items():
            if i < len(times):
                self._untimed[batch.keys[code]] = [wall_clock(), float(times[i])]
            else:
                self.record_untimed(batch.keys[code])

    def advance(self, now: float) -> list[KeyTransition]:
        """Drop the keys that have expired by the time `now`, and close their incidents."""
        feed, cutoff = self._timeouts.feed, now - self._ttl
        # An assigned time may have been an invalid one.
        latest = float(max(now, feed["now"])) if feed["is_timed"] else math.inf
        expired = []
        for key, times in self._untimed.items():
            if times[1] is not None:
                times[1] = min(times[1], latest)
                if times[1] < cutoff:
                    expired.append(key)
        return self._drop_keys(expired, self._timeouts.list_before("last_seen", cutoff))

    def advance_by_wall_clock(self) -> list[KeyTransition]:
        """Do `advance` where no event has had a timestamp."""
        cutoff = wall_clock() - self._ttl
        return self._drop_keys([k for k, (time, _) in self._untimed.items() if time < cutoff], [])

    def _drop_keys(self, untimed: list[Hashable], timed: list[Hashable]) -> list[KeyTransition]:
        """Given the keys whose last event of each kind has expired, drop those with no other."""
        for key in untimed:
            del self._untimed[key]
            self.undated_keys.discard(key)
        keys = [key for key in timed if key not in self._untimed]
        keys += [key for key in untimed if key not in self._timeouts.slots]
        return [close for key in sorted(keys, key=str) for close in self._remove_key(key)]

    def run_sweep(self, times: np.ndarray) -> tuple[list[KeyTransition], int]:
        """Drop keys if that is due before rows at `times`. Also return the rows until it next is.

        Sweeps fall on fixed times, so that they do not depend on how rows are split into calls.
        """
        feed, period, transitions = self._timeouts.feed, self._ttl / _SWEEPS_PER_TTL, []
        if feed["next_sweep"] > feed["now"] + period + WEEK:  # the time has been set far back
            feed["next_sweep"] = 0.0
        if times[0] >= feed["next_sweep"]:
            transitions = self.advance(feed["now"])
            time = min(times[0], feed["now"] + period)  # the row's own time is not validated yet
            feed["next_sweep"] = (time // period + 1) * period
        return transitions, 1 + int(np.append(times[1:] >= feed["next_sweep"], True).argmax())
