"""Scoring a file or a pipe row by row, in a way that a later run can resume."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odavg_stream.formatting import join_names
from odavg_stream.io.data_gaps import gap_callback
from odavg_stream.io.events import Feed
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.follow.directory import LogDirectory
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source, Stopped
from odavg_stream.io.write.output import open_file, reject_overwrite
from odavg_stream.jobs.score.loop import ScoringLoop, Sink
from odavg_stream.jobs.score.notify import NOTIFY_POSITION_KEY, NotifySink
from odavg_stream.jobs.score.operations import OperationQueue
from odavg_stream.jobs.score.scorers import BLANK_STATE, MonitorScorer, Scorer
from odavg_stream.jobs.score.sinks import ReportSink, RunStatistics, open_sink

if TYPE_CHECKING:
    from odavg_stream.engines.notify import Notifier

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What to score, how, and where the results go."""

    path: str
    read: ReadOptions = field(default_factory=ReadOptions)
    output: Path | None = None
    incidents: bool = False  # write only incidents, not rows
    follow: bool = False
    history: Sequence[str] = ()
    model: dict[str, Any] = field(default_factory=dict)  # parameters of `ODAVG`
    monitor: dict[str, Any] | None = None  # settings of `Monitor`, or None for scores alone
    state: Path | None = None
    report: Path | None = None
    notifier: Notifier | None = None
    feed: Feed | None = None  # read instead of a file; `path` is then its name
    is_live_feed: bool = False  # `feed` has no watermarks, so the wall clock detects silence
    operations: OperationQueue = field(default_factory=OperationQueue)
    sinks: Sequence[Sink] = ()  # further destinations, which get the expected values too


def execute_job(
    job: Job,
    *,
    on_progress: Callable[[int], object] = lambda offset: None,
    stop: threading.Event | None = None,
) -> RunStatistics:
    """Run `job` to the end of its input, or until `stop` is set.

    `on_progress` receives the number of input bytes read so far. Raises `Stopped` if `stop`
    leaves a file partly scored, with no state to resume from.
    """
    inputs = [] if job.feed else [job.path, *job.history]
    outputs = [path for path in (job.state, job.output, job.report) if path]
    is_rotated_away = not job.feed and _is_rotated_away(job, outputs)
    for path in inputs[is_rotated_away:]:
        if path != "-":
            os.stat(path)  # fail before any file is created
    reject_overwrite(job.output, [*inputs, job.state, job.report])
    for target in filter(None, (job.state, job.report)):
        reject_overwrite(target, inputs if target is job.state else [*inputs, job.state])
    source = Source(job.path, job.follow, stop)
    source.is_file |= is_rotated_away
    source.follow |= job.follow and (job.feed is not None or is_rotated_away)
    resumable = job.state is not None
    source.is_growing |= resumable
    metrics = (job.monitor or {}).get("metrics")

    with ExitStack() as stack:
        if metrics:
            stack.enter_context(gap_callback.set(metrics.count_input_gap))
        scorer = Scorer(job.model)
        if job.monitor is not None:
            scorer = MonitorScorer(job.model, job.state, **job.monitor)
        stack.callback(scorer.close)
        roles = TableRoles(job.read, scorer.position.get("columns"))
        if names := roles.find_conflicts():
            columns = join_names([f"{name} ({roles.roles[name]})" for name in names])
            raise ValueError(
                f"the state was made with other options for {columns}: "
                "use the same ones, or start a new state"
            )
        loop = ScoringLoop(scorer, job.read.strict, job.operations)
        statistics, report = RunStatistics(), None
        saved = loop.saved_position
        if job.notifier and job.feed and not job.follow and (not saved or BLANK_STATE in saved):
            logger.info("this run replays history, so it notifies nobody")
            job = replace(job, notifier=None)
        if job.notifier:  # entered first, so that a failed delivery discards no other output
            pending = saved.get(NOTIFY_POSITION_KEY)
            delivery = job.notifier.run_delivery(
                source.name, pending, resumable, metrics=metrics, state_path=job.state
            )
            stack.enter_context(delivery)
        if job.report:
            report = ReportSink(stack.enter_context(open_file(job.report)), source.name)
        scorer.include_expected = bool(report or job.sinks)
        others = [Path(path) for path in (*inputs, job.state, job.report) if path]
        position = saved.get("output")
        output = open_sink(job.output, source, job.incidents, resumable, position, others)
        sinks: list[Sink] = [stack.enter_context(output), statistics, *filter(None, [report])]
        sinks += [NotifySink(job.notifier)] if job.notifier else []
        sinks += job.sinks
        if job.feed and isinstance(scorer, MonitorScorer):
            forget_after = scorer.monitor.settings.forget_after
            saved |= job.feed.open(saved, forget_after, source.stop)
            scorer.update_settings(forget_after=job.feed.forget_after)
            if history := job.feed.get_history(saved):
                loop.commit_position(loop.learn_source(history))
            loop.score_source(job.feed.get_events(saved), sinks, is_live=job.is_live_feed)
        else:
            for path in job.history:
                _learn_history(loop, roles, path, source, job.state, outputs)
            resumable |= "input" in saved
            reader = Reader(source, roles, resumable, saved, outputs)
            start = stack.enter_context(closing(reader)).open()
            is_live = job.follow or not source.is_file
            loop.score_source(
                reader, sinks, job.incidents, lambda: on_progress(source.bytes_read), start, is_live
            )
        if source.stop.is_set() and source.is_file and not (job.state or job.follow):
            raise Stopped
        if report and scorer.monitor:
            report.write_report(scorer.monitor, roles.describe_columns())
        return statistics


def _is_rotated_away(job: Job, outputs: list[Path]) -> bool:
    """Return whether a run resumes a log that was rotated, and has not been written to since."""
    log = Path(job.path)
    if job.path == "-" or log.exists() or not log.parent.is_dir():
        return False
    return bool(job.state and job.state.exists() and LogDirectory(job.path, outputs).list_files())


def _learn_history(
    loop: ScoringLoop,
    roles: TableRoles,
    path: str,
    source: Source,
    state: Path | None,
    outputs: list[Path],
) -> None:
    """Learn `path`, once for each state. If it is `source`, scoring continues at its end."""
    history, name = Source(path, stop=source.stop), os.path.realpath(path)
    names, learned = {name}, loop.saved_position.get("history", [])
    if state:  # also by relative path, since both files may be moved together
        with suppress(ValueError):  # Windows has no path from one drive to another
            names.add(os.path.relpath(name, os.path.realpath(state)))
    if not names.isdisjoint(learned):
        return
    are_files = history.is_file and os.path.isfile(source.path)
    is_input = are_files and os.path.samefile(name, source.path)
    history.is_growing, history.requires_terminator = is_input and source.is_growing, source.follow
    saved = loop.saved_position if is_input else None
    position = loop.learn_source(Reader(history, roles, is_input, saved, outputs))
    position.get("input", {}).pop("waited", None)  # only a later run may accept a partial line
    if history.stop.is_set():
        raise Stopped
    loop.commit_position(
        position | {"history": learned + sorted(names), "columns": roles.to_dict()}
    )
