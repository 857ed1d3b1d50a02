"""The open groups and the sources, from a running server or a state file. It needs no extra."""

import math
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError

import orjson

from odavg_stream.fleet.groups import GroupTracker
from odavg_stream.fleet.labels import KeyRegistry
from odavg_stream.fleet.summary import summarize_group
from odavg_stream.formatting import format_count
from odavg_stream.jobs.backup import SERVER_APPLICATION_ID, lock_state
from odavg_stream.monitor.reasons import format_reason, from_dict
from odavg_stream.report.formatting import format_text, format_time
from odavg_stream.server.catalog import get_source_state
from odavg_stream.server.history.database import HistoryDatabase
from odavg_stream.server.history.incidents import Item
from odavg_stream.stream.checkpoint import unpack_checkpoint

_TIMEOUT = 30.0  # seconds
_MAX_SYMPTOMS = 3


def sort_worst_first(groups: Iterable[Item]) -> list[Item]:
    """Return group summaries in the order of `Monitor.list_groups`."""
    return sorted(groups, key=lambda group: -group["open_count"] * math.log1p(group["peak"]))


def fetch_status(url: str, token: str | None) -> Item:
    """Return the `groups` and `sources` of the server at `url`."""
    if not url.startswith(("http://", "https://")):
        raise ValueError("--url must start with http:// or https://")
    request = urllib.request.Request(f"{url.rstrip('/')}/api/v1/status")
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            return orjson.loads(response.read())
    except HTTPError as error:
        hint = "; set ODAVG_TOKEN to its token" if error.code == 401 else ""
        raise OSError(f"the server returned status {error.code}{hint}") from None
    except URLError as error:
        raise OSError(f"cannot reach the server ({error.reason}); see --url and --state") from None


def read_status(state: Path) -> Item:
    """Return the same from the last commit of a server's or a monitor's `state`."""
    state.stat()
    with lock_state(state, "DEFERRED", _TIMEOUT) as connection:
        sources = [(state.name, "state", state)]
        if connection.execute("PRAGMA application_id").fetchone() == (SERVER_APPLICATION_ID,):
            rows = connection.execute("SELECT name, type FROM sources")
            sources = [(name, type, get_source_state(state, name)) for name, type in rows]
    statuses, groups = [], []
    for name, type, path in sources:
        header = _read_header(path)
        fleet = header.get("fleet", {"labels": [], "groups": []})
        registry = KeyRegistry(fleet["labels"])
        (tracker := GroupTracker(registry)).restore_state(fleet["groups"])
        groups += [
            summarize_group(g, registry).to_dict() | {"source": name} for g in tracker.groups
        ]
        counts = {"event_count": header.get("rows", 0), "key_count": len(registry.labels)}
        identity = {"name": name, "type": type, "state": "stored", "error": None}
        statuses.append(identity | HistoryDatabase(path).read_status() | counts)
    return {"groups": sort_worst_first(groups), "sources": statuses}


def _read_header(path: Path) -> dict[str, Any]:
    if not (path.exists() and path.stat().st_size):  # its source has never started
        return {}
    with lock_state(path, "DEFERRED", _TIMEOUT) as connection:
        (checkpoint,) = connection.execute("SELECT checkpoint FROM monitor").fetchone()
    return unpack_checkpoint(checkpoint, "Monitor")[0]


def format_status(status: Item) -> str:
    """Return a status as text for a terminal."""
    lines = [format_count(len(status["groups"]), "open group")]
    for group in status["groups"]:
        labels = "".join(f" {name}={value}" for name, value in group["labels"].items())
        since = "" if group["time"] is None else f" since {format_time(group['time'])}"
        lines.append(f"  {group['source']}: {group['scope']}{labels}{since} ({group['id']})")
        symptoms = group["symptoms"][:_MAX_SYMPTOMS]
        lines += [f"    {format_reason(from_dict(symptom['reason']))}" for symptom in symptoms]
    lines.append(format_count(len(status["sources"]), "source"))
    for source in status["sources"]:
        facts = [format_count(source[f"{noun}_count"], noun) for noun in ("key", "event")]
        if source["last_time"] is not None:
            facts.append(f"last event {format_time(source['last_time'])}")
        lines.append(
            f"  {source['name']} ({source['type']}): {source['state']}, {', '.join(facts)}"
        )
        lines += [f"    {source['error']}"] if source["error"] else []
    return "\n".join(format_text(line, 1000) for line in lines)
