"""Naive implementations of the paper's algorithms, independent of the package."""

from collections import Counter
from itertools import pairwise

import numpy as np


def compute_distances(A, B):
    total = np.zeros((len(A), len(B)))
    for j in range(A.shape[1]):
        difference = A[:, j, None] - B[None, :, j]
        total += difference * difference
    return np.sqrt(total)


def choose_k(k, n):
    half = max(1, (n - 1) // 2)
    if k is None:
        return min(20, half)
    return half if n <= k else k


def compute_tables(X, k):
    """Return each point's k-distance, neighbourhood and lrd."""
    D = compute_distances(X, X)
    np.fill_diagonal(D, np.inf)
    k_distance = np.sort(D, axis=1)[:, k - 1]
    near = [np.flatnonzero(D[p] <= k_distance[p]) for p in range(len(X))]
    lrd = np.empty(len(X))
    for p, others in enumerate(near):
        if k_distance[p] == 0:
            lrd[p] = (len(others) + 1) / (k * D[p][D[p] > 0].min())
        else:
            lrd[p] = len(others) / np.maximum(k_distance[others], D[p, others]).sum()
    return k_distance, near, lrd


def lof(X, k=None):
    if len(X) == 0 or (X[0] == X).all():
        return np.ones(len(X))
    _, near, lrd = compute_tables(X, choose_k(k, len(X)))
    return np.array([lrd[others].mean() / lrd[p] for p, others in enumerate(near)])


def score_queries(X, queries, k=None):
    if len(X) == 0:
        return np.ones(len(queries))
    k = choose_k(k, len(X))
    if (X[0] == X).all():
        return np.array([1.0 if (query == X[0]).all() else len(X) / k for query in queries])
    k_distance, _, lrd = compute_tables(X, k)
    scores = []
    for row in compute_distances(queries, X):
        others = np.flatnonzero(row <= np.sort(row)[k - 1])
        reach = np.maximum(k_distance[others], row[others]).mean()
        scores.append(lrd[others].mean() * reach if reach else 1.0)
    return np.array(scores)


def compute_edges(X, n_bins, similarity, bounds=None):
    if bounds is None:
        bounds = zip(X.min(axis=0), X.max(axis=0), strict=True)
    edges = []
    for column, (lo, hi) in zip(X.T, bounds, strict=True):
        inner = [lo + j * ((hi - lo) / n_bins) for j in range(1, n_bins)] if lo < hi else []
        counts = np.bincount(np.searchsorted(inner, column, "right"), minlength=len(inner) + 1)
        ratios = [min(a, b) / max(a, b) if a or b else 1 for a, b in pairwise(counts)]
        edges.append([lo, *(e for e, s in zip(inner, ratios, strict=True) if s <= similarity), hi])
    return edges


def assign_cells(X, edges):
    columns = [np.searchsorted(e[1:-1], x, "right") for x, e in zip(X.T, edges, strict=True)]
    return list(zip(*columns, strict=True))


def odavg(X, k=None, n_bins=10, similarity=0.5, min_points=120, bounds=None):
    """Return the scores, which rows are kept, the edges and the count of each cell."""
    edges = compute_edges(X, n_bins, similarity, bounds)
    cells = assign_cells(X, edges)
    counts = Counter(cells)
    kept = np.array([counts[cell] <= min_points for cell in cells])
    scores = np.zeros(len(X))
    scores[kept] = lof(X[kept], k)
    return scores, kept, edges, counts


def score_odavg_queries(X, queries, k, n_bins, similarity, min_points, bounds):
    _, kept, edges, counts = odavg(X, k, n_bins, similarity, min_points, bounds)
    dense = [counts[cell] > min_points for cell in assign_cells(queries, edges)]
    return np.where(dense, 0.0, score_queries(X[kept], queries, k))


def generate_hard_table(rng, n, width):
    """Return a table with some of: ties, duplicates, constant columns, heavy tails, offsets."""
    X = [
        lambda: rng.normal(size=(n, width)),
        lambda: rng.normal(size=(n, width)).round(1),
        lambda: rng.integers(0, 11, (n, width)) * 0.1,  # on the edges of ten bins
        lambda: (rng.random((n, width)) < 0.1) * 1.0,
        lambda: rng.standard_cauchy((n, width)) ** 3,
        lambda: rng.normal(size=(n, width)) + 1e9 * rng.integers(0, 3, (n, 1)),
        lambda: rng.normal(size=(n, width)) * 10.0 ** rng.integers(-30, 30, (n, 1)),
    ][rng.integers(7)]()
    if rng.random() < 0.5:
        X = (
            X[np.minimum(rng.zipf(1.3, n), n) - 1]
            if rng.random() < 0.5
            else X[rng.integers(n, size=n)]
        )
    if rng.random() < 0.3:
        X[:, rng.random(width) < 0.4] = 2.5
    return X
