"""Keys that stop, and keys that are deleted. A key's last character is its partition."""

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.engines.kafka import log
from odavg_stream.engines.kafka.log import StateError
from odavg_stream.monitor.metrics import Metrics
from tests.engines.kafka.simulation import Worker, assert_paired
from tests.monitor.streams import START, create_noise

pytestmark = pytest.mark.slow

KEYS = ["a0", "b0", "c1", "d1", "e2"]


def exclude_keys(*excluded):
    return [key for key in KEYS if key not in excluded]


def build_open_close(key, outcome="recovered"):
    return [(key, None), (key, outcome)]


def test_a_backlog_gives_the_records_of_one_monitor_despite_crashes(topic):
    rows = [(key, 60 * i) for i in range(200) for key in ("a0", "b0", "c0")]
    rows = [(key, t) for key, t in rows if key != "b0" or not 3000 < t < 5000]
    rows = [(key, t) for key, t in rows if not 8000 < t < 9000]
    for row in rows:
        topic.send_message(*row)
    rng = np.random.default_rng(0)
    while topic.offsets[0] < len(rows):
        worker = Worker(topic)
        worker.read(0, rng.integers(30))
        worker.commit_checkpoint()
        worker.read(0, 30)
    keys, times = zip(*rows, strict=True)
    results = Monitor().observe_many(
        np.ones((len(rows), 1)), keys, np.add(times, START), advance=True
    )
    assert topic.list_outcomes() == build_open_close("b0") + build_open_close("in:0:*")
    for record, expected in zip(topic.list_records(), results.incidents, strict=True):
        assert (record["row"], record["time"]) == (expected.row, 1000 * expected.time)
        assert record["reasons"] == expected.to_dict()["reasons"]
    first = {}
    assert len(topic.list_incident_messages()) > 4
    assert all(first.setdefault(value["odavg_id"], value) == value for value in topic.sent)


@pytest.mark.parametrize("key", ["b0", "e2"])
def test_a_key_that_is_absent_after_a_takeover_pages_once(topic, key):
    for keys, minutes in (KEYS, 30), (exclude_keys(key), 10), (exclude_keys(key), 10), (KEYS, 2):
        worker = Worker(topic)
        topic.run([worker], minutes, keys)
        worker.commit_checkpoint()
        assert len(topic.list_incident_messages()) == (
            1 if key not in keys else 0 if minutes == 30 else 2
        )
    assert topic.list_outcomes() == build_open_close(key)
    assert_paired(topic)


@pytest.mark.parametrize("assignments", [[(0, 1, 2)], [(0,), (1,), (2,)]])
def test_keys_that_stop_together_are_one_incident_on_any_number_of_workers(topic, assignments):
    for keys, minutes, record_count in (KEYS, 30, 0), ((), 6, 1), ((), 60, 1), (KEYS, 20, 2):
        workers = [Worker(topic, assignment) for assignment in assignments]
        topic.run(workers, minutes, keys)
        assert topic.list_outcomes() == build_open_close(None)[:record_count]
        for worker in workers:
            worker.commit_checkpoint()
    assert len(topic.list_incident_messages()) == 2 * len(assignments)
    assert_paired(topic)


def test_keys_that_do_not_come_back_with_the_others_get_their_own_incidents(topic):
    workers = [Worker(topic)]
    topic.run(workers, 30, KEYS)
    topic.run(workers, 10)
    topic.send_message("stray0")
    topic.run(workers, 20)
    assert topic.list_outcomes() == [(None, None)]
    topic.run(workers, 10, ["a0"])
    assert topic.list_outcomes()[:2] == build_open_close(None)
    assert sorted(topic.list_outcomes()[2:]) == [("b0", None), ("e2", None), ("in:1:*", None)]
    topic.run(workers, 1, KEYS)
    assert_paired(topic)


def test_the_only_key_of_a_topic_pages_under_its_name(topic):
    workers = [Worker(topic, time="at")]
    topic.run(workers, 30, ["a0"])
    topic.run(workers, 10)
    (record,) = topic.list_records()
    assert (record["key"], record["row"], record["time"][:15]) == ("a0", 30, "2026-01-01T00:3")


def test_consumer_lag_and_unreachable_brokers_do_not_page(topic):
    worker = Worker(topic)
    topic.run([worker], 30, KEYS)
    worker.poll = lambda: (worker.read(0), worker.run_tick())
    topic.run([worker], 30, KEYS)  # partition 0 runs half an hour ahead
    worker.poll, topic.is_reachable = worker.run_tick, False
    topic.run([worker], 30, KEYS)
    del worker.poll
    topic.is_reachable = True
    topic.run([worker], 10, KEYS)
    assert len(topic.sent) == 100 * len(KEYS) and not topic.list_records()


