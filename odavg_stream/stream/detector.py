"""`ODAVG`: the river detector for endless streams."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from river import base

from odavg_stream import checks
from odavg_stream.columns.schema import Schema
from odavg_stream.core.mass import MAX_ENTRIES
from odavg_stream.stream import inspection, migration, snapshot
from odavg_stream.stream.checkpoint import Arrays, Checkpointed
from odavg_stream.stream.exclusive import reject_overlap
from odavg_stream.stream.ingest import IngestMixin
from odavg_stream.stream.model import DetectorParameters, StreamModel
from odavg_stream.stream.results import GridView, Outlier, Reason

MAX_BINS = 4096
MAX_REMERGE_EVERY = 100_000  # that many pending events are held in memory

Names = Sequence[Hashable] | None


class ODAVG(IngestMixin, base.AnomalyDetector, Checkpointed):
    """Outlier detector for endless streams: a variable grid, a sparse buffer and LOF.

    Each feature is cut into bins over a range that follows the data, and similar adjacent bins
    merge into intervals. Events of sparse cells are kept in a bounded buffer, while a dense cell
    keeps only weighted centroids. An event's score is its LOF against those, raised where its
    whole neighbourhood is sparse. About 1 is normal, recurring behaviour stays below 3,
    there is no upper limit, and the first 32 events score 0.0.

    Features need no scaling. They may be missing, appear late, or be text. Memory and the time
    for an event are constant. One instance serves one thread at a time: a call that overlaps
    another raises `RuntimeError`.

    Parameters
    ----------
    n_neighbors
        The size of a neighbourhood: it holds `n_neighbors / buffer_size` of the recent events.
    n_bins
        Bins for each feature.
    similarity
        Adjacent bins merge when the smaller count over the larger is above this.
    min_points
        A cell is dense when it holds more than this many recent events.
    buffer_size
        The maximum number of entries, events and centroids, that an event is compared with.
    remerge_every
        Events between re-merges, which come sooner early in a stream. What is learned affects
        the reference from the next re-merge on.
    half_life
        Events after which an event counts half.
    smoothing
        Where successive scores are correlated, as in sensor data, how far a score moves towards
        the recent ones, from 0 to 1. It does nothing on independent events.
    seed
        Seed of the sampling. With None, each instance draws its own.
    categorical
        Features whose numbers are codes, such as a port. Text is categorical by itself.

    Examples
    --------
    >>> import numpy as np
    >>> model = ODAVG()
    >>> for cpu, disk in np.random.default_rng(0).normal((30, 500), (2, 40), (5000, 2)):
    ...     model.learn_one({"cpu": cpu, "disk": disk})
    >>> model.score_one({"cpu": 31, "disk": 480}) < 1.3
    True
    >>> model.score_one({"cpu": 55, "disk": 480}) > 10
    True
    >>> model.explain_one({"cpu": 55, "disk": 480})[0].feature
    'cpu'
    """

    _kind, _version = "ODAVG", 2

    def __init__(
        self,
        n_neighbors: int = 10,
        n_bins: int = 10,
        similarity: float = 0.5,
        min_points: float = 30,
        buffer_size: int = 256,
        remerge_every: int = 1536,
        half_life: float = 4000,
        smoothing: float = 0.85,
        seed: int | None = 0,
        categorical: Iterable[Hashable] | None = None,
    ) -> None:
        parameters = DetectorParameters(
            checks.validate_integer("n_neighbors", n_neighbors),
            checks.validate_integer("n_bins", n_bins, 1, MAX_BINS),
            checks.validate_fraction("similarity", similarity),
            0.0
            if min_points == 0
            else checks.validate_positive("min_points", min_points, finite=False),
            checks.validate_integer("buffer_size", buffer_size, 4, MAX_ENTRIES),
            checks.validate_integer("remerge_every", remerge_every, 1, MAX_REMERGE_EVERY),
            checks.validate_positive("half_life", half_life, finite=False),
            checks.validate_fraction("smoothing", smoothing),
            None if seed is None else checks.validate_integer("seed", seed, 0),
        )
        self.n_neighbors = n_neighbors
        self.n_bins = n_bins
        self.similarity = similarity
        self.min_points = min_points
        self.buffer_size = buffer_size
        self.remerge_every = remerge_every
        self.half_life = half_life
        self.smoothing = smoothing
        self.seed = seed
        self.categorical = _parse_categorical(categorical) or None  # river fails on an empty tuple
        self._set_model(StreamModel(parameters), Schema(self.categorical or ()))

    @property
    def n_learned(self) -> int:
        """The number of events learned."""
        return self._model.merged + self._model.pending_count

    @property
    def warm(self) -> bool:
        """Whether the warm-up, in which every score is 0.0, is over."""
        return self._model.merged > 0

    @reject_overlap
    def score_many(self, X: Any, features: Names = None) -> np.ndarray:
        """Return `score_one` of each row of a 2-D array or dataframe.

        `features` names an array's columns, which are otherwise 0, 1, 2 and so on.
        """
        return self._score_rows(self._schema.encode_table(X, features))

    @reject_overlap
    def learn_many(self, X: Any, features: Names = None) -> None:
        """Learn each row in turn. If one is rejected, none is learned."""
        for _ in self._iter_runs(X, features):
            pass

    @reject_overlap
    def score_learn_many(self, X: Any, features: Names = None) -> np.ndarray:
        """Score each row and then learn it, exactly as the single calls would."""
        return np.concatenate([np.empty(0)] + [run for _, run in self._iter_runs(X, features)])

    def stretches(self, X: Any, features: Names = None) -> Iterator[tuple[int, np.ndarray]]:
        """Run `score_learn_many`, yielding the first row index and the scores of each run of rows.

        Runs end at re-merges. While the generator is suspended, `explain_one` explains any row of
        the run as it would have before learning it. Make no other call then.
        """
        runs = self._iter_runs(X, features)
        try:
            while run := self._call_exclusively(next, runs, None):
                yield run
        finally:
            self._call_exclusively(runs.close)

    @reject_overlap
    def _call_exclusively(self, call: Callable[..., Any], *arguments: Any) -> Any:
        return call(*arguments)

    def _iter_runs(self, X: Any, features: Names) -> Generator[tuple[int, np.ndarray]]:
        encoded = self._schema.encode_table(X, features)
        if features is None and isinstance(X, np.ndarray | list | tuple) and len(X):
            self._schema.array_width = len(encoded.names)
        yield from self._learn_rows(encoded)

    @reject_overlap
    def outliers(self, n: int = 10) -> list[Outlier]:
        """Return the `n` stored events with the highest current unsmoothed score, highest first.

        The stored events are the buffer, the pending events and the top 128 outliers of the stream.
        """
        return inspection.find_top_outliers(
            self._model, self._schema, checks.validate_integer("n", n, 0)
        )

    @reject_overlap
    def explain_one(self, x: Mapping[Any, Any]) -> list[Reason]:
        """Return each scored feature's share of the event's distance from its neighbours.

        The largest comes first, and they add up to 1. During the warm-up there are none.
        """
        return inspection.explain_event(self._model, self._schema, self._schema.encode_event(x))

    @reject_overlap
    def explain_many(self, X: Any, features: Names = None) -> list[list[Reason]]:
        """Return `explain_one` of each row of a 2-D array or dataframe."""
        encoded, names = self._schema.encode_table(X, features), list(self._schema.columns)
        rows = np.empty((len(encoded.values), len(names)))
        self._build_writer(encoded)(0, rows)
        events = (encoded._replace(names=names, values=row) for row in rows.tolist())
        return [inspection.explain_event(self._model, self._schema, event) for event in events]

    @reject_overlap
    def grid_view(self) -> GridView:
        """Return the grid and the reference set as of the last re-merge."""
        return inspection.build_grid_view(self._model, self._schema)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a detector with the same parameters, except `new_params`.

        `include_attributes` copies the learned state too, and raises `ValueError` for a parameter
        that conflicts with it.
        """
        clone = super().clone(new_params)
        if include_attributes:
            fields, arrays = self.__getstate__()
            self._check_state_fits(clone)
            if clone.seed != self.seed:
                fields["phase"] = clone._model.phase
            clone.__setstate__((fields | {"parameters": clone._get_params()}, arrays))
        return clone

    def _check_state_fits(self, clone: ODAVG) -> None:
        model, schema, entry_count = self._model, self._schema, len(self._model.buffer.masses)
        numeric = (schema.columns.keys() - schema.categorical) & set(clone.categorical or ())
        if entry_count > clone.buffer_size:
            name, cause = "buffer_size", f"the model has {entry_count} entries"
        elif model.merged and clone.n_bins != model.parameters.n_bins:
            name, cause = "n_bins", f"the model has counts for {model.parameters.n_bins} bins"
        elif model.merged and model.pending_count > clone.remerge_every:
            name, cause = "remerge_every", f"{model.pending_count} events are pending"
        elif numeric:
            name, cause = "categorical", f"the model has learned {numeric.pop()!r} as a number"
        else:
            return
        raise ValueError(
            f"cannot clone the learned state with {name}={getattr(clone, name)!r}: {cause}"
        )

    @reject_overlap
    def __getstate__(self) -> tuple[dict[str, Any], Arrays]:
        fields, arrays = snapshot.dump_model(self._model, self._schema)
        parameters = self._model.parameters._asdict() | {"categorical": self.categorical}
        return fields | {"parameters": parameters}, arrays

    def __setstate__(self, state: tuple[dict[str, Any], Arrays]) -> None:
        ODAVG.__init__(self, **state[0]["parameters"])
        reader = migration if migration.is_version_1(state[1]) else snapshot
        reader.restore_model(self._model, self._schema, *state)
        self._set_model(self._model, self._schema)


def _parse_categorical(categorical: Any) -> tuple[Hashable, ...]:
    if categorical is None:
        return ()
    if isinstance(categorical, str):
        return (categorical,)
    if not isinstance(categorical, Iterable):
        raise ValueError(f"categorical must be a list of feature names, not {categorical!r}")
    return tuple(map(snapshot.as_name, categorical))
