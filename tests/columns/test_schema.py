"""Events with missing values, new fields, text and invalid values."""

import datetime
import warnings
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from odavg_stream import ODAVG
from odavg_stream.columns.schema import MAX_FEATURES
from tests.stream.streams import as_events, generate_noise, score_learn_each

pytestmark = pytest.mark.slow


def train_model(events, **parameters):
    model = ODAVG(**parameters)
    return model, score_learn_each(model, events)


def add_field(values, n=6000):
    events = as_events(generate_noise(n), "abc")
    return [x | {"field": value} for x, value in zip(events, values, strict=False)]


@pytest.fixture
def model():
    model = ODAVG()
    model.learn_many(generate_noise(3000), "abc")
    return model


@pytest.mark.parametrize(
    "missing", [None, float("nan"), "", " ", "NA", "n/a", pd.NA, Decimal("NaN")]
)
def test_every_missing_marker_equals_an_absent_key(model, missing):
    assert model.score_one({"a": 8, "b": missing, "c": 0}) == model.score_one({"a": 8, "c": 0}) > 4
    assert model.score_one({"a": 0, "b": missing, "c": 0}) < 1.2
    assert model.score_one({"b": missing}) == model.score_one({}) == 1.0


def test_missing_values_do_not_degrade_scores():
    X = generate_noise(12_000, 5)
    incomplete = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    incomplete[10_000:] = X[10_000:]
    clean, scores = ODAVG().score_learn_many(X), ODAVG().score_learn_many(incomplete)
    assert np.quantile(scores[1000:10_000], 0.99) < 1.1 * np.quantile(clean[1000:10_000], 0.99)
    assert np.corrcoef(scores[10_000:], clean[10_000:])[0, 1] > 0.85  # two seeds agree to 0.9


@pytest.mark.parametrize("first", [5000, 5480, 5500, 5510, 5520])
@pytest.mark.parametrize("share", [1, 0.05])
def test_a_late_feature_causes_no_burst_of_high_scores(first, share):
    X = generate_noise(12_000, 3) * [1, 1, 50] + [0, 0, 1000]
    X[:first, 2] = X[np.random.default_rng(1).random(len(X)) > share, 2] = np.nan
    model = ODAVG()
    scores = model.score_learn_many(X)
    assert (scores[first:] > np.quantile(scores[1000:first], 0.999)).mean() < 0.003
    assert model.score_one({0: 0, 1: 0, 2: 1500}) > 4


@pytest.mark.parametrize("first", range(10_000, 11_600, 130))
def test_a_late_feature_is_scored_after_256_events(first):
    X, model = generate_noise(first + 256), ODAVG()
    X[:first, 2] = np.nan
    model.learn_many(X)
    assert model.score_one({0: 0, 1: 0, 2: 10}) > 4


def test_an_absent_feature_expires():
    X = generate_noise(4000)
    X[500:, 2] = np.nan
    model = ODAVG(half_life=200)
    model.learn_many(X)
    assert model.grid_view().features == [0, 1]


