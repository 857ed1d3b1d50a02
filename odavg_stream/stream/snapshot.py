"""The contents of an `ODAVG` checkpoint. The reference is rebuilt on loading."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.columns.schema import MAX_FEATURES, Schema
from odavg_stream.stream.buffer import FIRST, IMPUTED, LAST
from odavg_stream.stream.checkpoint import Arrays
from odavg_stream.stream.features import (
    BLOCKS,
    COUNT,
    EXCESS,
    HUGE,
    LIVE,
    SKETCH_WIDTH,
    SPREAD,
    STATES,
    STATISTICS,
    TEXT,
)
from odavg_stream.stream.metric import make_axes
from odavg_stream.stream.model import StreamModel
from odavg_stream.stream.scoring import unpack_nearest
from odavg_stream.stream.top_outliers import CAPACITY

_MAX_EVENTS = 2**62  # event counts must fit int64


def as_name(name: Any) -> Hashable:
    """Convert lists back to the tuples that JSON serialized as lists."""
    return tuple(map(as_name, name)) if isinstance(name, list) else name


def dump_model(model: StreamModel, schema: Schema) -> tuple[dict[str, Any], Arrays]:
    """Return a copy of the whole state, without unused capacity."""
    buffer, top_outliers, features = model.buffer, model.top_outliers, model.features
    d, n = len(schema.columns), model.pending_count
    labels = schema.select_labels(model.get_stored_rows()) if schema.labels else {}
    fields: dict[str, Any] = {
        "features": list(schema.columns),
        "text": sorted(schema.columns[name] for name in schema.categorical),
        "converted": sorted(schema.columns[name] for name in schema.converted),
        "array_width": schema.array_width,
        "labels": list(labels.items()),
        "merged": model.merged,
        "phase": model.phase,
    }
    arrays = {"arrivals": buffer.pending[:n, :d], "marks": model.packed_scores[:n]}
    if model.merged:
        fields |= {"remerges": model.remerges, "joining": model.joining}
        fields |= {"unit": buffer.unit, "level": float(model.level)}
        arrays |= {
            "state": features.state,
            "history": features.history,
            "sketch": features.sketch,
            "ranges": model.grid.ranges,
            "bin_counts": model.grid.counts,
            "entries": buffer.entries[:, :d],
            "masses": buffer.masses,
            "numbers": buffer.event_ids,
            "strongest": top_outliers.points[:, :d],
            "strongest_numbers": top_outliers.event_ids,
            "strengths": top_outliers.min_scores,
            "witnesses": model.calibration.points[:, :d],
            "block_starts": model.calibration.starts,
            "moments": model.moments,
        }
    return fields, {name: array.copy() for name, array in arrays.items()}


def restore_model(
    model: StreamModel, schema: Schema, fields: dict[str, Any], arrays: Arrays
) -> None:
    """Fill a new model and schema from `dump_model`.

    Kernels do no bounds checks, so everything is validated. Allocations follow the sizes of the
    arrays, never a stored count.
    """
    names = [as_name(name) for name in fields["features"]]
    schema.columns = {name: j for j, name in enumerate(names)}
    require_valid(isinstance(fields["features"], list), "features")
    require_valid(len(schema.columns) == len(names) <= MAX_FEATURES, "features")
    schema.categorical = {names[j] for j in fields["text"]}
    schema.converted = {names[j] for j in fields["converted"]} - schema.categorical
    schema.labels, width = dict(fields["labels"]), fields["array_width"]
    schema.array_width = None if width is None else checks.validate_integer("array_width", width)
    model.merged = checks.validate_integer("merged", fields["merged"], 0, _MAX_EVENTS)
    model.phase = checks.validate_fraction("phase", fields["phase"])
    model.resize_rows(len(names))
    if model.merged:
        _restore_learned(model, schema, fields, arrays)

    n = len(arrays["arrivals"])
    events = read_array(arrays, "arrivals", n, len(names), allow_nan=True)
    packed_scores = read_array(arrays, "marks", n, dtype=np.float32, minimum=0)
    require_valid(n <= model.remerge_at, "arrivals")
    require_valid((unpack_nearest(packed_scores) < max(len(model.buffer.masses), 1)).all(), "marks")
    model.buffer.points = np.concatenate([model.buffer.entries, events])
    model.packed_scores, model.pending_count = packed_scores, n
    if schema.categorical:  # rejects a category without a label
        labels = schema.select_labels(model.get_stored_rows()).values()
        require_valid(all(isinstance(label, str) for label in labels), "labels")


def _restore_learned(
    model: StreamModel, schema: Schema, fields: dict[str, Any], arrays: Arrays
) -> None:
    """Restore the state of the last re-merge. Newer features have only their values."""
    buffer, top_outliers, features = model.buffer, model.top_outliers, model.features
    d, known, m = len(schema.columns), len(arrays["state"]), len(arrays["masses"])
    k, blocks = len(arrays["strengths"]), len(arrays["block_starts"])
    require_valid(known <= d and k <= CAPACITY and 1 <= blocks <= BLOCKS, "array lengths")
    require_valid(1 <= m <= buffer.size, "entries")
    texts = [name in schema.categorical for name in schema.columns][:known]
    history = read_array(arrays, "history", known, BLOCKS, STATISTICS)
    require_valid((history[..., COUNT] >= 0).all() and (abs(history) <= 4 * HUGE).all(), "history")
    require_valid((history[..., SPREAD : EXCESS + 1] >= 0).all(), "history")
    sketch = read_array(arrays, "sketch", sum(texts), SKETCH_WIDTH, dtype=np.float32, minimum=0)
    state = read_array(arrays, "state", known, STATES, minimum=0)
    require_valid(state[:, TEXT].tolist() == texts, "state")
    features.state, features.history, features.sketch = state, history, sketch
    model.grid.ranges = read_array(arrays, "ranges", known, 2)
    model.grid.counts = read_array(arrays, "bin_counts", known, model.parameters.n_bins, minimum=0)

    buffer.points = read_array(arrays, "entries", m, d, allow_nan=True)
    buffer.masses = read_array(arrays, "masses", m)
    ids = read_array(arrays, "numbers", 3, m, dtype=np.int64, minimum=IMPUTED)
    buffer.unit = checks.validate_positive("unit", fields["unit"])
    require_valid(not np.isnan(buffer.points[:, :known][:, state[:, LIVE] > 0]).any(), "entries")
    require_valid(buffer.masses.min() > 0 and buffer.masses.max() <= 2 * _MAX_EVENTS, "masses")
    require_valid(ids.max() < model.merged and (ids[FIRST] <= ids[LAST]).all(), "numbers")
    buffer.set_event_ids(ids, model.merged)
    top_outliers.points = read_array(arrays, "strongest", k, d, allow_nan=True)
    top_outliers.event_ids = read_array(arrays, "strongest_numbers", k, dtype=np.int64, minimum=-1)
    top_outliers.min_scores = read_array(arrays, "strengths", k, minimum=0)
    model.calibration.points = read_array(arrays, "witnesses", blocks, d, allow_nan=True)
    model.calibration.starts = read_array(arrays, "block_starts", blocks, dtype=np.int64, minimum=0)
    model.moments = read_array(arrays, "moments", 4, minimum=0)
    model.joining = checks.validate_integer("joining", fields["joining"], 0)
    model.remerges = checks.validate_integer("remerges", fields["remerges"], 0)

    order = schema.get_column_order()
    model.order = order[order < known]
    level = 2 * checks.validate_fraction("level", fields["level"] / 2)
    axes = make_axes(features, features.summarize_blocks(), model.order)
    model.reference = model.build_reference(buffer, axes, model.merged, level)
    model.remerge_at = model.get_interval_after(model.merged)


def read_array(
    arrays: Arrays,
    name: str,
    *shape: int,
    dtype: Any = np.float64,
    minimum: int | None = None,
    allow_nan: bool = False,
) -> np.ndarray:
    """Return a copy of an array, validated for `shape`, `dtype` and finite values from `minimum`.

    With `allow_nan`, NaN is allowed too.
    """
    array = arrays[name]
    require_valid(array.shape == shape and array.dtype == dtype, name)
    require_valid(not np.isinf(array).any() if allow_nan else np.isfinite(array).all(), name)
    require_valid(minimum is None or (array >= minimum).all(), name)
    return np.array(array, order="C")


def require_valid(condition: object, part: str) -> None:
    """Reject a checkpoint, naming the invalid `part`, unless `condition` holds."""
    if not condition:
        raise ValueError(f"the checkpoint is malformed: invalid {part}")
