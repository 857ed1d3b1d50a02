"""The contract of ODAVG: the same events give the same scores, through every interface."""

import functools
import itertools
import pickle
from copy import deepcopy
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import anomaly, checks, compose, datasets, preprocessing

from odavg_stream import ODAVG
from tests.stream.streams import as_events, generate_mixed_events, generate_noise, score_learn_each


def test_scores_are_zero_exactly_during_the_warm_up():
    model = ODAVG()
    assert model.score_one({"a": 1.0}) == 0.0
    assert (model.outliers(3), model.explain_one({"a": 1.0}), model.warm) == ([], [], False)
    scores = model.score_learn_many(generate_noise(100))
    assert not scores[:32].any()
    assert scores[32:].all()
    assert (model.warm, model.n_learned) == (True, 100)


def test_scoring_and_inspecting_change_nothing():
    events = generate_mixed_events(2500)
    plain, inspected = ODAVG(), ODAVG()
    for i, x in enumerate(events):
        plain.learn_one(x)
        if i % 100 == 99:
            anomaly = {"a": 50.0, "method": "trace", "unknown": 1}
            assert len({inspected.score_one(anomaly) for _ in range(50)}) == 1
            inspected.outliers(5), inspected.explain_one(anomaly), inspected.grid_view()
            inspected.score_many(pd.DataFrame([anomaly, x]))
        inspected.score_one(events[i - i % 2])
        inspected.learn_one(x)
    assert inspected.to_bytes() == plain.to_bytes()


@pytest.mark.parametrize("is_correlated", [False, True])
def test_scores_do_not_depend_on_the_chunk_size(is_correlated):
    X = generate_noise(3000).cumsum(axis=0) if is_correlated else generate_noise(3000)
    expected = ODAVG().score_learn_many(X)
    model = ODAVG()
    chunked = np.concatenate([model.score_learn_many(X[i : i + 7]) for i in range(0, len(X), 7)])
    np.testing.assert_array_equal(chunked, expected)
    np.testing.assert_array_equal(score_learn_each(ODAVG(), as_events(X)), expected)
    queries = generate_noise(5000, seed=1)
    expected = [model.score_one(x) for x in as_events(queries)]
    np.testing.assert_array_equal(model.score_many(queries), expected)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_a_dataframe_scores_as_its_rows(convert):
    events = generate_mixed_events(3000)
    frame, model = pd.DataFrame(events), ODAVG()
    scores = [model.score_learn_many(convert(frame[i : i + 700])) for i in range(0, 3000, 700)]
    np.testing.assert_array_equal(np.concatenate(scores), score_learn_each(ODAVG(), events))


def test_the_order_of_keys_and_columns_does_not_matter():
    X, rng = generate_noise(2000, 12), np.random.default_rng(0)
    names = [f"x{j}" for j in range(12)]
    events = [
        {name: x[name] for name in rng.permutation(names).tolist()} for x in as_events(X, names)
    ]
    expected = ODAVG().score_learn_many(X)
    np.testing.assert_array_equal(score_learn_each(ODAVG(), events), expected)
    np.testing.assert_array_equal(ODAVG().score_learn_many(X[:, ::-1], names[::-1]), expected)


def test_an_event_changed_after_scoring_is_learned_as_it_is_then():
    models = ODAVG(), ODAVG()
    for x in as_events(generate_noise(200)):
        models[0].score_one(x)
        x[0] += 1.0
        for model in models:
            model.learn_one(x)
    assert models[0].to_bytes() == models[1].to_bytes()


def test_paused_stretches_explains_rows_as_before_learning_them():
    X, model, single = generate_noise(400), ODAVG(), ODAVG()
    events = as_events(X)
    for start, scores in model.stretches(X):
        for x in events[start : start + len(scores)]:
            assert model.explain_one(x) == single.explain_one(x)
            single.learn_one(x)


def test_the_seed_decides_the_sampling():
    first, repeated, other = (
        ODAVG(seed=seed).score_learn_many(generate_noise(3000)) for seed in (1, 1, 2)
    )
    assert (first == repeated).all()
    assert (first != other).any()


def test_a_pickle_keeps_the_state_and_a_clone_does_not():
    events, model = generate_mixed_events(1500), ODAVG(seed=None, n_bins=7)
    score_learn_each(model, events[:1000])
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(
        score_learn_each(copy, events[1000:]), score_learn_each(model, events[1000:])
    )
    assert (model.clone().n_learned, model.clone().n_bins) == (0, 7)


@pytest.mark.parametrize("copy", [deepcopy, lambda model: model.clone(include_attributes=True)])
def test_a_copy_with_attributes_scores_as_the_original(copy):
    events, model = generate_mixed_events(2500), ODAVG()
    score_learn_each(model, events[:1000])
    scores = score_learn_each(copy(model), events[1000:])
    np.testing.assert_array_equal(scores, score_learn_each(model, events[1000:]))


