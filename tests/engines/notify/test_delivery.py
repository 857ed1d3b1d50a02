import json
import stat
import time

import pytest

from odavg_stream.engines.notify import Notifier, message_queue, notifier, outbox, service
from odavg_stream.engines.notify.message_queue import BURST
from odavg_stream.engines.notify.service import create_services
from odavg_stream.monitor.metrics import Metrics
from tests.cli.running import wait_until
from tests.engines.notify.endpoint import (
    HANG,
    commit_undelivered,
    count_pending,
    make_record,
    make_records,
    run_notifier,
    serve_endpoint,
)


def list_lines(server):
    return [message["message"].split(":")[0] for message in server.accepted]


def list_log_messages(caplog):
    return [record.message for record in caplog.records if record.name.startswith("odavg")]


def test_records_that_arrive_one_by_one_are_limited_to_a_burst(webhook):
    sender = Notifier([webhook.url])
    with sender.run_delivery("log", None, False):
        for i in range(30):
            sender.add_records([make_record(f"h{i}")])
            sender.queue_messages()
            wait_until(lambda i=i: len(webhook.accepted) > min(i, BURST - 1))
    assert len(webhook.accepted) == BURST + 1
    assert webhook.accepted[-1]["title"].startswith(f"{30 - BURST} incidents")


def test_nothing_is_sent_before_it_is_committed(webhook):
    assert count_pending(commit_undelivered(webhook.url, make_records("ab"))) == [2]
    assert not webhook.attempts


def test_the_queue_is_bounded_and_a_new_url_inherits_it(webhook, monkeypatch):
    monkeypatch.setattr(message_queue, "MAX_WAITING", 10)
    saved = commit_undelivered(f"{webhook.url}-old", make_records(range(25)))
    assert count_pending(saved) == [10]
    run_notifier(webhook.url, saved=saved)
    (digest,) = webhook.accepted
    assert digest["title"] == "10 incidents: 10 open, 0 closed; 15 earlier records not named"


def test_a_url_that_hangs_or_fails_delays_no_other_and_is_not_logged(webhook, caplog, monkeypatch):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.0)
    monkeypatch.setattr(outbox, "_ATTEMPT_TIMEOUT", 0.0)
    with serve_endpoint(HANG) as hanging, serve_endpoint(503) as failing:
        sender = Notifier([hanging.url, failing.url, webhook.url])
        with sender.run_delivery("log", None, True):
            sender.add_records(make_records("ab"))
            sender.queue_messages()
            sender.release_messages()
            wait_until(lambda: len(webhook.accepted) == 2 and len(failing.attempts) > 2)
            failing.status = 200
            wait_until(lambda: count_pending(sender.dump_state()) == [2, 0, 0])
    assert sorted(list_lines(failing)) == list_lines(webhook) == ["OPEN a", "OPEN b"]
    assert list_log_messages(caplog) == [
        "cannot notify URL 2 (JSON): HTTP status 503; retrying",
        "URL 2 (JSON) is accepting messages again",
        "kept in the state for the next run: 2 messages for URL 1 (JSON)",
    ]


@pytest.mark.slow
def test_a_webhook_that_responds_after_4_5_seconds_gets_each_message_once(webhook, monkeypatch):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 1.0)  # the run also outwaits a slow response
    webhook.status = lambda message: time.sleep(0 if webhook.accepted else 4.5) or 200
    assert count_pending(run_notifier(webhook.url, make_records("abc"))) == [0]
    assert list_lines(webhook) == ["OPEN a", "OPEN b", "OPEN c"]


def test_a_timeout_in_the_url_applies(webhook, monkeypatch):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.3)
    webhook.status = HANG
    assert count_pending(run_notifier(f"{webhook.url}?rto=0.02", make_records("a"))) == [1]
    assert len(webhook.attempts) > 1


def test_a_rejected_message_is_reported_counted_and_kept(webhook, caplog, tmp_path):
    webhook.status = lambda message: 400 if "OPEN b" in message["message"] else 200
    records, metrics = [*make_records("abc"), make_record("b", "close")], Metrics()
    saved = run_notifier(webhook.url, records, metrics=metrics, state_path=tmp_path / "state.db")
    assert webhook.attempts == [200, 400, 200, 200]
    assert list_lines(webhook) == ["OPEN a", "OPEN c", "CLOSED b"]
    assert count_pending(saved) == [0]
    for result, count in ("delivered", 3), ("failed", 1):
        labels = {"url": "1", "result": result}
        assert metrics.registry.get_sample_value("odavg_notifications_total", labels) == count
    (logged,) = list_log_messages(caplog)
    assert "URL 1 (JSON): HTTP status 400" in logged and "OPEN b: cpu=95" in logged
    path = tmp_path / "state.db-undelivered"
    entry = json.loads(path.read_text())
    assert (entry["title"], entry["cause"]) == ("log: incident b#5", "HTTP status 400")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "s3cret" not in logged + path.read_text() + json.dumps(saved)


def test_without_a_state_a_rejected_message_is_an_error(webhook):
    webhook.status, sender = 400, Notifier([webhook.url])
    expected_error = pytest.raises(OSError, match="could not deliver 1 message for URL 1")
    with expected_error, sender.run_delivery("log", None, False):
        sender.add_records(make_records("a"))


