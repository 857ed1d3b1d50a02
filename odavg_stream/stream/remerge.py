"""A re-merge of a model with named features, which may change their type or expire."""

import numpy as np

from odavg_stream.columns.schema import Schema, as_numbers
from odavg_stream.stream.features import LAST_SEEN, LATE_WARM_UP, LIVE, SEEN
from odavg_stream.stream.model import StreamModel


def remerge_model(model: StreamModel, schema: Schema) -> bool:
    """Learn the pending events. Return whether a feature was converted or removed."""
    changed = bool(schema.categorical) and _convert_numbers(model, schema)
    if len(model.features.state) != len(schema.columns):
        model.resize_rows(len(schema.columns))
        model.features.add_columns([name in schema.categorical for name in schema.columns])
        model.grid.add_columns(len(schema.columns))
    is_complete = model.learn_features()
    if not is_complete:
        changed |= _expire_features(model, schema)
    if changed or len(model.order) != len(schema.columns):
        model.order = schema.get_column_order()
    model.finish_remerge(is_complete)
    return changed


def _convert_numbers(model: StreamModel, schema: Schema) -> bool:
    """Convert to numeric each feature that was categorical only due to its first values."""
    events, before = model.buffer.pending[: model.pending_count], len(schema.categorical)
    for name in list(schema.categorical):
        column = schema.columns[name]
        if schema.has_numeric_labels(name, events[:, column]):
            for rows in model.get_stored_rows():
                rows[:, column] = as_numbers(rows[:, column], schema.labels)
            schema.categorical.remove(name)
            schema.converted.add(name)
            if column < len(model.features.state):
                model.reference.clear_entries()
                model.features.make_numeric(column)
    return len(schema.categorical) < before


def _expire_features(model: StreamModel, schema: Schema) -> bool:
    """Remove features that are absent for a half-life, and one-off names if numerous."""
    state, now = model.features.state, model.merged + model.pending_count
    is_expired = now - state[:, LAST_SEEN] > model.parameters.half_life
    one_off = (state[:, LIVE] == 0) & (state[:, SEEN] < 2)
    if one_off.sum() > LATE_WARM_UP:
        is_expired |= one_off
    if not np.any(is_expired):
        return False
    model.keep_columns(~is_expired)
    schema.keep_features(~is_expired)
    return True
