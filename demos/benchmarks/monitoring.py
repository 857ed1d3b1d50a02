"""The figures of `Monitor`: many keys, memory, and alerts on clean data."""

import argparse
import gc
import resource
import sys
import tempfile
import time
import tracemalloc
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from odavg_stream import ODAVG, Monitor

RATE = 1e-4
START = 1_767_225_600
WARM_UP_ROUNDS, TIMED_ROUNDS = 160, 20  # events of each key
CLEAN = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "counts, mean 3": lambda rng, shape: rng.poisson(3, shape).astype(float),
    "counts, mean 0.3": lambda rng, shape: rng.poisson(0.3, shape).astype(float),
    "random walk": lambda rng, shape: rng.normal(size=shape).cumsum(axis=0),
    "steady growth": lambda rng, shape: rng.normal(size=shape) + np.arange(shape[0])[:, None] / 50,
    "bursty": lambda rng, shape: rng.normal(size=shape) * np.exp(0.7 * draw_drift(rng, shape)),
}


def draw_drift(rng, shape):
    """Return noise of spread 1 that keeps its level for about fifty rows."""
    return lfilter([0.2], [1, -0.98], rng.normal(size=shape), axis=0)


def measure_rates(args):
    n, widths, runs = int(500_000 * args.size), (1, 3, 10), 4
    print(f"Alerts over those asked for (and pages), {runs} x {n:,} clean events, rate {RATE}")
    print(f"{'features':18}" + "".join(f"{d:>12}" for d in widths))
    for kind, draw in CLEAN.items():
        cells = []
        for d in widths:
            rng = np.random.default_rng(args.seed)
            results = [Monitor().observe_many(draw(rng, (n, d))) for _ in range(runs)]
            page_count = sum(record.event == "open" for run in results for record in run.incidents)
            cells.append(f"{np.mean([run.alerts for run in results]) / RATE:.2f} ({page_count})")
        print(f"{kind:18}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def get_peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def make_times(n):
    return START + 60.0 * np.arange(n)


def run_round_robin(n_keys, events_per_key, rng):
    """Return the events a second of keys of one feature that take turns, and their monitor."""
    monitor, keys = Monitor(), [f"host-{i}" for i in range(n_keys)]
    started_at = time.perf_counter()
    for now in make_times(events_per_key).tolist():
        for key, value in zip(keys, rng.normal(size=n_keys).tolist(), strict=True):
            monitor.observe({"cpu": value}, key, now)
    return n_keys * events_per_key / (time.perf_counter() - started_at), monitor


def measure_event_costs(key_count, live_count, rng):
    """Return the CPU µs of an event in `observe` and in `observe_many`, at ten features a key."""
    keys, features = [f"host-{i}" for i in range(key_count)], list("abcdefghij")
    times = iter(make_times(WARM_UP_ROUNDS + 2 * TIMED_ROUNDS).tolist())

    def observe_singly(X, now):
        for key, row in zip(keys, X.tolist(), strict=True):
            monitor.observe(dict(zip(features, row, strict=True)), key, now)

    def observe_in_bulk(X, now):
        monitor.observe_many(X, keys, np.full(key_count, now), features=features)

    def measure_round(observe):
        X, started_at = rng.normal(size=(key_count, len(features))), time.process_time()
        observe(X, next(times))
        return 1e6 * (time.process_time() - started_at) / key_count

    with Monitor(max_live_keys=live_count) as monitor:
        history_times = np.repeat(list(islice(times, WARM_UP_ROUNDS)), key_count)
        history = rng.normal(size=(len(history_times), len(features)))
        monitor.learn_many(history, keys * WARM_UP_ROUNDS, history_times, features=features)
        return [
            np.mean([measure_round(observe) for _ in range(TIMED_ROUNDS)])
            for observe in (observe_singly, observe_in_bulk)
        ]


def measure_eviction(args):
    rng, live_count = np.random.default_rng(args.seed), max(int(1500 * args.size), 10)
    measure_event_costs(2, 1, rng)  # loads every kernel
    print(f"Keys of ten features in turn, {live_count:,} in memory: CPU µs an event (and ratio)")
    print(f"{'keys':>8}{'observe':>16}{'observe_many':>16}")
    key_counts = [round(live_count * factor) for factor in (1, 1.1, 2)]
    rows = [measure_event_costs(key_count, live_count, rng) for key_count in key_counts]
    for key_count, row in zip(key_counts, rows, strict=True):
        cells = [f"{cost:.0f} ({cost / base:.1f})" for cost, base in zip(row, rows[0], strict=True)]
        print(f"{key_count:8,}" + "".join(f"{cell:>16}" for cell in cells))


def measure_keys(args):
    rng, key_count = np.random.default_rng(args.seed), max(int(10_000 * args.size), 2)
    run_round_robin(2, 100, rng)  # loads every kernel
    small_rate = np.median([run_round_robin(100, args.events_a_key, rng)[0] for _ in range(9)])
    rate, monitor = run_round_robin(key_count, args.events_a_key, rng)
    print(
        f"In turn, {args.events_a_key} events each: 100 keys at {small_rate:,.0f} events a second,"
    )
    megabytes = get_peak_megabytes()
    print(f"{key_count:,} at {rate:,.0f} ({rate / small_rate:.2f} of it), in {megabytes:.0f} MB")
    monitor.close()
    with tempfile.TemporaryDirectory() as directory:
        state, n = Path(directory, "state.db"), 10 * key_count
        with Monitor(state) as monitor:
            monitor.observe_many(rng.normal(size=(n, 1)), np.arange(n), np.full(n, START))
        print(f"{n:,} keys of one event: a state of {state.stat().st_size / 1e6:.1f} MB")
    measure_eviction(args)


def measure_memory(args):
    """Print a key's memory over one re-merge interval, in which its pending events accumulate."""
    event_count, key_count = int(50_000 * args.size) + 100, 20
    bounds = [0, *range(event_count, event_count + ODAVG().remerge_every, 128)]
    for width in (1, 10):
        X = np.random.default_rng(args.seed).normal(size=(bounds[-1], width))
        monitor, times, sizes = Monitor(), make_times(len(X)), []
        Monitor().observe_many(X, ["a"] * len(X), times)  # loads every kernel
        gc.collect()
        tracemalloc.start()
        for start, stop in pairwise(bounds):
            for key in range(key_count):
                monitor.observe_many(X[start:stop], [key] * (stop - start), times[start:stop])
            gc.collect()
            sys._clear_internal_caches()  # the type cache keeps method names that NumPy looks up
            sizes.append(tracemalloc.get_traced_memory()[0] / key_count / 1000)
        tracemalloc.stop()
        print(
            f"A key of {width} after {event_count:,} events: "
            f"{np.mean(sizes):.0f} KB on average, {max(sizes):.0f} KB at most"
        )


# The keys come first, since their memory is the peak of the whole process.
PARTS = {"keys": measure_keys, "memory": measure_memory, "rates": measure_rates}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--size", type=float, default=1.0, help="share of the full size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--events-a-key", type=int, default=600, help="for keys")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name, part in PARTS.items():
        if name in args.parts or not args.parts:
            part(args)
            print()


if __name__ == "__main__":
    main()
