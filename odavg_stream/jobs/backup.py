"""A consistent copy of a monitor's state, also while a writer is using it.

A state uses SQLite's rollback journal, so a reader's shared lock holds the last commit still: the
writer's next commit waits, without a time limit. The `sqlite3` shell releases that lock between
steps, and restarts its backup after every commit, so it never finishes a large state.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from odavg_stream.saving import write_atomically

DEFAULT_TIMEOUT = 600.0  # seconds
SERVER_APPLICATION_ID = int.from_bytes(b"ODSV")
_APPLICATION_IDS = int.from_bytes(b"ODAV"), SERVER_APPLICATION_ID
_STEP_PAGES = 1024  # signals are handled between two steps
# A writer that evicts keys holds its exclusive lock except just after a commit. SQLite's own busy
# handler backs off to 100 ms, and would mostly miss that interval.
_POLL_SECONDS = 0.001


def get_sources_directory(state: Path) -> Path:
    """Return the directory in which a server's `state` has one state for each source."""
    return Path(f"{state}.sources")


def copy_state(state: Path, copy: Path, timeout: float = DEFAULT_TIMEOUT) -> None:
    """Write the last commit of `state` to `copy`, atomically and with mode 0600.

    An existing `copy` is replaced only if it is empty or a state that is not in use. `timeout` is
    the number of seconds to wait for a shared lock on `state`. A server's sources are copied too.
    """
    _copy_database(state, copy, timeout)
    # In this order, a posted batch is in the copy of the inbox or in that of its source.
    for source in sorted(get_sources_directory(state).glob("*.db")):
        get_sources_directory(copy).mkdir(0o700, exist_ok=True)
        _copy_database(source, get_sources_directory(copy) / source.name, timeout)


def _copy_database(state: Path, copy: Path, timeout: float) -> None:
    state.stat()  # raises FileNotFoundError, which SQLite would not
    if copy.exists() and copy.samefile(state):
        raise ValueError(f"{copy} is the state itself; choose another path for the copy")
    _check_replaceable(copy)
    with write_atomically(copy, private=True) as file:
        try:
            with (
                lock_state(state, "DEFERRED", timeout) as source,
                closing(sqlite3.connect(file.name)) as target,
            ):
                # `write_atomically` makes the copy durable, after the lock is released.
                target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                source.backup(target, pages=_STEP_PAGES, progress=lambda *counts: None)
        except sqlite3.Error as error:
            raise OSError(f"cannot copy {state} to {copy}: {error}") from None
        _check_replaceable(copy)
        # SQLite would apply the journal of a deleted state to the new file.
        Path(f"{copy.resolve()}-journal").unlink(missing_ok=True)


def _check_replaceable(copy: Path) -> None:
    """Raise `ValueError` if replacing `copy` could destroy anything but an earlier copy."""
    if not copy.exists():
        return
    try:
        if not copy.is_file():
            raise ValueError("it is not a regular file")
        with lock_state(copy, "IMMEDIATE", timeout=0, allow_empty=True):
            pass
    except (ValueError, TimeoutError, sqlite3.Error) as error:
        raise ValueError(f"refusing to replace {copy}: {error}") from None


@contextmanager
def lock_state(
    path: Path, mode: str, timeout: float, allow_empty: bool = False
) -> Iterator[sqlite3.Connection]:
    """Yield a connection to an existing state, inside a transaction of the given `mode`."""
    # Not `mode=ro`, which cannot roll back the journal of a crashed writer.
    uri = f"{path.resolve().as_uri()}?mode=rw"
    deadline = time.monotonic() + timeout
    with closing(sqlite3.connect(uri, timeout=0, uri=True, autocommit=True)) as connection:
        while True:
            try:
                if not connection.in_transaction:
                    connection.execute(f"BEGIN {mode}")
                (application_id,) = connection.execute("PRAGMA application_id").fetchone()
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{path} is locked by a writer") from None
                time.sleep(_POLL_SECONDS)
        if not path.stat().st_size:
            if not allow_empty:
                raise ValueError(f"{path} has no commit yet")
        elif application_id not in _APPLICATION_IDS:
            raise ValueError(f"{path} is another program's database")
        yield connection
