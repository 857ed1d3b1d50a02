import ast
import gzip
import re

import numpy as np
import orjson
import pyarrow.parquet
import pytest

from odavg_stream import batch
from tests.cli.running import get_error, odavg, parse_csv, parse_scores
from tests.jobs.detect.tables import get_output, make_clusters, write_parts, write_table
from tests.report.pages import ParsedReport

DETECT_ODAVG = "detect", "--method", "odavg"


@pytest.fixture(scope="module")
def X():
    """Noise with four rows 30 to 60 sigma out, and one at 1,000."""
    X = np.random.default_rng(0).normal(size=(5005, 3))
    X[5000:] = (30, 0, 0), (40, 0, 0), (0, -50, 0), (35, 35, 35), (1000, 1000, 1000)
    return X


@pytest.fixture
def table(tmp_path, X):
    return write_table(tmp_path / "table.csv", X)


def parse_rows(result):
    return [int(record["odavg_row"]) for record in parse_csv(result.stdout)]


def parse_printed_settings(result):
    """Return the function of `batch` and the arguments that the command named."""
    method, text = re.search(r"settings of batch\.(\w+): (.*)", result.stderr).groups()
    keywords = ast.parse(f"f({text})", mode="eval").body.keywords
    return getattr(batch, method), {k.arg: ast.literal_eval(k.value) for k in keywords}


def assert_top_rows(result, expected, top=10):
    assert parse_rows(result) == expected.top(top).tolist()
    assert parse_scores(result.stdout) == expected.scores[expected.top(top)].tolist()


def test_one_extreme_row_hides_no_others(table):
    result = odavg(*DETECT_ODAVG, table, "--top", 6)
    assert set(parse_rows(result)[:5]) == set(range(5000, 5005))
    assert list(parse_csv(result.stdout)[0]) == ["x0", "x1", "x2", "odavg_row", "odavg_score"]
    assert parse_csv(result.stdout)[0]["x0"] == "1000"


@pytest.mark.parametrize("method", ["odavg", "omagt", "lof"])
@pytest.mark.slow
def test_the_printed_settings_reproduce_the_result(table, X, method):
    result = odavg(*DETECT_ODAVG, table, "--method", method)
    function, arguments = parse_printed_settings(result)
    expected = function(X, **arguments)
    assert_top_rows(result, expected)
    if method != "lof":
        assert f"dropped {len(X) - expected.n_kept:,} of 5,005 rows" in result.stderr
    if method == "omagt":
        assert f"form {expected.n_regions} region" in result.stderr
    options = [f"--{name.replace('_', '-')}={value}" for name, value in arguments.items()]
    assert odavg(*DETECT_ODAVG, table, "--method", method, *options).stdout == result.stdout


def test_bounds_data_is_the_plain_algorithm(table, X):
    result = odavg(*DETECT_ODAVG, table, "--bounds", "data")
    assert_top_rows(result, batch.odavg(X))
    assert 5000 not in parse_rows(result)
    assert "fewer than 10 rows" in result.stderr


def test_the_papers_parameters(table, X):
    options = "--n-neighbors 7 --n-bins 6 --similarity 0.3 --min-points 40 --bounds -5:5,-4:4,-6:6"
    expected = batch.odavg(X, 7, 6, 0.3, 40, [(-5, 5), (-4, 4), (-6, 6)])
    assert_top_rows(odavg(*DETECT_ODAVG, table, *options.split()), expected)
    assert_top_rows(odavg(*DETECT_ODAVG, table, "--method", "lof"), batch.lof(X))


@pytest.mark.parametrize(("ratio", "has_hint"), [(5, False), (20, True)])
def test_scale_is_suggested_where_a_column_could_hide_a_fault(tmp_path, ratio, has_hint):
    X = np.random.default_rng(0).normal(size=(3000, 2)) * [1, ratio]
    assert (
        "--scale" in odavg(*DETECT_ODAVG, write_table(tmp_path / "a.csv", X)).stderr
    ) == has_hint


def test_scale_divides_by_the_range(tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 3)) * [1e-6, 1e6, 0]
    X[9, 0] = 12e-6
    path = write_table(tmp_path / "a.csv", X)
    raw, scaled = odavg(*DETECT_ODAVG, path), odavg(*DETECT_ODAVG, path, "--scale")
    assert 9 not in parse_rows(raw)
    assert "--scale" in raw.stderr
    assert parse_rows(scaled)[0] == 9
    assert float(parse_csv(scaled.stdout)[0]["x0"]) == 12e-6
    X[:, :2] /= np.ptp(X[:, :2], axis=0)
    assert_top_rows(scaled, batch.odavg(X, **parse_printed_settings(scaled)[1]))


def test_several_files_gzip_and_standard_input_are_one_table(tmp_path, table, X):
    expected = odavg(*DETECT_ODAVG, table)
    first, second, third = write_parts(tmp_path, np.split(X, [10, 3000]), [".csv"])
    zipped = tmp_path / "last.csv.gz"
    zipped.write_bytes(gzip.compress(third.read_bytes()))
    result = odavg(*DETECT_ODAVG, first, "-", zipped, input=second.read_bytes())
    assert get_output(result) == get_output(expected)


