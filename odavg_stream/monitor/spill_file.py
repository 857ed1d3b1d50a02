"""A temporary file that holds evicted keys' states as raw memory, for this process alone.

A state leaves memory in two stages. The engine's records are two large arrays, which are cheap to
copy. Its other objects cost several times as much to pickle, so they stay resident while they fit.
Nothing is compressed or validated as in a checkpoint: the file has no name and no other reader.
"""

import os
import pickle
import tempfile
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np

from odavg_stream.monitor.engine import KEY
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.settings import Settings
from odavg_stream.scoring.model import load_parameters
from odavg_stream.scoring.series import SERIES
from odavg_stream.stream.detector import ODAVG

_BUFFER_BYTES = 8192  # small arrays share a system call, and large ones bypass the buffer
_dtypes: list[np.dtype] = []  # pickled by index, since a structured one costs more than its array


@dataclass(slots=True)
class SpilledState:
    """Where the parts of an evicted state are."""

    resident: KeyState | None  # without its records; None once it is in the file too
    settings: Settings  # shared by all keys, so it is never written
    is_dirty: bool
    extents: list[tuple[int, int]]  # the offset and size of the records, and then of the objects
    pickle_size: int = 0


def _find_directory() -> str | None:
    """Return the directory that SQLite would use: /tmp comes last, since it is often in memory."""
    candidates = os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp"
    return next((path for path in candidates if path and os.access(path, os.W_OK)), None)


@cache
def _register_dtype(dtype: np.dtype) -> int:
    _dtypes.append(dtype)
    return _dtypes.index(dtype)


def _allocate_array(shape: tuple[int, ...], dtype_index: int) -> np.ndarray:
    return np.empty(shape, _dtypes[dtype_index])


def _dump_objects(state: KeyState | None) -> tuple[bytes, list[np.ndarray]]:
    """Return a pickle of `state` and of the list of its arrays, all uninitialized, and that list.

    Two references to one array stay so, but a slice of another array becomes a copy.
    """
    arrays: list[np.ndarray] = []
    parameters = load_parameters()

    def reduce_array(array: np.ndarray) -> tuple[Any, ...]:
        if array is parameters:
            return load_parameters, ()
        arrays.append(array)
        return _allocate_array, (array.shape, _register_dtype(array.dtype))

    pickler = pickle.Pickler(output := BytesIO())
    pickler.dispatch_table = {
        np.ndarray: reduce_array,
        ODAVG: ODAVG.reduce_in_process,
    }
    pickler.dump((state, arrays))
    return output.getvalue(), arrays


class SpillFile:
    """States by key, oldest first. The system removes the file however the process ends.

    The capacity of an extent is a power of two. The last one freed is reused first.
    A method that raises `OSError` has changed nothing.
    """

    def __init__(self) -> None:
        self.states: OrderedDict[Hashable, SpilledState] = OrderedDict()
        self.nbytes = 0  # of the extents in use
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)  # by capacity
        self._end_offset = 0
        self._file: Any = None  # created by the first write
        self._directory = _find_directory()

    def _write_extent(self, buffers: list[Any]) -> tuple[int, int]:
        size = sum([buffer.nbytes for buffer in buffers])
        capacity = 1 << size.bit_length()
        if not (free_offsets := self._free_offsets[capacity]):
            free_offsets.append(self._end_offset)
            self._end_offset += capacity
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=_BUFFER_BYTES, dir=self._directory)  # noqa: SIM115
            self._file.seek(free_offsets[-1])
            self._file.writelines(buffers)
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot use the temporary file of evicted keys in {self._directory or '/tmp'}: "
                f"{error.strerror}. Free space there, set TMPDIR, or raise max_live_keys",
            ) from error
        self.nbytes += size
        return free_offsets.pop(), size

    def _read_buffers(self, offset: int, buffers: list[Any]) -> None:
        self._file.seek(offset)
        for buffer in buffers:
            self._file.readinto(buffer)

    def write_records(self, key: Hashable, state: KeyState) -> int:
        """Take a key that is not in the file, and write its records. Return their size."""
        series = state.series
        extent = self._write_extent([series.keys, series.table])
        self.states[key] = SpilledState(state, series.settings, state.is_dirty, [extent])
        del series.keys, series.key, series.table, series.settings
        return extent[1]

    def write_objects(self, key: Hashable) -> None:
        """Move the rest of a key's state out of memory, after `write_records`."""
        spilled = self.states[key]
        objects, arrays = _dump_objects(spilled.resident)
        buffers = [memoryview(objects), *map(np.ascontiguousarray, arrays)]
        spilled.extents.append(self._write_extent(buffers))
        spilled.resident, spilled.pickle_size = None, len(objects)

    def read_state(self, key: Hashable, is_moving: bool = False) -> KeyState:
        """Return a key's state: read-only, unless it `is_moving` and `remove_key` follows."""
        spilled = self.states[key]
        offset, size = spilled.extents[0]
        # Bytes first: NumPy takes 10 µs to allocate an array of a deeply nested type.
        keys, table = np.empty(KEY.itemsize, np.uint8), np.empty(size - KEY.itemsize, np.uint8)
        self._read_buffers(offset, [keys, table])
        if (state := spilled.resident) is None:
            offset, objects = spilled.extents[1][0], np.empty(spilled.pickle_size, np.uint8)
            self._read_buffers(offset, [objects])
            state, arrays = pickle.loads(objects.data)
            self._read_buffers(offset + len(objects), arrays)
        elif not is_moving:
            state = copy(state)
            state.series = copy(state.series)
        series, state.is_dirty = state.series, spilled.is_dirty
        series.keys, series.table = np.frombuffer(keys, KEY), np.frombuffer(table, SERIES)
        series.key, series.settings = series.keys[0], spilled.settings
        return state

    def remove_key(self, key: Hashable) -> None:
        """Free the extents of `key`, if it has any."""
        if spilled := self.states.pop(key, None):
            for offset, size in spilled.extents:
                self._free_offsets[1 << size.bit_length()].append(offset)
                self.nbytes -= size

    def close(self) -> None:
        """Drop the states, and the file with them."""
        self.states.clear()
        if self._file is not None:
            with suppress(OSError):  # the rest of a failed write
                self._file.close()
