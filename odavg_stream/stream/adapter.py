"""Access to a detector's encoded rows, for a second model that scores the same events."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from odavg_stream.columns.names import is_code
from odavg_stream.columns.schema import Schema
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.features import SKETCH_WIDTH
from odavg_stream.stream.top_outliers import CAPACITY

_SPARE_ROWS = 256  # after a re-merge. More are allocated on demand, which adds little to a monitor
# In bytes, of the detector's objects and small arrays: for itself, and for each feature.
_BASE_BYTES, _BASE_FEATURE_BYTES = 8000, 1100


class DetectorAdapter:
    """Scores and learns through `detector`, so that an event is validated and encoded only once.

    Rows come with a layout number, which changes whenever the columns do. A new feature that is
    named like a code, such as `status`, is categorical unless it comes as a float.
    """

    __slots__ = ("detector",)

    def __init__(self, detector: ODAVG) -> None:
        self.detector = detector
        detector._model.max_spare_rows = _SPARE_ROWS

    @property
    def max_nbytes(self) -> int:
        """About the memory of the detector with its present features, just before a re-merge."""
        parameters, schema = self.detector._model.parameters, self.schema
        width = len(schema.columns)
        return (
            _BASE_BYTES
            + width * (_BASE_FEATURE_BYTES + 8 * parameters.n_bins)
            + parameters.buffer_size * (36 + 12 * width)  # with its column of the reference
            + parameters.remerge_every * (4 + 8 * width)
            + CAPACITY * (16 + 8 * width)
            + len(schema.categorical) * 4 * SKETCH_WIDTH
        )

    @property
    def schema(self) -> Schema:
        """The columns of the rows, and the labels of their categories."""
        return self.detector._schema

    def score_event(self, x: Mapping[Any, Any]) -> tuple[float, np.ndarray, int, int]:
        """Return an event's score, an array with its row, the row's index, and the layout."""
        detector = self.detector
        score = detector._score_event(x)
        if detector._encoded:
            new = detector._encoded.new
            if self._declare_codes(n for n in new if not isinstance(x[n], float | np.floating)):
                score = detector._score_event(x)
            detector._learn_names(x, detector._encoded)
        return score, detector._pending, detector._model.pending_count, detector._layout_version

    def learn_event(self) -> None:
        """Learn the event that was scored last."""
        detector = self.detector
        model = detector._model
        model.pending_count += 1
        if model.pending_count == model.remerge_at:
            detector._run_remerge()

    def iter_runs(
        self, X: Any, features: Sequence[Hashable] | None, non_float_names: Iterable[Hashable]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, int]]:
        """Learn a table, and yield the start, scores, rows and layout of each run of rows."""
        detector = self.detector
        self._declare_codes(non_float_names)
        for start, scores in detector.stretches(X, features):
            end = detector._model.pending_count
            rows = detector._pending[end - len(scores) : end]
            yield start, scores, rows, detector._layout_version

    def _declare_codes(self, names: Iterable[Hashable]) -> bool:
        schema = self.schema
        codes = {n for n in names if n not in schema.columns and is_code(n)} - schema.declared
        schema.declared |= codes
        return bool(codes)
