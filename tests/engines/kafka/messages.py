"""Runs `MessageScorer` without a cluster."""

import json
from types import SimpleNamespace

from odavg_stream.engines.kafka.step import MessageScorer


class State(dict):
    get_bytes = dict.get
    set_bytes = dict.__setitem__

    def delete(self, name):
        self.pop(name, None)


class Transaction:
    """The states of one partition between two commits."""

    def __init__(self, states):
        self._states = states

    def as_state(self, prefix, timestamp=None):
        return self._states.setdefault(prefix, State())


def create_scorer(**options):
    """Return a function that scores a message of one key with a new `MessageScorer`."""
    scorer = MessageScorer(**options)

    def score_event(x, state, offset=0, timestamp=0):
        value = None if x is None else json.dumps(x).encode()
        source = SimpleNamespace(topic="in", partition=0, offset=offset)
        transaction = Transaction({b"k": state, b"": vars(state).setdefault("liveness", State())})
        partition = scorer.partitions.load_partition(0, transaction)
        return scorer.score_message(value, b"k", timestamp, None, source, partition)[0]

    return score_event


def score_events(events, state=None):
    """Return the scores that a new worker gives to the messages of one key."""
    score_event, state = create_scorer(), State() if state is None else state
    return [score_event(x, state)["odavg_score"] for x in events]
