import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from odavg_stream import find_outliers
from odavg_stream.jobs.detect.ranking import rank_files, run
from tests.cli.running import get_error, odavg, parse_csv
from tests.jobs.detect.tables import make_clusters, write_parts, write_table
from tests.report.pages import ParsedReport

ERRORS = {
    100: ("age", 230),
    200: ("qty", 70),
    300: ("discount", 0.9),
    400: ("price", 29999),
    500: ("qty", -8),
    600: ("kg", 600),
    700: ("country", "AQ"),
    800: ("rating", 44),
}


@pytest.fixture(scope="module")
def orders():
    random, n = np.random.default_rng(1), 3000
    kind = random.integers(3, size=n)
    frame = pd.DataFrame(
        {
            "order_id": np.arange(n) + 5000,
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(n) // 20, "D"),
            "customer_no": random.integers(10**4, 10**5, n),
            "zip": random.choice([10001, 60601, 94105], n),
            "country": random.choice(["US", "CA"], n, p=[0.8, 0.2]),
            "kind": np.array(["pens", "lamps", "desks"])[kind],
            "age": np.where(random.random(n) < 0.1, np.nan, random.integers(18, 80, n)),
            "qty": 1 + random.poisson(0.8, n),
            "price": (np.array([4, 60, 500])[kind] * random.lognormal(0, 0.3, n)).round(2),
            "discount": random.choice([0, 0.1, 0.2], n),
            "kg": (np.array([0.1, 2, 30])[kind] * random.lognormal(0, 0.2, n)).round(2),
            "rating": np.where(random.random(n) < 0.4, np.nan, random.integers(1, 6, n)),
        }
    )
    for row, (name, value) in ERRORS.items():
        frame.loc[row, name] = value
    return frame


@pytest.fixture(scope="module")
def outliers(orders):
    return find_outliers(orders, top=20)


def test_each_error_is_found_with_its_column_and_value(outliers):
    assert set(outliers.index[: len(ERRORS)]) == set(ERRORS)
    for row, (name, value) in ERRORS.items():
        assert outliers.loc[row, "odavg_reason"].startswith(f"{name}={value} (expected ")
    assert outliers.loc[700, "odavg_reason"].startswith("country=AQ (expected US)")
    assert outliers["odavg_score"].is_monotonic_decreasing


def test_neither_order_nor_units_matter(orders, outliers):
    shuffled = orders.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(find_outliers(shuffled, top=20), outliers)
    grams = find_outliers(orders.assign(kg=orders["kg"] * 1000, age=orders["age"] + 1900), top=20)
    assert grams.index.tolist() == outliers.index.tolist()
    np.testing.assert_allclose(grams["odavg_score"], outliers["odavg_score"], rtol=1e-3)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frames_get_row_numbers(orders, outliers, convert):
    other = find_outliers(convert(orders), top=20)
    assert type(other) is type(convert(orders))
    assert np.array(other["odavg_row"]).tolist() == outliers.index.tolist()
    assert np.array(other["odavg_score"]).tolist() == outliers["odavg_score"].tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json", "xlsx"])
@pytest.mark.slow
def test_the_command_agrees(tmp_path, orders, outliers, suffix):
    path = tmp_path / f"orders.{suffix}"
    extra = {"orient": "records", "date_format": "iso"} if suffix == "json" else {}
    getattr(orders, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False, **extra)
    odavg("detect", path, "--top", 20, "-o", tmp_path / "top.csv", "--report", tmp_path / "a.html")
    top = parse_csv((tmp_path / "top.csv").read_text())
    assert [int(row["odavg_row"]) for row in top] == outliers.index.tolist()
    assert [row["odavg_reason"] for row in top] == outliers["odavg_reason"].tolist()
    listed = ParsedReport((tmp_path / "a.html").read_bytes()).get_rows("outliers")
    assert "price was 29,999" in next(row["Why"] for row in listed if row["Row"] == "400")


