"""The commands preserve an output's content, and append each line once."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from odavg_stream import Monitor
from tests.cli.loss.logs import HEADER, LINES, OPTIONS, X, run_uninterrupted, run_with_state
from tests.cli.running import SCRIPT, TIMEOUT_SECONDS, odavg
from tests.io.read.log_writer import LogWriter

pytestmark = pytest.mark.slow


def test_a_new_state_adds_to_an_old_output(tmp_path, writer):
    writer.write(LINES[:2000])
    (output := tmp_path / "out.jsonl").write_text(old := run_uninterrupted("watch", LINES[:2000]))
    run_with_state("watch", output)
    assert output.read_text() == old * 2 != ""


def test_one_state_writes_two_outputs_in_turn(tmp_path, writer):
    for start, name in (0, "A.csv"), (100, "B.csv"), (200, "A.csv"):
        writer.write(LINES[start : start + 100])
        run_with_state("score", name)
    expected = run_uninterrupted("score", LINES[:300]).splitlines()
    assert (tmp_path / "A.csv").read_text().splitlines() == expected[:101] + expected[201:]


def test_an_output_with_other_columns_is_rejected_and_unchanged(tmp_path, writer):
    writer.write(LINES[:100])
    (output := tmp_path / "out.csv").write_text("x,y\n1,2\n")
    assert "other columns" in run_with_state("score", output, code=1).stderr
    assert output.read_text() == "x,y\n1,2\n"
    run_with_state("score", "new.csv")
    assert (tmp_path / "new.csv").read_text() == run_uninterrupted("score", LINES[:100])


def test_two_states_and_an_editor_share_an_output(tmp_path, writer):
    output, before = tmp_path / "out.jsonl", ""
    for start in 0, 2000:
        writer.write(LINES[start : start + 2000])
        for state in "one.db", "two.db":
            run_with_state("watch", output, state)
            assert output.read_text().startswith(before)
            output.write_text(before := output.read_text() + "a note\n")
    expected = run_uninterrupted("watch", LINES[:4000]).splitlines() * 2 + ["a note"] * 4
    assert sorted(before.splitlines()) == sorted(expected)


@pytest.mark.parametrize("method", ["rename", "copytruncate"])
@pytest.mark.parametrize(
    ("command", "input_format", "output_format"),
    [("score", "csv", "csv"), ("score", "jsonl", "csv"), ("watch", "csv", "jsonl")],
)
@pytest.mark.parametrize("saved", [0, 1700])
def test_an_output_rotated_after_a_kill_repeats_no_line(
    tmp_path, method, command, input_format, output_format, saved
):
    rows = [{"a": a, "b": b} | ({"c": c} if i else {}) for i, (a, b, c) in enumerate(X.tolist())]
    lines = (
        [json.dumps(row | {"host": "p"}) + "\n" for row in rows]
        if input_format == "jsonl"
        else LINES
    )
    log, output = tmp_path / f"app.{input_format}", tmp_path / f"out.{output_format}"

    def run_until(stop, output=output, state="out.csv.state", code=0):
        log.write_text(HEADER * (input_format == "csv") + "".join(lines[:stop]))
        odavg(command, log, *OPTIONS, "--state", state, "-o", output, code=code)
        return output.read_text().splitlines()

    def commit_or_interrupt(self, position, commit=Monitor.commit):
        if position["input"]["rows"] > saved:
            raise KeyboardInterrupt
        commit(self, position)

    if saved:
        run_until(saved)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Monitor, "commit", commit_or_interrupt)
        before = run_until(3200, code=130)
    with closing(LogWriter(output)) as rotation:
        getattr(rotation, method)()
    after, expected = (
        run_until(5000),
        run_until(5000, tmp_path / f"whole.{output_format}", "whole.db"),
    )
    header = expected[: output_format == "csv"]
    assert after[: len(header)] == header and len(header) < min(len(before), len(after))
    assert before + after[len(header) :] == expected


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a descriptor's file")
def test_records_appended_by_shell_redirection_are_not_repeated(tmp_path, writer):
    def run_watch():
        with output.open("a") as file:
            command = [SCRIPT, "watch", "app.csv", *OPTIONS, "--state", "state.db"]
            subprocess.run(command, stdout=file, check=True, timeout=TIMEOUT_SECONDS)

    output, expected = tmp_path / "pages.log", run_uninterrupted("watch", LINES[:4000])
    writer.write(LINES[:1000])
    run_watch()
    with Monitor("state.db") as monitor:  # simulate a kill
        monitor.position["output"]["ended"] = False
        monitor.commit(monitor.position)
    output.write_text("a note\n" + run_uninterrupted("watch", LINES[:2000]))
    writer.write(LINES[1000:4000])
    run_watch()
    assert output.read_text() == "a note\n" + expected
    with Monitor("state.db") as monitor:  # so that later runs do not scan those lines again
        assert monitor.position["output"]["size"] == output.stat().st_size
    output.write_text("cut\n")
    writer.write(LINES[4000:5000])
    run_watch()
    assert output.read_text() == "cut\n" + run_uninterrupted("watch", LINES[:5000]).removeprefix(
        expected
    )
