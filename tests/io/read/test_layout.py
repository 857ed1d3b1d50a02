"""Formatting variants of a table give the same events as the clean table."""

import gzip
import re

import numpy as np
import pytest

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.reader import Reader
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source
from tests.io.read.reading import as_csv, make_noise, read_events, read_roles

X = make_noise(60) * [1, 10, 3000]
X = X.round(2)
SITES = ["Köln", "Orléans", "Århus"]
EXPECTED = [
    {"a": a, "b": b, "c": c, "site": SITES[i % 3]} for i, (a, b, c) in enumerate(X.tolist())
]
ROWS = [["when", "a", "b", "c", "site"]]
ROWS += [[f"2024-03-01 10:{i:02}:00", *map(str, e.values())] for i, e in enumerate(EXPECTED)]


def make_table(delimiter=",", cell=str, rows=ROWS):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in rows)


def make_number_formatter(format_number):
    return lambda cell: format_number(float(cell)) if re.fullmatch(r"-?[\d.]+", cell) else cell


def format_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = make_table()
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "clean": CLEAN,
    "semicolons": make_table(";"),
    "tabs": make_table("\t"),
    "bars": make_table("|"),
    "decimal commas": make_table(";").replace(".", ","),
    "decimal commas and tabs": make_table("\t").replace(".", ","),
    "quoted decimal commas": make_table(",", lambda cell: f'"{cell.replace(".", ",")}"'),
    "thousands points": make_table(";", make_number_formatter(format_german)),
    "thousands commas": make_table(",", make_number_formatter(lambda value: f'"{value:,.2f}"')),
    "thousands spaces": make_table(
        ",", make_number_formatter(lambda value: f"{value:_.2f}".replace("_", "\u202f"))
    ),
    "brackets": make_table(
        ",", make_number_formatter(lambda value: f"(${-value})" if value < 0 else f"${value}")
    ),
    "minus signs": make_table(
        ",", make_number_formatter(lambda value: str(value).replace("-", "\u2212"))
    ),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": make_table("\t").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "quoted": make_table(",", '"{}"'.format),
    "spaces": make_table(",", " {}  ".format),
    "spaces before quotes": make_table(", ", '"{}"'.format),
    "titles": f"Plant report, March\nExported,2024-03-01\n\n{CLEAN}",
    "padded titles": f"Plant report,,,,\nSerial,1234,,,\n,,,,\n{CLEAN}",
    "sep line": "sep=;\n" + make_table(";"),
    "empty rows": "\n\n" + CLEAN.replace("Köln\n", "Köln\n\n,,,,\n  \n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "row names": make_table(
        rows=[ROWS[0]] + [[f'"{7 * i}"', *row] for i, row in enumerate(ROWS[1:])]
    ),
    "index": make_table(
        rows=[["", *ROWS[0]]] + [[str(7 * i), *row] for i, row in enumerate(ROWS[1:])]
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip members": gzip.compress(CLEAN[:900].encode()) + gzip.compress(CLEAN[900:].encode()),
}


@pytest.mark.parametrize("size", [1 << 20, 97])
@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_each_variant_equals_the_clean_table(name, size):
    assert read_events(VARIANTS[name], size) == EXPECTED


@pytest.mark.parametrize("name", ["clean", "decimal commas", "utf-16", "cp1252", "titles", "crlf"])
@pytest.mark.slow
def test_a_slow_pipe_reads_as_the_file(name):
    assert read_events(VARIANTS[name], 23, is_slow=True) == EXPECTED


def test_a_table_without_a_header_loses_no_row():
    assert [list(event.values()) for event in read_events(BODY)] == [
        list(e.values()) for e in EXPECTED
    ]
    assert read_events("1\n5\n2\n") == [{"column_1": value} for value in (1, 5, 2)]


def test_numbers_as_names():
    assert read_events("0,1\n2.5,3\n") == [{"0": 2.5, "1": 3}]
    assert read_events("2019,2020\n5,3\n", header=True) == [{"2019": 5, "2020": 3}]
    assert len(read_events("a,b\n1,2\n3,4\n5,6\n", header=False)) == 4


def test_an_invalid_first_row_is_not_the_header():
    actual = read_events("a,b,c\nx,y,z\n" + as_csv(make_noise(9)).split("\n", 1)[1])
    assert actual[0] == "line 2: 'x' in column 'a' is not a number"
    assert list(actual[1]) == ["a", "b", "c"]


def test_skip_rows_skips_a_title_as_wide_as_the_table():
    assert read_events("site,north\na,b\n1,2\n", skip_rows=1) == [{"a": 1, "b": 2}]


def test_duplicate_and_blank_names_are_made_unique():
    assert read_events("a,a,\n1,2,3\n") == [{"a": 1, "a_2": 2, "column_3": 3}]


@pytest.mark.slow
def test_windows_text_after_much_ascii():
    data = "a,site\n" + "1,x\n" * 300_000 + "2,Köln\n"
    assert read_events(data.encode("cp1252"))[-1] == {"a": 2, "site": "Köln"}


@pytest.mark.parametrize("word", ["é", "°C", "€5x", "naïve", "µs", "Größe", "“x”", "ÆØÅ", "ñ", "½"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_one_short_word_gives_the_encoding(word, encoding):
    assert read_events(f"a,b\n1,{word}\n".encode(encoding)) == [{"a": 1, "b": word}]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_may_start_with_a_blank_line(encoding):
    assert read_events("\ufeff\na,b\n1,é\n".encode(encoding)) == [{"a": 1, "b": "é"}]


def test_options_override_detection():
    data = "a b\n1 Москва\n".encode("koi8-r")
    assert read_events(data, encoding="koi8-r", delimiter=" ") == [{"a": 1, "b": "Москва"}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows"),
        ('a,b\n"1,234",2\n"5,678",3\n', "--decimal"),
        ("a\n1,5\n2,25\n", "--delimiter"),
        ("a^b\n" + "".join(f"{i}^0.5\n" for i in range(40)), "--delimiter"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04\x00\x00", "workbook"),
        (gzip.compress(CLEAN.encode())[:-20], "data is truncated"),
        ('[{"a": 1}] and more', "one object a line"),
        (",".join(["1"] * 10_001), "limit of 10,000"),
        ("a" * (5 << 20), "limit of 4 MiB"),
    ],
    ids=range(11),
)
def test_errors_name_their_cause(data, message):
    with pytest.raises(InputError, match=message):
        read_events(data)


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("nab-machine-temperature.csv", 1, 73.96732207),
        ("occupancy.txt", 6, 23.7),
        ("skab-anomaly-free.csv", 8, 0.202394),
        ("skab-valve1-0.csv", 10, 0.0265878),
    ],
)
def test_published_files(shared_data, name, count, first):
    path = shared_data / "files" / name
    actual = list(filter(None, Reader(Source(str(path)), TableRoles(ReadOptions()))))
    values = np.concatenate([rows.to_matrix(list(rows.numbers)) for rows in actual])
    assert values.shape == (len(path.read_bytes().splitlines()) - 1, count)
    assert values[0, 0] == first
    assert np.isfinite(values).all()
    assert "time" in read_roles(path.read_bytes()).values()
