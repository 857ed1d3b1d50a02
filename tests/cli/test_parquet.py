"""Parquet as other programs write it gives the results of a plain file."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.running import odavg

N = 300
_random = np.random.default_rng(0)
LOAD, STATUS = _random.normal(size=N), _random.choice(["ok", "warn"], N).tolist()
COMMANDS = [["score"], ["score", "--key", "status"], ["detect"]]


def run_command(path, command):
    odavg(*command, path, "-o", path.with_name("out.parquet"))
    return pq.read_table(path.with_name("out.parquet")).to_pylist()


def write_table(path, text, data):
    columns = {
        "load": LOAD,
        "status": pa.array(STATUS, text),
        "raw": pa.array([s.encode() for s in STATUS], data),
        "json": pa.ExtensionArray.from_storage(pa.json_(text), pa.array(["{}"] * N, text)),
        "about": pa.array([{"zone": s} for s in STATUS], pa.struct({"zone": text})),
        "tags": pa.array([[s] for s in STATUS], pa.list_(text)),
        "many": pa.array([[s] for s in STATUS], pa.large_list(text)),
        "pair": pa.array([[s, s] for s in STATUS], pa.list_(text, 2)),
        "labels": pa.array([[("k", s)] for s in STATUS], pa.map_(text, text)),
    }
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_text_stored_as_views_is_text(tmp_path, command):
    plain = write_table(tmp_path / "plain.parquet", pa.string(), pa.binary())
    views = write_table(tmp_path / "views.parquet", pa.string_view(), pa.binary_view())
    assert run_command(views, command) == run_command(plain, command)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_level_of_an_unnamed_pandas_index_is_scored(tmp_path, command):
    frame = pd.DataFrame({"load": LOAD, "status": STATUS})
    frame.to_parquet(tmp_path / "plain.parquet")
    levels = pd.MultiIndex.from_arrays(np.random.default_rng(1).integers(99, size=(3, N)))
    frame.set_axis(levels).to_parquet(tmp_path / "indexed.parquet")
    plain, indexed = (
        run_command(tmp_path / f"{name}.parquet", command) for name in ("plain", "indexed")
    )
    assert [row["odavg_score"] for row in indexed] == [row["odavg_score"] for row in plain]
