import tracemalloc
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest

from odavg_stream.jobs.detect import detect
from odavg_stream.jobs.detect import spool as detect_spool
from odavg_stream.jobs.detect.memory import MemoryBudget, TooManySurvivorsError
from odavg_stream.jobs.detect.tasks import TaskRunner
from tests.jobs.detect.tables import (
    assert_equals_batch,
    assert_same,
    make_clusters,
    write_parts,
    write_table,
)
from tests.memory import trace_allocations

FORMATS = (".csv", ".parquet", ".jsonl")


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_any_table_split_and_settings_equal_batch(tmp_path, seed):
    random = np.random.default_rng(seed)
    n, width = random.choice([1, 2, 7, 150, 3000]), random.integers(1, 6)
    X = make_clusters(n, width, seed).round(random.choice([0, 1, 9])) * 10.0 ** random.integers(
        -6, 7
    )
    if seed % 3 == 0:
        X[:, -1] = 4.0
    if width > 1:
        X[1::17, 1] = np.nan
    method = ("odavg", "odavg", "omagt", "lof")[seed % 4]
    candidates = {"n_neighbors": 5, "scale": True}
    if method != "lof":
        candidates |= {"n_bins": int(random.integers(1, 30)), "min_points": seed, "bounds": "data"}
    overrides = {name: value for name, value in candidates.items() if random.random() < 0.4}
    pieces = [p for p in np.split(X, np.sort(random.integers(n, size=3))) if len(p)]
    actual = detect(
        write_parts(tmp_path, pieces, np.roll(FORMATS, seed)), method=method, **overrides
    )
    assert_equals_batch(actual, X)
    assert (actual.n_rows, actual.n_incomplete) == (n, np.isnan(X).any(axis=1).sum())


@pytest.mark.slow
def test_result_does_not_depend_on_files_formats_or_row_groups(tmp_path, monkeypatch):
    X = make_clusters(60_000).round(2)  # more distinct rows than the sample holds
    X[5::7] = X[5]
    expected = detect(write_table(tmp_path / "all.csv", X))
    assert 0 < expected.n_dropped < len(X)
    assert_equals_batch(expected, X)
    pieces = np.split(X, [1, 30, 9000, 9001, 41_000])
    assert_same(detect(write_parts(tmp_path, pieces, FORMATS)), expected)
    monkeypatch.setattr("odavg_stream.io.read.dataset._PART_CELLS", 15_000)
    assert_same(detect(write_table(tmp_path / "all.parquet", X, row_group_size=2000)), expected)
    backwards = detect(write_table(tmp_path / "backwards.parquet", X[::-1]))
    assert backwards.settings.arguments() == expected.settings.arguments()


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.integration
def test_any_executor_gives_the_same_result(tmp_path, processes):
    paths = write_parts(tmp_path, np.array_split(make_clusters(30_000), 7), FORMATS)
    expected = detect(paths)
    with (
        ProcessPoolExecutor(1, get_context("spawn")) if processes else ThreadPoolExecutor(3) as pool
    ):
        actual = detect(paths, executor=pool)
    assert_same(actual, expected)
    assert actual.cells.cells == expected.cells.cells


@pytest.mark.parametrize("n_tasks", [1, 2, 7, 300])
def test_results_are_merged_as_a_balanced_tree(n_tasks):
    def merge(left, right):
        return left[0] | right[0], max(left[1], right[1]) + 1

    tasks = [lambda i=i: ({i}, 0) for i in range(n_tasks)]
    updates = []
    with ThreadPoolExecutor(4) as pool:
        task_ids, depth = TaskRunner(pool).reduce_tasks(tasks, [3] * n_tasks, merge, updates.append)
    assert task_ids == set(range(n_tasks))
    assert depth == (n_tasks - 1).bit_length()
    assert sum(updates) == 3 * n_tasks


