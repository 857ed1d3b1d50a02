"""The report of a batch detection."""

from collections.abc import Hashable, Sequence

import numpy as np

from odavg_stream.core.steps import Grid
from odavg_stream.report.base import MAX_COLUMNS, MAX_ROWS, BaseReport, Facts
from odavg_stream.report.charts import create_batch_chart
from odavg_stream.report.grid_data import GridPlotData
from odavg_stream.report.grids import create_grid_chart
from odavg_stream.report.timeline import BUCKET_COUNT, BucketedMaxima, ScoreSeries

_MAX_POINTS = 1500  # more would hide the cells
_CHUNK_ROWS = 1 << 18  # rows handled at once, so that a report adds little to the run's memory


class BatchReport(BaseReport):
    """Shows a batch result as one offline HTML page. See `BaseReport` for the parameters."""

    def render(
        self,
        features: Sequence[Hashable],
        rows: np.ndarray,
        points: np.ndarray,
        scores: np.ndarray,
        grid: Grid | None,
        n_rows: int,
        top: np.ndarray,
        facts: Facts = (),
        scale: np.ndarray | None = None,
        n_incomplete: int = 0,
    ) -> bytes:
        """Return the HTML page.

        Parameters
        ----------
        features
            The columns' names.
        rows, points, scores
            The number, ascending, the values and the score of each kept row.
        grid
            The result's grid, or None for plain LOF.
        n_rows
            The number of all rows that were searched.
        top
            The indices of the top outliers among the kept rows, highest first.
        facts
            Further facts, such as the settings.
        scale
            What each column was divided by. The page shows the original units.
        n_incomplete
            How many of `n_rows` were left out for a missing or unreadable value.
        """
        unit = np.ones(len(features)) if scale is None else np.asarray(scale, float)
        top_indices = np.asarray(top, np.intp)[:MAX_ROWS]
        outliers = points[top_indices] * unit
        random = np.random.default_rng(0)
        sample = random.choice(len(rows), min(len(rows), _MAX_POINTS), replace=False)
        shown = points[sample] * unit
        if grid is None:
            edges = list(np.quantile(shown, [0.001, 0.999], axis=0, method="nearest").T)
            dense = np.empty((0, len(features)), int)
        else:
            edges = [edge * size for edge, size in zip(grid.edges, unit, strict=True)]
            dense = grid.cells[grid.dense]
        plot_data = GridPlotData(features, edges, dense, shown, outliers, grid is not None)
        columns = sorted(plot_data.rank_features()[:MAX_COLUMNS])
        top_rows, top_scores = rows[top_indices], scores[top_indices]
        maxima, point_name = _compute_maxima(rows, scores), "row" if grid is None else "kept row"
        peaks = maxima.get_series()
        return self._render_template(
            "batch.html",
            facts,
            n_rows=n_rows,
            n_incomplete=n_incomplete,
            n_kept=len(rows),
            n_top=len(top),
            n_features=len(features),
            n_cells=None if grid is None else len(grid.counts),
            n_dense=len(dense),
            n_shown=len(shown),
            bucket=1 << maxima.shift,
            chart=len(rows) and create_batch_chart(peaks.rows, peaks.scores, top_rows, top_scores),
            grid=[create_grid_chart(plot_data, f, point_name) for f in plot_data.select_panels()],
            columns=[features[j] for j in columns],
            outliers=list(zip(top_rows, top_scores, outliers[:, columns], strict=True)),
        )


def _compute_maxima(rows: np.ndarray, scores: np.ndarray) -> BucketedMaxima:
    maxima = BucketedMaxima(BUCKET_COUNT)
    for start in range(0, len(rows), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        missing = np.full(len(rows[part]), np.nan)
        maxima.add_events(ScoreSeries(scores[part], missing, rows[part], missing))
    return maxima
