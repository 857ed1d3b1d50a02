"""The block of events that every source yields, and the interfaces of sources."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Protocol

import numpy as np
import pyarrow as pa


@dataclass(kw_only=True)
class Events:
    """Consecutive events, including invalid ones. Every column has one value for each event."""

    size: int = 0
    first: int = 0  # the zero-based index of the first event in its source
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where missing
    categories: dict[str, pa.Array] = field(default_factory=dict)
    keys: pa.Array | None = None  # text
    times: pa.Array | None = None  # as in the input
    normalized_times: pa.Array | None = None  # unambiguous `times`, if conversion was needed
    # For long-format tables: maps each key to {value column: metric name}.
    rename: dict[str, dict[str, str]] = field(default_factory=dict)
    get_labels: Callable[[str], dict[str, str] | None] | None = None  # of any key of the source
    watermark: float | None = None  # no later event precedes this Unix time
    errors: dict[int, str] = field(default_factory=dict)  # the error message of each invalid event
    position: dict[str, Any] | None = None  # the checkpoint after these events, if resumable

    # A live input yields its first rows twice: immediately, and once the roles are known.
    preview: bool = False
    previewed: bool = False

    def __len__(self) -> int:
        return self.size

    @property
    def parsable_times(self) -> pa.Array | None:
        """The times in a form that `read_time` parses."""
        return self.times if self.normalized_times is None else self.normalized_times

    def format_error(self, row: int) -> str:
        """Return the location and error message of an invalid event."""
        return f"row {self.first + row}: {self.errors[row]}"

    def get_valid_indices(self) -> np.ndarray:
        """Return the indices of the valid events."""
        return np.delete(np.arange(len(self)), list(self.errors))

    def to_matrix(self, names: list[str], out: np.ndarray | None = None) -> np.ndarray:
        """Return the numeric features `names` as a 2-D array, with NaN for missing values."""
        values = np.empty((len(self), len(names))) if out is None else out
        for j, name in enumerate(names):
            values[:, j] = self.numbers.get(name, np.nan)
        return values


class EventSource(Protocol):
    """A source of events. A job iterates over it on a separate thread."""

    name: str

    def __iter__(self) -> Iterator[Events | None]:
        """Yield events in order, and None several times a second while the source is idle."""

    def get_categorical(self) -> list[str]:
        """Return the categorical features. Called after the first events have been yielded."""


class Feed(Protocol):
    """A server that is polled for events, and that reports its own watermark."""

    forget_after: float  # seconds after which an absent key is dropped; set by `open`

    def open(
        self, saved: dict[str, Any], forget_after: float | None, stop: Event
    ) -> dict[str, Any]:
        """Return the start position. Later data gaps are logged to `data_gap_logger`."""

    def get_history(self, saved: dict[str, Any]) -> EventSource | None:
        """Return the events after position `saved` that are learned without alerting."""

    def get_events(self, saved: dict[str, Any]) -> EventSource:
        """Return the events after position `saved` that are scored."""
