"""The checkpoint format: a JSON header and plain arrays, with a version and a checksum."""

import hashlib
import json
import math
import os
import struct
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from odavg_stream.saving import write_atomically

MAGIC = b"\x89ODAVG\r\n"
VERSION = 3  # the highest version of any kind
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the header
_DIGEST_BYTES = hashlib.sha256().digest_size
_MALFORMED = LookupError, TypeError, AttributeError, OverflowError, RecursionError

Arrays = dict[str, np.ndarray]


def pack_checkpoint(kind: str, fields: dict[str, Any], arrays: Arrays, version: int = 1) -> bytes:
    """Return a checkpoint of JSON-ready `fields` and numeric `arrays`."""
    stored = {name: np.asarray(a, a.dtype.newbyteorder("<")) for name, a in arrays.items()}
    listing = [[name, a.dtype.str, a.shape] for name, a in stored.items()]
    contents = {"kind": kind, "fields": fields, "arrays": listing}
    header = json.dumps(contents, default=_to_builtin).encode()
    parts = [_PREFIX.pack(MAGIC, version, len(header)), header]
    body = b"".join(parts + [a.tobytes() for a in stored.values()])
    return body + hashlib.sha256(body).digest()


def _to_builtin(value: object) -> object:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise ValueError(
        f"{value!r} cannot be saved: name features with text, numbers or tuples of them"
    )


def unpack_checkpoint(data: bytes, kind: str) -> tuple[dict[str, Any], Arrays]:
    """Invert `pack_checkpoint`. Raise `ValueError` if `data` is damaged or of another `kind`."""
    if not data.startswith(MAGIC):
        raise ValueError("this is not an odavg_stream checkpoint")
    body = memoryview(data)[:-_DIGEST_BYTES]
    if len(body) < _PREFIX.size:
        raise ValueError("the checkpoint is truncated")
    _, version, length = _PREFIX.unpack_from(body)
    if version > VERSION:
        raise ValueError(
            f"the checkpoint has format version {version} and this release reads up to "
            f"{VERSION}: upgrade odavg_stream"
        )
    if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise ValueError("the checkpoint is truncated or altered: its checksum does not match")
    offset = _PREFIX.size + length
    try:
        header = json.loads(bytes(body[_PREFIX.size : offset]))
        stored_kind, fields, arrays = header["kind"], header["fields"], {}
        for name, dtype, shape in header["arrays"]:
            if np.dtype(dtype).kind not in "biuf" or len(shape) > 8 or min(shape, default=0) < 0:
                raise ValueError(f"{name!r:.60} is not a numeric array")
            flat = np.frombuffer(body, dtype, math.prod(shape), offset)
            arrays[name] = flat.reshape(shape).astype(flat.dtype.newbyteorder("="))
            offset += flat.nbytes
    except (ValueError, *_MALFORMED) as error:
        raise ValueError(f"the checkpoint is malformed: {error}") from error
    if stored_kind != kind:
        raise ValueError(f"the checkpoint holds {stored_kind}, not {kind}")
    return fields, arrays


class Checkpointed:
    """Gives a class `save`, `load`, `to_bytes` and `from_bytes`.

    `__getstate__` must return the fields and arrays for `pack_checkpoint`, and `__setstate__` must
    validate every shape that a kernel relies on.
    """

    _kind: str
    _version = 1
    __getstate__: Callable[..., tuple[dict[str, Any], Arrays]]
    __setstate__: Callable[..., None]

    def to_bytes(self) -> bytes:
        """Return the checkpoint that `save` would write."""
        return pack_checkpoint(self._kind, *self.__getstate__(), self._version)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Rebuild from `to_bytes`. Damaged, foreign or newer data raises `ValueError`."""
        state, instance = unpack_checkpoint(bytes(data), cls._kind), cls.__new__(cls)
        try:
            instance.__setstate__(state)
        except _MALFORMED as error:
            raise ValueError(f"the checkpoint is malformed: {error!r}") from error
        return instance

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint with mode 0600, atomically: a failure preserves the previous file."""
        with write_atomically(path, private=True) as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Loading runs no code from the file."""
        with open(path, "rb") as file:
            start = file.read(len(MAGIC))  # a file of another format may be huge
            return cls.from_bytes(start + file.read() if start == MAGIC else start)
