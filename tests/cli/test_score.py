import datetime
import gc
import gzip
import json
import os
import pty
import signal
import subprocess
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odavg_stream import ODAVG, Monitor
from odavg_stream.columns.roles import SAMPLE_ROWS
from odavg_stream.io.read import source
from odavg_stream.io.rows import Rows
from tests.cli.running import (
    SCRIPT,
    TIMEOUT_SECONDS,
    get_error,
    odavg,
    parse_csv,
    parse_scores,
    start_process,
)
from tests.io.read.reading import as_csv, make_noise

X = make_noise(400)
TEXT = as_csv(X)
EVENTS = [dict(zip("abc", x, strict=True)) for x in X.tolist()]


def as_jsonl(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def score_one_by_one(events, model):
    return [(model.score_one(x), model.learn_one(x))[0] for x in events]


@pytest.fixture(scope="module")
def expected():
    return score_one_by_one(EVENTS, ODAVG())


@pytest.fixture
def path(tmp_path):
    (tmp_path / "in.csv").write_text(TEXT)
    return tmp_path / "in.csv"


def test_rows_come_out_unchanged_with_the_scores_of_the_library(path, expected):
    result = odavg("score", path)
    assert parse_scores(result.stdout) == expected
    assert [line.rsplit(",", 2)[0] for line in result.stdout.splitlines()] == TEXT.splitlines()
    assert "scoring as numbers: a, b, c\n" in result.stderr
    assert odavg("score", "-", input=TEXT).stdout == result.stdout


def test_the_rows_that_a_live_pipe_shows_early_all_score_zero(expected):
    assert not any(expected[:SAMPLE_ROWS])


@pytest.mark.parametrize("output_format", ["csv", "tsv", "jsonl", "parquet", "csv.gz"])
@pytest.mark.parametrize("input_format", ["csv", "jsonl.gz", "parquet"])
def test_any_format_to_any_other(tmp_path, path, expected, input_format, output_format):
    path, output = tmp_path / f"in.{input_format}", tmp_path / f"out.{output_format}"
    if input_format == "parquet":
        pq.write_table(pa.Table.from_pylist(EVENTS), path)
    elif input_format == "jsonl.gz":
        path.write_bytes(gzip.compress(as_jsonl(EVENTS).encode()))
    assert odavg("score", path, "-o", output).stdout == ""
    if output_format in ("parquet", "jsonl"):
        lines = output.read_bytes().splitlines()
        actual = (
            pq.read_table(output).to_pylist()
            if output_format == "parquet"
            else map(json.loads, lines)
        )
    else:
        data = (
            gzip.decompress(output.read_bytes())
            if output_format == "csv.gz"
            else output.read_bytes()
        )
        actual = parse_csv(data.decode(), "\t" if output_format == "tsv" else ",")
        actual = [{name: float(cell) for name, cell in row.items() if cell} for row in actual]
    actual = [{name: value for name, value in row.items() if value is not None} for row in actual]
    assert actual == [x | {"odavg_score": s} for x, s in zip(EVENTS, expected, strict=True)]


def test_a_decimal_comma_file_stays_one(expected):
    actual = parse_csv(
        odavg("score", "-", input=TEXT.replace(",", ";").replace(".", ",")).stdout, ";"
    )
    assert [float(row["odavg_score"].replace(",", ".")) for row in actual] == expected
    assert "," in actual[-1]["odavg_score"]


def test_no_output_misreads_a_comma(tmp_path):
    odavg("score", "-", "-o", tmp_path / "out.parquet", input="a;b\n" + "1;2\n" * 40 + "1;2,500\n")
    assert pq.read_table(tmp_path / "out.parquet")["b"][-1].as_py() == 2.5
    odavg("score", "-", "-o", tmp_path / "out.jsonl", input="a;b\n0,5;1.234\n")
    assert json.loads((tmp_path / "out.jsonl").read_text())["b"] == "1.234"


@pytest.mark.parametrize("block", [300, 1 << 20])
def test_gaps_late_fields_and_categories_score_as_in_the_library(tmp_path, monkeypatch, block):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    events = [
        {"a": x["a"], "os": ["7", "bsd", "linux"][i % 3], "port": [80, 443][i % 2]}
        | ({"b": x["b"]} if i % 5 else {})
        | ({"c": x["c"]} if i > 150 else {})
        for i, x in enumerate(EVENTS)
    ]
    (path := tmp_path / "in.log").write_text(as_jsonl(events))
    lines = odavg("score", path, "--categorical", "PORT").stdout.splitlines()
    actual = [json.loads(line)["odavg_score"] for line in lines]
    assert actual == score_one_by_one(events, ODAVG(categorical=["os", "port"]))
    odavg("score", path, "-o", tmp_path / "out.csv")
    assert float(parse_csv((tmp_path / "out.csv").read_text())[-1]["c"]) == X[-1, 2]


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table(
        {
            "at": [datetime.datetime(2024, 1, 1, 0, i) for i in range(50)],
            "price": [Decimal(i % 7) / 4 for i in range(50)],
            "cpu": [{"user": x} for x in X[:50, 0]],
            "os": pa.array(["bsd", None] * 25).dictionary_encode(),
            "tags": [["x", "y"]] * 50,
            "blob": [b"\xff"] * 50,
        }
    )
    pq.write_table(table, path := tmp_path / "in.parquet")
    stderr = odavg("score", path, "-o", tmp_path / "out.parquet").stderr
    assert "as numbers: price, cpu.user\n" in stderr and "at (time), tags (list)" in stderr
    assert pq.read_table(tmp_path / "out.parquet").select(table.column_names) == pq.read_table(path)
    odavg("score", "-", "-o", tmp_path / "out.jsonl", input=path.read_bytes())
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["tags"], first["os"], first["cpu.user"]) == (["x", "y"], "bsd", X[0, 0])


