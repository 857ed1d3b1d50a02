import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.cli.running import get_error

# Prints each kernel signature that the commands need and `odavg compile` did not. A dispatcher
# lists its signatures whether it compiled or loaded them, so this holds with any cache.
SCRIPT = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from odavg_stream.cli import main

def run_commands(commands):
    for command in commands:
        assert not main.main(command.split(), standalone_mode=False)
    kernels = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
    return {(kernel.py_func, signature) for kernel in kernels for signature in kernel.signatures}

compiled = run_commands(["compile"])
assert len(compiled) > 20
print("missing:", run_commands(sys.argv[1:]) - compiled)
"""


@pytest.mark.integration
def test_no_command_needs_another_kernel(tmp_path):
    random, size = np.random.default_rng(1), 20_000
    frame = pd.DataFrame(random.lognormal(size=(size, 5)).round(2)).add_prefix("v")
    frame.loc[15_000:15_030, "v0"] = 900
    frame.to_parquet(tmp_path / "plain.parquet")
    frame["time"] = pd.date_range("2027", periods=size, freq="min")
    frame["pod"] = random.choice(["a", "b", "c"], size)
    frame["bytes_total"] = random.integers(1000, size=size).cumsum()
    frame["verb"] = random.choice(["get", "put", None], size)
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso")
    commands = [
        "demo",
        "score plain.parquet -o scored.parquet",
        "score log.jsonl -o scored.jsonl",
        "watch log.jsonl --key pod --state state.db --max-live-keys 2 --report watch.html",
        "watch plain.parquet --history plain.parquet --direction up",
        "detect log.jsonl",
        "detect plain.parquet plain.parquet --method odavg --report detect.html",
        "detect log.jsonl --method omagt --bounds data",
        "detect plain.parquet --method lof --scale",
    ]
    command = [sys.executable, "-c", SCRIPT, *commands]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "missing: set()"


@pytest.mark.slow
def test_a_cache_that_keeps_nothing_is_an_error(monkeypatch):
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.load", lambda self, key: None)
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", lambda self, key, data: None)
    assert "NUMBA_CACHE_DIR" in get_error("compile")
