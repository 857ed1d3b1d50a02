import numpy as np
import pytest

from demos import monitor as demo
from demos.benchmarks import monitoring, pages
from tests.monitor.streams import START, create_noise

pytestmark = pytest.mark.slow


def test_the_demo_shows_a_recovery_across_a_restart_and_a_new_normal(capsys):
    demo.main(["--minutes", "8000"])
    opened, restart, recovered, changed, settled = capsys.readouterr().out.splitlines()
    assert "web-2" in opened and "latency_ms=" in opened
    assert "restarting" in restart
    assert recovered.endswith("recovered")
    assert "db-1" in changed and "cpu=" in changed
    assert settled.endswith("new_normal")


def test_the_benchmark_of_keys_runs_small(capsys):
    monitoring.main(["--size", "0.002", "--events-a-key", "40"])
    assert "A key of 10" in capsys.readouterr().out


def test_the_benchmark_of_pages_counts_a_catch_a_miss_and_a_false_page(tmp_path, capsys):
    X, y = create_noise(3000)[:, :1], np.zeros(3000)
    X[[1000, 2500]] += 100
    y[995:1005] = y[1800:1810] = 1
    (tmp_path / "incidents" / "nab").mkdir(parents=True)
    np.savez(tmp_path / "incidents/nab/a.npz", t=START + 60 * np.arange(3000), X=X, y=y, start=200)
    pages.main(["--data", str(tmp_path), "--only", "monitor", "peers", "ablations", "speed"])
    lines = capsys.readouterr().out.splitlines()
    assert "nab 0.500" in lines[0] and "caught 1/2  false 1" in lines[0]
    assert lines[1].startswith("random cut forest") and lines[5].startswith("without series.spike")
    assert lines[-1].startswith("geometric mean")
