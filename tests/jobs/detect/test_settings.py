import numpy as np
import pytest

from odavg_stream import batch
from odavg_stream.io.options import ReadOptions
from odavg_stream.jobs.detect import detect
from odavg_stream.jobs.detect.grid import Binning, ColumnRanges, estimate_survivors
from odavg_stream.jobs.detect.statistics import TAIL_SIZE, ColumnStatistics
from tests.jobs.detect.tables import assert_equals_batch, make_clusters, write_table

SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "uniform": lambda random, size: random.random(size),
    "exponential": lambda random, size: random.exponential(size=size),
    "counts": lambda random, size: random.poisson(3, size),
    "constant": lambda random, size: np.full(size, 7),
    "two values a bit apart": lambda random, size: random.choice([0.3, 0.1 + 0.2, 1], size),
    "mostly zero": lambda random, size: random.random(size) * (random.random(size) < 0.1),
    "far from zero": lambda random, size: 1e15 + random.integers(100, size=size),
}


@pytest.fixture
def run_detect(tmp_path):
    return lambda X, *args, **overrides: detect(
        write_table(tmp_path / "a.parquet", X), *args, **overrides
    )


def compute_statistics(*pieces):
    statistics = ColumnStatistics(pieces[0].shape[1])
    for X in pieces:
        statistics.add_rows(X)
    return statistics


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [(200, 1), (20_000, 1), (20_000, 2), (2000, 12)])
@pytest.mark.slow
def test_far_rows_come_first_whatever_the_shape(run_detect, shape, size):
    X = SHAPES[shape](np.random.default_rng(0), size).astype(float)
    span = np.maximum(np.ptp(X, axis=0), 1)
    for row, steps in enumerate([4, -5, 7, 1e7]):
        X[row, row % size[1]] += steps * span[row % size[1]]
    assert set(run_detect(X, 4).rows) == {0, 1, 2, 3}


@pytest.mark.parametrize("overrides", [{}, {"n_bins": 10}, {"min_points": 3}])
@pytest.mark.parametrize("n", [20, 5000])
def test_an_extreme_row_does_not_stretch_the_bounds(run_detect, overrides, n):
    X = np.random.default_rng(0).normal(size=(n, 3))
    X[7] = 1e9, -1e9, 0
    actual = run_detect(X, **overrides)
    assert np.abs(actual.settings.bounds).max() < 10
    assert actual.rows[0] == 7


def test_a_frequent_code_does_not_mask_its_columns_outliers(run_detect):
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    X[::20, 0] = -9999
    X[[1, 2], 0] = 12, -14
    assert set(run_detect(X, 2).rows) == {1, 2}


def test_merging_does_not_hide_rows_off_a_line(run_detect):
    random = np.random.default_rng(0)
    X = random.random((20_000, 1)) + random.normal(0, 0.01, (20_000, 2))
    X[:3] = (0.2, 0.8), (0.7, 0.4), (0.45, 0.6)
    assert not batch.odavg(X).kept[:3].any()
    assert set(run_detect(X, 3).rows) == {0, 1, 2}


def test_a_group_of_outliers_does_not_hide_itself(run_detect):
    X = np.random.default_rng(0).normal(size=(50_000, 3))
    X[:40] = X[:40] * 0.2 + 15
    assert set(run_detect(X, 40).rows) == set(range(40))


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.slow
def test_rows_at_the_edge_of_the_data_are_not_overrated(run_detect, width):
    X = np.random.default_rng(0).lognormal(size=(100_000, width))
    actual = run_detect(X)
    everything = batch.lof(X, actual.settings.n_neighbors)
    assert actual.n_dropped > len(X) / 2
    assert len(set(actual.rows) & set(everything.top(20))) >= 8


def test_many_features_get_a_coarse_grid_and_a_note(run_detect, monkeypatch, caplog):
    caplog.set_level("INFO", "odavg_stream")
    monkeypatch.setattr("odavg_stream.jobs.detect.settings._MAX_LOF_WORK", 0)
    monkeypatch.setattr("odavg_stream.jobs.detect.settings._SMALL_TABLE", 5000)
    X = np.random.default_rng(0).normal(size=(30_000, 16))
    X[0, 3], X[1] = 12, 3.5
    actual = run_detect(X, 2)
    assert set(actual.rows) == {0, 1}
    assert actual.n_dropped > 24_000
    assert "coarse" in caplog.text


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_extreme_units(run_detect, unit):
    X = make_clusters(3000) * unit
    actual = run_detect(X, 3)
    assert_equals_batch(actual, X)
    assert set(actual.rows) == {0, 1000, 2000}


def test_a_lower_min_points_drops_more(run_detect):
    X = make_clusters(20_000)
    dropped = [run_detect(X, min_points=count).n_dropped for count in (10, 120, 1000)]
    assert dropped[0] > dropped[1] > dropped[2]


@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_merged_statistics_equal_those_of_the_whole_table(order):
    X = make_clusters(90_000).round(1)
    X = {"random": X, "rising": np.sort(X, axis=0), "falling": -np.sort(X, axis=0)}[order]
    total = compute_statistics(X[50_000:])
    for piece in (X[:3], X[3:50_000]):
        total.merge(compute_statistics(*np.array_split(piece, 4)))
    lowest, highest = total.get_extremes()
    np.testing.assert_array_equal(lowest, np.sort(X, axis=0)[:TAIL_SIZE])
    np.testing.assert_array_equal(highest, np.sort(X, axis=0)[::-1][:TAIL_SIZE])
    for actual, expected in zip(
        total.sample.get_rows(), compute_statistics(X).sample.get_rows(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    rows, counts, share = total.sample.get_rows()
    assert len(rows) / share == pytest.approx(len(np.unique(X, axis=0)), rel=0.05)
    assert [(row == X).all(axis=1).sum() for row in rows[:20]] == counts[:20].tolist()


@pytest.mark.parametrize(("width", "n_bins"), [(3, 10), (3, 60), (6, 8), (12, 10)])
@pytest.mark.slow
def test_the_low_estimate_of_survivors_is_never_too_high(width, n_bins):
    X = np.random.default_rng(0).normal(size=(300_000, width))
    binning = Binning(np.tile([-4.0, 4.0], (width, 1)), n_bins)
    high, low = estimate_survivors(
        ColumnRanges(compute_statistics(X), np.ones(width), 120), binning, 120
    )
    codes = np.clip((X + 4) // (8 / n_bins), 0, n_bins - 1) @ n_bins ** np.arange(width)
    counts = np.unique(codes, return_counts=True)[1]
    exact = counts[counts <= 120].sum()
    assert low <= exact
    assert high == pytest.approx(exact, rel=0.3)


@pytest.mark.slow
def test_useful_on_the_shuttle_data(shared_data):
    """The outliers are 54 of 43,500 rows, so by chance none would be among these."""
    path = shared_data / "paper" / "shuttle_train.csv.gz"
    actual = detect(path, 200, read=ReadOptions(ignore=("class",)))
    classes = actual.cells.cells["class"].to_pylist()
    assert sum(label in "267" for label in classes) >= 10
