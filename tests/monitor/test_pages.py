"""What must page on default settings, and what must not. Rows are a minute apart unless said."""

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from odavg_stream.monitor import summarise
from tests.monitor.streams import (
    DAY,
    START,
    assert_pages,
    create_daily_wave,
    list_pages,
    observe_timed,
)


def test_a_nightly_job_is_learned_and_pages_at_noon_or_when_it_fails(rng, seed):
    shift = seed % 3
    minute = np.arange(14 * DAY) % DAY
    x = rng.normal(20, 2, len(minute)) + 60 * ((minute >= 120 + shift) & (minute < 140 + shift))
    noon, failed = 10 * DAY + 720, 12 * DAY + 120 + shift
    x[noon : noon + 20] += 60
    x[failed : failed + 20] -= 60
    assert_pages(observe_timed(x), [noon, failed], after=7 * DAY, within=20)


def test_a_nightly_job_in_several_features_is_learned(rng):
    minute = np.arange(14 * DAY) % DAY
    X = rng.normal(20, 2, (len(minute), 5)) + 60 * ((minute >= 122) & (minute < 142))[:, None]
    assert_pages(observe_timed(X), [], after=7 * DAY)


@pytest.mark.parametrize(
    ("late", "varies", "minutes"), [(4, 0, 20), (0, 0.2, 20), (0, 0.1, 2)], ids=str
)
@pytest.mark.parametrize("width", [1, 20])
@pytest.mark.slow
def test_a_nightly_job_may_start_late_or_vary(rng, width, late, varies, minutes):
    X = rng.normal(20, 2, (16 * DAY, width))
    for night in range(16):
        first = night * DAY + 200 + rng.integers(-late, late + 1)
        X[first : first + minutes, :6] += 60 * rng.uniform(1 - varies, 1 + varies)
    assert_pages(observe_timed(X), [], after=7 * DAY)


def test_a_nightly_job_on_a_daily_wave_is_learned(rng, seed):
    shift = seed % 3
    minute = np.arange(16 * DAY) % DAY - shift
    x = create_daily_wave(rng, 16, DAY) + 1500 * ((minute >= 922) & (minute < 942))
    assert_pages(observe_timed(x), [], after=7 * DAY)


def test_a_nightly_job_that_fails_pages_in_data_by_ten_seconds(rng):
    day, first = 6 * DAY, 6 * 120
    x = rng.normal(20, 2, 10 * day)
    for night in range(9):
        x[night * day + first : night * day + first + 120] += 60
    assert_pages(observe_timed(x, 10), [9 * day + first], after=7 * day, within=120)


def test_a_weekly_job_is_learned(rng):
    minute = np.arange(36 * DAY) % (7 * DAY)
    x = rng.normal(20, 2, len(minute)) + 60 * ((minute >= 500) & (minute < 560))
    assert_pages(observe_timed(x), [], after=15 * DAY)


