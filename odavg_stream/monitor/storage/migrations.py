"""Every migration from the stored formats of earlier releases. Each runs once, at load.

Version 1 stored a key as a detector and one incident. Version 2 added series as raw records, whose
offsets are listed here. Nothing here scores an event: what was learned is copied into today's
fields, and statistics that those versions lacked start with an empty history.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from odavg_stream.monitor import policy
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.series_set import SeriesSet
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.storage.fields import decompress_bytes
from odavg_stream.scoring import history
from odavg_stream.scoring import statistics as stats
from odavg_stream.scoring.series import NUMBER, SERIES
from odavg_stream.series import profiles
from odavg_stream.series.constants import DAY, MINUTE, QUANTILES, WARM_UP_EVENTS, WEEK
from odavg_stream.series.counters import start_counter
from odavg_stream.stream.checkpoint import Arrays, unpack_checkpoint
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.snapshot import as_name

V1_DEFAULTS = {"open_after": 3, "close_after": 50}


def _build_dtype(itemsize: int, fields: str) -> np.dtype:
    """Return a record type from words such as `name:format@offset`."""
    parts = [word.replace("@", ":").split(":") for word in fields.split()]
    names, formats, offsets = zip(*parts, strict=True)
    layout: Any = {"names": names, "formats": formats, "offsets": list(map(int, offsets))}
    return np.dtype(layout | {"itemsize": itemsize})


# The fields of version 2 that are kept. A dotted name is the path that the field has today.
_V2_KEY = _build_dtype(
    10_488,
    """clock.time:f8@104 clock.previous:f8@104 clock.elapsed:f8@112 clock.interval:f8@120
    clock.jitter:f8@128 clock.step_count:i8@136 clock.jump_count:i8@144 clock.is_timed:?@153
    share_bucket.event_count:i8@160 share_bucket.start:f8@168 rate_bucket.event_count:i8@176
    rate_bucket.start:f8@184 rate_bucket.min_seconds:f8@192""",
)
_V2_SERIES = _build_dtype(
    31_688,
    """.kind:i8@0 .parent:i8@16 .code:f8@24 .category_count:i8@32 .match_count:i8@40
    .event_count:i8@48 .value:f8@128 .expected:f8@136 .interval:f8@192
    forecast.repeat_count:f8@72 forecast.step_count:?@112 forecast.resolution:f8@184
    presence.value_count:i8@424 presence.absent_count:i8@432 presence.longest_absences:2f8@440
    presence.last_seen:f8@456 presence.is_missing:?@464 counter.is_counter:?@472
    counter.rise_count:f8@480 counter.value:f8@488 counter.base:f8@496 counter.base_elapsed:f8@504
    counter.base_jump_count:i8@512 deviation.start:f8@520 deviation.value_count:i8@528
    deviation.is_paused:?@600 deviation.changed_at:f8@608 deviation.gain:f8@616
    deviation.shift:f8@624 deviation.is_open:?@912 low:f8@96 high:f8@104 peak_count:i8@1064
    departure_count:i8@1080 starts:64f8@1088 ends:64f8@1600 heights:(64,5)f8@3136
    peaks:(5,2,512)i2@6016 count:i8@16256 origin:f8@16304 start:f8@16312 offsets:7f8@16384
    errors:7f8@16496 scales:2f8@16608 daily_depths:288u1@16773 daily_means:(288,5)f4@17064
    weekly_depths:672u1@22949 weekly_means:(672,3)f4@23624""",
)
_V2_LIVENESS = _build_dtype(
    152,
    """clock.time:f8@0 clock.previous:f8@0 .last_seen:f8@8 .deadline:f8@16 .timeout:f8@24
    clock.interval:f8@32 clock.jitter:f8@48 clock.step_count:i8@56 .gap_count:i8@56
    .observed_seconds:f8@64 .outage_seconds:f8@72 .outage_count:f8@80 .longest_gaps:3f8@88
    .batch_seconds:f8@112 .batch_end:f8@120 .waited_seconds:f8@128 .silent_seconds:f8@136
    .start:i8@144""",
)
_V2_FEED = _build_dtype(
    128,
    """.now:f8@0 .previous:f8@16 .old_count:i8@24 .leader_timeout:f8@32 .old_since:f8@40
    .next_sweep:f8@48 .earliest_deadline:f8@56 .key_count:i8@72 .event_count:i8@80 .is_timed:i8@88
    .silent_seconds:f8@96 .start:i8@104 .interval:f8@112 .is_history:i8@120""",
)
# For each statistic that version 2 had a counterpart of, the index of that one's block maxima.
_V2_MEASURES = {stats.SPIKE: 0, stats.STEP: 2, stats.DRIFT: 3, stats.REPEATS: 4}


def _copy_fields(source: np.ndarray, target: np.ndarray) -> None:
    for path in source.dtype.names or ():
        record, dot, name = path.partition(".")
        if dot:
            (target[record] if record else target)[name] = source[path]


def migrate_settings(header: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any] | None:
    """Return a store's settings. Version 1 stored its defaults as if they had been set."""
    stored = header.get("settings")
    if stored is None or "silence" in stored:
        return stored
    return {n: v for n, v in stored.items() if (n, v) not in V1_DEFAULTS.items() or n in overrides}


