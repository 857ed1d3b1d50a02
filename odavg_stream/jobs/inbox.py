"""Feedback and mute windows for a state, also while a job is running on it.

A running job has the only write lock, so a request goes to it as a file in a private directory
beside the state, and the response comes back as another.
"""

import logging
import os
import time
import uuid
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import orjson

from odavg_stream.jobs.background import run_in_background
from odavg_stream.jobs.score.operations import OperationQueue

if TYPE_CHECKING:
    from odavg_stream.monitor import Monitor

_POLL_SECONDS = 0.1
_COMMIT_TIMEOUT = 60.0  # seconds for the response, once the job has taken a request
_QUERIES = "list_feedback", "list_mute_windows"
_CHANGES = (
    *("add_feedback", "add_missed_incident", "remove_feedback"),
    *("add_mute_window", "remove_mute_window"),
)

logger = logging.getLogger(__name__)

type Items = list[dict[str, Any]]


def _call_method(monitor: Monitor, method: str, arguments: dict[str, Any]) -> Items:
    """Return the feedback or the mute windows that a method of `monitor` returns."""
    if method not in (*_QUERIES, *_CHANGES):
        raise ValueError(f"the running job does not support the request {method!r}")
    result = getattr(monitor, method)(**arguments)
    return [item._asdict() for item in (result if method in _QUERIES else [result]) if item]


def _get_inbox_path(state: Path) -> Path:
    return Path(f"{state.resolve()}-inbox")


def _is_private(inbox: Path, state: Path) -> bool:
    """Return whether only the owner of `state` can write to `inbox`. Windows has no such modes."""
    status = inbox.lstat()
    return status.st_uid == state.stat().st_uid and (os.name == "nt" or not status.st_mode & 0o022)


def _write_atomically(path: Path, value: Any) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_bytes(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    temporary_path.replace(path)


def run_request(state: Path, timeout: float, method: str, **arguments: Any) -> Items:
    """Call a method of the monitor in `state`, and commit. The state's position is unchanged.

    A running job that has not taken the request within `timeout` seconds never will.
    """
    from odavg_stream.monitor import Monitor

    state.stat()  # opening a missing state would create it
    try:
        monitor = Monitor(state, autocommit=False)
    except ValueError as error:
        if not str(error).endswith("is in use by another writer"):
            raise
        return _send_request(state, timeout, {"method": method, "arguments": arguments})
    with monitor:
        items = _call_method(monitor, method, arguments)
        if method in _CHANGES:
            monitor.commit()
        return items


def _send_request(state: Path, timeout: float, request: dict[str, Any]) -> Items:
    inbox = _get_inbox_path(state)
    inbox.mkdir(0o700, exist_ok=True)
    if not _is_private(inbox, state):
        with suppress(OSError):
            inbox.rmdir()
        raise ValueError(
            f"{inbox} must be writable only by the owner of {state}: run the command as that user"
        )
    path = inbox / f"{uuid.uuid4().hex}.request"
    response_path = path.with_suffix(".response")
    _write_atomically(path, request | {"expires_at": time.time() + timeout})
    try:
        _wait_for_file(response_path, timeout)
    finally:
        is_withdrawn = _remove_file(path)
    if is_withdrawn:
        raise TimeoutError(
            f"the program that is using {state} did not answer in {timeout:g} s, so nothing has "
            "changed: raise --timeout if it is still learning history, or stop it and try again"
        )
    if not _wait_for_file(response_path, _COMMIT_TIMEOUT):
        raise TimeoutError(f"the job on {state} took the request but did not answer: run list")
    response = orjson.loads(response_path.read_bytes())
    response_path.unlink()
    if "error" in response:
        raise ValueError(response["error"])
    return response["items"]


def _wait_for_file(path: Path, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return path.exists()


def _remove_file(path: Path) -> bool:
    """Return whether this call removed `path`. That decides who owns a request."""
    with suppress(FileNotFoundError):
        path.unlink()
        return True
    return False


def serve_inbox(state: Path, operations: OperationQueue) -> AbstractContextManager[None]:
    """Submit the requests for `state` to `operations` during the block."""
    inbox = _get_inbox_path(state)

    def poll_requests(stop: Event) -> None:
        submitted: set[Path] = set()
        while not stop.wait(_POLL_SECONDS):
            with suppress(OSError):  # there is no inbox until the first request
                paths = set(inbox.glob("*.request")) if _is_private(inbox, state) else set()
                for path in paths - submitted:
                    future = operations.submit_operation(partial(_take_request, path))
                    future.add_done_callback(partial(_write_response, path))
                submitted = paths

    return run_in_background(poll_requests, "odavg-inbox")


def _take_request(path: Path, monitor: Monitor) -> Items | None:
    """Run a request, or return None if its sender has withdrawn it."""
    try:
        request = orjson.loads(path.read_bytes())
        if not _remove_file(path):
            return None
        if time.time() > request["expires_at"]:  # its sender may have been killed
            raise ValueError("the request has expired, so nothing has changed")
        return _call_method(monitor, request["method"], request["arguments"])
    except FileNotFoundError:
        return None
    except (OSError, KeyError, TypeError) as error:  # these would end the job
        raise ValueError(f"invalid request {path}: {error!r}") from error


def _write_response(path: Path, future: Future[Items | None]) -> None:
    if (error := future.exception()) is None and future.result() is None:
        return
    response = {"error": str(error)} if error else {"items": future.result()}
    try:
        _write_atomically(path.with_suffix(".response"), response)
    except OSError as write_error:
        logger.warning(f"cannot answer {path}: {write_error.strerror}")
