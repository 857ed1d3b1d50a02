"""The command and the monitor export what the alerting rules read."""

import json
import re
from contextlib import nullcontext

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.monitor.metrics import Metrics
from tests.cli.running import odavg
from tests.cli.test_notify import format_rows
from tests.engines.notify.endpoint import serve_endpoint


@pytest.mark.integration
def test_a_rejected_message_is_counted_and_written_beside_the_state(tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr(Metrics, "serve", lambda self, *_: served.append(self) or nullcontext(self))
    log = tmp_path / "app.jsonl"
    log.write_text(format_rows())
    with serve_endpoint(400) as server:
        options = "--state", tmp_path / "state.db", "--metrics-port", 0
        odavg("watch", log, "--notify", server.url, *options)
    lines = (tmp_path / "state.db-undelivered").read_text().splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["failure", "success"]
    labels = {"url": "1", "result": "failed"}
    assert served[0].registry.get_sample_value("odavg_notifications_total", labels) == 2


def test_gauges_distinguish_a_missing_field_a_deviation_and_a_loss_of_input():
    metrics = Metrics()

    def read_gauges():
        get_value = metrics.registry.get_sample_value
        by_key = [get_value(f"odavg_{name}", {"key": ""}) for name in ("silent", "deviating")]
        return [*by_key, get_value("odavg_input_silent")]

    with Monitor(metrics=metrics) as monitor:
        for minute, (a, b) in enumerate(np.random.default_rng(0).normal(50, 1, (650, 2))):
            monitor.observe({"a": a, "b": b} if minute < 600 else {"a": a}, time=60 * minute)
        assert read_gauges() == [1, 0, 0]
        for minute in range(650, 653):
            monitor.observe({"a": 500.0}, time=60 * minute)
        assert read_gauges() == [1, 1, 0]
        monitor.advance(60 * 700)
        assert read_gauges()[2] == 1
        metrics.record_notifications(1, 0, 0, 0)
        exported = {s.name for family in metrics.registry.collect() for s in family.samples}
    assert set(re.findall(r"odavg_\w+", odavg("prometheus", "--rules").stdout)) <= exported
