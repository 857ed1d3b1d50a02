"""The fast paths from users' events to a `StreamModel`: single events, and runs of rows."""

import math
import struct
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from odavg_stream.columns.schema import (
    MAX_FEATURES,
    MAX_LABEL,
    Encoded,
    Schema,
    as_numbers,
    find_first_value,
)
from odavg_stream.core.binding import bind_kernel
from odavg_stream.stream.exclusive import IN_USE
from odavg_stream.stream.model import StreamModel
from odavg_stream.stream.remerge import remerge_model
from odavg_stream.stream.scoring import FULL, score_next

_FAST_PATH_ERRORS = (KeyError, TypeError, ValueError, OverflowError, struct.error)
_CHUNK_ROWS = 4096  # rows per copy, for scoring without learning
_SPARE_LABELS = 512  # category labels that may accumulate before unused ones are dropped
_DERIVED = {"_n_features", "_pack", "_values", "_scored", "_encoded", "_pending", "_state"}


def _compile_and_score(*arguments: Any) -> float:
    """Bind the compiled entry point: the types never change, and dispatch is slow."""
    global _score_next
    _score_next = bind_kernel(score_next, *arguments)
    return _score_next(*arguments)


_score_next: Callable[..., float] = _compile_and_score


@lru_cache(maxsize=64)
def _build_readers(names: tuple[Hashable, ...]) -> tuple[Callable, Callable[..., bytes]]:
    """Return functions that select an event's values and pack them as doubles.

    Detectors share these, so that they stay in the CPU cache when thousands of detectors alternate.
    """
    if len(names) > 1:
        pick: Callable = itemgetter(*names)
    else:  # `itemgetter` would return no tuple
        pick = (lambda x: (x[names[0]],)) if names else lambda x: ()
    return pick, struct.Struct(f"{len(names)}d").pack


def _rebuild_detector(cls: type[IngestMixin], attributes: dict[str, Any]) -> IngestMixin:
    detector = object.__new__(cls)
    vars(detector).update(attributes)
    detector._bind_model()
    return detector


