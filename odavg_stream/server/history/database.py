"""The history tables of a source's state, and access to them from any thread."""

import sqlite3
from pathlib import Path
from typing import Any

import orjson

from odavg_stream.jobs.backup import lock_state
from odavg_stream.monitor.storage.store import Store

_READ_TIMEOUT = 5.0  # seconds, while the source learns history and has the file locked
_SCHEMA = (
    "TABLE history_summary (id INTEGER PRIMARY KEY, summary BLOB)",
    """TABLE history_keys (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, labels TEXT, last_time REAL)""",
    """TABLE history_series (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key_id INTEGER, feature TEXT,
        UNIQUE (key_id, feature))""",
    "TABLE history_points (id INTEGER PRIMARY KEY, points BLOB)",
    "TABLE history_scores (bucket INTEGER PRIMARY KEY, scores BLOB)",
    """TABLE history_incidents (
        id TEXT PRIMARY KEY, start REAL, end REAL, key TEXT, kind TEXT,
        record TEXT)""",
    "INDEX history_incidents_by_start ON history_incidents (start, id)",
    "INDEX history_incidents_by_end ON history_incidents (end)",
    "INDEX history_incidents_by_key ON history_incidents (key, start)",
    """TABLE history_groups (
        id TEXT PRIMARY KEY, start REAL, end REAL, merged_into TEXT, acknowledged REAL,
        summary TEXT)""",
    "INDEX history_groups_by_start ON history_groups (start, id)",
    "INDEX history_groups_by_end ON history_groups (end)",
)


def encode_json(value: Any) -> str:
    """Return `value` as JSON text, on which SQLite's JSON functions work."""
    return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY).decode()


class HistoryDatabase:
    """Reads through the monitor's connection while that is open, and else from the file.

    A second connection would wait whenever the monitor's transaction outgrows its cache.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store: Store | None = None

    def attach_store(self, store: Store) -> None:
        """Create the tables in `store` if they are absent, and read through it from now on."""
        for statement in _SCHEMA:
            kind, definition = statement.split(" ", 1)
            store.execute(f"CREATE {kind} IF NOT EXISTS {definition}")
        self._store = store

    def query_rows(self, statement: str, *values: Any) -> list[Any]:
        """Return the rows of a SELECT: none if the state has no history yet."""
        if store := self._store:
            with store.lock:
                if not store.is_closed:
                    return store.execute(statement, *values)
        try:
            with lock_state(self.path, "DEFERRED", _READ_TIMEOUT) as connection:
                tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
                has_history = ("history_summary",) in tables
                return connection.execute(statement, values).fetchall() if has_history else []
        except sqlite3.Error, ValueError:  # absent or damaged, which its source reports
            return []

    def read_summary(self) -> dict[str, Any]:
        """Return the source's counts, threshold, mute windows and feedback."""
        rows = self.query_rows("SELECT summary FROM history_summary")
        counts = {"event_count": 0, "error_count": 0, "last_error": None, "is_warm": False}
        times = {"last_time": None, "time_shift": 0.0, "timezone": None}
        settings: dict[str, Any] = {
            "threshold": None,
            "false_alarm_rate": None,
            "mute_windows": [],
            "feedback": [],
        }
        return counts | times | settings | (orjson.loads(rows[0][0]) if rows else {})

    def read_status(self) -> dict[str, Any]:
        """Return the counts of events, bad events and keys, and the last event's time."""
        summary = self.read_summary()
        names = "event_count", "error_count", "last_error", "last_time", "is_warm"
        key_count = sum(n for (n,) in self.query_rows("SELECT count(*) FROM history_keys"))
        return {name: summary[name] for name in names} | {"key_count": key_count}
