from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest
from prometheus_client import generate_latest

from odavg_stream import Monitor
from odavg_stream.monitor.metrics import Metrics
from tests.monitor.streams import create_faulty_rows, observe_in_bulk, to_event


@pytest.mark.slow
def test_a_scrape_on_loopback_has_the_counts_of_both_calls():
    X, keys = create_faulty_rows(3000, 2)
    X[5, 0] = np.inf
    with Metrics().serve(0) as metrics:
        monitor = Monitor(metrics=metrics)
        result = observe_in_bulk(monitor, X, keys)
        last = monitor.observe(to_event(X[0] + 1e6), "host-0")
        with pytest.raises(ValueError, match="'a'"):
            monitor.observe(to_event(X[5]), "host-0")
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert ("127.0.0.1", metrics.port) in listening
        with closing(HTTPConnection("127.0.0.1", metrics.port)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
    seen = {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}
    opened = sum(r.event == "open" for r in [*result.incidents, last.incident] if r)
    assert seen["odavg_events_total"] == 3000
    assert seen["odavg_refused_events_total"] == 2
    assert seen["odavg_alerts_total"] == result.alerts.sum() + 1
    assert seen['odavg_incidents_total{event="open"}'] == opened > 0
    assert seen["odavg_live_keys"] == seen["odavg_latency_seconds_count"] == 2


@pytest.mark.slow
def test_a_port_in_use_is_named():
    with (
        Metrics().serve(0) as first,
        pytest.raises(OSError, match=f"127.0.0.1:{first.port}"),
        Metrics().serve(first.port),
    ):
        pass


def read_gauge(metrics, name):
    (family,) = (f for f in metrics.registry.collect() if f.name == f"odavg_{name}")
    return {" ".join(sample.labels.values()): sample.value for sample in family.samples}


@pytest.mark.parametrize("max_live_keys", [None, 2])
def test_gauges_put_open_incidents_first_and_survive_a_restart(tmp_path, max_live_keys):
    hosts = ["a", "b", "c", "gone", 'z"\n\udc80']
    X = np.random.default_rng(0).normal(50, 1, (400, 5))
    X[-3:, -1] = 500
    rows = [(t, k) for t in range(400) for k in range(5) if t < 380 or hosts[k] != "gone"]
    metrics = Metrics(max_keys=3)

    def read_gauges():
        assert b'odavg_silent{key="gone"} 1.0' in generate_latest(metrics.registry)
        return [read_gauge(metrics, n) for n in ("incident_open", "score", "threshold", "expected")]

    with Monitor(tmp_path / "s.db", max_live_keys=max_live_keys, metrics=metrics) as monitor:
        values, keys = [[X[row]] for row in rows], [hosts[k] for _, k in rows]
        times = [60 * t for t, _ in rows]
        result = monitor.observe_many(values, keys, times, features=["cpu"], advance=True)
        before = is_open, score, threshold, expected = read_gauges()
    anomalous = 'z"\n\\udc80'
    assert is_open == {"gone": 1, anomalous: 1, "a": 0}
    assert (
        score[anomalous]
        == result.scores[-1]
        > threshold[anomalous]
        == result.thresholds[-1]
        > score["a"]
    )
    assert expected["a cpu"] == pytest.approx(50, abs=1)
    metrics = Metrics(max_keys=3)
    with Monitor(tmp_path / "s.db", metrics=metrics) as monitor:
        assert read_gauges() == before
        assert read_gauge(metrics, "troubled_keys") == {"": 2}
        monitor.advance(60 * 420)
        assert read_gauge(metrics, "incident_open") == {"": 1, "gone": 1, anomalous: 1}


def test_gauges_have_valid_labels_the_values_of_an_incident_and_a_count_of_hidden_ones():
    metrics, labels = Metrics(max_keys=1), {"host.name": "a", "key": "k", "__name__": "n", "1": "x"}
    with Monitor(metrics=metrics, max_value=90) as monitor:
        for minute in range(60):
            for key in "ab":
                monitor.observe({"cpu": 99.0}, key, 60 * minute, labels)
        expected = {"key": "a", "host_name": "a", "label_key": "k", "feature": "cpu"}
        expected |= {"label___name__": "n", "label_1": "x"}
        get_value = metrics.registry.get_sample_value
        assert get_value("odavg_incident_value", expected) == 99
        assert get_value("odavg_incident_expected", expected) == 90
        assert get_value("odavg_hidden_incident_keys") == 1
