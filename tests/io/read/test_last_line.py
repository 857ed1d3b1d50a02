"""An unterminated last line is scored once, and only when it is complete."""

import os
import shutil

import pytest

from odavg_stream.io.read.follow.file import LogFile
from odavg_stream.io.read.formats.last_line import TRUNCATED_LINE
from odavg_stream.io.read.source import Stopped
from tests.io.read.log_reader import HEADER, append_text, make_integer_lines, make_lines

pytestmark = pytest.mark.usefixtures("small_blocks_and_no_sleep")


@pytest.mark.parametrize("method", ["rename", "copytruncate"])
@pytest.mark.parametrize("is_seen", [False, True])
def test_a_line_split_by_a_rotation_is_one_row(writer, reader, method, is_seen):
    reader.read()
    writer.header = ""
    writer.write("200,2")
    getattr(writer, method)()
    assert not is_seen or reader.read() == make_lines(0, 200)
    writer.write(["00.5\n", *make_lines(201, 300)])
    assert reader.read() == make_lines(0, 300)
    reader.kill()
    assert reader.read() == make_lines(0, 300)


def test_a_fragment_is_deferred_while_the_file_has_a_writer(writer, reader):
    writer.write("200,2")
    os.utime(writer.path, (0, 0))
    reader.read()
    assert reader.read() == make_lines(0, 200)
    writer.write("00.5\n")
    assert reader.read() == make_lines(0, 201)


def test_an_incomplete_multiline_record_is_deferred(writer, reader):
    writer.write('200,200.5\n201,"two\n')
    assert reader.read() == make_lines(0, 201)
    writer.write('lines"\n')
    assert reader.read() == [*make_lines(0, 201), "201,two\nlines\n"]


@pytest.fixture(params=[False, None], ids=["closed", "cannot tell"])
def no_writer(request, monkeypatch):
    monkeypatch.setattr(LogFile, "has_writer", lambda self: request.param)


@pytest.mark.usefixtures("no_writer")
@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize(
    ("template", "fragment"),
    [
        ("{0},{0}.5\n", "200,2"),
        ("{0},{0}.5\n", "200,200."),
        ("{0},{0}.5\n", "200,"),
        ("{0},{0}\n", "20"),
        ("{0},POST\n", "200,PO"),
        ("{0},200\n", "200,20"),
        ('{0},"{0}"\n', '200,"2'),
        ('{0},"{0}\nmore"\n', '200,"200\n'),
        ('{0},"{0}\nmore"\n', '200,"200\nmo'),
        ('{{"n": {0}, "value": {0}}}\n', '{"n": 200, "value": 2'),
    ],
)
@pytest.mark.slow
def test_a_truncated_line_is_deferred_without_a_timeout(
    periodic_reader, follow, template, fragment
):
    periodic_reader.follow, rows = follow, list(map(template.format, range(201)))
    append_text(
        periodic_reader.path, [HEADER * (fragment[0] != "{"), *rows[:200], fragment], is_idle=True
    )
    for _ in range(3):
        assert len(periodic_reader.read()) == 200
        periodic_reader.kill()
    append_text(periodic_reader.path, rows[200].removeprefix(fragment))
    (last,) = periodic_reader.read()[200:]
    assert last in ("200,200.5\n", "200,200\n", "200,200\nmore\n", "200,POST\n")
    periodic_reader.kill()


@pytest.mark.usefixtures("no_writer")
@pytest.mark.parametrize("before", ["a line end", "half a line", "a rotation"])
def test_a_fragment_is_deferred_if_the_writer_terminates_lines(periodic_reader, before):
    text = "".join(make_integer_lines(0, 200))
    is_seen = len(text) - 2 * (before == "half a line")
    append_text(periodic_reader.path, [HEADER, text[:is_seen]])
    periodic_reader.read()
    if before == "a rotation":
        periodic_reader.path.rename(periodic_reader.path.with_name("app.csv.1"))
    append_text(periodic_reader.path, [text[is_seen:], "200,2"], is_idle=True)
    periodic_reader.read()
    assert periodic_reader.read() == make_integer_lines(0, 200)
    append_text(periodic_reader.path, "00\n")
    assert periodic_reader.read() == make_integer_lines(0, 201)


def test_a_follower_defers_a_fragment_and_reports_it_when_stopped(periodic_reader):
    append_text(
        periodic_reader.path, [HEADER, *make_integer_lines(0, 200), "200,200"], is_idle=True
    )
    periodic_reader.follow = True
    assert periodic_reader.read() == make_integer_lines(0, 200) and not periodic_reader.messages
    periodic_reader.follower.source.stop.set()
    with pytest.raises(Stopped):
        periodic_reader.read()
    assert "left for later" in periodic_reader.messages[-1]
    periodic_reader.kill()
    periodic_reader.follow = False
    assert periodic_reader.read() == make_integer_lines(0, 201)


@pytest.mark.usefixtures("no_writer")
@pytest.mark.parametrize("template", ["{0},{0}.5\n", '{{"n": {0}, "value": {0}.5}}\n'])
def test_a_line_that_appears_complete_is_read_immediately(periodic_reader, template):
    rows = list(map(template.format, range(201)))
    append_text(periodic_reader.path, [HEADER * (template[1] != "{"), *rows[:100]])
    periodic_reader.read()
    append_text(periodic_reader.path, "".join(rows[100:]).rstrip())
    assert periodic_reader.read() == make_lines(0, 201)


