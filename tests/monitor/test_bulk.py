"""`observe_many` gives what `observe` gives, for every chunking and kind of input."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import (
    FEATURES,
    create_faulty_rows,
    create_noise,
    join_results,
    observe_in_bulk,
    observe_singly,
    to_event,
)

SETTINGS = [
    {},
    {"false_alarm_rate": 0.03, "open_after": 2, "close_after": 30},
    {"threshold": 1.8, "open_after": 1, "close_after": 3},
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.slow
def test_any_chunking_and_any_number_of_live_keys_give_the_results_of_single_calls(settings):
    X, keys = create_faulty_rows(4500)
    expected = observe_singly(Monitor(**settings), X, keys)
    assert {record.event for record in expected["incidents"]} == {"open", "close"}
    for n_cuts, live in [(0, 9), (20, 1), (500, 9), (80, 2)]:
        cuts = [0, *np.sort(np.random.default_rng(0).integers(len(X), size=n_cuts)), len(X)]
        with Monitor(**settings, max_live_keys=live) as monitor:
            parts = [observe_in_bulk(monitor, X[a:b], keys[a:b]) for a, b in pairwise(cuts)]
        assert join_results(parts) == expected


def test_an_endless_disturbance_at_last_becomes_normal_alike_in_both_calls():
    X = create_noise(8000)
    X[2000:] *= np.exp(3 * np.abs(create_noise(6000, 1)))
    expected = observe_singly(Monitor(), X, [None] * len(X))
    assert join_results([observe_in_bulk(Monitor(), X)]) == expected
    assert sum(expected["alerts"][2000:2100]) > 5 * np.mean(expected["alerts"][-1000:]) * 100


def test_each_key_is_judged_as_if_it_were_alone():
    X, keys = create_faulty_rows()
    is_selected = np.array(keys) == "host-1"
    together, alone = (
        observe_in_bulk(Monitor(), X, keys),
        observe_in_bulk(Monitor(), X[is_selected]),
    )
    assert np.array_equal(together.scores[is_selected], alone.scores)
    assert np.array_equal(together.thresholds[is_selected], alone.thresholds)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.slow
def test_dataframes_and_their_columns_as_keys_and_times(make, text):
    X, keys = create_faulty_rows(3000, 2)
    columns = dict(zip(FEATURES, X.T.tolist(), strict=True))
    columns["c"][::7] = [None] * len(X[::7])
    if text:
        columns["verb"] = ["GET", "PUT", "GET", None] * 750
    keys = [None if key == "host-0" else key for key in keys]
    extra = make({"key": keys, "time": [f"t{i}" for i in range(3000)]})
    monitor = Monitor()
    verdicts = [
        monitor.observe({name: values[i] for name, values in columns.items()}, keys[i], f"t{i}")
        for i in range(3000)
    ]
    result = Monitor().observe_many(make(columns), extra["key"], extra["time"])
    assert result.scores.tolist() == [verdict.score for verdict in verdicts]
    assert result.incidents == [verdict.incident for verdict in verdicts if verdict.incident] != []


def test_refused_rows_are_reported_and_the_others_go_on():
    X, keys = create_faulty_rows()
    bad = [0, 17, 18, 3001, 8999]
    good = np.delete(np.arange(len(X)), bad)
    expected = observe_in_bulk(Monitor(), X[good], np.array(keys)[good])
    X[bad, 1] = np.inf
    result = observe_in_bulk(Monitor(), X, keys)
    assert list(result.errors) == bad
    assert all("'b'" in message for message in result.errors.values())
    assert np.isnan(result.scores[bad]).all()
    assert np.array_equal(result.scores[good], expected.scores)
    assert result.incidents == expected.incidents


def test_a_refused_event_changes_nothing():
    monitor = Monitor()
    observe_in_bulk(monitor, create_noise(700))
    before = monitor.snapshot()
    for bad in ({"a": "high"}, {"a": np.inf}, {"a": [1]}):
        with pytest.raises(ValueError, match="'a'"):
            monitor.observe(bad)
    assert monitor.snapshot() == before
    assert monitor.observe(to_event(create_noise(1)[0])).score > 0


def test_rows_and_times_label_the_records_by_position():
    X = create_noise(1005)
    X[1000:] += 50
    times = pd.Series(np.arange(1005) * 10, index=np.arange(1005)[::-1])
    rows = np.arange(1005) + 7
    (record,) = Monitor().observe_many(X, times=times, rows=rows).incidents
    assert (record.row, record.time, record.key) == (1007, 10_000, None)


def test_equal_keys_are_one_key_also_after_eviction():
    with Monitor(max_live_keys=1) as monitor:
        for key in (7, "7", 7.0, ("a", 1), np.int64(7), None, ("a", 1.0), float("nan")):
            monitor.observe({"a": 1.0}, key)
        assert [monitor.status(key).events for key in (7, "7", ("a", 1), None)] == [3, 1, 2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.observe_many(np.zeros(5)), "2 dimensions"),
        (lambda m: m.observe_many(create_noise(5), ["a"]), "one key for each"),
        (lambda m: m.observe_many(create_noise(5), "hosts"), "one key for each"),
        (lambda m: m.observe_many(create_noise(5), times=[1]), "times"),
        (lambda m: m.observe_many(create_noise(5), features=["a"]), "3 columns"),
        (lambda m: m.observe({"a": 1}, key=["x"]), "a key must be"),
    ],
)
def test_a_misshapen_call_is_refused_and_the_monitor_stays_usable(call, message):
    monitor = Monitor()
    with pytest.raises(ValueError, match=message):
        call(monitor)
    assert monitor.status().events == 0
