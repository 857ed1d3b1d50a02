"""The streaming detector on numeric rows. Events are pending until a re-merge learns them."""

import random
from typing import NamedTuple

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.stream.buffer import LAST, EntryBuffer, MergePool
from odavg_stream.stream.calibration import CalibrationSamples
from odavg_stream.stream.features import (
    LATE_WARM_UP,
    LIVE,
    WARM_UP_EVENTS,
    FeatureStatistics,
    pad_rows,
)
from odavg_stream.stream.grid import StreamGrid
from odavg_stream.stream.metric import make_axes
from odavg_stream.stream.reference import Reference
from odavg_stream.stream.scoring import clip_score, score_rows
from odavg_stream.stream.top_outliers import TopOutliers

_EARLY = 4  # early re-merges are due each time the stream grows by 1 / _EARLY
_BLOCK = 1024  # minimum events per block, since its peak is a quantile
_NOISE_CORRELATION = 0.2  # autocorrelation of scores up to this is treated as noise
_GOLDEN = 0.6180339887498949  # this stride distributes the sampling offsets evenly


@kernel(_nrt=False)
def _add_moments(packed_scores: np.ndarray, decay: float, moments: np.ndarray) -> None:
    last = total = squares = pairs = 0.0
    for i in range(len(packed_scores)):
        height = clip_score(packed_scores[i])
        total += height
        squares += height * height
        pairs += height * last
        last = height
    for k, term in enumerate((float(len(packed_scores)), total, squares, pairs)):
        moments[k] = moments[k] * decay + term


