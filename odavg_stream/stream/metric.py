"""The distance between events: Manhattan over scaled numbers, plus a cost for categories.

Each scored feature is one row of an `axes` array, whose columns are named here.
"""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.stream import features
from odavg_stream.stream.features import CORE, EXCESS, HIGH, LIVE, LOW, MEAN, SPREAD, TEXT

COLUMN = 0  # the feature's index in an event
SKETCH = 1  # its row of category counters, or -1 for a number
CENTRE = TYPICAL_COUNT = 2  # a number's centre; the count of a typical event's category
SCALE = MISMATCH = 3  # a number's scale; the distance between two categories
SCALE_BELOW = 4  # the scale for values below the centre
TAIL = 5  # the power at which distance grows in a number's tail
LINEAR_FROM = 6  # the deviation, in scales, beyond which distance is linear again
LOWER, UPPER = 7, 8  # the range of the entries' coordinates
ROW = 9  # the axis's row of coordinates, or -1 if all entries are equal on it

_MIN_SIDE_SCALE = 0.5  # minimum relative scale of the short side of a skewed feature
_MAX_EXPONENT = 1.75  # tail exponent without spikes, so that one spike stands out
_SPIKINESS = 6.0  # an excess of half the core's variance halves the exponent
_LINEAR_PEAK_RATIO = 10.0  # a tail becomes linear at this multiple of its typical peak
_MAX_COORDINATE = 1e30  # scales; sums of coordinates must stay finite in float32
_CONSTANT_DISTANCE = 10.0  # minimum distance of any other value from a constant feature
_CONSTANT_EXPONENT = 0.2  # exponent of that change, whose unit is unknown
_MISMATCH = 4.0  # distance between categories; less in a field with many
_IDENTIFIER = 0.01  # a field whose values match less often than this is ignored
_SURPRISE = 1.5  # distance per factor of e by which a category is rarer than typical


@kernel(_nrt=False)
def _fill_axes(
    state: np.ndarray, summary: np.ndarray, sketch: np.ndarray, order: np.ndarray, axes: np.ndarray
) -> int:
    n = 0
    for column in order:
        if not state[column, LIVE]:
            continue
        axis, statistics = axes[n], summary[column]
        axis[COLUMN], axis[SKETCH] = column, -1
        n += 1
        if state[column, TEXT]:
            row, count, pairs = 0, 0.0, 0.0
            for earlier in range(column):
                row += state[earlier, TEXT] > 0
            for counter in sketch[row]:
                count += counter / 2
                pairs += np.float64(counter) * counter / 2
            agreement = pairs / (count * count) if count else 0.0
            axis[SKETCH], axis[TYPICAL_COUNT] = row, agreement * count
            axis[MISMATCH] = _MISMATCH * math.sqrt(agreement) * (agreement > _IDENTIFIER)
            continue
        axis[CENTRE] = statistics[MEAN]
        if statistics[SPREAD] > 0.0:
            axis[TAIL] = _MAX_EXPONENT / math.sqrt(1.0 + _SPIKINESS * statistics[EXCESS])
            up, down = statistics[HIGH] - statistics[MEAN], statistics[MEAN] - statistics[LOW]
            peak = max(max(up, down) / statistics[SPREAD], CORE)
            axis[LINEAR_FROM] = min(_LINEAR_PEAK_RATIO * peak, _MAX_COORDINATE)
            for side, extent, opposite in (SCALE, up, down), (SCALE_BELOW, down, up):
                shorter = math.sqrt(max(extent, 0.0) / opposite) if 0.0 < opposite > extent else 1.0
                axis[side] = statistics[SPREAD] * max(shorter, _MIN_SIDE_SCALE)
    return n


def make_axes(
    stats: features.FeatureStatistics, summary: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return the axes of the live features, in the given order of columns."""
    axes = np.zeros((len(order), ROW + 1))
    return axes[: _fill_axes(stats.state, summary, stats.sketch, order, axes)]


@kernel(inline="always")
def _raise_power(base: float, exponent: float) -> Any:
    return np.float32(base) ** np.float32(exponent)  # half the time of float64


@kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def to_coordinate(value: float, axis: np.ndarray, sketch: np.ndarray) -> tuple[float, float]:
    """Return a value's coordinate and its surprise, which adds to every distance."""
    if axis[SKETCH] >= 0:
        row, (one, other) = int(axis[SKETCH]), features.get_counters(value)
        rarity = axis[TYPICAL_COUNT] / (min(sketch[row, one], sketch[row, other]) + 1.0)
        surprise = _SURPRISE * (math.log(rarity) - 1.0) if rarity > math.e else 0.0
        # Codes are at least one mismatch apart, on values that float32 represents exactly.
        return (int(value) & 0xFFFFFF) * _MISMATCH, surprise
    offset = features.compute_deviation(value, axis[CENTRE])
    if axis[SCALE] > 0.0:
        z = offset / axis[SCALE + (offset < 0.0)]
        if abs(z) <= CORE:
            return z, 0.0
        capped = min(abs(z), axis[LINEAR_FROM])
        size = CORE * _raise_power(capped / CORE, axis[TAIL]) * (abs(z) / capped)
    elif offset:
        change = abs(offset) / (abs(axis[CENTRE]) or 1.0)
        size = _CONSTANT_DISTANCE * (1.0 + change) ** _CONSTANT_EXPONENT
    else:
        return 0.0, 0.0
    return math.copysign(min(size, _MAX_COORDINATE), offset), 0.0
