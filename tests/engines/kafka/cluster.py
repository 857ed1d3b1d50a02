"""A client of the mock cluster, and real `odavg kafka` worker processes on it."""

import ctypes
import json
import multiprocessing
import os
import time

from confluent_kafka import Consumer, Producer, TopicPartition, cimpl

from demos.benchmarks.mock_kafka import PARTITIONS
from tests.engines.kafka import worker_process

TIMEOUT_SECONDS = 180  # reached only by a failing test
FIRST_MS, STEP_MS = 1_767_225_600_000, 7500  # timestamps of the produced messages
SESSION_SECONDS = 2  # on the mock cluster a rebalance lasts as long as a session, 45 s by default
CONFIG = f"""
session.timeout.ms={1000 * SESSION_SECONDS}
heartbeat.interval.ms=300
max.poll.interval.ms=200000
fetch.wait.max.ms=20
enable.metrics.push=false
log_level=3
"""


def call_librdkafka(name, *arguments):
    """Call a C function that returns a pointer or nothing."""
    function = ctypes.CDLL(cimpl.__file__)[f"rd_kafka_{name}"]
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


class MockBroker:
    """A broker on 127.0.0.1. Only the C interface can remove a new group's 3 s wait for members."""

    def __init__(self):
        self._client = call_librdkafka("new", 0, None, None, ctypes.c_size_t(0))  # a producer
        self._cluster = call_librdkafka("mock_cluster_new", self._client, 1)
        call_librdkafka("mock_group_initial_rebalance_delay_ms", self._cluster, 10)
        address = call_librdkafka("mock_cluster_bootstraps", self._cluster)
        self.address = ctypes.string_at(address).decode()

    def close(self):
        call_librdkafka("mock_cluster_destroy", self._cluster)
        call_librdkafka("destroy", self._client)


class Cluster:
    def __init__(self, directory):
        self._broker = MockBroker()
        self.address = self._broker.address
        self.producer = Producer({"bootstrap.servers": self.address, "enable.metrics.push": False})
        self.directory = directory
        self.workers, self.timestamps = [], []
        self._consumed = {topic: [] for topic in ("out", "out-errors", "incidents")}
        for topic in ("in", *self._consumed):
            self.producer.list_topics(topic, timeout=30)
        self._consumer = Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": "scorers",
                "enable.auto.commit": False,
                "enable.metrics.push": False,
                "fetch.wait.max.ms": 20,
            }
        )
        self._consumer.assign(
            [TopicPartition(topic, p, 0) for topic in self._consumed for p in range(PARTITIONS)]
        )
        (directory / "kafka.properties").write_text(CONFIG)

    def send_messages(self, messages):
        """Produce (key, value) or (key, value, headers), and return the ids of their outputs."""
        ids = {}
        for i, (key, value, *headers) in enumerate(messages):

            def record_id(error, message, i=i):
                ids[i] = f"in:{message.partition()}:{message.offset()}"

            self.timestamps.append(FIRST_MS + STEP_MS * len(self.timestamps))
            options = {"headers": dict(*headers), "timestamp": self.timestamps[-1]}
            self.producer.produce("in", value, key, on_delivery=record_id, **options)
        assert self.producer.flush(TIMEOUT_SECONDS) == 0
        return [ids[i] for i in range(len(ids))]

    def start_worker(self, name, *options, incidents=True):
        command = ["--brokers", self.address]
        command += ["--input", "in", "--output", "out", *["--incidents", "incidents"] * incidents]
        command += ["--group", "scorers", "--config", self.directory / "kafka.properties"]
        command += ["--state-dir", self.directory / name, "--timeout", "60", *options]
        return self._start_process(name, worker_process.run_command, command)

    def start_user_application(self, name):
        """Start a user application that never commits."""
        arguments = self.address, self.directory / "kafka.properties", self.directory / name
        return self._start_process(name, worker_process.run_application, arguments)

    def _start_process(self, name, function, arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pytest", worker_process.__name__])
        options = list(map(str, arguments)), self.directory / f"{name}.log", dict(os.environ)
        worker = context.Process(target=worker_process.run_process, args=(function, *options))
        worker.start()
        self.workers.append(worker)
        return worker

    def read_logs(self):
        return "".join(path.read_text() for path in sorted(self.directory.glob("*.log")))

    def read_messages(self, topic):
        """Return every message of `topic` so far, including duplicates."""
        for message in self._consumer.consume(100_000, 0.05):
            if not message.error():
                self._consumed[message.topic()].append(message)
        return self._consumed[topic]

    def read_outputs(self, topic):
        """Return the values of `topic` by id, and assert that duplicates are equal."""
        values = {}
        for message in self.read_messages(topic):
            value = json.loads(message.value())
            assert values.setdefault(value["odavg_id"], value) == value
        return values

    def count_committed(self):
        partitions = [TopicPartition("in", p) for p in range(PARTITIONS)]
        return sum(
            max(partition.offset, 0) for partition in self._consumer.committed(partitions, 30)
        )

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert any(worker.is_alive() for worker in self.workers), self.read_logs()
            assert time.monotonic() < deadline, self.read_logs()
            time.sleep(0.1)

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.join()
        self._consumer.close()
        self.producer.close()
        self._broker.close()
