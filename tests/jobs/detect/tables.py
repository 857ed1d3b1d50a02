"""Tables written to files, and `batch` run with the settings that `detect` chose."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from odavg_stream import batch


def write_table(path, X, row_group_size=None):
    """Write the columns x0, x1, ... in the format of the extension. NaN is a missing value."""
    table = pa.table({f"x{j}": pa.array(x, from_pandas=True) for j, x in enumerate(np.array(X).T)})
    if path.suffix == ".parquet":
        pa.parquet.write_table(table, path, row_group_size=row_group_size)
    elif path.suffix == ".csv":
        pa.csv.write_csv(table, path)
    else:
        path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in table.to_pylist()))
    return path


def write_parts(directory, pieces, suffixes=(".parquet",)):
    return [
        write_table(directory / f"part-{i}{suffixes[i % len(suffixes)]}", X)
        for i, X in enumerate(pieces)
    ]


def make_clusters(n, width=3, seed=0):
    """Four clusters, with one row in a thousand scattered around them."""
    random = np.random.default_rng(seed)
    X = random.normal(0, 10, (4, width))[random.integers(4, size=n)]
    X += random.normal(size=(n, width))
    X[::1000] = random.uniform(-40, 40, X[::1000].shape)
    return X


def get_output(result):
    """Return all that a command wrote, except the compile notice of a first run."""
    return result.stdout, [line for line in result.stderr.splitlines() if "compiling" not in line]


def assert_same(actual, other):
    assert actual.settings.arguments() == other.settings.arguments()
    assert (actual.n_rows, actual.n_dropped) == (other.n_rows, other.n_dropped)
    np.testing.assert_array_equal(actual.rows, other.rows)
    np.testing.assert_array_equal(actual.survivors.rows, other.survivors.rows)
    np.testing.assert_array_equal(actual.survivors.scores, other.survivors.scores)


def assert_equals_batch(actual, X):
    """Every kept row and score is that of `batch` on the complete rows."""
    settings = actual.settings
    complete = np.flatnonzero(~np.isnan(X).any(axis=1))
    scaled = X[complete] / (1 if settings.scale is None else settings.scale)
    expected = getattr(batch, settings.method)(scaled, **settings.arguments())
    np.testing.assert_array_equal(actual.survivors.rows, complete[expected.kept])
    np.testing.assert_array_equal(actual.survivors.scores, expected.scores[expected.kept])
    np.testing.assert_array_equal(actual.rows, complete[expected.top(len(actual.rows))])
    assert actual.n_dropped == len(complete) - expected.n_kept
