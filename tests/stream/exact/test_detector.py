import functools
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import checks, datasets

from odavg_stream import ExactODAVG, batch
from odavg_stream.stream.checkpoint import pack_checkpoint, unpack_checkpoint
from tests import naive

BOUNDS = {"a": (-3, 3), "b": (-3, 3)}
NOISE = np.random.default_rng(0).normal(size=(3000, 2))


def assert_equals_batch(model, X):
    names = ("n_neighbors", "n_bins", "similarity", "min_points")
    bounds = list(model.bounds.values()) if isinstance(model.bounds, dict) else model.bounds
    expected = batch.odavg(X, bounds=bounds, **{name: getattr(model, name) for name in names})
    rows, outliers = expected.top(len(X)), model.outliers(len(X))
    assert [outlier.index for outlier in outliers] == rows.tolist()
    assert [outlier.score for outlier in outliers] == expected.scores[rows].tolist()
    assert [list(outlier.x.values()) for outlier in outliers] == X[rows].tolist()
    assert model.n_learned == len(X)


def as_events(X):
    return [dict(zip(BOUNDS, row, strict=True)) for row in X.tolist()]


@pytest.mark.parametrize("seed", range(60))
def test_any_order_chunking_period_and_split_equals_the_batch(seed):
    rng = np.random.default_rng(seed)
    X = naive.generate_hard_table(rng, int(rng.integers(1, 600)), int(rng.choice([1, 2, 3, 5, 40])))
    if rng.random() < 0.3:
        X = X[X[:, 0].argsort()]
    settings = {
        "bounds": np.quantile(X, [[0, 1], [0.1, 0.8]][seed % 2], axis=0).T,
        "n_neighbors": [None, 1, 5][rng.integers(3)],
        "n_bins": rng.choice([1, 3, 10]),
        "similarity": rng.choice([0, 0.5, 0.8, 1]),
        "min_points": rng.choice([0, 2, 10, 50]),
    }
    parts = []
    for part in np.split(X, np.sort(rng.integers(len(X) + 1, size=rng.integers(4)))):
        model = ExactODAVG(**settings, remerge_every=rng.choice([3, 50, 1000]))
        for chunk in np.split(part, np.sort(rng.integers(len(part) + 1, size=4))):
            if rng.random() < 0.5:
                model.learn_many(chunk)
            else:
                for row in chunk:
                    model.learn_one(dict(enumerate(row)))
        parts.append(model)
    while len(parts) > 1:
        i = rng.integers(len(parts) - 1)
        parts[i].merge(parts.pop(i + 1))
    assert_equals_batch(parts[0], X)


def test_a_dense_merged_cell_later_splits_into_sparse_ones():
    model = ExactODAVG([(0, 3)], n_bins=3, min_points=5, remerge_every=1)
    X = np.array([0.1, 0.2, 0.3, 1.1, 1.2, 1.3, 2.1, 2.2, 2.3, 1.4, 1.5, 1.6, 1.7])[:, None]
    model.learn_many(X[:9])
    assert model.outliers(9) == []
    assert model.score_one({0: 0.15}) == 0
    model.learn_many(X[9:])
    assert sorted(outlier.index for outlier in model.outliers(13)) == [0, 1, 2, 6, 7, 8]
    assert_equals_batch(model, X)


@pytest.mark.parametrize(
    ("name", "width", "min_points"),
    [("shuttle_train", 9, 120), ("breast_wisconsin_original", 9, 10), ("kddcup99_10pct", 38, 200)],
)
def test_the_papers_data_equals_the_batch(shared_data, name, width, min_points):
    table = pd.read_csv(shared_data / "paper" / f"{name}.csv.gz", nrows=45_000, na_values="?")
    X = table.drop(columns=["id", "class"], errors="ignore").select_dtypes("number").dropna()
    assert X.shape[1] == width
    model = ExactODAVG({c: (X[c].min(), X[c].max()) for c in X}, min_points=min_points)
    model.learn_many(X[:300])
    model.merge(model.clone().merge(fit_model(model.clone(), X[300:])))
    assert_equals_batch(model, X.to_numpy(float))


def fit_model(model, X):
    model.learn_many(X)
    return model


