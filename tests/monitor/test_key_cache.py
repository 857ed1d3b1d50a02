"""Keys past the memory budget: the spill file, and the size that a key counts for."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from odavg_stream import ODAVG, Monitor
from odavg_stream.monitor import key_cache
from odavg_stream.monitor.storage import snapshot
from tests.memory import get_reachable_bytes, trace_allocations
from tests.monitor.streams import START, create_faulty_rows, create_noise, observe_in_bulk, to_event

pytestmark = pytest.mark.slow

KEYS = [f"host-{i}" for i in range(6)]


def observe_rounds(monitor, keys, start, stop):
    for minute in range(start, stop):
        for key, row in zip(keys, create_noise(len(keys), minute), strict=True):
            monitor.observe(to_event(row), key, START + 60 * minute)


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)

    def record_call(*arguments):
        calls.append(None)
        return function(*arguments)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def run_random_operations(path, max_live_keys):
    """Return the results of a seeded mix of events, settings, commits and restarts."""
    rng, results = np.random.default_rng(0), []
    X, keys = create_faulty_rows(4000, len(KEYS))
    monitor = Monitor(path, max_live_keys=max_live_keys, autocommit=False)
    for i, (row, key) in enumerate(zip(X, keys, strict=True)):
        x = to_event(row) | {"verb": "GET" if rng.random() < 0.8 else "PUT"}
        if i > 1500 and key == KEYS[0]:
            x["late"] = rng.normal()
        results.append(monitor.observe(x, key, START + 10 * i))
        if i % 97 == 0:
            with pytest.raises(ValueError, match="infinite"):
                monitor.observe(x | {"a": np.inf}, key, START + 10 * i)
        if i % 450 == 449:
            monitor.update_settings(direction="up" if i % 900 == 449 else "both")
        if i == 2000:
            monitor.restore(KEYS[1], None)
        if i % 310 == 0:
            monitor.commit()
        if i % 930 == 0:
            monitor.close()
            monitor = Monitor(path, max_live_keys=max_live_keys, autocommit=False)
    with monitor:
        return results, [(monitor.status(key), monitor.model(key).to_bytes()) for key in KEYS]


@pytest.mark.parametrize("max_spilled_bytes", [key_cache.MAX_SPILLED_BYTES, 700_000])
def test_eviction_changes_no_result(tmp_path, monkeypatch, max_spilled_bytes):
    monkeypatch.setattr(key_cache, "MAX_SPILLED_BYTES", max_spilled_bytes)
    verdicts, states = run_random_operations(tmp_path / "all.db", None)
    assert any(verdict.incident for verdict in verdicts)
    assert run_random_operations(tmp_path / "few.db", 3) == (verdicts, states)


def test_only_a_commit_makes_checkpoints_and_only_of_changed_keys(tmp_path, monkeypatch):
    writes = count_calls(monkeypatch, snapshot, "to_bytes")
    reads = count_calls(monkeypatch, snapshot, "from_bytes")
    with Monitor(tmp_path / "state.db", max_live_keys=2, autocommit=False) as monitor:
        for key in KEYS:
            observe_rounds(monitor, [key], 0, 2)
        observe_rounds(monitor, KEYS, 2, 40)
        assert not writes
        monitor.commit()
        assert len(writes) == len(KEYS) + 1  # and the empty key of the dictionary
        observe_rounds(monitor, KEYS[:1], 40, 41)
        assert [monitor.status(key).events for key in KEYS] == [41] + 5 * [40]
        monitor.commit()
        assert (len(writes), len(reads)) == (len(KEYS) + 2, 0)
        observe_rounds(monitor, KEYS, 41, 50)
    with Monitor(tmp_path / "state.db") as monitor:
        assert [monitor.status(key).events for key in KEYS] == [41] + 5 * [40]


def test_keys_of_one_event_bypass_the_spill_file(tmp_path, monkeypatch):
    writes = count_calls(monkeypatch, snapshot, "to_bytes")
    with Monitor(tmp_path / "state.db", max_live_keys=2) as monitor:
        observe_rounds(monitor, KEYS, 0, 1)
        assert not monitor._keys._spill_file.states
    assert len(writes) == len(KEYS) + 1
    with Monitor(tmp_path / "state.db") as monitor:
        assert [monitor.status(key).events for key in KEYS] == 6 * [1]


@pytest.mark.parametrize(("key_count", "max_miss_rate"), [(44, 0.15), (80, 0.6)])
def test_a_round_robin_misses_in_proportion_to_the_excess(monkeypatch, key_count, max_miss_rate):
    sizes, read_buffers = [], key_cache.SpillFile._read_buffers

    def record_sizes(spill_file, offset, buffers):
        sizes.extend(memoryview(buffer).nbytes for buffer in buffers)
        read_buffers(spill_file, offset, buffers)

    monkeypatch.setattr(key_cache.SpillFile, "_read_buffers", record_sizes)
    with Monitor(max_live_keys=40) as monitor:
        observe_rounds(monitor, range(key_count), 0, 21)
        key_bytes = monitor._keys.find_state(0).nbytes
    assert 0 < sum(sizes) / key_bytes < max_miss_rate * 20 * key_count


@pytest.mark.parametrize(("key_count", "max_share"), [(44, 0.0), (80, 0.2)])
def test_a_round_robin_of_one_feature_seldom_pickles(monkeypatch, key_count, max_share):
    reads = count_calls(monkeypatch, key_cache.SpillFile, "read_state")
    pickles = count_calls(monkeypatch, key_cache.SpillFile, "write_objects")
    with Monitor(max_live_keys=40) as monitor:
        for i in range(21 * key_count):
            monitor.observe({"cpu": float(i % 7)}, i % key_count)
    assert reads and len(pickles) <= max_share * len(reads)


def test_idle_spilled_keys_give_their_memory_back_to_the_active_ones(monkeypatch):
    with Monitor(max_live_keys=10) as monitor:
        observe_rounds(monitor, range(100, 130), 0, 2)
        observe_rounds(monitor, range(10), 2, 60)
        reads = count_calls(monkeypatch, key_cache.SpillFile, "read_state")
        observe_rounds(monitor, range(10), 60, 63)
    assert not reads


def test_memory_stays_within_the_budget(monkeypatch):
    monkeypatch.setattr(key_cache, "MAX_LIVE_BYTES", 2_000_000)
    observe_rounds(Monitor(max_live_keys=1), KEYS, 0, 40)  # loads every kernel
    with trace_allocations(), Monitor() as monitor:
        observe_rounds(monitor, range(100), 0, 5)
        # Young detectors, which is all that most of the budget holds, take less than their charge.
        assert 500_000 < get_reachable_bytes() < 2_000_000


def test_the_spill_file_has_a_limit_and_reuses_its_slots(monkeypatch):
    monkeypatch.setattr(key_cache, "MAX_SPILLED_BYTES", 1_000_000)
    with Monitor(max_live_keys=2) as monitor:
        observe_rounds(monitor, range(20), 0, 20)
        spill_file = monitor._keys._spill_file
        assert 500_000 < spill_file.nbytes <= 1_000_000
        assert os.fstat(spill_file._file.fileno()).st_size < 2_000_000
        assert sorted({*monitor._keys.list_stored(), *monitor._keys.live}) == list(range(20))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_leaves_the_last_commit(tmp_path, monkeypatch):
    monkeypatch.setenv("SQLITE_TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("r+b"))  # noqa: SIM115
    with Monitor(tmp_path / "state.db", max_live_keys=2) as monitor:
        observe_rounds(monitor, KEYS[:2], 0, 10)
        monitor.commit()
        with pytest.raises(OSError, match=f"evicted keys in {tmp_path}: No space left") as caught:
            observe_rounds(monitor, KEYS, 10, 11)
        assert caught.value.errno == errno.ENOSPC
    with Monitor(tmp_path / "state.db") as monitor:
        assert [monitor.status(key).events for key in KEYS[:3]] == [10, 10, 0]


WORKER = """
import os, time
from odavg_stream import Monitor

