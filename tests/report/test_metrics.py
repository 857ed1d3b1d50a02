"""What the charts draw, read from their marks."""

import numpy as np
import pandas as pd
import pytest

from odavg_stream import Monitor
from odavg_stream.report import StreamReport, traces
from odavg_stream.report.plot import sort_with_gaps
from tests.cli.running import odavg
from tests.report.pages import ParsedReport

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
START = 1_800_000_000


@pytest.fixture
def charts(monkeypatch):
    """The charts of the last report: its overview, those of its incidents, and of its grid."""
    result, render_template = {}, StreamReport._render_template

    def capture_charts(self, *arguments, **values):
        incident_charts = [chart for charts in values["incident_charts"] for chart in charts]
        result.update(overview=values["chart"], incidents=incident_charts, grid=values["grid"])
        return render_template(self, *arguments, **values)

    monkeypatch.setattr(StreamReport, "_render_template", capture_charts)
    return result


def get_points(chart, name):
    (mark,) = [mark for mark in chart.marks if mark.name == name]
    points = np.column_stack([mark.x, mark.y])
    return points[~np.isnan(mark.x)] if mark.shape == "area" else points


def make_readings(n=3000, fault=slice(2000, 2020)):
    cpu = np.random.default_rng(0).normal(10, 1, n)
    cpu[fault] += 80
    return pd.DataFrame({"time": START + 60 * np.arange(n), "cpu": cpu})


def render_report(frame, chunk=700):
    report, records = StreamReport("log"), []
    with Monitor() as monitor:
        for start in range(0, len(frame), chunk):
            part = frame[start : start + chunk]
            keys, times = part.get("host"), part["time"]
            result = monitor.observe_many(part[["cpu"]], keys, times, expected=True, advance=True)
            report.add(result, keys, times)
            records += result.incidents
        return report.render(monitor.model(report.key)), records


def test_the_command_draws_the_metric_its_range_and_the_incident(charts, tmp_path):
    frame = make_readings()
    other = frame.assign(cpu=np.random.default_rng(1).normal(500, 1, len(frame)))
    both = pd.concat([frame.assign(host="a"), other.assign(host="b")]).sort_values("time")
    both.to_csv(tmp_path / "log.csv", index=False)
    odavg("watch", tmp_path / "log.csv", "--key", "host", "--report", tmp_path / "log.html")
    (chart,) = charts["incidents"]
    x, y = get_points(chart, "value").T
    shown = frame[2000 - traces.EVENTS_BEFORE :][: len(x)]
    assert chart.title == "cpu" and len(x) > traces.EVENTS_BEFORE + 20 + traces.EVENTS_AFTER
    np.testing.assert_allclose(x, shown["time"], rtol=0, atol=1e-7)
    np.testing.assert_allclose(y, shown["cpu"])
    band = get_points(chart, "expected range")[:, 1]
    assert -10 < band.min() < 7 and 13 < band.max() < 30
    shade = get_points(chart, "incident")[:, 0]
    assert (shade.min(), shade.max()) == pytest.approx(
        x[[traces.EVENTS_BEFORE, -traces.EVENTS_AFTER - 1]], abs=1e-7
    )


def test_a_long_incident_keeps_real_events_and_its_extremes_however_it_arrives(charts):
    frame = make_readings(fault=slice(2000, 2600))
    frame.loc[2300, "cpu"] = 200
    assert render_report(frame)[0] == render_report(frame, 97)[0]
    x, y = get_points(charts["incidents"][0], "value").T
    rows = np.rint((x - START) / 60).astype(int)
    assert len(x) <= traces.MAX_POINTS and y.max() == 200
    np.testing.assert_array_equal(y, frame["cpu"].to_numpy()[rows])


def test_a_downsampled_ramp_is_one_unbroken_line():
    x = np.array([[start, start + 63.0] for start in range(0, 6400, 64)]).ravel()[1:]
    assert not np.isnan(sort_with_gaps(x[:-1])).any()


def test_the_overview_is_in_real_time_and_draws_nothing_in_a_gap_or_a_warm_up(charts):
    frame = make_readings(1500, slice(1200, 1201))
    frame.loc[600:, "time"] += 30 * 86_400
    frame.loc[300, "time"] = 0  # a clock that was not set
    page = ParsedReport(render_report(frame)[0])
    chart = charts["overview"]
    x, y = get_points(chart, "score").T
    assert np.ptp(chart.x_axis[:2]) == 30 * 86_400 + 1499 * 60 and "are not drawn" in page.text
    assert np.nanmax(np.diff(x)) < 180 and np.nanmin(y) > 0.9
    assert x[np.nanargmax(y)] == pytest.approx(frame["time"][1200], abs=1e-7)


def test_keys_one_after_the_other_share_the_time_axis(charts):
    render_report(pd.concat([make_readings().assign(host=host) for host in "ab"]))
    assert np.ptp(charts["overview"].x_axis[:2]) == pytest.approx(3000 * 60, rel=0.02)
    starts = [get_points(chart, "incident")[:, 0].min() for chart in charts["incidents"]]
    assert starts == pytest.approx([START + 60 * 2000] * 2, abs=1e-7)


def test_a_silence_is_drawn_where_its_key_has_no_values(charts):
    steady = make_readings(fault=slice(0))
    both = [steady.assign(host="a"), steady.drop(range(2000, 2100)).assign(host="b")]
    _, (opened, _) = render_report(pd.concat(both).sort_values("time", kind="stable"))
    (chart,) = charts["incidents"]
    x, shade = get_points(chart, "value")[:, 0], get_points(chart, "incident")[:, 0]
    assert opened.kind == "silence" and np.isnan(x).sum() == 1
    assert not ((shade.min() < x) & (x < shade.max())).any()


def test_an_outlier_far_from_the_grid_is_named_and_not_moved(charts):
    frame = make_readings(fault=slice(0))
    frame.loc[2900, "cpu"] = 1e6
    render_report(frame)
    (chart,) = charts["grid"]
    drawn = get_points(chart, "outlier")[:, 0]
    assert chart.note == "Beyond the axes: 1"
    assert np.isin(drawn[~np.isnan(drawn)], frame["cpu"]).all()
