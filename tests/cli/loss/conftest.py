"""Fixtures: a log that is being written in the working directory."""

from contextlib import closing

import pytest

from tests.cli.loss.logs import HEADER
from tests.io.read.log_writer import LogWriter


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def writer(tmp_path):
    with closing(LogWriter(tmp_path / "app.csv", HEADER)) as writer:
        yield writer
