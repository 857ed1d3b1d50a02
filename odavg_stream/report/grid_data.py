"""A grid with its points and outliers, the same for a stream's model and a batch result."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from odavg_stream.stream.results import GridView, Outlier

_MAX_PANELS = 3


class GridPlotData(NamedTuple):
    """The contents of a grid plot. Each array has one column for a feature.

    `dense` holds the interval indices of the dense cells, and `outliers` the highest first.
    Without a grid, `edges` holds only the range to show.
    """

    features: Sequence[Hashable]
    edges: Sequence[np.ndarray]
    dense: np.ndarray
    points: np.ndarray
    outliers: np.ndarray
    has_grid: bool = True

    @classmethod
    def from_model(cls, view: GridView, outliers: Sequence[Outlier]) -> GridPlotData:
        """Return the plot data of a streaming detector, whose centroids mark its dense cells."""
        centroids = view.points[view.dense]
        cells = [
            np.searchsorted(edges[1:-1], column, "right")
            for edges, column in zip(view.edges, centroids.T, strict=True)
        ]
        values = [[outlier.x.get(name, np.nan) for name in view.features] for outlier in outliers]
        return cls(
            view.features,
            view.edges,
            np.column_stack(cells),
            view.points[~view.dense],
            np.array(values, float).reshape(len(values), len(view.features)),
        )

    def rank_features(self) -> list[int]:
        """Return the feature indices, ordered by how much the top outliers deviate in each."""
        weights = np.zeros(len(self.features))
        if len(self.points) and len(self.outliers):
            with np.errstate(all="ignore"):
                points = np.nan_to_num(self.points)
                median = np.median(points, axis=0)
                spread = np.abs(points - median).mean(axis=0) + np.finfo(float).tiny
                distances = np.nan_to_num(np.abs(self.outliers - median) / spread)
                shares = np.nan_to_num(distances / distances.max(axis=1, keepdims=True))
            weights = (shares**2 / np.arange(1, len(distances) + 1)[:, None]).sum(axis=0)
        return np.argsort(-weights, kind="stable").tolist()

    def select_panels(self) -> list[tuple[int, ...]]:
        """Return the features of each panel: pairs, or the only one."""
        ranked = self.rank_features()
        if len(ranked) >= 2 * _MAX_PANELS:
            return [(ranked[2 * i], ranked[2 * i + 1]) for i in range(_MAX_PANELS)]
        return [*combinations(ranked, min(len(ranked), 2))][:_MAX_PANELS]
