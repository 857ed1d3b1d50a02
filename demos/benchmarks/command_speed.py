"""Time `odavg score` against the detector alone, and kill it to see that nothing is lost.

    python demos/benchmarks/command_speed.py [--rows 1000000] [--kills 20] [--only formats]

Each time is the best of `--repeats` runs of a real process, start-up included.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import odavg_stream
from odavg_stream import ODAVG

ODAVG_COMMAND = [str(Path(sys.executable).with_name("odavg"))]
NAMES = [f"x{j}" for j in range(9)]
ACCESS_LINE = (
    '{client} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "{method} {path} {protocol}" {status} {bytes} '
    '"-" "{user_agent}"\n'
)


def make_table(rows):
    """Nine features around five centres, with the four decimals that a sensor might log."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 20, (5, len(NAMES)))
    X = (centres[random.integers(5, size=rows)] + random.normal(size=(rows, len(NAMES)))).round(4)
    return X, pa.table(dict(zip(NAMES, X.T, strict=True)))


def write_table(table, path):
    if path.suffix == ".parquet":
        pa.parquet.write_table(table, path)
    elif path.suffix == ".csv":
        pa.csv.write_csv(table, path, pa.csv.WriteOptions(quoting_style="none"))
    else:
        with path.open("wb") as file:
            for batch in table.to_batches(50_000):
                file.writelines(orjson.dumps(row) + b"\n" for row in batch.to_pylist())
    return path


def add_keys(table, count):
    hosts = pa.array([f"host-{k}" for k in range(count)])
    return table.append_column("host", hosts.take(np.arange(len(table)) % count))


def measure_best(repeats, *functions):
    """Return each function's shortest time. They alternate, so that load affects all alike."""
    times = np.empty((repeats, len(functions)))
    for i, j in np.ndindex(times.shape):
        start_time = time.perf_counter()
        functions[j]()
        times[i, j] = time.perf_counter() - start_time
    return times.min(axis=0)


def make_process_runner(*command):
    return lambda: subprocess.run(command, check=True, capture_output=True)


def make_score_runner(path, *options):
    return make_process_runner(*ODAVG_COMMAND, "score", path, "-o", path.with_stem("out"), *options)


def measure_formats(directory, args):
    X, table = make_table(args.rows)
    ODAVG().score_learn_many(X[:5000])
    paths = [write_table(table, directory / f"in.{name}") for name in ("csv", "jsonl", "parquet")]
    runners = [lambda: ODAVG().score_learn_many(X), *map(make_score_runner, paths)]
    library_seconds, *times = measure_best(args.repeats, *runners)
    print(f"score_learn_many, {args.rows:,} rows of 9 features: {library_seconds:.2f} s")
    for path, seconds in zip(paths, times, strict=True):
        ratio = library_seconds / seconds
        print(f"odavg score, {path.suffix[1:]}: {seconds:.2f} s, {ratio:.2f} of its rate")


def measure_startup(directory, args):
    small = make_score_runner(write_table(make_table(100)[1], directory / "small.csv"))
    river = make_process_runner(sys.executable, "-c", "import river.anomaly")
    seconds, peer_seconds = measure_best(args.repeats + 2, small, river)
    ratio = seconds / peer_seconds
    print(f"odavg score, 100 rows: {seconds:.2f} s, {ratio:.2f} of import river.anomaly")


