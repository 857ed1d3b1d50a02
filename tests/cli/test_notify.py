import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from odavg_stream.engines.notify import notifier
from odavg_stream.stream.checkpoint import unpack_checkpoint
from tests.cli.running import get_error, odavg, start_process, wait_until
from tests.engines.notify.endpoint import HANG, count_pending, serve_endpoint

pytestmark = pytest.mark.integration

CPU = np.random.default_rng(0).normal(10, 1, 1600)
CPU[1000:1005] = 95


def format_rows(start=0, stop=None):
    events = [
        {"time": 1_800_000_000 + 60 * i, "host": "web-1", "cpu": x} for i, x in enumerate(CPU)
    ]
    return "".join(json.dumps(event) + "\n" for event in events[start:stop])


def read_pending_count(state):
    with closing(sqlite3.connect(state)) as db:
        (header,) = db.execute("SELECT checkpoint FROM monitor").fetchone()
    (count,) = count_pending(unpack_checkpoint(header, "Monitor")[0]["position"]["notify"])
    return count


def test_an_endpoint_that_hangs_fails_and_recovers_with_kills_between_loses_nothing(tmp_path):
    log, state = tmp_path / "app.jsonl", tmp_path / "state.db"
    log.write_text(format_rows(0, 1003))
    with serve_endpoint(HANG) as server:
        command = ["watch", log, "--key", "host", "--state", state, "--notify", server.url]
        with start_process(*command, "--follow") as child:
            assert json.loads(child.line())["event"] == "open"
            wait_until(lambda: server.attempts)
            assert read_pending_count(state) == 1  # committed before the attempt
            with log.open("a") as file:
                file.write(format_rows(1003))
            assert json.loads(child.line())["event"] == "close"  # scored while the endpoint hangs
        server.status = 503
        with start_process(*command, "--follow"):
            wait_until(lambda: server.attempts.count(503) > 1 and read_pending_count(state) == 2)
        server.status = 200
        with start_process(*command, "--follow"):
            wait_until(lambda: read_pending_count(state) == 0)
        odavg(*command)
    opened, closed = (message["message"] for message in server.accepted)
    assert opened.startswith("OPEN web-1: cpu=95 (expected ")
    assert opened.endswith("since 2027-01-16 00:40:00 UTC")
    assert closed.startswith("CLOSED web-1") and "from 2027-01-16 00:40:00 UTC to " in closed
    assert b"s3cret" not in state.read_bytes()


def test_messages_that_release_0_2_left_in_a_state_are_delivered_once(tmp_path):
    fixture = Path(__file__).parents[1] / "engines" / "notify" / "pending-v2.db"
    state = shutil.copy(fixture, tmp_path)
    with serve_endpoint() as server:
        command = "watch", "-", "--key", "host", "--state", state, "--notify", server.url
        for minute in 403, 404:
            row = {"time": 1_800_000_000 + 60 * minute, "host": "web(1)", "cpu": 500}
            odavg(*command, input=json.dumps(row) + "\n")
    assert [(message["title"][-3:], message["type"]) for message in server.accepted] == [
        ("250", "failure"),
        ("250", "success"),
        ("400", "failure"),
    ]
    expected = "OPEN web(1): cpu=500 (expected 10.01), since 2027-01-15 14:40:00 UTC"
    assert server.accepted[-1]["message"] == expected


def test_a_run_that_ends_sends_each_message_once_and_history_sends_none(tmp_path, monkeypatch):
    log = tmp_path / "app.jsonl"
    log.write_text(format_rows())
    with serve_endpoint() as server:
        monkeypatch.setenv("ODAVG_NOTIFY", server.url)
        odavg("watch", log, "--history", log)
        assert "odavg_alert" not in odavg("score", log).stdout
        assert not server.attempts
        for _ in range(2):
            odavg("watch", log, "--state", tmp_path / "state.db")
            assert [message["type"] for message in server.accepted] == ["failure", "success"]


@pytest.mark.parametrize("status", [400, 503])
def test_without_a_state_a_lost_message_is_an_error_but_the_output_is_complete(
    tmp_path, monkeypatch, status
):
    monkeypatch.setattr(notifier, "_STATELESS_DRAIN_TIMEOUT", 0.2)
    log, output = tmp_path / "app.jsonl", tmp_path / "scored.jsonl"
    log.write_text(format_rows())
    with serve_endpoint(status) as server:
        stderr = odavg("score", log, "-o", output, "--notify", server.url, code=1).stderr
    assert "could not deliver 2 messages for URL 1" in stderr and "s3cret" not in stderr
    assert len(output.read_text().splitlines()) == len(CPU)


def test_a_wrong_url_or_a_missing_extra_is_reported_before_the_run(monkeypatch):
    error = get_error("watch", "-", "--notify", "slak://s3cret")
    assert "notification URL 1" in error and "s3cret" not in error
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "extra 'notify'" in get_error("watch", "-", "--notify", "json://127.0.0.1")
