"""Reading events in order from a file, a growing log or a pipe."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from odavg_stream.columns.inference import CATEGORY, NUMBER, SCORED
from odavg_stream.columns.roles import SAMPLE_ROWS
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.options import MAX_COLUMNS, MAX_EMPTY_ROWS, InputError, ReadOptions
from odavg_stream.io.read.follow import LogFollower
from odavg_stream.io.read.formats import SourceParser
from odavg_stream.io.read.order import check_order
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source, Stopped
from odavg_stream.io.rows import Rows

logger = logging.getLogger(__name__)

_MAX_LOGGED_COLUMNS = 1000


def check_option_names(roles: TableRoles, names: list[str], can_grow: bool = False) -> None:
    """Reject options that name none of the columns `names`. Only warn if the set `can_grow`."""
    unknown = roles.find_unknown_names(names)
    feature_count = sum(option == "features" for option, _ in unknown)
    for option, name in unknown:
        is_required = option in ("key", "time") or 0 < feature_count == len(roles.options.features)
        if is_required or not can_grow:
            columns = join_names(names)
            raise InputError(f"--{option} names {quote_text(name)}, but the columns are: {columns}")
    for option, name in unknown:
        logger.warning(f"--{option} names {quote_text(name)}, which the first rows do not have")


def make_no_features_error(roles: TableRoles, names: list[str]) -> InputError:
    """Return the error for a table without features."""
    hint = "set --delimiter" if len(names) == 1 else "declare their type with --numeric"
    summary = "; ".join(roles.describe_columns(names)) or "no column was found"
    return InputError(f"nothing to score ({summary}); choose columns with --features, or {hint}")


class _SingleInput(SourceParser):
    """A pipe or a finished file, with the interface of `LogFollower`."""

    def __init__(self, source: Source, options: ReadOptions, resumable: bool, stored: Any) -> None:
        super().__init__(source, options, resumable)
        self._stored, self.may_be_empty = stored, False

    def open(self) -> None:
        """Return no position: none exists before the first row."""

    def close(self) -> None:
        """Do nothing: iteration closes the source."""

    def __iter__(self) -> Iterator[Rows | None]:
        row_count = None
        for rows in self.iter_rows(self._stored):
            if row_count is None and self.is_resumed:
                row_count, self.may_be_empty = self._stored["rows"], True
                logger.info(f"resuming {self.source.name} after {row_count:,} rows")
            if rows is not None:
                if row_count is None and self._stored:
                    logger.info(f"{self.source.name} is not the input read last; all is new")
                rows.first = row_count or 0
                row_count = rows.first + len(rows)
                rows.position = rows.position and rows.position | {"rows": row_count}
            yield rows


class Reader:
    """Yields `Rows` with their features, and None while a live input is idle.

    `roles` are inferred from the first rows, unless they are final. If `resumable`, rows get a
    `position`; pass one to continue after those rows. `excluded_paths` are this run's own files.
    """

    def __init__(
        self,
        source: Source,
        roles: TableRoles,
        resumable: bool = False,
        position: dict[str, Any] | None = None,
        excluded_paths: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.source, self.roles, self.name = source, roles, source.name
        stored = (position or {}).get("input")
        self._input = (
            LogFollower(source, roles.options, stored, excluded_paths)
            if source.is_file and source.is_growing
            else _SingleInput(source, roles.options, resumable, stored)
        )
        self._logged_columns: set[str] = set()
        self._last_seen: dict[str, int] = {}  # the `_block_count` when each field last occurred
        self._block_count = 0
        self._awaited_names: list[str] = []  # the first rows' columns, if none is a feature yet

    def __iter__(self) -> Iterator[Rows | None]:
        try:
            yield from check_order(self._iter_with_roles(), self.roles, self.source.follow)
        except InputError as error:
            raise InputError(f"{self.source.name}: {error}") from None

    def get_categorical(self) -> list[str]:
        """Return the categorical columns, from the options and from the first rows."""
        return sorted({*self.roles.sampled_categories, *self.roles.options.categorical})

    def open(self) -> dict[str, Any]:
        """Return the position before the first row, to commit in case of an early crash."""
        position = self._input.open()
        return {"input": position} if position else {}

    def close(self) -> None:
        """Close the input's files."""
        self._input.close()

    def _iter_parsed(self) -> Iterator[Rows | None]:
        with suppress(Stopped):
            yield from self._input

    def _iter_with_roles(self) -> Iterator[Rows | None]:
        sample: list[Rows] = []
        layout, row_count = None, 0
        for rows in self._iter_parsed():
            row_count += len(rows or ())
            if self.roles.is_final:
                if rows and rows.layout is not layout:
                    layout = rows.layout
                    self._check_new_file(rows)
                yield rows if rows is None else self._apply_roles(rows)
                if row_count > MAX_EMPTY_ROWS and not (self._has_features() or self.source.follow):
                    raise InputError(f"nothing to score: {row_count:,} rows have no feature")
                continue
            if rows is not None and (rows or sample):
                sample.append(rows)
            if row_count >= SAMPLE_ROWS:
                layout = sample[-1].layout
                yield from self._finalize_roles(sample)
                continue
            if rows is None and not all(block.previewed for block in sample):
                yield from self._iter_previews(sample)
            yield None
        if sample and not self.roles.is_final:
            yield from self._finalize_roles(sample)
        if not (row_count or self._input.may_be_empty or self.source.stop.is_set()):
            raise InputError("there are no rows" if self._input.layout else "it is empty")
        if self._awaited_names and not (self._has_features() or self.source.stop.is_set()):
            raise make_no_features_error(self.roles, self._awaited_names)

    def _has_features(self) -> bool:
        return any(role in SCORED for role in self.roles.roles.values())

    def _iter_previews(self, sample: list[Rows]) -> Iterator[Rows]:
        """Yield copies of the sample's new blocks, with provisional roles."""
        self.roles.infer_roles(sample, is_final=False)
        if sample[0].layout.format == "csv":
            check_option_names(self.roles, list(sample[0].cells))
        for rows in sample:
            if not rows.previewed:
                preview = copy.copy(rows)
                preview.preview = rows.previewed = True
                preview.numbers, preview.categories, preview.finite_columns = {}, {}, set()
                self.roles.apply_roles(preview)
                yield preview

    def _finalize_roles(self, sample: list[Rows]) -> Iterator[Rows]:
        roles, first = self.roles, sample[0]
        roles.infer_roles(sample)
        is_sparse = first.layout.is_sparse
        names = list(roles.roles if is_sparse else first.cells)
        all_names = [*names, *(name for rows in sample for name in rows.cells)]
        check_option_names(roles, list(dict.fromkeys(all_names)), is_sparse)
        if not self._has_features():
            # A column without a value so far, as of a sensor that is offline, may become one.
            is_undecided = not roles.roles or any(name not in roles.roles for name in all_names)
            if not is_undecided or sum(map(len, sample)) < SAMPLE_ROWS:
                raise make_no_features_error(roles, names)
            self._awaited_names = names if roles.roles else []
        self._log_roles(names)
        roles.detect_time_unit(sample)
        yield from map(self._apply_roles, sample)

    def _check_new_file(self, rows: Rows) -> None:
        """Validate the first rows of another file against the existing roles."""
        roles, names = self.roles, list(rows.cells)
        roles.register_names(names)
        if not self._input.is_resumed:
            roles.detect_decimal([rows], is_final=False)
        if rows.layout.is_sparse:
            return
        check_option_names(roles, names)
        features = roles.get_columns(NUMBER) + roles.get_columns(CATEGORY)
        if features and rows.cells.keys().isdisjoint(features):
            message = f"it has none of the columns learned so far ({join_names(features)})"
            raise InputError(f"{message}, but {join_names(names)}")

    def _apply_roles(self, rows: Rows) -> Rows:
        self.roles.apply_roles(rows)
        self.roles.normalize_times(rows)
        if rows.layout.is_sparse:
            self._evict_roles(rows)
        if len(self._logged_columns) < _MAX_LOGGED_COLUMNS:
            self._log_roles([name for name in rows.roles if name not in self._logged_columns])
            if (count := len(self._logged_columns)) >= _MAX_LOGGED_COLUMNS:
                logger.info(f"{count:,} fields reported; further new fields are not logged")
        if rows.position:
            rows.position = {"input": rows.position, "columns": self.roles.to_dict()}
        return rows

    def _evict_roles(self, rows: Rows) -> None:
        """Bound the number of roles by evicting the least recently seen fields."""
        self._block_count += 1
        self._last_seen.update(dict.fromkeys(rows.cells, self._block_count))
        roles = self.roles.roles
        if max(len(roles), len(self._last_seen)) > MAX_COLUMNS:
            recent = sorted(roles, key=lambda name: -self._last_seen.get(name, 0))
            retained = {*recent[: MAX_COLUMNS // 2], *rows.cells}
            self.roles.roles = {name: role for name, role in roles.items() if name in retained}
            self._last_seen = {name: self._last_seen.get(name, 0) for name in self.roles.roles}

    def _log_roles(self, names: list[str]) -> None:
        self._logged_columns.update(name for name in names if name in self.roles.roles)
        for line in self.roles.describe_columns(names):
            logger.info(line)
