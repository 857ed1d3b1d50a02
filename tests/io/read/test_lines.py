"""Resuming from the position of an earlier run."""

import gzip
import json

import pytest

from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from tests.io.read.reading import ChunkedSource, as_csv, make_noise

X = make_noise(400)
TEXT = as_csv(X)


def read_blocks(source, position=None):
    roles = TableRoles(ReadOptions(), position and position["columns"])
    return [rows for rows in Reader(source, roles, resumable=True, position=position) if rows]


def get_values(actual):
    return [value for rows in actual for value in rows.numbers["a"].tolist()]


@pytest.mark.parametrize(
    "data", [TEXT.encode(), TEXT.encode("utf-16"), gzip.compress(TEXT.encode())], ids=range(3)
)
def test_reading_resumes_from_any_position(data):
    for rows in read_blocks(ChunkedSource(data, 700)):
        row_count = rows.first + len(rows)
        rest = read_blocks(ChunkedSource(data, 999), json.loads(json.dumps(rows.position)))
        assert get_values(rest) == X[row_count:, 0].tolist()
        assert not rest or (rest[0].first, rest[0].lines[0]) == (row_count, row_count + 2)


@pytest.mark.parametrize("row", [0, 200, 399])
def test_one_changed_row_makes_all_of_the_input_new(row):
    position = read_blocks(ChunkedSource(TEXT.encode()))[-1].position
    changed = X.copy()
    changed[row, 0] = 9
    assert (
        get_values(read_blocks(ChunkedSource(as_csv(changed).encode(), 500), position))
        == changed[:, 0].tolist()
    )


def test_a_shorter_input_is_new():
    position = read_blocks(ChunkedSource(TEXT.encode()))[-1].position
    assert (
        get_values(read_blocks(ChunkedSource(as_csv(X[:100]).encode()), position))
        == X[:100, 0].tolist()
    )


def test_a_different_input_on_a_live_pipe_is_detected_at_its_first_row():
    position = read_blocks(ChunkedSource(TEXT.encode()))[-1].position

    class SingleRowSource(ChunkedSource):
        def _read_blocks(self):
            yield from [self.data, b"", b""]
            pytest.fail("the reader waited for more")

    source = SingleRowSource(b"a,b,c\n1.23456,2.34567,3.45678\n")
    reader = Reader(source, TableRoles(ReadOptions(), position["columns"]), True, position)
    assert get_values([next(filter(None, reader))]) == [1.23456]


def test_each_input_has_its_own_decimal_mark():
    position = read_blocks(ChunkedSource(TEXT.replace(",", ";").replace(".", ",").encode()))[
        -1
    ].position
    assert get_values(read_blocks(ChunkedSource(b"a;b;c\n1.234;0.5;1\n"), position)) == [1.234]


@pytest.mark.parametrize("more", [b"\n", b"5\n"])
def test_an_unterminated_last_line_is_scored_once(more):
    data = b"a\n1.5\n2.5\n3.2"
    rest = read_blocks(
        ChunkedSource(data + more + b"7\n", 2), read_blocks(ChunkedSource(data))[-1].position
    )
    assert (get_values(rest), rest[-1].lines[-1]) == ([7], 5)


def test_an_invalid_last_line_is_scored_after_it_grows():
    data = b"a,b\n1.5,1\n2.5,2\n3.2"
    assert get_values(
        read_blocks(ChunkedSource(data + b"5,3\n"), read_blocks(ChunkedSource(data))[-1].position)
    ) == [3.25]
