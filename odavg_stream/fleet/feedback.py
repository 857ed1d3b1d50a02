"""An operator's feedback on a key's incidents, and the offset of its threshold that follows."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.fleet.constants import (
    FEEDBACK_NOISE,
    FEEDBACK_SLOPE,
    MIN_EPISODE_LOGIT,
    OFFSET_PRIOR,
    OFFSET_RANGE,
)
from odavg_stream.stream.snapshot import as_name

_OFFSETS = np.linspace(*OFFSET_RANGE, 101)
_MAX_ITEMS = 100  # the latest of a key count


class Feedback(NamedTuple):
    """An operator's verdict on an incident, or report of one that was missed.

    Attributes
    ----------
    id : str
        The incident's id. For a missed one it is made from the key and the start.
    key : hashable
    is_incident, is_missed : bool
    start, end : float or None
        Unix times. `end` is None for an incident that was open then.
    logit : float or None
        The model's highest logit in that time, if the score was the cause or could have been.
    features : list
        Those whose history leaves it out if it is real. Empty for all.
    """

    id: str
    key: Hashable
    is_incident: bool
    is_missed: bool
    start: float | None
    end: float | None
    logit: float | None
    features: list[Hashable]


class FeedbackLog:
    """All feedback, by key and by id, in the order in which it was given."""

    def __init__(self, stored: list[Any]) -> None:
        self.items: dict[str, Feedback] = {}
        self._by_key: dict[Hashable, dict[str, Feedback]] = {}
        for item in map(Feedback._make, stored):
            self.add_item(item._replace(key=as_name(item.key)))

    def add_item(self, item: Feedback) -> Feedback | None:
        """Store feedback. Return the one with its id that it replaces, if any."""
        replaced = self.remove_item(item.id) if item.id in self.items else None
        self.items[item.id] = self._by_key.setdefault(item.key, {})[item.id] = item
        return replaced

    def remove_item(self, item_id: str) -> Feedback:
        """Remove feedback, and return it."""
        if (item := self.items.pop(item_id, None)) is None:
            raise ValueError(f"no feedback has the id {item_id!r}")
        return self._by_key[item.key].pop(item_id)

    def list_items(self, key: Hashable) -> list[Feedback]:
        """Return the feedback on a key."""
        return list(self._by_key.get(key, {}).values())

    def remove_key(self, key: Hashable) -> None:
        """Drop the feedback on a key."""
        for item_id in self._by_key.pop(key, ()):
            del self.items[item_id]


def _find_overlapping(episodes: np.ndarray, start: Any, end: float | None) -> np.ndarray:
    is_begun = episodes["start"] <= (math.inf if end is None else end)
    return is_begun & (episodes["start"] + episodes["seconds"] >= start)


def find_peak_logit(episodes: np.ndarray, start: float, end: float | None) -> float:
    """Return the highest logit of a key's `episodes` from `start` to `end`."""
    logits = episodes["logit"][_find_overlapping(episodes, start, end)]
    return float(logits.max(initial=MIN_EPISODE_LOGIT))


def fit_offset(
    items: Sequence[Feedback], episodes: np.ndarray, paged: list[Any], base_logit: float
) -> float:
    """Return a key's offset from `base_logit`, that of the threshold which is set.

    `paged` holds the start and the end of each of the key's incidents.
    """
    is_quiet = np.ones(len(episodes), bool)
    missed = [(item.start, item.end) for item in items if item.is_missed]
    for start, end in *paged[-len(episodes) :], *missed:
        is_quiet &= ~_find_overlapping(episodes, start, end)
    items = [i._replace(logit=i.logit - base_logit) for i in items if i.logit is not None]
    return _estimate_offset(items[-_MAX_ITEMS:], episodes["logit"][is_quiet] - base_logit)


def _estimate_offset(items: Sequence[Feedback], quiet_logits: np.ndarray) -> float:
    """Return the posterior mean of the logit at which half of a key's episodes are incidents.

    `quiet_logits` are those of the episodes that neither paged nor were reported. They count as
    normal only for an operator who reports misses, and only a miss can lower the threshold.
    """
    has_misses = any(item.is_missed for item in items)
    logits = np.array([*(item.logit for item in items), *(quiet_logits if has_misses else ())])
    signs = np.full(len(logits), -1.0)
    signs[: len(items)] = [1.0 if item.is_incident else -1.0 for item in items]
    margins = np.clip(signs * (logits - _OFFSETS[:, None]) * FEEDBACK_SLOPE, -30, 30)
    likelihoods = FEEDBACK_NOISE + 1 / (1 + np.exp(-margins))
    log_posterior = np.log(likelihoods).sum(axis=1) - (_OFFSETS / OFFSET_PRIOR) ** 2 / 2
    weights = np.exp(log_posterior - log_posterior.max())
    offset = float(weights @ _OFFSETS / weights.sum()) if items else 0.0
    return offset if has_misses else max(offset, 0.0)
