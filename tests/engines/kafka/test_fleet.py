"""What one key decides alone: labels, mute windows, limits and holidays."""

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.engines.kafka import log
from odavg_stream.engines.kafka.message_keys import describe_key
from odavg_stream.engines.kafka.partitioned_monitor import PartitionedMonitor
from odavg_stream.engines.kafka.step import MessageScorer
from odavg_stream.monitor.metrics import Metrics
from tests.engines.kafka.messages import State, create_scorer
from tests.engines.kafka.simulation import Worker
from tests.monitor.streams import START

pytestmark = pytest.mark.slow

NEW_YEAR = 1_798_761_600  # 2027-01-01T00:00Z
TIMES = range(NEW_YEAR - 600 * 900, NEW_YEAR + 600 * 500, 600)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (b"web-1,eu", {"host": "web-1", "region": "eu"}),
        ("web-1", {"host": "web-1"}),
        (b"17", {"host": "17"}),
        (b'{"pod": "a", "port": 80, "tags": [1], "zone": null}', {"pod": "a", "port": "80"}),
        ({"pod": "a"}, {"pod": "a"}),
        (b"\xff", {"host": "\\xff"}),
        (None, {}),
    ],
)
def test_labels_come_from_the_message_key(key, expected):
    assert describe_key(repr(key), ("host", "region"))[1] == expected


@pytest.mark.parametrize("page_count", [1, 64])
def test_recovery_gives_the_results_of_one_monitor(page_count, monkeypatch):
    monkeypatch.setattr(log, "PAGES_PER_CHUNK", page_count)
    values = np.random.default_rng(0).normal(100, 2, len(TIMES))
    values[500:510] = values[700:710] = values[1100:] = 900
    values[930:1074] -= 40  # 1 January in New York
    settings = {
        "mute": [f"{TIMES[20]}/{TIMES[40]}@k", f"{TIMES[495]}/{TIMES[515]}@host=k"],
        "max_value": {"disk": 95},
        "holidays": "US",
        "timezone": "America/New_York",
        "adapt_after": "never",
    }
    state, monitor, records = State(), Monitor(**settings), []
    for row, (time, value) in enumerate(zip(TIMES, values.tolist(), strict=True)):
        if row % 101 == 0:
            score_event = create_scorer(key="host", **settings)
        x = {"load": value, "disk": 99.0 if 300 <= row < 310 else 50.0}
        output, verdict = (
            score_event(x, state, row, 1000 * time),
            monitor.observe(x, "k", time, {"host": "k"}),
        )
        assert output["odavg_score"] == verdict.score
        expected = verdict.incident and verdict.incident._replace(time=1000 * time, group_id=None)
        assert output.get("odavg_incident") == (expected and expected.to_dict())
        records += filter(None, [expected])
    openings = [record for record in records if record.event == "open"]
    assert sum(record.kind == "limit" for record in openings) == 1
    assert [r.row for r in openings if r.peak > 10 and r.reasons[0].feature == "load"] == [
        700,
        1100,
    ]
    assert records[-1].event == "open" and records[-1].labels == {"host": "k"}
    assert log.HEAD.unpack_from(state[b"odavg"])[3] == len(TIMES) - 40


@pytest.mark.parametrize("page_count", [1, 64])
def test_a_new_limit_or_mute_window_does_not_apply_to_replayed_events(page_count, monkeypatch):
    monkeypatch.setattr(log, "PAGES_PER_CHUNK", page_count)
    state, records = State(), []
    past = {"mute": f"{TIMES[0]}/{TIMES[10]}", "max_value": 5}
    for rows, options in (range(20), {}), (range(20, 200), past), (range(200, 400), {}):
        score_event = create_scorer(**options)
        outputs = [score_event({"x": 10.0 + i % 2}, state, i, 1000 * TIMES[i]) for i in rows]
        records += [output["odavg_incident"] for output in outputs if "odavg_incident" in output]
    assert [(r["kind"], r["event"]) for r in records] == [("limit", "open"), ("limit", "close")]
    assert 20 <= records[0]["row"] < 200 <= records[1]["row"]


@pytest.mark.parametrize("selector", ["a,0", "host=a"])
def test_a_silence_is_muted_and_replays_equally_without_the_window(topic, selector):
    keys, options = ["a,0", "b,0", "c,0"], {"key": ["host", "partition"]}
    worker = Worker(topic, mute=f"{START + 3600}/{START + 7200}@{selector}", **options)
    topic.run([worker], 60, keys)
    topic.run([worker], 30, keys[2:])
    (record,) = topic.list_records()
    assert (record["key"], record["group_id"]) == ("b,0", None)
    assert record["labels"] == {"host": "b", "partition": "0"}
    worker.commit_checkpoint()
    topic.run([Worker(topic, **options)], 20, keys[2:])
    assert topic.list_outcomes() == [("b,0", None), ("a,0", None)]
    assert topic.list_records()[1]["time"] >= 1000 * (START + 60 * 90)


def test_a_monitor_stores_no_labels_groups_or_peers_but_its_gauges_have_labels():
    monitor = PartitionedMonitor(["host"], max_value=5, metrics=(metrics := Metrics()))
    for minute in range(100):
        for key in "0:b'a'", "0:b'b'":
            monitor.observe({"x": 10.0}, key, 60 * minute)
    with pytest.raises(ValueError, match="'x'"):
        monitor.observe({"x": np.inf}, "0:b'a'")
    monitor.restore("0:b'c'", monitor.snapshot("0:b'a'"))
    assert monitor.status("0:b'a'")[:2] == ("incident", 100)
    assert not (monitor.list_keys() or monitor.list_groups() or monitor._fleet.peers.cohorts)
    labels = {"key": "0:b'a'", "host": "a"}
    assert metrics.registry.get_sample_value("odavg_incident_open", labels) == 1
    with pytest.raises(ValueError, match="peer_by is not supported"):
        MessageScorer(peer_by=["host"])
