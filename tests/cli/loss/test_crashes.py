"""Runs that fail or are killed produce the output of an uninterrupted run."""

import json
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from odavg_stream import Monitor, saving
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read import source
from odavg_stream.jobs.score import loop
from odavg_stream.jobs.score.run import Job
from odavg_stream.jobs.score.run import execute_job as run_job
from tests.cli.loss.logs import LINES, OPTIONS, X, run_uninterrupted, run_with_state
from tests.cli.running import (
    TIMEOUT_SECONDS,
    get_error,
    odavg,
    parse_csv,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.integration


def test_a_failed_first_run_binds_the_state_to_no_settings(writer):
    writer.write(LINES[:100])
    assert "--key" in get_error(
        "watch", "app.csv", "--key", "x", "--threshold", 3, "--state", "s.db"
    )
    run_with_state("watch", "out.jsonl", "s.db")


def test_a_kill_within_the_first_rows_of_a_pipe_repeats_none(tmp_path):
    text = "a,os\n" + "".join(
        f"{x},{['7', 'bsd', 'mac'][i % 3]}\n" for i, x in enumerate(X[:99, 0])
    )
    command, output = ["score", "-", "--alerts"], tmp_path / "out.csv"
    with start_process(*command, "--state", "state.db", "-o", output) as child:
        child.stdin.write("".join(text.splitlines(keepends=True)[:9]))
        wait_until(lambda: output.exists() and output.read_text().count("\n") == 9)
    odavg(*command, "--state", "state.db", "-o", output, input=text)
    assert output.read_text() == odavg(*command, input=text).stdout


def test_an_incident_is_committed_when_the_input_is_idle(writer, monkeypatch):
    stop, commit = threading.Event(), Monitor.commit

    def commit_and_stop(self, position):
        commit(self, position)
        if position["input"]["rows"]:
            stop.set()

    monkeypatch.setattr(loop, "_COMMIT_SECONDS", 1e9)
    monkeypatch.setattr(Monitor, "commit", commit_and_stop)
    writer.write(LINES[:2000])
    read = ReadOptions(key="host")
    job = Job("app.csv", read, None, True, True, monitor={"threshold": 8}, state=Path("state.db"))
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_job, job, stop=stop)
        try:
            wait_until(stop.is_set)
        finally:
            stop.set()
        assert future.result().opened_count


@pytest.mark.parametrize("seed", range(4))
def test_random_failures_between_rotations_equal_an_uninterrupted_run(
    tmp_path, writer, monkeypatch, seed
):
    rng, commit, text = random.Random(seed), Monitor.commit, "".join(LINES[:3000])

    def commit_or_fail(self, position):
        if text and rng.random() < 0.15:
            raise KeyboardInterrupt
        commit(self, position)

    writer.write(text[:10])
    text = text[10:]
    run_with_state("score", "out.csv")
    monkeypatch.setattr(Monitor, "commit", commit_or_fail)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(loop, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(saving, "COMMIT_SHARE", 1e9)
    while text:
        size = rng.randrange(1000, 6000)
        if method := rng.choice([None, writer.rename, writer.copytruncate]):
            size = text.find("\n", size) + 1 or len(text)
        writer.write(text[:size])
        text = text[size:]
        if method:
            method(compress=rng.random() < 0.5)
        if not text or rng.random() < 0.7:
            odavg("score", "app.csv", *OPTIONS, "--state", "state.db", "-o", "out.csv", code=None)
    assert parse_csv((tmp_path / "out.csv").read_text()) == parse_csv(
        run_uninterrupted("score", LINES[:3000])
    )


def test_a_paused_and_killed_follower_equals_an_uninterrupted_run(tmp_path, writer):
    rng, output = random.Random(0), tmp_path / "out.jsonl"
    expected = run_uninterrupted("watch")
    rows = [json.loads(line)["row"] for line in expected.splitlines()]
    assert len(rows) >= 10
    command = ["watch", "app.csv", "--follow", *OPTIONS, "--state", "state.db", "-o", output]
    output.touch()
    with output.open() as pager:  # like tail -F, it never seeks backwards
        paged = ""
        for first in range(0, 9000, 3000):
            with start_process(*command) as child:
                for start in range(first, first + 3000, 250):
                    paused = start > first + 1500 and rng.random() < 0.6
                    child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
                    writer.write(LINES[start : start + 250])
                    due = sum(row < start + 250 for row in rows)
                    if start == first + 1500:
                        wait_until(lambda due=due: output.read_text().count("\n") >= due)
                    if start >= 1500:
                        rng.choice([writer.rename, writer.copytruncate])(rng.random() < 0.5)
                child.send_signal(signal.SIGCONT)
                wait_until(lambda due=due: output.read_text().count("\n") >= due)
                child.kill()
                child.wait(TIMEOUT_SECONDS)
            paged += pager.read()
    assert paged == output.read_text() == expected
