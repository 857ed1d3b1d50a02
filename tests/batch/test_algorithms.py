import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.neighbors import LocalOutlierFactor

from odavg_stream import batch
from tests import naive


@pytest.mark.slow
@pytest.mark.parametrize("width", range(1, 71))
def test_odavg_omagt_and_lof_equal_the_naive_reference(width):
    rng = np.random.default_rng(width)
    for _ in range(12 if width < 6 else 3):
        X = naive.generate_hard_table(rng, int(rng.integers(1, 400)), width)
        k = [None, 1, 2, 5, 20, 70][rng.integers(6)]
        n_bins, min_points = int(rng.choice([1, 2, 5, 10, 37])), int(rng.choice([0, 1, 4, 30]))
        similarity = rng.choice([0, 0.25, 0.5, 0.9, 1])
        bounds = None if rng.random() < 0.6 else np.sort(rng.integers(-2, 3, (width, 2)))
        assert_allclose(batch.lof(X, k).scores, naive.lof(X, k), rtol=1e-9)
        for result, threshold in (
            (batch.odavg(X, k, n_bins, similarity, min_points, bounds), similarity),
            (batch.omagt(X, k, n_bins, min_points, bounds), 1),
        ):
            scores, kept, edges, counts = naive.odavg(X, k, n_bins, threshold, min_points, bounds)
            assert_array_equal(result.kept, kept)
            assert_allclose(result.scores, scores, rtol=1e-9)
            assert [e.tolist() for e in result.edges] == edges
            assert (
                dict(zip(map(tuple, result.grid.cells), result.grid.counts, strict=True)) == counts
            )
            assert (result.n_cells, result.n_kept) == (len(counts), kept.sum())
            assert_array_equal(result.grid.is_dense(X), ~kept)


def test_the_worked_example():
    expected = [1.0679012, 1.0679012, 1.0133929, 0.8730159, 1.0133929, 1.0679012, 1.0679012]
    assert_allclose(batch.lof(np.arange(1, 8), n_neighbors=3).scores, expected, atol=5e-8)


@pytest.mark.parametrize(
    "name", ["breast449_ties", "breast683_duplicates", "gauss600", "shuttle1000_ties"]
)
def test_lof_equals_every_finite_value_of_r(shared_data, name):
    table = pd.read_csv(shared_data / "lof" / f"r_{name}.csv")
    for column, expected in table.filter(like="lof_k").items():
        scores = batch.lof(table.filter(regex="^x"), int(column.removeprefix("lof_k"))).scores
        finite = np.isfinite(expected)
        assert np.isfinite(scores).all()
        assert_allclose(scores[finite], expected[finite], rtol=1e-9)


@pytest.mark.parametrize("width", [1, 3, 10, 40])
def test_lof_equals_scikit_learn_without_ties(width):
    X = np.random.default_rng(width).normal(size=(3000, width)) * 1e4  # it adds 1e-10 to reach
    expected = -LocalOutlierFactor(20).fit(X).negative_outlier_factor_
    assert_allclose(batch.lof(X).scores, expected, rtol=1e-9)


def test_scores_do_not_depend_on_threads_or_row_order():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3)).round(1)
    order = rng.permutation(len(X))
    assert_array_equal(batch.lof(X, n_jobs=1).scores[order], batch.lof(X[order], n_jobs=3).scores)


def test_duplicates_leave_all_scores_finite():
    result = batch.lof([2.0] * 40 + [2 + i / 100 for i in range(1, 31)] + [9], n_neighbors=5)
    assert np.isfinite(result.scores).all()
    assert result.top(1) == [70]
    assert (result.scores[:40] == 1).all()


def test_a_million_duplicates_are_one_point():
    result = batch.lof(np.append(np.zeros(1_000_000), 3.0))
    assert_allclose(result.scores[-2:], [1, 1_000_000 / 20])


