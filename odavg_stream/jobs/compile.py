"""Filling the kernel cache, by running the work of every command on small generated inputs.

numba compiles a kernel for each combination of argument types, and an array's layout and
writability are part of its type. So the inputs cover each format, gaps, text and table width.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from odavg_stream.core.jit import kernel
from odavg_stream.io.options import ReadOptions
from odavg_stream.jobs.detect import detect
from odavg_stream.jobs.detect.memory import TooManySurvivorsError
from odavg_stream.jobs.detect.ranking import rank_files
from odavg_stream.jobs.detect.sample import hash_rows
from odavg_stream.jobs.detect.settings import METHODS
from odavg_stream.jobs.score.run import Job, execute_job
from odavg_stream.monitor import Monitor
from odavg_stream.stream.detector import ODAVG

_ROW_COUNT = 2000
_WIDTHS = 1, 3, 40


def compile_kernels() -> Iterator[str]:
    """Compile and cache every command's kernels. Yield the name of each step before it runs."""
    _check_cache()
    tables = [_make_table(width, is_mixed) for width in _WIDTHS for is_mixed in (False, True)]
    with TemporaryDirectory() as directory:
        yield "score, watch and prometheus"
        paths = []
        for index, table in enumerate(tables):
            for suffix, write_table in ("csv", csv.write_csv), ("parquet", parquet.write_table):
                paths.append(path := Path(directory, f"{index}.{suffix}"))
                write_table(table, path)
                _run_streaming_jobs(path, key=("host",) if "host" in table.column_names else ())
        yield "detect"
        for path in paths:
            rank_files(path)
            for method in METHODS:
                detect([path, path], method=method, scale=method == "omagt")
        # Exceeding the memory budget in the second pass calls a kernel of its own.
        path = Path(directory, "repeats.csv")
        csv.write_csv(pa.table({"x": np.arange(20_000) % 100 / 3}), path)
        with suppress(TooManySurvivorsError):
            detect(path, bounds="data", n_bins=100, memory=100)
    yield "kafka, demo and reports"
    for table in tables:
        _observe_single_events(table.to_pylist())


def _check_cache() -> None:
    """Raise `OSError` unless a kernel that was just used can be loaded from the cache."""
    reloaded = kernel(hash_rows.py_func)  # type: ignore[attr-defined]
    for function in hash_rows, reloaded:
        function(np.zeros((2, 2), np.uint64))
    if not reloaded.stats.cache_hits:
        raise OSError("cannot write the kernel cache; set NUMBA_CACHE_DIR to a writable directory")


def _make_table(width: int, is_mixed: bool) -> pa.Table:
    """Return noise with a fault. If `is_mixed`, it has gaps, text, three keys and a silence."""
    X = np.random.default_rng(0).normal(size=(_ROW_COUNT, width))
    X[1500:1520] += 50
    rows = np.arange(_ROW_COUNT)
    columns = {f"x{j}": pa.array(x, mask=is_mixed & (rows % 9 == 8)) for j, x in enumerate(X.T)}
    if is_mixed:
        columns["time"] = pa.array(1_800_000_000 + 60 * rows + 86_400 * (rows > 1800))
        columns["host"] = pa.array(np.array(["a", "b", "c"])[rows % 3])
        columns["status"] = pa.array(np.where(rows % 7, "ok", "error"))
    return pa.table(columns)


def _run_streaming_jobs(path: Path, key: tuple[str, ...]) -> None:
    output, state = Path(f"{path}.jsonl"), Path(f"{path}.db")
    execute_job(Job(str(path), output=Path(f"{path}.csv")))
    read = ReadOptions(key=key)
    execute_job(Job(str(path), read, output, incidents=True, history=[str(path)], monitor={}))
    settings = {"forget_after": "12h"}
    for _ in range(2):  # the second run loads the state
        execute_job(Job(str(path), read, output, incidents=True, monitor=settings, state=state))


def _observe_single_events(events: list[dict]) -> None:
    detector = ODAVG()
    with Monitor() as monitor:
        for x in events:
            time, key = x.pop("time", None), x.pop("host", None)
            detector.score_one(x)
            detector.learn_one(x)
            monitor.observe(x, key, time)
        monitor.restore(key, monitor.snapshot(key))
        monitor.replay(x, key, time)
        monitor.observe_many(pa.Table.from_pylist(events), expected=True)
        monitor.expected(key)
        monitor.advance()
    detector.explain_one(x)
    detector.outliers()
    detector.grid_view()
