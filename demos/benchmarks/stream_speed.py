"""Speed of the streaming detector beside its peers, re-merges included, and how it scales."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from detection import GROUPS, PEERS, make_dict_runner
from river import datasets

from odavg_stream import ODAVG

ROUNDS = 5
LONG = 20_000  # events after which the early, frequent re-merges count for little
SLOW_ROWS = 10  # HalfSpaceTrees gets one row in this many: its time for an event is constant


def make_noise(n, d):
    return np.random.default_rng(0).normal(size=(n, d))


def score_in_bulk(X, seed):
    start = time.perf_counter()
    return ODAVG(seed=seed).score_learn_many(X), time.perf_counter() - start


def iter_labelled_streams(data):
    """Yield the labelled streams in the directory `data`, or if None river's Shuttle table."""
    if data is None:
        yield "shuttle", np.array([list(x.values()) for x, _ in datasets.Shuttle()], float)
        return
    for path in sorted(path for group in GROUPS for path in data.glob(f"{group}/*.npz")):
        with np.load(path) as arrays:
            yield f"{path.parent.name}/{path.stem}", arrays["X"]


def compare_peers(args):
    runs = [make_dict_runner(lambda seed: ODAVG(seed=seed)), score_in_bulk]
    runs += [PEERS["rcf3 OnlineIForest"], PEERS["river HalfSpaceTrees"]]
    print(f"Microseconds an event, from a new model, median of {ROUNDS} alternating rounds")
    headings = "single", "bulk", "rcf3", "HST", "rcf3/single", "HST/single", "rcf3/bulk"
    print(f"{'':32}{'events':>8}{'features':>9}" + "".join(f"{text:>12}" for text in headings))
    groups = {
        "all": [],
        f"{LONG:,}+ events, 3+ features": [],
        "shorter, 3+ features": [],
        "1 or 2 features": [],
    }
    all_streams, long, short, narrow = groups.values()
    for name, stream in iter_labelled_streams(args.data):
        X = stream[: int(100_000 * args.size)]
        all_streams.append(cells := measure_stream(X, runs))
        (narrow if X.shape[1] < 3 else long if len(X) >= LONG else short).append(cells)
        print_row(f"{name:32.32}{len(X):>8,}{X.shape[1]:>9}", cells)
    for name, rows in groups.items():
        if rows:
            print_row(f"median of {len(rows)}: {name}", np.median(rows, axis=0))


def measure_stream(X, runs):
    tables = [X, X, X, X[: len(X) // SLOW_ROWS]]
    rounds = [
        [run(rows, seed)[1] / len(rows) * 1e6 for run, rows in zip(runs, tables, strict=True)]
        for seed in range(ROUNDS)
    ]
    single, bulk, forest, trees = np.median(rounds, axis=0)
    return single, bulk, forest, trees, forest / single, trees / single, forest / bulk


def print_row(name, cells):
    print(f"{name:49}" + "".join(f"{cell:>12.2f}" for cell in cells), flush=True)


def measure_slowest_call(args):
    model, times = ODAVG(), np.empty(int(1e6 * args.size))
    gc.collect()
    for i, row in enumerate(make_noise(len(times), 9)):
        x = dict(enumerate(row.tolist()))
        start = time.perf_counter()
        model.score_one(x)
        model.learn_one(x)
        times[i] = time.perf_counter() - start
    print(f"Slowest of {len(times):,} calls at 9 features: {times.max() * 1e3:.2f} ms")


def measure_growth(args):
    model, X = ODAVG(), make_noise(int(100_000 * args.size), 10)
    for step in range(1, 101):
        X += 0.5  # drift
        start = time.perf_counter()
        model.learn_many(X)
        cost = (time.perf_counter() - start) / len(X) * 1e6
        if step in (1, 10, 100):
            size = len(model.to_bytes()) / 1000
            print(f"Up to event {model.n_learned:,}: {cost:.2f} µs each, checkpoint {size:.0f} KB")
    for d in 10, 100, 1000:
        X = make_noise(int(20_000 * args.size), d)
        print(f"{d:,} features: {score_in_bulk(X, 0)[1] / len(X) * 1e6:.1f} µs an event")


def measure_footprint(args):
    for d, n in (1, 1), (10, 1), (1, 20_000), (10, 20_000):
        X = make_noise(n, d)
        gc.collect()
        tracemalloc.start()
        models = [ODAVG() for _ in range(20)]
        for model in models:
            model.learn_many(X)
        gc.collect()
        kilobytes = tracemalloc.get_traced_memory()[0] / len(models) / 1000
        tracemalloc.stop()
        data = model.to_bytes()
        calls = ODAVG, model.to_bytes, partial(ODAVG.from_bytes, data)
        new, dump, load = (min(timeit.repeat(call, number=20)) / 20 * 1e6 for call in calls)
        print(
            f"{n:,} events of {d} features: {kilobytes:.1f} KB in memory, checkpoint "
            f"{len(data) / 1000:.1f} KB; µs to make {new:.0f}, dump {dump:.0f}, load {load:.0f}"
        )


def measure_compile_time(args):
    command = [Path(sys.executable).with_name("odavg"), "demo"]
    with tempfile.TemporaryDirectory() as cache:
        for state in "nothing compiled", "kernels cached":
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(command, env=environment, check=True, capture_output=True)
            print(f"odavg demo, {state}: {time.perf_counter() - start:.1f} s")


def main():
    parts = {
        "peers": compare_peers,
        "slowest": measure_slowest_call,
        "growth": measure_growth,
        "footprint": measure_footprint,
        "compile_time": measure_compile_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--size", type=float, default=1.0, help="scales the numbers of events")
    parser.add_argument("--data", type=Path, help="directory of the labelled data")
    args = parser.parse_args()
    make_dict_runner(lambda seed: ODAVG())(make_noise(2000, 2), 0)  # compiles
    score_in_bulk(make_noise(2000, 2), 0)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
