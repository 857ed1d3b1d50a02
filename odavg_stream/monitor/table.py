"""Rows of an array or a dataframe, and their keys."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from odavg_stream.columns.frames import as_array, as_frame


class Table:
    """One view of both kinds of input, as far as grouping by key needs it."""

    def __init__(
        self, data: Any, features: Sequence[Hashable] | None, non_float_names: Sequence[Hashable]
    ) -> None:
        self._data = data
        self.features = features
        self.non_float_names = non_float_names

    @classmethod
    def from_input(cls, X: Any, features: Sequence[Hashable] | None) -> Table:
        """Wrap an array or a dataframe."""
        frame = None if isinstance(X, np.ndarray | list | tuple) else as_frame(X)
        non_float_names = []
        if frame is not None:
            non_float_names = [name for name, kind in frame.schema.items() if not kind.is_float()]
            if not all(map(_is_exact_as_float, frame.iter_columns())):
                return cls(frame, None, non_float_names)
            import narwhals as nw

            # Slicing an array costs a hundredth of slicing a dataframe, once for every key.
            X = np.column_stack([c.cast(nw.Float64).to_numpy() for c in frame.iter_columns()])
            features = frame.columns
        array = as_array(X)
        if array.shape[1] == 1 and np.ndim(X) != 2:
            raise ValueError("X must be a dataframe or have 2 dimensions, with a row for an event")
        if features is not None and len(features) != array.shape[1]:
            raise ValueError(f"X has {array.shape[1]} columns, but {len(features)} features")
        if array.dtype.kind != "f":
            non_float_names = list(features or ())
        return cls(array, features, non_float_names)

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice | np.ndarray) -> Table:
        if isinstance(self._data, np.ndarray) and isinstance(rows, np.ndarray):
            # `take` is faster than indexing.
            return Table(self._data.take(rows, axis=0), self.features, self.non_float_names)
        return Table(self._data[rows], self.features, self.non_float_names)

    def rename_features(self, names: Mapping[Any, str] | None) -> Table:
        """Return the same rows with other names for some features."""
        if not names:
            return self
        non_float_names = [names.get(name, name) for name in self.non_float_names]
        if not isinstance(self._data, np.ndarray):
            return Table(self._data.rename(dict(names)), None, non_float_names)
        features = self.features or range(self._data.shape[1])
        return Table(self._data, [names.get(name, name) for name in features], non_float_names)

    @property
    def native(self) -> Any:
        """The rows as the detector takes them."""
        return self._data if isinstance(self._data, np.ndarray) else self._data.to_native()

    def get_event(self, i: int) -> dict[Hashable, Any]:
        """Return one row as an event."""
        if not isinstance(self._data, np.ndarray):
            return dict(zip(self._data.columns, map(_to_builtin, self._data.row(i)), strict=True))
        names = range(self._data.shape[1]) if self.features is None else self.features
        event = dict(zip(names, self._data[i].tolist(), strict=True))
        if self._data.dtype.kind == "f":  # a frame's integers, which went through floats
            event |= {
                name: int(event[name])
                for name in self.non_float_names
                if event[name] == event[name]
            }
        return event


def _is_exact_as_float(column: Any) -> bool:
    """Return whether a column loses nothing as float64, as a long code of a category would."""
    import narwhals as nw

    if column.dtype.is_integer():
        return not (column.cast(nw.Float64).abs() >= 2.0**53).any()
    return column.dtype.is_float()


def get_item(values: Any, i: int) -> Any:
    """Return the built-in value at index `i` of a list, an array or a series."""
    return _to_builtin(getattr(values, "iloc", values)[i])


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return value  # its `item` can be a bare count of nanoseconds
    if isinstance(value, np.generic):
        return value.item()
    return value.as_py() if hasattr(value, "as_py") else value


def normalize_key(key: Any) -> Hashable:
    """Return the one form of all keys that are equal, such as 7, 7.0 and `np.int64(7)`."""
    if isinstance(key, np.generic):
        key = key.item()
    if key is None or isinstance(key, str):
        return key
    if isinstance(key, bytes):
        return key.decode(errors="backslashreplace")
    if isinstance(key, int):
        return int(key)
    if isinstance(key, float):
        return None if math.isnan(key) else int(key) if key.is_integer() else key
    if isinstance(key, tuple):
        return tuple(map(normalize_key, key))
    raise ValueError(f"a key must be text, a number, None or a tuple of those, not {key!r}")


def factorize_keys(keys: Any) -> tuple[list[Hashable], np.ndarray]:
    """Return the distinct normalized keys, and for each row the index of its key."""
    if isinstance(keys, np.ndarray | Sequence) or getattr(keys, "dtype", None) == np.dtype("O"):
        values = keys.tolist() if hasattr(keys, "tolist") else keys
        numbers = {key: i for i, key in enumerate(dict.fromkeys(values))}
        distinct_keys = list(numbers)
        codes = np.fromiter(map(numbers.__getitem__, values), np.intp, len(values))
    else:
        import pyarrow as pa
        import pyarrow.compute as pc

        column = keys if isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys)
        if pa.types.is_dictionary(column.type) and column.null_count:
            column = column.cast(column.type.value_type)
        encoded = pc.dictionary_encode(column, "encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        distinct_keys, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    normalized: dict[Hashable, int] = {}
    merged = np.array(
        [normalized.setdefault(normalize_key(key), len(normalized)) for key in distinct_keys], int
    )
    return list(normalized), merged[codes]
