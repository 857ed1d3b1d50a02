"""`odavg serve` on a simulated fleet: its scoring rate, its size on disk, and its page loads.

    python -m demos.benchmarks.serve [--series 2000] [--days 14] [--scored-hours 24]

The last hours are scored by `odavg watch`, and by the server with a browser open. The days before
them are written to the history directly, by the functions that the server uses. It needs Chromium.
"""

import argparse
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from demos.benchmarks.local_prometheus import find_free_port
from demos.benchmarks.local_server import COMMAND, LocalServer, open_browser, poll_until
from odavg_stream import Monitor
from odavg_stream.server.catalog import get_source_state
from odavg_stream.server.history.points import PointBuffer
from odavg_stream.server.history.scores import merge_scores
from odavg_stream.training.fleets import FEATURES, START_TIME, simulate_fleet

CONFIG = '[[source]]\nname = "fleet"\ntype = "file"\npath = "fleet.csv"\nkey = ["host"]\n'
WARMUP_MINUTES = 10  # scored before the timing starts, so that start-up is not part of it
LOAD_COUNT = 5
WAIT_FOR_PAINT = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def create_lines(key_count, hours):
    """Return the lines of a CSV file with a row for each key and minute."""
    sizes = {"host_count": key_count // 3, "unlike_count": key_count % 3}
    fleet = simulate_fleet(0, day_count=hours / 24, interval=60, fault_count=2, **sizes)
    stream = pa.BufferOutputStream()
    pyarrow.csv.write_csv(fleet.table.select(["time", "host", *FEATURES]), stream)
    return stream.getvalue().to_pybytes().splitlines(keepends=True)


def compile_kernels(directory, hours):
    """Score a small fleet, so that no timed job has to compile."""
    (path := directory / "small.csv").write_bytes(b"".join(create_lines(9, hours)))
    command = [*COMMAND, "watch", str(path), "--key=host", f"--state={directory / 'small.db'}"]
    subprocess.run(command, capture_output=True, check=True)


def read_clocks(processes):
    """Return the wall clock, and the CPU time of `processes`, in seconds."""
    cpu_seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            cpu_seconds += sum(
                process.cpu_times()[:4]
            )  # with that of its children that have exited
    return np.array([time.perf_counter(), cpu_seconds])


def measure_scoring(process, path, lines, head_count, count_events):
    """Return the rows a second at which `process`, which follows `path`, scores the other `lines`.

    The first rate is by the clock, and the second by the CPU time of the process.
    """
    poll_until(lambda: count_events() == head_count - 1)
    rest, job = b"".join(lines[head_count:]), psutil.Process(process.pid)
    started_at = read_clocks([job])
    with path.open("ab") as file:
        file.write(rest)
    while count_events() < len(lines) - 1:
        time.sleep(0.25)
    return (len(lines) - head_count) / (read_clocks([job]) - started_at)


def measure_watch(directory, lines, head_count):
    (path := directory / "watched.csv").write_bytes(b"".join(lines[:head_count]))
    port = find_free_port()
    options = ["--follow", "--key=host", f"--state={directory / 'watch.db'}", "--metrics-keys=0"]
    command = [*COMMAND, "watch", str(path), *options, f"--metrics-port={port}"]

    def count_events():
        try:
            text = client.get(f"http://127.0.0.1:{port}/metrics").text
        except httpx.ConnectError:
            return 0
        return float(re.search(r"^odavg_events_total (\S+)", text, re.MULTILINE)[1])

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    client = httpx.Client(timeout=120, trust_env=False)  # a scrape waits for the current batch
    with client, subprocess.Popen(command, **quiet) as process:
        try:
            return measure_scoring(process, path, lines, head_count, count_events)
        finally:
            process.kill()


def measure_serve(directory, lines, head_count, page):
    (path := directory / "fleet.csv").write_bytes(b"".join(lines[:head_count]))
    with LocalServer(directory, CONFIG) as server:
        page.goto(server.url)
        rates = measure_scoring(
            server.process,
            path,
            lines,
            head_count,
            lambda: server.get_source("fleet")["event_count"],
        )
        server.process.terminate()
        server.process.wait()
    return rates


def fill_history(state, hour_count):
    """Write `hour_count` hours before the scored ones. Return the bytes of all history."""
    rng = np.random.default_rng(0)
    with Monitor(state, autocommit=False) as monitor:
        store, points = monitor.store, PointBuffer()
        series_ids = np.ravel(store.execute("SELECT id FROM history_series"))
        key_ids = np.ravel(store.execute("SELECT id FROM history_keys"))
        for hour in range(-hour_count, 0):
            times = START_TIME + 3600.0 * hour + 60 * np.arange(60)
            values = rng.normal((30, 30, 6), (1, 0.1, 0.1), (60 * len(series_ids), 3))
            points.add_points(series_ids.repeat(60), np.tile(times, len(series_ids)), values)
            points.flush(store)
            scores = rng.uniform(1, 1.5, 60 * len(key_ids))
            merge_scores(store, np.tile(key_ids, 60), times.repeat(len(key_ids)), scores)
        monitor.commit()
        return store.execute("SELECT sum(pgsize) FROM dbstat WHERE name LIKE '%history%'")[0][0]


def measure_page(browser, url, selector):
    """Return the time until a page is painted: with an empty cache, and the later median.

    Each is in seconds by the clock, and then in CPU seconds of the server and the browser.
    """
    durations = []
    with browser.new_context() as context:
        page = context.new_page()
        for _ in range(1 + LOAD_COUNT):
            page.goto("about:blank")
            started_at = read_clocks(psutil.Process().children(recursive=True))
            page.goto(url)
            page.evaluate(WAIT_FOR_PAINT)
            durations.append(read_clocks(psutil.Process().children(recursive=True)) - started_at)
            assert page.query_selector(selector), f"{url} lacks {selector}"
    return durations[0], np.median(durations[1:], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--scored-hours", type=int, default=24)
    options = parser.parse_args()
    key_count = options.series // len(FEATURES)
    lines, head_count = (
        create_lines(key_count, options.scored_hours),
        WARMUP_MINUTES * key_count + 1,
    )
    with tempfile.TemporaryDirectory() as name, open_browser() as browser:
        directory, page = Path(name), browser.new_page()
        compile_kernels(directory, options.scored_hours)
        watch_rates = measure_watch(directory, lines, head_count)
        serve_rates = measure_serve(directory, lines, head_count, page)
        page.close()
        for unit, watch, serve in zip(
            ("second", "CPU second"), watch_rates, serve_rates, strict=True
        ):
            print(
                f"rows a {unit}: watch {watch:,.0f}, serve {serve:,.0f}, ratio {serve / watch:.2f}"
            )
        state = get_source_state(directory / "odavg.db", "fleet")
        size = fill_history(state, 24 * options.days - options.scored_hours)
        print(f"history {size / 1e6:,.0f} MB, whole state {state.stat().st_size / 1e6:,.0f} MB")
        last_chart = f"figure:nth-of-type({len(FEATURES)}) [data-mark=value]"
        with LocalServer(directory, CONFIG) as server:
            for title, path, selector in (
                ("overview", "/?", ".legend"),
                ("key", "/key?source=fleet&key=web-00&", last_chart),
            ):
                for span in "24h", f"{options.days}d":
                    first, later = measure_page(
                        browser, f"{server.url}{path}range={span}", selector
                    )
                    times = "first load {:.2f} s ({:.2f} s of CPU), later {:.2f} s ({:.2f} s)"
                    print(f"{title}, {span}: {times.format(*first, *later)}")


if __name__ == "__main__":
    main()
