"""Many rows through their keys' states, with the results of one row at a time."""

import math
from bisect import bisect_left
from collections.abc import Hashable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.fleet.modes import HOLIDAY, MUTED, NORMAL
from odavg_stream.fleet.peers import KeySamples
from odavg_stream.monitor.batch import EventBatch
from odavg_stream.monitor.expiry import KeyExpiry
from odavg_stream.monitor.fleet import Fleet
from odavg_stream.monitor.key_cache import KeyCache
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.records import Transition, Verdicts
from odavg_stream.monitor.table import Table, get_item
from odavg_stream.monitor.timeouts import KeyTransition, TimeoutTracker
from odavg_stream.stream.retry import retry_in_parts

_MAX_SINGLE_ROWS = 8  # up to this many rows, single calls cost less than a bulk call
_LOOKAHEAD_FACTOR = 4  # a part is at most this multiple of the last, which bounds a search


class RowTransition(NamedTuple):
    """A transition at a row of the call. One that `is_after` its row has that row's score."""

    row: int
    is_after: bool
    key: Hashable
    transition: Transition


class BulkCall:
    """One call of `observe_many` or `learn_many`.

    Each key's rows are scored together, and what involves several keys follows in the order of the
    rows. The call is cut into parts wherever one key's state affects another's.
    """

    def __init__(
        self,
        keys: KeyCache,
        timeouts: TimeoutTracker,
        fleet: Fleet,
        expiry: KeyExpiry | None,
        is_live: bool,
        advance: bool,
    ) -> None:
        self._keys, self._timeouts, self._fleet, self._expiry = keys, timeouts, fleet, expiry
        self._is_live, self._advance = is_live, advance
        self._refused_rows: list[int] = []
        # Of the part in progress:
        self._transitions: list[RowTransition] = []
        self._samples: list[KeySamples] = []
        self._young_keys: set[Hashable] = set()  # those that were so when it began

    def score_batch(self, batch: EventBatch, expected: bool, rows: Any, row_count: int) -> Verdicts:
        """Score and learn the rows. Records number them by `rows`, or else from `row_count` on."""
        scores = np.full(len(batch), np.nan)
        verdicts = self._verdicts = Verdicts(scores, scores.copy(), scores > 0, {}, [], {})
        verdicts.expected, verdicts.source = {} if expected else None, batch.source
        self._batch, self._rows, self._row_count = batch, rows, row_count
        registry, expiry, feed = self._fleet.registry, self._expiry, self._timeouts.feed
        registry.pending = dict(zip(batch.keys, batch.labels, strict=True))
        self._modes = np.full(len(batch), NORMAL, np.int8)
        if self._fleet.modes.is_active and len(batch):
            keys = batch.keys, batch.codes, registry.get_latest_labels
            times = batch.seconds, batch.offsets, batch.get_first_time()
            self._modes = self._fleet.modes.get_modes(*keys, *times)
        if self._advance and len(batch):
            self._timeouts.raw_time = batch.get_first_time()
        start, lookahead = 0, len(batch)
        while start < len(batch):
            part = self._begin_part(batch.slice_rows(start, min(start + lookahead, len(batch))))
            latest = feed["now"] if expiry and feed["is_timed"] else -math.inf
            self._score_part(part)
            if expiry:
                expiry.record_rows(part, ~np.isnan(scores[start : start + len(part)]), latest)
            start += len(part)
            lookahead = max(_LOOKAHEAD_FACTOR * len(part), lookahead // 2)
        # The caller gets no records from a call that is refused whole.
        if expiry and self._advance and not feed["is_timed"] and len(verdicts.errors) < len(batch):
            self._add_records(len(batch) - 1, expiry.advance_by_wall_clock())
        registry.pending = {}
        for by_row in (verdicts.reasons, verdicts.errors):
            by_row.update([(row, by_row.pop(row)) for row in sorted(by_row)])  # type: ignore[misc]
        return verdicts

    def _add_records(self, row: int, transitions: list[KeyTransition]) -> None:
        for item in transitions:
            self._add_record(RowTransition(row, False, *item))

    def _add_record(self, item: RowTransition) -> None:
        """Create a record now, since its labels and its group depend on the keys known now."""
        (row, is_after, key, transition), verdicts = item, self._verdicts
        number = self._row_count + row - bisect_left(self._refused_rows, row)
        number = number if self._rows is None else int(get_item(self._rows, row))
        score, threshold = transition.peak, self._keys.settings.alert_above
        if is_after:
            score, threshold = float(verdicts.scores[row]), float(verdicts.thresholds[row])
        fields = number, self._batch.get_time(row), score, threshold
        verdicts.incidents.append(self._fleet.create_record(key, transition, *fields))

    def _begin_part(self, rest: EventBatch) -> EventBatch:
        """Drop the keys that are due before the first row. Return the rows until any next is."""
        start, stop, fleet = rest.first_row, len(rest), self._fleet
        if self._advance and fleet.rollouts.newcomers and rest.seconds[0] == rest.seconds[0]:
            now = self._timeouts.validate_time(rest.keys[rest.codes[0]], rest.seconds[0])
            self._add_records(start, fleet.remove_replaced(now) + self._timeouts.advance(now))
        if self._expiry and self._advance:
            transitions, stop = self._expiry.run_sweep(rest.seconds)
            self._add_records(start, transitions)
        if self._advance:
            self._add_records(start, fleet.close_peer_incidents())
        if fleet.rollouts.newcomers and self._advance:
            is_late = rest.seconds[1:stop] > fleet.rollouts.get_next_check()
            stop = 1 + int(is_late.argmax()) if is_late.any() else stop
        if fleet.peers.label_names is not None or fleet.trials.young_counts:
            codes, is_counted = rest.codes[:stop], self._modes[start : start + stop] != MUTED
            stop = fleet.trials.find_stop(rest.keys, codes, is_counted, fleet.peers.is_newcomer)
            stop = fleet.peers.find_stop(rest.keys, codes[:stop])
        return rest.slice_rows(0, stop)

    def _score_part(self, batch: EventBatch) -> None:
        fleet, registry, first = self._fleet, self._fleet.registry, batch.first_row
        self._transitions, self._samples, self._young_keys = [], [], set()
        new_keys: list[tuple[int, Hashable]] = []  # the first row of each key to be registered
        slots, groups = np.full(len(batch), -1), list(batch.group_by_key())
        # Keys in memory go first, or a cycle through too many keys would evict each before use.
        groups.sort(key=lambda group: group[0] not in self._keys.live)
        for key, indices, table in groups:
            times = np.array([batch.seconds[indices], batch.offsets[indices]])
            is_accepted = self._score_key(key, table, times, first + indices)
            if len(timed := indices[(times[0] == times[0]) & is_accepted]):
                slots[timed] = self._timeouts.get_slot(key)
            if registry.labels.get(key) != registry.get_latest_labels(key) and is_accepted.any():
                new_keys.append((first + int(indices[is_accepted.argmax()]), key))
        self._apply_threshold(slice(first, first + len(batch)))
        self._add_shared_transitions(batch, slots)
        self._report_part(new_keys)
        key, row = batch.keys[batch.codes[-1]], first + len(batch) - 1
        is_learned = self._verdicts.scores[row] >= 0 and self._modes[row] != MUTED
        if is_learned and key in self._young_keys:
            fleet.rollouts.run_trial(key, self._keys.acquire_state(key))

    def _apply_threshold(self, span: slice) -> None:
        """Set the thresholds and alerts of a part. Only the warm-up and a mute window score 0."""
        verdicts, threshold = self._verdicts, self._keys.settings.alert_above
        scores = verdicts.scores[span]
        verdicts.thresholds[span][scores > 0] = threshold
        verdicts.thresholds[span][scores == 0] = np.inf
        verdicts.alerts[span] = scores > threshold
        if verdicts.errors:
            self._refused_rows += (span.start + np.flatnonzero(np.isnan(scores))).tolist()

    def _add_shared_transitions(self, batch: EventBatch, slots: np.ndarray) -> None:
        """Add the transitions of silence, and then of peers. A row reports one of its own key."""
        fleet, result, first = self._fleet, self._transitions, batch.first_row
        busy_rows = {item.row - first for item in result} if self._is_live else None
        for i, item in self._timeouts.record_rows(slots, batch.seconds, busy_rows, self._advance):
            result.append(RowTransition(first + i, bool(item.transition.outcome), *item))
        if self._samples:
            can_report = np.full(len(batch), self._is_live)
            can_report[[item.row - first for item in result if item.is_after]] = False
            changes = fleet.peers.record_samples(self._samples, lambda i: can_report[i - first])
            result += [RowTransition(i, True, c.key, fleet.apply_change(c)) for i, c in changes]

    def _report_part(self, new_keys: list[tuple[int, Any]]) -> None:
        """Create the records and register the keys, in the order of the rows."""
        steps = [((item.row, 2 * item.is_after), item) for item in self._transitions]
        steps += [((row, 1), key) for row, key in new_keys]
        for (_, phase), item in sorted(steps, key=lambda step: step[0]):
            if phase == 1:
                self._fleet.set_labels(item, self._fleet.registry.get_latest_labels(item))
            else:
                self._add_record(item)

    def _score_key(
        self, key: Hashable, table: Table, times: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Score and learn one key's `rows`. Return which were accepted."""
        state, fleet, verdicts = self._keys.acquire_state(key), self._fleet, self._verdicts
        first_event, modes = state.first_id + state.event_count, self._modes[rows]
        score_span = partial(self._score_span, key, state, table, times, rows)
        changes = (np.flatnonzero(np.diff(modes)) + 1).tolist() if fleet.modes.is_active else ()
        for start, stop in pairwise([0, *changes, len(rows)]):
            if modes[start] == MUTED:
                verdicts.scores[rows[start:stop]] = 0.0
                continue
            if state.is_holiday != (modes[start] == HOLIDAY):
                state.set_holiday(not state.is_holiday)
            is_single = stop - start <= _MAX_SINGLE_ROWS and verdicts.expected is None
            for span in pairwise(range(start, stop + 1) if is_single else (start, stop)):
                for i, cause in retry_in_parts(score_span, span[1], span[0]).items():
                    verdicts.errors[int(rows[i])] = cause
        is_accepted = ~np.isnan(verdicts.scores[rows])
        fleet.trials.event_count += state.first_id + state.event_count - first_event
        if state.samples:
            learned = rows[is_accepted & (modes != MUTED)]
            for features, part in state.samples:
                part_rows = learned[part[:, 2].astype(int) - first_event]
                self._samples.append(KeySamples(key, features, part, part_rows))
            state.samples.clear()
        if key in fleet.trials.young_counts or (fleet.peers.is_newcomer(key) and is_accepted.any()):
            fleet.trials.update_count(key, state.event_count)
            self._young_keys.add(key)
        self._keys.update_size(key, state)
        self._keys.remove_if_empty(key, state)
        return is_accepted

    def _score_span(
        self,
        key: Hashable,
        state: KeyState,
        table: Table,
        times: np.ndarray,
        rows: np.ndarray,
        span: slice,
    ) -> None:
        """Fill in the results of a `span` of a key's `rows`, unless it raises `ValueError`."""
        verdicts, expected, rows = self._verdicts, self._verdicts.expected, rows[span]
        if len(rows) == 1 and expected is None:
            row, (time, offset) = int(rows[0]), times[:, span.start].tolist()
            result = state.observe(table.get_event(span.start), time, offset, self._is_live)
            verdicts.scores[row], reasons, transition = result
            if reasons is not None:
                verdicts.reasons[row] = reasons
            if transition:
                self._transitions.append(RowTransition(row, True, key, transition))
            return
        trace_width = 0 if expected is None else 3
        for run in state.observe_table(table[span], times[:, span], self._is_live, trace_width):
            run_rows = rows[run.start : run.start + len(run.scores)]
            verdicts.scores[run_rows] = run.scores
            verdicts.reasons.update((int(rows[i]), item) for i, item in run.reasons.items())
            for i, transition in run.transitions.items():
                self._transitions.append(RowTransition(int(rows[i]), True, key, transition))
            for name, trace in zip(state.adapter.schema.columns, run.trace.swapaxes(0, 1)):  # noqa: B905
                if expected is not None and not np.isnan(trace[:, 0]).all():
                    if name not in expected:
                        expected[name] = np.full((len(verdicts.scores), 3), np.nan)
                    expected[name][run_rows] = trace
