"""The batch algorithms on files of any size: a pass for the ranges, and a pass for the summary."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from odavg_stream import checks
from odavg_stream.batch.result import Survivors
from odavg_stream.batch.summary import SummaryFullError
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.dataset import Dataset
from odavg_stream.io.rows import Rows
from odavg_stream.jobs.detect.memory import DEFAULT_MEMORY, MemoryBudget
from odavg_stream.jobs.detect.messages import describe_result, describe_settings, describe_skipped
from odavg_stream.jobs.detect.passes import (
    count_cells,
    merge_first_passes,
    merge_summaries,
    scan_part,
)
from odavg_stream.jobs.detect.settings import (
    DetectSettings,
    UserSettings,
    choose_grid,
    choose_scoring,
)
from odavg_stream.jobs.detect.spool import ValueSpool
from odavg_stream.jobs.detect.tasks import ProgressFactory, TaskRunner
from odavg_stream.saving import PathLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Detection:
    """The result of `detect`.

    Attributes
    ----------
    rows, scores : ndarray
        The numbers and scores of the top rows, highest first. Data rows count from 0 through
        all the files, incomplete ones included.
    features : list of str
        The columns that were scored.
    settings : DetectSettings
        `settings.arguments()` makes `batch` give the same result.
    survivors : Survivors
        Every kept row, with the grid.
    n_rows, n_incomplete, n_dropped : int
        The number of all rows, of those left out, and of those in dense cells.
    cells : Rows
        The top rows as the files have them: `cells.cells` holds an Arrow array for each column.
    """

    rows: np.ndarray
    scores: np.ndarray
    features: list[str]
    settings: DetectSettings
    survivors: Survivors = field(repr=False)
    n_rows: int
    n_incomplete: int
    n_dropped: int
    cells: Rows = field(repr=False)


def detect(
    paths: PathLike | Sequence[PathLike],
    top: int = 10,
    *,
    method: str = "odavg",
    n_neighbors: int | None = None,
    n_bins: int | None = None,
    similarity: float | None = None,
    min_points: int | None = None,
    bounds: Any = None,
    scale: bool = False,
    memory: int | str = DEFAULT_MEMORY,
    read: ReadOptions | None = None,
    executor: Executor | None = None,
    progress: ProgressFactory | None = None,
) -> Detection:
    """Find the top outliers of files read as one table, holding only the rows of sparse cells.

    Parameters
    ----------
    paths : path or sequence of paths
        CSV, TSV, JSON Lines or Parquet files. "-" is standard input.
    top : int
        The number of rows to return.
    method : {"odavg", "omagt", "lof"}
        The function of `batch` whose result to give.
    n_neighbors, n_bins, similarity, min_points : optional
        As in `batch.odavg`. Those left out are chosen from the data, or are the defaults of
        `batch` if `bounds` is given or the method is "lof".
    bounds : "data", or sequence or mapping of (lo, hi), optional
        Each column's full range, or ranges in the files' units. By default they are chosen so
        that a few extreme rows cannot stretch them.
    scale : bool
        Whether to divide each column by its range.
    memory : int or str
        The budget for the kept rows, in bytes or as text such as "500MB".
    read : ReadOptions, optional
        Which columns to score, and how to read the files.
    executor : concurrent.futures.Executor, optional
        Its workers read the files, which they must find under the same paths, and merge their
        summaries. The result is the same as without it.
    progress : callable, optional
        Called as `progress(total, desc=...)` for a context whose value has `update(n_rows)`.

    Returns
    -------
    Detection

    Raises
    ------
    ValueError
        If a setting is wrong, a file cannot be read, or the kept rows do not fit `memory`.
    """
    requested = UserSettings(method, n_neighbors, n_bins, similarity, min_points, bounds, scale)
    top, budget = checks.validate_integer("top", top), MemoryBudget(memory)
    runner = TaskRunner(executor, progress)
    with Dataset(paths, read or ReadOptions()) as data, ValueSpool() as spool:
        for line in data.describe_columns():
            logger.info(line)
        parts, features = data.parts, data.features
        requested.get_explicit_bounds(features)  # validates them before the first pass
        read_first, read_again = spool.get_readers(executor)
        scan = runner.run_pass("finding ranges", scan_part, merge_first_passes, read_first, parts)
        counts, n_complete = scan.counts.row_counts, scan.statistics.n_rows
        for line in describe_skipped(scan, data):
            logger.info(line)

        settings, columns = choose_grid(requested, scan.statistics, features)
        budget.check_plan(settings, columns, n_complete)
        task = partial(count_cells, settings, budget.summary_bytes)
        try:
            summary = runner.run_pass(
                "counting cells", task, merge_summaries, read_again, parts, counts
            )
        except SummaryFullError:
            raise budget.make_error(settings, "too many rows survive the grid") from None

        settings, n_kept = choose_scoring(requested, settings, summary)
        budget.check_scoring(settings, columns, n_kept)
        for line in describe_settings(requested, settings, columns, features, n_complete, n_kept):
            logger.info(line)
        search_progress = partial(runner.open_progress, desc="finding neighbours")
        kept = summary.detect(settings.n_neighbors, settings.similarity, progress=search_progress)
        for line in describe_result(settings, kept, top):
            logger.info(line)
        top_indices = kept.top(top)
        rows, scores = kept.rows[top_indices], kept.scores[top_indices]
        cells = data.fetch_rows(rows, counts, runner.map_tasks)
    n_rows = sum(counts)
    totals = n_rows, n_rows - n_complete, n_complete - n_kept
    return Detection(rows, scores, features, settings, kept, *totals, cells)
