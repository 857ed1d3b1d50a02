"""Retains the highest-scoring events, which sampling would drop like any other."""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.stream.features import HUGE, pad_rows
from odavg_stream.stream.reference import Reference

CAPACITY = 128
_RESCORE_COUNT = 16  # rescored per re-merge, round-robin, to evict those that became normal


@kernel(_nrt=False)
def _insert_top(
    events: np.ndarray,
    packed_scores: np.ndarray,
    first: int,
    points: np.ndarray,
    event_ids: np.ndarray,
    min_scores: np.ndarray,
) -> None:
    lowest = -1
    for i in range(len(events)):
        if lowest < 0:
            lowest, lowest_score = 0, min_scores[0]
            for j in range(len(min_scores)):
                if min_scores[j] < lowest_score:
                    lowest, lowest_score = j, min_scores[j]
        # warm-up events get their scores when first rescored
        score = packed_scores[i] if first else HUGE
        if score > min_scores[lowest]:
            event_ids[lowest], min_scores[lowest] = first + i, score
            for j in range(events.shape[1]):
                points[lowest, j] = events[i, j]
            lowest = -1


class TopOutliers:
    """Events with their ids (-1 in a free slot) and the lowest score that each has had."""

    def __init__(self) -> None:
        self.points = np.zeros((0, 0))
        self.event_ids = np.zeros(0, np.int64)
        self.min_scores = np.zeros(0)

    def add_events(self, events: np.ndarray, packed_scores: np.ndarray, first: int) -> None:
        """Keep the top of the stored events and `events`, whose ids start at `first`."""
        count, size = len(self.event_ids), min(first + len(events), CAPACITY)
        if count < size:
            self.points, self.event_ids, self.min_scores = (
                pad_rows(part, size) for part in (self.points, self.event_ids, self.min_scores)
            )
            self.points[count:], self.event_ids[count:] = np.nan, -1
        _insert_top(events, packed_scores, first, self.points, self.event_ids, self.min_scores)

    def rescore_batch(self, reference: Reference, remerge_count: int) -> None:
        """Lower a batch of the stored scores to those against `reference`."""
        start = remerge_count * _RESCORE_COUNT % CAPACITY
        batch = slice(start, start + _RESCORE_COUNT)
        scores = reference.score_events(self.points[batch])
        np.minimum(self.min_scores[batch], scores, out=self.min_scores[batch])