class IngestMixin:
    """A model with the schema of its events.

    It is a base class of `ODAVG` rather than a member, since one more call costs 5% of an event.
    For the same reason the single-event methods inline `reject_overlap`, and `score_one` inlines
    the common case of `_score_event`.
    """

    _busy = False
    _layout_version = 0  # incremented whenever the columns change

    def _set_model(self, model: StreamModel, schema: Schema) -> None:
        """Set the model and its schema, and prepare the fast path for them."""
        self._model, self._schema = model, schema
        self._codes: dict[Any, float] = {}
        self._layout_version += 1
        self._bind_model()

    def _bind_model(self) -> None:
        """Set the `_DERIVED` attributes."""
        names = list(self._schema.columns)
        self._n_features = len(names)
        pick, self._pack = _build_readers(tuple(names))
        self._values = self._build_reader(names, pick)
        self._scored: object = None  # the event in the row after the pending events
        self._encoded: Encoded | None = None  # its encoding, if it left the fast path
        self._bind_arrays()

    def reduce_in_process(self) -> tuple[Any, ...]:
        """Return a reduce value for `pickle` that has the objects as they are, unlike a checkpoint.

        It is for a pickle that this process will load, and skips all validation.
        """
        attributes = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return _rebuild_detector, (type(self), attributes)

    def _bind_arrays(self) -> None:
        """Cache references to the model's current arrays."""
        model = self._model
        self._pending, self._state = model.buffer.pending[: model.remerge_at], model.reference.state

    def _build_reader(self, names: list[Hashable], pick: Callable) -> Callable[[Any], Sequence]:
        """Return a function from a complete event with known categories to its values."""
        texts = [j for j, name in enumerate(names) if name in self._schema.categorical]
        codes = self._codes

        def read_with_codes(x: Any) -> list[Any]:
            values = list(pick(x))
            for j in texts:
                values[j] = codes[values[j]]
            return values

        return read_with_codes if texts else pick

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """Return the score of an event. Scoring changes no later result."""
        if self._busy:
            raise RuntimeError(IN_USE)
        self._busy = True
        try:
            if type(x) is dict and len(x) == self._n_features:
                model, pack, values, self._scored = self._model, self._pack, self._values, None
                try:
                    row = pack(*values(x))
                except _FAST_PATH_ERRORS:
                    pass
                else:
                    score = _score_next(
                        row, self._pending, model.packed_scores, model.pending_count, self._state
                    )
                    if score >= 0.0:
                        self._scored, self._encoded = x.copy(), None
                        return score
            score = self._score_event(x)
            self._scored = dict(x.items())
            if self._encoded and self._encoded.new:
                self._warn_if_unknown(self._encoded, self._encoded.values[: self._n_features], 3)
            return score
        finally:
            self._busy = False

    def _score_event(self, x: Mapping[Any, Any]) -> float:
        self._scored = self._encoded = None
        model, pack, values = self._model, self._pack, self._values
        try:
            if type(x) is not dict or len(x) != self._n_features:
                raise KeyError
            row = pack(*values(x))
        except _FAST_PATH_ERRORS:
            self._encoded = self._schema.encode_event(x)
            row = pack(*self._encoded.values[: self._n_features])
        score = _score_next(
            row, self._pending, model.packed_scores, model.pending_count, self._state
        )
        if score < 0.0:
            if score == FULL:
                self._reserve_pending(1)
                return self._score_event(x)
            self._schema.encode_event(x)  # raises the error that names the infinite feature
        return score

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        """Learn an event. If it raises `ValueError`, the model is unchanged."""
        if self._busy:
            raise RuntimeError(IN_USE)
        self._busy = True
        try:
            try:
                scored = type(x) is dict and x == self._scored
            except _FAST_PATH_ERRORS:  # a value that cannot be compared, such as an array
                scored = False
            if not scored:
                self._score_event(x)
            if self._encoded:
                self._learn_names(x, self._encoded)
            model, self._scored = self._model, None
            model.pending_count += 1
            if model.pending_count == model.remerge_at:
                self._run_remerge()
        finally:
            self._busy = False

    def _learn_names(self, x: Mapping[Any, Any], encoded: Encoded) -> None:
        """Register an event's new features, which did not affect its score, and categories."""
        if encoded.new:
            self._register_features(encoded.new)
            self._pending[self._model.pending_count, : len(encoded.values)] = encoded.values
        self._schema.labels.update(encoded.labels)
        for name in self._schema.categorical:
            value, code = x.get(name), encoded.values[self._schema.columns[name]]
            if type(value) in (str, int) and code == code and len(str(value)) <= MAX_LABEL:
                self._codes[value] = code

    def _warn_if_unknown(self, encoded: Encoded, known_values: Any, stacklevel: int) -> None:
        if self._model.merged and np.isnan(known_values).all():
            warnings.warn(
                f"none of the features {list(encoded.new)!r:.200} is known, so the score says "
                f"nothing: the model has learned {list(self._schema.columns)!r:.200}",
                stacklevel=stacklevel,
            )

    def _score_rows(self, encoded: Encoded) -> np.ndarray:
        """Score each row as if it were the next event."""
        model, scores = self._model, np.empty(len(encoded.values))
        if encoded.new:
            known = [name in self._schema.columns for name in encoded.names]
            self._warn_if_unknown(encoded, encoded.values[:, known], 5)
        write = self._build_writer(encoded)
        rows = np.empty((min(len(scores), _CHUNK_ROWS), model.width))
        for start in range(0, len(scores), _CHUNK_ROWS):
            chunk = rows[: len(scores) - start]
            write(start, chunk)
            scores[start : start + _CHUNK_ROWS] = model.reference.score_events(chunk, model.level)
        return scores

    def _learn_rows(self, encoded: Encoded) -> Iterator[tuple[int, np.ndarray]]:
        """Score and learn each row; yield each run's scores before the re-merge that ends it."""
        model, schema, start, n_rows = self._model, self._schema, 0, len(encoded.values)
        texts = {n for n in encoded.names if encoded.new.get(n, n in schema.categorical)}
        is_complete = False  # whether all the table's columns are features
        layout = None
        while start < n_rows:
            self._scored = None
            self._reserve_pending(n_rows - start)
            n = min(n_rows - start, model.remerge_at - model.pending_count)
            if layout != self._layout_version or not is_complete:
                n = self._update_schema(encoded, texts, start, n)
                layout, write = self._layout_version, self._build_writer(encoded)
                is_complete = all(name in schema.columns for name in encoded.names)
            rows = self._pending[model.pending_count : model.pending_count + n]
            write(start, rows)
            scores = model.score_pending(n)
            if texts:
                schema.labels |= schema.select_labels([rows], encoded.labels)
            try:
                yield start, scores
            finally:
                if model.pending_count == model.remerge_at:
                    self._run_remerge()
            start += n

    def _update_schema(self, encoded: Encoded, texts: set[Hashable], start: int, n: int) -> int:
        """Update the schema for a table at row `start`, as learning its rows one by one would.

        Returns how many of the next `n` rows can be learned before the next update.
        """
        new = {}
        for j, name in enumerate(encoded.names):
            column = encoded.values[start:, j]
            if name in texts and name in self._schema.converted:
                column[:] = as_numbers(column, encoded.labels)
                texts.remove(name)
            elif name not in self._schema.columns:
                if first := find_first_value(column[:n]):
                    n = first
                else:
                    new[name] = name in texts
        if new:
            self._register_features(new)
        return min(n, self._model.remerge_at - self._model.pending_count)

    def _build_writer(self, encoded: Encoded) -> Callable[[int, np.ndarray], None]:
        """Return a function that copies rows of `encoded`, from a start index, to model rows."""
        columns = self._schema.columns
        is_identity = encoded.names == list(columns)
        sources = [j for j, name in enumerate(encoded.names) if name in columns]
        targets = [columns[encoded.names[j]] for j in sources]

        def write(start: int, rows: np.ndarray) -> None:
            values = encoded.values[start : start + len(rows)]
            if is_identity and rows.shape == values.shape:
                rows[:] = values
            else:
                rows[:] = math.nan
                rows[:, targets] = values[:, sources]

        return write

    def _register_features(self, new: dict[Hashable, bool]) -> None:
        """Add the new features of the next event."""
        model, known = self._model, len(self._schema.columns)
        if known + len(new) > model.width:
            # Spare columns amortize the copy of the buffer over many new features.
            model.resize_rows(known + max(len(new), known // 8))
        for name, categorical in new.items():
            self._schema.add_feature(name, categorical)
        model.schedule_new_feature()
        if model.pending_count and known + 2 * len(new) > MAX_FEATURES:
            model.remerge_at = model.pending_count + 1  # only a re-merge frees columns
        self._set_model(model, self._schema)

    def _reserve_pending(self, n: int) -> None:
        """Allocate rows for `n` more pending events, or for all until the next re-merge."""
        model = self._model
        if model.pending_count == model.remerge_at:  # after a paused `stretches`, or an interrupt
            self._run_remerge()
        if min(model.pending_count + n, model.remerge_at) > len(self._pending):
            model.reserve_pending(max(model.pending_count + n, 2 * model.pending_count))
            self._bind_arrays()

    def _run_remerge(self) -> None:
        try:
            if remerge_model(self._model, self._schema):
                self._set_model(self._model, self._schema)
            self._bind_arrays()
        except BaseException:  # such as KeyboardInterrupt, after which the model must stay usable
            self._set_model(self._model, self._schema)
            raise
        if len(self._schema.labels) + len(self._codes) > _SPARE_LABELS:
            self._schema.labels = labels = self._schema.select_labels(self._model.get_stored_rows())
            for value in [value for value, code in self._codes.items() if code not in labels]:
                del self._codes[value]
