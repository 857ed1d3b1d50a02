"""Like hosts as an array by time, host and feature, for a test to add its own faults to."""

from dataclasses import dataclass

import numpy as np

from odavg_stream import Monitor
from odavg_stream.training.fleets import START_TIME

HOUR, DAY = 3600, 86_400
FEATURES = ["requests", "cpu", "latency", "errors"]
REQUESTS, CPU, LATENCY, ERRORS = range(4)


def create_monitor(state=None, **settings):
    """Return a monitor that only a clear fault pages, so that no test counts a mild false alarm."""
    return Monitor(state, **{"threshold": 6} | settings)


@dataclass
class Hosts:
    """Times are seconds from `start`. A row whose values are all NaN is not sent."""

    seconds: np.ndarray
    values: np.ndarray
    keys: np.ndarray  # by time and host
    features: list
    start: float
    history_seconds: float = 0.0  # the rows before this are learned, and raise nothing

    def select_span(self, start, end=np.inf):
        return slice(*self.seconds.searchsorted([start, end]))

    def rename_host(self, host, start, suffix="-new"):
        self.keys[self.select_span(start), host] += suffix

    def list_rows(self, start=0, end=np.inf):
        """Return the values, keys and Unix times of the rows from `start` until `end`."""
        span = self.select_span(start, end)
        times, hosts = np.nonzero(~np.isnan(self.values[span]).all(axis=2))
        keys = self.keys[span][times, hosts].tolist()
        return self.values[span][times, hosts], keys, self.start + self.seconds[span][times]

    def send_rows(self, monitor, start=0, end=np.inf, **options):
        """Return the verdicts on those rows."""
        if start < self.history_seconds:
            history, start = self.list_rows(start, self.history_seconds), self.history_seconds
            monitor.learn_many(*history, features=self.features, **options)
        rows = self.list_rows(start, end)
        return monitor.observe_many(*rows, features=self.features, advance=True, **options)

    def list_records(self, monitor=None, start=0, end=np.inf, **options):
        """Return the records of those rows, with times in seconds from the start."""
        records = self.send_rows(monitor or create_monitor(), start, end, **options).incidents
        return [record._replace(time=record.time - self.start) for record in records]

    def list_opened(self, monitor=None, start=0, end=np.inf, **options):
        records = self.list_records(monitor, start, end, **options)
        return [record for record in records if record.event == "open"]


def wrap_values(values, features, interval=300, start=START_TIME, history_seconds=DAY):
    keys = np.array([[f"host-{host}" for host in range(values.shape[1])]] * len(values), object)
    seconds = float(interval) * np.arange(len(values))
    return Hosts(seconds, values, keys, features, start, history_seconds)


def create_hosts(day_count=3, host_count=6, interval=300, seed=0, start=START_TIME):
    """Return hosts whose requests and cpu peak at noon, with 3% noise."""
    rng, count = np.random.default_rng(seed), round(day_count * DAY / interval)
    load = 1 - 0.4 * np.cos(2 * np.pi * np.arange(count) * interval / DAY)
    levels = np.column_stack([200 * load, 5 + 20 * load, np.full((count, 2), (90, 0.2))])
    values = levels[:, None] * rng.normal(1, 0.02, (host_count, 4))
    return wrap_values(values * rng.normal(1, 0.03, values.shape), FEATURES, interval, start)


def create_series(values, feature, interval=300, start=START_TIME):
    """Return one host with one feature."""
    return wrap_values(np.array(values, float)[:, None, None], [feature], interval, start, 0)


def count_pages(records):
    return len({record.group_id for record in records if record.event == "open"})
