"""Which values of a holiday are only lower than usual, and which may be an outage."""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.scoring.statistics import LOCAL_LEVEL, LOW, NOISE
from odavg_stream.series.constants import CLIP_SCALES, HOUR, REMNANT_SHARE, SHORT_TERM_RATES
from odavg_stream.series.forecast_state import get_min_scale
from odavg_stream.series.timestamps import Record

_MAX_FALL = 1 / 3  # of the holiday's own level, from one value to the next

HOLIDAY = np.dtype(
    [
        ("is_suppressed", np.bool_),  # whether the holiday explains the present value
        ("has_begun", np.bool_),
        ("start", np.float64),  # on the clock's `elapsed`
        ("level", np.float64),  # an average of the suppressed values
        ("expected", np.float64),  # the baseline at the last of those
    ],
    align=True,
)


@kernel(inner=True)
def is_explained(series: Record, elapsed: float) -> bool:
    """Return whether a holiday explains the value that the series' forecast holds.

    That is any value up to the usual one, unless it is near zero or has fallen abruptly after the
    first hour.
    """
    holiday, forecast = series.holiday, series.forecast
    value, expected = forecast.origin + forecast.value, forecast.origin + forecast.baseline
    margin = CLIP_SCALES * max(forecast.baseline_scale, get_min_scale(forecast))
    if not holiday.has_begun:
        holiday.has_begun, holiday.start = True, elapsed
        holiday.level = holiday.expected = expected
    typical_low = forecast.origin + series.filters.centre - series.statistics.median[LOW]
    minimum = REMNANT_SHARE * max(min(expected, typical_low), 0.0)
    if elapsed - holiday.start >= HOUR and min(holiday.expected, expected) > 0.0:
        level = min(holiday.level * min(expected / holiday.expected, 1.0), expected)
        minimum = max(minimum, level * (1.0 - _MAX_FALL - margin / expected))
    if not min(minimum, expected - margin) <= value <= expected + margin:
        return False
    holiday.level += SHORT_TERM_RATES[1] * (value - holiday.level)
    holiday.level = value if elapsed - holiday.start < HOUR else holiday.level
    holiday.expected = expected
    # These are not computed now, and would sustain a deviation.
    series.statistics.value[NOISE] = series.statistics.value[LOCAL_LEVEL] = 0.0
    return True
