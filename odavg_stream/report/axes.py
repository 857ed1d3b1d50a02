"""The axes of the charts: their limits and their ticks."""

import math
from collections.abc import Callable
from time import gmtime, strftime
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.report.formatting import format_number
from odavg_stream.series.constants import DAY, HOUR, MINUTE

MAX_PLOT_VALUE = 1e150  # beyond it, differences and products could overflow
MIN_SCORE = 0.8  # about 1 is normal, so nothing of interest lies lower
_ROUND_SCORES = 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 1e4, 1e6, 1e9, 1e12, 1e20, 1e30, 1e60, 1e100
_TIME_STEPS = [n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)]
_TIME_STEPS += [n * HOUR for n in (1, 2, 3, 6, 12)] + [n * DAY for n in (1, 2, 4, 7, 14)]
_MAX_TIME_STEPS = 8.5  # along an axis


class Axis(NamedTuple):
    """Each tick is a value and its label. `transform` makes the axis non-linear."""

    low: float
    high: float
    ticks: list[tuple[float, str]]
    transform: Callable[[Any], Any] = np.asarray

    def locate_values(self, values: Any) -> Any:
        """Return the positions of `values`: 0 at `low` and 1 at `high`."""
        low, high = self.transform(self.low), self.transform(self.high)
        return (self.transform(np.clip(values, -MAX_PLOT_VALUE, MAX_PLOT_VALUE)) - low) / (
            high - low
        )


def create_number_axis(low: float, high: float, min_step: float = 0, prefix: str = "") -> Axis:
    """Return an axis that includes `low` and `high`, with a margin and up to six round ticks.

    >>> [label for _, label in create_number_axis(0, 4e9).ticks]
    ['0', '1G', '2G', '3G', '4G']
    """
    is_constant = high - low <= max(1e-12 * abs(high), 1 / MAX_PLOT_VALUE)
    margin = max(0.01 * abs(high), 0.5) if is_constant else 0.04 * (high - low)
    low, high = float(low - margin), float(high + margin)
    min_step = max(min_step, (high - low) / 6)
    exponent = math.floor(math.log10(min_step))
    step = next(n * 10.0**exponent for n in (1, 2, 5, 10) if n * 10.0**exponent >= min_step)
    power = (exponent + 1) // 3 if 3 <= exponent < 14 else 0
    values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    labels = [f"{v / 1000**power:,.13g}{' kMGT'[power * bool(v)]}".strip() for v in values]
    return Axis(low, high, [(v, prefix + label) for v, label in zip(values, labels, strict=True)])


def create_time_axis(start: float, end: float, offset: float = 0) -> Axis:
    """Return an axis of Unix times, labelled in the zone that is `offset` seconds ahead of UTC.

    >>> [label for _, label in create_time_axis(18 * HOUR, 30 * HOUR).ticks]
    ['Jan 01 18:00', '20:00', '22:00', 'Jan 02', '02:00', '04:00', '06:00']
    """
    first, last, min_step = start + offset, end + offset, (end - start) / _MAX_TIME_STEPS
    if step := next((step for step in _TIME_STEPS if step > min_step), None):
        times = np.arange(math.ceil(first / step), last // step + 1) * step
    else:
        months = np.array([first, last], "int64").astype("M8[s]").astype("M8[M]").astype(int)
        month_step = math.ceil(min_step / (30 * DAY))
        times = np.arange(months[0] + 1, months[1] + 1, month_step).astype("M8[M]").astype("M8[s]")
    ticks: list[tuple[float, str]] = []
    for time in times.astype("int64").tolist():
        clock = "%H:%M" if (step or DAY) >= MINUTE else "%H:%M:%S"
        pattern = "%b %d" if not time % DAY else clock if ticks else f"%b %d {clock}"
        ticks.append((time - offset, strftime(pattern if step else "%b %Y", gmtime(time))))
    return Axis(start, end, ticks)


def _compress_scores(scores: Any) -> Any:
    """Map scores by arcsinh of their logarithm, so that 1e30 does not flatten the rest."""
    return np.arcsinh(np.log10(np.maximum(scores, MIN_SCORE / 10) / MIN_SCORE))


def create_score_axis(highest: float) -> Axis:
    """Return a compressed axis that includes the score `highest`."""
    top = 1.04 * _compress_scores(min(max(highest, 2.0), MAX_PLOT_VALUE))
    ticks = [(1.0, "1")]
    for score in map(float, _ROUND_SCORES):
        if _compress_scores(ticks[-1][0]) + top / 8 <= _compress_scores(score) <= top:
            ticks.append((score, format_number(score) if score < 1e6 else f"{score:g}"))
    return Axis(MIN_SCORE, MIN_SCORE * 10 ** np.sinh(top), ticks, _compress_scores)
