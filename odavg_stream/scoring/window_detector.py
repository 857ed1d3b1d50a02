"""ODAVG for window descriptors, in a record of fixed size.

Each series has one for each window size, so it takes 4 KB where the class `ODAVG` would take 200,
and re-merges without Python. The steps are the same: cut each descriptor into bins, merge similar
neighbours, fold the points of dense cells into weighted entries, and score by LOF among the rest.
"""

from typing import Any

import numpy as np

from odavg_stream.core.grid import merge_bins
from odavg_stream.core.jit import kernel
from odavg_stream.core.simd import LANES
from odavg_stream.scoring.quantiles import encode_number, find_ranked
from odavg_stream.series.constants import WINDOW_HALF_LIFE, WINDOW_NEIGHBOURS
from odavg_stream.series.timestamps import Record
from odavg_stream.series.windows import DESCRIPTORS

CAPACITY, _REFERENCE_SIZE, _WIDTH = 80, 64, len(DESCRIPTORS)
_BIN_COUNT, _SIMILARITY, _MIN_POINTS = 10, 0.5, 30.0  # the defaults of `ODAVG`
_FAR, _MAX_DISTANCE, _INDEX_MASK = np.float32(1e30), np.float32(1e20), 127

WINDOW_DETECTOR = np.dtype(
    [
        ("window_count", np.int64),
        ("merged_at", np.int64),  # `window_count` at the last re-merge
        ("reference_count", np.int64),  # the first entries, which windows are scored against
        ("entry_count", np.int64),  # those, and the windows that wait for the next re-merge
        ("min_reach", np.float64),  # added to each entry's reach, so that no density is infinite
        ("inverse_scales", np.float32, _WIDTH),
        ("entries", np.float32, _WIDTH * CAPACITY),  # by descriptor; flat, or loads are gathers
        ("masses", np.float32, CAPACITY),
        ("reaches", np.float32, CAPACITY),  # mean distance from an entry to its nearest ones
        ("is_dense", np.uint8, CAPACITY),
    ],
    align=True,
)

