"""When a new key is compared with its peers: after each of its first `TRIAL_EVENTS` events."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from odavg_stream.fleet.constants import TRIAL_EVENTS
from odavg_stream.stream.snapshot import as_name

_BACKOFF_FACTOR, _MIN_BACKOFF, _MAX_BACKOFF = 7, 64, 1_000_000  # of the events so far; in events


class TrialSchedule:
    """Counts the events of new keys.

    A bulk call has to stop at each trial. So while no key has peers or a deadline, which a new key
    could inherit or miss, trials are skipped with an exponential backoff.

    Attributes
    ----------
    young_counts : dict
        The event count of each key that has had fewer than `TRIAL_EVENTS`.
    event_count : int
        Of all keys, without the muted events.
    """

    def __init__(self) -> None:
        self.young_counts: dict[Hashable, int] = {}
        self.event_count = self._backoff_until = 0
        self._is_established = False

    def update_count(self, key: Hashable, event_count: int) -> None:
        """Set the event count of a key that was young."""
        self.young_counts[key] = event_count
        if event_count >= TRIAL_EVENTS:
            del self.young_counts[key]

    def remove_key(self, key: Hashable) -> None:
        """End the trials of a key, if it is young."""
        self.young_counts.pop(key, None)

    def start_trial(self, has_mature_keys: Callable[[], bool]) -> bool:
        """Return whether a trial takes place now. If no key is mature yet, extend the backoff."""
        if self.event_count < self._backoff_until:
            return False
        self._is_established = self._is_established or has_mature_keys()
        if not self._is_established:
            backoff = min(_BACKOFF_FACTOR * self.event_count + _MIN_BACKOFF, _MAX_BACKOFF)
            self._backoff_until = self.event_count + backoff
        return self._is_established

    def find_stop(
        self,
        keys: Sequence[Hashable],
        codes: np.ndarray,
        is_counted: np.ndarray,
        is_new: Callable[[Hashable], bool],
    ) -> int:
        """Return the number of rows up to the first trial. `codes` index each row's key."""

        def count_trials(code: int) -> int:
            default = 0 if is_new(key := keys[code]) else TRIAL_EVENTS
            return TRIAL_EVENTS - self.young_counts.get(key, default)

        skipped_count, stop = self._backoff_until - self.event_count - 1, len(codes)
        if skipped_count >= stop:
            return stop
        if skipped_count <= 0 and is_counted[0] and count_trials(codes[0]):
            return 1
        rows = np.flatnonzero(is_counted)
        codes = codes[rows]
        distinct = np.unique(codes) if len(codes) < len(keys) else range(len(keys))
        needed = np.zeros(len(keys), np.int8)
        needed[distinct] = list(map(count_trials, distinct))
        candidates = np.flatnonzero(needed[codes])
        for ordinal in range(TRIAL_EVENTS if len(candidates) else 0):
            young, firsts = np.unique(codes[candidates], return_index=True)
            trials = candidates[firsts[needed[young] > ordinal]]
            stop = min(stop, int(rows[trials[trials >= skipped_count]].min(initial=stop)) + 1)
            candidates = np.delete(candidates, firsts)
        return stop

    def dump_state(self) -> list[Any]:
        """Return the state in JSON types."""
        young_counts = list(self.young_counts.items())
        return [self.event_count, self._backoff_until, self._is_established, young_counts]

    def restore_state(self, stored: list[Any]) -> None:
        """Restore what `dump_state` returned."""
        self.event_count, self._backoff_until, self._is_established, young_counts = stored
        self.young_counts = {as_name(key): count for key, count in young_counts}
