"""Coordinates, distances and neighbourhoods among the entries, for building a reference.

`cache` holds the distances from each entry, or has no rows if that would use too much memory.
"""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.mass import add_distances, find_ball, sum_lof_terms
from odavg_stream.stream.metric import COLUMN, LOWER, MISMATCH, ROW, SKETCH, UPPER, to_coordinate
from odavg_stream.stream.scoring import (
    COORDINATES,
    DENSITY,
    DISTANCE,
    K_DISTANCE,
    MASS,
    ReferenceState,
)

# Rows of `work`, which has a column per entry: the mass of one of its events, its surprise, the
# three fields of its `Ball`, and its mean reachability.
SELF_MASS, SURPRISE, INSIDE, RADIUS, SHARE, REACH, WORK_ROWS = range(7)


@kernel(inner=True)
def fill_coordinates(
    points: np.ndarray, state: ReferenceState, work: np.ndarray
) -> tuple[int, float]:
    """Fill the coordinates and their ranges, numeric axes first.

    Returns the number of axes on which entries differ, and an upper bound on their distances.
    """
    axes, sketch, table, query = state.axes, state.sketch, state.table, state.query
    rows, diameter = 0, 0.0
    for is_text in False, True:
        state.scalars[0].n_numeric = rows
        for axis in axes:
            if (axis[SKETCH] >= 0) != is_text:
                continue
            row, column = table[COORDINATES + rows], int(axis[COLUMN])
            low, high = math.inf, -math.inf
            for j in range(len(points)):
                row[j], surprise = to_coordinate(points[j, column], axis, sketch)
                work[SURPRISE, j] += surprise
                low, high = min(low, row[j]), max(high, row[j])
            for j in range(len(points), len(row)):  # padding repeats the first entry, with no mass
                row[j] = row[0]
            size = axis[MISMATCH] if is_text else high - low
            axis[LOWER], axis[UPPER], axis[ROW] = low, high, rows if size else -1
            query[rows, 1] = size if is_text else 1.0
            rows, diameter = rows + (size > 0), diameter + size
    return rows, 2 * diameter  # with a margin for rounding


@kernel(inner=True)
def measure_distances(i: int, state: ReferenceState, distances: np.ndarray) -> None:
    """Write the distances from entry `i` to every entry."""
    table, query = state.table, state.query
    for a in range(len(query)):
        query[a, 0] = table[COORDINATES + a, i]
    for j in range(len(distances)):
        distances[j] = 0.0
    add_distances(table[COORDINATES:], query, state.scalars[0].n_numeric, distances, i)


@kernel(inline="always")
def get_distances(i: int, state: ReferenceState, cache: np.ndarray) -> np.ndarray:
    if i < len(cache):
        return cache[i]
    measure_distances(i, state, state.table[DISTANCE])
    return state.table[DISTANCE]


@kernel(inner=True)
def find_balls(
    n: int,
    share: float,
    max_radius: float,
    steps: int,
    state: ReferenceState,
    cache: np.ndarray,
    work: np.ndarray,
) -> None:
    """Find the ball around each entry that holds `share` of the mass, excluding its own."""
    masses = state.table[MASS]
    for i in range(n):
        target = share + work[SELF_MASS, i]
        ball = find_ball(get_distances(i, state, cache), masses, target, 0.0, max_radius, steps)
        work[INSIDE, i], work[RADIUS, i], work[SHARE, i] = ball


@kernel(inner=True)
def compute_ball_means(
    i: int, state: ReferenceState, cache: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """Return the mean reachability and the mean density in the ball of entry `i`."""
    table, ball = state.table, (work[INSIDE, i], work[RADIUS, i], work[SHARE, i])
    masses, entry_mass = table[MASS], table[MASS, i]
    masses[i] -= work[SELF_MASS, i]
    distances, surprise = get_distances(i, state, cache), work[SURPRISE, i]
    sums = sum_lof_terms(distances, masses, table[K_DISTANCE], table[DENSITY], ball, surprise)
    masses[i] = entry_mass
    return sums[1] / sums[0], sums[2] / sums[0]
