import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import odavg_stream

pytestmark = pytest.mark.integration
CALLEE = "from odavg_stream.core.jit import kernel\n@kernel\ndef inner():\n    return {}\n"
CALLER = """from odavg_stream.core.callee import inner
from odavg_stream.core.jit import kernel
@kernel
def outer():
    return inner()
"""
RUN = """from odavg_stream.core.caller import outer
from odavg_stream.core.jit import on_first_compile
with on_first_compile(lambda: print("compiling")):
    print(outer())
"""
# Makes the package read-only for one process. File modes would have no effect on root.
READ_ONLY = """import os, sys
def deny_writes(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write and os.path.abspath(str(arguments[0])).startswith(os.path.abspath("odavg_stream")):
        raise PermissionError(arguments[0])
sys.addaudithook(deny_writes)
"""


@pytest.fixture
def core(tmp_path):
    """A package with only the decorator, and a kernel that calls one in another module."""
    core = tmp_path / "odavg_stream" / "core"
    core.mkdir(parents=True)
    (core.parent / "__init__.py").touch()
    for name in "jit.py", "linking.py":
        shutil.copy(Path(odavg_stream.__file__).parent / "core" / name, core)
    shutil.copy(Path(odavg_stream.__file__).parent / "garbage.py", core.parent)
    (core / "callee.py").write_text(CALLEE.format(1))
    (core / "caller.py").write_text(CALLER)
    return core


def run_kernel(core, prelude="", **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(core.parents[1] / "home")) | variables
    command = [sys.executable, "-B", "-c", prelude + RUN]
    return subprocess.check_output(command, cwd=core.parents[1], env=env).split()


def test_a_kernel_is_compiled_once_and_again_when_its_callee_changes(core):
    assert run_kernel(core) == [b"compiling", b"1"]
    assert run_kernel(core) == [b"1"]
    (core / "callee.py").write_text(CALLEE.format(2))
    assert run_kernel(core) == [b"compiling", b"2"]


def test_a_kernel_runs_where_nothing_is_writable(core):
    blocked = core / "__pycache__"
    blocked.touch()  # a file in place of the directory also blocks root
    assert run_kernel(core, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == [b"compiling", b"1"]
    assert not list(core.parents[1].rglob("*.nbi"))


def test_a_read_only_installation_loads_its_cache_and_saves_new_kernels_for_the_user(core):
    assert run_kernel(core) == [b"compiling", b"1"]
    assert run_kernel(core, READ_ONLY) == [b"1"]
    (core / "callee.py").write_text(CALLEE.format(2))
    assert run_kernel(core, READ_ONLY) == [b"compiling", b"2"]
    assert list((core.parents[1] / "home").rglob("*.nbi"))
    assert run_kernel(core, READ_ONLY) == [b"2"]


def test_numba_cache_dir_replaces_the_cache_in_the_package(core, tmp_path):
    run_kernel(core)
    for expected in [b"compiling", b"1"], [b"1"]:
        assert run_kernel(core, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == expected


def flip_middle_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbi", lambda data: b""),
        ("*.nbi", lambda data: data[:-20]),
        ("*.nbc", lambda data: b""),
        ("*.nbc", flip_middle_bit),
    ],
    ids=["empty index", "truncated index", "empty data", "altered data"],
)
def test_a_damaged_cache_file_is_compiled_again_and_replaced(core, pattern, damage):
    run_kernel(core)
    for path in core.rglob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert run_kernel(core) == [b"compiling", b"1"]
    assert run_kernel(core) == [b"1"]
