"""The scorer as a node of a Quix stream, which also emits records while no messages arrive.

Every `open` record is stored before it is sent, so that a crash leaves none without its close. One
that a message causes goes to the write-ahead log. One that the wall clock causes is committed.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import copy_context
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from quixstreams.context import message_context, set_message_context
from quixstreams.core.stream import TransformFunction, VoidExecutor
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models import MessageContext

from odavg_stream.columns.results import ERROR, INCIDENT, MESSAGE_ID
from odavg_stream.engines.kafka.idle import IdleDetector
from odavg_stream.engines.kafka.offsets import InputOffsets
from odavg_stream.engines.kafka.partitioners import parse_key
from odavg_stream.engines.kafka.partitions import (
    IncidentMessage,
    PartitionState,
    build_incident_fields,
)
from odavg_stream.engines.kafka.scanner import PartitionScanner
from odavg_stream.engines.kafka.step import Fields, MessageScorer, drop_oversized, merge_fields
from odavg_stream.engines.kafka.workarounds import patch_consumer
from odavg_stream.engines.kafka.write_ahead import OpenRecord

_TICK_SECONDS = 0.5
_STEP_COUNTS: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()  # by application, stream

type Combine = Callable[[Any, Fields], Any]


def monitor_stream(sdf: StreamingDataFrame, **options: Any) -> StreamingDataFrame:
    """Return `sdf` with each value scored by the model of its message key.

    Values are dicts, or JSON objects as bytes or text. Each output is a dict with `odavg_id`,
    `odavg_score`, `odavg_threshold`, `odavg_alert` and `odavg_reason` added, and `odavg_incident`
    if it opens or closes one. A rejected value yields only `odavg_id`, `odavg_error` and
    `odavg_input`. A key that stops, resumes or is deleted yields only `odavg_id` and
    `odavg_incident`. The models are stored in the application's state.

    `options` are the parameters of `MessageScorer`.
    """
    # Steps on one stream share its state, so each needs a distinct entry name.
    step_counts = _STEP_COUNTS.setdefault(sdf.processing_context.state_manager, Counter())
    scorer = MessageScorer("odavg" + "+" * step_counts[sdf.stream_id], **options)
    step_counts[sdf.stream_id] += 1
    return attach_scorer(sdf, scorer, merge_fields)


def attach_scorer(
    sdf: StreamingDataFrame, scorer: MessageScorer, combine: Combine
) -> StreamingDataFrame:
    """Return `sdf` mapped by `combine(value, added_fields)`. An incident message has no value."""
    sdf.register_store()
    patch_consumer(sdf.processing_context)
    node = ScoringNode(sdf, scorer, combine)
    sdf.processing_context.dataframe_registry.register_periodic_task(node.run_periodic_tasks)
    return sdf.__dataframe_clone__(stream=sdf.stream.add_function(node))


class ScoringNode(TransformFunction):
    """Runs `scorer` on each message, and advances idle partitions by the wall clock."""

    def __init__(self, sdf: StreamingDataFrame, scorer: MessageScorer, combine: Combine) -> None:
        super().__init__(self._process_message, expand=True)  # type: ignore[call-overload]
        self._scorer, self._partitions, self._combine = scorer, scorer.partitions, combine
        self._quix, self._stream, self._topics = sdf.processing_context, sdf.stream_id, sdf.topics
        self._offsets = InputOffsets(self._quix.consumer, self._topics)
        self._idle_detector, self._next_tick = IdleDetector(self._offsets), 0.0
        config = self._quix.consumer._consumer_config
        self._partitions.topic = sdf.stream_id
        self._partitions.scanner = PartitionScanner(self._topics, config, self._offsets)
        self._replayed: dict[int, MessageContext] = {}  # last message, where records are pending

    def get_executor(self, *children: VoidExecutor) -> VoidExecutor:
        self._send = self._resolve_branching(*children)
        return self._process_message

    def _process_message(self, value: Any, key: Any, timestamp: int, headers: Any) -> None:
        if type(value) is dict and value.keys() == {MESSAGE_ID, INCIDENT}:
            self._send(value, key, timestamp, headers)  # an incident message of an earlier step
            return
        source = message_context()
        state = self._load_partition(source.partition)
        if state.liveness.unsent:  # after a crash
            self._send_unsent([state])
        added, messages = self._scorer.score_message(value, key, timestamp, headers, source, state)
        if messages or INCIDENT in added:
            self._write_ahead(source, state, [*messages, IncidentMessage(added, key, timestamp)])
            self._send_messages(source, messages)
        if state.write_ahead_log.pending:
            self._replayed[source.partition] = source
        if ERROR in added:
            key, headers = drop_oversized(key, headers)
        self._send(self._combine(value, added), key, timestamp, headers)

    def run_periodic_tasks(self) -> None:
        """Close orphaned incidents and advance idle partitions. Quix calls this after each poll."""
        while self._replayed:  # deferred, since one message may expand to several values
            self._close_orphans(self._replayed.popitem()[1])
        if monotonic() < self._next_tick or self._quix.state_manager.recovery_required:
            return
        assigned = self._quix.state_manager.get_store(self._stream).partitions
        self._partitions.drop_revoked(assigned)
        self._offsets.count_partitions()  # refreshed early: the brokers may be down during a scan
        states = [self._load_partition(number).liveness for number in assigned]
        if waits := self._idle_detector.list_waits(states, self._scorer.has_timeouts):
            for liveness, wait, is_timeout in waits:
                liveness.record_wait(wait, is_timeout)
            self._quix.commit_checkpoint(force=True)
        # Loaded again, since a sink may have aborted the commit.
        self._send_unsent([s for s in map(self._load_partition, assigned) if s.liveness.unsent])
        self._next_tick = monotonic() + _TICK_SECONDS

    def _load_partition(self, number: int) -> PartitionState:
        transaction = self._quix.checkpoint.get_store_transaction(self._stream, number)
        return self._partitions.load_partition(number, transaction)

    def _send_messages(self, source: MessageContext, messages: Iterable[IncidentMessage]) -> None:
        context = copy_context()
        context.run(set_message_context, source)
        for fields, key, timestamp in messages:
            context.run(self._send, self._combine(None, fields), key, timestamp, None)

    def _write_ahead(
        self, source: MessageContext, state: PartitionState, outputs: list[IncidentMessage]
    ) -> None:
        """Store the `open` records among `outputs`, in a separate transaction."""
        records = [
            OpenRecord(source.offset, source.topic, repr(key), int(timestamp), fields[INCIDENT])
            for fields, key, timestamp in outputs
            if INCIDENT in fields and fields[INCIDENT]["event"] == "open"
        ]
        if records:
            store = self._quix.state_manager.get_store(self._stream)
            transaction = store.start_partition_transaction(source.partition)
            state.write_ahead_log.add_records(records, transaction.as_state(b""))
            transaction.prepare({})  # without an offset, recovery never skips it
            self._quix.producer.flush()
            transaction.flush()

    def _close_orphans(self, source: MessageContext) -> None:
        """Close the incidents up to `source` that a crashed worker opened and this one did not."""
        log = self._load_partition(source.partition).write_ahead_log
        for orphan in log.pop_orphans(source.topic, source.offset):
            record = orphan.record | {"event": "close", "outcome": "new_normal"}
            fields = build_incident_fields(f"{self._stream}:{source.partition}", record)
            self._send_messages(
                source, [IncidentMessage(fields, parse_key(orphan.key), orphan.timestamp)]
            )

    def _send_unsent(self, states: list[PartitionState]) -> None:
        """Send the committed records of idle waits."""
        for state in states:
            for wait, changes in state.liveness.unsent:
                source = MessageContext(
                    self._topics[0].name, state.liveness.partition, wait.offset, 0
                )
                self._send_messages(
                    source, self._partitions.build_wait_messages(state, wait, changes)
                )
        if states:
            self._quix.producer.flush()  # the records must be delivered before they are marked
        for state in states:
            state.liveness.mark_sent()