def test_a_failed_task_cancels_those_that_wait():
    class FailsFirst(Executor):
        def submit(self, work):
            futures.append(Future())
            if len(futures) == 1:
                futures[0].set_exception(ValueError("no"))
            return futures[-1]

    futures = []
    with pytest.raises(ValueError, match="no"):
        TaskRunner(FailsFirst()).reduce_tasks([int] * 5, [0] * 5, max, print)
    assert [future.cancelled() for future in futures] == [False, True, True, True, True]


@pytest.mark.slow
def test_memory_follows_the_survivors_and_not_the_file(tmp_path):
    def measure_peak(copies):
        with trace_allocations():
            detect([path] * copies, bounds="data")
            return tracemalloc.get_traced_memory()[1]

    path = write_table(tmp_path / "a.parquet", make_clusters(100_000))
    measure_peak(1)
    assert measure_peak(20) < 2 * measure_peak(2)


def test_progress_counts_every_row_in_both_passes(tmp_path):
    @contextmanager
    def open_progress(total, desc):
        updates = []
        yield SimpleNamespace(update=updates.append)
        bars.append((total, sum(updates)))

    bars = []
    detect(write_parts(tmp_path, np.split(make_clusters(900), 3), FORMATS), progress=open_progress)
    assert bars[:2] == [(None, 900), (900, 900)]


def test_text_is_read_again_when_the_spool_is_full(tmp_path, monkeypatch):
    paths = write_parts(tmp_path, np.split(make_clusters(3000), 3), [".csv"])
    expected = detect(paths)
    monkeypatch.setattr(detect_spool, "_MAX_BYTES", 30_000)
    assert_same(detect(paths), expected)
    monkeypatch.setattr(detect_spool, "TemporaryFile", lambda: open(paths[0], "rb"))  # noqa: SIM115
    assert_same(detect(paths), expected)


def test_a_file_that_changes_between_the_passes_is_noticed(tmp_path):
    @contextmanager
    def open_progress(total, desc):
        yield SimpleNamespace(update=lambda n: None)
        write_table(path, make_clusters(400))

    path = write_table(tmp_path / "a.parquet", make_clusters(500))
    with pytest.raises(ValueError, match="changed while it was being read"):
        detect(path, progress=open_progress)


def test_many_features_are_refused_before_the_second_pass(tmp_path):
    path = write_table(tmp_path / "a.parquet", np.random.default_rng(0).normal(size=(40_000, 20)))
    with pytest.raises(TooManySurvivorsError, match=r"at least 3\d,\d+ of 40,000 rows") as error:
        detect(path, bounds="data", memory="10MB")
    for name in ("10 MB", "--n-bins", "--min-points", "--features", "--memory"):
        assert name in str(error.value)


def test_a_summary_that_outgrows_the_budget_is_refused(tmp_path):
    """The cells end up dense, so only the second pass can see that the budget is too small."""
    X = np.tile(np.arange(2000.0), 200)[:, None]
    paths = write_parts(tmp_path, np.split(X, 10))
    settings = {"bounds": "data", "n_bins": 2000}
    with pytest.raises(TooManySurvivorsError, match="too many rows survive"):
        detect(paths, memory="2MB", **settings)
    assert detect(paths, memory="100MB", **settings).n_dropped == len(X)


@pytest.mark.parametrize("method", ["odavg", "lof"])
def test_a_huge_k_is_refused_with_its_memory(tmp_path, method):
    path = write_table(tmp_path / "a.parquet", make_clusters(100_000))
    keep_all = {"min_points": 10**6} if method == "odavg" else {}
    with pytest.raises(TooManySurvivorsError, match=r"k=90,000 on 100,000 rows.* GB"):
        detect(path, method=method, n_neighbors=90_000, **keep_all)


@pytest.mark.parametrize(
    ("text", "nbytes"), [("500MB", 5e8), ("1.5 gb", 1.5e9), ("2G", 2e9), ("1KiB", 1024), ("9b", 9)]
)
def test_sizes(text, nbytes):
    assert MemoryBudget(text).nbytes == nbytes
