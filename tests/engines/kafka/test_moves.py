"""Keys that move to another partition when the topic grows from 3 partitions to 4."""

import hashlib

import numpy as np
import pytest
from confluent_kafka import Producer

from demos.benchmarks import mock_kafka
from odavg_stream.engines.kafka import liveness, log, partitioners
from tests.engines.kafka.simulation import Worker, assert_paired
from tests.monitor.streams import create_noise

pytestmark = pytest.mark.slow

ALL_KEYS = [f"web-{i}" for i in range(60)]
KEYS = ALL_KEYS[:36]  # enough to identify a partitioner
PARTITIONERS = partitioners.PARTITIONERS | {
    "custom": lambda key, count: int.from_bytes(hashlib.sha256(key).digest()) % count
}


def set_partitioner(topic, partitioner, count):
    """Make the producers use `partitioner` with `count` partitions."""
    topic.partitioner = lambda key: PARTITIONERS[partitioner](key.encode(), count)


def find_key(partitioner, stays):
    assign = PARTITIONERS[partitioner]
    return next(k for k in KEYS if (assign(k.encode(), 3) == assign(k.encode(), 4)) == stays)


def exclude_keys(*excluded):
    return [key for key in KEYS if key not in excluded]


def run_worker(topic, minutes, keys, **options):
    """Run a new worker on every partition for `minutes`, and commit."""
    topic.run([worker := Worker(topic, range(topic.count), **options)], minutes, keys)
    worker.commit_checkpoint()


@pytest.mark.integration
@pytest.mark.parametrize("name", partitioners.PARTITIONERS)
def test_partitioners_agree_with_librdkafka(name):
    _cluster, address = mock_kafka.start_cluster()  # the cluster stops when `_cluster` is collected
    producer = Producer({"bootstrap.servers": address, "partitioner": name, "log_level": 3})
    rng, delivered = np.random.default_rng(0), {}
    keys = [rng.bytes(size) for size in range(1, 60)]
    for key in keys:
        producer.produce("in", b"", key, on_delivery=lambda _, m: delivered.update({m.key(): m}))
    assert producer.flush(60) == 0
    expected = [PARTITIONERS[name](key, mock_kafka.PARTITIONS) for key in keys]
    assert [delivered[key].partition() for key in keys] == expected


@pytest.mark.parametrize("delay", [0, 5, 30])
@pytest.mark.parametrize("partitioner", ["murmur2", "custom"])
def test_moved_keys_do_not_page_and_one_that_stays_and_stops_does(topic, partitioner, delay):
    set_partitioner(topic, partitioner, 3)
    workers = [Worker(topic)]  # never restarted, and not assigned the new partition
    topic.run(workers, 30, KEYS)
    topic.count = 4
    topic.run(workers, delay, KEYS)
    set_partitioner(topic, partitioner, 4)
    topic.run(workers, 20, KEYS)
    assert not topic.list_records()
    key = find_key(partitioner, stays=True)
    topic.run(workers, 6, exclude_keys(key))
    assert topic.list_outcomes() == [(key, None)]


@pytest.mark.parametrize("stays", [False, True])
@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_a_key_that_stops_as_others_move_pages_on_time(topic, partitioner, stays):
    set_partitioner(topic, partitioner, 3)
    run_worker(topic, 30, KEYS)
    topic.count, key = 4, find_key(partitioner, stays)
    set_partitioner(topic, partitioner, 4)
    for minutes in 5, 30:
        run_worker(topic, minutes, exclude_keys(key))
        assert topic.list_outcomes() == [(key, None)]
    run_worker(topic, 10, KEYS)
    assert topic.list_outcomes() == [(key, None), (key, "recovered")]


@pytest.mark.parametrize("other_keys", [[], ["a0"]])
@pytest.mark.parametrize("silence", [None, "4m"])
@pytest.mark.parametrize("events", [1, 7, 20, 21, 22, 40])
def test_a_key_that_moves_and_then_stops_pages_once(topic, events, silence, other_keys):
    run_worker(topic, 30, ["b0", "c1", *other_keys], silence=silence)
    topic.count, topic.partitioner = 4, {"a0": 0, "b0": 3, "c1": 1}.get
    run_worker(topic, events, ["b0", "c1", *other_keys], silence=silence)
    assert not topic.list_records()
    for minutes in 6, 60:
        run_worker(topic, minutes, ["c1", *other_keys], silence=silence)
        assert topic.list_outcomes() == [("b0", None)]
    run_worker(topic, 30, ["b0", "c1", *other_keys], silence=silence)
    assert topic.list_outcomes() == [("b0", None), ("b0", "recovered")]


