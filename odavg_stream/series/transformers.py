"""River transformers on the monitor's kernels: `Baseline` and `WindowStatistics`."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base

from odavg_stream import checks
from odavg_stream.columns.frames import as_frame
from odavg_stream.columns.names import is_code
from odavg_stream.columns.schema import MAX_FEATURES
from odavg_stream.columns.times import read_time
from odavg_stream.columns.values import parse_value
from odavg_stream.core.jit import kernel
from odavg_stream.series.counters import COUNTER, extract_value, start_counter
from odavg_stream.series.forecast import FORECAST, MAX_VALUE, learn_value, predict_value
from odavg_stream.series.timestamps import CLOCK, ZONE, advance_clock, to_local_time
from odavg_stream.series.windows import DESCRIPTORS, describe_window

MAX_WINDOW_SIZE = 100_000
_FEATURE = np.dtype([("counter", COUNTER), ("forecast", FORECAST)], align=True)
_TIME = np.dtype([("clock", CLOCK), ("zone", ZONE)], align=True)


def _read_numbers(x: dict, excluded: Hashable = None) -> dict[Hashable, float]:
    """Return the numeric measurements of an event: no text, code or missing value."""
    numbers = {}
    for name, value in x.items():
        try:
            number = math.nan if is_code(name) or name == excluded else parse_value(value)
        except ValueError:
            continue
        if isinstance(number, str) or number != number:
            continue
        if math.isinf(number):
            raise ValueError(f"feature {name!r} is infinite")
        numbers[name] = number
    return numbers


class _SequenceTransformer(base.Transformer):
    """A transformer whose output for an event depends on the events before it.

    A pipeline transforms its input after learning it, when that would already be part of the past.
    So the output of the last `learn_one` or `learn_many` is kept, and returned for the same input.
    """

    _last: tuple[dict, dict] | None = None
    _last_batch: tuple[str, list[dict]] | None = None

    @abstractmethod
    def _transform_event(self, x: dict, is_learned: bool) -> dict: ...

    def learn_one(self, x: dict) -> None:
        """Learn an event. One with an infinite number raises `ValueError` and changes nothing."""
        self._last, self._last_batch = (dict(x), self._transform_event(x, True)), None

    def transform_one(self, x: dict) -> dict:
        """Return the output for `x` as the next event. Nothing changes."""
        if self._last and x == self._last[0]:
            return dict(self._last[1])
        return self._transform_event(x, False)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a dataframe in turn. If one is refused, none is learned."""
        rows = as_frame(X).rows(named=True)
        for x in rows:
            _read_numbers(x)
        if outputs := [self._transform_event(x, True) for x in rows]:
            self._last, self._last_batch = (rows[-1], outputs[-1]), (repr(rows), outputs)

    def transform_many(self, X: Any) -> Any:
        """Return `transform_one` of each row, or for the rows just learned their outputs then."""
        import narwhals as nw

        frame = as_frame(X)
        rows = frame.rows(named=True)
        if self._last_batch and self._last_batch[0] == repr(rows):  # as text, because of NaN
            outputs = self._last_batch[1]
        else:
            outputs = [self.transform_one(x) for x in rows]
        names = dict.fromkeys(name for x in outputs for name in x)
        backend = frame.implementation
        columns = [nw.new_series(n, [x.get(n) for x in outputs], backend=backend) for n in names]
        return frame.with_columns(*columns)[:, [*names]].to_native() if names else X


@kernel(entry=True)
def _compute_residuals(
    times: np.ndarray, table: np.ndarray, values: np.ndarray, time: float, offset: float
) -> None:
    """Learn each value that is not NaN, and replace it by its residual, or 0 if it has none."""
    clock, zone = times[0].clock, times[0].zone
    advance_clock(clock, to_local_time(zone, time, offset))
    for j in range(len(values)):
        forecast = table[j].forecast
        if values[j] == values[j]:
            value, has_switched = extract_value(table[j].counter, values[j], clock)
            values[j] = math.inf if has_switched and forecast.count else 0.0
            is_valid = value == value and not values[j]
            if is_valid and predict_value(forecast, value, clock, zone, clock.interval):
                values[j] = forecast.value - forecast.one_step
                learn_value(forecast, clock, clock.interval, 0)


