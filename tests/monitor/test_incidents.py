"""Alerts, reasons and incidents, as a user of `Monitor` sees them."""

import json
import math

import numpy as np
import pytest
from scipy.signal import lfilter

from odavg_stream import Monitor
from odavg_stream.monitor import summarise
from odavg_stream.stream.results import Reason
from tests.monitor.streams import (
    FEATURES,
    create_noise,
    list_pages,
    observe_in_bulk,
    observe_timed,
    to_event,
)

CLEAN = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "counts": lambda rng, shape: rng.poisson(2, shape).astype(float),
}


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.slow
def test_clean_events_alert_at_no_more_than_twice_the_rate_and_more_at_a_higher_one(kind, width):
    X = CLEAN[kind](np.random.default_rng(0), (100_000, width))
    rates = 1e-4, 3e-4, 1e-3, 0.1
    shares = {rate: observe_timed(X, false_alarm_rate=rate).alerts.mean() for rate in rates}
    assert all(share <= 2 * rate for rate, share in shares.items())
    assert shares[1e-4] <= shares[1e-3] < shares[0.1]


RESTLESS = {
    "bursty": lambda rng, n: (
        rng.normal(size=n) * np.exp(lfilter([0.14], [1, -0.98], rng.normal(size=n)))
    ),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n),
    "random walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "steady growth": lambda rng, n: rng.normal(size=n) + np.arange(n) / 50,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RESTLESS)
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("seed", [0, 1, 4])
def test_restless_data_alerts_at_no_more_than_twice_the_rate(kind, width, seed):
    rng = np.random.default_rng(seed)
    result = observe_timed(np.column_stack([RESTLESS[kind](rng, 500_000) for _ in range(width)]))
    assert len(list_pages(result)) <= 4e-4 * 500_000
    assert result.alerts.mean() <= 2e-4


@pytest.mark.parametrize("step", [300, 3600])
@pytest.mark.slow
def test_sparse_noise_pages_at_most_once_in_10_000_rows(step):
    runs = [
        observe_timed(np.random.default_rng(seed).normal(100, 5, 2000), step) for seed in range(50)
    ]
    assert sum(len(list_pages(result)) for result in runs) <= 10


def test_a_higher_rate_does_not_page_for_a_habit_that_is_more_frequent_still():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000) + (rng.random(50_000) < 0.005) * rng.uniform(30, 50, 50_000)
    assert observe_timed(x, false_alarm_rate=1e-3).alerts[5000:].mean() < 3e-4


@pytest.mark.parametrize("kind", RESTLESS)
@pytest.mark.slow
def test_clean_but_restless_data_pages_at_most_once_in_10_000_rows(kind):
    runs = [observe_timed(RESTLESS[kind](np.random.default_rng(seed), 50_000)) for seed in range(6)]
    page_count = sum(len(list_pages(result)) for result in runs)
    if 30 < page_count <= 75 and kind == "heavy-tailed":
        pytest.xfail(f"a known limit (docs/pages.md): {page_count} pages in 300,000 rows")
    assert page_count <= 30


@pytest.mark.slow
def test_young_random_walks_seldom_page():
    walks = (np.random.default_rng(seed).normal(size=(1000, 10)).cumsum(0) for seed in range(50))
    assert sum(len(list_pages(observe_timed(X))) for X in walks) <= 5


@pytest.mark.slow
def test_young_random_walks_alert_at_no_more_than_twice_the_rate():
    walks = (np.random.default_rng(seed).normal(size=3000).cumsum() for seed in range(100))
    assert np.mean([observe_timed(x).alerts.mean() for x in walks]) <= 2e-4


def test_identical_events_never_alert_and_a_different_one_does():
    monitor = Monitor()
    assert not observe_in_bulk(monitor, np.full((10_000, 3), 10.0)).alerts.any()
    assert monitor.observe({"a": 10, "b": 1000, "c": 10}).alert


