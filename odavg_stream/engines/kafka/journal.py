"""A key's model in Quix state: a snapshot, and the events since, which recovery replays."""

import itertools
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from odavg_stream.columns.times import read_time
from odavg_stream.columns.values import parse_value
from odavg_stream.engines.kafka.log import CHUNK_BYTES, HEAD, StateError, StateLog, as_line
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.records import Transition
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.storage.migrations import V1_DEFAULTS
from odavg_stream.monitor.storage.snapshot import from_bytes, to_bytes
from odavg_stream.series.calendar import is_naive

_REVISION_KINDS = b"skipped", b"included"  # entries with the excluded and the included names
_MAX_CACHED_KEYS = 4096  # with more keys, some messages read their revision from the state again
# An event's line is `[time, x]`, or `[time, x, identifiers]` in a key's sample. A line with this
# prefix holds the changeable settings of the events after it. One that it omits has its default.
_SETTINGS_PREFIX = b'["settings",'
_CHANGEABLE_DEFAULTS = {
    name: Settings._field_defaults[name]
    for name in (
        *("direction", "min_change", "silence", "feature_thresholds", "adapt_after"),
        *("max_value", "min_value", "forecast_horizon", "holidays", "timezone"),
    )
}

# The settings in the digest of version 1, in order, with the defaults of that version.
_V1_DETECTOR = {
    "n_neighbors": 10,
    "n_bins": 10,
    "similarity": 0.5,
    "min_points": 30,
    "buffer_size": 256,
    "remerge_every": 1536,
    "half_life": 4000,
    "smoothing": 0.85,
    "seed": 0,
    "categorical": None,
}
_V1_MONITOR = {"false_alarm_rate": 1e-4, "threshold": None, **V1_DEFAULTS}


def _compute_digests(monitor: Monitor) -> list[int]:
    """Return the digests that are compatible with the monitor's settings, the exact one first.

    Settings added after version 1 are ignored. A default also matches version 1's default.
    """
    current, defaults = (m.settings.detector | m.settings._asdict() for m in (monitor, Monitor()))
    choices = []
    for name, old in (_V1_DETECTOR | _V1_MONITOR).items():
        value = current.get(name, old)
        choices.append([value, old] if old != value == defaults.get(name) else [value])
    digests = []
    for values in map(iter, itertools.product(*choices)):
        detector = {name: next(values) for name in _V1_DETECTOR}
        settings = {"detector": detector} | {name: next(values) for name in _V1_MONITOR}
        digests.append(zlib.crc32(orjson.dumps(settings)))
    return digests


def _replay_v1_events(
    snapshot: bytes | None, events: list[dict[str, Any]], settings: Settings
) -> bytes:
    """Replay `events` with version 1's incident rule, to restore the incidents that it opened."""
    rule: dict[str, Any] = {n: getattr(settings, n) or old for n, old in _V1_MONITOR.items()}
    rule |= {"false_alarm_rate": settings.false_alarm_rate, "silence": "off"}
    with Monitor(detector=settings.new_detector(), **rule) as monitor:
        monitor.restore(None, snapshot)
        for x in events:
            try:
                monitor.replay(x)
            except ValueError:  # version 1 accepted text after a first value such as "45%" or "-"
                monitor.replay({n: v for n, v in x.items() if type(parse_value(v)) is float})
        return monitor.snapshot()


def _replay_lines(snapshot: bytes | None, lines: list[list[Any]], settings: Settings) -> bytes:
    """Replay each event with its original settings, so that the same incidents result."""
    model = from_bytes(snapshot, settings) if snapshot else KeyState(settings)
    calendar = settings.create_calendar()
    for line in lines:
        match line:
            case ["settings", changeable]:
                if (changed := settings._replace(**_CHANGEABLE_DEFAULTS | changeable)) != settings:
                    model, settings = from_bytes(to_bytes(model), changed), changed
                    calendar = settings.create_calendar()
            case ["closed"]:
                model.drop_incidents()
            case [time, x, *_]:
                seconds, offset = read_time(time)
                if calendar.holidays or model.is_holiday:
                    unix = calendar.to_unix(seconds, is_naive(time))
                    model.set_holiday(calendar.is_holiday(unix, offset))
                model.observe(x, seconds, offset, True)
    return to_bytes(model)


def _write_names(log: StateLog, kind: bytes, names: list[str]) -> set[str]:
    """Store as many of `names` as fit in one entry, and return those."""
    sizes = itertools.accumulate(len(orjson.dumps(name)) for name in names)
    names = names[: sum(size < CHUNK_BYTES for size in sizes)]
    log.write_entry(kind, orjson.dumps(names))
    return set(names)


