"""librdkafka's built-in cluster on 127.0.0.1, for the Kafka benchmark and tests."""

from confluent_kafka import Producer
from quixstreams.models import TopicAdmin, TopicConfig

PARTITIONS = 4  # the cluster gives every topic this many, and keeps 5 MiB of each


def start_cluster():
    """Return a producer and its cluster's address. The cluster stops with the producer."""
    producer = Producer({"test.mock.num.brokers": 1, "enable.metrics.push": False, "log_level": 3})
    (broker,) = producer.list_topics(timeout=30).brokers.values()
    return producer, f"{broker.host}:{broker.port}"


def patch_admin_calls():
    """Let Quix run on the mock cluster, which has no admin calls but auto-creates topics."""

    def inspect_topics(self, topic_names, timeout=30):
        for name in topic_names:
            self.admin_client.list_topics(name, timeout=timeout)
        return {name: TopicConfig(PARTITIONS, 1, {"retention.ms": "-1"}) for name in topic_names}

    TopicAdmin.inspect_topics = inspect_topics
