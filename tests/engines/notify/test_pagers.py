"""Every trigger is resolved. Requests to hosted services go to the fixture `pager`."""

import hashlib
import json
import random
import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from odavg_stream.engines.notify import Notifier, message_queue, outbox, pagers
from odavg_stream.engines.notify.messages import IncidentSummary
from tests.engines.notify.endpoint import (
    DISCONNECT,
    count_pending,
    dump_as_json,
    join_workers,
    make_record,
    make_records,
    run_notifier,
)

PAGERDUTY = "pagerduty://integration@token"
TOKEN = "a" * 32
PAGER_URLS = [
    f"amonit://{TOKEN}@instance",
    f"firehydrant://{TOKEN}",
    "goalert://pager.invalid/ab12cd34-ab12-4c5d-8e9f-0123456789ab",
    f"ilert://{TOKEN}",
    f"incidentio://{TOKEN}/01ARZ3NDEKTSV4RRFFQ69G5FAV",
    f"jira://{TOKEN}",
    f"opsgenie://{TOKEN}",
    f"opsimate://{TOKEN}@pager.invalid",
    PAGERDUTY,
    f"pagertree://int_{TOKEN[:12]}",
    f"signl4://{TOKEN}",
    f"splunk://routing@{TOKEN}",
    f"squadcast://{TOKEN}",
    f"teampager://1234567890/tpwh_{TOKEN}",
]


def list_keys(pager, action):
    return [m["dedup_key"] for m in pager.accepted if m["event_action"] == action]


def find_open_alerts(pager):
    """Replay the accepted events, and return the summaries of each open alert by dedup key."""
    alerts = {}
    for message in pager.accepted:
        if message["event_action"] == "trigger":
            alerts.setdefault(message["dedup_key"], []).append(message["payload"]["summary"])
        else:
            alerts.pop(message["dedup_key"], None)
    return alerts


@pytest.mark.parametrize("url", [PAGERDUTY, f"{PAGERDUTY}?action=map"])
def test_incidents_that_close_together_are_each_resolved(pager, url):
    sender = Notifier([url])
    with sender.run_delivery("log", None, False):
        sender.add_records(make_records("abcd"))
        sender.add_records(make_records("abcd", "close"))
    assert len(set(list_keys(pager, "trigger"))) == 4
    assert list_keys(pager, "resolve") == list_keys(pager, "trigger")
    assert not find_open_alerts(pager)


def test_a_digest_is_resolved_by_its_last_close_after_restarts(pager):
    saved = run_notifier(PAGERDUTY, make_records(range(50)))
    saved = run_notifier(PAGERDUTY, make_records(range(49), "close"), saved)
    assert len(pager.accepted) == len(find_open_alerts(pager)) == 1
    saved = run_notifier(PAGERDUTY, [make_record(49, "close")], saved)
    assert len(pager.accepted) == 2 and not find_open_alerts(pager)
    assert [box["alerts"] for box in saved["outboxes"].values()] == [{}]


def test_digests_with_the_same_first_line_have_different_keys(pager):
    run_notifier(
        PAGERDUTY, make_records(range(10, 20)), run_notifier(PAGERDUTY, make_records(range(10)))
    )
    first_lines = {message["payload"]["summary"].splitlines()[0] for message in pager.accepted}
    assert first_lines == {"10 incidents: 10 open, 0 closed"}
    assert len(find_open_alerts(pager)) == 2


def test_a_full_queue_drops_no_resolve(pager, monkeypatch):
    saved = run_notifier(PAGERDUTY, make_records("abcd"))
    monkeypatch.setattr(message_queue, "MAX_WAITING", 2)
    run_notifier(PAGERDUTY, make_records("abcd", "close"), saved)
    assert len(list_keys(pager, "trigger")) == 4 and not find_open_alerts(pager)


def test_a_rotated_key_inherits_the_open_digest(pager, webhook):
    sender = Notifier([f"{webhook.url}-old", f"{PAGERDUTY}-old"])
    with sender.run_delivery("log", None, False):
        sender.add_records(make_records(range(10)))
    run_notifier(PAGERDUTY, make_records(range(10), "close"), dump_as_json(sender))
    assert [message["event_action"] for message in pager.accepted] == ["trigger", "resolve"]
    assert not find_open_alerts(pager)


def test_an_alert_that_release_0_2_triggered_is_resolved(pager):
    saved = {"opened": {'load{host="a"}#5': ["log", "noon"]}, "outboxes": {}}
    run_notifier(PAGERDUTY, [make_record('load{host="a"}', "close")], saved)
    sent_title = 'log: incident load{host="a"}\uff035'
    assert list_keys(pager, "resolve") == [hashlib.sha256(sent_title.encode()).hexdigest()]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [("action=trigger", [("trigger", None)] * 2), ("dedup=all", [("trigger", "all")] * 2)],
)
def test_an_action_or_key_in_the_url_applies(pager, parameter, expected):
    run_notifier(f"{PAGERDUTY}?{parameter}", [make_record("a"), make_record("a", "close")])
    assert [(m["event_action"], m.get("dedup_key")) for m in pager.accepted] == expected


