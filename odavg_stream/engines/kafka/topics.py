"""Inspection and creation of the topics of `odavg kafka`."""

import logging
from collections.abc import Mapping
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions
from quixstreams.exceptions import QuixException
from quixstreams.models import Topic, TopicAdmin, TopicConfig, TopicManager
from quixstreams.models.topics.exceptions import TopicPermissionError

from odavg_stream.engines.kafka.config import redact_values

_UNLIMITED = "-1"
# Outputs of a compact-only input are limited by size. A time limit would delete the outputs of old
# messages at once, and compaction would reject keyless records and drop all but a key's last.
_SIZE_LIMITED = {
    "cleanup.policy": "delete",
    "retention.ms": _UNLIMITED,
    "retention.bytes": str(4 << 30),
}
logger = logging.getLogger(__name__)


class Topics(NamedTuple):
    """The names of the input topic and of the topics for scores, errors and incidents."""

    input: str
    output: str
    errors: str
    incidents: str | None = None


class AdminClient(TopicAdmin):
    """Quix's admin client, extended to work without the `DescribeConfigs` permission."""

    def __init__(self, brokers: str, config: Mapping[str, Any], timeout: float) -> None:
        # librdkafka logs the cause of each failed connection, but raises only a timeout.
        self._client_log = BufferingHandler(capacity=1000)
        client_logger = logging.Logger("librdkafka")
        client_logger.addHandler(self._client_log)
        super().__init__(brokers, logger=client_logger, extra_config=config)
        self.brokers, self.timeout = brokers, timeout
        self._unreadable: set[str] = set()
        try:
            self.admin_client.poll(0)
        except KafkaException as error:
            message = redact_values(error.args[0].str(), config)
            raise ValueError(f"bad Kafka settings: {message}") from None

    def inspect_topics(
        self, topic_names: list[str], timeout: float = 30
    ) -> dict[str, TopicConfig | None]:
        """Return the configuration of each topic, or None if it does not exist."""
        try:
            return super().inspect_topics(topic_names, timeout)
        except TopicPermissionError:
            self._unreadable.update(topic_names)
        configs: dict[str, TopicConfig | None] = dict.fromkeys(topic_names)
        for name, topic in self.list_topics(timeout).items():
            if name in configs:
                # Quix requires a retention for the changelog, although it is compacted.
                layout = len(topic.partitions), len(topic.partitions[0].replicas)
                configs[name] = TopicConfig(*layout, {"retention.ms": _UNLIMITED})
        return configs

    def describe_topic(self, topic: str) -> TopicConfig | None:
        """Return a topic's layout and the retention for its outputs, or None if it is absent."""
        try:
            config = self.inspect_topics([topic], self.timeout)[topic]
        except KafkaException as error:
            self.admin_client.poll(0)
            logged = (record.getMessage() for record in self._client_log.buffer)
            causes = [text.rpartition("]: ")[2] for text in logged if "FAIL" in text]
            cause = causes[-1] if causes else error.args[0].str()
            raise OSError(
                f"cannot reach Kafka at {self.brokers} within {self.timeout:g} s: {cause}"
            ) from None
        except QuixException as error:
            raise OSError(f"Kafka at {self.brokers}: {error}") from error
        if config is None:
            return None
        settings = {} if topic in self._unreadable else config.extra_config
        retention = {k: v for k, v in settings.items() if k in ("retention.ms", "retention.bytes")}
        if "delete" not in settings.get("cleanup.policy", "delete"):
            retention = dict(_SIZE_LIMITED)
        return TopicConfig(config.num_partitions, config.replication_factor, retention)

    def derive_output_config(self, topics: Topics) -> TopicConfig:
        """Return the configuration for new output topics, and warn about existing ones.

        Outputs keep the input's timestamps, so a shorter retention deletes a backlog's at once.
        """
        config = self.describe_topic(topics.input)
        if config is None:
            raise ValueError(f"there is no topic {topics.input} at {self.brokers}")
        required_ms = config.extra_config.get("retention.ms")
        for name in filter(None, topics[1:]):
            output = self.describe_topic(name)
            output_ms = int(output.extra_config.get("retention.ms", _UNLIMITED)) if output else -1
            if required_ms and output_ms >= 0 and not 0 <= int(required_ms) <= output_ms:
                logger.warning(
                    "%s has a shorter retention.ms than %s, so the brokers may delete the outputs "
                    "of old messages before they are read. Raise its retention.ms.",
                    name,
                    topics.input,
                )
        return config


class ChangelogTopicManager(TopicManager):
    """Quix's topic manager, extended to add changelog partitions when the input grows."""

    def __init__(self, admin: AdminClient, group: str) -> None:
        super().__init__(admin, group, admin.timeout)
        self._client = admin

    def changelog_topic(self, stream_id: str | None, store_name: str, config: TopicConfig) -> Topic:
        """Return the changelog topic, with as many partitions as the input."""
        name = self._internal_name("changelog", stream_id, store_name)
        required_count = config.num_partitions or 0

        def has_too_few_partitions() -> bool:
            existing = self._client.describe_topic(name)
            return existing is not None and (existing.num_partitions or 0) < required_count

        if has_too_few_partitions():
            client, timeout = self._client.admin_client, self._client.timeout
            request = [NewPartitions(name, required_count)]
            try:
                client.create_partitions(request, operation_timeout=timeout)[name].result()
            except KafkaException as error:
                if has_too_few_partitions():  # otherwise another worker has added them
                    raise OSError(
                        f"the input now has {required_count} partitions, and {name} needs as many. "
                        f"Add them, since this worker could not: {error.args[0].str()}"
                    ) from None
        return super().changelog_topic(stream_id, store_name, config)
