"""A holiday's lower or unchanged level is no incident and is not learned. An outage on it is."""

from datetime import UTC, datetime

import numpy as np
import pytest

from odavg_stream import Monitor
from tests.fleet.hosts import (
    DAY,
    ERRORS,
    HOUR,
    REQUESTS,
    count_pages,
    create_hosts,
    create_series,
)

HOLIDAY = 4 * DAY
NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def create_holiday(shift=0, factor=0.45):
    hosts = create_hosts(day_count=5.6, host_count=3, start=NEW_YEAR - HOLIDAY)
    hosts.history_seconds = HOLIDAY - HOUR
    hosts.values[hosts.select_span(HOLIDAY + shift, HOLIDAY + shift + DAY), :, :2] *= factor
    return hosts


@pytest.mark.parametrize("holidays", ["US", "de-by", ["2027-01-01"]])
@pytest.mark.parametrize("factor", [0.45, 1])
def test_a_lower_or_usual_level_does_not_page(holidays, factor):
    assert create_holiday(factor=factor).list_records(Monitor(holidays=holidays)) == []


def test_without_the_setting_it_is_one_page():
    assert count_pages(create_holiday().list_opened(Monitor(), end=HOLIDAY + DAY / 2)) == 1


def test_it_is_not_learned():
    hosts = create_holiday()
    start = HOLIDAY + DAY + 12 * HOUR
    hosts.values[hosts.select_span(start), 0, :2] *= 0.45
    (record,) = hosts.list_opened(Monitor(holidays="US"), end=start + HOUR)
    expected = {reason.feature: reason.expected for reason in record.reasons}
    assert record.time == start and expected["requests"] == pytest.approx(280, rel=0.1)


@pytest.mark.parametrize(("feature", "factor"), [(ERRORS, 50), (REQUESTS, 0.0), (REQUESTS, 0.2)])
def test_an_outage_on_it_pages_and_recovers(feature, factor):
    hosts, start = create_holiday(), HOLIDAY + 14 * HOUR
    hosts.values[hosts.select_span(start, start + HOUR), 0, feature] *= factor
    opened, closed = hosts.list_records(Monitor(holidays="US"))
    assert (opened.time, opened.reasons[0].feature) == (start, hosts.features[feature])
    assert closed.outcome == "recovered" and closed.time < start + 4 * HOUR


@pytest.mark.parametrize(("holidays", "is_paged"), [("US", False), (None, True)])
def test_office_hours_that_do_not_begin_do_not_page(holidays, is_paged):
    seconds = 300 * np.arange(6 * 288)
    is_working = (seconds % DAY >= 9 * HOUR) & (seconds % DAY < 17 * HOUR) & (seconds // DAY != 4)
    values = np.where(is_working, 500, 20) * np.random.default_rng(0).normal(1, 0.03, len(seconds))
    series = create_series(values, "logins", start=NEW_YEAR - HOLIDAY)
    series.history_seconds = HOLIDAY
    assert bool(series.list_opened(Monitor(holidays=holidays), end=HOLIDAY + DAY)) == is_paged


@pytest.mark.parametrize(("timezone", "is_paged"), [("America/New_York", False), (None, True)])
def test_it_begins_at_midnight_in_the_timezone(timezone, is_paged):
    monitor = Monitor(holidays="US", timezone=timezone)
    assert bool(create_holiday(shift=5 * HOUR).list_records(monitor)) == is_paged


@pytest.mark.parametrize(("factor", "paged_days"), [(0.45, [75]), (0.0, [60, 75])])
def test_daily_totals(factor, paged_days):
    values = np.random.default_rng(0).normal(1000, 20, 80)
    values[[60, 75]] *= factor, 0.45
    series = create_series(values, "orders", DAY, NEW_YEAR - 60 * DAY)
    opened = series.list_opened(Monitor(holidays="US"))
    assert [record.time / DAY for record in opened] == paged_days
