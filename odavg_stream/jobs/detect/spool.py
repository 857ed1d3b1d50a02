"""The numbers of a text file, kept on disk from the first pass so that it is parsed only once."""

from concurrent.futures import Executor
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Self

import numpy as np

from odavg_stream.io.read.arrays import Chunks
from odavg_stream.io.read.dataset import Part
from odavg_stream.jobs.detect.tasks import PartReader

_MAX_BYTES = 1 << 30  # of temporary disk space; later files are parsed again


class ValueSpool:
    """A cache of parsed values for one process. If it is full, parts are parsed again."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._size = 0
        self._chunks: dict[str, list[tuple[int, int]]] = {}  # by path: offset, and rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError):
            self._file.close()

    def get_readers(self, executor: Executor | None) -> tuple[PartReader, ...]:
        """Return the part readers of both passes. An executor's workers cannot use the spool."""
        return (Part.iter_arrays,) * 2 if executor else (self._read_and_store, self._read_stored)

    def _read_and_store(self, part: Part, labels: dict[float, str] | None = None) -> Chunks:
        """Yield what `Part.iter_arrays` does, and store the values."""
        if part.groups is not None:  # Parquet is as quick to read as a copy
            yield from part.iter_arrays(labels)
            return
        chunks = []
        for X, errors in part.iter_arrays(labels):
            chunks.append((self._size, len(X)))
            self._write_chunk(X)
            yield X, errors
        if self._size <= _MAX_BYTES:
            self._chunks[part.path] = chunks

    def _read_stored(self, part: Part) -> Chunks:
        """Yield the same values as the first pass, possibly without the errors."""
        if part.path not in self._chunks:
            yield from part.iter_arrays()
            return
        for offset, n_rows in self._chunks[part.path]:
            X = np.empty((n_rows, len(part.features)))
            self._file.seek(offset)
            self._file.readinto(X.data)
            yield X, {}

    def _write_chunk(self, X: np.ndarray) -> None:
        self._size += X.nbytes
        if self._size <= _MAX_BYTES:
            try:
                self._file.write(X.data)
                self._file.flush()
            except OSError:  # the disk is full: release the space
                self.__exit__()
                self._size, self._chunks = _MAX_BYTES + 1, {}
