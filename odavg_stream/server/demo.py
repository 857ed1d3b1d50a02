"""`odavg serve --demo`: a simulated fleet, posted to a source of type `http`."""

import itertools
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from threading import Event
from typing import cast

import numpy as np
import orjson
import pyarrow as pa

from odavg_stream.io.options import ReadOptions
from odavg_stream.jobs.background import run_in_background
from odavg_stream.jobs.score.run import Job
from odavg_stream.series.constants import DAY, MINUTE
from odavg_stream.server.catalog import QueueFullError
from odavg_stream.server.config import ServerConfig, SourceConfig
from odavg_stream.server.inbox import Inbox
from odavg_stream.server.service import Service
from odavg_stream.server.sources import SourcePlan
from odavg_stream.training.fleets import START_TIME, simulate_fleet

_NAME = "simulated-fleet"
_DAY_COUNT, _INTERVAL = 4, 60
_FAULT_AGE = 20 * MINUTE  # of the outage that is in progress when the replay reaches the present
_BATCH_ROWS = 10_000


def create_demo(directory: Path) -> tuple[ServerConfig, list[SourcePlan]]:
    """Return the demo's configuration and source, with a state in `directory`."""
    config = ServerConfig(
        state=directory / "odavg.db", source=[SourceConfig(name=_NAME, type="http")]
    )
    read = ReadOptions(key=("service", "zone", "host"), time="time")
    job = Job(_NAME, read, incidents=True, follow=True, monitor={"peer_by": ["service"]})
    return config, [SourcePlan(_NAME, "http", job, is_simulated=True)]


def _iter_batches(stop: Event) -> Iterator[pa.Table]:
    """Yield the rows up to the present, and each later one when it is due, in an endless cycle."""
    fleet = simulate_fleet(0, day_count=_DAY_COUNT, interval=_INTERVAL, fault_count=8)
    table = fleet.table.drop_columns(["time", "pod"])
    times = fleet.table["time"].cast(pa.int64()).to_numpy()
    outages = (cause.start for cause in fleet.causes if cause.kind in ("outage", "zone"))
    present = max(outages, default=START_TIME) + _FAULT_AGE
    shift = int((time.time() - present) // _INTERVAL * _INTERVAL)
    for cycle in itertools.count():
        shifted, start = times + shift + int(cycle * _DAY_COUNT * DAY), 0
        while start < len(table):
            end = min(int(np.searchsorted(shifted, time.time(), "right")), start + _BATCH_ROWS)
            if end > start:
                yield table[start:end].append_column("time", pa.array(shifted[start:end]))
            if stop.wait(0 if end > start else 1):
                return
            start = max(start, end)


def _post_batches(inbox: Inbox, stop: Event) -> None:
    for batch in _iter_batches(stop):
        lines = b"".join(orjson.dumps(row) + b"\n" for row in batch.to_pylist())
        while not stop.is_set():
            try:
                inbox.post_lines(lines)
                break
            except QueueFullError:
                stop.wait(1)


def replay_fleet(service: Service) -> AbstractContextManager[None]:
    """Post the fleet's events during the block."""
    inbox = cast(Inbox, service.get_source(_NAME).inbox)
    return run_in_background(partial(_post_batches, inbox), "odavg-demo")