@pytest.mark.parametrize("options", [[], ["--alerts"]])
def test_a_bad_row_comes_out_with_its_cause_and_changes_no_score(expected, options):
    lines = TEXT.splitlines(keepends=True)
    result = odavg("score", "-", *options, input="".join([*lines[:99], "1,oops,3\n", *lines[99:]]))
    actual = parse_csv(result.stdout)
    bad = actual.pop(98)
    assert (bad["b"], bad["odavg_score"]) == ("oops", "")
    assert bad["odavg_error"] == "line 100: 'oops' in column 'b' is not a number"
    if options:
        expected = Monitor().observe_many(X, features=list("abc")).scores.tolist()
    assert [float(row["odavg_score"]) for row in actual] == expected
    assert "1 bad row" in result.stderr.splitlines()[-1]


def test_a_row_that_the_detector_refuses_is_a_bad_row():
    # The late field's first word is in a bad row, so the detector takes the field for a number.
    late = [{"a": "oops", "z": "word"}, {"a": 1, "z": "5"}, {"a": 1, "z": "word"}]
    events = [*EVENTS[:49], *late, *EVENTS[49:]]
    actual = list(map(json.loads, odavg("score", "-", input=as_jsonl(events)).stdout.splitlines()))
    assert [i for i, row in enumerate(actual) if row["odavg_score"] is None] == [49, 51]
    assert actual[51]["odavg_error"].startswith("line 52: feature 'z'")


def test_json_lines_keep_their_text():
    lines = odavg(
        "score", "-", input='{"a": 1.50, "b": {"c": "é"} }\n{}\nnope\n'
    ).stdout.splitlines()
    assert lines[:2] == ['{"a": 1.50, "b": {"c": "é"},"odavg_score":0}', '{"odavg_score":0}']
    assert json.loads(lines[2])["odavg_input"] == "nope"


@pytest.mark.parametrize("text", [TEXT, as_jsonl(EVENTS)], ids=["csv", "jsonl"])
def test_scoring_the_output_again_replaces_the_results(text):
    first = odavg("score", "-", input=text).stdout
    again = odavg("score", "-", input=first).stdout
    assert again.replace(" ", "") == first.replace(" ", "")


def test_text_that_a_spreadsheet_would_run_stays_text():
    cells = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "-5", "-", "+1.5e3", "a=b"]
    data = "=x,note\n" + "".join(f"{i % 2},{cell}\n" for i, cell in enumerate(cells)) + "=A1,x\n"
    actual = parse_csv(odavg("score", "-", input=data).stdout)
    assert [row["note"] for row in actual[:-1]] == [f"'{cell}" for cell in cells[:5]] + cells[5:]
    assert actual[-1]["'=x"] == "'=A1"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_failed_run_leaves_the_earlier_output(tmp_path, path, suffix):
    path.write_text(TEXT + "1,oops,3\n")
    (output := tmp_path / f"out.{suffix}").write_text("earlier")
    assert "line 402: 'oops'" in get_error("score", path, "-o", output, "--strict")
    assert output.read_text() == "earlier"
    assert {file.name for file in tmp_path.iterdir()} == {path.name, output.name}


def test_strict_writes_the_rows_above_the_bad_one():
    result = odavg("score", "-", "--strict", input=TEXT + "1,oops,3\n1,2,3\n", code=1)
    assert len(parse_scores(result.stdout)) == len(X)


@pytest.mark.parametrize("option", ["-o", "--state", "--report"])
def test_an_input_is_never_overwritten(tmp_path, path, option):
    os.link(path, tmp_path / "link.csv")
    assert "write somewhere else" in get_error("score", path, option, tmp_path / "link.csv")
    assert path.read_text() == TEXT


