"""Migrates version 1 checkpoints of `ODAVG` to version 2."""

from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.columns.schema import MAX_FEATURES, Schema
from odavg_stream.stream import snapshot
from odavg_stream.stream.checkpoint import Arrays
from odavg_stream.stream.features import HUGE, RECURRENT, FeatureStatistics
from odavg_stream.stream.model import StreamModel
from odavg_stream.stream.snapshot import read_array, require_valid

_SHARED = "features", "array_width", "labels", "merged", "phase", "remerges", "joining", "unit"
_DRAWS = 4  # mean number of rows sampled per entry, to represent the stream so far


def is_version_1(arrays: Arrays) -> bool:
    """Detect the version by the array names, since a pickle has no header."""
    return "squared_spikes" in arrays


def restore_model(
    model: StreamModel, schema: Schema, fields: dict[str, Any], arrays: Arrays
) -> None:
    """Fill a new model and schema from version 1, and rescore its pending events."""
    d, merged = len(fields["features"]), checks.validate_integer("merged", fields["merged"], 0)
    require_valid(d <= MAX_FEATURES, "features")
    texts = read_array(arrays, "categorical", d, dtype=np.bool_)
    events = read_array(arrays, "arrivals", len(arrays["arrivals"]), d, allow_nan=True)
    fields = {name: fields[name] for name in _SHARED}
    fields |= {"text": texts.nonzero()[0].tolist(), "converted": [], "level": 0.0}
    arrays = arrays | {"arrivals": events, "marks": np.zeros(len(events), np.float32)}
    if merged:
        arrays |= _derive_arrays(arrays, texts, merged)
    snapshot.restore_model(model, schema, fields, arrays)
    model.pending_count = 0
    model.score_pending(len(events))


def _derive_arrays(arrays: Arrays, texts: np.ndarray, merged: int) -> Arrays:
    """Return the arrays that version 2 adds, estimated from the buffer.

    The old scales are discarded, since they may have decayed to 0. The old masses were already
    lowered for anomalous events, so every entry is fully trusted.
    """
    d, m = len(texts), len(arrays["masses"])
    entries = read_array(arrays, "entries", m, d, allow_nan=True)
    masses = read_array(arrays, "masses", m, minimum=0)
    require_valid(m and 0 < masses.sum() < np.inf and merged < 2**62, "masses")
    quantiles = (np.arange(_DRAWS * m) + 0.5) / (_DRAWS * m) * masses.sum()
    drawn = np.minimum(masses.cumsum().searchsorted(quantiles), m - 1)
    features = FeatureStatistics()
    features.add_columns([False] * d)
    features.learn_events(np.where(texts, np.nan, entries[drawn]), 1.0, 0.0, 0, merged)
    # so that no single episode overrides it
    features.history[:, 1:RECURRENT] = features.history[:, :1]
    event_ids = read_array(arrays, "numbers", m, dtype=np.int64)
    return {
        "state": np.column_stack([texts, arrays["live"], arrays["seen"], np.full(d, merged)]),
        "strengths": np.minimum(arrays["strengths"], HUGE),
        "history": features.history,
        "numbers": np.stack([event_ids, np.zeros(m, np.int64), np.full(m, merged - 1)]),
        "witnesses": np.full((1, d), np.nan),
        "block_starts": np.zeros(1, np.int64),
    }
