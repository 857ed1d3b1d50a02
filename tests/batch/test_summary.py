import pickle
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from odavg_stream import batch
from odavg_stream.batch.summary import Summary, SummaryFullError

BOUNDS = [(-3, 3)] * 3
X = np.random.default_rng(0).normal(size=(50_000, 3))


def assert_equals_batch(summary, X):
    result, expected = summary.detect(), batch.odavg(X, bounds=BOUNDS)
    assert_array_equal(result.rows, np.flatnonzero(expected.kept))
    assert_array_equal(result.scores, expected.scores[expected.kept])
    assert_array_equal(result.rows[result.top(50)], expected.top(50))
    assert result.n_rows == len(X)


def test_parts_with_their_own_row_numbers_merge_in_any_order():
    total = Summary(BOUNDS)
    for rows in np.array_split(np.random.default_rng(1).permutation(len(X)), 7):
        part = Summary(BOUNDS)
        part.add(X[rows], rows)
        total.merge(pickle.loads(pickle.dumps(part)), offset=0)
    assert_equals_batch(total, X)


def test_nbytes_is_the_pickled_size():
    summary = Summary(BOUNDS)
    summary.add(X)
    assert 0 < len(pickle.dumps(summary)) - summary.nbytes < 2000


@pytest.mark.parametrize("limit", [{"max_entries": 3000}, {"max_bytes": 100_000}])
def test_exceeding_a_limit_changes_nothing(limit):
    summary, large = Summary(BOUNDS, **limit), Summary(BOUNDS)
    large.add(X)
    summary.add(X[:100])
    for call in (lambda: summary.add(X), lambda: summary.merge(large)):
        with pytest.raises(SummaryFullError):
            call()
    summary.add(X[100:1000])
    assert_equals_batch(summary, X[:1000])


def test_progress_follows_the_whole_search():
    steps = []

    @contextmanager
    def track_progress(total):
        yield SimpleNamespace(update=steps.append)
        assert sum(steps) == total

    summary = Summary(BOUNDS, min_points=len(X))
    summary.add(X[:5000])
    summary.detect(progress=track_progress)
    assert len(steps) > 1


def test_different_grids_do_not_merge():
    with pytest.raises(ValueError, match="n_bins"):
        Summary(BOUNDS).merge(Summary(BOUNDS, n_bins=5))
