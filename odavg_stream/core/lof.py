"""The paper's last step: LOF within a set of points, and of external queries against it."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from typing import Any

import numpy as np

from odavg_stream.core.cells import CellTable
from odavg_stream.core.formulas import compute_densities, compute_factors
from odavg_stream.core.jit import kernel
from odavg_stream.core.neighbours import Neighbourhoods, search_neighbours
from odavg_stream.core.simd import LANES
from odavg_stream.core.threads import map_threads
from odavg_stream.core.tree import build_tree, group_by_leaf

DEFAULT_NEIGHBORS = 20  # the conventional value since Breunig et al.
NEIGHBOUR_BYTES = 12  # an int32 index and a float64 distance
MAX_NEIGHBOUR_BYTES = 8 << 30  # 34 million distinct points at the default k
# Values are scaled by a power of two, which changes no bit of a score, so that the largest has
# this exponent. Squares then cannot overflow, and underflow only below _SMALLEST_RADIUS.
_TOP_EXPONENT = 400
_SMALLEST_RADIUS = 2.0**-480
# At this exponent all points are equidistant from a query, so its LOF is linear in its norm.
_FAR_EXPONENT = 490
_LARGEST = sys.float_info.max
_CHUNKS_PER_TASK = 32  # fewer finish before a thread has started

Progress = Callable[[int], AbstractContextManager[Any]]


def choose_k(n_neighbors: int | None, n_points: int) -> int:
    """Return the k used on `n_points`: with n - 1, the most remote point would rank last."""
    half = max(1, (n_points - 1) // 2)
    if n_neighbors is None:
        return min(DEFAULT_NEIGHBORS, half)
    return n_neighbors if n_neighbors < n_points else half


class LocalOutlierFactors:
    """LOF of finite float64 `points` among themselves, ties included.

    Duplicates are searched once and carry a weight. `rows` are the row numbers for error messages.
    `progress(total)` returns a context manager, like tqdm, whose `update(n)` follows the search.

    Attributes
    ----------
    scores : ndarray
        One for each point.
    k : int
        The number of neighbours used.
    """

    def __init__(
        self,
        points: np.ndarray,
        n_neighbors: int | None,
        n_jobs: int | None = None,
        rows: np.ndarray | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.k = k = choose_k(n_neighbors, len(points))
        self.scores = np.ones(len(points))
        if not len(points):
            return
        distinct = CellTable(points.shape[1], len(points))
        # Adding 0 turns -0.0 into 0.0, after which equal numbers have equal bits.
        ids = distinct.add_keys(np.add(points, 0.0, order="C").view(np.uint64))
        _check_memory(k, len(distinct))
        values = distinct.keys.view(np.float64)
        self._shift = _TOP_EXPONENT - math.frexp(max(values.max(), -values.min()))[1]
        tree, order = build_tree(np.ldexp(values, self._shift), distinct.counts.astype(float))
        self._tree = tree
        del distinct, values
        n = len(order)
        if n == 1:
            return

        # A point with more than k copies has a k-distance of 0, so its search extends to the
        # nearest distinct point.
        is_repeated = tree.weights > k
        groups = np.append(np.arange(0, n, LANES), n)
        masses = np.maximum(tree.weights, k) + 1
        with progress(n) if progress else nullcontext() as bar:
            on_progress = None if bar is None else bar.update
            chunks = search_neighbours(tree, tree.points, masses, groups, n_jobs, on_progress)
        radii = np.concatenate([chunk.radii for chunk in chunks])
        if radii.min() < _SMALLEST_RADIUS:
            raise _build_range_error(points, rows, int(np.argmax(ids == order[radii.argmin()])))
        self._k_distances = np.where(is_repeated, 0.0, radii)
        arguments = chunks, n_jobs, True, tree.weights
        self._densities = _map_chunks(compute_densities, *arguments, self._k_distances)
        self._densities[is_repeated] = tree.weights[is_repeated] / (k * radii[is_repeated])
        factors = np.empty(n)
        factors[order] = _map_chunks(compute_factors, *arguments, self._densities, self._densities)
        factors[order[is_repeated]] = 1.0
        self.scores = factors[ids]

    def score(self, queries: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return the LOF of each finite query against the points, without inserting it.

        A query scores 1 if it equals a point with over k copies, or if there are no points.
        """
        if not len(self.scores) or not len(queries):
            return np.ones(len(queries))
        tree = self._tree
        if len(tree.points) == 1:  # the query is the nearest distinct point
            is_equal = (queries == np.ldexp(tree.points, -self._shift)).all(axis=1)
            return np.where(is_equal, 1.0, tree.weights[0] / self.k)
        queries = np.array(queries, order="C")
        excess = _scale_queries(queries, self._shift)
        order, groups = group_by_leaf(tree, queries)
        masses = np.full(len(order), float(self.k))
        chunks = search_neighbours(tree, queries.take(order, axis=0), masses, groups, n_jobs)
        arguments, scores = (chunks, n_jobs, False, tree.weights), np.empty(len(order))
        densities = _map_chunks(compute_densities, *arguments, self._k_distances)
        scores[order] = _map_chunks(compute_factors, *arguments, self._densities, densities)
        _unscale_scores(scores, excess)
        return scores


