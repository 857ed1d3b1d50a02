import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from odavg_stream import batch
from odavg_stream.batch.inputs import as_table

FRAMES = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
def test_numbers_of_every_kind_in_a_dataframe(frame):
    columns = {"i": [1, 2], "b": [True, False], "t": ["3.5", " 1e3"], "d": [Decimal("0.5")] * 2}
    table, names = as_table(frame(columns))
    assert table.tolist() == [[1, 1, 3.5, 0.5], [2, 0, 1000, 0.5]]
    assert names == list(columns)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, None], "row 1, column 'b' is missing"),
        ([1, None], "row 1, column 'b' is missing"),
        ([True, None], "row 1, column 'b' is missing"),
        (["1", " "], "row 1, column 'b' is missing"),
        ([1.0, -np.inf], "row 1, column 'b' is infinite"),
        (["1", "high"], "row 1, column 'b' is 'high', not a number"),
        ([datetime.datetime(2020, 1, 1)] * 2, "row 0, column 'b' .* not a number"),
        ([[1.0, 2.0], [3.0, 4.0]], "row 0, column 'b' .* not a number"),
        ([[1.0], [3.0]], "row 0, column 'b' .* not a number"),
    ],
)
def test_a_bad_cell_of_a_dataframe_is_named(frame, values, message):
    with pytest.raises(ValueError, match=message):
        batch.odavg(frame({"a": [1, 2], "b": values}))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.nan]], "row 1, column 1 is missing"),
        ([[1, 2], [None, 4]], "row 1, column 0 is missing"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "row 1, column 0 is missing"),
        (pd.Series([1, pd.NA], name="n", dtype="Int64"), "row 1, column 'n' is missing"),
        ([[1, 2], [3, "x"]], "row 1, column 1 is 'x'"),
        ([[1, 2], [3, [4, 5]]], r"row 1, column 1 is \[4, 5\]"),
        ([[1, 10**400]], "row 0, column 1 is infinite"),
        (np.array([[1j]]), "row 0, column 0 .* not a number"),
        ([[1, 2], [3, 4], [5]], "ragged: row 2"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ("data.csv", "not a str"),
    ],
)
def test_a_bad_array_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        batch.lof(X)


def test_layout_and_type_of_an_array_do_not_matter():
    X = np.random.default_rng(0).integers(0, 50, (300, 3))
    expected = batch.odavg(X * 1.0, min_points=2).scores
    read_only = X * 1.0
    read_only.flags.writeable = False
    for variant in (
        X,
        X.astype("f4"),
        X.astype(">f8"),
        np.asfortranarray(X),
        read_only,
        X.tolist(),
    ):
        assert (batch.odavg(variant, min_points=2).scores == expected).all()