@pytest.mark.parametrize("seed", range(30))
def test_scores_are_outside_queries_against_the_last_remerge(seed):
    rng = np.random.default_rng(seed)
    X = naive.generate_hard_table(rng, 300, int(rng.choice([1, 2, 3, 20])))
    settings = [None, 1, 6][seed % 3], 5, 0.5, int(rng.choice([3, 40, 500]))
    bounds = np.quantile(X, [0.05, 0.95], axis=0).T
    model = ExactODAVG(bounds, *settings, remerge_every=200)
    assert not model.score_learn_many(X[:200]).any()
    model.learn_many(X[200:])
    expected = naive.score_odavg_queries(X[:200], X, *settings, bounds)
    assert_allclose(model.score_many(X), expected, rtol=1e-9)
    assert [model.score_one(dict(enumerate(x))) for x in X] == model.score_many(X).tolist()


def test_scores_keep_rising_and_stay_finite_however_far():
    model = fit_model(ExactODAVG(BOUNDS), NOISE)
    near, far, farther, farthest = model.score_many([[v, v] for v in (1e20, 1e200, 1e300, 1.7e308)])
    assert_allclose([far / near, farther / near], [1e180, 1e280])
    assert farther < farthest < np.inf


def test_chunking_saving_and_queries_change_no_score():
    empty = ExactODAVG(BOUNDS, n_bins=30, min_points=15, remerge_every=70)
    expected = empty.clone().score_learn_many(NOISE)
    model, scores = empty.clone(), []
    for i, x in enumerate(as_events(NOISE)):
        scores.append(model.score_one(x))
        model.learn_one(x)
        if i % 170 == 0:
            model.outliers(1)
            model = pickle.loads(pickle.dumps(ExactODAVG.from_bytes(model.to_bytes())))
    assert_array_equal(scores, expected)
    chunked = empty.clone()
    chunks = [chunked.score_learn_many(NOISE[i : i + 7]) for i in range(0, len(NOISE), 7)]
    assert_array_equal(np.concatenate(chunks), expected)
    assert fit_model(empty, NOISE).to_bytes() == model.to_bytes() == chunked.to_bytes()


def test_remerges_become_rarer_as_the_buffer_grows():
    model = ExactODAVG([(0, 1)] * 12, remerge_every=10)
    due = set()
    for chunk in np.split(np.random.default_rng(0).random((100_000, 12)), 1000):
        model.learn_many(chunk)
        due.add(model._next_remerge)
    assert sum(n > 10_000 for n in due) <= 5


def test_a_full_buffer_rejects_events_and_stays_exact():
    model, accepted = ExactODAVG(BOUNDS, min_points=3, buffer_size=60, remerge_every=20), []
    for row, x in zip(NOISE[:600], as_events(NOISE), strict=False):
        try:
            model.learn_one(x)
            accepted.append(row)
        except ValueError as error:
            assert "Raise buffer_size" in str(error)
        assert model._flush_pending().n_entries <= 60
    assert 60 < len(accepted) < 600
    before = model.to_bytes()
    large = fit_model(ExactODAVG(BOUNDS, min_points=3), NOISE)
    late = np.vstack([np.zeros((100, 2)), NOISE])
    for call, argument in (
        (model.learn_many, late),
        (model.score_learn_many, late),
        (model.merge, large),
    ):
        with pytest.raises(ValueError, match="buffer_size"):
            call(argument)
        assert model.to_bytes() == before
    assert_equals_batch(model, np.array(accepted))


def test_features_are_found_by_name():
    a, b = NOISE.T
    model = ExactODAVG(BOUNDS)
    model.learn_many(pd.DataFrame({"b": b, "host": "web", "a": a})[:500])
    model.learn_many(pl.DataFrame({"b": b, "a": a})[500:1000])
    model.learn_many(NOISE[1000:1500, ::-1], features=["b", "a"])
    model.merge(fit_model(ExactODAVG({"b": (-3, 3), "a": (-3, 3)}), NOISE[1500:, ::-1]))
    model.learn_one({"b": "3.5", "a": Decimal("0.25"), "host": "web"})
    model.learn_one({"a": True, "b": np.float32(2)})
    assert_equals_batch(model, np.vstack([NOISE, [0.25, 3.5], [1, 2]]))


