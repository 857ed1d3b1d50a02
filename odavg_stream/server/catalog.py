"""The server's own state file: the list of sources, and the inbox of posted events."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from odavg_stream.jobs.backup import SERVER_APPLICATION_ID, get_sources_directory

VERSION = 1
IDEMPOTENCY_SECONDS = 86_400
_BUSY_TIMEOUT = 2_000_000  # seconds, near SQLite's maximum: a backup locks for its entire copy
_SCHEMA = f"""
PRAGMA application_id = {SERVER_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, type TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, event_count INTEGER, lines BLOB);
CREATE INDEX IF NOT EXISTS inbox_by_source ON inbox (source, id);
CREATE TABLE IF NOT EXISTS requests (
    source TEXT, key TEXT, digest BLOB, time REAL, PRIMARY KEY (source, key));
CREATE INDEX IF NOT EXISTS requests_by_time ON requests (time);
"""


class QueueFullError(Exception):
    """A source has more unscored events than `max_queue_bytes`."""


class ConflictError(Exception):
    """A request contradicts an earlier one, or the configuration file."""


class InboxBatch(NamedTuple):
    """The events of one request, as JSON Lines."""

    id: int
    event_count: int
    lines: bytes


def get_source_state(state: Path, name: str) -> Path:
    """Return the state file of the source `name`."""
    return get_sources_directory(state) / f"{name}.db"


class Catalog:
    """Threads may share it. A second server on the same `path` is refused."""

    def __init__(self, path: Path, source_types: Mapping[str, str]) -> None:
        self._lock = Lock()
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        with ExitStack() as stack:
            connection = sqlite3.connect(path, _BUSY_TIMEOUT, check_same_thread=False)
            self._db = stack.enter_context(closing(connection))
            try:
                self._check_format(path)
                get_sources_directory(path).mkdir(0o700, exist_ok=True)
                stack.enter_context(_lock_directory(path))
                self._db.executescript(_SCHEMA)
            except sqlite3.Error as error:
                raise ValueError(f"cannot use the state {path}: {error}") from None
            with self._begin_transaction() as execute:
                execute("DELETE FROM sources")
                self._db.executemany("INSERT INTO sources VALUES (?, ?)", source_types.items())
            self.close = stack.pop_all().close

    def _check_format(self, path: Path) -> None:
        (owner,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if owner != SERVER_APPLICATION_ID and path.stat().st_size:
            raise ValueError(
                f"{path} is not a server's state: choose another path. To continue the state of "
                f"watch or prometheus, move it to {get_source_state(path, 'NAME')}"
            )
        if version > VERSION:
            raise ValueError(f"{path} has format version {version}: upgrade odavg_stream")

    @contextmanager
    def _begin_transaction(self) -> Iterator[Callable[..., sqlite3.Cursor]]:
        try:
            with self._lock, self._db:
                yield lambda statement, *values: self._db.execute(statement, values)
        except sqlite3.Error as error:
            raise OSError(f"cannot use the server's state: {error}") from error

    def add_batch(self, source: str, lines: bytes, key: str | None, max_bytes: int) -> bool:
        """Append events durably. Return False if the idempotency `key` has added them before."""
        digest, now = hashlib.sha256(lines).digest(), time.time()
        with self._begin_transaction() as execute:
            execute("DELETE FROM requests WHERE time < ?", now - IDEMPOTENCY_SECONDS)
            query = "SELECT digest FROM requests WHERE source = ? AND key = ?"
            for (known_digest,) in execute(query, source, key).fetchall():
                if known_digest != digest:
                    raise ConflictError("this Idempotency-Key was used for other events")
                return False
            query = "SELECT total(length(lines)) FROM inbox WHERE source = ?"
            if execute(query, source).fetchone()[0] >= max_bytes:
                raise QueueFullError(f"the queue of {source} is full; retry later")
            # From the clock, so that an id exceeds the source's position after a restore too.
            (last_id,) = execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
            row = max(last_id + 1, int(now * 1e6)), source, lines.count(b"\n"), lines
            execute("INSERT INTO inbox VALUES (?, ?, ?, ?)", *row)
            if key:
                execute("INSERT INTO requests VALUES (?, ?, ?, ?)", source, key, digest, now)
        return True

    def read_batches(self, source: str, after_id: int, min_bytes: int) -> list[InboxBatch]:
        """Return the batches after `after_id`, until they hold `min_bytes`."""
        query = "SELECT id, event_count, lines FROM inbox WHERE source = ? AND id > ? ORDER BY id"
        batches: list[InboxBatch] = []
        with (
            self._begin_transaction() as execute,
            closing(execute(query, source, after_id)) as rows,
        ):
            for row in rows:
                batches.append(InboxBatch(*row))
                if (min_bytes := min_bytes - len(batches[-1].lines)) <= 0:
                    break
        return batches

    def count_events(self, source: str, after_id: int) -> int:
        """Return the number of events in the batches after `after_id`."""
        query = "SELECT total(event_count) FROM inbox WHERE source = ? AND id > ?"
        with self._begin_transaction() as execute:
            return int(execute(query, source, after_id).fetchone()[0])

    def remove_batches(self, source: str, last_id: int) -> None:
        """Delete the batches up to `last_id`, which their source has committed."""
        with self._begin_transaction() as execute:
            execute("DELETE FROM inbox WHERE source = ? AND id <= ?", source, last_id)


@contextmanager
def _lock_directory(state: Path) -> Iterator[Any]:
    """Hold a lock that the system releases however the process ends."""
    path = get_sources_directory(state) / "lock"
    with closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as connection:
        try:
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise ValueError(f"the state {state} is in use by another server") from None
        yield
