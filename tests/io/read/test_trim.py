"""After a log's first lines are removed, reading resumes after the last scored row."""

import json
import random
import shutil
import threading

import pytest

from odavg_stream.io.read import source
from odavg_stream.io.read.follow import trim
from tests.io.read.log_reader import HEADER, LogReader, append_text, make_integer_lines, make_lines


@pytest.fixture(autouse=True)
def larger_blocks(small_blocks_and_no_sleep, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 3000)  # the saved text still spans two


def overwrite_file(path, text):
    path.write_text(text)


def replace_by_rename(path, text):
    (temporary_path := path.with_name("temporary")).write_text(text)
    temporary_path.replace(path)


def replace_with_backup(path, text):
    path.replace(f"{path}.bak")
    path.write_text(text)


REPLACE_METHODS = [overwrite_file, replace_by_rename, replace_with_backup]


def trim_log(path, keep, replace=overwrite_file, header=HEADER):
    rows = path.read_text().removeprefix(HEADER).splitlines(keepends=True)
    replace(path, header + "".join(rows[-keep:]))


@pytest.fixture(params=[True, False], ids=["follow", "periodic"])
def reader(request, tmp_path):
    append_text(path := tmp_path / "app.csv", HEADER)
    reader = LogReader(path, request.param)
    yield reader
    reader.kill()


def append_and_read(reader, rows):
    append_text(reader.path, rows)
    return reader.read()


@pytest.mark.parametrize("replace", REPLACE_METHODS)
@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize(("keep", "unread"), [(1, 0), (51, 50), (1000, 0), (7000, 50)])
@pytest.mark.slow
def test_reading_resumes_after_a_trim(reader, replace, header, keep, unread):
    append_and_read(reader, make_lines(0, 8000))
    append_text(reader.path, make_lines(8000, 8000 + unread))
    trim_log(reader.path, keep, replace, header)
    assert append_and_read(reader, make_lines(8000 + unread, 8100)) == make_lines(0, 8100)
    reader.kill()
    assert append_and_read(reader, make_lines(8100, 8200)) == make_lines(0, 8200)
    assert not reader.gaps and sum("was trimmed" in line for line in reader.messages) == 1


def test_a_trim_that_removes_unread_rows_is_reported(reader):
    append_and_read(reader, make_lines(0, 200))
    append_text(reader.path, make_lines(200, 400))
    trim_log(reader.path, 100)
    assert reader.read() == make_lines(0, 200) + make_lines(300, 400)
    (message,) = reader.gaps
    assert "line 202 on are gone" in message


def test_rows_lost_between_two_trims_are_reported(reader):
    append_and_read(reader, make_lines(0, 200))
    for first in 200, 400:
        append_text(reader.path, make_lines(first, first + 200))
        trim_log(reader.path, 100, replace_by_rename)
    still_open = make_lines(200, 400) * reader.follow
    assert reader.read() == make_lines(0, 200) + still_open + make_lines(500, 600)
    (message,) = reader.gaps
    assert "gone" in message


@pytest.mark.parametrize("replace", REPLACE_METHODS)
def test_a_fragment_is_preserved_across_a_trim(reader, replace):
    append_and_read(reader, [*make_lines(0, 200), "200,2"])
    trim_log(reader.path, 50, replace)
    assert reader.read() == make_lines(0, 200)
    assert append_and_read(reader, "00.5\n") == make_lines(0, 201) and not reader.errors


def test_a_trim_is_found_beside_an_old_backup_and_after_a_rotation(reader):
    append_and_read(reader, make_lines(0, 100))
    shutil.copy(reader.path, f"{reader.path}.bak")
    append_and_read(reader, make_lines(100, 200))
    trim_log(reader.path, 50)
    assert append_and_read(reader, make_lines(200, 300)) == make_lines(0, 300)
    trim_log(reader.path, 50)
    reader.path.rename(f"{reader.path}.1")
    assert (
        append_and_read(reader, [HEADER, *make_lines(300, 400)]) == make_lines(0, 400)
        and not reader.gaps
    )


