"""A messy CSV file that pandas has converted gives the results of the clean one."""

import io
import logging

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read import dataset
from odavg_stream.io.read.dataset import Dataset
from odavg_stream.io.read.formats import converted, parquet_table
from tests.cli.running import odavg, parse_csv
from tests.io.read.reading import make_noise, read_events

HEADER = "time,host,flow,level"
LINES = [
    f"2026-03-01 {n // 60:02}:{n % 60:02}:00,{'ab'[n % 7 == 0]},{x + 50:.2f},{y:.2f}"
    for n, (x, y, _) in enumerate(make_noise(90))
]
CLEAN = [HEADER, *LINES]
MESSY = {
    "title": ["Pump report,,,", "Exported,2026-03-02,,", ",,,", *CLEAN],
    "unpadded title": ["Pump report", *CLEAN],
    "blank first row": [",,,", *CLEAN],
    "units": [HEADER, ",,m3/h,%", *LINES],
    "title and units": ["Pump report,,,", HEADER, "UTC,,[l/s],cm", *LINES],
    "blank rows first": [HEADER, *[",,,"] * 150, *LINES],
    "blank rows": [HEADER, ",,,", *LINES[:50], ",,,", ", ,,", *LINES[50:], ",,,"],
}


def convert_lines(lines, format="parquet", **options):
    frame = pd.read_csv(io.StringIO("\n".join(lines)), **options)
    if format == "parquet":
        return frame.rename(columns=str).to_parquet(row_group_size=20)
    return frame.to_json(orient=format).encode()


def read_dataset(path):
    """Return the features' names, the values, the errors and the time of row 70."""
    with Dataset([path], ReadOptions(), mixed=True) as data:
        chunks = [list(part.iter_arrays()) for part in data.parts]
        counts = [sum(len(values) for values, _ in part) for part in chunks]
        rows = [row for part in chunks for values, _ in part for row in values.tolist()]
        errors = [error for part in chunks for _, errors in part for error in errors.values()]
        return data.features, rows, errors, data.fetch_rows([70], counts).cells["time"].to_pylist()


@pytest.mark.parametrize("name", MESSY)
def test_parquet_has_the_events_of_the_clean_file(tmp_path, monkeypatch, caplog, name):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(dataset, "_PART_CELLS", 200)  # several parts of several row groups
    data = convert_lines(MESSY[name])
    assert read_events(data) == read_events("\n".join(CLEAN))
    assert ("is blank" if "blank rows" in name else "start at row") in caplog.text
    (messy := tmp_path / "messy.parquet").write_bytes(data)
    (clean := tmp_path / "clean.parquet").write_bytes(convert_lines(CLEAN))
    assert read_dataset(messy) == read_dataset(clean)


@pytest.mark.parametrize("format", ["records", "split", "columns"])
@pytest.mark.parametrize("name", [name for name in MESSY if name != "unpadded title"])
def test_a_json_document_has_the_events_of_the_clean_file(tmp_path, name, format):
    (path := tmp_path / "rows.json").write_bytes(convert_lines(MESSY[name], format))
    (clean := tmp_path / "clean.csv").write_text("\n".join(CLEAN))
    assert read_dataset(path) == read_dataset(clean)


@pytest.mark.parametrize("format", ["parquet", "values"])
def test_a_header_below_positional_names_is_found(format):
    assert read_events(convert_lines(CLEAN, format, header=None)) == read_events("\n".join(CLEAN))


@pytest.mark.parametrize(
    ("format", "options"), [("parquet", {}), ("parquet", {"index_col": "time"}), ("records", {})]
)
@pytest.mark.parametrize("total", ["Total,,4500,9", ",Total,4500,9"])
def test_a_total_is_a_bad_row(tmp_path, total, format, options):
    lines = [*CLEAN, total]
    if total.startswith(","):  # the label is first, and the time second
        lines = [",".join([b, a, *rest]) for a, b, *rest in (line.split(",") for line in lines)]
    (path := tmp_path / "rows").write_bytes(data := convert_lines(lines, format, **options))
    assert "91: 'Total' marks a summary" in read_events(data)[-1]
    _, rows, (error,), _ = read_dataset(path)
    assert "91: 'Total' marks a summary" in error
    assert pd.isna(rows[-1]).all()


