"""Times as spreadsheets and loggers write them give the results of ISO 8601."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from odavg_stream.io.read import source
from tests.cli.running import odavg, parse_scores


def to_serial_date(time, decimals=10):
    return round((time - datetime(1899, 12, 30)) / timedelta(days=1), decimals)


FORMATTERS = {
    "day first": "{:%d/%m/%Y %H:%M:%S}".format,
    "month first": lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:{t:%M}",
    "half days": "{:%m/%d/%y %I:%M %p}".format,
    "dashes": "{:%d-%m-%Y %H:%M}".format,
    "dots": "{:%d.%m.%y %H:%M}".format,
    "short year first": "{:%y/%m/%d %H:%M}".format,
    "digits": "{:%Y%m%d%H%M%S}".format,
    "serial": to_serial_date,
    "short serial": lambda t: to_serial_date(t, 5),
}


def make_times(start, step=timedelta(minutes=20), size=780):
    """Return times with a gap before the row 600."""
    return [start + (i + 25 * (i >= 600)) * step for i in range(size)]


def write_series(path, times, format_time, name="time", delimiter=","):
    hours = np.array([time.hour for time in times])
    values = np.random.default_rng(0).normal(20 + 30 * (hours == 3), 1).round(2)
    values[700:705] += 40
    rows = list(zip(map(format_time, times), values.tolist(), strict=True))
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({name: t, "v": v}) + "\n" for t, v in rows))
    else:
        text = "".join(f"{t}{delimiter}{v}\n" for t, v in [(name, "v"), *rows])
        path.write_text(text.replace(".", ",") if delimiter == ";" else text)
    return path


def run_watch(path, *options):
    return list(map(json.loads, odavg("watch", path, *options).stdout.splitlines()))


SCORE_FIELDS = "score", "peak", "reasons"


def clear_fields(records, ignored):
    return [record | dict.fromkeys(["time", *ignored]) for record in records]


def assert_same_as_iso(path, times, format_time, *options, ignored=(), **layout):
    expected = run_watch(write_series(path, times, datetime.isoformat, **layout))
    assert {record["kind"] for record in expected} == {"silence", "deviation"}
    actual = run_watch(write_series(path, times, format_time, **layout), *options)
    assert clear_fields(actual, ignored) == clear_fields(expected, ignored)
    return actual


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("name", FORMATTERS)
@pytest.mark.slow
def test_each_form_pages_as_iso_and_is_quoted_as_written(tmp_path, name, suffix):
    times = make_times(datetime(2025, 3, 1))  # no day is above 12
    for record in assert_same_as_iso(tmp_path / f"in.{suffix}", times, FORMATTERS[name]):
        assert str(record["time"]) == str(FORMATTERS[name](times[record["row"]]))


@pytest.mark.parametrize("name", ["day first", "month first", "short year first"])
@pytest.mark.parametrize("start", [datetime(2025, 3, 1), datetime(2025, 1, 11)], ids=str)
@pytest.mark.slow
def test_an_order_that_shows_late_and_in_a_later_run_changes_no_score(
    tmp_path, monkeypatch, name, start
):
    times, path = make_times(start), tmp_path / "in.csv"
    expected = parse_scores(odavg("score", write_series(path, times, str), "--alerts").stdout)
    lines = write_series(path, times, FORMATTERS[name]).read_text().splitlines(keepends=True)
    monkeypatch.setattr(source, "BLOCK_BYTES", 500)
    for stop in 50, 100, None:
        path.write_text("".join(lines[:stop]))
        odavg("score", path, "--state", tmp_path / "state.db", "-o", tmp_path / "out.csv")
    # Read month first, 11 January is near a change of clocks, which the forecast allows for.
    tolerance = 0.6 if start.day == 11 else 0
    actual = parse_scores((tmp_path / "out.csv").read_text())
    assert actual == pytest.approx(expected, rel=tolerance / 3, abs=tolerance)
    assert [score > 3 for score in actual] == [score > 3 for score in expected]


@pytest.mark.parametrize(("name", "delimiter"), [("Zeit", ";"), ("when", ",")])
def test_serial_dates_are_the_time_under_any_name(tmp_path, name, delimiter):
    times = make_times(datetime(2025, 3, 1))
    assert_same_as_iso(tmp_path / "in.csv", times, to_serial_date, name=name, delimiter=delimiter)


@pytest.mark.parametrize(
    "format_time", [lambda t: int(to_serial_date(t)), "{:%Y%m%d}".format, "{:%d/%m/%Y}".format]
)
def test_whole_days(tmp_path, format_time):
    assert_same_as_iso(
        tmp_path / "in.csv",
        make_times(datetime(2022, 3, 1), timedelta(1)),
        format_time,
        name="date",
    )


def test_months_are_not_taken_for_the_first_days_of_january(tmp_path):
    times = [datetime(2000 + i // 12, i % 12 + 1, 1) for i in range(240) if i != 200]
    for format_time in "{:%d/%m/%Y}".format, "{:%m/%d/%Y}".format:
        actual = run_watch(
            write_series(tmp_path / "in.csv", times, format_time), "--silence", "32d"
        )
        assert [record["row"] for record in actual if record["kind"] == "silence"] == [200, 200]


@pytest.mark.slow
def test_an_ambiguous_format_is_reported_and_an_option_resolves_it(tmp_path):
    times, path = make_times(datetime(2023, 3, 1), timedelta(hours=12)), tmp_path / "in.csv"
    assert_same_as_iso(path, times, to_serial_date, "--time-format", "days")
    assert "give --time-format days" in odavg("watch", path).stderr
    write_series(path, [datetime(2025, 3, 4, hour) for hour in range(24)], FORMATTERS["day first"])
    assert "--time-format" in odavg("watch", path).stderr
    for order, day in ("dmy", "2025-03-04"), ("mdy", "2025-04-03"):
        stderr = odavg(
            "watch", path, "--time-format", order, "--report", tmp_path / "r.html"
        ).stderr
        assert "--time-format" not in stderr and day in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("format_time", [str, FORMATTERS["half days"], to_serial_date])
@pytest.mark.parametrize(("zone", "day"), [("Europe/Berlin", 28), ("America/Denver", 7)])
def test_the_hour_that_summer_time_skips_is_no_silence(
    tmp_path, monkeypatch, format_time, zone, day
):
    monkeypatch.setattr(source, "BLOCK_BYTES", 3000)
    instants = make_times(datetime(2025, 3, day, tzinfo=UTC), timedelta(minutes=10))
    times = [time.astimezone(ZoneInfo(zone)) for time in instants]
    assert times[0].utcoffset() != times[590].utcoffset()
    # Only times with a zone announce the change, so their scores differ a little.
    assert_same_as_iso(
        tmp_path / "in.csv",
        times,
        lambda time: format_time(time.replace(tzinfo=None)),
        ignored=SCORE_FIELDS,
    )


@pytest.mark.slow
def test_summer_time_ends_and_begins_again_but_other_hours_are_silences(tmp_path):
    start, step = datetime(2025, 3, 20, tzinfo=UTC), timedelta(minutes=10)
    local = ((start + i * step).astimezone(ZoneInfo("Europe/Berlin")) for i in range(55_000))
    times = [t.replace(tzinfo=None) for t in local if (t.month, t.day, t.hour) != (6, 1, 2)]
    actual = run_watch(write_series(tmp_path / "in.csv", times, str), "--silence", "30m")
    silences = [record["time"] for record in actual if record["kind"] == "silence"]
    assert silences == ["2025-06-01 03:00:00"] * 2
