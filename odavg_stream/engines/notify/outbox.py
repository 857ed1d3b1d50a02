"""The thread that delivers one service's queue, with a rate limit and exponential backoff."""

import logging
import math
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from odavg_stream.engines.notify.dead_letters import DeadLetterLog
from odavg_stream.engines.notify.message_queue import BURST, Delivery, MessageQueue
from odavg_stream.engines.notify.messages import IncidentSummary, Notification, build_message
from odavg_stream.engines.notify.service import (
    CONNECT_TIMEOUT,
    READ_TIMEOUT,
    DeliveryFailure,
    NotificationService,
)

_REFILL_SECONDS = 20.0  # after a burst, one new message in this time (a token bucket)
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.5, 60.0  # seconds; the delay doubles with each round
_ATTEMPT_TIMEOUT = CONNECT_TIMEOUT + READ_TIMEOUT  # how long `drain_queue` waits for a response

logger = logging.getLogger(__name__)


class Outbox:
    """Delivers records to `service`, at least once. Only `drain_queue` waits for the service.

    A record is held back until `release_summaries`, and is in `dump_state` until it is accepted or
    abandoned. `saved` is the `dump_state` of an earlier run. After each attempt, `record_counts`
    gets the URL's number and the numbers of messages that the attempt delivered and abandoned.
    """

    def __init__(
        self,
        service: NotificationService,
        saved: dict[str, Any] | None,
        dead_letters: DeadLetterLog,
        record_counts: Callable[[int, int, int], None],
    ) -> None:
        self.service, self._dead_letters, self._record_counts = service, dead_letters, record_counts
        self.has_changed = False  # since the last `dump_state`
        self.abandoned_count = 0  # messages, in this run
        self._queue = MessageQueue(service.is_pager)
        if saved:
            self._queue.restore_state(saved)
        self._token_count, self._refill_time = float(BURST), monotonic()
        self._retry_time, self._retry_delay = math.inf, _MIN_RETRY_DELAY
        self._progress_time = 0.0  # when a message was last accepted or abandoned
        self._attempt_time: float | None = None  # when the request in flight started
        self._is_failing = self._is_draining = self._is_closed = False
        self._condition = threading.Condition()
        self._worker = threading.Thread(target=self._run_worker, name="odavg-outbox", daemon=True)

    def __len__(self) -> int:
        with self._condition:
            return len(self._queue)

    @property
    def retrying_count(self) -> int:
        """The number of messages whose last attempt failed. It takes no lock."""
        return sum(delivery.failure_count > 0 for delivery in self._queue.deliveries.copy())

    def add_summaries(self, summaries: Iterable[IncidentSummary]) -> None:
        """Append records, without releasing them."""
        with self._condition:
            self._queue.stage_summaries(summaries)
            self.has_changed = True

    def release_summaries(self) -> None:
        """Allow the delivery of every record added so far. The first call starts the thread."""
        with self._condition:
            self._queue.release_staged()
            if not self._worker.ident:
                self._worker.start()
            self._condition.notify_all()

    def dump_state(self) -> dict[str, Any]:
        """Return all that is undelivered, in JSON types."""
        with self._condition:
            self.has_changed = False
            return self._queue.dump_state() | {"service": self.service.type_name}

    def list_undelivered(self) -> list[tuple[IncidentSummary, int]]:
        """Return each released record that is undelivered, with its count of failed attempts."""
        with self._condition:
            return self._queue.list_undelivered()

    def start_drain(self) -> None:
        """Retry at once and lift the rate limit, because the run is ending."""
        with self._condition:
            self._is_draining, self._progress_time = True, monotonic()
            self._retry_time, self._retry_delay = 0.0, _MIN_RETRY_DELAY
            self._condition.notify_all()

    def drain_queue(self, timeout: float) -> None:
        """After `start_drain`, wait until the queue is empty or has stalled for `timeout` seconds.

        A request that started in time is awaited, or the next run would repeat its message.
        """
        with self._condition:
            while self._worker.ident and self._queue.has_work:
                deadline = self._progress_time + timeout
                if self._attempt_time is not None and self._attempt_time < deadline:
                    deadline = max(deadline, self._attempt_time + _ATTEMPT_TIMEOUT)
                if (remaining := deadline - monotonic()) <= 0:
                    return
                self._condition.wait(remaining)

    def close(self) -> None:
        """Start no further attempt."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                if (delivery := self._wait_for_delivery()) is None:
                    return
                self._queue.start_attempt(delivery)
                self._attempt_time = monotonic()
            max_length, targets = self.service.max_body_length, set(delivery.delivered_targets)
            message = build_message(delivery.summaries, delivery.omitted_count, max_length)
            failure = self.service.send_message(message, delivery.alert, targets)
            with self._condition:
                if self._is_closed:
                    return
                self._finish_attempt(delivery, message, failure, targets)
                self._attempt_time, self.has_changed = None, True
                self._condition.notify_all()

    def _wait_for_delivery(self) -> Delivery | None:
        """Return the next delivery to attempt, or None once the outbox is closed."""
        while not self._is_closed:
            now = monotonic()
            refill = (now - self._refill_time) / _REFILL_SECONDS
            self._token_count, self._refill_time = min(self._token_count + refill, BURST), now
            wake_time = self._retry_time
            if ready := self._queue.list_ready():
                if self._token_count >= 1 or self._is_draining:
                    self._token_count -= 1
                    return self._queue.create_delivery(ready, self._token_count + 1)
                wake_time = min(wake_time, now + (1 - self._token_count) * _REFILL_SECONDS)
            if delivery := self._queue.find_due():
                return delivery
            if now >= self._retry_time:
                self._retry_time = math.inf
                self._queue.start_retry_round()
                continue
            if not self._queue.has_work:  # a close that needs no resolve may have been the last
                self._condition.notify_all()
            self._condition.wait(None if wake_time == math.inf else wake_time - now)
        return None

    def _finish_attempt(
        self,
        delivery: Delivery,
        message: Notification,
        failure: DeliveryFailure | None,
        targets: set[str],
    ) -> None:
        now, name, number = monotonic(), self.service.name, self.service.number
        if failure is None or len(targets) > len(delivery.delivered_targets):
            self._progress_time, self._retry_delay = now, _MIN_RETRY_DELAY
            self._retry_time = min(self._retry_time, now + _MIN_RETRY_DELAY)
        if failure is None:
            self._queue.record_success(delivery)
            if self._is_failing and not self.retrying_count:
                self._is_failing = False
                logger.warning("%s is accepting messages again", name)
            return self._record_counts(number, 1, 0)
        self._queue.record_failure(delivery, targets)
        if failure.is_permanent or delivery.has_expired:
            self._queue.abandon_delivery(delivery)
            self._progress_time, self.abandoned_count = now, self.abandoned_count + 1
            self._dead_letters.report_message(name, failure.cause, message)
            return self._record_counts(number, 0, 1)
        if self._retry_time == math.inf:
            self._retry_time = now + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_DELAY)
        if not self._is_failing:
            self._is_failing = True
            logger.warning("cannot notify %s: %s; retrying", name, failure.cause)
        self._record_counts(number, 0, 0)
