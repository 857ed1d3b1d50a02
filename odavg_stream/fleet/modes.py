"""The mode of an event: normal, on a holiday, or in a mute window."""

import math
from collections.abc import Callable, Hashable, Sequence
from time import time as wall_clock
from typing import Any

import numpy as np

from odavg_stream.fleet.calendar import Calendar
from odavg_stream.fleet.labels import Labels
from odavg_stream.fleet.mute import MuteSchedule, MuteWindow
from odavg_stream.series.calendar import is_naive

NORMAL, HOLIDAY, MUTED = range(3)


class ModeSchedule:
    """Holidays and mute windows on the time of events.

    A `raw_time` is a timestamp as it was given. If it has no zone, its `seconds` were read as UTC
    but are in the calendar's zone. An event without a time is muted by the wall clock.

    Attributes
    ----------
    is_active : bool
        Whether any event can have a mode other than `NORMAL`.
    """

    def __init__(self, calendar: Calendar, mutes: MuteSchedule) -> None:
        self.calendar, self.mutes = calendar, mutes
        self._update_active()

    def _update_active(self) -> None:
        self.is_active = bool(self.mutes.windows or self.calendar.holidays)

    def add_window(self, window: MuteWindow) -> None:
        """Add a mute window, unless it is there."""
        self.mutes.add_window(window)
        self._update_active()

    def remove_window(self, window_id: str) -> None:
        """Remove a mute window that was added."""
        self.mutes.remove_window(window_id)
        self._update_active()

    def _to_unix(self, seconds: Any, raw_time: Any) -> Any:
        return self.calendar.to_unix(seconds, bool(self.calendar.timezone) and is_naive(raw_time))

    def find_mute_end(
        self, key: Hashable, labels: Labels, since: float, now: float, raw_time: Any
    ) -> float:
        """Do `MuteSchedule.find_end` on the time of events."""
        if not self.mutes.windows:
            return -math.inf
        shift = self._to_unix(now, raw_time) - now
        return self.mutes.find_end(key, labels, since + shift, now + shift) - shift

    def get_mode(
        self, key: Hashable, labels: Labels, seconds: float, offset: float, raw_time: Any
    ) -> int:
        """Return the mode of an event, given its time and its UTC `offset`."""
        unix = self._to_unix(seconds, raw_time)
        now = unix if unix == unix else wall_clock()
        if self.mutes.find_end(key, labels, now, now) > now:
            return MUTED
        is_holiday = self.calendar.holidays and self.calendar.is_holiday(unix, offset)
        return HOLIDAY if is_holiday else NORMAL

    def get_modes(
        self,
        keys: Sequence[Hashable],
        codes: np.ndarray,
        get_labels: Callable[[Hashable], Labels],
        seconds: np.ndarray,
        offsets: np.ndarray,
        raw_time: Any,
    ) -> np.ndarray:
        """Return the mode of each row. `codes` gives the index of its key in `keys`."""
        modes, unix = np.zeros(len(codes), np.int8), self._to_unix(seconds, raw_time)
        if self.calendar.holidays:
            modes[self.calendar.is_holiday(unix, offsets)] = HOLIDAY
        now = np.nan_to_num(unix, nan=wall_clock())
        modes[self.mutes.find_muted(now, keys, codes, get_labels)] = MUTED
        return modes
