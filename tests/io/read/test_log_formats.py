"""Access logs and logfmt."""

import io
import json
import random
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from odavg_stream.io.options import InputError
from odavg_stream.io.read.formats import access_block, access_log, logfmt
from odavg_stream.io.write.writers import Writer
from tests.io.read.log_reader import LogReader, append_text
from tests.io.read.log_writer import LogWriter
from tests.io.read.reading import read_blocks, read_events, read_roles

COMMON = '192.0.2.{0} - - [01/Jan/2027:03:{1:02}:00 +0100] "GET /a?n={0} HTTP/1.1" 200 {0}\n'
COMBINED = COMMON[:-1] + ' "-" "curl/8.1 (x86)"\n'
LOGFMT = 'ts=2027-01-01T03:{1:02}:00Z msg="request done" status=200 took={0}ms\n'
TEMPLATES = {"common": COMMON, "combined": COMBINED, "logfmt": LOGFMT}
PREFIX = "192.0.2.1 - - [01/Jan/2027:03:00:00 -0500]"


def make_log(template, start=0, stop=50):
    return [template.format(n, n // 60) for n in range(start, stop)]


@pytest.fixture(params=TEMPLATES)
def template(request):
    return TEMPLATES[request.param]


def test_access_log_fields_and_roles():
    (rows,) = read_blocks("".join(make_log(COMBINED)))
    assert {name: (cells[7].as_py(), rows.roles[name]) for name, cells in rows.cells.items()} == {
        "client": ("192.0.2.7", "id"),
        "ident": ("-", "id"),
        "user": ("-", "id"),
        "time": ("2027-01-01T03:00:00+01:00", "time"),
        "method": ("GET", "category"),
        "path": ("/a", "category"),
        "query": ("n=7", "id"),
        "protocol": ("HTTP/1.1", "category"),
        "status": ("200", "category"),
        "bytes": ("7", "number"),
        "referer": ("-", "id"),
        "user_agent": ("curl/8.1 (x86)", "category"),
    }
    assert read_roles("".join(make_log(COMBINED)), categorical=("client",))["client"] == "category"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f'{PREFIX} "GET / HTTP/2.0" 304 -', {"bytes": "0", "protocol": "HTTP/2.0"}),
        (f'10.0.0.1, ::1, {PREFIX} "GET /" 200 1', {"client": "10.0.0.1, ::1, 192.0.2.1"}),
        ('::1 - - [2027-01-01T03:00:00Z] "GET /" 200 1', {"time": "2027-01-01T03:00:00Z"}),
        (f'{PREFIX} "-" 408 0 "-" "-"', {"method": "-", "path": "-", "status": "408"}),
        (f'{PREFIX} "" 400 0 "" ""', {"method": "-", "user_agent": ""}),
        (rf'{PREFIX} "\x16\x03 \x01" 400 150', {"method": "-", "path": r"\x16\x03 \x01"}),
        (f'{PREFIX} "GET /a b HTTP/1.1" 400 1', {"path": "/a b"}),
        (f'{PREFIX} "GET /old" 200 1', {"path": "/old", "protocol": "-"}),
        (rf'{PREFIX} "GET / HTTP/1.1" 200 1 "-" "a \"b\" c"', {"user_agent": r"a \"b\" c"}),
        (
            f'{PREFIX} "GET / HTTP/1.1" 200 1 "-" "x" "a, b" 0.5',
            {"extra_1": "a, b", "extra_2": "0.5"},
        ),
        (f'{PREFIX} "GET / HTTP/1.1" 200 1 rt=0.5 status="x"', {"rt": "0.5", "status": "200"}),
        (f'example.com:443 {PREFIX} "GET / HTTP/1.1" 200 1', {"vhost": "example.com:443"}),
        ('2001:db8::1 - Jo Doe [01/Dec/2027:03:00:00 +0000] "GET /" 200 1', {"user": "Jo Doe"}),
        (
            '10.0.0.1:5000 - - [01/Dec/2027:03:00:00 +0000] "GET /" 200 1',
            {"client": "10.0.0.1:5000"},
        ),
    ],
)
def test_access_log_variants(line, expected):
    assert expected.items() <= access_log.parse_line(line).items()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('a=1  b="x y"\tc= d=""', {"a": "1", "b": "x y", "c": "", "d": ""}),
        (
            r'a="say \"hi\"\n" b="C:\dir" c="\ud800"',
            {"a": 'say "hi"\n', "b": r"C:\dir", "c": r"\ud800"},
        ),
        ("url=/a?b=c cached", {"url": "/a?b=c", "cached": "true"}),
        ("a=1h2m3.5s b=250ms", {"a": "3723.5s", "b": "250ms"}),
    ],
)
def test_logfmt_variants(line, expected):
    assert logfmt.parse_line(line) == expected


