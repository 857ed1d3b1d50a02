"""No step is lost that a retry can fetch."""

import json
import random
import time
from contextlib import closing
from email.utils import formatdate

import httpx
import numpy as np
import pytest

from odavg_stream.engines.prometheus import client, feed, retry
from odavg_stream.engines.prometheus.client import PrometheusClient
from tests.cli.running import odavg
from tests.engines.prometheus.fake_server import (
    DISCONNECT,
    START,
    list_samples,
    make_error,
    make_matrix,
    open_feed,
    read_samples,
)

AMBIGUOUS_JOIN = make_error(422, "execution", "found duplicate series for the match group")
STORAGE_ERROR = make_error(422, "execution", "expanding series: connection refused")
TRANSIENT_FAILURES = [
    STORAGE_ERROR,
    make_error(422, "422", "cannot fetch data from vmstorage nodes"),
    make_error(503, "timeout", "query timed out in expression evaluation"),
    make_error(499, "canceled", "query was canceled"),
    make_error(500, "internal", "failed to fetch some blocks"),
    make_error(429, "too_many_requests", "too many outstanding requests"),
    (502, "<html>Bad Gateway</html>"),
    DISCONNECT,
]
PARTIAL_FIELDS = [{"isPartial": True}, {"warnings": ["receive series from store: EOF"]}]


@pytest.mark.parametrize("failure", [*TRANSIENT_FAILURES, AMBIGUOUS_JOIN, (200, '{"status":"suc')])
@pytest.mark.slow
def test_four_seconds_of_failures_lose_no_step(server, clock, caplog, failure):
    def make_response(times):
        is_down = len(server.ranges) > 2 and clock.seconds < 4
        return failure if is_down else make_matrix(a=times)

    server.make_response = make_response
    assert read_samples(server, 11_999, clock) == list_samples(12_000)
    assert clock.delays == [0.25, 0.5, 1, 2, 4]
    assert len(server.ranges) < 50
    assert [text.rpartition(" ")[2] for text in caplog.messages] == ["retrying", "again"]


@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_a_failure_of_the_first_request_is_retried(server, clock, failure):
    server.make_response = lambda times: failure if clock.seconds < 4 else make_matrix(a=times)
    assert read_samples(server, 9, clock) == list_samples(10)


@pytest.mark.parametrize(
    ("failure", "max_seconds"),
    [
        (make_error(400, "bad_data", "parse error: unclosed left parenthesis"), 0),
        (make_error(422, "422", 'argList: unexpected token ""; unparsed data: ""'), 0),
        (make_error(422, "execution", "invalid regular expression in label_replace()"), 31),
        (AMBIGUOUS_JOIN, 0),
    ],
)
def test_a_wrong_query_fails_with_its_cause(server, clock, failure, max_seconds):
    server.make_response = lambda times: failure
    with pytest.raises(ValueError, match="for the query") as error:
        read_samples(server, 9, clock)
    assert failure[1]["error"] in str(error.value) and clock.seconds <= max_seconds


@pytest.mark.parametrize(
    "failure",
    [STORAGE_ERROR, make_error(400, "bad_data", "unknown"), make_matrix(PARTIAL_FIELDS[0])],
)
def test_a_lasting_failure_ends_a_replay_at_a_position_that_resumes(server, clock, failure):
    server.make_response = lambda times: (
        failure if START + 60 * 50 in times else make_matrix(a=times)
    )
    saved = {}
    with pytest.raises(ValueError, match="for the query"):
        read_samples(server, 99, clock, saved)
    assert clock.seconds > 300 and saved["prometheus"]["next"] == 1000 * (START + 60 * 50)
    server.make_response = lambda times: make_matrix(a=times)
    assert read_samples(server, 99, clock, saved) == list_samples(100)[50:]


@pytest.mark.parametrize("fields", PARTIAL_FIELDS)
def test_a_partial_response_is_requested_again(server, clock, fields):
    def make_response(times):
        is_partial = len(server.ranges) == 2
        return make_matrix(fields, a=times) if is_partial else make_matrix(a=times, b=times)

    server.make_response = make_response
    assert read_samples(server, 99, clock) == list_samples(100, "ab")


@pytest.mark.parametrize(
    ("warning", "allow_partial"),
    [
        ("PromQL warning: encountered a mix of histograms and floats", False),
        ("PromQL info: metric might not be a counter", False),
        ("3 more warning annotations omitted", False),
        ("No StoreAPIs matched for this query", False),
        ("receive series from store: EOF", True),
    ],
)
def test_a_harmless_or_allowed_warning_is_logged_once(
    server, clock, caplog, warning, allow_partial
):
    server.make_response = lambda times: make_matrix({"warnings": [warning]}, a=times)
    assert read_samples(server, 99, clock, allow_partial=allow_partial) == list_samples(100)
    assert caplog.text.count(warning) == 1 and not clock.delays


