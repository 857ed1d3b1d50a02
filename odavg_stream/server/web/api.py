"""The JSON API under /api/v1."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from odavg_stream.columns.times import read_duration, read_time
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.records import Kind
from odavg_stream.server import charts, sensitivity
from odavg_stream.server.history import incidents
from odavg_stream.server.history.incidents import Item, Search
from odavg_stream.server.inbox import encode_events
from odavg_stream.server.service import NotFoundError, Service
from odavg_stream.server.sources import SourceRunner

router = APIRouter(prefix="/api/v1")
_MAX_PAGE_SIZE = 1000
_EVENTS_SCHEMA = {"schema": {"type": "array", "items": {"type": "object"}}}

type Time = float | str


async def _get_service(request: Request) -> Service:
    return request.app.state.service


ServiceParameter = Annotated[Service, Depends(_get_service)]
Rate = Annotated[float, Field(ge=sensitivity.MIN_RATE, le=sensitivity.MAX_RATE)]


def parse_time(name: str, value: Time | None, default: float = math.nan) -> float:
    """Return the Unix time of the parameter `name`. A time without a zone is UTC."""
    seconds = default if value in (None, "") else read_time(value)[0]
    if math.isnan(seconds):
        raise ValueError(f"{name} must be ISO 8601 text or Unix time, not {value!r}")
    return seconds


class ItemPage(BaseModel):
    """Items, newest first. Pass `next_cursor` as `cursor` for more, unless it is null."""

    items: list[Item]
    next_cursor: str | None = None


class GroupQuery(BaseModel):
    """Which groups to list."""

    source: str | None = None
    status: Literal["open", "closed", ""] = ""
    since: str | None = None
    until: str | None = None
    limit: int = Field(100, ge=1, le=_MAX_PAGE_SIZE)
    cursor: str | None = None

    def to_search(self, **filters: Any) -> Search:
        """Return the search, with further `filters`."""
        since = parse_time("since", self.since, -math.inf)
        until = parse_time("until", self.until, math.inf)
        is_open = self.status == "open" if self.status else None
        return Search(since, until, is_open, limit=self.limit, **filters)


class IncidentQuery(GroupQuery):
    """Which incidents to list."""

    key: str | None = None
    kind: Literal[Kind, ""] = ""
    feature: str | None = Field(None, description="Part of the name of a reason's feature.")
    label: list[str] = Field([], description="NAME=VALUE. Repeat it for more.")

    def find_page(self, service: Service) -> Item:
        """Return the page of matching incidents."""
        pairs = [label.partition("=") for label in self.label if label]
        if not all(has_value for _, has_value, _ in pairs):
            raise ValueError(f"label must be NAME=VALUE, not {self.label!r}")
        labels = {name.strip(): value.strip() for name, _, value in pairs}
        filters = {name: getattr(self, name) or None for name in ("key", "kind", "feature")}
        search = self.to_search(labels=labels, **filters)
        return service.list_page(incidents.list_incidents, search, self.source, self.cursor)


class _SourceRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    source: str


class FeedbackRequest(_SourceRequest):
    """Feedback on one incident, or on each of a group."""

    incident_id: str | None = None
    group_id: str | None = None
    is_incident: StrictBool


class MissedIncidentRequest(_SourceRequest):
    """A time in which a key had an incident that did not page."""

    key: str
    start: Time
    end: Time


class AcknowledgementRequest(_SourceRequest):
    """That somebody is working on a group, or no longer is."""

    group_id: str
    is_acknowledged: StrictBool = True


class MuteRequest(_SourceRequest):
    """A mute window, with an `end` or a `duration`. Without `keys` or `labels` it mutes all."""

    start: Time | None = None
    end: Time | None = None
    duration: str | None = None
    keys: list[str] | None = None
    labels: dict[str, str] | None = None
    every: float | str | None = None


class SensitivityRequest(_SourceRequest):
    """A source's new false-alarm rate."""

    false_alarm_rate: Rate


def get_group(source: SourceRunner, group_id: str) -> Item:
    """Return a group, or raise `NotFoundError`."""
    if (group := incidents.find_group(source.history, group_id)) is None:
        raise NotFoundError(f"source {source.name} has no group {group_id!r}")
    return group | {"source": source.name}


def _encode_arrays(content: Item) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")


