"""Any number of scores in a fixed number of buckets, each of which keeps its highest."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.stream.results import Reason

BUCKET_COUNT = 2048  # at least half are in use, which is one for each pixel of the chart
_MIN_PEAK_DISTANCE = 16  # in buckets, so that one incident does not fill the list of peaks


class ScoreSeries(NamedTuple):
    """The event with the highest score of each bucket that has any. Its time may be NaN."""

    scores: np.ndarray
    thresholds: np.ndarray
    rows: np.ndarray
    seconds: np.ndarray


class Peak(NamedTuple):
    """The event with the highest score of a bucket."""

    row: int
    score: float
    threshold: float = np.inf
    key: Hashable = None
    time: Any = None
    reasons: Sequence[Reason] = ()

    @property
    def has_threshold(self) -> bool:
        """Whether the warm-up was over."""
        return self.threshold < np.inf


class BucketedMaxima:
    """Series of scores over the same rows. Buckets merge in pairs as the rows increase."""

    def __init__(self, n_buckets: int) -> None:
        self._maxima = np.full((4, 1, n_buckets), -np.inf)
        self.first = self.last = -1
        self.shift = 0

    def add_events(
        self, events: ScoreSeries, series_indices: Any = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add at least one event, with ascending rows.

        Return the indices of those that are now a bucket's peak, and their buckets.
        """
        scores, _, rows, _ = events
        if rows[0] <= self.last or (np.diff(rows) <= 0).any():
            raise ValueError("a report needs its rows in ascending order")
        self._ensure_capacity(int(rows[0]), int(rows[-1]), int(np.max(series_indices)) + 1)
        buckets = (rows - self.first) >> self.shift
        slots = series_indices * self._maxima.shape[2] + buckets
        maxima = self._maxima.reshape(4, -1)
        is_higher = scores > maxima[0, slots]
        np.maximum.at(maxima[0], slots, scores)
        peak_indices = np.flatnonzero(is_higher & (scores == maxima[0, slots]))
        peak_indices = peak_indices[np.unique(slots[peak_indices], return_index=True)[1]]
        maxima[:, slots[peak_indices]] = [column[peak_indices] for column in events]
        return peak_indices, buckets[peak_indices]

    def _ensure_capacity(self, first: int, last: int, series_count: int) -> None:
        self.first, self.last = first if self.first < 0 else self.first, last
        _, capacity, n_buckets = self._maxima.shape
        if series_count > capacity:
            added_count = max(series_count - capacity, capacity // 4)
            padding = [(0, 0), (0, added_count), (0, 0)]
            self._maxima = np.pad(self._maxima, padding, constant_values=-np.inf)
        while (last - self.first) >> self.shift >= n_buckets:
            maxima, half = self._maxima, n_buckets // 2
            left, right = maxima[..., ::2], maxima[..., 1::2]
            maxima[..., :half] = np.where(right[0] > left[0], right, left)
            maxima[..., half:] = -np.inf
            self.shift += 1

    def get_highest_scores(self) -> np.ndarray:
        """Return the highest score by series and bucket, or minus infinity."""
        return self._maxima[0]

    def get_thresholds(self) -> np.ndarray:
        """Return the thresholds of those scores."""
        return self._maxima[1]

    def get_series(self, series_index: int = 0) -> ScoreSeries:
        """Return the peaks of one series."""
        maxima = self._maxima[:, series_index]
        return ScoreSeries(*maxima[:, maxima[0] > -np.inf])


class Timeline:
    """One series of all events, with the details of each bucket's peak."""

    def __init__(self) -> None:
        self.maxima = BucketedMaxima(BUCKET_COUNT)
        self._peaks: dict[int, Peak] = {}

    def add_events(self, events: ScoreSeries, make_peak: Callable[[int], Peak]) -> None:
        """Add events. `make_peak` is called with the index of each that sets a new peak."""
        previous_shift = self.maxima.shift
        peak_indices, buckets = self.maxima.add_events(events)
        if merge_count := self.maxima.shift - previous_shift:
            ascending = sorted(self._peaks.items(), key=lambda pair: (pair[1].score, -pair[0]))
            self._peaks = {bucket >> merge_count: peak for bucket, peak in ascending}
        for bucket, index in zip(buckets.tolist(), peak_indices.tolist(), strict=True):
            self._peaks[bucket] = make_peak(index)

    def get_top_peaks(self, n: int) -> list[Peak]:
        """Return up to `n` peaks above 0, highest first, none adjacent to a higher one."""
        selected: dict[int, Peak] = {}
        for bucket, peak in sorted(self._peaks.items(), key=lambda p: (-p[1].score, p[0])):
            near = (p for index, p in selected.items() if abs(bucket - index) < _MIN_PEAK_DISTANCE)
            if len(selected) < n and peak.score > 0 and all(peak.key != p.key for p in near):
                selected[bucket] = peak
        return list(selected.values())
