"""`monitor_stream` in a user's application, and the settings of `odavg kafka`."""

import itertools
import json
import socket
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, TopicPartition
from quixstreams import Application
from quixstreams.kafka import BaseConsumer
from quixstreams.models import TopicAdmin

from demos.benchmarks import kafka_overhead, mock_kafka
from odavg_stream import Monitor
from odavg_stream.cli import main
from odavg_stream.engines.kafka import monitor_stream, scanner
from odavg_stream.engines.kafka.config import read_config
from tests.engines.kafka.cluster import FIRST_MS, TIMEOUT_SECONDS, Cluster
from tests.monitor.streams import create_noise, to_event

pytestmark = pytest.mark.integration


@pytest.fixture
def patched_quix(monkeypatch):
    """Patch Quix for the mock cluster, for one test."""
    monkeypatch.setattr(TopicAdmin, "inspect_topics", TopicAdmin.inspect_topics)
    monkeypatch.setattr(Application, "_setup_signal_handlers", lambda self: None)
    mock_kafka.patch_admin_calls()


def test_kafka_step_runs_in_a_user_application(tmp_path, patched_quix):
    X = create_noise(603)
    X[600:, 0] += 40
    extra = [{"ts": 1.8e9 + i, "request_id": i, "tags": ["x"], "skip": -i} for i in range(603)]
    values = [
        {"cpu": to_event(row), **extra_fields} for row, extra_fields in zip(X, extra, strict=True)
    ]
    with closing(Cluster(tmp_path)) as cluster:
        cluster.send_messages([("web-1", json.dumps(value)) for value in (*values, [])])
        app = Application(
            cluster.address, auto_offset_reset="earliest", state_dir=tmp_path, loglevel=None
        )
        sdf = app.dataframe(app.topic("in", key_deserializer="str"))
        sdf = monitor_stream(sdf, features="skip", threshold=2)  # must not affect the next step
        monitor_stream(sdf, ignore="skip", time="ts", false_alarm_rate=0.001)
        *outputs, rejected = app.run(count=604, timeout=TIMEOUT_SECONDS)
    expected = Monitor(false_alarm_rate=0.001).observe_many(
        X, times=1.8e9 + np.arange(603), features=["cpu.a", "cpu.b", "cpu.c"]
    )
    assert [output["odavg_score"] for output in outputs] == expected.scores.tolist()
    assert outputs[5].items() > values[5].items()
    record = outputs[600]["odavg_incident"]
    assert (record["id"], record["time"]) == ("web-1#600", values[600]["ts"])
    assert record["reasons"][0]["feature"] == "cpu.a"
    assert "odavg_error" in rejected


def test_kafka_records_of_silence_pass_through_a_users_later_steps(tmp_path, patched_quix):
    def count_value(value, state):
        state.set("n", state.get("n", 0) + 1)
        return value | {"n": state.get("n")}

    with closing(Cluster(tmp_path)) as cluster:
        cluster.send_messages([("web-1", '{"cpu": 1}')])
        app = Application(
            cluster.address, auto_offset_reset="earliest", state_dir=tmp_path, loglevel=None
        )
        sdf = monitor_stream(app.dataframe(app.topic("in", key_deserializer="str")), silence=0.5)
        monitor_stream(sdf, silence="off").apply(count_value, stateful=True)
        _, message = app.run(count=2, timeout=TIMEOUT_SECONDS)
    assert (message["odavg_incident"]["id"], message["n"]) == ("web-1#1-silence", 2)


def test_kafka_a_discarded_pause_lets_no_changelog_message_in(tmp_path, patched_quix, monkeypatch):
    pause, call_numbers = BaseConsumer.pause, itertools.count()
    monkeypatch.setattr(BaseConsumer, "pause", lambda *args: next(call_numbers) and pause(*args))
    with closing(Cluster(tmp_path)) as cluster:
        cluster.send_messages([("web-1", '{"cpu": 1}')])
        app = Application(
            cluster.address,
            auto_offset_reset="earliest",
            commit_interval=0,
            consumer_extra_config={"fetch.wait.max.ms": 20},
            state_dir=tmp_path,
            loglevel=None,
        )
        monitor_stream(app.dataframe(app.topic("in")), silence=1)
        scored, silence = app.run(count=2, timeout=TIMEOUT_SECONDS)
    assert (scored["cpu"], silence["odavg_incident"]["kind"]) == (1, "silence")


