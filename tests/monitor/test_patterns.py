"""Shapes, sparse data and short histories. Rows are a minute apart unless said."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import DAY, START, assert_pages, list_pages, observe_timed

SECONDS_PER_DAY = 86_400
SHARED = Path(__file__).parents[3] / "shared"


@pytest.mark.parametrize("period", [37, 100, 410])
def test_a_wave_that_stays_at_its_mean(rng, period):
    x = 50 + 20 * np.sin(2 * np.pi * np.arange(9000) / period)
    start = 7000 + int(rng.integers(period))
    x[start : start + 300] = 50
    assert_pages(
        observe_timed(x + rng.normal(size=len(x))), [start], after=DAY, within=max(period, 100)
    )


@pytest.mark.parametrize("noise", [0, 5])
@pytest.mark.parametrize("period", [45, 120])
def test_a_sawtooth_whose_minimum_rises(rng, period, noise):
    rows, start = np.arange(9000), 50 * period if period > 100 else 150 * period
    minimum = np.where((rows >= start) & (rows < start + 360), 800, 300)
    x = minimum + (900 - minimum) * (rows % period) / period + rng.normal(0, noise, len(rows))
    assert_pages(observe_timed(x), [start], after=DAY, within=360)


@pytest.mark.parametrize("period", [131.4, 190])
def test_the_falls_of_a_long_sawtooth_are_learned(rng, period):
    x = 300 + 600 * (np.arange(9000) % period) / period + rng.normal(0, 5, 9000)
    assert_pages(observe_timed(x, 300), [], after=1000)


@pytest.mark.parametrize("growth", ["linear", "exponential"])
def test_the_new_highs_of_a_growing_series_are_no_pages(rng, growth):
    rows = np.arange(9000)
    level = 100 + rows / 60 if growth == "linear" else 100 * np.exp(rows / 3600)
    noise = rng.normal(size=len(rows)) * (2 if growth == "linear" else 0.02 * level)
    assert_pages(observe_timed(level + noise, 300), [])


@pytest.mark.parametrize(("interval", "minutes"), [(60, 540), (300, 540), (300, 10)])
def test_office_hours_and_a_workday_job_page_at_most_once_after_16_days(rng, interval, minutes):
    times = START + interval * np.arange(35 * SECONDS_PER_DAY // interval)
    is_workday = (times // SECONDS_PER_DAY + 3) % 7 < 5
    is_busy = is_workday & ((times - 8 * 3600) % SECONDS_PER_DAY < 60 * minutes)
    result = observe_timed(rng.normal(100, 2, len(times)) + 60 * is_busy, interval)
    assert sum(page.time > START + 16 * SECONDS_PER_DAY for page in list_pages(result)) <= 1


@pytest.mark.parametrize(("days", "shift"), [(10, -100), (20, 24)])
def test_a_fault_of_weeks_in_daily_data_is_one_page(rng, days, shift):
    x = rng.normal(100, 2, 400)
    x[250 : 250 + days] += shift
    assert_pages(observe_timed(x, SECONDS_PER_DAY), [250], within=0)


def test_a_shift_that_is_large_only_for_its_time_of_day(rng):
    hours = np.arange(12 * DAY) % DAY / 60
    x = 100 + rng.normal(size=len(hours)) * np.where((hours >= 7) & (hours < 20), 2, 20)
    noon = 10 * DAY + 720
    x[noon : noon + 60] += 24
    assert_pages(observe_timed(x), [noon], after=4 * DAY, within=60)


@pytest.mark.parametrize("factor", [0.4, 0])
def test_a_tenfold_day_hides_no_later_drop_in_daily_data(rng, factor):
    x = 1000 * np.where(np.arange(130) % 7 >= 5, 0.6, 1) * rng.normal(1, 0.03, 130)
    x[92] *= 10
    x[107] *= factor
    assert_pages(observe_timed(x, SECONDS_PER_DAY), [92, 107], after=21, within=0)


def test_a_monthly_pattern_in_daily_data(rng):
    days = pd.date_range("2025-01-01", periods=640)
    x = 100 * np.where(days.day == 1, 3, 1) * rng.normal(1, 0.03, len(days))
    row = days.get_loc("2026-05-16")
    x[row] *= 3
    verdicts = Monitor().observe_many(x[:, None], times=days.to_series())
    assert_pages(verdicts, [row], after=70, within=0)


def test_four_weeks_of_daily_values_are_enough(rng):
    x = rng.normal(100, 1, 29)
    x[28] *= 1.25
    assert_pages(observe_timed(x, SECONDS_PER_DAY), [28], within=0)


@pytest.mark.parametrize("name", ["rows", "row_count"])
@pytest.mark.parametrize("kept", [0.6, 0])
def test_a_growing_table_that_loses_rows(rng, kept, name):
    x = 1e5 + np.cumsum(rng.poisson(1000, 120)).astype(float)
    x[90:] -= (1 - kept) * x[90]
    assert_pages(observe_timed(x, SECONDS_PER_DAY, [name]), [90], within=0)


@pytest.mark.parametrize("interval", [60, SECONDS_PER_DAY])
def test_a_counter_s_reset_is_no_page(rng, interval):
    x = 1e5 + np.cumsum(rng.poisson(1000, 120)).astype(float)
    x[90:] -= x[89]
    assert_pages(observe_timed(x, interval, ["sent"]), [])


@pytest.mark.parametrize(("rows", "value"), [([7], 2**32 - 1), ([0, 1, 2], 2**64 - 1)])
def test_a_huge_first_value_hides_no_fault(rng, rows, value):
    x, starts = rng.normal(50, 1, 5000), [300, 1500, 4000]
    x[rows] = float(value)
    for start in starts:
        x[start : start + 10] += 20
    assert_pages(observe_timed(x), starts, within=2)


def test_a_fault_soon_after_a_series_has_come_alive(rng):
    x = np.r_[np.zeros(300), rng.normal(50, 1, 2000)]
    normal_row = observe_timed(x).incidents[1].row
    x[normal_row + 100 : normal_row + 110] += 20
    assert_pages(observe_timed(x), [300, normal_row + 100], within=2)


def test_a_fault_that_recurs_every_few_hours_is_in_an_incident_each_time(rng):
    starts = 200 + np.cumsum(rng.integers(180, 300, 30))
    x = rng.normal(50, 1, starts[-1] + 100)
    for start in starts:
        x[start : start + 10] += 20
    records = observe_timed(x).incidents
    opens, closes = ([r.row for r in records if r.event == event] for event in ("open", "close"))
    spans = list(zip(opens, closes, strict=True))
    assert [s for s in starts if not any(a < s + 10 and s <= b for a, b in spans)] == []


@pytest.mark.skipif(not SHARED.exists(), reason="the outside data is absent")
def test_spikes_every_few_days_in_a_real_kpi_page():
    with np.load(SHARED / "data/incidents/aiops/a8c06b47.npz") as stream:
        x, times = stream["X"], stream["t"]
    rows = np.array([r.row for r in list_pages(Monitor().observe_many(x, times=times))])
    spikes = np.flatnonzero(x[:, 0] > 10)
    starts = spikes[(np.diff(spikes, prepend=0) > 100) & (spikes > 750)]
    assert np.mean([((rows > s - 50) & (rows < s + 5)).any() for s in starts]) >= 0.7


@pytest.mark.parametrize("feature_count", [1, 6])
def test_the_first_morning_of_a_daily_rise_is_no_page(rng, feature_count):
    load = 0.55 - 0.45 * np.cos(2 * np.pi * (np.arange(DAY) / DAY - 1 / 12))
    X = (20 + 50 * load[:, None]) * rng.normal(1, 0.03, (DAY, feature_count))
    assert_pages(Monitor().observe_many(X, times=START + 60 * np.arange(DAY)), [])


@pytest.mark.parametrize(
    ("is_weekend", "factor", "has_page"),
    [(True, 0.7, False), (False, 0.7, True), (True, 0.1, True)],
)
def test_a_first_weekend_is_no_page_unless_it_is_an_outage(rng, is_weekend, factor, has_page):
    start, rows = START - (2 if is_weekend else 5) * 86_400, np.arange(5 * 288)  # from a Thursday
    load = (0.6 - 0.4 * np.cos(2 * np.pi * rows / 288)) * np.where(rows >= 4 * 288, factor, 1)
    X = 100 * load[:, None] * rng.normal(1, 0.05, (len(rows), 4))
    pages = list_pages(Monitor().observe_many(X, times=start + 300 * rows))
    assert any(page.row >= 4 * 288 for page in pages) == has_page
