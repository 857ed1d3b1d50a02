"""Times, silence and the options that filter alerts, from the command line."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from odavg_stream import Monitor
from odavg_stream.io.options import ReadOptions
from odavg_stream.jobs.score import run as scoring
from odavg_stream.monitor import monitor as monitor_module
from tests.cli.running import get_error, odavg, wait_until
from tests.monitor.feeds import create_host_events, create_request_events, observe_with_timeouts
from tests.monitor.streams import START, create_noise


def make_lines(hosts, minutes):
    return "".join(f"{START + 60 * i},{host},{i * 7 % 13}\n" for i in minutes for host in hosts)


HEADER = "timestamp,host,load\n"
GAP_LOG = (
    HEADER
    + make_lines("ab", range(100))
    + make_lines("a", range(100, 300))
    + make_lines("ab", range(300, 310))
)


def run_watch(text, *options):
    return list(map(json.loads, odavg("watch", "-", *options, input=text).stdout.splitlines()))


def get_outcomes(records):
    return [(record["kind"], record["key"], record["outcome"]) for record in records]


@pytest.mark.parametrize("make", [create_host_events, create_request_events])
@pytest.mark.slow
def test_resumed_runs_write_the_records_of_one_monitor(make, tmp_path):
    rows, log, output = make(), tmp_path / "log.jsonl", tmp_path / "out.jsonl"
    for start in range(0, len(rows), 470):
        with log.open("a") as file:
            for key, time, x in rows[start : start + 470]:
                print(json.dumps({"host": key, "ts": time} | x), file=file)
        odavg("watch", log, "--key", "host", "--state", tmp_path / "state.db", "-o", output)
    records = observe_with_timeouts(Monitor(), rows)[1]
    expected = [r.to_dict() | {"labels": {"host": r.key} if r.key else {}} for r in records]
    assert list(map(json.loads, output.read_text().splitlines())) == expected != []


def test_silence_goes_by_event_time():
    opening, closing = run_watch(GAP_LOG, "--key", "host")
    assert get_outcomes([opening, closing]) == [
        ("silence", "b", None),
        ("silence", "b", "recovered"),
    ]
    assert int(opening["time"]) < START + 60 * 115 and closing["time"] == str(START + 60 * 300)
    assert run_watch(GAP_LOG, "--key", "host", "--silence", "off") == []
    assert run_watch(GAP_LOG, "--key", "host", "--silence", "1h")[0]["time"] == str(
        START + 60 * 160
    )
    assert "duration" in get_error("watch", "-", "--silence", "soon", input=GAP_LOG)


def test_an_absent_key_is_forgotten(tmp_path):
    records = run_watch(
        GAP_LOG, "--key", "host", "--forget-after", "1h", "--state", tmp_path / "state.db"
    )
    assert get_outcomes(records) == [("silence", "b", None), ("silence", "b", "new_normal")]
    with Monitor(tmp_path / "state.db") as monitor:
        assert (monitor.status("a").events, monitor.status("b").events) == (310, 10)


@pytest.mark.slow
def test_a_followed_log_falls_silent_by_the_clock_once_across_a_restart(tmp_path, monkeypatch):
    log, output, state = (tmp_path / name for name in ("log.csv", "out.jsonl", "state.db"))
    job = scoring.Job(
        str(log), ReadOptions(key="host"), output, True, True, monitor={}, state=state
    )
    now, event_counts = [0.0], []
    advance = Monitor.advance

    def advance_fast(self, *args, **options):
        now[0] += 200
        event_counts.append(self.status("a").events)
        return advance(self, *args, **options)

    def follow_until(condition):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            future = pool.submit(scoring.execute_job, job, stop=stop)
            try:
                wait_until(lambda: future.done() or condition())
            finally:
                stop.set()
            future.result()
        return list(map(json.loads, output.read_text().splitlines()))

    monkeypatch.setattr(monitor_module, "perf_counter", lambda: now[0])
    monkeypatch.setattr(Monitor, "advance", advance_fast)
    log.write_text(HEADER + make_lines("ab", range(100)))
    (opening,) = follow_until(lambda: event_counts.count(100) > 3)
    assert get_outcomes([opening]) == [("silence", None, None)] and opening["row"] == 200
    assert follow_until(lambda: event_counts.count(100) > 8) == [opening]
    with log.open("a") as file:
        file.write(make_lines("ab", range(200, 210)))
    _, closing = follow_until(lambda: 110 in event_counts)
    assert (closing["id"], closing["outcome"]) == (opening["id"], "recovered")


X = create_noise(2000)
X[1000, 0] += 100
X[1300, 0] -= 200
X[1600, 1] -= 400
FAULTS = "a,b,c\n" + "".join(f"{a},{b},{c}\n" for a, b, c in X.tolist())


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ([], [1000, 1300, 1600]),
        (["--direction", "up"], [1000]),
        (["--direction", "a:down"], [1300, 1600]),
        (["--direction", "up,b:both"], [1000, 1600]),
        (["--min-change", "150"], [1300, 1600]),
        (["--min-change", "a:150", "--min-change", "b:500"], [1300]),
    ],
)
def test_direction_and_min_change(options, rows):
    assert [r["row"] for r in run_watch(FAULTS, *options) if r["event"] == "open"] == rows


@pytest.mark.parametrize(("option", "value"), [("--direction", "up"), ("--min-change", "5")])
def test_a_filter_for_no_feature_is_named(option, value):
    def get_stderr(name):
        return odavg("watch", "-", option, f"{name}:{value}", input=FAULTS).stderr

    assert get_stderr("cpu").count(f"{option} names 'cpu'") == 1
    assert option not in get_stderr("a")
    assert option in get_error("watch", "-", option, "a:sideways", input=FAULTS, code=2)
