"""Timestamps that are wrong, out of order, or written differently."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import START, assert_pages, create_daily_wave, list_pages

YEAR_2099 = 4_070_908_800


def make_fleet_rows(wrong_time):
    """Five hosts by the minute. One row of host 1 has a wrong time, and host 3 stops soon after."""
    keys, times = np.tile(np.arange(5), 300), START + np.repeat(60 * np.arange(300), 5)
    is_kept = (keys != 3) | (times < START + 60 * 210)
    times[1001] = wrong_time
    return keys[is_kept], times[is_kept]


@pytest.mark.parametrize("wrong_time", [YEAR_2099, START + 98_400, START + 30_000, 0])
@pytest.mark.parametrize("batch_size", [1, 2000])
@pytest.mark.slow
def test_one_wrong_timestamp_causes_no_silence_and_hides_none(wrong_time, batch_size):
    keys, times = make_fleet_rows(wrong_time)
    monitor, records = Monitor(forget_after="7d"), []
    for start in range(0, len(keys), batch_size):
        part = slice(start, start + batch_size)
        X = np.ones((len(keys[part]), 1))
        records += monitor.observe_many(X, keys[part], times[part], advance=True).incidents
        records += monitor.advance()
    assert [(r.event, r.kind, r.key) for r in records] == [("open", "silence", 3)]
    assert 60 * 210 < records[0].time - START < 60 * 220
    assert [monitor.n_events(key) for key in range(5)] == [300, 300, 300, 210, 300]


def test_a_longer_interval_is_at_most_one_silence():
    times = START + np.r_[300 * np.arange(600), 180_000 + 3600 * np.arange(200)]
    verdicts = Monitor().observe_many(np.ones((800, 1)), times=times, advance=True)
    assert len(list_pages(verdicts)) <= 1


def test_a_longer_interval_is_at_most_one_silence_by_the_clock_too():
    monitor, records = Monitor(), []
    for second in range(0, 360_000, 300):
        records += monitor.advance(START + second)
        if second < 180_000 or not second % 3600:
            monitor.observe({"up": 1}, "a", START + second)
    assert len(records) == 1
    assert len(monitor.advance(START + 360_000 + 5 * 3600)) == 1


def test_a_first_timestamp_of_zero_changes_no_page(rng):
    X, times = rng.normal(50, 1, (3000, 1)), START + 60 * np.arange(3000)
    times[0] = 0
    assert_pages(Monitor().observe_many(X, times=times), [])


@pytest.mark.parametrize("swaps", [[1000], range(100, 2990, 20)], ids=["once", "often"])
def test_swapped_samples_of_a_counter_score_as_in_order(rng, swaps):
    rises = rng.normal(6000, 100, 3000)
    rises[2005:2015] += 2000
    order = np.arange(3000)
    for row in swaps:
        order[[row, row + 1]] = row + 1, row
    X, times = np.cumsum(rises)[order, None], START + 60 * order
    assert_pages(Monitor().observe_many(X, times=times, features=["rx_total"]), [2005], within=1)


@pytest.mark.parametrize("hours", [-5, 1])
def test_the_same_instants_in_another_zone_are_no_page(rng, hours):
    x, zone = create_daily_wave(rng, 16), timezone(timedelta(hours=hours))
    times = [
        datetime.fromtimestamp(START + 300 * row, zone if row < 10 * 288 else UTC).isoformat()
        for row in range(len(x))
    ]
    assert_pages(Monitor().observe_many(x[:, None], times=times, advance=True), [], after=2 * 288)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_that_go_back_in_time_are_reported_once(caplog, is_sorted):
    order = np.arange(1000) if is_sorted else np.random.default_rng(0).permutation(1000)
    monitor = Monitor()
    for part in np.split(START + 60 * order, 2):
        monitor.observe_many(np.ones((500, 1)), times=part)
    assert sum("go back in time" in message for message in caplog.messages) == (not is_sorted)
