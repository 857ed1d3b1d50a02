import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from river.datasets import WaterFlow
from sklearn.metrics import roc_auc_score

from odavg_stream import ODAVG
from odavg_stream.cli import main
from odavg_stream.jobs import demo
from tests.report.pages import ParsedReport


@pytest.mark.slow
def test_the_demo_prints_what_the_detector_finds_and_writes_its_report(tmp_path):
    path = tmp_path / "demo.html"
    result = CliRunner().invoke(main, ["demo", "--top", "3", "--report", str(path)])
    assert result.exit_code == 0, result.output

    events = demo.load_shuttle()
    scores = ODAVG().score_learn_many(events.table)
    auc = roc_auc_score(events.is_anomaly[1000:], scores[1000:])
    assert auc > 0.95 and f"ROC-AUC  {auc:.3f}" in result.stdout
    labels = events.is_anomaly[1000:]
    hit_count = labels[(-scores[1000:]).argsort(kind="stable")[: labels.sum()]].sum()
    assert f"{hit_count:,} of the {labels.sum():,} highest" in result.stdout
    assert len(re.findall(r"[1-9][\d,]+ events a second", result.stdout)) == 2
    listed = re.findall(r"^ *(\d+) +[\d.]+ +(?:normal|anomaly) +f\d=", result.stdout, re.M)
    assert list(map(int, listed)) == (1000 + (-scores[1000:]).argsort()[:3]).tolist()

    # The flow is about 100, and a collapse takes it below 30.
    is_low = np.array([flow < 80 for _, flow in WaterFlow()])
    collapses = np.flatnonzero(is_low[1:] & ~is_low[:-1]) + 1
    page, times = ParsedReport(path.read_bytes()), [x["Time"] for x, _ in WaterFlow()]
    opened = [int(row["Opened"].rpartition("row ")[2]) for row in page.get_rows("incidents")]
    assert len(collapses) == 3 and len(opened) <= 5
    for collapse in collapses:
        (row,) = [row for row in opened if abs(row - collapse) <= 3]
        assert f"{times[row]:%b %d %H:%M}  flow=" in result.stdout
    water, _, rest = result.stdout.partition(demo.WAVE_TITLE)
    assert water.count(" recovered ") == len(opened)
    assert rest.count("\n  Mar 0") == len(demo.monitor_wave())
    assert "1,268 events" in page.text and len(page.images) == len(opened) + 2


def test_the_flat_span_of_the_wave_is_its_only_page():
    ((page, _),) = demo.monitor_wave()
    assert "Mar 05 09:00" <= f"{page.time:%b %d %H:%M}" < "Mar 05 10:00"


def test_the_simulated_wave_stays_at_its_mean_when_the_demo_says():
    times, values = demo.simulate_wave()
    start = [f"{time:%b %d %H:%M}" for time in times].index("Mar 05 09:00")
    assert "Simulated" in demo.WAVE_TITLE and "Mar 05 from 09:00 to 14:00" in demo.WAVE_FAULTS
    flat, before = values[start : start + 300], values[start - 6000 : start]
    assert flat.mean() == pytest.approx(before.mean(), abs=0.3)
    assert 0.5 < flat.std() < 1.5 and before.std() > 10
    assert np.corrcoef(before[:-100], before[100:])[0, 1] > 0.99
    np.testing.assert_array_equal(values, demo.simulate_wave()[1])


@pytest.mark.integration
def test_the_demo_needs_no_extra():
    blocked = ["jinja2", "matplotlib", "sklearn", "prometheus_client", "pandas", "polars"]
    code = f"""
import sys
sys.modules.update(dict.fromkeys({blocked}))
from odavg_stream.cli import main
main(["demo"])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "ROC-AUC" in result.stdout


@pytest.mark.parametrize("fault", ["extra", "directory"])
def test_a_report_that_cannot_be_written_stops_the_demo_before_it_starts(
    fault, tmp_path, monkeypatch
):
    monkeypatch.setattr(demo, "load_shuttle", lambda: pytest.fail("the demo started"))
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "jinja2", None)
    result = CliRunner().invoke(main, ["demo", "--report", str(tmp_path / "absent" / "a.html")])
    assert result.exit_code == 1 and result.stderr.count("\n") == 1
    assert ("extra 'report'" if fault == "extra" else "a.html") in result.stderr
