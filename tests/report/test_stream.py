import sys

import numpy as np
import pyarrow as pa
import pytest

from odavg_stream import Monitor
from odavg_stream.report import BatchReport, StreamReport, aggregates, traces
from odavg_stream.stream.results import Reason
from tests.memory import get_reachable_bytes, trace_allocations
from tests.report.pages import ParsedReport, make_incident, make_verdicts

pytestmark = pytest.mark.filterwarnings("error")


def render_report(X, keys=None, times=None, features=None, chunk=1500, title="log"):
    report, records = StreamReport(title, [title, (title, title)]), []
    with Monitor() as monitor:
        report.attach_monitor(monitor)
        for start in range(0, len(X), chunk):
            part = [None if v is None else v[start : start + chunk] for v in (X, keys, times)]
            verdicts = monitor.observe_many(*part, features=features, expected=True)
            report.add(verdicts, *part[1:])
            records += verdicts.incidents
        return report.render(monitor.model(report.key)), records


def make_table(n=6000):
    X = np.random.default_rng(0).normal(10, 1, (n, 2))
    X[4001:4041:2, 1] = 1000
    return X


@pytest.mark.slow
def test_the_page_shows_the_incident_its_reason_and_the_grid_of_its_key():
    keys, times = ["a", "b"] * 3000, [f"t{i}" for i in range(6000)]
    data, (opened, closed) = render_report(make_table(), keys, times, ["cpu", "heat"])
    page = ParsedReport(data)
    assert "1 incident in rows 0 to 5,999, from t0 to t5999." in page.text
    (row,) = page.get_rows("incidents")
    assert row["Key"] == "b" and row["Outcome"] == "recovered"
    assert row["Opened"].startswith(opened.time) and row["Closed"].startswith(closed.time)
    assert row["Why"].startswith("heat was 1,000, expected ")
    assert "Grid and outliers of b" in page.text
    assert page.get_rows("grid")[0]["heat"] == "1,000"
    assert [(r["Key"], r["Events"], r["Incidents"]) for r in page.get_rows("keys")] == [
        ("b", "3,000", "1"),
        ("a", "3,000", "0"),
    ]
    assert {"threshold", "alert", "incident", "dense cell"} <= page.marks
    assert page.images == ["Chart of score", "Chart of heat", "Chart of cpu against heat"]
    assert render_report(make_table(), keys, times, ["cpu", "heat"], chunk=701)[0] == data


@pytest.mark.slow
def test_a_fleet_report_leads_with_one_group_for_an_outage_and_the_heatmap():
    X = np.random.default_rng(0).normal(10, 1, (500, 20, 2))
    X[400:420, :12, 1] += 500
    keys, times = [f"web-{n}" for n in range(20)] * 500, 1.8e9 + 60 * np.arange(500).repeat(20)
    data, _ = render_report(X.reshape(-1, 2), keys, times, ["cpu", "heat"])
    page = ParsedReport(data)
    assert list(page.tables)[:2] == ["groups", "heatmap"]
    assert page.text.count("heat on 12 of 20 keys") == 1
    assert [row["Why"][:4] for row in page.get_rows("incidents")].count("heat") == 3
    heatmap_rows = data.decode().split('class="heatmap-row')[1:-1]
    assert sum('<rect class="severe"' in row for row in heatmap_rows) == 12


@pytest.mark.slow
def test_users_text_stays_text_and_nothing_is_fetched():
    names = ["<script>alert(1)</script>", r"$\bad{$ 温度"]
    keys = ['"><img src=x onerror=a>', "$x^$ {{ 7 * 7 }}"] * 3000
    times = ["<u>$_$</u>"] * 6000
    page = ParsedReport(
        render_report(make_table(), keys, times, names, title="<a href=x>\0\udcff")[0]
    )
    assert not page.tags & {"script", "a", "u", "link"}
    assert not {name for name, _ in page.attributes} & {"href", "src", "onerror"}
    assert len(page.images) == 3 and times[0] in page.text
    assert all(text in page.text for text in [*names, *keys[:2]])
    assert all(name in page.images[2] for name in names)


@pytest.mark.slow
def test_ten_million_events_of_many_keys_make_a_small_page_that_keeps_the_peaks():
    rng, report, chunk = np.random.default_rng(0), StreamReport("big"), 250_000
    names = [f"{i}{'<' * 500}" for i in range(5000)]
    keys = pa.array([f"host-{i % 5000}" for i in range(chunk)])
    reasons = [Reason("<" * 5000, 0.3, "<" * 5000, "&" * 5000)] * 40
    spikes = {int(row): 1000.0 + i for i, row in enumerate(np.arange(10) * 999_983 + 77)}
    for start in range(0, 10_000_000, chunk):
        scores = 1 + rng.exponential(0.25, chunk)
        for row, score in spikes.items():
            if 0 <= row - start < chunk:
                scores[row - start] = score
        records = [
            make_incident(
                event, start + 10 * i + step, names[i], 4 + rng.random(), reasons, "<" * 500, start
            )
            for i in range(250)
            for step, event in enumerate(["open", "close"])
        ]
        report.add(make_verdicts(scores, incidents=records), keys)
    data = report.render()
    page = ParsedReport(data)
    assert len(data) < 5_000_000
    assert "10,000 incidents" in page.text and "10,000,000 events" in page.text
    assert len(page.get_rows("incidents")) == aggregates.MAX_INCIDENTS
    assert [(r["When"], r["Score"]) for r in page.get_rows("peaks")] == [
        (f"row {row:,}", f"{score:,.0f}") for row, score in reversed(spikes.items())
    ]


