"""Fixtures: a log, its writer and its reader."""

from contextlib import closing

import pytest

from odavg_stream.io.read import source
from odavg_stream.io.read.follow import follower, trim
from tests.io.read.log_reader import HEADER, LogReader, make_lines
from tests.io.read.log_writer import LogWriter


@pytest.fixture
def small_blocks_and_no_sleep(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 300)
    monkeypatch.setattr(follower, "POLL_SECONDS", 0)
    monkeypatch.setattr(trim, "_IDLE_SECONDS", 0)


@pytest.fixture
def writer(tmp_path):
    with closing(LogWriter(tmp_path / "app.csv", HEADER)) as writer:
        writer.write(make_lines(0, 200))
        yield writer


@pytest.fixture(params=[True, False], ids=["follow", "periodic"])
def reader(request, writer):
    reader = LogReader(writer.path, request.param)
    yield reader
    reader.kill()


@pytest.fixture
def periodic_reader(tmp_path):
    return LogReader(tmp_path / "app.csv", follow=False)
