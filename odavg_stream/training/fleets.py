"""Fleets of hosts with known faults, each drawn from a seed."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from odavg_stream.series.constants import DAY, HOUR, MINUTE
from odavg_stream.training.signals import draw_log_uniform, smooth_noise

START_TIME = 1_777_852_800  # a Monday in May, months from any change of clocks
FEATURES = ("requests", "cpu", "memory", "latency_ms", "error_rate")
SERVICES = ("web", "api", "search")  # the hosts of each are alike
UNLIKE_SERVICE = "batch"  # each of its hosts has levels and a load of its own
ZONES = ("east", "west", "north")

type CauseKind = Literal["outage", "zone", "host", "silence", "drift"]

# By kind, the sets of symptoms to draw from: the factor for each feature that changes.
_SYMPTOMS: dict[CauseKind, list[dict[str, float]]] = {
    "outage": [
        {"error_rate": 40.0, "latency_ms": 6.0, "cpu": 0.5},
        {"requests": 0.1, "cpu": 0.3},
        {"error_rate": 60.0},
    ],
    "zone": [{"latency_ms": 5.0}, {"latency_ms": 4.0, "error_rate": 20.0}],
    "host": [{"cpu": 3.0}, {"memory": 1.6}, {"cpu": 2.5, "latency_ms": 3.0}],
    "silence": [{}],
    "drift": [{"memory": 1.5}, {"latency_ms": 1.8}, {"latency_ms": 1.7, "memory": 1.4}],
}
_KIND_CHANCES: dict[CauseKind, float] = {"outage": 0.4, "zone": 0.2, "host": 0.25, "silence": 0.15}
_NOISE_SHARES = np.array([0.03, 0.03, 0.005, 0.04, 0.15])  # by feature
_LOAD_SHARES = np.array([1.0, 0.8, 0.05, 0.2, 0.0])  # how far each feature follows the load


class Cause(NamedTuple):
    """One fault, from the Unix time `start` until `end`. A silence has no `features`."""

    kind: CauseKind
    start: float
    end: float
    hosts: list[str]
    features: list[str]


class SimulatedFleet(NamedTuple):
    """Rows in the order of time, the faults in them, and the Unix time of each rollout.

    The columns are `time`, the labels `service`, `zone`, `host` and `pod`, and `FEATURES`. A
    rollout gives each host of one service a new `pod`, and is no fault.
    """

    table: pa.Table
    causes: list[Cause]
    rollout_times: list[float]


@dataclass
class _Hosts:
    """The labels by host, and the rest by time and host."""

    services: np.ndarray
    zones: np.ndarray
    names: np.ndarray
    times: np.ndarray
    values: np.ndarray  # the last axis is the feature
    is_present: np.ndarray
    revisions: np.ndarray


def _draw_levels(rng: Generator) -> np.ndarray:
    ranges = (50, 2000), (12, 25), (30, 55), (20, 300), (0.05, 0.5)
    return np.array([draw_log_uniform(rng, *bounds) for bounds in ranges])


def _draw_load(rng: Generator, times: np.ndarray) -> np.ndarray:
    """Return a daily cycle about 1, on which the days differ a little."""
    cycle = 1 - rng.uniform(0.2, 0.5) * np.cos(2 * np.pi * (times / DAY - rng.uniform(0, 0.2)))
    return cycle * np.exp(0.03 * smooth_noise(rng, len(times), 6 * HOUR / (times[1] - times[0])))


def _create_hosts(rng: Generator, times: np.ndarray, host_count: int, unlike_count: int) -> _Hosts:
    services = np.array([*np.repeat(SERVICES, host_count), *[UNLIKE_SERVICE] * unlike_count])
    numbers = [*range(host_count)] * len(SERVICES) + [*range(unlike_count)]
    names = np.array([f"{name}-{n:02}" for name, n in zip(services, numbers, strict=True)])
    shared = {service: (_draw_levels(rng), _draw_load(rng, times)) for service in SERVICES}
    values = np.empty((len(times), len(names), len(FEATURES)))
    for index, service in enumerate(services):
        if service in shared:
            levels, load = shared[service]
        else:
            walk = smooth_noise(rng, len(times), 2 * DAY / (times[1] - times[0]))
            levels, load = _draw_levels(rng), np.exp(0.25 * walk)
        levels = levels * rng.lognormal(0, 0.03, len(FEATURES))
        noise = rng.lognormal(0, _NOISE_SHARES, (len(times), len(FEATURES)))
        values[:, index] = levels * (1 + _LOAD_SHARES * (load[:, None] - 1)) * noise
    zones, shape = np.array(ZONES)[np.array(numbers) % len(ZONES)], values.shape[:2]
    return _Hosts(services, zones, names, times, values, np.ones(shape, bool), np.zeros(shape, int))


def _draw_kind(rng: Generator) -> CauseKind:
    return list(_KIND_CHANCES)[rng.choice(len(_KIND_CHANCES), p=list(_KIND_CHANCES.values()))]


def _inject_cause(
    rng: Generator, hosts: _Hosts, kind: CauseKind, start: float, is_free: np.ndarray
) -> Cause:
    """Apply a fault to some of the hosts that are free, and mark those as no longer so."""
    first = rng.choice(np.flatnonzero(is_free & (hosts.services != UNLIKE_SERVICE)))
    is_hit = hosts.names == hosts.names[first]
    if kind in ("outage", "zone", "silence"):
        labels = hosts.services if kind == "outage" else hosts.zones
        is_hit = is_free & (labels == labels[first])
    is_free &= ~is_hit
    symptoms, times = _SYMPTOMS[kind][rng.integers(len(_SYMPTOMS[kind]))], hosts.times
    interval = times[1] - times[0]
    end = start + max(rng.uniform(30, 120) * MINUTE, 8 * interval)
    end = times[-1] + interval if kind == "drift" else end
    for index in np.flatnonzero(is_hit):
        # A fault reaches its hosts within a few minutes of each other.
        is_inside = (times >= start + rng.uniform(0, 3 * MINUTE)) & (times < end)
        progress = (times[is_inside] - start) / (end - start) if kind == "drift" else 1.0
        hosts.is_present[is_inside, index] &= kind != "silence"
        for feature, factor in symptoms.items():
            hosts.values[is_inside, index, FEATURES.index(feature)] *= 1 + (factor - 1) * progress
    return Cause(kind, float(start), float(end), hosts.names[is_hit].tolist(), list(symptoms))


def _inject_rollout(rng: Generator, hosts: _Hosts, start: float) -> None:
    """Replace the pods of one service, one after another within ten minutes."""
    indices = np.flatnonzero(hosts.services == rng.choice(SERVICES))
    starts = start + np.linspace(0, 10 * MINUTE, len(indices))
    hosts.revisions[:, indices] += hosts.times[:, None] >= starts


def _build_table(hosts: _Hosts) -> pa.Table:
    rows, indices = np.nonzero(hosts.is_present)
    columns = {"time": pa.array(hosts.times[rows], pa.timestamp("s", "UTC"))}
    for name, labels in ("service", hosts.services), ("zone", hosts.zones), ("host", hosts.names):
        columns[name] = pa.array(labels).take(indices)
    revision_count = hosts.revisions.max() + 1
    pods = [f"{name}-r{revision}" for name in hosts.names for revision in range(revision_count)]
    columns["pod"] = pa.array(pods).take(indices * revision_count + hosts.revisions[rows, indices])
    values = hosts.values[rows, indices].round(4)
    return pa.table(columns | dict(zip(FEATURES, values.T, strict=True)))


def simulate_fleet(
    seed: int,
    *,
    day_count: float = 8,
    host_count: int = 9,
    unlike_count: int = 6,
    interval: int = 300,
    fault_count: int = 5,
    drift_count: int = 1,
    rollout_count: int = 2,
    start_time: int = START_TIME,
) -> SimulatedFleet:
    """Return three services of `host_count` like hosts each, and `unlike_count` other hosts.

    Each host has a row every `interval` seconds. The first third of the time is clean. The rest has
    `fault_count` faults of a service, a zone or a host, half of which overlap with a further,
    unrelated one on other hosts. `drift_count` hosts leave their peers slowly until the end.

    >>> fleet = simulate_fleet(0, day_count=3, host_count=4, unlike_count=0, fault_count=0)
    >>> fleet.table.shape, [cause.kind for cause in fleet.causes]
    ((10368, 10), ['drift'])
    """
    rng = np.random.default_rng([3, seed])
    times = start_time + interval * np.arange(round(day_count * DAY / interval))
    hosts = _create_hosts(rng, times, host_count, unlike_count)
    first, last = times[len(times) // 3], times[-1]
    is_steady = np.ones(len(hosts.names), bool)
    causes = [
        _inject_cause(rng, hosts, "drift", first + rng.uniform(0, 0.2) * (last - first), is_steady)
        for _ in range(drift_count)
    ]
    for index in range(fault_count):
        start = first + (index + rng.uniform(0.1, 0.5)) / fault_count * (last - first)
        is_free = np.ones(len(hosts.names), bool)
        kind = _draw_kind(rng) if index else "outage"
        causes.append(cause := _inject_cause(rng, hosts, kind, start, is_free))
        if rng.random() < 0.5:
            start = rng.uniform(cause.start, cause.end)
            causes.append(_inject_cause(rng, hosts, _draw_kind(rng), start, is_free))
    rollout_times = np.sort(rng.uniform(first, last - HOUR, rollout_count)).tolist()
    for start in rollout_times:
        _inject_rollout(rng, hosts, start)
    causes.sort(key=lambda cause: cause.start)
    return SimulatedFleet(_build_table(hosts), causes, rollout_times)
