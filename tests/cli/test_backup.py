import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from odavg_stream import Monitor
from odavg_stream.jobs.backup import lock_state
from tests.cli.running import get_error, odavg

# A writer with the store's locking. Each commit sets both ends of a 40 MB table to one number, and
# writes more than SQLite's page cache, so the exclusive lock is held for most of a transaction.
WRITER = """
import itertools, sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], timeout=600, autocommit=True)
db.execute("BEGIN IMMEDIATE")
db.execute("CREATE TABLE padding (id INTEGER PRIMARY KEY, version, data)")
db.executemany("INSERT INTO padding VALUES (?, 0, zeroblob(100000))", zip(range(400)))
for version in itertools.count(1):
    db.execute("UPDATE padding SET version = ?, data = randomblob(100000) WHERE id < 40", [version])
    time.sleep(0.01)
    db.execute("UPDATE padding SET version = ? WHERE id = 399", [version])
    db.execute("COMMIT")
    db.execute("BEGIN IMMEDIATE")
    print(version, flush=True)
"""


@pytest.fixture
def state(tmp_path):
    with Monitor(tmp_path / "state #1?.db") as monitor:
        monitor.commit("first")
    return tmp_path / "state #1?.db"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy.db"


@pytest.fixture
def writer(state):
    command = [sys.executable, "-c", WRITER, state]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


def read_position(path):
    with Monitor(path, autocommit=False) as monitor:
        return monitor.position


def read_version(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        ((version,),) = db.execute("SELECT DISTINCT version FROM padding WHERE version > 0")
    return version


def test_the_copy_is_private_and_resumes_at_the_last_commit(state, copy):
    events = [{"cpu": float(i % 7)} for i in range(200)]
    with Monitor(state, autocommit=False) as monitor:
        for x in events[:100]:
            monitor.observe(x, "a")
        monitor.commit("second")
        expected = [monitor.observe(x, "a").score for x in events[100:]]
        state.chmod(0o644)
        odavg("backup", state, copy)
        monitor.commit("third")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert set(copy.parent.iterdir()) == {state, copy}
    with Monitor(copy) as restored:
        assert restored.position == "second"
        assert [restored.observe(x, "a").score for x in events[100:]] == expected


@pytest.mark.integration
def test_a_busy_writer_is_copied_consistently_and_continues(state, copy, writer, monkeypatch):
    monkeypatch.setattr("odavg_stream.jobs.backup._STEP_PAGES", 1)
    for _ in range(3):
        odavg("backup", state, copy)
        version = read_version(copy)
        while int(writer.stdout.readline()) <= version:
            pass


def test_a_commit_waits_for_a_copy_that_outlasts_the_busy_timeout(state, monkeypatch):
    monkeypatch.setattr("odavg_stream.monitor.storage.store._BUSY_TIMEOUT_MS", 5)
    with Monitor(state, autocommit=False) as monitor, ThreadPoolExecutor() as pool:
        with lock_state(state, "DEFERRED", timeout=1):
            commit = pool.submit(monitor.commit, "second")
            time.sleep(0.3)
            assert not commit.done()
        commit.result()
    assert read_position(state) == "second"


@pytest.mark.integration
def test_a_killed_writers_last_commit_is_copied(state, copy, writer):
    writer.kill()
    writer.wait()
    odavg("backup", state, copy)
    assert read_version(copy) == read_version(state)


@pytest.mark.parametrize("is_empty", [False, True])
def test_an_earlier_copy_or_an_empty_file_is_replaced(state, copy, is_empty):
    copy.touch() if is_empty else Monitor(copy).close()
    copy.chmod(0o644)
    odavg("backup", state, copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600 and read_position(copy) == "first"


def test_the_journal_of_a_deleted_state_is_removed(state, copy):
    (journal := copy.with_name("copy.db-journal")).write_bytes(b"stale")
    odavg("backup", state, copy)
    assert not journal.exists()


def test_nothing_but_an_earlier_copy_is_replaced(state, copy):
    copy.symlink_to(state)
    assert "the state itself" in get_error("backup", state, copy)
    copy.unlink()
    copy.write_text("some notes\n" * 100)
    assert "refusing to replace" in get_error("backup", state, copy)
    assert copy.read_text() == "some notes\n" * 100
    copy.unlink()
    with Monitor(copy) as running:
        assert "locked by a writer" in get_error("backup", state, copy)
        running.commit("running")
    assert read_position(copy) == "running"


def test_a_failed_backup_names_the_cause_and_keeps_the_earlier_copy(tmp_path, state, copy):
    odavg("backup", state, copy)
    before, other = copy.read_bytes(), tmp_path / "other"
    assert "No such file" in get_error("backup", other, copy) and not other.exists()
    other.touch()
    assert "no commit yet" in get_error("backup", other, copy)
    with closing(sqlite3.connect(other, autocommit=True)) as db:
        db.execute("CREATE TABLE t (x)")
    assert "another program's" in get_error("backup", other, copy)
    other.write_text("text\n" * 100)
    assert "not a database" in get_error("backup", other, copy)
    with closing(sqlite3.connect(state, autocommit=True)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert "locked by a writer" in get_error("backup", state, copy, "--timeout", 0.05)
    assert copy.read_bytes() == before and set(tmp_path.iterdir()) == {state, copy, other}
