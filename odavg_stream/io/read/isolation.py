"""Decoding in a child process with a memory limit, for formats whose expansion is not declared.

A native decoder allocates whatever a file asks for, and cannot be interrupted within a process.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import psutil

from odavg_stream.io.options import MAX_PARSED_BYTES, InputError

_POLL_SECONDS = 0.01  # a process fills tens of megabytes in this time


def iter_isolated[T](function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
    """Yield the items of `function(*arguments)`, or raise its exception. All must be picklable.

    Raises `InputError` if the child process exceeds `MAX_PARSED_BYTES` of memory, or crashes.
    """
    # Not `multiprocessing`, which would run the caller's main script again.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C must not end it before this process has saved
    )
    assert child.stdin and child.stdout
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), child:
        try:
            threading.Thread(target=_limit_memory, args=[child], daemon=True).start()
            with child.stdin:
                pickle.dump((function, arguments), child.stdin)
            while not isinstance(item := pickle.load(child.stdout), BaseException):
                yield item
            if isinstance(item, StopIteration):
                return
            raise item
        finally:
            child.kill()
    raise InputError(
        f"decoding it takes more than the limit of {MAX_PARSED_BYTES >> 20:,} MiB of memory, or "
        "it is damaged; delete stray or repeated cells, or save it as CSV"
    )


def _limit_memory(child: subprocess.Popen[bytes]) -> None:
    """Kill `child` at the memory limit. Only Linux would enforce a resource limit."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(child.pid)
        while child.poll() is None:
            # On Windows, the interpreter of a virtual environment is a launcher's child.
            for member in [process, *(process.children() if psutil.WINDOWS else ())]:
                if member.memory_info().rss > MAX_PARSED_BYTES:
                    member.kill()
            time.sleep(_POLL_SECONDS)


def _serve_request() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        for item in function(*arguments):
            pickle.dump(item, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        raise StopIteration
    except Exception as error:
        pickle.dump(error, sys.stdout.buffer)


if __name__ == "__main__":
    _serve_request()
