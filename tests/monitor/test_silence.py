"""Keys and fields that stop coming."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from odavg_stream.monitor import monitor as monitor_module
from tests.monitor.feeds import assert_paired, observe_with_timeouts
from tests.monitor.streams import START, create_noise, observe_timed


def make_heartbeats(keys, minutes):
    return [(key, START + 60 * i, {"up": 1.0}) for i in minutes for key in keys]


def describe_records(records):
    return [(r.event, r.kind, r.key, r.outcome) for r in records]


def make_silence(key, outcome="recovered"):
    return [("open", "silence", key, None), ("close", "silence", key, outcome)]


def test_a_key_that_stops_gives_one_incident_also_across_restarts(tmp_path):
    records = []
    for keys, start in ("abc", 0), ("ac", 100), ("ac", 200), ("abc", 300):
        with Monitor(tmp_path / "state.db") as monitor:
            records += observe_with_timeouts(
                monitor, make_heartbeats(keys, range(start, start + 100))
            )[1]
            assert monitor.status("b").state == ("normal" if "b" in keys else "incident")
    assert describe_records(records) == make_silence("b")
    assert_paired(records)
    assert START + 60 * 100 < records[0].time < START + 60 * 115
    assert records[0].to_dict()["reasons"][0]["expected"] == pytest.approx(60)


@pytest.mark.parametrize("ticking", [False, True])
def test_keys_that_stop_together_are_one_incident(ticking):
    monitor = Monitor()
    _, records = observe_with_timeouts(monitor, make_heartbeats("abc", range(100)))
    for second in range(6000, 12_000, 7) if ticking else ():
        records += monitor.advance(START + second)
    records += observe_with_timeouts(monitor, make_heartbeats("abc", range(200, 300)))[1]
    assert describe_records(records) == make_silence(None)
    assert_paired(records)


def test_a_key_that_does_not_come_back_with_the_others_gets_its_own_incident():
    _, records = observe_with_timeouts(
        Monitor(), make_heartbeats("abc", range(100)) + make_heartbeats("ab", range(200, 300))
    )
    assert describe_records(records) == [*make_silence(None), make_silence("c")[0]]


@pytest.mark.parametrize("mean", [30, 600, 7200])
def test_irregular_keys_never_page(mean):
    rng = np.random.default_rng(0)
    times = START + np.cumsum(rng.exponential(mean, (10, 1000)), axis=1).ravel()
    order, monitor = times.argsort(), Monitor()
    result = monitor.observe_many(np.ones((10_000, 1)), order // 1000, times[order], advance=True)
    records = result.incidents + monitor.advance(times.max() + 1e7)
    assert [record for record in records if record.kind == "silence"] == []


def list_silences(keys, seconds):
    X = np.ones((len(keys), 1))
    return describe_records(
        Monitor().observe_many(X, keys, START + seconds, advance=True).incidents
    )


@pytest.mark.parametrize("n", [3, 300])
@pytest.mark.parametrize("skew", [-7200, 7200])
@pytest.mark.slow
def test_a_key_whose_clock_is_off_silences_no_other_and_hides_none(n, skew):
    keys, seconds = np.tile(np.arange(n), 100), np.repeat(60 * np.arange(100), n)
    kept = (keys != 2) | (seconds < 4000)
    assert list_silences(keys[kept], (seconds + skew * (keys == 1))[kept]) == make_silence(2)[:1]


@pytest.mark.parametrize("minutes", [10, 60, 400])
def test_keys_that_send_their_rows_in_batches_are_not_silent_between_them(minutes):
    keys, seconds = np.tile(np.arange(3), 2400), np.repeat(60 * np.arange(2400), 3)
    order = np.lexsort((seconds, keys, seconds // (60 * minutes)))
    assert list_silences(keys[order], seconds[order]) == []
    order = order[(keys[order] != 2) | (seconds[order] < 60 * 1200)]
    assert list_silences(keys[order], seconds[order]) == make_silence(2)[:1]


@pytest.mark.parametrize("keys", ["a", "abc"])
def test_a_writer_that_flushes_every_hour_soon_stops_paging_by_the_clock(keys, monkeypatch):
    now, pages = [0.0], []
    monkeypatch.setattr(monitor_module, "perf_counter", lambda: now[0])
    monitor = Monitor()
    for hour in range(10):
        observe_with_timeouts(monitor, make_heartbeats(keys, range(60 * hour, 60 * hour + 60)))
        for _ in range(60):
            now[0] += 60
            pages += [hour] * len(monitor.advance())
    assert pages == [0, 1, 2]
    now[0] += 3600
    assert len(monitor.advance()) == 1


def test_the_gap_after_history_is_no_silence():
    monitor = Monitor()
    for key, time, x in make_heartbeats("ab", range(100)):
        monitor.learn_one(x, key, time)
    keys, times, _ = zip(*make_heartbeats("ab", range(5000, 5100)), strict=True)
    result = monitor.observe_many(np.ones((200, 1)), keys, times, features=["up"], advance=True)
    assert result.incidents == []


def test_the_gap_after_history_is_no_silence_in_single_calls_either():
    monitor = Monitor()
    for key, time, x in make_heartbeats("ab", range(100)):
        monitor.learn_one(x, key, time)
    assert observe_with_timeouts(monitor, make_heartbeats("ab", range(5000, 5100)))[1] == []


def test_silence_can_be_off_or_a_duration():
    rows = (
        make_heartbeats("ab", range(100))
        + make_heartbeats("a", range(100, 130))
        + make_heartbeats("ab", range(130, 140))
    )
    assert observe_with_timeouts(Monitor(silence="off"), rows)[1] == []
    assert observe_with_timeouts(Monitor(silence="1h"), rows)[1] == []
    _, records = observe_with_timeouts(Monitor(silence=timedelta(minutes=20)), rows)
    assert describe_records(records) == make_silence("b") and records[0].time == START + 60 * 120


def test_a_duration_holds_for_a_key_with_no_pace():
    monitor = Monitor(silence="10m")
    monitor.observe({"up": 1}, "job", START)
    assert monitor.advance(START + 599) == []
    assert describe_records(monitor.advance(START + 601)) == make_silence("job")[:1]


def test_advance_goes_by_the_clock_from_the_last_event(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(monitor_module, "perf_counter", lambda: now[0])
    monitor = Monitor()
    observe_with_timeouts(monitor, make_heartbeats("a", range(100)))
    now[0] = 90
    assert monitor.advance() == []
    now[0] = 3660
    (record,) = monitor.advance()
    assert (record.key, record.time) == ("a", "2026-01-01T02:40:00+00:00")
    with pytest.raises(ValueError, match="'noon'"):
        monitor.advance("noon")


def test_a_forgotten_key_closes_its_incidents_and_leaves_the_state(tmp_path):
    rows = make_heartbeats("ab", range(300)) + make_heartbeats("a", range(300, 500))
    for (_, _, x), value in zip(rows, create_noise(len(rows))[:, 0], strict=True):
        x["up"] = value
    rows[599][2]["up"] = 1000.0
    with Monitor(tmp_path / "state.db", forget_after="2h", max_live_keys=1) as monitor:
        _, records = observe_with_timeouts(monitor, rows)
    assert_paired(records)
    assert [(r.key, r.outcome) for r in records[2:]] == [("b", "new_normal")] * 2
    with Monitor(tmp_path / "state.db") as monitor:
        assert (monitor.status("a").events, monitor.model("b")) == (500, None)


def test_a_key_that_comes_back_after_it_was_forgotten_repeats_no_id(tmp_path):
    records = []
    for i in range(6):
        rows = make_heartbeats("a" if i % 2 else "ab", range(200 * i, 200 * i + 200))
        if not i % 2:
            rows[-1][2]["up"] = 1000.0
        with Monitor(tmp_path / "state.db", forget_after="1h") as monitor:
            records += observe_with_timeouts(monitor, rows)[1]
    assert [(record.key, record.outcome) for record in records[2::4]] == [("b", "new_normal")] * 3
    assert len(records) == 12
    assert_paired(records)


def make_rows_with_gap(first, minutes=60, keys="abc", write=datetime.isoformat):
    """Rows a minute apart, of which some `minutes` from the time `first` are missing."""
    offsets = [*range(-100, 0), *range(minutes, minutes + 100)]
    times = [write(datetime.fromisoformat(first) + timedelta(minutes=i)) for i in offsets]
    return [(key, time, {"up": 1.0}) for time in times for key in keys]


def observe_in_both_calls(rows):
    keys, times, _ = zip(*rows, strict=True)
    result = Monitor().observe_many(np.ones((len(rows), 1)), keys, pd.Series(times), advance=True)
    assert describe_records(result.incidents) == describe_records(
        observe_with_timeouts(Monitor(), rows)[1]
    )
    return describe_records(result.incidents)


@pytest.mark.parametrize("write", [datetime.isoformat, pd.Timestamp])
@pytest.mark.parametrize("keys", ["a", "abc"])
@pytest.mark.parametrize("first", ["2026-03-08 02:00", "2026-03-29 01:00", "2026-10-04 02:00"])
def test_the_hour_that_local_clocks_skip_is_no_silence(first, keys, write):
    assert observe_in_both_calls(make_rows_with_gap(first, keys=keys, write=write)) == []


@pytest.mark.parametrize(
    "outage",
    [
        {"first": "2026-03-28 02:00"},
        {"first": "2026-03-29 14:00"},
        {"first": "2026-03-29 01:30"},
        {"first": "2026-06-28 02:00"},
        {"first": "2026-03-29 02:00", "minutes": 50},
        {"first": "2026-03-29 02:00", "minutes": 70},
        {"first": "2026-03-29 02:00Z"},
        {"first": "2026-03-29 02:00", "write": lambda time: time.replace(tzinfo=UTC).timestamp()},
    ],
)
def test_an_outage_that_is_not_that_hour_pages(outage):
    assert observe_in_both_calls(make_rows_with_gap(**outage)) == make_silence(None)


def test_a_key_that_stops_as_the_clocks_go_forward_pages():
    rows = make_rows_with_gap("2026-03-29 02:00")
    assert observe_in_both_calls(rows[:300] + [row for row in rows[300:] if row[0] != "b"]) == [
        make_silence("b")[0]
    ]


def test_an_outage_of_that_very_hour_pages_by_the_clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(monitor_module, "perf_counter", lambda: now[0])
    monitor = Monitor()
    observe_with_timeouts(monitor, make_rows_with_gap("2026-03-29 02:00")[:300])
    now[0] = 3660
    assert describe_records(monitor.advance()) == make_silence(None)[:1]


def test_a_blank_field_pages_once():
    X = create_noise(3000)
    X[2000:2500, 1] = np.nan
    records = observe_timed(X, features=list("abc")).incidents
    assert describe_records(records) == make_silence(None)
    assert records[0].reasons[0].feature == "b"
    assert 2000 < records[0].row < 2060 and records[1].row >= 2500
    assert (
        observe_timed(X, silence="off").incidents == observe_timed(X, silence="10h").incidents == []
    )
    assert observe_timed(X, silence="2h").incidents[0].row == 2119


@pytest.mark.parametrize("settings", [{}, {"silence": "off"}, {"silence": "10h"}])
def test_a_faulty_field_that_goes_blank_has_not_recovered(settings):
    X = create_noise(3000)
    X[1990:2000, 1] += 100
    X[2000:2500, 1] = np.nan
    records = observe_timed(X, **settings).incidents
    assert_paired(records)
    assert len(records) == (2 if settings else 4)
    assert all(record.row >= 2500 for record in records if record.outcome == "recovered")


def test_the_close_of_a_silence_gives_its_whole_length():
    monitor = Monitor()
    for minute in range(100):
        monitor.observe({"a": 1.0}, time=60 * minute)
    (opened,) = monitor.advance(60 * 105)
    closed = monitor.observe({"a": 1.0}, time=60 * 199).incident
    assert (opened.reasons[0].value, closed.reasons[0].value) == (360, 6000)
