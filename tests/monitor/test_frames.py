"""Dataframes into a monitor, and out again."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import FEATURES, create_noise

X = create_noise(1200)
X[1000, 1] += 100
TIMES = [datetime(2026, 1, 1) + timedelta(minutes=i) for i in range(1200)]
HOSTS = ["x", "y"] * 600
COLUMNS = dict(zip(FEATURES, X.T, strict=True))
each_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


def assert_same(result, keys=None):
    expected = Monitor().observe_many(X, keys, TIMES, features=FEATURES)
    assert np.array_equal(result.scores, expected.scores)
    (record,) = (record for record in result.incidents if record.row == 1000)
    assert (record.event, record.key) == ("open", keys and keys[1000])
    assert record.to_dict()["time"] == "2026-01-01T16:40:00"


@each_library
def test_keys_and_times_by_name(make):
    frame = make({"host": HOSTS, "at": TIMES, "rack": [1, 1, 2] * 400} | COLUMNS)
    assert_same(Monitor().observe_many(frame, "host", "at", features=FEATURES), HOSTS)
    pairs = list(zip(HOSTS, [1, 1, 2] * 400, strict=True))
    assert_same(Monitor().observe_many(frame, ["host", "rack"], "at"), pairs)
    for wrong in {"keys": "hots"}, {"times": "hots"}, {"features": ["hots"]}:
        with pytest.raises(ValueError, match=r"'hots', but the columns are: .*host"):
            Monitor().observe_many(frame, **wrong)


@each_library
@pytest.mark.parametrize("times", [TIMES, [time.isoformat() for time in TIMES]])
def test_a_date_column_is_the_time(make, times):
    assert_same(Monitor().observe_many(make(COLUMNS | {"at": times})))


def test_a_date_index_is_the_time():
    frame = pd.DataFrame(COLUMNS, index=TIMES)
    assert_same(Monitor().observe_many(frame))
    assert_same(Monitor().observe_many(frame, times=frame.index))
    series = Monitor().observe_many(frame["b"])
    assert series.incidents[0].time == TIMES[1000]


def test_keys_for_each_row_are_not_taken_for_the_numbers_of_columns():
    keys = [0, 1] * 600
    result = Monitor().observe_many(pd.DataFrame(X, index=TIMES), keys)
    assert_same(result, keys)


@pytest.mark.parametrize("index", [TIMES, [7] * 1200, range(1200, 0, -1)])
def test_a_pandas_result_keeps_the_index(index):
    frame = pd.DataFrame(COLUMNS, index=index)
    frame.iloc[5, 0] = np.inf
    verdicts = Monitor().observe_many(frame)
    result = verdicts.to_frame()
    pd.testing.assert_frame_equal(result[FEATURES], frame)
    assert list(frame) == FEATURES
    assert np.array_equal(result["odavg_score"], verdicts.scores, equal_nan=True)
    assert result["odavg_reason"].iloc[1000].startswith("b=")
    assert np.flatnonzero(result["odavg_error"].notna()).tolist() == [5]


@each_library
def test_a_result_is_of_the_inputs_kind_and_can_be_scored_again(make):
    frame = make({"at": TIMES} | COLUMNS)
    result = Monitor().observe_many(frame).to_frame()
    assert type(result) is type(frame)
    assert np.asarray(result["odavg_alert"])[1000]
    assert_same(Monitor().observe_many(result))


def test_an_arrays_result_is_an_arrow_table():
    result = Monitor().observe_many(X)
    assert result.to_frame()["odavg_score"].to_pylist() == result.scores.tolist()


@each_library
def test_a_call_that_refuses_every_row_raises(make):
    monitor = Monitor()
    for call in monitor.observe_many, monitor.learn_many:
        with pytest.raises(ValueError, match=r"no row could be scored.*'a'"):
            call(make({"a": [np.inf] * 20}))
        with pytest.raises(ValueError, match="no column to score"):
            call(make({"at": TIMES}))
    assert len(monitor.observe_many(make({"a": X[:0, 0]})).to_frame()) == 0
    assert monitor.status().events == 0
