"""A second consumer, which scans the other partitions of a topic for a partition's absent keys."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from quixstreams.models import MessageField, SerializationContext, SerializationError, Topic

from odavg_stream.engines.kafka.locations import KeyLocator, ScannedMessage
from odavg_stream.engines.kafka.offsets import InputOffsets, fetch_offsets
from odavg_stream.engines.kafka.partitioners import find_destinations

_MAX_SCAN_SECONDS = 30.0  # a scan blocks scoring; a group evicts its worker after five minutes
_TIMEOUT_SECONDS = 5.0  # of a broker request
_BACKOFF_SECONDS = 60.0  # without scans after a failure, or every page would wait for its own
_MIN_LAG, _MIN_LAG_MS = 1 / 8, 10_000  # a range is extended once it lags by this fraction or time
_LOOKAHEAD_MESSAGES = 1000  # consecutive ones past the range end a scan: producers' clocks differ
_BATCH_SIZE, _BATCH_SECONDS = 5000, 0.005
_KEY_CACHE_SIZE = 4096
_CONFIG = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "statistics.interval.ms": 0,
    "fetch.wait.max.ms": 10,  # a scan ends with an empty fetch
    "queued.max.messages.kbytes": 8192,  # prefetched messages past the range are discarded
    "fetch.queue.backoff.ms": 5,
}
_CALLBACKS = "error_cb", "stats_cb", "on_commit"  # these belong to the application's consumer
logger = logging.getLogger(__name__)


@dataclass
class _ScannedRange:
    """The timestamps that have been scanned in a partition, and the next offset."""

    since: int
    until: int
    offset: int


type _Ranges = dict[tuple[str, int], _ScannedRange]  # by topic and partition


class PartitionScanner:
    """Reads keys and timestamps of `topics`, with the application's consumer `config`.

    It joins no group, and connects on first use.
    """

    def __init__(self, topics: Sequence[Topic], config: dict, offsets: InputOffsets) -> None:
        self._config, self._offsets = config, offsets
        self._known_partition_count, self._backoff_until = 0, 0.0
        cache = lru_cache(_KEY_CACHE_SIZE)
        self._key_formatters = {topic.name: cache(partial(_format_key, topic)) for topic in topics}

    @cached_property
    def _consumer(self) -> Consumer:
        config = {name: value for name, value in self._config.items() if name not in _CALLBACKS}
        return Consumer(config | _CONFIG)

    def scan_partitions(
        self, partition: int, locator: KeyLocator, keys: Mapping[str, int], until: int, to_end: bool
    ) -> Iterator[ScannedMessage]:
        """Scan for `keys`, each from its timestamp up to `until`, or to the end if `to_end`.

        Yields the messages of every key, so that one scan serves all keys that moved together.
        """
        if monotonic() < self._backoff_until or (count := self._offsets.count_partitions()) <= 1:
            return
        starts: dict[tuple[str, int], int] = {}
        destinations = find_destinations(list(keys), list(locator.last_seen), partition, count)
        for key, partitions in destinations.items():
            if remote := locator.remote_keys.get(key):  # its producer may be out of date
                partitions = {*partitions, remote[0]}
            for target in ((topic, p) for topic in self._key_formatters for p in partitions):
                starts[target] = min(starts.get(target, keys[key]), keys[key])
        try:
            if ranges := self._seek_ranges(locator.scanned_ranges, starts, count, until):
                yield from self._read_ranges(ranges, until, to_end)
        except (KafkaException, TimeoutError) as error:
            self._backoff_until = monotonic() + _BACKOFF_SECONDS
            logger.warning("Partition scan failed, so a moved key may page as silent: %s", error)

    def _seek_ranges(
        self, ranges: _Ranges, starts: Mapping[tuple[str, int], int], count: int, until: int
    ) -> _Ranges:
        """Return the ranges to extend. One that does not contain its start is replaced."""
        stale, queries = {}, []
        for target, start in starts.items():
            scanned, min_lag = ranges.get(target), min(_MIN_LAG * (until - start), _MIN_LAG_MS)
            if not (scanned and scanned.since <= start <= scanned.until):
                queries.append(TopicPartition(*target, start))
            elif abs(until - scanned.until) >= min_lag:
                stale[target] = scanned
        if not queries:
            return stale
        if count > self._known_partition_count:  # refreshes the client's metadata
            for topic in self._key_formatters:
                self._consumer.list_topics(topic, _TIMEOUT_SECONDS)
            self._known_partition_count = count
        for first in fetch_offsets(self._consumer, queries, _TIMEOUT_SECONDS):
            if first.offset >= 0:
                start = starts[target := (first.topic, first.partition)]
                ranges[target] = stale[target] = _ScannedRange(start, start, first.offset)
        return stale

    def _read_ranges(self, ranges: _Ranges, until: int, to_end: bool) -> Iterator[ScannedMessage]:
        """Yield the messages that follow `ranges`, and extend the ranges over them."""
        consumer, lookaheads = self._consumer, {target: list[ScannedMessage]() for target in ranges}
        started_at = received_at = monotonic()
        consumer.assign([TopicPartition(*target, r.offset) for target, r in ranges.items()])
        try:
            while lookaheads:
                now = monotonic()
                if now > started_at + _MAX_SCAN_SECONDS or now > received_at + _TIMEOUT_SECONDS:
                    raise TimeoutError(f"timed out after {now - started_at:.0f} s")
                messages: list[Any] = consumer.consume(_BATCH_SIZE, _BATCH_SECONDS)
                received_at = monotonic() if messages else received_at
                for message in messages:
                    topic, partition = target = message.topic(), message.partition()
                    if (lookahead := lookaheads.get(target)) is None:
                        continue
                    if (error := message.error()) is None:
                        key = self._key_formatters[topic](message.key())
                        time = message.timestamp()[1]
                        lookahead.append((key, time, message.value() is None, partition))
                        if to_end or time <= until:
                            yield from lookahead
                            lookahead.clear()
                            ranges[target].until, ranges[target].offset = time, message.offset() + 1
                        if len(lookahead) < _LOOKAHEAD_MESSAGES:
                            continue
                    elif error.code() != KafkaError._PARTITION_EOF:
                        continue  # librdkafka retries
                    ranges[target].until = until
                    del lookaheads[target]
                    consumer.incremental_unassign([TopicPartition(*target)])
        finally:
            consumer.unassign()


def _format_key(topic: Topic, key: bytes | None) -> str:
    """Return the `repr` of the deserialized key, or "" if it is missing or invalid."""
    if key is not None:
        with suppress(SerializationError):
            context = SerializationContext(topic.name, MessageField.KEY)
            return repr(topic._key_deserializer(key, context))
    return ""
