"""Joins the keys' states to what `fleet` does across keys."""

from collections.abc import Hashable
from typing import Any

from odavg_stream.fleet import peers as peer_storage
from odavg_stream.fleet.feedback import FeedbackLog
from odavg_stream.fleet.groups import GroupMember, GroupTracker
from odavg_stream.fleet.labels import KeyRegistry, Labels
from odavg_stream.fleet.modes import ModeSchedule
from odavg_stream.fleet.mute import MuteSchedule
from odavg_stream.fleet.peers import PeerChange, PeerIncident, PeerTracker
from odavg_stream.monitor.key_cache import KeyCache
from odavg_stream.monitor.key_state import PastIncident
from odavg_stream.monitor.reasons import DerivedReason, as_dict
from odavg_stream.monitor.records import (
    Incident,
    Outcome,
    Transition,
    format_incident_id,
    to_json_time,
)
from odavg_stream.monitor.rollouts import RolloutTracker
from odavg_stream.monitor.settings import OFF, Settings
from odavg_stream.monitor.storage.fields import dump_fields, restore_fields
from odavg_stream.monitor.timeouts import KeyTransition, TimeoutTracker
from odavg_stream.series.constants import HOUR
from odavg_stream.stream.checkpoint import Arrays
from odavg_stream.stream.results import Reason
from odavg_stream.stream.snapshot import as_name


class Fleet:
    """The labels, groups, peers, mute windows and feedback of one monitor."""

    def __init__(
        self,
        settings: Settings,
        keys: KeyCache,
        timeouts: TimeoutTracker,
        stored: Any,
        arrays: Arrays,
    ) -> None:
        self._keys, self._timeouts = keys, timeouts
        stored = stored or {"labels": [(key, {}) for key in keys.list_stored()]}
        self.registry = KeyRegistry(stored["labels"])
        self.peers = PeerTracker(self.registry)
        self.groups = GroupTracker(self.registry, self.peers.list_peers)
        self.feedback = FeedbackLog(stored.get("feedback", []))
        self.rollouts = RolloutTracker(keys, timeouts, self.peers, self.registry)
        self.trials = self.rollouts.trials
        if "peers" in stored:
            tables = peer_storage.create_tables(stored["peers"])
            restore_fields(arrays, (), **tables)
            self.peers.restore_state(stored["peers"], tables)
            self.groups.restore_state(stored["groups"])
            self.trials.restore_state(stored["trials"])
            self.rollouts.pool.restore_state(stored["newcomers"])
        self.apply_settings(settings, stored.get("windows", ()))
        timeouts.find_mute_end = self._find_mute_end

    def apply_settings(self, settings: Settings, windows: Any) -> None:
        """Use these `settings`, and these added mute `windows`, from now on."""
        calendar, self._threshold = settings.create_calendar(), settings.alert_above
        self.modes = ModeSchedule(calendar, MuteSchedule(calendar, settings.mute or (), windows))
        self.peers.label_names = None if settings.peer_by == OFF else settings.peer_by or ()
        self._keys.set_sampling(self.peers.is_sampling())

    def dump_state(self) -> tuple[dict[str, Any], Arrays]:
        """Return the fields and the arrays to store."""
        peers, tables = self.peers.dump_state()
        fields = {
            "labels": list(self.registry.labels.items()),
            "groups": self.groups.dump_state(),
            "peers": peers,
            "trials": self.trials.dump_state(),
            "newcomers": self.rollouts.pool.dump_state(),
            "windows": list(self.modes.mutes.added.values()),
            "feedback": list(self.feedback.items.values()),
        }
        return fields, dump_fields((), **tables)

    def register_key(self, key: Hashable, labels: Labels | None) -> None:
        """Add a key if it is new, and set its normalized `labels` unless those are None."""
        if self.peers.is_newcomer(key):
            self.trials.update_count(key, 0)
        self.set_labels(key, self.registry.get_labels(key) if labels is None else labels)

    def set_labels(self, key: Hashable, labels: Labels) -> None:
        """Add a key to the registry, or replace its labels."""
        self.registry.set_labels(key, labels)
        self._keys.set_sampling(self.peers.is_sampling())

    def remove_key(self, key: Hashable) -> list[KeyTransition]:
        """Drop all that is known of a key, and return the closes of its open incidents."""
        keys, transitions = self._keys, []
        if state := keys.find_state(key):
            transitions += [KeyTransition(key, close) for close in state.list_closes()]
            keys.first_id = max(keys.first_id, state.first_id + state.event_count)
        if incident := self.peers.remove_key(key):
            transitions.append(KeyTransition(key, self._to_transition(incident, "new_normal")))
        transitions += filter(None, [self._timeouts.remove_key(key)])
        for owner in keys, self.registry, self.rollouts, self.feedback:
            owner.remove_key(key)
        keys.set_sampling(self.peers.is_sampling())
        return transitions

    def remove_replaced(self, now: float) -> list[KeyTransition]:
        """Drop the keys that are overdue at `now` because of a rollout."""
        return [close for key in self.rollouts.find_replaced(now) for close in self.remove_key(key)]

    def _find_mute_end(self, key: Hashable, since: float, now: float) -> float:
        labels, raw_time = self.registry.get_latest_labels(key), self._timeouts.raw_time
        return self.modes.find_mute_end(key, labels, since, now, raw_time)

    def apply_change(self, change: PeerChange) -> Transition:
        """Return the transition of a peer incident, and store an opening for later feedback."""
        incident = change.incident
        if change.is_open:
            past = PastIncident("peer", incident.time, incident.time, None, [])
            self._keys.acquire_state(change.key).remember_incident(incident.start, past)
        outcome: Outcome = "recovered" if change.has_recovered else "new_normal"
        return self._to_transition(incident, None if change.is_open else outcome)

    def _to_transition(self, incident: PeerIncident, outcome: Outcome | None) -> Transition:
        reasons: list[Reason] = [
            DerivedReason(as_name(feature), *numbers, kind="peer")
            for feature, *numbers in incident.reasons
        ]
        peak = self._threshold * incident.excess
        # Keys that leave for one cause pass the limit hours apart.
        return Transition("peer", reasons, incident.start, 0, peak, outcome, incident.time, HOUR)

    def close_peer_incidents(self) -> list[KeyTransition]:
        """Forget all peers if they have been turned off, and close their incidents."""
        if self.peers.label_names is not None or not self.peers.cohorts:
            return []
        incidents = list(self.peers.incidents.items())
        for key in self.registry.labels:
            self.peers.remove_key(key)
        return [KeyTransition(k, self._to_transition(item, "new_normal")) for k, item in incidents]

    def create_record(
        self,
        key: Hashable,
        transition: Transition,
        row: int,
        time: Any,
        score: float,
        threshold: float,
    ) -> Incident:
        """Return the record of a transition, with its key's labels and its group."""
        kind, reasons, start, _, peak, outcome, unix_time, interval = transition
        labels: Labels = self.registry.get_labels(key)
        if outcome and (members := self.groups.list_open(key)):  # its key may have been dropped
            labels = members[0].labels
        incident_id, json_time = format_incident_id(key, start, reasons), to_json_time(time)
        fields = key, labels, kind, unix_time, json_time, row, peak, list(map(as_dict, reasons))
        member = GroupMember(incident_id, incident_id, *fields, outcome)
        if outcome:
            member.end, member.end_row = json_time, row
            group_id = self.groups.close_incident(member)
        else:
            group_id = self.groups.open_incident(member, interval)
        return transition.to_record(key, row, time, score, threshold, labels, group_id)
