"""Seeded streams, and a row-by-row run to compare the bulk calls with."""

import numpy as np

from odavg_stream import Monitor
from odavg_stream.monitor import summarise

FEATURES = ["a", "b", "c"]
START = 1_767_225_600  # a midnight
DAY = 1440


def create_noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, len(FEATURES)))


def to_event(row):
    return dict(zip(FEATURES, row.tolist(), strict=True))


def create_faulty_rows(n=9000, n_keys=3, seed=0):
    """Interleaved keys with lone spikes, a short fault and a fault that stays."""
    rng = np.random.default_rng(seed)
    X = create_noise(n, seed)
    X[rng.choice(n, n // 300), 2] += 9
    X[n // 3 : n // 3 + 20 * n_keys, 0] += 30
    X[2 * n // 3 :, 1] -= 15
    return X, [f"host-{k}" for k in rng.integers(n_keys, size=n)]


def observe_singly(monitor, X, keys):
    verdicts = [monitor.observe(to_event(row), key) for row, key in zip(X, keys, strict=True)]
    return {
        "scores": [v.score for v in verdicts],
        "thresholds": [v.threshold for v in verdicts],
        "alerts": [v.alert for v in verdicts],
        "reasons": [v.reasons for v in verdicts if v.alert],
        "incidents": [v.incident for v in verdicts if v.incident],
    }


def join_results(parts):
    """The results of several bulk calls, in the form that `one_by_one` gives."""
    assert not any(part.errors for part in parts)
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts]).tolist()
        for name in ("scores", "thresholds", "alerts")
    }
    return {
        **columns,
        "reasons": [reasons for part in parts for reasons in part.reasons.values()],
        "incidents": [record for part in parts for record in part.incidents],
    }


def observe_in_bulk(monitor, X, keys=None):
    return monitor.observe_many(X, keys, features=FEATURES)


def observe_timed(X, step=60, features=None, **settings):
    """The verdicts of a new monitor on rows that are `step` seconds apart."""
    X = X[:, None] if np.ndim(X) == 1 else X
    times = START + step * np.arange(len(X))
    return Monitor(**settings).observe_many(X, times=times, features=features)


def create_daily_wave(rng, days, day=288):
    """From 100 at midnight to 1,000 at noon, with 4% noise."""
    clean = 550 - 450 * np.cos(2 * np.pi * np.arange(days * day) / day)
    return clean * rng.normal(1, 0.04, len(clean))


def list_pages(result):
    return [record for record in result.incidents if record.event == "open"]


def assert_pages(result, faults, after=0, within=5):
    """Each fault has one page soon after its first row, and there is no other from `after` on."""
    pages = [record for record in list_pages(result) if record.row >= after]
    summaries = [(record.row, summarise(record.reasons)) for record in pages]
    assert len(pages) == len(faults), summaries
    assert all(0 <= r.row - row <= within for r, row in zip(pages, faults, strict=True)), summaries
