import os
import signal
import socket
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from odavg_stream.batch.summary import Summary
from odavg_stream.engines import dask as engine
from odavg_stream.engines.dask import DaskExecutor, connect
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.dataset import Part
from odavg_stream.jobs.detect import detect
from odavg_stream.jobs.detect.passes import merge_first_passes, merge_summaries
from tests.cli.running import TIMEOUT_SECONDS, get_error, odavg
from tests.jobs.detect.tables import (
    assert_same,
    get_output,
    make_clusters,
    write_parts,
    write_table,
)

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", autouse=True)
def long_timeouts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "CONNECT_SECONDS", TIMEOUT_SECONDS)
        patch.setattr(engine, "WORKER_SECONDS", TIMEOUT_SECONDS)
        yield


@pytest.fixture(scope="module")
def executor(long_timeouts):
    with connect("local", 2) as executor:
        yield executor


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    X = make_clusters(90_000)
    X[7::9000, 1] = np.nan
    pieces = np.array_split(X, 9)
    return write_parts(tmp_path_factory.mktemp("parts"), pieces, (".csv", ".parquet", ".jsonl"))


@pytest.fixture(scope="module")
def local_result(paths):
    return detect(paths)


@pytest.mark.parametrize("options", [[], ["--scale", "--method", "omagt", "--top", 100]])
def test_the_command_prints_the_same_on_a_cluster(executor, paths, options):
    expected = odavg("detect", *paths, *options)
    result = odavg("detect", *paths, *options, "--dask", executor.client.scheduler.address)
    assert get_output(result) == get_output(expected)


def test_categories_and_reasons_are_the_same_on_a_cluster(executor, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in "ab"]
    for path, protocol in zip(files, ("tcp", "icmp"), strict=True):
        lines = (
            f"{protocol if i == 7 else 'udp'},{x}\n"
            for i, x in enumerate(make_clusters(900)[1:, 0])
        )
        path.write_text("kind,x\n" + "".join(lines))
    result = odavg("detect", *files, "--dask", executor.client.scheduler.address)
    assert "kind=icmp (expected udp)" in result.stdout
    assert get_output(result) == get_output(odavg("detect", *files))


def test_the_command_starts_a_local_cluster_and_stops_it(paths):
    def list_workers():
        return {p for p in psutil.Process().children() if "spawn_main" in " ".join(p.cmdline())}

    before, table = list_workers(), paths[0].read_bytes()
    result = odavg("detect", "-", "--dask", "local", "--workers", 1, input=table)
    assert result.stdout == odavg("detect", paths[0]).stdout
    assert list_workers() <= before


def test_a_local_cluster_listens_on_this_machine_only(executor):
    pids = [os.getpid(), *executor.client.run(os.getpid).values()]
    connections = [c for pid in pids for c in psutil.Process(pid).net_connections()]
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}


def test_only_the_final_summary_reaches_the_client(executor, paths, local_result, monkeypatch):
    def restore(self, state):
        received.append(state["n_rows"])
        vars(self).update(state)

    received = []
    monkeypatch.setattr(Summary, "__setstate__", restore, raising=False)
    for reading in ("iter_arrays", "take_rows"):
        monkeypatch.setattr(Part, reading, _build_failing_method(reading))
    assert_same(detect(paths, executor=executor), local_result)
    assert received == [89_990]


def _build_failing_method(name):
    """Return a method that fails in the client. A worker unpickles the real one by name."""

    def raise_error(*args):
        raise AssertionError("the client read a part")

    raise_error.__module__, raise_error.__qualname__ = Part.__module__, f"Part.{name}"
    return raise_error


def test_dasks_own_executor_works_too(executor, paths, local_result):
    assert_same(detect(paths, executor=executor.client.get_executor()), local_result)


def test_a_workers_error_keeps_its_message(executor, paths, tmp_path):
    bad = tmp_path / "bad.csv"
    bad.write_text("x0,x1,x2\n1,2,3\n1,oops,3\n")
    with pytest.raises(ValueError, match=r"bad\.csv: line 3: 'oops'"):
        detect([*paths, bad], read=ReadOptions(strict=True), executor=executor)


def test_a_cluster_that_lacks_the_package_or_the_files(executor, paths, tmp_path, monkeypatch):
    path = write_table(tmp_path / "only-here.csv", make_clusters(100))

    def delete_input(total, desc):  # called before the first pass
        path.unlink()
        return nullcontext(SimpleNamespace(update=lambda row_count: None))

    with pytest.raises(ValueError, match="a worker cannot find"):
        detect(path, executor=executor, progress=delete_input)
    monkeypatch.setattr(engine, "_PACKAGE", "not_installed")
    address = executor.client.scheduler.address
    assert "install odavg-stream" in get_error("detect", paths[0], "--dask", address)


def test_ctrl_c_does_not_reach_local_workers(executor):
    pids = executor.client.run(os.getpid)
    for pid in pids.values():
        os.kill(pid, signal.SIGINT)
    executor.client.run(time.sleep, 0.2)
    assert executor.client.run(os.getpid) == pids


def test_too_many_survivors_are_rejected(executor, tmp_path):
    path = write_table(tmp_path / "a.parquet", np.random.default_rng(0).normal(size=(5000, 30)))
    address = executor.client.scheduler.address
    assert "--min-points" in get_error("detect", path, "--memory", "1MB", "--dask", address)


@pytest.mark.parametrize("merge", [merge_first_passes, merge_summaries])
def test_a_worker_killed_midway_changes_nothing(executor, paths, local_result, merge):
    class KillingExecutor(DaskExecutor):
        """Kills the worker that holds an input of the third merge."""

        merges = 0

        def submit_remote(self, work, *args):
            self.merges += work is merge
            if work is merge and self.merges == 3:
                (holder, *_) = self.client.who_has([args[0]])[args[0].key]
                killed.append(self.client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], signal.SIGKILL)
            return super().submit_remote(work, *args)

    killed = []
    executor.client.wait_for_workers(2, TIMEOUT_SECONDS)
    result = detect(paths, executor=KillingExecutor(executor.client))
    assert killed
    assert_same(result, local_result)
    assert result.cells.cells == local_result.cells.cells


def test_no_scheduler_or_no_worker(paths, monkeypatch):
    from distributed import LocalCluster

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(engine, "CONNECT_SECONDS", 0.3)
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot reach" in get_error("detect", paths[0], "--dask", address)
    monkeypatch.setattr(engine, "CONNECT_SECONDS", TIMEOUT_SECONDS)
    monkeypatch.setattr(engine, "WORKER_SECONDS", 0.3)
    with LocalCluster(
        n_workers=0, host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0"
    ) as empty:
        assert "no workers" in get_error("detect", paths[0], "--dask", empty.scheduler_address)
