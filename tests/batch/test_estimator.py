import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from odavg_stream import batch
from odavg_stream.batch.estimator import ODAVGDetector
from odavg_stream.core import lof
from tests import naive

X = np.random.default_rng(0).normal(size=(2000, 2))


@parametrize_with_checks([ODAVGDetector()])
def test_scikit_learn_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    check(estimator)


def test_scores_are_the_papers_with_the_opposite_sign():
    settings = {"n_neighbors": 7, "n_bins": 6, "similarity": 0.4, "min_points": 50}
    bounds = [(-3, 3), (-2, 4)]
    model = ODAVGDetector(**settings, bounds=bounds, contamination="auto").fit(X)
    assert_array_equal(model.scores_, batch.odavg(X, **settings, bounds=bounds).scores)
    queries = X[:200] * 3
    expected = naive.score_odavg_queries(X, queries, *settings.values(), bounds)
    assert_allclose(model.score_samples(queries), -expected, rtol=1e-9)


def test_contamination_in_a_pipeline():
    frame = pd.DataFrame(X * [1e6, 1e-6], columns=["a", "b"])
    bounds = {"a": (-4, 4), "b": (-4, 4)}
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"),
        ODAVGDetector(contamination=0.01, bounds=bounds),
    )
    assert (pipeline.fit_predict(frame) == -1).sum() == 20


def test_a_far_row_is_an_outlier_although_the_end_cell_is_dense():
    uniform = np.column_stack([np.random.default_rng(0).random(5000), np.ones(5000)])
    model = ODAVGDetector(contamination="auto").fit(uniform)
    assert model.result_.n_kept == 0
    rows = [[0.5, 1], [1.01, 1], [50, 1], [-50, 1], [0.5, 9], [1e308, 1]]
    assert model.predict(rows).tolist() == [1, 1, -1, -1, -1, -1]
    assert np.isfinite(model.score_samples(rows)).all()


@pytest.mark.parametrize("extreme_count", [1, 50])
def test_extreme_rows_mask_no_other_outlier(extreme_count):
    table = np.vstack([X, [[9, -9]], 1e4 * (1 + np.arange(extreme_count))[:, None] * [1, 1]])
    model = ODAVGDetector(contamination="auto").fit(table)
    assert model.predict([[0, 0], [12, 12], [1e4, 1e4]]).tolist() == [1, -1, -1]
    assert model.scores_[len(X) :].min() > model.scores_[: len(X)].max()


def test_an_extreme_row_in_a_column_of_zeros_masks_no_other_outlier():
    table = np.column_stack([X[:, 0], np.zeros(len(X))])
    table[:40, 1], table[40, 1] = 10 + X[:40, 1], 1e6
    assert ODAVGDetector().fit(table).result_.kept[:41].all()


@pytest.mark.parametrize("share", [0.005, 0.05, 0.5])
def test_contamination_is_the_share_flagged_however_few_rows_are_kept(share):
    noise = np.random.default_rng(0).normal(size=(20_000, 2))
    flagged = ODAVGDetector(contamination=share).fit_predict(noise) == -1
    assert flagged.mean() == pytest.approx(share, abs=1e-4)
    radii = np.hypot(*noise.T)
    assert radii[flagged].mean() > 1.5 * radii[~flagged].mean()


def test_n_jobs_is_joblibs(monkeypatch):
    thread_counts, search = [], lof.search_neighbours
    monkeypatch.setattr(
        lof, "search_neighbours", lambda *a: thread_counts.append(a[4]) or search(*a)
    )

    def count_threads(n_jobs):
        ODAVGDetector(n_jobs=n_jobs).fit(X)
        return thread_counts[-1]

    cores = joblib.cpu_count()
    assert [count_threads(n) for n in (None, 3, -1, -2)] == [1, 3, cores, max(cores - 1, 1)]
    with joblib.parallel_config("threading", n_jobs=5):
        assert count_threads(None) == 5
    with pytest.raises(ValueError, match="n_jobs"):
        count_threads(0)


def test_auto_calls_a_score_above_one_and_a_half_an_outlier():
    model = ODAVGDetector(contamination="auto").fit(X)
    outliers = model.predict(X * 2) == -1
    assert outliers.any()
    assert_array_equal(outliers, model.score_samples(X * 2) < -1.5)


def test_errors_name_their_cause():
    with pytest.raises(ValueError, match="contamination"):
        ODAVGDetector(contamination=0.7).fit(X)
    with pytest.raises(ValueError, match="row 1, column 'b' is missing"):
        ODAVGDetector().fit(pd.DataFrame({"a": [1, 2], "b": [3, None]}))
