"""The reference set of one re-merge: its entries with their trust, k-distances and densities.

An entry's weight is its mass times its trust, which grows with the time that its region has been in
use. A recurring region is fully trusted whenever it first appeared, and a single episode only once
it has lasted. Trust is recomputed at each re-merge and does not depend on scores.
"""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.mass import get_padded_length
from odavg_stream.core.simd import allocate_aligned
from odavg_stream.stream import entries
from odavg_stream.stream.buffer import FIRST, EntryBuffer
from odavg_stream.stream.entries import INSIDE, RADIUS, REACH, SELF_MASS, SURPRISE, WORK_ROWS
from odavg_stream.stream.scoring import (
    COORDINATES,
    DENSITY,
    K_DISTANCE,
    MASS,
    SCALARS,
    STEPS,
    ReferenceState,
    compute_lof,
    score_rows,
)

_REGION = 0.1  # fraction of the mass that forms an entry's region
_MUTUAL = 2.5  # a neighbour is mutual if the entry is within this many of its radii
_MIN_FLOOR = 0.004  # in scales; keeps the density of a constant stream finite
_RESOLVED = 3.0  # in scales; beyond this, distances reflect sampling noise, not density
_SPARSE_MASS = 0.3  # the least dense fraction of the mass, whose densities are raised
_MAX_MASS = 0.5  # maximum fraction of the mass in a neighbourhood
_MAX_CACHED = 1024  # maximum entry count for caching all pairwise distances: 4 MB
_MAX_AGE = 2**31 - 2  # ages are int32, for wider vectors
_NO_AXES, _EMPTY = np.zeros((0, 0)), np.zeros((0, 0), np.float32)


@kernel(inner=True)
def _fill_masses(
    masses: np.ndarray, trust: np.ndarray, unit: float, table: np.ndarray, work: np.ndarray
) -> None:
    """Fill the trusted masses, normalized to a sum of 1, and the mass of one event of each."""
    total = 0.0
    for i in range(len(masses)):
        total += masses[i] * trust[i]
    for i in range(len(masses)):
        table[MASS, i] = masses[i] * trust[i] / total
        work[SELF_MASS, i] = min(min(masses[i], unit) * trust[i] / total, (1 - _MAX_MASS) / 2)


@kernel(inner=True)
def _measure_span(distances: np.ndarray, radius: float, radii: np.ndarray, ages: np.ndarray) -> Any:
    """Return the time from the first to the last event among an entry's mutual neighbours."""
    oldest, newest = np.int32(0), np.int32(_MAX_AGE)
    for j in range(ages.shape[1]):
        mutual = distances[j] <= min(radius, np.float32(_MUTUAL) * radii[j])
        first, last = ages[0, j], ages[1, j]
        oldest = max(oldest, first if mutual else np.int32(0))
        newest = min(newest, last if mutual else np.int32(_MAX_AGE))
    return oldest - newest + 1


@kernel(inner=True)
def _estimate_radius(distances: np.ndarray, masses: np.ndarray, target: float, tie: float) -> float:
    """Return a k-distance for duplicates, which lie within `tie`.

    Their mass is treated as spread out to the nearest other entry. With a k-distance of 0, the next
    value of a small count would score in the hundreds.
    """
    mass, nearest = 0.0, math.inf
    for j in range(len(distances)):
        if distances[j] <= tie:
            mass += masses[j]
        else:
            nearest = min(nearest, distances[j])
    return nearest * target / mass if nearest < math.inf else 0.0