def test_irregular_keys_never_page_and_silence_can_be_off(topic):
    for time in np.cumsum(np.random.default_rng(0).exponential(600, 100)):
        topic.send_message("a0", time)
    topic.run([Worker(topic, [0])], 300)
    off = [Worker(topic, [1], silence="off")]
    topic.run(off, 30, ["c1"])
    topic.run(off, 30)
    assert len(topic.sent) == 130 and not topic.list_records()


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("late_rows", [False, True])
def test_a_page_by_the_clock_survives_a_kill_as_it_is_sent(topic, delivered, late_rows):
    worker, pages = Worker(topic), []
    topic.run([worker], 30, ["a0"])

    def send_and_crash(value):
        pages.append(value)
        topic.sent += [value] * delivered
        raise SystemExit

    worker.send = send_and_crash
    with pytest.raises(SystemExit):
        topic.run([worker], 10)
    if late_rows:  # their times show no gap, so only the state records the incident
        topic.send_message("a0", 60 * 30)
    topic.run([Worker(topic)], 1)
    assert topic.list_incident_messages()[: 1 + delivered] == pages * (1 + delivered)
    assert topic.list_outcomes() == build_open_close("a0")[: 1 + late_rows]


def test_a_writer_that_flushes_every_hour_soon_stops_paging(topic):
    pages = []
    for hour in range(6):
        for minute in range(60):
            topic.send_message("a0", 3600 * hour + 60 * minute)
        topic.run([worker := Worker(topic)], 60)
        worker.commit_checkpoint()
        pages.append(sum(outcome is None for _, outcome in topic.list_outcomes()))
    assert pages == [1, 2, 3, 3, 3, 3]


def test_a_new_silence_setting_does_not_change_replayed_incidents(topic):
    worker = Worker(topic, silence="off")
    topic.run([worker], 30, KEYS)
    topic.run([worker], 6, exclude_keys("b0"))
    worker.commit_checkpoint()
    worker = Worker(topic)
    topic.run([worker], 1, exclude_keys("b0"))
    worker.commit_checkpoint()
    topic.run([Worker(topic, silence="1h")], 1, KEYS)
    assert topic.list_outcomes() == build_open_close("b0")


def test_a_tombstone_closes_every_incident_and_ids_stay_unique(topic):
    for _ in range(2):
        worker = Worker(topic)
        for value in [*create_noise(99)[:, 0], 1000.0]:
            topic.send_message("b0", value=value)
            topic.run([worker], 1, ["a0"])
        topic.run([worker], 10, ["a0"])
        worker.commit_checkpoint()
        topic.send_message("b0", value=None)
        topic.run([worker := Worker(topic)], 10, ["a0"])
        worker.commit_checkpoint()
        assert not topic.states[0][b"b0"]
    assert topic.list_outcomes() == 2 * ([("b0", None)] * 2 + [("b0", "new_normal")] * 2)
    assert_paired(topic)


def test_deleted_keys_do_not_page_and_the_last_closes_the_partition_incident(topic):
    workers = [Worker(topic)]
    topic.run(workers, 30, KEYS)
    topic.send_message("e2", value=None)
    topic.run(workers, 10, ["a0", "b0"])
    for key in "c1", "d1":
        assert topic.list_outcomes() == [("in:1:*", None)]
        topic.send_message(key, value=None)
        topic.run(workers, 10, ["a0", "b0"])
    assert topic.list_outcomes() == build_open_close("in:1:*", "new_normal")


def test_metrics_show_a_silent_key(topic):
    metrics = Metrics()
    workers, value = [Worker(topic, metrics=metrics)], metrics.registry.get_sample_value
    for keys, minutes, silent in (KEYS, 30, 0), (exclude_keys("b0"), 10, 1), (KEYS, 1, 0):
        topic.run(workers, minutes, keys)
        assert value("odavg_silent", {"key": "0:b'b0'"}) == silent
    assert value("odavg_incidents_total", {"event": "open"}) == 1


def test_liveness_state_is_bounded_and_a_missing_log_page_stops_the_worker(topic):
    worker, sizes = Worker(topic), []
    for _ in range(2):
        topic.run([worker], 200, ["a0", "b0"])
        worker.commit_checkpoint()
        sizes.append(sum(map(len, topic.states[0][b""].values())))
    assert sizes[1] < 1.2 * sizes[0]
    while log.HEAD.unpack_from(topic.states[0][b""][b"odavg paces"])[5] == 0:
        topic.run([worker], 1, ["a0"])
        worker.commit_checkpoint()
    del topic.states[0][b""][b"odavg paces page 0"]
    with pytest.raises(StateError, match="missing"):
        Worker(topic).run_tick()


def test_forget_after_is_rejected(topic):
    with pytest.raises(ValueError, match="tombstone"):
        Worker(topic, forget_after="1h")