def test_a_clone_with_attributes_applies_or_names_each_parameter():
    model = fit_model(ExactODAVG(BOUNDS), NOISE)
    clone = model.clone({"n_neighbors": 3, "similarity": 0.8}, include_attributes=True)
    assert clone.n_neighbors == 3
    assert_equals_batch(clone, NOISE)
    for params in {"n_bins": 5}, {"min_points": 5}, {"bounds": {"a": (0, 1), "b": (0, 1)}}:
        with pytest.raises(
            ValueError, match=f"cannot clone the learned state: {next(iter(params))}"
        ):
            model.clone(params, include_attributes=True)


def test_merging_itself_doubles_the_events():
    model = fit_model(ExactODAVG(BOUNDS), NOISE)
    assert_equals_batch(model.merge(model), np.vstack([NOISE, NOISE]))


@pytest.mark.parametrize("value", [None, np.nan, np.inf, "", "high", [1.0], np.ones(1)])
def test_a_bad_value_is_named_and_changes_nothing(value):
    model = fit_model(ExactODAVG(BOUNDS), NOISE[:7])
    before = model.to_bytes()
    for call in (model.learn_one, model.score_one):
        with pytest.raises(ValueError, match="row 7, column 'b'"):
            call({"a": 1.0, "b": value})
    with pytest.raises(ValueError, match="row 1, column 'b'"):
        model.learn_many([[0, 0], [1, value]])
    assert model.to_bytes() == before


def test_invalid_arguments_are_named_in_the_error():
    model = ExactODAVG(BOUNDS)
    assert model.outliers(3) == []
    for message, invalid_call in [
        ("column 'b' is missing", lambda: model.learn_one({"a": 1})),
        ("no column 'b'", lambda: model.learn_many(pd.DataFrame({"a": [1]}))),
        ("3 columns", lambda: model.learn_many(np.ones((2, 3)))),
        ("min_points", lambda: model.merge(ExactODAVG(BOUNDS, min_points=1))),
        ("bounds", lambda: model.merge(ExactODAVG({"a": (0, 1)}))),
        ("bounds", lambda: ExactODAVG(None)),
        ("bounds", lambda: ExactODAVG({})),
        ("bounds of column 'a'", lambda: ExactODAVG({"a": (1, 0)})),
        ("buffer_size", lambda: ExactODAVG(BOUNDS, buffer_size=0)),
        ("remerge_every", lambda: ExactODAVG(BOUNDS, remerge_every=0)),
        ("cannot save feature", lambda: ExactODAVG({(1, 2): (0, 1)}).to_bytes()),
    ]:
        with pytest.raises(ValueError, match=message):
            invalid_call()


@pytest.mark.parametrize(
    "check",
    [
        check
        for check in checks.yield_checks(ExactODAVG(BOUNDS))
        if check.__name__ not in ExactODAVG(BOUNDS)._unit_test_skips()
    ],
    ids=lambda check: check.__name__,
)
def test_river_check(check):
    if isinstance(check, functools.partial):  # river's own data would be downloaded
        check = functools.partial(check.func, dataset=list(datasets.Shuttle().take(1000)))
    bounds = {f"f{j}": (-50, 150) for j in (1, 7, 9)}
    check(ExactODAVG(bounds, min_points=20, remerge_every=50))


def test_a_version_1_checkpoint_loads():
    path = Path(__file__).parents[1] / "data" / "exact-v1.ckpt"
    model = ExactODAVG.load(path)
    X = (np.arange(240).reshape(120, 2) ** 2 % 61) / 10 - 3
    assert (model.bounds, model.n_learned, model.remerge_every) == (BOUNDS, 120, 50)
    assert_equals_batch(model, X)
    expected = naive.score_odavg_queries(X[:100], X, 3, 4, 0.8, 12, list(BOUNDS.values()))
    assert 0 < np.count_nonzero(expected) < len(X)
    assert_allclose(model.score_many(X), expected, rtol=1e-9)


def test_a_checkpoint_with_inconsistent_arrays_is_rejected():
    fields, arrays = unpack_checkpoint(
        fit_model(ExactODAVG(BOUNDS), NOISE).to_bytes(), "ExactODAVG"
    )
    changes = [{name: array[1:]} for name, array in arrays.items()]
    for change in [*changes, {"cells": arrays["cells"] + 9}, {"points": arrays["points"] * 0}]:
        with pytest.raises(ValueError, match="malformed"):
            ExactODAVG.from_bytes(pack_checkpoint("ExactODAVG", fields, arrays | change))