@kernel(inner=True)
def _fill_reachabilities(
    masses: np.ndarray,
    ages: np.ndarray,
    unit: float,
    horizon: float,
    max_radius: float,
    state: ReferenceState,
    cache: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill in the trusted masses, the k-distances and the mean reachabilities."""
    n, table, target = len(masses), state.table, state.scalars[0].neighbourhood_mass
    trust = work[REACH]
    for i in range(len(cache)):
        entries.measure_distances(i, state, cache[i])
    for i in range(n):
        trust[i] = 1.0
    _fill_masses(masses, trust, unit, table, work)
    entries.find_balls(n, _REGION, max_radius, STEPS, state, cache, work)
    for i in range(n):
        distances = entries.get_distances(i, state, cache)
        span = _measure_span(distances, work[RADIUS, i], work[RADIUS], ages)
        trust[i] = min(span / horizon, 1.0) ** 2
    _fill_masses(masses, trust, unit, table, work)
    entries.find_balls(n, target, max_radius, 2 * STEPS, state, cache, work)
    for i in range(n):
        radius = work[RADIUS, i]
        if work[INSIDE, i] < 0.0:  # every entry in the ball is a duplicate
            distances = entries.get_distances(i, state, cache)
            radius = _estimate_radius(distances, table[MASS], target, radius)
        table[K_DISTANCE, i] = radius + work[SURPRISE, i]
    for i in range(n, table.shape[1]):
        table[K_DISTANCE, i] = table[K_DISTANCE, 0]
    for i in range(n):
        work[REACH, i] = entries.compute_ball_means(i, state, cache, work)[0]


@kernel(inner=True)
def _fill_densities(
    order: np.ndarray, state: ReferenceState, cache: np.ndarray, work: np.ndarray, lof: np.ndarray
) -> None:
    """Fill the densities and each entry's LOF, given the `order` of ascending density.

    A floor is added to every mean reachability, and the stretch offsets its compression of scores.
    Low densities are raised, so that LOF is high where a whole neighbourhood is sparse, but only in
    proportion to their rarity, so that a large diffuse cluster stays normal.
    """
    table, scalars = state.table, state.scalars[0]
    below = sparse = 0.0
    for j in order:
        sparse = work[REACH, j] if below <= _SPARSE_MASS else sparse
        below += table[MASS, j]
    scalars.stretch = sparse / (sparse + _RESOLVED)
    scalars.reach_floor = floor = _MIN_FLOOR + scalars.stretch * sparse
    below = 0.5 / len(order)  # the smallest fraction that the sample resolves
    for j in order:
        reach = work[REACH, j] + floor
        below += table[MASS, j]
        boost = min(reach / (sparse + floor), math.sqrt(_SPARSE_MASS / below))
        table[DENSITY, j] = max(boost, 1.0) / reach
    for i in range(len(order)):
        density = entries.compute_ball_means(i, state, cache, work)[1]
        lof[i] = compute_lof(work[REACH, i], density, scalars)


@kernel(inner=True)
def _rank_descending(values: np.ndarray, order: np.ndarray) -> None:
    """Write the indices of `values` in descending order, by branchless counting."""
    for i in range(len(values)):
        value, above = values[i], np.int32(0)
        for j in range(len(values)):
            above = np.int32(above + np.int32(values[j] > value))
        while order[above] >= 0:
            above += 1
        order[above] = i


@kernel(_nrt=False)
def _fill_reference(
    points: np.ndarray,
    masses: np.ndarray,
    ages: np.ndarray,
    unit: float,
    horizon: float,
    state: ReferenceState,
    scratch: np.ndarray,
    order: np.ndarray,
    factors: np.ndarray,
) -> int:
    """Fill `state` and `factors`. Return the number of axes on which entries differ."""
    n, table, work, cache = len(points), state.table, scratch[:WORK_ROWS], scratch[WORK_ROWS:]
    for j in range(table.shape[1]):
        table[MASS, j] = table[K_DISTANCE, j] = table[DENSITY, j] = work[SURPRISE, j] = 0.0
        order[min(j, n - 1)] = -1
    rows, max_radius = entries.fill_coordinates(points, state, work)
    state = ReferenceState(state.axes, state.sketch, table, state.scalars, state.query[:rows])
    _fill_reachabilities(masses, ages, unit, horizon, max_radius, state, cache, work)
    _rank_descending(work[REACH, :n], order)
    _fill_densities(order, state, cache, work, factors)
    return rows


class Reference:
    """The entries that events are scored against. Every score is 0.0 until `load_entries`."""

    def __init__(self) -> None:
        self.scalars = np.zeros(1, SCALARS)
        self.clear_entries()

    def clear_entries(self) -> None:
        """Remove all entries, so that the reference depends on no column."""
        self.state = ReferenceState(_NO_AXES, _EMPTY, _EMPTY, self.scalars, _EMPTY)

    def load_entries(
        self,
        buffer: EntryBuffer,
        axes: np.ndarray,
        sketch: np.ndarray,
        share: float,
        now: int,
        horizon: float,
    ) -> np.ndarray:
        """Load the entries of `buffer`, and return the LOF of each among the others.

        A neighbourhood holds `share` of the mass. `now` is the event count, and a region is fully
        trusted once its events span `horizon`.
        """
        scalars = self.scalars
        scalars["neighbourhood_mass"], scalars["recurring_peak"] = min(share, _MAX_MASS), 1.0
        ages = np.minimum(now - buffer.event_ids[FIRST:], _MAX_AGE).astype(np.int32)
        n, width = len(buffer.masses), get_padded_length(len(buffer.masses))
        table = allocate_aligned(COORDINATES + len(axes), width)
        state = ReferenceState(axes, sketch, table, scalars, np.empty((len(axes), 2), np.float32))
        scratch, factors = allocate_aligned(WORK_ROWS + n * (n <= _MAX_CACHED), width), np.empty(n)
        inputs = buffer.entries, buffer.masses, ages, buffer.unit, horizon
        rows = _fill_reference(*inputs, state, scratch, np.empty(n, np.int64), factors)
        self.state = ReferenceState(axes, sketch, table, scalars, state.query[:rows])
        return factors

    def score_events(self, events: np.ndarray, level: float = math.nan) -> np.ndarray:
        """Return the scores of events that are not learned, smoothed towards a `level` if given."""
        packed_scores, scores = np.empty(len(events), np.float32), np.empty(len(events))
        score_rows(events, packed_scores, 0, len(events), scores, level, False, self.state)
        return scores
