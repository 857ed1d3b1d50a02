"""A report's statistics of keys and incidents, in bounded memory."""

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.fleet.groups import Group
from odavg_stream.monitor import Incident, Monitor
from odavg_stream.report.axes import Axis
from odavg_stream.report.heatmap import Heatmap, IncidentCells, build_heatmap
from odavg_stream.report.timeline import BucketedMaxima, ScoreSeries
from odavg_stream.stream.results import Reason

MAX_KEYS = 20_000  # at 4 KB each; later keys appear only in the main chart and the incidents
MAX_INCIDENTS = 60  # each has a chart of up to 40 KB
MAX_GROUP_INCIDENTS = 3  # of one group, whose incidents look alike
MAX_GROUPS = 20
MAX_REASONS = 5  # an event has one for each feature
_KEY_BUCKETS = 128


class KeySummary(NamedTuple):
    """One key's counts and its highest score."""

    key: Hashable
    events: int
    alerts: int
    incidents: int
    peak: float


class KeyTracker:
    """Counts and a coarse timeline for each key."""

    def __init__(self) -> None:
        self._indices: dict[Hashable, int] = {}
        self._maxima = BucketedMaxima(_KEY_BUCKETS)
        self._events, self._alerts, self._incidents = np.zeros((3, MAX_KEYS + 1), np.int64)
        self.has_overflowed = False

    def __len__(self) -> int:
        return len(self._indices)

    def add_events(self, names: Sequence[Hashable], codes: np.ndarray, events: ScoreSeries) -> None:
        """Add events. Event i has the key `names[codes[i]]`."""
        indices = np.zeros(len(names), np.intp)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            indices[code] = self._get_index(names[code])
        key_indices = indices[codes]
        self._maxima.add_events(events, key_indices)
        np.add.at(self._events, key_indices, 1)
        np.add.at(self._alerts, key_indices[events.scores > events.thresholds], 1)

    def _get_index(self, key: Hashable) -> int:
        if len(self) < MAX_KEYS:
            return self._indices.setdefault(key, len(self))
        self.has_overflowed |= key not in self._indices
        return self._indices.get(key, MAX_KEYS)  # all further keys share one spare index

    def count_incident(self, key: Hashable) -> None:
        """Count one incident of `key`."""
        self._incidents[self._indices.get(key, MAX_KEYS)] += 1

    def get_top_keys(self, n: int) -> list[KeySummary]:
        """Return `n` keys: those with incidents first, then those with alerts, each by peak."""
        keys, used = list(self._indices), slice(len(self))
        peaks = self._maxima.get_highest_scores()[used].max(axis=1)
        events, alerts, incidents = self._events[used], self._alerts[used], self._incidents[used]
        order = np.lexsort((-peaks, alerts == 0, incidents == 0))[:n]
        return [
            KeySummary(keys[i], events[i], alerts[i], incidents[i], peaks[i])
            for i in order.tolist()
        ]

    def create_heatmap(self, incidents: Iterable[IncidentSpan], axis: Axis) -> Heatmap:
        """Return the heatmap of the keys by row."""
        maxima = self._maxima

        def get_column(row: int) -> int:
            return (row - maxima.first) >> maxima.shift

        cells = [
            IncidentCells(
                span.latest.key,
                get_column(span.row),
                get_column(span.closed.row if span.closed else maxima.last),
                span.closed is None,
                span.latest.kind,
            )
            for span in incidents
        ]
        used = np.s_[: len(self), : get_column(maxima.last) + 1]
        scores, thresholds = maxima.get_highest_scores()[used], maxima.get_thresholds()[used]
        return build_heatmap(list(self._indices), scores, thresholds, cells, axis)


class IncidentSpan(NamedTuple):
    """An incident's two records, one of which may lie outside this run, and its last state."""

    opened: Incident | None
    closed: Incident | None
    latest: Incident

    @property
    def row(self) -> int:
        """The row that opened it, or -1 if that was before this run."""
        return self.opened.row if self.opened else -1

    @property
    def identity(self) -> Hashable:
        """The key and id, which both records share."""
        return self.latest.key, self.latest.id