@pytest.mark.parametrize("method", [batch.odavg, batch.omagt, batch.lof])
def test_few_rows_give_a_result_and_none_an_error(method):
    assert method([[1.0, 2.0]]).scores.tolist() == [1]
    assert method([0, 1, 2, 3, 4, 100]).top(1) == [5]
    assert method([0, 1, 2, 3, 4, 100], n_neighbors=20).n_neighbors == 2
    for empty in ([], np.empty((0, 3)), pd.DataFrame({"a": []})):
        with pytest.raises(ValueError, match="no rows"):
            method(empty)
    with pytest.raises(ValueError, match="no columns"):
        method(np.empty((3, 0)))


def test_a_huge_k_is_rejected_with_the_required_memory():
    with pytest.raises(ValueError, match=r"k=90000.*100\.6 GiB of memory"):
        batch.lof(np.arange(100_000), n_neighbors=90_000)


def test_top_ranks_equal_scores_by_row_and_leaves_out_dropped_rows():
    assert batch.lof(np.arange(1, 8), n_neighbors=3).top(5).tolist() == [0, 1, 5, 6, 2]
    result = batch.odavg([0, 0, 0, 9, 5], min_points=2)
    assert result.top(10).tolist() == [3, 4]
    assert result.top(0).tolist() == []
    assert batch.odavg([0, 0, 0], min_points=2).top(3).tolist() == []
    with pytest.raises(ValueError, match="n must"):
        result.top(-1)


def test_cells_that_differ_in_one_of_a_thousand_features_stay_apart():
    X = np.vstack([np.zeros((5, 1000)), np.eye(1000)[[0, 500, 999]]])
    assert batch.odavg(X, min_points=1).kept.tolist() == [False] * 5 + [True] * 3


def test_regions_are_dense_cells_joined_by_faces():
    X = np.random.default_rng(0).integers(0, 10, (1500, 3)) + 0.5
    result = batch.omagt(X, min_points=2, bounds=[(0, 10)] * 3)
    labels, count = ndimage.label(np.histogramdd(X, 10, [(0, 10)] * 3)[0] > 2)
    pairs = Counter(zip(result.regions, labels[tuple(result.grid.cells.T)], strict=True))
    assert result.n_regions == count == len(pairs) - 1
    assert (-1, 0) in pairs
    assert batch.omagt(X).n_regions == 0


@pytest.mark.parametrize("exponent", [-1000, -664, 664, 1000])
def test_extreme_units_change_no_bit(exponent):
    X = np.random.default_rng(0).normal(size=(2000, 2))
    assert_array_equal(batch.odavg(np.ldexp(X, exponent)).scores, batch.odavg(X).scores)


def test_one_extreme_value_is_first_or_named():
    X = np.random.default_rng(0).normal(size=(500, 2))
    rest = batch.lof(X[1:]).scores
    X[0, 1] = 1e200
    result = batch.lof(X)
    assert 1e199 < result.scores[0] < 1e202
    assert_array_equal(result.scores[1:], rest)
    X[0, 1] = 1.7e308
    with pytest.raises(ValueError, match=r"row 0, column 1 is 1.7e\+308"):
        batch.lof(X)
    X[1, 1] = -1.7e308
    with pytest.raises(ValueError, match="bounds of column 1"):
        batch.odavg(X)


BAD_VALUES = {
    "n_neighbors": [0, 2.5],
    "n_bins": [0, 10**9],
    "similarity": [1.5, np.nan],
    "min_points": [-1],
    "n_jobs": [0],
    "bounds": [[(0, 1)], [(0, 1), (1, 0)], [(0, 1), (0, np.inf)], "data", {"a": (0, 1)}],
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_parameter_is_named(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=name):
            batch.odavg(np.eye(2), **{name: value})


def test_a_result_pickles():
    result = batch.odavg([0, 0, 0, 9, 5], min_points=2)
    assert pickle.loads(pickle.dumps(result)).grid.is_dense([[0], [9]]).tolist() == [True, False]
