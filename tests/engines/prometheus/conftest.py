import os

import pytest

from demos.benchmarks import local_prometheus
from odavg_stream.engines.prometheus import retry
from tests.engines.prometheus.fake_server import SimulatedClock, serve_queries


@pytest.fixture(scope="session")
def require_programs():
    programs = local_prometheus.PROMETHEUS, local_prometheus.PROMTOOL, local_prometheus.ALERTMANAGER
    if not all(programs):
        fail_or_skip = pytest.fail if os.environ.get("ODAVG_REQUIRE_SERVERS") else pytest.skip
        fail_or_skip("Prometheus, promtool or Alertmanager is not installed")


@pytest.fixture
def server():
    with serve_queries() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    clock = SimulatedClock()
    monkeypatch.setattr(retry, "monotonic", lambda: clock.seconds)
    return clock
