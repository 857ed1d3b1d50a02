"""The river detector whose outliers equal the batch algorithm's."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from river import base

from odavg_stream import checks
from odavg_stream.batch.inputs import as_bounds, as_number, as_table, check_scoring
from odavg_stream.batch.summary import Summary, SummaryFullError
from odavg_stream.stream.checkpoint import Arrays, Checkpointed
from odavg_stream.stream.exact import snapshot
from odavg_stream.stream.exact.frozen import FrozenModel
from odavg_stream.stream.exclusive import reject_overlap
from odavg_stream.stream.results import Outlier

# A re-merge costs time in proportion to the entries. Past this many, re-merges are spaced by
# half the excess, which keeps the cost of an event constant.
_CHEAP_ENTRIES = 2048
_NAME_TYPES = str, int, float  # of features in a checkpoint
_MAX_PENDING = 4096  # single events buffered as Python floats, to be counted in one call

Names = Sequence[Hashable] | None


class ExactODAVG(Checkpointed, base.AnomalyDetector):
    """ODAVG on a stream, with exactly the outliers of `batch.odavg` on all events so far.

    It counts events per unmerged cell and buffers only those of sparse cells. A score is the
    paper's: 0 in a dense cell, and otherwise LOF against the kept events.

    Parameters
    ----------
    bounds : mapping or sequence of (lo, hi)
        The features and their ranges. Other keys and columns are ignored. A sequence names its
        features 0, 1, ... and takes a table's columns in order.
    n_neighbors, n_bins, similarity, min_points, n_jobs
        As in `batch.odavg`.
    buffer_size : int
        The limit on buffered events plus occupied cells. An event that exceeds it is rejected.
    remerge_every : int
        Events between re-merges, which renew what scores are measured against. With a large
        buffer, re-merges fall on multiples of it that grow with the buffer.

    Examples
    --------
    >>> model = ExactODAVG({"load": (0, 10)}, min_points=3)
    >>> for load in [1.1, 1.2, 1.3, 1.4, 4.0, 4.5, 5.0, 9.5]:
    ...     model.learn_one({"load": load})
    >>> model.outliers(1)
    [Outlier(index=7, score=9.0, x={'load': 9.5})]
    """

    _kind, _busy = "ExactODAVG", False

    def __init__(
        self,
        bounds: Mapping[Any, tuple[float, float]] | Sequence[tuple[float, float]],
        n_neighbors: int | None = None,
        n_bins: int = 10,
        similarity: float = 0.5,
        min_points: int = 120,
        buffer_size: int = 1_000_000,
        remerge_every: int = 500,
        n_jobs: int | None = None,
    ) -> None:
        self._named = isinstance(bounds, Mapping)
        size = len(bounds) if hasattr(bounds, "__len__") else 0
        self._features = list(bounds if isinstance(bounds, Mapping) else range(size))
        pairs = [(lo, hi) for lo, hi in as_bounds(bounds, self._features).tolist()]
        self.bounds = dict(zip(self._features, pairs, strict=True)) if self._named else pairs
        self.n_neighbors, self.n_jobs = check_scoring(n_neighbors, n_jobs)
        self.similarity = checks.validate_fraction("similarity", similarity)
        self.buffer_size = checks.validate_integer("buffer_size", buffer_size)
        self.remerge_every = checks.validate_integer("remerge_every", remerge_every)
        self._summary = Summary(pairs, n_bins, min_points)
        self.n_bins, self.min_points = self._summary.n_bins, self._summary.min_points
        self._frozen: FrozenModel | None = None
        self._next_remerge = self.remerge_every
        self._pending: list[list[float]] = []
        self._max_pending = 0

    @property
    def n_learned(self) -> int:
        """The number of events learned, merged ones included."""
        return self._summary.n_rows + len(self._pending)

    @reject_overlap
    def learn_one(self, x: dict[Any, Any]) -> None:
        """Learn one event. If it raises `ValueError`, the model is unchanged."""
        values = self._read_event(x)
        if len(self._pending) < self._max_pending:
            self._pending.append(values)
        else:
            self._learn_rows(np.array([values]))

    @reject_overlap
    def score_one(self, x: dict[Any, Any]) -> float:
        """Score one event against the last re-merge; 0.0 before the first."""
        values = self._read_event(x)
        return 0.0 if self._frozen is None else self._frozen.score_row(values)

    @reject_overlap
    def learn_many(self, X: Any, features: Names = None) -> None:
        """Learn all rows of an array or dataframe, or none. `features` names an array's columns."""
        self._learn_rows(self._read_table(X, features))

    @reject_overlap
    def score_many(self, X: Any, features: Names = None) -> np.ndarray:
        """Return `score_one` of each row."""
        X = self._read_table(X, features)
        return np.zeros(len(X)) if self._frozen is None else self._frozen.score_rows(X)

    @reject_overlap
    def score_learn_many(self, X: Any, features: Names = None) -> np.ndarray:
        """Score each row, then learn it, and return the scores."""
        X = self._read_table(X, features)
        scores = np.zeros(len(X))
        self._learn_rows(X, scores)
        return scores

    @reject_overlap
    def outliers(self, n: int) -> list[Outlier]:
        """Return the `n` highest events, as `batch.odavg` ranks all events learned so far."""
        n = checks.validate_integer("n", n, 0)
        result = self._flush_pending().detect(self.n_neighbors, self.similarity, self.n_jobs)
        top = result.top(n)
        events = [dict(zip(self._features, x, strict=True)) for x in result.points[top].tolist()]
        rows, scores = result.rows[top].tolist(), result.scores[top].tolist()
        return list(map(Outlier, rows, scores, events, strict=True))

    @reject_overlap
    def merge(self, other: ExactODAVG) -> Self:
        """Add the events of `other`, numbered after this model's own; re-merge; return self."""
        if not isinstance(other, ExactODAVG):
            raise TypeError(f"can only merge another ExactODAVG, not {type(other).__name__}")
        self._check_same_grid(other, "merge")
        if other.n_learned:
            summary = self._flush_pending()
            arrays = snapshot.dump_summary(summary) if other is self else other.__getstate__()[1]
            columns = [other._features.index(name) for name in self._features]
            arrays |= {name: arrays[name][:, columns] for name in ("cells", "points")}
            try:
                snapshot.add_summary(summary, arrays)
            except SummaryFullError as error:
                raise _build_full_error(error) from None
            self._schedule_remerge()
            self._freeze_model()
        return self

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a model with `new_params` applied, and with the events if `include_attributes`."""
        clone = super().clone(new_params)
        if include_attributes and self.n_learned:
            self._check_same_grid(clone, "clone the learned state")
            fields, arrays = self.__getstate__()
            fields["parameters"] = clone._get_params() | {"bounds": fields["parameters"]["bounds"]}
            clone.__setstate__((fields, arrays))
        return clone

    def _check_same_grid(self, other: ExactODAVG, action: str) -> None:
        for name in ("bounds", "n_bins", "min_points"):
            value, other_value = getattr(self, name), getattr(other, name)
            if value != other_value:
                raise ValueError(f"cannot {action}: {name} differs, {value} and {other_value}")

    def _read_event(self, x: Mapping[Any, Any]) -> list[float]:
        values = [x.get(name) for name in self._features]
        for j, value in enumerate(values):
            if type(value) is not float or not math.isfinite(value):
                values[j] = as_number(value, self.n_learned, self._features[j])
        return values  # type: ignore[return-value]

    def _read_table(self, X: Any, features: Names) -> np.ndarray:
        if self._named or features is not None:
            return as_table(X, self._features, features)[0]
        return as_table(as_table(X)[0], self._features)[0]

    def _flush_pending(self) -> Summary:
        """Return the summary, after adding the pending events and updating its limit."""
        self._summary.max_entries = None
        if self._pending:
            self._summary.add(np.array(self._pending))
        self._summary.max_entries = self.buffer_size
        self._pending, self._max_pending = [], 0
        return self._summary

    def _learn_rows(self, X: np.ndarray, scores: np.ndarray | None = None) -> None:
        """Learn checked rows, re-merging when due, and score each first if given `scores`."""
        summary = self._flush_pending()
        # An event adds two entries at most. Only a call that spans re-merges needs a copy.
        may_overflow = summary.n_entries + 2 * len(X) > self.buffer_size
        spans_remerge = summary.n_rows + len(X) > self._next_remerge
        needs_copy = spans_remerge and (may_overflow or scores is not None)
        before = copy.deepcopy(summary) if needs_copy else summary, self._frozen, self._next_remerge
        try:
            start = 0
            while start < len(X):
                stop = start + self._next_remerge - summary.n_rows
                if scores is not None and self._frozen is not None:
                    scores[start:stop] = self._frozen.score_rows(X[start:stop])
                summary.add(X[start:stop])
                if summary.n_rows == self._next_remerge:
                    self._schedule_remerge()
                    if scores is not None or self._next_remerge - summary.n_rows > len(X) - stop:
                        self._freeze_model()
                start = stop
        except ValueError as error:
            self._summary, self._frozen, self._next_remerge = before
            if isinstance(error, SummaryFullError):
                raise _build_full_error(error) from None
            raise
        capacity = (self.buffer_size - summary.n_entries) // 2
        self._max_pending = min(capacity, self._next_remerge - summary.n_rows - 1, _MAX_PENDING)

    def _schedule_remerge(self) -> None:
        gap = max(self._summary.n_entries - _CHEAP_ENTRIES, 0) // 2
        periods = (self._summary.n_rows + gap) // self.remerge_every + 1
        self._next_remerge = periods * self.remerge_every

    def _freeze_model(self) -> None:
        grid, kept = self._summary.prune(self.similarity)
        self._frozen = FrozenModel(grid, kept.values, kept.rows, self.n_neighbors, self.n_jobs)

    @reject_overlap
    def __getstate__(self) -> tuple[dict[str, Any], Arrays]:
        arrays = snapshot.dump_summary(self._flush_pending())
        if self._frozen is not None:
            arrays |= snapshot.dump_frozen(self._frozen)
        fields = {
            "parameters": self._get_params() | {"bounds": self._summary.bounds.tolist()},
            "features": self._features if self._named else None,
            "next_remerge": self._next_remerge,
        }
        return fields, arrays

    def __setstate__(self, state: tuple[dict[str, Any], Arrays]) -> None:
        fields, arrays = state
        parameters = dict(fields["parameters"])
        if fields["features"] is not None:
            parameters["bounds"] = dict(zip(fields["features"], parameters["bounds"], strict=True))
        ExactODAVG.__init__(self, **parameters)
        snapshot.add_summary(self._summary, arrays)
        due = fields["next_remerge"]
        self._next_remerge = checks.validate_integer("next_remerge", due, self.n_learned + 1)
        if "intervals" in arrays:
            frozen = snapshot.restore_frozen(self._summary, arrays)
            self._frozen = FrozenModel(*frozen, self.n_neighbors, self.n_jobs)

    def to_bytes(self) -> bytes:
        """Return the checkpoint that `save` would write."""
        for name in self._features:
            if not isinstance(name.item() if isinstance(name, np.generic) else name, _NAME_TYPES):
                raise ValueError(f"cannot save feature {name!r}: name it by text or a number")
        return super().to_bytes()

    @classmethod
    def _unit_test_params(cls) -> Any:
        yield {"bounds": {"V1": (-5, 5), "V2": (-5, 5), "V3": (-5, 5)}, "remerge_every": 50}

    def _unit_test_skips(self) -> set[str]:
        """These checks change the features, and the batch algorithm needs complete rows."""
        return {
            "check_disappearing_features",
            "check_emerging_features",
            "check_learn_many_matches_learn_one",
            "check_learn_one_constant",
            "check_radically_disappearing_features",
        }


def _build_full_error(error: ValueError) -> SummaryFullError:
    return SummaryFullError(
        f"buffer_size is too small: {error}. Nothing of this call was learned. Raise buffer_size, "
        "or make more cells dense with lower n_bins or min_points, or fewer features"
    )