class Baseline(_SequenceTransformer):
    """Turns each number into its residual: how far it is from what was expected at that time.

    The expected value follows the feature's level and its cycles, where those help. A counter is
    taken as its rate. Text, codes such as `status` and missing values pass through, and the time is
    taken out. A number with no expected value yet, as in a feature's first seven events, gives 0.
    These are the forecasts of `Monitor`.

    Parameters
    ----------
    time
        The feature that holds the time: a datetime, ISO 8601 text or Unix time. Without one, each
        event counts as a minute.

    Examples
    --------
    >>> from odavg_stream import ODAVG
    >>> rng = np.random.default_rng(0)
    >>> model = Baseline(time="at") | ODAVG()
    >>> for hour in range(24 * 30):
    ...     busy = 9 <= hour % 24 < 17
    ...     model.learn_one({"at": 3600 * hour, "load": rng.normal(80 if busy else 20, 2)})
    >>> midnight = 3600 * 24 * 30
    >>> model.score_one({"at": midnight, "load": 21}) < 2
    True
    >>> model.score_one({"at": midnight, "load": 80}) > 10
    True
    """

    def __init__(self, time: Hashable = None) -> None:
        self.time = time
        self._indices: dict[Hashable, int] = {}
        self._times, self._table = np.zeros(1, _TIME), np.zeros(0, _FEATURE)

    def _transform_event(self, x: dict, is_learned: bool) -> dict:
        numbers = _read_numbers(x, self.time)
        if is_learned:
            self._add_features({n: value for n, value in numbers.items() if n not in self._indices})
        names = [name for name in numbers if name in self._indices]
        indices, values = (
            [self._indices[name] for name in names],
            np.full(len(self._indices), np.nan),
        )
        values[indices] = [numbers[name] for name in names]
        times, table = self._times, self._table
        if not is_learned:
            times, table = times.copy(), table.view(np.uint8).copy().view(_FEATURE)
        time = read_time(None if self.time is None else x.get(self.time))
        _compute_residuals(times, table, values, *time)
        for j in np.flatnonzero(np.isinf(values)):  # a gauge has become a counter, or the reverse
            table["forecast"][j], values[j] = np.zeros((), FORECAST), 0.0
        result = {name: value for name, value in x.items() if name != self.time or name is None}
        residuals = zip(names, values[indices].tolist(), strict=True)
        return result | dict.fromkeys(numbers, 0.0) | dict(residuals)

    def _add_features(self, first_values: dict[Hashable, float]) -> None:
        count = len(self._indices)
        if count + len(first_values) > MAX_FEATURES:
            raise ValueError(f"the event would pass the limit of {MAX_FEATURES:,} features")
        if count + len(first_values) > len(self._table):
            table = np.zeros(count + max(len(first_values), count // 8), _FEATURE)
            table[:count], self._table = self._table[:count], table
        for j, (name, value) in enumerate(first_values.items(), count):
            self._indices[name] = j
            start_counter(
                self._table[j]["counter"], name, value, self._times[0]["clock"]["elapsed"]
            )


@kernel(entry=True)
def _describe_values(values: np.ndarray, descriptors: np.ndarray) -> None:
    describe_window(values, descriptors)


class WindowStatistics(_SequenceTransformer):
    """Turns each number into eight descriptors of the last `size` values of its feature.

    In front of `ODAVG` it finds changes of shape, such as a wave that stops, in which no single
    value is unusual. A feature `cpu` becomes `cpu_mean`, `cpu_std`, `cpu_min`, `cpu_max`,
    `cpu_mean_step`, `cpu_max_step`, `cpu_mean_curvature` and `cpu_trend`. Until a feature has
    `size` values, those so far are described. Text, codes and missing values pass through.

    The events must be a time series. An outlier raises the score of every window that holds it, so
    for independent rows use `ODAVG` alone.

    Parameters
    ----------
    size
        The number of values in a window, the present one included.

    Examples
    --------
    >>> from odavg_stream import ODAVG
    >>> wave = np.sin(np.arange(3000) / 8) + np.random.default_rng(0).normal(0, 0.05, 3000)
    >>> wave[2900:] = 0
    >>> model, scores = WindowStatistics(size=64) | ODAVG(), []
    >>> for value in wave:
    ...     scores.append(model.score_one({"flow": value}))
    ...     model.learn_one({"flow": value})
    >>> max(scores[1000:2900]) < 3 and scores[-1] > 10
    True
    """

    def __init__(self, size: int = 64) -> None:
        self.size = size
        self._size = checks.validate_integer("size", size, 2, MAX_WINDOW_SIZE)
        self._windows: dict[Hashable, np.ndarray] = {}

    def _transform_event(self, x: dict, is_learned: bool) -> dict:
        numbers, descriptors = _read_numbers(x), np.empty(len(DESCRIPTORS))
        if len(self._windows) + len(numbers.keys() - self._windows.keys()) > MAX_FEATURES:
            raise ValueError(f"the event would pass the limit of {MAX_FEATURES:,} features")
        result = {name: value for name, value in x.items() if name not in numbers}
        for name, value in numbers.items():
            past = self._windows.get(name, descriptors[:0])[1 - self._size :]
            window = np.concatenate([past, [min(max(value, -MAX_VALUE), MAX_VALUE)]])
            _describe_values(window, descriptors)
            names = (f"{name}_{descriptor}" for descriptor in DESCRIPTORS)
            result.update(zip(names, descriptors.tolist(), strict=True))
            if is_learned:
                self._windows[name] = window
        return result
