"""The keys of a monitor, and their labels."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from odavg_stream.fleet.constants import COMMON_LABEL_SHARE
from odavg_stream.stream.snapshot import as_name

type Labels = dict[str, str]

HOST_LABELS = ("host", "instance", "node", "pod")  # name one machine or process


def normalize_labels(labels: Any) -> Labels:
    """Return labels as text. One whose value is None or empty is dropped, as in Prometheus."""
    if not isinstance(labels, Mapping):
        raise ValueError(f"labels must be a dict of names and values, not {labels!r}")
    return {str(n): str(v) for n, v in labels.items() if v is not None and v != ""}


class KeyRegistry:
    """Every known key with its labels, and how many keys have each label.

    `pending` has the labels of a bulk call in progress, which registers a key at its first row.
    """

    def __init__(self, stored: Iterable[tuple[Any, Labels]] = ()) -> None:
        self.labels: dict[Hashable, Labels] = {}
        self.pending: dict[Hashable, Labels | None] = {}
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for key, labels in stored:
            self.set_labels(as_name(key), labels)

    def set_labels(self, key: Hashable, labels: Labels) -> None:
        """Add a key, or replace its labels."""
        self.remove_key(key)
        self.labels[key] = labels
        for name, value in labels.items():
            self._counts[name][value] += 1

    def remove_key(self, key: Hashable) -> None:
        """Drop a key, if it is known."""
        for name, value in self.labels.pop(key, {}).items():
            counts = self._counts[name]
            counts[value] -= 1
            if not counts[value]:
                del counts[value]

    def get_labels(self, key: Hashable) -> Labels:
        """Return a key's labels, which the caller must not change."""
        return self.labels.get(key) or {}

    def get_latest_labels(self, key: Hashable) -> Labels:
        """Return a key's pending labels, or else `get_labels`."""
        labels = self.pending.get(key)
        return self.get_labels(key) if labels is None else labels

    def is_distinctive(self, name: str, value: str) -> bool:
        """Return whether a label sets some keys apart from the others."""
        return self._counts[name][value] <= COMMON_LABEL_SHARE * len(self.labels)

    def list_identifying(self, labels: Labels) -> list[tuple[str, str]]:
        """Return the `labels` that name what a key measures: those that the fewest keys have.

        The rarest of the `HOST_LABELS` is among them, even if every key has it.
        """
        counts = {item: self._counts[item[0]][item[1]] for item in labels.items()}
        fewest = min(counts.values(), default=0)
        fewest_hosts = min((counts[item] for item in counts if item[0] in HOST_LABELS), default=0)
        return [
            item
            for item, count in counts.items()
            if (count == fewest and self.is_distinctive(*item))
            or (count == fewest_hosts and item[0] in HOST_LABELS)
        ]

    def count_values(self, name: str) -> int:
        """Return the number of distinct values of a label."""
        return len(self._counts[name])

    def find_key(self, text: str) -> list[Hashable]:
        """Return the keys that an incident's id would write as `text`."""
        others = (key for key in self.labels if not isinstance(key, str))
        keys = [key for key in others if ("" if key is None else str(key)) == text]
        return [text, *keys] if text in self.labels else keys
