"""Column roles of a table, and extraction of the features, keys and times of its rows."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.calendar import TimeNormalizer
from odavg_stream.columns.cells import (
    as_numbers,
    as_text,
    get_key_labels,
    is_text,
    join_keys,
    mask_missing,
    trim_cells,
)
from odavg_stream.columns.inference import (
    CATEGORY,
    ID,
    IGNORED,
    KEY,
    LIST,
    NUMBER,
    ROW_NUMBER,
    SCORED,
    TIME,
    classify_name,
    has_unparsed_numbers,
    infer_role,
)
from odavg_stream.columns.names import find_metric_column
from odavg_stream.columns.roles import SAMPLE_ROWS, Roles
from odavg_stream.columns.values import (
    ANY_DECIMAL_MARK,
    MISSING,
    classify_cell,
    detect_decimal_mark,
)
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.formats import access_log
from odavg_stream.io.read.summary_rows import find_summary_rows
from odavg_stream.io.read.time_columns import find_time_columns, join_time_columns
from odavg_stream.io.rows import Layout, Rows

_IDENTIFYING_ROLES = TIME, ID, ROW_NUMBER


def _sample_values(
    sample: list[Rows], size: int, names: set[str] | None = None
) -> dict[str, list[str]]:
    """Return the non-missing values in the first `size` rows, of columns `names` or of all."""
    columns: dict[str, list[str]] = {}
    for rows in sample:
        valid_rows = [row for row in range(min(size, len(rows))) if row not in rows.errors]
        for name, column in rows.cells.items():
            if names is not None and name not in names:
                continue
            texts = as_text(column[: max(size, 0)]).to_pylist()
            cells = ((texts[row] or "").strip() for row in valid_rows)
            columns.setdefault(name, []).extend(c for c in cells if c.lower() not in MISSING)
        size -= len(rows)
    return columns


def _is_one_word(cells: list[str]) -> bool:
    return len(set(cells)) == 1 and classify_cell(cells[0]) == "text"


class TableRoles(Roles):
    """Column roles and the decimal mark, inferred from a table's first rows.

    A column that is empty in those rows gets its role from its first value, so the roles never
    depend on block boundaries. `stored` is the result of an earlier `to_dict`.
    """

    options: ReadOptions

    def __init__(self, options: ReadOptions, stored: dict[str, Any] | None = None) -> None:
        stored = stored or {}
        super().__init__(options, stored.get("roles", ()))
        self.decimal = options.decimal or stored.get("decimal")
        self.id_column: str | None = stored.get("stamp")  # see `find_summary_rows`
        self.first_column: str = stored.get("first_column", "")
        self.time_columns: list[str] = stored.get("clock", [])
        self.key: list[str] = stored.get("key") or self.get_columns(KEY)
        self.metric: list[str] = stored.get("metric", [])  # long format: name and value columns
        self._normalizer = TimeNormalizer(options.time_format, stored.get("calendar"))
        self.is_final = bool(stored)
        self.sampled_categories: list[str] = []

    def to_dict(self) -> dict[str, Any]:
        """Return the state to pass to the constructor as `stored`."""
        state = {"roles": dict(self.roles), "key": self.key, "metric": self.metric}
        times = {"clock": self.time_columns, "calendar": self._normalizer.to_dict()}
        summary_columns = {"stamp": self.id_column, "first_column": self.first_column}
        return state | {"decimal": self.decimal} | summary_columns | times

    def infer_roles(
        self, sample: list[Rows], size: int = SAMPLE_ROWS, is_final: bool = True
    ) -> None:
        """Infer the roles from the first `size` rows."""
        if is_final and all(len(rows.errors) == len(rows) for rows in sample):
            raise InputError(f"no row can be read; {sample[0].format_error(0)}")
        layout = sample[0].layout
        columns = _sample_values(sample, size)
        self.register_names(columns)
        self.decimal = self.options.decimal
        self.detect_decimal(sample, size, is_final)
        known = self._get_layout_roles(layout, columns)
        others = {
            n: c for n, c in columns.items() if n not in known and (c or not layout.is_sparse)
        }
        self.roles = self.choose_roles(others, known)
        keys, numbers = self.get_columns(KEY), self.get_columns(NUMBER)
        ordered = (n for k in self.options.key for n in keys if self._is_named_in(n, [k]))
        self.key = list(dict.fromkeys(ordered))
        metric_column = find_metric_column(self.key, numbers[0]) if len(numbers) == 1 else None
        self.metric = [metric_column, *numbers] if metric_column else []
        unfiltered = {n: self._get_unfiltered_role(n, cells) for n, cells in columns.items()}
        id_columns = (n for n, c in columns.items() if c and unfiltered[n] in _IDENTIFYING_ROLES)
        self.id_column, self.first_column = next(id_columns, None), next(iter(columns), "")
        requested = next((n for n in columns if self._is_named_in(n, [self.options.time])), None)
        times = {n: c for n, c in columns.items() if unfiltered[n] == TIME or n == requested}
        self.time_columns = find_time_columns(times, requested)
        # A single word can be a placeholder for later numbers, which the model detects itself.
        categories = self.get_columns(CATEGORY)
        self.sampled_categories = [name for name in categories if not _is_one_word(columns[name])]
        self.is_final = is_final
        if is_final and not self.get_columns(NUMBER):
            self._reject_unparsed_numbers(columns)

    def _get_layout_roles(self, layout: Layout, columns: dict[str, list[str]]) -> dict[str, str]:
        """Return the roles that the format implies, for the columns that no option names."""
        id_fields = access_log.ID_FIELDS if layout.format == "access" else ()
        roles = {name: ID for name in id_fields if name in columns}
        if layout.header[:1] == [""]:  # R's row names, or a pandas index
            name, cells = next(iter(columns.items()))
            is_time = cells and infer_role("index", cells, self.decimal) == TIME
            roles[name] = TIME if is_time else ROW_NUMBER
        is_free = not self.options.features
        return {name: role for name, role in roles.items() if is_free and not self.is_chosen(name)}

    def _reject_unparsed_numbers(self, columns: dict[str, list[str]]) -> None:
        """Raise `InputError` if a table's only numbers are embedded in text cells."""
        for name, cells in columns.items():
            is_set = self._get_option_role(name) or classify_name(name)[0] or self.options.features
            is_text = not is_set and self.roles.get(name) in (CATEGORY, ID, LIST)
            if is_text and classify_cell(cells[0]) == "text" and has_unparsed_numbers(cells):
                raise InputError(
                    f"no number would be scored, though the column {quote_text(name)} has cells "
                    f"like {quote_text(cells[0])}; set --delimiter if those are several values, "
                    "remove the text around the numbers, or name the column in --ignore or "
                    "--categorical"
                )

    def _get_unfiltered_role(self, name: str, cells: list[str]) -> str | None:
        """Return the role that a column would have without the `features` option."""
        role = self.roles.get(name)
        if role == IGNORED and cells and not self._is_named_in(name, self.options.ignore):
            role = infer_role(name, cells, self.decimal)
        return role

    def detect_decimal(
        self, sample: list[Rows], size: int = SAMPLE_ROWS, is_final: bool = True
    ) -> None:
        """Set `decimal` from the first rows of an input, if they determine it."""
        layout = sample[0].layout
        # A typed number has no decimal mark.
        text_columns = [name for name, column in sample[0].cells.items() if is_text(column.type)]
        if self.options.decimal or layout.is_sparse or not text_columns:
            self.decimal = self.options.decimal or "."
            return
        marks: dict[str | None, list[str]] = {".": [], ",": [], "?": [], None: []}
        for name, cells in _sample_values(sample, size, set(text_columns)).items():
            for cell in cells if self._get_option_role(name) in (None, NUMBER) else ():
                marks[detect_decimal_mark(cell)].append(cell)
        if marks[","] or marks["."]:
            self.decimal = "," if len(marks[","]) > len(marks["."]) else "."
        elif layout.delimiter == ";":
            # Spreadsheets write semicolons where the comma is the decimal mark.
            self.decimal = self.decimal or ("," if marks["?"] else ANY_DECIMAL_MARK)
        elif marks["?"] and is_final and not self.decimal:
            raise InputError(
                f"{quote_text(marks['?'][0])} may have a decimal comma or a thousands separator; "
                "give --decimal , or --decimal ."
            )

    def apply_roles(self, rows: Rows) -> None:
        """Set the features, keys, times and cell errors of `rows`."""
        new_columns = [] if self.is_frozen else [n for n in rows.cells if n not in self.roles]
        valid_rows = rows.get_valid_indices() if new_columns else np.empty(0, int)
        starts, decided = {}, {}
        for name in new_columns:
            values = mask_missing(rows.cells[name].take(valid_rows))
            if values.null_count < len(values):
                first = int(values.is_valid().to_numpy(zero_copy_only=False).argmax())
                starts[name] = valid_rows[first]
                decided[name] = self.choose_role(name, [values[first].as_py()]) or IGNORED
        if decided:
            self.roles = self.roles | decided  # copy: earlier blocks reference the old dict
        rows.roles, rows.decimal = self.roles, self.decimal
        cell_errors: dict[int, tuple[str, str]] = {}
        for name, column in rows.cells.items():
            role = self.roles.get(name)
            if role == NUMBER:
                rows.numbers[name], errors, is_plain = as_numbers(column, self.decimal)
                if is_plain:
                    rows.finite_columns.add(name)
                cells = as_text(column.take(list(errors))).to_pylist() if errors else []
                for (row, error), cell in zip(errors.items(), cells, strict=True):
                    cause = f"{quote_text(cell.strip())} in column {quote_text(name)} {error}"
                    cell_errors[row] = min(cell_errors.get(row, (name, cause)), (name, cause))
            elif role == CATEGORY:
                start = int(starts.get(name, 0))
                parts = [pa.nulls(start, pa.string()), trim_cells(column[start:])]
                rows.categories[name] = pa.concat_arrays(parts)
        if self.key:
            keys = {n: trim_cells(rows.get_column(n)) for n in self.key}
            rows.keys = join_keys(list(keys.values()))
            rows.get_labels = partial(get_key_labels, self.key)
            if self.metric and self.metric[1] in rows.numbers:
                rows.rename = self._map_metric_names(rows.keys, keys[self.metric[0]])
        requested = [name for name in rows.cells if self._is_named_in(name, [self.options.time])]
        is_stored = self.time_columns and set(requested) <= set(self.time_columns)
        names = self.time_columns if is_stored else (requested or self.get_columns(TIME))[:1]
        rows.times = join_time_columns(rows.cells, names)
        causes = {row: error for row, (_, error) in cell_errors.items()}
        summaries = find_summary_rows(rows, self.id_column, self.first_column)
        rows.errors = causes | summaries | rows.errors

    def detect_time_unit(self, sample: list[Rows]) -> None:
        """Infer the unit of a numeric time column from the first rows."""
        if len(self.time_columns) == 1:
            (name,) = self.time_columns
            cells = _sample_values(sample, SAMPLE_ROWS)[name]
            self._normalizer.detect_unit(name, cells, self.decimal)

    def normalize_times(self, rows: Rows) -> None:
        """Set `rows.normalized_times`. Call it for each block in order, after `apply_roles`."""
        if rows.times is not None:
            name = next(iter(self.time_columns or self.get_columns(TIME)), "")
            rows.normalized_times = self._normalizer.normalize_times(name, rows.times, self.decimal)

    def _map_metric_names(self, keys: pa.Array, metrics: pa.Array) -> dict[str, dict[str, str]]:
        """Map each key's value column to its metric's name, unless a feature has that name."""
        distinct = keys.unique()
        names = metrics.take(pc.index_in(distinct, keys)).to_pylist()
        return {
            key: {self.metric[1]: name}
            for key, name in zip(distinct.to_pylist(), names, strict=True)
            if name and self.roles.get(name) not in SCORED
        }

    def list_key_candidates(self) -> list[str]:
        """Return the columns that could identify a series, most likely first."""
        options = self.options
        candidates = [n for role in (CATEGORY, ID, IGNORED, NUMBER) for n in self.get_columns(role)]
        explicit = [*options.ignore, *options.categorical, *options.numeric, *options.features]
        return [name for name in candidates if not self._is_named_in(name, explicit)]

    def describe_columns(self, names: Iterable[str] | None = None) -> list[str]:
        """Return lines for the user that list the roles of `names`, by default all columns."""
        selected = list(self.roles if names is None else names)
        lines = []
        for role, words in ((NUMBER, "as numbers"), (CATEGORY, "as categories")):
            if columns := [name for name in selected if self.roles.get(name) == role]:
                comma = " (decimal comma)" if role == NUMBER and self.decimal == "," else ""
                lines.append(f"scoring {words}{comma}: {join_names(columns)}")
        excluded = [name for name in selected if self.roles.get(name) not in SCORED]
        others = [f"{name} ({self.roles.get(name, 'empty so far')})" for name in excluded]
        return [*lines, f"passing through: {join_names(others)}"] if others else lines
