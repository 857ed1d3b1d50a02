"""The charts of a grid: its intervals, dense cells, sparse points and outliers."""

import numpy as np

from odavg_stream.report.axes import MAX_PLOT_VALUE, create_number_axis
from odavg_stream.report.charts import find_limits
from odavg_stream.report.formatting import format_text
from odavg_stream.report.grid_data import GridPlotData
from odavg_stream.report.plot import Chart, join_paths

_MAX_INTERVALS = 64  # finer ones are indistinguishable, and their cells would enlarge the page
_MAX_EXTENSION = 12  # grid widths by which an axis may extend to include outliers
_MAX_NUMBERED = 10


class _FeatureAxis:
    """One feature along one axis. Without a feature, everything lies at half height."""

    def __init__(self, data: GridPlotData, feature: int | None) -> None:
        if feature is None:
            self.edges, self.dense = np.array([0.0, 1.0]), np.zeros(len(data.dense), int)
            self.points, outliers = np.full(len(data.points), 0.5), np.full(len(data.outliers), 0.5)
        else:
            edges = data.edges[feature].clip(-MAX_PLOT_VALUE, MAX_PLOT_VALUE)
            step = -(-(len(edges) - 1) // _MAX_INTERVALS)
            self.edges = np.append(edges[:-1:step], edges[-1])
            self.dense = data.dense[:, feature] // step
            self.points, outliers = data.points[:, feature], data.outliers[:, feature]
        low, high = self.edges[0], self.edges[-1]
        if high - low <= 1e-12 * abs(high):  # a constant feature needs a non-zero interval width
            half = abs(high) * 0.01 or 0.5
            self.edges = np.linspace(low := low - half, high := high + half, len(self.edges))
        extension = _MAX_EXTENSION * (high - low)
        self.is_outside = (outliers < low - extension) | (outliers > high + extension)
        self.outliers = np.where(self.is_outside, np.nan, outliers)
        axis = create_number_axis(*find_limits(self.edges, self.outliers))
        self.axis = axis._replace(ticks=[]) if feature is None else axis


def create_grid_chart(data: GridPlotData, features: tuple[int, ...], point_name: str) -> Chart:
    """Draw one or two `features`. `point_name` is the points' entry in the legend."""
    x, y = (_FeatureAxis(data, feature) for feature in (*features, None)[:2])
    columns, rows = np.unique(np.column_stack([x.dense, y.dense]), axis=0).T
    corners_x = [x.edges[columns + i] for i in (0, 1, 1, 0)]
    marks = [join_paths("dense cell", "area", corners_x, [y.edges[rows + i] for i in (0, 0, 1, 1)])]
    if data.has_grid:
        marks.append(join_paths("grid", "line", [x.edges] * 2, [*y.edges[[0, -1]]]))
        marks.append(join_paths("grid", "line", [*x.edges[[0, -1]]], [y.edges] * 2))
    marks.append(join_paths(point_name, "dots", [x.points], [y.points]))
    marks.append(join_paths("outlier", "dots", [x.outliers], [y.outliers]))
    labels = zip(x.outliers, y.outliers, map(str, range(1, _MAX_NUMBERED + 1)), strict=False)
    note = ""
    if outside := [str(i + 1) for i in np.flatnonzero(x.is_outside | y.is_outside)]:
        suffix = f" and {len(outside) - _MAX_NUMBERED} more" if outside[_MAX_NUMBERED:] else ""
        note = f"Beyond the axes: {', '.join(outside[:_MAX_NUMBERED])}{suffix}"
    title = " against ".join(format_text(data.features[j], 40) for j in features[::-1])
    return Chart(title, x.axis, y.axis, marks, list(labels), note)