def test_kafka_a_key_is_found_in_the_partition_that_it_moved_to(
    tmp_path, patched_quix, monkeypatch
):
    class RewindingConsumer(Consumer):  # the cluster cannot find the offset of a timestamp
        def offsets_for_times(self, partitions, timeout):
            return [
                TopicPartition(partition.topic, partition.partition, 0) for partition in partitions
            ]

    monkeypatch.setattr(scanner, "Consumer", RewindingConsumer)
    with closing(Cluster(tmp_path)) as cluster:
        sent = 0
        for minute, x in enumerate([*create_noise(99)[:, 0], 1000.0, *create_noise(40)[:, 0]]):
            partitions = {"stays": 0} | ({"moves": 0, "stops": 0} if minute < 100 else {"moves": 3})
            for key, partition in partitions.items():
                value = json.dumps({"cpu": x if key == "moves" else 1})
                cluster.producer.produce(
                    "in", value, key, partition, timestamp=FIRST_MS + 60_000 * minute
                )
                sent += 1
        cluster.producer.flush()
        app = Application(
            cluster.address, auto_offset_reset="earliest", state_dir=tmp_path, loglevel=None
        )
        monitor_stream(app.dataframe(app.topic("in", key_deserializer="str")))
        outputs = app.run(count=sent + 2, timeout=TIMEOUT_SECONDS)
    records = [value["odavg_incident"] for value in outputs if "odavg_incident" in value]
    assert [(r["key"], r["kind"], r["outcome"]) for r in records] == [
        ("moves", "deviation", None),
        ("stops", "silence", None),
        ("moves", "deviation", "new_normal"),
    ]


def test_kafka_benchmark_runs_small(capsys, patched_quix):
    kafka_overhead.main(["--events", "600", "--keys", "3"])
    assert "adds" in capsys.readouterr().out


def test_kafka_settings_come_from_a_file_and_the_environment(tmp_path, monkeypatch):
    path = tmp_path / "kafka.properties"
    lines = ["# TLS", "security.protocol = SASL_SSL", "sasl.password=a%b=c#d", "sasl.username=x"]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    monkeypatch.setenv("ODAVG_KAFKA_SASL_USERNAME", "scorer")
    for name in "SERVICE_HOST", "SERVICE_PORT_WEB", "PORT", "PORT_80_TCP_ADDR", "UI_SERVICE_PORT":
        monkeypatch.setenv(f"ODAVG_KAFKA_{name}", "set by Kubernetes")
    assert read_config(path) == {
        "security.protocol": "SASL_SSL",
        "sasl.password": "a%b=c#d",
        "sasl.username": "scorer",
    }


@pytest.fixture
def run_failing(tmp_path):
    """Run the command against a bound local port with no listener, and return its error line."""

    def run(config, *options):
        (tmp_path / "config").write_text(config)
        arguments = ["--brokers", f"127.0.0.1:{port}", "--config", str(tmp_path / "config")]
        arguments += [
            "--input",
            "in",
            "--output",
            "out",
            "--group",
            "g",
            "--timeout",
            "1",
            *options,
        ]
        result = CliRunner().invoke(main, ["kafka", *arguments])
        assert result.exit_code != 0
        (line,) = result.stderr.splitlines()
        return line

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        yield run


SASL = "security.protocol=sasl_plaintext\nsasl.mechanism=PLAIN\nsasl.username=scorer\n"


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (SASL + "sasl.password=correct-horse", [], "cannot reach Kafka at 127.0.0.1"),
        (SASL + "sasl.password correct-horse", [], "line 4: expected name=value"),
        (SASL + "sasl.pasword=correct-horse", [], "sasl.pasword"),
        (SASL + "  sasl.password=correct-horse", [], "cannot reach Kafka"),
        ("security.protocol=ssl\n\tsasl.password=correct-horse", [], "cannot reach Kafka"),
        (SASL + "sasl.password: correct-horse=", [], "line 4: expected name=value"),
        ("security.protocol=ssl sasl.password=correct-horse", [], '"security.protocol"'),
        ('debug=all,a"correct-horse', [], '"debug"'),
        ("ssl.key.location=correct-horse\nsecurity.protocol=ssl", [], "ssl.key.location"),
        ("max.poll.interval.ms=correct-horse", [], "must be an integer"),
        ("", ["--errors", "in"], "cannot also be written to"),
        ("", ["--open-after", "0"], "open_after"),
    ],
)
def test_kafka_failures_are_one_line_without_the_secret(
    run_failing, capfd, config, options, message
):
    line = run_failing(config, *options)
    assert message in line
    assert "correct-horse" not in line + capfd.readouterr().err