# Scratch space, which all detectors of a key share.
WORKSPACE = np.dtype(
    [
        ("distances", np.float32, CAPACITY),
        ("costs", np.float32, CAPACITY),
        ("neighbours", np.uint8, CAPACITY),
        ("cells", np.uint32, CAPACITY),
        ("codes", np.int16, -(-CAPACITY // LANES) * LANES),
        ("bin_masses", np.float64, _BIN_COUNT),
        ("intervals", np.uint16, _BIN_COUNT),
    ],
    align=True,
)


@kernel(inner=True, noalias=True)
def _measure_distances(detector: Record, entry: int, count: int, distances: np.ndarray) -> None:
    """Write the distances from the entry `entry` to the first `count` others."""
    entries, factors = detector.entries, detector.inverse_scales
    for j in range(CAPACITY):
        total = np.float32(0.0)
        for d in range(_WIDTH):
            total += abs(entries[d * CAPACITY + j] - entries[d * CAPACITY + entry]) * factors[d]
        distances[j] = min(total, _MAX_DISTANCE) if j < count else _FAR
    distances[entry] = _FAR


@kernel(inner=True)
def _pop_lowest(values: np.ndarray) -> tuple[int, float]:
    """Return the index and the value of the lowest of non-negative `values`, and remove it."""
    lowest: Any = np.int32(0x7FFFFFFF)
    for j in range(CAPACITY):  # with the index in the low bits, this is one vector minimum
        lowest = min(lowest, np.int32(np.float32(values[j]).view(np.int32) & ~_INDEX_MASK | j))
    index = lowest & _INDEX_MASK
    value, values[index] = values[index], _FAR
    return index, np.float64(value)


@kernel(inner=True)
def _find_dense_cells(detector: Record, workspace: Record, min_scale: float) -> None:
    """Set each descriptor's scale, cut it into bins, merge those, and mark the dense cells."""
    count, cells, codes = detector.entry_count, workspace.cells, workspace.codes
    for i in range(CAPACITY):
        cells[i] = 0
    for d in range(_WIDTH):
        values, centre = detector.entries[d * CAPACITY :], detector.entries[d * CAPACITY]
        for i in range(count):
            other = i + count // 2
            codes[i] = encode_number(abs(values[i] - values[other - count * (other >= count)]))
        scale = max(find_ranked(codes, count, count // 4 + 1), min_scale)
        detector.inverse_scales[d] = 1.0 / scale
        for b in range(_BIN_COUNT):
            workspace.bin_masses[b] = 0.0
        for i in range(count):
            codes[i] = min(
                max(2 * (values[i] - centre) / scale + _BIN_COUNT / 2, 0), _BIN_COUNT - 1
            )
            workspace.bin_masses[codes[i]] += detector.masses[i]
        merge_bins(workspace.bin_masses[:], _SIMILARITY, workspace.intervals[:])
        for i in range(count):
            cells[i] = cells[i] * _BIN_COUNT + workspace.intervals[codes[i]]
    for i in range(count):
        cell_mass = 0
        for j in range(count):
            cell_mass += np.int32(detector.masses[j] + np.float32(0.5)) * (cells[j] == cells[i])
        detector.is_dense[i] = cell_mass > _MIN_POINTS


@kernel(inner=True)
def _fold_entries(detector: Record, workspace: Record) -> None:
    """Make room by moving the mass of the entries that are cheapest to lose to their neighbours."""
    count, masses, costs = detector.entry_count, detector.masses, workspace.costs[:]
    for i in range(CAPACITY):
        _measure_distances(detector, i, count, workspace.distances[:])
        workspace.neighbours[i], distance = _pop_lowest(workspace.distances[:])
        costs[i] = min(distance * np.sqrt(masses[i]), _FAR / 2) if i < count else _FAR
    for _ in range(count):
        i, cost = _pop_lowest(costs)
        neighbour = workspace.neighbours[i]
        if count > _REFERENCE_SIZE and cost < _FAR and masses[neighbour] > 0.0:
            masses[neighbour] += masses[i]
            masses[i], count = 0.0, count - 1
    count = 0
    for i in range(detector.entry_count):
        if masses[i] > 0.1 and count < _REFERENCE_SIZE + 8:  # a lighter entry has expired
            for d in range(_WIDTH):
                detector.entries[d * CAPACITY + count] = detector.entries[d * CAPACITY + i]
            masses[count], detector.is_dense[count] = masses[i], detector.is_dense[i]
            count += 1
    detector.entry_count = count


@kernel(inner=True)
def _remerge(detector: Record, workspace: Record, min_scale: float) -> None:
    decay = 0.5 ** ((detector.window_count - detector.merged_at) / WINDOW_HALF_LIFE)
    for i in range(detector.reference_count):
        detector.masses[i] *= decay
    _find_dense_cells(detector, workspace, min_scale)
    if detector.entry_count > _REFERENCE_SIZE:
        _fold_entries(detector, workspace)
    count = detector.reference_count = detector.entry_count
    detector.merged_at, distances = detector.window_count, workspace.distances[:]
    for i in range(count):
        _measure_distances(detector, i, count, distances)
        detector.reaches[i] = (_pop_lowest(distances)[1] + _pop_lowest(distances)[1]) / 2
        workspace.codes[i] = encode_number(detector.reaches[i])
    detector.min_reach = max(find_ranked(workspace.codes, count, count // 2), 0.5)


@kernel(inner=True)
def score_window(
    detector: Record, workspace: Record, descriptors: np.ndarray, min_scale: float, step: float
) -> float:
    """Return the LOF of a window's `descriptors`, or -1 during the warm-up, and learn them.

    A difference of one `step`, the series' resolution, in all descriptors is a short distance.
    """
    entry, distances, score = detector.entry_count, workspace.distances[:], -1.0
    for d in range(_WIDTH):
        detector.entries[d * CAPACITY + entry] = descriptors[d]
    detector.masses[entry] = 1.0
    detector.window_count, detector.entry_count = detector.window_count + 1, entry + 1
    if detector.reference_count:
        _measure_distances(detector, entry, detector.reference_count, distances)
        mass = distance_sum = reach_sum = 0.0
        min_reach = detector.min_reach
        for d in range(_WIDTH):
            min_reach += step * detector.inverse_scales[d]
        while mass < WINDOW_NEIGHBOURS:
            j, distance = _pop_lowest(distances)
            if distance >= _FAR:
                break
            weight = min(detector.masses[j], WINDOW_NEIGHBOURS - mass)
            if not mass and distance <= detector.reaches[j] * (
                1.0 if detector.is_dense[j] else 0.6
            ):
                detector.masses[j] += 1.0
                detector.entry_count = entry
            mass, distance_sum = mass + weight, distance_sum + weight * distance
            reach_sum += weight * (detector.reaches[j] + min_reach)
        score = distance_sum / reach_sum
    waited = detector.window_count - detector.merged_at
    is_due = waited >= min(max(detector.merged_at / 2, 8), 256) and detector.entry_count > 2
    if is_due or detector.entry_count == CAPACITY:
        _remerge(detector, workspace, min_scale)
    return score
