"""Watch three hosts through a fault, a lasting change and a restart."""

import argparse
import tempfile
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

import numpy as np

from odavg_stream import Monitor
from odavg_stream.monitor import summarise

# Mean CPU and latency. One host's normal values would be anomalous on another.
HOST_MEANS = {"web-1": (30, 120), "web-2": (35, 130), "db-1": (80, 8)}


def generate_events(minutes):
    """Yield (host, time, event). web-2 is slow for an hour, and db-1's CPU drops permanently."""
    rng = np.random.default_rng(0)
    for minute in range(minutes):
        for host, means in HOST_MEANS.items():
            cpu, latency = rng.normal(1, 0.05, 2) * means
            if host == "web-2" and 0 <= minute - minutes // 4 < 60:
                latency *= 4
            if host == "db-1" and minute >= minutes // 3:
                cpu -= 50
            time = datetime(2026, 1, 1) + timedelta(minutes=minute)
            yield host, time, {"cpu": cpu, "latency_ms": latency}


def print_incidents(state, events):
    with Monitor(state) as monitor:
        for host, time, event in events:
            if incident := monitor.observe(event, key=host, time=time).incident:
                summary = incident.outcome or summarise(incident.reasons)
                print(f"{time:%b %d %H:%M}  {incident.event:5}  {incident.id:11}  {summary}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20_000)
    minutes = parser.parse_args(argv).minutes
    events = generate_events(minutes)
    with tempfile.TemporaryDirectory() as directory:
        state = Path(directory) / "state.db"
        print_incidents(state, islice(events, len(HOST_MEANS) * (minutes // 4 + 30)))
        print("restarting in the middle of the incident")
        print_incidents(state, events)


if __name__ == "__main__":
    main()
