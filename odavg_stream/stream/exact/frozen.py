"""The model that `ExactODAVG` scores against between two re-merges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from odavg_stream.core.lof import LocalOutlierFactors
from odavg_stream.core.steps import Grid


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """The grid and the kept events at one re-merge. Their LOF tables are built on first use."""

    grid: Grid
    values: np.ndarray
    rows: np.ndarray
    n_neighbors: int | None
    n_jobs: int | None

    @cached_property
    def factors(self) -> LocalOutlierFactors:
        return LocalOutlierFactors(self.values, self.n_neighbors, self.n_jobs, self.rows)

    def score_rows(self, X: np.ndarray) -> np.ndarray:
        """Return 0 for each row in a dense cell, and LOF against the kept events for the rest."""
        scores = np.zeros(len(X))
        sparse = np.flatnonzero(~self.grid.is_dense(X))
        if len(sparse):
            scores[sparse] = self.factors.score(X.take(sparse, axis=0), self.n_jobs)
        return scores

    def score_row(self, values: list[float]) -> float:
        """Return `score_rows` of one row, in half the time."""
        X = np.array([values])
        return 0.0 if self.grid.is_dense(X)[0] else self.factors.score(X).item()
