"""Series in Unix time whose cycles follow a local clock, or do not, when that clock changes."""

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import list_pages

HOUR, DAY = 3600, 86_400
CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/New_York", "2027-03-14"),
    ("America/Los_Angeles", "2026-11-01"),
    ("Australia/Sydney", "2026-10-04"),
    ("Pacific/Auckland", "2027-04-04"),
]


def is_job_running(local, minutes=30):
    return (local - 5 * HOUR) % DAY < 60 * minutes


def is_office_open(local):
    return ((local - 9 * HOUR) % DAY < 8 * HOUR) & ((local // DAY + 3) % 7 < 5)


SHAPES = {
    "a job": lambda local: 60.0 * is_job_running(local),
    "a short job": lambda local: 60.0 * is_job_running(local, 5),
    "office hours": lambda local: 60.0 * is_office_open(local),
    "a wave": lambda local: 50 * np.cos(2 * np.pi * (local / DAY - 0.6)),
}


class Weeks:
    """Four weeks before a change and ten days after it, every five minutes."""

    def __init__(self, zone, day, rng):
        sunday = pd.Timestamp(day, tz=zone)
        times = pd.date_range(sunday - pd.Timedelta(days=28), periods=38 * 288, freq="5min")
        self.change, self.unix = sunday.timestamp(), times.as_unit("s").asi8
        self.local = times.tz_localize(None).as_unit("s").asi8
        self.noise = rng.normal(100, 2, len(times))

    def list_page_times(self, shape):
        result = Monitor().observe_many((shape + self.noise)[:, None], times=self.unix)
        return [record.time for record in list_pages(result) if record.time > self.change - DAY]


@pytest.fixture(params=CHANGES, ids=" ".join)
def change(request):
    return request.param


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("clock", ["local", "unix"])
@pytest.mark.slow
def test_a_change_of_clocks_is_no_page(change, rng, shape, clock):
    weeks = Weeks(*change, rng)
    assert weeks.list_page_times(SHAPES[shape](getattr(weeks, clock))) == []


@pytest.mark.parametrize("clock", ["local", "unix"])
@pytest.mark.parametrize(("day", "delay"), [(0, 2 * HOUR + 1200), (1, HOUR + 1200), (4, 1200)])
@pytest.mark.slow
def test_a_job_that_fails_after_a_change_still_pages(change, rng, clock, day, delay):
    weeks = Weeks(*change, rng)
    runs = is_job_running(getattr(weeks, clock))
    due = weeks.unix[runs & ~np.roll(runs, 1) & (weeks.unix > weeks.change + 2 * HOUR)][day]
    first, *_ = weeks.list_page_times(60.0 * (runs & (abs(weeks.unix - due) > HOUR)))
    # Until a job has shown which clock it follows, it is given an hour past its old time.
    assert -HOUR * (day == 0) <= first - due <= delay


def test_an_outage_on_the_day_of_a_change_pages_at_once(change, rng):
    weeks = Weeks(*change, rng)
    noon = weeks.change + 12 * HOUR
    fault = -100.0 * ((weeks.unix >= noon) & (weeks.unix < noon + 2 * HOUR))
    assert weeks.list_page_times(SHAPES["a wave"](weeks.local) + fault) == [noon]


def test_a_job_that_is_an_hour_early_in_another_week_pages(rng):
    weeks = Weeks("UTC", "2026-06-07", rng)
    early = weeks.unix + HOUR * (weeks.unix > weeks.change)
    assert weeks.list_page_times(60.0 * is_job_running(early))[0] == weeks.change + 4 * HOUR


@pytest.mark.slow
def test_a_change_of_clocks_is_no_page_for_many_features(change, rng):
    weeks = Weeks(*change, rng)
    X = np.column_stack([shape(weeks.local) for shape in SHAPES.values()] * 2)
    X += rng.normal(100, 2, X.shape)
    result = Monitor().observe_many(X, times=weeks.unix)
    assert [r.reasons for r in list_pages(result) if r.time > weeks.change - DAY] == []


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Asia/Jerusalem", "2026-03-27"),
        ("Africa/Cairo", "2026-04-25"),
        ("Africa/Cairo", "2026-10-31"),
        ("America/Santiago", "2026-09-07"),
    ],
)
@pytest.mark.slow
def test_a_change_in_any_other_zone_pages_at_most_once(zone, day, shape, rng):
    weeks = Weeks(zone, day, rng)
    assert len(weeks.list_page_times(SHAPES[shape](weeks.local))) <= 1