@pytest.mark.parametrize(
    "line", ['a=1 b="x', 'a="x"y b=1', "panic: a=1 b=2", "a=1 at main in x", "=1"]
)
def test_invalid_logfmt_is_rejected(line):
    with pytest.raises(InputError, match="not logfmt"):
        logfmt.parse_line(line)


@pytest.mark.parametrize("index", [0, 40])
def test_another_line_invalidates_one_row(template, index):
    lines = make_log(template)
    expected = read_events("".join(lines))
    lines.insert(index, "upstream timed out, 3 retries\n")
    actual = read_events("".join(lines))
    assert actual.pop(index).startswith(f"line {index + 1}: not ")
    assert actual == expected


def test_rows_are_independent_of_chunk_size_and_line_terminator(template):
    text = "".join(make_log(template))
    assert read_events(text.replace("\n", "\r\n"), 37, is_slow=True) == read_events(text)


@pytest.mark.parametrize("suffix", ["", ' "http://a/?b" "x, y"', ' "" "-" "10.0.0.1, ::1"'])
def test_vectorized_and_line_parsing_agree(suffix, monkeypatch):
    rng = random.Random(0)
    targets = ["/", "/a?b?c", "?", "/a[1]", "/a b", "/é", r"/\"", r"/\x22", "/\t"]
    requests = [f"GET {target} HTTP/1.1" for target in targets] + ["-", "get / HTTP/2"]
    lines = []
    for n in range(600):
        client = rng.choices(["192.0.2.1 - -", "::1 - a@b", "a:80 - -", "a - b c"], [9, 3, 1, 1])[0]
        request = rng.choices(requests, [9] * 4 + [1] * 7)[0]
        time = f"[01/Feb/2027:03:{n // 60:02}:{n % 60:02} -0330]"
        lines.append(f'{client} {time} "{request}" 200 {rng.choice(["-", n])}{suffix}\n')
    results, parse_block = [], access_block.parse_block
    monkeypatch.setattr(
        access_block, "parse_block", lambda *args: results.append(parse_block(*args))
    )
    (expected,) = read_blocks("".join(lines))
    (actual,) = results
    assert list(actual.cells.items()) == list(expected.cells.items())
    assert actual.original == expected.original
    assert actual.lines.tolist() == expected.lines.tolist()


@pytest.mark.parametrize("line", ["timed out\n", "\n", COMMON.format(1, 0)])
def test_a_different_line_in_a_large_block_affects_no_other_row(line):
    lines = make_log(COMBINED, 0, 250)
    assert read_events("".join([*lines, line]))[:250] == read_events("".join(lines))


def test_a_field_that_appears_later_is_scored():
    text = "".join(make_log(COMBINED)) + COMBINED.format(50, 1)[:-1] + " rt=0.25\n"
    assert read_events(text)[-1]["rt"] == 0.25


