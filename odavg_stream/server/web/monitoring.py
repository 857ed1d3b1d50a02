"""/healthz and /metrics."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from odavg_stream.server.service import Service
from odavg_stream.server.web.api import ServiceParameter

router = APIRouter()


class _SourceCollector:
    """Joins the metrics of all sources, each with the label `source`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        up, lag, queued = (
            GaugeMetricFamily(f"odavg_source_{name}", text, labels=["source"])
            for name, text in (
                ("up", "Whether the source is not failing."),
                ("lag_seconds", "The age of its last event."),
                ("queued_events", "Posted events that are not yet scored."),
            )
        )
        for name, source in self._service.sources.items():
            status = source.get_status()
            up.add_metric([name], status["state"] != "failing")
            queued.add_metric([name], status["queued_count"])
            if status["lag_seconds"] is not None:
                lag.add_metric([name], status["lag_seconds"])
            for family in source.metrics.registry.collect():
                joined = Metric(family.name, family.documentation, family.type)
                joined = families.setdefault(family.name, joined)
                for sample in family.samples:
                    labels = {
                        "exported_source" if n == "source" else n: v
                        for n, v in sample.labels.items()
                    }
                    joined.samples.append(sample._replace(labels=labels | {"source": name}))
        yield from (up, lag, queued, *families.values())


@router.get("/healthz")
async def get_health(service: ServiceParameter) -> Response:
    """Return 200 once every source has been started, also if one is failing, and 503 before."""
    is_ready = all(source.is_started for source in service.sources.values())
    return JSONResponse({"status": "ok" if is_ready else "starting"}, 200 if is_ready else 503)


@router.get("/metrics")
def get_metrics(service: ServiceParameter) -> Response:
    """Return the Prometheus metrics of all sources."""
    return Response(generate_latest(_SourceCollector(service)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
