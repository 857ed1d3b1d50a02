"""Files as other programs export them."""

import datetime as dt
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.formats import parser
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source
from tests.cli.running import odavg, parse_scores
from tests.io.read.reading import read_blocks, read_events, read_roles

VALUES = [round(100 + (i * 37 % 50) / 4, 2) for i in range(60)]
CLEAN = [{"v": v} for v in VALUES]


def make_table(header, line):
    return header + "\n" + "".join(line(i, v) + "\n" for i, v in enumerate(VALUES))


def read_times(data, **options):
    return [time for rows in read_blocks(data, **options) for time in rows.times.to_pylist()]


def read_file(path, follow=False, **options):
    actual = Reader(Source(str(path), follow), TableRoles(ReadOptions(**options)))
    return [v for rows in actual if rows for v in rows.numbers["v"].tolist()]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["120.5 ms", "1.5 s", "250 µs", "2 min", "7ms"], [120.5, 1500, 0.25, 120_000, 7]),
        (["900 KiB", "1.5 MiB", "2GB", "12 B"], [921_600, 1_572_864, 2e9, 12]),
        (["999", "1.5 K", "2 Mil", "12k"], [999, 1500, 2e6, 12_000]),
        (["21,5 °C", "-3,25 °C"], [21.5, -3.25]),
        (["5 mW", "5 MW", "3 kB/s"], [0.005, 5e6, 3000]),
    ],
)
def test_units(cells, values):
    assert read_events("a;v\n" + "".join(f"1;{cell}\n" for cell in cells)) == [
        {"a": 1, "v": value} for value in values
    ]


@pytest.mark.slow
def test_a_numeric_code_is_written_as_a_json_number(tmp_path):
    text = make_table("status,zip,v", lambda i, v: f"200,01234,{v}")
    odavg("score", "-", "-o", tmp_path / "a.jsonl", input=text)
    assert (tmp_path / "a.jsonl").read_text().startswith('{"status":200,"zip":"01234",')


def test_short_labels_are_not_numbers():
    assert read_roles(make_table("net,v", lambda i, v: f"{3 + i % 3}G,{v}"))["net"] == "category"


@pytest.mark.parametrize("header", ["time;v", None])
@pytest.mark.parametrize("delimiter", [";", "|", "\t"])
def test_grouped_digits_are_not_split(header, delimiter):
    text = make_table(header or "", lambda i, v: f"2026-03-01T00:{i:02}:00Z;1,927,054,{v}")
    actual = [
        next(iter(event.values()))
        for event in read_events(text.replace(";", delimiter) + "End")[:-1]
    ]
    assert actual == [float(f"1927054{v}") for v in VALUES]


@pytest.mark.parametrize("word", ["undefined", "#DIV/0!", "--", "No data"])
def test_a_column_that_starts_without_values(word):
    text = make_table("a,v", lambda i, v: f"{v},{word if i < 40 else v}")
    assert [event.get("v") for event in read_events(text)] == [None] * 40 + VALUES[40:]


@pytest.mark.slow
def test_a_column_that_starts_with_a_word_becomes_numeric():
    cells = ["pending"] * 40 + VALUES * 20 + [4000]
    text = "a,v\n" + "".join(f"{VALUES[i * 7 % 59]},{cell}\n" for i, cell in enumerate(cells))
    *normal, last = parse_scores(odavg("score", "-", input=text).stdout)
    assert last > 10 * max(normal[600:])


def test_a_placeholder_word_keeps_a_column_numeric():
    assert (
        read_roles(make_table("v", lambda i, v: "timeout" if i < 25 else f"{v}"))["v"] == "number"
    )


