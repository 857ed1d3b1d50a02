"""ODAVG as a scikit-learn outlier detector."""

import copy
from numbers import Real
from typing import Any, Self

import numpy as np

from odavg_stream import checks, extras
from odavg_stream.batch.algorithms import fit_odavg
from odavg_stream.batch.inputs import as_bounds, as_table, check_grid
from odavg_stream.core.lof import LocalOutlierFactors

extras.import_extra("sklearn", "sklearn")

from joblib import effective_n_jobs  # noqa: E402
from sklearn.base import BaseEstimator, OutlierMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_AUTO_THRESHOLD = 1.5  # the LOF threshold of scikit-learn's LocalOutlierFactor
_TAIL = 0.05  # fraction of a column's values, at each end, that may be extreme
_FENCE = 1.5  # times the inner range: 6.6 sigma, so that Gaussian noise keeps its full range
_QUANTILE_ROWS = 1 << 16  # sample size for the fences
_LANDMARKS = 1024  # sample size for ranking the rows of dense cells


class ODAVGDetector(OutlierMixin, BaseEstimator):
    """Outlier detection by a variable grid and LOF, in scikit-learn's conventions.

    `fit` runs `batch.odavg` on bounds that exclude extreme values. The other methods treat each
    row as a new one: it scores 0 in a dense cell, and otherwise its LOF against the kept rows.

    Parameters
    ----------
    n_neighbors, n_bins, similarity, min_points, bounds
        As in `batch.odavg`. Without `bounds`, each column's range excludes extreme values. A
        row more than a bin outside is in no cell, and scores at least that number of bins.
    contamination : float or "auto"
        The share of the training rows that `predict` calls outliers, above 0 and at most 0.5.
        If the grid keeps fewer, rows of dense cells score between 0 and 0.5 to make up the share.
        "auto" calls a score above 1.5 an outlier.
    n_jobs : int, optional
        Threads. None is 1, unless in a `joblib.parallel_config`; -1 is all cores, -2 all but one.

    Attributes
    ----------
    scores_ : ndarray
        The score of each training row among the others. A dropped row has 0.
    result_ : Result
        The grid, the kept rows and their LOF.
    offset_ : float
        `decision_function` is `score_samples` minus this.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 2))
    >>> ODAVGDetector().fit(X).predict([[0, 0], [9, -9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        n_bins: int = 10,
        similarity: float = 0.5,
        min_points: int = 120,
        bounds: Any = None,
        contamination: float | str = 0.1,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_bins = n_bins
        self.similarity = similarity
        self.min_points = min_points
        self.bounds = bounds
        self.contamination = contamination
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run ODAVG on `X` and set the threshold. `y` is ignored."""
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise ValueError(
                f"contamination must be 'auto' or a number above 0 and at most 0.5, not {share!r}"
            )
        X, names = self._validate_table(X, reset=True)
        bounds, self._range = self.bounds, None
        if bounds is None:
            bounds = as_bounds([_compute_robust_range(column) for column in X.T], names)
            self._range = bounds, check_grid(self.n_bins, self.min_points)[0]
        outside, threads = self._count_bins_outside(X), self._count_threads()
        grid_settings = self.n_bins, self.similarity, self.min_points, bounds
        self.result_, self._grid, self._factors = fit_odavg(
            X, self.n_neighbors, *grid_settings, threads, names, np.flatnonzero(outside)
        )
        self.scores_ = np.maximum(self.result_.scores, outside)
        self._landmarks = None
        if share == "auto":
            self.offset_ = -_AUTO_THRESHOLD
            return self
        if self.result_.n_kept < float(share) * len(X):
            sample = np.random.default_rng(0).choice(len(X), min(len(X), _LANDMARKS), replace=False)
            self._landmarks = LocalOutlierFactors(X[sample], None, threads)
        self.offset_ = float(np.quantile(-self._score_rows(X), float(share)))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's score, negated: lower is more anomalous."""
        check_is_fitted(self)
        return 0.0 - self._score_rows(self._validate_table(X, reset=False)[0])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `score_samples` shifted so that outliers are negative."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each outlier and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib can return read-only arrays, for which every kernel would be recompiled.
        super().__setstate__(copy.deepcopy(state))

    def _validate_table(self, X: Any, reset: bool) -> tuple[np.ndarray, Any]:
        X = validate_data(self, X, dtype=np.float64, ensure_all_finite=False, reset=reset)
        return as_table(X, features=getattr(self, "feature_names_in_", None))

    def _count_threads(self) -> int:
        if self.n_jobs is not None:
            checks.validate_integer("n_jobs", self.n_jobs, -(2**31))
        return effective_n_jobs(self.n_jobs)

    def _score_rows(self, X: np.ndarray) -> np.ndarray:
        outside, threads = self._count_bins_outside(X), self._count_threads()
        sparse = ~self._grid.is_dense(X) | (outside > 0)
        scores = np.zeros(len(X))
        scores[sparse] = np.maximum(self._factors.score(X[sparse], threads), outside[sparse])
        if self._landmarks is not None:  # ordered by LOF, but below every kept row
            scores[~sparse] = 0.5 - 0.5 / (1 + self._landmarks.score(X[~sparse], threads))
        return scores

    def _count_bins_outside(self, X: np.ndarray) -> np.ndarray:
        """Return how many bins each row lies outside the fitted range, or 0 for up to one.

        The grid alone would put such a row in an end cell, and drop it if that cell is dense.
        """
        outside = np.zeros(len(X))
        if self._range is None:
            return outside
        (lo, hi), n_bins = self._range[0].T, self._range[1]
        width = (hi - lo) / n_bins
        width = np.where(width > 0, width, width.max() or np.finfo(float).tiny)
        rows, columns = divmod(np.flatnonzero((lo - width > X) | (hi + width < X)), X.shape[1])
        values = X[rows, columns]
        with np.errstate(over="ignore"):
            bins = np.maximum(lo[columns] - values, values - hi[columns]) / width[columns]
        np.maximum.at(outside, rows, np.minimum(bins, np.finfo(float).max))
        return outside


def _compute_robust_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of the values that lie within Tukey-style fences."""
    sample = values[:: len(values) // _QUANTILE_ROWS + 1]
    tails = [_TAIL, 1 - _TAIL]
    low, high = np.quantile(sample, tails, method="nearest").tolist()
    if low == high:  # nearly constant: use the distinct values
        others = np.quantile(np.unique(values), tails, method="nearest").tolist()
        low, high = min(low, others[0]), max(high, others[1])
    margin = _FENCE * (high - low)
    inside = values[(low - margin <= values) & (values <= high + margin)]
    return inside.min(), inside.max()
