"""A chart as marks on two axes. The template charts.html draws it as SVG."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from odavg_stream.report.axes import Axis

_GAP_STEPS = 8  # a line is broken where no event came for this many typical steps

type Shape = Literal["area", "line", "dots"]


class Mark(NamedTuple):
    """Paths in the units of the axes, separated by NaN. `name` sets the colour and the legend."""

    name: str
    shape: Shape
    x: np.ndarray
    y: np.ndarray


class Chart(NamedTuple):
    """`marks` are drawn in order. Each of `labels` is an x, a y and a text."""

    title: str
    x_axis: Axis
    y_axis: Axis
    marks: list[Mark]
    labels: Sequence[tuple[float, float, str]] = ()
    note: str = ""

    def encode_path(self, mark: Mark) -> str:
        """Return a mark as SVG path data, in a view box of 2000 by 2000."""
        x, y = self.x_axis.locate_values(mark.x), 1 - self.y_axis.locate_values(mark.y)
        points = np.nan_to_num(2000 * np.column_stack([x, y]).clip(-9, 9)).round().astype(int)
        # "h0" makes a single point visible.
        runs = (orjson.dumps(points[run].ravel().tolist())[1:-1] for run in find_runs(x + y))
        return b"".join(b"M%bh0" % run for run in runs).decode()

    def locate_labels(self, min_distance: float) -> list[tuple[float, float, str]]:
        """Return the labels by position, without any within `min_distance` of an earlier one."""
        located: list[tuple[float, float, str]] = []
        for x, y, text in self.labels:
            x, y = self.x_axis.locate_values(x), self.y_axis.locate_values(y)
            distances = [max(abs(x - other[0]), abs(y - other[1])) for other in located]
            if not np.isnan(x + y) and min(distances, default=1) > min_distance:
                located.append((x, y, text))
        return located


def find_runs(values: np.ndarray) -> list[slice]:
    """Return the runs of `values` between NaNs."""
    edges = np.flatnonzero(np.diff(~np.isnan(values), prepend=False, append=False))
    return [slice(*pair) for pair in edges.reshape(-1, 2).tolist()]


def join_paths(name: str, shape: Shape, x: Sequence[Any], y: Sequence[Any]) -> Mark:
    """Return a mark of many paths. Item i of `x` and `y` holds vertex i of each, or of all."""
    vertices = np.stack(np.broadcast_arrays(*x, np.nan, *y, np.nan), axis=-1)
    return Mark(
        name, shape, vertices[..., : len(x) + 1].ravel(), vertices[..., len(x) + 1 :].ravel()
    )


def draw_spans(name: str, spans: Sequence[tuple[float, float] | None]) -> Mark:
    """Return a mark that fills the chart's height between each start and end."""
    start, end = np.reshape([span for span in spans if span], (-1, 2)).T
    return join_paths(name, "area", [start, end, end, start], [-np.inf, -np.inf, np.inf, np.inf])


def sort_with_gaps(x: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Sort `x` and `columns` by `x`, and insert NaN in each gap so that no line spans it."""
    order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    steps = np.diff(x[order])
    # Not the median: in a downsampled line, every other step is short.
    typical_step = np.quantile(steps[steps > 0], 0.75) if steps.any() else np.inf
    gaps = np.flatnonzero(steps > _GAP_STEPS * typical_step) + 1
    return [np.insert(column[order].astype(float), gaps, np.nan) for column in (x, *columns)]


def select_extremes(buckets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the indices of the lowest and the highest value of each bucket, ascending.

    >>> select_extremes(np.array([0, 0, 0, 1]), np.array([5, np.nan, 7, np.nan])).tolist()
    [0, 2, 3]
    """
    starts = np.flatnonzero(np.diff(np.sort(buckets), prepend=np.nan))
    return np.unique([np.lexsort((sign * values, buckets))[starts] for sign in (1, -1)])
