"""`odavg feedback` and `odavg mute`, on a stopped state and on a running one."""

import json
import stat
import time
from datetime import datetime

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.jobs.inbox import serve_inbox
from odavg_stream.jobs.score.operations import OperationQueue
from tests.cli.running import get_error, odavg, start_process, wait_until
from tests.engines.notify.endpoint import serve_endpoint

START = 1_800_000_000
CPU = np.random.default_rng(0).normal(10, 1, (900, 3))
CPU[500:505] = CPU[700:705] = 950


def format_rows(start, stop):
    events = (
        {"time": START + 60 * minute, "host": host, "cpu": cpu}
        for minute in range(start, stop)
        for host, cpu in zip("abc", CPU[minute], strict=True)
    )
    return "".join(json.dumps(event) + "\n" for event in events)


def send_request(*args):
    return [json.loads(line) for line in odavg(*args).stdout.splitlines()]


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "app.jsonl").write_text(format_rows(0, 600))
    return path


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def watch(log, state, tmp_path):
    """The command for `log`, which it has already read once."""
    command = "watch", log, "--key", "host", "--threshold", 20, "--state", state
    odavg(*command, "-o", tmp_path / "out.jsonl")
    return *command, "-o", tmp_path / "out.jsonl"


def append_rows(log, start, stop):
    with log.open("a") as file:
        file.write(format_rows(start, stop))


def list_opened_ids(watch):
    return [
        r["id"] for r in map(json.loads, watch[-1].read_text().splitlines()) if not r["outcome"]
    ]


def test_feedback_is_stored_listed_and_withdrawn_and_the_position_stays(watch, state):
    with Monitor(state, autocommit=False) as monitor:
        position = monitor.position
    items = send_request("feedback", state, "real", "a#500") + send_request(
        "feedback", state, "false", "b#500"
    )
    items += send_request("feedback", state, "missed", START + 6000, START + 6600, "--key", "c")
    assert [(i["key"], i["is_incident"], i["is_missed"]) for i in items] == [
        ("a", True, False),
        ("b", False, False),
        ("c", True, True),
    ]
    assert send_request("feedback", state, "list") == items
    assert send_request("feedback", state, "withdraw", items[2]["id"]) == []
    assert send_request("feedback", state, "list") == items[:2]
    with Monitor(state, autocommit=False) as monitor:
        assert monitor.position == position
    assert "scored 0 rows" in odavg(*watch).stderr


def test_a_window_mutes_the_next_run_until_it_is_removed(watch, log, state):
    span = START + 60 * 690, START + 60 * 720
    (by_key,) = send_request("mute", state, "add", *span, "--key", "a")
    (by_label,) = send_request("mute", state, "add", *span, "--label", "host=b", "--every", "1w")
    (removed,) = send_request("mute", state, "add", *span)
    send_request("mute", state, "remove", removed["id"])
    assert send_request("mute", state, "list") == [by_key, by_label]
    assert (by_key["start"], by_label["every"]) == ("2027-01-15T19:30:00Z", 604_800)
    append_rows(log, 600, 900)
    odavg(*watch)
    assert list_opened_ids(watch) == ["a#500", "b#500", "c#500", "c#700"]
    (window,) = send_request("mute", state, "add", "now", "2h")
    end = datetime.fromisoformat(window["end"]).timestamp()
    assert end == pytest.approx(time.time() + 7200, abs=60)


def test_a_bad_request_is_named_and_changes_nothing(watch, state, tmp_path):
    before = state.read_bytes()
    for command, *args, cause in [
        ("feedback", "real", "a#1", "'a#1'"),
        ("feedback", "withdraw", "a#500", "no feedback has the id 'a#500'"),
        ("feedback", "missed", START, START + 60, "--key", "z", "no key 'z'"),
        ("mute", "add", "noon", START, "not 'noon'"),
        ("mute", "add", START + 1, START, "must be after its start"),
        ("mute", "add", "now", "soon", "END must be a duration"),
        ("mute", "add", "now", "1h", "--label", "host", "expected NAME=VALUE"),
        ("mute", "add", "now", "1h", "--label", "a=1", "--label", "a=2", "one value of a label"),
        ("mute", "remove", "abc", "no mute window has the id 'abc'"),
    ]:
        assert cause in get_error(command, state, *args, code=None)
    assert state.read_bytes() == before
    assert "No such file" in get_error("mute", tmp_path / "typo.db", "list")
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.integration
def test_a_running_job_answers_and_a_kill_loses_no_answered_request(watch, log, state, tmp_path):
    with start_process(*watch, "--follow", "--silence", "off"):
        append_rows(log, 600, 703)
        wait_until(lambda: "c#700" in list_opened_ids(watch))
        assert "'a#1'" in get_error("feedback", state, "real", "a#1")
        feedback = send_request("feedback", state, "real", "a#700")
        assert send_request("feedback", state, "list") == feedback
        windows = send_request("mute", state, "add", "now", "1h", "--key", "a")
    assert send_request("feedback", state, "list") == feedback
    assert send_request("mute", state, "list") == windows
    inbox = tmp_path / "state.db-inbox"
    assert stat.S_IMODE(inbox.stat().st_mode) == 0o700 and not list(inbox.iterdir())


def test_a_request_that_times_out_is_never_applied(state):
    with Monitor(state) as monitor, serve_inbox(state, operations := OperationQueue()):
        error = get_error("mute", "--timeout", 0.3, state, "add", "now", "1h")
        assert "did not answer in 0.3 s, so nothing has changed" in error
        operations.run_operations(monitor, monitor.commit)
        assert monitor.list_mute_windows() == []


def test_an_inbox_that_others_can_write_to_is_not_used(state, tmp_path):
    (inbox := tmp_path / "state.db-inbox").mkdir()
    inbox.chmod(0o777)
    arguments = {"start": START, "end": START + 60}
    pending = {"method": "add_mute_window", "arguments": arguments, "expires_at": time.time() + 99}
    (inbox / "a.request").write_text(json.dumps(pending))
    with Monitor(state) as monitor, serve_inbox(state, operations := OperationQueue()):
        assert "must be writable only by the owner" in get_error("mute", state, "list")
        time.sleep(0.3)
        operations.run_operations(monitor, monitor.commit)
        assert monitor.list_mute_windows() == []
        inbox.chmod(0o700)
        wait_until(lambda: operations.run_operations(monitor, list) or monitor.list_mute_windows())


@pytest.mark.integration
def test_a_kill_while_a_message_is_held_leaves_equal_records_and_one_page(watch, log, tmp_path):
    with serve_endpoint() as server:
        command = *watch, "--silence", "off", "--notify", server.url
        with start_process(*command, "--follow"):
            append_rows(log, 600, 703)
            wait_until(lambda: "c#700" in list_opened_ids(watch))
            send_request("feedback", tmp_path / "state.db", "list")  # answered after a commit
        assert not server.accepted
        with start_process(*command, "--follow"):
            wait_until(lambda: server.accepted)
            send_request("feedback", tmp_path / "state.db", "list")
        append_rows(log, 703, 900)
        odavg(*command)
    opened, *repeats, closed = (message["message"] for message in server.accepted)
    assert opened.startswith("OPEN 3 of 3 hosts: cpu=950 (expected ")
    assert repeats in ([], [opened]) and closed.startswith("CLOSED 3 of 3 hosts")
    expected = odavg("watch", log, "--key", "host", "--threshold", 20).stdout
    assert watch[-1].read_text() == expected and '"group_id":"a#700"' in expected
