"""Runs kernels on several cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def map_threads[Task, Output](
    function: Callable[[Task], Output], tasks: Sequence[Task], n_jobs: int | None
) -> list[Output]:
    """Return `function(task)` for each task, on `n_jobs` threads, or one per core for None.

    No thread outlives the call, so forking afterwards is safe.
    """
    if len(tasks) <= 1 or n_jobs == 1:
        return [function(task) for task in tasks]
    with ThreadPoolExecutor(n_jobs or count_cores()) as pool:
        return list(pool.map(function, tasks))


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1
