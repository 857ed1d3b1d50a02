"""Each row of a log is read once, across rotations and restarts."""

import bz2
import os
import random
import shutil
from compression import zstd

import pytest

from odavg_stream.io.options import InputError
from odavg_stream.io.read.follow import matcher
from tests.io.read.log_reader import HEADER, LogReader, append_text, make_lines
from tests.io.read.log_writer import LogWriter

pytestmark = pytest.mark.usefixtures("small_blocks_and_no_sleep")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("method", ["rename", "copytruncate"])
@pytest.mark.parametrize("is_behind", [False, True])
@pytest.mark.slow
def test_rotations_with_rows_unread(writer, reader, method, compress, is_behind):
    reader.read_block() if is_behind else reader.read()
    for start in range(200, 1400, 100):  # past app.csv.10, which sorts before app.csv.2
        writer.write(make_lines(start, start + 100))
        getattr(writer, method)(compress)
    writer.write(make_lines(1400, 1800))
    reader.read()
    assert reader.read() == make_lines(0, 1800)
    assert not reader.gaps


@pytest.mark.parametrize("follow", [True, False])
def test_a_second_rotation_to_the_same_name_is_read(tmp_path, follow):
    path, old = tmp_path / "app.csv", tmp_path / "app.csv.old"
    append_text(old, [HEADER, *make_lines(900, 950)], is_idle=True)
    append_text(path, [HEADER, *make_lines(0, 200)])
    reader = LogReader(path, follow=follow)
    assert reader.read() == make_lines(0, 200)
    for first in (200, 300):
        path.replace(old)
        append_text(path, [HEADER, *make_lines(first, first + 100)])
    assert reader.read() == make_lines(0, 400)
    reader.kill()
    assert reader.read() == make_lines(0, 400)
    reader.kill()


def test_late_writes_to_a_renamed_file_are_read(writer, reader):
    reader.read()
    writer.path.rename(writer.get_rotated_path(1))
    writer.path.write_text(HEADER + "".join(make_lines(200, 300)))
    writer.write("300,3")
    assert reader.read() == make_lines(0, 300)
    writer.write(["00.5\n", *make_lines(301, 400)])
    assert reader.read() == make_lines(0, 400)


def test_a_copy_is_not_reread_before_or_after_truncation(writer, reader):
    def before_truncate():
        writer.write(make_lines(200, 250))  # which the copy lacks
        assert reader.read() == make_lines(0, 250)

    reader.read()
    writer.copytruncate(before_truncate=before_truncate)
    writer.write(make_lines(250, 300))
    assert reader.read() == make_lines(0, 300)


def test_the_hole_left_by_a_writer_without_o_append_is_skipped(writer, reader):
    reader.read()
    shutil.copy(writer.path, writer.get_rotated_path(1))
    writer.path.write_bytes(bytes(70_000) + "".join(make_lines(200, 300)).encode())
    assert reader.read() == make_lines(0, 300)


@pytest.mark.parametrize(
    "name", ["app.csv-2027010{}", "app-2027-01-0{}.csv", "app.csv.{}.bz2", "app.csv.{}.zst"]
)
def test_rotated_names_are_read_and_unrelated_files_are_not(writer, reader, name):
    def write_file(name, rows):
        data = (HEADER + "".join(rows)).encode()
        if "zst" in name:
            data = zstd.compress(data)
        writer.path.with_name(name).write_bytes(bz2.compress(data) if "bz2" in name else data)

    write_file(name.format(1), make_lines(900, 950))  # from before the first run
    reader.read()
    write_file("app.csv.bak", make_lines(0, 100))
    write_file("app-7.csv", make_lines(800, 850))
    assert reader.read() == make_lines(0, 200)
    for n, rows in enumerate([make_lines(0, 250), make_lines(250, 300), make_lines(300, 350)], 2):
        write_file(name.format(n), rows)
    write_file("app.csv", make_lines(350, 400))
    assert reader.read() == make_lines(0, 400)


@pytest.mark.parametrize("move", [os.rename, shutil.copy])
def test_rotation_into_a_subdirectory(writer, reader, move):
    for name in "old", "another host":
        (directory := writer.path.with_name(name)).mkdir()
        append_text(directory / "app.csv-20270101", [HEADER, *make_lines(900, 950)], is_idle=True)
    reader.read()
    writer.close()
    for day, start in enumerate(range(200, 1000, 200), 2):
        append_text(writer.path, make_lines(start, start + 200))
        move(writer.path, directory.with_name("old") / f"app.csv-2027010{day}")
        writer.path.write_text(HEADER)
        if day % 2:
            assert reader.read() == make_lines(0, start + 200)
            reader.kill()
    assert not reader.gaps


def test_a_log_that_is_moved_to_any_name_is_finished_there(writer, reader):
    reader.read()
    reader.kill()
    writer.write(make_lines(200, 300))
    writer.path.rename(writer.path.with_name("day1.csv"))
    append_text(writer.path.with_name("day2.csv"), [HEADER, *make_lines(900, 950)])
    append_text(writer.path, [HEADER, *make_lines(300, 400)])
    assert reader.read() == make_lines(0, 400) and not reader.gaps


