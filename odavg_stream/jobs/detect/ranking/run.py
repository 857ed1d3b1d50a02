"""Learning from a sample chosen by hash, and scoring every row in a second pass."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from odavg_stream import checks
from odavg_stream.core.threads import count_cores
from odavg_stream.formatting import format_count
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.arrays import as_labels
from odavg_stream.io.read.dataset import Dataset
from odavg_stream.io.rows import Rows
from odavg_stream.jobs.detect.counts import ReadCounts
from odavg_stream.jobs.detect.ranking import passes
from odavg_stream.jobs.detect.ranking.ensemble import SAMPLE_SIZE, DetectorEnsemble
from odavg_stream.jobs.detect.sample import MAX_SAMPLE_VALUES, HashSample
from odavg_stream.jobs.detect.spool import ValueSpool
from odavg_stream.jobs.detect.tasks import PartReader, ProgressFactory, TaskRunner
from odavg_stream.saving import PathLike
from odavg_stream.stream.results import Reason

logger = logging.getLogger(__name__)
_CANDIDATE_COUNT = 8192  # rows that all the detectors score, or 4 * top if that is more
_MAX_DUPLICATE_SHARE = 1e-3  # a sample must not miss a more frequent row: 1/4 of a buffer entry
_MAX_REASONS = 10  # for each row
_EXPLAIN_CHUNK_ROWS = 256  # bounds the memory of a wide table's reasons


@dataclass(frozen=True, eq=False)
class Ranking:
    """The result of `rank_files`.

    Attributes
    ----------
    rows, scores : ndarray
        The numbers and scores of the top rows, highest first. Data rows count from 0 through
        all the files, bad ones included.
    reasons : list of list of Reason
        Each top row's main reasons, largest share first.
    features : list of str
        The columns that were scored.
    n_rows, n_scored : int
        The number of all rows, and of those that had a value to score.
    cells : Rows
        The top rows as the files have them: `cells.cells` holds an Arrow array for each column.
    warnings : list of str
        Messages about rows that were empty or had bad cells.
    """

    rows: np.ndarray
    scores: np.ndarray
    reasons: list[list[Reason]] = field(repr=False)
    features: list[str]
    n_rows: int
    n_scored: int
    cells: Rows = field(repr=False)
    warnings: list[str] = field(repr=False)


class PartitionedTable(NamedTuple):
    """Parts that each have a `name` and optionally a count `rows`, with their readers."""

    parts: Sequence[Any]
    features: list[str]
    categorical: list[int]  # indices into `features`
    readers: tuple[PartReader, ...]  # of the first and the second pass
    fetch: Callable[[np.ndarray, list[int]], Rows]  # some rows, given each part's count


def rank_files(
    paths: PathLike | Sequence[PathLike],
    top: int = 10,
    *,
    read: ReadOptions | None = None,
    executor: Executor | None = None,
    progress: ProgressFactory | None = None,
) -> Ranking:
    """Find the most anomalous rows of files read as one table, with any units and column types.

    The parameters are those of `detect`. Memory does not grow with the number of rows.
    """
    top, runner = checks.validate_integer("top", top), TaskRunner(executor, progress)
    with Dataset(paths, read or ReadOptions(), mixed=True) as data, ValueSpool() as spool:
        for line in data.describe_columns():
            logger.info(line)
        categorical = [j for j, name in enumerate(data.features) if name in data.parts[0].texts]
        readers, fetch = spool.get_readers(executor), partial(data.fetch_rows, map=runner.map_tasks)
        table = PartitionedTable(data.parts, data.features, categorical, readers, fetch)
        ranking = rank_table(table, top, runner)
    for line in ranking.warnings:
        logger.info(line)
    return ranking


def rank_table(table: PartitionedTable, top: int, runner: TaskRunner) -> Ranking:
    """Return the `top` most anomalous rows of `table`."""
    parts, width, (read_first, read_again) = table.parts, len(table.features), table.readers

    def sample_table(buckets: np.ndarray | None) -> passes.TableSample:
        empty = passes.TableSample(HashSample(width, SAMPLE_SIZE, buckets), table.categorical)
        task = partial(passes.sample_part, empty)
        return runner.run_pass("sampling", task, passes.merge_samples, read_first, parts)

    sampled = sample_table(None)
    counts, n_scored = sampled.counts.row_counts, int(sampled.buckets.sum())
    warnings = list(_describe_skipped(sampled.counts, parts, n_scored))
    if sampled.sample.get_rows()[2] < 1 and sampled.buckets.max() > _MAX_DUPLICATE_SHARE * n_scored:
        sampled = sample_table(np.maximum(sampled.buckets, 1))
    ensemble = DetectorEnsemble(*sampled.sample.get_weighted_rows(), table.categorical)

    size = max(min(_CANDIDATE_COUNT, MAX_SAMPLE_VALUES // width), 4 * top)
    n_threads = 1 if runner.executor else count_cores()
    task = passes.CandidateScorer(ensemble.detectors[0], table.categorical, width, size, n_threads)
    merge = partial(passes.merge_top_rows, size)
    candidates = runner.run_pass("scoring", task, merge, read_again, parts, counts)
    rescored = candidates._replace(scores=ensemble.score_rows(candidates.values))
    rows, values, scores = rescored.select_top(top)

    cells = table.fetch(rows, counts)
    labels = sampled.labels | as_labels(cells, [table.features[j] for j in table.categorical])
    reasons = []
    for start in range(0, len(rows), _EXPLAIN_CHUNK_ROWS):
        chunk = values[start : start + _EXPLAIN_CHUNK_ROWS]
        reasons += ensemble.explain_rows(chunk, table.features, labels, _MAX_REASONS)
    return Ranking(rows, scores, reasons, table.features, sum(counts), n_scored, cells, warnings)


def _describe_skipped(counts: ReadCounts, parts: Sequence[Any], n_scored: int) -> Iterator[str]:
    """Describe bad and empty rows. Raise `InputError` if there are no others."""
    total = sum(counts.row_counts)
    if not n_scored:
        cause = f"; {counts.examples[0][2]}" if counts.examples else ""
        raise InputError(f"none of the {total:,} rows has a value to score{cause}")
    if n_scored < total:
        skipped = format_count(total - n_scored, "row")
        yield f"left out {skipped} of {total:,} with no value to score"
    if counts.error_count:
        rows = format_count(counts.error_count, "row")
        yield f"could not read all of {rows}; a bad cell counts as missing"
    yield from counts.describe_examples(parts, counts.error_count)
