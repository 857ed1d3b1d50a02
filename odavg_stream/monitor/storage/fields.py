"""Structured arrays stored by field name, so that a release can add, drop or move a field."""

import json
import math
from compression import zstd
from functools import cache, lru_cache
from typing import Any

import numpy as np

from odavg_stream.stream.checkpoint import Arrays

# Profiles and histories are zeros until they have been filled. A compressor is reused, since its
# creation costs more than a young key's data.
_COMPRESSOR = zstd.ZstdCompressor(1)
_MAX_BYTES = 1 << 31  # unpacked: more than a key of 10,000 features has

# For an array, or a record of arrays, a name for each item.
Labels = tuple[tuple[str, tuple[str, ...]], ...]
Layout = dict[str, tuple[str, int, list[int], list[int]]]  # by path: type, offset, shape, strides


def _describe_type(dtype: np.dtype) -> Any:
    """Return a number's type, or a record's size and each field's offset, shape and type."""
    if not dtype.fields:
        return dtype.str
    fields = {
        name: [offset, field.shape, _describe_type(field.base)]
        for name, (field, offset, *_) in dtype.fields.items()
    }
    return [dtype.itemsize, fields]


@cache
def _describe_layout(dtype: np.dtype, labels: Labels) -> bytes:
    text = json.dumps([_describe_type(dtype), dict(labels)], separators=(",", ":"))
    return compress_bytes(text.encode(), zstd.ZstdCompressor(19)).tobytes()


@lru_cache(maxsize=16)
def _parse_layout(name: str, description: bytes) -> tuple[int, Layout]:
    """Return the size of a record, and the layout of the numbers in it."""
    record, labels = json.loads(decompress_bytes(np.frombuffer(description, np.uint8)).tobytes())
    layout: Layout = {}

    def add_field(path: str, kind: Any, offset: int, shape: list[int], strides: list[int]) -> None:
        if isinstance(kind, str):
            layout[path] = kind, offset, shape, strides
            return
        for field, (start, field_shape, item) in kind[1].items():
            size = np.dtype(item).itemsize if isinstance(item, str) else item[0]
            steps = [size * math.prod(field_shape[i + 1 :]) for i in range(len(field_shape))]
            field_path = f"{path}.{field}"
            if field_shape and (names := labels.get(field_path) or labels.get(path)):
                for i, label in enumerate(names):
                    item_layout = shape + field_shape[1:], strides + steps[1:]
                    add_field(
                        f"{field_path}.{label}", item, offset + start + i * steps[0], *item_layout
                    )
            else:
                add_field(field_path, item, offset + start, shape + field_shape, strides + steps)

    add_field(name, record, 0, [], [])
    return record[0], layout


def compress_bytes(data: Any, compressor: zstd.ZstdCompressor = _COMPRESSOR) -> np.ndarray:
    """Return the length of `data` in eight bytes, and then `data` as Zstandard."""
    frame = compressor.compress(data, compressor.FLUSH_FRAME)
    return np.frombuffer(len(data).to_bytes(8) + frame, np.uint8)


def decompress_bytes(packed: np.ndarray, size: int | None = None) -> np.ndarray:
    """Undo `compress_bytes`, or decompress plain Zstandard of a known `size`."""
    if size is None:
        size, packed = int.from_bytes(packed[:8].tobytes()), packed[8:]
    if not 0 <= size <= _MAX_BYTES:
        raise ValueError(f"corrupt state: an array claims to have {size:,} bytes")
    try:
        data = zstd.ZstdDecompressor().decompress(packed.data, size + 1)
    except zstd.ZstdError as error:
        raise ValueError(f"corrupt state: {error}") from error
    if len(data) != size:
        raise ValueError(f"corrupt state: an array does not have the {size:,} bytes that it claims")
    return np.frombuffer(data, np.uint8)


def dump_fields(labels: Labels = (), **tables: np.ndarray) -> Arrays:
    """Return each structured array as its bytes and the layout of its fields."""
    arrays = {}
    for name, table in tables.items():
        arrays[name] = compress_bytes(table.view(np.uint8))
        layout = _describe_layout(table.dtype, labels)
        arrays[f"{name}_layout"] = np.frombuffer(layout, np.uint8)
    return arrays


def restore_fields(arrays: Arrays, labels: Labels = (), **tables: np.ndarray) -> None:
    """Fill structured arrays from `dump_fields`. A field that was not stored keeps its value."""
    for name, table in tables.items():
        data, description = decompress_bytes(arrays[name]), arrays[f"{name}_layout"].tobytes()
        itemsize, stored = _parse_layout(name, description)
        if len(data) != itemsize * len(table):
            raise ValueError(f"corrupt state: {name} does not hold {len(table)} records")
        if description == (current := _describe_layout(table.dtype, labels)):
            table.view(np.uint8)[:] = data
        elif len(table):
            for path, field in _parse_layout(name, current)[1].items():
                if path in stored and stored[path][2] == field[2]:
                    source = _get_field_view(data, itemsize, *stored[path])
                    _get_field_view(table.view(np.uint8), table.itemsize, *field)[...] = source


def _get_field_view(
    data: np.ndarray, itemsize: int, dtype: str, offset: int, shape: list[int], strides: list[int]
) -> np.ndarray:
    if np.dtype(dtype).kind not in "biuf" or math.prod(shape) > itemsize:
        raise ValueError(f"corrupt state: a field of type {dtype!r} and shape {shape}")
    return np.ndarray((len(data) // itemsize, *shape), dtype, data, offset, (itemsize, *strides))
