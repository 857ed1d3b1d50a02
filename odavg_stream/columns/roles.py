"""Assignment of column roles: explicit options first, inference for the other columns."""

import functools
from collections.abc import Iterable
from typing import Any

from odavg_stream.columns.inference import (
    CATEGORY,
    ID,
    IGNORED,
    KEY,
    NUMBER,
    ROW_NUMBER,
    SCORED,
    TIME,
    TIME_OR_DURATION_WORDS,
    classify_name,
    infer_field_role,
    infer_role,
)
from odavg_stream.columns.names import is_serial_number
from odavg_stream.columns.options import ColumnOptions
from odavg_stream.columns.results import PREFIX
from odavg_stream.columns.schema import MAX_FEATURES
from odavg_stream.columns.values import MISSING, classify_cell

# A detector scores 0 for at least this many events, so a live input can emit them immediately
# and still get the column roles that the same rows would get in a file.
SAMPLE_ROWS = 32
_MAX_CACHED_SHAPES = 256  # distinct combinations of field names and types


def _fold_case(name: str) -> str:
    return name.strip().casefold()


class Roles:
    """Assigns each column a role, from the options and the column's first values."""

    def __init__(self, options: ColumnOptions, roles: Iterable[tuple[str, str]] = ()) -> None:
        self.options, self.roles = options, dict(roles)
        self.decimal: str | None = "."
        self.is_frozen = False  # whether columns that appear later are excluded
        self.has_labels = True  # whether status codes and serial numbers are detected
        self._exact_names = set(self.roles)
        self._get_option_role = functools.lru_cache(MAX_FEATURES)(self._resolve_option_role)
        self._get_filter = functools.lru_cache(_MAX_CACHED_SHAPES)(self._build_filter)

    def get_columns(self, role: str) -> list[str]:
        """Return the names of the columns with `role`."""
        return [name for name, column_role in self.roles.items() if column_role == role]

    def choose_roles(
        self, sample: dict[str, list[str]], known: dict[str, str] | None = None
    ) -> dict[str, str]:
        """Return `known` plus the roles of the columns in `sample`, which has no missing cells."""
        roles = {n: role for n, cells in sample.items() if (role := self.choose_role(n, cells))}
        roles = (known or {}) | roles
        if roles.get("id") == ID and "us" in roles:  # vmstat's idle time, beside its user time
            roles["id"] = NUMBER
        if set(SCORED).isdisjoint(roles.values()):
            # If there is no other feature, score the columns that only look like row numbers.
            counters = [n for n in roles if roles[n] == ROW_NUMBER and not classify_name(n)[0]]
            roles |= dict.fromkeys(counters, NUMBER)
        return roles

    def register_names(self, names: Iterable[str]) -> None:
        """Record column names, so that options prefer exact to case-insensitive matches."""
        self._exact_names.update(names)
        self._get_option_role.cache_clear()

    def _is_named_in(self, name: str, option_names: Iterable[str | None]) -> bool:
        return any(
            option_name == name
            or (
                option_name not in self._exact_names and _fold_case(option_name) == _fold_case(name)
            )
            for option_name in option_names
            if option_name is not None
        )

    def find_unknown_names(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Return (option, name) for each name in the options that is not among `names`."""
        options, folded = self.options, set(map(_fold_case, names))
        requested = [("time", options.time)]
        for option in ("key", "features", "ignore", "categorical", "numeric"):
            requested += [(option, name) for name in getattr(options, option)]
        return [(o, n) for o, n in requested if n is not None and _fold_case(n) not in folded]

    def _resolve_option_role(self, name: str) -> str | None:
        """Return the role that the options assign to a column, if any."""
        options = self.options
        is_feature = self._is_named_in(name, options.features)
        if self._is_named_in(name, options.key):
            return KEY
        if self._is_named_in(name, [options.time]) and not is_feature:
            return TIME
        if self._is_named_in(name, options.ignore):
            return IGNORED
        if self._is_named_in(name, options.categorical):
            return CATEGORY
        if self._is_named_in(name, options.numeric):
            return NUMBER
        return IGNORED if not is_feature and (options.features or name.startswith(PREFIX)) else None

    def is_chosen(self, name: str) -> bool:
        """Return whether an option assigns the role of column `name`."""
        return self._get_option_role(name) is not None

    def choose_role(self, name: str, cells: list[str]) -> str | None:
        """Return one column's role, or None if it cannot be inferred without a value."""
        if role := self._get_option_role(name):
            return role
        if not cells:
            return NUMBER if self.is_frozen and self.options.features else None
        if not self.options.features:
            return infer_role(name, cells, self.decimal, self.has_labels)
        if self.has_labels and infer_role(name, cells, self.decimal) == CATEGORY:
            return CATEGORY
        numbers = sum(classify_cell(cell) == "number" for cell in cells)
        return NUMBER if 2 * numbers >= len(cells) else CATEGORY

    def find_conflicts(self) -> list[str]:
        """Return the stored columns whose roles conflict with the options."""

        def is_conflict(name: str, role: str) -> bool:
            requested, active_roles = self._get_option_role(name), (*SCORED, KEY)
            if requested is None:
                return role == KEY or (bool(self.options.features) and role not in active_roles)
            return requested != role and (role in active_roles or requested in active_roles)

        return [name for name, role in self.roles.items() if is_conflict(name, role)]

    def select_features(self, event: dict[str, Any]) -> dict[str, Any]:
        """Return the features of one message, classifying each field by its name and value."""
        excluded, value_dependent = self._get_filter(*event, *map(type, event.values()))
        features = event.copy()
        for name in excluded:
            del features[name]
        for name in value_dependent:
            if infer_field_role(name, event[name]) not in SCORED:
                del features[name]
        return features

    def select_identifiers(self, event: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that `select_features` excludes for a name like `id` or `index`."""
        return {
            name: value
            for name, value in event.items()
            if classify_name(name)[0] in (ID, ROW_NUMBER)
            and not self.is_chosen(name)
            and not self.options.features
        }

    def revise_features(
        self, events: list[dict[str, Any]], identifiers: list[dict[str, Any]]
    ) -> tuple[list[str], list[str]]:
        """Return the fields to exclude and to include, which no single message can show.

        `events` are the features of the first messages. Sequence numbers, increasing Unix times
        and text that never repeats are excluded. `identifiers` are those messages' results of
        `select_identifiers`, and are included if their values contradict their names.
        """
        sample: dict[str, list[str]] = {}
        for event in events + identifiers:
            for name, value in event.items():
                if value is not None and (cell := str(value).strip()).lower() not in MISSING:
                    sample.setdefault(name, []).append(cell)
        roles, identifier_names = self.choose_roles(sample), set().union(*identifiers)
        features = [name for name, role in roles.items() if role in SCORED]
        excluded = [n for n in roles if roles[n] not in SCORED and n not in identifier_names]
        return excluded if features else [], [name for name in features if name in identifier_names]

    def _build_filter(self, *shape: Any) -> tuple[list[str], list[str]]:
        """Return excluded and value-dependent fields. `shape` is their names, then types."""
        excluded, value_dependent = [], []
        for name, value_type in zip(shape, shape[len(shape) // 2 :], strict=False):
            role, words = classify_name(name)
            has_hint = words & TIME_OR_DURATION_WORDS or is_serial_number(name)
            if requested := self._get_option_role(name):
                if requested not in SCORED:
                    excluded.append(name)
            elif self.options.features:
                continue
            elif role or value_type is list:
                excluded.append(name)
            elif value_type is str or (value_type in (int, float) and has_hint):
                value_dependent.append(name)
        return excluded, value_dependent
