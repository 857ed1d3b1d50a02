"""A small fleet whose hosts in the east have an outage in its last ten minutes."""

import numpy as np

START, MINUTE_COUNT = 1_777_852_800, 600
END = START + 60 * (MINUTE_COUNT - 1)
HOSTS = {f"web-{n}": "east" if n < 3 else "west" for n in range(8)}
HTTP_SOURCE = '[[source]]\nname = "{}"\ntype = "http"\nkey = ["zone", "host"]\nsilence = "off"\n'


def make_events(hosts=HOSTS, faults=((MINUTE_COUNT - 10, MINUTE_COUNT),)):
    rng, events = np.random.default_rng(0), []
    for minute in range(MINUTE_COUNT):
        # Each fault is worse than the last, since one that has happened before scores lower.
        size = sum(900 * 10**n for n, (first, last) in enumerate(faults) if first <= minute < last)
        for host, zone in hosts.items():
            cpu, latency = rng.normal((30, 100), (1, 5)).round(2).tolist()
            latency = round(latency + size * (zone == "east"), 2)
            labels = {"time": START + 60 * minute, "zone": zone, "host": host}
            events.append(labels | {"cpu": cpu, "latency": latency})
    return events


def post_events(server, source, events, **headers):
    return server.client.post(f"/api/v1/sources/{source}/events", json=events, headers=headers)


def fill_source(server, source, events=None):
    """Post the fleet, and return the worst open group."""
    events = events or make_events()
    post_events(server, source, events).raise_for_status()
    server.wait_for_events(source, len(events))
    return next(g for g in server.fetch_json("status")["groups"] if g["source"] == source)
