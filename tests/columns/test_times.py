from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from odavg_stream.columns.times import read_duration, read_time, read_times

SECONDS = 1_774_742_400 + 1800 * np.arange(12)  # Berlin's clocks go forward after the second
BERLIN = [datetime.fromtimestamp(s, ZoneInfo("Europe/Berlin")) for s in SECONDS.tolist()]
OFFSETS = [3600] * 2 + [7200] * 10
NAIVE = [time.astimezone(UTC).replace(tzinfo=None) for time in BERLIN]
CONTAINERS = [list, np.array, pd.Series, pd.Index, pl.Series, pa.array]

FORMS = {
    "naive": (NAIVE, 0),
    "zoned": (BERLIN, OFFSETS),
    "iso": ([t.isoformat() for t in NAIVE], 0),
    "space": ([str(t) for t in NAIVE], 0),
    "Z": ([f"{t.isoformat()}.000Z" for t in NAIVE], 0),
    "offset": ([t.isoformat() for t in BERLIN], OFFSETS),
    "short offset": ([f"{t:%Y-%m-%dT%H:%M:%S%z}" for t in BERLIN], OFFSETS),
    "hours offset": ([str(t)[:-3] for t in BERLIN], OFFSETS),
    "UTC": ([f"{t} UTC" for t in NAIVE], 0),
    "slashes": ([f"{t:%Y/%m/%d %H:%M}" for t in NAIVE], 0),
    "access log": ([f"[{t:%d/%b/%Y:%H:%M:%S %z}]" for t in BERLIN], OFFSETS),
    "month name": ([f"{t:%d %b %Y %H:%M:%S}" for t in NAIVE], 0),
    "dots": ([f"{t:%d.%m.%Y %H:%M}" for t in NAIVE], 0),
    "mail": ([f"{t:%a, %d %b %Y %H:%M:%S %z}" for t in BERLIN], OFFSETS),
    "ctime": ([t.ctime() for t in NAIVE], 0),
    "half days": ([f"{t:%B %d, %Y, %I:%M %p}" for t in NAIVE], 0),
    "short year": ([f"{t:%d-%b-%y} {t.hour}:{t:%M}" for t in NAIVE], 0),
    "float": (SECONDS.astype(float).tolist(), 0),
    **{f"1e{p}": ((SECONDS * 10**p).tolist(), 0) for p in (0, 3, 6, 9)},
    **{f"1e{p} as text": (list(map(str, SECONDS * 10**p)), 0) for p in (0, 3, 9)},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_time_singly_and_in_any_container(form):
    values, offsets = FORMS[form]
    expected = np.array([SECONDS, np.broadcast_to(offsets, 12)], float)
    assert np.array_equal(np.transpose(list(map(read_time, values))), expected)
    for make in CONTAINERS:
        assert np.array_equal(read_times(make(values)), expected), make
        assert np.array_equal(np.transpose(list(map(read_time, make(values)))), expected), make
    expected[:, 3] = np.nan, 0
    for make in CONTAINERS:
        actual = read_times(make([*values[:3], None, *values[4:]]))
        assert np.array_equal(actual, expected, equal_nan=True), make


@pytest.mark.parametrize(
    "values",
    [
        ["2026-01-01T10:00:00.123456789", "2026-01-01T10:00:01.5"],
        ["2026-01-01T10:00:00.123456789Z", "2026-01-01T10:00:01.5-03:30"],
        ["1969-12-31T23:59:59.9999995", "2026-01-01"],
        ["2026-01-01T10:00:00"] * 9 + ["2026-01-01T10:00:00+01:00", "soon", "", "0001-01-01"],
        ["20260101", "1e9", "-5", "inf", "nan", "1767225600.25"],
        [date(2026, 1, 1), date(1900, 1, 1), None],
        [datetime(2026, 1, 1, 1, 1, 1, 123_457), datetime(2200, 1, 1, 0, 0, 0, 1)],
        [1_767_225_600_123_456_789, 1_767_225_600_123, 0],
        [1e300, np.inf, np.nan, -1.5],
        [True, False],
        [timedelta(seconds=5)],
        [None, None],
        [],
    ],
    ids=str,
)
def test_single_and_bulk_parsing_agree_on_edge_cases(values):
    expected = np.reshape(list(map(read_time, values)), (-1, 2)).T
    for make in CONTAINERS:
        assert np.array_equal(read_times(make(values)), expected, equal_nan=True), make


def test_categorical_and_chunked_text_is_read():
    values, offsets = FORMS["offset"]
    chunked = pa.chunked_array([values[:5], values[5:]])
    for column in (
        pd.Series(values, dtype="category"),
        pl.Series(values, dtype=pl.Categorical),
        chunked,
    ):
        assert np.array_equal(read_times(column), [SECONDS, offsets])


@pytest.mark.parametrize("value", ["01/02/2026 10:00", "10:00:00", "t5", pd.NaT, pd.NA, None, "²"])
def test_an_ambiguous_time_is_nan(value):
    assert np.isnan(read_time(value)[0])


def test_durations():
    for value in "1h30m", "90m", "1.5h", "5400", 5400, timedelta(minutes=90):
        assert read_duration("silence", value) == 5400
    for value in "", "soon", "5 parsecs", "0s", -1, True, "inf", [1]:
        with pytest.raises(ValueError, match="silence must be a duration"):
            read_duration("silence", value)