def test_a_frames_index_names_and_types():
    frame = pd.DataFrame(make_clusters(500)[1:], index=pd.date_range("2026", periods=499, freq="h"))
    frame["shop"] = pd.Categorical([1, 2, 3] * 166 + [4])
    frame["late"] = pd.to_timedelta(frame[0], "s")
    frame["mixed"] = pd.Series([1.5, None, 2] * 166 + ["oops"], frame.index, object)
    with pytest.warns(UserWarning, match="row 498: 'oops' in column 'mixed'"):
        top = find_outliers(frame, top=1, ignore=1)
    assert top.index[0] == frame.index[-1]
    assert top["odavg_reason"].iloc[0].startswith("shop=4")
    assert list(top.columns) == [*frame.columns, "odavg_score", "odavg_reason"]
    with pytest.raises(ValueError, match="`features` names 'nothing'"):
        find_outliers(frame, features=["nothing"])
    with pytest.raises(ValueError, match="empty"):
        find_outliers(frame[:0])


@pytest.mark.parametrize("n", [1, 8, 31, 40, 300])
def test_short_tables(n):
    X = np.random.default_rng(n).normal(size=(n, 2))
    X[-1, 1] = 40
    top = find_outliers(pd.DataFrame(X, columns=["a", "b"]), top=1000)
    assert len(top) == n
    assert top.index[0] == n - 1
    assert top["odavg_score"].iloc[0] > (1.5 if n > 1 else 0)


@pytest.mark.parametrize("n", [10, 50])
def test_equal_errors_hide_neither_each_other_nor_a_smaller_one(n):
    X = np.random.default_rng(0).normal(size=(3000, 6))
    X[:n, 0], X[n, 0] = -999, 15
    assert sorted(find_outliers(pd.DataFrame(X), top=n + 1).index) == list(range(n + 1))


def test_a_small_cluster_does_not_outrank_an_error():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X[:120, 0] += 50
    X[2000, 1] = 15
    assert find_outliers(pd.DataFrame(X), top=1).index[0] == 2000


def test_a_column_that_is_empty_at_the_top_is_scored():
    X = np.random.default_rng(0).normal(size=(6000, 2))
    X[:3000, 1], X[5000, 1] = np.nan, 50
    assert find_outliers(pd.DataFrame(X), top=1).index[0] == 5000


def test_bad_cells_are_gaps_and_bad_rows_are_left_out():
    X = np.random.default_rng(0).normal(size=(200, 2))
    lines = [f"2026-01-01,{a},{b},US" for a, b in X.tolist()]
    lines += ["2026-01-02,oops,99,US", "day,a,b,land", "2026-01-02,999", "Total,999,999,"]
    text = "day,a,b,land\n" + "\n".join(lines)
    result = odavg("detect", "-", "--top", 500, input=text)
    rows = [int(row["odavg_row"]) for row in parse_csv(result.stdout)]
    assert rows[0] == 200
    assert sorted(rows) == list(range(201))
    assert "left out 3 rows of 204" in result.stderr
    assert "line 202: 'oops' in column 'a'" in result.stderr
    assert "line 202" in get_error("detect", "-", "--strict", input=text)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(run, "SAMPLE_SIZE", 2048)


@pytest.mark.slow
def test_a_sampled_table_gives_the_same_however_it_is_ordered_and_split(tmp_path, small_sample):
    X = make_clusters(30_000).round(1)
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    order = np.random.default_rng(0).permutation(len(X))
    expected = rank_files(write_table(tmp_path / "a.parquet", X), 20)
    parts = write_parts(tmp_path, np.split(X[order], [5, 9000]), [".csv", ".parquet", ".jsonl"])
    split = rank_files(parts, 20)
    assert order[split.rows].tolist() == expected.rows.tolist()
    assert split.scores.tolist() == expected.scores.tolist()
    assert (expected.rows % 1000 == 0).all()


@pytest.mark.slow
def test_a_frequent_duplicate_row_is_normal_though_one_hash_decides_for_all(tmp_path, small_sample):
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    X[::3], X[1] = -999, (9, 9)
    assert rank_files(write_table(tmp_path / "a.parquet", X), 1).rows.tolist() == [1]
