"""Validation that rows are one series in time order, as an online model requires."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import as_text
from odavg_stream.columns.inference import TIME
from odavg_stream.columns.schema import MAX_LABEL
from odavg_stream.columns.values import classify_cell
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.options import InputError
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.rows import Layout, Rows

logger = logging.getLogger(__name__)

_HEAD_ROWS = 4096  # three cycles of over 1,000 series
_MIN_ROWS = 8  # fewer times can decrease or repeat by chance
_MIN_CYCLES = 4  # timestamps at which every series has a row
_MIN_INTERLEAVED_ROWS = 24  # in fewer rows, a log's categories can alternate by chance
_MIN_SHARE = 0.8  # a month boundary or a missing sample occasionally breaks any pattern
_MAX_CANDIDATES = 24  # columns that are tried as a key
_MAX_KEY_COLUMNS = 3
_DIGITS = re.compile(r"\d{1,20}")
_SORTABLE = re.compile(r"\d{4}")  # a year first, or Unix time


def _truncate_cells(column: pa.Array) -> pa.Array:
    """Return the start of each cell as text, to bound the memory of the sampled rows."""
    return pc.utf8_slice_codeunits(as_text(column), 0, MAX_LABEL)


def _get_sort_key(time: str) -> tuple[float, ...]:
    """Return a key that orders most neighbouring times, whatever their format."""
    try:
        return (float(time),)
    except ValueError:
        return tuple(map(int, _DIGITS.findall(time)))


def _count_decreases(times: Sequence[str]) -> tuple[int, int]:
    """Return how many steps go back, and how many go either way."""
    steps = [b < a for a, b in itertools.pairwise(map(_get_sort_key, times)) if a != b]
    return sum(steps), len(steps)


def check_order(blocks: Iterable[Rows | None], roles: TableRoles, follow: bool) -> Iterator:
    """Yield `blocks`. Raise `InputError` if they are newest first, or mix several series.

    With `follow`, a problem that is detected after the first block is only a warning.
    """
    checker = None
    for rows in blocks:
        if rows and not rows.preview:
            checker = checker or _OrderChecker(roles, follow, rows.layout)
            checker.check_rows(rows)
        yield rows


class _OrderChecker:
    def __init__(self, roles: TableRoles, follow: bool, layout: Layout) -> None:
        self._time_option = _format_option(roles.time_columns or roles.get_columns(TIME))
        # An access log is one series of requests, even if a few clients poll in a fixed order.
        names = [] if layout.format == "access" else roles.list_key_candidates()
        self._follow = follow
        self._key, self._keys = roles.key, list[str | None]()
        self._times: list[str] = []
        self._head: dict[str, list[str | None]] = {name: [] for name in names[:_MAX_CANDIDATES]}
        self._constant: dict[str, str | None] = {}  # the columns with a single value so far
        self._checked_count = self._row_count = 0
        self._has_warned = False

    def check_rows(self, rows: Rows) -> None:
        if rows.times is None or (self._checked_count == _HEAD_ROWS and not self._constant):
            return
        timed = rows.get_valid_indices()
        timed = timed[rows.times.is_valid().to_numpy(zero_copy_only=False)[timed]]
        if not len(timed):
            return
        sampled = timed[: _HEAD_ROWS - len(self._times)]
        self._times += _truncate_cells(rows.times.take(sampled)).to_pylist()
        keys = pa.nulls(len(rows)) if rows.keys is None else rows.keys
        self._keys += _truncate_cells(keys.take(sampled)).to_pylist()
        for name, head in self._head.items():
            head += _truncate_cells(rows.get_column(name).take(sampled)).to_pylist()
        if not (self._row_count or self._key):
            self._constant = {name: head[0] for name, head in self._head.items() if head[0]}
        if len(sampled) and len(self._times) >= min(self._checked_count * 5 // 4, _HEAD_ROWS):
            self._checked_count = len(self._times)
            self._check_direction()
            self._check_interleaving()
        for name, value in list(self._constant.items()):
            column = _truncate_cells(rows.get_column(name).take(timed))
            if (index := pc.index(pc.not_equal(column, value), True).as_py()) >= 0:
                del self._constant[name]
                time = as_text(rows.times.take(timed[index : index + 1]))[0].as_py()
                if self._is_restart(self._times[: self._row_count + index], time):
                    evidence = f"the times start over at {rows.describe_location(timed[index])}"
                    error = _make_series_error([name], evidence)
                    if not (self._follow and self._row_count):
                        raise error
                    self._warn_once(str(error))
        self._row_count += len(timed)

    def _check_direction(self) -> None:
        decreases, steps = _count_decreases(self._times)
        if steps >= _MIN_ROWS and decreases >= _MIN_SHARE * steps + 1:
            raise InputError(
                f"the newest row comes first ({quote_text(self._times[0])} is above "
                f"{quote_text(self._times[-1])}), but a model must learn in time order; sort the "
                f"rows oldest first, or give --ignore {self._time_option} to take them as they are"
            )

    def _is_restart(self, before: list[str], time: str) -> bool:
        decreases, steps = _count_decreases(before)
        if steps < _MIN_ROWS or decreases > (1 - _MIN_SHARE) * steps:
            return False
        early = before[: len(before) // 2]
        is_earlier = _get_sort_key(time) < _get_sort_key(early[-1])
        return is_earlier if _SORTABLE.match(time) else time in early

    def _check_interleaving(self) -> None:
        """Detect interleaved series."""
        # If there is a key, the rows of its first value show whether it is sufficient.
        first_key_rows = [row for row, key in enumerate(self._keys) if key == self._keys[0]]
        head = {name: [cells[row] for row in first_key_rows] for name, cells in self._head.items()}
        by_time = defaultdict(list)
        for index, row in enumerate(first_key_rows):
            by_time[self._times[row]].append(index)
        groups = list(by_time.values())
        if _MIN_CYCLES <= len(groups) <= len(first_key_rows) / (1 + _MIN_SHARE):
            max_size = max(map(len, groups))
            candidates = [n for n in head if 1 < _MIN_SHARE * len(set(head[n])) <= max_size]
            for size in range(1, _MAX_KEY_COLUMNS + 1):
                for names in itertools.combinations(candidates[: _MAX_CANDIDATES // size], size):
                    if _is_interleaved(list(zip(*(head[n] for n in names), strict=True)), groups):
                        error = _make_series_error(names, "each has a row at each time", self._key)
                        # Only warn if there is a key: its state can hold months of events.
                        if not self._key:
                            raise error
                        self._warn_once(str(error))
                        return
        if self._key:
            return
        for name, values in head.items():
            # With distinct times this can be one series, such as a load balancer's log.
            period = len(set(values))
            is_short = 1 < period <= len(values) / _MIN_ROWS
            is_cyclic = is_short and values[period:] == values[:-period]
            if is_cyclic and classify_cell(values[0] or "") == "text":
                self._warn_once(
                    f"the values of {quote_text(name)} alternate; if each is a separate series, "
                    f"give --key {join_names([name])}"
                )

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            logger.warning(text)
        self._has_warned = True


def _is_interleaved(values: Sequence[object], groups: list[list[int]]) -> bool:
    """Return whether most `groups` contain most of the distinct `values`, once each."""
    min_size = max(_MIN_SHARE * len(set(values)), 2)
    complete_count = sum(len({values[i] for i in g}) == len(g) >= min_size for g in groups)
    # With few groups a match can be chance, so all but the last must then be complete.
    tolerance = 1 + (1 - _MIN_SHARE) * max(len(groups) - 4 * _MIN_CYCLES, 0)
    min_count = max(len(groups) - tolerance, _MIN_CYCLES)
    return complete_count >= min_count and len(values) >= _MIN_INTERLEAVED_ROWS


def _make_series_error(names: Sequence[str], evidence: str, key: Sequence[str] = ()) -> InputError:
    quoted = " and ".join(map(quote_text, names))
    subject = f"column {quoted} identifies" if len(names) == 1 else f"columns {quoted} identify"
    return InputError(
        f"{subject} several series ({evidence}); give --key {_format_option([*key, *names])} "
        f"to score each separately, or --categorical {_format_option(names)} to score them as one"
    )


def _format_option(names: Sequence[str]) -> str:
    return ",".join(join_names([name]) for name in names)
