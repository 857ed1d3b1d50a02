"""The loop of every streaming job: from a source, through a scorer, to the sinks."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from odavg_stream.io.events import Events, EventSource
from odavg_stream.io.options import InputError
from odavg_stream.io.read.source import iter_prefetched
from odavg_stream.jobs.score.batch import EventBatch, Results
from odavg_stream.jobs.score.operations import OperationQueue
from odavg_stream.jobs.score.scorers import BLANK_STATE, Scorer
from odavg_stream.saving import CommitTimer

if TYPE_CHECKING:
    from odavg_stream.monitor import Monitor

logger = logging.getLogger(__name__)
_PREFETCH_BLOCKS = 8  # scored as one batch, which amortizes the cost of each key
_MAX_BATCH_CELLS = 1 << 22  # rows times the distinct columns of all blocks in a batch
_COMMIT_SECONDS = 1.0  # the maximum work lost in a crash
_ERROR_LOG_BURST = 10  # bad rows logged at once; then the limit is one a second


class Sink:
    """A destination for results. A subclass need only define `write`."""

    def write(self, results: Results) -> None:
        """Write the results of one block of events."""
        raise NotImplementedError

    def attach_monitor(self, monitor: Monitor) -> None:
        """Called before the first `write`, and again if the state is opened anew."""

    def is_urgent(self) -> bool:
        """Return whether `get_position` must be committed now, whatever that costs."""
        return False

    def get_position(self) -> dict[str, Any]:
        """Make what was written durable, and return what to save with the models."""
        return {}

    def finish_output(self) -> None:
        """Called after the last `write`, before the final `get_position`."""

    def on_commit(self) -> None:
        """Called when the last `get_position` has been committed."""

    def has_changed(self) -> bool:
        """Return whether `get_position` has changed without a `write`, and so needs a commit."""
        return False

    def drain_pending(self) -> None:
        """Wait, after the run's last commit, for background work to finish."""


