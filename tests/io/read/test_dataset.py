import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read import dataset
from odavg_stream.io.read.dataset import Dataset
from tests.io.read.reading import as_csv, make_noise
from tests.jobs.detect.tables import write_table

X = make_noise(300)


def read_values(data):
    parts = [pickle.loads(pickle.dumps(part)) for part in data.parts]
    arrays = [np.concatenate([chunk for chunk, _ in part.iter_arrays()]) for part in parts]
    return np.concatenate(arrays), list(map(len, arrays))


def test_files_of_any_format_are_one_table(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_PART_CELLS", 120)
    paths = [tmp_path / name for name in ("1.csv", "2.csv", "3.jsonl", "4.parquet")]
    paths[0].write_text(as_csv(X[:3]))
    paths[1].write_text(as_csv(X[3:100, ::-1], "c,b,a").replace(",", ";").replace(".", ","))
    paths[2].write_text(
        "".join(json.dumps(dict(zip("abc", x, strict=True))) + "\n" for x in X[100:200])
    )
    pq.write_table(pa.table(dict(zip("abc", X[200:].T, strict=True))), paths[3], row_group_size=20)
    with Dataset(paths, ReadOptions()) as data:
        actual, counts = read_values(data)
        np.testing.assert_array_equal(actual, X)
        assert counts == [3, 97, 100, 40, 40, 20]
        with ThreadPoolExecutor() as pool:
            cells = (
                data.fetch_rows([299, 0, 150, 240, 279], counts, pool.map).cells["a"].to_pylist()
            )
        assert list(map(float, cells)) == X[[299, 0, 150, 240, 279], 0].tolist()
        assert len(data.fetch_rows([], counts)) == 0


def test_invalid_and_incomplete_rows_keep_their_indices(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("a,b,os\n1,2,x\n3,,x\n4,oops,x\n5,6,y\n")
    with Dataset([path], ReadOptions()) as data:
        ((actual, errors),) = data.parts[0].iter_arrays()
        assert data.describe_columns() == ["scoring as numbers: a, b", "passing through: os (text)"]
    np.testing.assert_equal(actual, [[1, 2], [3, np.nan], [np.nan, np.nan], [5, 6]])
    assert errors == {2: "line 4: 'oops' in column 'b' is not a number"}
    with (
        Dataset([path], ReadOptions(strict=True)) as data,
        pytest.raises(InputError, match="line 4"),
    ):
        read_values(data)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_without_a_feature_is_rejected(tmp_path, suffix):
    first, second = tmp_path / "1.csv", tmp_path / f"2.{suffix}"
    first.write_text(as_csv(X))
    if suffix == "csv":
        second.write_text("a,b\n1,2\n")
    else:
        pq.write_table(pa.table({"a": [1], "b": [2]}), second)
    with (
        Dataset([first, second], ReadOptions()) as data,
        pytest.raises(InputError, match=r"lacks.* c"),
    ):
        read_values(data)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_rows_are_freed_without_the_cycle_collector(tmp_path, suffix):
    """The collector counts objects, not bytes, so hundreds of MB would accumulate."""
    path = write_table(tmp_path / f"in.{suffix}", make_noise(20_000))
    with Dataset([path], ReadOptions()) as data:
        gc.disable()
        try:
            before = pa.total_allocated_bytes()
            assert len(read_values(data)[0]) == 20_000
            assert pa.total_allocated_bytes() - before < 20_000
        finally:
            gc.enable()


def test_a_corrupt_parquet_file_is_rejected(tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"a": X[:, 0]}), path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"in\.parquet: cannot be read as Parquet"):
        Dataset([path], ReadOptions())


def test_the_summary_row_of_each_file_is_excluded(tmp_path):
    paths = [tmp_path / "1.csv", tmp_path / "2.csv"]
    for path, part in zip(paths, np.split(X, 2), strict=True):
        lines = (f"2024-03-01,{a},{b},{c}\n" for a, b, c in part)
        path.write_text(f"day,a,b,c\n{''.join(lines)}Total,900,900,900\n")
    with Dataset(paths, ReadOptions()) as data:
        actual, _ = read_values(data)
    np.testing.assert_array_equal(actual, np.insert(X, [150, 300], np.nan, axis=0))
