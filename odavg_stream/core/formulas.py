"""The paper's definitions of reachability, density and LOF, over weighted neighbours.

If `is_self`, the queries of a chunk are the points themselves, and each point's weight counts one
less in its own neighbourhood. `lrd` holds the densities of the points, and `lrd_q` of the queries.
"""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.core.neighbours import Neighbourhoods


@kernel(inline="always")
def _add_compensated(total: float, error: float, term: float) -> tuple[float, float]:
    """Add `term` by compensated summation, so that the order of the terms has no effect."""
    added = total + term
    part = added - total
    return added, error + ((total - (added - part)) + (term - part))


@kernel
def compute_densities(
    chunk: Neighbourhoods, is_self: bool, weights: np.ndarray, k_distances: np.ndarray
) -> np.ndarray:
    """Return each query's lrd: its neighbourhood's mass over the summed reachability."""
    result = np.empty(len(chunk.starts) - 1)
    for query in range(len(result)):
        self_index = chunk.first + query if is_self else -1
        mass = total = error = 0.0
        for i in range(chunk.starts[query], chunk.starts[query + 1]):
            neighbour = chunk.neighbours[i]
            weight = weights[neighbour] - (1.0 if neighbour == self_index else 0.0)
            reach = max(k_distances[neighbour], chunk.distances[i])
            mass += weight
            total, error = _add_compensated(total, error, weight * reach)
        result[query] = mass / (total + error)
    return result


@kernel
def compute_factors(
    chunk: Neighbourhoods, is_self: bool, weights: np.ndarray, lrd: np.ndarray, lrd_q: np.ndarray
) -> np.ndarray:
    """Return each query's LOF: its neighbours' mean lrd over its own, or 1 if that is infinite."""
    result = np.empty(len(chunk.starts) - 1)
    for query in range(len(result)):
        self_index, density = chunk.first + query if is_self else -1, lrd_q[chunk.first + query]
        mass = total = error = 0.0
        for i in range(chunk.starts[query], chunk.starts[query + 1]):
            neighbour = chunk.neighbours[i]
            weight = weights[neighbour] - (1.0 if neighbour == self_index else 0.0)
            mass += weight
            total, error = _add_compensated(total, error, weight * lrd[neighbour])
        result[query] = (total + error) / mass / density if density < np.inf else 1.0
    return result
