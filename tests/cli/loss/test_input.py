"""The commands score each row of their input once."""

import bz2
import gzip
import json
import lzma
import os
import re
import urllib.request
from compression import zstd

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from odavg_stream import Monitor
from tests.cli.loss.logs import HEADER, LINES, OPTIONS, X, run_uninterrupted, run_with_state
from tests.cli.running import get_error, odavg, parse_csv, start_process, wait_until

pytestmark = pytest.mark.slow


def test_one_state_reads_several_inputs_in_turn(tmp_path):
    for start in range(0, 600, 100):
        with (log := tmp_path / f"{'abc'[start // 100 % 3]}.csv").open("a") as file:
            file.write(HEADER * (start < 300) + "".join(LINES[start : start + 100]))
        odavg("score", log, *OPTIONS, "--state", "state.db", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text() == run_uninterrupted("score", LINES[:600])


def test_an_unterminated_line_is_scored_once_before_the_next_input(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "".join(LINES[:100]).rstrip())
    (tmp_path / "b.csv").write_text(HEADER + "".join(LINES[100:200]))
    for name in "ababaa":
        odavg("score", f"{name}.csv", *OPTIONS, "--state", "state.db", "-o", "out.csv")
        if name == "b":
            assert (tmp_path / "out.csv").read_text() == run_uninterrupted("score", LINES[:200])
    assert (tmp_path / "out.csv").read_text() == run_uninterrupted("score", LINES[:200])


def test_a_rotated_log_is_finished_even_if_not_recreated(tmp_path, writer):
    writer.write(LINES[:100])
    run_with_state("score", "out.csv")
    writer.write(LINES[100:200])
    writer.path.rename("app.csv.1")
    run_with_state("score", "out.csv")
    assert (tmp_path / "out.csv").read_text() == run_uninterrupted("score", LINES[:200])
    assert "No such file" in get_error("score", "ap.csv", "--state", "state.db")


@pytest.mark.parametrize("header", [HEADER, ""])
def test_trims_between_runs_equal_an_uninterrupted_run(tmp_path, header):
    (log := tmp_path / "app.csv").write_text(HEADER + "".join(LINES[:1000]))
    run_with_state("score", "out.csv")
    for start in 500, 1400:
        log.write_text(header + "".join(LINES[start : start + 1000]))
        stderr = run_with_state("score", "out.csv").stderr
        assert "was trimmed" in stderr and "gone" not in stderr
    assert (tmp_path / "out.csv").read_text() == run_uninterrupted("score", LINES[:2400])


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zst"])
def test_a_rotated_file_serves_as_history_however_it_is_compressed(tmp_path, writer, suffix):
    compressors = {"bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
    old = writer.get_rotated_path(1, f".{suffix}")
    old.write_bytes(compressors[suffix]((HEADER + "".join(LINES[:100])).encode()))
    writer.write(LINES[100:200])
    actual = odavg("score", "app.csv", *OPTIONS, "--history", old).stdout
    assert parse_csv(actual) == parse_csv(run_uninterrupted("score", LINES[:200]))[100:]


def test_a_fragment_raises_no_alert_and_is_scored_when_complete(tmp_path, writer):
    writer.write([*LINES[:999], "q,0.1,0.2,-9"])
    assert "left for later" in run_with_state("score", "out.csv").stderr
    writer.write("e-2\n")
    run_with_state("score", "out.csv")
    expected = run_uninterrupted("score", [*LINES[:999], "q,0.1,0.2,-9e-2\n"])
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_truncated_number_in_an_idle_log_is_scored_once(tmp_path, piped, encoding):
    text = "a,ms\n" + "".join(f"{a:.2f},{120 + b:.1f}\n" for a, b, _ in X[:500]) + "0.12,121.5"
    log = tmp_path / "app.csv"
    for part in text[:-4], text[:-4], text:
        log.write_bytes(data := part.encode(encoding))
        os.utime(log, (0, 0))
        options = ["-" if piped else log, "--state", "state.db", "-o", "out.csv"]
        stderr = odavg("score", *options, input=data).stderr
        assert ("left for later" in stderr) == (part != text)
    assert (tmp_path / "out.csv").read_text() == odavg("score", log, "--alerts").stdout


@pytest.mark.integration
@pytest.mark.parametrize("state", ["app.csv.state", "app.csv.7"])
def test_a_state_beside_the_log_stays_locked_and_lost_rows_are_counted(tmp_path, writer, state):
    writer.write(LINES[:100])
    run_with_state("watch", "out.jsonl", state)
    writer.path.rename("app.csv.1")
    writer.path.write_text(HEADER + "".join(LINES[100:1700]))
    options = [*OPTIONS, "--state", state, "--follow", "--metrics-port", 0]
    with start_process("watch", "app.csv", *options) as child:
        address = re.search(r"http://127\.0\.0\.1:\S+", child.stderr.readline())[0]
        assert json.loads(child.line())["event"] == "open"
        assert "in use" in run_with_state("watch", "out.jsonl", state, code=1).stderr
        writer.path.write_text(HEADER)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        wait_until(lambda: b"odavg_input_gaps_total 1.0" in direct.open(address).read())
        child.terminate()
        assert "from its line 1,602 on are gone" in child.stderr.read()


def test_monitoring_continues_with_a_new_field_on_every_line(tmp_path, monkeypatch):
    monkeypatch.setattr("odavg_stream.io.read.reader.MAX_COLUMNS", 600)
    rows = ({"a": a, f"{i}_id": 1} for i, a in enumerate(X[:, 0].tolist() * 2))
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = odavg("watch", "in.jsonl", "--threshold", 8, "--state", "state.db")
    assert "scored 18,000 rows" in result.stderr and '"open"' in result.stdout
    with Monitor("state.db") as monitor:
        assert len(monitor.position["columns"]["roles"]) <= 600


@pytest.mark.parametrize("kind", ["array", "indented", "wrapped", "xlsx", "parquet", "gzip"])
def test_a_file_that_is_not_a_log_is_read_completely_and_once(tmp_path, kind):
    rows, path = [{"a": a, "b": b} for a, b, _ in X[:99].tolist()], tmp_path / "input"
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [["a", "b"], *X[:99, :2].tolist()]:
            book.active.append(row)
        book.save(path)
    elif kind == "parquet":
        pa.parquet.write_table(pa.Table.from_pylist(rows), path)
    elif kind == "gzip":
        path.write_bytes(gzip.compress((HEADER + "".join(LINES[:99])).strip().encode()))
    else:
        document = {"data": rows} if kind == "wrapped" else rows
        path.write_text(json.dumps(document, indent=1 if kind == "indented" else None))
    for count in 99, 0:
        assert f"scored {count} rows" in odavg("score", path, "--state", "state.db").stderr
