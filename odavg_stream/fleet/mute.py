"""Mute windows: times in which some keys raise nothing and learn nothing."""

import hashlib
import json
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sortedcontainers import SortedKeyList

from odavg_stream.columns.times import read_duration, read_time
from odavg_stream.fleet.calendar import Calendar
from odavg_stream.fleet.labels import Labels, normalize_labels
from odavg_stream.series.calendar import is_naive
from odavg_stream.series.constants import MINUTE

MAX_WINDOWS = 1000  # that were added, and have not ended a month before the newest starts
_KEPT_SECONDS = 31 * 86_400


class MuteWindow(NamedTuple):
    """A span of time in which the matching keys are muted.

    Attributes
    ----------
    id : str
    start, end : float
        Unix times. The end is not part of the window.
    keys : list of str
        As text. Empty for all keys.
    labels : dict
        A key must have all of these.
    every : float or None
        The seconds after which it recurs, on the local clock.
    """

    id: str
    start: float
    end: float
    keys: list[str]
    labels: Labels
    every: float | None

    def has_key(self, key: Hashable, labels: Labels) -> bool:
        """Return whether the window applies to a key with these `labels`."""
        return (not self.keys or str(key) in self.keys) and self.labels.items() <= labels.items()


def read_instant(name: str, value: Any, calendar: Calendar) -> float:
    """Return the Unix time of the parameter `name`."""
    seconds = read_time(value)[0]
    if not math.isfinite(seconds):
        raise ValueError(f"{name} must be a datetime, ISO 8601 text or Unix time, not {value!r}")
    return calendar.to_unix(seconds, is_naive(value))


def create_window(
    calendar: Calendar,
    start: Any,
    end: Any,
    keys: Iterable[Hashable] | None = None,
    labels: Any = None,
    every: Any = None,
) -> MuteWindow:
    """Return a validated window. Its id follows from its other fields."""
    first = read_instant("a mute window's start", start, calendar)
    last = read_instant("a mute window's end", end, calendar)
    if last <= first:
        raise ValueError(f"a mute window's end, {end!r}, must be after its start, {start!r}")
    period = None if every is None else read_duration("a mute window's every", every)
    if period is not None and not period > max(last - first, MINUTE):
        raise ValueError(f"a mute window's every, {every!r}, must exceed its length and a minute")
    if keys is not None and not isinstance(keys, str | list | tuple | set):
        raise ValueError(f"a mute window's keys must be a list of keys, not {keys!r}")
    names = sorted(map(str, [keys] if isinstance(keys, str) else keys or ()))
    selector = {} if labels is None else normalize_labels(labels)
    # An empty selection would mute every key.
    if (keys is not None and not names) or (labels is not None and not selector):
        raise ValueError("a mute window's keys or labels are empty: leave them out to mute all")
    fields = first, last, names, selector, period
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    return MuteWindow(digest[:12], *fields)


def parse_window(text: Any, calendar: Calendar) -> MuteWindow:
    """Read `START/END[/EVERY][@KEY]`, or the same with `@NAME=VALUE,...` for labels.

    >>> parse_window("2026-12-30T02:00/2026-12-30T03:00/1w@rack=7", Calendar(None, None))[3:]
    ([], {'rack': '7'}, 604800.0)
    """
    span, has_selector, selector = str(text).partition("@")
    if len(parts := span.split("/")) not in (2, 3):
        raise ValueError(f"a mute window must be START/END[/EVERY][@KEY], not {text!r}")
    pairs = [part.partition("=") for part in selector.split(",")]
    keys, labels = None, None
    if all(value and "{" not in name for name, _, value in pairs):
        labels = {name.strip(): value.strip() for name, _, value in pairs}
    elif has_selector:
        keys = [selector] if selector else []
    return create_window(calendar, parts[0], parts[1], keys, labels, *parts[2:])


class MuteSchedule:
    """The windows of the `mute` setting, and those that were added. A look-up skips past ones."""

    def __init__(self, calendar: Calendar, texts: Iterable[str], added: Iterable[Any] = ()) -> None:
        self._calendar = calendar
        self.added = {window.id: window for window in map(MuteWindow._make, added)}
        windows = {window.id: window for window in (parse_window(t, calendar) for t in texts)}
        self._fixed_ids = set(windows)
        self.windows = SortedKeyList(
            (windows | self.added).values(), key=lambda w: math.inf if w.every else w.end
        )

    def add_window(self, window: MuteWindow) -> None:
        """Add a window, unless it is there."""
        if window.id in self.added or window.id in self._fixed_ids:
            return
        if len(self.added) >= MAX_WINDOWS:
            ended = self.windows.irange_key(max_key=window.start - _KEPT_SECONDS)
            if not (oldest := next((w for w in ended if w.id in self.added), None)):
                raise ValueError(f"there are {MAX_WINDOWS:,} mute windows already: remove some")
            self.remove_window(oldest.id)
        self.added[window.id] = window
        self.windows.add(window)

    def remove_window(self, window_id: str) -> None:
        """Remove a window that was added."""
        if window_id in self._fixed_ids:
            raise ValueError(f"the mute window {window_id!r} is in the mute setting: change that")
        if window_id not in self.added:
            raise ValueError(f"no mute window has the id {window_id!r}")
        self.windows.remove(self.added.pop(window_id))

    def _get_end(self, window: MuteWindow, seconds: Any) -> Any:
        """Return the end of the window's last occurrence that has begun by some Unix times."""
        if not window.every:
            return window.end
        offsets = self._calendar.get_offsets(seconds) - self._calendar.get_offsets(window.start)
        phase = (seconds + offsets - window.start) % window.every
        return seconds - phase + window.end - window.start

    def find_end(self, key: Hashable, labels: Labels, since: float, now: float) -> float:
        """Return the latest end after `since` of a window of `key` that has begun by `now`.

        That is -inf if there is none.
        """
        windows = self.windows.irange_key(since)
        ends = (self._get_end(w, now) for w in windows if w.start <= now and w.has_key(key, labels))
        return max((end for end in ends if end > since), default=-math.inf)

    def find_muted(
        self,
        seconds: np.ndarray,
        keys: Sequence[Hashable],
        codes: np.ndarray,
        get_labels: Callable[[Hashable], Labels],
    ) -> np.ndarray:
        """Return whether each row is muted, given its Unix time and the index of its key."""
        is_muted = np.zeros(len(seconds), bool)
        for window in self.windows.irange_key(seconds.min(initial=math.inf)):
            is_inside = (seconds >= window.start) & (seconds < self._get_end(window, seconds))
            if is_inside.any():
                has_key = np.array([window.has_key(key, get_labels(key)) for key in keys])
                is_muted |= is_inside & has_key[codes]
        return is_muted

    def iter_spans(self, key: Hashable, labels: Labels, start: float, end: float) -> Iterator[Any]:
        """Yield the id, start and end of each occurrence for `key` between two Unix times."""
        for window in self.windows.irange_key(start):
            time = end
            while time >= window.start and window.has_key(key, labels):
                if (last := self._get_end(window, time)) <= start:
                    break
                time = last - (window.end - window.start)
                yield window.id, time, last
                time -= 1.0