@pytest.mark.parametrize(
    ("name", "cell", "role"),
    [
        ("RECORD", lambda i: max(i - 2, 0), "row number"),
        ("seq", lambda i: i + i // 10, "row number"),
        ("seq", lambda i: (i + 245) % 256, "row number"),
        ("rx_bytes_total", lambda i: 2_000_000_000 + 1000 * i + i * i, "number"),
        ("heartbeats_total", lambda i: i, "number"),
        ("status", lambda i: [200, 200, 304, 404][i % 4], "category"),
        ("exit_code", lambda i: 0, "category"),
        ("status", lambda i: i % 7 / 2, "number"),
        ("customer_no", lambda i: i * 7919 % 1000, "id"),
        ("time", lambda i: f"01-03 00:{i:02}:00", "time"),
    ],
)
def test_roles(name, cell, role):
    assert read_roles(make_table(f"{name},v", lambda i, v: f"{cell(i)},{v}"))[name] == role


@pytest.mark.parametrize("options", [{}, {"time": "Time"}, {"time": "date"}, {"features": ("v",)}])
def test_a_date_and_a_time_of_day_are_one_time(options):
    text = make_table("Time,v,Date", lambda i, v: f"00:{i:02}:00,{v},01/03/2026")
    assert read_times(text, **options)[5] == "01/03/2026 00:05:00"


@pytest.mark.parametrize("title", ["", "Exported today\n"])
def test_influx(title):
    header = title + (
        "#group,false,true,false,false,true\n#datatype,string,dateTime,dateTime,double,string\n"
        "#default,_result,,,,\n,result,_start,_time,v,_field"
    )
    text = make_table(
        header, lambda i, v: f",,2026-03-01T00:00:00Z,2026-03-01T00:{i:02}:00Z,{v},temp"
    )
    assert read_events(text) == [event | {"_field": "temp"} for event in CLEAN]
    assert read_times(text)[5] == "2026-03-01T00:05:00Z"


@pytest.mark.parametrize("size", [1 << 20, 50])
@pytest.mark.parametrize(
    "date", ["", "Sun Mar  1 00:00:00 UTC 2026\n", "zzz ***Sun Mar 1 00:00:00 UTC 2026\n"]
)
def test_vmstat(size, date):
    header = f"{date}procs ---memory--- --cpu--\n r  b   free  cache us id\n"
    lines = [
        f"{header * (i % 5 == 0)} 1  0 {v:6}  50379  6 {90 + i % 3} \n"
        for i, v in enumerate(VALUES)
    ]
    actual = read_events("".join(lines), size)
    assert [(event["free"], event["id"]) for event in actual] == [
        (v, 90 + i % 3) for i, v in enumerate(VALUES)
    ]


@pytest.mark.parametrize(
    ("header", "timestamp"),
    [
        ("UTC   v", "2026-03-01 00:{:02}:00"),
        ("date time v", "2026-03-01 00:{:02}:00"),
        ("Linux 6.1 (web) 03/01/2026 (2 CPU)\n\n12:00:00 AM   v", "12:{:02}:01 AM"),
    ],
)
def test_aligned_columns_with_times(header, timestamp):
    text = make_table(header, lambda i, v: f"{timestamp.format(i)}   {v}")
    assert read_events(text) == CLEAN
    assert read_times(text)[5] == timestamp.format(5)


@pytest.mark.parametrize(("header", "cell"), [("size", "1 {}"), ("response time", "{} ms")])
def test_spaces_in_a_single_column(header, cell):
    assert read_roles(make_table(header, lambda i, v: cell.format(v))) == {header: "number"}


@pytest.mark.parametrize("cell", ["{} furlongs", "cpu={}", "{0} {0} {0}"])
def test_unparsed_numbers_are_an_error(cell):
    text = make_table("host,v", lambda i, v: f"web,{cell.format(v)}")
    with pytest.raises(InputError, match=r"no number would be scored.*'v'"):
        read_events(text)
    assert read_events(text, ignore=("v",))[0] == {"host": "web"}


def test_a_table_with_only_categories_is_scored():
    text = make_table("ip,path", lambda i, v: f"10.0.0.{i % 20},/v1.2/items/{i % 25}")
    assert len(read_events(text)[0]) == 2


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        CLEAN,
        {"count": 60, "data": CLEAN},
        {"data": CLEAN},
        {"v": VALUES},
        {"v": dict(enumerate(VALUES))},
        {"columns": ["v"], "index": list(range(60)), "data": [[v] for v in VALUES]},
    ],
)
def test_json_documents(tmp_path, document, indent):
    path = tmp_path / "rows.json.gz"
    path.write_bytes(gzip.compress(json.dumps(document, indent=indent).encode("utf-8-sig")))
    assert read_file(path) == VALUES
    assert read_events(json.dumps(CLEAN, indent=indent), 7, is_slow=True) == CLEAN


