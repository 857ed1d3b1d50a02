"""The passes over one part of a table, and how their results merge. Workers run these."""

import copy
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.jobs.detect.counts import ReadCounts
from odavg_stream.jobs.detect.ranking.ensemble import to_detector_input
from odavg_stream.jobs.detect.sample import HASH_BUCKETS, HashSample, get_bucket_indices, hash_rows
from odavg_stream.jobs.detect.tasks import PartReader, iter_numbered_chunks
from odavg_stream.stream.detector import ODAVG

_COPY_LOCK = threading.Lock()  # a detector is not thread-safe, even for copying


@dataclass
class TableSample:
    """The result of the first pass over some parts."""

    sample: HashSample
    categorical: Collection[int]
    buckets: np.ndarray = field(default_factory=lambda: np.zeros(HASH_BUCKETS, np.int64))
    labels: dict[float, str] = field(default_factory=dict)  # of the sample's categories
    counts: ReadCounts = field(default_factory=lambda: ReadCounts({}))

    def trim_sample(self) -> None:
        """Reduce the sample to its size, and drop the labels that it no longer uses."""
        codes = np.unique(self.sample.get_rows()[0][:, list(self.categorical)])
        kept = {code: self.labels[code] for code in codes[codes == codes].tolist()}
        self.labels.clear()
        self.labels |= kept


def sample_part(empty: TableSample, read: PartReader, part: Any, part_index: int) -> TableSample:
    """The first pass: count the rows, and sample those that have a value."""
    result = copy.deepcopy(empty)
    result.counts, n_labels = ReadCounts({part_index: 0}), 0
    for X, errors in read(part, result.labels):
        result.counts.add_chunk(len(X), len(errors), iter(errors.items()))
        values = _drop_empty_rows(np.add(X, 0.0, order="C"))[1]  # -0.0 gets the bits of 0.0
        hashes = hash_rows(values.view(np.uint64))
        result.buckets += np.bincount(get_bucket_indices(hashes), minlength=HASH_BUCKETS)
        result.sample.add_rows(values, hashes)
        if len(result.labels) > 2 * max(n_labels, result.sample.size):
            result.trim_sample()
            n_labels = len(result.labels)
    result.trim_sample()
    return result


def merge_samples(left: TableSample, right: TableSample) -> TableSample:
    """Return the sample of both sets of parts."""
    total = copy.deepcopy(left)
    total.sample.merge(right.sample)
    total.buckets += right.buckets
    total.labels |= right.labels
    total.counts += right.counts
    total.trim_sample()
    return total


def _drop_empty_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and values of the non-empty rows, with one bit pattern for NaN."""
    is_missing = np.isnan(X)
    if not is_missing.any():
        return np.arange(len(X)), X
    rows = np.flatnonzero(~is_missing.all(axis=1))
    return rows, np.where(is_missing, np.nan, X)[rows]


class ScoredRows(NamedTuple):
    """Rows with their numbers, values and scores."""

    rows: np.ndarray
    values: np.ndarray
    scores: np.ndarray

    def select_top(self, n: int) -> ScoredRows:
        """Return the `n` highest, in order. Values break ties, not the table's order."""
        lowest = np.partition(self.scores, -n)[-n] if n < len(self.scores) else -np.inf
        rows, values, scores = self.select_rows(self.scores >= lowest)
        order = np.lexsort([rows, *values.T, -scores])[:n]
        return ScoredRows(rows[order], values[order], scores[order])

    def select_rows(self, selection: np.ndarray) -> ScoredRows:
        """Return the rows of `selection`, a mask or indices."""
        return ScoredRows(*(column[selection] for column in self))


def merge_top_rows(size: int, *candidates: ScoredRows) -> ScoredRows:
    """Return the `size` highest rows of several lists."""
    return ScoredRows(*map(np.concatenate, zip(*candidates, strict=True))).select_top(size)


@dataclass(frozen=True)
class CandidateScorer:
    """The second pass: score every row with one detector, and keep the `size` highest."""

    detector: ODAVG
    categorical: Collection[int]
    width: int
    size: int
    n_threads: int

    def __call__(self, read: PartReader, part: Any, rows: range) -> ScoredRows:
        thread_local = threading.local()
        candidates = [ScoredRows(np.empty(0, np.int64), np.empty((0, self.width)), np.empty(0))]
        min_score = -np.inf  # below it, no row can reach the list

        def score_chunk(chunk: tuple[int, np.ndarray]) -> ScoredRows:
            if not hasattr(thread_local, "detector"):
                with _COPY_LOCK:
                    thread_local.detector = copy.deepcopy(self.detector)
            indices, X = _drop_empty_rows(chunk[1])
            scores = thread_local.detector.score_many(*to_detector_input(X, self.categorical))
            return ScoredRows(chunk[0] + indices, X, scores).select_rows(scores >= min_score)

        chunks = iter_numbered_chunks(read, part, rows)
        with ThreadPoolExecutor(self.n_threads) as pool:
            for scored in pool.map(score_chunk, chunks, buffersize=2 * self.n_threads):
                candidates.append(scored)
                if sum(len(group.rows) for group in candidates) > 2 * self.size:
                    candidates = [merge_top_rows(self.size, *candidates)]
                    min_score = candidates[0].scores[-1]
        return merge_top_rows(self.size, *candidates)
