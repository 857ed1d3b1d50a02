from contextlib import closing

import numpy as np
import pytest

from odavg_stream.monitor.storage.store import Store
from odavg_stream.server.history import points, scores
from odavg_stream.server.history.database import HistoryDatabase


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "state.db")) as store:
        store.database = HistoryDatabase(tmp_path / "state.db")
        store.database.attach_store(store)
        yield store


def test_downsampling_keeps_every_peak_in_bounded_space(store):
    seconds = np.arange(-3600, 3600, 0.125)
    values = np.random.default_rng(0).normal(size=(len(seconds), 3))
    peaks = np.arange(100, len(seconds), 5000)
    values[peaks, 0] = np.resize([50.0, -50.0], len(peaks))
    buffer = points.PointBuffer()
    for part in np.array_split(np.arange(len(seconds)), 50):
        buffer.add_points(np.full(len(part), 7), seconds[part], values[part])
        buffer.flush(store)
    ((size,),) = store.execute("SELECT sum(length(points)) FROM history_points")
    assert size <= 2 * 1440 * 14
    times, stored = points.read_points(store.database, 7, (-3600, 3600), 40)
    assert len(times) <= 80
    assert times[np.abs(stored[:, 0]) == 50].tolist() == seconds[peaks].tolist()
    points.delete_points(store, 10)
    assert points.read_points(store.database, 7, (-3600, 3600), 40)[0].min() >= 0


def test_scores_equal_the_maxima_by_key_and_bucket(store):
    rng, expected = np.random.default_rng(0), {}
    for _ in range(5):
        key_ids, seconds = rng.integers(1, 9, 2000), rng.uniform(0, 100_000, 2000)
        values = rng.integers(0, 2000, 2000).astype(float)
        scores.merge_scores(store, key_ids, seconds, values)
        for key_id, time, value in zip(key_ids, seconds // 300 * 300, values, strict=True):
            expected[key_id, time] = max(expected.get((key_id, time), 0), value)
    assert expected == {
        (key_id, time): value
        for columns in scores.iter_scores(store.database, 0, 100_000)
        for time, key_id, value in zip(*columns, strict=True)
    }


def test_a_closed_store_is_read_as_last_committed(store):
    scores.merge_scores(store, np.array([1]), np.array([0.0]), np.array([2.0]))
    store.commit({}, {})
    scores.merge_scores(store, np.array([1]), np.array([0.0]), np.array([9.0]))
    store.close()
    assert [v.tolist() for _, _, v in scores.iter_scores(store.database, 0, 1)] == [[2.0]]
