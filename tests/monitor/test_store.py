import gc
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from odavg_stream import ODAVG, Monitor, saving
from odavg_stream.monitor.storage import migrations
from odavg_stream.scoring.history import add_to_schedule
from odavg_stream.scoring.series import SERIES
from odavg_stream.scoring.statistics import SERIES_STATISTICS, SPIKE
from odavg_stream.stream.adapter import DetectorAdapter
from tests.memory import trace_allocations
from tests.monitor import released_feed
from tests.monitor.feeds import observe_with_timeouts
from tests.monitor.streams import (
    FEATURES,
    START,
    create_faulty_rows,
    create_noise,
    join_results,
    observe_in_bulk,
)

ROOT = Path(__file__).parents[2]
BACKUP = (
    "import sys; from sqlite3 import connect; connect(sys.argv[1]).backup(connect(sys.argv[2]))"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.mark.slow
def test_restarts_give_the_results_of_an_unbroken_run(path):
    X, keys = create_faulty_rows()
    parts = []
    for start in range(0, len(X), 337):
        with Monitor(path, max_live_keys=2) as monitor:
            parts.append(
                observe_in_bulk(monitor, X[start : start + 337], keys[start : start + 337])
            )
    assert join_results(parts) == join_results([observe_in_bulk(Monitor(), X, keys)])


@pytest.mark.slow
def test_an_evicted_model_is_freed_at_once():
    """Waiting for the cycle collector, which counts objects and not bytes, costs gigabytes."""
    with Monitor(max_live_keys=2) as monitor:
        observe_in_bulk(monitor, create_noise(1000), np.arange(1000) % 5)
        observe_in_bulk(
            monitor, create_noise(4), np.arange(4) % 2 - 2
        )  # loads the kernels for new keys
        gc.disable()
        try:
            with trace_allocations():
                observe_in_bulk(monitor, create_noise(2000), np.arange(2000) % 50)
                held, _ = tracemalloc.get_traced_memory()
        finally:
            gc.enable()
    assert held < 1_000_000


WORKER = """
import sys, time
from odavg_stream import Monitor
from tests.monitor.streams import FEATURES, START, create_faulty_rows, observe_in_bulk

X, keys = create_faulty_rows(n_keys=60)
monitor = Monitor(sys.argv[1], max_live_keys=1, autocommit=False)
observe_in_bulk(monitor, X[:3000], keys[:3000])
monitor.commit({"row": 3000})
observe_in_bulk(monitor, X[3000:], keys[3000:])
print("evicted", flush=True)
time.sleep(600)
"""


@pytest.mark.slow
def test_a_kill_drops_all_since_the_last_commit_evictions_included(path):
    command = [sys.executable, "-c", WORKER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as worker:
        try:
            assert worker.stdout.readline() == b"evicted\n"
            with pytest.raises(ValueError, match="in use by another writer"):
                Monitor(path)
        finally:
            worker.kill()
    X, keys = create_faulty_rows(n_keys=60)
    with Monitor(path) as monitor:
        assert monitor.position == {"row": 3000}
        assert monitor.status("host-0").events == keys[:3000].count("host-0")
        resumed = observe_in_bulk(monitor, X[3000:], keys[3000:])
    assert np.array_equal(resumed.scores, observe_in_bulk(Monitor(), X, keys).scores[3000:])


def test_without_autocommit_closing_saves_nothing(path):
    with Monitor(path, autocommit=False) as monitor:
        observe_in_bulk(monitor, create_noise(10))
        monitor.commit([1, 2])
        observe_in_bulk(monitor, create_noise(10))
    with Monitor(path) as monitor:
        assert (monitor.position, monitor.status().events) == ([1, 2], 10)
    with pytest.raises(ValueError, match="closed"):
        monitor.observe({"a": 1})


@pytest.mark.parametrize(
    "learn",
    [
        lambda monitor: monitor.observe({"a": 1}),
        lambda monitor: monitor.learn_one({"a": 1}),
        lambda monitor: monitor.replay({"a": 1}),
        lambda monitor: monitor.observe_many([[1]], features=["a"]),
        lambda monitor: monitor.learn_many([[1]], features=["a"]),
    ],
)
def test_autocommit_saves_by_the_clock_and_never_a_half_made_update(path, monkeypatch, learn):
    def raise_interrupt(self):
        raise KeyboardInterrupt

    now = [0.0]
    monkeypatch.setattr(saving, "perf_counter", lambda: now[0])
    with pytest.raises(KeyboardInterrupt), Monitor(path) as monitor:
        for now[0] in (1, 2, 60, 61):
            learn(monitor)
        monkeypatch.setattr(DetectorAdapter, "learn_event", raise_interrupt)
        learn(monitor)
    with Monitor(path) as monitor:
        assert monitor.status().events == 3


@pytest.mark.slow
def test_a_state_is_private_and_can_be_copied_while_it_runs(path, tmp_path):
    X, keys = create_faulty_rows(3000, 300)
    with Monitor(path, max_live_keys=1, autocommit=False) as monitor:
        observe_in_bulk(monitor, X[:2000], keys[:2000])
        monitor.commit("saved")
        rest = observe_in_bulk(monitor, X[2000:], keys[2000:])
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
        subprocess.run(
            [sys.executable, "-c", BACKUP, path, tmp_path / "copy"], check=True, timeout=20
        )
        monitor.commit("later")
    with Monitor(tmp_path / "copy") as monitor:
        assert monitor.position == "saved"
        assert join_results([observe_in_bulk(monitor, X[2000:], keys[2000:])]) == join_results(
            [rest]
        )


def test_an_error_in_the_users_code_loses_nothing(path):
    with pytest.raises(ValueError, match="'a'"), Monitor(path) as monitor:
        observe_in_bulk(monitor, create_noise(10))
        monitor.observe({"a": np.inf})
    with Monitor(path) as monitor:
        assert monitor.status().events == 10


def test_a_full_disk_leaves_the_last_commit(path):
    with Monitor(path) as monitor:
        observe_in_bulk(monitor, create_noise(500))
    with Monitor(path) as monitor:
        monitor._store._db.execute("PRAGMA max_page_count = 1")  # no larger than it is
        observe_in_bulk(monitor, create_noise(5000), np.arange(5000) % 10)
        with pytest.raises(OSError, match="full"):
            monitor.commit()
    with Monitor(path) as monitor:
        assert (monitor.status().events, monitor.status(0).events) == (500, 0)


def test_a_second_writer_is_refused_until_the_first_closes(path):
    with Monitor(path) as first:
        first.commit()
        with pytest.raises(ValueError, match="in use by another writer"):
            Monitor(path)
        first.observe({"a": 1})
    with Monitor(path) as second:
        assert second.status().events == 1


def test_settings_come_back_and_another_detector_is_refused(path):
    made = {"false_alarm_rate": 0.01, "detector": ODAVG(seed=5, categorical=("port",))}
    Monitor(path, **made).close()
    with pytest.raises(ValueError, match="seed=5, not 6"):
        Monitor(path, detector=ODAVG(seed=6, categorical=("port",)))
    Monitor(path, **made).close()
    with Monitor(path) as monitor:
        assert monitor.settings.false_alarm_rate == 0.01
        assert monitor.settings.new_detector().seed == 5


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def test_foreign_newer_and_damaged_files_are_refused_untouched(path):
    def assert_refused(message):
        before = path.read_bytes()
        with pytest.raises(ValueError, match=message), Monitor(path) as monitor:
            monitor.status()
        assert path.read_bytes() == before
        path.write_bytes(original)

    with Monitor(path) as monitor:
        observe_in_bulk(monitor, create_noise(500))
    original = path.read_bytes()
    path.write_text("time,cpu\n" * 100)
    assert_refused("no state store")
    path.write_bytes(original[: len(original) // 2])
    assert_refused("damaged")
    run_sql(path, "PRAGMA application_id = 0")
    assert_refused("another program's")
    run_sql(path, "PRAGMA user_version = 4")
    assert_refused("version 4")
    run_sql(path, "UPDATE keys SET checkpoint = substr(checkpoint, 1, 999)")
    assert_refused("checksum")


def test_a_key_of_one_event_takes_under_a_kilobyte(path):
    with Monitor(path) as monitor:
        monitor.observe_many(create_noise(100)[:, :1], range(100), np.full(100, START))
        checkpoint = monitor.snapshot(7)
        monitor.update_settings(threshold=5)
    with Monitor(path, threshold=3) as monitor:  # which adds a second dictionary
        monitor.observe({"a": 1.0}, "new")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT max(length(checkpoint)) FROM keys").fetchone()[0] < 1000
    with Monitor(path) as monitor:
        assert (monitor.snapshot(7), monitor.n_events("new")) == (checkpoint, 1)


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM dictionaries", "UPDATE keys SET checkpoint = substr(checkpoint, 1, 200)"],
)
def test_a_damaged_small_checkpoint_is_refused(path, statement):
    with Monitor(path) as monitor:
        monitor.observe({"a": 1.0})
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)
    with Monitor(path) as monitor, pytest.raises(ValueError, match=r"damaged|checkpoint"):
        monitor.status()


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(OSError, match="absent"):
        Monitor(tmp_path / "absent" / "state.db")


@pytest.fixture
def version_1(path):
    """Every later release must open this: `faulty(1860, 2)` to row 1300, with "b" 15 too low."""
    shutil.copy(Path(__file__).with_name("store-v1.db"), path)
    with Monitor(path) as monitor:
        yield monitor


def test_a_version_1_store_opens_whole(version_1, path):
    _, keys = create_faulty_rows(1860, 2)
    assert version_1.position == {"row": 1300}
    assert (version_1.settings.false_alarm_rate, version_1.settings.close_after) == (1e-3, 20)
    assert path.stat().st_mode & 0o777 == 0o600
    for key in ("host-0", "host-1"):
        assert version_1.status(key)[:2] == ("incident", keys[:1300].count(key))
        reason = version_1.observe({"a": 0, "b": 500, "c": 0}, key).reasons[0]
        assert (reason.feature, reason.expected) == ("b", pytest.approx(0, abs=3))
    records = observe_in_bulk(version_1, create_noise(200, 1), ["host-0", "host-1"] * 100).incidents
    records = [record for record in records if record.peak > 5]  # the rate allows false alarms
    assert [(r.event, r.outcome) for r in records] == [("close", "recovered")] * 2
    assert all(record.row > 1300 for record in records)
    assert "host-0#589" in [record.id for record in records]
    assert all(record.group_id == record.id for record in records)
    assert version_1.list_keys() == {"host-0": {}, "host-1": {}}


@pytest.mark.parametrize(("lasts", "size"), [(0, 15), (100, 15), (400, 15), (400, 9), (2000, 15)])
def test_a_fault_from_version_1_goes_on_and_ends_without_a_page(version_1, path, lasts, size):
    X = create_noise(lasts + 500, 1)
    X[:lasts, 1] -= size
    X[-100:-90, 1] += 15  # its mirror image is news
    records = observe_in_bulk(version_1, X[:50], ["host-0"] * 50).incidents
    version_1.close()
    with Monitor(path) as monitor:
        records += observe_in_bulk(monitor, X[50:], ["host-0"] * (len(X) - 50)).incidents
    # The stored rate allows a mild false alarm on the way.
    closing, mirror, *_ = [r for r in records if r.peak > 5 or r.row >= 1300 + lasts]
    assert closing.id == "host-0#589" and 0 <= mirror.row - 1700 - lasts < 5
    assert closing.outcome == ("new_normal" if lasts > 1440 else "recovered")
    assert closing.outcome == "new_normal" or 0 <= closing.row - 1300 - lasts < 100


def test_a_version_2_store_opens_whole(path):
    """Every later release must pass this. It holds 600 minutes of noise, the last ten faulty."""
    shutil.copy(Path(__file__).with_name("store-v2.db"), path)
    with Monitor(path) as monitor:
        assert monitor.status("web-1") == ("incident", 600, 3.0)
        assert monitor.expected("web-1") == pytest.approx(dict.fromkeys(FEATURES, 0), abs=1)
        assert monitor.settings.direction == [["b", "up"]]
        times = START + 60 * np.arange(600, 650)
        result = monitor.observe_many(create_noise(50, 1), ["web-1"] * 50, times, features=FEATURES)
        assert [(r.id, r.outcome) for r in result.incidents] == [("web-1#590", "recovered")]
        assert [record.kind for record in monitor.advance(times[-1] + 600)] == ["silence"]


def test_a_version_2_store_keeps_its_profiles_and_incidents(path):
    """Every later release must pass this. `released_feed.py` says what the store holds."""
    shutil.copy(Path(__file__).with_name("store-v2-seasonal.db"), path)
    first = released_feed.STORED_ROWS
    rows, noon = list(released_feed.iter_events(first, first + 1000)), 3 * 44 - 10
    assert rows[noon][0] == "healthy" and rows[noon][1] % 86_400 == 43_200
    rows[noon][2]["load"] = 200.0  # normal at night
    with Monitor(path) as monitor:
        assert monitor.position == {"row": first}
        states = [monitor.status(key)[:2] for key in ("healthy", "faulty", "stopped")]
        assert states == [("normal", first), ("incident", first), ("incident", first - 40)]
        assert monitor.model("healthy").n_learned == first
        records = observe_with_timeouts(monitor, rows[:50])[1]
    with Monitor(path) as monitor:
        records += observe_with_timeouts(monitor, rows[50:])[1]
    assert [(r.id, r.outcome) for r in records] == [
        ("stopped#14012-silence", "recovered"),
        (f"healthy#{first + 44}", None),
        ("faulty#4688", "recovered"),
        (f"healthy#{first + 44}", "recovered"),
    ]
    assert records[1].reasons[0].expected == pytest.approx(1000, rel=0.1)
    assert records[2].reasons[0].feature == "latency"
    assert all(record.group_id == record.id for record in records)


@pytest.mark.filterwarnings("error")
def test_a_constant_version_2_series_expects_its_nightly_job_and_nothing_larger():
    old, new = np.zeros(1, migrations._V2_SERIES)[0], np.zeros(1, SERIES)[0]
    old["count"], old["peak_count"], old["peaks"] = 5000, 100, -(2**15)  # every block maximum is 0
    old["deviation_count"], old["starts"][0], old["ends"][0] = 1, START, START + 600
    old["heights"][0], new["forecast"]["resolution"] = [100, 0, 50, 10, 0], 1.0
    migrations._migrate_series(old, new, START + 3600)
    statistics = new["statistics"]
    assert statistics["gate"][SPIKE] == 0
    expected = np.zeros(1, SERIES)[0]["statistics"]
    ratios = np.full(len(SERIES_STATISTICS), 100 / SERIES_STATISTICS[SPIKE].lower_bound)
    add_to_schedule(expected, np.array([START]), START + 3600, ratios)
    assert 0 < statistics["daily"][SPIKE].max() == expected["daily"][SPIKE].max() < 255


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_version_2_key_pages_at_its_first_event(path):
    shutil.copy(Path(__file__).with_name("store-v2-seasonal.db"), path)
    key, time, x = next(released_feed.iter_events(released_feed.STORED_ROWS, 10_000))
    with Monitor(path) as monitor:
        assert monitor.observe(x | {"load": 2 * x["load"]}, key, time).incident.event == "open"
