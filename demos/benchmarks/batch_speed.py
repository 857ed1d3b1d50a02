"""Time the batch algorithms against scikit-learn's LOF."""

import argparse
import os
import time

import numpy as np
from sklearn.neighbors import LocalOutlierFactor
from threadpoolctl import threadpool_limits

from odavg_stream import batch

LOF_SHAPES = [(200_000, 1), (200_000, 3), (50_000, 6), (20_000, 10), (20_000, 36), (20_000, 100)]


def measure_seconds(function, *arguments, **options):
    """Return the best of three runs, or of fewer once they have taken two seconds."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def make_clusters(rng, n):
    """Five Gaussian clusters in three features, and one row in 200 scattered around them."""
    X = rng.normal(size=(n, 3)) + rng.uniform(-20, 20, (5, 3))[rng.integers(5, size=n)]
    X[::200] = rng.uniform(-30, 30, X[::200].shape)
    return X


def compare_speed(name, method, X, threads):
    seconds = measure_seconds(method, X, 20, n_jobs=threads)
    peer_seconds = measure_seconds(LocalOutlierFactor(20, n_jobs=threads).fit, X)
    shape, ratio = f"{len(X):,} x {X.shape[1]}", peer_seconds / seconds
    print(f"| `{name}` | {shape} | {seconds:.3f} | {peer_seconds:.2f} | {ratio:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1.0, help="share of the full row counts")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    threadpool_limits(options.threads)
    batch.odavg(np.eye(3))  # load or compile the kernels
    print("| call | table | seconds | scikit-learn's LOF | ratio |\n|---|---|---|---|---|")
    for n, width in LOF_SHAPES:
        X = np.random.default_rng(width).normal(size=(int(n * options.size), width))
        compare_speed("batch.lof", batch.lof, X, options.threads)
    X = make_clusters(np.random.default_rng(0), int(1_000_000 * options.size))
    compare_speed("batch.odavg", batch.odavg, X, options.threads)


if __name__ == "__main__":
    main()
