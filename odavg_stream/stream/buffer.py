"""The bounded buffer: weighted entries, followed by the events that are pending a re-merge.

Entries are ordered so that adjacent ones tend to be close in space: each event is inserted after
its nearest entry. Systematic sampling along that order moves a dropped event's mass to a nearby
one, which has much lower variance than a random sample.
"""

from typing import NamedTuple

import numpy as np

from odavg_stream.core.grid import assign_key_ids, hash_bits
from odavg_stream.core.jit import kernel
from odavg_stream.stream.features import compute_deviation
from odavg_stream.stream.scoring import CEILING, unpack_nearest

# Special event ids: a centroid of a dense cell, and an event with imputed values.
CENTROID, IMPUTED = -1, -2
# Rows of `event_ids`: an entry's own id, and those of the first and last event merged into it.
EVENT_ID, FIRST, LAST = range(3)
_DENSE_RATE = 0.5  # sampling rate in dense cells, which leaves more entries for the tails
_MAX_LOCAL_MISSING = 0.25  # above this missing fraction, donors come from the whole buffer
_STRIDE = 1_000_003  # a prime, so that the stride visits every donor
_NEGLIGIBLE = 1e-9  # of the total mass; lighter entries would underflow
_EMPTY_ARRAYS: tuple[np.ndarray, ...] = np.zeros((0, 0)), np.zeros(0), np.zeros((3, 0), np.int32)


class PoolState(NamedTuple):
    """The kernels' view of a `MergePool`: `n_entries` entries, followed by the pending events."""

    points: np.ndarray
    masses: np.ndarray
    event_ids: np.ndarray
    order: np.ndarray  # each event follows its nearest entry
    n_entries: int
    bits: np.ndarray  # `points` as uint64; numba is slow to compile `view`


@kernel(inline="always")
def _merge_point(head: int, other: int, masses: np.ndarray, event_ids: np.ndarray) -> None:
    masses[head] += masses[other]
    masses[other] = 0.0
    event_ids[FIRST, head] = min(event_ids[FIRST, head], event_ids[FIRST, other])
    event_ids[LAST, head] = max(event_ids[LAST, head], event_ids[LAST, other])


@kernel(_nrt=False)
def _collect_points(
    old_masses: np.ndarray,
    old_event_ids: np.ndarray,
    nearest: np.ndarray,
    first: int,
    decay: float,
    pool: PoolState,
    offsets: np.ndarray,
) -> None:
    """Fill the decayed masses of entries and events, and order each event after its entry."""
    masses, event_ids, order = pool.masses, pool.event_ids, pool.order
    n, weight = len(old_masses), 1.0
    for i in range(len(masses) - 1, n - 1, -1):
        masses[i] = weight
        weight *= decay
        event_ids[EVENT_ID, i] = event_ids[FIRST, i] = event_ids[LAST, i] = first + i - n
        offsets[np.uint32(nearest[i - n])] += 1
    position = 0
    for i in range(n):
        masses[i] = old_masses[i] * weight
        for row in EVENT_ID, FIRST, LAST:
            event_ids[row, i] = old_event_ids[row, i]
        order[position] = i
        offsets[i], position = position + 1, position + 1 + offsets[i]
    offsets[n] = 0  # the insertion point if there is no entry yet
    for i in range(n, len(masses)):
        entry = np.uint32(nearest[i - n])
        order[offsets[entry]] = i
        offsets[entry] += 1


@kernel(inner=True)
def _merge_duplicates(pool: PoolState) -> int:
    """Merge each event that equals its nearest entry into it. Return the remaining count."""
    bits, head, left = pool.bits, 0, 0
    for i in pool.order:
        head, j = i if i < pool.n_entries else head, 0
        while i != head and j < bits.shape[1] and bits[i, j] == bits[head, j]:
            j += 1
        if i != head and j == bits.shape[1]:
            _merge_point(head, i, pool.masses, pool.event_ids)
        else:
            left += 1
    return left


