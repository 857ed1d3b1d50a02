"""A new key starts from a peer's model, and the key that it replaces pages for no silence."""

import numpy as np
import pytest

from tests.fleet.hosts import (
    DAY,
    ERRORS,
    HOUR,
    REQUESTS,
    count_pages,
    create_hosts,
    create_monitor,
    wrap_values,
)

ROLLOUT = 2 * DAY + 9 * HOUR


def replace_hosts(hosts, start=ROLLOUT, step=0, overlap=0):
    """Give each host a new key, `step` apart, and `overlap` before the old key stops."""
    count = hosts.values.shape[1]
    values, interval = np.tile(hosts.values, (1, 2, 1)), hosts.seconds[1]
    result = wrap_values(values, hosts.features, interval)
    for host in range(count):
        values[hosts.select_span(start + host * step), host] = np.nan
        values[hosts.select_span(0, start + host * step - overlap), count + host] = np.nan
    return result


@pytest.mark.parametrize(
    ("step", "overlap"),
    [(0, 0), (600, 0), (300, 900), (0, -900), (2 * HOUR, 300)],
    ids=["at once", "rolling", "surge", "recreate", "slow"],
)
def test_a_rollout_alone_does_not_page_and_drops_the_old_keys(step, overlap):
    monitor = create_monitor()
    assert replace_hosts(create_hosts(), step=step, overlap=overlap).list_records(monitor) == []
    assert sorted(monitor.list_keys()) == sorted(f"host-{i}" for i in range(6, 12))
    assert monitor.status("host-0").events == 0


def test_an_outage_minutes_after_a_rollout_pages():
    hosts = replace_hosts(create_hosts())
    hosts.values[hosts.select_span(ROLLOUT + 300), :, ERRORS] *= 100
    opened = hosts.list_opened()
    assert [(r.time, r.reasons[0].feature) for r in opened] == [(ROLLOUT + 300, "errors")] * 6
    assert count_pages(opened) == 1


def test_a_new_key_knows_the_daily_cycle():
    hosts = replace_hosts(create_hosts(day_count=5), start=4 * DAY + 18 * HOUR)
    hosts.values[-1, 6] = hosts.values[hosts.select_span(12 * HOUR).start, 0]  # noon at midnight
    opened = hosts.list_opened(create_monitor(threshold=5))
    assert [(record.key, record.time) for record in opened] == [("host-6", hosts.seconds[-1])]


@pytest.mark.parametrize("name", ["requests_total", "requests"])
@pytest.mark.parametrize("feature_count", [1, 4])
def test_counters_that_restart_at_zero_are_protected(name, feature_count):
    hosts = replace_hosts(create_hosts())
    hosts.features = [name, *hosts.features[1:feature_count]]
    hosts.values = hosts.values[..., :feature_count]
    hosts.values[hosts.select_span(ROLLOUT + 900), 6, REQUESTS] *= 10
    rates = hosts.values[..., REQUESTS]
    rates[:] = np.nancumsum(rates, axis=0) + 0 * rates
    (record,) = hosts.list_opened()
    assert (record.key, record.time, record.reasons[0].kind) == ("host-6", ROLLOUT + 900, "rate")


def test_hourly_keys_are_replaced_and_protected():
    hosts = replace_hosts(create_hosts(day_count=8, interval=HOUR), start=6 * DAY, step=HOUR)
    hosts.values[hosts.select_span(6 * DAY + 2 * HOUR), 6, ERRORS] *= 100
    assert [(r.key, r.kind) for r in hosts.list_opened(end=7 * DAY)] == [("host-6", "deviation")]


@pytest.mark.parametrize("step", [0, 300])
def test_a_host_that_is_not_replaced_still_pages(step):
    hosts = replace_hosts(create_hosts(), step=step)
    hosts.values[:, 11] = np.nan
    records = hosts.list_records(labels=lambda key: {"node": int(key[5:]) % 6})
    assert [(record.key, record.kind) for record in records] == [("host-5", "silence")]


def test_a_new_key_that_dies_at_once_pages():
    hosts = replace_hosts(create_hosts())
    hosts.values[hosts.select_span(ROLLOUT + 900), 8] = np.nan
    assert [(record.key, record.kind) for record in hosts.list_records()] == [("host-8", "silence")]


@pytest.mark.parametrize(("factor", "delay"), [(20, 0), (1, -3 * HOUR)], ids=["unlike", "earlier"])
def test_a_host_that_dies_beside_an_unrelated_new_key_pages(factor, delay):
    hosts = create_hosts(host_count=7)
    hosts.values[hosts.select_span(ROLLOUT), 0] = np.nan
    hosts.values[hosts.select_span(0, ROLLOUT + delay), 6] = np.nan
    hosts.values[:, 6] *= factor
    records = hosts.list_records(end=ROLLOUT + HOUR)
    assert [record.key for record in records if record.kind == "silence"] == ["host-0"]


def test_an_unlike_new_key_warms_up_by_itself():
    hosts = create_hosts(host_count=8)
    hosts.values[hosts.select_span(0, ROLLOUT), 6:] = np.nan
    hosts.values[:, 7] *= 20
    monitor = create_monitor()
    assert hosts.list_records(monitor, end=ROLLOUT + 900) == []
    assert [monitor.status(f"host-{i}").state for i in (6, 7)] == ["normal", "warming up"]


def test_a_late_replacement_closes_the_silence():
    hosts = create_hosts()
    hosts.values[hosts.select_span(ROLLOUT, ROLLOUT + 1500), 0] = np.nan
    hosts.rename_host(0, ROLLOUT)
    records = hosts.list_records(labels=lambda key: {"pod": key})
    assert [(r.labels, r.outcome) for r in records] == [
        ({"pod": "host-0"}, None),
        ({"pod": "host-0"}, "new_normal"),
    ]


def test_records_keep_the_labels_of_a_key_that_the_same_call_drops():
    hosts = replace_hosts(create_hosts())
    hosts.values[hosts.select_span(2 * DAY, 2 * DAY + HOUR), 0, ERRORS] *= 100
    records = hosts.list_records(labels=lambda key: {"pod": key})
    assert [record.labels for record in records] == [{"pod": "host-0"}] * 2
