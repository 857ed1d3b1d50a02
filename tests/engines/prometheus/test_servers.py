"""`odavg prometheus` against a real Prometheus and Alertmanager."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from demos.benchmarks import local_prometheus as local
from tests.cli.running import get_error, odavg, start_process, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("require_programs")]

STEPS, FAULT = 12_000, 11_500
TIMES = range(1_700_000_040, 1_700_000_040 + 60 * STEPS, 60)


@pytest.fixture(scope="module")
def url(tmp_path_factory, require_programs):
    directory = tmp_path_factory.mktemp("prometheus")
    a, b, c = np.random.default_rng(0).normal(100, 3, (3, STEPS))
    b[FAULT : FAULT + 10] += 80
    texts = list(map(str, a))
    texts[500:503] = "NaN", "+Inf", "-Inf"
    series = [('load{host="a"}', TIMES, texts), ('load{host="b"}', TIMES, b)]
    series += [('load{host="brief"}', TIMES[2000:3000], c[:1000])]
    series += [('info{host="b",pod="old"}', TIMES[:101], [1] * 101)]
    series += [('info{host="b",pod="new"}', TIMES[100:300], [1] * 200)]
    local.backfill_series(directory, series)
    retention = "--storage.tsdb.retention.time=100y"
    with local.create_prometheus(directory, None, retention, "--query.max-samples=15000") as server:
        yield server.url


def run_replay(url, *args, until=TIMES[-1]):
    return odavg("prometheus", "--url", url, "--since", TIMES[0], "--until", until, *args)


def parse_records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_fault_is_detected_in_more_history_than_one_query_may_have(url, tmp_path):
    run = run_replay(url, "--query", "load", "--report", tmp_path / "report.html")
    records = parse_records(run.stdout)
    assert [(r["key"], r["kind"], r["event"], r["outcome"]) for r in records] == [
        ('load{host="brief"}', "silence", "open", None),
        ('load{host="brief"}', "silence", "close", "new_normal"),
        ('load{host="b"}', "deviation", "open", None),
        ('load{host="b"}', "deviation", "close", "recovered"),
    ]
    assert (records[2]["time"], records[2]["reasons"][0]["feature"]) == (TIMES[FAULT], "load")
    # The server repeats the last sample of a series for five minutes.
    assert f"scored {2 * STEPS - 3 + 1005:,} rows" in run.stderr
    assert f'load{{host="a"}} at {TIMES[501]}: the value is infinite' in run.stderr
    assert "brief" in (tmp_path / "report.html").read_text()


def test_runs_with_a_state_give_the_records_of_one(url, tmp_path):
    options = "--query", "half=load / 2", "--query", 'load{host="b"}', "--query", "load"
    state_options = "--state", tmp_path / "state.db", "-o", tmp_path / "out.jsonl"
    for stop in 2500, FAULT + 2, FAULT + 2, -1:
        run_replay(url, *options, *state_options, until=TIMES[stop])
    expected = run_replay(url, *options).stdout
    assert (tmp_path / "out.jsonl").read_text() == expected
    assert [r["key"] for r in parse_records(expected)][-2:] == ['half{host="b"}', 'load{host="b"}']


def test_a_corrected_query_gets_its_history(url, tmp_path, caplog):
    state = "--state", tmp_path / "state.db"
    run_replay(url, "--query", "lode", *state)
    assert "'lode' has no series" in caplog.text
    assert "deviation" in run_replay(url, "--query", "load", *state).stdout


def test_only_the_steps_with_an_ambiguous_join_are_skipped(url):
    run = run_replay(url, "--query", "joined=load * on (host) info", until=TIMES[299])
    # The old pod's last sample is repeated for five minutes, beside those of the new one.
    assert "scored 294 rows" in run.stderr
    assert run.stderr.count("skipping steps from 2023-11-14T23:54:00+00:00") == 1
    assert "found duplicate series" in run.stderr


def test_a_wrong_query_or_path_reports_the_cause(url):
    assert "unclosed left parenthesis" in get_error("prometheus", "--url", url, "--query", "sum(x")
    assert "instant Vector" in get_error("prometheus", "--url", url, "--query", "load[5m]")
    assert "404" in get_error("prometheus", "--url", f"{url}/graph", "--query", "load")


def test_a_live_fault_pages_and_resolves_though_both_are_killed(tmp_path):
    random, fault, registry = np.random.default_rng(0), [0], CollectorRegistry()
    gauge = Gauge("load", "", ["host"], registry=registry)
    gauge.labels("a").set_function(lambda: random.uniform(95, 105) + fault[0])
    key, port, output = 'load{host="a"}', local.find_free_port(), tmp_path / "out.jsonl"
    (tmp_path / "rules.yml").write_text(odavg("prometheus", "--rules").stdout)
    with ExitStack() as stack:
        exporter, _ = start_http_server(0, "127.0.0.1", registry)
        stack.callback(exporter.server_close)
        stack.callback(exporter.shutdown)
        manager = stack.enter_context(local.create_alertmanager(tmp_path / "manager"))
        targets = [f"127.0.0.1:{exporter.server_port}", f"127.0.0.1:{port}"]
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": [str(tmp_path / "rules.yml")],
            "scrape_configs": [{"job_name": "all", "static_configs": [{"targets": targets}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        }
        past = range(int(time.time()) - 900, int(time.time()))
        history = random.uniform(95, 105, len(past))
        history[300:305] += 40
        name = f'load{{host="a",instance="{targets[0]}",job="all"}}'
        local.backfill_series(tmp_path / "server", [(name, past, history)])
        server = stack.enter_context(local.create_prometheus(tmp_path / "server", config))
        query = "--url", server.url, "--query", "load=max by (host) (load)", "--step", "1s"
        command = ["prometheus", *query, "--since", past[0], "--follow", "--delay", "0.5s"]
        command += ["--state", tmp_path / "state.db", "-o", output, "--metrics-port", port]
        command += ["--open-after", 1, "--close-after", 4]

        def list_firing_alerts():
            alerts = httpx.get(f"{manager.url}/api/v2/alerts").json()
            return [(alert["labels"]["alertname"], alert["labels"].get("key")) for alert in alerts]

        def is_scraped():
            response = httpx.get(
                f"{server.url}/api/v1/query", params={"query": "odavg_events_total"}
            )
            return any(float(one["value"][1]) for one in response.json()["data"]["result"])

        with start_process(*command):
            wait_until(lambda: time.sleep(0.1) or is_scraped())
            assert output.read_text() == "" and list_firing_alerts() == []
            fault[0] = 900
            wait_until(lambda: time.sleep(0.1) or list_firing_alerts())
        fault[0] = 0
        server.kill_process()
        with start_process(*command) as child:
            log_lines = (line for line in child.stderr)
            assert any("retrying" in line for line in log_lines)
            assert list_firing_alerts() == [("OdavgIncident", key)]
            server.start_process()
            assert any("is responding again" in line for line in log_lines)
            wait_until(lambda: time.sleep(0.1) or not list_firing_alerts())
            child.terminate()
            assert child.wait() == 0
    records = parse_records(output.read_text())
    assert [(r["event"], r["key"]) for r in records] == [("open", key), ("close", key)]
    # One row for each second since the history began: none was lost, and none came twice.
    assert [r["row"] for r in records] == [r["time"] - past[0] for r in records]


def test_a_silence_on_the_instance_of_the_source_holds_and_gauges_match_its_series(tmp_path):
    hosts, fault, registry = ["db:9100", "web:9100"], [0], CollectorRegistry()
    random, gauge = (
        np.random.default_rng(0),
        Gauge("node_load1", "", ["instance"], registry=registry),
    )
    for host in hosts:
        gauge.labels(host).set_function(lambda: random.uniform(95, 105) + fault[0])
    (tmp_path / "rules.yml").write_text(odavg("prometheus", "--rules").stdout)
    port = local.find_free_port()
    with ExitStack() as stack:
        exporter, _ = start_http_server(0, "127.0.0.1", registry)
        stack.callback(exporter.server_close)
        stack.callback(exporter.shutdown)
        manager = stack.enter_context(local.create_alertmanager(tmp_path / "manager"))
        jobs = [
            {"job_name": name, "honor_labels": True, "static_configs": [{"targets": [target]}]}
            for name, target in [
                ("node", f"127.0.0.1:{exporter.server_port}"),
                ("odavg", f"127.0.0.1:{port}"),
            ]
        ]
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": [str(tmp_path / "rules.yml")],
            "scrape_configs": jobs,
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        }
        past = range(int(time.time()) - 600, int(time.time()))
        names = [f'node_load1{{instance="{host}",job="node"}}' for host in hosts]
        history = [(name, past, random.uniform(95, 105, len(past))) for name in names]
        local.backfill_series(tmp_path / "server", history)
        server = stack.enter_context(local.create_prometheus(tmp_path / "server", config))
        silence = {
            "matchers": [{"name": "instance", "value": hosts[0], "isRegex": False}],
            "startsAt": datetime.now(UTC).isoformat(),
            "endsAt": (datetime.now(UTC) + timedelta(hours=1)).isoformat(),
            "createdBy": "test",
            "comment": "maintenance",
        }
        httpx.post(f"{manager.url}/api/v2/silences", json=silence).raise_for_status()

        def query_residuals():
            query = {"query": "node_load1 - on(instance) odavg_expected"}
            result = httpx.get(f"{server.url}/api/v1/query", params=query).json()["data"]["result"]
            return {item["metric"]["instance"]: float(item["value"][1]) for item in result}

        def list_alerts():
            return httpx.get(f"{manager.url}/api/v2/alerts").json()

        command = ["prometheus", "--url", server.url, "--query", "node_load1", "--key", "instance"]
        command += ["--step", "1s", "--since", past[0], "--follow", "--delay", "0.5s"]
        with start_process(*command, "--metrics-port", port, "--min-change", 100):
            wait_until(lambda: time.sleep(0.1) or len(query_residuals()) == 2)
            assert query_residuals() == pytest.approx(dict.fromkeys(hosts, 0), abs=20)
            fault[0] = 900
            wait_until(lambda: time.sleep(0.1) or len(list_alerts()) == 2)
            alerts = list_alerts()
    states = {alert["labels"]["instance"]: alert["status"]["state"] for alert in alerts}
    assert states == {"db:9100": "suppressed", "web:9100": "active"}
    for alert in alerts:
        assert alert["labels"]["job"] == "node"
        pattern = r"\S+ is not as expected: node_load1=(\S+) \(expected (\S+)\)"
        numbers = re.fullmatch(pattern, alert["annotations"]["summary"]).groups()
        assert list(map(float, numbers)) == pytest.approx([1000, 100], abs=20)


def test_the_benchmark_runs():
    script = local.__file__.replace("local_prometheus", "prometheus_replay")
    lines = subprocess.check_output([sys.executable, script, "--series", "3", "--days", "1"])
    assert lines.startswith(b"4,320 samples") and b"ratio" in lines
