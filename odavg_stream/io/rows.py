"""The block of rows that every format's reader yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from odavg_stream.io.events import Events


@dataclass
class Layout:
    """The structure of one file. Field names are keys in stored positions."""

    format: str
    delimiter: str = ","
    names: list[str] = field(default_factory=list)  # unique and not blank
    header: list[str] = field(default_factory=list)  # the unmodified header cells
    titles: int = 0  # the number of lines above the header
    has_header: bool = True
    padded: bool = False  # spaces stand between a delimiter and a quote
    trailing: bool = False  # rows end in a delimiter that the header lacks
    stamped: bool = False  # in aligned columns, a date and a time of day form one cell
    headings: list[str] = field(default_factory=list)  # with a units row, or in aligned columns

    @property
    def is_aligned(self) -> bool:
        """Whether runs of spaces separate the cells."""
        return self.delimiter == " "

    @property
    def is_log(self) -> bool:
        """Whether the format is a text log, whose values are all strings."""
        return self.format in ("access", "logfmt")

    @property
    def is_sparse(self) -> bool:
        """Whether each row has its own set of fields, and a JSON form in `Rows.original`."""
        return self.is_log or self.format == "jsonl"


@dataclass
class Rows(Events):
    """Events with the cells that they were read from."""

    layout: Layout
    cells: dict[str, pa.Array]  # by column, nested values under dotted names
    lines: np.ndarray  # each row's one-based line number in its file
    original: Any = None  # the JSON lines or Parquet batch, before flattening

    # Set by `TableRoles.apply`, with the features, keys and times.
    roles: dict[str, str] = field(default_factory=dict)
    decimal: str | None = "."
    finite_columns: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.size = len(self.lines)

    def get_column(self, name: str) -> pa.Array:
        """Return a column's cells, or nulls if these rows lack it."""
        return self.cells[name] if name in self.cells else pa.nulls(len(self))

    def format_error(self, row: int) -> str:
        """Return the location and error message of an invalid row."""
        return f"{self.describe_location(row)}: {self.errors[row]}"

    def describe_location(self, row: int) -> str:
        """Return a row's line or row number in its file, for a message."""
        return f"{'row' if self.layout.format == 'parquet' else 'line'} {self.lines[row]}"

    def take(self, rows: np.ndarray) -> Rows:
        """Return the cells and errors at the indices `rows`, for output."""
        index = pa.array(rows, pa.int64())
        invalid = np.flatnonzero(np.isin(rows, list(self.errors))).tolist()
        errors = {new: self.errors[rows[new]] for new in invalid}
        return Rows(
            self.layout,
            {name: column.take(index) for name, column in self.cells.items()},
            self.lines[rows],
            None if self.original is None else self.original.take(index),
            errors=errors,
            roles=self.roles,
            decimal=self.decimal,
        )
