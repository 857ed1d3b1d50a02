"""The monitor: expected values, a detector and incidents for each key."""

import math
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from time import perf_counter
from typing import TYPE_CHECKING, Any

from odavg_stream.columns.times import NO_TIME, read_time
from odavg_stream.fleet.labels import normalize_labels
from odavg_stream.fleet.modes import HOLIDAY, MUTED
from odavg_stream.garbage import pause_garbage_collection
from odavg_stream.monitor.base import INTERRUPTED
from odavg_stream.monitor.batch import EventBatch, KeyLabels, Renames
from odavg_stream.monitor.bulk import BulkCall
from odavg_stream.monitor.gauges import Samples, read_gauges
from odavg_stream.monitor.key_state import Event, KeyState
from odavg_stream.monitor.operations import Operations
from odavg_stream.monitor.records import AllRefusedError, Incident, State, Status, Verdict, Verdicts
from odavg_stream.monitor.settings import SETTING_NAMES, check_overrides
from odavg_stream.monitor.storage import snapshot as snapshots
from odavg_stream.monitor.table import normalize_key
from odavg_stream.stream.detector import ODAVG

if TYPE_CHECKING:
    from odavg_stream.monitor.metrics import Metrics

_MANY_KEYS = 1000  # in a bulk call, above which garbage collection is paused

_new_tuple = tuple.__new__

Duration = float | str | timedelta


