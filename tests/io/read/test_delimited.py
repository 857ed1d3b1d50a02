import random

import pytest

from odavg_stream.io.read.formats import delimited
from tests.io.read.reading import read_blocks, read_events

START = "a,b,note\n" + "1,2,x\n" * 120


def test_invalid_rows_keep_their_index_and_line_number():
    actual = read_events(
        START + '1,2\n\n1,2,x,y\n1,oops,x\n1,inf,x\n3,4,"two\nlines"\n5,,x\n,z,x\n'
    )
    assert actual[120:] == [
        "line 122: expected 3 cells, found 2",
        "line 124: expected 3 cells, found 4",
        "line 125: 'oops' in column 'b' is not a number",
        "line 126: 'inf' in column 'b' is infinite",
        {"a": 3, "b": 4, "note": "two\nlines"},
        {"a": 5, "note": "x"},
        "line 130: 'z' in column 'b' is not a number",
    ]


def test_surplus_cells_are_kept():
    assert read_blocks(START + "1,2,x,y,z\n")[-1].cells["note"][-1].as_py() == "x,y,z"


@pytest.mark.parametrize("after", [0, 3, 500])
def test_a_stray_quote_invalidates_one_row(after):
    actual = read_events(START + '1,2,"x\n' + "3,4,y\n" * after)
    assert actual[120] == "line 122: a quote is not closed"
    assert actual[121:] == [{"a": 3, "b": 4, "note": "y"}] * after


def test_an_oversized_line_invalidates_one_row():
    actual = read_events(START + "1,2," + "x" * (6 << 20) + "\n3,oops,y\n")
    assert actual[120] == "line 122: the line is longer than the limit of 4 MiB"
    assert actual[121].startswith("line 123: 'oops'")


def test_undecodable_bytes_invalidate_one_row():
    actual = read_events((START + "1,2,é\n").encode() + b"1,2,\xe9\n3,4,y\n")
    assert "--encoding" in actual[121]
    assert actual[122] == {"a": 3, "b": 4, "note": "y"}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_rows_are_independent_of_chunk_size_and_parser(seed, monkeypatch):
    rng = random.Random(seed)
    cells = ["1", "-2.5", "", " 3 ", '"4"', '"a,b"', '"c\nd"', 'e"f', '"g""h"', '"i" ', '"', "é"]
    lines = [
        ",".join(rng.choices(cells, [9, 9, *[1] * 10], k=rng.choice([3] * 12 + [0, 2, 4])))
        for _ in range(60)
    ]
    data = START + "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)

    def read_table(size):
        actual = read_blocks(data, size)
        cells = [
            row
            for r in actual
            for row in zip(*(c.to_pylist() for c in r.cells.values()), strict=True)
        ]
        return cells, read_events(data, size)

    expected = read_table(1 << 20)
    assert read_table(17) == read_table(64) == expected
    monkeypatch.setattr(delimited._CsvBlockParser, "parse_with_arrow", lambda self, block: None)
    assert read_table(64) == expected
