"""The parts of a monitor, its lock, and how they are opened, committed and closed."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any, Self

from odavg_stream import checks
from odavg_stream.monitor.expiry import KeyExpiry
from odavg_stream.monitor.fleet import Fleet
from odavg_stream.monitor.key_cache import KeyCache
from odavg_stream.monitor.settings import merge_settings
from odavg_stream.monitor.storage.migrations import migrate_settings
from odavg_stream.monitor.storage.store import Store
from odavg_stream.monitor.timeouts import TimeoutTracker
from odavg_stream.saving import CommitTimer
from odavg_stream.stream.snapshot import as_name

INTERRUPTED = "an earlier call was interrupted: open the monitor again"
_COMMIT_SECONDS = 5.0  # the most that a crash loses


class MonitorBase:
    """All of a monitor's state. See `Monitor` for the parameters."""

    def __init__(
        self,
        state: str | os.PathLike[str] | None,
        overrides: dict[str, Any],
        max_live_keys: int | None,
        autocommit: bool,
    ) -> None:
        if max_live_keys is not None:
            max_live_keys = checks.validate_integer("max_live_keys", max_live_keys)
        self._store = store = None if state is None else Store(state)
        with ExitStack() as on_error:
            if store:
                on_error.callback(store.close)
            header, arrays = store.read_header() if store else ({}, {})
            settings = merge_settings(overrides, migrate_settings(header, overrides))
            keys, timeouts = KeyCache(settings, max_live_keys, store), TimeoutTracker(settings)
            if arrays:
                timeouts.restore_state(header["keys"], arrays)
            keys.incident_keys.update(map(as_name, header.get("troubled", ())))
            keys.first_id = header.get("first", 0)
            self._fleet = fleet = Fleet(settings, keys, timeouts, header.get("fleet"), arrays)
            self._expiry: KeyExpiry | None = None
            if ttl := settings.forget_after:
                known, untimed = fleet.registry.labels, header.get("untimed")
                self._expiry = KeyExpiry(known, timeouts, fleet.remove_key, ttl, untimed)
            on_error.pop_all()
        self.settings, self._keys, self._timeouts = settings, keys, timeouts
        self.position: Any = header.get("position")
        self._row_count: int = header.get("rows", 0)
        self._autocommit = autocommit and state is not None
        self._timer, self._lock = CommitTimer(_COMMIT_SECONDS), RLock()
        self._error_message: str | None = None  # why the monitor cannot be used

    @property
    def store(self) -> Store | None:
        """The open `state`, for a caller whose own rows are to be committed with it."""
        return self._store

    @contextmanager
    def _run_operation(self, is_change: bool = True) -> Iterator[None]:
        """Hold the lock, and then commit a change if `autocommit` is on."""
        with self._lock:
            if self._error_message:
                raise ValueError(self._error_message)
            yield
            if is_change and self._autocommit:
                self.commit()

    @contextmanager
    def _run_update(self, is_learning: bool = True) -> Iterator[None]:
        """Hold the lock, and mark the state as half updated, so that it is never saved so."""
        with self._lock:
            if self._error_message:
                raise ValueError(self._error_message)
            self._error_message = INTERRUPTED
            yield
            self._error_message = None
            if is_learning and self._autocommit and self._timer.is_due():
                self.commit()

    def commit(self, position: Any = None) -> None:
        """Save everything to `state` in one transaction.

        `position`, any JSON-ready value, is saved with it and is `self.position` from then on,
        also after a restart. Note there how far the input and the output have got.
        """
        position = None if position is None else json.loads(json.dumps(position))
        with self._run_update(is_learning=False), self._timer.measure_commit():
            position = self.position if position is None else position
            if self._store:
                self._keys.flush()
                keys, timeout_arrays = self._timeouts.dump_state()
                fleet, fleet_arrays = self._fleet.dump_state()
                fields = {
                    "settings": self.settings._asdict(),
                    "position": position,
                    "rows": self._row_count,
                    "first": self._keys.first_id,
                    "keys": keys,
                    "troubled": sorted(self._keys.incident_keys, key=str),
                    "untimed": self._expiry.dump_state() if self._expiry else None,
                    "fleet": fleet,
                }
                self._store.commit(fields, timeout_arrays | fleet_arrays)
            self.position = position

    def close(self) -> None:
        """Commit if `autocommit` is on, and release the store."""
        with self._lock:
            try:
                if self._autocommit and not self._error_message:
                    self.commit()
            finally:
                self._error_message = "the monitor is closed"
                self._keys.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
