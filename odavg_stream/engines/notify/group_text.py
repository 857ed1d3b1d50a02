"""The text for a group of several incidents."""

from collections.abc import Sequence

from odavg_stream.engines.notify.messages import MAX_REASON_LENGTH, escape_markup
from odavg_stream.fleet.groups import GroupMember
from odavg_stream.fleet.summary import IncidentGroup, Symptom
from odavg_stream.formatting import format_count
from odavg_stream.monitor.reasons import format_reason, from_dict

_MAX_SYMPTOMS, _MAX_KEYS = 6, 10  # named in one message


def format_scope(group: IncidentGroup, source: str) -> str:
    """Return how many keys are affected and the labels that set them apart, or the only key."""
    if len(group.keys) == 1:
        return escape_markup(source if group.keys[0] is None else group.keys[0])
    labels = ", ".join(f"{name}={value}" for name, value in group.labels.items())
    return escape_markup(f"{group.scope} ({labels})" if labels else group.scope)


def format_symptoms(group: IncidentGroup) -> str:
    """Return the symptoms from worst to mildest, each with its worst value and the expected one."""

    def format_symptom(symptom: Symptom) -> str:
        text = escape_markup(format_reason(from_dict(symptom.reason)), MAX_REASON_LENGTH)
        return f"{text} on {format_count(symptom.key_count, 'key')}" if has_keys else text

    has_keys = len(group.keys) > 1
    return _join_items([format_symptom(s) for s in group.symptoms[:_MAX_SYMPTOMS]], group.symptoms)


def format_details(group: IncidentGroup, first: GroupMember) -> str:
    """Return lines that name the symptom of the `first` incident, and the keys."""
    features = escape_markup(", ".join(map(str, first.list_features())))
    if len(group.keys) == 1:
        return f"First: {features}"
    keys = [escape_markup("all" if key is None else key) for key in group.keys[:_MAX_KEYS]]
    return f"First: {features} on {keys[0]}\nKeys: {_join_items(keys, group.keys)}"


def _join_items(texts: list[str], items: Sequence[object]) -> str:
    """Join the `texts` of the first `items`, and count the others."""
    omitted_count = len(items) - len(texts)
    return "; ".join([*texts, f"and {omitted_count:,} more"] if omitted_count else texts)
