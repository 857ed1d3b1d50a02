"""Exact neighbourhood search, ties included.

Up to `LANES` nearby queries traverse the tree together, each with its own shrinking limit. With few
features the bounding boxes prune nearly every leaf. With many they do not, and the traversal
becomes a blocked scan. float32 only selects candidates; the final distances are float64.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.selection import narrow_candidates
from odavg_stream.core.simd import LANES, QUERY_BATCH, compare_box, compare_leaf, trailing_zeros
from odavg_stream.core.threads import map_threads
from odavg_stream.core.tree import Tree, is_nearer_right

_GROUPS_PER_TASK = 16  # at least 0.5 ms of work, which amortizes the thread handoff
_MAX_UNPRUNED = 32  # consecutive boxes that prune nothing before scanning starts
_SCAN_LEAVES = 32  # leaves per box test while scanning
_HIGH_DIMENSION = 24  # from this feature count, narrow before measuring
_MAX_DEPTH = 64  # a balanced tree is never deeper
# Rounding to float32 changes a distance by about 2**-23 of the query's norm. A square above this
# fraction of the squared norm has a relative error under 2**-10; a smaller one is recomputed.
_TRUSTED_SHARE = 2.0**-22
_TRUSTED_SQUARE = 2.0**-100  # below this, float32 terms underflow
_SLACK = 2.0**-8  # covers that error, both in a limit and in the square compared with it
_SLACK_PER_FEATURE = 2.0**-21  # covers the rounding of each term of the sums

OnProgress = Callable[[int], object]


class Neighbourhoods(NamedTuple):
    """The neighbours of consecutive queries: query `first + i` has `starts[i]:starts[i + 1]`."""

    first: int
    starts: np.ndarray
    neighbours: np.ndarray  # indices into the tree's points
    distances: np.ndarray
    radii: np.ndarray  # each query's distance to its farthest neighbour


class _QueryGroup(NamedTuple):
    """The working state of up to `LANES` queries, one lane each."""

    columns: np.ndarray  # (features, LANES) the queries
    approx: np.ndarray  # (LANES, features) the same in the float32 units of the leaves
    floors: np.ndarray  # the smallest float32 square that can be trusted
    limits: np.ndarray  # no neighbour has a larger square
    approx_limits: np.ndarray
    values: np.ndarray  # (LANES, capacity) squared distances of the candidates
    candidates: np.ndarray  # (LANES, capacity) point indices of the candidates
    counts: np.ndarray
    narrow_at: np.ndarray  # the count at which the candidates are next narrowed
    lanes: np.ndarray  # (QUERY_BATCH,) the queries being compared with a leaf
    squares: np.ndarray  # (QUERY_BATCH, LANES) their float32 squared distances
    scratch: np.ndarray
    stack: np.ndarray


def search_neighbours(
    tree: Tree,
    queries: np.ndarray,
    masses: np.ndarray,
    groups: np.ndarray,
    n_jobs: int | None,
    on_progress: OnProgress | None = None,
) -> list[Neighbourhoods]:
    """Find all points within the smallest radius around each query that holds its mass.

    `groups` are the boundaries of runs of at most `LANES` nearby queries. `on_progress` receives
    the number of newly finished queries, from any thread.
    """

    min_mass = int(masses[masses.argmin()])  # duplicates need more mass, but no more points

    def run_task(first: int) -> list[Neighbourhoods]:
        chunks = []
        remaining = groups[first : first + _GROUPS_PER_TASK + 1]
        estimate = min(min_mass, len(tree.points))
        capacity = 2 * estimate + 2 * LANES
        while len(remaining) > 1:  # ties can overflow any buffer: resume where the kernel stopped
            start = int(remaining[0])
            n = int(remaining[-1]) - start
            size = n * estimate + min(n, LANES) * capacity
            starts, radii = np.zeros(n + 1, np.int64), np.empty(n)
            candidates, distances = np.empty(size, np.int32), np.empty(size)
            output = Neighbourhoods(start, starts, candidates, distances, radii)
            if done := _search_groups(tree, queries, masses, remaining, capacity, output):
                n = int(remaining[done]) - start
                chunks.append(output._replace(starts=starts[: n + 1], radii=radii[:n]))
                remaining, estimate = remaining[done:], min(int(starts[n]) // n + 1, 2 * estimate)
                if on_progress:
                    on_progress(n)
            else:
                capacity *= 4
        return chunks

    tasks = range(0, len(groups) - 1, _GROUPS_PER_TASK)
    return [chunk for chunks in map_threads(run_task, tasks, n_jobs) for chunk in chunks]


@kernel
def _search_groups(
    tree: Tree,
    queries: np.ndarray,
    masses: np.ndarray,
    groups: np.ndarray,
    capacity: int,
    output: Neighbourhoods,
) -> int:
    """Fill the arrays of `output`. Return the number of groups finished within `capacity`."""
    width, (_, starts, neighbours, distances, radii) = queries.shape[1], output
    group = _QueryGroup(
        np.empty((width, LANES)),
        np.empty((LANES, width), np.float32),
        np.empty(LANES),
        np.empty(LANES),
        np.empty(LANES, np.float32),
        np.empty((LANES, capacity)),
        np.empty((LANES, capacity), np.int32),
        np.empty(LANES, np.int64),
        np.empty(LANES, np.int64),
        np.empty(QUERY_BATCH, np.int64),
        np.empty((QUERY_BATCH, LANES), np.float32),
        np.empty((2, capacity)),
        np.empty(_MAX_DEPTH, np.int64),
    )
    for done in range(len(groups) - 1):
        first, last = groups[done], groups[done + 1]
        _load_queries(tree, group, queries[first:last])
        if not _traverse_tree(tree, group, queries[first:last], masses[first:last]):
            return done
        for lane in range(last - first):
            values, candidates, n = group.values[lane], group.candidates[lane], group.counts[lane]
            mass, weights, slack = masses[first + lane], tree.weights, _get_slack(tree)
            if width >= _HIGH_DIMENSION:
                n, _ = narrow_candidates(values, candidates, n, weights, mass, slack, group.scratch)
            _measure_distances(queries[first + lane], tree.points, candidates, n, values)
            n, radius = narrow_candidates(values, candidates, n, weights, mass, 1.0, group.scratch)
            query = first + lane - groups[0]
            start = starts[query]
            if start + n > len(neighbours):
                return done
            for i in range(n):
                neighbours[start + i], distances[start + i] = candidates[i], values[i]
            starts[query + 1], radii[query] = start + n, radius
    return len(groups) - 1


@kernel(inner=True)
def _load_queries(tree: Tree, group: _QueryGroup, queries: np.ndarray) -> None:
    """Load `queries` into the lanes, with no candidates and no limits."""
    scale = 1.0 / tree.unit
    for lane in range(LANES):
        squared_norm = 0.0
        for j in range(queries.shape[1]):
            value = queries[lane, j] if lane < len(queries) else tree.centre[j]
            offset = (value - tree.centre[j]) * scale
            group.columns[j, lane], group.approx[lane, j] = value, offset
            squared_norm += offset * offset
        group.floors[lane] = squared_norm * _TRUSTED_SHARE + _TRUSTED_SQUARE
        group.limits[lane] = group.approx_limits[lane] = np.inf
        group.counts[lane], group.narrow_at[lane] = 0, 1


@kernel(inner=True)
def _traverse_tree(tree: Tree, group: _QueryGroup, queries: np.ndarray, masses: np.ndarray) -> bool:
    """Collect each query's candidates, nearest leaves first. Return False on overflow."""
    nodes, stack, lanes = tree.nodes, group.stack, group.lanes
    all_lanes = (1 << len(queries)) - 1
    stack[0], depth, unpruned = 0, 1, 0
    while depth:
        depth -= 1
        node = stack[depth]
        active = compare_box(tree.boxes, node, group.columns, group.limits) & all_lanes
        unpruned = unpruned + 1 if active == all_lanes else 0
        if not active:
            continue
        span = nodes[node, 1] - nodes[node, 0]
        if span > (_SCAN_LEAVES if unpruned > _MAX_UNPRUNED else 1):
            near, far = node + 1, nodes[node, 2]
            if is_nearer_right(tree.boxes, nodes, node, queries, len(queries) // 2):
                near, far = far, near
            stack[depth], stack[depth + 1] = far, near
            depth += 2
            continue
        for leaf in range(nodes[node, 0], nodes[node, 1]):
            present = (1 << min(LANES, len(tree.points) - leaf * LANES)) - 1
            pending = active
            while pending:
                taken = 0
                for i in range(QUERY_BATCH):
                    lanes[i] = trailing_zeros(pending) & (LANES - 1)
                    taken += pending != 0
                    pending &= pending - 1
                masks = compare_leaf(
                    tree.leaves, leaf, group.approx, lanes, group.approx_limits, group.squares
                )
                if masks[0] | masks[1] | masks[2] | masks[3]:
                    for i in range(taken):
                        hits = masks[i] & present
                        if hits and not _add_candidates(
                            tree, group, queries, masses, leaf, i, hits
                        ):
                            return False
    return True


@kernel(inner=True, forceinline=True)
def _add_candidates(
    tree: Tree,
    group: _QueryGroup,
    queries: np.ndarray,
    masses: np.ndarray,
    leaf: int,
    batch_index: int,
    hits: int,
) -> bool:
    """Add a leaf's `hits` to one query's candidates, and tighten its limits when that is due."""
    lane = group.lanes[batch_index]
    values, candidates, n = group.values[lane], group.candidates[lane], group.counts[lane]
    if n + LANES > len(values):
        return False
    area, floor, limit = tree.unit * tree.unit, group.floors[lane], group.limits[lane]
    while hits:
        hit = trailing_zeros(hits)
        hits &= hits - 1
        point, approx = leaf * LANES + hit, group.squares[batch_index, hit]
        value = approx * area
        if not floor <= approx < np.inf:
            value = _compute_square(queries[lane], tree.points[point])
        values[n], candidates[n] = value, point
        n += value <= limit
    if n >= group.narrow_at[lane]:
        mass, weights, slack = masses[lane], tree.weights, _get_slack(tree)
        n, limit = narrow_candidates(values, candidates, n, weights, mass, slack, group.scratch)
        group.narrow_at[lane] = n + n // 2 + 1
        group.limits[lane], group.approx_limits[lane] = limit, max(limit / area, 2 * floor)
    group.counts[lane] = n
    return True


@kernel(inline="always")
def _get_slack(tree: Tree) -> float:
    return 1.0 + _SLACK + len(tree.centre) * _SLACK_PER_FEATURE


@kernel(inner=True)
def _measure_distances(
    query: np.ndarray, points: np.ndarray, candidates: np.ndarray, n: int, distances: np.ndarray
) -> None:
    """Write the bit-reproducible distances to the first `n` of `candidates`.

    Squares are added in column order with no fused multiply-add. Four points are measured at a
    time, to hide the latency of additions and loads.
    """
    for i in range(0, n, 4):
        a, b = points[candidates[i]], points[candidates[min(i + 1, n - 1)]]
        c, d = points[candidates[min(i + 2, n - 1)]], points[candidates[min(i + 3, n - 1)]]
        to_a = to_b = to_c = to_d = 0.0
        for j in range(len(query)):
            to_a += (query[j] - a[j]) ** 2
            to_b += (query[j] - b[j]) ** 2
            to_c += (query[j] - c[j]) ** 2
            to_d += (query[j] - d[j]) ** 2
        for k, square in enumerate((to_a, to_b, to_c, to_d)):
            if i + k < n:
                distances[i + k] = math.sqrt(square)


@kernel(inner=True)
def _compute_square(a: np.ndarray, b: np.ndarray) -> float:
    """Return the squared distance of a pair for which float32 cannot be trusted."""
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total