@pytest.mark.parametrize(
    ("options", "message", "code"),
    [
        (["--n-bins", "0"], "n_bins", 1),
        (["--n-bins", "x"], "--n-bins", 2),
        (["--encoding", "klingon"], "--encoding", 2),
        (["--key", "host"], "--key names 'host'", 1),
        (["-o", "out.xlsx"], ".parquet", 1),
        (["-o", "no/such/directory.csv"], "no/such/directory.csv: No such file", 1),
        (["--history", "absent.csv"], "absent.csv: No such file", 1),
    ],
)
def test_a_bad_option_gets_a_one_line_error(path, options, message, code):
    assert message in get_error("score", path, *options, code=code)


@pytest.mark.parametrize("options", [[], ["--alerts"]])
@pytest.mark.parametrize("text", [TEXT, as_jsonl(EVENTS)], ids=["csv", "jsonl"])
@pytest.mark.slow
def test_rows_are_freed_without_waiting_for_the_garbage_collector(monkeypatch, text, options):
    monkeypatch.setattr(source, "BLOCK_BYTES", 4000)
    gc.collect()
    gc.disable()
    try:
        odavg("score", "-", *options, input=text)
        assert sum(issubclass(type(item), Rows) for item in gc.get_objects()) <= 1
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_report_is_written(tmp_path, path):
    odavg("score", path, "--report", tmp_path / "report.html")
    assert "in.csv" in (tmp_path / "report.html").read_text()


@pytest.mark.integration
def test_each_row_of_a_live_pipe_is_answered_before_the_next_and_ctrl_c_is_quiet(expected):
    with start_process("score", "-") as child:
        child.stdin.write("a,b,c\n")
        actual = []
        for i, line in enumerate(TEXT.splitlines(keepends=True)[1:61]):
            child.stdin.write(line)
            assert i or child.line().startswith("a,b,c,odavg_score")
            actual.append(float(child.line().split(",")[3]))
        assert actual == expected[:60]
        child.send_signal(signal.SIGINT)
        assert child.wait(TIMEOUT_SECONDS) == 130
        assert "Traceback" not in child.stderr.read()


@pytest.mark.integration
def test_an_interrupted_pipe_keeps_the_earlier_output_and_its_own(tmp_path, expected):
    (output := tmp_path / "out.csv").write_text("earlier")
    with start_process("score", "-", "-o", output) as child:
        # Few enough rows for one read, so that all have been read when the signal arrives.
        child.stdin.write("".join(TEXT.splitlines(keepends=True)[:101]))
        while "scoring" not in child.stderr.readline():
            assert child.poll() is None
        child.terminate()
        assert child.wait(TIMEOUT_SECONDS) == 0
    assert output.read_text() == "earlier"
    assert parse_scores((tmp_path / "partial-out.csv").read_text()) == expected[:100]


@pytest.mark.integration
def test_a_closed_output_pipe_ends_the_run_quietly(path):
    path.write_text(as_csv(np.tile(X, (100, 1))))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([SCRIPT, "score", path], **pipes) as child:
        child.stdout.readline()
        child.stdout.close()
        stderr = child.stderr.read()
    assert child.returncode == 0
    assert b"Error" not in stderr and b"Exception" not in stderr


def test_long_ids_come_out_unchanged(tmp_path):
    ids = [2**64 + i for i in range(50)]
    data = as_jsonl({"id": n, "a": n % 7} for n in ids)
    odavg("score", "-", "-o", tmp_path / "out.csv", input=data)
    assert [int(row["id"]) for row in parse_csv((tmp_path / "out.csv").read_text())] == ids


def test_nan_in_a_parquet_list_is_written_as_valid_json(tmp_path):
    table = pa.table({"a": [1.0], "v": [[1.5, np.nan, -np.inf]], "s": [[{"x": np.nan}]]})
    pq.write_table(table, path := tmp_path / "in.parquet")
    odavg("score", path, "-o", tmp_path / "out.jsonl")
    row = json.loads((tmp_path / "out.jsonl").read_text(), parse_constant=pytest.fail)
    assert (row["v"], row["s"]) == ([1.5, None, None], [{"x": None}])


@pytest.mark.integration
def test_a_terminal_gets_escapes_as_text(path):
    path.write_text("a,note\n1,\x1b]0;title\x07\x9b2J é\n")
    screen, terminal = pty.openpty()
    subprocess.run([SCRIPT, "score", path], stdout=terminal, check=True)
    output = os.read(screen, 1000).decode()
    os.close(screen), os.close(terminal)
    assert "1,\\u001b]0;title\\u0007\\u009b2J é," in output
    assert "\x1b" in odavg("score", path).stdout


def test_fields_past_the_limit_share_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr("odavg_stream.io.write.writers.MAX_COLUMNS", 5)
    data = as_jsonl({"a": i % 3, f"k{i}": 1} for i in range(9))
    odavg("score", "-", "-o", tmp_path / "out.csv", input=data)
    actual = parse_csv((tmp_path / "out.csv").read_text())
    assert (actual[3]["k3"], actual[8]["odavg_other"]) == ("1", '{"k8":"1"}')
