"""Fixed limits, and forecasts of when a trend will cross one."""

import numpy as np
import pytest

from odavg_stream.columns.times import read_time
from odavg_stream.monitor import summarise
from tests.fleet.hosts import DAY, HOUR, create_monitor, create_series

DAYS = np.arange(12 * 288) / 288


def list_limit_records(values, **settings):
    records = create_series(values, "disk").list_records(create_monitor(**settings))
    return [record for record in records if record.kind in ("limit", "forecast")]


def draw_noise(size, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(DAYS))


@pytest.mark.parametrize("noise", [0.0, 0.1, 1.0], ids=["taken for a counter", "smooth", "noisy"])
@pytest.mark.parametrize("sign", [1, -1], ids=["max_value", "min_value"])
def test_a_filling_disk_pages_a_day_ahead_and_then_at_its_limit(noise, sign):
    used = np.minimum(50 + 5 * DAYS, 100) + draw_noise(noise)
    settings = {"max_value": {"disk": 95}} if sign > 0 else {"min_value": {"disk": 5}}
    forecast, limit = list_limit_records(used if sign > 0 else 100 - used, **settings)
    assert (forecast.kind, limit.kind) == ("forecast", "limit")
    assert forecast.time == pytest.approx(8 * DAY, abs=6 * HOUR)
    assert limit.time == pytest.approx(9 * DAY, abs=noise * 15 * HOUR + 300)
    crossing = read_time(forecast.reasons[0].crossing_time)[0] - create_series([], "disk").start
    assert crossing == pytest.approx(9 * DAY, abs=6 * HOUR)
    assert f"will reach its limit of {50 + 45 * sign} at about 2026-" in summarise(forecast.reasons)
    assert ("above" if sign > 0 else "below") in summarise(limit.reasons)


def test_a_forecast_closes_when_the_disk_is_cleaned():
    values = np.where(DAYS < 8.6, 50 + 5 * DAYS, 40) + draw_noise(0.1)
    _, closed = list_limit_records(values, max_value=95)
    assert closed.outcome == "recovered" and 8.6 * DAY < closed.time < 8.6 * DAY + 4 * HOUR


@pytest.mark.parametrize(("horizon", "expected"), [("off", []), ("3h", [8.875]), ("3d", [6])])
def test_the_horizon_sets_how_early_a_forecast_pages(horizon, expected):
    values = 50 + 5 * DAYS + draw_noise(0.02)
    records = list_limit_records(values, max_value=95, forecast_horizon=horizon)
    assert [r.time / DAY for r in records[:-1]] == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("values", "noise"),
    [
        (50 - 35 * np.cos(2 * np.pi * DAYS), 1.5),
        (50 + (20 + DAYS) * np.sin(2 * np.pi * DAYS), 1.5),
        (50 - np.where(DAYS % 7 < 5, 35, 10) * np.cos(2 * np.pi * DAYS), 1.5),
        (30 + 55 * (DAYS % 1), 0.5),
        (np.where(DAYS < 5.3, 40, 85), 1.0),
        (np.full(len(DAYS), 80), 3.0),
        (80 + 0.5 * DAYS, 0.5),
    ],
    ids=["cycle", "growing cycle", "weekends", "daily cleanup", "step", "noise", "distant"],
)
def test_no_forecast_without_a_trend_that_will_cross(values, noise, seed):
    assert list_limit_records(values + draw_noise(noise, seed), max_value=95, min_value=2) == []


def test_a_limit_pages_in_the_warm_up_never_becomes_normal_and_does_not_flap():
    values = np.where(DAYS < 10, 95.5, 60) + draw_noise(0.5)
    values[0] = 96
    opened, closed = list_limit_records(values, max_value=95)
    assert (opened.time, closed.outcome) == (0, "recovered")
    assert 10 * DAY < closed.time < 10 * DAY + 2 * HOUR


def test_removing_a_limit_closes_its_incident(tmp_path):
    series = create_series(97 + draw_noise(0.1)[:200], "disk")
    with create_monitor(tmp_path / "state.db", max_value=95) as monitor:
        (opened,) = series.list_records(monitor, end=8 * HOUR)
    with create_monitor(tmp_path / "state.db", max_value="off") as monitor:
        assert [(r.id, r.event) for r in series.list_records(monitor, 8 * HOUR)] == [
            (opened.id, "close")
        ]