def test_a_corrected_url_gets_the_rejected_messages_that_still_apply(webhook):
    webhook.status = 401
    saved = run_notifier(f"{webhook.url}-old", [*make_records("ab"), make_record("a", "close")])
    webhook.status = 200
    run_notifier(webhook.url, saved=saved)
    assert list_lines(webhook) == ["OPEN b", "CLOSED a"]


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("is_split", [True, False])
def test_a_failing_target_causes_no_copies_for_another_of_its_url(
    webhook, monkeypatch, status, is_split
):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.2)
    if not is_split:
        monkeypatch.setattr(service, "partition_targets", lambda url, plugin: [])
    url = f"ntfy://{webhook.address}/broken/working?mode=private"
    webhook.status = lambda message: status if message["topic"] == "broken" else 200
    metrics, pending_count = Metrics(), 0 if status == 403 else 2
    saved = run_notifier(url, make_records("ab"), metrics=metrics)
    assert count_pending(saved) == [pending_count] + [0] * is_split
    retrying_count = metrics.registry.get_sample_value("odavg_notifications_retrying", {"url": "1"})
    assert retrying_count == pending_count
    assert "working" not in json.dumps(saved)
    webhook.status = 200
    run_notifier(url, saved=saved)
    assert [message["topic"] for message in webhook.accepted].count("working") == 2
    # A retry that was in flight when the first run ended may arrive twice.
    retried = {message["message"] for message in webhook.accepted if message["topic"] == "broken"}
    assert len(retried) == pending_count


@pytest.mark.parametrize("hanging_topic", ["first", "second"])
def test_a_hanging_target_delays_no_other_of_its_url(webhook, monkeypatch, hanging_topic):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.0)
    monkeypatch.setattr(outbox, "_ATTEMPT_TIMEOUT", 0.0)
    webhook.status = lambda message: HANG if message["topic"] == hanging_topic else 200
    sender = Notifier([f"ntfy://{webhook.address}/first/second?mode=private&rto=600"])
    with sender.run_delivery("log", None, True):
        sender.add_records([*make_records("ab"), make_record("a", "close")])
        sender.queue_messages()
        sender.release_messages()
        wait_until(lambda: sorted(count_pending(sender.dump_state())) == [0, 3])
    assert list_lines(webhook) == ["OPEN a", "OPEN b", "CLOSED a"]


def test_each_target_resumes_the_queue_that_an_older_state_has_for_its_url(webhook):
    url = f"ntfy://{webhook.address}/first/second?mode=private"
    (matching,) = commit_undelivered(webhook.url, make_records("a"))["outboxes"].values()
    (other,) = commit_undelivered(webhook.url, make_records("bc"))["outboxes"].values()
    run_notifier(
        url, saved={"outboxes": {create_services(url, 1)[0].url_id: matching, "other": other}}
    )
    assert list_lines(webhook) == ["OPEN a", "OPEN a"]
    assert {message["topic"] for message in webhook.accepted} == {"first", "second"}


def test_a_message_that_always_fails_blocks_neither_others_nor_its_close(webhook):
    webhook.status = lambda message: 500 if "OPEN a" in message["message"] else 200
    saved = run_notifier(webhook.url, [*make_records("abc"), make_record("a", "close")])
    assert list_lines(webhook) == ["OPEN b", "OPEN c", "CLOSED a"]
    assert count_pending(saved) == [0]


def test_a_message_expires_only_if_the_service_accepts_others(webhook, monkeypatch, caplog):
    monkeypatch.setattr(message_queue, "_MIN_RETRY_PERIOD", 0.0)
    monkeypatch.setattr(message_queue, "_MAX_ISOLATED_FAILURES", 2)
    webhook.status = lambda message: 500 if "OPEN a" in message["message"] else 200
    sender, metrics = Notifier([webhook.url]), Metrics()
    with sender.run_delivery("log", None, True, metrics=metrics):
        for key in "abc":
            assert "gave up" not in caplog.text
            sender.add_records(make_records(key))
            sender.queue_messages()
            sender.release_messages()
            attempt_count = len(webhook.attempts) + 5
            wait_until(
                lambda n=attempt_count: len(webhook.attempts) > n or "gave up" in caplog.text
            )
            retrying = metrics.registry.get_sample_value(
                "odavg_notifications_retrying", {"url": "1"}
            )
            assert key == "c" or retrying == 1
    assert "gave up on a message for URL 1 (JSON): HTTP status 500" in caplog.text
    assert list_lines(webhook) == ["OPEN b", "OPEN c"]


@pytest.mark.slow
def test_the_backlog_of_an_outage_becomes_a_digest(webhook, monkeypatch):
    monkeypatch.setattr(outbox, "_REFILL_SECONDS", 1e-6)
    webhook.status, sender = 503, Notifier([webhook.url])
    with sender.run_delivery("log", None, False):
        for i in range(20):
            sender.add_records([make_record(f"h{i}")])
            sender.queue_messages()
            wait_until(
                lambda: not any(b["waiting"] for b in sender.dump_state()["outboxes"].values())
            )
        attempt_count = len(webhook.attempts) + 40  # more than one round
        wait_until(lambda: len(webhook.attempts) > attempt_count)
        webhook.status = 200
    assert len(webhook.accepted) <= BURST
    assert sum(message["message"].count("OPEN h") for message in webhook.accepted) == 20
