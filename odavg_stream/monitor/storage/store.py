"""The state store: one SQLite file, written by one process, a transaction at a time."""

import json
import os
import sqlite3
from collections.abc import Hashable, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from odavg_stream.stream.checkpoint import MAGIC, Arrays, pack_checkpoint, unpack_checkpoint
from odavg_stream.stream.snapshot import as_name

VERSION = 3
_APPLICATION_ID = int.from_bytes(b"ODAV")
_KIND = "Monitor"
_FILE_MODE = 0o600  # a state holds events as they came
_BUSY_TIMEOUT_MS = 10_000  # for one attempt to get a lock; signals are handled between two
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    "CREATE TABLE monitor (id INTEGER PRIMARY KEY CHECK (id = 0), checkpoint BLOB NOT NULL)",
    "CREATE TABLE keys (key TEXT PRIMARY KEY, checkpoint BLOB NOT NULL)",
)
# A checkpoint up to this size is mostly the names of fields, which are the same for every key.
_MAX_SMALL_BYTES = 8192


class Store:
    """Checkpoints by key. Writes are seen at once here, and after a restart once committed.

    Parameters
    ----------
    path : path or None
        None makes a temporary store, which SQLite removes however the process ends.

    Attributes
    ----------
    lock : RLock
        Held for each statement. Hold it to keep `is_closed` from changing.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._name = "the temporary state store" if path is None else f"the state {path}"
        self.lock, self.is_closed = RLock(), False
        self._compressors: dict[bytes, tuple[bytes, zstd.ZstdCompressor]] = {}  # by dictionary
        # Resolved, because SQLite would take "" and ":memory:" as stores that keep nothing.
        target = "" if path is None else Path(path).resolve()
        if target:
            with suppress(FileExistsError):
                os.close(os.open(target, os.O_CREAT | os.O_EXCL, _FILE_MODE))
        with self._translate_errors():
            self._db = sqlite3.connect(
                target, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            with self._translate_errors():
                self._initialize_schema(target)
        except BaseException:
            self._db.close()
            raise

    def _initialize_schema(self, target: Path | str) -> None:
        run = self._db.execute
        run("PRAGMA page_size = 16384")  # most checkpoints are tens of kilobytes
        run("PRAGMA cache_size = -16000")  # KiB of writes before one locks out a backup
        run("PRAGMA journal_size_limit = 0")
        run("PRAGMA secure_delete = OFF")  # some builds would write every replaced model twice
        run("BEGIN IMMEDIATE")  # always in force: it keeps writers out, and lets a backup read
        (owner,) = run("PRAGMA application_id").fetchone()
        (version,) = run("PRAGMA user_version").fetchone()
        if not owner and not run("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                run(statement)
        elif owner != _APPLICATION_ID:
            raise ValueError(f"{self._name} is another program's database")
        elif version > VERSION:
            raise ValueError(
                f"{self._name} has format version {version} and this release reads up to "
                f"{VERSION}: upgrade odavg_stream"
            )
        elif version < VERSION:
            with suppress(PermissionError):  # another user's file
                os.chmod(target, _FILE_MODE)
        if version != VERSION:
            run(f"PRAGMA user_version = {VERSION}")
        run("CREATE TABLE IF NOT EXISTS dictionaries (id INTEGER PRIMARY KEY, data BLOB NOT NULL)")
        run(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
        self._data_version = run("PRAGMA data_version").fetchone()[0]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise ValueError(f"{self._name} is in use by another writer") from error
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise ValueError(f"{self._name} is damaged or no state store: {error}") from error
            raise OSError(f"cannot use {self._name}: {error}") from error

    def execute(self, statement: str, *values: Any) -> list[Any]:
        """Return the rows of a statement. Tables that it adds are committed with the keys."""
        with self.lock, self._translate_errors():
            return self._db.execute(statement, values).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement with the values of each of `rows`."""
        with self.lock, self._translate_errors():
            self._db.executemany(statement, rows)

    def _run_statement(self, statement: str, *values: Any) -> Any:
        """Run a statement and return its first value, if any."""
        rows = self.execute(statement, *values)
        return rows[0][0] if rows else None

    def read_checkpoint(self, key: Hashable) -> bytes | None:
        """Return a key's checkpoint."""
        data = self._run_statement("SELECT checkpoint FROM keys WHERE key = ?", json.dumps(key))
        if data is None or data.startswith(MAGIC):
            return data
        query = "SELECT data FROM dictionaries WHERE id = ?"
        try:
            dictionary = self._run_statement(query, int.from_bytes(data[:4])) or b""
            decompressor = zstd.ZstdDecompressor(zstd.ZstdDict(dictionary, is_raw=True))
            checkpoint = decompressor.decompress(data[4:], _MAX_SMALL_BYTES + 1)
            if not decompressor.eof:
                raise ValueError("its checkpoint is truncated or too long")
            return checkpoint
        except (ValueError, zstd.ZstdError) as error:
            raise ValueError(f"{self._name} is damaged at the key {key!r}: {error}") from error

    def write_checkpoint(self, key: Hashable, checkpoint: bytes, dictionary: bytes) -> None:
        """Replace a key's checkpoint. A small one is compressed with the preset `dictionary`."""
        if len(checkpoint) <= _MAX_SMALL_BYTES:
            prefix, compressor = self._compressors.get(dictionary) or self._add_dictionary(
                dictionary
            )
            checkpoint = prefix + compressor.compress(checkpoint, compressor.FLUSH_FRAME)
        self.execute("INSERT OR REPLACE INTO keys VALUES (?, ?)", json.dumps(key), checkpoint)

    def _add_dictionary(self, data: bytes) -> tuple[bytes, zstd.ZstdCompressor]:
        """Store a dictionary if it is new. Return its id in four bytes, and its compressor."""
        number = self._run_statement("SELECT id FROM dictionaries WHERE data = ?", data)
        if number is None:
            number = self._run_statement("SELECT count(*) FROM dictionaries")
            self.execute("INSERT INTO dictionaries VALUES (?, ?)", number, data)
        dictionary = zstd.ZstdDict(data, is_raw=True).as_digested_dict
        self._compressors[data] = number.to_bytes(4), zstd.ZstdCompressor(1, zstd_dict=dictionary)
        return self._compressors[data]

    def delete_checkpoint(self, key: Hashable) -> None:
        """Drop a key's checkpoint."""
        self.execute("DELETE FROM keys WHERE key = ?", json.dumps(key))

    def list_keys(self, limit: int) -> list[Hashable]:
        """Return the first `limit` keys in the order of their JSON, or all if it is negative."""
        rows = self.execute("SELECT key FROM keys ORDER BY key LIMIT ?", limit)
        return [as_name(json.loads(name)) for (name,) in rows]

    def read_header(self) -> tuple[dict[str, Any], Arrays]:
        """Return what the last commit was given, which is nothing for a new store."""
        data = self._run_statement("SELECT checkpoint FROM monitor")
        return ({}, {}) if data is None else unpack_checkpoint(data, _KIND)

    def commit(self, fields: dict[str, Any], arrays: Arrays) -> None:
        """Make this header and every write since the last commit last, all or none."""
        header = pack_checkpoint(_KIND, fields, arrays, VERSION)
        self._run_statement("INSERT OR REPLACE INTO monitor VALUES (0, ?)", header)
        with self.lock, self._translate_errors():
            while True:  # a backup holds its shared lock for the entire copy
                try:
                    self._db.execute("COMMIT")
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise
        self._run_statement("BEGIN IMMEDIATE")
        # Another process may have written between those two statements.
        if self._run_statement("PRAGMA data_version") != self._data_version:
            raise ValueError(f"{self._name} is in use by another writer")

    def close(self) -> None:
        """Release the file, dropping what was not committed."""
        with self.lock:
            self.is_closed = True
            self._db.close()
