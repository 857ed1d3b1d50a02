"""Changes to a running job's monitor, such as feedback, which other threads ask for."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from odavg_stream.monitor import Monitor

type Operation = Callable[[Monitor], Any]


class OperationQueue:
    """The scoring loop runs each operation between two batches, and commits before it answers."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Operation, Future[Any]]] = SimpleQueue()

    def submit_operation(self, operation: Operation) -> Future[Any]:
        """Return the future result of `operation`, or its `ValueError`."""
        future: Future[Any] = Future()
        self._queue.put((operation, future))
        return future

    def run_operations(self, monitor: Monitor, commit: Callable[[], object]) -> None:
        """Run the waiting operations that have not been cancelled."""
        while not self._queue.empty():
            operation, future = self._queue.get()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                try:
                    result = operation(monitor)
                except ValueError as error:
                    future.set_exception(error)
                else:
                    commit()
                    future.set_result(result)
            except BaseException as error:  # the job fails, and its caller must not wait
                future.set_exception(error)
                raise
