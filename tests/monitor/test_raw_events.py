"""What must page among raw events, such as those of an access log, and what must not."""

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import START, list_pages


def create_access_log(rng, minutes=90, request_rate=10):
    """Requests at `request_rate` a second, and whether each is in minutes 60 to 70."""
    seconds = np.cumsum(rng.exponential(1 / request_rate, 60 * request_rate * minutes))
    n = len(seconds)
    log = {
        "time": START + seconds,
        "status": rng.choice([200, 404, 500], n, p=[0.965, 0.03, 0.005]),
        "method": rng.choice(["GET", "POST"], n, p=[0.8, 0.2]),
        "ms": rng.lognormal(4, 0.5, n),
    }
    return pd.DataFrame(log), (seconds >= 3600) & (seconds < 4200)


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.slow
def test_a_rise_in_the_share_of_errors_pages_within_a_minute(rng, share):
    log, during = create_access_log(rng)
    log.loc[during & (rng.random(len(log)) < share), "status"] = 500
    (page,) = list_pages(Monitor().observe_many(log, times="time"))
    assert 0 <= page.time - START - 3600 < 60
    reason = page.reasons[0]
    assert (reason.feature, reason.kind, reason.category) == ("status", "share", "500")
    assert reason.value > 0.05
    assert reason.expected < 0.02


@pytest.mark.parametrize("has_integer_times", [False, True])
@pytest.mark.parametrize(("kept", "kind"), [(0.5, "deviation"), (0, "silence")])
@pytest.mark.slow
def test_traffic_that_halves_or_stops(rng, kept, kind, has_integer_times):
    log, during = create_access_log(rng)
    log = log[~during | (rng.random(len(log)) < kept)]
    if has_integer_times:
        log["time"] = log["time"].astype(int)
    result = Monitor().observe_many(log, times="time", advance=True)
    assert [(r.event, r.kind) for r in result.incidents] == [("open", kind), ("close", kind)]
    assert result.incidents[0].reasons[0].feature == "events"
    assert not kept or result.incidents[0].time - START - 3600 < 90
    assert result.incidents[1].time - START - 4200 < 420


@pytest.mark.slow
def test_slow_requests_in_a_busy_log_are_not_normal_after_minutes(rng):
    log, during = create_access_log(rng, 75, request_rate=50)
    log.loc[during, "ms"] *= 4
    page, close = Monitor().observe_many(log, times="time").incidents
    assert (page.reasons[0].feature, close.outcome) == ("ms", "recovered")
    assert close.time - START >= 4200


def test_a_few_odd_requests_in_a_log_s_first_seconds_are_no_page(rng):
    log, _ = create_access_log(rng, 10)
    log.loc[:99, "status"] = [200] * 97 + [404] * 3
    assert not Monitor().observe_many(log, times="time").incidents


@pytest.mark.parametrize(("peak", "day", "kept"), [(0.5, 4, 0.2), (2, 1, 0.2), (2, 5, 0.5)])
@pytest.mark.slow
def test_traffic_that_is_thin_at_night_pages_for_a_fall_at_noon(rng, seed, peak, day, kept):
    noon, end = 86_400 * day + 43_200, 86_400 * day + 50_000
    start = 17_000 * (seed % 3)
    times = np.sort(rng.uniform(start, end, int(peak * (end - start))))
    share = 0.55 - 0.45 * np.cos(2 * np.pi * times / 86_400)
    times = times[rng.random(len(times)) < share * np.where(times > noon, kept, 1)]
    result = Monitor().observe_many(rng.normal(size=(len(times), 1)), times=START + times)
    (page,) = list_pages(result)
    assert page.reasons[0].feature == "events"
    assert 0 < page.time - START - noon < 1200