@router.post(
    "/sources/{name}/events",
    openapi_extra={"requestBody": {"content": {"application/json": _EVENTS_SCHEMA}}},
)
async def post_events(
    service: ServiceParameter,
    name: str,
    request: Request,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Item:
    """Store events for a source of type `http`. The response comes once they are durable."""
    if (inbox := service.get_source(name).inbox) is None:
        raise ValueError(f"source {name} does not take posted events: its type is not http")
    lines = await run_in_threadpool(encode_events, await request.body())
    is_new = not lines or await run_in_threadpool(inbox.post_lines, lines, idempotency_key)
    return {"accepted": lines.count(b"\n"), "is_duplicate": not is_new}


@router.get("/status")
def get_status(service: ServiceParameter) -> Item:
    """Return the open groups, worst first, and each source's health."""
    sources = [source.get_status() for source in service.sources.values()]
    return {"groups": service.list_open_groups(), "sources": sources}


@router.get("/undelivered-messages")
def list_undelivered(service: ServiceParameter) -> ItemPage:
    """List the notifications that are being retried, and the latest that were abandoned."""
    return ItemPage(items=[m for s in service.sources.values() for m in s.list_undelivered()])


@router.get("/incidents")
def list_incidents(service: ServiceParameter, query: Annotated[IncidentQuery, Query()]) -> ItemPage:
    """List incidents, each as its latest record."""
    return ItemPage(**query.find_page(service))


@router.get("/groups")
def list_groups(service: ServiceParameter, query: Annotated[GroupQuery, Query()]) -> ItemPage:
    """List incident groups."""
    page = service.list_page(incidents.list_groups, query.to_search(), query.source, query.cursor)
    return ItemPage(**page)


@router.post("/acknowledgements")
def acknowledge_group(service: ServiceParameter, body: AcknowledgementRequest) -> Item:
    """Mark a group as acknowledged, or remove the mark. Return the group."""
    source = service.get_source(body.source)
    group_id = get_group(source, body.group_id)["id"]
    source.run_operation(lambda _: source.recorder.set_acknowledged(group_id, body.is_acknowledged))
    return get_group(source, group_id)


@router.get("/feedback")
def list_feedback(service: ServiceParameter, source: str | None = None) -> ItemPage:
    """List feedback and missed incidents."""
    return ItemPage(items=service.list_stored("feedback", source))


@router.post("/feedback")
def add_feedback(service: ServiceParameter, body: FeedbackRequest) -> Item:
    """Say whether an incident was real. Return the ids of the incidents that it applies to."""
    source = service.get_source(body.source)
    if (body.incident_id is None) == (body.group_id is None):
        raise ValueError("give either incident_id or group_id")
    ids = [str(body.incident_id)]
    if body.group_id is not None:
        ids = get_group(source, body.group_id)["incident_ids"]

    def add_to_each(monitor: Monitor) -> list[str]:
        added = []
        for incident_id in ids:
            with suppress(ValueError):  # its key has been forgotten
                added.append(monitor.add_feedback(incident_id, body.is_incident).id)
        return added

    if not (added_ids := source.run_operation(add_to_each)):
        raise NotFoundError(f"no known key of {source.name} has had the incident {ids[0]!r}")
    return {"source": source.name, "incident_ids": added_ids, "is_incident": body.is_incident}


@router.delete("/feedback", status_code=204)
def remove_feedback(service: ServiceParameter, source: str, id: str) -> None:
    """Withdraw feedback, or the report of a missed incident."""
    service.get_source(source).run_operation(lambda monitor: monitor.remove_feedback(id))


@router.post("/missed-incidents")
def add_missed_incident(service: ServiceParameter, body: MissedIncidentRequest) -> Item:
    """Report an incident that did not page."""
    source = service.get_source(body.source)
    shift = source.history.read_summary()["time_shift"]
    span = parse_time("start", body.start) - shift, parse_time("end", body.end) - shift
    item = source.run_operation(lambda m: m.add_missed_incident(body.key or None, *span))
    return item._asdict() | {"source": source.name}


@router.get("/mute-windows")
def list_mute_windows(service: ServiceParameter, source: str | None = None) -> ItemPage:
    """List mute windows."""
    return ItemPage(items=service.list_stored("mute_windows", source))


@router.post("/mute-windows")
def add_mute_window(service: ServiceParameter, body: MuteRequest) -> Item:
    """Add a mute window, and return it with its id."""
    source = service.get_source(body.source)
    start, end = math.floor(source.get_time()) if body.start is None else body.start, body.end
    if (end is None) == (body.duration is None):
        raise ValueError("give either end or duration")
    if end is None:
        start = parse_time("start", start)
        end = start + read_duration("duration", body.duration)
    fields = start, end, body.keys, body.labels, body.every
    window = source.run_operation(lambda monitor: monitor.add_mute_window(*fields))
    return window._asdict() | {"source": source.name}


@router.delete("/mute-windows/{id}", status_code=204)
def remove_mute_window(service: ServiceParameter, id: str, source: str | None = None) -> None:
    """Remove a mute window. Equal windows of several sources have one id: `source` selects one."""
    owners = [w["source"] for w in service.list_stored("mute_windows", source) if w["id"] == id]
    if not owners:
        raise NotFoundError(f"no mute window has the id {id!r}")
    if len(owners) > 1:
        raise ValueError(f"add ?source=NAME: {' and '.join(owners)} have a window with this id")
    service.get_source(owners[0]).run_operation(lambda monitor: monitor.remove_mute_window(id))


@router.get("/sensitivity")
def preview_sensitivity(service: ServiceParameter, source: str, false_alarm_rate: Rate) -> Item:
    """Estimate which past pages another false-alarm rate would have added or removed."""
    runner = service.get_source(source)
    return sensitivity.preview_rate(runner, false_alarm_rate, service.config.retention)


@router.post("/sensitivity")
def apply_sensitivity(service: ServiceParameter, body: SensitivityRequest) -> SensitivityRequest:
    """Set a source's false-alarm rate."""
    sensitivity.apply_rate(service.get_source(body.source), body.false_alarm_rate)
    return body


@router.get("/charts/key")
def get_key_charts(
    service: ServiceParameter, source: str, key: str, start: str, end: str, feature: str = ""
) -> Response:
    """Return a key's metrics, downsampled to the extremes of each bucket."""
    span = charts.check_span(parse_time("start", start), parse_time("end", end))
    return _encode_arrays(charts.get_key_charts(service.get_source(source), key, span, feature))


@router.get("/charts/group")
def get_group_charts(
    service: ServiceParameter, source: str, id: str, start: str, end: str
) -> Response:
    """Return a group's worst metrics, for its keys and their peers."""
    runner = service.get_source(source)
    span = charts.check_span(parse_time("start", start), parse_time("end", end))
    return _encode_arrays(charts.get_group_charts(runner, get_group(runner, id), span))
