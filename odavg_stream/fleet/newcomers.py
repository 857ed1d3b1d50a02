"""New keys that have replaced no old one yet, indexed so that one like an old key is soon found."""

import math
from collections.abc import Hashable
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np
from sortedcontainers import SortedKeyList

from odavg_stream.fleet.constants import PEER_LEVEL_SHARE, PEER_MIN_SHARE, ROLLOUT_SECONDS
from odavg_stream.fleet.labels import KeyRegistry
from odavg_stream.series.constants import GAP_INTERVALS
from odavg_stream.stream.snapshot import as_name

_NEIGHBOUR_COUNTS = 16, 256  # newcomers of a similar level, on each side: tried first, and at most
_REVIEW_SECONDS = 10.0  # newcomers are matched with the silent keys in batches this far apart
_LIFETIME_TIMEOUTS = 3  # for which a newcomer outlasts the time in which its predecessor may stop
_MARGIN = 1.5  # two values are alike within this multiple of the difference that is normal


class Newcomer(NamedTuple):
    """A new key and its last values. Times are those of all keys."""

    key: Any
    cohort_id: Any
    time: float
    expiry: float
    values: list[float]


def is_within_error(values: np.ndarray, expected: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return whether each of a new key's `values` fits a peer whose normal `errors` are known."""
    is_close = abs(values - expected) <= _MARGIN * errors + PEER_MIN_SHARE * abs(expected)
    return is_close & np.isfinite(errors)


def _compute_level(values: list[float]) -> float:
    return sum(math.asinh(value) for value in values if value == value)


def _get_rank(newcomer: Newcomer) -> tuple[float, str]:
    return _compute_level(newcomer.values), repr(newcomer.key)


class NewcomerPool:
    """Each operation takes O(log n).

    Attributes
    ----------
    by_key : dict
        The newcomers, in the order of their times and of their expiries.
    review_at : float or None
        The time after which the latest newcomers are matched with the keys that are silent already.
    """

    def __init__(self, registry: KeyRegistry) -> None:
        self._get_labels = registry.get_labels
        self.by_key: dict[Hashable, Newcomer] = {}
        self._by_cohort: dict[Hashable, SortedKeyList] = {}
        self.review_at: float | None = None

    def add_key(
        self, key: Hashable, cohort_id: Hashable, values: list[float], now: float, timeout: float
    ) -> None:
        """Add a newcomer, in place of any with its key. `timeout` is an old key's, or infinite."""
        lifetime = 2 * ROLLOUT_SECONDS + (_LIFETIME_TIMEOUTS * timeout if timeout < math.inf else 0)
        if last := next(reversed(self.by_key.values()), None):
            lifetime = max(lifetime, last.expiry - last.time)
        if last is None or self.review_at is None:
            self.review_at = now + _REVIEW_SECONDS
        self._put_newcomer(Newcomer(key, cohort_id, now, now + lifetime, values))

    def _put_newcomer(self, newcomer: Newcomer) -> None:
        self.remove_key(newcomer.key)
        self.by_key[newcomer.key] = newcomer
        if newcomer.cohort_id not in self._by_cohort:
            self._by_cohort[newcomer.cohort_id] = SortedKeyList(key=_get_rank)
        self._by_cohort[newcomer.cohort_id].add(newcomer)

    def remove_key(self, key: Hashable) -> None:
        """Drop a key, if it is a newcomer."""
        if newcomer := self.by_key.pop(key, None):
            self._by_cohort[newcomer.cohort_id].remove(newcomer)
            if not self._by_cohort[newcomer.cohort_id]:
                del self._by_cohort[newcomer.cohort_id]

    def drop_expired(self, now: float) -> None:
        """Drop those that have expired by `now`."""
        for newcomer in list(takewhile(lambda item: item.expiry < now, self.by_key.values())):
            self.remove_key(newcomer.key)

    def start_review(self, now: float) -> bool:
        """Return whether `review_at` has passed, and clear it if so."""
        if is_due := self.review_at is not None and now > self.review_at:
            self.review_at = None
        return is_due

    def find_span(
        self, key: Hashable, last_seen: float, interval: float
    ) -> tuple[float, float] | None:
        """Return the span in which a key's successor began, or None if all newcomers are later."""
        window = max(ROLLOUT_SECONDS, GAP_INTERVALS * float(interval))
        start, end = last_seen - window, last_seen + window
        if not self.by_key or end < next(iter(self.by_key.values())).time:
            return None
        newcomer = self.by_key.get(key)
        return max(start, newcomer.time + 1e-3) if newcomer else start, end

    def take_successor(
        self,
        key: Hashable,
        cohort_id: Hashable,
        span: tuple[float, float],
        values: np.ndarray,
        errors: np.ndarray,
    ) -> bool:
        """Remove a newcomer of that `span` of time that is like `key`. Return whether there is one.

        It is the one with most of the key's labels, and then the oldest: keys stop in the order in
        which their successors came, so the later ones are needed later.
        """
        if (ranked := self._by_cohort.get(cohort_id)) is None:
            return False
        rank, labels = (_compute_level(values.tolist()), ""), self._get_labels(key).items()
        for count in _NEIGHBOUR_COUNTS:
            sides = ranked.irange_key(max_key=rank, reverse=True), ranked.irange_key(min_key=rank)
            nearby = [
                (distance, item)
                for side in sides
                for distance, item in enumerate(islice(side, count))
                if span[0] <= item.time <= span[1]
            ]
            rows = np.array([item.values for _, item in nearby]).reshape(len(nearby), len(values))
            limits = _MARGIN * (errors + PEER_LEVEL_SHARE * np.maximum(abs(rows), abs(values)))
            misfit_counts = (abs(rows - values) > limits).sum(axis=1).tolist()
            choices = [
                (len(labels - self._get_labels(item.key).items()), misfits, item.time, distance, i)
                for i, ((distance, item), misfits) in enumerate(
                    zip(nearby, misfit_counts, strict=True)
                )
                if 2 * misfits <= len(values)
            ]
            if choices:
                self.remove_key(nearby[min(choices)[-1]][1].key)
                return True
        return False

    def dump_state(self) -> list[Any]:
        """Return the state in JSON types."""
        return [self.review_at, list(self.by_key.values())]

    def restore_state(self, stored: list[Any]) -> None:
        """Restore what `dump_state` returned."""
        self.review_at, rows = stored
        for key, cohort_id, *fields in rows:
            self._put_newcomer(Newcomer(as_name(key), as_name(cohort_id), *fields))
