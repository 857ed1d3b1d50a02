"""Runs each source's job on a thread of its own, and retries it when it fails."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Thread
from typing import Any

from odavg_stream.io.events import Feed
from odavg_stream.io.read.source import Stopped
from odavg_stream.jobs.inbox import serve_inbox
from odavg_stream.jobs.score.operations import Operation
from odavg_stream.jobs.score.run import Job, execute_job
from odavg_stream.monitor.gauges import MAX_KEYS
from odavg_stream.monitor.metrics import Metrics
from odavg_stream.server.catalog import Catalog, get_source_state
from odavg_stream.server.config import Redactor, ServerConfig
from odavg_stream.server.history.database import HistoryDatabase
from odavg_stream.server.history.recorder import HistoryRecorder
from odavg_stream.server.inbox import Inbox

logger = logging.getLogger(__name__)
OPERATION_TIMEOUT = 20.0  # seconds
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 1.0, 30.0
_RECOVERY_SECONDS = 2.0  # a retry that has run this long clears the last error

type FeedOpener = Callable[[Callable[[Exception | None], None]], AbstractContextManager[Feed]]


class UnavailableError(Exception):
    """A source cannot apply a change now."""


@dataclass(frozen=True)
class SourcePlan:
    """A source's validated settings.

    `open_feed` takes a function to call with the error of each request, or None on success.
    """

    name: str
    type: str
    job: Job
    open_feed: FeedOpener | None = None
    max_gauge_keys: int = MAX_KEYS
    is_simulated: bool = False


class SourceRunner:
    """One running source, with its history."""

    def __init__(
        self, plan: SourcePlan, config: ServerConfig, catalog: Catalog, redactor: Redactor
    ) -> None:
        self.plan, self.name, self._redactor = plan, plan.name, redactor
        self.state_path = get_source_state(config.state, plan.name)
        self.history = HistoryDatabase(self.state_path)
        self.recorder = HistoryRecorder(self.history, config.retention, config.incident_retention)
        self.metrics = Metrics(plan.max_gauge_keys)
        self.inbox: Inbox | None = None
        if plan.type == "http":
            self.inbox = Inbox(catalog, plan.name, plan.job.read, config.max_queue_bytes)
        self._job_error: str | None = None
        self._request_error: str | None = None
        self._has_requested = False
        self._attempt_time: float | None = None  # on the monotonic clock, while a job runs
        self.stop = Event()
        self.thread = Thread(target=self._run_with_retries, name=f"source {plan.name}")

    def _run_with_retries(self) -> None:
        delay = _MIN_RETRY_SECONDS
        while not self.stop.is_set():
            self._attempt_time = started_at = time.monotonic()
            try:
                self._run_job()
                message = "the input has ended"
            except Stopped:
                return
            except (OSError, ValueError) as error:
                message = str(error)
            except Exception as error:
                logger.exception(f"source {self.name} has a fault")
                message = repr(error)
            if self.stop.is_set():
                return
            self._job_error, self._attempt_time = self._redactor.redact_text(message), None
            if time.monotonic() - started_at > _MAX_RETRY_SECONDS:
                delay = _MIN_RETRY_SECONDS
            logger.warning(f"source {self.name} failed: {self._job_error}; retry in {delay:g} s")
            self.stop.wait(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)

    def _run_job(self) -> None:
        job = self.plan.job
        job = replace(
            job,
            state=self.state_path,
            output=job.output or Path(os.devnull),
            monitor={**(job.monitor or {}), "metrics": self.metrics},
            sinks=[self.recorder],
        )
        self._request_error = None
        with ExitStack() as stack:
            stack.enter_context(serve_inbox(self.state_path, job.operations))
            if self.inbox:
                job = replace(
                    job, feed=self.inbox, is_live_feed=True, sinks=[*job.sinks, self.inbox]
                )
            elif self.plan.open_feed:
                job = replace(
                    job, feed=stack.enter_context(self.plan.open_feed(self._record_request))
                )
            execute_job(job, stop=self.stop)

    def _record_request(self, error: Exception | None) -> None:
        self._has_requested = True
        self._request_error = None if error is None else self._redactor.redact_text(str(error))

    @property
    def is_started(self) -> bool:
        """Whether the first attempt has opened the input, or has failed."""
        return bool(self.recorder.monitor or self._job_error or self._has_requested)

    def _get_error(self) -> str | None:
        started_at = self._attempt_time
        has_recovered = started_at and time.monotonic() - started_at > _RECOVERY_SECONDS
        return self._request_error or (None if has_recovered else self._job_error)

    def get_time(self) -> float:
        """Return the source's present: its last event's time, plus the real time since."""
        last_time, received_at = (
            self.history.read_summary()["last_time"],
            self.recorder.last_received_at,
        )
        return last_time + time.time() - received_at if last_time and received_at else time.time()

    def get_status(self) -> dict[str, Any]:
        """Return the source's health, counts and lag, in JSON types."""
        status, error = self.history.read_status(), self._get_error()
        state = "failing" if error else "ok" if status["is_warm"] else "warming up"
        last_time, last_error = status["last_time"], status["last_error"]
        return status | {
            "name": self.name,
            "type": self.plan.type,
            "state": state if self.is_started else "starting",
            "error": error,
            "last_error": last_error and self._redactor.redact_text(last_error),
            "lag_seconds": None if last_time is None else max(time.time() - last_time, 0.0),
            "queued_count": self.inbox.count_queued() if self.inbox else 0,
            "is_simulated": self.plan.is_simulated,
        }

    def list_undelivered(self) -> list[dict[str, Any]]:
        """Return the notifications that are being retried, and then those that were abandoned."""
        notifier: Any = self.plan.job.notifier
        if not notifier:
            return []
        waiting = [m._asdict() for m in notifier.list_undelivered() if m.failure_count]
        return [m | {"source": self.name} for m in waiting + notifier.list_abandoned()[::-1]]

    def run_operation(self, operation: Operation) -> Any:
        """Return the result of `operation` on the monitor, once that is committed."""
        if self._attempt_time is None and self._job_error:
            raise UnavailableError(f"source {self.name} is failing: {self._job_error}")
        future = self.plan.job.operations.submit_operation(operation)
        try:
            return future.result(OPERATION_TIMEOUT)
        except TimeoutError:
            if future.cancel():
                raise UnavailableError(f"source {self.name} is busy; nothing changed") from None
            return future.result()
