"""Axes and paths."""

from itertools import pairwise

import numpy as np
import pytest

from odavg_stream.report.axes import Axis, create_number_axis, create_time_axis
from odavg_stream.report.charts import create_metric_chart
from odavg_stream.report.extent import EventExtent
from odavg_stream.report.plot import Chart, Mark, draw_spans

pytestmark = pytest.mark.filterwarnings("error")
START = 1_800_000_000  # 2027-01-15 08:00 UTC


@pytest.mark.parametrize(
    "limits",
    [(0, 0), (5, 5), (-3, 7), (0, 3e-9), (1e9, 1e9 + 5), (1.6e10, 1.61e10), (0, 1e150), (0, 9e14)],
)
def test_each_label_reads_as_the_value_of_its_tick(limits):
    axis = create_number_axis(*limits)
    assert axis.low < limits[0] <= limits[1] < axis.high and 2 <= len(axis.ticks) <= 7
    exponents = str.maketrans({",": "", "k": "e3", "M": "e6", "G": "e9", "T": "e12"})
    for value, label in axis.ticks:
        assert abs(float(label.translate(exponents)) - value) < 1e-6 * (axis.high - axis.low)


@pytest.mark.parametrize("seconds", np.geomspace(3, 1e9, 15).round().tolist())
def test_time_ticks_are_few_distinct_and_inside_the_axis(seconds):
    times, labels = zip(*create_time_axis(START, START + seconds).ticks, strict=True)
    assert 2 <= len(labels) <= 9 and all(a != b for a, b in pairwise(labels))
    assert times[0] >= START and times[-1] <= START + seconds


def test_time_ticks_are_round_in_the_displayed_zone():
    ticks = create_time_axis(START, START + 8 * 3600, offset=5.5 * 3600).ticks
    assert ticks[0] == (START + 1800, "Jan 15 14:00")


def test_a_path_is_broken_at_nan_and_has_its_origin_at_the_top():
    chart = Chart("", Axis(0, 4, []), Axis(10, 20, []), [])
    line = Mark("value", "line", np.arange(4.0), np.array([10, 20, np.nan, 15]))
    assert chart.encode_path(line) == "M0,2000,500,0h0M1500,1000h0"
    assert chart.encode_path(draw_spans("incident", [None])) == ""


def test_a_wide_expected_range_does_not_flatten_the_values():
    x, values = np.arange(3.0), np.array([10.0, 20, 12])
    chart = create_metric_chart("", Axis(0, 2, []), [], (x, values, values, x * 1e6))
    assert 0 < chart.y_axis.low < 10 and 20 < chart.y_axis.high < 30


def test_rows_are_labelled_with_times_only_if_those_ascend():
    rows, seconds = np.arange(121), START + 60.0 * np.arange(121)
    assert (60, "09:00") in EventExtent(rows, seconds).create_row_axis(0).ticks
    assert (50, "row 50") in EventExtent(rows, np.roll(seconds, 60)).create_row_axis(0).ticks