class IncidentTracker:
    """Counts all incidents, and keeps the open ones and those with the highest peaks."""

    def __init__(self) -> None:
        self.count = 0
        self._open: dict[Hashable, dict[str, IncidentSpan]] = {}  # by key and id, the newest last
        self._closed: list[IncidentSpan] = []

    @property
    def open_count(self) -> int:
        """The number that are still open."""
        return sum(map(len, self._open.values()))

    def add_record(self, record: Incident) -> bool:
        """Add a record; return whether it is the first of its incident."""
        record = record._replace(reasons=record.reasons[:MAX_REASONS])
        by_id = self._open.setdefault(record.key, {})
        previous = by_id.pop(record.id, None)
        if record.event == "open":
            by_id[record.id] = IncidentSpan(record, None, record)
        else:
            if not by_id:
                del self._open[record.key]
            self._closed.append(IncidentSpan(previous.opened if previous else None, record, record))
            if len(self._closed) >= 2 * MAX_INCIDENTS:
                self._closed = _select_incidents(self._closed)
        is_new = record.event == "open" or previous is None
        self.count += is_new
        return is_new

    def add_alert(self, key: Hashable, row: int, score: float, reasons: list[Reason]) -> None:
        """Count an alert towards the latest incident of `key` that has no closing record yet."""
        by_id = self._open.get(key, {})
        earlier = [e for e in by_id.values() if e.row <= row and e.latest.kind == "deviation"]
        if earlier and row > (incident := earlier[-1]).row:
            latest = incident.latest._replace(alerts=incident.latest.alerts + 1)
            if score > latest.peak:
                latest = latest._replace(peak=score, reasons=reasons[:MAX_REASONS])
            by_id[latest.id] = incident._replace(latest=latest)

    def get_candidates(self) -> list[IncidentSpan]:
        """Return the incidents that may still be displayed."""
        still_open = (incident for by_id in self._open.values() for incident in by_id.values())
        return _select_incidents(still_open) + self._closed

    def get_displayed(self) -> list[IncidentSpan]:
        """Return the incidents to display, in the order they opened."""
        incidents = _select_incidents(self.get_candidates())
        return sorted(incidents, key=lambda incident: incident.row)


def _select_incidents(incidents: Iterable[IncidentSpan]) -> list[IncidentSpan]:
    """Return open incidents before closed ones, and of each the highest peaks of each group."""
    counts: Counter[str] = Counter()
    selected = []
    for span in sorted(incidents, key=lambda span: (span.closed is not None, -span.latest.peak)):
        counts[group_id := span.latest.group_id or span.latest.id] += 1
        if counts[group_id] <= MAX_GROUP_INCIDENTS:
            selected.append(span)
    return selected[:MAX_INCIDENTS]


class GroupCollector:
    """Counts a monitor's incident groups, and keeps the open ones and the worst closed ones."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._open = dict.fromkeys(monitor.subscribe_groups(self._update_group))
        self._closed: list[Group] = []
        self._closed_count = 0

    def __len__(self) -> int:
        return len(self._open) + self._closed_count

    def _update_group(self, group: Group) -> None:
        self._open[group] = None
        if group.merged_into or not group.open_count:
            del self._open[group]
        if not (group.merged_into or group.open_count):
            self._closed = heapq.nlargest(MAX_GROUPS, [*self._closed, group], _get_priority)
            self._closed_count += 1

    def list_worst(self) -> list[dict[str, Any]]:
        """Return the summaries to display, the open ones first."""
        groups = heapq.nlargest(MAX_GROUPS, [*self._open, *self._closed], _get_priority)
        return [self._monitor.summarize_group(group).to_dict() for group in groups]


def _get_priority(group: Group) -> tuple[bool, float]:
    return group.open_count > 0, len(group.members) * math.log1p(group.peak)
