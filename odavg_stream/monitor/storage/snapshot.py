"""A key's state as a checkpoint, and back from those of any release."""

from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.monitor import policy
from odavg_stream.monitor.key_state import KeyState, PastIncident
from odavg_stream.monitor.series_set import SeriesSet
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.storage import fields as field_storage
from odavg_stream.monitor.storage.migrations import migrate_key
from odavg_stream.scoring import history, window_detector
from odavg_stream.scoring.series import CATEGORY, EVENT_RATE, NUMBER, SERIES
from odavg_stream.scoring.statistics import EVENT_STATISTICS, SERIES_STATISTICS
from odavg_stream.series.profiles import DEPTHS, SLOT_COUNTS
from odavg_stream.stream.checkpoint import Arrays, pack_checkpoint, unpack_checkpoint
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.snapshot import as_name

VERSION = 3
_KIND = "Monitor key"
_STATISTIC_NAMES = tuple(spec.name for spec in SERIES_STATISTICS)
_LABELS = (
    ("series.statistics", _STATISTIC_NAMES),
    ("series.filters.averages", _STATISTIC_NAMES),
    ("key.joint.statistics", tuple(spec.name for spec in EVENT_STATISTICS)),
)


def to_bytes(state: KeyState) -> bytes:
    """Return the whole state but the settings, as a checkpoint."""
    series = state.series
    fields: dict[str, Any] = {
        "first": state.first_id,
        "names": series.names,
        "labels": series.labels,
    }
    fields["incidents"] = list(state.past_incidents.items())
    arrays = field_storage.dump_fields(_LABELS, key=series.keys, series=series.table)
    arrays["odavg"] = field_storage.compress_bytes(state.adapter.detector.to_bytes())
    return pack_checkpoint(_KIND, fields | {"statistics": _STATISTIC_NAMES}, arrays, VERSION)


def from_bytes(data: bytes, settings: Settings) -> KeyState:
    """Rebuild a state from `to_bytes`. One from an earlier release is migrated, and is dirty."""
    fields, arrays = unpack_checkpoint(data, _KIND)
    try:
        state = (_restore_key if "odavg" in arrays else migrate_key)(fields, arrays, settings)
        state.first_id = checks.validate_integer("first", fields.get("first", 0), 0)
        _validate_series(state.series)
        state.series.apply_settings()
        state.series.link_columns(state.adapter.schema, 0)
    except (LookupError, TypeError) as error:
        raise ValueError(f"corrupt state of a key: {error!r}") from error
    state.refresh_status()
    return state


def _restore_key(fields: dict[str, Any], arrays: Arrays, settings: Settings) -> KeyState:
    detector = ODAVG.from_bytes(field_storage.decompress_bytes(arrays["odavg"]).tobytes())
    state = KeyState(settings, detector)
    series, state.is_dirty = state.series, False
    series.names, series.labels = list(map(as_name, fields["names"])), fields["labels"]
    state.past_incidents = {number: PastIncident(*row) for number, row in fields["incidents"]}
    series.table = np.zeros(len(series.names), SERIES)
    for statistics in series.table["statistics"], series.keys["joint"]["statistics"]:
        history.clear_statistics(statistics)  # for those that the state does not have yet
    field_storage.restore_fields(arrays, _LABELS, key=series.keys, series=series.table)
    if tuple(fields["statistics"]) != _STATISTIC_NAMES:
        indices = {name: index for index, name in enumerate(_STATISTIC_NAMES)}
        new = np.array([*(indices.get(name, -1) for name in fields["statistics"]), *range(-4, 0)])
        reasons = series.key["policy"]["incidents"]["reasons"]["entries"]
        for table in reasons, series.table:
            table["statistic"] = new[table["statistic"]]
    return state


def _validate_series(series: SeriesSet) -> None:
    """Check the numbers that kernels use as indices, since they do not check them."""
    table, key = series.table, series.key
    forecast, detectors = table["forecast"], table["filters"]["detectors"]
    incidents = key["policy"]["incidents"]
    reasons = incidents["reasons"]["entries"]
    ranges = [
        ("event_count", key["event_count"], 0, np.inf),
        ("transition", key["result"]["transition"], -1, policy.MAX_INCIDENTS - 1),
        ("incident kind", incidents["kind"], 0, policy.FORECAST),
        ("outcome", incidents["outcome"], 0, policy.NEW_NORMAL),
        ("reason count", incidents["reasons"]["count"], 0, policy.MAX_REASONS),
        ("reason's series", reasons["series"], 0, max(len(table) - 1, 0)),
        ("reason's statistic", reasons["statistic"], policy.NEAR_LIMIT, len(SERIES_STATISTICS) - 1),
        ("series kind", table["kind"], 0, EVENT_RATE),
        ("episode_count", key["episode_count"], 0, np.inf),
        ("bucket_count", table["limits"]["bucket_count"], 0, table["limits"]["means"].shape[1]),
        ("forecast count", forecast["count"], -1, np.inf),
        ("profile depth", forecast["profiles"]["depths"], 0, DEPTHS.repeat(SLOT_COUNTS)),
        ("entry_count", detectors["entry_count"], 0, window_detector.CAPACITY - 1),
        ("reference_count", detectors["reference_count"], 0, detectors["entry_count"]),
    ]
    for blocks in table["history"], key["joint"]["history"]:
        ranges.append(("block_count", blocks["block_count"], 0, history.BLOCK_COUNT))
        ranges.append(("pending_count", blocks["pending_count"], 0, blocks["block_count"]))
    for name, values, low, high in ranges:
        if ((values < low) | (values > high)).any():
            raise ValueError(f"corrupt state of a key: its {name} is out of range")
    kinds = table["kind"].tolist()
    names = [n for n, kind in zip(series.names, kinds, strict=True) if kind in (NUMBER, CATEGORY)]
    has_labels = isinstance(series.labels, list) and len(series.labels) == len(table)
    if not has_labels or len(set(names)) < len(names):
        raise ValueError("corrupt state of a key: its names and labels do not match its series")