monitor = Monitor(max_live_keys=1)
for key in "aabbcc":
    monitor.observe({"cpu": 1.0}, key)
status = os.fstat(monitor._keys._spill_file._file.fileno())
print(status.st_size > 0, status.st_nlink, oct(status.st_mode & 0o777), flush=True)
time.sleep(600)
"""


@pytest.mark.integration
def test_the_spill_file_is_private_and_a_kill_leaves_nothing(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WORKER],
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"SQLITE_TMPDIR": str(tmp_path)},
    ) as worker:
        try:
            assert worker.stdout.readline() == b"True 0 0o600\n"
        finally:
            worker.kill()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("width", "parameters"),
    [(1, {}), (10, {}), (3, {"buffer_size": 512, "remerge_every": 400, "categorical": [0]})],
)
def test_nbytes_is_the_peak_memory_of_a_key(width, parameters):
    X = np.random.default_rng(0).normal(size=(9000, width))
    X[:, parameters.get("categorical", [])] = 200
    monitor, sizes = Monitor(detector=ODAVG(**parameters)), []
    monitor.observe_many(X, ["first"] * len(X))  # loads every kernel
    with trace_allocations():
        for rows in np.split(X, range(7400, 9000, 400)):
            for key in KEYS:
                monitor.observe_many(rows, [key] * len(rows))
            sizes.append(get_reachable_bytes() / len(KEYS))
    assert monitor._keys.live[KEYS[0]].nbytes == pytest.approx(max(sizes), rel=0.05)


def test_open_incidents_of_spilled_keys_are_listed():
    X, keys = create_faulty_rows(3000, len(KEYS))
    X[-60:] += 1000
    with Monitor(max_live_keys=1) as monitor:
        observe_in_bulk(monitor, X, keys)
        assert monitor._keys.incident_keys >= set(KEYS) - monitor._keys.live.keys()