@pytest.mark.parametrize("counts", [(3, 4), (1, 2), (3, 6), (3, 4, 6), (2, 3, 5, 7, 8)])
@pytest.mark.parametrize("partitioner", ["murmur2", "custom"])
def test_a_new_group_pages_only_for_the_stops_in_a_topic_that_has_grown(topic, partitioner, counts):
    for i, topic.count in enumerate(counts):
        set_partitioner(topic, partitioner, topic.count)
        topic.run([], 35, exclude_keys(*KEYS[: i + 1]))
        topic.run([], 15, exclude_keys(*KEYS[: i + 2]))
    run_worker(topic, 1, exclude_keys(*KEYS[: len(counts) + 1]))
    assert sorted(topic.list_outcomes()) == [(key, None) for key in KEYS[1 : len(counts) + 1]]


def test_keys_that_move_with_a_change_of_partitioner_do_not_page(topic):
    for partitioner in "consistent", "murmur2":
        set_partitioner(topic, partitioner, 3)
        run_worker(topic, 40, KEYS)
    assert not topic.list_records()


def test_a_gap_in_a_backlog_pages_although_its_key_moves_later(topic):
    for minutes, keys in (30, ["a0", "b0"]), (10, ["a0"]), (10, ["a0", "b0"]):
        topic.run([], minutes, keys)
    topic.partitioner = {"a0": 0, "b0": 1}.get
    topic.run([], 30, ["a0", "b0"])
    run_worker(topic, 1, [])
    assert topic.list_outcomes() == [("b0", None), ("b0", "recovered")]


def test_a_tombstone_in_the_new_partition_retires_a_key_in_the_old(topic):
    run_worker(topic, 30, ["a0", "b0"])
    topic.partitioner = {"a0": 0, "b0": 1}.get
    run_worker(topic, 8, ["a0", "b0"])
    topic.send_message("b0", value=None)
    run_worker(topic, 30, ["a0"])
    assert not topic.list_records()


def test_a_key_is_tracked_across_partitions_in_a_backfill(topic):
    for minute in range(100):
        for key, partition in ("a", 0), ("b", int(minute >= 30)):
            if partition and minute % 2:
                continue  # a lost message
            value = {"at": 1.7e9 + 60 * minute, "up": 1}
            topic.messages[partition].append(
                (value, key.encode(), 1_800_000_000_000 + minute, None)
            )
    Worker(topic, time="at").read(0)
    assert len(topic.sent) == 130 and not topic.list_records()


def test_a_key_with_hours_of_clock_skew_is_located(topic):
    worker = Worker(topic)
    for minute in range(70):
        topic.partitioner = {"a0": 0, "c1": 1, "b0": int(minute >= 30)}.get
        topic.send_message("b0", topic.now - 7200)
        topic.run([worker], 1, ["a0", "c1"])
    assert not topic.list_records()


def test_the_last_events_of_a_moved_key_do_not_end_the_outage_that_follows(topic):
    def run_minutes(minutes, keys):
        for _ in range(minutes):
            slow = ["b0"] * (bool(keys) and topic.now % 600 == 0)
            topic.run([worker], 1, keys + slow)

    worker = Worker(topic)
    run_minutes(250, ["a0", "d0", "c1"])
    topic.partitioner = {"a0": 0, "d0": 0, "b0": 1, "c1": 1}.get
    run_minutes(15, ["a0", "d0", "c1"])
    run_minutes(120, [])
    assert topic.list_outcomes() == [(None, None)]


@pytest.mark.parametrize("partitioner", partitioners.PARTITIONERS)
def test_no_scan_runs_if_a_standard_partitioner_rules_out_a_move(topic, partitioner):
    set_partitioner(topic, partitioner, 3)
    run_worker(topic, 30, KEYS)
    run_worker(topic, 30, KEYS[5:])
    assert len(topic.list_records()) == 5 and not topic.scanned.total()


def test_scans_read_a_message_at_most_once_and_back_off_for_an_absent_key(topic):
    set_partitioner(topic, "custom", 3)
    workers = [Worker(topic, [0])]
    topic.run(workers, 30, KEYS)
    topic.count = 4
    set_partitioner(topic, "custom", 4)
    topic.run(workers, 30, KEYS)
    assert 0 < topic.scanned[3] <= len(topic.messages[3])

    keys = exclude_keys(next(key for key in KEYS if topic.partitioner(key) == 0))
    topic.run(workers, 300, keys)
    scanned, sent = topic.scanned[3], len(topic.messages[3])
    topic.run(workers, 256, keys)
    assert 0 < topic.scanned[3] - scanned < 0.1 * (len(topic.messages[3]) - sent)


