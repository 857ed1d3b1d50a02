"""The result types of the batch algorithms."""

from dataclasses import dataclass, field

import numpy as np

from odavg_stream import checks
from odavg_stream.core.steps import Grid


def find_highest(scores: np.ndarray, n: int) -> np.ndarray:
    """Return the indices of the `n` highest scores in descending order, with ties by index."""
    n = checks.validate_integer("n", n, 0)
    lowest = np.partition(scores, -n)[-n] if 0 < n < len(scores) else -np.inf
    candidates = np.flatnonzero(scores >= lowest)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:n]]


@dataclass(frozen=True, eq=False)
class Result:
    """The scores of a table's rows, and the grid that chose which to score.

    Attributes
    ----------
    scores : ndarray of float64
        LOF of each row among the kept rows. Higher is more anomalous. A dropped row has 0.
    kept : ndarray of bool
        Whether each row lies in a sparse cell.
    n_neighbors : int
        The k that was used.
    grid : Grid or None
        The intervals and occupied cells. None for `lof`.
    regions : ndarray of int or None
        For `omagt`, the region of each of the grid's cells, or -1 for a sparse one.
    """

    scores: np.ndarray
    kept: np.ndarray
    n_neighbors: int
    grid: Grid | None = field(default=None, repr=False)
    regions: np.ndarray | None = field(default=None, repr=False)

    def top(self, n: int) -> np.ndarray:
        """Return the row numbers of the `n` highest kept rows. Equal scores rank by row."""
        rows = np.flatnonzero(self.kept)
        return rows[find_highest(self.scores[rows], n)]

    @property
    def n_kept(self) -> int:
        """The number of rows that were scored."""
        return int(np.count_nonzero(self.kept))

    @property
    def n_cells(self) -> int:
        """The number of occupied cells."""
        return 0 if self.grid is None else len(self.grid.counts)

    @property
    def edges(self) -> list[np.ndarray]:
        """For each feature, the edges of its intervals, both ends included."""
        return [] if self.grid is None else self.grid.edges

    @property
    def n_regions(self) -> int:
        """The number of OMAGT's regions."""
        return 0 if self.regions is None else int(self.regions.max()) + 1


@dataclass(frozen=True, eq=False)
class Survivors:
    """The kept rows of a table that was summarized in chunks.

    Attributes
    ----------
    rows, points, scores : ndarray
        The row number (ascending), the values and the LOF of each kept row.
    grid : Grid
        The intervals and occupied cells.
    n_rows, n_neighbors : int
        The number of all rows, and the k that was used.
    """

    rows: np.ndarray
    points: np.ndarray
    scores: np.ndarray
    grid: Grid = field(repr=False)
    n_rows: int
    n_neighbors: int

    def top(self, n: int) -> np.ndarray:
        """Return the positions in `rows`, `points` and `scores` of the `n` highest scores."""
        return find_highest(self.scores, n)
