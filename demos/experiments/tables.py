"""The paper's tables, and ours on the grids, k and `n_bins`. Each is a list of rows of text."""

import math
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from experiments import data
from odavg_stream import batch

# The paper gives neither. These are the library's defaults, taken before any accuracy was seen.
K, N_BINS = 20, 10
SIMILARITY = 0.5
MIN_POINTS = {"Dataset1": 400, "Dataset2": 300, "Shuttle": 120, "Breast": 10, "KDD": 200}
METHODS = "ODAVG", "OMAGT", "LOF"
_TIMES = [f"{method} ms" for method in METHODS] + ["OMAGT / ODAVG", "LOF / ODAVG"]
_KEPT = ["ODAVG keeps", "OMAGT keeps"]

Rows = Iterator[list[str]]


class ExperimentConfig(NamedTuple):
    """The size of the generated sets, the number of runs, and the public sets' directory."""

    size: int
    runs: int
    directory: Path | None

    def generate_datasets(self) -> dict[str, data.LabelledData]:
        return {
            "Dataset1": data.generate_dataset1(self.size),
            "Dataset2": data.generate_dataset2(self.size),
        }

    def load_labelled_datasets(self) -> dict[str, list[data.LabelledData]]:
        """The sets of table 5. The methods are deterministic, so runs differ by their seed."""
        sets = {"Dataset2": [data.generate_dataset2(self.size, seed) for seed in range(self.runs)]}
        if self.directory:
            sets["Shuttle"] = [data.load_shuttle(self.directory)]
            sets["Breast"] = [data.load_breast(self.directory, seed) for seed in range(self.runs)]
        return sets


def run_method(
    method: str, X: np.ndarray, min_points: int, k: int = K, n_bins: int = N_BINS
) -> batch.Result:
    """Run one of `METHODS`."""
    if method == "ODAVG":
        return batch.odavg(X, k, n_bins, SIMILARITY, min_points)
    return batch.omagt(X, k, n_bins, min_points) if method == "OMAGT" else batch.lof(X, k)


def compute_accuracy(result: batch.Result, is_outlier: np.ndarray) -> float:
    """Return the share of the n true outliers that are among the top n."""
    return is_outlier[result.top(is_outlier.sum())].sum() / is_outlier.sum()


def make_grids_table(config: ExperimentConfig) -> Rows:
    """What figures 1 and 2 show, in numbers, and the same for the public sets"""
    yield ["data", "rows", "method", "cells", "occupied", "dense", "rows kept"]
    for name, (X, _) in (config.generate_datasets() | _load_public_datasets(config)).items():
        for method in METHODS[:2]:
            result = run_method(method, X, MIN_POINTS[name])
            cells = math.prod(len(edges) - 1 for edges in result.edges)
            counts = [f"{n:,}" for n in (result.n_cells, result.grid.dense.sum(), result.n_kept)]
            cell_count = f"{cells:,}" if cells < 1e6 else f"{cells:.1e}"
            yield [name, f"{len(X):,}", method, cell_count, *counts]


