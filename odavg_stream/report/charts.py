"""The charts of metrics and scores over time, for the report and the dashboard."""

from collections.abc import Sequence

import numpy as np

from odavg_stream.report import axes
from odavg_stream.report.axes import MAX_PLOT_VALUE, MIN_SCORE, Axis
from odavg_stream.report.plot import Chart, Mark, find_runs, join_paths, sort_with_gaps

_RANGE_MARGIN = 0.5  # of the values' range, that the expected range may add on each side


def create_metric_chart(
    title: str, x_axis: Axis, spans: list[Mark], columns: Sequence[np.ndarray]
) -> Chart:
    """Draw a metric. `columns` are its x, value, expected value and the distance that alerts."""
    x, *ordinates = sort_with_gaps(*columns)
    values, expected, distance = np.where(np.abs(ordinates) <= MAX_PLOT_VALUE, ordinates, np.nan)
    expected[np.isnan(distance)] = np.nan
    lower, upper = expected - distance, expected + distance
    outlines = [
        np.hstack([(x[run], lower[run]), (x[run][::-1], upper[run][::-1]), [[np.nan]] * 2])
        for run in find_runs(lower)
    ]
    marks = [
        Mark("expected range", "area", *np.hstack([np.empty((2, 0)), *outlines])),
        Mark("expected", "line", x, expected),
        Mark("value", "line", x, values),
    ]
    low, high = find_limits(values, expected)
    margin = _RANGE_MARGIN * (high - low) or np.inf
    floor = max(low - margin, 0 if low >= 0 else -np.inf)
    limits = np.clip(find_limits(values, expected, lower, upper), floor, high + margin)
    return Chart(title, x_axis, axes.create_number_axis(*limits), [*spans, *marks])


def find_limits(*arrays: np.ndarray) -> tuple[float, float]:
    """Return the lowest and the highest value that is not NaN, or 0 and 1 without one."""
    values = np.concatenate(arrays)
    return (0.0, 1.0) if np.isnan(values).all() else (np.nanmin(values), np.nanmax(values))


def create_score_chart(x_axis: Axis, spans: list[Mark], columns: Sequence[np.ndarray]) -> Chart:
    """Draw scores. `columns` are their x, score and threshold. A warm-up is not drawn."""
    x, scores, thresholds = sort_with_gaps(*columns)
    is_warm, is_alert = thresholds < MAX_PLOT_VALUE, scores > thresholds
    marks = [
        Mark("score", "line", x, np.where(scores > 0, scores, np.nan)),
        Mark("threshold", "line", x[is_warm], thresholds[is_warm]),
        join_paths("alert", "dots", [x[is_alert]], [scores[is_alert]]),
    ]
    y_axis = axes.create_score_axis(find_limits(scores, thresholds[is_warm])[1])
    return Chart("score", x_axis, y_axis, [*spans, *marks])


def create_batch_chart(
    rows: np.ndarray, scores: np.ndarray, top_rows: np.ndarray, top_scores: np.ndarray
) -> Chart:
    """Draw the kept rows' scores by row, and mark the top outliers."""
    marks = [
        join_paths("score", "line", [rows, rows], [MIN_SCORE, scores]),
        join_paths("outlier", "dots", [top_rows], [top_scores]),
    ]
    x_axis = axes.create_number_axis(*find_limits(rows, top_rows), 1, "row ")
    return Chart("LOF", x_axis, axes.create_score_axis(scores.max()), marks)
