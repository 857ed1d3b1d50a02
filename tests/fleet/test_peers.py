"""A key that leaves its peers pages, and keys that never tracked each other do not."""

import numpy as np
import pytest

from odavg_stream.monitor import Monitor, summarise
from odavg_stream.training.fleets import FEATURES, simulate_fleet
from tests.fleet.hosts import DAY, HOUR, LATENCY, create_hosts, create_monitor, wrap_values


def add_drift(hosts, daily_share, start=2 * DAY, end=np.inf):
    span = hosts.select_span(start, end)
    hosts.values[span, 0, LATENCY] *= 1 + daily_share * (hosts.seconds[span] - start) / DAY


def list_departures(hosts, monitor=None, **options):
    return [record for record in hosts.list_records(monitor, **options) if record.kind == "peer"]


@pytest.mark.parametrize(
    ("daily_share", "interval", "max_days"), [(0.08, 300, 2), (0.01, 900, 13), (0.002, HOUR, 70)]
)
def test_a_drift_pages_however_slow_and_stays_open(daily_share, interval, max_days):
    hosts = create_hosts(day_count=5 + max_days, interval=interval)
    add_drift(hosts, daily_share)
    monitor = create_monitor()
    (record,) = list_departures(hosts, monitor)
    assert record.key == "host-0" and record.time < (2 + max_days) * DAY
    assert summarise(record.reasons).startswith("latency=")
    assert summarise(record.reasons).endswith("from its peers)")
    assert record.reasons[0].expected == pytest.approx(90, rel=0.1)
    assert monitor.status("host-0").state == "incident"


def test_a_key_that_returns_to_its_peers_has_recovered():
    hosts = create_hosts(day_count=6)
    add_drift(hosts, 0.1, end=5 * DAY)
    opened, closed = list_departures(hosts)
    assert (closed.id, closed.outcome) == (opened.id, "recovered")
    assert 5 * DAY < closed.time < 5 * DAY + 4 * HOUR


def test_a_change_of_all_keys_or_a_short_fault_is_no_departure():
    hosts = create_hosts(day_count=6)
    hosts.values[:, :, LATENCY] *= np.linspace(1, 2, len(hosts.values))[:, None]
    hosts.values[hosts.select_span(3 * DAY, 3 * DAY + 2 * HOUR), 0, LATENCY] *= 10
    monitor = create_monitor()
    assert list_departures(hosts, monitor) == []
    assert len(monitor.list_peers("host-0")) == 5


def test_a_step_that_becomes_normal_stays_one_page_until_the_key_is_like_its_peers():
    hosts = create_hosts(day_count=5)
    hosts.values[hosts.select_span(2 * DAY), 0, LATENCY] *= 3
    monitor = create_monitor()
    assert [record.kind for record in hosts.list_opened(monitor)] == ["deviation", "peer"]
    (group,) = monitor.list_groups()
    assert (len(group.incident_ids), group.open_count) == (2, 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("host_count", [3, 12])
@pytest.mark.parametrize("level", [0, 30, 300])
@pytest.mark.slow
def test_random_walks_are_never_compared(seed, host_count, level):
    steps = np.random.default_rng(seed).normal(0, 0.5, (20 * 96, host_count, 1))
    assert list_departures(wrap_values(level + steps.cumsum(axis=0), ["queue"], 900)) == []


def test_keys_of_different_scales_are_not_peers():
    hosts = create_hosts(day_count=5)
    hosts.values *= 3.0 ** np.arange(6)[:, None]
    add_drift(hosts, 0.1)
    monitor = create_monitor()
    assert list_departures(hosts, monitor) == []
    assert monitor.list_peers("host-0") == []


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_each_service_is_a_cluster_and_unlike_hosts_never_page(seed):
    fleet = simulate_fleet(seed, host_count=4, unlike_count=12, interval=900, fault_count=0)
    monitor = create_monitor()
    records = monitor.observe_many(fleet.table, "host", "time", features=FEATURES).incidents
    assert [record.key for record in records if record.kind == "peer"] == fleet.causes[0].hosts
    for service in "web", "api", "search":
        assert {f"{service}-0{i}" for i in (1, 2, 3)} <= set(monitor.list_peers(f"{service}-00"))


@pytest.mark.parametrize(("peer_by", "page_count"), [(None, 1), (["region"], 0), ("off", 0)])
def test_peer_by_partitions_the_peers_or_turns_them_off(peer_by, page_count):
    hosts = create_hosts(day_count=5)
    add_drift(hosts, 0.1)
    labels = {f"host-{i}": {"region": "eu" if i < 2 else "us"} for i in range(6)}
    monitor = create_monitor(peer_by=peer_by)
    assert len(list_departures(hosts, monitor, labels=labels)) == page_count
    assert len(monitor.list_peers("host-5")) == {"None": 5, "off": 0}.get(str(peer_by), 3)


def test_turning_peers_off_closes_their_incidents():
    hosts = create_hosts(day_count=5)
    add_drift(hosts, 0.1)
    monitor = create_monitor()
    (opened,) = list_departures(hosts, monitor, end=4.5 * DAY)
    monitor.update_settings(peer_by="off")
    (closed,) = list_departures(hosts, monitor, start=4.5 * DAY)
    assert (closed.id, closed.outcome) == (opened.id, "new_normal")
    assert monitor.list_groups() == []


def test_a_departure_that_is_called_no_incident_closes_and_stays_closed():
    hosts = create_hosts(day_count=8)
    hosts.values[hosts.select_span(2 * DAY), 0, LATENCY] *= 1.12
    monitor = create_monitor()
    (opened,) = list_departures(hosts, monitor, end=3 * DAY)
    monitor.add_feedback(opened.id, is_incident=False)
    assert [r.outcome for r in list_departures(hosts, monitor, start=3 * DAY)] == ["new_normal"]


def test_samples_are_taken_only_once_three_keys_can_be_compared():
    monitor = create_monitor()
    create_hosts(day_count=2, host_count=2).send_rows(monitor)
    assert not monitor._fleet.peers.cohorts
    create_hosts(day_count=3, host_count=3).send_rows(monitor, 2 * DAY)
    assert sorted(monitor.list_peers("host-0")) == ["host-1", "host-2"]


@pytest.mark.parametrize("first_index", [0, 1, 100, 101, 102])
def test_bulk_calls_take_the_samples_of_single_events_as_the_third_key_comes(first_index):
    hosts, single, bulk = create_hosts(day_count=0.5, host_count=3), Monitor(), Monitor()
    hosts.values[:first_index, 2] = np.nan
    values, keys, times = hosts.list_rows()
    for row, key, time in zip(values.tolist(), keys, times.tolist(), strict=True):
        single.observe(dict(zip(hosts.features, row, strict=True)), key, time)
    bulk.observe_many(values, keys, times, features=hosts.features)
    (first,), (second,) = (monitor._fleet.peers.cohorts.values() for monitor in (single, bulk))
    assert first.keys == second.keys
    assert first.header["round"] == second.header["round"] > 0
    np.testing.assert_array_equal(first.tracks["recent"][:3], second.tracks["recent"][:3])
