"""Labels, and `--key`, which joins several series into one key."""

import json

import numpy as np
import pytest

from odavg_stream import Monitor
from odavg_stream.engines.prometheus import feed
from tests.cli.running import get_error, odavg, start_process, wait_until
from tests.engines.prometheus.fake_server import START

MINUTE_COUNT, FAULT_MINUTES = 700, range(600, 610)
SERIES = [
    {"__name__": "load", "instance": "a", "job": "node"},
    {"__name__": "load", "instance": "b", "job": "node"},
    {"__name__": "disk", "instance": "a", "job": "node", "device": "sdb"},
    {"__name__": "disk", "instance": "a", "job": "node", "device": "sda"},  # from minute 200
    {"__name__": "memory", "instance": "c", "job": "node"},
]
VALUES = np.random.default_rng(0).normal(100, 1, (len(SERIES) + 1, MINUTE_COUNT))
VALUES[:2, FAULT_MINUTES] += 500
VALUES[3, :200] = np.nan


def create_command(server, series=SERIES, values=VALUES):
    def make_response(times):
        minutes = [(time - START) // 60 for time in times]
        result = [
            {"metric": labels, "values": [[START + 60 * m, str(row[m])] for m in minutes]}
            for labels, row in zip(series, values, strict=False)
        ]
        return 200, {"status": "success", "data": {"result": result}}

    server.make_response = make_response
    time_range = "--since", START, "--until", START + 60 * (MINUTE_COUNT - 1)
    return (
        "prometheus",
        "--url",
        server.url,
        "--query",
        '{job=~".+"}',
        *time_range,
        "--threshold",
        9,
    )


def parse_openings(text):
    return [r for r in map(json.loads, text.splitlines()) if r["event"] == "open"]


def test_a_series_has_its_labels(server):
    first, second = parse_openings(odavg(*create_command(server)).stdout)
    assert first["key"] == 'load{instance="a",job="node"}'
    assert first["labels"] == {"instance": "a", "job": "node"}
    assert first["group_id"] == second["group_id"] == first["id"]


def test_a_key_has_only_the_features_of_its_own_series(server, tmp_path):
    options = "--key", "instance", "--state", tmp_path / "s.db", "--report", tmp_path / "r.html"
    records = parse_openings(odavg(*create_command(server), *options).stdout)
    assert [(r["key"], r["labels"], r["reasons"][0]["feature"]) for r in records] == [
        (key, {"instance": key, "job": "node"}, "load") for key in "ab"
    ]
    with Monitor(tmp_path / "s.db") as monitor:
        assert {key: list(monitor.expected(key)) for key in monitor.list_keys()} == {
            "a": ['disk{device="sdb"}', "load", 'disk{device="sda"}'],
            "b": ["load"],
            "c": ["memory"],
        }


def test_records_do_not_depend_on_batches_or_restarts(server, tmp_path, monkeypatch):
    command = *create_command(server), "--key", "instance,job"
    expected = odavg(*command).stdout
    assert parse_openings(expected)[0]["key"] == "a,node"
    monkeypatch.setattr(feed, "BATCH_SAMPLES", 150)
    options = "--state", tmp_path / "state.db", "-o", tmp_path / "out.jsonl"
    for minute in 150, 603:
        odavg(*command, *options, "--until", START + 60 * minute)
    odavg(*create_command(server), *options)  # the state has the key
    assert (tmp_path / "out.jsonl").read_text() == expected
    error = get_error(*create_command(server), *options, "--key", "instance")
    assert "made with --key instance,job" in error


@pytest.mark.integration
def test_a_kill_during_an_incident_leaves_equal_records(server, tmp_path):
    command = *create_command(server), "--key", "instance"
    expected, output = odavg(*command).stdout, tmp_path / "out.jsonl"
    command += "--state", tmp_path / "state.db", "-o", output
    odavg(*command, "--until", START + 60 * 590)
    make_response = server.make_response

    def inject_failure(times):
        is_refused = times[-1] > START + 60 * 603 and times[0] < START + 60 * (MINUTE_COUNT - 1)
        return (503, "overloaded") if is_refused else make_response(times)

    server.make_response = inject_failure
    with start_process(*command):
        wait_until(lambda: len(parse_openings(output.read_text())) == 2)
    server.make_response = make_response
    odavg(*command)
    assert output.read_text() == expected


def test_two_series_for_one_feature_are_an_error_that_names_the_fix(server):
    command = create_command(server, [*SERIES, SERIES[0] | {"job": "other"}])
    error = get_error(*command, "--key", "instance")
    assert "the feature 'load' of the key 'a': add job to --key" in error
    assert len(parse_openings(odavg(*command, "--key", "instance,job").stdout)) == 2


def test_an_infinite_value_costs_a_key_none_of_its_other_features(server):
    values = VALUES.copy()
    values[2, FAULT_MINUTES[0]] = np.inf
    run = odavg(*create_command(server, values=values), "--key", "instance")
    assert "bad row" not in run.stderr
    assert {r["time"] for r in parse_openings(run.stdout)} == {START + 60 * FAULT_MINUTES[0]}


def test_names_that_are_no_label_are_reported_once(server):
    run = odavg(*create_command(server), "--key", "host", "--peer-by", "region")
    assert run.stderr.count("has none of the labels of --key (host)") == 1
    assert run.stderr.count("--peer-by names region, but the first keys' labels are: device") == 1
    assert parse_openings(run.stdout)[0]["key"] == 'load{instance="a",job="node"}'
