"""The dashboard's pages. Each is rendered whole, and the browser fetches it again to update it."""

import math
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from odavg_stream.columns.roles import SAMPLE_ROWS
from odavg_stream.columns.times import read_duration
from odavg_stream.report.base import create_environment
from odavg_stream.scoring.model import DEFAULT_RATE
from odavg_stream.server import charts, mutes, sensitivity
from odavg_stream.server.history.incidents import Search, list_groups, list_incidents
from odavg_stream.server.history.metrics import format_key
from odavg_stream.server.service import get_group_path
from odavg_stream.server.web import api, filters
from odavg_stream.server.web.api import ServiceParameter
from odavg_stream.server.web.plots import create_charts

_MAX_ROWS = 200  # of any list
_RECENT_GROUPS = 5

router = APIRouter(include_in_schema=False)
_environment = create_environment(jinja2.PackageLoader("odavg_stream.server.web"))
_environment.filters |= {
    function.__name__: function
    for function in (filters.format_duration, filters.format_instant, filters.summarise_reasons)
} | {"format_key": format_key}
_environment.globals |= {
    "build_url": filters.build_url,
    "build_key_url": filters.build_key_url,
    "get_group_path": get_group_path,
    "sample_rows": SAMPLE_ROWS,
    "ranges": charts.RANGES,
    "max_rows": _MAX_ROWS,
}


def compile_templates() -> None:
    """Compile every template now, which takes longer than rendering a page."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def render_page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Return a template as a response."""
    sources = request.app.state.service.sources
    is_simulated = any(source.plan.is_simulated for source in sources.values())
    common = {"path": request.url.path, "source_names": list(sources), "is_simulated": is_simulated}
    return HTMLResponse(_environment.get_template(template).render(common | values), status)


def _read_range(text: str) -> float:
    return charts.check_span(0, read_duration("range", text))[1]


@router.get("/")
def render_overview_page(
    request: Request, service: ServiceParameter, range: str = "", filter: str = ""
) -> HTMLResponse:
    """Show what is wrong now, how widely, and since when."""
    range = range or charts.select_range(service.sources.values())
    sources, seconds = service.sources, _read_range(range)
    return render_page(
        request,
        "overview.html",
        **api.get_status(service),
        times={name: source.get_time() for name, source in sources.items()},
        recent=service.list_page(list_groups, Search(is_open=False, limit=_RECENT_GROUPS))["items"],
        heatmaps={name: charts.create_heatmap(s, seconds, filter) for name, s in sources.items()},
        mute_count=sum(map(mutes.count_active_windows, sources.values())),
        undelivered=api.list_undelivered(service).items,
        range=range,
        filter=filter,
    )


@router.get("/group")
def render_group_page(
    request: Request,
    service: ServiceParameter,
    source: str,
    id: str,
    start: str = "",
    end: str = "",
) -> HTMLResponse:
    """Show a group's summary, the timeline of its incidents, and its metrics."""
    runner = service.get_source(source)
    group = api.get_group(runner, id)
    first, last = charts.get_group_span(runner, group)
    span = charts.check_span(
        api.parse_time("start", start, first), api.parse_time("end", end, last)
    )
    incidents = list_incidents(runner.history, Search(ids=group["incident_ids"][:_MAX_ROWS]))
    values: dict[str, Any] = {
        "group": group,
        "incidents": incidents[::-1],
        "now": runner.get_time(),
        "mute_end": mutes.find_mute_end(runner, list(map(format_key, group["keys"]))),
        "charts": create_charts(charts.get_group_charts(runner, group, span)),
    }
    return render_page(request, "group.html", source=source, span=span, **values)


@router.get("/key")
def render_key_page(
    request: Request,
    service: ServiceParameter,
    source: str,
    key: str,
    range: str = "",
    start: str = "",
    end: str = "",
    feature: str = "",
) -> HTMLResponse:
    """Show a key's metrics and incidents."""
    runner = service.get_source(source)
    range = range or charts.select_range([runner])
    info, seconds = charts.find_key(runner, key), _read_range(range)
    now = runner.get_time()
    last = api.parse_time("end", end, charts.get_view_end(now, info["last_time"], seconds))
    span = charts.check_span(api.parse_time("start", start, last - seconds), last)
    missed = [i for i in service.list_stored("feedback", source) if i["is_missed"]]
    return render_page(
        request,
        "key.html",
        **info,
        source=source,
        key=key,
        now=now,
        mute_end=mutes.find_mute_end(runner, [key]),
        span=span,
        charts=create_charts(charts.get_key_charts(runner, key, span, feature)),
        range=None if start else range,
        feature=feature,
        max_charts=charts.MAX_KEY_CHARTS,
        incidents=list_incidents(runner.history, Search(key=key, limit=_MAX_ROWS)),
        missed=[item for item in missed if format_key(item["key"]) == key],
    )


@router.get("/history")
def render_history_page(
    request: Request, service: ServiceParameter, query: Annotated[api.IncidentQuery, Query()]
) -> HTMLResponse:
    """Show the incidents that match a search."""
    search = query.model_dump(exclude_defaults=True, exclude={"cursor"})
    return render_page(request, "history.html", page=query.find_page(service), search=search)


@router.get("/mute-windows")
def render_mute_windows_page(
    request: Request, service: ServiceParameter, source: str = "", key: str = ""
) -> HTMLResponse:
    """Show the mute windows, and a form to add one."""
    windows = service.list_stored("mute_windows", None)
    times = {name: runner.get_time() for name, runner in service.sources.items()}
    return render_page(request, "mute.html", windows=windows, times=times, source=source, key=key)


@router.get("/sensitivity")
def render_sensitivity_page(
    request: Request,
    service: ServiceParameter,
    source: str = "",
    level: Annotated[float | None, Query(ge=-8, le=-2)] = None,
) -> HTMLResponse:
    """Show which past pages would come and go at a false-alarm rate of 10 ** `level`."""
    runner = service.select_sources(source)[0]
    summary = runner.history.read_summary()
    rate = (summary["false_alarm_rate"] or DEFAULT_RATE) if level is None else 10**level
    return render_page(
        request,
        "sensitivity.html",
        source=runner.name,
        level=math.log10(rate),
        preview=sensitivity.preview_rate(runner, rate, service.config.retention),
        now=runner.get_time(),
        is_warm=summary["is_warm"],
        retention=service.config.retention,
        fixed_setting=sensitivity.find_fixed_setting(runner),
    )
