"""The metrics behind each incident, with the events before and after it, in bounded memory."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from odavg_stream.formatting import select_main_reasons
from odavg_stream.report.aggregates import IncidentSpan
from odavg_stream.report.plot import select_extremes

EVENTS_BEFORE, EVENTS_AFTER = 200, 60  # of the incident's key
MAX_POINTS = 400  # of one trace; a longer one keeps the extremes of each bucket
MAX_FEATURES = 2  # drawn for one incident
MAX_RECENT_VALUES = 2_000_000  # kept for incidents yet to open, at 24 bytes each
_BLOCK_OVERHEAD = 200  # the size of an empty block, in values
SCORE = object()  # pseudo-feature for an incident without a numeric reason, such as a category

# A point's columns. SERIAL counts the key's events; TOLERANCE is the deviation that alerts.
SERIAL, ROW, SECONDS, VALUE, EXPECTED, TOLERANCE = range(6)


class EventBlock:
    """The scored events of one call. Event i has the key `names[codes[i]]`.

    `features` holds what `Verdicts.expected` does.
    """

    def __init__(
        self,
        names: Sequence[Hashable],
        codes: np.ndarray,
        rows: np.ndarray,
        seconds: np.ndarray,
        features: Mapping[Hashable, np.ndarray],
    ) -> None:
        self._names, self._codes, self._seconds = names, codes, seconds
        self.rows, self.features = rows, features
        self.size = (len(rows) + _BLOCK_OVERHEAD // 10) * (len(features) + 1) + _BLOCK_OVERHEAD

    @cached_property
    def _index(self) -> tuple[dict[Hashable, int], np.ndarray, np.ndarray]:
        order = np.argsort(self._codes, kind="stable")
        starts = self._codes[order].searchsorted(np.arange(len(self._names) + 1))
        return {name: code for code, name in enumerate(self._names)}, order, starts

    def get_points(self, key: Hashable, feature: Hashable) -> np.ndarray:
        """Return a point for each event of `key`, with no serial number yet."""
        codes, order, starts = self._index
        code = codes.get(key)
        indices = order[:0] if code is None else order[starts[code] : starts[code + 1]]
        points = np.full((len(indices), TOLERANCE + 1), np.nan)
        points[:, ROW], points[:, SECONDS] = self.rows[indices], self._seconds[indices]
        if feature in self.features:
            points[:, VALUE:] = self.features[feature][indices]
        return points


class Trace:
    """One feature of one key. Every point is a real event."""

    def __init__(self) -> None:
        self.points = np.empty((0, TOLERANCE + 1))
        self.last_row = -1
        self.after_count = self._count = self.shift = 0

    def extend(self, points: np.ndarray, close_row: float) -> None:
        """Add points, but no more than `EVENTS_AFTER` beyond `close_row`."""
        inside_count = int(points[:, ROW].searchsorted(close_row, "right"))
        points = points[: inside_count + EVENTS_AFTER - self.after_count]
        self.after_count += len(points) - inside_count
        points[:, SERIAL] = self._count + np.arange(len(points))
        self._count += len(points)
        self.points = np.vstack([self.points, points])
        if self._count > MAX_POINTS and len(points):
            while self._count >> self.shift >= MAX_POINTS // 2:
                self.shift += 1
            buckets = self.points[:, SERIAL].astype(np.int64) >> self.shift
            self.points = self.points[select_extremes(buckets, self.points[:, VALUE])]


class TraceRecorder:
    """Keeps the latest events of all keys, and extracts the traces of incidents."""

    def __init__(self) -> None:
        self._recent: deque[EventBlock] = deque()
        self._size = 0
        self._traces: dict[Hashable, dict[Hashable, Trace]] = {}

    def add_block(self, block: EventBlock, incidents: Iterable[IncidentSpan]) -> None:
        """Add events. Only the traces of `incidents` are kept."""
        self._recent.append(block)
        self._size += block.size
        self.update_traces(incidents)
        while self._size - self._recent[0].size > MAX_RECENT_VALUES:
            self._size -= self._recent.popleft().size

    def update_traces(self, incidents: Iterable[IncidentSpan]) -> None:
        """Update the traces of `incidents`, and drop all others."""
        previous, self._traces = self._traces, {}
        for incident in incidents if self._recent else ():
            traces = previous.get(incident.identity, {})
            if not (traces and all(trace.after_count == EVENTS_AFTER for trace in traces.values())):
                features = self._select_features(incident, traces)
                traces = {name: traces.get(name) or Trace() for name in features}
                for name, trace in traces.items():
                    self._extend_trace(trace, incident, name)
            self._traces[incident.identity] = traces

    def get_traces(self, incident: IncidentSpan) -> dict[Hashable, Trace]:
        """Return the traces to draw, by feature: those of its reasons, or else of the score."""
        traces = self._traces.get(incident.identity, {})
        traces = {name: t for name, t in traces.items() if not np.isnan(t.points[:, VALUE]).all()}
        return {name: trace for name, trace in traces.items() if name is not SCORE} or traces

    def _select_features(
        self, incident: IncidentSpan, traces: Mapping[Hashable, Trace]
    ) -> list[Hashable]:
        reasons = select_main_reasons(incident.latest.reasons)
        if getattr(reasons[0] if reasons else None, "kind", None) == "gap":
            # Any feature of the key shows where it stopped.
            return list(traces) or [*self._get_key_features(incident.latest.key)[:1], SCORE]
        named = [r.feature for r in reasons if getattr(r, "kind", None) != "share"]
        return [*named[:MAX_FEATURES], SCORE]

    def _get_key_features(self, key: Hashable) -> list[Hashable]:
        for block in reversed(self._recent):
            if len(block.get_points(key, SCORE)):
                names = [name for name in block.features if name is not SCORE]
                return [n for n in names if not np.isnan(block.get_points(key, n)[:, VALUE]).all()]
        return []

    def _extend_trace(self, trace: Trace, incident: IncidentSpan, feature: Hashable) -> None:
        start = incident.row if incident.opened else incident.latest.row
        parts, before_count = [], 0
        for block in reversed(self._recent):
            if block.rows[-1] <= trace.last_row or before_count >= EVENTS_BEFORE:
                break
            parts.append(block.get_points(incident.latest.key, feature))
            before_count += int(parts[-1][:, ROW].searchsorted(start))
        if parts:
            trace.last_row = int(self._recent[-1].rows[-1])
            points = np.vstack(parts[::-1])[max(before_count - EVENTS_BEFORE, 0) :]
            trace.extend(points, incident.closed.row if incident.closed else np.inf)