@kernel(inner=True)
def _merge_centroids(
    pool: PoolState, rates: np.ndarray, cells: np.ndarray, is_numeric: np.ndarray, size: int
) -> None:
    """Merge events that share a dense cell and a nearest entry into centroids.

    No centroid exceeds the mass of a sampled point. Only the columns in `is_numeric` are averaged.
    """
    points, masses, limit, head = pool.points, pool.masses, 0.0, -1
    for i in range(len(masses)):
        limit += masses[i] * rates[i]
    limit /= size * _DENSE_RATE
    for i in pool.order:
        if i < pool.n_entries:
            head = -1
        elif rates[i] == _DENSE_RATE and masses[i] > 0.0:
            if head < 0 or cells[i] != cells[head] or masses[head] + masses[i] > limit:
                head = i
                continue
            share = masses[i] / (masses[head] + masses[i])
            _merge_point(head, i, masses, pool.event_ids)
            for j in range(len(is_numeric)):
                if is_numeric[j]:
                    points[head, j] += share * compute_deviation(points[i, j], points[head, j])


@kernel(inner=True)
def _assign_rates(pool: PoolState, cells: np.ndarray, min_points: float, rates: np.ndarray) -> None:
    """Mark the points of dense cells as centroids, and fill each point's sampling rate."""
    for i in range(len(cells)):
        rates[cells[i]] += pool.masses[i]
    for i in range(len(cells) - 1, -1, -1):  # a cell's id is at most the index of its points
        dense = rates[cells[i]] > min_points
        rates[i] = _DENSE_RATE if dense else 1.0
        pool.event_ids[EVENT_ID, i] = CENTROID if dense else pool.event_ids[EVENT_ID, i]


@kernel(inner=True)
def _sample_points(
    masses: np.ndarray, rates: np.ndarray, order: np.ndarray, size: int, phase: float
) -> float:
    """Leave mass on at most `size` points, by systematic sampling. Return the step.

    A point is kept with probability mass * rate / step, and its expected mass is preserved.
    """
    step, count = 0.0, 0
    for i in range(len(masses)):
        step += masses[i] * rates[i]
        count += masses[i] > 0.0
    if count <= size:
        return 0.0
    step, certain = step / size, 0
    while True:  # points above the step are always kept; the rest share the other slots
        before, certain, rest = certain, 0, 0.0
        for i in range(len(masses)):
            weight = masses[i] * rates[i]
            certain += weight > step
            rest += weight * (weight <= step)
        if certain <= before or certain >= size:
            break
        step = rest / (size - certain)
    slots, cumulative, threshold = size - certain, phase * step, step
    for i in order:
        weight = masses[i] * rates[i]
        if weight <= step:
            cumulative += weight
            masses[i] = 0.0
            if cumulative >= threshold and slots:
                masses[i], threshold, slots = step / rates[i], threshold + step, slots - 1
    return step


@kernel
def _reduce_points(
    pool: PoolState,
    cells: np.ndarray,
    is_numeric: np.ndarray,
    size: int,
    min_points: float,
    phase: float,
    kept: np.ndarray,
) -> tuple[int, float]:
    """Leave mass on at most `size` distinct points, in `kept`. Return their count and the step."""
    masses, event_ids, order, bits = pool.masses, pool.event_ids, pool.order, pool.bits
    rates, n, total = np.zeros(len(masses)), 0, 0.0
    _assign_rates(pool, cells, min_points, rates)
    if _merge_duplicates(pool) > size:
        _merge_centroids(pool, rates, cells, is_numeric, size)
    step = _sample_points(masses, rates, order, size, phase)
    for i in order:
        kept[n] = i
        n += masses[i] > 0.0
        total += masses[i]
    keys = np.zeros((n, 1), np.uint64)
    for k in range(n):
        for j in range(bits.shape[1]):
            keys[k, 0] += hash_bits(bits[kept[k], j] + hash_bits(np.uint64(j + 1)))
    ids, distinct = np.empty(n, np.int32), 0
    assign_key_ids(keys, ids)
    for k in range(n):  # duplicates among the pending events
        if ids[k] == distinct:
            kept[distinct], distinct = kept[k], distinct + 1
        else:
            _merge_point(kept[ids[k]], kept[k], masses, event_ids)
    n = 0
    for i in kept[:distinct]:
        kept[n] = i
        n += masses[i] >= _NEGLIGIBLE * total
    return n, step