def _compute_interval(events: int, max_interval: int) -> int:
    return min(max(events // _EARLY, WARM_UP_EVENTS), max_interval) if events else WARM_UP_EVENTS


class DetectorParameters(NamedTuple):
    """The validated parameters of `ODAVG`."""

    n_neighbors: int
    n_bins: int
    similarity: float
    min_points: float
    buffer_size: int
    remerge_every: int
    half_life: float
    smoothing: float
    seed: int | None


class StreamModel:
    """A detector on rows of floats, in which NaN is missing and a category is its code.

    The caller writes an event to `buffer.pending[pending_count]`, scores it into `packed_scores`,
    increments `pending_count`, and re-merges when that reaches `remerge_at`. Arrays grow on demand.
    """

    def __init__(self, parameters: DetectorParameters) -> None:
        self.parameters = parameters
        self.max_spare_rows = parameters.remerge_every  # that a re-merge allocates for events
        self.features = FeatureStatistics()
        self.grid = StreamGrid(parameters.n_bins, parameters.similarity)
        self.buffer = EntryBuffer(parameters.buffer_size)
        self.top_outliers, self.calibration = TopOutliers(), CalibrationSamples()
        self.packed_scores = np.zeros(0, np.float32)
        self.order = np.zeros(0, np.int64)  # the order of the columns in a distance's sum
        self.merged = self.pending_count = self.remerges = 0
        self.remerge_at = WARM_UP_EVENTS
        self.joining = 0  # the event count at which a new feature needs a re-merge
        seed = parameters.seed
        self.phase = random.random() if seed is None else (seed % 2**32 + 0.5) * _GOLDEN % 1.0
        # Decayed sums of 1, h, h * h and h * previous h, where h is `clip_score` of a score.
        self.moments = np.zeros(4)
        self.reference = Reference()

    @property
    def width(self) -> int:
        return self.buffer.points.shape[1]

    @property
    def level(self) -> float:
        """The level of recent scores that applies to the next event."""
        return self.reference.scalars["levels"][0, self.pending_count % 2]

    def get_stored_rows(self) -> list[np.ndarray]:
        """Return every array of stored rows."""
        in_use = self.buffer.points[: len(self.buffer.masses) + self.pending_count]
        return [in_use, self.top_outliers.points, self.calibration.points]

    def resize_rows(self, width: int) -> None:
        """Truncate or pad all rows to `width` columns. A column of NaN changes no score."""
        for part in self.buffer, self.top_outliers, self.calibration:
            rows = np.full((len(part.points), width), np.nan)
            rows[:, : part.points.shape[1]] = part.points[:, :width]
            part.points = rows

    def keep_columns(self, kept: np.ndarray) -> None:
        """Drop the columns that are not `kept`, during a re-merge."""
        self.reference.clear_entries()
        self.features.keep_columns(kept)
        self.grid.keep_columns(kept)
        for part in self.buffer, self.top_outliers, self.calibration:
            part.points = part.points.compress(kept, axis=1)

    def reserve_pending(self, n: int) -> None:
        """Allocate rows for `n` pending events, or for `remerge_at` if that is fewer."""
        buffer, n = self.buffer, min(n, self.remerge_at)
        rows = np.full((len(buffer.masses) + n, self.width), np.nan)
        rows[: len(buffer.masses) + self.pending_count] = self.get_stored_rows()[0]
        packed_scores = pad_rows(self.packed_scores[: self.pending_count], n)
        buffer.points, self.packed_scores = rows, packed_scores

    def score_pending(self, n: int) -> np.ndarray:
        """Score the `n` rows after the pending events, and make them pending."""
        scores, rows, state = np.empty(n), self.buffer.pending, self.reference.state
        start, stop = self.pending_count, self.pending_count + n
        score_rows(rows, self.packed_scores, start, stop, scores, self.level, True, state)
        self.pending_count = stop
        return scores

    def schedule_new_feature(self) -> None:
        """Schedule an early re-merge, because the next event has a new feature."""
        if self.merged and self.joining <= self.merged:
            self.joining = self.merged + self.pending_count + LATE_WARM_UP
            self.remerge_at = min(self.remerge_at, self.joining - self.merged)

    def learn_features(self) -> bool:
        """Start a re-merge: update the feature and score statistics with the pending events.

        Returns whether every feature is scored and has no missing value.
        """
        n, features = self.pending_count, self.features
        events, packed_scores = self.buffer.pending[:n], self.packed_scores[:n]
        start = int(self.calibration.starts[-1]) if self.merged else 0
        if self.merged - start >= _compute_interval(start, _BLOCK):
            start = self.merged
        decay = 0.5 ** (n / self.parameters.half_life)
        _add_moments(packed_scores, decay, self.moments)
        self.calibration.add_sample(events, packed_scores, start)
        self.top_outliers.add_events(events, packed_scores, self.merged)
        return features.learn_events(events, decay, self.moments[0], start, self.merged + n)

    def finish_remerge(self, is_complete: bool) -> None:
        """Finish a re-merge: update the grid, reduce the buffer and build a new reference."""
        n, features = self.pending_count, self.features
        decay = 0.5 ** (1 / self.parameters.half_life)
        pool = MergePool(self.buffer, self.packed_scores[:n], self.merged, decay)
        for column in () if is_complete else features.state[:, LIVE].nonzero()[0].tolist():
            pool.impute_column(column)
        summary = features.summarize_blocks()
        axes = make_axes(features, summary, self.order)
        cells = self.grid.assign_cells(pool.state, axes, summary, decay**n)

        now, phase = self.merged + n, (self.phase + _GOLDEN) % 1.0
        due, min_points = self.get_interval_after(now), self.parameters.min_points
        scores = np.empty(min(2 * n, due, self.max_spare_rows), np.float32)
        buffer = pool.reduce_points(cells, min_points, features.is_numeric, phase, len(scores))
        reference = self.build_reference(buffer, axes, now, self.level)
        # These lines make no call, so an interrupt leaves the re-merge either complete or due.
        self.buffer, self.reference, self.packed_scores = buffer, reference, scores
        self.merged, self.pending_count, self.remerge_at, self.phase = now, 0, due, phase
        self.top_outliers.rescore_batch(reference, self.remerges)
        self.remerges += 1

    def get_interval_after(self, now: int) -> int:
        """Return the number of events from a re-merge at the count `now` to the next."""
        interval = _compute_interval(now, self.parameters.remerge_every)
        return min(interval, self.joining - now) if self.joining > now else interval

    def build_reference(
        self, buffer: EntryBuffer, axes: np.ndarray, now: int, level: float
    ) -> Reference:
        """Build and calibrate the reference for `buffer`."""
        parameters, reference = self.parameters, Reference()
        share = parameters.n_neighbors / buffer.size
        horizon = min(float(now), parameters.half_life)
        factors = reference.load_entries(buffer, axes, self.features.sketch, share, now, horizon)
        scalars, last_ids = reference.scalars, buffer.event_ids[LAST]
        scalars["recurring_peak"] = self.calibration.find_recurring_peak(
            reference, factors, last_ids
        )
        scalars["gain"] = parameters.smoothing * self._compute_autocorrelation()
        scalars["levels"] = level
        return reference

    def _compute_autocorrelation(self) -> float:
        """Return the lag-1 autocorrelation of scores above the noise level, from 0 to 1."""
        count, total, squares, pairs = self.moments.tolist()
        baseline = total * total / count if count else 0.0
        if squares <= baseline * (1 + 1e-9):
            return 0.0
        correlation = min((pairs - baseline) / (squares - baseline), 1.0)
        return max(correlation - _NOISE_CORRELATION, 0.0) / (1 - _NOISE_CORRELATION)
