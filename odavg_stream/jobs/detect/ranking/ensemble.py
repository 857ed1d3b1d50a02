"""Streaming detectors that have learned a table's sample, each in another order."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from odavg_stream.jobs.detect.sample import hash_rows
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.results import Reason

DETECTOR_COUNT = 8  # each detector's buffer is a small random sample; averaging cuts variance
ROWS_PER_DETECTOR = 8192
SAMPLE_SIZE = DETECTOR_COUNT * ROWS_PER_DETECTOR
_MIN_EVENTS = 64  # a smaller table is repeated, to end the detector's warm-up
_BUFFER_SIZE = 256
_NEIGHBOURS = 20  # twice a stream's: a table's outliers are all in the reference, and in groups
_MIN_NEIGHBOUR_ROWS = 4  # with fewer, an outlier of a short table is its own neighbourhood
_TAIL_SHARE = 0.02  # share of a column, at each end, that may be errors; more form a cluster
_MIN_GAP = 0.5  # times the width of all the rest: 2 sigma of noise


class DetectorEnsemble:
    """Scores rows of floats, in which the columns `categorical` hold category codes."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray, categorical: Collection[int]) -> None:
        self.categorical = categorical
        indices = _resample_rows(rows, weights)
        rows = rows.copy()
        for j, column in enumerate(rows.T):
            if j not in categorical:
                low, high = _find_inlier_range(column[indices])
                column[(column < low) | (column > high)] = np.nan
        neighbours = _BUFFER_SIZE * min(_MIN_NEIGHBOUR_ROWS / len(indices), 0.5)
        self.detectors = []
        for seed in range(DETECTOR_COUNT):
            detector = ODAVG(
                n_neighbors=max(_NEIGHBOURS, round(neighbours)),
                buffer_size=_BUFFER_SIZE,
                half_life=math.inf,
                smoothing=0,
                seed=seed,
                categorical=map(str, categorical),
            )
            order = np.random.default_rng(seed).permutation(indices)[:ROWS_PER_DETECTOR]
            order = np.resize(order, max(len(order), _MIN_EVENTS))
            detector.learn_many(*to_detector_input(rows[order], categorical))
            self.detectors.append(detector)

    def score_rows(self, X: np.ndarray) -> np.ndarray:
        """Return the geometric mean of the detectors' scores."""
        arguments = to_detector_input(X, self.categorical)
        logs = sum(np.log(detector.score_many(*arguments)) for detector in self.detectors)
        return np.exp(logs / len(self.detectors))

    def explain_rows(
        self, X: np.ndarray, names: Sequence[str], labels: dict[float, str], max_reasons: int
    ) -> list[list[Reason]]:
        """Return up to `max_reasons` for each row, with the table's names and `labels`."""

        def decode_reason(reason: Reason) -> Reason:
            column, share, *values = reason
            j = int(str(column))
            if j in self.categorical:
                values = [labels[float(str(code))] for code in values]
            return Reason(names[j], share, *values)  # type: ignore[arg-type]

        explanations = self.detectors[0].explain_many(*to_detector_input(X, self.categorical))
        return [list(map(decode_reason, reasons[:max_reasons])) for reasons in explanations]


def to_detector_input(
    X: np.ndarray, categorical: Collection[int]
) -> tuple[np.ndarray | pa.Table, list[str] | None]:
    """Return the arguments that pass `X` to a detector. Columns are named by their indices."""
    names = [str(j) for j in range(X.shape[1])]
    if not categorical:
        return X, names
    columns = [
        pa.array(x, from_pandas=True).cast("int64").cast("string") if j in categorical else x
        for j, x in enumerate(np.ascontiguousarray(X.T))
    ]
    return pa.table(columns, names), None


def _find_inlier_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of a column without the values that a wide gap separates from the rest.

    A detector treats recurring values as normal. If learned, ten equal errors would mask each
    other, and every smaller error in their column.
    """
    values = np.sort(values[values == values]) / 2  # halved, so that differences stay finite
    tail = int(_TAIL_SHARE * len(values))
    if not tail or not (width := values[-1 - tail] - values[tail]):
        return -math.inf, math.inf
    gaps = np.flatnonzero(np.diff(values) / _MIN_GAP > width)
    below, above = gaps[gaps < tail], gaps[gaps >= len(values) - 1 - tail]
    low = 2 * values[below[-1] + 1] if len(below) else -math.inf
    return low, 2 * values[above[0]] if len(above) else math.inf


def _resample_rows(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return row indices in proportion to `weights`, in an order independent of column units."""
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.T])
    order = hash_rows(ranks.astype(np.uint64, order="C")).argsort(kind="stable")
    ends = weights[order].cumsum()
    n = min(round(ends[-1]), SAMPLE_SIZE)
    return order[ends.searchsorted((np.arange(n) + 0.5) * (ends[-1] / n))]
