"""Encoding of events as float64 rows: NaN for a missing value, a hash code for a category."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.columns.frames import as_array, as_frame
from odavg_stream.columns.values import parse_value

MAX_FEATURES = 10_000
MAX_LABEL = 200  # characters of a category kept for display; its code hashes the full text
_MIN_NUMERIC_SHARE = 0.9  # above this share, a text feature becomes numeric and words are missing
_MIN_DISTINCT_NUMBERS = 8  # with fewer, the numbers are treated as categories


class Encoded(NamedTuple):
    """Validated events, and the features and labels that learning them would add to the schema."""

    names: list[Hashable]
    values: Any  # one float for each name, or a 2-D array with a column for each
    new: dict[Hashable, bool]  # for each unknown feature, whether it is categorical
    labels: dict[float, str]


def _format_label(value: Any, number: float | str) -> str:
    """Return a label that is equal for 80, 80.0 and "80", and keeps all digits of a long id."""
    if isinstance(number, str):
        return number
    text = str(value).strip()
    if text.isdigit() or math.isinf(number):
        return text
    return str(int(number)) if number.is_integer() else repr(number)


def find_first_value(column: np.ndarray) -> int:
    """Return the index of the first non-NaN value, or `len(column)` if there is none."""
    if len(column) and column[0] == column[0]:
        return 0
    return int(np.append(column == column, True).argmax())


def _get_sort_key(name: Hashable) -> list[Any]:
    """Return a key for natural sort order: x2 before x10."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", str(name))
    parts[1::2] = map(int, parts[1::2])
    return [parts, str(name), isinstance(name, str)]