@pytest.mark.parametrize("kind", [str, " {} ".format, Decimal, np.float64, np.float32])
def test_numbers_of_any_type_score_alike(kind):
    events = as_events(generate_noise(600).round(1) * 10 // 1 / 4, "abc")
    written = [{name: kind(value) for name, value in x.items()} for x in events]
    np.testing.assert_array_equal(train_model(written)[1], train_model(events)[1])


@pytest.mark.parametrize("kind", [bool, np.bool_, lambda flag: str(bool(flag)), np.int8])
def test_booleans_are_numbers(kind):
    flags = (generate_noise(600)[:, 0] > 1).tolist()
    expected = train_model(add_field(map(float, flags)))[1]
    np.testing.assert_array_equal(train_model(add_field(map(kind, flags)))[1], expected)


@pytest.mark.parametrize("n_categories", [1, 3, 40])
def test_a_new_category_in_a_stable_field_is_anomalous(n_categories):
    picks = np.random.default_rng(0).integers(n_categories, size=6000)
    model, scores = train_model(add_field(f"c{pick}" for pick in picks))
    normal = {"a": 0.0, "b": 0.0, "c": 0.0, "field": "c0"}
    assert model.score_one(normal) < 1.2
    assert model.score_one(normal | {"field": "new"}) > np.quantile(scores[1000:], 0.999)


def test_a_rare_category_scores_between_a_frequent_and_a_new_one():
    model, _ = train_model(add_field("rare" if i % 200 == 50 else "usual" for i in range(6000)))
    scores = [model.score_one({"a": 0, "field": name}) for name in ("usual", "rare", "new")]
    assert 2 * scores[0] < scores[1] < scores[2]


def test_a_value_that_is_normal_only_in_another_category_is_anomalous():
    levels = {"web": 0.0, "db": 20.0}
    rows = zip(["web", "db"] * 2000, generate_noise(4000, 1)[:, 0].tolist(), strict=True)
    model, scores = train_model({"host": host, "load": levels[host] + z} for host, z in rows)
    assert model.score_one({"host": "web", "load": 20.0}) > scores[1000:].max()


def test_unique_ids_increase_neither_memory_nor_scores():
    frame, model, sizes = pd.DataFrame(generate_noise(43_008), columns=list("abc")), ODAVG(), []
    clean = ODAVG().score_learn_many(frame)
    frame["id"] = [f"request-{i}" for i in range(len(frame))]
    for start in range(0, len(frame), 10_752):  # equal numbers of pending events each time
        scores = score_learn_each(model, frame[start : start + 10_752].to_dict("records"))
        sizes.append(model._raw_memory_usage)
    assert max(sizes) < 1.2 * sizes[0]
    assert np.quantile(scores, 0.99) < 1.1 * np.quantile(clean[-10_752:], 0.99)
    assert model.score_one({"a": 7, "b": 0, "c": 0, "id": "another"}) > scores.max()


def test_declared_codes_are_categories_however_written():
    model, _ = train_model(add_field([80, 443, 8080] * 2000), categorical=["field"])
    scores = [model.score_one({"a": 0, "field": port}) for port in (80, 80.0, "80", 81)]
    assert scores[0] == scores[1] == scores[2] < 1.2 < 4 < scores[3]


@pytest.mark.parametrize(
    "invalid",
    [float("inf"), "-inf", 10**400, "high", [1.0], {"x": 1}, datetime.date(2020, 1, 1), 1j, b"1"],
    ids=lambda invalid: type(invalid).__name__,
)
def test_a_rejected_value_is_reported_and_leaves_the_model_unchanged(model, invalid):
    before = model.to_bytes()
    for x in {"a": 0.0, "b": invalid, "c": 0.0}, {"new": "text", "b": invalid}:
        for call in model.learn_one, model.score_one, model.explain_one:
            with pytest.raises(ValueError, match="feature 'b'"):
                call(x)
    rows = np.zeros((2000, 3), object)
    rows[1500, 1] = invalid
    for call in model.learn_many, model.score_many, model.score_learn_many:
        with pytest.raises(ValueError, match="row 1500: feature 'b'"):
            call(rows, ["new", "b", "c"])
    assert model.to_bytes() == before


def test_a_column_of_dates_is_rejected():
    with pytest.raises(ValueError, match="row 0: feature 'when'"):
        ODAVG().learn_many(pd.DataFrame({"when": pd.date_range("2020", periods=3), "a": 1.0}))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2, 3], [1, 2]], "ragged: row 1"),
        ([], "empty"),
        ([1, 2, 3], "2-D"),
        (np.zeros((4, 0)), "columns"),
        (np.zeros((4, 2)), "2 unnamed columns"),
        (np.zeros((4, 4)), "4 unnamed columns"),
        (np.array([[0, 0, 0], [0, 0, np.inf]]), "row 1: feature 2 is infinite"),
    ],
)
def test_a_table_of_the_wrong_shape_is_rejected(X, message):
    model = ODAVG()
    model.learn_many(generate_noise(50))
    with pytest.raises(ValueError, match=message):
        model.learn_many(X)
    assert model.n_learned == 50


def test_unnamed_columns_are_not_matched_to_named_features(model):
    with pytest.raises(ValueError, match="name the columns"):
        model.score_many(generate_noise(5))


def test_a_default_dict_is_not_filled_in(model):
    x = defaultdict(float, a=1.0, b=1.0, other=1.0)
    model.score_one(x), model.learn_one(x)
    assert "c" not in x


def test_too_many_features_are_rejected(model):
    with pytest.raises(ValueError, match="limit of 10,000 features"):
        model.learn_one(dict.fromkeys(range(MAX_FEATURES), 1.0))
    assert model.n_learned == 3000


@pytest.mark.parametrize("word", ["timeout", "-", "?", "none"])
@pytest.mark.parametrize("n_words", [1, 100])
def test_a_number_whose_first_values_are_words_is_a_number(word, n_words):
    latency = (120 + 5 * generate_noise(3000, seed=1)[:, 0]).tolist()
    latency[:n_words], latency[2000] = [word] * n_words, word
    events = add_field(latency, 3000)
    model, scores = train_model(events)
    assert model.score_one(events[-1] | {"field": 4000}) > 10 * scores[1000:].max()
    assert model.explain_one(events[-1] | {"field": 4000})[0].expected == pytest.approx(120, abs=9)
    np.testing.assert_array_equal(ODAVG().score_learn_many(pd.DataFrame(events)), scores)
    assert ODAVG.from_bytes(model.to_bytes()).score_one(events[2000]) == model.score_one(
        events[2000]
    )


def test_a_category_with_some_numbers_among_its_values_stays_one():
    model, _ = train_model(add_field(f"{i % 20}" if i % 2 else "basic" for i in range(3000)))
    assert model.grid_view().features == ["a", "b", "c"]


def test_scoring_only_unknown_features_warns_and_names_them(model):
    with pytest.warns(UserWarning, match=r"\['A', 'B'\].*\['a', 'b', 'c'\]"):
        model.score_one({"A": 1, "B": 2, "c": None})
    with pytest.warns(UserWarning, match=r"\['A', 'B', 'C'\]"):
        model.score_many(generate_noise(5), "ABC")
    with warnings.catch_warnings(action="error"):
        model.score_one({"A": 1, "c": 0})
        ODAVG().score_one({"A": 1})
