"""The score of an event: its LOF against the reference, calibrated and smoothed."""

import math
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.core import mass
from odavg_stream.core.jit import kernel
from odavg_stream.core.mass import MAX_ENTRIES, Ball
from odavg_stream.stream.metric import COLUMN, LOWER, MISMATCH, ROW, SKETCH, UPPER, to_coordinate

# Rows of `ReferenceState.table`. One row of coordinates per axis follows them.
MASS, K_DISTANCE, DENSITY, DISTANCE, COORDINATES = range(5)
SCALARS = np.dtype(
    [
        ("n_numeric", np.int64),  # rows of coordinates that are numeric; they come first
        ("neighbourhood_mass", np.float64),  # 0 until the reference has entries
        ("reach_floor", np.float64),  # added to every mean reachability
        ("stretch", np.float64),  # offsets the floor's compression of LOF towards 1
        ("recurring_peak", np.float64),  # the LOF that calibration maps to CEILING
        ("gain", np.float64),  # of the smoothing
        ("levels", np.float64, 2),  # of recent scores; by event parity, so scoring is repeatable
    ],
    align=True,
)
INFINITE, FULL = -1.0, -2.0  # error codes: the event has an infinite value; the buffer is full

CEILING = 2.5  # the maximum score of the recurring peak, which leaves a margin below 3
_CAP = 3.0  # smoothing clips scores here, so that a spike does not raise later scores
_LEVEL_RATE = 1 / 64  # of the moving average of recent scores
STEPS: Any = np.int64(2)  # of a radius search; a literal would compile another specialization


class ReferenceState(NamedTuple):
    """The kernels' view of a reference. Each array adds to the cost of a call, so there are few."""

    axes: np.ndarray  # one row per scored feature; see `metric`
    sketch: np.ndarray  # category counters
    table: np.ndarray  # float32, one column per entry
    scalars: np.ndarray  # one record of `SCALARS`
    query: np.ndarray  # scratch space for `mass.add_distances`


@kernel(inline="always")
def _pack_score(score: float, nearest: int) -> Any:
    """Pack an unsmoothed score, to within 0.2%, and the nearest entry's index into a float32."""
    return np.int32(np.float32(score).view(np.int32) & -MAX_ENTRIES | nearest).view(np.float32)


def unpack_nearest(packed_scores: np.ndarray) -> np.ndarray:
    """Return the nearest entry of each packed score."""
    return packed_scores.view(np.int32) & (MAX_ENTRIES - 1)


@kernel(inline="always")
def clip_score(score: float) -> float:
    """Return a score's contribution to the level."""
    return min(max(score, 1.0), _CAP) - 1.0


@kernel(inline="always")
def compute_lof(reach: float, density: float, scalars: Any) -> float:
    """Return LOF, given the mean reachability and the mean density of a neighbourhood."""
    factor = (reach + scalars.reach_floor) * density
    return factor + scalars.stretch * max(factor - 1.0, 0.0)


@kernel(inline="always")
def _calibrate_factor(factor: float, peak: float, compression: float) -> float:
    """Compress a LOF so that 1 is unchanged and the recurring `peak` maps to `CEILING`.

    The compression fades above the peak, so that a severe fault scores high on any stream.
    """
    if factor <= peak:
        return factor / (1.0 + compression * max(factor - 1.0, 0.0))
    return factor / (1.0 + compression * (peak - 1.0) * math.sqrt(peak / factor))


@kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def find_neighbourhood(
    event: np.ndarray, state: ReferenceState, parity: int
) -> tuple[int, Ball, float]:
    """Fill the row `DISTANCE`. Return the nearest entry, the neighbourhood and an offset.

    The offset is common to all distances. It includes the distance beyond the entries' range, so
    that a more extreme value never lowers a score. The nearest entry is -1 if every value is
    missing.
    """
    axes, sketch, table, query = state.axes, state.sketch, state.table, state.query
    scalars = state.scalars[0]
    missing, offset = 0, 0.0
    for a in range(len(axes)):
        axis = axes[a]
        value, clipped, weight = event[np.uint32(axis[COLUMN])], 0.0, 0.0
        if value != value:
            missing += 1
        elif axis[SKETCH] < 0:
            coordinate = to_coordinate(value, axis, sketch)[0]
            clipped, weight = min(max(coordinate, axis[LOWER]), axis[UPPER]), 1.0
            offset += abs(coordinate - clipped)
        else:
            (clipped, surprise), weight = to_coordinate(value, axis, sketch), axis[MISMATCH]
            offset += surprise
        if axis[ROW] >= 0:
            query[np.uint32(axis[ROW]), 0], query[np.uint32(axis[ROW]), 1] = clipped, weight
    if missing == len(axes):
        return -1, (np.float32(0), np.float32(0), np.float32(0)), offset
    # A missing feature contributes its share of each entry's k-distance.
    distances, share = table[DISTANCE], np.float32(missing / len(axes))
    for j in range(len(distances)):
        distances[j] = share * table[K_DISTANCE, j]
    mass.add_distances(table[COORDINATES:], query, scalars.n_numeric, distances, parity)
    nearest = mass.find_nearest(distances)
    # The triangle inequality bounds the radius. The k-distance is approximate, hence the half.
    distance, radius = np.float64(distances[nearest]), table[K_DISTANCE, nearest]
    lower, upper = max(distance, (radius - distance) / 2), radius + distance
    ball = mass.find_ball(distances, table[MASS], scalars.neighbourhood_mass, lower, upper, STEPS)
    return nearest, ball, offset


@kernel(_nrt=False)
def score_rows(
    events: np.ndarray,
    packed_scores: np.ndarray,
    start: int,
    stop: int,
    scores: np.ndarray,
    level: float,
    is_learning: bool,
    state: ReferenceState,
) -> float:
    """Score `events[start:stop]` into `packed_scores`, and into `scores` unless that is empty.

    If `is_learning`, each event updates `level` for the next. Otherwise all use the same level, and
    NaN disables smoothing. Returns the last score.
    """
    table, scalars = state.table, state.scalars[0]
    if stop > min(len(events), len(packed_scores)):
        return FULL
    score, peak = 0.0, scalars.recurring_peak
    gain = scalars.gain if level == level else 0.0
    compression = (peak / CEILING - 1.0) / (peak - 1.0) if peak > CEILING else 0.0
    for i in range(start, stop):
        event = events[i]
        nearest, ball, offset = find_neighbourhood(event, state, i)
        score = raw_score = 1.0 if scalars.neighbourhood_mass else 0.0
        if nearest >= 0:
            weight, reach, density = mass.sum_lof_terms(
                table[DISTANCE], table[MASS], table[K_DISTANCE], table[DENSITY], ball, offset
            )
            lof = compute_lof(np.float64(reach) / weight, np.float64(density) / weight, scalars)
            raw_score = _calibrate_factor(lof, peak, compression)
            score = raw_score + gain * (level - clip_score(raw_score)) if gain else raw_score
        packed_scores[i] = _pack_score(raw_score, max(nearest, 0))
        if len(scores):
            scores[i - start] = score
        if is_learning:
            level += _LEVEL_RATE * (clip_score(raw_score) - level)
            scalars.levels[~i & 1] = level
    return score


@kernel(_nrt=False, nogil=False)
def score_next(
    row: bytes, events: np.ndarray, packed_scores: np.ndarray, index: int, state: ReferenceState
) -> float:
    """Copy the packed doubles of `row` to `events[index]`, and score them.

    It holds the GIL, since reacquiring that from a busy thread takes 5 ms.
    """
    if index >= len(events):
        return FULL
    target = events[index].view(np.uint8)
    for j in range(min(len(row), len(target))):
        target[j] = row[j]
    for value in events[index]:
        if abs(value) == math.inf:
            return INFINITE
    level, no_scores = state.scalars[0].levels[index & 1], events[index][:0]
    # A literal True would compile another specialization.
    return score_rows(events, packed_scores, index, index + 1, no_scores, level, index >= 0, state)
