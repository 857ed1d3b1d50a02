import itertools
import json
import threading
import time

import httpx
import pytest

from demos.benchmarks.local_server import LocalServer, poll_until
from odavg_stream.jobs.backup import copy_state
from tests.server.events import END, HTTP_SOURCE, START, fill_source, make_events, post_events

pytestmark = pytest.mark.integration


def describe_history(server, source):
    incidents = server.fetch_json("incidents", source=source)["items"]
    charts = server.fetch_json("charts/key", source=source, key="east,web-0", start=START, end=END)
    return [(item["id"], item["start"], item["end"]) for item in incidents], charts


def test_nothing_acknowledged_is_lost_or_repeated_after_kill_9(tmp_path):
    events = make_events(faults=[(300, 310), (450, 460), (590, 600)])
    batches = list(itertools.batched(events, 40, strict=True))
    config = HTTP_SOURCE.format("reference") + HTTP_SOURCE.format("app") + 'output = "out.jsonl"\n'
    acknowledged_count = 0

    def post_batches():
        nonlocal acknowledged_count
        for index in range(max(acknowledged_count - 2, 0), len(batches)):  # with two retries
            try:
                key = {"Idempotency-Key": str(index)}
                post_events(server, "app", batches[index], **key).raise_for_status()
            except httpx.TransportError, RuntimeError:  # the second once its client is closed
                return
            acknowledged_count = index + 1
            time.sleep(0.04)  # so that the source commits between two kills

    with LocalServer(tmp_path, config) as server:
        fill_source(server, "reference", events)
        for batch_count in 35, 75, 110:
            (thread := threading.Thread(target=post_batches)).start()
            poll_until(lambda count=batch_count: acknowledged_count >= count)
            server.kill_process()
            thread.join()
            server.start_process()
        post_batches()
        server.wait_for_events("app", len(events))
        assert describe_history(server, "app") == describe_history(server, "reference")
        group_id = server.fetch_json("groups", source="app")["items"][0]["id"]
        for path, body in (
            ("feedback", {"incident_id": group_id, "is_incident": True}),
            ("mute-windows", {"start": END + 60, "end": END + 120}),
            ("acknowledgements", {"group_id": group_id}),
            ("sensitivity", {"false_alarm_rate": 1e-5}),
        ):
            server.client.post(f"/api/v1/{path}", json=body | {"source": "app"}).raise_for_status()
        server.kill_process()
        server.start_process()
        assert server.get_source("app")["event_count"] == len(events)
        assert [item["id"] for item in server.fetch_json("feedback")["items"]] == [group_id]
        assert [item["end"] for item in server.fetch_json("mute-windows")["items"]] == [END + 120]
        assert server.fetch_json("groups", source="app")["items"][0]["acknowledged"]
        preview = server.fetch_json("sensitivity", source="app", false_alarm_rate=1e-4)
        assert preview["current_false_alarm_rate"] == 1e-5
    records = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    identities = [(record["id"], record["event"]) for record in records]
    assert len(identities) == len(set(identities)) >= 15


def test_a_backup_of_a_running_server_can_be_served(tmp_path):
    (restored := tmp_path / "restored").mkdir()
    with LocalServer(tmp_path, HTTP_SOURCE.format("app")) as server:
        group = fill_source(server, "app")
        copy_state(tmp_path / "odavg.db", restored / "odavg.db")
        with pytest.raises(RuntimeError, match="in use by another server"):
            LocalServer(restored, None, "--config", str(tmp_path / "odavg.toml")).start_process()
        server.process.terminate()
        assert server.process.wait(60) == 0
    with LocalServer(restored, HTTP_SOURCE.format("app")) as server:
        server.wait_for_events("app", 4800)
        assert server.fetch_json("status")["groups"] == [group]
