"""The heatmap of keys by time, which the report and the dashboard draw with one template."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from odavg_stream.report.axes import Axis

MAX_ROWS = 36
_LEVELS = ("empty", "unscored", "normal", "elevated", "alert", "severe", "silent")
_EMPTY, _UNSCORED, _NORMAL, _ELEVATED, _ALERT, _SEVERE, _SILENT = range(len(_LEVELS))
_ELEVATED_SHARE, _SEVERE_FACTOR = 0.7, 4.0  # of the threshold


class IncidentCells(NamedTuple):
    """An incident's first and last column, which may lie outside the heatmap."""

    key: Hashable
    first: float
    last: float
    is_open: bool
    kind: str


class HeatmapRow(NamedTuple):
    """One key. Each of `runs` is a first column, a number of columns and a level's name."""

    key: Hashable
    is_open: bool
    runs: list[tuple[int, int, str]]


class Heatmap(NamedTuple):
    """The worst of `key_count` keys."""

    rows: list[HeatmapRow]
    key_count: int
    column_count: int
    axis: Axis


def _encode_runs(levels: np.ndarray) -> list[tuple[int, int, str]]:
    starts = np.flatnonzero(np.diff(levels, prepend=-1))
    runs = zip(starts.tolist(), np.diff(starts, append=len(levels)).tolist(), strict=True)
    return [(start, length, _LEVELS[levels[start]]) for start, length in runs if levels[start]]


def build_heatmap(
    keys: Sequence[Hashable],
    scores: np.ndarray,
    thresholds: float | np.ndarray,
    incidents: Sequence[IncidentCells],
    axis: Axis,
) -> Heatmap:
    """Return the heatmap of the highest `scores` by key and column: -inf where there is no event.

    >>> scores = np.array([[-np.inf, 0.0, 1.0, 1.0, 50.0]])
    >>> build_heatmap(["web-1"], scores, 3.0, [], Axis(0, 5, [])).rows[0].runs
    [(1, 1, 'unscored'), (2, 2, 'normal'), (4, 1, 'severe')]
    """
    levels = np.where(scores < 0, _EMPTY, _UNSCORED) + (scores > 0)
    for factor in _ELEVATED_SHARE, 1.0, _SEVERE_FACTOR:
        levels += (scores > 0) & (scores > factor * thresholds)
    indices, is_open = {key: i for i, key in enumerate(keys)}, np.zeros(len(keys), bool)
    for incident in incidents:
        is_input_silent = incident.kind == "silence" and incident.key in (None, "")
        if (rows := slice(None) if is_input_silent else indices.get(incident.key)) is not None:
            cells = levels[rows, max(int(incident.first), 0) : max(int(incident.last) + 1, 0)]
            cells[:] = np.maximum(cells, _SILENT if incident.kind == "silence" else _ALERT)
            is_open[rows] |= bool(incident.is_open)
    has_events = levels.any(axis=1)
    ranks = np.lexsort(
        (-scores.max(axis=1), -(levels >= _ALERT).sum(axis=1), ~is_open, ~has_events)
    )
    # By name within the selection, so that related keys are adjacent and rows stay in position.
    selected = sorted(ranks[has_events[ranks]][:MAX_ROWS], key=lambda i: str(keys[i]))
    heatmap_rows = [
        HeatmapRow(keys[i], bool(is_open[i]), _encode_runs(levels[i])) for i in selected
    ]
    return Heatmap(heatmap_rows, int(has_events.sum()), scores.shape[1], axis)
