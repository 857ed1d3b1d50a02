"""What a bulk call was given, as one batch: values, keys, times and row numbers."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from odavg_stream.columns.frames import as_frame
from odavg_stream.columns.results import PREFIX
from odavg_stream.columns.times import read_times
from odavg_stream.columns.values import classify_cell
from odavg_stream.fleet.labels import normalize_labels
from odavg_stream.formatting import join_names
from odavg_stream.monitor.table import Table, factorize_keys, get_item

Renames = Mapping[Any, Mapping[Any, str]]  # by key, the new names of some features
KeyLabels = Mapping[Any, Any] | Callable[[Any], Any]  # gives a key's labels, or None


@dataclass(frozen=True)
class EventBatch:
    """The rows of one call, or a part of them that begins at `first_row`."""

    table: Table
    keys: list[Hashable]  # the distinct ones
    codes: np.ndarray  # each row's index among those
    seconds: np.ndarray  # Unix time, or NaN
    offsets: np.ndarray  # from UTC, in seconds
    times: Any  # as they were given, for the whole call
    source: Any  # the dataframe, if it was one
    rename: Renames = field(default_factory=dict)
    labels: Sequence[Any] = ()  # of each of `keys`, or None
    first_row: int = 0

    @classmethod
    def from_input(
        cls,
        X: Any,
        keys: Any,
        times: Any,
        features: Sequence[Hashable] | None,
        rename: Renames | None = None,
        labels: KeyLabels | None = None,
    ) -> Self:
        """Check the arguments, taking keys and times out of a dataframe that holds them."""
        frame = None if isinstance(X, np.ndarray | list | tuple) else as_frame(X)
        source, key_names = None if frame is None else frame.to_native(), []
        if frame is not None:
            X, key_names, keys, times = _split_frame(frame, keys, times, features)
        table = Table.from_input(X, features)
        for name, one, values in (("keys", "key", keys), ("times", "value", times)):
            if values is not None and (isinstance(values, str) or len(values) != len(table)):
                raise ValueError(f"{name} must hold one {one} for each of the {len(table)} rows")
        if times is None:
            seconds = offsets = np.full(len(table), np.nan)
        else:
            seconds, offsets = read_times(times)
        names: list[Hashable] = [None]
        codes = np.zeros(len(table), int)
        if keys is not None:
            names, codes = factorize_keys(keys)
        by_key: list[Any]
        if labels is None:
            parts = (key if isinstance(key, tuple) else (key,) for key in names)
            by_key = [dict(zip(key_names, part, strict=False)) or None for part in parts]
        else:
            by_key = list(map(labels.get if isinstance(labels, Mapping) else labels, names))
        by_key = [None if item is None else normalize_labels(item) for item in by_key]
        return cls(table, names, codes, seconds, offsets, times, source, rename or {}, by_key)

    def __len__(self) -> int:
        return len(self.table)

    def slice_rows(self, start: int, stop: int) -> Self:
        """Return some of the rows."""
        if stop - start == len(self):
            return self
        span = slice(start, stop)
        fields = "table", "codes", "seconds", "offsets"
        parts = {name: getattr(self, name)[span] for name in fields}
        return replace(self, first_row=self.first_row + start, **parts)

    def group_by_key(self) -> Iterator[tuple[Hashable, np.ndarray, Table]]:
        """Yield each key with the indices of its rows here, and those rows."""
        if len(self.keys) == 1 or len(self) == 1:
            key = self.keys[self.codes[0]]
            yield key, np.arange(len(self)), self.table.rename_features(self.rename.get(key))
            return
        # NumPy sorts 16-bit integers by radix, in linear time.
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.keys))), kind="stable")
        codes, grouped = self.codes[order], self.table[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(self)]):
            key = self.keys[codes[start]]
            yield key, order[start:end], grouped[start:end].rename_features(self.rename.get(key))

    def get_first_time(self) -> Any:
        """Return the first valid time, as it was given."""
        return self.get_time(self.first_row + int((self.seconds == self.seconds).argmax()))

    def get_time(self, row: int) -> Any:
        """Return the time at a row of the whole call, as it was given."""
        return None if self.times is None else get_item(self.times, row)


def _split_frame(frame: Any, keys: Any, times: Any, features: Sequence[Hashable] | None) -> tuple:
    """Return a frame's features, the names of its key columns, its keys and its times."""
    import narwhals as nw

    columns = frame.columns

    def get_column(name: Hashable, option: str) -> Any:
        if name not in columns:
            available = join_names(list(map(str, columns)))
            raise ValueError(f"{option} names {name!r}, but the columns are: {available}")
        return frame.get_column(name)

    excluded = [
        name for name in columns if name not in (features or ()) and _has_dates(frame, name)
    ]
    if isinstance(times, str):
        excluded.append(times)
        times = get_column(times, "times").to_native()
    elif times is None and excluded:
        times = get_column(excluded[0], "times").to_native()
    elif times is None and (index := nw.maybe_get_index(frame)) is not None:
        times = index.to_series() if index.dtype.kind == "M" else None
    key_names: Sequence[Hashable] = ()
    if isinstance(keys, str):
        key_names, keys = [keys], get_column(keys, "keys").to_native()
    elif _is_name_list(keys, columns):
        parts = [get_column(name, "keys").to_list() for name in keys]
        key_names, keys = keys, list(zip(*parts, strict=True))
    excluded += key_names
    excluded += [name for name in columns if str(name).startswith(PREFIX)]  # earlier results
    names = [name for name in columns if name not in excluded] if features is None else features
    if not names:
        raise ValueError("X has no column to score, beside its keys and times")
    if list(names) != columns:
        frame = frame[:, [columns.index(get_column(name, "features").name) for name in names]]
    return frame.to_native(), key_names, keys, times


def _is_name_list(keys: Any, columns: list[Hashable]) -> bool:
    """Return whether `keys` names columns. A key for each row may match too, but then repeats."""
    is_named = isinstance(keys, list | tuple) and all(key in columns for key in keys)
    return is_named and 0 < len(keys) == len(set(keys))


def _has_dates(frame: Any, name: Hashable) -> bool:
    import narwhals as nw

    column = frame.get_column(name)
    if column.dtype in (nw.Datetime, nw.Date):
        return True
    if column.dtype not in (nw.String, nw.Object):
        return False
    first = next(iter(column.head(100).drop_nulls().to_list()), None)
    return hasattr(first, "isoformat") or (
        isinstance(first, str) and classify_cell(first) == "date"
    )
