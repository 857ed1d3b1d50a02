"""Topic creation, against a fake of the admin calls that the mock cluster lacks."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException
from quixstreams.models.topics import admin as quix_admin

from odavg_stream.engines.kafka.topics import AdminClient, ChangelogTopicManager, Topics

TOPICS = Topics("in", "out", "errors")
CHANGELOG = "changelog__g--in--default"
YEAR = {"retention.ms": "31536000000", "retention.bytes": "-1"}


class FakeAdminClient:
    def __init__(self):
        self.partitions, self.settings, self.denied = {"in": 3}, {"in": dict(YEAR)}, set()

    def poll(self, _):
        pass

    def run_request(self, permission, action):
        future = Future()
        if permission in self.denied:
            future.set_exception(KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)))
        else:
            future.set_result(action())
        return future

    def list_topics(self, timeout):
        partition = SimpleNamespace(replicas=[1, 2])
        topics = {
            name: SimpleNamespace(partitions=[partition] * n) for name, n in self.partitions.items()
        }
        return SimpleNamespace(topics=topics)

    def describe_configs(self, resources, request_timeout):
        (topic,) = resources
        settings = self.settings.get(topic.name, {})
        entries = {k: SimpleNamespace(name=k, value=v) for k, v in settings.items()}
        return {topic: self.run_request("DescribeConfigs", lambda: entries)}

    def create_partitions(self, requests, operation_timeout):
        (new,) = requests
        grown = {new.topic: new.new_total_count}
        return {new.topic: self.run_request("Alter", lambda: self.partitions.update(grown))}


@pytest.fixture
def brokers(monkeypatch):
    brokers = FakeAdminClient()
    monkeypatch.setattr(quix_admin, "AdminClient", lambda config: brokers)
    return brokers


def create_admin():
    return AdminClient("127.0.0.1:1", {}, 1)


def create_changelog():
    manager = ChangelogTopicManager(create_admin(), "g")
    config = manager.derive_topic_config([manager.topic("in")])
    return manager.changelog_topic("in", "default", config)


def test_new_outputs_have_the_retention_of_the_input(brokers):
    config = create_admin().derive_output_config(TOPICS)
    assert (config.num_partitions, config.replication_factor, config.extra_config) == (3, 2, YEAR)
    brokers.settings["in"]["cleanup.policy"] = "compact,delete"
    assert create_admin().derive_output_config(TOPICS).extra_config == YEAR


def test_outputs_of_a_compact_only_input_are_limited_by_size(brokers):
    brokers.settings["in"]["cleanup.policy"] = "compact"
    assert create_admin().derive_output_config(TOPICS).extra_config == {
        "cleanup.policy": "delete",
        "retention.ms": "-1",  # outputs keep the timestamps of arbitrarily old messages
        "retention.bytes": str(4 * 2**30),
    }


def test_an_output_with_a_shorter_retention_logs_a_warning(brokers, caplog):
    brokers.partitions |= {"out": 3, "errors": 3}
    brokers.settings |= {"out": {"retention.ms": "1000"}, "errors": YEAR}
    create_admin().derive_output_config(TOPICS)
    assert [text.split()[0] for text in caplog.messages] == ["out"]


def test_describe_configs_permission_is_optional(brokers):
    brokers.denied.add("DescribeConfigs")
    brokers.partitions[CHANGELOG] = 3
    config = create_admin().derive_output_config(TOPICS)
    assert (config.num_partitions, config.extra_config) == (3, {})
    assert create_changelog().name == CHANGELOG


def test_the_changelog_grows_to_the_partition_count_of_the_input(brokers):
    brokers.partitions[CHANGELOG] = 2
    brokers.denied.add("Alter")
    with pytest.raises(OSError, match=f"3 partitions, and {CHANGELOG} needs as many"):
        create_changelog()
    brokers.denied.clear()
    assert create_changelog().broker_config.num_partitions == 3
