"""Estimates which past pages another false-alarm rate would have added or removed."""

from collections import defaultdict

import numpy as np

from odavg_stream.monitor import Monitor
from odavg_stream.scoring.model import compute_threshold
from odavg_stream.server.catalog import ConflictError
from odavg_stream.server.history.incidents import Item, Search, list_groups, list_incidents
from odavg_stream.server.history.metrics import format_key
from odavg_stream.server.history.scores import BUCKET_SECONDS, iter_scores
from odavg_stream.server.sources import SourceRunner

MIN_RATE, MAX_RATE = 1e-8, 1e-2
_MAX_LISTED = 50
_GAP_SECONDS = 3 * BUCKET_SECONDS  # like the quiet events that close an incident


def find_fixed_setting(source: SourceRunner) -> str | None:
    """Return the key by which the configuration file sets the source's sensitivity, if any."""
    settings = source.plan.job.monitor or {}
    return next((name for name in ("false_alarm_rate", "threshold") if name in settings), None)


def apply_rate(source: SourceRunner, false_alarm_rate: float) -> None:
    """Set the source's false-alarm rate, durably."""
    if name := find_fixed_setting(source):
        raise ConflictError(
            f"the configuration file sets {name} for {source.name}: change it there"
        )
    if source.history.read_summary()["last_time"] is None:
        raise ConflictError(f"source {source.name} has scored no event yet")

    def update_rate(monitor: Monitor) -> None:
        monitor.update_settings(false_alarm_rate=false_alarm_rate)

    source.run_operation(update_rate)


def _find_episodes(source: SourceRunner, span: tuple[float, float], threshold: float) -> list[Item]:
    """Return each run of a key's scores above `threshold`, in the order of their starts."""
    keys = dict(source.history.query_rows("SELECT id, key FROM history_keys"))
    episodes: list[Item] = []
    latest: dict[int, Item] = {}
    for times, key_ids, scores in iter_scores(source.history, *span):
        columns = (column[scores > threshold].tolist() for column in (times, key_ids, scores))
        for time, key_id, score in zip(*columns, strict=True):
            episode = latest.get(key_id)
            if episode is None or time - episode["end"] >= _GAP_SECONDS:
                episode = latest[key_id] = {"key": keys.get(key_id, ""), "start": time, "peak": 0.0}
                episodes.append(episode)
            episode |= {"end": time + BUCKET_SECONDS, "peak": max(episode["peak"], score)}
    return episodes


def _is_overlapping(episode: Item, incident: Item) -> bool:
    is_before_end = incident["end"] is None or episode["start"] <= incident["end"]
    return is_before_end and incident["start"] <= episode["end"]


def preview_rate(source: SourceRunner, false_alarm_rate: float, seconds: float) -> Item:
    """Compare the groups of the last `seconds` with the stored scores at another rate."""
    summary, threshold = source.history.read_summary(), compute_threshold(false_alarm_rate)
    end = summary["last_time"] or 0.0
    search, current = Search(since=end - seconds), summary["threshold"] or threshold
    groups, incidents = list_groups(source.history, search), list_incidents(source.history, search)
    by_key = defaultdict(list)
    for incident in incidents:
        by_key[format_key(incident["key"])].append(incident)
    # An incident's own peak is out of date while it is open, so the scores count too.
    kept_ids = {i["id"] for i in incidents if i["kind"] != "deviation" or i["peak"] > threshold}
    added: list[Item] = []
    last_start = -np.inf
    for episode in _find_episodes(source, (end - seconds, end), threshold):
        ids = [i["id"] for i in by_key[episode["key"]] if _is_overlapping(episode, i)]
        kept_ids.update(ids)
        if ids or threshold >= current:
            continue
        if episode["start"] - last_start > BUCKET_SECONDS:  # else they would form one group
            added.append({"start": episode["start"], "keys": [], "peak": 0.0})
        last_start = episode["start"]
        added[-1]["keys"].append(episode["key"])
        added[-1]["peak"] = max(added[-1]["peak"], episode["peak"])
    removed = [g for g in groups if threshold > current and kept_ids.isdisjoint(g["incident_ids"])]
    return {
        "false_alarm_rate": false_alarm_rate,
        "threshold": threshold,
        "current_false_alarm_rate": summary["false_alarm_rate"],
        "current_threshold": current,
        "group_count": len(groups),
        "added_count": len(added),
        "removed_count": len(removed),
        "added": added[::-1][:_MAX_LISTED],
        "removed": removed[:_MAX_LISTED],
    }
