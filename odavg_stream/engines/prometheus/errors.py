"""Classify the failures of Prometheus, Thanos, Mimir and VictoriaMetrics.

The status alone is not enough. All four return 422 both for a query that can never be evaluated
and for a storage failure that lasts a second, so those are told apart by the error's text.
"""

import re
from typing import Any

# Errors that follow from the data at the requested steps.
_DATA_ERROR = re.compile(
    r"duplicate (time |output time)?series|many-to-many matching|multiple matches for labels"
    r"|same labelset|too many samples|err-mimir-max-|cannot select more than"
)
# VictoriaMetrics reports syntax errors with status 422, where the others use 400.
_SYNTAX_ERROR = re.compile(r"unparsed data|unsupported function|unknown func")
# Warnings about the query itself. Any other one may be about a store that did not respond.
_QUERY_WARNING = re.compile(r"PromQL (warning|info)|more \w* ?annotations omitted|No StoreAPIs mat")


class PrometheusError(ValueError):
    """A failed request. `retry_after` is the delay in seconds that the server asked for."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class AccessError(PrometheusError):
    """The server is unreachable, does not serve the API, or rejects the credentials."""


class InvalidQueryError(PrometheusError):
    """The server rejects the query's text, or the length of its range."""


class EvaluationError(PrometheusError):
    """The data in the range makes a join ambiguous, or exceeds a size limit."""


class TransientError(PrometheusError):
    """A timeout, a server error or a partial response. A retry may succeed."""


class ExecutionError(TransientError):
    """Status 422 with an unknown cause, which may be in the storage or in the query."""


class RateLimitError(TransientError):
    """Status 429. Smaller ranges increase the number of requests, so they are a last resort."""


def classify_error(status: int, error_type: object, message: str) -> type[PrometheusError]:
    """Return the exception class for a response with the HTTP `status` and no result.

    >>> classify_error(422, "execution", "expanding series: connection refused").__name__
    'ExecutionError'
    """
    if status == 429:
        return RateLimitError
    if status in (408, 499) or status >= 500:  # 499: the query was canceled
        return TransientError
    if status == 413 or (status in (400, 422) and _DATA_ERROR.search(message)):
        return EvaluationError
    if (status == 400 and error_type) or (status == 422 and _SYNTAX_ERROR.search(message)):
        return InvalidQueryError
    return ExecutionError if status == 422 else AccessError


def find_partial_cause(payload: dict[str, Any]) -> str | None:
    """Return why a successful response may lack samples, or None if it is complete."""
    if payload.get("isPartial"):
        return "isPartial is true"
    return next((text for text in payload["warnings"] if not _QUERY_WARNING.search(text)), None)
