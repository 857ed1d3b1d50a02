"""A log reader that a test advances block by block, and sample rows."""

import json
import logging
import os
from contextlib import contextmanager

from odavg_stream.io.data_gaps import data_gap_logger
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.follow import LogFollower
from odavg_stream.io.read.source import Source

HEADER = "n,value\n"


def make_lines(start, stop):
    return [f"{n},{n}.5\n" for n in range(start, stop)]


class LogReader:
    """Reads one block at a time. Rows are committed when a block has a position."""

    def __init__(self, path, follow):
        self.path, self.follow = path, follow
        self.position, self.rows, self.messages, self.gaps = None, [], [], []
        self.blocks, self.uncommitted, self.errors = None, [], []

    @contextmanager
    def capture_messages(self):
        def record_message(record):
            is_gap = record.name == data_gap_logger.name
            (self.gaps if is_gap else self.messages).append(record.getMessage())

        handler, logger = logging.Handler(), logging.getLogger("odavg_stream.io")
        handler.emit = record_message
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)

    def read_block(self):
        """Return whether more blocks may be available."""
        with self.capture_messages():
            if not self.blocks:
                source = Source(str(self.path), self.follow)
                self.follower = LogFollower(source, ReadOptions(), self.position)
                self.position, self.blocks = self.follower.open(), iter(self.follower)
            rows = next(self.blocks, None)
        if rows is None:
            if not self.follow:
                self.kill()
            return False
        assert rows.first == len(self.rows) + len(self.uncommitted) or self.gaps
        self.errors += rows.errors.values()
        cells = zip(*(column.to_pylist() for column in rows.cells.values()), strict=True)
        self.uncommitted += [",".join(map(str, row)) + "\n" for row in cells]
        if rows.position:
            self.position = json.loads(json.dumps(rows.position))
            self.rows, self.uncommitted = self.rows + self.uncommitted, []
        return True

    def read(self):
        for _ in range(1 + self.follow):  # the first pass can finish an earlier poll
            while self.read_block():
                pass
        return self.rows

    def kill(self):
        if self.blocks:
            self.blocks.close()
            self.follower.close()
        self.blocks, self.uncommitted = None, []


def append_text(path, text, is_idle=False):
    """Append `text` and close the file. With `is_idle`, backdate its modification time."""
    with path.open("a") as file:
        file.write("".join(text))
    if is_idle:
        os.utime(path, (0, 0))


def make_integer_lines(start, stop):
    """Return rows whose last cell does not show whether it is complete."""
    return [f"{n},{n}\n" for n in range(start, stop)]
