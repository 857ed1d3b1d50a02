"""A simulated topic, whose time replaces the clock of the Kafka step."""

import pytest

from odavg_stream.engines.kafka import idle, liveness, log, node, offsets, scanner
from tests.engines.kafka.simulation import SimulatedConsumer, Topic


@pytest.fixture
def topic(monkeypatch):
    topic = Topic()
    for module in idle, offsets, scanner, node, liveness:
        monkeypatch.setattr(module, "monotonic", lambda: topic.now)
    monkeypatch.setattr(scanner, "Consumer", lambda config: SimulatedConsumer(topic))
    monkeypatch.setattr(log, "PAGE_BYTES", 256)
    monkeypatch.setattr(log, "PAGES_PER_CHUNK", 4)
    return topic
