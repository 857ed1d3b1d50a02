"""An append-only output with other writers, after a kill at any point."""

import gzip
import json
import random
from contextlib import ExitStack, closing

import pytest

from odavg_stream.io.write.growing import GrowingFile
from odavg_stream.jobs.score.sinks import _get_record_identity
from tests.io.read.log_writer import LogWriter


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.csv"


def run_writer(path, position, *writes, identity=None, end=False):
    with closing(GrowingFile(path, position, identity)) as file:
        for data in writes:
            file.write(data)
        if end:
            file.mark_ended()
        return file.get_position()


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize("identity", [None, _get_record_identity])
def test_the_next_run_completes_the_output_after_a_kill_at_any_byte(path, identity):
    rest = b"two\nthree\nfour\n"
    for size in range(len(rest) + 1):
        path.unlink(missing_ok=True)
        position = run_writer(path, None, b"one\n")
        append_bytes(path, rest[:size])
        run_writer(path, position, rest[:4], rest[4:], b"five\n", identity=identity)
        assert path.read_bytes() == b"one\n" + rest + b"five\n"


def test_equal_rows_are_counted_also_across_a_second_kill(path):
    position = run_writer(path, None, b"x\n")
    append_bytes(path, b"by hand\nx\nx\nanother's\nx\n")
    position = run_writer(path, position, b"x\nx\n")
    run_writer(path, position, b"x\nx\nx\n")
    assert path.read_bytes() == b"x\nby hand\nx\nx\nanother's\nx\nx\nx\n"


def test_no_line_is_skipped_after_a_clean_exit(path):
    position = run_writer(path, None, b"x\n", end=True)
    append_bytes(path, b"x\nno line end")
    run_writer(path, position, b"x\n")
    assert path.read_bytes() == b"x\nx\nno line end\nx\n"


def test_timeout_records_are_matched_by_identity_in_any_order(path):
    def make_record(id, kind="deviation", **more):
        return json.dumps({"event": "open", "id": id, "kind": kind, **more}).encode() + b"\n"

    position = run_writer(path, None, make_record("a#1"))
    killed = (
        make_record("b#5", "silence", time=1)
        + make_record("c#5", "silence")
        + make_record("a#9", score=2)
    )
    append_bytes(path, killed)
    new = (
        make_record("d#5", "silence"),
        make_record("a#9", score=3),
    )  # the second has another process's id
    position = run_writer(path, position, *new, identity=_get_record_identity)
    again = make_record("a#9", score=2), make_record("b#5", "silence", time=2)
    run_writer(path, position, *again, identity=_get_record_identity)
    assert path.read_bytes() == make_record("a#1") + killed + b"".join(new)


@pytest.mark.parametrize("method", ["rename", "truncate"])
def test_a_rotated_output_is_reopened_with_its_header(path, method):
    with closing(GrowingFile(path, None)) as file:
        file.start(b"a\n")
        file.write(b"1\n")
        path.rename(path.with_name("old")) if method == "rename" else path.write_bytes(b"")
        file.write(b"2\n")
    assert path.read_bytes() == b"a\n2\n"


def rotate_output(path, method):
    with closing(LogWriter(path)) as writer:
        getattr(writer, method)(compress=True)


def read_all_files(path):
    """Return the content of the rotated files, oldest first, and of the output."""
    rotated = sorted(path.parent.glob(f"{path.name}.*"), key=lambda p: -int(p.suffixes[1][1:]))
    parts = [(gzip.open if p.suffix == ".gz" else open)(p, "rb") for p in [*rotated, path]]
    with ExitStack() as stack:
        return b"".join(stack.enter_context(part).read() for part in parts)


@pytest.mark.parametrize("identity", [None, _get_record_identity])
@pytest.mark.parametrize("name", ["out.csv.old", "out-2.csv", "out.csv-20270102", "yesterday"])
@pytest.mark.parametrize("saved", [b"", b"one\n"])
def test_lines_in_a_moved_output_are_not_repeated(path, identity, name, saved):
    position = run_writer(path, None, saved, end=True) | {"ended": False}
    append_bytes(path, b"two\nthr")
    path.rename(path.with_name(name))
    run_writer(path, position, b"two\nthree\n", identity=identity)
    assert path.read_bytes() == b"three\n"


def test_equal_lines_in_older_or_unrelated_files_are_not_matched(path):
    append_bytes(path, b"x\nx\n")
    rotate_output(path, "copytruncate")
    position = run_writer(path, None)
    append_bytes(path, b"x\n")
    rotate_output(path, "copytruncate")
    for name in "out-2.csv", "out.csv.bak":
        append_bytes(path.with_name(name), b"x\nx\nx\n")
    run_writer(path, position, b"x\nx\nx\n")
    assert path.read_bytes() == b"x\nx\n"


@pytest.mark.parametrize("ended", [False, True])
def test_an_overwritten_output_is_rejected_unless_its_copy_exists(path, ended):
    position = run_writer(path, None, b"one\n", end=ended)
    path.write_bytes(b"another's\n")
    with pytest.raises(ValueError, match="has changed"):
        run_writer(path, position)
    path.with_name("out.csv.1.gz").write_bytes(gzip.compress(b"one\n"))
    run_writer(path, position, b"two\n")
    assert path.read_bytes() == b"another's\ntwo\n"


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.slow
def test_random_writes_commits_rotations_and_kills(path, seed):
    rng, identity = random.Random(seed), [None, _get_record_identity][seed % 2]
    header = b"" if seed % 4 else b"n\n"
    lines = [b"%d\n" % n for n in range(150)]
    position, saved = None, 0
    while saved < len(lines):
        with closing(GrowingFile(path, position, identity)) as file:
            position, written_count = file.get_position(), saved
            while saved < len(lines) and (draw := rng.random()) > 0.15:
                if draw < 0.3:
                    rotate_output(path, rng.choice(["rename", "copytruncate"]))
                elif draw < 0.5:
                    position, saved = json.loads(json.dumps(file.get_position())), written_count
                else:
                    if header and written_count == saved:
                        file.start(header)
                    more = lines[written_count : written_count + rng.choice([1, 2, 9])]
                    written_count += len(more)
                    file.write(b"".join(more))
        if path.exists() and rng.random() < 0.4:
            rotate_output(path, rng.choice(["rename", "copytruncate"]))
    assert read_all_files(path).replace(b"n\n", b"") == b"".join(lines)
