"""The settings of a batch run: those requested, and the rest chosen from the data.

No chosen setting depends on the order of the rows, on how they were split, on the number
of requested results or on the memory budget.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.batch.inputs import as_bounds, check_grid, check_scoring
from odavg_stream.batch.summary import Summary
from odavg_stream.core.lof import DEFAULT_NEIGHBORS, choose_k
from odavg_stream.jobs.detect.grid import Binning, ColumnRanges, fit_binning, fit_bounds
from odavg_stream.jobs.detect.statistics import ColumnStatistics

METHODS = ("odavg", "omagt", "lof")
_N_BINS, _SIMILARITY, _MIN_POINTS = 10, 0.5, 120  # the defaults of `batch.odavg`
_NEVER_DENSE = 2**62  # as `min_points`, this leaves no cell dense

# LOF needs ordinary rows around the outliers, so the grid keeps many more than are reported:
# half of a small table, this many times the root of a larger one, and at most _MAX_TARGET_ROWS.
_SQRT_ROWS_FACTOR = 60
_MAX_TARGET_ROWS = 100_000
_MAX_LOF_WORK = 1.5e11  # rows squared times features: seconds, even where no tree helps
_SMALL_TABLE = 25_000  # this many rows may be kept, whatever the number of features
_SIMILARITIES = (0.5, 0.6, 0.7, 0.8, 0.9)
_ISOLATED_SHARE = 0.1  # a cell with this share of `min_points` is nearly empty
# Outliers come in groups, which hide from a k below their size. Above 100, accuracy fell again.
_ROWS_PER_NEIGHBOUR = 100
_MAX_NEIGHBOURS = 100
_MAX_TOTAL_NEIGHBOURS = 6_000_000  # in all neighbourhoods together, which is under 100 MB


@dataclass(frozen=True)
class UserSettings:
    """The validated settings from the user. None means that a setting is chosen later."""

    method: str = "odavg"
    n_neighbors: int | None = None
    n_bins: int | None = None
    similarity: float | None = None
    min_points: int | None = None
    bounds: Any = None
    scale: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}")
        unused = {"omagt": ["similarity"], "lof": ["n_bins", "similarity", "min_points", "bounds"]}
        for name in unused.get(self.method, []):
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not apply to the method {self.method}")
        check_scoring(self.n_neighbors, None)
        n_bins = _get_or_default(self.n_bins, _N_BINS)
        check_grid(n_bins, _get_or_default(self.min_points, _MIN_POINTS))
        checks.validate_fraction("similarity", _get_or_default(self.similarity, _SIMILARITY))

    @property
    def is_adaptive(self) -> bool:
        """Whether unspecified settings are chosen from the data, not `batch`'s defaults."""
        return self.method != "lof" and self.bounds is None

    def get_explicit_bounds(self, features: Sequence[str]) -> np.ndarray | None:
        """Return the bounds if they were given as numbers."""
        is_data = isinstance(self.bounds, str) and self.bounds == "data"
        return None if self.bounds is None or is_data else as_bounds(self.bounds, features)


@dataclass(frozen=True, eq=False)
class DetectSettings:
    """All the settings of a run.

    Attributes
    ----------
    method, n_neighbors, n_bins, similarity, min_points
        As in `batch`.
    bounds : ndarray
        One (lo, hi) for each feature, after division by `scale`.
    scale : ndarray or None
        What each feature is divided by.
    """

    method: str
    n_neighbors: int
    n_bins: int
    similarity: float
    min_points: int
    bounds: np.ndarray
    scale: np.ndarray | None

    def arguments(self) -> dict[str, Any]:
        """Return the keywords with which the function `method` of `batch` gives the same result."""
        keywords: dict[str, Any] = {"n_neighbors": self.n_neighbors}
        if self.method == "lof":
            return keywords
        keywords["n_bins"] = self.n_bins
        if self.method == "odavg":
            keywords["similarity"] = self.similarity
        bounds = [tuple(pair) for pair in self.bounds.tolist()]
        return keywords | {"min_points": self.min_points, "bounds": bounds}


