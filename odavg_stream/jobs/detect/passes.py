"""The two passes over one part of a table, and how their results merge. Workers run these."""

from dataclasses import dataclass

import numpy as np

from odavg_stream.batch.summary import Summary
from odavg_stream.formatting import quote_text
from odavg_stream.io.read.dataset import Part
from odavg_stream.jobs.detect.counts import ReadCounts
from odavg_stream.jobs.detect.settings import DetectSettings
from odavg_stream.jobs.detect.statistics import ColumnStatistics
from odavg_stream.jobs.detect.tasks import PartReader, iter_numbered_chunks


@dataclass
class FirstPass:
    """The result of the first pass over some parts."""

    statistics: ColumnStatistics
    missing_counts: np.ndarray  # for each feature, the readable rows that lack it
    counts: ReadCounts


def scan_part(read: PartReader, part: Part, part_index: int) -> FirstPass:
    """The first pass: find the ranges of the complete rows, and count the others."""
    statistics, counts = ColumnStatistics(len(part.features)), ReadCounts({part_index: 0})
    missing_counts = np.zeros(len(part.features), np.int64)
    causes = [f"column {quote_text(name)} has no value" for name in part.features]
    for X, errors in read(part):
        if len(incomplete := _find_incomplete_rows(X)):
            missing_counts += np.isnan(X).sum(axis=0) - len(errors)
        problems = ((i, errors.get(i, causes[np.isnan(X[i]).argmax()])) for i in incomplete)
        counts.add_chunk(len(X), len(errors), problems)
        statistics.add_rows(np.delete(X, incomplete, axis=0) if len(incomplete) else X)
    statistics.sample.trim_sample()
    return FirstPass(statistics, missing_counts, counts)


def merge_first_passes(left: FirstPass, right: FirstPass) -> FirstPass:
    """Return the first pass over both sets of parts."""
    total = ColumnStatistics(len(left.missing_counts))
    total.merge(left.statistics)
    total.merge(right.statistics)
    total.sample.trim_sample()
    return FirstPass(total, left.missing_counts + right.missing_counts, left.counts + right.counts)


def count_cells(
    settings: DetectSettings, max_bytes: int, read: PartReader, part: Part, rows: range
) -> Summary:
    """The second pass: count cells and keep the rows of sparse ones, numbered by `rows`."""
    summary = Summary(settings.bounds, settings.n_bins, settings.min_points, max_bytes=max_bytes)
    for first_row, X in iter_numbered_chunks(read, part, rows):
        numbers = np.arange(first_row, first_row + len(X))
        if len(incomplete := _find_incomplete_rows(X)):
            X, numbers = np.delete(X, incomplete, axis=0), np.delete(numbers, incomplete)
        summary.add(X if settings.scale is None else X / settings.scale, numbers)
    return summary


def merge_summaries(left: Summary, right: Summary) -> Summary:
    """Return the summary of both sets of parts."""
    total = Summary(left.bounds, left.n_bins, left.min_points, max_bytes=left.max_bytes)
    total.merge(left, offset=0)
    total.merge(right, offset=0)
    return total


def _find_incomplete_rows(X: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(X)
    return np.flatnonzero(is_missing.any(axis=1) if is_missing.any() else [])