@pytest.mark.parametrize("follow", [True, False])
def test_a_symlink_whose_target_changes(periodic_reader, follow):
    periodic_reader.follow, files = (
        follow,
        [periodic_reader.path.with_name(f"day-{n}.csv") for n in range(8, 13)],
    )
    append_text(files[0], [HEADER, *make_lines(900, 950)], is_idle=True)
    for n, file in enumerate(files[1:]):
        append_text(file, [HEADER, *make_lines(100 * n, 100 * n + 50)])
        periodic_reader.path.unlink(missing_ok=True)
        periodic_reader.path.symlink_to(file.name)
        if n != 1:
            assert periodic_reader.read() == make_lines(0, 100 * n + 50)
        append_text(file, make_lines(100 * n + 50, 100 * n + 100))
    periodic_reader.kill()
    assert periodic_reader.read() == make_lines(0, 400) and not periodic_reader.gaps
    periodic_reader.kill()


def test_reading_resumes_in_a_longer_copy(writer, reader):
    reader.read()
    (temporary_path := writer.path.with_name("temporary")).write_text(
        HEADER + "".join(make_lines(0, 300))
    )
    temporary_path.replace(writer.path)
    assert reader.read() == make_lines(0, 300)


def test_lost_rows_are_reported_once(writer, reader):
    reader.read()
    writer.write(make_lines(200, 300))
    writer.path.write_text(HEADER + "".join(make_lines(300, 400)))
    reader.read()
    assert reader.read() == make_lines(0, 200) + make_lines(300, 400)
    (message,) = reader.gaps
    assert "line 202 on are gone" in message


def test_a_rotation_past_the_retained_files_is_reported_once(writer, reader):
    reader.read()
    for start in 200, 300, 400:
        writer.rename()
        writer.write(make_lines(start, start + 100))
    for count in 2, 3:
        writer.get_rotated_path(count).unlink()
    reader.read()
    assert reader.read() == make_lines(0, 200) + make_lines(300, 500)
    (message,) = reader.gaps
    assert "gone" in message


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_random_appends_rotations_pauses_and_kills(tmp_path, seed):
    rng = random.Random(seed)
    template = ["{0},{0}.5\n", '{{"n": {0}, "value": {0}.5}}\n'][seed % 3 == 2]
    writer = LogWriter(tmp_path / "app.log", HEADER * (seed % 3 == 0))
    reader = LogReader(writer.path, follow=rng.random() < 0.5)
    writer.write(map(template.format, range(5)))
    reader.read_block()
    count, rest, has_complete_line = 5, "", True
    for _ in range(80):
        action = rng.choice(["append"] * 3 + ["read"] * 3 + ["rename", "copytruncate", "kill"])
        if action == "append":
            more = rng.choice([1, 2, 5, 60])
            text = rest + "".join(map(template.format, range(count, count + more)))
            end = len(text) - rng.choice([0, 0, 1, 3, 5])
            writer.write(text[:end])
            count, rest = count + more, text[end:]
            has_complete_line |= more > 1 or not end - len(text)
        elif action == "read":
            for _ in range(rng.choice([1, 2, 20])):
                reader.read_block()
        elif action == "kill":
            reader.kill()
            reader.follow = rng.random() < 0.5
        elif not has_complete_line:
            continue  # files that contain only line fragments are indistinguishable
        elif action == "rename":
            writer.rename(rng.random() < 0.5, late_text=rest)
            rest = ""
        else:
            if writer.header:
                writer.write(rest)
                rest = ""
            writer.copytruncate(rng.random() < 0.5)
            has_complete_line = not rest
    writer.write(rest)
    reader.read()
    assert reader.read() == make_lines(0, count)
    assert not reader.gaps and not reader.errors
    reader.kill()
    writer.close()


def test_a_position_of_release_0_1_finds_the_files_rotated_since(writer):
    reader = LogReader(writer.path, follow=False)
    reader.read()
    names = "line", "unended", "marks", "layout", "rows"
    reader.position = {name: reader.position[name] for name in names}
    for start in 200, 300:
        writer.write(make_lines(start, start + 100))
        writer.rename()
    writer.get_rotated_path(3).write_text(HEADER + "".join(make_lines(900, 950)))
    for n in 1, 2, 3:
        os.utime(writer.get_rotated_path(n), (9 - n, 9 - n))
    assert reader.read() == make_lines(0, 400)


@pytest.mark.slow
def test_an_unreadable_rotated_file_is_reported(writer, reader, monkeypatch):
    def open_or_fail(path, log, open_file=matcher.LogFile):
        if path.endswith(".1"):
            raise PermissionError
        return open_file(path, log)

    reader.read()
    writer.get_rotated_path(1).write_text("n,value\n7,7\n")
    monkeypatch.setattr(matcher, "LogFile", open_or_fail)
    reader.read()
    assert "app.csv.1 cannot be opened" in reader.gaps[0]
    writer.get_rotated_path(2, ".bz2").write_bytes(
        bz2.compress(b"".join(b"%d,1\n" % n for n in range(99_999)))[:-9]
    )
    with pytest.raises(InputError, match=r"rotated file .*app\.csv\.2\.bz2"):
        reader.read()
