"""The benchmarks run at a small size. Their times are not checked."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.integration

DIRECTORY = Path(__file__).parents[2] / "demos" / "benchmarks"


def run_script(script, *arguments):
    return subprocess.check_output([sys.executable, DIRECTORY / script, *arguments], text=True)


@pytest.mark.parametrize(
    ("command", "last"),
    [
        ("batch_speed.py --size 0.002", "| `batch.odavg` | 2,000 x 3 |"),
        ("interfaces.py --rows 300", "ODAVGDetector.predict"),
        ("command_speed.py --rows 500 --repeats 1 --kills 1", "outputs equal"),
        ("detect_scale.py --rows 20000 --repeats 1 --only scale --formats parquet", "the peak is"),
        ("detect_scale.py --rows 2000 --repeats 1 --only forest", "an isolation forest takes"),
        ("dask_scale.py --rows 20000 --repeats 1", "two workers are"),
    ],
)
def test_a_benchmark_prints_its_last_line(command, last):
    assert last in run_script(*command.split()).strip().splitlines()[-1]


def test_the_speed_against_peers_runs():
    assert "1,000 features" in run_script(
        "stream_speed.py", "--size", "0.01", "--only", "peers", "growth"
    )


def test_detection_and_its_ablations_run(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) == 500
    X[y] = 50
    for group in "shuffled", "ordered", "paper":
        (tmp_path / group).mkdir()
    for group in "shuffled", "ordered":
        np.savez(tmp_path / group / "spike.npz", X=X, y=y)
    (tmp_path / "peer-accuracy.csv").write_text("peer,group,stream,roc_auc\nx,ordered,spike,0.5\n")
    rows = np.column_stack([X, np.full(600, "normal.")])
    rows[400:, -1] = "attack."
    kdd = tmp_path / "paper" / "kddcup99_10pct.csv.gz"
    np.savetxt(kdd, rows, "%s", ",", header="a,b,c,class", comments="")
    lines = run_script("detection.py", "--data", tmp_path).splitlines()
    assert lines[1].split()[:4] == ["ODAVG", "1.000", "/", "1.000"]
    assert lines[2].startswith("  no grid") and any("river LODA" in line for line in lines)