@pytest.mark.parametrize("replace", REPLACE_METHODS)
@pytest.mark.parametrize("keep", [5, 7000])
@pytest.mark.slow
def test_rows_that_were_read_while_the_trim_made_its_copy(tmp_path, replace, keep):
    reader = LogReader(tmp_path / "app.csv", follow=True)
    append_and_read(reader, [HEADER, *make_lines(0, 8000)])
    append_and_read(reader, make_lines(8000, 8010))
    replace(reader.path, "".join(make_lines(8000 - keep, 8000)))
    assert append_and_read(reader, make_lines(8010, 8100)) == make_lines(0, 8100)
    assert len(reader.gaps) == (
        replace is overwrite_file
    )  # otherwise the old file is read to its end
    reader.kill()


@pytest.mark.parametrize("written_count", [0, 100])
@pytest.mark.slow
def test_a_copy_that_is_still_being_written_is_waited_for(reader, monkeypatch, written_count):
    monkeypatch.setattr(trim, "_IDLE_SECONDS", 2)
    append_and_read(reader, make_lines(0, 8000))
    reader.path.write_text("".join(make_lines(100, 100 + written_count)))
    rest = threading.Timer(0.2, append_text, [reader.path, make_lines(100 + written_count, 8100)])
    rest.start()
    reader.read()
    rest.join()
    assert reader.read() == make_lines(0, 8100) and not reader.gaps


@pytest.mark.parametrize("replace", REPLACE_METHODS)
@pytest.mark.parametrize("keep", [150, 4000])
@pytest.mark.parametrize("flat", [0, 3000])
@pytest.mark.slow
def test_the_offset_is_located_in_a_low_cardinality_log(reader, replace, keep, flat):
    rows = random.Random(0).choices(["0,0\n", "0,1\n"], k=6000)
    rows[5000:5000] = ["0,0\n"] * flat
    append_and_read(reader, rows[:-1000])
    append_text(reader.path, rows[-1000:-900])
    trim_log(reader.path, keep + flat, replace)
    assert append_and_read(reader, rows[-900:]) == rows and not reader.gaps


@pytest.mark.parametrize("period", [1, 7])
def test_a_periodic_log_resumes_with_a_warning(reader, period):
    rows = [f"{n % period},1\n" for n in range(1, 500)]
    append_and_read(reader, rows)
    trim_log(reader.path, 100)
    assert append_and_read(reader, ["0,900\n", *rows]) == [*rows, "0,900\n", *rows]
    (message,) = reader.gaps
    assert "repeat" in message


@pytest.mark.parametrize("old", ["app.csv.1", "app.csv.old", None])
def test_a_chance_overlap_with_the_previous_file_is_not_a_trim(reader, old):
    same = ["0,0\n"] * (50 if old else 3)
    append_and_read(reader, rows := [*make_integer_lines(1, 100), *same, "5,5\n", *same, *same])
    if old:
        reader.path.rename(reader.path.with_name(old))
    reader.path.write_text(HEADER)
    assert append_and_read(reader, new := [*same, *make_integer_lines(100, 200)]) == rows + new


@pytest.mark.slow
def test_the_saved_text_is_short(reader):
    append_and_read(reader, make_lines(0, 20_000))
    (segment,) = reader.position["members"]
    assert 0 < len(json.dumps(segment["recent"])) < 4000


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_random_appends_trims_and_kills(tmp_path, seed):
    rng, header = random.Random(seed), HEADER * (seed % 3 == 0)
    template = ["{0},{0}.5\n", '{{"n": {0}, "value": {0}.5}}\n'][seed % 3 == 2]
    reader = LogReader(tmp_path / "app.log", follow=rng.random() < 0.5)
    count = len(append_and_read(reader, [header, *map(template.format, range(20))]))
    for _ in range(60):
        action = rng.choice(["append", "read", "trim", "kill"])
        if action == "append":
            more = rng.choice([1, 5, 200])
            append_text(reader.path, map(template.format, range(count, count := count + more)))
        elif action == "read":
            for _ in range(rng.choice([1, 2, 20])):
                reader.read_block()
        elif action == "trim":  # of rows that were read
            keep = count - len(reader.rows) + rng.choice([6, 20, 500])
            trim_log(reader.path, keep, rng.choice([overwrite_file, replace_by_rename]), header)
        else:
            reader.kill()
            reader.follow = rng.random() < 0.5
    reader.read()
    assert reader.read() == make_lines(0, count) and not reader.errors
    reader.kill()
