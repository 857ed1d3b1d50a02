"""The sink that writes a source's history into its monitor's transaction."""

import time
from typing import Any, cast

import numpy as np

from odavg_stream.columns.cells import as_times
from odavg_stream.columns.times import read_time, read_times
from odavg_stream.fleet.groups import Group
from odavg_stream.jobs.score.batch import Results
from odavg_stream.jobs.score.loop import Sink
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.storage.store import Store
from odavg_stream.saving import CommitTimer
from odavg_stream.series.calendar import is_naive
from odavg_stream.series.constants import HOUR
from odavg_stream.server.history.database import HistoryDatabase, encode_json
from odavg_stream.server.history.metrics import MetricWriter, format_key

_FLUSH_SECONDS = 1.0  # by which charts lag behind scoring, unless flushes are slow
_MAX_BUFFERED_BYTES = 16 << 20
_RECENT_EVENTS = 100  # with a block, they give the source's last time
_UPSERT_INCIDENT = """INSERT INTO history_incidents VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET end = excluded.end, record = excluded.record"""
_UPSERT_GROUP = """INSERT INTO history_groups VALUES (?, ?, ?, ?, NULL, ?)
    ON CONFLICT DO UPDATE SET end = excluded.end,
    merged_into = excluded.merged_into, summary = excluded.summary"""


def find_last_time(seconds: np.ndarray) -> float:
    """Return the latest of these times, unless it is alone and far ahead of the others.

    >>> [find_last_time(np.array([60.0, 120, last])) for last in (0, 180, 4e9)]
    [120.0, 180.0, 120.0]
    """
    if len(seconds) < 3:
        return float(seconds.max())
    second, first = np.partition(seconds, -2)[-2:].tolist()
    return (
        first
        if first - second <= max(second - np.quantile(seconds, 0.1, method="lower"), HOUR)
        else second
    )


class HistoryRecorder(Sink):
    """Keeps values for `retention` seconds, and closed incidents for `incident_retention`."""

    monitor: Monitor | None = None
    last_received_at: float | None = None  # the wall-clock time of this run's last event

    def __init__(self, database: HistoryDatabase, retention: float, incident_retention: float):
        self._database = database
        self._retention, self._incident_retention = retention, incident_retention
        self._timer, self._pruned_hour = CommitTimer(_FLUSH_SECONDS), 0.0
        self._is_idle = True

    def attach_monitor(self, monitor: Monitor) -> None:
        """Continue the history that the monitor's state holds."""
        store = cast(Store, monitor.store)  # a source always has a state
        self._database.attach_store(store)
        self._monitor, self._store, self._metrics = monitor, store, MetricWriter(monitor, store)
        self._calendar = monitor.settings.create_calendar()
        self._summary = self._database.read_summary()
        self._recent_times = np.array([t for t in [self._summary["last_time"]] if t is not None])
        self._changed_groups: dict[Group, None] = {}
        open_groups = monitor.subscribe_groups(lambda group: self._changed_groups.setdefault(group))
        self._changed_groups |= dict.fromkeys(open_groups)
        self.monitor = monitor

    def _to_unix(self, seconds: Any, raw_time: Any) -> Any:
        """Apply the source's time zone. An event without a time gets that of the wall clock."""
        is_local = bool(self._calendar.timezone) and is_naive(raw_time)
        return np.nan_to_num(self._calendar.to_unix(seconds, is_local), nan=time.time())

    def _read_unix(self, raw_time: Any) -> float:
        return float(self._to_unix(read_time(raw_time)[0], raw_time))

    def write(self, results: Results) -> None:
        """Add the events, the incident records and the groups that have changed."""
        if results.events.preview:
            return
        self._is_idle = False
        self._add_events(results)
        for record, shown in zip(results.incidents, results.get_records(), strict=True):
            seconds, is_close = self._read_unix(record.time), record.event == "close"
            fields = format_key(record.key), record.kind, shown.to_json().decode()
            end = seconds if is_close else None
            self._store.execute(_UPSERT_INCIDENT, record.id, seconds, end, *fields)
        self._write_groups()
        if self._timer.is_due() or self._metrics.size > _MAX_BUFFERED_BYTES:
            self._flush_buffer()

    def _add_events(self, results: Results) -> None:
        events, summary = results.events, self._summary
        rows = np.flatnonzero(~np.isnan(results.scores))
        if events.errors:
            summary["error_count"] += len(events.errors)
            summary["last_error"] = events.format_error(max(events.errors))
        if not len(rows):
            return
        local, raw_time = np.full(len(rows), np.nan), None
        if (times := as_times(events.parsable_times)) is not None:
            local, raw_time = read_times(times)[0][rows], times[rows[0]].as_py()
        seconds = self._to_unix(local, raw_time)
        self._recent_times = np.append(self._recent_times[-_RECENT_EVENTS:], seconds)
        summary["last_time"] = find_last_time(self._recent_times)
        self._metrics.add_results(results, rows, seconds, summary["last_time"])
        summary["event_count"] += len(rows)
        summary["is_warm"] |= bool((results.scores > 0).any())
        summary["time_shift"] = float(np.nan_to_num(seconds[-1] - local[-1]))
        self.last_received_at = time.time()

    def _write_groups(self) -> None:
        for group in self._changed_groups:
            members = group.members.values()
            start = self._read_unix(group.members[group.id].time)
            end = None if group.open_count else max(self._read_unix(m.end) for m in members)
            if target := group.merged_into:
                end, summary = start, "{}"
            else:
                summary = encode_json(self._monitor.summarize_group(group).to_dict())
            self._store.execute(_UPSERT_GROUP, group.id, start, end, target and target.id, summary)
        self._changed_groups.clear()

    def _flush_buffer(self) -> None:
        with self._timer.measure_commit():
            self._write_groups()
            self._metrics.flush()
            monitor, settings = self._monitor, self._monitor.settings
            self._summary |= {
                "threshold": settings.alert_above,
                "false_alarm_rate": settings.false_alarm_rate,
                "timezone": settings.timezone,
                "mute_windows": [window._asdict() for window in monitor.list_mute_windows()],
                "feedback": [item._asdict() for item in monitor.list_feedback()],
            }
            summary = encode_json(self._summary)
            self._store.execute("REPLACE INTO history_summary VALUES (0, ?)", summary)
            if self._summary["last_time"] is not None:
                # A timestamp in the future must not expire the present.
                self._delete_expired(min(self._summary["last_time"], time.time()))

    def _delete_expired(self, now: float) -> None:
        if now // HOUR != self._pruned_hour:
            self._pruned_hour = now // HOUR
            self._metrics.delete_before(now - self._retention)
            for table in "history_incidents", "history_groups":
                statement = f"DELETE FROM {table} WHERE end < ?"
                self._store.execute(statement, now - self._incident_retention)

    def set_acknowledged(self, group_id: str, is_acknowledged: bool) -> None:
        """Mark a group. Call it in an operation, so that it is committed."""
        statement = "UPDATE history_groups SET acknowledged = ? WHERE id = ?"
        self._store.execute(statement, time.time() if is_acknowledged else None, group_id)

    def has_changed(self) -> bool:
        """Write the buffer if nothing has come since the last call. That needs no commit."""
        if self._is_idle and self._metrics.size:
            self._flush_buffer()
        self._is_idle = True
        return False

    def get_position(self) -> dict[str, Any]:
        """Write the buffer, so that the monitor's commit includes it."""
        self._flush_buffer()
        return {}
