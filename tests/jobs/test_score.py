"""The loop of `score` and `watch`, with a source and a sink that have no file behind them."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest.mock import Mock

import numpy as np
import pyarrow as pa

from odavg_stream import Monitor
from odavg_stream.io.data_gaps import data_gap_logger
from odavg_stream.io.events import Events
from odavg_stream.jobs.score.loop import ScoringLoop, Sink
from odavg_stream.jobs.score.run import Job, execute_job
from odavg_stream.jobs.score.scorers import MonitorScorer
from odavg_stream.monitor.metrics import Metrics
from tests.monitor.streams import FEATURES, create_faulty_rows

X, KEYS = create_faulty_rows(6000)
TIMES = 1_700_000_000 + 60 * np.arange(len(X))


class PolledSource:
    name = "the server"

    def __init__(self, start, stop):
        self.offsets = range(start, stop, 500)

    def __iter__(self):
        for first in self.offsets:
            part = slice(first, first + 500)
            yield Events(
                size=500,
                first=first,
                numbers=dict(zip(FEATURES, X[part].T, strict=True)),
                keys=pa.array(KEYS[part]),
                times=pa.array(TIMES[part]),
                errors={7: "stale"},
                position={"next": first + 500},
            )
            yield None

    def get_categorical(self):
        return []


class CollectingSink(Sink):
    def __init__(self):
        self.records = []

    def write(self, results):
        self.records += results.incidents


def test_a_source_without_a_file_resumes_and_gets_whole_records(tmp_path, caplog):
    sink = CollectingSink()
    for stop in 2500, 6000:
        scorer = MonitorScorer({}, tmp_path / "state.db")
        loop = ScoringLoop(scorer)
        loop.score_source(PolledSource(loop.saved_position.get("next", 0), stop), [sink])
        scorer.close()
    rows = np.flatnonzero(np.arange(len(X)) % 500 != 7)
    keys = [KEYS[row] for row in rows]
    expected = Monitor().observe_many(
        X[rows], keys, TIMES[rows], features=FEATURES, rows=rows, advance=True
    )
    assert sink.records == expected.incidents != []
    assert caplog.messages[0] == "the server: row 7: stale"


def test_concurrent_jobs_each_count_only_their_own_data_gaps(tmp_path):
    barrier = Barrier(2, timeout=60)

    def count_gaps(gap_count):
        def iter_events():
            barrier.wait()
            for _ in range(gap_count):
                data_gap_logger.warning("rows are gone")
            barrier.wait()
            yield None

        metrics, output = Metrics(), tmp_path / f"{gap_count}.jsonl"
        metrics.count_input_gap = Mock()
        feed = Mock(forget_after=None, **{"open.return_value": {}})
        feed.get_history.return_value, feed.get_events.return_value = None, iter_events()
        execute_job(Job("feed", output=output, monitor={"metrics": metrics}, feed=feed))
        return metrics.count_input_gap.call_count

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count_gaps, [0, 2])) == [0, 2]