class Journal:
    """Synchronizes the models of `monitor` with the Quix state entries called `name`."""

    def __init__(self, monitor: Monitor, name: str = "odavg") -> None:
        self._monitor, self._name = monitor, name.encode()
        self._digests = _compute_digests(monitor)
        values = monitor.settings._asdict()
        changeable = {n: values[n] for n, v in _CHANGEABLE_DEFAULTS.items() if values[n] != v}
        self._settings_line = as_line(["settings", changeable])
        self._revisions: dict[str, list[list[str]]] = {}
        # Each loaded model's first id number, which distinguishes it from a deleted predecessor.
        self._first_ids: dict[str, int] = {}

    def load_model(self, key: str, state: Any, first_id: int = 0) -> StateLog:
        """Load `key` from `state`, unless the monitor has it up to date. Return its log.

        The incident ids of a new key are numbered from `first_id`.
        """
        log = StateLog(self._name, state, key, self._digests[0], first_id)
        if log.digest not in self._digests:
            raise StateError(
                "this group's models were made with other settings: "
                "use the same settings, or a new group"
            )
        log.digest = self._digests[0]
        # The counts differ after a restart, and when another worker has had the partition.
        loaded = self._monitor.n_events(key), self._first_ids.get(key, 0)
        if loaded != (log.line_count, log.first_id):
            try:
                self._recover_model(key, log)
            except ValueError as error:
                raise StateError(f"cannot recover a model from the changelog: {error}") from error
        return log

    def append_event(self, key: str, log: StateLog, line: bytes) -> None:
        """Append the JSON `line` of the event just observed."""
        # Each page states its settings, so the head alone shows whether they have changed.
        start = max(log.head.rfind(_SETTINGS_PREFIX), HEAD.size)
        if not log.head.startswith(self._settings_line, start):
            line = self._settings_line + line
        log.append_line(line, lambda: self._monitor.snapshot(key))

    def unload_model(self, key: str, log: StateLog) -> list[Transition]:
        """Drop a loaded model from memory, and return the closes of its incidents."""
        monitor, closes = self._monitor, []
        if monitor.status(key).state == "incident":
            closes = from_bytes(monitor.snapshot(key), monitor.settings).list_closes()
        self._replace_model(key, None, 0)
        return [close._replace(start=log.first_id + close.start) for close in closes]

    def mark_closed(self, key: str, state: Any) -> None:
        """Record that the closes from `unload_model` were sent, so that none is repeated."""
        log = self.load_model(key, state)
        log.append_line(as_line(["closed"]), None, count=0)
        self._recover_model(key, log)

    def revise_sample(
        self, key: str, log: StateLog, revise_features: Callable[..., tuple[list[str], list[str]]]
    ) -> None:
        """Learn a key's first `SAMPLE_ROWS` events again, if their features are to be revised.

        `revise_features` maps their features and identifier fields to the names to exclude and
        to include.
        """
        # Version 1 stored only `x`.
        lines = ([None, line] if isinstance(line, dict) else line for line in log.read_lines())
        events: list[list[Any]] = [
            [*line, {}][:3] for line in lines if line[0] not in ("settings", "closed")
        ]
        revision = revise_features([x for _, x, _ in events], [ids for *_, ids in events])
        if log.read_snapshot() or not any(revision):
            return
        log.clear_entries()
        excluded, included = map(partial(_write_names, log), _REVISION_KINDS, revision, strict=True)
        self._replace_model(key, None, log.first_id)
        for time, event, identifiers in events:
            x = {name: value for name, value in event.items() if name not in excluded}
            extended = x | {name: value for name, value in identifiers.items() if name in included}
            try:
                self._monitor.replay(extended, key, time)
                x = extended
            except ValueError:  # an included field, which was not validated, has an invalid value
                self._monitor.replay(x, key, time)
            if self._monitor.n_events(key) > log.line_count:  # or a newer mute window covers it
                self.append_event(key, log, as_line([time, x]))

    def get_revision(self, key: str, log: StateLog) -> list[list[str]]:
        """Return the excluded and the included names that `revise_sample` stored for `key`."""
        if (revision := self._revisions.get(key)) is None:
            if len(self._revisions) >= _MAX_CACHED_KEYS:
                self._revisions.clear()
            entries = map(log.read_entry, _REVISION_KINDS)
            revision = self._revisions[key] = [orjson.loads(entry or b"[]") for entry in entries]
        return revision

    def _recover_model(self, key: str, log: StateLog) -> None:
        snapshot, lines, settings = log.read_snapshot(), log.read_lines(), self._monitor.settings
        if v1_events := [line for line in lines if isinstance(line, dict)]:
            snapshot = _replay_v1_events(snapshot, v1_events, settings)
        if later_lines := [line for line in lines if isinstance(line, list)]:
            snapshot = _replay_lines(snapshot, later_lines, settings)
        self._replace_model(key, snapshot, log.first_id)
        if self._monitor.n_events(key) != log.line_count:
            raise ValueError("some of its events are missing")

    def _replace_model(self, key: str, snapshot: bytes | None, first_id: int) -> None:
        self._monitor.restore(key, snapshot)
        self._revisions.pop(key, None)
        self._first_ids.pop(key, None)
        if first_id:
            self._first_ids[key] = first_id
