"""Fetch all queries over one range, and decide whether a failing step may be skipped."""

import logging
from datetime import UTC, datetime

from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.errors import EvaluationError, InvalidQueryError
from odavg_stream.engines.prometheus.series import Query, RangeSeries, fetch_series
from odavg_stream.formatting import quote_text
from odavg_stream.io.data_gaps import data_gap_logger

_MAX_DISTINCT_WARNINGS = 100

logger = logging.getLogger(__name__)


class QueryFetcher:
    """Evaluates `queries` at multiples of `step`. Times are in milliseconds.

    `verified` holds the texts of the queries that have ever returned a sample, and so are valid.
    """

    def __init__(self, client: PrometheusClient, queries: list[Query], step: int) -> None:
        self._client, self._queries, self._step = client, queries, step
        self._logged: set[str] = set()
        self.verified: set[str] = set()
        self._control_times: dict[Query, int] = {}
        self._last_skipped: dict[Query, int] = {}

    def fetch_range(self, start: int, end: int) -> list[RangeSeries]:
        """Return the series of all queries, each key once.

        Raises `PrometheusError` if a retry or a shorter range may succeed, and a plain
        `ValueError` if a query is wrong.
        """
        matrix: dict[str, RangeSeries] = {}
        for query in self._queries:
            try:
                series = self._fetch_query(query, start, end)
            except (EvaluationError, InvalidQueryError) as error:
                if start == end and query.text not in self.verified:
                    raise ValueError(str(error)) from None
                if start < end or isinstance(error, InvalidQueryError):
                    raise
                series = self._retry_step(query, start)
            else:
                self._control_times.pop(query, None)
            matrix |= {item.key: item for item in series}
        return list(matrix.values())

    def warn_of_empty_queries(self) -> None:
        """Log the queries that have not returned a sample yet."""
        for query in self._queries:
            if query.text not in self.verified:
                self._log_once(f"the query {quote_text(query.text)} has no series of numbers now")

    def _fetch_query(self, query: Query, start: int, end: int) -> list[RangeSeries]:
        series, warnings = fetch_series(self._client, query, start, end, self._step)
        for warning in warnings:
            self._log_once(f"{self._client.name} warns of {quote_text(query.text)}: {warning}")
        if any(len(item.times) for item in series):
            self.verified.add(query.text)
        return series

    def _retry_step(self, query: Query, time: int) -> list[RangeSeries]:
        """Fetch a failed step again, and skip it if its own data causes the failure.

        That is the case if it fails directly after an earlier control step has succeeded. If the
        control step fails too, the cause may be in the server, and its error propagates.
        """
        control_time = self._control_times.setdefault(query, time - self._step)
        try:
            self._fetch_query(query, control_time, control_time)
        except EvaluationError:  # its data may be at fault too, so the next one is twice as far
            self._control_times[query] = max(control_time - abs(time - control_time), 0)
            raise
        try:
            return self._fetch_query(query, time, time)
        except EvaluationError as error:
            if time > self._last_skipped.get(query, 0) + self._step:
                start = datetime.fromtimestamp(time / 1000, UTC).isoformat()
                data_gap_logger.warning(f"skipping steps from {start}: {error}")
            self._last_skipped[query] = max(time, self._last_skipped.get(query, 0))
            return []

    def _log_once(self, message: str) -> None:
        if message not in self._logged and len(self._logged) < _MAX_DISTINCT_WARNINGS:
            self._logged.add(message)
            logger.warning(message)
