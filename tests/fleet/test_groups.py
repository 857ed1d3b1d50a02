"""Incidents with one cause get one group, and unrelated ones stay apart."""

import gc
import json

import numpy as np
import pandas as pd
import pytest

from tests.fleet.hosts import (
    CPU,
    DAY,
    ERRORS,
    FEATURES,
    HOUR,
    LATENCY,
    REQUESTS,
    count_pages,
    create_hosts,
    create_monitor,
    wrap_values,
)

FAULT = 2 * DAY + 15 * HOUR
LABELS = {
    f"host-{i}": {"host": f"host-{i}", "service": "web" if i < 6 else "db", "zone": "abc"[i % 3]}
    for i in range(12)
}


@pytest.fixture
def hosts():
    return create_hosts(host_count=12)


def add_outage(hosts):
    hosts.values[hosts.select_span(FAULT, FAULT + HOUR)] *= 1, 0.1, 15, 200


def test_an_outage_of_every_host_is_one_group_with_the_worst_symptom_first(hosts):
    add_outage(hosts)
    monitor = create_monitor()
    opened = hosts.list_opened(monitor, end=FAULT + HOUR, labels=LABELS)
    (group,) = monitor.list_groups()
    assert [record.group_id for record in opened] == [group.id] * 12
    assert (group.scope, group.labels, group.open_count) == ("12 of 12 hosts", {}, 12)
    assert [symptom.feature for symptom in group.symptoms] == ["errors", "latency", "cpu"]
    assert json.loads(json.dumps(group.to_dict()))["incident_ids"] == [r.id for r in opened]
    closed = hosts.list_records(monitor, FAULT + HOUR)
    assert [(r.group_id, r.outcome) for r in closed] == [(group.id, "recovered")] * 12
    assert closed[0].to_dict()["labels"] == LABELS[closed[0].key]
    assert monitor.list_groups() == []


@pytest.mark.parametrize("host_count", [1, 8])
@pytest.mark.parametrize("label", ["instance", "database"])
def test_an_outage_is_one_group_with_one_metric_a_key(host_count, label):
    source = create_hosts(host_count=host_count)
    add_outage(source)
    hosts = wrap_values(source.values.swapaxes(1, 2).reshape(len(source.values), -1, 1), ["value"])
    pairs = [(feature, f"10.0.0.{i}") for feature in FEATURES for i in range(host_count)]
    rename = {key: {"value": pair[0]} for key, pair in zip(hosts.keys[0], pairs, strict=True)}
    labels = {k: {"job": "node", label: p[1]} for k, p in zip(hosts.keys[0], pairs, strict=True)}
    opened = hosts.list_opened(labels=labels, rename=rename)
    assert len(opened) == 3 * host_count
    # A label that every key has says nothing, unless it is known to name a host.
    assert count_pages(opened) == (3 if (host_count, label) == (1, "database") else 1)


def test_a_deploy_that_moves_every_host_for_good_is_one_page(hosts):
    hosts.values[hosts.select_span(DAY + 10 * HOUR), :, [CPU, LATENCY]] *= 2
    monitor, groups = create_monitor(), []
    monitor.subscribe_groups(groups.append)
    assert count_pages(hosts.list_records(monitor)) == 1
    assert monitor.summarize_group(groups[-1]).outcome == "new_normal"


@pytest.mark.parametrize(
    ("feature", "factor", "page_count"), [(LATENCY, 2, 1), (LATENCY, 100, 2), (ERRORS, 2, 2)]
)
def test_a_late_symptom_of_a_groups_key_joins_unless_it_is_new_or_much_worse(
    hosts, feature, factor, page_count
):
    hosts.values[hosts.select_span(FAULT), :, CPU] *= 6
    hosts.values[hosts.select_span(FAULT), 1:, LATENCY] *= 2
    hosts.values[hosts.select_span(FAULT + 3 * HOUR), 0, feature] *= factor
    opened = hosts.list_opened(end=FAULT + 3.5 * HOUR)
    assert (len(opened), count_pages(opened)) == (13, page_count)


