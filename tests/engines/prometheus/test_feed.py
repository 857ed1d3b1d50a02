import json
import threading
import time
from contextlib import closing

import pytest

from demos.benchmarks.local_prometheus import find_free_port
from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.series import Query
from tests.cli.running import TIMEOUT_SECONDS, get_error, odavg, start_process
from tests.engines.notify.endpoint import serve_endpoint
from tests.engines.prometheus.fake_server import START, make_matrix, open_feed, read_samples


def read_batches(server, clock, **options):
    with closing(PrometheusClient(server.url)) as client:
        feed = open_feed(client, saved := {}, clock, **options)
        return list(filter(None, feed.get_events(saved)))


@pytest.mark.parametrize("has_failures", [False, True])
@pytest.mark.slow
def test_late_samples_are_read_once(server, clock, has_failures):
    saved, samples = {}, []
    for last_minute in range(3, 40, 3):

        def make_response(times, end=START + 60 * (last_minute - 7)):
            if has_failures and len(times) > 3:
                return 503, "overloaded"
            return make_matrix(a=times, late=[t for t in times if t <= end])

        server.make_response = make_response
        samples += read_samples(server, last_minute, clock, saved)
    assert [minute for key, minute in samples if key == "a"] == list(range(40))
    assert [minute for key, minute in samples if key == "late"] == list(range(33))


def test_no_step_is_read_before_the_clock_of_the_server_has_passed_it(server, clock):
    server.clock_skew = -3600
    (events,) = read_batches(server, clock, since="10m")
    assert len(events) in (9, 10) and max(events.times.to_pylist()) < time.time() - 3600


def test_victoriametrics_does_not_substitute_the_latest_steps(server, clock):
    def make_response(times):
        offset = {"1ms": 0.001}.get(server.params.get("latency_offset"), 30)
        cutoff = time.time() - offset
        return make_matrix(get_value=lambda name, t: min(t, cutoff), a=times)

    server.make_response = make_response
    (events,) = read_batches(server, clock, since="2m", step="5s")
    assert events.numbers["value"].tolist() == events.times.to_pylist()
    assert events.numbers["value"][-1] > time.time() - 30


def test_batches_shrink_if_a_report_has_a_column_for_each_of_many_metrics(server, clock):
    server.make_response = lambda times: make_matrix(**{f"m{k}": times for k in range(400)})
    sizes = list(map(len, read_batches(server, clock, since="100m", has_report=True)))
    assert 400 * max(sizes) < 5_000_000 < 400 * sum(sizes)


def test_an_empty_result_after_samples_is_silence(server):
    server.make_response = lambda times: make_matrix(a=[t for t in times if t < START + 60 * 100])
    time_range = "--since", START, "--until", START + 60 * 120
    run = odavg("prometheus", "--url", server.url, "--query", "a", *time_range)
    assert [json.loads(line)["kind"] for line in run.stdout.splitlines()] == ["silence"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--since", "yesterday"], "--since must be a duration"),
        (["--since", "1h", "--until", "2h"], "before --until"),
        (["--step", "fast"], "--step must be a duration"),
        (["--until", "1h", "--follow"], "cannot be combined with --until"),
        (["--query", "x=a", "--query", "x=b"], "two queries have the name 'x'"),
        (["--url", "http://ann:s3cret/1@127.0.0.1"], "--url must be an address"),
        (["--url", f"http://ann:s3cret@127.0.0.1:{find_free_port()}"], "Connection refused"),
        (["--header", "X-Key s3cret"], "must be 'Name: value'"),
        (["--header", "X-Key: s3cret\nHost: a"], "must be 'Name: value'"),
        (["--client-key", __file__], "--client-key needs --client-cert"),
        (["--client-cert", __file__], "cannot load --client-cert"),
    ],
)
def test_invalid_options_are_named(server, options, cause):
    error = get_error("prometheus", "--url", server.url, "--query", "a", *options)
    assert cause in error and "s3cret" not in error


def test_another_kind_of_server_or_another_step_is_rejected(server, tmp_path):
    command = "prometheus", "--url", server.url, "--query", "a", "--state", tmp_path / "state.db"
    odavg(*command, "--since", "1h", "--step", "5m")
    assert "--step 300s" in get_error(*command, "--step", "1m")
    server.make_response = lambda times: (200, "<html>Sign in</html>")
    assert "did not return a Prometheus API response" in get_error(*command)


@pytest.mark.parametrize(
    ("query", "labels", "key"),
    [
        ('up{job=~"a}|b"}', {"__name__": "up", "job": 'a"'}, r'up{job="a\""}'),
        ("up == 0", {"__name__": "up"}, "up == 0"),
        ("rate(x[5m])", {"b": "2", "a": "1"}, 'rate(x[5m]){a="1",b="2"}'),
        ("both=a or b", {"__name__": "a"}, 'both{__name__="a"}'),
        ('{__name__=~"a|b"}', {"__name__": "b"}, "b"),
    ],
)
def test_keys_distinguish_all_series(query, labels, key):
    assert Query.from_text(query).identify_series(labels)[0] == key


def test_history_notifies_nobody_but_a_later_run_does(server, tmp_path):
    server.make_response = lambda times: make_matrix(a=[t for t in times if t < START + 60 * 100])
    command = "prometheus", "--url", server.url, "--query", "a", "--since", START
    with serve_endpoint() as webhook:
        notify = "--notify", webhook.url, "--state", tmp_path / "state.db"
        run = odavg(*command, "--until", START + 60 * 120, *notify)
        assert '"open"' in run.stdout and not webhook.attempts
        server.make_response = lambda times: make_matrix(
            a=[t for t in times if t > START + 60 * 120]
        )
        odavg(*command, "--until", START + 60 * 130, *notify)
    assert len(webhook.accepted) == 1


@pytest.mark.integration
def test_sigterm_ends_a_run_whose_request_hangs(server):
    is_hanging, is_released = threading.Event(), threading.Event()

    def make_response(times):
        if len(times) > 1:
            is_hanging.set()
            is_released.wait()
        return make_matrix(a=times)

    server.make_response = make_response
    with start_process("prometheus", "--url", server.url, "--query", "a", "--follow") as child:
        try:
            assert is_hanging.wait(TIMEOUT_SECONDS)
            child.terminate()
            assert child.wait(TIMEOUT_SECONDS) == 0
        finally:
            is_released.set()
