"""New keys in a running fleet: each starts from a peer's model, and may replace an old key."""

import math
from collections.abc import Hashable

from odavg_stream.fleet.constants import TRIAL_EVENTS
from odavg_stream.fleet.labels import KeyRegistry
from odavg_stream.fleet.newcomers import NewcomerPool
from odavg_stream.fleet.peers import PeerTracker
from odavg_stream.fleet.trials import TrialSchedule
from odavg_stream.monitor import adoption
from odavg_stream.monitor.key_cache import KeyCache
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.timeouts import TimeoutTracker


class RolloutTracker:
    """Applies the trials and the matching of newcomers to the keys' states and deadlines.

    Attributes
    ----------
    newcomers : dict
        By key, the new keys of `pool`, which may still replace an old one.
    """

    def __init__(
        self, keys: KeyCache, timeouts: TimeoutTracker, peers: PeerTracker, registry: KeyRegistry
    ) -> None:
        self._keys, self._timeouts, self._peers = keys, timeouts, peers
        self.trials, self.pool = TrialSchedule(), NewcomerPool(registry)
        self.newcomers = self.pool.by_key

    def run_trial(self, key: Hashable, state: KeyState) -> None:
        """Count the last event of a young key, add it to the newcomers, and look for its peers."""
        trials = self.trials
        trials.update_count(key, state.event_count)
        is_due = state.event_count <= TRIAL_EVENTS and state.threshold == math.inf
        if not (is_due and state.series.features and trials.start_trial(self._has_mature_keys)):
            return
        timeouts, cohort_id = self._timeouts, self._peers.get_cohort_id(key, state.series.features)
        values, now = adoption.read_values(state)[0], float(timeouts.feed["now"])
        self.pool.drop_expired(now)
        if key in timeouts.slots and (state.event_count == 1 or key in self.newcomers):
            timeout = math.inf if self.newcomers else timeouts.get_next_deadline()[1]
            self.pool.add_key(key, cohort_id, values.tolist(), now, timeout)
        if (cohort := self._peers.cohorts.get(cohort_id)) is None:
            return
        for donor_key in cohort.list_donors(values):
            donor = self._keys.peek_state(donor_key)
            if donor is None or donor.series.features != cohort.features:
                continue
            if state.event_count == 1 and adoption.copy_counters(state, donor):
                return
            is_fitting = adoption.find_fitting(state, donor)
            if 2 * is_fitting.sum() >= len(is_fitting):
                adoption.copy_model(state, donor, is_fitting)
                timeouts.copy_timeout(key, donor_key)
                cluster = cohort.members[cohort.slots[donor_key]]["cluster"]
                cohort.set_cluster(self._peers.locate_key(key, cohort_id)[1], cluster)
                trials.remove_key(key)
                return

    def _has_mature_keys(self) -> bool:
        return self._peers.has_clusters() or self._timeouts.get_next_deadline()[0] < math.inf

    def get_next_check(self) -> float:
        """Return the time up to which `find_replaced` will find nothing."""
        feed = self._timeouts.feed
        self.pool.drop_expired(feed["now"])
        if not self.newcomers:
            return math.inf
        deadline = math.inf if feed["silent_seconds"] else feed["earliest_deadline"]
        return min(deadline, self.pool.review_at or math.inf)

    def find_replaced(self, now: float) -> list[Hashable]:
        """Return the keys that are overdue at `now` because a newcomer has replaced each."""
        if not (self.newcomers and (self.pool.start_review(now) or self._timeouts.is_due(now))):
            return []
        self.pool.drop_expired(max(now, self._timeouts.feed["now"]))
        overdue = sorted(self._timeouts.list_before("deadline", now), key=str)
        return list(filter(self._take_successor, overdue))

    def _take_successor(self, key: Hashable) -> bool:
        entry = self._timeouts.table[self._timeouts.slots[key]]
        span = self.pool.find_span(key, float(entry["last_seen"]), entry["clock"]["interval"])
        if not (span and (state := self._keys.peek_state(key))):
            return False
        cohort_id = self._peers.get_cohort_id(key, state.series.features)
        return self.pool.take_successor(key, cohort_id, span, *adoption.read_values(state))

    def remove_key(self, key: Hashable) -> None:
        """Drop a key."""
        self.trials.remove_key(key)
        self.pool.remove_key(key)