@pytest.mark.parametrize("format", ["parquet", "records"])
def test_a_long_table_of_blank_rows_is_rejected(monkeypatch, format):
    monkeypatch.setattr(converted, "MAX_EMPTY_ROWS", 100)
    with pytest.raises(InputError, match=r"the first \d+ rows are blank"):
        read_events(convert_lines([HEADER, *[",,,"] * 200], format))


def test_text_cells_can_have_decimal_commas():
    data = pd.DataFrame({"a": ["1,234", "2,5", "12,345"], "b": [1.234, 2.5, 3.0]}).to_parquet()
    assert read_events(data)[0] == {"a": 1.234, "b": 1.234}
    with pytest.raises(InputError, match="give --decimal"):
        read_events(pd.DataFrame({"a": ["1,234", "12,345"]}).to_parquet())


@pytest.mark.parametrize(
    "columns",
    [
        {"v": [1.0, None, 3.0]},
        {"v": ["up", None, "down"]},
        {"time": ["08:00", "08:01", "08:02"], "v": [None, None, 3.0]},
        {"size": ["L", "M", "S"], "v": [None, 2.0, 3.0]},
        {"0": ["web", "db", "web"], "1": ["up", "down", "up"]},
        {"host": ["web", "db", "web"], "v": ["timeout", "2", "3"]},
        {"stat": ["mean", "total", "sum"], "v": [1.0, 2.0, 3.0]},
    ],
)
def test_unusual_events_are_kept(columns):
    frame = pd.DataFrame(columns)
    assert len(read_events(frame.to_parquet())) == 3
    assert len(read_events(frame.to_json(orient="records"))) == 3


@pytest.mark.parametrize("format", ["parquet", "records"])
def test_a_blank_row_among_numbers_is_reported_and_keeps_its_index(caplog, format):
    caplog.set_level(logging.INFO)
    actual = read_events(convert_lines(["a,b", "1,2", ",", "3,5"], format))
    assert actual == [{"a": 1, "b": 2}, {}, {"a": 3, "b": 5}]
    assert "has blank rows" in caplog.text


@pytest.mark.parametrize("format", ["parquet", "records"])
def test_no_header_keeps_the_first_rows(format):
    assert len(read_events(convert_lines(MESSY["units"], format), header=False)) == len(LINES) + 1


def test_only_the_features_of_a_clean_file_are_decoded(tmp_path, monkeypatch):
    frame = pd.read_csv(io.StringIO("\n".join(CLEAN)))
    frame.loc[3, ["host", "flow"]] = None
    pq.write_table(pa.Table.from_pandas(frame), path := tmp_path / "clean.parquet")
    monkeypatch.delattr(parquet_table, "read_parquet")  # the statistics suffice
    with Dataset([path], ReadOptions()) as data:
        (rows,) = data.parts[0].iter_rows(data.features)
    assert list(rows.cells) == ["flow", "level"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [["score"], ["detect", "--top", "1"]])
def test_commands_write_the_stored_header_and_report_skipped_rows(tmp_path, command):
    lines = [*MESSY["title and units"], ",,,"]
    (messy := tmp_path / "messy.parquet").write_bytes(convert_lines(lines))
    (clean := tmp_path / "clean.csv").write_text("\n".join(CLEAN))
    stderr = odavg(*command, messy, "-o", tmp_path / "out.parquet").stderr
    assert (stderr.count("start at row 3"), stderr.count("is blank")) == (1, 1)
    odavg(*command, clean, "-o", tmp_path / "out.csv")
    actual = pq.read_table(tmp_path / "out.parquet").to_pylist()
    expected = parse_csv((tmp_path / "out.csv").read_text())
    assert [row["level"] for row in actual] == [row["level"] for row in expected]
    assert list(actual[0]) == list(expected[0])
