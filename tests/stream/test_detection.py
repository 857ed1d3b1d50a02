"""What the detector finds, on inputs that break other detectors."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score, roc_auc_score

from odavg_stream import ODAVG
from tests.stream.streams import generate_noise


@pytest.mark.parametrize("d", [1, 3, 10, 50])
def test_normal_is_about_one_and_the_score_keeps_rising_with_distance(d):
    model = ODAVG()
    scores = model.score_learn_many(generate_noise(10_000, d))
    assert 0.95 < np.median(scores[1000:]) < 1.15
    queries = np.zeros((9, d))
    queries[:, 0] = [0, 10, 30, 100, 1e3, 1e6, 1e9, 1e15, 1e25]
    assert (np.diff(model.score_many(queries)) > 0).all()


def test_a_change_of_a_constant_stream_scores_high():
    X = np.full((10_001, 2), 10.0)
    X[-1, 0] += 990
    scores = ODAVG().score_learn_many(X)
    np.testing.assert_allclose(scores[32:-1], 1.0, rtol=1e-6)
    assert 100 < scores[-1] < np.inf


def test_a_change_of_one_constant_feature_scores_high():
    X = np.column_stack([generate_noise(5000), np.zeros(5000)])
    X[-1, -1] = 1e-6
    assert ODAVG().score_learn_many(X)[100:].argmax() == 4899


@pytest.mark.parametrize("seed", range(3))
def test_a_lasting_change_scores_high_and_then_becomes_normal(seed):
    X = generate_noise(32_000, seed=seed)
    X[20_000:, 0] += 12
    scores = ODAVG().score_learn_many(X)
    before = np.quantile(scores[1000:20_000], 0.999)
    assert scores[20_000:21_000].min() > before
    assert np.median(scores[29_000:30_000]) < 1.15
    assert (scores[29_000:] > before).mean() < 0.003


@pytest.mark.parametrize("at", [0, 20, 40, 3000])
def test_one_huge_value_does_not_mask_later_faults(at):
    X, y = generate_noise(12_000), np.zeros(12_000, bool)
    X[at, 0] = 1e9
    y[3200::200] = True
    X[y, 0] = 7
    assert roc_auc_score(y[3100:], ODAVG().score_learn_many(X)[3100:]) >= 0.99


def test_a_huge_episode_is_forgotten():
    X, y = generate_noise(90_000), np.zeros(90_000, bool)
    X[5000:20_000, 0] *= 1e9
    y[85_000::200] = True
    X[y, 0] = 7
    assert roc_auc_score(y[85_000:], ODAVG().score_learn_many(X)[85_000:]) >= 0.99


def test_units_and_offsets_do_not_matter():
    X = generate_noise(6000)
    plain = ODAVG().score_learn_many(X)
    scaled = ODAVG().score_learn_many(X * [1e-6, 1e6, 1] + [0, -3e6, 1000])
    assert spearmanr(plain, scaled).statistic > 0.9999


@pytest.mark.parametrize("seed", range(3))
def test_outliers_beside_a_tight_cluster_outrank_a_diffuse_cluster(seed):
    rng, n = np.random.default_rng(seed), 20_000
    X = np.where(rng.random((n, 1)) < 0.5, rng.normal(0, 0.1, (n, 2)), rng.normal(10, 2, (n, 2)))
    y = rng.random(n) < 0.005
    angles = rng.uniform(0, 2 * np.pi, y.sum())
    X[y] = 0.8 * np.column_stack([np.cos(angles), np.sin(angles)])
    scores = ODAVG().score_learn_many(X)
    assert roc_auc_score(y[1000:], scores[1000:]) >= 0.99
    assert average_precision_score(y[1000:], scores[1000:]) >= 0.8


def test_a_spike_in_one_of_fifty_features_is_found():
    X, y = generate_noise(8000, 50), np.arange(8000) % 300 == 299
    X[y, np.arange(y.sum())] = 8
    assert average_precision_score(y[1000:], ODAVG().score_learn_many(X)[1000:]) > 0.9


def test_spikes_count_less_in_a_feature_that_often_has_them():
    X, model = generate_noise(10_000), ODAVG()
    X[::100, 0] *= 50
    model.learn_many(X)
    assert model.score_one({0: 50, 1: 0, 2: 0}) < model.score_one({0: 0, 1: 10, 2: 0})


def test_a_fault_that_repeats_a_few_times_stays_anomalous():
    X, faults = generate_noise(3000), [1000, 1500, 2000]
    X[faults, 0] = 100
    assert ODAVG().score_learn_many(X)[faults].min() > 50


@pytest.mark.parametrize("mean", [0.2, 3, 20])
@pytest.mark.parametrize("d", [1, 3, 10])
def test_poisson_counts_score_low_and_a_spike_scores_high(mean, d):
    X = np.random.default_rng(0).poisson(mean, (20_000, d))
    X[-1, 0] = mean + 20 * mean**0.5
    scores = ODAVG().score_learn_many(X)[10_000:]
    assert np.median(scores) < 1.5 and np.quantile(scores, 0.99) < 10
    assert scores[-1] > np.quantile(scores, 0.999)


def test_a_small_diffuse_cluster_scores_as_normal():
    diffuse = np.random.default_rng(1).random(40_000) < 0.15
    X = np.where(
        diffuse[:, None], 10 + 2 * generate_noise(40_000, 2), 0.1 * generate_noise(40_000, 2)
    )
    scores = ODAVG().score_learn_many(X)
    assert np.median(scores[30_000:][diffuse[30_000:]]) < 2.5


def test_a_broken_correlation_is_found_although_each_value_is_normal():
    X = np.random.default_rng(0).random((6000, 1)) + 0.01 * generate_noise(6000, 2)
    X[4000] = 0.2, 0.8
    model = ODAVG()
    assert model.score_learn_many(X).argmax() == 4000 == model.outliers(1)[0].index


def test_smoothing_acts_only_on_correlated_events():
    independent = generate_noise(6000)
    independent[1000::500, 0] = 20
    correlated = lfilter([1], [1, -0.98], generate_noise(6000), axis=0)
    for X, differs in (independent, False), (correlated, True):
        smooth, raw = (ODAVG(smoothing=s).score_learn_many(X)[1000:] for s in (1, 0))
        assert (smooth != raw).any() == differs
        assert np.abs(smooth - raw).max() <= 2
