"""Running one task for each part of a table, inline or on an executor, and merging results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, pairwise, starmap
from types import SimpleNamespace
from typing import Any

from odavg_stream.io.options import InputError
from odavg_stream.io.read.arrays import Chunks

type PartReader = Callable[..., Chunks]
type ProgressCallback = Callable[[int], Any]  # receives the number of rows just read
type ProgressFactory = Callable[..., AbstractContextManager[Any]]

_MAX_RUNNING_TASKS = 128  # bounds the results that wait for a merge
_NULL_PROGRESS_BAR = SimpleNamespace(update=lambda n_rows: None)


class TaskRunner:
    """Runs tasks on a `concurrent.futures.Executor`, or in this thread if it is None.

    An executor may have a method `submit_remote`. It is like `submit`, but leaves the result on the
    worker and returns a handle, which later tasks take as an argument instead of the result.
    """

    def __init__(self, executor: Executor | None, progress: ProgressFactory | None = None) -> None:
        self.executor = executor
        self.open_progress = progress or (lambda total, desc: nullcontext(_NULL_PROGRESS_BAR))

    def run_pass[T](
        self,
        description: str,
        function: Callable[..., T],
        merge: Callable[[T, T], T],
        read: PartReader,
        parts: Sequence[Any],
        row_counts: list[int] | None = None,
    ) -> T:
        """Merge `function(read, part, location)` over `parts`, with a progress bar.

        `location` is the part's range of row numbers if `row_counts` is known, else its index.
        """
        sizes = row_counts or [part.rows or 0 for part in parts]
        ranges = starmap(range, pairwise(accumulate(sizes, initial=0)))
        locations = zip(parts, ranges if row_counts else range(len(parts)), strict=True)
        total = sum(sizes) if row_counts or all(sizes) else None
        with self.open_progress(total, desc=description) as bar:
            if self.executor is None:  # inline tasks report progress by chunk
                read, sizes = partial(_read_with_progress, read, bar.update), [0] * len(parts)
            tasks = [partial(function, read, *location) for location in locations]
            return self.reduce_tasks(tasks, sizes, merge, bar.update)

    def map_tasks[T](self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        """Like the built-in `map`."""
        return (map if self.executor is None else self.executor.map)(function, *arguments)

    def reduce_tasks[T](
        self,
        tasks: Sequence[Callable[..., T]],
        sizes: list[int],
        merge: Callable[[T, T], T],
        on_progress: ProgressCallback,
    ) -> T:
        """Run `tasks`, and `merge` their results pairwise as a balanced tree, in any order.

        `on_progress` receives a task's size when it ends.
        `merge` must not mutate its arguments: a lost result is recomputed from them.
        """
        executor = self.executor
        submit = (
            _run_inline if executor is None else getattr(executor, "submit_remote", executor.submit)
        )
        pending = list(zip(tasks, sizes, strict=True))[::-1]
        running: dict[Future[Any], tuple[int, int]] = {}  # the height in the tree, and the rows
        unpaired: dict[int, Any] = {}  # by height, a result that has no partner yet
        try:
            while pending or running or len(unpaired) > 1:
                while pending and len(running) < (1 if executor is None else _MAX_RUNNING_TASKS):
                    task, n_rows = pending.pop()
                    running[submit(task)] = 0, n_rows
                if not running:
                    low, high = sorted(unpaired)[:2]
                    running[submit(merge, unpaired.pop(high), unpaired.pop(low))] = high + 1, 0
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    height, n_rows = running.pop(future)
                    if height in unpaired:
                        merged = submit(merge, unpaired.pop(height), future.result())
                        running[merged] = height + 1, 0
                    else:
                        unpaired[height] = future.result()
                    on_progress(n_rows)
        finally:
            for future in running:
                future.cancel()
        (total,) = unpaired.values()
        if executor is not None and hasattr(executor, "submit_remote"):
            return executor.submit(_return_argument, total).result()
        return total


def iter_numbered_chunks(read: PartReader, part: Any, rows: range) -> Iterator[tuple[int, Any]]:
    """Yield each chunk's first row number and values. The part must still have `rows`."""
    first_row = rows.start
    for X, _ in read(part):
        yield first_row, X
        first_row += len(X)
    if first_row != rows.stop:
        raise InputError(f"{part.name} changed while it was being read")


def _read_with_progress(read: PartReader, on_progress: ProgressCallback, *arguments: Any) -> Chunks:
    for X, errors in read(*arguments):
        yield X, errors
        on_progress(len(X))


def _run_inline[T](function: Callable[..., T], *arguments: Any) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(function(*arguments))
    return future


def _return_argument[T](value: T) -> T:
    return value