@pytest.mark.parametrize("settings", [{}, {"threshold": 1.5}])
def test_nothing_alerts_during_warm_up_and_the_state_says_so(settings):
    monitor = Monitor(**settings)
    assert monitor.status() == ("warming up", 0, math.inf)
    for row in create_noise(5) * [[1], [1], [1], [1e3], [1e6]]:
        verdict = monitor.observe(to_event(row))
        assert (verdict.alert, verdict.state, verdict.threshold) == (False, "warming up", math.inf)
    observe_in_bulk(monitor, create_noise(500))
    assert monitor.status().state != "warming up"
    assert monitor.status().events == 505
    assert monitor.status("another key").state == "warming up"


def test_a_fixed_threshold_is_used_as_given():
    result = observe_in_bulk(Monitor(threshold=1.3), create_noise(3000))
    assert set(result.thresholds) == {math.inf, 1.3}
    assert result.alerts.any()
    assert np.array_equal(result.alerts, result.scores > 1.3)


def test_the_reason_names_the_feature_that_jumped_and_what_was_expected():
    monitor = Monitor()
    observe_in_bulk(monitor, create_noise(3000) + 10)
    verdict = monitor.observe({"a": 10.2, "b": 1000, "c": 9.9})
    feature, share, value, expected = verdict.reasons[0]
    assert (verdict.alert, feature, value) == (True, "b", 1000)
    assert share > 0.9
    assert expected == pytest.approx(10, abs=2.5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shift", [8, 12, 1000])
@pytest.mark.slow
def test_an_incident_of_2000_events_opens_once_and_closes_once(shift, seed):
    X = create_noise(24_000, seed)
    X[20_000:22_000, 1] += shift
    result = observe_in_bulk(Monitor(), X)
    opened, closed = result.incidents
    assert (opened.event, closed.event, opened.id) == ("open", "close", closed.id)
    assert 20_000 <= opened.row < 20_005
    assert opened.reasons[0].feature == "b"


@pytest.mark.parametrize("direction", [None, "up"])
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_scores_stay_finite_through_stretches_of_any_size(seed, direction):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1e-300, 1e-20, 1, 1e20, 1e300, -1e300], (2, 12, 3))
    levels, spreads = np.repeat(sizes, rng.choice([1, 40, 1500], 12), axis=1)
    result = observe_timed(levels + spreads * rng.normal(size=levels.shape), direction=direction)
    assert not result.errors and np.isfinite(result.scores).all()


def test_a_fault_that_ends_is_recovered():
    X = create_noise(4000)
    X[3000:3100, 0] += 20
    opened, closed = observe_in_bulk(Monitor(), X).incidents
    assert (opened.row, opened.outcome, opened.alerts) == (3000, None, 1)
    assert (closed.outcome, closed.alerts) == ("recovered", 100)
    assert 3114 <= closed.row < 3120
    assert observe_in_bulk(Monitor(close_after=15), X).incidents[1].row == 3114
    assert closed.peak > closed.threshold > closed.score


@pytest.mark.parametrize("change", [lambda x: x + 12, lambda x: x * 20], ids=["level", "spread"])
def test_a_change_that_stays_closes_as_the_new_normal(change):
    X = create_noise(50_000)
    X[20_000:, 1] = change(X[20_000:, 1])
    result = observe_in_bulk(Monitor(), X)
    assert [(r.event, r.outcome) for r in result.incidents] == [
        ("open", None),
        ("close", "new_normal"),
    ]
    assert result.alerts[40_000:].mean() < 1e-3


def test_a_lone_spike_pages_unless_several_alerts_are_asked_for():
    X = create_noise(10_000)
    X[5000::1000, 2] += 25
    assert [record.row for record in list_pages(observe_in_bulk(Monitor(), X))] == [
        *range(5000, 10_000, 1000)
    ]
    result = observe_in_bulk(Monitor(open_after=3), X)
    assert result.alerts[5000::1000].all()
    assert not result.incidents


def test_spikes_far_more_frequent_than_the_rate_become_normal():
    X = create_noise(60_000)
    X[5000::200, 2] += 15
    alerts = observe_in_bulk(Monitor(), X).alerts[5000::200]
    assert alerts[:5].all()
    assert alerts[-100:].mean() < 0.2