def write_requests(directory, row_count):
    """Write the same requests, ten a second, as a combined access log and as JSON Lines."""
    rng, paths = random.Random(0), [directory / "access.log", directory / "requests.jsonl"]
    with paths[0].open("w") as log, paths[1].open("wb") as jsonl:
        for index in range(row_count):
            timestamp = datetime.fromtimestamp(1_800_000_000 + index // 10, UTC)
            request = {
                "client": f"192.0.2.{rng.randrange(256)}",
                "time": timestamp,
                "method": rng.choices(["GET", "POST"], [9, 1])[0],
                "path": rng.choice(["/", "/cart", "/login", "/search"]),
                "protocol": "HTTP/1.1",
                "status": rng.choices([200, 304, 404], [90, 8, 2])[0],
                "bytes": round(rng.lognormvariate(8, 0.5)),
                "user_agent": rng.choice(["curl/8.5.0", "Mozilla/5.0 (X11; Linux x86_64)"]),
            }
            log.write(ACCESS_LINE.format_map(request))
            jsonl.write(orjson.dumps(request) + b"\n")
    return paths


def measure_access_log(directory, args):
    """Compare the formats on the same features. A first, untimed run prints its summary."""
    paths = write_requests(directory, args.rows)
    options = "--features", "method,path,protocol,status,bytes,user_agent"
    runners = [make_process_runner(*ODAVG_COMMAND, "watch", path, *options) for path in paths]
    summaries = [run().stderr.decode().splitlines()[-1] for run in runners]
    print(*summaries, sep="\n")
    log_seconds, jsonl_seconds = measure_best(args.repeats, *runners)
    print(
        f"odavg watch, {args.rows:,} requests: JSON Lines {jsonl_seconds:.2f} s, "
        f"access log {log_seconds:.2f} s, {jsonl_seconds / log_seconds:.2f} of the rate"
    )


def measure_read_only(directory, args):
    """Score 100 rows with a compiled copy of the package that has no write permission."""
    site = directory / "site"
    shutil.copytree(Path(odavg_stream.__file__).parent, site / "odavg_stream")
    # The user's cache cannot be created below a file, so only the copy can supply kernels.
    path = write_table(make_table(100)[1], directory / "small.csv")
    variables = {"PYTHONPATH": site, "HOME": path, "XDG_CACHE_HOME": path, "NUMBA_CACHE_DIR": ""}
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), *ODAVG_COMMAND]
    make_process_runner(*command, "compile")()
    if os.geteuid() == 0:  # root ignores permissions, unless it drops this capability
        command = ["setpriv", "--bounding-set=-dac_override", *command]
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    run_score = make_process_runner(*command, "score", path)
    if b"compiling" in run_score().stderr:
        sys.exit("the read-only installation compiled a kernel")
    (seconds,) = measure_best(args.repeats + 2, run_score)
    print(f"odavg score, 100 rows, read-only installation: {seconds:.2f} s")


def measure_keys(directory, args):
    table = make_table(args.rows)[1]
    paths = [write_table(add_keys(table, n), directory / f"keys{n}.csv") for n in (1, 100)]
    runners = [make_score_runner(path, "--key", "host") for path in paths]
    one, many = measure_best(args.repeats, *runners)
    print(f"--key: one key {one:.2f} s, 100 keys {many:.2f} s, {one / many:.2f} of the rate")


def check_kills(directory, args):
    """Kill runs at random moments, starting over whenever one gets to the end."""
    path = write_table(add_keys(make_table(args.rows)[1], 10), directory / "kills.csv")
    expected, output = directory / "expected.csv", directory / "resumed.csv"
    command = [*ODAVG_COMMAND, "score", path, "--key", "host"]
    run_once = make_process_runner(*command, "-o", expected, "--state", directory / "expected.db")
    (full_seconds,) = measure_best(1, run_once)
    command += ["-o", output, "--state", directory / "state.db"]
    rng, kills, partial_count, outputs, equal_count = random.Random(0), 0, 0, 0, 0
    while True:
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
            try:
                child.wait(rng.uniform(0.2, 0.9) * full_seconds if kills < args.kills else None)
            except subprocess.TimeoutExpired:
                child.kill()
                kills += 1
                partial_count += output.exists() and output.stat().st_size > 0
                continue
        outputs += 1
        equal_count += child.returncode == 0 and output.read_bytes() == expected.read_bytes()
        if kills == args.kills:
            break
        for file in (output, *directory.glob("state.db*")):
            file.unlink()
    print(f"{kills} kills, {partial_count} with rows written")
    print(f"{equal_count} of {outputs} outputs equal an uninterrupted run's")
    if equal_count != outputs:
        sys.exit(1)


def main():
    parts = {
        "formats": measure_formats,
        "start": measure_startup,
        "access": measure_access_log,
        "read-only": measure_read_only,
        "keys": measure_keys,
        "kills": check_kills,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = write_table(add_keys(make_table(5000)[1], 1), Path(directory, "warm.csv"))
        make_score_runner(path, "--key", "host")()  # fills the kernel cache
        for name in args.only or parts:
            parts[name](Path(directory), args)


if __name__ == "__main__":
    main()
