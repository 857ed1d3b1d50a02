import json
import random

import pytest

from odavg_stream.io.options import InputError
from odavg_stream.io.read import reader
from odavg_stream.io.read.formats import jsonl
from tests.io.read.reading import read_blocks, read_events

START = '{"a": 1}\n' * 40


def test_nested_objects_become_dotted_names_and_lists_pass_through():
    data = '{"cpu": {"user": 1, "sys": {"irq": "2.5"}}, "tags": ["x"], "up": true, "os": "bsd"}'
    assert read_events(data) == [{"cpu.user": 1, "cpu.sys.irq": 2.5, "up": 1, "os": "bsd"}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": 1', "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"a": 1}{"a": 2}', "not JSON"),
        ('{"a": "x"}', "'x' in column 'a' is not a number"),
        ('{"a": [1]}', "'[1]' in column 'a' is not a number"),
        ('{"a": Infinity}', "is infinite"),
        ('{"a": 1' + "0" * 400 + "}", "is infinite"),
        ('{"a": "\\ud800"}', "unpaired surrogate"),
        ('{"b.c": 1, "b": {"c": 2}}', "two fields are named 'b.c'"),
        ('{"b":' * 33 + "1" + "}" * 33, "limit of 32"),
        ('{"b":' + "[" * 100_000 + "]" * 100_000 + "}", "limit of 32"),
        (json.dumps({f"k{i}": 1 for i in range(10_001)}), "limit of 10,000"),
        (json.dumps({"k" * 100_000: {f"k{i}": 1 for i in range(5000)}}), "limit of 4 MiB"),
    ],
    ids=range(13),
)
def test_an_invalid_line_invalidates_one_row(line, cause):
    actual = read_events(f"{START}\n{line}\n{START * 6}")
    assert actual[40].startswith("line 42: ") and cause in actual[40]
    assert actual[:40] + actual[41:] == [{"a": 1}] * 280


@pytest.mark.parametrize(
    "line", ['{"b": "\\udc00"}', '{"a":' + "[" * 200_000 + "]" * 200_000 + "}"], ids=range(2)
)
def test_an_invalid_line_in_a_uniform_block(line):
    regular = '{"a": 1, "b": "x"}\n' * 1001
    actual = read_events(f"{regular}{line}\n{regular}")
    assert [i for i, event in enumerate(actual) if event != {"a": 1, "b": "x"}] == [1001]


def test_nan_and_null_are_missing():
    assert read_events(START + '{"a": NaN}\n{"a": null}\n{}\n')[40:] == [{}] * 3


def test_the_roles_of_absent_fields_are_evicted(monkeypatch):
    monkeypatch.setattr(reader, "MAX_COLUMNS", 50)
    lines = [{"a": 1, "code": "7" if i > 40 else "word", f"k{i}": 2} for i in range(600)]
    data = "".join(json.dumps(line) + "\n" for line in lines)
    assert read_events(data, 500) == lines
    assert max(len(rows.roles) for rows in read_blocks(data, 500)) < 70


@pytest.mark.parametrize("normal", [None, 7, 0.5, "x"])
@pytest.mark.parametrize("start", [2**53, 2**63, 2**64, -(2**63) - 3, 10**30])
def test_long_integers_stay_distinct(start, normal):
    keys = [start + i for i in (0, 1, 2)]
    values = [normal or start] * 1001 + keys + [normal or start] * 1001
    (rows,) = read_blocks("".join(json.dumps({"k": k, "a": 1}) + "\n" for k in values), key="k")
    assert rows.keys[1001:1004].to_pylist() == list(map(str, keys))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_rows_are_independent_of_chunk_size_and_parser(seed, monkeypatch):
    rng = random.Random(seed)

    def make_event(i):
        is_irregular = rng.random() < 0.002
        return {
            "a": rng.choice(["x", "7", True, [1]]) if is_irregular else rng.random(),
            "n": {"b": rng.choice([1, 2.5, None]), "port": rng.choice([80, 80.0, 1e-7])},
            "c": 5 if is_irregular else rng.choice(["2024", "é", None]),
        } | ({"late": i} if i > 1500 else {})

    data = "".join(json.dumps(make_event(i)) + "\n" for i in range(3000))
    results, parse = [], jsonl._parse_with_arrow
    monkeypatch.setattr(
        jsonl, "_parse_with_arrow", lambda *args: results.append(parse(*args)) or results[-1]
    )
    actual = read_events(data, 20_000, categorical=("n.port", "c"))
    assert any(results)
    assert actual == read_events(data, 3000, categorical=("n.port", "c"))
    assert {e["n.port"] for e in actual if isinstance(e, dict)} == {"80", "1e-7"}


def test_a_message_that_is_not_an_object_is_rejected():
    with pytest.raises(InputError, match="not a JSON object"):
        jsonl.parse_event(b"3")