@pytest.mark.parametrize("step", [60, 300, 3600])
@pytest.mark.slow
def test_quiet_weekends_are_learned_and_a_weekday_collapse_pages(rng, seed, step):
    shift = seed % 3
    day = 86_400 // step
    weekend = (np.arange(63 * day) // day + shift) % 7 >= 5
    x = create_daily_wave(rng, 63, day) * np.where(weekend, 0.3, 1)
    fall = (58 - shift) * day + day // 2
    x[fall : fall + max(day // 24, 2)] = 0
    assert_pages(observe_timed(x, step), [fall], after=15 * day)


@pytest.mark.parametrize("first_day", [0, 5], ids=["Monday", "Saturday"])
@pytest.mark.slow
def test_weekends_are_learned_where_they_begin_with_a_large_step(rng, first_day):
    weekend = (np.arange(35 * DAY) // DAY + first_day) % 7 >= 5
    x = np.roll(create_daily_wave(rng, 35, DAY), DAY // 3) * np.where(weekend, 0.3, 1)
    assert_pages(observe_timed(x), [], after=14 * DAY - 15)


@pytest.mark.parametrize("width", [2, 10])
def test_the_first_days_of_several_daily_waves_are_quiet(rng, width):
    X = np.column_stack([np.roll(create_daily_wave(rng, 3, DAY), 100) for _ in range(width)])
    assert_pages(observe_timed(X), [])


@pytest.mark.parametrize("factor", [0.5, 1.5])
@pytest.mark.parametrize("hour", [9, 13])
def test_a_lasting_change_of_an_hourly_wave_pages_once(rng, factor, hour):
    x, change = create_daily_wave(rng, 18, 24), 10 * 24 + hour
    x[change:] *= factor
    assert_pages(observe_timed(x, 3600), [change], after=48, within=2)


def test_a_fall_at_noon_to_a_value_that_is_normal_at_night(rng):
    x, noon = create_daily_wave(rng, 16), 10 * 288 + 144
    x[noon : noon + 24] *= 0.2
    result = observe_timed(x, 300)
    assert_pages(result, [noon], after=2 * 288)
    assert list_pages(result)[-1].reasons[0].expected == pytest.approx(1000, rel=0.1)
    assert result.incidents[-1].outcome == "recovered"


@pytest.mark.parametrize("hour", [0, 6, 15])
def test_a_wave_that_sticks_for_a_day(rng, hour):
    x, first = create_daily_wave(rng, 16), 10 * 288 + 12 * hour
    x[first : first + 288] = 550
    assert_pages(observe_timed(x, 300), [first], after=2 * 288, within=60)


@pytest.mark.parametrize("days", [1, 3, 8])
@pytest.mark.slow
def test_a_stuck_wave_that_moves_again_is_no_second_page(rng, days):
    x, first = create_daily_wave(rng, 20, DAY), 9 * DAY + 30
    x[first : first + days * DAY] = 550
    assert_pages(observe_timed(x), [first], after=2 * DAY)


def test_a_constant_that_changes_for_good_is_expected_at_its_new_value(seed):
    shift = seed % 3
    x = np.repeat([5.0, 80.0, 120.0], 3000 + shift)
    result = observe_timed(x)
    assert_pages(result, [3000 + shift, 6000 + 2 * shift])
    assert [page.reasons[0].expected for page in list_pages(result)] == pytest.approx(
        [5, 80], abs=0.1
    )


def test_a_rare_count_pages_no_more_for_being_scaled_to_a_fraction(rng):
    blips = np.zeros(20_000)
    blips[rng.choice(np.arange(1000, 18_000, 2000), 6, replace=False)] = 1
    blips[19_000:19_030] = 9
    first = np.flatnonzero(blips)[0]
    assert_pages(observe_timed(blips / 27), [19_000], after=first + 1)


def test_a_fault_that_is_noisy_itself_is_one_page(rng):
    x = rng.poisson(2, 9000).astype(float)
    x[6000:6400] = rng.poisson(12, 400)
    result = observe_timed(x)
    assert_pages(result, [6000], after=3000)
    assert result.incidents[-1].row >= 6400


def test_an_outage_whose_noise_grows_with_its_level_closes_as_it_ends(rng):
    x = rng.lognormal(0, 0.15, 4000)
    x[3000:3100] *= 40
    _, close = observe_timed(x).incidents
    assert (close.outcome, 3100 < close.row < 3130) == ("recovered", True)


@pytest.mark.parametrize("factor", [3, 5, 10])
def test_noise_that_grows_for_good_is_one_page_and_never_recovered(rng, factor):
    x = rng.normal(100, 2, 9000)
    x[4000:] = rng.normal(100, 2 * factor, 5000)
    result = observe_timed(x)
    assert_pages(result, [4000], within=30)
    assert result.incidents[-1].outcome == "new_normal"
    assert result.incidents[-1].row < 4000 + DAY


def test_noise_that_grows_for_a_while_recovers_when_it_ends(rng):
    x = rng.normal(100, 2, 6000)
    x[4000:4400] = rng.normal(100, 10, 400)
    page, close = observe_timed(x).incidents
    assert 4000 <= page.row < 4030
    assert close.outcome == "recovered"
    assert 4400 < close.row < 4550


@pytest.mark.parametrize("first", [4300, 4400, 4500, 4600])
def test_an_outage_amid_grown_noise_is_a_page_of_its_own(rng, first):
    x = rng.normal(100, 2, 5000)
    x[4000:] = rng.normal(100, 10, 1000)
    x[first : first + 30] = 400
    assert_pages(observe_timed(x[: first + 60]), [4000, first], within=30)


def test_a_calm_move_to_a_new_high_pages(rng):
    x = rng.normal(50, 1, 6000)
    for first in range(300, 5000, 288):  # deep dips, which widen the limits
        x[first + rng.integers(100) :][:12] -= rng.uniform(0, 30, 12)
    x[5500:5510] += 10
    assert_pages(observe_timed(x, 300), [5500], after=5100)
    assert_pages(observe_timed(x, 300, direction="down"), [], after=5100)


@pytest.mark.parametrize(("left", "outcome"), [(3, "recovered"), (25, "new_normal")])
def test_a_fault_that_recedes_has_recovered_only_if_little_is_left(rng, left, outcome):
    x = rng.normal(100, 1, 9000)
    x[5000:5600] += 60
    x[5600:] += left
    result = observe_timed(x)
    assert_pages(result, [5000])
    assert result.incidents[-1].outcome == outcome
    assert result.incidents[-1].row < 5000 + DAY


def test_any_metric_that_goes_still(rng):
    x = rng.normal(50, 3, 8000)
    x[5000:5500] = 50
    result = observe_timed(x)
    assert_pages(result, [5000], within=60)
    assert summarise(list_pages(result)[0].reasons) == "0 is stuck at 50"


@pytest.mark.parametrize(
    ("direction", "pages"), [(None, [5000, 5240, 5600]), ("up", [5240, 5600])], ids=["both", "up"]
)
def test_one_incident_swallows_no_other(rng, direction, pages):
    X = np.column_stack([rng.normal(120, 8, 8000), rng.poisson(2, 8000)])
    X[5000:, 0] /= 2
    X[5240:5300, 0] = rng.normal(900, 30, 60)
    X[5600:5660, 1] = 300
    result = observe_timed(X, direction=direction)
    assert_pages(result, pages)
    assert list_pages(result)[-2].reasons[0].expected == pytest.approx(60, abs=8)
    closes = {r.id: r.outcome for r in result.incidents if r.event == "close"}
    outcomes = [closes[record.id] for record in list_pages(result)]
    assert outcomes == ["new_normal", "recovered", "recovered"][-len(pages) :]


def test_faults_of_two_features_overlap_as_two_incidents(rng):
    X = rng.normal(100, 5, (6000, 2))
    X[4000:4600, 0] += 80
    X[4200:4260, 1] += 80
    records = [(r.event, r.reasons[0].feature) for r in observe_timed(X).incidents]
    assert records == [("open", 0), ("open", 1), ("close", 1), ("close", 0)]


@pytest.mark.parametrize("first", [20, 100, 3000])
def test_a_hundredfold_spike_hides_no_later_fault(rng, first):
    x = rng.normal(100, 5, 7000)
    x[first : first + 15] *= 100
    x[first + 1500 : first + 1515] += 40
    assert_pages(observe_timed(x), [first, first + 1500][first < 50 :], after=50)


def test_a_hundredfold_spike_hides_no_later_fault_among_many_features(rng):
    X = rng.normal(100, 5, (5000, 10))
    X[2000:2015, 0] *= 100
    X[3500:3515, 0] += 40
    assert_pages(observe_timed(X), [2000, 3500], within=10)


@pytest.mark.parametrize("cyclic", [False, True])
def test_a_lasting_change_pages_once_and_is_normal_within_a_day(rng, cyclic):
    x = create_daily_wave(rng, 16, DAY) if cyclic else rng.normal(120, 8, 16 * DAY)
    change = 9 * DAY + 700
    x[change:] *= 1.5
    result = observe_timed(x)
    assert_pages(result, [change], after=2 * DAY)
    assert result.incidents[-1].outcome == "new_normal"
    assert result.incidents[-1].row < change + DAY


def test_steady_growth_hides_no_rise_after_two_months(rng):
    x = rng.normal(size=64 * DAY) + np.arange(64 * DAY) / 50
    x[62 * DAY + 500 :][:30] += 12
    assert_pages(observe_timed(x), [62 * DAY + 500], after=7 * DAY)


def test_a_slow_leak_pages_once(rng):
    x = rng.normal(0, 1, 14_000) + np.clip(np.arange(14_000) - 5000, 0, 4000) / 100
    assert_pages(observe_timed(x), [5000], within=600)


@pytest.mark.parametrize("cyclic", [False, True])
def test_an_outage_at_odd_hours_pages_each_time(rng, cyclic):
    day = 288 if cyclic else DAY
    x = create_daily_wave(rng, 20) if cyclic else rng.normal(100, 5, 20 * day)
    outages = [(8 + 2 * n) * day + int(rng.integers(day // 4, 3 * day // 4)) for n in range(5)]
    for first in outages:
        x[first : first + day // 12] *= 0.05 if cyclic else 1.5
    assert_pages(observe_timed(x, 86_400 // day), outages, after=2 * day)


@pytest.mark.parametrize("shift", [20, 60, 2000])
def test_a_long_fault_is_never_recovered_and_its_end_is_no_page(rng, shift):
    x = rng.normal(100, 5, 20_000)
    x[8000:11_000] += shift
    result = observe_timed(x)
    assert_pages(result, [8000])
    assert not [r for r in result.incidents if r.outcome == "recovered" and r.row < 11_000]


@pytest.mark.parametrize("name", ["requests_total", "rx"])
def test_a_running_total_is_judged_by_its_rate_through_a_reset(rng, name):
    rises = rng.poisson(600, 9000).astype(float)
    rises[5000:5030] *= 10
    total = 2e9 + np.cumsum(rises)
    total[7000:] -= total[6999]
    result = observe_timed(
        np.column_stack([total, rng.normal(size=9000)]), features=[name, "other"]
    )
    assert_pages(result, [5000])
    reason = list_pages(result)[0].to_dict()["reasons"][0]
    assert (reason["feature"], reason["kind"], reason["per"]) == (name, "rate", "second")
    assert (reason["value"], reason["expected"]) == pytest.approx((100, 10), rel=0.15)


def test_a_disk_that_fills_in_small_steps_is_no_page_once_it_is_known_to_rise(seed):
    shift = seed % 3
    used = (40 + np.arange(14_000) / (1000 + 100 * shift)).round(1)
    assert_pages(observe_timed(used), [], after=200)


def test_an_odd_combination_pages_and_is_not_recovered_while_it_lasts(rng):
    X = rng.normal(size=(9000, 1)) + rng.normal(0, 0.15, (9000, 2))
    X[7000:7400] = rng.normal((1.3, -1.3), 0.15, (400, 2))
    result = observe_timed(X)
    assert_pages(result, [7000], within=20)
    assert result.incidents[-1].row >= 7400


def test_an_odd_combination_during_another_feature_s_fault_is_a_page_of_its_own(rng):
    X = rng.normal(size=(7200, 1)) + rng.normal(0, 0.15, (7200, 3))
    X[:, 2] = rng.normal(size=7200)
    X[6000:7000, 2] += 30
    X[6500:6800, :2] = rng.normal((1.3, -1.3), 0.15, (300, 2)) * rng.choice([-1, 1], (300, 1))
    result = observe_timed(X)
    assert_pages(result, [6000, 6500], within=20)
    _, page, close, _ = result.incidents
    assert {reason.feature for reason in page.reasons} == {0, 1}
    assert (close.id, close.row // 100) == (page.id, 68)

    monitor, times = Monitor(), START + 60 * np.arange(len(X))
    verdicts = [monitor.observe(dict(enumerate(x)), time=t) for x, t in zip(X, times, strict=True)]
    assert [verdict.incident for verdict in verdicts if verdict.incident] == result.incidents


def test_a_mild_change_of_many_features_pages_and_so_does_one_feature_of_many(rng):
    X = rng.normal(size=(9000, 10))
    X[6000:6030] += 3
    X[7000:7030, 0] += 8
    X[8000, 3] = 20
    assert_pages(observe_timed(X), [6000, 7000, 8000], within=15)


def test_a_flag_that_falls_pages_and_a_rare_count_does_not(rng):
    X = np.column_stack([np.ones(9000), rng.poisson(0.002, 9000)])
    X[6000:6020, 0] = 0
    assert_pages(observe_timed(X), [6000], within=10)


@pytest.mark.parametrize("width", [1, 10])
@pytest.mark.parametrize(("up", "down"), [(1, 0), (3, 2), (0.999, 0)])
@pytest.mark.slow
def test_a_flag_that_falls_again_pages_each_time(rng, up, down, width):
    X = rng.normal(size=(12 * DAY, width))
    X[:, 0] = up
    outages = [(2 + 2 * n) * DAY + 250 * n for n in range(5)]
    for first in outages:
        X[first : first + 10, 0] = down
    assert_pages(observe_timed(X), outages)


def test_a_long_fault_of_one_feature_is_no_page_for_the_others(rng):
    X = rng.normal(size=(12 * DAY, 10))
    X[:, 0] = 0
    faults = [(2 + 2 * n) * DAY + 250 * n for n in range(5)]
    for first in faults:
        X[first : first + 120, 0] = 1
    assert_pages(observe_timed(X), faults, within=40)


def test_a_new_code_in_a_slow_stream_pages(rng):
    status = rng.choice([200, 304, 404], 3000, p=[0.9, 0.07, 0.03])
    status[2500:2530] = 500
    result = observe_timed(pd.DataFrame({"status": status, "ms": rng.normal(120, 8, 3000)}))
    assert_pages(result, [2500], after=300, within=20)
    assert "status=500" in summarise(list_pages(result)[-1].reasons)


def test_min_change_holds_back_small_changes_of_its_feature_alone(rng):
    X = rng.normal(30, 0.1, (6000, 2))
    X[3000:3030, 0] += 3
    X[4000:4030, 0] += 8
    X[5000:5030, 1] += 3
    assert_pages(observe_timed(X), [3000, 4000, 5000])
    assert_pages(observe_timed(X, min_change={0: 5}), [4000, 5000])
    assert_pages(observe_timed(X, min_change=5), [4000])
    assert_pages(observe_timed(X, direction={0: "down"}), [5000])


@pytest.mark.parametrize("zone", ["aware", "naive"])
@pytest.mark.parametrize("first", ["2026-03-15", "2026-10-11"])
def test_a_clock_change_does_no_harm(rng, first, zone):
    times = pd.date_range(first, periods=20 * 288, freq="5min", tz="Europe/Berlin")
    busy = 550 - 450 * np.cos(2 * np.pi * (times.hour + times.minute / 60).to_numpy() / 24)
    total = np.cumsum(rng.poisson(600, len(times)))
    X = np.column_stack([busy * rng.normal(1, 0.04, len(times)), total])
    times = times if zone == "aware" else times.tz_localize(None)
    assert_pages(Monitor().observe_many(X, times=times.to_series()), [], after=2 * 288)


def test_gaps_and_repeated_backward_or_wild_times_do_no_harm(rng):
    x, noon = create_daily_wave(rng, 20), 18 * 288 + 144
    x[noon : noon + 24] *= 0.2
    times = START + 300.0 * np.arange(len(x)) + rng.uniform(-40, 40, len(x))
    times[1000:1010] = times[1000]
    times[[2000, 2001]] = times[[2001, 2000]]
    times[[2500, 3500, 3700]] = 0, 4e9, np.nan
    kept = rng.random(len(x)) > 0.1
    kept[3000:3100] = kept[4000:4400] = False
    kept[noon] = True
    result = Monitor().observe_many(x[kept, None], times=times[kept])
    assert_pages(result, [kept[:noon].sum()], after=2 * 288)


@pytest.mark.parametrize("height", [30, 100, 300, 10_000])
def test_one_spike_is_one_alert(rng, height):
    X = rng.normal(size=(3000, 3))
    X[1995, 0] += height
    assert np.flatnonzero(observe_timed(X).alerts[300:]).tolist() == [1995 - 300]


def test_text_that_never_changes_makes_no_page_less_likely(rng):
    frame, noon = pd.DataFrame({"load": create_daily_wave(rng, 4, DAY)}), 3 * DAY + 720
    frame.loc[noon, "load"] = 500
    labelled = frame.assign(host="web-1", region="eu", stage="live")
    plain, result = Monitor().observe_many(frame), Monitor().observe_many(labelled)
    assert_pages(result, [noon], after=noon)
    assert result.scores[noon] == plain.scores[noon]
