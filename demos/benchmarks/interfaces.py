"""Microseconds a row through every library interface, on inputs of several sizes and shapes."""

import argparse
import time

import numpy as np
import pandas as pd
import polars as pl

from odavg_stream import ODAVG, ExactODAVG, Monitor, batch
from odavg_stream.batch.estimator import ODAVGDetector

NAMES = ["a", "b", "c", "d"]
SINGLE_ROWS = 100_000  # calls of one event get at most this many


def make_inputs(n):
    rng = np.random.default_rng(1)
    clusters = rng.normal(size=(n, 4)) + 8 * rng.integers(3, size=(n, 1))
    return {
        "clusters": clusters,
        "duplicates": rng.poisson(1, (n, 4)).astype(float),
        "sorted": clusters[clusters[:, 0].argsort()],
        "heavy tails": rng.standard_cauchy((n, 4)),
    }


def to_frame(X):
    return pd.DataFrame(X, columns=NAMES)


def with_text(X):
    return to_frame(X).assign(host=[f"web-{i % 5}" for i in range(len(X))])


def with_gaps(X):
    return to_frame(X).mask(np.random.default_rng(0).random(X.shape) < 0.1)


def to_dicts(frame):
    rows = frame[:SINGLE_ROWS].to_dict("records")
    return [{name: value for name, value in x.items() if value == value} for x in rows]


def make_exact_model(X):
    return ExactODAVG(dict(zip(NAMES, np.quantile(X, [0.01, 0.99], axis=0).T, strict=True)))


def score_one_by_one(model, events):
    for x in events:
        model.score_one(x)
        model.learn_one(x)


def learn_and_rank(model, table):
    model.learn_many(table)
    model.outliers(10)


def explain_events(model, events):
    for x in events:
        model.explain_one(x)
        model.learn_one(x)


def observe_events(monitor, events):
    for x in events:
        monitor.observe(x)


def score_in_bulk(model, table):
    model.score_learn_many(table)


# Each value is an untimed setup. It returns the function to time and its arguments, rows last.
INTERFACES = {
    "ODAVG, dicts": lambda X: (score_one_by_one, ODAVG(), to_dicts(to_frame(X))),
    "ODAVG, dicts with text": lambda X: (score_one_by_one, ODAVG(), to_dicts(with_text(X))),
    "ODAVG, dicts with gaps": lambda X: (score_one_by_one, ODAVG(), to_dicts(with_gaps(X))),
    "ODAVG, array": lambda X: (score_in_bulk, ODAVG(), X),
    "ODAVG, pandas": lambda X: (score_in_bulk, ODAVG(), to_frame(X)),
    "ODAVG, pandas with text": lambda X: (score_in_bulk, ODAVG(), with_text(X)),
    "ODAVG, pandas with gaps": lambda X: (score_in_bulk, ODAVG(), with_gaps(X)),
    "ODAVG, polars": lambda X: (score_in_bulk, ODAVG(), pl.DataFrame(X, NAMES)),
    "ODAVG, learn and outliers": lambda X: (learn_and_rank, ODAVG(), X),
    "ODAVG, explain_one": lambda X: (explain_events, ODAVG(), to_dicts(to_frame(X[:10_000]))),
    "ExactODAVG, dicts": lambda X: (score_one_by_one, make_exact_model(X), to_dicts(to_frame(X))),
    "ExactODAVG, pandas": lambda X: (score_in_bulk, make_exact_model(X), to_frame(X)),
    "ExactODAVG, learn and outliers": lambda X: (learn_and_rank, make_exact_model(X), to_frame(X)),
    "Monitor, dicts": lambda X: (observe_events, Monitor(), to_dicts(to_frame(X))),
    "Monitor, array": lambda X: (Monitor().observe_many, X),
    "batch.odavg, array": lambda X: (batch.odavg, X),
    "batch.odavg, polars": lambda X: (batch.odavg, pl.DataFrame(X, NAMES)),
    "batch.omagt, array": lambda X: (batch.omagt, X),
    "batch.lof, array": lambda X: (batch.lof, X),
    "ODAVGDetector.fit": lambda X: (ODAVGDetector().fit, X),
    "ODAVGDetector.predict": lambda X: (ODAVGDetector().fit(X).predict, X),
}


def measure_microseconds(prepare, X):
    function, *arguments = prepare(X)
    start = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - start) / len(arguments[-1]) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the large size")
    parser.add_argument("--only", default="", help="interfaces whose name has this text")
    args = parser.parse_args()
    large, small, warm = make_inputs(args.rows), make_inputs(100), make_inputs(5000)["clusters"]
    print(f"{'':32}{'100 rows':>12}" + "".join(f"{kind:>12}" for kind in large))
    for name, prepare in INTERFACES.items():
        if args.only in name:
            measure_microseconds(prepare, warm)  # compiles
            worst = max(
                min(measure_microseconds(prepare, X) for _ in range(3)) for X in small.values()
            )
            cells = [worst] + [measure_microseconds(prepare, X) for X in large.values()]
            print(f"{name:32}" + "".join(f"{cell:>12.2f}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
