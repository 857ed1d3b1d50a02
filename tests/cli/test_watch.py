"""Monitoring from the command line: alerts, incidents, history, state and growing files."""

import gzip
import json
import os
import re
import shutil
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from odavg_stream import Monitor, saving
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read import source
from odavg_stream.jobs.score import loop
from odavg_stream.jobs.score import run as scoring
from tests.cli.running import (
    TIMEOUT_SECONDS,
    get_error,
    odavg,
    parse_csv,
    start_process,
    wait_until,
)
from tests.io.read.reading import make_noise

HEADER = "when,host,a,b,c\n"
OPTIONS = ["--key", "host", "--time", "when", "--threshold", "8"]
X = make_noise(3000)
X[2000:2040:2, 1] += 50  # a fault on one of the two hosts
LINES = [f"t{i},{['NA', 'EU'][i % 2]},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X.tolist())]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(HEADER + "".join(LINES))
    return tmp_path / "log.csv"


@pytest.fixture(scope="module")
def verdicts():
    with Monitor(threshold=8) as monitor:
        return [
            monitor.observe(dict(zip("abc", x, strict=True)), host, f"t{i}", {"host": host})
            for i, x in enumerate(X.tolist())
            for host in [["NA", "EU"][i % 2]]
        ]


@pytest.fixture(scope="module")
def incidents(verdicts):
    actual = [verdict.incident.to_dict() for verdict in verdicts if verdict.incident]
    assert [(r["event"], r["key"]) for r in actual] == [("open", "NA"), ("close", "NA")]
    return actual


def parse_json_lines(text):
    return list(map(json.loads, text.splitlines()))


def test_score_adds_the_alerts_and_reasons_of_a_monitor(log, verdicts):
    actual = parse_csv(odavg("score", log, *OPTIONS).stdout)
    assert [float(row["odavg_score"]) for row in actual] == [v.score for v in verdicts]
    assert [row["odavg_alert"] == "true" for row in actual] == [v.alert for v in verdicts]
    assert actual[2000]["odavg_reason"].startswith("b=")
    assert actual[1999]["odavg_reason"] == ""


def test_watch_writes_the_incidents_of_a_monitor(log, incidents):
    assert parse_json_lines(odavg("watch", log, *OPTIONS).stdout) == incidents


def test_bad_rows_are_reported_and_keep_their_numbers(log, incidents):
    log.write_text(HEADER + "".join([*LINES[:50], "oops\n" * 100, *LINES[50:]]))
    result = odavg("watch", log, *OPTIONS)
    assert parse_json_lines(result.stdout)[0]["row"] == incidents[0]["row"] + 100
    assert "line 52: expected 5 cells" in result.stderr and "100 bad rows" in result.stderr
    assert len(result.stderr.splitlines()) < 30


def test_history_is_learned_once_and_raises_nothing(tmp_path, log, incidents):
    (new := tmp_path / "new.csv").write_text(HEADER + "".join(LINES[1990:]))
    (old := tmp_path / "old.csv").write_text(HEADER + "".join(LINES[:1990]))
    command = ["watch", new, "--history", old, *OPTIONS, "--state", tmp_path / "state.db"]
    assert [r["time"] for r in parse_json_lines(odavg(*command).stdout)] == [
        r["time"] for r in incidents
    ]
    assert "rows of" not in odavg(*command).stderr
    assert odavg("watch", log, "--history", log, *OPTIONS).stdout == ""


@pytest.mark.parametrize(
    ("command", "input_format", "output_format"),
    [
        ("score", "csv", "csv"),
        ("score", "jsonl", "jsonl"),
        ("score", "jsonl", "csv"),
        ("score", "parquet", "tsv"),
        ("watch", "csv", "jsonl"),
    ],
)
@pytest.mark.slow
def test_runs_that_fail_between_commits_equal_an_uninterrupted_run(
    tmp_path, log, monkeypatch, command, input_format, output_format
):
    table, path = pa.csv.read_csv(log), log.with_suffix(f".{input_format}")
    if input_format == "parquet":
        pa.parquet.write_table(table, path)
    elif input_format == "jsonl":
        rows = [
            row | ({"late": i % 7} if i > 999 else {}) for i, row in enumerate(table.to_pylist())
        ]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    expected, output = tmp_path / f"whole.{output_format}", tmp_path / f"out.{output_format}"
    odavg(command, path, *OPTIONS, "-o", expected, "--state", tmp_path / "whole.db")

    monkeypatch.setattr(source, "BLOCK_BYTES", path.stat().st_size // 12)
    monkeypatch.setattr("odavg_stream.io.read.formats.parquet._BATCH_CELLS", 1200)
    monkeypatch.setattr(loop, "_MAX_BATCH_CELLS", 0)
    monkeypatch.setattr(loop, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(saving, "COMMIT_SHARE", 1e9)
    commit, calls = Monitor.commit, []

    def fail_every_third_call(self, position):
        calls.append(position)
        if len(calls) % 3 == 0 and len(calls) < 12:
            raise OSError("the disk is full")
        commit(self, position)

    monkeypatch.setattr(Monitor, "commit", fail_every_third_call)
    for code in (1, 1, 1, 0, 0):
        odavg(command, path, *OPTIONS, "-o", output, "--state", tmp_path / "state.db", code=code)
    assert output.read_bytes() == expected.read_bytes() != b""


@pytest.mark.slow
def test_a_grown_input_resumes_and_another_is_all_new(tmp_path, log):
    expected = odavg("score", log, *OPTIONS).stdout
    options = [*OPTIONS, "--state", tmp_path / "state.db", "-o", tmp_path / "out.csv"]
    for lines, text in [(LINES[:500], ""), (LINES[:900], "resuming"), (LINES[900:], "all is new")]:
        log.write_text(HEADER + "".join(lines))
        assert text in odavg("score", log, *options).stderr
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize(("command", "output_format"), [("score", "csv"), ("watch", "jsonl")])
@pytest.mark.slow
def test_a_moved_directory_resumes_with_its_output_and_history(tmp_path, command, output_format):
    def run_command(directory, stop, name="out", code=0):
        directory.mkdir(exist_ok=True)
        (directory / "old.csv").write_text(HEADER + "".join(LINES[:500]))
        (directory / "log.csv").write_text(HEADER + "".join(LINES[500:stop]))
        output = directory / f"{name}.{output_format}"
        files = ["--history", directory / "old.csv", "--state", directory / "state.db"]
        odavg(command, directory / "log.csv", *OPTIONS, *files, "-o", output, code=code)
        return output.read_bytes()

    expected, partial = run_command(tmp_path / "whole", 3000), run_command(tmp_path / "here", 2020)
    assert 0 < len(partial) < len(expected)
    moved, edited, renamed = (shutil.copytree(tmp_path / "here", tmp_path / name) for name in "abc")
    assert run_command(moved, 3000) == expected
    (edited / f"out.{output_format}").write_bytes(partial[:-9])
    assert run_command(edited, 3000, code=1) == partial[:-9]
    (renamed / f"out.{output_format}").rename(renamed / f"new.{output_format}")
    assert run_command(renamed, 3000, "new") == expected


def test_a_version_1_state_resumes_where_it_stopped(tmp_path, log):
    """Every later release must pass this. The state has read the first 40 of these rows."""
    for name in ("state-v1.db", "scored-v1.csv"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    output, lines = tmp_path / "scored-v1.csv", [f"2024-03-01;{i * 7 % 13},5\n" for i in range(45)]
    before = output.read_text()
    log.write_text("day;load\n" + "".join(lines) + "2024-03-01;900,5\nTotal;1200\n")
    result = odavg("score", log, "--state", tmp_path / "state-v1.db", "-o", output)
    assert "after 40 rows" in result.stderr and output.read_text().startswith(before)
    *normal, outlier, total = parse_csv(output.read_text(), ";")[40:]
    scores = [float(row["odavg_score"].replace(",", ".")) for row in (*normal, outlier)]
    assert len(normal) == 5 and 0 < min(scores) <= max(scores[:5]) < 3 < scores[5]
    assert outlier["odavg_alert"] == "true" and "summary" in total["odavg_error"]


def test_what_contradicts_the_state_is_refused(tmp_path, log):
    output = tmp_path / "out.csv"
    command = ["score", log, "--state", tmp_path / "state.db", "-o", output]
    odavg(*command, *OPTIONS, "--n-bins", 7, "--ignore", "c")
    before = output.read_bytes()
    assert "n_bins=7" in get_error(*command, *OPTIONS, "--n-bins", 8)
    assert "host (key)" in get_error(*command)
    assert "b (number)" in get_error(*command, *OPTIONS, "--ignore", "b")
    assert "c (ignored)" in get_error(*command, *OPTIONS, "--features", "a,b,c")
    odavg(*command, *OPTIONS, "--seed", 0)
    assert output.read_bytes() == before
    output.write_bytes(before[:-9])
    assert "has changed" in get_error(*command, *OPTIONS)


@pytest.mark.slow
def test_a_followed_log_is_read_across_rotations(tmp_path, log, incidents, caplog):
    caplog.set_level("INFO", "odavg_stream")
    output, stop = tmp_path / "out.jsonl", threading.Event()
    read = ReadOptions(key="host", time="when")
    job = scoring.Job(str(log), read, output, True, True, monitor={"threshold": 8})
    log.write_text(HEADER + "".join(LINES[:500]) + LINES[500][:9])
    with ThreadPoolExecutor() as pool:
        future = pool.submit(scoring.execute_job, job, stop=stop)
        try:
            wait_until(lambda: caplog.messages)
            with log.open("a") as file:
                log.rename(tmp_path / "log.1")
                file.write(LINES[500][9:] + "".join(LINES[501:1000]))
            log.write_text(HEADER + "".join(LINES[1000:2020]))
            wait_until(lambda: output.read_text())
            log.write_text("".join(LINES[2020:]))  # truncated and rewritten, with no header
            wait_until(lambda: output.read_text().count("\n") == 2)
        finally:
            stop.set()
        assert future.result().error_count == 0
    assert parse_json_lines(output.read_text()) == incidents


def test_rotations_between_two_runs_lose_nothing(tmp_path, log, incidents):
    output, state, stop = tmp_path / "out.jsonl", tmp_path / "state.db", threading.Event()
    log.write_text(HEADER + "".join(LINES[:500]))
    odavg("watch", log, *OPTIONS, "-o", output, "--state", state)
    parts = {".2.gz": LINES[:900], ".1": LINES[900:2020], ".bak": LINES[5:99], "": LINES[2020:]}
    for time, (ending, lines) in enumerate(parts.items()):
        path, data = tmp_path / f"log.csv{ending}", (HEADER + "".join(lines)).encode()
        path.write_bytes(gzip.compress(data) if ending.endswith("gz") else data)
        os.utime(path, (time, time))
    read = ReadOptions(key="host", time="when")
    job = scoring.Job(str(log), read, output, True, True, monitor={}, state=state)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(scoring.execute_job, job, stop=stop)
        try:
            wait_until(lambda: future.done() or output.read_text().count("\n") == 2)
        finally:
            stop.set()
        assert future.result().row_count == 2500
    assert parse_json_lines(output.read_text()) == incidents


@pytest.mark.integration
def test_kills_and_sigterm_lose_nothing(tmp_path, log):
    log.write_text(HEADER + "".join(LINES) * 100)
    expected, output = tmp_path / "whole.csv", tmp_path / "out.csv"
    odavg("score", log, *OPTIONS, "-o", expected)
    command = ["score", "-", *OPTIONS, "-o", output, "--state", tmp_path / "state.db"]
    for copies, number in [(20, signal.SIGKILL), (40, signal.SIGTERM), (70, signal.SIGKILL)]:
        with start_process(*command) as child:
            child.stdin.write(HEADER + "".join(LINES) * copies)
            min_size = expected.stat().st_size * (copies - 5) / 100
            wait_until(lambda min_size=min_size: output.stat().st_size > min_size)
            assert "in use" in get_error(*command, input=HEADER)
            child.send_signal(number)
            assert child.wait(TIMEOUT_SECONDS) == (0 if number == signal.SIGTERM else -number)
    command[1] = log
    assert "resuming" in odavg(*command).stderr
    assert output.read_bytes() == expected.read_bytes()


@pytest.mark.integration
def test_metrics_count_events_and_bad_rows():
    with start_process("watch", "-", *OPTIONS, "--metrics-port", 0) as child:
        address = re.search(r"http://127\.0\.0\.1:\S+", child.stderr.readline())[0]
        child.stdin.write(HEADER + "".join(LINES) + "oops\n")
        assert json.loads(child.line())["event"] == "open"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        expected = {b"odavg_events_total 3000.0", b"odavg_refused_events_total 1.0"}
        wait_until(lambda: expected <= set(opener.open(address).read().splitlines()))