def test_clients_that_poll_in_a_fixed_order_are_one_series():
    lines = [COMMON.format(n % 2, n // 2).replace("/a", f"/{'ab'[n % 2]}") for n in range(100)]
    assert len(read_events("".join(lines))) == 100


def test_options_override_detection():
    assert read_events("load=1.5\nload=2.5\n", format="logfmt") == [{"load": 1.5}, {"load": 2.5}]
    assert "column_7" in read_roles("".join(make_log(COMBINED)), delimiter=" ")


def write_log(text, format):
    (rows,), file = read_blocks(text), io.BytesIO()
    writer = Writer(file, format, growing=False)
    writer.write(rows, {"odavg_score": rows.lines * 0.5})
    writer.finish_output()
    return file.getvalue()


def test_output_has_numbers_only_in_numeric_fields():
    text = 'a=1.5 user_id=7 status=200 msg="\\",\\"a\\":\\"1\\""\na=2 user_id=8 status=404\n'
    first = {"a": 1.5, "user_id": "7", "status": 200, "msg": '","a":"1"', "odavg_score": 0.5}
    assert json.loads(write_log(text, None).splitlines()[0]) == first
    assert pq.read_table(io.BytesIO(write_log(text, "parquet"))).to_pylist()[0] == first
    assert write_log(text, "csv").splitlines()[::2] == [
        b"a,user_id,status,msg,odavg_score",
        b"2,8,404,,1",
    ]


def format_rows(template, stop):
    """Return the first `stop` rows as `LogReader` records them."""
    parse_line = (logfmt if template == LOGFMT else access_log).parse_line
    return [",".join(parse_line(x.strip()).values()) + "\n" for x in make_log(template, 0, stop)]


@pytest.mark.usefixtures("small_blocks_and_no_sleep")
@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.slow
def test_a_line_split_by_a_rotation_at_any_byte_is_one_row(tmp_path, template, follow):
    *lines, line, last = make_log(template, 0, 22)
    for size in range(1, len(line) - 1, 3):
        (directory := tmp_path / str(size)).mkdir()
        with closing(LogWriter(directory / "app.log")) as writer:
            reader = LogReader(writer.path, follow)
            writer.write([*lines, line[:size]])
            assert reader.read() == format_rows(template, 20)
            writer.rename()
            writer.write([line[size:], last])
            assert reader.read() == format_rows(template, 22), size
            reader.kill()


@pytest.mark.usefixtures("small_blocks_and_no_sleep")
def test_an_unterminated_line_is_not_joined_to_a_new_line(periodic_reader, template):
    path = periodic_reader.path = periodic_reader.path.with_name("app.log")
    append_text(path, "".join(make_log(template, 0, 20)).rstrip())
    periodic_reader.read()
    path.rename(path.with_name("app.log.1"))
    append_text(path, make_log(template, 20, 40))
    assert periodic_reader.read() == format_rows(template, 40) and not periodic_reader.errors


@pytest.mark.parametrize("template", [COMBINED, LOGFMT], ids=["combined", "logfmt"])
def test_a_valid_prefix_of_a_line_is_deferred_in_an_idle_log(tmp_path, template):
    *lines, line = make_log(template, 0, 21)
    size = line.index(' "-"' if template == COMBINED else " took") - 1
    reader = LogReader(tmp_path / "app.log", follow=False)
    append_text(reader.path, [*lines, line[:size]], is_idle=True)
    assert reader.read() == reader.read() == format_rows(template, 20)
    append_text(reader.path, line[size:])
    assert reader.read() == format_rows(template, 21)


@pytest.mark.usefixtures("small_blocks_and_no_sleep")
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_random_rotations_and_kills_lose_no_row(tmp_path, template, seed):
    rng = random.Random(seed)
    with closing(LogWriter(tmp_path / "app.log")) as writer:
        reader = LogReader(writer.path, follow=seed % 2 == 0)
        reader.read()
        for start in range(0, 300, 10):
            writer.write(make_log(template, start, start + 10))
            actions = [
                writer.rename,
                writer.copytruncate,
                reader.kill,
                reader.read_block,
                reader.read,
            ]
            rng.choice(actions)()
        reader.read()
        assert reader.read() == format_rows(template, 300) and not reader.gaps
        reader.kill()