@pytest.mark.slow
def test_memory_levels_off_however_many_keys_and_incidents_come(monkeypatch):
    monkeypatch.setattr(aggregates, "MAX_KEYS", 300)
    monkeypatch.setattr(aggregates, "MAX_INCIDENTS", 5)
    monkeypatch.setattr(traces, "MAX_RECENT_VALUES", 10_000)
    report, sizes = StreamReport("endless"), []
    with trace_allocations():
        for start in range(0, 60_000, 2000):
            rows = range(start, start + 2000)
            records = [make_incident(e, row, row) for row in rows[::5] for e in ("open", "close")]
            report.add(make_verdicts(np.ones(2000), incidents=records), list(rows))
            sizes.append(get_reachable_bytes())
    assert max(sizes[15:]) < 1.1 * max(sizes[:15])
    assert "over 300 keys" in ParsedReport(report.render()).text


def test_incidents_that_reach_beyond_the_run_are_shown_as_far_as_known():
    report, scores = StreamReport("resumed"), np.ones(100)
    scores[[90, 95, 97]] = 9, 50, 20
    records = [make_incident("close", 1010), make_incident("open", 1090)]
    verdicts = make_verdicts(
        scores, incidents=records, reasons={95: [Reason("cpu", 1.0, 7.0, 2.0)]}
    )
    report.add(verdicts, rows=np.arange(1000, 1100))
    page = ParsedReport(report.render())
    before, still_open = page.get_rows("incidents")
    assert "2 incidents, 1 still open in rows 1,000 to 1,099" in page.text
    assert (before["Opened"], before["Closed"]) == ("before this run", "row 1,010")
    assert [still_open[name] for name in ("Alerts", "Peak", "Outcome")] == ["5", "50", "still open"]
    assert still_open["Why"] == "cpu was 7, expected 2"


@pytest.mark.slow
def test_one_event_has_one_score_and_one_row_also_when_the_monitor_has_a_past():
    X, report = make_table(), StreamReport("resumed")
    with Monitor() as monitor:
        monitor.observe_many(X[:3000])
        report.add(monitor.observe_many(X[3000:]))
        page = ParsedReport(report.render(monitor.model()))
    (row,), top = page.get_rows("incidents"), page.get_rows("peaks")[0]
    assert row["Opened"] == "row 1,001" and row["Peak"] == top["Score"]
    assert 1001 <= int(top["When"].removeprefix("row ").replace(",", "")) <= 1040
    assert list(page.get_rows("grid")[0]) == ["#", "0", "1"]
    assert "metrics" in page.tables  # without `expected`, the incident is drawn in its scores


def test_bad_rows_are_counted_and_not_drawn():
    report = StreamReport("bad")
    report.add(make_verdicts([np.nan]))
    report.add(make_verdicts([]))
    assert "No event was scored" in ParsedReport(report.render()).text
    report.add(make_verdicts([np.nan, 2.0]), rows=[4, 5])
    report.skip(3)
    page = ParsedReport(report.render())
    assert "5 bad rows" in page.text
    assert [row["When"] for row in page.get_rows("peaks")] == ["row 5"]


def test_a_run_that_ends_in_the_warm_up_does_not_claim_that_all_is_well():
    page = ParsedReport(render_report(make_table()[:5])[0])
    assert "Still warming up" in page.text and "No incident" not in page.text


def iter_unusual_tables():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1200, 40))
    yield "one feature", noise[:, :1]
    yield "wide", noise
    yield "constant", np.full((1200, 2), 5.0)
    yield "gaps", np.where(rng.random((1200, 3)) < 0.4, np.nan, noise[:, :3])
    yield "extreme", np.vstack([noise[:, :2], [[1e300, -1e300]]])
    yield "text only", pa.table({"verb": ["get"] * 1199 + ["put"]})


@pytest.mark.parametrize(("name", "X"), [*iter_unusual_tables()], ids=dict(iter_unusual_tables()))
@pytest.mark.slow
def test_unusual_tables_get_a_page(name, X):
    page = ParsedReport(render_report(X)[0])
    grid_chart_count = {"text only": 0, "wide": 3, "gaps": 3}.get(name, 1)
    assert len(page.images) == 1 + grid_chart_count + 2 * (name == "extreme")
    assert page.get_rows("grid") and "nan" not in page.text.split()


@pytest.mark.parametrize("kind", [StreamReport, BatchReport])
def test_a_missing_extra_is_named_before_the_run(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match="extra 'report'"):
        kind("log")
