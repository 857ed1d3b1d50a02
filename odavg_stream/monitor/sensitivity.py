"""Applies an operator's feedback to a key's state."""

import numpy as np

from odavg_stream.fleet.feedback import Feedback, fit_offset
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.scoring import history
from odavg_stream.scoring.model import compute_alert_severity, compute_logit
from odavg_stream.scoring.series import UNUSED
from odavg_stream.series import profiles
from odavg_stream.stream.snapshot import as_name


def apply_feedback(
    state: KeyState, items: list[Feedback], added: Feedback | None, removed: Feedback | None
) -> None:
    """Update a key's `state`, whose feedback is now `items`, for one `added` or `removed`."""
    record, confirmed = state.series.key, [added] if added else []
    if removed and removed.is_incident:
        state.series.table["deviation"][["is_confirmed", "must_undo"]] = False, False
        for owner in (*state.series.table, record["joint"]):
            history.reveal_blocks(owner["history"], owner["statistics"])
        confirmed = items
    for item in confirmed:
        if item.is_incident:
            _exclude_incident(state, item)
    paged = [(incident.start, incident.end) for incident in state.past_incidents.values()]
    base = compute_logit.py_func(compute_alert_severity(record["threshold"]))  # type: ignore[attr-defined]
    record["logit_offset"] = fit_offset(items, get_episodes(state), paged, base)
    state.is_dirty = True


def get_episodes(state: KeyState) -> np.ndarray:
    """Return the `EPISODE` records that a key has stored."""
    return state.series.key["episodes"][: state.series.key["episode_count"]]


def _exclude_incident(state: KeyState, item: Feedback) -> None:
    """Take a real incident out of what is normal, and keep it out for as long as it lasts."""
    if item.start is None or item.logit is None:
        return
    series_set, key = state.series, state.series.key
    offset, clock = float(key["zone"]["offset"]), key["clock"]
    end = item.end
    if end is None and not item.is_missed:  # it may have closed since the feedback
        incident = state.past_incidents.get(int(item.id.rpartition("#")[2]))
        end = incident.end if incident else item.start
    start, last = item.start + offset, float(clock["time"]) if end is None else end + offset
    history.hide_blocks(key["joint"]["history"], key["joint"]["statistics"], start, last)
    features = list(map(as_name, item.features))
    for series, name in zip(series_set.table, series_set.names, strict=True):
        if series["kind"] == UNUSED or (features and name not in features):
            continue
        deviation, shift = series["deviation"], float(series["forecast"]["time_shift"])
        history.hide_blocks(series["history"], series["statistics"], start + shift, last + shift)
        history.erase_schedule(series["history"], series["statistics"], start + shift, last + shift)
        profiles.erase_span(series["forecast"]["profiles"], start + shift, last + shift)
        deviation["is_confirmed"] |= end is None and deviation["incident"] != 0
        changed_at = clock["time"] - (clock["elapsed"] - deviation["changed_at"])
        is_adapted = deviation["gain"] and start - clock["interval"] <= changed_at <= last
        deviation["must_undo"] |= bool(is_adapted) and not deviation["is_open"]
