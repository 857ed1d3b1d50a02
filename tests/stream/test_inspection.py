import numpy as np
import pytest

from odavg_stream import ODAVG
from tests.stream.streams import as_events, generate_mixed_events, generate_noise, score_learn_each


def test_the_top_outliers_are_retained_in_a_long_stream():
    X, injected = generate_noise(100_000), [5, 700, 30_000, 60_000, 99_999]
    X[injected, 1] = [50, -40, 30, -20, 10]
    model = ODAVG()
    model.learn_many(X)
    outliers = model.outliers(5)
    assert [outlier.index for outlier in outliers] == injected
    assert [outlier.x for outlier in outliers] == as_events(X[injected])
    assert [outlier.score for outlier in outliers] == model.score_many(X[injected]).tolist()


def test_outliers_show_events_as_they_were_given():
    events, model = generate_mixed_events(4000), ODAVG()
    score_learn_each(model, events)
    outliers = model.outliers(10_000)
    assert len({outlier.index for outlier in outliers}) == len(outliers) > 128
    assert all(outlier.x == events[outlier.index] for outlier in outliers)
    with pytest.raises(ValueError, match="n must be"):
        model.outliers(-1)


def test_dense_cells_keep_their_mass_and_sparse_ones_their_events():
    X, model = generate_noise(20_000, 2), ODAVG(half_life=float("inf"))
    model.learn_many(X)
    view = model.grid_view()
    events = set(map(tuple, X.tolist()))
    assert all(tuple(point) in events for point in view.points[~view.dense].tolist())
    assert np.mean([tuple(point) in events for point in view.points[view.dense].tolist()]) < 0.7
    assert view.mass[view.dense].sum() > 0.9 * view.mass.sum() > 0.7 * len(X)
    for edges in view.edges:
        assert 3 < len(edges) < 11 and edges[0] < -2 and edges[-1] > 2


def test_a_jump_is_named_with_the_value_expected():
    model = ODAVG()
    model.learn_many(generate_noise(5000) + 10, "abc")
    reasons = model.explain_one({"a": 10, "b": 1000, "c": 10})
    assert (reasons[0].feature, reasons[0].value) == ("b", 1000)
    assert reasons[0].share > 0.99
    assert reasons[0].expected == pytest.approx(10, abs=0.7)
    assert sum(reason.share for reason in reasons) == pytest.approx(1)


def test_the_expected_value_follows_the_other_features():
    load = np.random.default_rng(0).uniform(0, 100, 5000)
    model = ODAVG()
    model.learn_many(np.column_stack([load, 2 * load, 3 * load]) + generate_noise(5000))
    reason = model.explain_one({0: 20, 1: 40, 2: 280})[0]
    assert (reason.feature, reason.expected) == (2, pytest.approx(60, abs=8))


def test_the_shifted_feature_comes_first_in_any_units():
    units, model = np.logspace(-6, 6, 10), ODAVG()
    model.learn_many(generate_noise(10_000, 10) * units)
    shifted = generate_noise(500, 10, seed=1)
    shifted[np.arange(500), np.arange(500) % 10] += 6
    named = [model.explain_one(x)[0].feature for x in as_events(shifted * units)]
    assert np.mean(named == np.arange(500) % 10) >= 0.95


def test_a_category_is_explained_by_label_and_a_missing_value_is_omitted():
    model = ODAVG()
    score_learn_each(model, (x | {"status": "ok"} for x in as_events(generate_noise(2000), "abc")))
    reasons = model.explain_one({"a": 0, "b": None, "status": "failed", "unknown": 5})
    assert [reason.feature for reason in reasons] == ["status", "a"]
    assert (reasons[0].value, reasons[0].expected) == ("failed", "ok")
