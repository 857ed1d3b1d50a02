"""Incident groups: incidents that begin together, and share a feature or a label.

An incident is directly related to a group with which it shares a symptom, a key, or a label that
identifies its host. It joins such groups into one. Failing that, it joins a group if it has a label
that all of the group's keys have: one that only some have, such as a zone, is a coincidence.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sortedcontainers import SortedKeyList

from odavg_stream.fleet.constants import (
    GROUP_INTERVALS,
    GROUP_SECONDS,
    PEER_RATE,
    SAMPLE_SECONDS,
    SYMPTOM_SHARE,
)
from odavg_stream.fleet.labels import KeyRegistry, Labels
from odavg_stream.stream.snapshot import as_name

_WORSE_FACTOR = 3.0  # an incident that scores this many times an open one is a page of its own
_GRADUAL_KINDS = "peer", "forecast"  # their starts say little of their causes'
_PEER_LAG = SAMPLE_SECONDS / PEER_RATE  # a change must last this long to open a peer incident


@dataclass(slots=True)
class GroupMember:
    """One incident of a group, in JSON types. `time` and `end` are as the records give them."""

    id: str
    group_id: str  # that of its records, which its group may since have given up in a merge
    key: Hashable
    labels: Labels
    kind: str
    start: float  # Unix time
    time: Any
    row: int
    peak: float
    reasons: list[dict[str, Any]]
    outcome: str | None = None
    end: Any = None
    end_row: int | None = None

    def list_features(self) -> list[Hashable]:
        """Return the features that are its symptoms."""
        reasons = enumerate(self.reasons)
        return [as_name(r["feature"]) for i, r in reasons if not i or r["share"] >= SYMPTOM_SHARE]


@dataclass(slots=True, eq=False)
class Group:
    """Incidents with one cause, as far as can be told. Its id is that of the first."""

    id: str
    start: float
    last_start: float
    window: float  # seconds after `last_start` in which an incident would join a group of one
    members: dict[str, GroupMember] = field(default_factory=dict)
    open_count: int = 0
    peak: float = 0.0
    merged_into: Group | None = None
    tokens: set[Hashable] = field(default_factory=set)  # under which it is indexed
    shared_labels: Labels = field(default_factory=dict)  # the distinctive ones of all members
    features: set[Hashable] = field(default_factory=set)  # the symptoms with which members opened

    def has_other_keys(self, key: Hashable) -> bool:
        """Return whether any of its incidents is of another key than `key`."""
        return any(member.key != key for member in self.members.values())

    def has_begun_with(self, start: float, window: float, is_typical: bool) -> bool:
        """Return whether an incident with this `start` and `window` is near enough in time to join.

        One that `is_typical` of a large group may be later, since a mild fault is found late.
        """
        window = max(window, self.window * (1.0 + is_typical * math.log2(len(self.members))))
        return self.start - window <= start <= self.last_start + window


def _get_age_order(group: Group) -> tuple[float, int, str]:
    return group.start, -len(group.members), group.id


def _get_rank(group: Group) -> tuple[float, float, str]:
    return -group.open_count * math.log1p(group.peak), group.start, group.id


class GroupTracker:
    """Assigns each incident to a group as it opens, in time that does not grow with their number.

    Attributes
    ----------
    groups : SortedKeyList
        The open ones, worst first.
    listeners : list
        Each is called with every group that has changed, and may keep it.
    """

    def __init__(
        self, registry: KeyRegistry, list_peers: Callable[[Hashable], list[Hashable]] = lambda _: []
    ) -> None:
        self._registry, self._list_peers = registry, list_peers
        self.groups = SortedKeyList(key=_get_rank)
        self.listeners: list[Callable[[Group], object]] = []
        self._by_incident: dict[str, Group] = {}  # of the open ones
        self._by_token: dict[Hashable, dict[Group, None]] = {}  # those that can still be joined
        self._majorities: dict[Group, None] = {}  # open ones that have had over half of all keys
        self._open_by_key: dict[Hashable, dict[str, GroupMember]] = {}

    def open_incident(self, member: GroupMember, interval: float) -> str:
        """Add an incident of a key whose events are `interval` seconds apart. Return its group."""
        window = max(GROUP_SECONDS, GROUP_INTERVALS * interval)
        registry, features = self._registry, member.list_features()
        labels = {n: v for n, v in member.labels.items() if registry.is_distinctive(n, v)}
        family = member.kind if member.kind in _GRADUAL_KINDS else ""
        tokens: list[Hashable] = [(family, "key", member.key)]
        tokens += [(family, "feature", feature) for feature in features]
        if member.labels:
            tokens += [(family, "host", *item) for item in registry.list_identifying(member.labels)]
        label_tokens = [(family, "label", *item) for item in labels.items()]
        related = self._find_related(member, window, tokens, label_tokens)
        if not related and (related := self._find_continued(member)):
            # That says nothing of other keys, so the group gains no relations and no time.
            group = related[0]
            self.groups.remove(group)
        elif related:
            group = self._merge_groups(related)
            self._extend_group(group, member.start, window, labels, tokens)
        else:
            group = Group(member.id, member.start, member.start, window, shared_labels=labels)
            self._add_tokens(group, tokens + label_tokens)
        member.group_id = group.id
        group.features.update(features)
        self._add_members(group, [member])
        self.groups.add(group)
        self._notify_listeners(group)
        return group.id

    def _find_related(
        self, member: GroupMember, window: float, tokens: list[Any], label_tokens: list[Any]
    ) -> list[Group]:
        """Return the groups that a new incident joins, oldest first."""
        labels, start = member.labels.items(), member.start
        related = {
            group: None
            for token in tokens
            for group in self._list_joinable(token, start, window)
            if group.has_begun_with(start, window, group.shared_labels.items() <= labels)
        }
        if related:
            return sorted(related, key=_get_age_order)
        labelled = (
            group
            for token in label_tokens
            for group in self._list_joinable(token, start, window)
            if token[2:] in group.shared_labels.items()
            and group.has_begun_with(start, window, False)
        )
        return sorted(labelled, key=_get_age_order)[:1]

    def _list_joinable(self, token: Hashable, start: float, window: float) -> list[Group]:
        """Return the groups that have a `token`, and drop from the index those that are too old."""
        joinable = []
        for group in list(self._by_token.get(token, ())):
            if start > group.last_start and not group.has_begun_with(start, window, True):
                self._remove_tokens(group, [token])
            else:
                joinable.append(group)
        return joinable

    def _find_continued(self, member: GroupMember) -> list[Group]:
        """Return the group of an earlier change, if `member` is a late report of that change."""
        for group, symptoms, min_peak, max_peak in self._iter_candidates(member):
            if min_peak < member.peak < max_peak and not group.features.isdisjoint(symptoms):
                return [group]
        return []

    def _iter_candidates(self, member: GroupMember) -> Iterator[tuple[Group, list, float, float]]:
        """Yield each group that `member` may continue, its symptoms that count, and a score range.

        A change may show both in the key's own model and against its peers. One that has hit
        several keys may show on some of them only hours later, at the daily peak.
        """
        features = member.list_features()
        for other in sorted(self.list_open(member.key), key=lambda other: other.id):
            group = self._by_incident[other.id]
            match member.kind, other.kind:
                case "peer", "deviation" if self._is_divergence_cause(group, member):
                    yield group, features, 0.0, math.inf
                case "deviation", "peer":
                    yield group, features, 0.0, _WORSE_FACTOR * other.peak
                case "deviation", "deviation" if group.has_other_keys(member.key):
                    yield group, features, 0.0, _WORSE_FACTOR * other.peak
        if member.kind == "deviation":
            for group in sorted(filter(self._is_majority, self._majorities), key=_get_age_order):
                yield group, features[:1], group.peak / _WORSE_FACTOR, group.peak * _WORSE_FACTOR

    def _is_divergence_cause(self, group: Group, member: GroupMember) -> bool:
        """Return whether a group's change can be why the key of `member` has left its peers.

        A change of several keys can only if it has lasted, and has spared most of those peers.
        """
        if not group.has_other_keys(member.key):
            return True
        open_keys = {other.key for other in group.members.values() if not other.outcome}
        is_lasting = len(open_keys) > 1 and member.start - group.start >= _PEER_LAG
        peers = set(self._list_peers(member.key))
        hit_peers = peers.intersection(other.key for other in group.members.values())
        return is_lasting and 2 * len(hit_peers) < len(peers)

    def _is_majority(self, group: Group) -> bool:
        return group.open_count > max(len(self._registry.labels) / 2, 2)

    def _merge_groups(self, groups: list[Group]) -> Group:
        """Take `groups` out of the ranking, and return the first with the members of the others."""
        group, *others = groups
        self.groups.remove(group)
        for other in others:
            self.groups.remove(other)
            self._majorities.pop(other, None)
            other.merged_into, tokens = group, list(other.tokens)
            self._remove_tokens(other, tokens)
            self._extend_group(group, other.last_start, other.window, other.shared_labels, tokens)
            self._add_members(group, other.members.values())
            group.features |= other.features
            self._notify_listeners(other)
        return group

    def _extend_group(
        self, group: Group, start: float, window: float, labels: Labels, tokens: Iterable[Hashable]
    ) -> None:
        group.last_start, group.window = max(group.last_start, start), min(group.window, window)
        group.shared_labels = dict(group.shared_labels.items() & labels.items())
        self._add_tokens(group, tokens)

    def _add_tokens(self, group: Group, tokens: Iterable[Hashable]) -> None:
        for token in tokens:
            group.tokens.add(token)
            self._by_token.setdefault(token, {})[group] = None

    def _remove_tokens(self, group: Group, tokens: Iterable[Hashable]) -> None:
        for token in tokens:
            group.tokens.remove(token)
            del self._by_token[token][group]
            if not self._by_token[token]:
                del self._by_token[token]

    def _add_members(self, group: Group, members: Iterable[GroupMember]) -> None:
        for member in members:
            group.members[member.id], group.peak = member, max(group.peak, member.peak)
            if not member.outcome:
                self._by_incident[member.id], group.open_count = group, group.open_count + 1
                self._open_by_key.setdefault(member.key, {})[member.id] = member
        if self._is_majority(group):
            self._majorities[group] = None

    def close_incident(self, closed: GroupMember) -> str:
        """Take the close of an incident, and return the group id of its records."""
        if (group := self._by_incident.pop(closed.id, None)) is None:
            # It opened before groups were stored, so it is a group of its own.
            group = Group(closed.id, closed.start, closed.start, 0.0, {closed.id: closed})
            self._notify_listeners(group)
            return group.id
        self.groups.remove(group)
        member = group.members[closed.id]
        member.outcome, member.end, member.end_row = closed.outcome, closed.time, closed.row
        member.peak, member.reasons = closed.peak, closed.reasons
        group.open_count, group.peak = group.open_count - 1, max(group.peak, member.peak)
        del self._open_by_key[member.key][member.id]
        if not self._open_by_key[member.key]:
            del self._open_by_key[member.key]
        if group.open_count:
            self.groups.add(group)
        else:
            self._remove_tokens(group, list(group.tokens))
            self._majorities.pop(group, None)
        self._notify_listeners(group)
        return member.group_id

    def _notify_listeners(self, group: Group) -> None:
        for listener in self.listeners:
            listener(group)

    def list_open(self, key: Hashable) -> list[GroupMember]:
        """Return a key's open incidents."""
        return list(self._open_by_key.get(key, {}).values())

    def discard_key(self, key: Hashable) -> None:
        """Drop the incidents of a key that has been replaced without a close."""
        for member in self.list_open(key):
            member.outcome = "new_normal"
            self.close_incident(member)

    def dump_state(self) -> list[Any]:
        """Return the open groups in JSON types."""
        return [
            [
                [group.id, group.start, group.last_start, group.window],
                [
                    [getattr(m, name) for name in GroupMember.__slots__]
                    for m in group.members.values()
                ],
                list(group.tokens),
                group.shared_labels,
                list(group.features),
            ]
            for group in self.groups
        ]

    def restore_state(self, stored: list[Any]) -> None:
        """Restore what `dump_state` returned."""
        for fields, rows, tokens, labels, features in stored:
            group, members = Group(*fields), [GroupMember(*row) for row in rows]
            for member in members:
                member.key = as_name(member.key)
            group.shared_labels, group.features = labels, set(map(as_name, features))
            self._add_members(group, members)
            self._add_tokens(group, map(as_name, tokens))
            self.groups.add(group)
