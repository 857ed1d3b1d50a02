"""Threads, extreme values, and checkpoints whose parts do not fit."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.monitor import summarise
from odavg_stream.monitor.storage import fields, snapshot
from odavg_stream.stream.checkpoint import pack_checkpoint, unpack_checkpoint
from tests.monitor.streams import START, create_noise, observe_in_bulk, to_event


def test_four_threads_share_a_monitor(tmp_path):
    X = create_noise(600)

    def observe_rows(thread_key):
        scores = []
        for i, row in enumerate(X):
            scores.append(monitor.observe(to_event(row), thread_key, START + 60 * i).score)
            observe_in_bulk(monitor, X[i : i + 1], ["shared"])
            if i % 100 == 0:
                monitor.advance(START)
                monitor.commit()
        return scores

    with Monitor(tmp_path / "state.db") as monitor, ThreadPoolExecutor(4) as pool:
        result = list(pool.map(observe_rows, "wxyz"))
        assert monitor.status("shared").events == 2400
    alone = Monitor().observe_many(X, times=START + 60 * np.arange(600))
    assert result == [alone.scores.tolist()] * 4


NOISE = create_noise(900)[:, 0]
EXTREMES = {
    "huge": 1e308 * np.tanh(NOISE),
    "tiny": 1e-300 * NOISE,
    "zero": np.zeros(900),
    "constant": np.full(900, 1e308),
    "leap": np.where(np.arange(900) % 300 == 299, -1.7e308, 1e-300 * NOISE),
    "step": np.repeat([0, 5e-324, 1e308], 300),
    "total": np.cumsum(np.abs(NOISE) * np.repeat([1, 1e-300, 1e305], 300)),
}


@pytest.mark.parametrize("step", [1e-6, 60, 1e7])
@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_values_give_finite_scores_and_whole_records(name, step):
    X = np.column_stack([EXTREMES[name], create_noise(900, 1)[:, 0]])
    X[-1, 1] = 1e6
    monitor, names = Monitor(open_after=1), ["bytes_total" if name == "total" else "a", "b"]
    result = monitor.observe_many(X, times=step * np.arange(900), features=names)
    assert np.isfinite(result.scores).all() and result.alerts[-1]
    for reasons in result.reasons.values():
        assert np.isfinite([reason[1:] for reason in reasons]).all() and summarise(reasons)
    for record in result.incidents:
        assert json.loads(record.to_json())["peak"] == record.peak
    assert np.isfinite(list(monitor.expected().values())).all()
    monitor.restore("copy", monitor.snapshot())


@pytest.fixture(scope="module")
def checkpoint():
    monitor, X = Monitor(), create_noise(500)
    X[-1] += 100
    observe_in_bulk(monitor, X)
    assert monitor.status().state == "incident"
    return monitor.snapshot()


@pytest.mark.parametrize(
    "changes",
    [
        {"names": ["a"]},
        {"names": list("abcdefg")},
        {"names": ["a", "a", "a"]},
        {"names": 3},
        {"labels": []},
        {"labels": "abc"},
        {"first": -1},
        {"statistics": None},
    ],
    ids=str,
)
def test_fields_that_do_not_fit_are_refused(checkpoint, changes):
    header, arrays = unpack_checkpoint(checkpoint, "Monitor key")
    monitor = Monitor()
    with pytest.raises(ValueError):
        monitor.restore(
            None, pack_checkpoint("Monitor key", header | changes, arrays, snapshot.VERSION)
        )
    assert monitor.observe({"a": 1}).state == "warming up"


@pytest.mark.parametrize("size", [100, 1 << 20, 1 << 40])
def test_an_array_of_another_size_is_refused(checkpoint, size):
    header, arrays = unpack_checkpoint(checkpoint, "Monitor key")
    arrays["series"][:8] = list(size.to_bytes(8))
    with pytest.raises(ValueError, match="corrupt"):
        Monitor().restore(None, pack_checkpoint("Monitor key", header, arrays, snapshot.VERSION))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("table.kind", 99),
        ("table.forecast.count", -5),
        ("table.history.block_count", 10_000),
        ("table.forecast.profiles.depths", 99),
        ("table.filters.detectors.entry_count", 99),
        ("keys.event_count", -1),
        ("keys.policy.incidents.kind", 7),
        ("keys.policy.incidents.reasons.entries.series", 3),
    ],
)
def test_indices_that_are_out_of_range_are_refused(checkpoint, path, value):
    state = snapshot.from_bytes(checkpoint, Monitor().settings)
    array_name, *names = path.split(".")
    field = getattr(state.series, array_name)
    for name in names:
        field = field[name]
    field[...] = value
    with pytest.raises(ValueError, match="corrupt"):
        Monitor().restore(None, snapshot.to_bytes(state))


def test_fields_are_restored_by_name_when_the_layout_has_changed():
    old_item, new_item = [("gate", "f4")], [("added", "i8"), ("gate", "f8")]
    old = np.zeros(2, [("removed", "f8"), ("count", "i4"), ("items", old_item, 2)])
    old["count"], old["items"]["gate"] = [1, 2], [[3, 4], [5, 6]]
    new = np.ones(2, [("items", new_item, 3), ("count", "i8")])
    arrays = fields.dump_fields((("t.items", ("a", "b")),), t=old)
    fields.restore_fields(arrays, (("t.items", ("b", "new", "a")),), t=new)
    assert new["count"].tolist() == [1, 2]
    assert new["items"]["gate"].tolist() == [[4, 1, 3], [6, 1, 5]]
    assert (new["items"]["added"] == 1).all()