def choose_grid(
    requested: UserSettings, statistics: ColumnStatistics, features: Sequence[str]
) -> tuple[DetectSettings, ColumnRanges]:
    """Return the settings that the second pass needs, with `batch`'s defaults for the others."""
    lowest, highest = statistics.get_extremes()
    data_bounds = np.stack([lowest[0], highest[0]], axis=1)
    scale = np.ones(len(features))
    if requested.scale:
        ranges = np.diff(as_bounds(data_bounds, features))[:, 0]
        scale = np.where(ranges > 0, ranges, 1.0)
    min_points = min(_get_or_default(requested.min_points, _MIN_POINTS), _NEVER_DENSE)
    columns = ColumnRanges(statistics, scale, min_points)
    if requested.method == "lof":
        binning, min_points = Binning(np.zeros_like(data_bounds), 1), _NEVER_DENSE
    elif not requested.is_adaptive:
        bounds = _get_or_default(requested.get_explicit_bounds(features), data_bounds)
        binning = Binning(as_bounds(bounds / scale[:, None], features), requested.n_bins or _N_BINS)
    elif requested.n_bins is not None:
        binning = fit_bounds(columns, requested.n_bins)
    else:
        n = statistics.n_rows
        max_rows = max(math.sqrt(_MAX_LOF_WORK / max(len(features), 3)), _SMALL_TABLE)
        target_rows = min(n / 2, _SQRT_ROWS_FACTOR * math.sqrt(n), _MAX_TARGET_ROWS)
        # Fitted to the default, or the bins would undo whatever the user's min_points does.
        binning = fit_binning(columns, _MIN_POINTS, target_rows, max_rows)
    settings = DetectSettings(
        requested.method,
        requested.n_neighbors or DEFAULT_NEIGHBORS,
        binning.n_bins,
        _get_or_default(requested.similarity, _SIMILARITY) if requested.method == "odavg" else 1.0,
        min_points,
        binning.bounds,
        scale if requested.scale else None,
    )
    return settings, columns


def choose_scoring(
    requested: UserSettings, settings: DetectSettings, summary: Summary
) -> tuple[DetectSettings, int]:
    """Return the final settings, and the number of rows that they keep."""
    if requested.is_adaptive and requested.method == "odavg" and requested.similarity is None:
        settings = replace(settings, similarity=_choose_similarity(summary))
    grid, _ = summary.prune(settings.similarity)
    n_kept = int(grid.counts[~grid.dense].sum())
    k = choose_k(requested.n_neighbors, n_kept)
    if requested.is_adaptive and requested.n_neighbors is None and n_kept:
        max_k = min(_MAX_NEIGHBOURS, _MAX_TOTAL_NEIGHBOURS // n_kept)
        k = max(k, min(n_kept // _ROWS_PER_NEIGHBOUR, max_k))
    return replace(settings, n_neighbors=k), n_kept


def _choose_similarity(summary: Summary) -> float:
    """Return the paper's 0.5, raised until merging hides no isolated row in a dense cell.

    Merging looks at one feature at a time. Two evenly spread features that rise together merge
    into one cell, and a row far from their line would be dropped with all the others.
    """
    values, _, cells = summary.points
    lo, hi = summary.bounds.T
    is_outside = ((values < lo) | (values > hi)).any(axis=1)
    is_isolated = summary.cells.counts[cells] <= max(summary.min_points * _ISOLATED_SHARE, 1)
    isolated = values[is_outside | is_isolated]
    for similarity in _SIMILARITIES:
        grid, kept = summary.prune(similarity)
        if 2 * len(kept.rows) >= summary.n_points and not grid.is_dense(isolated).any():
            return similarity
    return 1.0


def _get_or_default(value: Any, default: Any) -> Any:
    return default if value is None else value
