import math
import random

import numpy as np
import pyarrow as pa
import pytest

from odavg_stream.columns.cells import as_numbers, as_text, as_times
from odavg_stream.columns.values import ANY_DECIMAL_MARK, classify_cell, parse_value


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1,234", ANY_DECIMAL_MARK, 1.234),
        ("1.234", ",", 1234),
        ("1.234", ANY_DECIMAL_MARK, 1.234),
        ("0,123", None, 0.123),
        ("1,5", ".", 1.5),
        ("1.5", ",", 1.5),
        ("1.234,5", None, 1234.5),
        ("1,234,567", None, 1234567),
        ("1'234.5", None, 1234.5),
        ("1,5E-3", ",", 0.0015),
        (" +7 ", None, 7),
        ("45%", None, 45),
        ("8.5-", None, -8.5),
        ("TRUE", None, 1),
        ("N/A", None, math.nan),
    ],
)
def test_number_formats(cell, decimal, value):
    actual = as_numbers(pa.array([cell]), decimal)
    np.testing.assert_equal(actual.values, [value])
    assert not actual.errors


@pytest.mark.parametrize("cell", ["1,234", "1.2.3", "0x10", "1_000", "1 2", "1e999", "-inf", "$"])
def test_ambiguous_invalid_and_infinite_numbers_are_errors(cell):
    actual = as_numbers(pa.array(["1", cell]), None)
    assert list(actual.errors) == [1]
    assert math.isnan(actual.values[1])


@pytest.mark.parametrize("decimal", [None, ".", ",", ANY_DECIMAL_MARK])
@pytest.mark.slow
def test_a_cell_reads_the_same_alone_and_among_others(decimal):
    rng = random.Random(0)
    cells = ["".join(rng.choices("0112359..,,-+e ", k=rng.randint(1, 6))) for _ in range(500)]
    together = as_numbers(pa.array(cells), decimal)
    alone = [as_numbers(pa.array([cell]), decimal).values[0] for cell in cells]
    np.testing.assert_equal(together.values, alone)
    for cell, value in zip(cells, alone, strict=True):
        assert math.isnan(value) or classify_cell(cell) == "number", cell


def test_one_value_reads_as_it_does_in_a_column():
    rng = random.Random(0)
    tokens = [*"0112359..,,-+e %$()'_\u2212\u0663", "000", "true", "nan", "inf", "?"]
    cells = ["".join(rng.choices(tokens, k=rng.randint(1, 5))) for _ in range(20_000)]
    column = as_numbers(pa.array(cells), ".")
    scalars = [parse_value(cell) for cell in cells]
    invalid = [i for i, v in enumerate(scalars) if isinstance(v, str) or math.isinf(v)]
    assert invalid == sorted(column.errors)
    np.testing.assert_equal(
        np.delete(column.values, invalid),
        np.delete(np.array(scalars, object), invalid).astype(float),
    )


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-01",
        "2024-03-01T10:00:00.5+01:00",
        "1.3.2024 10:00",
        "03/01/24",
        "10:00:01.250",
        "1 March 2024",
        "Mar  1 10:00:00",
        "Fri, 01 Mar 2024 10:00:00 GMT",
        "[01/Mar/2024:10:00:00 +0000]",
    ],
)
def test_dates(cell):
    assert classify_cell(cell) == "date"


@pytest.mark.parametrize(
    "cell", ["10.0.0.1", "10.1.20.33", "1.2.3", "web-1", "may", "00:11:22:aa:bb:cc"]
)
def test_text_that_resembles_a_date(cell):
    assert classify_cell(cell) == "text"


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_times_are_quoted_as_their_cells_are_written(unit, zone):
    column = pa.array([1_700_000_001, None], pa.timestamp(unit, zone))
    assert as_times(column) == as_text(column)