def test_hosts_that_stop_together_are_one_page_with_the_label_that_sets_them_apart(hosts):
    hosts.values[hosts.select_span(FAULT), 6:] = np.nan
    monitor = create_monitor()
    opened = hosts.list_opened(monitor, labels=LABELS)
    assert [record.kind for record in opened] == ["silence"] * 6
    (group,) = monitor.list_groups()
    assert (group.scope, group.labels) == ("6 of 12 hosts", {"service": "db"})


def test_other_symptoms_in_another_service_stay_apart_despite_a_shared_zone(hosts):
    hosts.values[hosts.select_span(FAULT), :6, ERRORS] *= 100
    hosts.values[hosts.select_span(FAULT), 7, CPU] *= 5
    monitor = create_monitor()
    assert count_pages(hosts.list_opened(monitor, labels=LABELS)) == 2
    assert [group.scope for group in monitor.list_groups()] == ["6 of 12 hosts", "1 of 12 hosts"]


def test_other_symptoms_join_by_a_label_that_the_whole_group_has(hosts):
    hosts.values[hosts.select_span(FAULT), :3, ERRORS] *= 100
    hosts.values[hosts.select_span(FAULT + 300), 4, CPU] *= 5
    opened = hosts.list_opened(end=FAULT + HOUR, labels=LABELS)
    assert (len(opened), count_pages(opened)) == (4, 1)


@pytest.mark.parametrize(
    ("host", "delay", "page_count"), [(5, 1500, 1), (9, 300, 1), (9, 1500, 2), (5, 3 * HOUR, 2)]
)
@pytest.mark.slow
def test_a_late_incident_joins_only_if_it_is_typical_of_the_group(hosts, host, delay, page_count):
    hosts.values[hosts.select_span(FAULT), :5, ERRORS] *= 100
    hosts.values[hosts.select_span(FAULT + delay), host, ERRORS] *= 100
    assert count_pages(hosts.list_opened(labels=LABELS)) == page_count


def test_an_incident_with_the_symptoms_of_two_groups_merges_them(hosts, tmp_path):
    hosts.values[hosts.select_span(FAULT, FAULT + HOUR), 0, ERRORS] *= 100
    hosts.values[hosts.select_span(FAULT, FAULT + HOUR), 1, LATENCY] *= 10
    hosts.values[hosts.select_span(FAULT + 300, FAULT + HOUR), 2, [LATENCY, ERRORS]] *= 10
    with create_monitor(tmp_path / "state.db") as monitor:
        first, second = hosts.list_opened(monitor, end=FAULT + 300)
    with create_monitor(tmp_path / "state.db") as monitor:
        groups = {group.id: group for group in monitor.subscribe_groups(lambda group: None)}
        (third,) = hosts.list_opened(monitor, FAULT + 300, FAULT + HOUR)
        assert first.group_id == third.group_id != second.group_id
        assert groups[second.group_id].merged_into is groups[first.group_id]
        assert [group.scope for group in monitor.list_groups()] == ["3 of 12 keys"]
        closed = hosts.list_records(monitor, FAULT + HOUR)
    assert {r.id: r.group_id for r in closed} == {r.id: r.group_id for r in (first, second, third)}


def test_a_peer_incident_does_not_absorb_an_outage_hours_later():
    hosts = create_hosts(day_count=6)
    span = hosts.select_span(2 * DAY)
    hosts.values[span, 0, LATENCY] *= np.linspace(1, 1.2, span.stop - span.start)
    (peer_record,) = hosts.list_opened()
    hosts.values[hosts.select_span(peer_record.time + HOUR), 3:, LATENCY] *= 10
    opened = hosts.list_opened(end=peer_record.time + 2 * HOUR)
    assert ([r.kind for r in opened], count_pages(opened)) == (["peer"] + ["deviation"] * 3, 2)


