"""The two models that a job can score with: a bare detector, or a monitor."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from odavg_stream.columns.times import read_times
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.jobs.score.batch import EventBatch, Results
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.retry import retry_in_parts

if TYPE_CHECKING:
    from odavg_stream.monitor import Incident, Monitor

logger = logging.getLogger(__name__)
BLANK_STATE = "blank"  # position key of a state that has learned nothing, so accepts any settings


class Scorer:
    """Scores with one detector, and raises no alerts."""

    monitor: Monitor | None = None
    include_expected = False  # whether results hold a monitor's expected values
    position: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, model: dict[str, Any]) -> None:
        self._model = model
        self._detector = ODAVG(**model)

    def set_categorical(self, categorical: list[str]) -> None:
        """Set the categorical features, before the first event."""
        self._detector = ODAVG(**self._model, categorical=categorical)

    def score_batch(self, batch: EventBatch) -> list[Results]:
        """Score and learn each event in turn."""
        scores = np.full(len(batch.rows), np.nan)

        def score_slice(part: slice) -> None:
            scores[part] = self._detector.score_learn_many(batch.X[part], batch.features)

        batch.mark_errors(retry_in_parts(score_slice, len(scores)))
        return list(map(Results, batch.blocks, batch.split_by_block(scores), strict=True))

    def learn_batch(self, batch: EventBatch) -> None:
        """Learn historical events."""
        self.score_batch(batch)

    def advance(self, row: int | None, now: float | None = None) -> list[Incident]:
        """Return the records due by `now` (default: the wall clock), with the row number `row`."""
        return []

    def close(self) -> None:
        """Release the state, without saving."""


class MonitorScorer(Scorer):
    """Scores through a `Monitor`: one model a key, thresholds and incidents."""

    monitor: Monitor

    def __init__(self, model: dict[str, Any], state: Path | None, **settings: Any) -> None:
        super().__init__(model)
        self._has_checked_times = False
        self._unchecked_filters = {n: v for n, v in settings.items() if isinstance(v, dict)}
        self._state, self._settings = state, settings
        self._open_monitor(None, {})
        self.position = self.monitor.position or {}
        if not isinstance(self.position, dict):
            self.close()
            raise ValueError(f"{state} holds the position of another program; use a new state")
        self._reopen_monitor(None)

    def _open_monitor(self, detector: ODAVG | None, settings: dict[str, Any]) -> None:
        from odavg_stream.monitor import Monitor

        self.monitor = Monitor(self._state, detector=detector, autocommit=False, **settings)

    def _reopen_monitor(self, detector: ODAVG | None) -> None:
        """Open the state with this run's settings. A blank state keeps only its mute windows."""
        from odavg_stream.fleet.mute import MuteSchedule
        from odavg_stream.monitor import Monitor

        position, settings = self.monitor.position, self.monitor.settings
        configured = list(MuteSchedule(settings.create_calendar(), settings.mute or ()).windows)
        added = [w for w in self.monitor.list_mute_windows() if w not in configured]
        self.close()
        if self._state and BLANK_STATE in (position or ()):
            state = Path(self._state).resolve()
            with tempfile.TemporaryDirectory(prefix=".odavg-", dir=state.parent) as directory:
                new_state = Path(directory, "state")
                monitor = Monitor(new_state, detector=detector, autocommit=False, **self._settings)
                with monitor:
                    for _, start, end, keys, labels, every in added:
                        monitor.add_mute_window(start, end, keys or None, labels or None, every)
                    monitor.commit(position)
                os.replace(new_state, state)
        self._open_monitor(detector, self._settings)

    def update_settings(self, **settings: Any) -> None:
        """Override settings of the monitor, before the first event."""
        self._settings |= settings
        self._reopen_monitor(None)

    def set_categorical(self, categorical: list[str]) -> None:
        """Set the categorical features. An existing state must match the parameters."""
        stored = self.monitor.settings.detector
        requested = stored | self._model
        if categorical and (not self.position or BLANK_STATE in self.position):
            requested["categorical"] = categorical
        if requested != stored:
            self._reopen_monitor(ODAVG(**requested))

    def score_batch(self, batch: EventBatch) -> list[Results]:
        """Score and learn each event in turn, with its alert and any incident record."""
        if metrics := self._settings.get("metrics"):
            metrics.count_refused_events(sum(len(block.errors) for block in batch.blocks))
        options = {"rows": batch.rows, "advance": True, "expected": self.include_expected}
        verdicts = self._call_monitor(self.monitor.observe_many, batch, **options)
        batch.mark_errors(verdicts.errors)
        scores, thresholds = map(batch.split_by_block, (verdicts.scores, verdicts.thresholds))
        alerts = [part > 0 for part in batch.split_by_block(verdicts.alerts)]
        results = list(map(Results, batch.blocks, scores, thresholds, alerts, strict=True))
        for name, values in (verdicts.expected or {}).items():
            for block_results, part in zip(results, batch.split_by_block(values), strict=True):
                block_results.expected[name] = part
        for batch_index, reasons in verdicts.reasons.items():
            block, index = batch.locate_row(batch.rows[batch_index])
            results[block].reasons[index] = reasons
        for record in verdicts.incidents:
            results[batch.locate_row(record.row)[0]].incidents.append(record)
        return results

    def learn_batch(self, batch: EventBatch) -> None:
        """Learn historical events, without alerts."""
        verdicts = self._call_monitor(self.monitor.learn_many, batch)
        batch.mark_errors(getattr(verdicts, "errors", verdicts))

    def _call_monitor(self, method: Callable[..., Any], batch: EventBatch, **options: Any) -> Any:
        """Call `method` with `batch`. A batch of only bad rows is not an error."""
        from odavg_stream.monitor.records import AllRefusedError

        times = batch.times
        self._check_times(times)
        self._check_filter_names(batch)
        options |= {"rename": batch.rename, "labels": batch.get_labels}
        try:
            return method(batch.X, batch.keys, times, features=batch.features, **options)
        except AllRefusedError as error:
            return error.verdicts

    def _check_filter_names(self, batch: EventBatch) -> None:
        """Warn once of filter names that match no feature. Such a field may appear later."""
        from odavg_stream.monitor.reasons import EVENTS

        while self._unchecked_filters:
            option, filters = self._unchecked_filters.popitem()
            renamed = [name for names in batch.rename.values() for name in names.values()]
            value_columns = {name for names in batch.rename.values() for name in names}
            plain = [name for name in batch.features if name not in value_columns]
            features = list(dict.fromkeys(plain + renamed))
            metric_names = [name.partition("{")[0] for name in features]
            for name in filters:
                if name not in (None, EVENTS, *features, *metric_names):
                    logger.warning(
                        f"--{option.replace('_', '-')} names {quote_text(name)}, but the first "
                        f"rows' features are: {join_names(features)}"
                    )

    def _check_times(self, times: Any) -> None:
        """Warn once if the first timestamps cannot be parsed."""
        if self._has_checked_times or times is None:
            return
        first = times.drop_null()[:20].to_pylist()
        self._has_checked_times = bool(first)
        if first and np.isnan(read_times(first)[0]).all():
            logger.warning(
                f"cannot tell the time from {quote_text(str(first[0]))}, so row order is used; "
                "for daily cycles and silence, write times in ISO 8601 or as Unix time"
            )

    def advance(self, row: int | None, now: float | None = None) -> list[Incident]:
        """Advance the monitor's time, and return the records that become due."""
        return self.monitor.advance(now, row=row)

    def close(self) -> None:
        """Release the state, without saving."""
        self.monitor.close()
