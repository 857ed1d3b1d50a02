"""The report of a table's most anomalous rows and their reasons."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from odavg_stream.columns.cells import as_text
from odavg_stream.report.base import MAX_COLUMNS, MAX_ROWS, BaseReport, Facts
from odavg_stream.stream.results import Reason


class RankingReport(BaseReport):
    """Shows the result of `rank_files` as one offline HTML page, with a title and facts."""

    def render(
        self,
        features: Sequence[str],
        rows: np.ndarray,
        scores: np.ndarray,
        reasons: Sequence[Sequence[Reason]],
        cells: Mapping[str, pa.Array],
        n_rows: int,
        n_scored: int,
        facts: Facts = (),
    ) -> bytes:
        """Return the page. `cells` has the top rows' columns, and the rest is as in `Ranking`."""
        causes = Counter(row_reasons[0].feature for row_reasons in reasons if row_reasons)
        shown = set(sorted(cells, key=lambda name: -causes[name])[:MAX_COLUMNS])
        columns = {n: as_text(c[:MAX_ROWS]).to_pylist() for n, c in cells.items() if n in shown}
        values = zip(*columns.values(), strict=True)
        return self._render_template(
            "ranking.html",
            facts,
            n_rows=n_rows,
            n_scored=n_scored,
            n_top=len(rows),
            n_features=len(features),
            n_columns=len(cells),
            columns=list(columns),
            causes=causes.most_common(MAX_COLUMNS),
            outliers=list(zip(rows.tolist(), scores.tolist(), reasons, values, strict=False)),
        )