@pytest.mark.parametrize("failure", ["504", "read timeout", "size limit", "length limit", "429"])
@pytest.mark.slow
def test_a_range_that_is_too_long_is_split(server, clock, monkeypatch, failure):
    monkeypatch.setattr(client, "_TIMEOUT", httpx.Timeout(0.2 if failure == "read timeout" else 60))

    def make_response(times):
        if len(times) <= 2000:
            return make_matrix(a=times)
        if failure == "read timeout":
            time.sleep(0.3)
            return make_matrix(a=times)
        return {
            "504": (504, "<html>Gateway Timeout</html>"),
            "429": make_error(429, "too_many_requests", "too many outstanding requests"),
            "size limit": make_error(422, "execution", "would load too many samples into memory"),
            "length limit": make_error(400, "bad_data", "the query time range exceeds the limit"),
        }[failure]

    server.make_response = make_response
    assert read_samples(server, 11_999, clock) == list_samples(12_000)
    # Status 429 is first retried with the same range.
    assert sum(len(times) > 2000 for times in server.ranges) <= (30 if failure == "429" else 4)


def test_a_response_over_the_size_limit_is_requested_in_parts(server, clock, monkeypatch):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 1000)
    assert read_samples(server, 299, clock) == list_samples(300)
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 10)
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_samples(server, 299, clock)


@pytest.mark.parametrize(("status", "is_date"), [(429, False), (429, True), (503, False)])
def test_retry_after_sets_the_delay(server, clock, status, is_date):
    def make_response(times):
        value = formatdate(time.time() + 30, usegmt=True) if is_date else "30"
        is_limited = len(server.ranges) == 2
        return (status, "later", ("Retry-After", value)) if is_limited else make_matrix(a=times)

    server.make_response = make_response
    assert read_samples(server, 99, clock) == list_samples(100)
    assert clock.delays == [pytest.approx(30, abs=2 * is_date)]
    assert (len(server.ranges[2]) == 100) == (status == 429)


def test_only_steps_whose_data_fails_are_skipped_also_across_runs(server, clock):
    bad_minutes = {*range(30, 60), 80}

    def make_response(times):
        is_bad = any((t - START) // 60 in bad_minutes for t in times)
        return AMBIGUOUS_JOIN if is_bad else make_matrix(a=times)

    server.make_response, saved, gaps = make_response, {}, []
    samples = read_samples(server, 9, clock, saved)
    samples += read_samples(server, 50, clock, saved, [])
    samples += read_samples(server, 99, clock, saved, gaps)
    assert samples == [("a", minute) for minute in range(100) if minute not in bad_minutes]
    assert len(gaps) == 2 and all("duplicate series" in message for message in gaps)


@pytest.mark.parametrize(("retry_after", "expected"), [(1, 1), (600, 600), (10**6, 1000)])
def test_time_advances_in_an_outage_but_never_expires_the_models(
    server, clock, retry_after, expected
):
    with closing(PrometheusClient(server.url)) as prometheus:
        source = open_feed(prometheus, saved := {}, clock, since="3d", follow=True)
        source.forget_after = 2000
        server.make_response = lambda times: (503, "down", ("Retry-After", retry_after))
        events = next(events for events in source.get_events(saved) if events is not None)
        clock.set()
    assert events.watermark - saved["prometheus"]["next"] / 1000 == expected
    assert (len(events), events.position) == (0, saved)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_failures_leave_the_records_of_a_replay_unchanged(server, monkeypatch, seed):
    monkeypatch.setattr(feed, "BATCH_SAMPLES", 600)
    monkeypatch.setattr(client, "_TIMEOUT", httpx.Timeout(0.1))
    monkeypatch.setattr(retry, "_MIN_RETRY_DELAY", 0.001)
    monkeypatch.setattr(retry, "_MAX_RETRY_DELAY", 0.002)
    values = dict(zip("abc", np.random.default_rng(seed).normal(50, 1, (3, 2000)), strict=True))
    values["a"][900:910] += 40
    values["b"][1500:1503] -= 40

    def make_response(times, fields=None, keys="abc"):
        times_by_metric = dict.fromkeys(keys, times)
        if "c" in keys:
            times_by_metric["c"] = [t for t in times if not 1200 <= (t - START) // 60 < 1300]
        return make_matrix(fields, lambda key, t: values[key][(t - START) // 60], **times_by_metric)

    rng, injected = random.Random(seed), set()

    def inject_faults(times):
        fault = rng.choice(["error", "error", "partial", "timeout", *[None] * 26])
        injected.add(fault)
        if fault == "error":
            return rng.choice(TRANSIENT_FAILURES)
        if fault == "partial":
            return make_response(times, rng.choice(PARTIAL_FIELDS), rng.sample("abc", 2))
        time.sleep(0.15 if fault == "timeout" else 0)
        return make_response(times)

    time_range = "--since", START, "--until", START + 60 * 1999
    command = "prometheus", "--url", server.url, "--query", "{job='x'}", *time_range
    server.make_response = make_response
    expected = odavg(*command)
    assert {json.loads(line)["key"] for line in expected.stdout.splitlines()} >= set("abc")
    server.make_response = inject_faults
    monkeypatch.setattr(feed, "BATCH_SAMPLES", 30)
    run = odavg(*command)
    assert injected == {"error", "partial", "timeout", None}
    assert run.stdout == expected.stdout and "scored 5,900 rows" in run.stderr
