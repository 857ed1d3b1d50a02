import numpy as np
import pytest

from odavg_stream.core.grid import find_bin, merge_bins


@pytest.mark.parametrize(("lo", "hi"), [(0, 1), (-0.3, 0.7), (1e9, 1e9 + 1e-6), (-1e300, 1e300)])
@pytest.mark.parametrize("n_bins", [1, 7, 10, 100])
def test_a_value_on_an_edge_belongs_to_the_upper_bin(lo, hi, n_bins):
    width = (hi - lo) / n_bins
    edges = lo + np.arange(n_bins + 1) * width
    adjacent = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    values = np.concatenate([edges, *adjacent, [-1.7e308, 1.7e308]])
    bins = [find_bin(value, float(lo), width, n_bins) for value in values]
    assert bins == edges[1:-1].searchsorted(values, "right").tolist()


def test_pairs_are_compared_on_the_original_counts_and_strictly():
    intervals = np.empty(7, np.uint16)
    assert merge_bins(np.array([10.0, 6, 4, 2, 0, 0, 1]), 0.5, intervals) == 4
    assert intervals.tolist() == [0, 0, 0, 1, 2, 2, 3]
