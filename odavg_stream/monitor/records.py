"""What a monitor returns."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from odavg_stream.columns.frames import as_frame
from odavg_stream.columns.results import ALERT, ERROR, REASON, SCORE, THRESHOLD
from odavg_stream.monitor.reasons import as_dict, summarise
from odavg_stream.stream.results import Reason

State = Literal["warming up", "normal", "incident", "muted"]
Kind = Literal["deviation", "silence", "limit", "forecast", "peer"]
Outcome = Literal["recovered", "new_normal"]


class Incident(NamedTuple):
    """The opening or the closing of an incident of one key.

    Attributes
    ----------
    event : {"open", "close"}
    key : hashable
    row, time, score, threshold
        Those of the event that opened or closed the incident.
    reasons : list of Reason
        Of the highest alert so far, largest share first.
    start : int
        The key's own count of events when the incident opened; for its silence, that of all keys.
        Once keys have been forgotten, a new one counts on from theirs.
    alerts : int
        Alerts so far.
    peak : float
        The highest score so far.
    outcome : {None, "recovered", "new_normal"}
        On closing: whether events are again as before, or the change stayed and was learned.
    kind : {"deviation", "silence", "limit", "forecast", "peer"}
        Values are anomalous; a key or a field has stopped coming; a value is past its `max_value`
        or `min_value`; its trend will be; or the key has left its peers.
    labels : dict
        Those of the key.
    group_id : str or None
        The same for incidents that began together and share features or labels. None on Kafka.
    """

    event: Literal["open", "close"]
    key: Hashable
    row: int
    time: Any
    score: float
    threshold: float
    reasons: list[Reason]
    start: int
    alerts: int
    peak: float
    outcome: Outcome | None
    kind: Kind = "deviation"
    labels: dict[str, str] = {}  # noqa: RUF012
    group_id: str | None = None

    @property
    def id(self) -> str:
        """The same in both records of an incident, and in every run over the same events."""
        return format_incident_id(self.key, self.start, self.reasons)

    def to_dict(self) -> dict[str, Any]:
        """Return the record in plain JSON types."""
        return orjson.loads(self.to_json())

    def to_json(self) -> bytes:
        """Return the record as one line of JSON, without a line end."""
        record = {"event": self.event, "id": self.id, "kind": self.kind, **self._asdict()}
        record["reasons"] = list(map(as_dict, self.reasons))
        del record["start"]
        return orjson.dumps(record, default=_as_text, option=orjson.OPT_SERIALIZE_NUMPY)


def format_incident_id(key: Hashable, start: int, reasons: list[Reason]) -> str:
    """Return `Incident.id`."""
    # A key's silence begins between two events, each of which may open an incident too.
    is_gap = bool(reasons) and getattr(reasons[0], "kind", None) == "gap"
    return f"{'' if key is None else key}#{start}{'-silence' * is_gap}"


def _as_text(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def to_json_time(time: Any) -> Any:
    """Return a record's time as its JSON has it."""
    return orjson.loads(orjson.dumps(time, default=_as_text, option=orjson.OPT_SERIALIZE_NUMPY))


class Transition(NamedTuple):
    """An incident's opening or, with an `outcome`, its closing.

    `time` is the validated Unix time, and `interval` the seconds between its key's events.
    """

    kind: Kind
    reasons: list[Reason]
    start: int
    alerts: int
    peak: float
    outcome: Outcome | None
    time: float
    interval: float

    def to_record(
        self,
        key: Hashable,
        row: int,
        time: Any,
        score: float,
        threshold: float,
        labels: dict[str, str] | None = None,
        group_id: str | None = None,
    ) -> Incident:
        """Return the record, given the event at which it happened."""
        event: Literal["open", "close"] = "close" if self.outcome else "open"
        fields = *self[1:6], self.kind, dict(labels or ()), group_id
        return Incident(event, key, row, time, score, threshold, *fields)


class Verdict(NamedTuple):
    """A monitor's result for one event.

    Attributes
    ----------
    score : float
    threshold : float
        Infinite during warm-up and in a mute window.
    alert : bool
        Whether the score is above the threshold.
    reasons : list of Reason
        Largest share first; empty unless this is an alert.
    incident : Incident or None
        The record, if this event opened or closed an incident.
    state : {"warming up", "normal", "incident", "muted"}
    """

    score: float
    threshold: float
    alert: bool
    reasons: list[Reason]
    incident: Incident | None
    state: State


class _VerdictFields(NamedTuple):
    scores: np.ndarray
    thresholds: np.ndarray
    alerts: np.ndarray
    reasons: dict[int, list[Reason]]
    incidents: list[Incident]
    errors: dict[int, str]


class Verdicts(_VerdictFields):
    """A monitor's results for many events. Positions count the rows of that call from 0.

    Attributes
    ----------
    scores, thresholds : ndarray of float
        NaN for a refused row. A threshold is infinite during warm-up.
    alerts : ndarray of bool
    reasons : dict
        The reasons of each alert, by position.
    incidents : list of Incident
        In the order of the rows.
    errors : dict
        Why a row was refused, by position. A refused row is not learned.
    expected : dict or None
        If asked for: for each numeric feature, an array with a row for each event of the value as
        scored (a counter's rate), the expected one, and how far from that a single value alerts.
    source : dataframe or None
        The input, if it was a dataframe.
    """

    expected: dict[Hashable, np.ndarray] | None = None
    source: Any = None

    def to_frame(self) -> Any:
        """Return the input dataframe, of its own type and index, with the result columns added.

        If the input was an array, the results come alone, as an Arrow table.
        """
        import narwhals as nw
        import pyarrow as pa

        n, reasons = len(self.scores), {i: summarise(row) for i, row in self.reasons.items()}
        numbers = {SCORE: self.scores, THRESHOLD: self.thresholds, ALERT: self.alerts}
        texts = {REASON: [*map(reasons.get, range(n))], ERROR: [*map(self.errors.get, range(n))]}
        if self.source is None:
            return pa.table(numbers | {name: pa.array(c, pa.string()) for name, c in texts.items()})
        frame = as_frame(self.source)
        backend = frame.implementation
        added = [nw.new_series(name, column, backend=backend) for name, column in numbers.items()]
        # pandas would turn None into a word if it were told that a column is text.
        kind = None if backend.is_pandas_like() else nw.String
        added += [nw.new_series(name, c, kind, backend=backend) for name, c in texts.items()]
        return frame.with_columns(*added).to_native()


class AllRefusedError(ValueError):
    """Every row of a call was refused. `verdicts` has the cause for each."""

    def __init__(self, verdicts: Verdicts) -> None:
        row, cause = next(iter(verdicts.errors.items()))
        super().__init__(f"no row could be scored; row {row}: {cause}")
        self.verdicts = verdicts


class Status(NamedTuple):
    """One key's state, its events so far and its next event's threshold."""

    state: State
    events: int
    threshold: float
