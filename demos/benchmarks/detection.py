"""Detection on labelled streams: ODAVG, its ablations and its peers, in one run.

Each event is scored and then learned, and the first min(1000, n // 10) are left out.
"""

import argparse
import contextlib
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import rcf3
from river import anomaly, preprocessing
from sklearn.metrics import average_precision_score, roc_auc_score

from odavg_stream import ODAVG
from odavg_stream.stream import buffer, calibration, metric, model, reference

GROUPS = ("shuffled", "ordered")
SEEDS = (0, 1, 2)
METRICS = ["roc_auc", "avg_precision"]
HIGH_SCORE = 3  # few normal events should score above this; it means nothing for a peer


def make_dict_runner(make):
    def run(X, seed):
        detector, scores = make(seed), []
        events = [dict(enumerate(row)) for row in X.tolist()]
        start = time.perf_counter()
        for x in events:
            scores.append(detector.score_one(x))
            detector.learn_one(x)
        return scores, time.perf_counter() - start

    return run


def make_list_runner(make):
    def run(X, seed):
        detector, scores, rows = make(X.shape[1], seed=seed), [], X.tolist()
        start = time.perf_counter()
        for row in rows:
            scores.append(detector.score(row))
            detector.update(row)
        return scores, time.perf_counter() - start

    return run


def make_ablation(*patches, **parameters):
    def run(X, seed):
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            return ODAVG(seed=seed, **parameters).score_learn_many(X), np.nan

    return run


