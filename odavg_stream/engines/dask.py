"""A Dask cluster as the executor of `jobs.detect.detect`."""

import logging
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from multiprocessing import resource_tracker
from typing import Any

from odavg_stream import checks
from odavg_stream.extras import import_extra

_PACKAGE = "odavg_stream"
CONNECT_SECONDS = 15  # for the scheduler to answer
WORKER_SECONDS = 60  # for the first worker to join, including its Python startup
_LOCAL_CONFIG = {
    # Dask makes glibc release freed memory at once. The page faults doubled the run time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 128 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    # These sample for the disabled dashboard, on the cores that the workers need.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.tick.interval": "500ms",
    # The default queues a second task on a worker, although another may become free sooner.
    "distributed.scheduler.worker-saturation": 1.0,
}


class DaskExecutor(Executor):
    """Runs tasks through a `distributed.Client`, which the caller must close.

    Unlike `Client.get_executor()`, it can leave summaries on the workers while they are merged.
    """

    def __init__(self, client: Any) -> None:
        self.client = client

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Run a task, and fetch its result."""
        return _wrap_future(self.client.submit(function, *args, pure=False, **kwargs), fetch=True)

    def submit_remote(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """Run a task, and resolve to the Dask future of its result, which stays on the worker.

        If that worker dies, the scheduler runs the task again.
        """
        # Only merges have arguments. They run first, since each frees more memory than it uses.
        options = {"pure": False, "priority": len(args), "fifo_timeout": "0s"}
        return _wrap_future(self.client.submit(function, *args, **options), fetch=False)


def _wrap_future(remote: Any, fetch: bool) -> Future[Any]:
    """Return a standard future that completes with the Dask future `remote`."""
    from distributed import KilledWorker

    local: Future[Any] = Future()

    def copy_outcome(remote: Any) -> None:
        failed = remote.status in ("error", "cancelled")
        with suppress(InvalidStateError):  # the caller has cancelled it
            try:
                local.set_result(remote.result() if fetch or failed else remote)
            except CancelledError:
                local.set_exception(ConnectionError("the Dask scheduler cancelled or disconnected"))
            except KilledWorker:
                cause = "every Dask worker that took one of the tasks died, perhaps out of memory"
                local.set_exception(ChildProcessError(cause))
            except Exception as error:
                local.set_exception(error)

    local.add_done_callback(lambda _: local.cancelled() and remote.cancel())
    remote.add_done_callback(copy_outcome)
    return local


@contextmanager
def connect(address: str, n_workers: int | None = None) -> Iterator[DaskExecutor]:
    """Connect to a scheduler, or with "local" start a cluster that listens on 127.0.0.1 only.

    Parameters
    ----------
    address : str
        The scheduler's, such as "tcp://10.0.0.5:8786", or "local".
    n_workers : int, optional
        The processes of a local cluster, by default one per core.
    """
    if n_workers is not None:
        if address != "local":
            raise ValueError("the number of workers can be set only for a local Dask cluster")
        checks.validate_integer("workers", n_workers)
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        # Every failure also arrives as an exception, which is reported in one line.
        stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        target = address
        if address == "local":
            stack.enter_context(import_extra("dask", "dask").config.set(_LOCAL_CONFIG))
            with _block_interrupts():
                target = stack.enter_context(_start_local_cluster(n_workers))
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError as error:
            raise ConnectionError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        stack.enter_context(client)
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise ConnectionError(f"the Dask scheduler at {address} has no workers") from None
        specs = client.run(find_spec, _PACKAGE, on_error="ignore")
        specs["the scheduler"] = client.run_on_scheduler(find_spec, _PACKAGE)
        if missing := [host for host, spec in specs.items() if spec is None]:
            raise ImportError(f"install odavg-stream on the Dask cluster: {missing[0]} lacks it")
        yield DaskExecutor(client)


def _start_local_cluster(n_workers: int | None) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Block SIGINT. Workers started meanwhile inherit the mask, and print no traceback."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # its first start unblocks signals
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
