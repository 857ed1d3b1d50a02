"""The response to failed requests: exponential backoff, and smaller ranges."""

import logging
import math
from threading import Event
from time import monotonic

from odavg_stream.engines.prometheus.errors import (
    EvaluationError,
    InvalidQueryError,
    PrometheusError,
    RateLimitError,
)

_MAX_RANGE_STEPS = 10_000  # Prometheus rejects more than 11,000
_SHRINK_FACTOR = 4
_GROWTH_FACTOR = 1.25  # slow, because each range that is too long again may cost a whole timeout
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.25, 15.0  # seconds
_MAX_RETRY_AFTER = 3600.0  # seconds
_RATE_LIMIT_PERIOD = 60.0  # seconds of status 429 after which the range may be its cause

logger = logging.getLogger(__name__)


class RetryPolicy:
    """Prepares the retries of one server's requests. A wait ends when `stop` is set.

    `max_steps` limits a request's range to what the server can evaluate. Failures are raised once
    an outage has lasted for `timeout` seconds.
    """

    def __init__(self, server_name: str, stop: Event, timeout: float) -> None:
        self._server_name, self._stop, self._timeout = server_name, stop, timeout
        self.max_steps = _MAX_RANGE_STEPS
        self._error_class: type | None = None  # of the last failure, or None outside an outage
        self._start_time = self._delay = 0.0

    @property
    def outage_seconds(self) -> float:
        """The time since the first failure of the present outage, or 0."""
        return monotonic() - self._start_time if self._error_class else 0.0

    def handle_failure(self, error: PrometheusError, step_count: int) -> None:
        """Shrink the range below `step_count`, and wait twice as long as before, or as asked."""
        # A query frontend splits a long range, and returns 429 if the parts overflow its queue.
        may_be_too_long = not error.retry_after and self.outage_seconds > _RATE_LIMIT_PERIOD
        if step_count > 1 and (may_be_too_long or not isinstance(error, RateLimitError)):
            self.max_steps = max(step_count // _SHRINK_FACTOR, 1)
            if isinstance(error, EvaluationError | InvalidQueryError):
                return  # the server is healthy, so the shorter range needs no delay
        elif self.outage_seconds > self._timeout:
            raise error
        if not self._error_class:
            self._start_time, self._delay = monotonic(), _MIN_RETRY_DELAY
        if type(error) is not self._error_class:
            logger.warning("%s; retrying", error)
        self._error_class = type(error)
        self._stop.wait(max(self._delay, min(error.retry_after, _MAX_RETRY_AFTER)))
        self._delay = min(2 * self._delay, _MAX_RETRY_DELAY)

    def record_success(self) -> None:
        """End the outage, and allow a longer range."""
        self.max_steps = min(math.ceil(self.max_steps * _GROWTH_FACTOR), _MAX_RANGE_STEPS)
        if self._error_class:
            logger.warning("%s is responding again", self._server_name)
        self._error_class = None
