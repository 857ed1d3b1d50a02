"""Schedule range queries: history in batches, and then each new step."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from threading import Event
from typing import Any

from odavg_stream.columns.times import read_duration, read_time
from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.errors import AccessError, ExecutionError, PrometheusError
from odavg_stream.engines.prometheus.fetcher import QueryFetcher
from odavg_stream.engines.prometheus.joining import JoinedSeries, SeriesJoiner
from odavg_stream.engines.prometheus.retry import RetryPolicy
from odavg_stream.engines.prometheus.series import parse_queries
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.events import Events
from odavg_stream.io.read.source import iter_prefetched

DEFAULT_SINCE = "14d"  # two weekly cycles, within Prometheus's default retention
DEFAULT_STEP = 60_000  # milliseconds
BATCH_SAMPLES = 300_000  # amortizes the overhead for each key, in about 100 MB
# The default of --forget-after is the longer of these, so a daytime-only series keeps its model.
_FORGET_SECONDS, _FORGET_STEPS = 86_400, 24
_MIN_DELAY, _MAX_DELAY = 5, 60  # seconds; they bound the default of --delay, which is one step
_LATE_STEPS = 10  # each poll requests this many steps again, for samples that arrived late
_REPORT_METRICS = 16  # a report has a column for each metric, so more than these shrink a batch
_OUTAGE_TIMEOUT = 300  # seconds after which a run without --follow fails
_VALIDATION_TIMEOUT = 30  # seconds of status 422 at the start, after which a query counts as wrong
_POSITION_KEY = "prometheus"

logger = logging.getLogger(__name__)

type FeedPosition = dict[str, Any]


def _parse_time(option: str, text: str, now: float) -> float:
    """Return the Unix time of a date, or of a duration before `now`."""
    seconds = read_time(text)[0]
    try:
        return now - read_duration(option, text) if math.isnan(seconds) else seconds
    except ValueError:
        raise ValueError(
            f"{option} must be a duration such as 14d, or an ISO 8601 time, not {quote_text(text)}"
        ) from None


class PrometheusFeed:
    """A `Feed` of the series of `queries`. The other parameters are the command's options.

    `has_report` limits batches to what a report can hold. Times inside are in milliseconds.
    docs/reference/prometheus.md describes the fields of the saved position.
    """

    def __init__(
        self,
        client: PrometheusClient,
        queries: Sequence[str],
        since: str = DEFAULT_SINCE,
        until: str | None = None,
        step: str | None = None,
        delay: str | None = None,
        follow: bool = False,
        has_report: bool = False,
        key: Sequence[str] = (),
        peer_by: Sequence[str] = (),
    ) -> None:
        if follow and until:
            raise ValueError("--follow has no end, so it cannot be combined with --until")
        self._client, self._queries = client, parse_queries(queries)
        self._since, self._until, self._follow, self._has_report = since, until, follow, has_report
        self._resolve_time_range()
        self._step_option = max(round(1000 * read_duration("--step", step)), 1) if step else None
        self._delay_option: float | None = None
        if delay:
            self._delay_option = 0.0 if delay in ("0", "0s") else read_duration("--delay", delay)
        self._key_option, self._unchecked_labels = list(dict.fromkeys(key)), set(peer_by) - {"off"}

    def open(
        self, saved: dict[str, Any], forget_after: float | None, stop: Event
    ) -> dict[str, Any]:
        """Validate the address and the queries, and return the position to start from."""
        if "input" in saved:
            raise ValueError("the state was made from a file; use a new one for Prometheus")
        position, texts = saved.get(_POSITION_KEY, {}), [query.text for query in self._queries]
        if not position.get("row") and position.get("asked") != texts:
            position = {}  # a query that matched nothing has been corrected, and needs its history
        key_names = position.get("key", []) if position else self._key_option
        if self._key_option and set(self._key_option) != set(key_names):
            stored = f"with --key {','.join(key_names)}" if key_names else "without --key"
            raise ValueError(f"the state was made {stored}: use the same, or a new state")
        self._joiner = SeriesJoiner(key_names)
        step = self._step = position.get("step") or self._step_option or DEFAULT_STEP
        if self._step_option not in (None, step):
            raise ValueError(
                f"the state was made with --step {step / 1000:g}s: use the same, or a new state"
            )
        self.forget_after = forget_after or max(_FORGET_SECONDS, _FORGET_STEPS * step / 1000)
        default_delay = min(max(step / 1000, _MIN_DELAY), _MAX_DELAY)
        self._delay = default_delay if self._delay_option is None else self._delay_option
        self._samples_per_step = position.get("width", 1)
        timeout = math.inf if self._follow else _OUTAGE_TIMEOUT
        self._stop, self._retry = stop, RetryPolicy(self._client.name, stop, timeout)
        self._fetcher = QueryFetcher(self._client, self._queries, step)
        is_resumed = position.get("url") == self._client.name
        if is_resumed:
            self._fetcher.verified = set(texts).intersection(position["worked"])
        # After a reboot, a server that has worked before may start later than this process.
        if not (is_resumed and self._follow):
            self._validate_queries()
        first = math.ceil(self._resolve_time_range()[0] / step) * step
        history_end = self._get_latest_step() if self._follow else first - step
        initial = {"step": step, "next": first, "row": 0, "history": history_end, "key": key_names}
        return {_POSITION_KEY: position or initial | {"since": first, "latest": {}, "asked": texts}}

    def get_history(self, saved: dict[str, Any]) -> BatchSource | None:
        """Return the steps that are still to be learned without paging."""
        position = saved[_POSITION_KEY]
        if position["next"] > position["history"]:
            return None
        batches = self._iter_batches(position, position["history"], is_live=False)
        return BatchSource(self._client.name, batches, self._stop)

    def get_events(self, saved: dict[str, Any]) -> BatchSource:
        """Return the steps to score."""
        end = math.inf if self._follow else self._get_latest_step()
        batches = self._iter_batches(saved[_POSITION_KEY], end, is_live=self._follow)
        return BatchSource(self._client.name, batches, self._stop)

    def _resolve_time_range(self) -> tuple[float, float]:
        now = self._client.get_server_time()
        since = _parse_time("--since", self._since, now)
        until = _parse_time("--until", self._until, now) if self._until else math.inf
        if since > min(until, now):
            raise ValueError("--since must be in the past, and before --until")
        return 1000 * since, 1000 * until

    def _get_latest_step(self) -> int:
        """Return the latest step that is at least --delay old."""
        latest = 1000 * (self._client.get_server_time() - self._delay)
        return int(min(latest, self._resolve_time_range()[1]) // self._step * self._step)

    def _validate_queries(self) -> None:
        """Fetch the latest step. Raise if the address, the credentials or a query is wrong."""
        while not self._stop.is_set():
            latest = self._get_latest_step()
            try:
                self._fetch_range(latest, latest)
            except AccessError:
                raise
            except PrometheusError as error:
                has_expired = self._retry.outage_seconds > _VALIDATION_TIMEOUT
                if isinstance(error, ExecutionError) and has_expired:
                    raise
                self._retry.handle_failure(error, step_count=1)
            else:
                return self._fetcher.warn_of_empty_queries()

    def _iter_batches(self, position: FeedPosition, end: float, is_live: bool) -> Iterator[Events]:
        """Yield the samples from `position` to `end`. A failure never advances the position."""
        step, start = self._step, position["since"]
        while position["next"] <= end and not self._stop.is_set():
            if (latest := int(min(end, self._get_latest_step()))) < position["next"]:
                due_time = position["next"] / 1000 + self._delay
                self._stop.wait(min(due_time - self._client.get_server_time(), 1.0))
                continue
            max_steps = min(self._retry.max_steps, BATCH_SAMPLES // self._samples_per_step)
            last = min(latest, start + max(max_steps - 1, 0) * step)
            try:
                matrix = self._fetch_range(start, last)
            except PrometheusError as error:
                self._retry.handle_failure(error, step_count=(last - start) // step + 1)
                if is_live and (outage_seconds := self._retry.outage_seconds):
                    # A long outage opens a silence incident, but must not expire the models.
                    until = position["next"] / 1000 + min(outage_seconds, self.forget_after / 2)
                    yield Events(
                        first=position["row"], watermark=until, position={_POSITION_KEY: position}
                    )
                continue
            events, position = self._extract_events(matrix, position, last)
            events.watermark = last / 1000 if last == latest else None
            start = position["since"] if last == latest else last + step
            yield events

    def _fetch_range(self, start: int, end: int) -> list[JoinedSeries]:
        matrix = self._joiner.join_series(self._fetcher.fetch_range(start, end))
        self._retry.record_success()
        if matrix:
            self._check_peer_labels(matrix)
            features = {name for s in matrix for name in s.layout.columns if self._has_report}
            width = max(series.values.shape[1] for series in matrix)
            self._samples_per_step = len(matrix) * max(
                width, math.ceil(len(features) / _REPORT_METRICS)
            )
        return matrix

    def _check_peer_labels(self, matrix: list[JoinedSeries]) -> None:
        """Warn once of the names in --peer-by that no key has. Such a key may appear later."""
        if not self._unchecked_labels:
            return
        names = {name for series in matrix for name in series.layout.labels}
        if unknown := sorted(self._unchecked_labels - names):
            logger.warning(
                f"--peer-by names {join_names(unknown)}, but the first keys' labels are: "
                f"{join_names(sorted(names))}. Keep the label in the query, and add it to --key "
                "if that is given"
            )
        self._unchecked_labels.clear()

    def _extract_events(
        self, matrix: list[JoinedSeries], position: FeedPosition, last: int
    ) -> tuple[Events, FeedPosition]:
        """Return the samples that have not been yielded yet, and the position after `last`."""
        last_seen, unseen = dict(position["latest"]), []
        for key, layout, times, values in matrix:
            index = times.searchsorted(last_seen.get(key, position["since"] - 1), "right")
            if index < len(times):
                unseen.append(JoinedSeries(key, layout, times[index:], values[index:]))
                last_seen[key] = int(times[-1])
        events = self._joiner.build_events(unseen, position["row"], self._step % 1000 == 0)
        since = max(position["since"], last - (_LATE_STEPS - 1) * self._step)
        position = position | {
            "next": max(position["next"], last + self._step),
            "row": position["row"] + len(events),
            "since": since,
            "latest": {key: time for key, time in last_seen.items() if time >= since},
            "width": self._samples_per_step,
            "url": self._client.name,
            "worked": sorted(self._fetcher.verified),
        }
        events.position = {_POSITION_KEY: position}
        return events, position


class BatchSource:
    """An `EventSource` of `batches`. It ends when `stop` is set, even if a request hangs."""

    def __init__(self, name: str, batches: Iterator[Events], stop: Event) -> None:
        self.name, self._batches, self._stop = name, batches, stop

    def __iter__(self) -> Iterator[Events | None]:
        with closing(iter_prefetched(self._batches, 1, wait=False)) as prefetched:
            for batches in prefetched:
                if self._stop.is_set():
                    return
                yield from batches
                yield None

    def get_categorical(self) -> list[str]:
        """Return no features: samples are numbers."""
        return []
