"""One key's state, and the path of its events through the detector and the engine."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.core.binding import bind_kernel
from odavg_stream.monitor import engine
from odavg_stream.monitor.records import Kind, Outcome, Transition
from odavg_stream.monitor.series_set import SeriesSet
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.table import Table
from odavg_stream.scoring.model import compute_alert_severity, compute_logit, load_parameters
from odavg_stream.stream.adapter import DetectorAdapter
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.results import Reason

_OUTCOMES: tuple[Outcome | None, ...] = None, "recovered", "new_normal"
_KINDS: tuple[Kind, ...] = "deviation", "deviation", "silence", "limit", "forecast"
_OBJECT_BYTES = 5000  # of a key's Python objects, and its entries among the labels and peers
MAX_PAST_INCIDENTS = 500  # of a key, which feedback can refer to

Event = Mapping[Any, Any]


def _bind_kernel(*arguments: Any) -> float:
    """Bind the compiled kernel itself: the types never change, and checking them is slow."""
    global _score_rows
    _score_rows = bind_kernel(engine.score_rows, *arguments)
    return _score_rows(*arguments)


_score_rows: Callable[..., float] = _bind_kernel


class RunResult(NamedTuple):
    """The results for consecutive rows of one key. Rows count from the start of its table."""

    start: int
    scores: np.ndarray
    reasons: dict[int, list[Reason]]  # of the alerts
    transitions: dict[int, Transition]
    trace: np.ndarray  # as `engine.score_rows` fills it


class PastIncident(NamedTuple):
    """What feedback needs to know of an incident. Times are Unix times."""

    kind: str
    start: float
    end: float | None
    logit: float | None  # the highest, for a deviation
    features: list[Any]


class KeyState:
    """Scores and learns the events of one key."""

    # With thousands of keys, each further object on an event's path is a miss of the CPU's cache.
    __slots__ = (
        "_alert_threshold",
        "adapter",
        "charged_bytes",
        "event_count",
        "first_id",
        "has_incident",
        "is_dirty",
        "is_holiday",
        "parameters",
        "past_incidents",
        "samples",
        "series",
        "threshold",
    )

    def __init__(self, settings: Settings, detector: ODAVG | None = None) -> None:
        self.adapter = DetectorAdapter(settings.new_detector() if detector is None else detector)
        self.series, self.parameters = SeriesSet(settings), load_parameters()
        self._alert_threshold = settings.alert_above
        self.event_count, self.has_incident = 0, False
        self.threshold = math.inf  # for the next event
        self.first_id = 0  # the number that its first event has in the ids of incidents
        self.is_dirty = True  # whether the store lacks some of it
        self.is_holiday = False
        self.past_incidents: dict[int, PastIncident] = {}  # by the number in their ids
        # For the caller to take: features, and rows as `fleet.tracking.record_samples` takes them.
        self.samples: list[tuple[tuple[Any, ...], np.ndarray]] = []
        self.charged_bytes = 0  # what it counts for among the keys in memory

    @property
    def nbytes(self) -> int:
        """About the memory that it takes, once its detector has grown."""
        array_bytes = self.series.keys.nbytes + self.series.table.nbytes
        return _OBJECT_BYTES + array_bytes + self.adapter.max_nbytes

    def apply_settings(self, settings: Settings) -> None:
        """Use these `settings` from the next event on."""
        self.series.settings, self._alert_threshold = settings, settings.alert_above
        self.series.apply_settings()
        self.refresh_status()

    def set_holiday(self, is_holiday: bool) -> None:
        """Say whether the next events are on a holiday."""
        self.is_holiday = self.series.key["is_holiday"] = is_holiday

    def refresh_status(self) -> None:
        """Read from the arrays what is also kept in attributes, for speed."""
        key = self.series.key
        self.event_count, self.has_incident = int(key["event_count"]), bool(self._list_slots())
        self.is_holiday = bool(key["is_holiday"])
        self.threshold = self._alert_threshold if key["warm_at"] else math.inf

    def observe(
        self, x: Event, time: float, offset: float, is_live: bool
    ) -> tuple[float, list[Reason] | None, Transition | None]:
        """Score and learn `x`, at a Unix `time` or NaN. Return its reasons too if it alerts.

        If it is refused, with `ValueError`, nothing has changed.
        """
        adapter, series = self.adapter, self.series
        detector_score, rows, index, layout = adapter.score_event(x)
        if layout != series.layout:
            series.link_columns(adapter.schema, layout)
        while (
            score := _score_rows(
                series.keys, series.table, series.links, self.parameters,
                rows, index, detector_score, time, offset, is_live, engine.NO_BUFFERS,
            )
        ) == engine.HAS_REQUEST:  # fmt: skip
            series.handle_request(adapter.schema, rows[index])
        self.event_count += 1
        result = self._take_result() if score == engine.HAS_RESULT else (score, None, None)
        if self.threshold == math.inf and series.key["warm_at"]:
            self.refresh_status()
        adapter.learn_event()
        return result

    def _take_result(self) -> tuple[float, list[Reason] | None, Transition | None]:
        """Return what `observe` does for an event with an alert, a transition or a sample."""
        series = self.series
        score, slot, is_alert, has_sample, time = series.key["result"].item()
        transition = self._take_transition() if slot >= 0 else None
        reasons = series.read_reasons(series.keys["reasons"])[0] if is_alert else None
        if has_sample and series.features:
            values = series.table["sample"].take(series.numbers).tolist()
            sample = 0.0, 0.0, self.first_id + self.event_count - 1, time, *values
            self.samples.append((series.features, np.array([sample])))
        return score, reasons, transition

    def observe_table(
        self, table: Table, times: np.ndarray, is_live: bool, trace_width: int = 0
    ) -> Iterator[RunResult]:
        """Do `observe` for each row, given its time and offset in the two rows of `times`.

        `trace_width` selects what `engine.score_rows` traces.
        If any row is refused, `ValueError` comes first and nothing has changed.
        """
        adapter, series = self.adapter, self.series
        alerts = np.empty(min(len(table), 256), engine.ALERT)
        runs = adapter.iter_runs(table.native, table.features, table.non_float_names)
        for start, detector_scores, rows, layout in runs:
            if layout != series.layout:
                series.link_columns(adapter.schema, layout)
            columns = np.empty((4, len(rows)))
            columns[0], columns[1:3] = detector_scores, times[:, start : start + len(rows)]
            depth = len(adapter.schema.columns) if trace_width == 3 else engine.INPUT_TRACE_DEPTH
            trace = (
                np.full((len(rows), depth, trace_width), np.nan) if trace_width else engine.NO_TRACE
            )
            result, index = RunResult(start, columns[3], {}, {}, trace), 0
            while index < len(rows):
                arrays = series.keys, series.table, series.links, self.parameters
                samples = np.empty((min(len(rows) - index, 256), 4 + len(series.table)))
                buffers = columns, alerts, samples, trace
                _score_rows(*arrays, rows, index, 0.0, 0.0, 0.0, is_live, buffers)
                index, count, sample_count = series.key["run"].item()
                if sample_count and series.features:
                    samples = samples[:sample_count, [0, 1, 2, 3, *(4 + series.numbers).tolist()]]
                    samples[:, 2] += self.first_id
                    self.samples.append((series.features, samples))
                if count:
                    reasons = series.read_reasons(alerts["reasons"][:count])
                    alert_rows = (start + alerts["row"][:count]).tolist()
                    result.reasons.update(zip(alert_rows, reasons, strict=True))
                if transition := self._take_transition():
                    result.transitions[start + index - 1] = transition
                elif series.key["request"] and index < len(rows):
                    series.handle_request(adapter.schema, rows[index])
            self.event_count += len(rows)
            if self.threshold == math.inf:
                self.refresh_status()
            yield result

    def _take_transition(self) -> Transition | None:
        """Return the transition of the last event, and free the slot of a closed incident."""
        key = self.series.key
        if (slot := int(key["result"]["transition"])) < 0:
            return None
        incident, key["result"]["transition"] = key["policy"]["incidents"][slot], -1
        is_closed = incident["kind"] < 0
        transition = self._read_incident(slot, _OUTCOMES[incident["outcome"] * is_closed])
        incident["kind"] *= not is_closed
        self.has_incident = not is_closed or bool(self._list_slots())
        severity = compute_alert_severity(transition.peak)
        logit = compute_logit.py_func(severity) + float(key["logit_offset"])  # type: ignore[attr-defined]
        opened = self.past_incidents.get(transition.start)
        past = PastIncident(
            transition.kind,
            opened.start if opened else transition.time,
            transition.time if is_closed else None,
            logit if transition.kind == "deviation" else None,
            [reason.feature for reason in transition.reasons],
        )
        self.remember_incident(transition.start, past)
        return transition

    def remember_incident(self, number: int, incident: PastIncident) -> None:
        """Store an incident for later feedback, and forget the oldest past the limit."""
        self.past_incidents[number] = incident
        if len(self.past_incidents) > MAX_PAST_INCIDENTS:
            del self.past_incidents[next(iter(self.past_incidents))]

    def _list_slots(self) -> list[int]:
        """Return the slots of the incidents whose opening has been reported, oldest first."""
        incidents = self.series.key["policy"]["incidents"]
        rows = zip(*(incidents[name].tolist() for name in ("number", "kind", "start")), strict=True)
        slots = [(number, i) for i, (number, kind, start) in enumerate(rows) if kind > 0 <= start]
        return [slot for _, slot in sorted(slots)]

    def _read_incident(self, slot: int, outcome: Outcome | None) -> Transition:
        incidents = self.series.key["policy"]["incidents"]
        (reasons,) = self.series.read_reasons(incidents["reasons"][slot : slot + 1])
        incident, clock = incidents[slot], self.series.key["clock"]
        kind, offset = _KINDS[abs(incident["kind"])], float(self.series.key["zone"]["offset"])
        if kind == "forecast":
            time = np.datetime64(round((incident["crossing"] - offset) / 60), "m")
            reasons[0].__dict__["crossing_time"] = f"{time}Z"
        return Transition(
            kind,
            reasons,
            self.first_id + int(incident["start"]),
            int(incident["alert_count"]),
            float(incident["peak"]) or self._alert_threshold,
            outcome,
            float(clock["time"]) - offset,
            float(clock["interval"]),
        )

    def list_closes(self) -> list[Transition]:
        """Return the close of each open incident, for a key that is being dropped."""
        return [self._read_incident(slot, "new_normal") for slot in self._list_slots()]

    def drop_incidents(self) -> None:
        """Forget the open incidents, whose closes have been reported."""
        rules = self.series.key["policy"]
        rules["incidents"]["kind"], rules["open_count"], self.has_incident = 0, 0, False
        self.series.table["deviation"]["incident"] = 0
