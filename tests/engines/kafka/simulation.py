"""Runs `ScoringNode` on a simulated topic and clock, with Quix's state and commit semantics."""

import itertools
import json
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import NamedTuple

from confluent_kafka import OFFSET_END, OFFSET_INVALID, KafkaError, KafkaException, TopicPartition
from quixstreams.context import copy_context, set_message_context
from quixstreams.models import MessageContext

from odavg_stream.engines.kafka.node import ScoringNode
from odavg_stream.engines.kafka.step import MessageScorer, merge_fields
from tests.engines.kafka.messages import State, Transaction
from tests.monitor.streams import START

PARTITIONS = 3


def copy_states(states):
    return {prefix: State(state) for prefix, state in states.items()}


class Topic:
    """The input messages, the group's committed offsets and state, and all outputs."""

    def __init__(self):
        self.now, self.is_reachable = 0.0, True
        self.count = PARTITIONS
        self.partitioner = lambda key: int(key[-1])
        self.messages, self.sent = defaultdict(list), []
        self.scanned = Counter()  # messages read by scans, by partition
        self.offsets, self.states = defaultdict(int), defaultdict(dict)

    def send_message(self, key, time=None, value=1.0):
        """Append a message to its key's partition, by default the key's last digit."""
        timestamp = round(1000 * (START + (self.now if time is None else time)))
        message = None if value is None else {"up": value}
        self.messages[self.partitioner(key)].append((message, key.encode(), timestamp, None))

    def run(self, workers, minutes, keys=()):
        """Advance the clock, with one message per key and minute."""
        for _ in range(minutes):
            for key in keys:
                self.send_message(key)
            for _ in range(6):
                for worker in workers:
                    worker.poll()
                self.now += 10

    def list_incident_messages(self):
        return [value for value in self.sent if value.keys() == {"odavg_id", "odavg_incident"}]

    def list_records(self):
        """Return the incident records, deduplicated by id."""
        results = {}
        for value in self.sent:
            if "odavg_incident" in value:
                results.setdefault(value["odavg_id"], value["odavg_incident"])
        return list(results.values())

    def list_outcomes(self):
        return [(record["key"], record["outcome"]) for record in self.list_records()]


class SimulatedMessage(NamedTuple):
    position: TopicPartition
    content: tuple | None  # None marks the end of the partition

    def topic(self):
        return self.position.topic

    def partition(self):
        return self.position.partition

    def offset(self):
        return self.position.offset

    def error(self):
        return None if self.content else KafkaError(KafkaError._PARTITION_EOF)

    def value(self):
        return self.content[0]

    def key(self):
        return self.content[1]

    def timestamp(self):
        return 1, self.content[2]


class SimulatedConsumer:
    """A consumer without a group."""

    def __init__(self, topic):
        self._topic, self._offsets = topic, {}

    def list_topics(self, name, timeout):
        self._count = self._topic.count

    def offsets_for_times(self, positions, timeout):
        if not self._topic.is_reachable or any(p.partition >= self._count for p in positions):
            raise KafkaException("no answer")
        results = []
        for position in positions:
            messages = enumerate(self._topic.messages[position.partition])
            offset = next(
                (i for i, message in messages if message[2] >= position.offset), OFFSET_END
            )
            results.append(TopicPartition("in", position.partition, offset))
        return results

    def assign(self, positions):
        self._offsets = {position.partition: position.offset for position in positions}

    def incremental_unassign(self, positions):
        del self._offsets[positions[0].partition]

    def unassign(self):
        self._offsets = {}

    def consume(self, n, timeout):
        if not self._topic.is_reachable:
            self._topic.now += 1
            return []
        results = []
        for p, offset in self._offsets.items():
            batch = self._topic.messages[p][offset : offset + 50]
            positions = (TopicPartition("in", p, i) for i in itertools.count(offset))
            results += map(SimulatedMessage, positions, batch or [None], strict=False)
            self._offsets[p] += len(batch)
            self._topic.scanned[p] += len(batch)
        return results


class ImmediateTransaction(Transaction):
    """A transaction that is stored immediately, in the changelog and in the local state."""

    def __init__(self, changelog, local):
        super().__init__({})
        self._changelog, self._local = changelog, local

    def prepare(self, offsets):
        self._write_entries(self._changelog)

    def flush(self):
        self._write_entries(self._local)

    def _write_entries(self, states):
        for prefix, entries in self._states.items():
            states.setdefault(prefix, State()).update(entries)


class Worker:
    """Resumes partitions from their last commit. To simulate a crash, stop calling it."""

    def __init__(self, topic, partitions=range(PARTITIONS), **options):
        self.topic, self.send = topic, topic.sent.append
        self._offsets = {p: topic.offsets[p] for p in partitions}
        self._states = {p: copy_states(topic.states[p]) for p in partitions}
        self._transactions, self._consumed = {}, set()
        store = SimpleNamespace(
            partitions=self._states,
            start_partition_transaction=lambda p: ImmediateTransaction(
                topic.states[p], self._states[p]
            ),
        )
        self.state_manager = SimpleNamespace(recovery_required=False, get_store=lambda _: store)
        self.checkpoint = self.consumer = self.producer = self
        self._consumer_config = {}
        source = SimpleNamespace(
            name="in",
            broker_config=SimpleNamespace(num_partitions=PARTITIONS),
            _key_deserializer=lambda key, context: key,
        )
        sdf = SimpleNamespace(processing_context=self, stream_id="in", topics=[source])
        self._node = ScoringNode(sdf, MessageScorer(**options), merge_fields)
        self._score = self._node.get_executor(
            lambda value, *_: self.send(json.loads(json.dumps(value)))
        )

    def read(self, partition, n=None):
        for message in self.topic.messages[partition][self._offsets[partition] :][:n]:
            context = copy_context()
            position = MessageContext("in", partition, self._offsets[partition], 0)
            context.run(set_message_context, position)
            context.run(self._score, *message)
            self._offsets[partition] += 1
            self._consumed.add(partition)

    def run_tick(self):
        self._node.run_periodic_tasks()

    def poll(self):
        for partition in self._offsets:
            self.read(partition)
        self.run_tick()

    def get_store_transaction(self, stream, partition):
        return self._transactions.setdefault(partition, Transaction(self._states[partition]))

    def commit_checkpoint(self, force=True):
        self.topic.offsets.update(self._offsets)
        self.topic.states.update({p: copy_states(states) for p, states in self._states.items()})
        self._transactions = {}

    def flush(self):
        pass

    def offsets_for_times(self, positions, timeout):
        if not self.topic.is_reachable:
            raise KafkaException
        ends = self.topic.messages
        return [TopicPartition("in", p.partition, len(ends[p.partition])) for p in positions]

    def list_topics(self, name, timeout):
        if not self.topic.is_reachable:
            raise KafkaException
        return SimpleNamespace(topics={name: SimpleNamespace(partitions=range(self.topic.count))})

    def position(self, positions):
        p = positions[0].partition
        return [
            TopicPartition("in", p, self._offsets[p] if p in self._consumed else OFFSET_INVALID)
        ]

    def committed(self, positions, timeout):
        return [
            TopicPartition("in", p.partition, self.topic.offsets[p.partition]) for p in positions
        ]


def assert_paired(topic):
    events = {}
    for record in topic.list_records():
        events.setdefault(record["id"], []).append(record["event"])
    assert events and all(results == ["open", "close"] for results in events.values()), events
