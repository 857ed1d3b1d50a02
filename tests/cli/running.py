"""Helpers that run the command, in this process or in a subprocess."""

import csv
import io
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from odavg_stream.cli import main

SCRIPT = str(Path(sys.executable).with_name("odavg"))
TIMEOUT_SECONDS = 120  # a first run compiles


def odavg(*args, input=None, code=0):
    result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
    assert code in (None, result.exit_code), result.stderr
    return result


def get_error(*args, input=None, code=1):
    """Return the one line with which the command fails."""
    lines = odavg(*args, input=input, code=code).stderr.splitlines()
    assert lines[-1].startswith("Error: ")
    return lines[-1]


def parse_csv(text, delimiter=","):
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter))


def parse_scores(text):
    return [float(record["odavg_score"]) for record in parse_csv(text)]


@contextmanager
def start_process(*args):
    """Run a process with pipes on all three streams. Its `line()` waits for a line of output."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([SCRIPT, *map(str, args)], text=True, bufsize=1, **pipes) as child:
        lines = queue.Queue()
        reader = threading.Thread(target=lambda: [lines.put(line) for line in child.stdout])
        reader.start()
        child.line = lambda: lines.get(timeout=TIMEOUT_SECONDS)
        try:
            yield child
        finally:
            child.kill()
            reader.join()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
