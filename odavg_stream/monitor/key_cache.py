"""Which keys' states are in memory, and which are in the spill file or the store."""

import json
from collections import OrderedDict
from collections.abc import Hashable

from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.settings import Settings
from odavg_stream.monitor.spill_file import SpillFile
from odavg_stream.monitor.storage import snapshot
from odavg_stream.monitor.storage.store import Store

MAX_LIVE_BYTES = 1000 * 1000 * 1000  # 10,000 keys of one feature, or 1,650 of ten
MAX_SPILLED_BYTES = 4 * MAX_LIVE_BYTES  # further keys are compressed into the store
# Past the limit, one loaded key in this many counts as recently used. If all did, a cycle through a
# few keys too many would evict each just before its turn. A full spill file ages likewise.
_PROMOTION_PERIOD = 16
_MAX_RESIDENT_SHARE = 0.75  # of the budget, for the objects of spilled keys


class KeyCache:
    """Each key's state. Past `max_keys`, or else `MAX_LIVE_BYTES`, idle ones are evicted.

    An evicted state goes to the spill file, and reaches the store at the next `flush`. One with
    a single event goes straight to the store, since most such keys never return. A key is live or
    spilled, never both, and the store's checkpoint of it may be older. The resident objects of
    spilled keys are charged to the same budget as the live keys.
    """

    def __init__(self, settings: Settings, max_keys: int | None, store: Store | None) -> None:
        self.settings = settings
        self.live: OrderedDict[Hashable, KeyState] = OrderedDict()
        self.incident_keys: set[Hashable] = set()  # those not in memory with an open incident
        self.first_id = 0  # where new keys' ids begin: past those of any key that has expired
        self.is_sampling = False
        self._store, self._spill_file = store, SpillFile()
        self._dictionary = b""  # the checkpoint of an empty key, to compress others with
        # Under `max_keys` every key is charged alike, whatever its size.
        self._fixed_charge = MAX_LIVE_BYTES if max_keys else 0
        self._budget = (max_keys or 1) * MAX_LIVE_BYTES
        # For the spilled keys with resident objects, oldest first: charge, and eviction count then.
        self._residents: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()
        self._live_charge = self._resident_charge = self._eviction_count = 0

    def apply_settings(self, settings: Settings) -> None:
        """Use these `settings` for every key from now on."""
        self.settings = settings
        for state in self.live.values():
            state.apply_settings(settings)

    def set_sampling(self, is_sampling: bool) -> None:
        """Set whether the keys take samples for the comparison of peers."""
        if is_sampling != self.is_sampling:
            self.is_sampling = is_sampling
            for key, state in self.live.items():
                self._set_has_peers(key, state)

    def _set_has_peers(self, key: Hashable, state: KeyState) -> None:
        state.series.key["has_peers"] = key is not None and self.is_sampling

    def find_state(self, key: Hashable) -> KeyState | None:
        """Return the state of a normalized key, in memory from now on, or None if it has none."""
        state = self.live.get(key)
        if state is not None:
            self.live.move_to_end(key)
        elif state := self._read_state(key, is_moving=True):
            self.put_state(key, state)
        return state

    def peek_state(self, key: Hashable) -> KeyState | None:
        """Return the state of a normalized key to read, leaving it where it is."""
        return self.live.get(key) or self._read_state(key, is_moving=False)

    def _read_state(self, key: Hashable, is_moving: bool) -> KeyState | None:
        if key in self._spill_file.states:
            state = self._spill_file.read_state(key, is_moving)
            if state.series.settings is not self.settings:
                state.apply_settings(self.settings)
            return state
        data = self._store and self._store.read_checkpoint(key)
        return snapshot.from_bytes(data, self.settings) if data else None

    def list_stored(self, limit: int = -1) -> list[Hashable]:
        """Return the keys in the spill file or the store, or the first `limit` in a fixed order."""
        keys = {*self._spill_file.states, *(self._store.list_keys(limit) if self._store else ())}
        return sorted(keys, key=json.dumps)[: None if limit < 0 else limit]

    def acquire_state(self, key: Hashable) -> KeyState:
        """Return the state of a normalized key, new if need be, for the caller to change."""
        if (state := self.live.get(key)) is not None:
            self.live.move_to_end(key)
        elif (state := self.find_state(key)) is None:
            state = self.put_state(key, KeyState(self.settings))
            state.first_id = self.first_id
        state.is_dirty = True
        return state

    def put_state(self, key: Hashable, state: KeyState) -> KeyState:
        """Make `state` that of `key`."""
        self._release_state(key)
        self._set_has_peers(key, state)
        self.live[key], state.charged_bytes, eviction_count = state, 0, self._eviction_count
        self.update_size(key, state)
        if self._eviction_count > eviction_count and self._eviction_count % _PROMOTION_PERIOD:
            self.live.move_to_end(key, last=False)
        return state

    def update_size(self, key: Hashable, state: KeyState) -> None:
        """Charge a live key at its present size, and evict others to stay within the budget."""
        self._live_charge -= state.charged_bytes
        state.charged_bytes = self._fixed_charge or state.nbytes
        self._live_charge += state.charged_bytes
        while self._live_charge + self._resident_charge > self._budget and len(self.live) > 1:
            self._evict_key(next(other for other in self.live if other != key))

    def _evict_key(self, key: Hashable) -> None:
        """Move a key to the first tier with free capacity.

        A tier also passes its oldest key on at times, since that may never be used again.
        """
        state, spill_file, nbytes = self.live[key], self._spill_file, self.live[key].nbytes
        self._eviction_count += 1
        self._record_incident(key, state)
        if oldest := next(iter(self._residents.items()), None):
            oldest_key, (_, evicted_at) = oldest
            # In a cycle, a key returns after about one eviction for each spilled key.
            if self._eviction_count - evicted_at > 2 * len(spill_file.states):
                self._evict_objects(oldest_key)
        if state.event_count == 1:
            self._write_state(key, state)
        elif spill_file.nbytes + nbytes > MAX_SPILLED_BYTES:
            self._write_state(key, state)
            if spill_file.states and not self._eviction_count % _PROMOTION_PERIOD:
                self._write_spilled(oldest_key := next(iter(spill_file.states)))
                self._release_state(oldest_key)
        else:
            charge = state.charged_bytes * (nbytes - spill_file.write_records(key, state)) // nbytes
            self._residents[key] = charge, self._eviction_count
            self._resident_charge += charge
            if self._resident_charge > _MAX_RESIDENT_SHARE * self._budget:
                self._evict_objects(key)
        self._live_charge -= self.live.pop(key).charged_bytes

    def _evict_objects(self, key: Hashable) -> None:
        self._spill_file.write_objects(key)
        self._resident_charge -= self._residents.pop(key)[0]

    def _release_state(self, key: Hashable) -> None:
        """Drop a key from memory and from the spill file."""
        if state := self.live.pop(key, None):
            self._live_charge -= state.charged_bytes
        self._resident_charge -= self._residents.pop(key, (0, 0))[0]
        self._spill_file.remove_key(key)

    def remove_key(self, key: Hashable) -> None:
        """Drop a key from memory, the spill file and the store."""
        self._release_state(key)
        self.incident_keys.discard(key)
        if self._store:
            self._store.delete_checkpoint(key)

    def remove_if_empty(self, key: Hashable, state: KeyState) -> None:
        """Drop a key whose events were all refused: having no last event, it would never expire."""
        if not state.event_count:
            self.remove_key(key)

    def flush(self) -> None:
        """Write every changed state to the store."""
        for key, state in self.live.items():
            self._write_state(key, state)
        for key in self._spill_file.states:
            self._write_spilled(key)

    def _write_spilled(self, key: Hashable) -> None:
        if (spilled := self._spill_file.states[key]).is_dirty:
            self._write_state(key, self._spill_file.read_state(key))
            spilled.is_dirty = False

    def _record_incident(self, key: Hashable, state: KeyState) -> None:
        (self.incident_keys.add if state.has_incident else self.incident_keys.discard)(key)

    def _write_state(self, key: Hashable, state: KeyState) -> None:
        if state.is_dirty:
            self._store = self._store or Store(None)
            self._dictionary = self._dictionary or snapshot.to_bytes(KeyState(self.settings))
            self._store.write_checkpoint(key, snapshot.to_bytes(state), self._dictionary)
            self._record_incident(key, state)
            state.is_dirty = False

    def close(self) -> None:
        """Drop the states and release the spill file and the store."""
        self.live.clear()
        self._spill_file.close()
        if self._store:
            self._store.close()
