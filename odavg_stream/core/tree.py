"""A k-d tree whose leaves are blocks of `LANES` points, laid out for vector instructions."""

import math
from typing import NamedTuple

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.selection import partition_keys
from odavg_stream.core.simd import LANES, allocate_aligned

_SPLIT_SAMPLE = 32  # points sampled to choose a split feature; more gave no better trees
_CENTRE_SAMPLE = 128  # points sampled to centre the float32 copy, which affects only speed


class Tree(NamedTuple):
    """Weighted points in leaf order. Nodes are in preorder: a left child follows its parent."""

    points: np.ndarray  # (points, features)
    weights: np.ndarray  # (points,) number of rows that each point represents
    leaves: np.ndarray  # (leaves, features, LANES) float32 of (point - centre) / unit
    centre: np.ndarray
    unit: float
    boxes: np.ndarray  # (nodes, features, 2) lowest and highest value under each node
    nodes: np.ndarray  # (nodes, 4) first leaf, last leaf + 1, right child, feature split on


def build_tree(points: np.ndarray, weights: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Return the tree of distinct points, and the row of `points` that each of its points is."""
    n, width = points.shape
    n_leaves = -(-n // LANES)
    order = np.arange(n)
    nodes = np.zeros((2 * n_leaves - 1, 4), np.int64)
    nodes[0, 1] = n_leaves
    _split_nodes(points, order, nodes, np.empty(n))
    points = points.take(order, axis=0)

    sample = points[:: -(-n // _CENTRE_SAMPLE)]
    middle = len(sample) // 2
    centre = np.sort(sample, axis=0)[middle].copy()
    typical = np.sort(np.abs(sample - centre).max(axis=1))[middle]
    unit = math.ldexp(1.0, max(math.frexp(typical)[1], -400))  # its square must not underflow
    leaves = allocate_aligned(n_leaves, width, LANES)
    leaves[-1] = 0.0  # the last leaf may have unused lanes
    boxes = np.empty((len(nodes), width, 2))
    tree = Tree(points, weights[order], leaves, centre, unit, boxes, nodes)
    _fill_leaves(tree)
    return tree, order


@kernel
def _split_nodes(
    points: np.ndarray, order: np.ndarray, nodes: np.ndarray, keys: np.ndarray
) -> None:
    """Halve each node's leaves along the feature that varies most in it."""
    for node in range(len(nodes)):
        first, last = nodes[node, 0], nodes[node, 1]
        if last - first == 1:
            continue
        start, stop = first * LANES, min(last * LANES, len(order))
        step = (stop - start) // _SPLIT_SAMPLE
        feature, max_variation = 0, -1.0
        for j in range(points.shape[1]):
            total = squares = 0.0
            for i in range(_SPLIT_SAMPLE):
                offset = points[order[start + i * step], j] - points[order[start], j]
                total += offset
                squares += offset * offset
            variation = squares - total * total / _SPLIT_SAMPLE
            if variation > max_variation:
                feature, max_variation = j, variation
        for i in range(start, stop):
            keys[i] = points[order[i], feature]
        middle = (first + last) // 2
        partition_keys(keys, order, start, stop, middle * LANES)
        right = node + 2 * (middle - first)
        nodes[node, 2], nodes[node, 3] = right, feature
        nodes[node + 1, 0], nodes[node + 1, 1] = first, middle
        nodes[right, 0], nodes[right, 1] = middle, last


@kernel
def _fill_leaves(tree: Tree) -> None:
    """Write the float32 leaves and every node's box, children before their parents."""
    points, _, leaves, centre, unit, boxes, nodes = tree
    for node in range(len(nodes) - 1, -1, -1):
        leaf, right = nodes[node, 0], nodes[node, 2]
        for j in range(points.shape[1]):
            if right:
                low = min(boxes[node + 1, j, 0], boxes[right, j, 0])
                high = max(boxes[node + 1, j, 1], boxes[right, j, 1])
            else:
                low, high = np.inf, -np.inf
                for lane in range(min(LANES, len(points) - leaf * LANES)):
                    value = points[leaf * LANES + lane, j]
                    low, high = min(low, value), max(high, value)
                    leaves[leaf, j, lane] = (value - centre[j]) * (1.0 / unit)
            boxes[node, j, 0], boxes[node, j, 1] = low, high


@kernel(inline="always")
def is_nearer_right(
    boxes: np.ndarray, nodes: np.ndarray, node: int, queries: np.ndarray, row: int
) -> bool:
    """Return whether a query is nearer to the right child of `node` than to the left."""
    right, feature = nodes[node, 2], nodes[node, 3]
    return 2 * queries[row, feature] > boxes[node + 1, feature, 1] + boxes[right, feature, 0]


def group_by_leaf(tree: Tree, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order of `queries`, and in it the boundaries of up to `LANES` that share a leaf."""
    if len(queries) == 1:
        return np.arange(1), np.arange(2)
    leaves = np.empty(len(queries), np.int64)
    _find_leaves(tree.boxes, tree.nodes, queries, leaves)
    order = leaves.argsort()
    leaves = leaves[order]
    rank_in_leaf = np.arange(len(order)) - leaves.searchsorted(leaves)
    return order, np.append(np.flatnonzero(rank_in_leaf % LANES == 0), len(order))


@kernel
def _find_leaves(
    boxes: np.ndarray, nodes: np.ndarray, queries: np.ndarray, leaves: np.ndarray
) -> None:
    """Write the leaf that each query falls in to `leaves`."""
    for row in range(len(queries)):
        node = 0
        while nodes[node, 2]:
            node = nodes[node, 2] if is_nearer_right(boxes, nodes, node, queries, row) else node + 1
        leaves[row] = nodes[node, 0]
