"""The methods of `Monitor` for an operator: groups, mute windows, feedback and settings."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from odavg_stream.columns.times import read_time
from odavg_stream.fleet.feedback import Feedback, find_peak_logit
from odavg_stream.fleet.groups import Group
from odavg_stream.fleet.labels import Labels
from odavg_stream.fleet.mute import MuteWindow, create_window
from odavg_stream.fleet.summary import IncidentGroup, summarize_group
from odavg_stream.monitor.base import MonitorBase
from odavg_stream.monitor.key_state import KeyState, PastIncident
from odavg_stream.monitor.sensitivity import apply_feedback, get_episodes
from odavg_stream.monitor.settings import check_overrides, merge_settings
from odavg_stream.monitor.table import normalize_key
from odavg_stream.series.constants import MINUTE


class Operations(MonitorBase):
    """A change that raises `ValueError` has changed nothing. With `autocommit` it is saved."""

    def list_keys(self) -> dict[Hashable, Labels]:
        """Return every known key, with its labels."""
        with self._run_operation(False):
            return dict(self._fleet.registry.labels)

    def list_peers(self, key: Hashable) -> list[Hashable]:
        """Return the keys that `key` is compared with."""
        with self._run_operation(False):
            return self._fleet.peers.list_peers(normalize_key(key))

    def list_groups(self) -> list[IncidentGroup]:
        """Return the open incident groups, worst first."""
        with self._run_operation(False):
            return list(map(self.summarize_group, self._fleet.groups.groups))

    def subscribe_groups(self, listener: Callable[[Group], object]) -> list[Group]:
        """Call `listener` with each group that changes from now on. Return the open ones."""
        self._fleet.groups.listeners.append(listener)
        return list(self._fleet.groups.groups)

    def summarize_group(self, group: Group) -> IncidentGroup:
        """Return the summary of a group from `subscribe_groups`."""
        return summarize_group(group, self._fleet.registry)

    def add_mute_window(
        self,
        start: Any,
        end: Any,
        keys: Iterable[Hashable] | None = None,
        labels: Labels | None = None,
        every: Any = None,
    ) -> MuteWindow:
        """Mute `keys`, those with `labels`, or else all, from `start` until `end`.

        Nothing pages then and nothing is learned. It recurs after the duration `every`, if given.
        """
        if isinstance(keys, list | tuple | set):
            keys = list(map(normalize_key, keys))
        with self._run_operation():
            window = create_window(self._fleet.modes.calendar, start, end, keys, labels, every)
            self._fleet.modes.add_window(window)
            return window

    def list_mute_windows(self) -> list[MuteWindow]:
        """Return the mute windows by their ends, the recurring ones last."""
        with self._run_operation(False):
            return list(self._fleet.modes.mutes.windows)

    def list_muted_spans(self, key: Hashable, start: float, end: float) -> list[Any]:
        """Return the window id, and the Unix start and end, of each span that mutes `key`."""
        with self._run_operation(False):
            labels = self._fleet.registry.get_labels(key := normalize_key(key))
            return list(self._fleet.modes.mutes.iter_spans(key, labels, start, end))

    def remove_mute_window(self, window_id: str) -> None:
        """Remove a window that `add_mute_window` has added."""
        with self._run_operation():
            self._fleet.modes.remove_window(window_id)

    def add_feedback(self, incident_id: str, is_incident: bool) -> Feedback:
        """Say whether an incident was real, in place of any earlier feedback on it.

        That moves its key's sensitivity, and a real one is never learned as normal.
        """
        if is_incident not in (True, False):
            raise ValueError(f"is_incident must be True or False, not {is_incident!r}")
        with self._run_operation():
            key, state, number, past = self._find_incident(str(incident_id))
            logit = past.logit
            if state and logit is not None and past.end is None:
                logit = max(logit, find_peak_logit(get_episodes(state), past.start, None))
            fields = bool(is_incident), False, past.start, past.end, logit, past.features
            peer_incident = self._fleet.peers.incidents.get(key) if past.kind == "peer" else None
            if not is_incident and peer_incident and peer_incident.start == number:
                self._fleet.peers.reset_key(key)
            return self._add_item(Feedback(incident_id, key, *fields), state)

    def _add_item(self, item: Feedback, state: KeyState | None) -> Feedback:
        replaced = self._fleet.feedback.add_item(item)
        if state:
            apply_feedback(state, self._fleet.feedback.list_items(item.key), item, replaced)
        return item

    def _find_incident(
        self, incident_id: str
    ) -> tuple[Hashable, KeyState | None, int, PastIncident]:
        """Return an incident's key, its state unless the key was silent, its number, and itself."""
        if match := re.fullmatch(r"(?s)(.*)#(\d{1,19})(-silence)?", incident_id):
            text, number, is_silence = match[1], int(match[2]), match[3]
            keys, silence = (
                self._fleet.registry.find_key(text),
                PastIncident("silence", 0, 0, None, []),
            )
            if is_silence and (keys or not text) and number <= self._timeouts.feed["event_count"]:
                return keys[0] if keys else None, None, number, silence
            for key in () if is_silence else keys:
                if (state := self._keys.find_state(key)) and number in state.past_incidents:
                    return key, state, number, state.past_incidents[number]
        raise ValueError(f"no known key has had an incident with the id {incident_id!r}")

    def add_missed_incident(self, key: Hashable, start: Any, end: Any) -> Feedback:
        """Report that `key` had an incident from `start` to `end` that did not page.

        For a key whose events have no time, those are the numbers of its events, from 0.
        """
        with self._run_operation():
            if (state := self._keys.find_state(key := normalize_key(key))) is None:
                raise ValueError(f"no key {key!r} is known")
            first, last = read_time(start)[0], read_time(end)[0]
            if not first <= last:
                raise ValueError(f"start and end must be times in order, not {start!r} and {end!r}")
            clock = state.series.key["clock"]
            if not clock["is_timed"]:
                first, last = MINUTE * (first + 1), MINUTE * (last + 1)
            if first > clock["time"] - state.series.key["zone"]["offset"]:
                raise ValueError(f"start, {start!r}, is after the last event of {key!r}")
            item_id = f"{'' if key is None else key}@{first:.0f}-{last:.0f}"
            logit = find_peak_logit(get_episodes(state), first, last)
            return self._add_item(Feedback(item_id, key, True, True, first, last, logit, []), state)

    def list_feedback(self) -> list[Feedback]:
        """Return all feedback, oldest first."""
        with self._run_operation(False):
            return list(self._fleet.feedback.items.values())

    def remove_feedback(self, feedback_id: str) -> None:
        """Withdraw feedback. Its id is that of its incident, unless that was missed."""
        with self._run_operation():
            item = self._fleet.feedback.remove_item(feedback_id)
            if state := self._keys.find_state(item.key):
                apply_feedback(state, self._fleet.feedback.list_items(item.key), None, item)

    def update_settings(self, **settings: Any) -> None:
        """Change settings from the next event on: any but `detector` and `forget_after`."""
        if "forget_after" in settings:
            raise ValueError("forget_after can change only when the state is opened")
        with self._run_operation():
            self.settings = merge_settings(check_overrides(**settings), self.settings._asdict())
            self._fleet.apply_settings(self.settings, self._fleet.modes.mutes.added.values())
            self._keys.apply_settings(self.settings)
            self._timeouts.apply_settings(self.settings)