@pytest.mark.parametrize(("cell", "end"), [("Zürich", ""), ("Zürich 1", "\r")])
def test_a_frequent_value_or_a_carriage_return_completes_a_line(periodic_reader, cell, end):
    rows = ["n,place", *(f"{n},{cell}" for n in range(99))]
    periodic_reader.path.write_bytes(((end or "\n").join(rows) + end).encode())
    assert periodic_reader.read() == [f"{row}\n" for row in rows[1:]]


@pytest.mark.usefixtures("no_writer")
@pytest.mark.parametrize("is_idle", [False, True])
def test_a_file_that_never_has_a_last_line_end_loses_nothing(periodic_reader, is_idle):
    append_text(periodic_reader.path, "n,value")
    for stop in 100, 200:
        append_text(periodic_reader.path, [f"\n{n},{n}" for n in range(stop - 100, stop)], is_idle)
        if not is_idle:
            assert (
                periodic_reader.read() == make_integer_lines(0, stop - 1)
                and "left for later" in periodic_reader.messages[-1]
            )
        assert periodic_reader.read() == periodic_reader.read() == make_integer_lines(0, stop)


@pytest.mark.parametrize(
    ("end", "rows"),
    [('7,"a\nb"', ["7,a\nb\n"]), ('7,"a\n8,8\n', ["7,a\n", "8,8\n"])],
    ids=["closed at the end", "stray"],
)
def test_a_quote_defers_no_row_of_a_finished_file(periodic_reader, end, rows):
    append_text(periodic_reader.path, [HEADER, *make_integer_lines(0, 7), end], is_idle=True)
    assert periodic_reader.read() == make_integer_lines(0, 7) + rows


def test_a_line_that_grows_after_it_was_scored_is_one_row_and_is_reported(periodic_reader):
    append_text(periodic_reader.path, [HEADER, *make_integer_lines(0, 200), "200,2"], is_idle=True)
    periodic_reader.read()
    for more in "0", "0\n201,2":
        append_text(periodic_reader.path, more, is_idle=True)
        periodic_reader.read()
    assert periodic_reader.read()[200:] == ["200,2\n"]
    (message,) = periodic_reader.gaps
    assert "line 202 of" in message and "has grown by '00'" in message
    append_text(
        periodic_reader.path, "01\n"
    )  # the log has shown that its lines grow, so this one has waited
    assert periodic_reader.read()[200:] == ["200,2\n", "201,201\n"]


@pytest.mark.parametrize("move", [os.rename, shutil.copy, None], ids=["renamed", "copied", "gone"])
@pytest.mark.parametrize("last", ["200,200.25", "200,900", "200,", "200,200."])
@pytest.mark.slow
def test_a_last_line_ends_with_its_file(writer, reader, move, last):
    writer.write(last)
    writer.close()
    assert reader.read() == make_lines(0, 200)
    if move:
        move(writer.path, writer.get_rotated_path(1))
    writer.path.write_text(HEADER + "".join(make_lines(201, 300)))
    assert reader.read() == [*make_lines(0, 200), f"{last}\n", *make_lines(201, 300)]
    is_complete = last == "200,200.25" or (last == "200,900" and move)
    assert reader.errors == ([] if is_complete else [TRUNCATED_LINE])


def test_an_unusual_last_line_is_scored_if_renamed_between_polls(writer, reader):
    reader.read()
    for start in 200, 300:
        writer.write([*make_lines(start, start + 99), "0,900"])
        writer.rename()
    assert reader.read()[200:] == [
        *make_lines(200, 299),
        "0,900\n",
        *make_lines(300, 399),
        "0,900\n",
    ]
    assert not reader.errors


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("is_seen", [False, True])
def test_a_fragment_completed_between_copy_and_truncation_is_invalid(
    writer, reader, is_seen, is_compressed
):
    reader.read()
    writer.write("200,2")
    assert not is_seen or reader.read() == make_lines(0, 200)
    writer.copytruncate(before_truncate=lambda: writer.write("00.5\n"))
    writer.write(make_lines(201, 300))
    if is_compressed:
        writer.copytruncate(compress=True)
    assert reader.read() == [*make_lines(0, 200), "200,2\n", *make_lines(201, 300)]
    assert reader.errors == [TRUNCATED_LINE]


@pytest.mark.usefixtures("no_writer")
def test_a_fragment_in_a_rotated_file_waits_for_the_next_file(periodic_reader):
    append_text(periodic_reader.path, [HEADER, *make_integer_lines(0, 100)])
    periodic_reader.read()
    append_text(periodic_reader.path, [*make_integer_lines(100, 200), "200,2"], is_idle=True)
    periodic_reader.path.rename(periodic_reader.path.with_name("app.csv.1"))
    periodic_reader.path.touch()
    assert periodic_reader.read() == make_integer_lines(0, 200)
    append_text(periodic_reader.path, ["00\n", *make_integer_lines(201, 300)])
    assert periodic_reader.read() == make_integer_lines(0, 300)