def test_a_summary_with_long_names_fits_pagerduty(pager):
    run_notifier(PAGERDUTY, [make_record("k" * 999, feature="f" * 999)], source="s" * 999)
    assert len(pager.accepted[0]["payload"]["summary"]) <= 1024


@pytest.mark.parametrize("scheme", ["opsgenie", "jira"])
def test_an_opsgenie_alert_is_closed_after_a_restart(pager, scheme):
    url = f"{scheme}://{TOKEN}/@ann/@bob"
    run_notifier(url, [make_record("a", "close")], run_notifier(url, [make_record("a")]))
    created, closed = pager.accepted
    assert len(created["responders"]) == 2
    assert closed["path"].endswith(f"/alerts/{created['alias']}/close?identifierType=alias")


def test_every_supported_pager_has_a_test_url():
    assert [urlsplit(url).scheme for url in PAGER_URLS] == list(pagers._DEDUP_ATTRIBUTES)


@pytest.mark.parametrize("url", PAGER_URLS, ids=lambda url: urlsplit(url).scheme)
def test_a_resolve_after_a_restart_has_the_key_of_its_digest(pager, url):
    saved = run_notifier(url, make_records(range(10)))
    run_notifier(url, make_records(range(10), "close"), saved)
    trigger, resolve = map(json.dumps, pager.accepted)
    dedup_key = hashlib.sha256(b"log: incident 0#5").hexdigest()
    assert dedup_key in trigger and dedup_key in resolve
    action = re.compile('resolve|RESOLVE|RECOVERY|/close|"close"|"CLOSED"')
    assert action.search(resolve) and not action.search(trigger)


def test_a_merged_backlog_is_not_resolved_while_an_incident_in_it_is_open(monkeypatch):
    monkeypatch.setattr(message_queue, "_SUPERSEDE_FAILURES", 1)
    monkeypatch.setattr(message_queue, "_SUPERSEDE_PERIOD", 0.0)
    queue = message_queue.MessageQueue(is_pager=True)

    def add_summary(title, end):
        queue.stage_summaries([IncidentSummary(title, title, "cpu", "noon", end)])
        queue.release_staged()
        return queue.list_ready()

    for title in "abcdefg":
        queue.start_attempt(delivery := queue.create_delivery(add_summary(title, ""), 1))
        queue.record_failure(delivery, ())
    queue.start_retry_round()
    assert add_summary("a", "midnight") == []
    (digest,) = queue.deliveries
    assert (digest.alert, [summary.title for summary in digest.summaries]) == ("a", list("bcdefg"))


class SimulatedCrash(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_failures_and_crashes_leave_no_alert_open(pager, webhook, monkeypatch, seed):
    monkeypatch.setattr(outbox, "_REFILL_SECONDS", 0.02)
    rng, fault_rng = random.Random(seed), random.Random(-seed - 1)
    statuses = [200, 200, 200, 200, 429, 500, 503, DISCONNECT]
    pager.status = webhook.status = lambda message: fault_rng.choice(statuses)
    urls, keys = [PAGERDUTY, webhook.url], [f"h{i}x" for i in range(30)]
    events = keys * 2  # the first occurrence of a key opens its incident, the second closes it
    rng.shuffle(events)
    records = [make_record(k, "close" if k in events[:i] else "open") for i, k in enumerate(events)]
    saved, offset = None, 0
    for end in 30, 60:
        while offset < end:
            sender = Notifier(urls)
            with suppress(SimulatedCrash), sender.run_delivery("log", saved, True):
                while offset < end:
                    size = min(rng.choice([1, 1, 2, 12]), end - offset)
                    sender.add_records(records[offset : offset + size])
                    saved, offset = dump_as_json(sender), offset + size
                    sender.release_messages()
                    time.sleep(rng.uniform(0, 0.03))
                    if rng.random() < 0.3:
                        break
                raise SimulatedCrash  # what was sent since the last commit is not saved
            join_workers()
        sender = Notifier(urls)
        with sender.run_delivery("log", saved, True):
            sender.release_messages()
        saved = dump_as_json(sender)
        assert count_pending(saved) == [0, 0]
        open_keys = {key for key in keys if events[:end].count(key) == 1}
        assert open_keys <= set(re.findall(r"h\d+x", str(find_open_alerts(pager))))
    assert not find_open_alerts(pager)
    assert {500, DISCONNECT} <= set(pager.attempts + webhook.attempts)
    bodies = "\n".join(message["message"] for message in webhook.accepted)
    assert set(re.findall(r"CLOSED (h\d+x)", bodies)) == set(keys)
