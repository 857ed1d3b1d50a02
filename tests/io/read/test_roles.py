import pytest

from odavg_stream.io.options import InputError
from tests.io.read.reading import read_blocks, read_events, read_roles

COLUMNS = {
    "n": (lambda i: i + 1, "row number"),
    "seen": (lambda i: 1_700_000_000_000 + 250 * i, "time"),
    "t": (lambda i: i / 10, "time"),
    "day": (lambda i: f"{i % 28 + 1}.3.2024", "time"),
    "userId": (lambda i: i * 7 % 13, "id"),
    "request": (lambda i: f"r{i * 7919}", "id"),
    "response_time": (lambda i: i * 7 % 13, "number"),
    "time": (lambda i: i * 7 % 13, "number"),
    "humid": (lambda i: i * 7 % 13, "number"),
    "bytes": (lambda i: 2_000_000_000 + i * 7 % 13, "number"),
    "level": (lambda i: i // 2, "number"),
    "up": (lambda i: i % 3 == 0, "number"),
    "method": (lambda i: ["GET", "PUT"][i % 2], "category"),
    "odavg_score": (lambda i: i * 7 % 13, "ignored"),
}
TABLE = ",".join(COLUMNS) + "\n"
TABLE += "".join(",".join(str(make(i)) for make, _ in COLUMNS.values()) + "\n" for i in range(50))


def test_times_row_numbers_and_ids_are_passed_through():
    assert read_roles(TABLE) == {name: role for name, (_, role) in COLUMNS.items()}


@pytest.mark.parametrize(
    ("name", "make_cell", "role"),
    [
        ("index", lambda i: f"2022-01-31 10:{i:02}:00", "time"),
        ("index", lambda i: 1_700_000_000 + 60 * i, "time"),
        ("index", lambda i: 100 + i * 7 % 13 / 8, "number"),
        ("index", lambda i: i * 7 % 53, "row number"),
        ("index", lambda i: i / 4, "row number"),
        ("row", lambda i: "ABC"[i * i % 7 % 3], "category"),
        ("", lambda i: 20220101 + i // 2, "time"),
        ("day", lambda i: 20220131, "time"),
        ("x", lambda i: 20220101 + i // 2, "time"),
        ("x", lambda i: 20220101 + i * 7 % 13, "number"),
        ("day", lambda i: i % 7, "number"),
        ("order_id", lambda i: 20220101 + i // 2, "id"),
        ("Id", lambda i: 0.01 + i * 7 % 13 / 8, "number"),
        ("up_to_date", lambda i: i % 3 == 0, "number"),
        ("date", lambda i: f"{i % 28 + 1} janvier 2022", "time"),
    ],
)
def test_values_take_precedence_over_the_name(name, make_cell, role):
    text = f"{name},v\n" + "".join(f"{make_cell(i)},{i * 7 % 13}\n" for i in range(50))
    assert read_roles(text) == {name or "column_1": role, "v": "number"}


@pytest.mark.parametrize("suffix", ["", ".0"])
def test_a_compact_date_is_converted_and_the_original_is_kept(suffix):
    days = [f"{day}{suffix}" for day in (20220130, 20220131, 20220201)]
    (rows,) = read_blocks("day,v\n" + "".join(f"{day},5\n" for day in days))
    assert rows.times.to_pylist() == days
    assert rows.parsable_times.to_pylist() == ["2022-01-30", "2022-01-31", "2022-02-01"]


def test_dates_in_an_id_column_do_not_replace_the_time_column():
    (rows,) = read_blocks("batch_id,at,v\n2022-01-01,2022-03-01,5\n2022-01-02,2022-03-02,3\n")
    assert rows.times.to_pylist() == ["2022-03-01", "2022-03-02"]


def test_options_choose_columns_in_any_letter_case():
    assert read_events(TABLE, features=("N", "USERID"))[1] == {"n": 2, "userId": 7}
    actual = read_roles(
        TABLE, ignore=("Humid",), categorical=("LEVEL",), numeric=("t",), key="Method"
    )
    assert [actual[n] for n in ("humid", "level", "t", "method")] == [
        "ignored",
        "category",
        "number",
        "key",
    ]


def test_a_count_is_scored_if_nothing_else_can_be():
    assert read_events("".join(f"{i}\n" for i in range(50)))[-1] == {"column_1": 49}


def test_an_exact_name_precedes_a_case_insensitive_match():
    assert read_events("a,A\n1,2\n", features=("A",)) == [{"A": 2}]


@pytest.mark.parametrize("option", ["features", "ignore", "categorical"])
def test_an_unknown_column_is_rejected(option):
    with pytest.raises(InputError, match=f"--{option} names 'hmid', but the columns are: n, seen"):
        read_events(TABLE, **{option: ("hmid",)})


def test_a_table_without_features_is_rejected_with_its_roles():
    with pytest.raises(InputError, match=r"nothing to score.*id \(id\).*--features"):
        read_events("id,date\n1,2024-01-01\n")


@pytest.mark.parametrize("size", [40, 1 << 20])
def test_an_initially_empty_column_is_scored_from_its_first_value(size):
    actual = read_events("a,b,c\n" + "1,,-\n" * 200 + "1,2.5,x\n1,oops,-\n1,3,-\n", size)
    assert actual[199:] == [
        {"a": 1},
        {"a": 1, "b": 2.5, "c": "x"},
        "line 203: 'oops' in column 'b' is not a number",
        {"a": 1, "b": 3, "c": "-"},
    ]


@pytest.mark.parametrize(("delimiter", "last"), [(",", "1.5"), (";", "1,5"), (";", "1,500")])
def test_a_decimal_after_many_integers(delimiter, last):
    data = f"a{delimiter}b\n" + f"1{delimiter}2\n" * 5000 + f"1{delimiter}{last}\n"
    assert read_events(data, 4096)[-1] == {"a": 1, "b": 1.5}


@pytest.mark.parametrize("options", [{}, {"features": ("load",)}])
@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize(
    ("header", "row", "label"),
    [
        ("day,host", "2024-03-{:02},web", "Total,"),
        ("host,day", "web,2024-03-{:02}", "GRAND TOTAL,"),
        ("n,host", "{},web", "Average:,web"),
        ("shop,host", "shop-{},web", "total,"),
    ],
)
def test_a_summary_row_is_reported_and_not_scored(header, row, label, size, options):
    table = f"{header},load\n" + "".join(f"{row.format(i)},{i * 7 % 13}\n" for i in range(1, 29))
    *actual, last = read_events(f"{table}{label},170\n", size, **options)
    assert actual == read_events(table, **options)
    assert last.startswith("line 30:") and "summary of other rows" in last


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("core,day", "{core},2024-03-{i:02}", {}),
        ("core,host", "{core},web", {}),
        ("word,host", "{word},web", {"ignore": ("word",)}),
    ],
)
def test_total_can_be_an_ordinary_value(header, row, options):
    cores, words = ["cpu0", "total"] * 14, [*(f"w{i}" for i in range(27)), "total"]
    lines = (row.format(core=cores[i], word=words[i], i=i + 1) for i in range(28))
    table = f"{header},load\n" + "".join(f"{x},{i * 7 % 13}\n" for i, x in enumerate(lines))
    assert [event["load"] for event in read_events(table, **options)] == [
        i * 7 % 13 for i in range(28)
    ]
