"""Time detection on a local Dask cluster with one worker and with two, and measure their memory.

    python demos/benchmarks/dask_scale.py [--rows 100000000] [--directory DIRECTORY]

The times are of whole runs on a cluster that is already up, as with `--dask ADDRESS`. The
default size needs 2.5 GB of disk.
"""

import argparse
import resource
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from detect_scale import get_peak_megabytes, write_table

from odavg_stream.engines.dask import connect
from odavg_stream.jobs.detect import detect

FILES = 20


def write_files(directory, n_rows):
    paths = [directory / f"part-{n_rows}-{i:02}.parquet" for i in range(FILES)]
    for i, path in enumerate(paths):
        if not path.exists():
            write_table(path, n_rows // FILES, seed=i)
    return paths


def measure_detect(paths, executor):
    start_time = time.perf_counter()
    result = detect(paths, 100, executor=executor)
    return time.perf_counter() - start_time, result


def is_same_result(result, other):
    return (
        result.settings.arguments() == other.settings.arguments()
        and np.array_equal(result.survivors.rows, other.survivors.rows)
        and np.array_equal(result.survivors.scores, other.survivors.scores)
        and result.cells.cells == other.cells.cells
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of these counts")
    parser.add_argument("--directory", type=Path, help="keep the files here for another run")
    args = parser.parse_args()
    with ExitStack() as stack:
        # Started first, because a child's peak memory starts from its parent's.
        clusters = {n: stack.enter_context(connect("local", n)) for n in (1, 2)}
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        paths = write_files(args.directory or scratch, args.rows)
        warmup_paths = write_files(scratch, 20_000)
        for executor in (None, *clusters.values()):
            detect(warmup_paths, executor=executor)  # loads the kernels
        seconds, expected = measure_detect(paths, None)
        print(f"{expected.n_rows:,} rows, {len(expected.survivors.rows):,} kept")
        print(f"no cluster   {seconds:6.2f} s")

        best = dict.fromkeys(clusters, np.inf)
        for _ in range(args.repeats):
            for n, executor in clusters.items():
                seconds, result = measure_detect(paths, executor)
                best[n] = min(best[n], seconds)
                if not is_same_result(result, expected):
                    raise SystemExit(f"the result with {n} workers differs")
        for n, executor in clusters.items():
            usages = executor.client.run(resource.getrusage, resource.RUSAGE_SELF).values()
            peak = max(map(get_peak_megabytes, usages))
            print(
                f"{n} worker(s)  {best[n]:6.2f} s, peak of a worker {peak:.0f} MB (target: 1,000)"
            )
        print(f"two workers are {best[1] / best[2]:.2f} times as fast as one (target: 1.6)")


if __name__ == "__main__":
    main()
