"""What an incident group comes to: its scope, what sets its keys apart, and its symptoms."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from odavg_stream.fleet.constants import SYMPTOM_SHARE
from odavg_stream.fleet.groups import Group, GroupMember
from odavg_stream.fleet.labels import HOST_LABELS, KeyRegistry, Labels
from odavg_stream.stream.snapshot import as_name

_SHARED_LABEL_SHARE = 0.9  # of a group's keys


class Symptom(NamedTuple):
    """One feature of a group's incidents.

    Attributes
    ----------
    feature : hashable
    key_count : int
        The keys that show it.
    severity : float
        About the logarithm of its highest score, by which symptoms are ranked.
    reason : dict
        The worst instance, as in a record's JSON.
    start : float
        The Unix time of the first.
    """

    feature: Hashable
    key_count: int
    severity: float
    reason: dict[str, Any]
    start: float


class IncidentGroup(NamedTuple):
    """Incidents that began together and share features or labels.

    Attributes
    ----------
    id : str
        The `group_id` of their records: the id of the first incident.
    time
        When it opened, as the first record gives it.
    scope : str
        Such as "30 of 30 hosts".
    labels : dict
        Those that its keys share, and most others lack.
    symptoms : list of Symptom
        From worst to mildest.
    keys, incident_ids : list
        In the order in which they joined.
    open_count : int
        Incidents that are still open.
    peak : float
        The highest score in their records.
    outcome : {None, "recovered", "new_normal"}
        Once all have closed. It is "recovered" only if each has.
    """

    id: str
    time: Any
    scope: str
    labels: Labels
    symptoms: list[Symptom]
    keys: list[Hashable]
    incident_ids: list[str]
    open_count: int
    peak: float
    outcome: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the group in JSON types."""
        return self._asdict() | {"symptoms": [symptom._asdict() for symptom in self.symptoms]}


def _list_symptoms(members: list[GroupMember]) -> list[Symptom]:
    worst: dict[Hashable, Symptom] = {}
    keys: dict[Hashable, set[Hashable]] = {}
    for member in members:
        for reason in member.reasons:
            weight = reason["share"] / member.reasons[0]["share"]
            if weight >= SYMPTOM_SHARE:
                feature, severity = as_name(reason["feature"]), weight * math.log(member.peak)
                keys.setdefault(feature, set()).add(member.key)
                symptom = Symptom(feature, 0, severity, reason, member.start)
                known = worst.setdefault(feature, symptom)
                symptom = symptom if severity > known.severity else known
                worst[feature] = symptom._replace(start=min(known.start, member.start))
    symptoms = (symptom._replace(key_count=len(keys[name])) for name, symptom in worst.items())
    return sorted(symptoms, key=lambda symptom: -symptom.severity)


def _describe_scope(counts: Counter[tuple[str, str]], key_count: int, registry: KeyRegistry) -> str:
    """Count the group in the label that has most values in it, or else in keys."""
    value_counts = Counter(name for name, _ in counts)
    preferences = {name: -index for index, name in enumerate(HOST_LABELS)}
    noun, count, total = "key", key_count, len(registry.labels)
    if value_counts:
        noun = max(value_counts, key=lambda n: (value_counts[n], preferences.get(n, -math.inf)))
        count, total = value_counts[noun], registry.count_values(noun)
    total = max(total, count)
    return f"{count:,} of {total:,} {noun}{'' if total == 1 or noun.endswith('s') else 's'}"


def summarize_group(group: Group, registry: KeyRegistry) -> IncidentGroup:
    """Return the summary of a group, in time that is linear in its size."""
    members = sorted(group.members.values(), key=lambda member: member.start)
    labels_by_key = {member.key: member.labels for member in members}
    counts = Counter(item for labels in labels_by_key.values() for item in labels.items())
    min_count = _SHARED_LABEL_SHARE * len(labels_by_key)
    shared = (item for item, count in counts.items() if count >= min_count)
    has_recovered = all(member.outcome == "recovered" for member in members)
    return IncidentGroup(
        group.id,
        group.members[group.id].time,
        _describe_scope(counts, len(labels_by_key), registry),
        dict(item for item in shared if registry.is_distinctive(*item)),
        _list_symptoms(members),
        list(labels_by_key),
        [member.id for member in members],
        group.open_count,
        max(member.peak for member in members),
        None if group.open_count else "recovered" if has_recovered else "new_normal",
    )
