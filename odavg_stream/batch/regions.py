"""OMAGT's cluster regions."""

import numpy as np

from odavg_stream.core.steps import Grid


def find_regions(grid: Grid) -> np.ndarray:
    """Number the sets of dense cells joined by shared faces; a sparse cell gets -1."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    is_dense = grid.dense
    dense = np.flatnonzero(is_dense)
    keys = grid.table.keys[dense]
    codes = keys.view(np.uint16)
    faces = []
    for j in range(len(grid.bounds)):
        has_lower = codes[:, j] > 0
        codes[:, j] -= has_lower
        lower = grid.table.find_ids(keys)
        codes[:, j] += has_lower
        joined = has_lower & (lower >= 0) & is_dense[lower]
        faces.append([np.flatnonzero(joined), dense.searchsorted(lower[joined])])
    upper, lower = np.concatenate(faces, axis=1)
    graph = coo_array((np.ones(len(upper)), (upper, lower)), shape=(len(dense), len(dense)))
    regions = np.full(len(is_dense), -1)
    regions[dense] = connected_components(graph, directed=False)[1]
    return regions
