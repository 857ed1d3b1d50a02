import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from odavg_stream import ODAVG, ExactODAVG
from tests.stream.streams import as_events, generate_noise


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize(
    "create_model",
    [lambda: ODAVG(remerge_every=40), lambda: ExactODAVG([(-4, 4)] * 3, remerge_every=40)],
    ids=["ODAVG", "ExactODAVG"],
)
def test_overlapping_calls_work_or_raise_and_lose_nothing(create_model, frequent_switches):
    model, X = create_model(), generate_noise(400)
    calls = [
        (1, model.learn_one),
        (0, model.score_one),
        (25, lambda x: model.score_learn_many(X[:25])),
        (0, lambda x: model.score_many(X[:25])),
        (0, lambda x: model.outliers(1)),
        (0, lambda x: type(model).from_bytes(model.to_bytes())),
        (0, lambda x: pickle.loads(pickle.dumps(model))),
    ]

    def run_calls(seed):
        learned = rejected = 0
        picks = np.random.default_rng(seed).integers(len(calls), size=len(X))
        for x, pick in zip(as_events(X), picks, strict=True):
            try:
                calls[pick][1](x)
                learned += calls[pick][0]
            except RuntimeError as error:
                assert "another thread" in str(error)
                rejected += 1
        return learned, rejected

    with ThreadPoolExecutor(4) as pool:
        learned, rejected = np.sum(list(pool.map(run_calls, range(12))), axis=0)
    assert model.n_learned == learned > 0 and rejected > 0
    assert np.isfinite(model.score_learn_many(X)).all()
