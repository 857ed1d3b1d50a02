"""Timed events of several keys, with all that a real feed has, and checks of their records."""

from collections import Counter

import numpy as np
import pyarrow as pa

from tests.monitor.streams import START


def create_host_events(minutes=900):
    """Three hosts, as (key, time, event). One lapses, and once all do."""
    rng, rows, totals = np.random.default_rng(0), [], Counter()
    for i in range(minutes):
        for host in "abc":
            if (host == "b" and 300 <= i < 340) or 600 <= i < 630:
                continue
            totals[host] += int(rng.integers(90, 110)) * (50 if 400 <= i < 410 else 1)
            totals[host] *= i != 250
            x = {"cpu": rng.normal(20 + 200 * (host == "a" and 200 <= i < 220))}
            x |= {"sent_total": totals[host], "mode": str(rng.choice(["idle", "busy"]))}
            if i >= 150:
                x["late"] = rng.normal()
            if rng.random() > 0.05:
                x["patchy"] = rng.normal()
            if not (host == "c" and 450 <= i < 800):
                x["heat"] = rng.normal(50)
            time = START + 60 * i - 3600 * (i == 500 and host == "c")
            rows.append((host, None if i == 100 else time, x))
    return rows


def create_request_events(n=6000):
    """An access log of five requests a second, in which most fail for a while."""
    rng = np.random.default_rng(0)
    times = (START + np.cumsum(rng.exponential(0.2, n))).astype(int).tolist()
    rows = []
    for i, time in enumerate(times):
        failed = rng.random() < (0.9 if 4000 <= i < 4600 else 0.01)
        x = {"status": 500 if failed else 200, "path": f"/{min(rng.zipf(1.5), 30)}/"}
        rows.append(("web", time, x | {"latency": rng.lognormal(3, 0.3)}))
    return rows


def as_table(rows):
    """The events as an Arrow table, with the columns `key` and `time`."""
    names = dict.fromkeys(name for _, _, x in rows for name in x)
    keys, times, events = zip(*rows, strict=True)
    return pa.table({"key": keys, "time": times} | {n: [x.get(n) for x in events] for n in names})


def observe_with_timeouts(monitor, rows, advance=True):
    """Each event's score, and all records, from `advance` and `observe`."""
    scores, records = [], []
    for key, time, x in rows:
        records += monitor.advance(time) if advance and time is not None else []
        verdict = monitor.observe(x, key, time)
        scores.append(verdict.score)
        records += filter(None, [verdict.incident])
    return scores, records


def assert_paired(records):
    """Each incident has an id of its own, opens once, and then closes once."""
    events = {}
    for record in records:
        events.setdefault(record.id, []).append(record.event)
    assert events and all(result == ["open", "close"] for result in events.values()), events
