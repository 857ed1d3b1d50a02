"""Replay a week of a real Prometheus, against only fetching and parsing the same responses.

    python demos/benchmarks/prometheus_replay.py [--series 1000] [--days 7] [--directory DIR]

It needs `prometheus` and `promtool`. `--directory` keeps the history for the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from local_prometheus import backfill_series, create_prometheus

from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.feed import BATCH_SAMPLES
from odavg_stream.engines.prometheus.series import Query, fetch_series

STEP, DAY = 60, 86_400
ODAVG = str(Path(sys.executable).with_name("odavg"))


def generate_history(count, times):
    """Yield daily waves with noise, at the full precision that a rate has."""
    random = np.random.default_rng(0)
    for k in range(count):
        wave = 100 + 30 * np.sin(2 * np.pi * (np.array(times) / DAY + random.random()))
        yield f'load{{host="web-{k}"}}', times, random.normal(wave, 3).tolist()


def fetch_samples(url, count, times):
    """Get the samples as arrays, in batches of the command's size."""
    client, size, samples = PrometheusClient(url), BATCH_SAMPLES // count, 0
    for offset in range(0, len(times), size):
        part = times[offset : offset + size]
        matrix, _ = fetch_series(
            client, Query.from_text("load"), 1000 * part[0], 1000 * part[-1], 1000 * STEP
        )
        samples += sum(len(series.times) for series in matrix)
    assert samples == count * len(times)


def run_replay(url, times):
    """Run the command, and return its CPU seconds and peak memory in MB."""
    time_range = "--since", str(times[0]), "--until", str(times[-1])
    command = [ODAVG, "prometheus", "--url", url, "--query", "load", *time_range]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--directory", "--folder", type=Path)
    args = parser.parse_args()
    end = int(time.time()) // DAY * DAY
    times = range(end - args.days * DAY, end, STEP)
    with tempfile.TemporaryDirectory() as temporary_directory:
        parent = args.directory or Path(temporary_directory)
        directory = parent / f"{args.series}-{args.days}-{end}"
        if not directory.exists():
            parent.mkdir(exist_ok=True)
            backfill_series(directory, generate_history(args.series, times))
        with create_prometheus(directory) as server:
            run_replay(server.url, times[:100])  # a first run compiles
            start_time, cpu = time.perf_counter(), time.process_time()
            fetch_samples(server.url, args.series, times)
            fetched, cpu = time.perf_counter(), time.process_time() - cpu
            server_cpu = sum(psutil.Process(server.process.pid).cpu_times()[:2])
            replay_cpu, memory = run_replay(server.url, times)
            fetch_s, replay_s = fetched - start_time, time.perf_counter() - fetched
    print(f"{args.series * len(times):,} samples of {args.series:,} series")
    print(f"fetch and parse  {fetch_s:5.1f} s, {cpu:5.1f} s of CPU, the server {server_cpu:.1f} s")
    print(f"replay           {replay_s:5.1f} s, {replay_cpu:5.1f} s of CPU, {memory:.0f} MB")
    print(f"ratio            {replay_s / fetch_s:5.2f}")


if __name__ == "__main__":
    main()