def test_the_options_set_what_opens_and_what_closes():
    X = create_noise(3000)
    X[[2000, 2500, 2502], [0, 1, 2]] = 1000
    records = observe_in_bulk(Monitor(threshold=10, open_after=1, close_after=7), X).incidents
    assert [record.row for record in records] == [2000, 2007, 2500, 2509]
    assert records[0].id != records[2].id
    records = observe_in_bulk(Monitor(threshold=10, open_after=2, close_after=1), X).incidents
    assert [record.row for record in records] == [2502, 2503]


def test_history_trains_but_raises_nothing():
    X = create_noise(5000)
    X[3000:3050, 0] += 30
    taught, by_row, watched = Monitor(), Monitor(), Monitor()
    assert taught.learn_many(X, features=FEATURES) == {}
    for row in X:
        by_row.learn_one(to_event(row))
    assert len(observe_in_bulk(watched, X).incidents) == 2
    assert taught.status() == by_row.status() == watched.status()
    (opened,) = observe_in_bulk(taught, create_noise(5, 1) - 50).incidents
    assert opened.row == 0


@pytest.mark.parametrize(("goes_on", "events"), [(0, []), (10, ["open", "close"])])
def test_a_fault_at_the_end_of_history_is_reported_only_if_it_goes_on(goes_on, events):
    X = create_noise(3500)
    X[2980 : 3000 + goes_on, 0] += 30
    monitor = Monitor()
    monitor.learn_many(X[:3000], features=FEATURES)
    assert monitor.status().state == "normal"
    assert [record.event for record in observe_in_bulk(monitor, X[3000:]).incidents] == events


def test_history_leaves_an_open_incident_for_live_events_to_close():
    monitor = Monitor()
    observe_in_bulk(monitor, create_noise(3000))
    (opened,) = observe_in_bulk(monitor, create_noise(5) + 40).incidents
    monitor.learn_many(create_noise(500, 1), features=FEATURES)
    (closed,) = observe_in_bulk(monitor, create_noise(100, 2)).incidents
    assert (closed.event, closed.id) == ("close", opened.id)


def test_a_record_is_one_line_of_json():
    monitor = Monitor(open_after=1)
    key = 'web "1"\n'
    observe_in_bulk(monitor, create_noise(1000), [key] * 1000)
    verdict = monitor.observe({"a": 0, "b": 99, "c": 0}, key, np.datetime64("2026-03-01T12:00:00"))
    line = verdict.incident.to_json()
    record = json.loads(line)
    assert b"\n" not in line
    assert record == verdict.incident.to_dict()
    assert (record["event"], record["key"], record["row"]) == ("open", key, 1000)
    assert (record["time"], record["score"]) == ("2026-03-01T12:00:00", verdict.score)
    assert list(record["reasons"][0]) == ["feature", "share", "value", "expected", "statistic"]
    assert verdict.state == "incident"


def test_a_summary_tells_close_numbers_apart_and_shows_categories():
    assert summarise([Reason("t", 1.0, 1000003.0, 1000001.0)]) == "t=1000003 (expected 1000001)"
    both = [Reason("verb", 0.6, "PUT", "GET"), Reason("new", 0.4, 2.0, None)]
    assert summarise(both) == "verb=PUT (expected GET); new=2"
    assert summarise([]) == ""


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"false_alarm_rate": 0}, "false_alarm_rate"),
        ({"false_alarm_rate": 1.0}, "false_alarm_rate"),
        ({"threshold": math.nan}, "threshold"),
        ({"threshold": 2, "false_alarm_rate": 0.01}, "not both"),
        ({"open_after": 0}, "open_after"),
        ({"close_after": 2.5}, "close_after"),
        ({"max_live_keys": 0}, "max_live_keys"),
        ({"detector": "ODAVG"}, "detector"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(ValueError, match=named):
        Monitor(**settings)
