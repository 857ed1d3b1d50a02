"""Single events, bulk calls cut at random and a resumed run give equal results on a fleet."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.training.fleets import FEATURES, START_TIME, simulate_fleet
from tests.fleet.hosts import DAY, HOUR
from tests.monitor.conftest import SEEDS

pytestmark = pytest.mark.slow

KEY_NAMES = ["service", "zone", "pod"]


@cache
def create_case(seed):
    """Return a fleet's rows, with their times apart for an odd seed, and settings for them."""
    rng = np.random.default_rng(seed)
    fleet = simulate_fleet(
        seed, day_count=4, host_count=4, unlike_count=2, interval=600, rollout_count=4
    )
    frame = fleet.table.drop_columns("host").to_pandas()
    frame["time"] = fleet.table["time"].cast("int64").to_numpy()
    frame["time"] += seed % 2 * frame.groupby("time").cumcount() * 7
    # The first is in a rollout, so that keys appear and stop while they are muted.
    starts = [int(fleet.rollout_times[0]) - 900, *(START_TIME + rng.integers(4 * DAY, size=2))]
    selectors = "@zone=east", "", "/1d@service=web"
    settings = {
        "mute": [f"{t}/{t + HOUR}{text}" for t, text in zip(starts, selectors, strict=True)],
        "holidays": ["2026-05-07"],
        "timezone": "Asia/Tokyo",
        "max_value": {"error_rate": 3},
        "peer_by": [None, None, ["service"], "off"][seed % 4],
    }
    return frame, settings


def send_singly(monitor, frame):
    scores, records = [], []
    for row in frame.to_dict("records"):
        labels = {name: row[name] for name in KEY_NAMES}
        records += monitor.advance(row["time"])
        event = {name: row[name] for name in FEATURES}
        verdict = monitor.observe(event, tuple(labels.values()), row["time"], labels)
        scores.append(verdict.score)
        records += filter(None, [verdict.incident])
    return scores, records


def send_in_bulk(monitor, frame):
    result = monitor.observe_many(frame, KEY_NAMES, "time", advance=True)
    return result.scores.tolist(), result.incidents


@cache
def run_singly(seed):
    frame, settings = create_case(seed)
    monitor = Monitor(**settings)
    return *send_singly(monitor, frame), monitor.list_groups(), monitor.list_keys()


def split_frame(frame, cut_count, seed):
    cuts = np.unique(np.random.default_rng(seed).integers(1, len(frame), cut_count))
    return [frame[start:stop] for start, stop in pairwise([0, *cuts, len(frame)])]


def assert_equal_run(seed, parts, monitor):
    scores, records, groups, keys = run_singly(seed)
    assert [record for part in parts for record in part[1]] == records
    assert [score for part in parts for score in part[0]] == scores
    assert (monitor.list_groups(), monitor.list_keys()) == (groups, keys)


def test_the_cases_have_every_kind_of_record_and_replaced_keys():
    runs = [run_singly(seed) for seed in SEEDS]
    records = [record for run in runs for record in run[1]]
    assert {record.kind for record in records} >= {"deviation", "silence", "limit", "peer"}
    assert any(record.group_id != record.id for record in records)
    assert all(record.labels for record in records if record.key)
    assert len(runs[0][3]) < create_case(SEEDS[0])[0]["pod"].nunique()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("cut_count", "max_live_keys"), [(0, None), (5, 10), (150, None)])
def test_bulk_calls(seed, cut_count, max_live_keys):
    frame, settings = create_case(seed)
    with Monitor(max_live_keys=max_live_keys, **settings) as monitor:
        parts = [send_in_bulk(monitor, part) for part in split_frame(frame, cut_count, seed)]
        assert_equal_run(seed, parts, monitor)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_that_resumes_from_its_last_commit(seed, tmp_path):
    frame, settings = create_case(seed)
    first_rows = frame.drop_duplicates("pod").index[14::3]  # in the middle of each rollout
    random_rows = [part.index[0] for part in split_frame(frame, 8, seed)]
    cuts, parts = sorted({*(first_rows + 1), *random_rows, len(frame)}), []
    Monitor(tmp_path / "state.db", **settings).close()
    for index, (start, stop) in enumerate(pairwise(cuts)):
        with Monitor(tmp_path / "state.db", autocommit=False) as monitor:
            parts.append((send_singly if index % 3 else send_in_bulk)(monitor, frame[start:stop]))
            monitor.commit()
            send_singly(monitor, frame[stop : stop + 20])  # lost, as in a crash
    with Monitor(tmp_path / "state.db") as monitor:
        assert_equal_run(seed, parts, monitor)
