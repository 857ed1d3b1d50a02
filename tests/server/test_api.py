import json
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from demos.benchmarks.local_server import COMMAND, LocalServer, poll_until
from odavg_stream.server.web.app import MAX_BODY_BYTES
from tests.server.events import END, HTTP_SOURCE, START, fill_source, make_events, post_events

pytestmark = pytest.mark.integration
TOKEN = "a-secret-token"
SOURCES = "fleet", "twin", "retried", "bad", "muted", "feedback", "late", "new"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = 'allowed_hosts = ["odavg.test"]\n' + "".join(map(HTTP_SOURCE.format, SOURCES))
    config += HTTP_SOURCE.format("fixed") + "threshold = 5\n"
    with LocalServer(tmp_path_factory.mktemp("api"), config, ODAVG_TOKEN=TOKEN) as server:
        for name in "fleet", "twin":
            fill_source(server, name, make_events(faults=[(400, 410), (590, 600)]))
        yield server


def test_an_outage_is_one_group_with_its_incidents(server):
    (group,) = server.fetch_json("groups", source="fleet", status="open", since=END)["items"]
    assert (group["scope"], group["labels"]) == ("3 of 8 hosts", {"zone": "east"})
    assert group["start"] == START + 60 * 590
    incidents = server.fetch_json("incidents", source="fleet", status="open")["items"]
    assert {item["id"] for item in incidents} == set(group["incident_ids"])
    closed = server.fetch_json("incidents", source="fleet", status="closed", feature="LAT")["items"]
    assert [item["event"] for item in closed if item["start"] == START + 60 * 400] == ["close"] * 3


def test_a_cursor_visits_equal_times_of_several_sources_once(server):
    expected = server.fetch_json("incidents", until=START + 60 * 400)["items"]
    page = server.fetch_json("incidents", until=START + 60 * 400, limit=2)
    items = page["items"]
    while page["next_cursor"]:
        page = server.fetch_json("incidents", limit=2, cursor=page["next_cursor"])
        items += page["items"]
    assert items == expected and {item["source"] for item in items} >= {"fleet", "twin"}
    starts = [item["start"] for item in server.fetch_json("incidents")["items"]]
    assert starts == sorted(starts, reverse=True)


@pytest.mark.parametrize(
    ("search", "count"),
    [({"label": "host=web-1"}, 1), ({"label": "host=x"}, 0), ({"kind": "limit"}, 0), ({}, 3)],
)
def test_search(server, search, count):
    assert (
        len(server.fetch_json("incidents", source="fleet", since=END, **search)["items"]) == count
    )


def test_charts_hold_the_posted_values_and_the_peers(server):
    chart = server.fetch_json("charts/key", source="fleet", key="east,web-0", start=START, end=END)
    latency = next(c for c in chart["charts"] if c["feature"] == "latency")
    events = [e for e in make_events(faults=[(400, 410), (590, 600)]) if e["host"] == "web-0"]
    line = latency["lines"][0]
    stored = list(zip(line["times"], line["values"], strict=True))
    # A series has no values until it is known whether it is a counter.
    assert len(stored) > 580
    assert stored == [(event["time"], event["latency"]) for event in events[-len(stored) :]]
    assert line["expected"][-1] == pytest.approx(100, abs=10)
    group_id = server.fetch_json("groups", source="fleet", status="open")["items"][0]["id"]
    charts = server.fetch_json("charts/group", source="fleet", id=group_id, start=START, end=END)
    assert {line["key"] for line in charts["charts"][0]["lines"] if not line["is_peer"]} == {
        f"east,web-{n}" for n in range(3)
    }


def test_a_wrong_timestamp_moves_neither_the_present_nor_a_key_out_of_retention(server):
    events = make_events()[:400]
    now = events[-1]["time"]
    # The last batch is in a new hour, so retention is applied after it.
    batches = [events, [events[0] | {"time": START - 30 * 86_400}], [events[1] | {"time": 4e9}]]
    batches.append([events[2] | {"time": now + 1200}])
    for count, batch in enumerate(batches):
        post_events(server, "late", batch).raise_for_status()
        server.wait_for_events("late", len(events) + count)
        assert now <= server.get_source("late")["last_time"] <= now + 1200
    chart = server.fetch_json("charts/key", source="late", key="east,web-0", start=START, end=END)
    assert chart["charts"][0]["lines"][0]["times"][-1] == now


