"""The alerting settings: by feature, as percentages, and changed on an existing state."""

import numpy as np
import pytest

from odavg_stream import Monitor
from tests.fleet.hosts import CPU, DAY, ERRORS, HOUR, LATENCY, create_hosts, create_monitor

FAULT = 2 * DAY


@pytest.mark.parametrize(("factor", "page_count"), [(1.8, 0), (2.5, 1)])
def test_min_change_takes_a_percentage_of_the_expected_value(factor, page_count):
    hosts = create_hosts(host_count=1)
    hosts.values[hosts.select_span(FAULT, FAULT + HOUR), 0, LATENCY] *= factor
    assert len(hosts.list_opened()) == 1
    assert len(hosts.list_opened(create_monitor(min_change={"latency": "110%"}))) == page_count


@pytest.mark.parametrize(
    ("adapt_after", "hours"),
    [(None, 20), ("2h", 2), ("4d", 96), ({"errors": "never"}, None), ({"cpu": "never"}, 20)],
)
def test_adapt_after_sets_when_a_lasting_change_closes_and_that_is_no_recovery(adapt_after, hours):
    hosts = create_hosts(day_count=12, host_count=1)
    hosts.values[hosts.select_span(FAULT), 0, ERRORS] += 40
    opened, *closed = hosts.list_records(create_monitor(adapt_after=adapt_after))
    assert opened.time == FAULT
    assert [record.outcome for record in closed] == ["new_normal"] * bool(hours)
    assert all(hours <= (record.time - FAULT) / HOUR <= 1.1 * hours + 1.5 for record in closed)


def test_a_change_that_never_adapts_recovers_after_weeks():
    hosts = create_hosts(day_count=20, host_count=1)
    hosts.values[hosts.select_span(FAULT, 18 * DAY), 0, ERRORS] *= 200
    _, closed = hosts.list_records(create_monitor(adapt_after="never"))
    assert closed.outcome == "recovered" and 18 * DAY < closed.time < 19 * DAY


@pytest.mark.parametrize(
    ("threshold", "features"),
    [({None: 4, "cpu": 1000}, ["latency"]), ({None: 100, "cpu": 3}, ["cpu"])],
)
def test_each_feature_can_have_its_own_threshold(threshold, features):
    hosts = create_hosts(host_count=1)
    hosts.values[hosts.select_span(FAULT, FAULT + HOUR), 0, CPU] *= 3
    hosts.values[hosts.select_span(FAULT + 9 * HOUR, FAULT + 10 * HOUR), 0, LATENCY] *= 3
    opened = hosts.list_opened(Monitor(threshold=threshold))
    assert [record.reasons[0].feature for record in opened] == features


def test_each_feature_can_have_its_own_false_alarm_rate():
    values = np.random.default_rng(0).normal(size=(20_000, 2))
    values[1000::1000] += 5
    monitor = Monitor(false_alarm_rate={"a": 0.05, None: 1e-9})
    reasons = monitor.observe_many(values, features=["a", "b"]).reasons.values()
    assert {row[0].feature for row in reasons} == {"a"}


@pytest.mark.parametrize("max_live_keys", [None, 1])
@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_changed_sensitivity_applies_to_an_existing_state(tmp_path, is_reopened, max_live_keys):
    hosts, path = create_hosts(host_count=2), tmp_path / "state.db"
    hosts.values[hosts.select_span(FAULT, FAULT + 300), :, LATENCY] *= 10
    assert hosts.list_records(Monitor(threshold=1e6)) == []
    monitor = Monitor(path, threshold=1e6, max_live_keys=max_live_keys)
    assert hosts.list_records(monitor, end=FAULT) == []
    if is_reopened:
        monitor.close()
        monitor = Monitor(path, false_alarm_rate=1e-6, max_live_keys=max_live_keys)
    else:
        monitor.update_settings(false_alarm_rate=1e-6)
    with monitor:
        assert len(hosts.list_opened(monitor, FAULT, FAULT + 300)) == 2
    with Monitor(path) as monitor:
        assert (monitor.settings.false_alarm_rate, monitor.settings.threshold) == (1e-6, None)


def test_off_clears_a_stored_setting():
    monitor = Monitor(threshold={None: 9, "cpu": 4}, timezone="Asia/Tokyo")
    monitor.update_settings(threshold="off", timezone="off")
    assert monitor.settings == Monitor().settings._replace(feature_thresholds=[])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"max_value": {"disk": "full"}}, "max_value of 'disk'.*'full'"),
        ({"min_value": float("nan")}, "min_value.*nan"),
        ({"min_value": {"disk": 96}}, "min_value of 'disk', 96.0, must be below.*95"),
        ({"forecast_horizon": "soon"}, "forecast_horizon.*'soon'"),
        ({"min_change": "-5%"}, "min_change.*'-5%'"),
        ({"adapt_after": {"cpu": "always"}}, "adapt_after of 'cpu'.*'always'"),
        ({"false_alarm_rate": {"cpu": 2}}, "false_alarm_rate of 'cpu'.*2"),
        ({"peer_by": 3}, "peer_by.*3"),
        ({"holidays": "Atlantis"}, "holidays.*'Atlantis'"),
        ({"holidays": "2026-13-01"}, "holidays.*'2026-13-01'"),
        ({"timezone": "Mars/Olympus"}, "timezone.*'Mars/Olympus'"),
        ({"mute": "2026-05-01"}, "mute window.*'2026-05-01'"),
        ({"mute": "2026-05-01/2026-05-02@"}, "keys or labels are empty"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(tmp_path, settings, named):
    with Monitor(tmp_path / "state.db", max_value=95) as monitor:
        expected = monitor.settings
        with pytest.raises(ValueError, match=named):
            monitor.update_settings(close_after=3, **settings)
        assert monitor.observe({"disk": 96}).incident.kind == "limit"
    with pytest.raises(ValueError, match=named):
        Monitor(tmp_path / "state.db", close_after=3, **settings)
    with Monitor(tmp_path / "state.db") as monitor:
        assert monitor.settings == expected


@pytest.mark.parametrize("bad_id", ["", "a", "a#", "a#1", "b#0", "a#-1", "a#0#0", "a#9-silence", 0])
def test_a_bad_id_is_named_and_changes_nothing(bad_id):
    monitor = Monitor(max_value=95)
    assert monitor.observe({"disk": 96}, "a").incident.id == "a#0"
    for call in monitor.remove_feedback, monitor.remove_mute_window:
        with pytest.raises(ValueError, match=repr(bad_id)):
            call(bad_id)
    with pytest.raises(ValueError, match=repr(str(bad_id))):
        monitor.add_feedback(bad_id, is_incident=False)
    assert monitor.list_feedback() == []
    assert monitor.add_feedback("a#0", is_incident=True).key == "a"
