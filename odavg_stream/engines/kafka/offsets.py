"""Broker queries about the input: its partition count, end offsets and consumer positions."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

from confluent_kafka import OFFSET_END, KafkaException, TopicPartition
from quixstreams.kafka import BaseConsumer
from quixstreams.models import Topic

_REFRESH_SECONDS = 15.0  # of the partition count: well within the shortest no-data timeout
_TIMEOUT_SECONDS = 2.0  # of a request, which blocks scoring


def fetch_offsets(consumer: Any, queries: list[TopicPartition], timeout: float) -> list[Any]:
    """Call `offsets_for_times`, and raise `KafkaException` if any partition has an error."""
    results = consumer.offsets_for_times(queries, timeout)
    if error := next((result.error for result in results if result.error), None):
        raise KafkaException(error)
    return results


class InputOffsets:
    """Queries `topics`, which have equal partition counts. Offsets are summed over the topics."""

    def __init__(self, consumer: BaseConsumer, topics: Sequence[Topic]) -> None:
        self._consumer, self._topics = consumer, topics
        self._partition_count, self._refresh_at = 0, 0.0

    def count_partitions(self) -> int:
        """Return the current partition count. Quix reads it only at startup."""
        if monotonic() >= self._refresh_at:
            topic, delay = self._topics[0], _REFRESH_SECONDS
            try:
                metadata = self._consumer.list_topics(topic.name, _TIMEOUT_SECONDS)
                count = len(metadata.topics[topic.name].partitions)
            except KafkaException:
                count, delay = topic.broker_config.num_partitions or 0, _TIMEOUT_SECONDS
            self._partition_count = max(self._partition_count, count)
            self._refresh_at = monotonic() + delay
        return self._partition_count

    def fetch_end_offsets(self) -> dict[int, int] | None:
        """Return the end offset of each partition, or None if the request fails."""
        ends = dict.fromkeys(range(self.count_partitions()), 0)
        queries = [TopicPartition(t.name, p, OFFSET_END) for t in self._topics for p in ends]
        try:
            results = fetch_offsets(self._consumer, queries, _TIMEOUT_SECONDS)
        except KafkaException:
            return None
        for result in results:
            ends[result.partition] += result.offset
        return ends if all(result.offset >= 0 for result in results) else None

    def get_position(self, partition: int) -> int:
        """Return the offset of the next message to consume, or -1 if the request fails."""
        queries, total = [TopicPartition(t.name, partition) for t in self._topics], 0
        try:
            for position in self._consumer.position(queries):
                if position.offset < 0:  # no message has been consumed since the assignment
                    position = self._consumer.committed([position], _TIMEOUT_SECONDS)[0]
                total += max(position.offset, 0)
        except KafkaException:
            return -1
        return total
