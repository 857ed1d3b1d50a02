"""Real worker processes on librdkafka's built-in cluster."""

import json
import os
import shutil
import signal
import time
from contextlib import closing

import pytest

from odavg_stream import Monitor
from odavg_stream.engines.kafka.step import MAX_MESSAGE_BYTES
from odavg_stream.monitor import summarise
from tests.engines.kafka.cluster import SESSION_SECONDS, TIMEOUT_SECONDS, Cluster
from tests.monitor.streams import create_faulty_rows, create_noise, to_event

pytestmark = pytest.mark.integration

X, KEYS = create_faulty_rows(9000, n_keys=8)
MESSAGES = [(key, json.dumps(to_event(row))) for key, row in zip(KEYS, X, strict=True)]
FAULT_INDEX = 3100  # every key has an incident open here


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path)) as cluster:
        yield cluster


def assert_equals_one_local_monitor(cluster, ids):
    monitor = Monitor()
    rows = zip(map(to_event, X), KEYS, cluster.timestamps, strict=True)
    verdicts = [monitor.observe(*row) for row in rows]
    records = {id: v.incident for id, v in zip(ids, verdicts, strict=True) if v.incident}
    assert {record.event for record in records.values()} == {"open", "close"}
    cluster.wait_until(lambda: len(cluster.read_outputs("out")) == len(ids))
    cluster.wait_until(lambda: len(cluster.read_outputs("incidents")) >= len(records))
    outputs = cluster.read_outputs("out")
    for id, row, verdict in zip(ids, X, verdicts, strict=True):
        assert ("odavg_incident" in outputs[id]) == bool(verdict.incident)
        outputs[id].pop("odavg_incident", None)
        assert outputs[id] == to_event(row) | {
            "odavg_id": id,
            "odavg_score": verdict.score,
            "odavg_threshold": None if verdict.state == "warming up" else verdict.threshold,
            "odavg_alert": verdict.alert,
            "odavg_reason": summarise(verdict.reasons) or None,
        }
    incidents = cluster.read_outputs("incidents")
    assert incidents.keys() == records.keys()
    for id, record in records.items():
        origin = {"odavg_id": id, "row": int(id.split(":")[2]), "group_id": None}
        assert incidents[id] == record.to_dict() | origin


def test_kafka_models_survive_a_kill_and_a_lost_disk(cluster):
    ids = cluster.send_messages(MESSAGES[:FAULT_INDEX])
    first = cluster.start_worker("state", "--commit-interval", "0.3")
    cluster.wait_until(lambda: cluster.count_committed() == FAULT_INDEX)
    first.terminate()
    first.join(TIMEOUT_SECONDS)
    assert first.exitcode == 0

    # This worker never commits, so the kill loses work that has been published.
    ids += cluster.send_messages(MESSAGES[FAULT_INDEX:6200])
    second = cluster.start_worker("state", "--commit-interval", "3000")
    cluster.wait_until(lambda: len(cluster.read_outputs("out")) == 6200)
    published = len(cluster.read_messages("out"))
    second.kill()
    second.join()
    shutil.rmtree(cluster.directory / "state")

    ids += cluster.send_messages(MESSAGES[6200:])
    cluster.start_worker("state")
    assert_equals_one_local_monitor(cluster, ids)
    resent = {json.loads(m.value())["odavg_id"] for m in cluster.read_messages("out")[published:]}
    assert resent == set(ids[FAULT_INDEX:])  # the rest came from the changelog, not from the input


def test_kafka_models_follow_their_partitions_as_a_worker_joins_and_leaves(cluster):
    ids = cluster.send_messages(MESSAGES[:FAULT_INDEX])
    cluster.start_worker("first", "--commit-interval", "0.3")
    cluster.wait_until(lambda: cluster.count_committed() == FAULT_INDEX)

    second = cluster.start_worker("second", "--commit-interval", "0.3")
    ids += cluster.send_messages(MESSAGES[FAULT_INDEX:4000])
    # Quix creates a directory for each assigned partition.
    cluster.wait_until(lambda: any((cluster.directory / "second").rglob("CURRENT")))
    ids += cluster.send_messages(MESSAGES[4000:6200])
    cluster.wait_until(lambda: cluster.count_committed() == 6200)

    second.terminate()
    second.join(TIMEOUT_SECONDS)
    assert second.exitcode == 0
    ids += cluster.send_messages(MESSAGES[6200:])
    assert_equals_one_local_monitor(cluster, ids)


@pytest.mark.parametrize("is_command", [True, False])
def test_kafka_a_worker_rejoins_its_group_after_a_session_timeout(cluster, is_command):
    cluster.send_messages(MESSAGES[:400])
    if is_command:
        worker = cluster.start_worker("state", "--commit-interval", "3000")
    else:
        worker = cluster.start_user_application("state")
    cluster.wait_until(lambda: len(cluster.read_outputs("out")) == 400)
    os.kill(worker.pid, signal.SIGSTOP)
    time.sleep(SESSION_SECONDS + 1.5)
    os.kill(worker.pid, signal.SIGCONT)
    cluster.wait_until(lambda: len(cluster.read_messages("out")) >= 800)
    assert len(cluster.read_outputs("out")) == 400  # also compares each duplicate with the first


