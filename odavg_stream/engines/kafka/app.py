"""The Quix application behind `odavg kafka`."""

import json
import logging
import os
import signal
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory
from typing import Any, Literal

import orjson
from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicPartition
from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError
from quixstreams.exceptions import QuixException
from quixstreams.models import JSONSerializer, TopicConfig

from odavg_stream.columns.results import ERROR, INCIDENT, MESSAGE_ID, SCORE
from odavg_stream.engines.kafka.node import attach_scorer
from odavg_stream.engines.kafka.offsets import fetch_offsets
from odavg_stream.engines.kafka.step import Fields, MessageScorer, merge_fields
from odavg_stream.engines.kafka.topics import AdminClient, ChangelogTopicManager, Topics

# A commit that fails with these codes only indicates a rebalance.
_REBALANCE_CODES = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
)
_POLL_SECONDS = 0.2  # latency of an idle worker's response to a signal or a due commit
logger = logging.getLogger(__name__)


def run(
    brokers: str,
    topics: Topics,
    group: str,
    *,
    config: Mapping[str, Any] | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    start: Literal["earliest", "latest"] = "earliest",
    timeout: float = 15.0,
    commit_interval: float = 5.0,
    **scorer_options: Any,
) -> None:
    """Score `topics.input` until SIGINT or SIGTERM.

    Parameters
    ----------
    config : mapping, optional
        librdkafka properties for every client, such as those of TLS and SASL.
    state_dir : path, optional
        A local copy of the changelog, for faster restarts. The default is temporary.
    start : {"earliest", "latest"}
        The initial offset of a new group.
    timeout : float
        Seconds to wait for the brokers at the start.
    **scorer_options
        Passed to `MessageScorer`.
    """
    if topics.input in topics[1:]:
        raise ValueError(f"the input topic {topics.input} cannot also be written to")
    scorer = MessageScorer(**scorer_options)
    config = dict(config or {})
    admin = AdminClient(brokers, config, timeout)
    output_config = admin.derive_output_config(topics)
    logger.info(f"scoring {topics.input} into {topics.output}; errors go to {topics.errors}")
    directory = nullcontext(state_dir) if state_dir else TemporaryDirectory(prefix="odavg-")
    with directory as path, _restore_signal_handlers():
        # Quix handles signals while it runs. At other times there is nothing to commit.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        while True:
            try:
                app = Application(
                    broker_address=brokers,
                    consumer_group=group,
                    auto_offset_reset="earliest",  # an added partition is read from its start
                    commit_interval=commit_interval,
                    consumer_extra_config=dict(config),
                    producer_extra_config=dict(config),
                    state_dir=os.fspath(path),
                    consumer_poll_timeout=_POLL_SECONDS,
                    request_timeout=timeout,
                    topic_manager=ChangelogTopicManager(admin, group),
                    loglevel="WARNING",
                    # The default handlers log a traceback. Returning False only raises the error.
                    on_consumer_error=lambda *_: False,
                    on_processing_error=lambda *_: False,
                    on_producer_error=lambda *_: False,
                )
                if start == "latest":
                    _commit_end_offsets(app, topics.input, output_config, timeout)
                build_pipeline(app, topics, output_config, scorer)
                if _run_application(app):
                    return
            except (KafkaException, QuixException) as error:
                # A partition added to the input has no changelog until the next start.
                previous, output_config = output_config, admin.derive_output_config(topics)
                if output_config.num_partitions == previous.num_partitions:
                    raise OSError(f"Kafka at {brokers}: {error}") from error


def _commit_end_offsets(app: Application, topic: str, config: TopicConfig, timeout: float) -> None:
    """Commit the end of each partition, if the group has committed nothing yet."""
    partitions = [TopicPartition(topic, p, OFFSET_END) for p in range(config.num_partitions or 0)]
    with app.get_consumer(auto_commit_enable=False) as consumer:
        if any(committed.offset >= 0 for committed in consumer.committed(partitions, timeout)):
            return
        ends = fetch_offsets(consumer, partitions, timeout)
        try:
            consumer.commit(offsets=ends, asynchronous=False)
        except KafkaException as error:
            # otherwise another worker has committed them
            if error.args[0].code() not in _REBALANCE_CODES:
                raise


@contextmanager
def _restore_signal_handlers() -> Iterator[None]:
    handlers = {signum: signal.getsignal(signum) for signum in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)


def _run_application(app: Application) -> bool:
    """Run `app` until it stops. Return False if it must rejoin its group."""
    stop, is_stop_requested = app.stop, False

    def request_stop(**options: bool) -> None:
        nonlocal is_stop_requested
        is_stop_requested |= not options  # only Quix's signal handlers pass no arguments
        stop(**options)

    app.stop = request_stop  # type: ignore[assignment]
    try:
        with _restore_signal_handlers():
            app.run(collect=False)
    except CheckpointConsumerCommitError as error:
        if error.error.code() not in _REBALANCE_CODES:
            raise
        logger.warning("The group changed during a commit; its events will be scored again.")
        return is_stop_requested
    return True


def build_pipeline(
    app: Application, topics: Topics, config: TopicConfig, scorer: MessageScorer
) -> None:
    """Add the pipeline of `odavg kafka` to `app`. New topics are created with `config`."""
    source = app.topic(topics.input, value_deserializer="bytes")

    def create_topic(name: str, serialize: Callable[[Any], bytes]) -> Any:
        return app.topic(name, value_serializer=JSONSerializer(dumps=serialize), config=config)

    output = create_topic(topics.output, _serialize_output)
    errors = create_topic(topics.errors, _serialize_output)
    incidents = create_topic(topics.incidents, _serialize_record) if topics.incidents else output

    def select_topic(pair: tuple[bytes, Fields], *_: Any) -> Any:
        return output if SCORE in pair[1] else errors if ERROR in pair[1] else incidents

    scored = attach_scorer(app.dataframe(source), scorer, lambda value, added: (value, added))
    scored.to_topic(select_topic)
    if topics.incidents:
        scored.filter(lambda pair: INCIDENT in pair[1] and SCORE in pair[1]).to_topic(incidents)


def _serialize_record(pair: tuple[bytes, Fields]) -> bytes:
    return orjson.dumps(pair[1][INCIDENT] | {MESSAGE_ID: pair[1][MESSAGE_ID]})


def _serialize_output(pair: tuple[bytes, Fields]) -> bytes:
    """Append the added fields to the original bytes, which preserves every digit."""
    message, added = pair
    if SCORE not in added:
        return orjson.dumps(added)
    if b'"odavg_' in message:
        fields = merge_fields(message, added, int)
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    return message.removeprefix(BOM_UTF8).rstrip()[:-1] + b"," + orjson.dumps(added)[1:]
