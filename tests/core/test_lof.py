import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from odavg_stream.core.lof import LocalOutlierFactors
from tests import naive

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
HARD_TO_SEARCH = {
    "every pair tied": np.eye(300),
    "a cube's corners": np.array(list(itertools.product([0.1, 0.3], repeat=10))),
    "one decimal": rng.normal(size=(1500, 3)).round(1),
    "too wide for boxes": rng.normal(size=(1500, 30)).round(1),
    "too far apart for float32": rng.random((1200, 4)) + 1e12 * rng.integers(0, 3, (1200, 1)),
    "at float32's last digits": rng.random((1200, 2)) + 3e2 * rng.integers(0, 3, (1200, 1)),
    "too large for float32": np.exp(rng.uniform(-150, 150, (1200, 2))),
    "one row tied with all": np.vstack([rng.normal(size=(1200, 2)), [1e30, 0]]),
    "signed zeros": np.array([[0.0], [-0.0]] * 20 + [[1.0]]),
}


@pytest.mark.parametrize("k", [1, 20, 250])
@pytest.mark.parametrize("name", HARD_TO_SEARCH)
def test_points_and_queries_equal_the_naive_reference(name, k):
    X = HARD_TO_SEARCH[name]
    factors = LocalOutlierFactors(X, k)
    assert_allclose(factors.scores, naive.lof(X, k), rtol=1e-9)
    queries = np.vstack([X[:40], (X[:40] + X[-40:]) / 2, X[:40] * -7, X[:40] * 0])
    assert_allclose(factors.score(queries), naive.score_queries(X, queries, k), rtol=1e-9)
