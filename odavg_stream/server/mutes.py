"""Which of a source's mute windows apply now, read from its history."""

from collections.abc import Sequence

import orjson

from odavg_stream.fleet.calendar import Calendar
from odavg_stream.fleet.mute import MuteSchedule, MuteWindow
from odavg_stream.server.history.database import encode_json
from odavg_stream.server.history.incidents import Item
from odavg_stream.server.sources import SourceRunner


def create_schedule(summary: Item) -> MuteSchedule:
    """Return the schedule of the windows in a history's `summary`."""
    windows = [MuteWindow(**window) for window in summary["mute_windows"]]
    return MuteSchedule(Calendar(summary["timezone"], None), (), windows)


def count_active_windows(source: SourceRunner) -> int:
    """Return the number of windows that are in progress."""
    schedule, now = create_schedule(source.history.read_summary()), source.get_time()
    active_ids = {
        span[0]
        for window in schedule.windows.irange_key(now)
        for span in schedule.iter_spans(next(iter(window.keys), None), window.labels, now, now)
    }
    return len(active_ids)


def find_mute_end(source: SourceRunner, keys: Sequence[str]) -> float | None:
    """Return the Unix time until which all of `keys` are muted, or None if any is not muted."""
    schedule, now = create_schedule(source.history.read_summary()), source.get_time()
    query = "SELECT key, labels FROM history_keys WHERE key IN (SELECT value FROM json_each(?))"
    labels = dict(source.history.query_rows(query, encode_json(keys)))
    end = min(schedule.find_end(key, orjson.loads(labels.get(key, "{}")), now, now) for key in keys)
    return end if end > now else None
