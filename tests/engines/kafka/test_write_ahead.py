"""Incidents that a worker opens before it crashes without committing."""

import numpy as np
import pytest

from tests.engines.kafka.simulation import Worker, assert_paired
from tests.monitor.streams import create_noise

pytestmark = pytest.mark.slow


def send_fault_and_gap(topic):
    """Send a fault of a0 at minute 100 and a gap of b0 from minute 97, both of which end."""
    for minute, value in enumerate(create_noise(250)[:, 0]):
        topic.send_message("a0", value=value + 1000 * (minute == 100))
        topic.run([], 1, ["b0"] * (not 97 <= minute < 120))


def read_messages(worker, n):
    for _ in range(n):
        worker.read(0, 1)
        worker.run_tick()


def read_with_crashes(topic, rng, uncommitted, get_options=dict):
    """Consume the topic with workers that each crash `uncommitted` messages past a commit."""
    while topic.offsets[0] < len(topic.messages[0]):
        worker = Worker(topic, **get_options())
        read_messages(worker, rng.integers(40))
        worker.commit_checkpoint()
        read_messages(worker, uncommitted)


def list_log_entries(topic):
    return [name for name in topic.states[0][b""] if b"ledger entry" in name]


def test_open_records_are_closed_if_new_settings_do_not_reproduce_them(topic):
    send_fault_and_gap(topic)
    read_messages(Worker(topic), 200)
    assert topic.list_outcomes() == [("a0", None), ("b0", None)]
    worker = Worker(topic, direction="down", silence="off")
    read_messages(worker, 500)
    worker.commit_checkpoint()
    assert topic.list_outcomes()[2:] == [("a0", "new_normal"), ("b0", "new_normal")]
    assert_paired(topic)
    assert not list_log_entries(topic)


@pytest.mark.parametrize("seed", range(5))
def test_crashes_do_not_change_incidents_under_equal_settings(topic, seed):
    send_fault_and_gap(topic)
    read_with_crashes(topic, np.random.default_rng(seed), 60)
    assert sorted(topic.list_outcomes(), key=str) == [
        (key, outcome) for key in ("a0", "b0") for outcome in ("recovered", None)
    ]
    assert not list_log_entries(topic)


@pytest.mark.parametrize("seed", range(10))
def test_no_incident_stays_open_under_random_settings(topic, seed):
    send_fault_and_gap(topic)
    rng, muted = np.random.default_rng(seed), {"direction": "down", "silence": "off"}
    read_with_crashes(topic, rng, 200, lambda: muted if rng.random() < 0.5 else {})
    last = {}
    for value in topic.sent:
        if record := value.get("odavg_incident"):
            last[record["id"]] = record["event"]
    assert last and set(last.values()) == {"close"}
