"""Turns the data of `server.charts` into the charts that the report has too."""

import numpy as np

from odavg_stream.report.axes import create_number_axis, create_time_axis
from odavg_stream.report.charts import create_metric_chart, find_limits
from odavg_stream.report.formatting import format_text
from odavg_stream.report.plot import Chart, Mark, draw_spans, sort_with_gaps
from odavg_stream.server.history.incidents import Item

_SPAN_NAMES = {"mute": "muted", "missed": "reported as missed", "incident": "incident"}


def create_charts(data: Item) -> list[Chart]:
    """Return a chart for each metric of a key, or of a group with its peers."""
    x_axis, charts = create_time_axis(data["start"], data["end"]), []
    for item in data["charts"]:
        title, lines = format_text(item["feature"]), item["lines"]
        spans = [
            draw_spans(name, [(s["start"], s["end"]) for s in item["spans"] if s["kind"] == kind])
            for kind, name in _SPAN_NAMES.items()
        ]
        if "is_peer" in lines[0]:
            marks = list(map(_draw_key, lines))
            y_axis = create_number_axis(*find_limits(*(mark.y for mark in marks)))
            chart = Chart(title, x_axis, y_axis, spans + marks)
        else:
            columns = [lines[0][name] for name in ("times", "values", "expected", "distance")]
            chart = create_metric_chart(title, x_axis, spans, columns)
        if not any(np.size(line["times"]) for line in lines):
            chart = chart._replace(y_axis=chart.y_axis._replace(ticks=[]), note="no values here")
        charts.append(chart)
    return charts


def _draw_key(line: Item) -> Mark:
    name = "peer" if line["is_peer"] else "affected key"
    return Mark(name, "line", *sort_with_gaps(line["times"], line["values"]))
