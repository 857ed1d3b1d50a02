"""Prometheus counts, latency and gauges of a monitor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from odavg_stream import checks, extras
from odavg_stream.monitor.gauges import GAUGES, MAX_KEYS, Samples
from odavg_stream.monitor.records import Incident

# From one event, at some microseconds, to a large chunk of a file.
_LATENCY_BUCKETS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


class Metrics:
    """Counters that a `Monitor` updates. Gauges of its keys are read at each scrape.

    Parameters
    ----------
    max_keys : int
        Maximum number of keys that have gauges. Those with an open incident come first.

    Attributes
    ----------
    registry : prometheus_client.CollectorRegistry
        Holds these metrics alone.
    port : int or None
        The port on which `serve` listens.
    read_gauges : callable
        Set by the last monitor that was given these metrics.
    """

    def __init__(self, max_keys: int = MAX_KEYS) -> None:
        self._client = client = extras.import_extra("prometheus_client", "metrics")
        self.registry = client.CollectorRegistry()
        self._max_keys = checks.validate_integer("max_keys", max_keys, 0)
        self.read_gauges: Callable[[int], Samples] = lambda limit: {}
        self.registry.register(self)
        self.port: int | None = None
        options = {"namespace": "odavg", "registry": self.registry}
        self._events = client.Counter("events", "Events scored.", **options)
        self._alerts = client.Counter("alerts", "Events above their threshold.", **options)
        self._refused = client.Counter("refused_events", "Events that were not scored.", **options)
        self._gaps = client.Counter(
            "input_gaps", "Gaps in which input may have been lost.", **options
        )
        records = client.Counter("incidents", "Incident records.", ["event"], **options)
        self._records = {event: records.labels(event) for event in ("open", "close")}
        self._live_keys = client.Gauge("live_keys", "Keys whose model is in memory.", **options)
        self._latency = client.Histogram(
            "latency_seconds",
            "Time to score one event or one chunk.",
            buckets=_LATENCY_BUCKETS,
            **options,
        )
        self._notifications = client.Counter(
            "notifications", "Messages delivered or given up.", ["url", "result"], **options
        )
        self._retrying = client.Gauge(
            "notifications_retrying", "Messages whose last attempt failed.", ["url"], **options
        )

    def collect(self) -> Iterator[Any]:
        """Yield the families of gauges to `registry`, or none if the monitor is closed."""
        for name, samples in self.read_gauges(self._max_keys).items():
            family = self._client.Metric(f"odavg_{name}", GAUGES[name], "gauge")
            for labels, value in samples:
                family.add_sample(family.name, labels, float(value))
            yield family

    def record_call(
        self,
        event_count: int,
        alert_count: int,
        records: Sequence[Incident],
        live_key_count: int,
        seconds: float,
    ) -> None:
        """Record one call of a monitor: its counts, and its duration in `seconds`."""
        self._events.inc(event_count)
        if alert_count:
            self._alerts.inc(alert_count)
        self.count_incidents(records)
        self._live_keys.set(live_key_count)
        self._latency.observe(seconds)

    def count_incidents(self, records: Sequence[Incident]) -> None:
        """Count incident records."""
        for record in records:
            self._records[record.event].inc()

    def count_refused_events(self, count: int = 1) -> None:
        """Add `count` events that could not be scored."""
        self._refused.inc(count)

    def count_input_gap(self) -> None:
        """Count a gap: input that was deleted or unavailable before it could be read."""
        self._gaps.inc()

    def record_notifications(
        self, url_number: int, delivered_count: int, failed_count: int, retrying_count: int
    ) -> None:
        """Add to the counters of one notification URL, and set its gauge."""
        self._notifications.labels(url_number, "delivered").inc(delivered_count)
        self._notifications.labels(url_number, "failed").inc(failed_count)
        self._retrying.labels(url_number).set(retrying_count)

    @contextmanager
    def serve(self, port: int, host: str = "127.0.0.1") -> Iterator[Self]:
        """Serve scrapes on a background thread during the `with` block. Port 0 is any free one."""
        port = checks.validate_integer("the metrics port", port, 0, 65535)
        try:
            server, thread = self._client.start_http_server(port, host, self.registry)
        except OSError as error:
            raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
        self.port = server.server_port
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()
            thread.join()