def test_a_truncated_or_oversized_document_is_rejected(monkeypatch):
    with pytest.raises(InputError, match="neither one JSON document"):
        read_events(json.dumps(CLEAN)[:-9])
    monkeypatch.setattr(parser, "MAX_DOCUMENT_BYTES", 500)
    with pytest.raises(InputError, match="up to a limit"):
        read_events(json.dumps(CLEAN))


def make_response(*hosts):
    samples = [[1772323200 + 60 * i, str(v)] for i, v in enumerate(VALUES)]
    result = [{"metric": {"__name__": "up", "instance": h}, "values": samples} for h in hosts]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def test_prometheus_response():
    (rows,) = read_blocks(make_response("a", "b"), key="instance")
    assert rows.numbers["value"][::2].tolist() == VALUES
    assert rows.keys[:2].to_pylist() == ["a", "b"]
    assert rows.times[2].as_py() == 1772323260
    assert rows.cells["series"][1].as_py() == 'up{instance="b"}'
    with pytest.raises(InputError, match="parse error"):
        read_events('{"status":"error","errorType":"bad_data","error":"parse error"}')


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string(), pa.string_view()])
def test_dates_as_parquet_text_are_normalized(tmp_path, data_type):
    dates = pa.array([f"{day}/03/2026" for day in range(11, 16)], data_type)
    pq.write_table(pa.table({"date": dates, "v": VALUES[:5]}), path := tmp_path / "rows.parquet")
    (rows,) = read_blocks(path.read_bytes())
    assert rows.parsable_times[0].as_py() == "2026-03-11"


@pytest.mark.integration
def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for name, factor in (("March", 1), ("April", 2)):
        sheet = book.create_sheet(name)
        for row in (["Readings, by minute"], [], ["when", "v", "note"]):
            sheet.append(row)
        for i, v in enumerate(VALUES):
            sheet.append([dt.datetime(2026, 3, 1, 0, i), v * factor, "a;b|c"])
    book.save(path := tmp_path / "book.xlsx")
    assert read_file(path) == VALUES
    assert read_file(path, sheet="April") == [2 * v for v in VALUES]
    assert read_times(path.read_bytes(), size=999)[5] == "2026-03-01 00:05:00"
    with pytest.raises(InputError, match="March, April"):
        read_file(path, sheet="May")
    with pytest.raises(InputError, match="does not grow"):
        read_file(path, follow=True)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_events(path.read_bytes()[:-100])
    sheet["XFD1000000"] = 1
    book.save(path)
    with pytest.raises(InputError, match="Cell limit exceeded"):
        read_file(path, sheet="April")


@pytest.mark.parametrize("word", ["unavailable", "unknown", "Unknown"])
def test_home_assistant_placeholders_are_missing_values(word):
    text = make_table("state,mode", lambda i, v: f"{v},auto" if i % 5 else f"{word},{word}")
    assert read_events(text) == [
        {"state": v, "mode": "auto"} if i % 5 else {"mode": word} for i, v in enumerate(VALUES)
    ]


