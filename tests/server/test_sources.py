import json
import os

import pytest

from demos.benchmarks.local_server import LocalServer, poll_until
from odavg_stream.server.service import get_group_path
from tests.engines.notify.endpoint import serve_endpoint
from tests.engines.prometheus.fake_server import make_error, make_matrix, serve_queries
from tests.server.events import END, HTTP_SOURCE, START, fill_source, make_events, post_events

pytestmark = pytest.mark.integration


def wait_for_state(server, name, *states):
    return poll_until(lambda: (source := server.get_source(name))["state"] in states and source)


def test_a_failing_source_is_shown_and_retried_while_the_others_go_on(tmp_path):
    with serve_queries() as prometheus:
        prometheus.make_response = lambda times: make_error(401, "auth", "wrong s3cret-value")
        config = (
            HTTP_SOURCE.format("posted")
            + f"""
            [[source]]
            name = "log"
            type = "file"
            path = "app.jsonl"
            key = ["host"]
            ignore = ["zone"]
            [[source]]
            name = "polled"
            type = "prometheus"
            url = "{prometheus.url}"
            header = ["X-Key: ${{KEY}}"]
            query = ["up"]
            since = "2m"
            step = "1s"
            delay = "0s"
        """
        )
        with LocalServer(tmp_path, config, KEY="s3cret-value") as server:
            assert "No such file" in wait_for_state(server, "log", "failing")["error"]
            assert "status 401" in wait_for_state(server, "polled", "failing")["error"]
            fill_source(server, "posted")
            page = server.client.get("/").text
            assert "2 sources failing" in page and "status 401" in page
            assert "s3cret" not in page + server.log_path.read_text()
            assert post_events(server, "log", []).status_code == 422
            prometheus.make_response = lambda times: make_matrix(up=times)
            (tmp_path / "app.jsonl").write_text(
                "".join(f"{json.dumps(e)}\n" for e in make_events())
            )
            server.wait_for_events("log", 4800)
            server.wait_for_events("polled", 1)
            for name in "log", "polled":
                assert wait_for_state(server, name, "ok", "warming up")["error"] is None
            assert {group["source"] for group in server.fetch_json("status")["groups"]} >= {"log"}


def test_a_full_queue_is_refused_until_its_source_has_scored_it(tmp_path):
    config = "max_queue_bytes = 1000\n" + HTTP_SOURCE.format("app") + "output = 'absent/out.jsonl'"
    events = make_events()
    with LocalServer(tmp_path, config) as server:
        wait_for_state(server, "app", "failing")
        post_events(server, "app", events[:100]).raise_for_status()
        response = post_events(server, "app", events[100:200])
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
        os.mkdir(tmp_path / "absent")
        poll_until(lambda: post_events(server, "app", events[100:200]).is_success)
        server.wait_for_events("app", 200)
        assert server.get_source("app")["event_count"] == 200


def test_notifications_link_to_their_group_and_failures_are_shown(tmp_path):
    settings = 'external_url = "https://odavg.test"\nnotify = ["${URLS}"]\nretention = "2h"\n'
    with (
        serve_endpoint() as working,
        serve_endpoint(500) as broken,
        LocalServer(
            tmp_path, settings + HTTP_SOURCE.format("app"), URLS=f"{working.url} {broken.url}"
        ) as server,
    ):
        path = get_group_path("app", fill_source(server, "app")["id"])
        assert f"https://odavg.test{path}" in poll_until(lambda: working.accepted)[0]["message"]
        assert server.client.get(path).is_success
        poll_until(lambda: server.fetch_json("undelivered-messages")["items"])
        page = server.client.get("/").text
        assert "retrying after" in page and "s3cret" not in page
        charts = server.fetch_json(
            "charts/key", source="app", key="east,web-0", start=START, end=END
        )
        assert charts["charts"][0]["lines"][0]["times"][0] == START + 7 * 3600  # the retention


def test_the_demo_needs_no_file_and_leaves_none(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    with LocalServer(tmp_path, None, "--demo", TMPDIR=str(temporary)) as server:
        poll_until(lambda: server.fetch_json("groups")["items"])
        assert "Simulated data" in server.client.get("/").text
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert not list(temporary.iterdir())