class ScoringLoop:
    """Scores events, and commits the models with the positions of the source and the sinks.

    With `strict`, the first bad event raises `InputError`.
    """

    def __init__(
        self, scorer: Scorer, strict: bool = False, operations: OperationQueue | None = None
    ) -> None:
        self.scorer, self.strict, self._operations = scorer, strict, operations
        self._attached: Monitor | None = None
        self.saved_position = dict(scorer.position)
        self._is_configured = bool(self.saved_position) and BLANK_STATE not in self.saved_position
        if self._is_configured:
            scorer.set_categorical([])
        self._timer = CommitTimer(_COMMIT_SECONDS)
        self._error_log_time = 0.0

    def score_source(
        self,
        source: EventSource,
        sinks: Sequence[Sink],
        log_errors: bool = True,
        on_batch: Callable[[], object] = lambda: None,
        start: dict[str, Any] | None = None,
        is_live: bool = False,
    ) -> None:
        """Score `source` to its end. `on_batch` is called after each batch and while idle.

        `start` is the source's position before its first event. While a source that `is_live` is
        idle, time advances by the wall clock, so that silent keys are detected.
        """
        # Commit before the first write, so that after a crash the sinks can find their output.
        self._attach_sinks(sinks)
        self.commit_position(start or {}, sinks)
        position: dict[str, Any] | None = {}  # empty once committed; None if not resumable here
        previewed_count, row, is_dirty, has_new_incident = 0, None, False, False
        for blocks in self._iter_batches(source):
            block_results = [self._make_preview(block) for block in blocks if block.preview]
            previewed_count += sum(len(b) if b.preview else -len(b) for b in blocks if b.previewed)
            if blocks := [block for block in blocks if not block.preview]:
                position = blocks[-1].position
            last = blocks[-1] if blocks else Events()
            if blocks := list(filter(len, blocks)):
                batch = self._make_batch(blocks, source)
                self._attach_sinks(sinks)
                block_results += self.scorer.score_batch(batch)
                row = blocks[-1].first + len(blocks[-1])
            if last.watermark is not None:
                records = self.scorer.advance(last.first + len(last), last.watermark)
            else:
                records = self.scorer.advance(row) if is_live and not block_results else []
            if records:
                empty, is_dirty = np.empty(0), True
                block_results += [Results(Events(), empty, empty, empty > 0, incidents=records)]
            for results in block_results:
                events = results.events
                if self.strict and events.errors:
                    results = results.truncate_at(min(events.errors))
                for sink in sinks:
                    sink.write(results)
                if self.strict or (log_errors and not events.preview):
                    self._report_errors(events, source)
            on_batch()
            is_dirty |= any(sink.has_changed() for sink in sinks)
            can_commit = position is not None and not previewed_count
            # A record written to a pipe would repeat after a crash, so commit when next idle.
            has_new_incident |= any(results.incidents for results in block_results)
            is_due = self._timer.is_due() or (is_live and has_new_incident and not block_results)
            is_due |= any(sink.is_urgent() for sink in sinks)
            if position is not None and self._operations and self.scorer.monitor:
                commit = partial(self.commit_position, position or {}, sinks)
                self._operations.run_operations(self.scorer.monitor, commit)
            if can_commit and (position or is_dirty) and is_due:
                self.commit_position(position or {}, sinks)
                position, is_dirty, has_new_incident = {}, False, False
        if not previewed_count:
            for sink in sinks:
                sink.finish_output()
        if position is not None and not previewed_count:
            self.commit_position(position, sinks)
            for sink in sinks:
                sink.drain_pending()
            if any(sink.has_changed() for sink in sinks):
                self.commit_position({}, sinks)

    def learn_source(self, source: EventSource) -> dict[str, Any]:
        """Learn `source` as history, and return the position of its end."""
        position: dict[str, Any] = {}
        row_count = error_count = 0
        for blocks in self._iter_batches(source):
            if blocks := [block for block in blocks if not block.preview]:
                position = blocks[-1].position or position
            if blocks := list(filter(len, blocks)):
                self.scorer.learn_batch(self._make_batch(blocks, source))
            for block in blocks:
                row_count, error_count = row_count + len(block), error_count + len(block.errors)
                self._report_errors(block, source)
        skipped = f", not {error_count:,} bad" if error_count else ""
        logger.info(f"learned {row_count - error_count:,} rows of {source.name}{skipped}")
        return position

    def commit_position(self, position: dict[str, Any], sinks: Sequence[Sink] = ()) -> None:
        """Make the sinks durable, and then save the models with the source's `position`."""
        with self._timer.measure_commit():
            self.saved_position |= position | {BLANK_STATE: True}
            if self._is_configured:
                del self.saved_position[BLANK_STATE]
            for sink in sinks:
                self.saved_position |= sink.get_position()
            if self.scorer.monitor:
                self.scorer.monitor.commit(self.saved_position)
        for sink in sinks:
            sink.on_commit()

    def _attach_sinks(self, sinks: Sequence[Sink]) -> None:
        if (monitor := self.scorer.monitor) and monitor is not self._attached:
            self._attached = monitor
            for sink in sinks:
                sink.attach_monitor(monitor)

    def _iter_batches(self, source: EventSource) -> Iterator[list[Events]]:
        """Read on another thread, and yield the available blocks: an empty list while idle."""
        with closing(iter_prefetched(source, _PREFETCH_BLOCKS)) as prefetched:
            for ready in prefetched:
                blocks = [block for block in ready if block is not None]
                width = len({name for b in blocks for name in (*b.numbers, *b.categories)})
                if self.scorer.include_expected:  # adds a column for each metric name
                    renames = (names for block in blocks for names in block.rename.values())
                    width += len({name for names in renames for name in names.values()})
                times = (block.parsable_times for block in blocks)
                time_types = {column.type for column in times if column is not None}
                is_too_large = width * sum(map(len, blocks)) > _MAX_BATCH_CELLS
                if self.strict or len(time_types) > 1 or is_too_large:
                    yield from ([block] for block in blocks)
                else:
                    yield blocks

    def _make_batch(self, blocks: list[Events], source: EventSource) -> EventBatch:
        if not self._is_configured:
            self.scorer.set_categorical(source.get_categorical())
            self._is_configured = True
        return EventBatch(blocks)

    def _make_preview(self, events: Events) -> Results:
        """Return the warm-up results, which a new model gives to any first events."""
        scores = np.zeros(len(events))
        scores[list(events.errors)] = np.nan
        if self.scorer.monitor is None:
            return Results(events, scores)
        return Results(events, scores, scores + np.inf, np.zeros(len(events), bool))

    def _report_errors(self, events: Events, source: EventSource) -> None:
        for row in sorted(events.errors):
            message = f"{source.name}: {events.format_error(row)}"
            if self.strict:
                raise InputError(message)
            self._error_log_time = max(self._error_log_time, monotonic() - _ERROR_LOG_BURST)
            if self._error_log_time + 1 > monotonic():
                return
            self._error_log_time += 1
            logger.warning(message)
