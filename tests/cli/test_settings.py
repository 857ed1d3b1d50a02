"""The options for a monitor's settings, and the labels that key columns give."""

import json

import pytest

from odavg_stream import Monitor
from tests.cli.running import get_error, odavg
from tests.cli.test_keys import make_long_table

KEY = "--key", "host,metric"


def read_settings(state, *options):
    odavg("watch", "-", *KEY, "--state", state, *options, input=make_long_table(0, 30))
    with Monitor(state, autocommit=False) as monitor:
        return monitor.settings


def watch_openings(*options, text=None):
    text = text or make_long_table()
    output = odavg("watch", "-", "--threshold", 10, *options, input=text).stdout
    return [r for r in map(json.loads, output.splitlines()) if r["event"] == "open"]


def test_options_equal_the_parameters_and_change_or_clear_stored_settings(tmp_path):
    window = "2027-01-01T02:00/2027-01-01T03:00/1w@host=web-1,metric=cpu"
    options = [
        *("--max-value", "cpu:95,job:latency:900", "--min-value", "-5"),
        *("--forecast-horizon", "6h", "--adapt-after", "2d,cpu:never"),
        *("--min-change", "cpu:20%,3", "--peer-by", "metric", "--holidays", "US,2027-02-01"),
        *("--timezone", "America/New_York", "--mute", window),
        *("--false-alarm-rate", "0.01,cpu:0.001"),
    ]
    expected = Monitor(
        max_value={"cpu": 95, "job:latency": 900},
        min_value=-5,
        forecast_horizon="6h",
        adapt_after={None: "2d", "cpu": "never"},
        min_change={"cpu": "20%", None: 3},
        peer_by=["metric"],
        holidays=["US", "2027-02-01"],
        timezone="America/New_York",
        mute=[window],
        false_alarm_rate={None: 0.01, "cpu": 0.001},
    ).settings
    state = tmp_path / "state.db"
    assert read_settings(state, *options) == read_settings(state) == expected
    names = "max_value", "min_value", "adapt_after", "min_change", "holidays", "timezone", "mute"
    options = [part for name in names for part in (f"--{name.replace('_', '-')}", "off")]
    changed = read_settings(state, *options, "--peer-by", "", "--false-alarm-rate", 0.002)
    assert changed.false_alarm_rate == 0.002
    assert not any(getattr(changed, name) for name in (*names, "peer_by", "feature_thresholds"))
    assert read_settings(state, "--threshold", 7).threshold == 7
    assert read_settings(state, "--threshold", "off").threshold is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-value", "cpu:high"], "'--max-value': expected [FEATURE:]N, or off"),
        (["--min-change", "cpu:x%"], "'--min-change': expected [FEATURE:]N[%]"),
        (["--max-value", "cpu:5", "--min-value", "cpu:9"], "min_value of 'cpu', 9.0, must be"),
        (["--adapt-after", "soon"], "adapt_after must be"),
        (["--mute", "2027-01-02/2027-01-01"], "must be after its start"),
        (["--holidays", "Atlantis"], "'Atlantis'"),
        (["--timezone", "Mars"], "'Mars'"),
        (["--peer-by", "region"], "give --key host,metric,region"),
    ],
)
def test_an_invalid_setting_is_named(options, cause):
    assert cause in get_error("watch", "-", *KEY, *options, input=make_long_table(), code=None)


@pytest.mark.slow
def test_key_columns_are_labels_that_a_mute_window_can_select():
    (record,) = watch_openings(*KEY)
    assert record["labels"] == {"host": "web-2", "metric": "latency"}
    assert record["group_id"] == record["id"]
    window = f"{record['time']}/{int(record['time']) + 600}"
    assert watch_openings(*KEY, "--mute", f"{window}@host=web-2") == []
    assert watch_openings(*KEY, "--mute", f"{window}@host=web-1") == [record]


def test_labels_keep_commas_and_quotes():
    text = make_long_table().replace("web-2", '"a,""b"""')
    (record,) = watch_openings(*KEY, text=text)
    assert record["labels"] == {"host": 'a,"b"', "metric": "latency"}
