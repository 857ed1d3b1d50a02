"""Memory and checkpoints grow with what a model has seen, and then level off."""

import sys

import numpy as np
import pytest

from odavg_stream import ODAVG
from odavg_stream.stream.checkpoint import unpack_checkpoint
from tests.memory import get_reachable_bytes, trace_allocations
from tests.stream.streams import as_events, generate_noise, score_learn_each

pytestmark = pytest.mark.slow


def measure_bytes(create_model, copies=1):
    create_model()  # compiles
    with trace_allocations():
        models = [create_model() for _ in range(copies)]
        sys._clear_internal_caches()  # the type cache keeps each method name that NumPy looks up
        return get_reachable_bytes() / len(models)


@pytest.mark.parametrize("d", [1, 10])
def test_a_model_of_one_event_is_small(d):
    def create_model():
        model = ODAVG()
        model.learn_one(dict.fromkeys(range(d), 1.5))
        return model

    assert measure_bytes(create_model, copies=50) < 6000
    assert (
        sum(
            array.nbytes
            for array in unpack_checkpoint(create_model().to_bytes(), "ODAVG")[1].values()
        )
        < 100
    )
    assert len(create_model().to_bytes()) < 600


@pytest.mark.parametrize(("d", "limit"), [(1, 50_000), (10, 250_000)])
def test_size_is_bounded_under_drift(d, limit):
    X = generate_noise(200_000, d) + np.linspace(0, 20, 200_000)[:, None] ** 2 * 50

    def create_model():
        model = ODAVG()
        model.learn_many(X)
        return model

    assert measure_bytes(create_model) < limit
    model = create_model()
    for rows in np.split(generate_noise(model.remerge_every, d), 64):
        model.learn_many(rows)
        assert len(model.to_bytes()) < limit


@pytest.mark.parametrize(("n", "new_names"), [(11_000, 1), (80, 400)])
def test_new_names_on_every_event_are_never_rejected(n, new_names):
    model, events = ODAVG(), as_events(generate_noise(n), "abc")
    for i, x in enumerate(events):
        model.learn_one(x | {f"field {i} {j}": 1.0 for j in range(new_names)})
    assert model.grid_view().features == ["a", "b", "c"]
    assert model.score_one({"a": 12, "b": 0, "c": 0}) > 3 > model.score_one(events[0])
    assert new_names > 1 or len(model.to_bytes()) < 3_000_000


def test_intermittent_features_score_equally_singly_and_in_bulk():
    X = generate_noise(4000, 30)
    phase = np.arange(4000)[:, None] // 150
    X[:, 2:][phase % 14 != np.arange(28) // 2] = np.nan
    bulk, single = ODAVG(half_life=300), ODAVG(half_life=300)
    np.testing.assert_array_equal(
        bulk.score_learn_many(X, range(30)), score_learn_each(single, as_events(X))
    )
    assert bulk.to_bytes() == single.to_bytes()
    assert len(unpack_checkpoint(bulk.to_bytes(), "ODAVG")[0]["features"]) < 20


def test_event_ids_past_the_range_of_int32_are_kept():
    model, X = ODAVG(), generate_noise(3000)
    model.learn_many(X)
    fields, arrays = model.__getstate__()
    model.__setstate__((fields | {"merged": 2**31 - 1000}, arrays))
    model.learn_many(np.tile(X, (2, 1)) + 0.01)
    event_ids = model.__getstate__()[1]["numbers"]
    assert event_ids.dtype == np.int64
    assert event_ids[1:].min() >= 0 and 2**31 < event_ids.max() < model.n_learned
