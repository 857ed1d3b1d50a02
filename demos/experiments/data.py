"""The paper's five data sets.

The paper gives the dimensions of Dataset1 and Dataset2, and the numbers of their outliers and of
the kinds of those. Everything else about them is ours.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyarrow import csv, types

SIZE = 100_000
_FRINGE_SIGMAS = 5.0, 6.0  # standard deviations: past the last of a cluster's own points
_MIN_OUTLIER_SIGMAS = 6.0  # from every cluster, for scattered outliers and small clusters
_SMALL_CLUSTER_SIGMA = 0.5  # a small cluster's standard deviation
_MALIGNANT_COUNT = 83


class LabelledData(NamedTuple):
    """Rows, and which of them are outliers."""

    X: np.ndarray
    is_outlier: np.ndarray


class Cluster(NamedTuple):
    """A Gaussian. `shape` maps standard normal points to it: the covariance is shape @ shape.T."""

    share: float
    mean: list[float]
    shape: list[list[float]]

    def transform_points(self, standard: np.ndarray) -> np.ndarray:
        return self.mean + standard @ np.transpose(self.shape)

    def compute_distance(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.linalg.solve(self.shape, (points - self.mean).T), axis=0)


_CLUSTERS_1 = [
    Cluster(0.4, [30, 30], [[5, 0], [0, 4]]),
    Cluster(0.3, [70, 68], [[5, 0], [2, 4]]),
    Cluster(0.2, [25, 78], [[3, 0], [0, 3]]),
    Cluster(0.1, [78, 22], [[2, 0], [-1, 2]]),
]
_CLUSTERS_2 = [
    Cluster(0.4, [30, 30, 30], [[5, 0, 0], [0, 4, 0], [0, 0, 4]]),
    Cluster(0.3, [70, 68, 40], [[5, 0, 0], [2, 4, 0], [0, 1, 3]]),
    Cluster(0.2, [25, 78, 75], [[3, 0, 0], [0, 3, 0], [0, 0, 3]]),
    Cluster(0.1, [78, 22, 72], [[2, 0, 0], [-1, 2, 0], [0, 0, 2]]),
]


def generate_dataset1(size: int = SIZE, seed: int = 0) -> LabelledData:
    """Four clusters in 2-D. Of 100 outliers, 40 are scattered, 30 fringe, 30 in clusters of 10."""
    return _generate_dataset(_CLUSTERS_1, size, seed, scattered=40, fringe=30, groups=[10] * 3)


def generate_dataset2(size: int = SIZE, seed: int = 0) -> LabelledData:
    """Four clusters in 3-D. Of 1,000 outliers, 300 are scattered and 300 fringe.

    The other two kinds are 200 in clusters of 10, and 200 in clusters of 50.
    """
    groups = [10] * 20 + [50] * 4
    return _generate_dataset(_CLUSTERS_2, size, seed, scattered=300, fringe=300, groups=groups)


def _generate_dataset(
    clusters: list[Cluster], size: int, seed: int, scattered: int, fringe: int, groups: list[int]
) -> LabelledData:
    """Return `size` rows in random order, so that any first rows are a sample."""
    rng, d = np.random.default_rng(seed), len(clusters[0].mean)

    def assign_to_clusters(standard: np.ndarray) -> np.ndarray:
        chosen = rng.choice(len(clusters), len(standard), p=[c.share for c in clusters])
        return np.vstack(
            [c.transform_points(standard[chosen == i]) for i, c in enumerate(clusters)]
        )

    candidates = rng.uniform(0, 100, (20 * (scattered + len(groups)), d))
    sigmas = np.min([c.compute_distance(candidates) for c in clusters], axis=0)
    candidates = candidates[sigmas > _MIN_OUTLIER_SIGMAS]
    fringe_points = rng.normal(size=(fringe, d))
    norms = np.linalg.norm(fringe_points, axis=1, keepdims=True)
    fringe_points *= rng.uniform(*_FRINGE_SIGMAS, (fringe, 1)) / norms
    centres = candidates[scattered : scattered + len(groups)].repeat(groups, axis=0)
    outliers = np.vstack([candidates[:scattered], assign_to_clusters(fringe_points)])
    outliers = np.vstack([outliers, rng.normal(centres, _SMALL_CLUSTER_SIGMA)])
    X = np.vstack([outliers, assign_to_clusters(rng.normal(size=(size - len(outliers), d)))])
    order = rng.permutation(size)
    return LabelledData(X[order], order < len(outliers))


def load_shuttle(directory: Path) -> LabelledData:
    """The training split of Statlog Shuttle. Classes 2, 6 and 7 are the outliers."""
    X, classes = _read_dataset(directory / "shuttle_train.csv.gz")
    return LabelledData(X, np.isin(classes, [2, 6, 7]))


def load_breast(directory: Path, seed: int = 0) -> LabelledData:
    """The complete benign rows of Breast Cancer Wisconsin, and a random 83 malignant ones."""
    X, classes = _read_dataset(directory / "breast_wisconsin_original.csv.gz")
    malignant = classes == 4
    rng, kept = np.random.default_rng(seed), ~malignant
    kept[rng.choice(np.flatnonzero(malignant), _MALIGNANT_COUNT, replace=False)] = True
    return LabelledData(X[kept], malignant[kept])


def load_kdd(directory: Path) -> LabelledData:
    """The 38 numeric columns of KDD Cup 1999's 10% file. Only its time is measured."""
    X, classes = _read_dataset(directory / "kddcup99_10pct.csv.gz")
    return LabelledData(X, classes != "normal.")


def _read_dataset(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the numeric features and the class of each complete row."""
    table = csv.read_csv(path, convert_options=csv.ConvertOptions(null_values=["", "?", "NA"]))
    table = table.drop_null()
    names = [f.name for f in table.schema if f.name not in ("id", "class")]
    columns = [table[name].to_numpy() for name in names if not types.is_string(table[name].type)]
    return np.column_stack(columns).astype(float), table["class"].to_numpy()