class Monitor(Operations):
    """Turns events into alerts and incidents, with nothing to tune.

    For each key it learns what every feature is expected to be at each time, while `ODAVG` scores
    the shape of its recent values and the event as a whole. A trained model turns those into one
    score. A strong deviation opens an incident at once, and a mild one when it lasts. Threads may
    share a monitor.

    Incidents that begin together form a group, and keys that track each other are peers.

    A setting left as None takes its value from `state` if that exists, else its default. All but
    `detector` may differ from the state's. In a dict by feature, None stands for all the others.

    Parameters
    ----------
    state : path, optional
        An SQLite file that holds everything learned. It is created if absent.
    detector : ODAVG, optional
        Each key's detector has its parameters.
    false_alarm_rate : float or dict by feature, default 1e-4
        The share of clean events that may alert. The threshold follows from it.
    threshold : float or dict by feature, optional
        A fixed threshold instead.
    open_after : int, optional
        An incident opens at this many alerts within ``2 * open_after - 1`` events. By default
        one, but three among raw events.
    close_after : int, optional
        It closes after this many events without an alert, once its features are back or the
        change has become normal. By default 15, fewer if sparse, and a minute's worth in a log.
    direction : {"up", "down", "both"} or dict by feature, optional
        Only a change in this direction alerts.
    min_change : float, percentage or dict by feature, optional
        Only a change of this much alerts: in the feature's units, or "20%" of the expected value.
    max_value, min_value : float or dict by feature, optional
        A value past this limit is an incident for as long as it lasts.
    forecast_horizon : "off" or duration, default "24h"
        A trend that will cross a limit within this time is an incident too.
    adapt_after : "never", duration or dict by feature, default "20h"
        When a lasting change becomes normal.
    peer_by : "off" or list of str, optional
        Keys are peers only if they agree in these labels.
    holidays : str or list, optional
        Countries such as "US", subdivisions such as "DE-BY", or dates. On those days a lower level
        is no incident, and nothing is learned.
    timezone : str, optional
        The IANA zone of holidays, recurring mute windows, and times that have no zone.
    mute : list of str, optional
        Mute windows as "START/END[/EVERY][@KEY]", beside those of `add_mute_window`.
    silence : "off" or duration, optional
        How long a key or a field may be absent. By default it follows from a regular interval.
    forget_after : duration, optional
        `advance` drops a key that has had no event for this long: on the wall clock, if no event
        has a time.
    max_live_keys : int, optional
        Past this many keys, by default past 1 GB, idle ones are moved to disk.
    autocommit : bool
        Commit every few seconds and on closing. If False, only `commit` saves.
    metrics : Metrics, optional
        Prometheus counters to update, and gauges of each key.

    Examples
    --------
    >>> import numpy as np
    >>> with Monitor() as monitor:
    ...     for minute, cpu in enumerate(np.random.default_rng(0).normal(10, 1, 2000)):
    ...         verdict = monitor.observe({"cpu": cpu}, key="web-1", time=60 * minute)
    ...     verdict = monitor.observe({"cpu": 95}, key="web-1", time=60 * 2000)
    >>> verdict.incident.event, verdict.incident.id, verdict.reasons[0].feature
    ('open', 'web-1#2000', 'cpu')
    """

    def __init__(
        self,
        state: str | os.PathLike[str] | None = None,
        *,
        detector: ODAVG | None = None,
        false_alarm_rate: float | Mapping[Any, float] | None = None,
        threshold: float | Mapping[Any, float] | None = None,
        open_after: int | None = None,
        close_after: int | None = None,
        direction: str | Mapping[Any, str] | None = None,
        min_change: float | str | Mapping[Any, float | str] | None = None,
        max_value: float | str | Mapping[Any, float] | None = None,
        min_value: float | str | Mapping[Any, float] | None = None,
        forecast_horizon: Duration | None = None,
        adapt_after: Duration | Mapping[Any, Duration] | None = None,
        peer_by: str | Sequence[str] | None = None,
        holidays: str | Sequence[Any] | None = None,
        timezone: str | None = None,
        mute: str | Sequence[str] | None = None,
        silence: Duration | None = None,
        forget_after: Duration | None = None,
        max_live_keys: int | None = None,
        autocommit: bool = True,
        metrics: "Metrics | None" = None,  # noqa: UP037 - or `inspect.signature` would fail
    ) -> None:
        arguments = locals()
        overrides = check_overrides(**{name: arguments[name] for name in SETTING_NAMES})
        super().__init__(state, overrides, max_live_keys, autocommit)
        self._metrics = metrics
        self._last_event_at = perf_counter()  # when the last event came
        if metrics:
            metrics.read_gauges = self._read_gauges

    def observe(
        self, x: Event, key: Hashable = None, time: Any = None, labels: Any = None
    ) -> Verdict:
        """Score the event `x` of `key`, and learn it.

        `time` is a datetime, ISO 8601 text or Unix time. Without one, the order of events serves.
        `labels`, a dict, become those of the key. A refused event raises `ValueError` and changes
        nothing.
        """
        return self._observe_event(x, key, time, labels, True, self._metrics)

    def learn_one(
        self, x: Event, key: Hashable = None, time: Any = None, labels: Any = None
    ) -> None:
        """Learn an event of history, which raises nothing."""
        self._observe_event(x, key, time, labels, False, None)

    def replay(self, x: Event, key: Hashable = None, time: Any = None) -> None:
        """Observe again, after `restore`, an event that has been reported and counted already."""
        self._observe_event(x, key, time, None, True, None)

    def _observe_event(
        self,
        x: Event,
        key: Hashable,
        time: Any,
        labels: Any,
        is_live: bool,
        metrics: Metrics | None,
    ) -> Verdict:
        # This inlines `_run_update` and the use of a live key: each call costs a fiftieth of it.
        if type(key) is not str and key is not None:
            key = normalize_key(key)
        seconds, offset = NO_TIME if time is None else read_time(time)
        with self._lock:
            if self._error_message:
                raise ValueError(self._error_message)
            fleet, live, is_muted = self._fleet, self._keys.live, False
            known = fleet.registry.labels.get(key)
            labels = known if labels is None or labels == known else normalize_labels(labels)
            self._error_message, started_at = INTERRUPTED, perf_counter()
            if key in live:
                live.move_to_end(key)
                state = live[key]
                state.is_dirty = True
            else:
                state = self._keys.acquire_state(key)
            if fleet.modes.is_active or state.is_holiday:
                mode = fleet.modes.get_mode(key, labels or {}, seconds, offset, time)
                state.set_holiday(mode == HOLIDAY)
                is_muted = mode == MUTED
            if is_muted:
                score, threshold, reasons, transition = 0.0, math.inf, None, None
                self._keys.remove_if_empty(key, state)
            else:
                threshold, table = state.threshold, state.series.table
                try:
                    score, reasons, transition = state.observe(x, seconds, offset, is_live)
                except ValueError, TypeError:
                    self._keys.remove_if_empty(key, state)
                    self._error_message = None
                    if metrics:
                        metrics.count_refused_events()
                    raise
                fleet.trials.event_count += 1
                if table is not state.series.table:
                    self._keys.update_size(key, state)
            if known is None or labels is not known:
                fleet.register_key(key, labels)
            record_key, record = key, None
            if seconds == seconds:
                self._last_event_at = started_at
                if closed := self._timeouts.record_event(key, seconds, is_live, not transition):
                    record_key, transition = closed
                if self._expiry and self._expiry.undated_keys:
                    self._expiry.assign_time(self._timeouts.feed["now"])
            elif self._expiry:
                self._expiry.record_untimed(key)
            if state.samples:
                can_report = is_live and not transition
                if change := fleet.peers.record_sample(key, *state.samples.pop(), can_report):
                    transition = fleet.apply_change(change)
            if key in fleet.trials.young_counts and not is_muted:
                fleet.rollouts.run_trial(key, state)
            if transition:
                row = self._row_count
                record = fleet.create_record(record_key, transition, row, time, score, threshold)
            if is_live:
                self._row_count += 1
            self._error_message = None
            is_alert = reasons is not None
            if metrics:
                records = [record] if record else []
                metrics.record_call(1, is_alert, records, len(live), perf_counter() - started_at)
            if self._autocommit and self._timer.is_due():
                self.commit()
            if is_muted:
                name = "muted"
            elif state.has_incident or key in fleet.peers.incidents:
                name = "incident"
            else:
                name = "warming up" if threshold == math.inf else "normal"
            # `Verdict(...)` would be one more Python call.
            return _new_tuple(Verdict, (score, threshold, is_alert, reasons or [], record, name))

    def observe_many(
        self,
        X: Any,
        keys: Any = None,
        times: Any = None,
        *,
        features: Sequence[Hashable] | None = None,
        rename: Renames | None = None,
        labels: KeyLabels | None = None,
        rows: Any = None,
        advance: bool = False,
        expected: bool = False,
    ) -> Verdicts:
        """Do what `observe` does for each row in turn, with the same results, but faster.

        Parameters
        ----------
        X : 2-D array or dataframe
            A refused row is reported in the result's `errors`, and the others go on. If all are
            refused, `ValueError` is raised.
        keys, times : sequence, array or series, or the name of a column, optional
            One for each row. A list of names makes keys of several columns. A frame's first date
            column, or else its date index, is the time by default.
        features : sequence, optional
            The names of an array's columns, or those of a frame to score.
        rename : dict of dicts, optional
            By key, other names for its features. With one metric a row, this names the metric:
            ``{("web-1", "cpu"): {"value": "cpu"}}``.
        labels : dict of dicts, or a function of a key, optional
            By key, its labels. By default they are the columns that `keys` names.
        rows : sequence of int, optional
            Each row's number in incident records, instead of the monitor's own count.
        advance : bool
            Whether to `advance` to each row's time before observing it. Keys are then forgotten up
            to a quarter of `forget_after` later.
        expected : bool
            Whether the result is to hold each row's expected values.
        """
        started_at = perf_counter()
        batch = EventBatch.from_input(X, keys, times, features, rename, labels)
        if rows is not None and len(rows) != len(batch):
            raise ValueError(f"rows must hold one value for each of the {len(batch)} rows")
        with self._run_update():
            verdicts = self._score_batch(batch, True, advance, expected, rows)
            accepted = len(batch) - len(verdicts.errors)
            self._row_count += accepted
            if self._metrics:
                self._metrics.count_refused_events(len(verdicts.errors))
                live, seconds = len(self._keys.live), perf_counter() - started_at
                self._metrics.record_call(
                    accepted, len(verdicts.reasons), verdicts.incidents, live, seconds
                )
        return _raise_if_all_refused(verdicts)

    def learn_many(
        self,
        X: Any,
        keys: Any = None,
        times: Any = None,
        *,
        features: Sequence[Hashable] | None = None,
        rename: Renames | None = None,
        labels: KeyLabels | None = None,
    ) -> dict[int, str]:
        """Learn rows of history, as `learn_one` would. Return why rows were refused, by row."""
        batch = EventBatch.from_input(X, keys, times, features, rename, labels)
        with self._run_update():
            verdicts = self._score_batch(batch, False)
        return _raise_if_all_refused(verdicts).errors

    def _score_batch(
        self,
        batch: EventBatch,
        is_live: bool,
        advance: bool = False,
        expected: bool = False,
        rows: Any = None,
    ) -> Verdicts:
        call = BulkCall(self._keys, self._timeouts, self._fleet, self._expiry, is_live, advance)
        # The results of many keys would trigger full collections, each of which visits every key.
        with pause_garbage_collection() if len(batch.keys) > _MANY_KEYS else nullcontext():
            verdicts = call.score_batch(batch, expected, rows, self._row_count)
        self._last_event_at = perf_counter()
        return verdicts

    def advance(self, now: Any = None, *, row: int | None = None) -> list[Incident]:
        """Return a record for each key that has fallen silent by `now`, or one if all have.

        `now` is a time like those of events. By default it is the latest of those, plus the real
        time since. Keys past `forget_after` are dropped, which closes their incidents. `row` is
        the number to give the records, instead of the monitor's own count.
        """
        seconds = read_time(now)[0]
        if now is not None and seconds != seconds:
            raise ValueError(f"now must be a datetime, ISO 8601 text or Unix time, not {now!r}")
        with self._run_update():
            feed, expiry = self._timeouts.feed, self._expiry
            if now is None:
                seconds = float(feed["now"]) + perf_counter() - self._last_event_at
                self._timeouts.record_wait(seconds)
            else:
                self._timeouts.set_live(True, seconds)
            self._timeouts.raw_time = now
            transitions = self._fleet.remove_replaced(seconds) + self._timeouts.advance(seconds)
            if expiry and now is None and not feed["is_timed"]:
                transitions, seconds = expiry.advance_by_wall_clock(), datetime.now(UTC).timestamp()
            elif expiry:
                expiry.assign_time(max(seconds, feed["now"]))
                transitions += expiry.advance(seconds)
            transitions += self._fleet.close_peer_incidents()
            if transitions and now is None:
                now = datetime.fromtimestamp(round(seconds), UTC).isoformat()
            row, limit = self._row_count if row is None else row, self.settings.alert_above
            records = [
                self._fleet.create_record(key, item, row, now, item.peak, limit)
                for key, item in transitions
            ]
            if self._metrics and records:
                self._metrics.count_incidents(records)
        return records

    def status(self, key: Hashable = None) -> Status:
        """Return the state, the event count and the threshold of `key`."""
        with self._read_state(key) as state:
            if state is None:
                return Status("warming up", 0, math.inf)
            key = normalize_key(key)
            name: State = "warming up" if state.threshold == math.inf else "normal"
            if (
                state.has_incident
                or key in self._fleet.peers.incidents
                or self._timeouts.is_silent(key)
            ):
                name = "incident"
            return Status(name, state.event_count, state.threshold)

    def expected(self, key: Hashable = None) -> dict[Hashable, float]:
        """Return what each numeric feature of `key` was last expected to be; a counter's rate."""
        with self._read_state(key) as state:
            return state.series.get_expected() if state else {}

    def _read_gauges(self, limit: int) -> Samples:
        with self._lock:
            if self._error_message:
                return {}
            return read_gauges(self._keys, self._timeouts, self._fleet, limit)

    def n_events(self, key: Hashable = None) -> int:
        """Return `status(key).events`, at a fraction of the cost."""
        state = self._keys.live.get(key) if type(key) is str else None
        return state.event_count if state else self.status(key).events

    def model(self, key: Hashable = None) -> ODAVG | None:
        """Return a copy of the detector of `key`, or None for an unknown key."""
        with self._read_state(key) as state:
            return ODAVG.from_bytes(state.adapter.detector.to_bytes()) if state else None

    def snapshot(self, key: Hashable = None) -> bytes:
        """Return all that is learned of `key`, and its open incidents, as a checkpoint."""
        with self._read_state(key) as state:
            return snapshots.to_bytes(state or KeyState(self.settings))

    def restore(self, key: Hashable, snapshot: bytes | None) -> None:
        """Give `key` a snapshot made under the same settings, or with None a fresh start."""
        state = None if snapshot is None else snapshots.from_bytes(snapshot, self.settings)
        key = normalize_key(key)
        with self._run_update():
            self._keys.remove_key(key)
            if state:
                self._fleet.register_key(key, None)
                self._fleet.rollouts.remove_key(key)
                self._keys.put_state(key, state).is_dirty = True
                if self._expiry:
                    self._expiry.record_untimed(key)
            else:
                self._fleet.remove_key(key)
                self._fleet.groups.discard_key(key)

    @contextmanager
    def _read_state(self, key: Hashable) -> Iterator[KeyState | None]:
        key = normalize_key(key)
        with self._lock:
            with self._run_update(is_learning=False):  # it may move another key out
                state = self._keys.find_state(key)
            yield state


def _raise_if_all_refused(verdicts: Verdicts) -> Verdicts:
    if verdicts.errors and len(verdicts.errors) == len(verdicts.scores):
        raise AllRefusedError(verdicts)
    return verdicts