class EntryBuffer:
    """At most `size` entries, followed in `points` by rows for pending events."""

    __slots__ = ("_event_ids", "masses", "points", "size", "unit")

    def __init__(self, size: int) -> None:
        self.size = size
        self.points, self.masses, self._event_ids = _EMPTY_ARRAYS
        self.unit = 1.0  # the maximum mass of one sampled event

    @property
    def event_ids(self) -> np.ndarray:
        """A copy of the entries' ids, as int64."""
        return self._event_ids.astype(np.int64)

    def set_event_ids(self, event_ids: np.ndarray, event_count: int) -> None:
        """Store the entries' ids, which are below `event_count`, as int32 while they fit."""
        self._event_ids = event_ids.astype(np.int32 if event_count <= 2**31 else np.int64)

    @property
    def entries(self) -> np.ndarray:
        return self.points[: len(self.masses)]

    @property
    def pending(self) -> np.ndarray:
        return self.points[len(self.masses) :]


class MergePool:
    """The entries and pending events of a buffer, during one re-merge.

    The events have packed `scores` and ids from `first`. Each decays earlier masses by `decay`.
    """

    def __init__(self, buffer: EntryBuffer, scores: np.ndarray, first: int, decay: float) -> None:
        self._size, self._scores, self.n_entries = buffer.size, scores, len(buffer.masses)
        n, self._event_count = self.n_entries + len(scores), first + len(scores)
        self.points, self.masses = buffer.points[:n], np.empty(n)
        self._event_ids, self._order = np.empty((3, n), np.int64), np.empty(n, np.int64)
        arrays = self.points, self.masses, self._event_ids, self._order
        self.state = PoolState(*arrays, self.n_entries, self.points.view(np.uint64))
        nearest, offsets = unpack_nearest(scores), np.zeros(self.n_entries + 1, np.int64)
        _collect_points(buffer.masses, buffer.event_ids, nearest, first, decay, self.state, offsets)

    def impute_column(self, column: int) -> None:
        """Impute a column's missing values from neighbours that did not score as anomalous."""
        values, order = self.points[:, column], self._order
        missing = np.isnan(values[order])
        if not missing.any():
            return
        is_anomalous = np.concatenate([np.zeros(self.n_entries, bool), self._scores > CEILING])
        is_donor = ~missing & ~is_anomalous[order]
        donors = np.flatnonzero(is_donor if is_donor.any() else ~missing)
        targets = np.flatnonzero(missing)
        if len(targets) < _MAX_LOCAL_MISSING * len(order):
            picks = donors.searchsorted(targets) - 1
        else:  # a shared neighbour's value would create a spurious correlation
            picks = np.arange(len(targets)) * _STRIDE % len(donors)
        values[order[targets]] = values[order[donors[picks]]]
        self._event_ids[EVENT_ID, order[targets]] = IMPUTED

    def reduce_points(
        self, cells: np.ndarray, min_points: float, is_numeric: np.ndarray, phase: float, spare: int
    ) -> EntryBuffer:
        """Return a buffer of at most `size` entries, with `spare` rows for pending events.

        Duplicates are merged, the points of dense cells become centroids (averaged in the columns
        `is_numeric`), and the rest is sampled.
        """
        size, kept = self._size, np.empty(len(self.masses), np.int64)
        n, step = _reduce_points(self.state, cells, is_numeric, size, min_points, phase, kept)
        buffer, kept = EntryBuffer(size), kept[:n]
        buffer.unit = max(step / _DENSE_RATE, 1.0)
        buffer.masses = self.masses.take(kept)
        buffer.set_event_ids(self._event_ids.take(kept, axis=1), self._event_count)
        buffer.points = np.empty((n + spare, self.points.shape[1]))
        buffer.points[:n] = self.points.take(kept, axis=0)
        return buffer