@pytest.mark.parametrize(
    "params",
    [{"buffer_size": 64}, {"n_bins": 5}, {"remerge_every": 10}, {"categorical": ["a"]}],
    ids=str,
)
def test_a_clone_with_attributes_names_a_parameter_that_conflicts_with_the_state(params):
    model, (name,) = ODAVG(), params
    model.learn_many(generate_noise(1000), "abc")
    with pytest.raises(ValueError, match=f"cannot clone the learned state with {name}="):
        model.clone(params, include_attributes=True)
    assert ODAVG().clone(params, include_attributes=True).score_learn_many(generate_noise(99)).any()


@pytest.mark.parametrize(
    "params",
    [
        {"buffer_size": 512},
        {"remerge_every": 200},
        {"n_neighbors": 5},
        {"half_life": 100},
        {"seed": 1},
    ],
    ids=str,
)
def test_a_clone_with_attributes_applies_a_compatible_parameter(params):
    model, X = ODAVG(), generate_noise(3000)
    model.learn_many(X[:1000])
    clone = model.clone(params, include_attributes=True)
    assert clone.n_learned == 1000 and clone._get_params().items() >= params.items()
    assert (clone.score_learn_many(X[1000:]) != model.score_learn_many(X[1000:])).any()


def test_learning_while_stretches_is_paused_loses_nothing():
    model, X = ODAVG(), generate_noise(500)
    pauses = 0
    for _ in model.stretches(X):
        pauses += 1
        ODAVG.from_bytes(model.to_bytes()).learn_many(X[:40], range(3))
        model.learn_one({0: 0.0, f"new {pauses}": 1.0})
    assert model.n_learned == len(X) + pauses


@pytest.mark.parametrize(
    "step",
    [
        "MergePool.reduce_points",
        "Reference.load_entries",
        "CalibrationSamples.find_recurring_peak",
        "TopOutliers.rescore_batch",
    ],
)
def test_a_model_stays_usable_after_an_interrupted_remerge(step):
    model, X = ODAVG(), generate_noise(3000)
    model.learn_many(X[:1000])
    interrupt = mock.patch(f"odavg_stream.stream.model.{step}", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        model.learn_many(X[1000:])
    scores = score_learn_each(model, as_events(X[model.n_learned :]))
    assert model.n_learned == len(X) and np.median(scores) < 1.2
    assert ODAVG.from_bytes(model.to_bytes()).score_one({0: 12, 1: 0, 2: 0}) > 10


def test_works_in_a_pipeline_and_a_filter():
    model = compose.Select(0, 1) | preprocessing.StandardScaler() | ODAVG()
    quantile_filter = anomaly.QuantileFilter(ODAVG(), q=0.99)
    for x in as_events(generate_noise(3000)):
        model.learn_one(x)
        quantile_filter.learn_one(x)
    assert model.score_one({0: 9, 1: 0, 2: 0}) > 5 > 1.3 > model.score_one({0: 0, 1: 0, 2: 9})
    assert quantile_filter.classify(quantile_filter.score_one({0: 9, 1: 0, 2: 0}))
    assert not quantile_filter.classify(quantile_filter.score_one({0: 0, 1: 0, 2: 0}))


@pytest.mark.parametrize(
    "check", list(checks.yield_checks(ODAVG())), ids=lambda check: check.__name__
)
def test_river_check(check):
    if isinstance(check, functools.partial):  # river's own data would be downloaded
        check = functools.partial(check.func, dataset=list(datasets.Shuttle().take(2000)))
    check(ODAVG())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", 0),
        ("n_neighbors", 2.5),
        ("n_bins", 0),
        ("n_bins", 10**9),
        ("similarity", 1.5),
        ("similarity", float("nan")),
        ("min_points", -1),
        ("buffer_size", 1),
        ("buffer_size", 10**9),
        ("remerge_every", 0),
        ("half_life", 0),
        ("smoothing", 2),
        ("seed", "a"),
        ("categorical", 3),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        ODAVG(**{name: value})


@pytest.mark.slow
def test_any_settings_and_values_keep_scores_finite_and_the_buffer_bounded():
    rng = np.random.default_rng(0)
    options = {
        "n_neighbors": [1, 5, 1000],
        "n_bins": [1, 2, 50],
        "similarity": [0, 0.5, 1],
        "min_points": [0, 5, float("inf")],
        "buffer_size": [4, 7, 70],
        "remerge_every": [1, 5, 200],
        "half_life": [0.01, 30, float("inf")],
    }
    values = [
        [0, 1],
        [-0.0, 0.0, 5e-324],
        [-1.7e308, 1.7e308, 1],
        [1, 2, np.nan],
        generate_noise(99)[:, 0],
    ]
    for pool in itertools.islice(itertools.cycle(values), 100):
        settings = {name: choices[rng.integers(3)] for name, choices in options.items()}
        X, model = rng.choice(pool, size=(300, rng.integers(1, 4))), ODAVG(**settings)
        scores = model.score_learn_many(X[:200])
        copy = ODAVG.from_bytes(model.to_bytes())
        later = model.score_learn_many(X[200:])
        np.testing.assert_array_equal(copy.score_learn_many(X[200:]), later, str(settings))
        assert np.isfinite(scores).all() and np.isfinite(later).all() and later.min() > 0, settings
        assert 1 <= len(model.grid_view().mass) <= settings["buffer_size"]
