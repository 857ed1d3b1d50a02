"""Estimates the recurring peak of LOF on a stream, so that regular behaviour does not alert.

Heavy tails, flags and short periodic jobs are rare enough for a high LOF, but recur in every block.
One calibration sample is kept per block: its event at a high quantile of the scores. The samples
are rescored against each new reference, so that those that have become normal stop counting.
"""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.stream.features import BLOCKS, RECURRENT
from odavg_stream.stream.reference import Reference

_ABOVE = 0.006  # fraction of a block that scores above its sample; under the 1% target


@kernel(_nrt=False)
def _select_top(scores: np.ndarray, top: np.ndarray) -> int:
    """Fill `top` with the indices of the highest scores, in order, and return the last."""
    lowest = -np.inf
    for i in range(len(scores)):
        if i < len(top) or scores[i] > lowest:
            rank = min(i, len(top) - 1)
            while rank and scores[top[rank - 1]] < scores[i]:
                top[rank], rank = top[rank - 1], rank - 1
            top[rank] = i
            lowest = scores[top[min(i, len(top) - 1)]]
    return top[-1]


@kernel(_nrt=False)
def _find_recurring_peak(
    peaks: np.ndarray, starts: np.ndarray, factors: np.ndarray, times: np.ndarray
) -> float:
    """Return the highest peak reached in `RECURRENT` non-adjacent blocks, or in more blocks.

    Adjacent blocks can share one episode. Entries count too, since the samples may miss a peak.
    """
    for i in range(len(factors)):
        block = 0
        for start in starts[1:]:
            block += times[i] >= start
        peaks[block] = max(peaks[block], factors[i])
    highest = 1.0
    for peak in peaks:
        reached = apart = 0
        last = -2
        for block in range(len(peaks)):
            reached += peaks[block] >= peak
            if peaks[block] >= peak and block > last + 1:
                apart, last = apart + 1, block
        if apart >= RECURRENT or reached > RECURRENT:
            highest = max(highest, peak)
    return highest


class CalibrationSamples:
    """The calibration sample of each recent block, oldest first, and the block's first event."""

    def __init__(self) -> None:
        self.points = np.zeros((0, 0))
        self.starts = np.zeros(0, np.int64)

    def add_sample(self, events: np.ndarray, scores: np.ndarray, block_start: int) -> None:
        """Select the sample of the block that starts at `block_start` from its latest events."""
        index = _select_top(scores, np.empty(int(_ABOVE * len(scores)) + 1, np.int64))
        kept = slice(-1) if block_start in self.starts[-1:].tolist() else slice(1 - BLOCKS, None)
        points = np.concatenate([self.points[kept], events[index : index + 1]])
        self.points, self.starts = points, np.array([*self.starts[kept].tolist(), block_start])

    def find_recurring_peak(
        self, reference: Reference, factors: np.ndarray, times: np.ndarray
    ) -> float:
        """Return the recurring peak of LOF against an uncalibrated `reference`.

        `factors` holds the LOF of each entry, and `times` the id of its last event.
        """
        return _find_recurring_peak(
            reference.score_events(self.points), self.starts, factors, times
        )
