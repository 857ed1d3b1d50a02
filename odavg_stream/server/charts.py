"""The data of the dashboard's charts: the heatmap, a key's metrics and a group's."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import orjson

from odavg_stream.formatting import select_main_reasons
from odavg_stream.monitor.reasons import from_dict
from odavg_stream.report.axes import create_time_axis
from odavg_stream.report.heatmap import Heatmap, IncidentCells, build_heatmap
from odavg_stream.series.constants import DAY, HOUR
from odavg_stream.server.history.incidents import Item, Search, list_incidents
from odavg_stream.server.history.metrics import format_key
from odavg_stream.server.history.points import read_points
from odavg_stream.server.history.scores import BUCKET_SECONDS, iter_scores, list_bucket_times
from odavg_stream.server.mutes import create_schedule
from odavg_stream.server.service import NotFoundError
from odavg_stream.server.sources import SourceRunner

RANGES = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "14d": 14 * DAY}
MAX_SPAN = 400 * DAY
_MAX_TIME = 365_000 * DAY
MAX_KEY_CHARTS = 24
_MAX_COLUMNS = 144
_MIN_BUCKETS = 100  # that a default range shows, if there are so many: over 6 h without a gap
_KEY_BUCKETS, _GROUP_BUCKETS = 600, 200
_MAX_GROUP_CHARTS, _MAX_GROUP_KEYS, _MAX_PEERS = 3, 10, 12
_MAX_SPANS = 500

type Span = tuple[float, float]


def check_span(start: float, end: float) -> Span:
    """Return a span of Unix times, or raise `ValueError`."""
    if not 0 < end - start <= MAX_SPAN:
        raise ValueError(f"end must be after start, by at most {MAX_SPAN / DAY:g} days")
    if not abs(start) < _MAX_TIME:
        raise ValueError("start must be within 1,000 years of 1970")
    return start, end


def select_range(sources: Iterable[SourceRunner]) -> str:
    """Return the default range: 24h, but less for a new source, and more for a sparse one."""
    latest = [list_bucket_times(source.history, _MIN_BUCKETS) for source in sources]
    seconds = max((times[0] - times[-1] for times in latest if times), default=0)
    return next((name for name, length in RANGES.items() if seconds < length), "14d")


def get_view_end(now: float, last_time: float, seconds: float) -> float:
    """Return the end of a view of `seconds`: `now`, unless that would show few events."""
    return now if 0 <= now - last_time < seconds / 2 else last_time


def create_heatmap(source: SourceRunner, seconds: float, key_filter: str = "") -> Heatmap | None:
    """Return the heatmap of the source's last `seconds`, for keys that contain `key_filter`."""
    summary = source.history.read_summary()
    if summary["last_time"] is None:
        return None
    step = BUCKET_SECONDS * math.ceil(seconds / BUCKET_SECONDS / _MAX_COLUMNS)
    end = (get_view_end(source.get_time(), summary["last_time"], seconds) // step + 1) * step
    column_count = math.ceil(seconds / step)
    start = end - column_count * step
    query = (
        "SELECT id, key FROM history_keys WHERE instr(lower(key || labels), lower(?)) ORDER BY id"
    )
    keys = dict(source.history.query_rows(query, key_filter))
    ids = np.array([*keys, 1 << 32])
    scores = np.full((len(keys), column_count), -np.inf, np.float32)
    for times, key_ids, values in iter_scores(source.history, start, end - 1):
        rows = ids.searchsorted(key_ids)
        cells, is_known = rows * column_count + (times - int(start)) // step, ids[rows] == key_ids
        np.maximum.at(scores.reshape(-1), cells[is_known], values[is_known])
    query = """SELECT key, start, coalesce(end, ?), end IS NULL, kind FROM history_incidents
        WHERE end IS NULL OR end >= ?"""
    incidents = [
        IncidentCells(key, (first - start) // step, (last - start) // step, *fields)
        for key, first, last, *fields in source.history.query_rows(query, end, start)
    ]
    names, axis = list(keys.values()), create_time_axis(start, end)
    return build_heatmap(names, scores, summary["threshold"], incidents, axis)


def find_key(source: SourceRunner, key: str) -> Item:
    """Return a key's `labels`, `last_time` and `series` ids by feature."""
    query = "SELECT id, labels, last_time FROM history_keys WHERE key = ? AND last_time NOT NULL"
    for key_id, labels, last_time in source.history.query_rows(query, key):
        query = "SELECT feature, id FROM history_series WHERE key_id = ? ORDER BY id"
        series = dict(source.history.query_rows(query, key_id))
        return {"labels": orjson.loads(labels), "last_time": last_time, "series": series}
    raise NotFoundError(f"source {source.name} has no history of the key {key!r}")


def _read_line(source: SourceRunner, series_id: int, span: Span, bucket_count: int) -> Item:
    times, values = read_points(source.history, series_id, span, bucket_count)
    columns = map(np.ascontiguousarray, values.T)
    return {"times": times} | dict(zip(("values", "expected", "distance"), columns, strict=True))


def _list_spans(incidents: Sequence[Item], end: float) -> list[Item]:
    return [
        {"kind": "incident", "start": item["start"], "end": item["end"] or max(end, item["start"])}
        for item in incidents
    ]


def get_key_charts(source: SourceRunner, key: str, span: Span, feature_filter: str = "") -> Item:
    """Return each metric of `key` with its expected range, its incidents and its mute windows."""
    info = find_key(source, key)
    incidents = list_incidents(source.history, Search(*span, key=key, limit=_MAX_SPANS))
    summary = source.history.read_summary()
    muted = islice(create_schedule(summary).iter_spans(key, info["labels"], *span), _MAX_SPANS)
    spans = [{"kind": "mute", "start": float(a), "end": float(b)} for _, a, b in muted]
    spans += [
        {"kind": "missed", "start": item["start"], "end": item["end"]}
        for item in summary["feedback"]
        if item["is_missed"] and format_key(item["key"]) == key
    ]
    by_feature: dict[str | None, list[Item]] = {}  # None for a silence, which concerns them all
    for item in incidents:
        reasons = select_main_reasons(list(map(from_dict, item["reasons"])))
        for name in [None] if item["kind"] == "silence" else [str(r.feature) for r in reasons]:
            by_feature.setdefault(name, []).append(item)
    features = [name for name in info["series"] if feature_filter.lower() in name.lower()]
    features.sort(key=lambda name: name not in by_feature)
    charts = [
        {
            "feature": name,
            "lines": [_read_line(source, info["series"][name], span, _KEY_BUCKETS) | {"key": key}],
            "spans": spans
            + _list_spans(by_feature.get(name, []) + by_feature.get(None, []), span[1]),
        }
        for name in features[:MAX_KEY_CHARTS]
    ]
    return {"start": span[0], "end": span[1], "charts": charts}


def get_group_span(source: SourceRunner, group: Item) -> Span:
    """Return the time of a group, with a margin on each side."""
    start, now = group["start"], max(source.get_time(), group["start"])
    end = now if group["end"] is None else max(group["end"], start)
    margin = max(2 * HOUR, end - start)
    last = max(min(end + margin / 2, now), end)
    return max(start - margin, last - MAX_SPAN), last


def _list_peers(source: SourceRunner, keys: Sequence[str]) -> list[str]:
    """Return the monitor's peers of `keys`: none while the source is failing."""
    with suppress(ValueError):
        if monitor := source.recorder.monitor:
            return [*{format_key(peer): None for key in keys for peer in monitor.list_peers(key)}]
    return []


def get_group_charts(source: SourceRunner, group: Item, span: Span) -> Item:
    """Return the group's worst metrics, for some of its keys and some of their other peers."""
    all_keys = dict.fromkeys(map(format_key, group["keys"]))
    keys = list(all_keys)[:_MAX_GROUP_KEYS]
    peers = [key for key in _list_peers(source, keys) if key not in all_keys][:_MAX_PEERS]
    lines: dict[str, list[tuple[str, int]]] = {}
    for key in [*peers, *keys]:
        with suppress(NotFoundError):
            for name, series_id in find_key(source, key)["series"].items():
                lines.setdefault(name, []).append((key, series_id))
    # A silence, a category or an event rate has no series, so any metric shows it.
    features = [str(s["feature"]) for s in group["symptoms"] if str(s["feature"]) in lines]
    charts = [
        {
            "feature": name,
            "lines": [
                _read_line(source, series_id, span, _GROUP_BUCKETS)
                | {"key": key, "is_peer": key not in all_keys}
                for key, series_id in lines[name]
            ],
            "spans": _list_spans([group], span[1]),
        }
        for name in (features or list(lines))[:_MAX_GROUP_CHARTS]
    ]
    return {"start": span[0], "end": span[1], "charts": charts}
