import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, datasets
from sklearn.metrics import roc_auc_score

from odavg_stream import ODAVG, Baseline, WindowStatistics
from tests.monitor.streams import START, create_daily_wave

MODELS = {
    "alone": Baseline,
    "pipeline": lambda: Baseline(time="at") | ODAVG(),
    "windows": lambda: WindowStatistics(size=8),
    "windows-pipeline": lambda: WindowStatistics(size=8) | ODAVG(),
}


def make_events(days):
    loads = create_daily_wave(np.random.default_rng(0), days).tolist()
    return [{"at": START + 300 * i, "load": load} for i, load in enumerate(loads)]


def load_episode():
    """Return 500 rows of Shuttle as a time series, in which the anomalies are one episode.

    The table has no order. As it comes, half of all windows of eight rows hold an anomaly, and a
    window's descriptors do not depend on whether that is its last row, the one with the label.
    """
    rows = list(datasets.Shuttle().take(500))
    normal = [(x, y) for x, y in rows if not y]
    return normal[:300] + [(x, y) for x, y in rows if y] + normal[300:]


@pytest.mark.parametrize(
    ("make", "check"),
    [
        pytest.param(make, check, id=f"{name}-{check.__name__}")
        for name, make in MODELS.items()
        for check in checks.yield_checks(make())
        if check.__name__ not in make()._unit_test_skips()
    ],
)
@pytest.mark.slow
def test_river_check(make, check):
    if isinstance(check, functools.partial):  # river's own data would be downloaded
        dataset = [(x | {"at": START + 60 * i}, y) for i, (x, y) in enumerate(load_episode())]
        check = functools.partial(check.func, dataset=dataset)
    check(make())


def test_the_default_window_passes_rivers_ranking_check():
    checks.anomaly.check_roc_auc(WindowStatistics() | ODAVG(), load_episode())


@pytest.mark.parametrize("size", [2, 8])  # longer windows lag the labels of a 37-row episode
def test_short_windows_rank_an_episode_above_normal_rows(size):
    model, scores, labels = WindowStatistics(size) | ODAVG(), [], []
    for x, y in load_episode():
        scores.append(model.score_one(x))
        labels.append(y)
        model.learn_one(x)
    assert roc_auc_score(labels, scores) > 0.9


def test_a_fall_at_noon_scores_high_although_nights_are_as_low():
    timed, plain, rows = MODELS["pipeline"](), ODAVG(), make_events(15)
    *past, noon = rows[: 14 * 288 + 145]
    for x in past:
        timed.learn_one(x)
        plain.learn_one({"load": x["load"]})
    assert timed.score_one(noon) < 3 < 10 < timed.score_one(noon | {"load": 200})
    assert plain.score_one({"load": 200}) < 3


def test_transforming_and_pickling_change_no_later_result():
    plain, busy = Baseline(time="at"), Baseline(time="at")
    for i, x in enumerate(make_events(3)):
        busy.transform_one({"at": x["at"] + 86_400, "load": 1e9, "new": 1})
        if i % 100 == 0:
            busy = pickle.loads(pickle.dumps(busy))
        before = plain.transform_one(x)
        plain.learn_one(x)
        busy.learn_one(x)
        assert before == plain.transform_one(x) == busy.transform_one(x)
    assert before["load"] != 0


def test_only_numbers_are_replaced_and_the_time_is_taken_out():
    model, rest = Baseline(time="at"), {"verb": "GET", "status": 200, "note": None}
    for i in range(200):
        model.learn_one({"at": START + 60 * i, "load": 50, "sent_total": 600 * i + i % 2} | rest)
    result = model.transform_one({"at": START + 12_000, "load": 57, "sent_total": 120_000} | rest)
    assert result == {"load": pytest.approx(7), "sent_total": pytest.approx(0, abs=0.1)} | rest


def test_extreme_values_stay_finite_and_an_infinite_one_changes_nothing():
    model = Baseline() | ODAVG()
    for value in [1e308, -1e308, 1e-300, 0.0] * 30:
        assert np.isfinite(model.score_one({"a": value}))
        model.learn_one({"a": value})
    before = model.score_one({"a": 5.0})
    with pytest.raises(ValueError, match="'a' is infinite"):
        model.learn_one({"new": 1.0, "a": np.inf})
    assert model.score_one({"a": 5.0}) == before


def test_window_descriptors_follow_their_definitions():
    values, model = np.random.default_rng(0).normal(1e6, 1, 40), WindowStatistics(size=16)
    for value in values[:-1]:
        model.learn_one({"x": value})
    window = values[-16:]
    steps = np.diff(window)
    assert model.transform_one({"x": values[-1], "status": 200}) == pytest.approx(
        {
            "status": 200,
            "x_mean": window.mean(),
            "x_std": window.std(),
            "x_min": window.min(),
            "x_max": window.max(),
            "x_mean_step": abs(steps).mean(),
            "x_max_step": abs(steps).max(),
            "x_mean_curvature": abs(np.diff(steps)).mean(),
            "x_trend": window[8:].mean() - window[:8].mean(),
        },
        abs=1e-8,
        rel=0,
    )


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ["pipeline", "windows-pipeline"])
def test_mini_batches_give_the_results_of_single_events(name, make_frame):
    single, batched, rows = MODELS[name](), MODELS[name](), make_events(2)
    rows[100]["load"] = None
    for x in rows[:500]:
        single.learn_one(x)
    for start in range(0, 500, 125):
        batched.learn_many(make_frame(rows[start : start + 125]))
    frame = batched[0].transform_many(make_frame(rows[500:]))
    assert batched.score_one(rows[500]) == single.score_one(rows[500]) > 0
    for x, output in zip(rows[500:], pl.DataFrame(frame).to_dicts(), strict=True):
        assert single[0].transform_one(x) == output  # each as the next event, as river requires


def test_a_bad_size_is_named():
    with pytest.raises(ValueError, match="size"):
        WindowStatistics(size=1)