class ShuffledPool(buffer.MergePool):
    """Samples in a random order, which makes the buffer a plain weighted random sample."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._order[:] = np.random.default_rng(arguments[2]).permutation(self._order)


def build_trusted_reference(self, *arguments, build=reference.Reference.load_entries):
    return build(self, *arguments[:-1], 1.0)  # one event is the whole horizon


def make_linear_axes(*arguments):
    axes = metric.make_axes(*arguments)
    axes[:, metric.TAIL] = 1.0
    return axes


PEERS = {
    "rcf3 OnlineIForest": make_list_runner(rcf3.OnlineIForest),
    "rcf3 Forest": make_list_runner(rcf3.Forest),
    "river HalfSpaceTrees": make_dict_runner(
        lambda seed: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed)
    ),
    "river LODA": make_dict_runner(
        lambda seed: preprocessing.StandardScaler() | anomaly.LODA(seed=seed)
    ),
}
ABLATIONS = {
    "no grid": make_ablation(min_points=np.inf),
    "no grid, plain random sample": make_ablation(
        (model, "MergePool", ShuffledPool), min_points=np.inf
    ),
    "no merging of bins": make_ablation(similarity=1.0),
    "all regions trusted": make_ablation(
        (reference.Reference, "load_entries", build_trusted_reference)
    ),
    "no calibration": make_ablation(
        (calibration.CalibrationSamples, "find_recurring_peak", lambda *_: 1.0)
    ),
    "straight tails": make_ablation((model, "make_axes", make_linear_axes)),
    "no smoothing": make_ablation(smoothing=0),
    "half the buffer": make_ablation(buffer_size=128, n_neighbors=5),
}


def compute_accuracy(y, scores):
    skip = min(1000, len(y) // 10)
    y, scores = y[skip:], scores[skip:]
    return roc_auc_score(y, scores), average_precision_score(y, scores)


def compute_high_share(y, scores):
    skip = min(1000, len(y) // 10)
    return np.mean(np.asarray(scores)[skip:][y[skip:] == 0] > HIGH_SCORE)


def measure_detector(name, run, streams, seeds):
    rows = []
    for (group, stream), (X, y) in streams.items():
        for seed in seeds:
            scores, seconds = run(X, seed)
            accuracy, high_share = compute_accuracy(y, scores), compute_high_share(y, scores)
            rows.append((name, group, stream, *accuracy, len(y) / seconds, high_share))
    table = pd.DataFrame(rows, columns=["peer", "group", "stream", *METRICS, "rate", "high"])
    table = table.groupby(["peer", "group", "stream"], as_index=False).mean()
    means = table.groupby("group")[METRICS].mean()
    cells = "".join("{:>10.3f} / {:.3f}".format(*means.loc[group]) for group in GROUPS)
    speed = f"{table.rate.median():>12,.0f}" if table.rate.notna().any() else " " * 12
    high = "".join(f"{table.high[table.group == group].mean():>9.2%}" for group in GROUPS)
    print(f"{name:30}{cells}{speed}{'' if name in PEERS else high}", flush=True)
    return table


def print_unstable_streams(results):
    print(f"\nStreams where over 1% of normal events score above {HIGH_SCORE}")
    for row in results[results.high > 0.01].itertuples():
        print(f"{row.group + '/' + row.stream:50}{row.high:.1%}")


def print_losses(results, peers):
    print("\nStreams where a peer's ROC-AUC is higher by more than 0.01")
    best = peers.loc[peers.groupby(["group", "stream"]).roc_auc.idxmax()]
    for row in results.merge(best, on=["group", "stream"], suffixes=("", "_best")).itertuples():
        if row.roc_auc_best > row.roc_auc + 0.01:
            stream = f"{row.group}/{row.stream}"
            print(f"{stream:50}{row.roc_auc:.3f}  {row.peer_best} {row.roc_auc_best:.3f}")


def print_kdd(data):
    kdd = pd.read_csv(data / "paper" / "kddcup99_10pct.csv.gz")
    attack = (kdd.pop("class") != "normal.").to_numpy()
    kept = ~attack | (np.random.default_rng(0).random(len(kdd)) < 0.02)
    print(f"\nKDD in order: all normal rows and {attack[kept].sum():,} attacks")
    for name, X in ("numbers only", kdd[kept].select_dtypes("number")), ("with text", kdd[kept]):
        runs = [
            compute_accuracy(attack[kept], ODAVG(seed=seed).score_learn_many(X)) for seed in SEEDS
        ]
        print("{:30}{:>10.3f} / {:.3f}".format(name, *np.mean(runs, axis=0)))


def plot_accuracy(measured, recorded, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, group in zip(figure.subplots(1, 2, sharex=True), GROUPS, strict=True):
        for name, rows in measured[measured.group == group].groupby("peer"):
            point = rows.rate.median(), rows.roc_auc.mean()
            axes.scatter(*point, color="tab:red" if name == "ODAVG" else "tab:gray")
            axes.annotate(name, point, (-6, -3), textcoords="offset points", ha="right")
        best = recorded[recorded.group == group].groupby("peer").roc_auc.mean()
        axes.axhline(best.max(), color="tab:gray", ls=":", label=f"best recorded: {best.idxmax()}")
        axes.set(xscale="log", title=group, xlabel="events a second, median stream")
        axes.set_ylabel("mean ROC-AUC")
        axes.set_xlim(measured.rate.min() / 4, measured.rate.max())  # a margin for the labels
        axes.margins(y=0.2)
        axes.legend(loc="upper left", frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="directory of the labelled data")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--plot", type=Path, help="write accuracy against speed to this picture")
    args = parser.parse_args()
    streams = {}
    for group in GROUPS:
        for path in sorted((args.data / group).glob("*.npz")):
            with np.load(path) as arrays:
                streams[group, path.stem] = arrays["X"], arrays["y"]

    run = make_dict_runner(lambda seed: ODAVG(seed=seed))
    run(np.random.default_rng(0).normal(size=(2000, 2)), 0)  # compiles
    print(
        f"{'ROC-AUC / AP':30}{GROUPS[0]:>18}{GROUPS[1]:>18}{'events/s':>12}{'normal above 3':>18}"
    )
    results = measure_detector("ODAVG", run, streams, SEEDS)
    for name, run in ABLATIONS.items():
        measure_detector(f"  {name}", run, streams, SEEDS)
    peers = [measure_detector(name, PEERS[name], streams, SEEDS[:1]) for name in args.peers]
    recorded = pd.read_csv(args.data / "peer-accuracy.csv")
    print_unstable_streams(results)
    print_losses(results, pd.concat([recorded, *peers], ignore_index=True))
    print_kdd(args.data)
    if args.plot:
        plot_accuracy(pd.concat([results, *peers]), recorded, args.plot)


if __name__ == "__main__":
    main()
