import datetime as dt

import numpy as np
import pytest

from odavg_stream.io.options import InputError
from tests.cli.running import odavg
from tests.io.read.reading import read_events
from tests.io.read.test_exports import make_response

FORMATS = ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%b %d %H:%M:%S", "unix"]


def make_table(rows, format=FORMATS[0]):
    """Each row is a series name and an offset in hours."""
    values = np.random.default_rng(0).normal(size=len(rows))
    lines = ["Series,Time,Value"]
    for (name, hours), value in zip(rows, values, strict=True):
        time = dt.datetime(2026, 1, 30, tzinfo=dt.UTC) + dt.timedelta(hours=hours)
        lines.append(
            f"{name},{time.timestamp() if format == 'unix' else time.strftime(format)},{value}"
        )
    return "\n".join(lines)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("n", [12, 100, 4500])
@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.slow
def test_several_series_need_a_key(format, n, stacked):
    rows = [(name, i) for name in "abc" for i in range(n)]
    text = make_table(rows if stacked else sorted(rows, key=lambda row: row[1]), format)
    with pytest.raises(InputError, match="--key Series"):
        read_events(text, 1000)
    if n == 100:
        with pytest.raises(InputError, match="--key Series"):
            read_events(text, features=("Value",))
        assert (
            len(read_events(text, key="Series"))
            == len(read_events(text, categorical=("Series",)))
            == 300
        )


def test_stacked_series_with_numeric_names_and_distinct_times():
    with pytest.raises(InputError, match=r"line 102.*--key Series"):
        read_events(make_table([(name, i + name / 10) for name in (1, 2) for i in range(100)]))


def test_the_series_of_a_prometheus_response():
    with pytest.raises(InputError, match="--key instance"):
        read_events(make_response("a", "b"))


@pytest.mark.slow
def test_interleaved_series_with_distinct_times_get_a_warning():
    text = make_table([("abc"[i % 3], i) for i in range(90)])
    assert odavg("score", "-", input=text).stderr.count("--key Series") == 1


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("hours", [0.1, 24])
def test_newest_first_is_rejected(format, hours):
    text = make_table([("a", -i * hours) for i in range(200)], format)
    with pytest.raises(InputError, match=r"newest row comes first.*--ignore Time"):
        read_events(text)
    assert len(read_events(text, ignore=("Time",))) == 200


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_ordinary_logs_pass(format, seed):
    random = np.random.default_rng(seed)
    methods = random.choice(["GET", "PUT"], 200)
    for rows in (
        [(method, i // 2) for i, method in enumerate(methods)],
        [("old" if i < 48 else "new", i) for i in range(200)],  # at a month boundary
        [("ok" if i != 50 else "late", i - 3 * (i == 50)) for i in range(200)],
        [("a" if i < 20 else "b", int(hour)) for i, hour in enumerate(random.permutation(200))],
    ):
        assert len(read_events(make_table(rows, format), 300)) == 200
