"""Prometheus gauges for each key, read from a monitor's state at each scrape."""

import math
import re
import zlib
from collections.abc import Hashable
from itertools import islice
from numbers import Real
from typing import Any

from odavg_stream.monitor.fleet import Fleet
from odavg_stream.monitor.key_cache import KeyCache
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.timeouts import TimeoutTracker
from odavg_stream.stream.snapshot import as_name

MAX_KEYS = 1000  # by default: some 5,000 series, which is a large exporter's share
_FEATURES_PER_KEY = 10  # on average, that have an expected value; a few keys may have many each
_MAX_LABEL_LENGTH = 1000  # characters; hosted servers refuse a scrape with labels of some kilobytes
_RESERVED_LABELS = ("key", "feature")
_MAX_LABEL_COUNT = 30  # of one key
GAUGES = {
    "score": "The score of the key's last event.",
    "threshold": "The score above which it alerts; +Inf during warm-up.",
    "incident_open": "Whether the key has an open incident.",
    "silent": "Whether the key, or a field of it, has stopped coming.",
    "deviating": "Whether it has an open incident other than silence.",
    "expected": "What a feature was last expected to be.",
    "incident_value": "A feature's value in an incident.",
    "incident_expected": "Its expected value, or limit.",
    "hidden_incident_keys": "Keys with an open incident and no gauges.",
    "troubled_keys": "Keys with an open incident, shown or not.",
    "input_silent": "Whether all input has stopped.",
}

type Samples = dict[str, list[tuple[dict[str, str], float]]]  # labels and values, by gauge


def read_gauges(keys: KeyCache, timeouts: TimeoutTracker, fleet: Fleet, limit: int) -> Samples:
    """Read at most `limit` keys, those with an open incident first. No key moves in or out."""
    silent = dict.fromkeys(timeouts.list_silent())
    deviating_keys = [key for key, state in keys.live.items() if state.has_incident]
    deviating_keys += [key for key in keys.incident_keys if key not in keys.live]
    incident_keys = dict.fromkeys(
        sorted([*deviating_keys, *silent, *fleet.peers.incidents], key=_get_sort_key)
    )
    # In a fixed order, so that the same series are there from one scrape to the next.
    others = sorted([*keys.live, *keys.list_stored(limit)], key=_get_sort_key)
    by_label: dict[str, Hashable] = {}
    for key in islice(incident_keys | dict.fromkeys(others), limit):
        by_label.setdefault(_format_label(key), key)  # 7 and "7" are two keys, but one label
    samples: Samples = {name: [] for name in GAUGES}
    for label, key in by_label.items():
        state = keys.peek_state(key)
        labels = _format_labels(label, fleet.registry.get_labels(key) if state else {})
        for name, value in _read_key(key, state, key in silent, fleet).items():
            if isinstance(value, dict):
                free_count = _FEATURES_PER_KEY * limit - len(samples[name])
                items = islice({_format_label(f): v for f, v in value.items()}.items(), free_count)
                samples[name] += [(labels | {"feature": f}, number) for f, number in items]
            else:
                samples[name].append((labels, value))
    shown_count = sum(value for _, value in samples["incident_open"])
    samples["hidden_incident_keys"] = [({}, len(incident_keys) - shown_count)]
    samples["troubled_keys"] = [({}, len(incident_keys))]
    samples["input_silent"] = [({}, None in silent)]
    return samples


def _read_key(key: Hashable, state: KeyState | None, is_silent: bool, fleet: Fleet) -> dict:
    """Return a key's value of each gauge, or its values by feature."""
    if state is None:  # the silence of all keys
        flags = {"incident_open": True, "silent": True, "deviating": False}
        return {"score": math.nan, "threshold": math.nan} | flags
    closes = state.list_closes()
    kinds = {close.kind for close in closes}
    is_silent |= "silence" in kinds
    is_deviating = bool(kinds - {"silence"}) or key in fleet.peers.incidents
    reasons = [close.reasons[0]._asdict() for close in closes if close.reasons]
    reasons += [m.reasons[0] for m in fleet.groups.list_open(key) if m.kind == "peer"]
    return {
        "score": state.series.key["result"]["score"],
        "threshold": state.threshold,
        "incident_open": is_silent or is_deviating,
        "silent": is_silent,
        "deviating": is_deviating,
        "expected": state.series.get_expected(),
        "incident_value": _read_numbers(reasons, "value"),
        "incident_expected": _read_numbers(reasons, "expected"),
    }


def _read_numbers(reasons: list[dict[str, Any]], field: str) -> dict[Hashable, float]:
    """Return a `field` of each reason by feature, unless it is absent or a category."""
    return {as_name(r["feature"]): r[field] for r in reasons if isinstance(r[field], Real)}


def _get_sort_key(key: Hashable) -> tuple[bool, str]:
    return key is not None, str(key)


def _format_label(name: Hashable) -> str:
    """Return a key or a feature as valid text of a bounded length."""
    text = "" if name is None else str(name).encode(errors="backslashreplace").decode()
    if len(text) <= _MAX_LABEL_LENGTH:
        return text
    return f"{text[:_MAX_LABEL_LENGTH]}...{zlib.crc32(text.encode()):08x}"


def _format_labels(key: str, labels: dict[str, str]) -> dict[str, str]:
    """Return a key's labels under names that Prometheus accepts, and the key as one more."""
    result = {"key": key}
    for name, value in islice(labels.items(), _MAX_LABEL_COUNT):
        name = re.sub(r"\W", "_", name[:100], flags=re.ASCII)
        is_valid = re.match(r"_?[A-Za-z]", name) and name not in _RESERVED_LABELS
        result[name if is_valid else f"label_{name}"] = _format_label(value)
    return result