class Schema:
    """The learned features in order of appearance, and the labels of stored categories."""

    def __init__(self, declared: Iterable[Hashable]) -> None:
        self.declared = frozenset(declared)
        self.columns: dict[Hashable, int] = {}
        self.categorical: set[Hashable] = set()
        self.converted: set[Hashable] = set()  # numeric features that were categorical at first
        self.labels: dict[float, str] = {}
        self.array_width: int | None = None  # the column count of learned unnamed arrays

    def encode_event(self, x: Mapping[Any, Any]) -> Encoded:
        """Validate and encode one event, without modifying the schema."""
        if not hasattr(x, "items"):
            raise ValueError(f"an event is a dict of feature values, not a {type(x).__name__}")
        columns, categorical = self.columns, self.categorical
        encoded = Encoded(list(columns), [math.nan] * len(columns), {}, {})
        for name, value in x.items():
            column = columns.get(name)
            is_plain = type(value) is float and value - value == 0 and name not in categorical
            if column is None or not is_plain:
                try:
                    value = self._encode_value(name, value, encoded)
                except ValueError as error:
                    raise ValueError(f"feature {name!r} {error}") from None
            if column is not None:
                encoded.values[column] = value
            elif name in encoded.new:
                encoded.names.append(name)
                encoded.values.append(value)
        return encoded

    def encode_table(self, X: Any, features: Sequence[Hashable] | None) -> Encoded:
        """Validate and encode an array or dataframe, without modifying the schema."""
        frame = None if isinstance(X, np.ndarray | list | tuple) else as_frame(X)
        if frame is None:
            table = as_array(X)
            names = self._name_columns(table, features, np.ndim(X) if table.shape[1] == 1 else 2)
            columns: Any = table.T
        else:
            names = list(frame.columns)
            columns = [column.to_numpy() for column in frame.iter_columns()]
        if not names:
            raise ValueError("X is empty: it has no columns")
        if frame is None and self._is_plain(names, table):
            encoded = Encoded(names, table, {}, {})
        else:
            encoded = Encoded(names, np.empty((len(columns[0]), len(names)), order="F"), {}, {})
            for j, (name, column) in enumerate(zip(names, columns, strict=True)):
                is_plain = self._is_plain([name], column)
                values = column if is_plain else self._encode_column(name, column, encoded)
                encoded.values[:, j] = values
        for name, column in zip(names, encoded.values.T, strict=True):
            is_new = name not in self.columns and name not in encoded.new
            if is_new and find_first_value(column) < len(column):
                self._is_categorical(name, 0.0, encoded)
        return encoded

    def _is_plain(self, names: list[Hashable], values: np.ndarray) -> bool:
        """Return whether `values` need no conversion."""
        numeric = self.categorical.isdisjoint(names) and self.declared.isdisjoint(names)
        return numeric and values.dtype.kind in "biuf" and not np.isinf(values).any()

    def _name_columns(
        self, table: np.ndarray, features: Sequence[Hashable] | None, n_dimensions: int
    ) -> list[Hashable]:
        width = table.shape[1]
        if n_dimensions != 2:
            raise ValueError("X must be 2-D, with a row for each event: it is 1-D or empty")
        if features is not None:
            if not len(features) == len(set(features)) == width:
                raise ValueError(f"features must give each of X's {width} columns its own name")
            return list(features)
        names: list[Hashable] = list(range(width))
        if self.array_width not in (None, width) or not self.columns.keys() <= set(names):
            raise ValueError(
                f"X has {width} unnamed columns, and the model has learned the features "
                f"{list(self.columns)!r:.100}: pass those, or name the columns with `features`"
            )
        return names

    def _encode_column(self, name: Hashable, column: np.ndarray, encoded: Encoded) -> list[float]:
        numbers: list[float] = []
        cache: dict[Any, float] = {}
        try:
            for value in column if column.dtype.kind in "mM" else column.tolist():
                if type(value) not in (str, int):
                    number = self._encode_value(name, value, encoded)
                elif (number := cache.get(value, math.inf)) == math.inf:
                    number = cache[value] = self._encode_value(name, value, encoded)
                numbers.append(number)
        except ValueError as error:
            raise ValueError(f"row {len(numbers)}: feature {name!r} {error}") from None
        return numbers

    def _encode_value(self, name: Hashable, value: Any, encoded: Encoded) -> float:
        if name in self.columns:
            number = parse_value(value, name in self.categorical)
        else:
            number = parse_value(value, encoded.new.get(name, name in self.declared or None))
        if number != number:
            return math.nan
        if self._is_categorical(name, number, encoded):
            label = _format_label(value, number)
            digest = blake2b(label.encode(errors="surrogatepass"), digest_size=6).digest()
            code = float(int.from_bytes(digest))
            encoded.labels[code] = label[:MAX_LABEL]
            return code
        if isinstance(number, str):
            if name in self.converted:
                return math.nan
            raise ValueError(
                f"is numeric, but has the text {value!r:.60}: correct the value, or declare the "
                "feature categorical"
            )
        if math.isinf(number):
            raise ValueError("is infinite")
        return number

    def _is_categorical(self, name: Hashable, first_value: float | str, encoded: Encoded) -> bool:
        """Return whether a feature is categorical. `first_value` decides for a new one."""
        if name in self.columns:
            return name in self.categorical
        if name not in encoded.new:
            if len(self.columns) + len(encoded.new) == MAX_FEATURES:
                raise ValueError(
                    f"would pass the limit of {MAX_FEATURES:,} features: if keys hold data, "
                    "such as ids, make them the values of one feature"
                )
            encoded.new[name] = isinstance(first_value, str) or name in self.declared
        return encoded.new[name]

    def get_column_order(self) -> np.ndarray:
        """Return column indices sorted by name, so that sums do not depend on key order."""
        names = sorted(self.columns, key=_get_sort_key)
        return np.array([self.columns[name] for name in names], np.int64)

    def select_labels(
        self, tables: list[np.ndarray], labels: dict[float, str] | None = None
    ) -> dict[float, str]:
        """Return the `labels`, by default the stored ones, whose codes occur in `tables`."""
        indices, labels = [self.columns[name] for name in self.categorical], labels or self.labels
        codes = np.unique(np.concatenate([table[:, indices].ravel() for table in tables]))
        return {code: labels[code] for code in codes[codes == codes].tolist()}

    def decode_row(self, row: np.ndarray) -> dict[Hashable, float | str]:
        """Return a stored row as an event, without its missing values."""
        return {
            name: self.labels[value] if name in self.categorical else value
            for name, value in zip(self.columns, row.tolist(), strict=False)
            if value == value
        }

    def add_feature(self, name: Hashable, categorical: bool) -> None:
        """Append a new feature."""
        self.columns[name] = len(self.columns)
        if categorical:
            self.categorical.add(name)

    def keep_features(self, mask: np.ndarray) -> None:
        """Remove the features for which `mask` is false."""
        self.columns = {name: j for j, name in enumerate(compress(self.columns, mask))}
        self.categorical.intersection_update(self.columns)
        self.converted.intersection_update(self.columns)

    def has_numeric_labels(self, name: Hashable, codes: np.ndarray) -> bool:
        """Return whether a categorical feature's recent `codes` are mostly distinct numbers."""
        codes = codes[codes == codes]
        if name in self.declared or np.isnan(as_numbers(codes[-2:], self.labels)).all():
            return False
        numbers = as_numbers(codes, self.labels)
        numbers = numbers[numbers == numbers]
        is_mostly_numeric = len(numbers) >= _MIN_NUMERIC_SHARE * len(codes)
        return is_mostly_numeric and len(np.unique(numbers)) >= _MIN_DISTINCT_NUMBERS


def as_numbers(codes: np.ndarray, labels: dict[float, str]) -> np.ndarray:
    """Parse the label of each code as a number, with NaN for a word."""
    values = (parse_value(labels.get(code)) for code in codes.tolist())
    numbers = np.array([math.nan if isinstance(value, str) else value for value in values], float)
    return np.where(np.isinf(numbers), np.nan, numbers)
