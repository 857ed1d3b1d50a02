"""A value and a column mean the same in a file, in a Python event and in a Kafka message."""

import csv
import io
import json
import uuid

import numpy as np
import pytest
from click.testing import CliRunner

from odavg_stream import ODAVG, batch
from odavg_stream.cli import main
from odavg_stream.columns.options import ColumnOptions
from odavg_stream.columns.roles import Roles
from odavg_stream.columns.values import MISSING
from tests.engines.kafka.messages import State, score_events
from tests.io.read.test_roles import COLUMNS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["index_level_0", "__index_level_0__", "__index_level_12__"])
def test_a_level_of_a_pandas_index_is_no_feature(name):
    assert Roles(ColumnOptions()).select_features({name: 7, "index_level": 3}) == {"index_level": 3}


def test_a_message_is_classified_by_its_own_fields():
    event = {"cpu": 1.5, "os": "bsd", "ts": 1.7e9, "at": "2024-01-01", "tags": [], "trace_id": 3}
    event |= {"session": str(uuid.UUID(int=5)), "disk": 2e9}
    assert Roles(ColumnOptions()).select_features(event) == {"cpu": 1.5, "os": "bsd", "disk": 2e9}
    assert Roles(ColumnOptions(features=("TS",))).select_features(event) == {"ts": 1.7e9}


def score_file(events, format, *options):
    text = io.StringIO()
    if format == "csv":
        writer = csv.DictWriter(text, events[0])
        writer.writeheader()
        writer.writerows(events)
    else:
        text.writelines(json.dumps(x) + "\n" for x in events)
    lines = CliRunner().invoke(main, ["score", "-", *options], text.getvalue()).stdout.splitlines()
    rows = csv.DictReader(lines) if format == "csv" else map(json.loads, lines)
    return [float(row["odavg_score"]) for row in rows]


FORMATS = [("45%", 45), ("1,234.5", 1234.5), ("$12", 12), ("(8.5)", -8.5), ("TRUE", 1)]


@pytest.mark.parametrize(
    ("cell", "value"), [*FORMATS, *((word, None) for word in MISSING), ("NaT", None)]
)
def test_a_formatted_value_scores_identically_from_every_source(cell, value):
    first = int(cell in ("none", "nat"))  # as a first value, these make a category
    rows = np.random.default_rng(0).normal(size=(80, 2)).tolist()

    def make_events(replacement):
        return [
            {"a": a, "b": replacement if i % 7 == first else b} for i, (a, b) in enumerate(rows)
        ]

    def score_in_python(events):
        model = ODAVG()
        return [(model.score_one(x), model.learn_one(x))[0] for x in events]

    expected, events = score_in_python(make_events(value)), make_events(cell)
    assert min(expected[40:]) > 0
    assert score_in_python(events) == expected
    assert score_events(events) == score_file(make_events(value), "jsonl", "--alerts")
    assert score_file(events, "csv") == score_file(events, "jsonl") == expected


def test_the_batch_functions_parse_the_same_formats():
    actual = batch.lof([["45%"], ["1,234.5"], ["$12"], ["3"]], n_neighbors=2).scores
    assert actual.tolist() == batch.lof([[45], [1234.5], [12], [3]], n_neighbors=2).scores.tolist()
    with pytest.raises(ValueError, match="row 1, column 0 is missing"):
        batch.lof([[1], ["?"], [2]])


def test_category_labels_are_not_parsed_as_numbers():
    model, words = ODAVG(), ["gzip", "none", "-", "NAT", "45%", "45"]
    model.learn_many([[word] for word in words * 50], ["kind"])
    assert [model.explain_one({"kind": word})[0].value for word in words] == words


def test_a_field_that_has_only_held_none_shows_its_first_error():
    model = ODAVG()
    model.learn_many([[a, "none"] for a in np.random.default_rng(0).normal(size=2000)], "ab")
    assert model.score_one({"a": 0, "b": "timeout"}) > 4


@pytest.mark.parametrize("restarts", [(), (10, 31, 32, 33, 60)])
@pytest.mark.parametrize("padding", [0, 9000])
def test_messages_get_the_roles_of_a_file(restarts, padding):
    events = [{name: make(i) for name, (make, _) in COLUMNS.items()} for i in range(90)]
    events = [x | {"note": "x" * padding} for x in events]
    state, actual = State(), []
    for part in np.split(np.array(events), restarts):
        actual += score_events(part, state)
    # The time field is chosen from one message, in which "seen" and "t" are ambiguous.
    assert actual == score_file(events, "jsonl", "--alerts", "--time", "day")
    assert min(actual[40:]) > 0


@pytest.mark.parametrize("restarts", [(), (10, 31, 32, 33, 60)])
@pytest.mark.parametrize(
    ("name", "make_value", "is_feature"),
    [
        ("index", lambda i: [0.3, 2, 1.7, 0.1, 5.5][i % 5], True),
        ("id", lambda i: i * 37 % 11 + 0.5, True),
        ("row", lambda i: "abc"[i * i % 7 % 3 if i < 550 else 0], True),
        ("index", lambda i: i / 4, False),
        ("id", lambda i: float(i * 37 % 11), False),
        ("id", lambda i: f"{i * 37:x}", False),
    ],
)
def test_values_override_a_name_in_messages_as_in_a_file(name, make_value, is_feature, restarts):
    plain = [{"a": a} for a in np.random.default_rng(0).normal(size=600).tolist()]
    events = [x | {name: make_value(i)} for i, x in enumerate(plain)]
    state, actual = State(), []
    for part in np.split(np.array(events), restarts):
        actual += score_events(part, state)
    assert actual == score_file(events, "jsonl", "--alerts")
    assert (actual != score_events(plain)) == is_feature


def test_an_invalid_value_under_an_included_name_is_missing_in_the_sample():
    rows = np.random.default_rng(0).normal(size=(60, 2)).tolist()
    events, state = [{"a": a, "index": b} for a, b in rows], State()
    del events[5]["index"]
    expected = score_events(events)
    events[5]["index"] = "timeout"
    assert score_events(events[:40], state) + score_events(events[40:], state) == expected


def test_a_message_with_only_a_count_is_scored():
    events = [{"n": i} for i in range(50)]
    assert score_events(events) == score_file(events, "jsonl", "--alerts")
