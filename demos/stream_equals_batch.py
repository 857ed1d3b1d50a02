"""Show that `ExactODAVG` finds what `batch.odavg` finds, while it stores few of the events.

The same rows go through the batch algorithm, through one stream event by event, and through two
streams that are then merged.
"""

import click
import numpy as np

from odavg_stream import ExactODAVG, batch

BOUNDS = {"x": (-10, 20), "y": (-10, 20)}
SETTINGS = {"n_neighbors": 20, "n_bins": 30, "similarity": 0.5, "min_points": 120}


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(100), default=100_000, show_default=True)
def main(events: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(events, 2)) + rng.choice([0, 10], (events, 1))
    X[rng.choice(events, 10, replace=False)] = rng.uniform(-10, 20, (10, 2))
    dicts = [{"x": x, "y": y} for x, y in X.tolist()]

    result = batch.odavg(X, bounds=list(BOUNDS.values()), **SETTINGS)
    single, first, second = (ExactODAVG(BOUNDS, **SETTINGS) for _ in range(3))
    for i, x in enumerate(dicts):
        single.learn_one(x)
        (first if i < events // 2 else second).learn_one(x)
    first.merge(second)

    rankings = {
        "batch": [(int(row), result.scores[row]) for row in result.top(events)],
        "one stream": [(outlier.index, outlier.score) for outlier in single.outliers(events)],
        "two merged": [(outlier.index, outlier.score) for outlier in first.outliers(events)],
    }
    for name, ranking in rankings.items():
        print(f"{name:<11}", *(f"row {row} ({score:.4f})" for row, score in ranking[:3]), sep="  ")
    if any(ranking != rankings["batch"] for ranking in rankings.values()):
        raise SystemExit("The rankings differ.")
    print(
        f"The grid keeps {result.n_kept:,} of {events:,} rows. All three give each the same score."
    )


if __name__ == "__main__":
    main()
