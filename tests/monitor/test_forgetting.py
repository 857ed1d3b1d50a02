"""`forget_after` for keys whose events have no times."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from odavg_stream import Monitor
from odavg_stream.monitor import expiry
from tests.monitor.feeds import as_table, assert_paired, observe_with_timeouts
from tests.monitor.streams import START, create_noise


@pytest.fixture
def wall(monkeypatch):
    now = [1.8e9]
    monkeypatch.setattr(expiry, "wall_clock", lambda: now[0])
    return now


def observe_in_bulk(monitor, rows, advance=True):
    return monitor.observe_many(as_table(rows), "key", "time", advance=advance).incidents


def observe_singly(monitor, rows, advance=True):
    return observe_with_timeouts(monitor, rows, advance)[1]


def make_rows_ending_in_fault(key):
    return [(key, None, {"up": value}) for value in [*create_noise(299)[:, 0], 1000.0]]


@pytest.mark.parametrize("bulk", [False, True])
def test_where_no_event_has_a_time_the_wall_clock_serves_across_restarts(tmp_path, wall, bulk):
    records, known = [], []
    for rows in make_rows_ending_in_fault("gone"), *[[("stays", None, {"up": 1.0})]] * 3:
        with Monitor(tmp_path / "state.db", forget_after="1h") as monitor:
            records += (
                observe_in_bulk(monitor, rows)
                if bulk
                else observe_singly(monitor, rows) + monitor.advance()
            )
            known.append((monitor.n_events("gone"), monitor.n_events("stays")))
        wall[0] += 1500
    assert known == [(300, 0), (300, 1), (300, 2), (0, 3)]
    assert_paired(records)


def test_the_times_given_to_advance_serve_too(wall):
    monitor = Monitor(forget_after="1h")
    records = observe_singly(monitor, make_rows_ending_in_fault("gone"))
    for minute in range(0, 100, 10):
        monitor.observe({"up": 1.0}, "stays")
        records += monitor.advance(START + 60 * minute)
    assert_paired(records)
    assert (records[-1].time, monitor.n_events("stays")) == (START + 60 * 70, 10)


@pytest.mark.parametrize("advance", [False, True])
@pytest.mark.parametrize("feed", [observe_singly, observe_in_bulk])
def test_among_timed_events_one_without_counts_as_of_the_next(feed, advance):
    rows = make_rows_ending_in_fault("gone")
    for minute in range(200):
        time = START + 60 * minute
        rows += [("timed", time, {"up": 1.0}), ("untimed", None, {"up": 1.0})]
        rows += [("once timed", None if minute else time, {"up": 1.0})]
    monitor = Monitor(forget_after="1h")
    records = feed(monitor, rows[:450], advance) + monitor.advance(START + 60 * 50)
    assert monitor.n_events("gone") == 300
    records += feed(monitor, rows[450:], advance) + monitor.advance(START + 60 * 200)
    assert [monitor.n_events(key) for key in ("gone", "untimed", "once timed")] == [0, 200, 200]
    assert_paired(records)


@pytest.mark.parametrize("feed", [observe_singly, observe_in_bulk])
def test_a_key_of_version_1_that_never_returns_is_forgotten(tmp_path, feed):
    path, records = shutil.copy(Path(__file__).with_name("store-v1.db"), tmp_path), []
    for start in 0, 50:
        with Monitor(path, forget_after="1h") as monitor:
            assert monitor.status("host-0").state == "incident"
            minutes = range(start, start + 50)
            records += feed(monitor, [("new", START + 60 * i, {"up": 1.0}) for i in minutes])
    assert [(r.key, r.outcome) for r in records] == [(f"host-{i}", "new_normal") for i in (0, 1)]
    with Monitor(path) as monitor:
        assert (monitor.model("host-0"), monitor.n_events("new")) == (None, 100)


@pytest.mark.parametrize("bulk", [False, True])
def test_a_key_whose_events_are_all_refused_is_not_kept(tmp_path, bulk):
    with Monitor(tmp_path / "state") as monitor:
        if bulk:
            result = monitor.observe_many([[1.0], [float("inf")]], ["good", "bad"])
            assert list(result.errors) == [1]
        else:
            monitor.observe({"a": 1.0}, "good")
            with pytest.raises(ValueError, match="infinite"):
                monitor.observe({"a": float("inf")}, "bad")
    with closing(sqlite3.connect(tmp_path / "state")) as db:
        assert db.execute("SELECT key FROM keys").fetchall() == [('"good"',)]
