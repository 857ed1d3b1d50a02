"""Read-only queries on a model: its outliers, the reasons for a score, and its grid."""

import numpy as np

from odavg_stream.columns.schema import Encoded, Schema
from odavg_stream.core.jit import kernel
from odavg_stream.stream import scoring
from odavg_stream.stream.buffer import CENTROID, EVENT_ID
from odavg_stream.stream.metric import COLUMN, LOWER, MISMATCH, ROW, SKETCH, to_coordinate
from odavg_stream.stream.model import StreamModel
from odavg_stream.stream.results import GridView, Outlier, Reason
from odavg_stream.stream.scoring import COORDINATES, DISTANCE, MASS, ReferenceState


def find_top_outliers(model: StreamModel, schema: Schema, n: int) -> list[Outlier]:
    """Return the `n` stored events with the highest LOF against the current reference."""
    buffer, top_outliers = model.buffer, model.top_outliers
    points = np.concatenate(
        [top_outliers.points, buffer.pending[: model.pending_count], buffer.entries]
    )
    pending_ids = np.arange(model.merged, model.merged + model.pending_count)
    all_ids = np.concatenate([top_outliers.event_ids, pending_ids, buffer.event_ids[EVENT_ID]])
    event_ids, rows = np.unique(all_ids, return_index=True)
    points, event_ids = points[rows[event_ids >= 0]], event_ids[event_ids >= 0]
    scores = model.reference.score_events(points)
    top = (-scores).argsort(kind="stable")[: n if model.merged else 0]
    return [Outlier(int(event_ids[i]), float(scores[i]), schema.decode_row(points[i])) for i in top]


@kernel(_nrt=False)
def _fill_weights(event: np.ndarray, state: ReferenceState, weights: np.ndarray) -> None:
    """Write the mass that each entry has in the event's neighbourhood."""
    nearest, (inner, outer, share), _ = scoring.find_neighbourhood(event, state, len(weights))
    distances, masses = state.table[DISTANCE], state.table[MASS]
    for j in range(len(weights) if nearest >= 0 else 0):
        weights[j] = masses[j] * (1.0 if distances[j] <= inner else share * (distances[j] <= outer))


@kernel(_nrt=False)
def _add_contributions(
    event: np.ndarray, state: ReferenceState, weights: np.ndarray, parts: np.ndarray
) -> None:
    """Add to `parts` each axis's part of the weighted distances from `event` to the entries."""
    axes, sketch, table = state.axes, state.sketch, state.table
    for a in range(len(axes)):
        value = event[int(axes[a, COLUMN])]
        if value == value:
            (coordinate, surprise), row = to_coordinate(value, axes[a], sketch), int(axes[a, ROW])
            cap = np.inf if axes[a, SKETCH] < 0 else axes[a, MISMATCH]
            for j in range(len(weights)):
                entry_coordinate = table[COORDINATES + row, j] if row >= 0 else axes[a, LOWER]
                difference = min(abs(coordinate - entry_coordinate), cap)
                parts[a] += weights[j] * (difference + surprise)


def _compute_weights(model: StreamModel, event: np.ndarray) -> np.ndarray:
    weights = np.zeros(len(model.buffer.masses))
    _fill_weights(event, model.reference.state, weights)
    return weights


def explain_event(model: StreamModel, schema: Schema, encoded: Encoded) -> list[Reason]:
    """Return the reasons for one event's score, largest share first."""
    reference = model.reference
    axes = reference.state.axes
    event = np.full(model.width, np.nan)
    event[: len(schema.columns)] = encoded.values[: len(schema.columns)]
    weights = _compute_weights(model, event)
    if not weights.any():
        return []
    columns = axes[:, COLUMN].astype(int)
    present = ~np.isnan(event[columns])
    parts = np.zeros(len(axes))
    _add_contributions(event, reference.state, weights, parts)
    shares = parts / parts.sum() if parts.any() else present / present.sum()
    if present.sum() > 1:
        # The anomalous value biases the search, so find the expected values from the other
        # features.
        event[columns[parts.argmax()]] = np.nan
        weights = _compute_weights(model, event)
    near = weights.nonzero()[0]
    neighbours, masses = model.buffer.entries[near][:, columns], weights[near]
    ranks = neighbours.argsort(axis=0)
    middles = (masses[ranks].cumsum(axis=0) < masses.sum() / 2).sum(axis=0)
    all_axes = np.arange(len(axes))
    medians = neighbours[ranks[middles, all_axes], all_axes].tolist()

    reasons = []
    for axis in (-shares).argsort(kind="stable").tolist():
        column = columns[axis]
        value, expected = encoded.values[column], medians[axis]
        if value == value:
            if axes[axis, SKETCH] >= 0:
                codes, inverse = np.unique(neighbours[:, axis], return_inverse=True)
                value = encoded.labels[value]
                expected = schema.labels[codes[np.bincount(inverse, masses).argmax()]]
            reasons.append(Reason(encoded.names[column], float(shares[axis]), value, expected))
    return reasons


def build_grid_view(model: StreamModel, schema: Schema) -> GridView:
    """Return the intervals and the reference set, in the numeric features that are scored."""
    buffer = model.buffer
    columns = np.flatnonzero(model.features.is_numeric).tolist()
    names = list(schema.columns)
    return GridView(
        [names[column] for column in columns],
        [model.grid.get_edges(column) for column in columns],
        buffer.entries[:, columns],
        buffer.masses.copy(),
        buffer.event_ids[EVENT_ID] == CENTROID,
    )
