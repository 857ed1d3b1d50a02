"""Time `odavg detect`, measure its peak memory, and compare it with scikit-learn's detectors.

    python demos/benchmarks/detect_scale.py [--rows 20000000] [--only scale] [--data DIRECTORY]

Times are of a real process, start-up included. The files go to a temporary directory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

COMMAND = [str(Path(sys.executable).with_name("odavg")), "detect"]
CHUNK_ROWS = 500_000
PLANTED = 10  # rows far from every cluster, spread evenly through a table


def make_clusters(random, n):
    centres = np.random.default_rng(0).normal(0, 10, (5, 3))
    return centres[random.integers(5, size=n)] + random.normal(size=(n, 3))


SHAPES = {
    "clusters": make_clusters,
    "heavy duplicates": lambda random, n: make_clusters(random, n).round(),
    "sorted": lambda random, n: np.sort(make_clusters(random, n), axis=0),
    "heavy tails": lambda random, n: random.standard_cauchy((n, 3)),
    "30 features": lambda random, n: random.normal(size=(n, 30)),
}


def write_table(path, n_rows, shape="clusters", seed=0):
    """Write a table in the format of the extension; return the numbers of its planted rows."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    random = np.random.default_rng(seed)
    planted = np.linspace(0, n_rows - 1, PLANTED).astype(int)
    writer = None
    with path.open("wb") as file:
        for start in range(0, n_rows, CHUNK_ROWS):
            X = SHAPES[shape](random, min(CHUNK_ROWS, n_rows - start))
            indices = planted[(planted >= start) & (planted < start + len(X))] - start
            directions = random.normal(size=(len(indices), X.shape[1]))
            X[indices] = 80 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
            table = pa.table({f"x{j}": x for j, x in enumerate(X.round(6).T)})
            if path.suffix == ".parquet":
                writer = writer or pa.parquet.ParquetWriter(file, table.schema)
                writer.write_table(table)
            elif path.suffix == ".csv":
                pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=not start))
            else:
                import polars

                polars.from_arrow(table).write_ndjson(file)
        if writer:
            writer.close()
    return planted


def run_detect(*arguments):
    """Return the command's seconds, its peak memory in MB, and its output."""
    start_time = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(output)
    return time.perf_counter() - start_time, get_peak_megabytes(usage), output


def get_peak_megabytes(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure_table(directory, n_rows, suffix, shape, repeats):
    path = directory / f"table{suffix}"
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
        planted = pool.submit(write_table, path, n_rows, shape).result()
    print(f"{n_rows:>11,} {suffix[1:]:8} {shape:17}", end="")
    figures, output = [], directory / "top.jsonl"
    for name, options in (("default", []), ("odavg", ["--method", "odavg"])):
        runs = [run_detect(path, "--top", PLANTED, "-o", output, *options) for _ in range(repeats)]
        seconds, peak = min(run[0] for run in runs), max(run[1] for run in runs)
        top = {json.loads(line)["odavg_row"] for line in output.read_text().splitlines()}
        hits = f"{len(top & set(planted))}/{PLANTED}" if shape != "heavy tails" else ""
        print(f" | {name} {seconds:6.2f} s {peak:4.0f} MB {hits:>5}", end="")
        figures.append((seconds, peak))
    print(flush=True)
    return figures[0]


def measure_forest(path):
    """Time an isolation forest on all cores, from the moment that the table is in memory."""
    import joblib
    import pandas as pd
    from sklearn.ensemble import IsolationForest

    X = pd.read_parquet(path).to_numpy()
    start_time = time.perf_counter()
    with joblib.parallel_config("threading", n_jobs=-1):  # or it would score on one core
        IsolationForest(n_jobs=-1, random_state=0).fit(X).score_samples(X)
    return time.perf_counter() - start_time


def compare_forest(directory, args):
    seconds, _ = measure_table(directory, args.rows, ".parquet", "clusters", args.repeats)
    with ProcessPoolExecutor(1) as pool:
        peer_seconds = pool.submit(measure_forest, directory / "table.parquet").result()
    ratio = peer_seconds / seconds
    print(f"an isolation forest takes {peer_seconds:.1f} s, {ratio:.1f} times that (target: 10)")


def measure_scaling(directory, args):
    for suffix in args.formats:
        sizes = args.rows // 10, args.rows
        small, large = (
            measure_table(directory, n, f".{suffix}", "clusters", args.repeats) for n in sizes
        )
        print(f"ten times the rows take {large[0] / small[0]:.1f} times as long (target: 12)")
        print(f"the peak is {large[1]:.0f} MB (target: 500)\n")


def measure_shapes(directory, args):
    n = args.rows // 20
    measure_table(directory, 100, ".csv", "clusters", args.repeats)
    for suffix in (".csv", ".jsonl"):
        measure_table(directory, n, suffix, "clusters", args.repeats)
    for shape in SHAPES:
        measure_table(directory, n, ".parquet", shape, args.repeats)


def measure_accuracy(directory, args):
    """Print the share of labelled outliers in the top n, where n is their number."""
    if not args.data:
        print("accuracy needs --data")
        return
    import pyarrow as pa
    import pyarrow.parquet
    from sklearn.ensemble import IsolationForest
    from sklearn.neighbors import LocalOutlierFactor
    from sklearn.preprocessing import StandardScaler

    from odavg_stream.jobs.detect import detect
    from odavg_stream.jobs.detect.ranking import rank_files

    def rank_by_lof(X):
        return LocalOutlierFactor().fit(X).negative_outlier_factor_.argsort(kind="stable")[:n]

    methods = {
        "default": lambda: rank_files(path, n).rows,
        "--method odavg": lambda: detect(path, n).rows,
        "--scale": lambda: detect(path, n, scale=True).rows,
        "--bounds data": lambda: detect(path, n, bounds="data").rows,
        "--method lof": lambda: detect(path, n, method="lof").rows,
        "sklearn forest": lambda: (
            IsolationForest(random_state=0).fit(X).score_samples(X).argsort()[:n]
        ),
        "sklearn LOF": lambda: rank_by_lof(X),
        "standardised": lambda: rank_by_lof(StandardScaler().fit_transform(X)),
    }
    print(f"{'':18}", *(f"{name:>15}" for name in methods))
    shares = []
    for source in sorted((args.data / "shuffled").glob("*.npz")):
        data, path = np.load(source), directory / "labelled.parquet"
        pa.parquet.write_table(pa.table({f"x{j}": x for j, x in enumerate(data["X"].T)}), path)
        X, y, n = data["X"], data["y"], int(data["y"].sum())
        shares.append([y[method()].sum() / n for method in methods.values()])
        print(f"{source.stem:18}", *(f"{share:15.2f}" for share in shares[-1]), flush=True)
    print(f"{'mean':18}", *(f"{share:15.3f}" for share in np.mean(shares, axis=0)))


def main():
    parts = {
        "scale": measure_scaling,
        "forest": compare_forest,
        "shapes": measure_shapes,
        "accuracy": measure_accuracy,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of these counts")
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--data", type=Path, help="the directory that has shuffled/*.npz")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_table(Path(directory, "warm.csv"), 1000)
        for options in ([], ["--method", "odavg"]):
            run_detect(Path(directory, "warm.csv"), *options)  # a first run compiles
        for name in [args.only] if args.only else parts:
            parts[name](Path(directory), args)


if __name__ == "__main__":
    main()
