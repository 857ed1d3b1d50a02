"""Normal events score near 1 and severe faults score high, on known and generated streams."""

import numpy as np
import pytest

from odavg_stream import ODAVG
from tests.stream.streams import generate_noise, generate_stream

pytestmark = pytest.mark.slow


def score_stream(X):
    return ODAVG().score_learn_many(X)


def load_nab(shared_data, name):
    with np.load(shared_data / "incidents" / "nab" / f"{name}.npz") as arrays:
        return arrays["X"]


def test_a_rare_flag_neither_diverges_nor_masks_a_fault():
    X = generate_noise(200_001) * [2, 8, 0] + [30, 120, 0]
    X[:, 2] = np.random.default_rng(1).random(len(X)) < 0.001
    X[-1] = 30, 400, 0
    scores = score_stream(X)
    assert scores[-1] > scores[:-1].max()
    assert scores[150_000:-1].max() < 2 * scores[:50_000].max()


@pytest.mark.parametrize("start", range(0, 1440, 120))
def test_a_daily_step_is_normal_from_the_fourth_day(start):
    high = (np.arange(30 * 1440) + start) % 1440 >= 960
    X = generate_noise(len(high), seed=start) + 10 * high[:, None]
    assert (score_stream(X).reshape(30, 1440)[3:] > 3).mean(axis=1).max() < 0.01


def test_a_step_that_begins_late_is_normal_from_its_fourth_day():
    X = generate_noise(40_000)
    X[20_000:][np.arange(20_000) % 1440 < 480] += 10
    scores = score_stream(X)
    assert scores[20_000:20_480].min() > 3
    assert (scores[20_000 + 3 * 1440 :] > 3).mean() < 0.01


@pytest.mark.parametrize("start", [0, 300, 1000])
def test_a_short_nightly_job_is_normal_after_four_nights(start):
    X = generate_noise(14_400, 2)
    job = (np.arange(len(X)) + start) % 1440 < 20
    X[job, 0] += 30
    assert (score_stream(X)[4 * 1440 :] > 3).mean() < 0.01


def test_a_clean_daily_shape_is_normal_wherever_it_starts(shared_data):
    X = load_nab(shared_data, "art_daily_small_noise")
    for start in range(0, 288, 6):
        assert (score_stream(X[start:])[3 * 288 :] > 3).mean() < 0.01, start


def test_a_collapse_outranks_all_earlier_noise(shared_data):
    X = load_nab(shared_data, "grok_asg_anomaly")
    scores, collapse = score_stream(X), (X[:, 0] < 5).argmax()
    assert scores[collapse] > scores[500:collapse][X[500:collapse, 0] > 30].max()


@pytest.mark.parametrize("at", [0, 5, 25, 40, 300, 1000, 3000])
@pytest.mark.parametrize("d", [1, 3])
def test_a_spike_does_not_hide_the_next_fault(at, d):
    X = 100 + 5 * generate_noise(at + 1530, d, seed=at)
    X[-15:, 0] += 40
    baseline = score_stream(X)[-15:]
    X[at : at + 15, 0] *= 100
    assert (score_stream(X)[-15:] > baseline / 2).all()


@pytest.mark.parametrize("length", [200, 1000, 2000])
@pytest.mark.parametrize("d", [1, 3])
def test_a_long_extreme_episode_does_not_hide_the_next_fault(length, d):
    X = 100 + 5 * generate_noise(20_000 + length + 1500, d)
    X[-15:, 0] += 40
    baseline = score_stream(X)[-15:]
    X[20_000 : 20_000 + length, 0] *= 100
    assert np.median(score_stream(X)[-15:] / baseline) > 0.5


@pytest.mark.parametrize(("d", "shape"), [(10, np.exp), (100, np.asarray)])
def test_the_score_of_a_changed_constant_grows_with_the_change(d, shape):
    X, model = shape(generate_noise(6000, d)), ODAVG()
    X[:, 0] = 0
    clean = model.score_learn_many(X)
    queries = X[[-1] * 5]
    queries[:, 0] = [0, 1e-3, 1, 1e3, 1e9]
    scores = model.score_many(queries)
    assert (np.diff(scores) > 0).all() and scores[-1] > clean.max()


@pytest.mark.parametrize("seed", range(120))
def test_after_four_cycles_under_one_percent_of_clean_events_pass_three(seed):
    X, period = generate_stream(seed)
    scores = score_stream(X)[4 * period :]
    assert (scores > 3).mean() < 0.01
    assert 0.8 < np.median(scores) < 1.5


@pytest.mark.parametrize("seed", range(4))
def test_scores_do_not_drift_over_a_million_events(seed):
    scores = score_stream(generate_stream(seed, 1_000_000)[0])
    early, late = (
        np.quantile(scores[i : i + 200_000], [0.5, 0.99, 0.9999]) for i in (20_000, 800_000)
    )
    assert late[:2] == pytest.approx(early[:2], rel=0.1)
    assert 0.5 < late[2] / early[2] < 2


@pytest.mark.parametrize("seed", range(60))
def test_going_farther_beyond_the_range_never_lowers_a_score(seed):
    X, model, rng = generate_stream(seed)[0], ODAVG(), np.random.default_rng(seed)
    X = X[: rng.integers(40, len(X))]
    model.learn_many(X)
    steps = np.geomspace(1e-6, 1e40, 400)
    for j in range(X.shape[1]):
        for values in X[:, j].max() + steps, X[:, j].min() - steps:
            queries = X[[rng.integers(len(X))] * len(steps)]
            queries[:, j] = values
            scores = model.score_many(queries)
            assert (np.diff(scores) >= 0).all() and scores[-1] > 100


@pytest.mark.parametrize("seed", range(60))
def test_one_extreme_episode_leaves_a_later_fault_half_its_score(seed):
    (X, period), rng = generate_stream(seed), np.random.default_rng(seed)
    X = np.column_stack([100 + 5 * rng.normal(size=len(X)), X])
    length, fault = rng.choice([1, 15, 60]), rng.integers(4 * period + 1600, len(X))
    at, column = rng.integers(fault - 1500 - length), rng.choice([0, rng.integers(X.shape[1])])
    X = X[:fault]
    X[-15:, 0] += 100
    baseline = np.median(score_stream(X)[-15:])
    X[at : at + length, column] = (X[at : at + length, column] + 1) * rng.choice([100, -1e4, 1e12])
    assert np.median(score_stream(X)[-15:]) > baseline / 2