def test_a_key_pages_if_the_scan_fails_and_closes_when_it_is_located(topic, caplog):
    worker = Worker(topic)
    topic.run([worker], 30, ["a0", "b0"])
    topic.partitioner, topic.is_reachable = {"a0": 0, "b0": 1}.get, False
    topic.run([worker], 6, ["a0", "b0"])
    assert topic.list_outcomes() == [("b0", None)] and "may page as silent" in caplog.text
    topic.is_reachable = True
    topic.run([worker], 30, ["a0", "b0"])
    assert topic.list_outcomes() == [("b0", None), ("b0", "recovered")]


def test_a_partition_that_all_keys_leave_stores_only_small_entries(topic, monkeypatch):
    monkeypatch.setattr(liveness, "_LOCATIONS_PER_LINE", 8)
    topic.partitioner = lambda key: 0
    run_worker(topic, 30, KEYS)
    topic.partitioner = lambda key: 1
    for _ in range(5):
        run_worker(topic, 6, KEYS)
        entries = topic.states[0][b""]
        assert len(entries[b"odavg paces"]) < log.HEAD.size + log.PAGE_BYTES
        assert [name for name in entries if b"paces" in name][-1] == b"odavg paces"
    assert not topic.list_records()


@pytest.mark.parametrize("partitioner", ["consistent", "custom"])
def test_a_slow_backlog_across_the_change_pages_for_no_moved_key(topic, partitioner):
    set_partitioner(topic, partitioner, 3)
    run_worker(topic, 5, KEYS[:24])
    topic.run([], 30, KEYS)
    topic.count = 4
    set_partitioner(topic, partitioner, 4)
    topic.run([], 20, KEYS)
    # by the wall clock, the timeouts expire long before the backlog is read
    for minutes in 1, 1, 40:
        worker = Worker(topic)
        worker.poll = lambda w=worker: [*(w.read(p, 4) for p in range(3)), w.run_tick()]
        topic.run([worker], minutes, KEYS)
        worker.commit_checkpoint()
    assert topic.offsets[0] > 0.9 * len(topic.messages[0]) and not topic.list_records()


def test_a_backlog_that_is_read_before_the_first_tick_pages_for_no_moved_key(topic):
    run_worker(topic, 30, ["a0", "b0"])
    topic.count, topic.partitioner = 4, {"a0": 0, "b0": 3}.get
    topic.run([], 20, ["a0", "b0"])
    Worker(topic).read(0)
    assert len(topic.sent) == 80 and not topic.list_records()


@pytest.mark.parametrize("stopped", [[], ["a0", "b0"]])
def test_a_partition_that_loses_all_its_keys_leaves_nothing_open(topic, stopped):
    keys = ["a0", "b0", "c1"]
    run_worker(topic, 30, keys)
    run_worker(topic, 10, [key for key in keys if key not in stopped])
    topic.count, topic.partitioner = 4, {"a0": 3, "b0": 1, "c1": 1}.get
    run_worker(topic, 30, keys)
    assert topic.list_outcomes() == ([("in:0:*", None), ("in:0:*", "recovered")] if stopped else [])


def test_a_topic_that_grows_while_it_is_down_stays_silent_until_it_is_back(topic):
    keys = ["a0", "b0", "c1"]
    run_worker(topic, 30, keys)
    run_worker(topic, 10, [])
    topic.count, topic.partitioner = 4, {"a0": 3, "b0": 1, "c1": 1}.get
    run_worker(topic, 30, [])
    assert topic.list_outcomes() == [(None, None)]
    run_worker(topic, 30, keys)
    assert [value["odavg_incident"]["outcome"] for value in topic.list_incident_messages()][
        -1
    ] == "recovered"
    assert topic.list_outcomes() == [(None, None), (None, "recovered")]


def open_incidents_and_move(topic, **options):
    """Open a deviation of b0, and a silence unless that is disabled, then move b0."""
    for value in [*create_noise(99)[:, 0], 1000.0]:
        topic.send_message("b0", value=value)
        topic.run([], 1, ["a0"])
    run_worker(topic, 10, ["a0"], **options)
    topic.count, topic.partitioner = 4, {"a0": 0, "b0": 3}.get


