"""The state of a worker's partitions, and the incident records that are messages of their own."""

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from odavg_stream.columns.results import INCIDENT, MESSAGE_ID
from odavg_stream.engines.kafka.journal import Journal
from odavg_stream.engines.kafka.liveness import (
    PARTITION,
    TOPIC,
    Changes,
    IdleWait,
    MovedKey,
    PartitionLiveness,
)
from odavg_stream.engines.kafka.log import StateLog
from odavg_stream.engines.kafka.message_keys import decode_key, describe_key
from odavg_stream.engines.kafka.partitioned_monitor import PartitionedMonitor, format_model_key
from odavg_stream.engines.kafka.partitioners import KEYLESS, parse_key
from odavg_stream.engines.kafka.scanner import PartitionScanner
from odavg_stream.engines.kafka.write_ahead import WriteAheadLog
from odavg_stream.monitor.timeouts import KeyTransition

if TYPE_CHECKING:
    from odavg_stream.monitor.metrics import Metrics


class IncidentMessage(NamedTuple):
    """An output message that holds only an incident record."""

    fields: dict[str, Any]
    key: Any
    timestamp: int


def build_incident_fields(origin: str, record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an `IncidentMessage`. `origin` is "TOPIC" or "TOPIC:PARTITION"."""
    return {MESSAGE_ID: f"{origin}:{record['id']}:{record['event']}", INCIDENT: record}


class PartitionState(NamedTuple):
    """A partition during one Quix transaction."""

    transaction: Any
    liveness: PartitionLiveness
    write_ahead_log: WriteAheadLog


class PartitionStates:
    """Synchronizes each partition's liveness and write-ahead log with the Quix state `name`.

    A record's time is the event time if `has_time_field`, and otherwise the message timestamp.
    """

    def __init__(
        self,
        monitor: PartitionedMonitor,
        journal: Journal,
        name: str,
        has_time_field: bool,
        metrics: Metrics | None,
    ) -> None:
        self.topic = ""  # the node sets this and `scanner`
        self.scanner: PartitionScanner | None = None
        self._loaded: dict[int, PartitionState] = {}
        self._monitor, self._journal, self._name = monitor, journal, name.encode()
        self._has_time_field, self._metrics = has_time_field, metrics
        self._sent_topic_ids: dict[str, int] = {}  # the last one, for "open" and for "close"

    def load_partition(self, number: int, transaction: Any) -> PartitionState:
        """Return a partition as of the Quix `transaction`."""
        loaded = self._loaded.get(number)
        if loaded and loaded.transaction is transaction:
            return loaded
        state = transaction.as_state(b"")  # the entries of message keys have other prefixes
        log = StateLog(self._name + b" paces", state, f"partition {number}")
        if loaded and loaded.liveness.log.head == log.head:
            liveness, liveness.log = loaded.liveness, log
        else:
            if loaded:
                self._drop_partition(number)
            settings = self._monitor.settings, self._monitor.mute_settings
            liveness = PartitionLiveness(number, *settings, log, self.scanner)
            self._monitor.set_silent_keys(number, liveness.silences.list_silent())
        write_ahead_log = WriteAheadLog(self._name + b" ledger", state)
        self._loaded[number] = PartitionState(transaction, liveness, write_ahead_log)
        return self._loaded[number]

    def drop_revoked(self, assigned: Container[int]) -> None:
        """Drop the partitions that are no longer `assigned` to this worker."""
        for number in [n for n in self._loaded if n not in assigned]:
            self._drop_partition(number)

    def _drop_partition(self, number: int) -> None:
        del self._loaded[number]
        self._monitor.set_silent_keys(number, [])
        self._sent_topic_ids.clear()  # uncommitted records may not have been delivered

    def format_key(self, partition: int, key: Any) -> Any:
        """Return a message key as incident records show it."""
        return f"{self.topic}:{partition}" if key is None else decode_key(key)

    def build_wait_messages(
        self, state: PartitionState, wait: IdleWait, changes: Changes
    ) -> list[IncidentMessage]:
        """Return the messages for the `changes` that followed an idle `wait`."""
        time: Any = wait.timestamp
        if self._has_time_field:  # `datetime` would reject years past 9999
            time = f"{np.datetime64(round(state.liveness.get_time_after(wait).now), 's')}+00:00"
        return self.build_messages(state, changes, wait.offset, time, wait.timestamp)

    def build_messages(
        self, state: PartitionState, changes: Changes, offset: int, time: Any, timestamp: int
    ) -> list[IncidentMessage]:
        """Return a message for each transition. Those of the whole topic are deduplicated."""
        partition, messages = state.liveness.partition, []
        for subject, transition in self._iter_transitions(state, changes, timestamp):
            origin, key, name = f"{self.topic}:{partition}", None, None
            if subject == TOPIC:
                origin, event = self.topic, "close" if transition.outcome else "open"
                if self._sent_topic_ids.get(event) == transition.start:
                    continue
                self._sent_topic_ids[event] = transition.start
            elif subject is PARTITION:
                name = f"{origin}:*"
            else:
                key = parse_key(key_repr := str(subject))
                is_parsed = key is not None or subject == KEYLESS
                name = self.format_key(partition, key) if is_parsed else key_repr
            threshold = self._monitor.settings.alert_above
            record = transition.to_record(name, offset, time, transition.peak, threshold)
            if key is not None:
                record = record._replace(
                    labels=describe_key(key_repr, self._monitor.label_names)[1]
                )
            fields = build_incident_fields(origin, record.to_dict())
            messages.append(IncidentMessage(fields, key, timestamp))
            if self._metrics:
                self._metrics.count_incidents([record])
        self._monitor.set_silent_keys(partition, state.liveness.silences.list_silent())
        return messages

    def _iter_transitions(
        self, state: PartitionState, changes: Changes, timestamp: int
    ) -> Iterator[KeyTransition]:
        """Yield `changes`, with the closes of its model's incidents in place of a moved key."""
        for change in changes:
            if isinstance(change, MovedKey):
                model_key = format_model_key(state.liveness.partition, change.key)
                key_state = state.transaction.as_state(parse_key(change.key), timestamp)
                log = self._journal.load_model(model_key, key_state)
                for close in self._journal.unload_model(model_key, log):
                    yield KeyTransition(change.key, close)
            else:
                yield change