@pytest.mark.parametrize("source", [".csv", ".jsonl", ".parquet"])
@pytest.mark.slow
def test_output_formats(tmp_path, X, source):
    path = write_table(tmp_path / f"in{source}", X)
    for suffix in (".csv", ".jsonl", ".parquet"):
        assert not odavg(*DETECT_ODAVG, path, "--top", 1, "-o", tmp_path / f"out{suffix}").stdout
    for (top,) in (
        parse_csv((tmp_path / "out.csv").read_text()),
        [orjson.loads((tmp_path / "out.jsonl").read_bytes())],
        pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist(),
    ):
        assert (float(top["x1"]), int(top["odavg_row"])) == (1000, 5004)


def test_incomplete_rows_are_left_out_reported_and_counted_in_row_numbers(table):
    clean = odavg(*DETECT_ODAVG, table)
    header, *lines = table.read_text().splitlines()
    table.write_text(
        "\n".join([header, *lines[:50], "1,,3", "NA,2,", "1,oops,3", "1,2", *lines[50:]])
    )
    result = odavg(*DETECT_ODAVG, table)
    assert parse_scores(result.stdout) == parse_scores(clean.stdout)
    assert parse_rows(result)[0] == 5008
    assert "left out 4 incomplete rows of 5,009" in result.stderr
    assert "missing in x0 (1), x1 (1), x2 (1); 2 cannot be read" in result.stderr
    assert re.search(r"row 52 .*line 54: 'oops' in column 'x1'", result.stderr)
    assert "line 54" in get_error(*DETECT_ODAVG, table, "--strict")


def test_the_error_for_a_category_names_it_alone():
    text = "zip,country,v\n" + "".join(f"1000{i % 3},US,{i * i}.5\n" for i in range(9))
    assert "not zip;" in get_error(*DETECT_ODAVG, "-", "--categorical", "zip", input=text)
    assert "as numbers: zip, v" in odavg(*DETECT_ODAVG, "-", input=text).stderr


@pytest.mark.parametrize("option", ["--bounds=auto", "--min-points=120", "--memory=2GB"])
def test_a_setting_implies_the_papers_method(table, option):
    assert odavg("detect", table, option).stdout == odavg(*DETECT_ODAVG, table).stdout


@pytest.mark.slow
def test_the_report_tells_incomplete_rows_from_dropped_ones(tmp_path):
    X = make_clusters(3000)
    X[:700, 0] = np.nan
    result = odavg(
        *DETECT_ODAVG, write_table(tmp_path / "a.csv", X), "--report", tmp_path / "a.html"
    )
    dropped = re.search(r"dropped ([\d,]+) of", result.stderr)[1]
    text = ParsedReport((tmp_path / "a.html").read_bytes()).text
    assert f"{dropped} rows dropped" in text
    assert "700 incomplete rows left out" in text


def test_no_complete_row():
    message = get_error(*DETECT_ODAVG, "-", input="a,b\n" + "1.5,\n,2.5\n" * 5)
    assert "none of the 10 rows is complete" in message
    assert "--ignore" in message


def test_one_row_and_no_survivor():
    assert parse_scores(odavg(*DETECT_ODAVG, "-", input="a,b\n1.5,2\n").stdout) == [1.0]
    result = odavg(*DETECT_ODAVG, "-", input="a,b\n" + "1.5,2\n" * 500)
    assert result.stdout == "a,b,odavg_row,odavg_score\n"
    assert "dropped 500 of 500" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--top 0", "top"),
        ("--n-bins 0", "n_bins"),
        ("--n-neighbors 0", "n_neighbors"),
        ("--similarity 2", "similarity"),
        ("--min-points -1", "min_points"),
        ("--bounds 0:1", "each of the 3 columns"),
        ("--bounds 0:1,2:1,0:1", "'x1'"),
        ("--memory 500", "500MB"),
        ("--memory 10kB", "--memory"),
        ("--method lof --min-points 5", "min_points does not apply"),
        ("--features nothing", "nothing"),
    ],
)
def test_a_refused_run_names_the_cause_and_keeps_an_earlier_output(table, options, cause):
    output = table.with_name("out.csv")
    output.write_text("earlier")
    assert cause in get_error(*DETECT_ODAVG, table, "-o", output, *options.split())
    assert output.read_text() == "earlier"


def test_bad_usage(table):
    assert "--bounds" in get_error(*DETECT_ODAVG, table, "--bounds", "wide", code=2)
    assert "--dask local" in get_error(*DETECT_ODAVG, table, "--workers", 2, code=2)
    assert "no rows" in get_error(*DETECT_ODAVG, "-", input="a,b\n")
    for option in ("-o", "--report"):
        assert "write somewhere else" in get_error(*DETECT_ODAVG, table, option, table)


@pytest.mark.parametrize("options", [["--scale"], ["--method", "lof"]])
@pytest.mark.slow
def test_report(tmp_path, options):
    path, report = write_table(tmp_path / "a.csv", make_clusters(3000)), tmp_path / "a.html"
    result = odavg(*DETECT_ODAVG, path, "--top", 3, "--report", report, *options)
    page = ParsedReport(report.read_bytes())
    assert "n_neighbors=" in page.text
    assert [row["Row"] for row in page.get_rows("outliers")] == [
        f"{n:,}" for n in parse_rows(result)
    ]


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [("nab-machine-temperature.csv", "value", 2.08), ("occupancy.txt", "Light", 1697.25)],
)
@pytest.mark.slow
def test_real_files(shared_data, name, column, value):
    top = parse_csv(odavg(*DETECT_ODAVG, shared_data / "files" / name, "--top", 3).stdout)
    assert value in [round(float(record[column]), 2) for record in top]
