"""Queries of a source's incidents and groups."""

import math
from dataclasses import dataclass, field
from typing import Any

import orjson

from odavg_stream.server.history.database import HistoryDatabase, encode_json

type Item = dict[str, Any]

_HAS_FEATURE = """EXISTS (SELECT 1 FROM json_each(record, '$.reasons') AS reason
    WHERE instr(lower(reason.value ->> 'feature'), lower(?)))"""
_HAS_LABEL = (
    "EXISTS (SELECT 1 FROM json_each(record, '$.labels') AS l WHERE l.key = ? AND value = ?)"
)


@dataclass(frozen=True)
class Search:
    """What to list. An item matches `since` and `until` if it overlaps that span."""

    since: float = -math.inf
    until: float = math.inf
    is_open: bool | None = None
    before: tuple[float, str] | None = None  # the start and the id that items must sort below
    limit: int = -1
    # These apply to incidents only.
    ids: list[str] | None = None
    key: str | None = None
    kind: str | None = None
    feature: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


def _select_rows(
    database: HistoryDatabase, query: str, search: Search, conditions: list[tuple[Any, ...]]
) -> list[Any]:
    """Run `query` newest first. Each condition is SQL, followed by its parameters."""
    conditions = [
        *conditions,
        ("start <= ? AND (end IS NULL OR end >= ?)", search.until, search.since),
    ]
    if search.is_open is not None:
        conditions.append(("end IS NULL" if search.is_open else "end IS NOT NULL",))
    if search.before:
        conditions.append(("(start, id) < (?, ?)", *search.before))
    where = " AND ".join(condition[0] for condition in conditions)
    values = [value for condition in conditions for value in condition[1:]]
    query = f"{query} WHERE {where} ORDER BY start DESC, id DESC LIMIT ?"
    return database.query_rows(query, *values, search.limit)


def list_incidents(database: HistoryDatabase, search: Search) -> list[Item]:
    """Return each matching incident's latest record, with its `start`, `end` and feedback."""
    optional = {
        "id IN (SELECT value FROM json_each(?))": search.ids and encode_json(search.ids),
        "key = ?": search.key,
        "kind = ?": search.kind,
        _HAS_FEATURE: search.feature,
    }
    conditions: list[tuple[Any, ...]] = [c for c in optional.items() if c[1] is not None]
    conditions += [(_HAS_LABEL, *label) for label in search.labels.items()]
    query = "SELECT id, start, end, record FROM history_incidents"
    feedback = {item["id"]: item["is_incident"] for item in database.read_summary()["feedback"]}
    return [
        orjson.loads(record) | {"start": start, "end": end, "is_incident": feedback.get(id)}
        for id, start, end, record in _select_rows(database, query, search, conditions)
    ]


def list_groups(
    database: HistoryDatabase, search: Search, group_id: str | None = None
) -> list[Item]:
    """Return each matching group's summary, with its `start`, `end` and `acknowledged` times."""
    conditions = [("merged_into IS NULL",), *([] if group_id is None else [("id = ?", group_id)])]
    query = "SELECT start, end, acknowledged, summary FROM history_groups"
    return [
        orjson.loads(summary) | {"start": start, "end": end, "acknowledged": acknowledged}
        for start, end, acknowledged, summary in _select_rows(database, query, search, conditions)
    ]


def find_group(database: HistoryDatabase, group_id: str) -> Item | None:
    """Return a group, or the one that it has been merged into."""
    query = "SELECT merged_into FROM history_groups WHERE id = ? AND merged_into IS NOT NULL"
    while rows := database.query_rows(query, group_id):
        group_id = rows[0][0]
    return next(iter(list_groups(database, Search(), group_id)), None)
