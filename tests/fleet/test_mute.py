"""Inside a mute window nothing pages and nothing is learned."""

from datetime import UTC, datetime

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.training.fleets import START_TIME
from tests.fleet.hosts import DAY, ERRORS, HOUR, create_hosts, create_monitor

BEGIN, END = 2 * DAY + 2 * HOUR, 2 * DAY + 3 * HOUR
WINDOW = START_TIME + BEGIN, START_TIME + END


def get_labels(key):
    return {"rack": "7" if key in ("host-0", "host-1") else "8"}


@pytest.mark.parametrize(
    ("selector", "paged_hosts"),
    [({}, []), ({"keys": ["host-0"]}, [1, 2]), ({"labels": {"rack": 7}}, [2])],
)
@pytest.mark.parametrize("factor", [100, np.nan], ids=["fault", "silence"])
def test_a_window_mutes_its_keys(selector, paged_hosts, factor):
    hosts, monitor = create_hosts(), create_monitor()
    hosts.values[hosts.select_span(BEGIN, END), :3] *= factor
    monitor.add_mute_window(*WINDOW, **selector)
    opened = hosts.list_opened(monitor, labels=get_labels)
    assert [record.key for record in opened] == [f"host-{i}" for i in paged_hosts]


def test_a_window_covers_a_silence_of_all_keys():
    hosts, monitor = create_hosts(), create_monitor()
    hosts.values[hosts.select_span(BEGIN, END)] = np.nan
    monitor.add_mute_window(*WINDOW)
    records = hosts.list_records(monitor, end=BEGIN)
    for seconds in range(BEGIN, END, 60):
        records += monitor.advance(START_TIME + seconds)
    assert records + hosts.list_records(monitor, END) == []


@pytest.mark.parametrize(("factor", "max_delay"), [(100, 0), (np.nan, 1800)])
def test_a_fault_that_outlasts_the_window_then_pages(factor, max_delay):
    hosts, monitor = create_hosts(), create_monitor()
    hosts.values[hosts.select_span(BEGIN), 0] *= factor
    monitor.add_mute_window(*WINDOW)
    first = hosts.list_opened(monitor)[0]
    assert first.key == "host-0" and END <= first.time <= END + max_delay


def test_nothing_is_learned():
    scores = []
    for factor in 1, 100:
        hosts, monitor = create_hosts(), create_monitor()
        hosts.values[hosts.select_span(BEGIN, END)] *= factor
        monitor.add_mute_window(*WINDOW)
        scores.append(hosts.send_rows(monitor).scores.tolist())
    assert scores[0] == scores[1]
    verdict = monitor.observe({"errors": 1e6}, "host-0", WINDOW[0])
    assert (verdict.state, verdict.alert, verdict.threshold) == ("muted", False, np.inf)


@pytest.mark.parametrize("is_naive", [False, True])
def test_a_recurring_window_follows_the_local_clock_across_its_change(is_naive):
    monitor = Monitor(timezone="Europe/Berlin", mute="2026-03-27T04:00/2026-03-27T05:00/1d")
    for day, offset in (26, 1), (28, 1), (29, 2), (30, 2):
        times = [f"2026-03-{day}T{clock}" for clock in ("03:59", "04:00", "04:59", "05:00")]
        times = times if is_naive else [f"{time}+0{offset}:00" for time in times]
        expected = [False, day > 26, day > 26, False]
        assert [monitor.observe({"x": 1}, "a", t).state == "muted" for t in times] == expected
        count = monitor.n_events("b")
        monitor.observe_many(np.ones((4, 1)), ["b"] * 4, times)
        assert monitor.n_events("b") - count == expected.count(False)


def test_a_nightly_job_is_muted_each_night_and_pages_at_any_other_time():
    hosts, monitor = create_hosts(day_count=5, host_count=1), create_monitor()
    window = monitor.add_mute_window(START_TIME + 2 * HOUR, START_TIME + 3 * HOUR, every="1d")
    hosts.values[hosts.seconds % DAY // HOUR == 2, 0, ERRORS] *= 100
    hosts.values[hosts.select_span(4.5 * DAY, 4.5 * DAY + HOUR), 0, ERRORS] *= 100
    assert [record.time for record in hosts.list_opened(monitor)] == [4.5 * DAY]
    spans = monitor.list_muted_spans("host-0", START_TIME + DAY, START_TIME + 3 * DAY)
    assert spans == [(window.id, *WINDOW), (window.id, WINDOW[0] - DAY, WINDOW[1] - DAY)]


def test_windows_are_stored_listed_and_removed(tmp_path):
    with Monitor(tmp_path / "state.db", mute="2030-01-01/2030-01-02@web-1") as monitor:
        window = monitor.add_mute_window(datetime(2026, 5, 1, tzinfo=UTC), "2026-05-02", ["a"])
        assert monitor.add_mute_window("2026-05-01", "2026-05-02", ["a"]) == window
    with Monitor(tmp_path / "state.db") as monitor:
        added, fixed = monitor.list_mute_windows()
        assert (added, fixed.keys) == (window, ["web-1"])
        assert monitor.observe({"x": 1}, "a", "2026-05-01T12:00").state == "muted"
        monitor.remove_mute_window(window.id)
        assert monitor.observe({"x": 1}, "a", "2026-05-01T12:01").state == "warming up"
        for window_id in window.id, fixed.id:
            with pytest.raises(ValueError, match=window_id):
                monitor.remove_mute_window(window_id)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("tomorrow", "2026-05-02"), "start.*'tomorrow'"),
        (("2026-05-01", None), "end.*None"),
        (("2026-05-02", "2026-05-01"), "end, '2026-05-01', must be after"),
        (("2026-05-01", "2026-05-02", []), "keys or labels are empty"),
        (("2026-05-01", "2026-05-02", 7), "keys must be a list"),
        (("2026-05-01", "2026-05-02", None, {"rack": ""}), "keys or labels are empty"),
        (("2026-05-01", "2026-05-02", None, "rack"), "labels must be a dict"),
        (("2026-05-01", "2026-05-02", None, None, "1h"), "every, '1h'"),
        (("2026-05-01", "2026-05-02", None, None, "often"), "every.*'often'"),
    ],
)
def test_a_bad_window_is_named_and_changes_nothing(arguments, named):
    monitor = Monitor()
    with pytest.raises(ValueError, match=named):
        monitor.add_mute_window(*arguments)
    assert monitor.list_mute_windows() == []
    assert monitor.observe({"x": 1}, "a", "2026-05-01T12:00").state == "warming up"