def migrate_liveness(arrays: Arrays, feed: np.ndarray, liveness: np.ndarray) -> None:
    """Fill the records of `monitor/liveness.py` from version 2."""
    _copy_fields(arrays["feed"].view(_V2_FEED), feed)
    data = decompress_bytes(arrays["beats"], len(liveness) * _V2_LIVENESS.itemsize)
    _copy_fields(data.view(_V2_LIVENESS), liveness)
    clocks = liveness["clock"]
    clocks["is_timed"] = np.isfinite(clocks["time"])
    for name in "time", "previous":
        clocks[name][~clocks["is_timed"]] = 0.0


def migrate_key(fields: dict[str, Any], arrays: Arrays, settings: Settings) -> KeyState:
    """Return the state of a key from its checkpoint of version 1 or 2."""
    state = (_migrate_v2 if "packed" in arrays else _migrate_v1)(fields, arrays, settings)
    key = state.series.key
    key["event_count"], key["result"]["score"] = fields["events"], fields.get("score", 0.0)
    key["warm_at"], key["result"]["transition"] = (
        WARM_UP_EVENTS * (fields["events"] >= WARM_UP_EVENTS),
        -1,
    )
    return state


def _start_forecast(series: Any, count: int, origin: float, scales: np.ndarray) -> None:
    """Give a series a constant baseline, and the scales of its one-step and baseline errors."""
    forecast = series["forecast"]
    forecast["count"], forecast["origin"] = count // 8 * 8, origin  # the weights are then due
    forecast["local_scale"], forecast["baseline_scale"] = scales
    forecast["anchor_scale"] = scales[0]
    forecast["value"] = forecast["last_value"] = series["value"] - origin
    blend = forecast["short_term"]
    blend["offsets"][4:], blend["errors"] = forecast["value"], scales[0] ** 2
    blend["offsets"][:4] = series["value"] - series["expected"]
    forecast["long_term"]["errors"] = scales[1] ** 2


