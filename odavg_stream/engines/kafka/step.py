"""Scores Kafka messages with a `Monitor` whose models are stored in Quix state."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from odavg_stream.columns import results
from odavg_stream.columns.inference import TIME, infer_field_role
from odavg_stream.columns.options import ColumnOptions
from odavg_stream.columns.roles import SAMPLE_ROWS, Roles
from odavg_stream.columns.times import read_time
from odavg_stream.engines.kafka.journal import Journal
from odavg_stream.engines.kafka.liveness import Changes
from odavg_stream.engines.kafka.log import StateError
from odavg_stream.engines.kafka.partitioned_monitor import PartitionedMonitor, format_model_key
from odavg_stream.engines.kafka.partitions import IncidentMessage, PartitionState, PartitionStates
from odavg_stream.io.read.formats.jsonl import load_object, parse_event, parse_long_integer
from odavg_stream.io.read.formats.lines import NOT_UTF8
from odavg_stream.monitor import summarise
from odavg_stream.monitor.timeouts import KeyTransition

# These limits keep every output and changelog message under 1 MB.
MAX_MESSAGE_BYTES = 192 * 1024
MAX_KEY_BYTES = 16 * 1024
MAX_HEADER_BYTES = 128 * 1024
_HEADER_OVERHEAD = 8  # upper bound on the length prefixes of a header
_EXCERPT_BYTES = 16 * 1024  # of a rejected message; its id locates the rest
_TOO_LARGE = f"the message is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes"

Fields = dict[str, Any]


def drop_oversized(key: Any, headers: Any) -> tuple[Any, Any]:
    """Replace an oversized key or headers by None, so that the error message can be sent."""
    is_key_oversized = len(repr(key)) > MAX_KEY_BYTES
    are_headers_oversized = _measure_headers(headers) > MAX_HEADER_BYTES
    return None if is_key_oversized else key, None if are_headers_oversized else headers


def _measure_headers(headers: Any) -> int:
    pairs = headers.items() if isinstance(headers, dict) else headers or ()
    return sum(len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD for name, value in pairs)


def merge_fields(
    value: Any, added: Fields, parse_integer: Callable[[str], Any] = parse_long_integer
) -> Fields:
    """Return `value` with the fields `added`, which replace those of an earlier step."""
    if results.SCORE not in added:
        return added
    fields = value if isinstance(value, dict) else load_object(_as_bytes(value), parse_integer)
    message = fields | added
    for name in (results.ERROR, results.INCIDENT):
        if name in message and name not in added:
            del message[name]
    return message


class MessageScorer:
    """Scores and learns messages, with one model for each partition and key.

    Parameters
    ----------
    name
        The name of its entries in the Quix state.
    features, ignore, numeric
        The only fields to score, fields to exclude, and fields to score as numbers. Nested fields
        have dotted names. The default is every field except times, ids, sequence numbers and lists.
    time
        The event time field. The default is the first field that holds a time, or else the message
        timestamp.
    key
        Label names for the comma-separated parts of a message key. The labels of a key that is a
        JSON object are its fields.
    **settings
        The parameters of `Monitor`, except `state`, `forget_after` and `peer_by`.
    """

    def __init__(
        self,
        name: str = "odavg",
        /,
        *,
        features: Iterable[str] = (),
        ignore: Iterable[str] = (),
        numeric: Iterable[str] = (),
        time: str | None = None,
        key: Iterable[str] = (),
        **settings: Any,
    ) -> None:
        if "state" in settings:
            raise ValueError("state is not supported: the models are stored in the Quix state")
        if settings.get("forget_after") is not None:
            raise ValueError("forget_after is not supported: send a tombstone to delete a key")
        self._monitor = monitor = PartitionedMonitor(_as_tuple(key), **settings)
        self._metrics = settings.get("metrics")
        self.has_timeouts = monitor.settings.silence != 0
        self._journal = journal = Journal(monitor, name)
        self.partitions = PartitionStates(monitor, journal, name, bool(time), self._metrics)
        options = ColumnOptions(
            features=_as_tuple(features),
            ignore=_as_tuple(ignore),
            numeric=_as_tuple(numeric),
            categorical=_as_tuple(self._monitor.settings.detector["categorical"] or ()),
            time=time,
        )
        self._roles = Roles(options)
        self._time, self._numeric = time, options.numeric

    def score_message(
        self, value: Any, key: Any, timestamp: int, headers: Any, source: Any, state: PartitionState
    ) -> tuple[Fields, list[IncidentMessage]]:
        """Score and learn a message, given its Quix context and its partition's state.

        Returns the fields to add to the message, and the incident messages to send before it.
        """
        partition, offset, key_repr = source.partition, source.offset, repr(key)
        message_id = f"{source.topic}:{partition}:{offset}"
        model_key = format_model_key(partition, key_repr)
        states, journal, messages = self.partitions, self._journal, list[IncidentMessage]()
        liveness = state.liveness
        try:
            _check_key_and_headers(key_repr, headers)
            key_state = state.transaction.as_state(key, timestamp)
            if key_repr in liveness.locator.released_keys:
                journal.mark_closed(model_key, key_state)
                liveness.mark_returned(key_repr)
            if value is None and key is not None:
                log = journal.load_model(model_key, key_state)
                changes: Changes = [
                    KeyTransition(key_repr, c) for c in journal.unload_model(model_key, log)
                ]
                changes += liveness.delete_key(key_repr, log.first_id + log.line_count)
                log.clear_entries()
                messages = states.build_messages(state, changes, offset, timestamp, timestamp)
                raise ValueError("the message has no value, so its key's model is deleted")
            fields = parse_event(_as_bytes(value), parse_long_integer)
            x = self._roles.select_features(fields)
            log = journal.load_model(model_key, key_state, liveness.first_id)
            identifiers = None
            if log.line_count < SAMPLE_ROWS:
                identifiers = self._roles.select_identifiers(fields)
            else:
                excluded, included = journal.get_revision(model_key, log)
                for name in excluded:
                    x.pop(name, None)
                for name in included:
                    if name in fields and not self._roles.is_chosen(name):
                        x[name] = fields[name]
            if not x:
                raise ValueError("the message has no field to score")
            # The monitor would treat an integer with a name such as "status" as a category.
            for name in self._numeric:
                if type(x.get(name)) is int:
                    x[name] = float(x[name])
            time = self._find_event_time(fields, x, timestamp)
            line = _dump_line([time, x, identifiers] if identifiers else [time, x])
        except StateError:
            raise
        except ValueError as error:
            if self._metrics:
                self._metrics.count_refused_events()
            return _build_error_fields(message_id, value, error), messages
        try:
            verdict = self._monitor.observe(x, model_key, time)
        except ValueError as error:  # the monitor has counted it
            return _build_error_fields(message_id, value, error), messages
        status = verdict.state
        if status == "muted":  # nothing was learned, so there is nothing to replay
            status = self._monitor.status(model_key).state
        else:
            journal.append_event(model_key, log, line)
            if log.line_count == SAMPLE_ROWS:
                journal.revise_sample(model_key, log, self._roles.revise_features)

        record_time = fields.get(self._time, timestamp) if self._time else timestamp
        if time is not None and (
            changes := liveness.record_event(key_repr, time, int(timestamp), status == "incident")
        ):
            messages = states.build_messages(state, changes, offset, record_time, timestamp)
        added = {
            results.MESSAGE_ID: message_id,
            results.SCORE: verdict.score,
            results.THRESHOLD: verdict.threshold if verdict.threshold < math.inf else None,
            results.ALERT: verdict.alert,
            results.REASON: summarise(verdict.reasons) if verdict.alert else None,
        }
        if record := verdict.incident:
            # The monitor's record has the model key and a per-key row number.
            added[results.INCIDENT] = record._replace(
                key=states.format_key(partition, key),
                row=offset,
                time=record_time,
                start=log.first_id + record.start,
            ).to_dict()
        return added, messages

    def _find_event_time(self, fields: Fields, x: Fields, timestamp: int) -> Any:
        """Return the value of the time field, or else `timestamp` in seconds."""
        names = [self._time] if self._time else []
        if not names and len(x) < len(fields):
            names = [name for name in fields if name not in x]
        for name in names:
            value = fields.get(name)
            is_time = self._time or infer_field_role(name, value) == TIME
            if is_time and not math.isnan(read_time(value)[0]):
                return value
        return timestamp / 1000 if timestamp > 0 else None


def _check_key_and_headers(key_repr: str, headers: Any) -> None:
    if len(key_repr) > MAX_KEY_BYTES:
        raise ValueError(f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes")
    if headers and _measure_headers(headers) > MAX_HEADER_BYTES:
        raise ValueError(f"the headers are larger than the limit of {MAX_HEADER_BYTES:,} bytes")


def _as_tuple(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _as_bytes(value: Any) -> bytes:
    if value is None:
        raise ValueError("the message has no value")
    if not isinstance(value, bytes):
        return value.encode() if isinstance(value, str) else _dump_line(value)
    if len(value) > MAX_MESSAGE_BYTES:
        raise ValueError(_TOO_LARGE)
    return value


def _dump_line(value: Any) -> bytes:
    """Return one line of JSON. Datetimes and decimals, as from an Avro reader, become text."""
    try:
        line = orjson.dumps(value, str, orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise ValueError(f"the message cannot be written as JSON: {error}") from None
    if len(line) > MAX_MESSAGE_BYTES:
        raise ValueError(_TOO_LARGE)
    return line


def _build_error_fields(message_id: str, value: Any, error: ValueError) -> Fields:
    if isinstance(value, bytes):
        value = value[:_EXCERPT_BYTES].decode(errors="backslashreplace")
    excerpt = None if value is None else str(value)[:_EXCERPT_BYTES]
    # The original message recommends a file option that `odavg kafka` does not have.
    cause = "the message is not UTF-8" if str(error) == NOT_UTF8 else str(error)
    return {results.MESSAGE_ID: message_id, results.ERROR: cause, results.INPUT: excerpt}