@pytest.mark.parametrize("ending", ["tombstone", "return"])
@pytest.mark.parametrize(("silence", "n"), [(None, 2), ("off", 1)])
def test_the_incidents_of_a_moved_key_get_one_close_each(topic, silence, n, ending):
    open_incidents_and_move(topic, silence=silence)
    run_worker(topic, 35, ["a0", "b0"], silence=silence)
    expected = n * [("b0", None)] + (n - 1) * [("b0", "recovered")] + [("b0", "new_normal")]
    assert topic.list_outcomes() == expected
    assert_paired(topic)

    topic.partitioner = lambda key: 0
    if ending == "tombstone":
        topic.send_message("b0", value=None)
    for values in create_noise(150, 1)[:, 0].reshape(3, -1):
        for value in values:
            topic.send_message("b0", value=value)
            topic.run([], 1, ["a0"])
        run_worker(topic, 1, [], silence=silence)
    assert sum("odavg_incident" in value for value in topic.sent) == len(expected)


def test_a_slow_key_that_stays_keeps_its_model_and_interval(topic):
    for hour in range(40):
        topic.send_message("a0", 3600 * (hour - 40))
    run_worker(topic, 1, [])
    topic.count = 4
    run_worker(topic, 15, [])
    topic.send_message("a0", 0)
    run_worker(topic, 300, [])
    assert topic.sent[40]["odavg_threshold"] and topic.list_outcomes() == [("a0", None)]


@pytest.mark.parametrize("keys", [["b0"], ["a0", "b0"]])
@pytest.mark.parametrize("outcome", ["recovered", "new_normal"])
def test_the_closes_of_a_moved_key_survive_a_kill_as_they_are_sent(topic, outcome, keys):
    def send_or_crash(value):
        topic.sent.append(value)
        if value.get("odavg_incident", {}).get("outcome") == outcome:
            topic.sent.pop()
            raise SystemExit

    open_incidents_and_move(topic)
    worker = Worker(topic)
    worker.send = send_or_crash
    with pytest.raises(SystemExit):
        topic.run([worker], 35, keys)
    run_worker(topic, 35, ["a0", "b0"])
    assert [outcome for key, outcome in topic.list_outcomes() if key == "b0"][2:] == [
        "recovered",
        "new_normal",
    ]
    assert_paired(topic)


@pytest.mark.parametrize("seed", [*range(6), 117, 142, 594])
def test_only_stopped_keys_page_under_random_moves_and_crashes(topic, seed):
    rng = np.random.default_rng(seed)
    assign, keys = PARTITIONERS[rng.choice(list(PARTITIONERS))], ALL_KEYS[: rng.choice([20, 60])]
    counts = [3, *sorted(rng.choice(range(4, 9), 2, replace=False).tolist())]
    # Each key has its own producer, which sees each new count up to 30 minutes late.
    refresh_minutes = {key: rng.integers([30, 70], [60, 100]) for key in keys}
    stops = {key: rng.integers(25, 110) for key in keys[:3]}
    topic.partitioner = lambda key: assign(
        key.encode(), counts[sum(refresh_minutes[key] <= minute)]
    )
    first_start, workers = rng.choice([0, 50, 120]), []
    for minute in range(200):
        topic.count = counts[(minute >= 30) + (minute >= 70)]
        if minute in (30, 70, first_start) or rng.random() < 0.05:
            assignments = [range(i, topic.count, 2) for i in range(2)]
            workers = [
                Worker(topic, assignment) for assignment in assignments if minute >= first_start
            ]
        active_keys = [key for key in keys if not 0 <= minute - stops.get(key, -99) < 50]
        topic.run(workers, 1, active_keys)
        for worker in workers:
            if rng.random() < 0.7:
                worker.commit_checkpoint()
    assert {key for key, _ in topic.list_outcomes()} == set(stops)
    assert_paired(topic)


@pytest.mark.parametrize("before", [0, 3])
def test_an_outage_in_a_backlog_is_one_incident_a_partition_although_keys_move(topic, before):
    set_partitioner(topic, "murmur2", 3)
    topic.run([], 30, KEYS)
    topic.count = 4
    set_partitioner(topic, "murmur2", 4)
    for minutes, keys in (before, KEYS), (20, []), (30, KEYS):
        topic.run([], minutes, keys)
    run_worker(topic, 30, KEYS)
    outages = [(f"in:{p}:*", outcome) for p in range(3) for outcome in (None, "recovered")]
    assert topic.list_outcomes() == outages


@pytest.mark.parametrize("before", [0, 3])
def test_a_gap_in_a_backlog_pages_although_the_old_partition_is_idle(topic, before):
    topic.run([], 30, ["b0", "c1"])
    topic.partitioner = lambda key: 1
    for minutes, keys in (before, ["b0", "c1"]), (20, ["c1"]), (30, ["b0", "c1"]):
        topic.run([], minutes, keys)
    run_worker(topic, 40, ["b0", "c1"])
    assert topic.list_outcomes() == [("b0", None), ("b0", "recovered")]