@pytest.mark.parametrize("header", ["tps kB_read", "   tps   kB_read"])
@pytest.mark.parametrize("template", ["{:6} {:9}", "{} {}", "{:<8}{}"])
def test_two_aligned_columns_that_resemble_digit_groups(header, template):
    text = make_table(header, lambda i, v: template.format(5 + i * 7 % 13, v))
    assert read_events(text) == [
        {"tps": 5 + i * 7 % 13, "kB_read": v} for i, v in enumerate(VALUES)
    ]


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("units", [",°C", "UTC,[kPa]", "-,%", "hh:mm,m3/h", ",-"])
def test_a_row_of_units_is_part_of_the_header(units, is_slow):
    text = make_table(f"time,v\n{units}", lambda i, v: f"2026-03-01 00:{i:02}:00,{v}")
    assert read_events(text, 5 if is_slow else 1 << 20, is_slow) == CLEAN


def test_units_can_be_in_a_later_row_of_the_header():
    text = make_table("time,v\n-,-\n,kPa", lambda i, v: f"2026-03-01 00:{i:02}:00,{v}")
    assert read_events(text) == CLEAN


def test_an_invalid_row_below_the_units_is_not_the_header():
    text = make_table("a,b,v,c\n,,kPa,%\n1,2,oops,4", lambda i, v: f"{v},{v},{v},{v}")
    assert read_events(text)[0] == "line 3: 'oops' in column 'v' is not a number"


def test_a_first_row_of_dashes_is_an_event_in_a_table_without_dates():
    assert read_events("a,b\n-,-\n1,2\n3,5\n") == [{}, {"a": 1, "b": 2}, {"a": 3, "b": 5}]


def test_a_first_category_that_resembles_a_unit_is_an_event():
    assert read_events("size,color\nL,red\nS,blue\n")[0] == {"size": "L", "color": "red"}


@pytest.mark.integration
def test_a_workbook_with_a_readme_sheet_and_a_row_of_units(tmp_path):
    book = openpyxl.Workbook()
    for row in ["About", "Pump 3"], ["Version", 2], ["Exported", dt.date(2026, 3, 2)]:
        book.active.append(row)
    sheet = book.create_sheet("Data")
    sheet.append(["when", "v"])
    sheet.append([None, "bar"])
    for i, v in enumerate(VALUES):
        sheet.append([dt.datetime(2026, 3, 1, 0, i), v])
    book.save(path := tmp_path / "book.xlsx")
    assert read_events(path.read_bytes()) == CLEAN


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("date_id", lambda i: f"{dt.date(2026, 1, 1) + dt.timedelta(i):%Y%m%d}", "2026-01-06"),
        ("month", lambda i: f"{2020 + i // 12}{i % 12 + 1:02}", "2020-06-01"),
        ("hour", lambda i: f"202601{i // 24 + 1:02}{i % 24:02}", "2026-01-01T0500"),
        ("ts", lambda i: f"202601{i // 24 + 1:02}{i % 24:02}", "2026010105"),  # Unix time
    ],
)
def test_dates_written_as_digits(name, cell, expected):
    (rows,) = read_blocks(make_table(f"{name},v", lambda i, v: f"{cell(i)},{v}"))
    assert rows.parsable_times[5].as_py() == expected


@pytest.mark.parametrize("template", ["08:{0:02}:00,{1}", '{{"time":"08:{0:02}:00","v":"{1}"}}'])
def test_a_sensor_can_be_unavailable_for_the_whole_sample(template):
    lines = [template.format(i, "unavailable" if i < 40 else v) for i, v in enumerate(VALUES)]
    header = "" if template.startswith("{{") else "time,v\n"
    assert read_events(header + "\n".join(lines)) == [{}] * 40 + CLEAN[40:]
    with pytest.raises(InputError, match="nothing to score"):
        read_events(header + "\n".join(lines[:40]))


def test_the_rows_of_a_document_can_be_in_a_nested_object():
    document = {"meta": {"count": 60, "tags": ["a", "b"]}, "result": {"items": CLEAN}}
    assert read_events(json.dumps(document, indent=1)) == CLEAN
