"""Keys of several columns, and files with one metric a row."""

import json

import numpy as np
import pytest

from tests.cli.running import get_error, odavg


def make_long_table(start=0, stop=400, unit=False):
    """Two hosts with two metrics each. The latency of web-2 jumps at minute 350."""
    lines = ["time,host,metric,value" + ",unit" * unit]
    noise = np.random.default_rng(0).normal(size=(400, 4))
    for minute in range(start, stop):
        for j, (host, metric) in enumerate((h, m) for h in (1, 2) for m in ("cpu", "latency")):
            value = 30 * (j + 1) + noise[minute, j] + 200 * (j == 3 and 350 <= minute < 355)
            lines.append(
                f"{1_700_000_000 + 60 * minute},web-{host},{metric},{value}" + ",ms" * unit
            )
    return "\n".join(lines) + "\n"


def watch_openings(*args, text):
    records = map(json.loads, odavg("watch", "-", *args, input=text).stdout.splitlines())
    return [(r["key"], r["reasons"][0]["feature"]) for r in records if r["event"] == "open"]


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(
    ("options", "key"),
    [
        (["--key", "host,metric"], "web-2,latency"),
        (["--key", "host", "--key", "metric"], "web-2,latency"),
        (["--key", "Metric, host"], "latency,web-2"),
    ],
)
def test_a_reason_names_the_metric(options, key, unit):
    assert watch_openings(*options, text=make_long_table(unit=unit)) == [(key, "latency")]


def test_a_direction_is_given_by_the_name_of_the_metric():
    assert (
        watch_openings(
            "--key", "host,metric", "--direction", "latency:down", text=make_long_table()
        )
        == []
    )


def test_a_state_keeps_the_order_of_its_key(tmp_path):
    state = "--state", tmp_path / "state.db"
    assert watch_openings("--key", "host,metric", *state, text=make_long_table(0, 340)) == []
    assert "metric" in get_error("watch", "-", "--key", "host", *state, input=make_long_table(340))
    openings = watch_openings("--key", "metric,host", *state, text=make_long_table(340))
    assert openings == [("web-2,latency", "latency")]


def test_series_are_never_mixed_silently():
    assert "give --key host,metric " in get_error("watch", "-", input=make_long_table())
    stderr = odavg("watch", "-", "--key", "host", input=make_long_table()).stderr
    assert stderr.count("give --key host,metric ") == 1
    assert "'zone'" in get_error("watch", "-", "--key", "host,zone", input=make_long_table())