def make_table2(config: ExperimentConfig) -> Rows:
    """Table 2: time against size, on samples of Dataset1"""
    yield ["rows", *_TIMES, *_KEPT]
    X = data.generate_dataset1(config.size).X
    for fifths in range(1, 6):
        sample = X[: len(X) * fifths // 5]
        yield [f"{len(sample):,}", *_measure_times(sample, MIN_POINTS["Dataset1"], config.runs)]


def make_table3(config: ExperimentConfig) -> Rows:
    """Table 3: time against MinP, on Dataset2"""
    yield ["MinP", *_TIMES, *_KEPT]
    X = data.generate_dataset2(config.size).X
    for min_points in (300, 500, 700, 900, 1100):
        yield [f"{min_points:,}", *_measure_times(X, min_points, config.runs)]


def make_table4(config: ExperimentConfig) -> Rows:
    """Table 4: time on the public sets"""
    yield ["data", *_TIMES, *_KEPT]
    for name, (X, _) in _load_public_datasets(config).items():
        yield [name, *_measure_times(X, MIN_POINTS[name], config.runs)]


def make_table5(config: ExperimentConfig) -> Rows:
    """Table 5: accuracy, with its range over the runs"""
    yield ["data", "outliers", *METHODS, "outliers that ODAVG drops", "that OMAGT drops"]
    for name, sets in config.load_labelled_datasets().items():
        cells, dropped = [], []
        for method in METHODS:
            runs = [(run_method(method, X, MIN_POINTS[name]), is_outlier) for X, is_outlier in sets]
            shares = [compute_accuracy(*run) for run in runs]
            spread = f" ({min(shares):.3f} to {max(shares):.3f})" if len(runs) > 1 else ""
            cells.append(f"{np.mean(shares):.3f}{spread}")
            dropped.append(
                f"{np.mean([(labels & ~result.kept).sum() for result, labels in runs]):g}"
            )
        yield [name, f"{sets[0].is_outlier.sum():,}", *cells, *dropped[:2]]


def make_k_table(config: ExperimentConfig) -> Rows:
    """Accuracy against k"""
    return _iter_sweep_rows(config, "k", (5, 10, 20, 40, 80, 160), METHODS)


def make_n_bins_table(config: ExperimentConfig) -> Rows:
    """Accuracy against n_bins, with the share of rows kept"""
    return _iter_sweep_rows(config, "n_bins", (3, 5, 10, 20, 40, 80), METHODS[:2])


def _iter_sweep_rows(
    config: ExperimentConfig, setting: str, values: tuple[int, ...], methods: tuple[str, ...]
) -> Rows:
    yield ["data", "method", *(f"{setting} = {value}" for value in values)]
    for name, sets in config.load_labelled_datasets().items():
        for method in methods:
            cells = []
            for value in values:
                runs = [
                    (run_method(method, X, MIN_POINTS[name], **{setting: value}), y)
                    for X, y in sets
                ]
                kept = np.mean([result.kept.mean() for result, _ in runs])
                mean = np.mean([compute_accuracy(*run) for run in runs])
                cells.append(f"{mean:.3f}" + (f" ({kept:.1%})" if setting == "n_bins" else ""))
            yield [name, method, *cells]


def _load_public_datasets(config: ExperimentConfig) -> dict[str, data.LabelledData]:
    readers = {"Breast": data.load_breast, "Shuttle": data.load_shuttle, "KDD": data.load_kdd}
    return {name: read(config.directory) for name, read in readers.items() if config.directory}


def _measure_times(X: np.ndarray, min_points: int, runs: int) -> list[str]:
    """Return the mean times, their ratios and the rows kept. The methods alternate."""
    # An untimed run loads the kernels, and fills the caches for whichever method goes first.
    kept = [run_method(method, X, min_points).n_kept for method in METHODS[:2]]
    seconds = dict.fromkeys(METHODS, 0.0)
    for run in range(runs):
        for method in METHODS[run % 3 :] + METHODS[: run % 3]:
            start = perf_counter()
            run_method(method, X, min_points)
            seconds[method] += (perf_counter() - start) / runs
    ratios = [seconds[method] / seconds["ODAVG"] for method in METHODS[1:]]
    milliseconds = [
        f"{1000 * s:,.{2 if s < 0.01 else 1 if s < 0.1 else 0}f}" for s in seconds.values()
    ]
    return [*milliseconds, *(f"{ratio:.1f}" for ratio in ratios), *(f"{n:,}" for n in kept)]


TABLES = {
    "grids": make_grids_table,
    "table2": make_table2,
    "table3": make_table3,
    "table4": make_table4,
    "table5": make_table5,
    "k": make_k_table,
    "n_bins": make_n_bins_table,
}