def test_a_retry_is_not_scored_twice(server):
    events, key = make_events()[:100], {"Idempotency-Key": "first"}
    replies = [post_events(server, "retried", events[:50], **key).json() for _ in range(2)]
    assert [reply["is_duplicate"] for reply in replies] == [False, True]
    assert post_events(server, "retried", events[50:], **key).status_code == 409
    post_events(server, "retried", events[50:57])
    server.wait_for_events("retried", 57)
    assert server.get_source("retried")["event_count"] == 57


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (b"{}", 422, "not an array"),
        (b"[1]", 422, "item 0"),
        (b"[{", 422, "JSON array"),
        (b'[{"cpu": 1}]', 422, "--key names 'zone'"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "Too Large"),
    ],
    ids=["object", "number", "truncated", "no key", "large"],
)
def test_a_bad_body_is_refused_and_stores_nothing(server, body, status, text):
    response = server.client.post("/api/v1/sources/bad/events", content=body)
    assert response.status_code == status and text in response.text
    source = server.get_source("bad")
    assert (source["state"], source["queued_count"]) == ("warming up", 0)


def test_a_mute_window_added_before_the_first_event_applies(server):
    body = {"source": "muted", "start": END - 900, "end": END + 900, "keys": ["east,web-0"]}
    window = server.client.post("/api/v1/mute-windows", json=body).raise_for_status().json()
    # A category makes the source recreate its blank state.
    events = [event | {"method": "ab"[i % 7 % 2]} for i, event in enumerate(make_events())]
    assert fill_source(server, "muted", events)["keys"] == ["east,web-1", "east,web-2"]
    assert server.fetch_json("mute-windows", source="muted")["items"] == [window]
    assert "1 active mute window<" in server.client.get("/").text
    assert server.client.delete(f"/api/v1/mute-windows/{window['id']}").status_code == 204
    assert server.client.delete(f"/api/v1/mute-windows/{window['id']}").status_code == 404


def test_feedback(server):
    incident_id = fill_source(server, "feedback")["id"]
    body = {"source": "feedback", "incident_id": incident_id, "is_incident": False}
    server.client.post("/api/v1/feedback", json=body).raise_for_status()
    items = server.fetch_json("incidents", source="feedback")["items"]
    assert [item["id"] for item in items if item["is_incident"] is False] == [incident_id]
    for change, status in ({"incident_id": "x#1"}, 404), ({"source": "x"}, 404), ({"x": 1}, 422):
        assert server.client.post("/api/v1/feedback", json=body | change).status_code == status


def test_the_file_has_precedence_over_the_sensitivity_control(server):
    body = {"source": "fixed", "false_alarm_rate": 1e-3}
    response = server.client.post("/api/v1/sensitivity", json=body)
    assert response.status_code == 409 and "sets threshold" in response.text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.test"}, 400),
        ({"Host": "odavg.test:8150"}, 200),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Basic ???"}, 401),
    ],
)
def test_guards(server, headers, status):
    response = server.client.get("/", headers=headers)
    assert response.status_code == status and TOKEN not in response.text
    assert "script-src 'self';" in response.headers["Content-Security-Policy"]


def test_only_the_health_check_needs_no_token(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        codes = [client.get(path).status_code for path in ("/healthz", "/metrics", "/openapi.json")]
        assert codes == [200, 401, 401]
        assert client.get("/", auth=("anybody", TOKEN)).is_success


@pytest.mark.parametrize(
    "path",
    [
        "/?range=x",
        "/?range=9999d",
        "/key?source=fleet&key=x",
        "/group?source=x&id=1",
        "/history?cursor=1",
        "/key?source=fleet&key=east,web-0&start=9&end=1",
        "/key?source=fleet&key=east,web-0&start=1e9&end=1e300",
        "/sensitivity?level=nan",
        "/nothing",
    ],
)
def test_a_bad_url_has_an_error_page(server, path):
    response = server.client.get(path)
    assert response.status_code in (404, 422) and "cannot be shown" in response.text


def test_the_default_range_fits_a_new_source(server):
    post_events(server, "new", make_events()[:160])
    server.wait_for_events("new", 160)
    for source, expected in ("new", "1h"), ("fleet", "24h"):
        page = server.client.get("/key", params={"source": source, "key": "east,web-0"}).text
        assert f'aria-current="true">{expected}<' in page


def test_metrics_and_openapi(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    counts = {s.labels["source"]: s.value for s in samples if s.name == "odavg_events_total"}
    assert counts["fleet"] == counts["twin"] == 4800
    assert "/api/v1/sources/{name}/events" in server.client.get("/openapi.json").json()["paths"]


def test_status_from_the_server_and_from_its_state(server, monkeypatch):
    def run_status(*arguments):
        return subprocess.check_output([*COMMAND, "status", *arguments], text=True)

    monkeypatch.setenv("ODAVG_TOKEN", TOKEN)
    text = run_status("--url", server.url)
    assert "fleet: 3 of 8 hosts zone=east since 2026-05-04 09:50:00 UTC" in text
    assert "fleet (http): ok, 8 keys, 4,800 events" in text
    state = f"--state={server.directory / 'odavg.db'}"
    groups = poll_until(lambda: json.loads(run_status(state, "--json"))["groups"])
    assert "3 of 8 hosts" in [group["scope"] for group in groups]
