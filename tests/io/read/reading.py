"""Sample tables, and helpers that read bytes in chunks of a chosen size."""

import io

import numpy as np

from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source


class ChunkedSource(Source):
    """A pipe that delivers `size` bytes at a time, and is idle after each chunk if `is_slow`."""

    def __init__(self, data, size=1 << 20, is_slow=False):
        super().__init__("-")
        self.data, self.size, self.slow = data, size, is_slow

    def _read_blocks(self):
        if self.data.startswith(b"\x1f"):
            yield from self._read_pipe(io.BytesIO(self.data))
            return
        for start in range(0, len(self.data), self.size):
            yield self.data[start : start + self.size]
            if self.slow:
                yield b""


def read_blocks(data, size=1 << 20, is_slow=False, **options):
    data = data.encode() if isinstance(data, str) else data
    reader = Reader(ChunkedSource(data, size, is_slow), TableRoles(ReadOptions(**options)))
    return [rows for rows in reader if rows and not rows.preview]


def read_events(data, *args, **options):
    """Return each row's features as a dict, or its error."""
    actual = []
    for rows in read_blocks(data, *args, **options):
        columns = {name: values.tolist() for name, values in rows.numbers.items()}
        columns |= {name: values.to_pylist() for name, values in rows.categories.items()}
        for i in range(len(rows)):
            event = {name: values[i] for name, values in columns.items()}
            event = {name: v for name, v in event.items() if v is not None and v == v}
            actual.append(rows.format_error(i) if i in rows.errors else event)
    return actual


def read_roles(data, **options):
    return read_blocks(data, **options)[-1].roles


def make_noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 3)).round(4)


def as_csv(X, header="a,b,c"):
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, x)) for x in X.tolist())])
