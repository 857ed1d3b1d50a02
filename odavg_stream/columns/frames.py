"""Conversion of any library's dataframes and arrays to narwhals frames or NumPy arrays."""

from typing import Any

import numpy as np


def as_frame(X: Any) -> Any:
    """Return any dataframe or series as a narwhals frame, and anything else as None."""
    import narwhals as nw

    frame = nw.from_native(X, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        return frame.to_frame()
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def as_array(X: Any) -> np.ndarray:
    """Return rows as a 2-D array, of objects unless all are numbers. Masked values are None."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    try:
        array = np.asarray(X)
    except ValueError:
        rows = [np.array(row, object) for row in X]
        for i, row in enumerate(rows):
            if row.shape != rows[0].shape:
                raise ValueError(
                    f"X is ragged: row {i} has {row.size} values and row 0 has {rows[0].size}"
                ) from None
        array = np.array(X, object)
    if array.dtype.kind in "US":  # NumPy converts numbers to strings in a mixed array
        array = np.array(X, object)
    if array.ndim not in (1, 2):
        actual = f"{array.ndim} dimensions" if array.ndim else f"a {type(X).__name__}"
        raise ValueError(f"X must be a 2-D array or a dataframe, not {actual}")
    return array[:, None] if array.ndim == 1 else array