def _set_maxima(series: Any, maxima: dict[int, np.ndarray]) -> None:
    """Give some statistics their block maxima, newest first."""
    statistics, blocks = series["statistics"], series["history"]
    history.clear_statistics(statistics)
    count = min(len(maxima[stats.SPIKE]), history.BLOCK_COUNT)
    blocks["block_count"] = count
    blocks["block_size"] = np.clip(series["forecast"]["count"] // max(count, 1), 1, 32)
    for index, values in maxima.items() if count >= history.MIN_BLOCKS // 4 else ():
        values = np.minimum(values[:count], 1e38)
        statistics["blocks"][index, :count] = values.astype(np.float32).view(np.int32) >> 16
        quantiles = np.quantile(values, [*QUANTILES, 1], method="lower")
        for name, quantile in zip(("median", "gate", "tail", "maximum"), quantiles, strict=True):
            statistics[name][index] = quantile
        statistics["valid_count"][index] = count


def _add_incident(series: SeriesSet, episode: dict[str, Any], features: list[Hashable]) -> None:
    """Add an open incident, given its fields of version 2 and the features that it is about."""
    rules, table = series.key["policy"], series.table
    incident = rules["incidents"][rules["open_count"]]
    rules["open_count"] = rules["last_number"] = incident["number"] = rules["open_count"] + 1
    incident["kind"] = {"deviation": policy.DEVIATION, "silence": policy.SILENCE}[episode["kind"]]
    incident["first_event"], incident["last_alert"] = episode["began"], episode["last_alert"]
    incident["start"] = policy.NOT_ANNOUNCED if episode["start"] is None else episode["start"]
    incident["alert_count"], incident["peak"] = episode["alerts"], episode["peak"]
    incident["opened_at"], reasons = episode["since"], incident["reasons"]
    identities = list(zip(series.names, series.labels, strict=True))
    for reason in episode["reasons"][: policy.MAX_REASONS]:
        kind, identity = reason.get("kind"), (as_name(reason["feature"]), reason.get("category"))
        if identity in identities:
            statistic = {"missing": policy.MISSING_FIELD, "still": stats.REPEATS}.get(kind, -1)
            value, expected = (
                n if isinstance(n, float) else math.nan
                for n in (reason["value"], reason["expected"])
            )
            is_rate = kind == "rate" or expected != expected
            entry = identities.index(identity), statistic, is_rate, reason["share"], value, expected
            reasons["entries"][reasons["count"]] = entry
            reasons["count"] += 1
    for s in np.flatnonzero(table["deviation"]["is_open"] & (episode["kind"] == "deviation")):
        if series.names[s] in features:
            table["deviation"]["incident"][s] = incident["number"]


def _migrate_v2(fields: dict[str, Any], arrays: Arrays, settings: Settings) -> KeyState:
    data, count = decompress_bytes(arrays["packed"], fields["size"]), len(fields["names"])
    ends = [_V2_KEY.itemsize, _V2_KEY.itemsize + count * _V2_SERIES.itemsize]
    old_key, old_table, detector = np.split(data, ends)
    state = KeyState(settings, ODAVG.from_bytes(detector.tobytes()))
    series, old_table = state.series, old_table.view(_V2_SERIES)
    series.table = np.zeros(count, SERIES)
    series.names, series.labels = list(map(as_name, fields["names"])), fields["labels"]
    for new, name in zip(series.table, series.names, strict=True):
        start_counter(new["counter"], name, 0.0, 0.0)
    _copy_fields(old_key.view(_V2_KEY), series.keys)
    _copy_fields(old_table, series.table)
    for old, new in zip(old_table, series.table, strict=True):
        if old["count"] >= WARM_UP_EVENTS // 2:
            _migrate_series(old, new, float(series.key["clock"]["time"]))
    for episode in fields["episodes"][: policy.MAX_INCIDENTS]:
        _add_incident(series, episode, [as_name(name) for name, _ in episode["features"]])
    return state


def _migrate_series(old: Any, new: Any, now: float) -> None:
    _start_forecast(new, int(old["count"]), old["origin"], old["scales"])
    forecast, blend = new["forecast"], new["forecast"]["long_term"]
    forecast["step_count"], forecast["last_time"] = 2 * forecast["step_count"], now
    blend["offsets"][:3], blend["errors"] = old["offsets"][4:], old["errors"][4] ** 2
    blend["errors"][1:3] = old["errors"][5:] ** 2
    new["filters"]["centre"], new["cycle_found_at"] = old["offsets"][4], -1
    # Version 2 counted slots from a series' first value, and had weekly slots of 15 minutes.
    forecast["time_shift"] = -math.remainder(old["start"], profiles.SLOT_SECONDS[profiles.DAILY])
    forecast["time"], stored = now + forecast["time_shift"], forecast["profiles"]
    for cycle, name in (profiles.DAILY, "daily"), (profiles.WEEKLY, "weekly"):
        count, seconds = profiles.SLOT_COUNTS[cycle], profiles.SLOT_SECONDS[cycle]
        old_count = len(old[f"{name}_depths"])
        times = np.arange(count) * seconds - forecast["time_shift"] - old["start"]
        slots = np.rint(times / (seconds * count / old_count)).astype(int) % old_count
        depths, means = old[f"{name}_depths"][slots], old[f"{name}_means"][slots]
        first, first_value = profiles.FIRST_SLOTS[cycle], profiles.FIRST_VALUES[cycle]
        medians = np.ma.median(
            np.ma.array(means, mask=np.indices(means.shape)[1] >= depths[:, None]), 1
        )
        stored["depths"][first : first + count] = depths
        stored["medians"][first : first + count] = medians.filled(0)
        stored["means"][first_value : first_value + means.size] = means.ravel()
    newest_first = (old["peak_count"] - 1 - np.arange(min(old["peak_count"], 512))) % 512
    peaks = np.exp(old["peaks"][:, 0, newest_first] / 32)
    maxima = {index: peaks[measure] for index, measure in _V2_MEASURES.items()}
    centre = old["origin"] + old["offsets"][4]
    for index, distance in (stats.HIGH, old["high"] - centre), (stats.LOW, centre - old["low"]):
        maxima[index] = np.minimum(
            np.full(len(newest_first), abs(distance)), 1e3 * peaks[0].max(initial=0)
        )
    _set_maxima(new, maxima)
    recent = slice(min(old["departure_count"], 64))
    for start, end, heights in zip(
        *(old[n][recent] for n in ("starts", "ends", "heights")), strict=True
    ):
        ratios = {i: heights[m] / new["statistics"]["gate"][i] for i, m in _V2_MEASURES.items()}
        by_statistic = [
            ratios.get(i, ratios[stats.SPIKE]) for i in range(len(stats.SERIES_STATISTICS))
        ]
        times = np.arange(start, min(end, start + DAY) + MINUTE, MINUTE)
        if 0 <= now - start < 2 * WEEK:
            history.add_to_schedule(new["statistics"], times, now, np.array(by_statistic))


def _migrate_v1(fields: dict[str, Any], arrays: Arrays, settings: Settings) -> KeyState:
    """Start each numeric feature's series from the values that the detector has stored."""
    data = arrays["detector"].tobytes()
    state = KeyState(settings, ODAVG.from_bytes(data))
    series, schema, episode = state.series, state.adapter.schema, fields["episode"]
    stored = unpack_checkpoint(state.adapter.detector.to_bytes(), "ODAVG")[1]
    rows = np.concatenate([stored.get("entries", stored["arrivals"][:0]), stored["arrivals"]])
    masses = np.r_[stored.get("masses", []), np.ones(len(stored["arrivals"]))]
    keys = "feature", "share", "value", "expected"
    reasons = [dict(zip(keys, row, strict=True)) for row in episode["reasons"]] if episode else []
    faults = {as_name(r["feature"]): r for r in reasons if r["share"] >= reasons[0]["share"] / 10}
    names = [name for name in schema.columns if name not in schema.categorical]
    for name, s in zip(names, series.allocate_series(len(names)), strict=True):
        new, values = series.start_series(s, NUMBER, name), rows[:, schema.columns[name]]
        is_used, fault = values == values, faults.get(name)
        start_counter(new["counter"], name, np.r_[0, values[is_used]][-1], 0.0)
        if fault and fault["expected"] is not None:
            is_used &= abs(values - fault["expected"]) < abs(values - fault["value"])
        steps = np.diff(stored["arrivals"][:, schema.columns[name]])
        is_rising = (steps > 0).any() and not (steps < 0).any()
        if masses[is_used].sum() < WARM_UP_EVENTS or is_rising or new["counter"]["is_counter"]:
            continue
        chances = masses[is_used] / masses[is_used].sum()
        blocks = np.random.default_rng(0).choice(values[is_used], (32, 32), p=chances)
        new["expected"] = level = np.median(blocks)
        new["value"] = fault["value"] if fault else level
        _start_forecast(new, blocks.size, level, np.full(2, abs(blocks - level).mean()))
        new["forecast"]["resolution"] = np.diff(np.unique(blocks)).min(initial=1.0)
        new["forecast"]["step_count"], new["deviation"]["is_open"] = (
            2 * (np.ptp(blocks) > 0),
            bool(fault),
        )
        maxima = abs(blocks - level).max(axis=1)
        indices = stats.SPIKE, stats.STEP, stats.DRIFT, stats.HIGH, stats.LOW
        _set_maxima(new, dict.fromkeys(indices, maxima))
    if episode:
        times = {"since": 0.0, "last_alert": fields["events"] - 1 - episode["quiet"]}
        _add_incident(
            series, episode | times | {"kind": "deviation", "reasons": reasons}, [*faults]
        )
    return state