def test_key_columns_become_labels(hosts):
    hosts.values[hosts.select_span(FAULT), 0, REQUESTS] *= 10
    values, keys, times = hosts.list_rows()
    frame = pd.DataFrame(values, columns=FEATURES).assign(host=keys, rack=7, time=times)
    monitor = create_monitor()
    record = monitor.observe_many(frame, ["rack", "host"], "time").incidents[-1]
    assert record.labels == monitor.list_keys()[7, "host-0"] == {"rack": "7", "host": "host-0"}


def test_a_refused_event_changes_no_label_and_adds_no_key():
    monitor = create_monitor()
    monitor.observe({"cpu": 1.0}, "a", labels={"zone": "east"})
    for key in "ab":
        with pytest.raises(ValueError, match="labels must be a dict"):
            monitor.observe({"cpu": 1.0}, key, labels="west")
        with pytest.raises((ValueError, TypeError)):
            monitor.observe([1.0], key, labels={"zone": "west"})
    assert monitor.list_keys() == {"a": {"zone": "east"}}
    assert monitor.n_events("a") == 1


@pytest.mark.parametrize(
    ("host_count", "lead_hours", "factor"), [(6, 1, 30), (6, 1, 2), (6, 6, 2), (2, 1, 2)]
)
def test_a_peer_incident_does_not_hold_the_group_of_an_outage_open(host_count, lead_hours, factor):
    hosts = create_hosts(day_count=6)
    span = hosts.select_span(2 * DAY)
    hosts.values[span, 0, LATENCY] *= np.linspace(1, 1.2, span.stop - span.start)
    hosts.values[span, 0, CPU] *= np.linspace(1, 1.2, span.stop - span.start)
    (peer_record,) = hosts.list_opened()
    outage = hosts.select_span(peer_record.time - lead_hours * HOUR, peer_record.time + 8 * HOUR)
    hosts.values[outage, :host_count, LATENCY] *= factor
    opened = hosts.list_opened(end=peer_record.time + 2 * HOUR)
    (peer,) = [record for record in opened if record.kind == "peer"]
    assert (peer.group_id, count_pages(opened)) == (peer.id, 2)


@pytest.mark.parametrize("factor", [1.5, 10])
def test_a_lasting_change_of_a_few_hosts_and_their_peer_incidents_are_one_page(hosts, factor):
    hosts.values[hosts.select_span(2 * DAY), :2, LATENCY] *= factor
    opened = hosts.list_opened()
    assert ([r.kind for r in opened], count_pages(opened)) == (2 * ["deviation"] + 2 * ["peer"], 1)


@pytest.mark.slow
def test_a_bulk_call_of_many_keys_triggers_no_repeated_garbage_collection(monkeypatch):
    monkeypatch.setattr("odavg_stream.monitor.monitor._MANY_KEYS", 100)
    monitor = create_monitor()
    monitor.observe_many(np.ones((3, 1)), list("abc"))  # loads the kernels
    gc.collect()
    before = sum(generation["collections"] for generation in gc.get_stats())
    monitor.observe_many(np.ones((300, 1)), list(range(300)))
    assert sum(generation["collections"] for generation in gc.get_stats()) - before <= 2
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("feature", "factor", "page_count"), [(LATENCY, 3, 1), (ERRORS, 3, 2), (LATENCY, 50, 2)]
)
def test_a_late_host_joins_a_fleetwide_outage_that_it_resembles(hosts, feature, factor, page_count):
    hosts.values[hosts.select_span(FAULT), :-1, LATENCY] *= 3
    hosts.values[hosts.select_span(FAULT + 5 * HOUR), -1, feature] *= factor
    opened = hosts.list_opened(create_monitor(peer_by="off"), end=FAULT + 6 * HOUR)
    assert (len(opened), count_pages(opened)) == (12, page_count)
