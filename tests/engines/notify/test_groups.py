"""Messages by incident group. A limit opens each incident, so nothing depends on the model."""

import time
from contextlib import contextmanager

import pytest

from odavg_stream import Monitor
from odavg_stream.engines.notify import Notifier, announcer, notifier
from odavg_stream.engines.notify.announcer import GroupAnnouncer
from odavg_stream.engines.notify.messages import build_message
from odavg_stream.fleet.groups import GroupMember, GroupTracker
from odavg_stream.fleet.labels import KeyRegistry
from odavg_stream.fleet.summary import summarize_group
from odavg_stream.monitor import Incident
from odavg_stream.stream.results import Reason
from tests.cli.running import wait_until
from tests.engines.notify.endpoint import dump_as_json, make_record, make_records, run_notifier
from tests.engines.notify.test_pagers import PAGERDUTY, find_open_alerts, list_keys

START = 1_800_000_000


class ScriptedFleet:
    """The part of a monitor that a notifier uses, with incidents that the test opens and closes."""

    def __init__(self, host_count=30):
        labels = ({"host": f"h{i}", "rack": str(i // 10)} for i in range(host_count))
        self.registry = KeyRegistry((item["host"], item) for item in labels)
        self.tracker = GroupTracker(self.registry)

    def list_keys(self):
        return self.registry.labels

    def subscribe_groups(self, listener):
        self.tracker.listeners = [listener]
        return list(self.tracker.groups)

    def summarize_group(self, group):
        return summarize_group(group, self.registry)

    def make_records(self, hosts, *features, peak=9.0, start=5, outcome=None):
        records, reasons = [], [Reason(name, 0.5, 95.0, 10.0) for name in features or ["cpu"]]
        for key in (f"h{host}" for host in hosts):
            event = "close" if outcome else "open"
            record = Incident(event, key, 7, START, peak, 3.0, reasons, start, 1, peak, outcome)
            fields = key, self.registry.labels[key], "deviation", START, START, 7, peak
            member = GroupMember(record.id, "", *fields, [r._asdict() for r in reasons], outcome)
            tracker = self.tracker
            group_id = (
                tracker.close_incident(member) if outcome else tracker.open_incident(member, 60)
            )
            records.append(record._replace(group_id=group_id))
        return records


def create_announcer(fleet, saved=None):
    result = GroupAnnouncer("log", saved or {}, lambda group_id: "")
    result.attach_monitor(fleet)
    return result


def take_messages(sender, records=(), can_hold=False):
    sender.add_records(records)
    return [build_message([summary], 0, 4000) for summary in sender.take_summaries(can_hold)]


@contextmanager
def run_delivery(url, monitor, saved=None, **options):
    sender = Notifier([url], **options)
    with sender.run_delivery("log", saved, False):
        sender.attach_monitor(monitor)
        yield sender


def test_an_outage_is_one_message_with_its_scope_labels_and_symptoms():
    sender = create_announcer(fleet := ScriptedFleet())
    assert take_messages(sender, fleet.make_records([3], "cpu"), can_hold=True) == []
    others = fleet.make_records([0, 1, 2, 4], "errors", peak=900.0)
    (opened,) = take_messages(sender, others)
    assert opened == (
        "log: incident h3#5",
        "OPEN 5 of 30 hosts (rack=0): errors=95 (expected 10) on 4 keys; "
        "cpu=95 (expected 10) on 1 key, since 2027-01-15 08:00:00 UTC\n"
        "First: cpu on h3\nKeys: h3; h0; h1; h2; h4",
        "failure",
    )
    assert take_messages(sender, fleet.make_records(range(4), outcome="recovered")) == []
    (closed,) = take_messages(sender, fleet.make_records([4], outcome="recovered"))
    assert (closed.title, closed.notify_type) == (opened.title, "success")
    assert closed.body.startswith("CLOSED 5 of 30 hosts")
    assert sender.dump_state() == {"groups": {}}


def test_an_update_follows_a_doubling_or_a_worse_symptom():
    sender = create_announcer(fleet := ScriptedFleet())
    steps = [
        fleet.make_records,
        lambda hosts: fleet.make_records(hosts, "disk", "cpu", peak=5.0),
        lambda hosts: fleet.make_records(hosts, "errors", "cpu", peak=20.0),
    ]
    script = [(0, range(4)), (0, range(4, 7)), (0, [7]), (1, [8]), (2, [9]), (2, [10])]
    results = [take_messages(sender, steps[step](hosts)) for step, hosts in script]
    assert [[m.body.split(" of")[0] for m in messages] for messages in results] == [
        ["OPEN 4"], [], ["UPDATE 8"], [], ["UPDATE 10"], [],
    ]  # fmt: skip
    assert {m.title for messages in results for m in messages} == {"log: incident h0#5"}


def test_a_second_incident_of_a_key_with_the_same_symptom_is_no_update():
    sender = create_announcer(fleet := ScriptedFleet())
    (opened,) = take_messages(sender, fleet.make_records([0]))
    assert take_messages(sender, fleet.make_records([0], start=6)) == []
    take_messages(sender, fleet.make_records([0], outcome="recovered"))
    (closed,) = take_messages(sender, fleet.make_records([0], start=6, outcome="recovered"))
    assert closed.title == opened.title and closed.body.startswith("CLOSED h0: cpu=95 (expected")


def test_a_held_message_is_sent_after_a_restart_when_it_is_due(monkeypatch):
    sender = create_announcer(fleet := ScriptedFleet())
    assert take_messages(sender, fleet.make_records([0]), can_hold=True) == []
    sender = create_announcer(fleet, dump_as_json(sender))
    assert take_messages(sender, can_hold=True) == []
    later = time.time() + announcer.HOLD_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    (message,) = take_messages(sender, can_hold=True)
    assert message.body == "OPEN h0: cpu=95 (expected 10), since 2027-01-15 08:00:00 UTC"


def test_the_only_key_is_not_held_and_a_group_that_closes_while_held_sends_both_messages():
    sender = create_announcer(fleet := ScriptedFleet(1))
    assert len(take_messages(sender, fleet.make_records([0]), can_hold=True)) == 1
    sender = create_announcer(fleet := ScriptedFleet())
    assert take_messages(sender, fleet.make_records([0]), can_hold=True) == []
    messages = take_messages(sender, fleet.make_records([0], outcome="recovered"), can_hold=True)
    assert [message.notify_type for message in messages] == ["failure", "success"]


@pytest.mark.parametrize("has_restart", [False, True])
def test_a_merged_group_is_resolved_with_the_group_that_took_it(pager, has_restart):
    fleet = ScriptedFleet()
    with run_delivery(PAGERDUTY, fleet) as sender:
        for host, features in (0, ["cpu"]), (10, ["errors"]), (20, ["cpu", "errors"]):
            sender.add_records(fleet.make_records([host], *features))
            sender.queue_messages(can_hold=False)
        if not has_restart:
            sender.add_records(fleet.make_records([10], outcome="recovered"))
    with run_delivery(PAGERDUTY, fleet, dump_as_json(sender)) as sender:
        sender.add_records(fleet.make_records([10, 20][not has_restart :], outcome="recovered"))
    assert len(find_open_alerts(pager)) == 2 and not list_keys(pager, "resolve")
    with run_delivery(PAGERDUTY, fleet, dump_as_json(sender)) as sender:
        sender.add_records(fleet.make_records([0], outcome="recovered"))
    assert len(list_keys(pager, "resolve")) == 2 and not find_open_alerts(pager)


def test_a_change_that_became_normal_is_no_success_but_resolves_a_pager(pager, webhook):
    for url in webhook.url, PAGERDUTY, f"{PAGERDUTY}?action=map&dedup=all":
        with run_delivery(url, fleet := ScriptedFleet()) as sender:
            sender.add_records(fleet.make_records([0, 1]))
            sender.add_records(fleet.make_records([0], outcome="new_normal"))
            sender.add_records(fleet.make_records([1], outcome="recovered"))
    assert [message["type"] for message in webhook.accepted] == ["failure", "warning"]
    assert "recover" not in webhook.accepted[1]["message"]
    assert len(list_keys(pager, "resolve")) == 2 and not find_open_alerts(pager)


def test_a_digest_with_a_change_that_became_normal_is_no_success(webhook):
    lasting = make_record("a", "close")._replace(outcome="new_normal")
    run_notifier(webhook.url, [lasting, *make_records(range(20), "close")])
    assert [message["type"] for message in webhook.accepted] == ["warning"]


def test_a_link_ends_the_message_and_outlasts_truncation(pager):
    fleet, link = ScriptedFleet(), "http://127.0.0.1:8150/groups/h0%235"
    with run_delivery(PAGERDUTY, fleet, get_link={"h0#5": link}.get) as sender:
        sender.add_records(fleet.make_records(range(30), *(letter * 300 for letter in "abcdef")))
    summary = pager.accepted[0]["payload"]["summary"]
    assert summary.endswith(f"\n{link}") and len(summary) <= 1024


def test_undelivered_and_abandoned_messages_can_be_listed(webhook, tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.0)
    webhook.status = lambda message: 400 if "OPEN a" in message["message"] else 503
    sender = Notifier([webhook.url])
    assert sender.list_undelivered() == sender.list_abandoned() == []
    with sender.run_delivery("log", None, True, state_path=tmp_path / "state.db"):
        sender.add_records(make_records("ab"))
        sender.queue_messages()
        sender.release_messages()
        wait_until(lambda: len(webhook.attempts) > 2)
        (waiting,) = sender.list_undelivered()
    assert waiting[:2] == ("URL 1 (JSON)", "log: incident b#5") and waiting.failure_count
    assert [entry["title"] for entry in sender.list_abandoned()] == ["log: incident a#5"]


@pytest.mark.slow
def test_ten_thousand_incidents_one_by_one_are_summarized_in_linear_time():
    fleet, sizes = ScriptedFleet(10_000), []
    summarize = fleet.summarize_group
    fleet.summarize_group = lambda group: sizes.append(len(group.members)) or summarize(group)
    sender, messages = create_announcer(fleet), []
    for outcome in None, "recovered":
        for host in range(10_000):
            messages += take_messages(sender, fleet.make_records([host], outcome=outcome))
    assert len(messages) == 15 and sum(sizes) < 30_000
    assert messages[-1].body.startswith("CLOSED 10,000 of 10,000 hosts")


def test_the_groups_of_a_real_monitor_are_followed(webhook):
    with Monitor(max_value=90) as monitor, run_delivery(webhook.url, monitor) as sender:
        for minute in range(200):
            for host in "abc":
                cpu = 99.0 if 100 <= minute < 110 and host != "c" else 10.0 + minute % 3
                verdict = monitor.observe({"cpu": cpu}, host, START + 60 * minute, {"host": host})
                sender.add_records([verdict.incident] if verdict.incident else [])
            sender.queue_messages()
    opened, closed = (message["message"] for message in webhook.accepted)
    assert opened.startswith("OPEN 2 of 3 hosts: cpu=99 ") and closed.startswith("CLOSED 2 of 3")