def _map_chunks(
    function: Callable, chunks: list[Neighbourhoods], n_jobs: int | None, *arguments: Any
) -> np.ndarray:
    """Call `function(chunk, *arguments)` for every chunk, and concatenate the results."""
    if len(chunks) == 1:
        return function(chunks[0], *arguments)

    def run_task(task: tuple[Neighbourhoods, ...]) -> np.ndarray:
        return np.concatenate([function(chunk, *arguments) for chunk in task])

    tasks = list(batched(chunks, _CHUNKS_PER_TASK, strict=False))
    return np.concatenate(map_threads(run_task, tasks, n_jobs))


@kernel
def _scale_queries(queries: np.ndarray, shift: int) -> np.ndarray:
    """Scale `queries` by `2**shift`, but distant ones by less. Return the missing exponents."""
    excess = np.empty(len(queries), np.int64)
    for row in range(len(queries)):
        length = 5e-324
        for j in range(queries.shape[1]):
            length = max(length, abs(queries[row, j]))
        excess[row] = max(math.frexp(length)[1] + shift - _FAR_EXPONENT, 0)
        for j in range(queries.shape[1]):
            queries[row, j] = math.ldexp(queries[row, j], shift - excess[row])
    return excess


@kernel
def _unscale_scores(scores: np.ndarray, excess: np.ndarray) -> None:
    for row in range(len(scores)):
        scores[row] = min(math.ldexp(scores[row], excess[row]), _LARGEST)


def _check_memory(k: int, n_distinct: int) -> None:
    required_bytes = n_distinct * min(k + 1, n_distinct) * NEIGHBOUR_BYTES
    if required_bytes > MAX_NEIGHBOUR_BYTES:
        raise ValueError(
            f"n_neighbors (k={k}) on {n_distinct:,} distinct rows needs "
            f"{required_bytes / 2**30:,.1f} GiB of memory for the neighbourhoods, and the limit is "
            f"{MAX_NEIGHBOUR_BYTES >> 30} GiB: lower n_neighbors, or leave fewer rows to score"
        )


def _build_range_error(points: np.ndarray, rows: np.ndarray | None, densest: int) -> ValueError:
    largest, column = divmod(int(np.abs(points).argmax()), points.shape[1])
    numbers = range(len(points)) if rows is None else rows
    return ValueError(
        f"row {numbers[largest]}, column {column} is {points[largest, column]:g}, over 1e264 times "
        f"the distance from row {numbers[densest]} to its neighbours: float64 cannot hold both "
        "when squared, so correct or rescale those values"
    )
