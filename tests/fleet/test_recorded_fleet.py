"""Thirty hosts for 14 days: a deploy, maintenance, an outage, a holiday and a drifting host."""

import pandas as pd
import pytest

from odavg_stream import Monitor
from tests.fleet.hosts import count_pages

pytestmark = pytest.mark.slow

MUTED = {"holidays": "US", "mute": "2026-12-30T02:00/2026-12-30T03:00"}


@pytest.fixture(scope="module")
def frame(shared_data):
    if not (path := shared_data.parent / "inputs" / "fleet.csv.gz").exists():
        pytest.skip("../shared/inputs/fleet.csv.gz is absent")
    return pd.read_csv(path)


@pytest.fixture(scope="module", params=[("host", {}, 6), ("host", MUTED, 4), ("pod", {}, None)])
def run(request, frame):
    key, settings, max_pages = request.param
    rows = frame.drop(columns="pod" if key == "host" else "host")
    records = Monitor(**settings).observe_many(rows, key, "time", advance=True).incidents
    return [record for record in records if record.event == "open"], max_pages


def test_the_outage_is_one_page_and_the_drifting_host_pages(run):
    opened, _ = run
    outage = [record for record in opened if record.time.startswith("2026-12-31T15:0")]
    assert (len({record.key for record in outage}), count_pages(outage)) == (30, 1)
    assert {record.reasons[0].feature for record in outage} <= {"errors", "latency_ms"}
    peer_records = [record for record in opened if record.kind == "peer"]
    assert all(record.key.endswith("-17") for record in peer_records)
    assert "2026-12-26" < peer_records[0].time < "2026-12-28"


def test_only_the_maintenance_is_a_silence_and_the_pages_are_few(run):
    opened, max_pages = run
    assert {record.time[:13] for record in opened if record.kind == "silence"} <= {"2026-12-30T02"}
    assert max_pages is None or count_pages(opened) <= max_pages