def test_kafka_silences_open_by_event_time_and_the_clock_and_close_after_a_takeover(cluster):
    def list_outcomes(topic):
        values = (
            value.get("odavg_incident", value) for value in cluster.read_outputs(topic).values()
        )
        return [(value["id"], value["outcome"]) for value in values if "kind" in value]

    # Each key's events are one second apart, and the keys span several partitions.
    def build_heartbeats(seconds, keys="abcdefgh"):
        return [(key, json.dumps({"at": 1.8e9 + i, "up": 1})) for i in seconds for key in keys]

    options = "--time", "at", "--commit-interval", "0.3", "--silence", "3s"
    cluster.send_messages(build_heartbeats(range(10)) + build_heartbeats(range(10, 20), "abcdefg"))
    first = cluster.start_worker("first", *options)
    cluster.wait_until(lambda: len(list_outcomes("incidents")) == 2)
    (key_id, _), (topic_id, _) = sorted(list_outcomes("incidents"), reverse=True)
    assert key_id.startswith("h#") and topic_id == "#150-silence"
    assert [m.key() for m in cluster.read_messages("incidents") if m.key()] == [b"h"]
    first.kill()

    cluster.send_messages([*build_heartbeats([20], "abcdefg"), ("h", None)])
    cluster.start_worker("second", *options, incidents=False)
    cluster.wait_until(
        lambda: {(topic_id, "recovered"), (key_id, "new_normal")} <= set(list_outcomes("out"))
    )


def test_kafka_a_page_that_was_never_committed_is_closed_under_other_settings(cluster):
    def list_events():
        records = cluster.read_outputs("incidents").values()
        return [(record["id"], record["event"]) for record in records]

    cluster.send_messages(
        [("k", json.dumps({"cpu": x})) for x in [*create_noise(99)[:, 0], 1000.0]]
    )
    first = cluster.start_worker("first", "--commit-interval", "3000")
    cluster.wait_until(list_events)
    first.kill()
    cluster.start_worker("second", "--direction", "cpu:down")
    cluster.wait_until(lambda: list_events() == [("k#99", "open"), ("k#99", "close")])


def test_kafka_a_group_that_starts_at_the_end_loses_nothing_after_that(cluster):
    cluster.send_messages(MESSAGES[:100])
    first = cluster.start_worker("first", "--start", "latest")
    cluster.wait_until(lambda: cluster.count_committed() == 100)
    first.kill()
    ids = cluster.send_messages(MESSAGES[100:200])
    cluster.start_worker("second", "--start", "latest")
    cluster.wait_until(lambda: len(cluster.read_outputs("out")) >= 100)
    assert cluster.read_outputs("out").keys() == set(ids)


def test_kafka_malformed_messages_go_to_the_error_topic_and_stop_nothing(cluster, monkeypatch):
    monkeypatch.setenv("ODAVG_KAFKA_SASL_PASSWORD", "correct-horse")
    monkeypatch.setenv("ODAVG_KAFKA_SERVICE_HOST", "127.0.0.1")
    invalid = {
        b"{not json": "not JSON",
        b"[1, 2]": "not a JSON object",
        b'{"cpu": "\xff"}': "UTF-8",
        b'{"cpu": "high"}': "'cpu' is numeric",
        b'{"cpu": 1e999}': "infinite",
        b"{}": "no field to score",
        b'{"a":' * 100 + b"1" + b"}" * 100: "nested deeper",
        b'{"cpu": 1, "pad": "%s"}' % (b"x" * MAX_MESSAGE_BYTES): "larger than the limit",
    }
    valid = [
        b'{"cpu": 1.50, "disk": {"read": 2}, "trace_id": 123456789012345678901234567890}\n',
        b'{"cpu": 2, "odavg_score": "old", "odavg_incident": 1}',
    ]
    ids = cluster.send_messages([("k", value) for value in (valid[0], *invalid, valid[1])])
    large = {
        "headers are larger": ("h", b'{"cpu": 1}', {"trace": b"x" * 999_850}),
        "key is longer": (b"k" * 920_000, b"\x01" * 20_000),
        "model is deleted": ("gone", None),
        "has no value": (None, None),
    }
    first_messages = [("gone", b'{"cpu": 1}', {"trace": b"kept"})]
    cluster.send_messages(first_messages)
    large_ids = cluster.send_messages(large.values())
    (recreated,) = cluster.send_messages([("gone", b'{"cpu": "word"}')])
    (keyless,) = cluster.send_messages([(None, b'{"cpu": 3}')])
    cluster.start_worker("state")
    cluster.wait_until(lambda: len(cluster.read_outputs("out-errors")) == len(invalid) + len(large))
    cluster.wait_until(lambda: len(cluster.read_outputs("out")) == 5)

    errors, outputs = cluster.read_outputs("out-errors"), cluster.read_outputs("out")
    for id, cause in zip(ids[1:-1], invalid.values(), strict=True):
        assert cause in errors[id]["odavg_error"]
    for id, cause in zip(large_ids, large, strict=True):
        assert cause in errors[id]["odavg_error"]
    assert recreated in outputs
    assert [("trace", b"kept")] in [m.headers() for m in cluster.read_messages("out")]
    assert errors[ids[1]]["odavg_input"] == "{not json"
    assert any(m.value().startswith(valid[0][:-2]) for m in cluster.read_messages("out"))
    assert outputs[ids[-1]]["odavg_score"] == outputs[keyless]["odavg_score"] == 0
    assert "odavg_incident" not in outputs[ids[-1]]
    assert "correct-horse" not in cluster.read_logs()
