"""Access logs, logfmt and unusual time columns, from the file to the incident record."""

import datetime as dt
import json
import random
from contextlib import closing

import pytest

from tests.cli.running import odavg
from tests.io.read.log_writer import LogWriter

pytestmark = pytest.mark.slow

START, OUTAGE = dt.datetime(2027, 1, 1, 4), dt.datetime(2027, 1, 1, 5)
TEMPLATES = {
    "access": '192.0.2.{client} - - [{time:%d/%b/%Y:%H:%M:%S} +0000] "GET {path} HTTP/1.1" '
    '{status} {size} "-" "curl/8.1"\n',
    "logfmt": 'ts={time:%Y-%m-%dT%H:%M:%SZ} msg="request done" path={path} status={status} '
    "bytes={size}\n",
}


def make_requests(template):
    """Return 70 minutes of requests. From 05:00, 30% of the responses are 502."""
    rng, time, lines = random.Random(0), START, []
    while (time := time + dt.timedelta(seconds=rng.expovariate(3))) < OUTAGE.replace(minute=10):
        status = rng.choices([200, 404, 502], [97, 3, 43 if time >= OUTAGE else 0.1])[0]
        fields = {"client": rng.randrange(250), "path": rng.choice(["/", "/login", "/cart"])}
        size = round(rng.gauss(4000, 500))
        lines.append(template.format(time=time, status=status, size=size, **fields))
    return lines


def run_watch(text):
    return list(map(json.loads, odavg("watch", "-", input=text).stdout.splitlines()))


@pytest.mark.parametrize("format", TEMPLATES)
def test_a_rise_in_the_share_of_status_502_opens_an_incident(format):
    records = run_watch("".join(make_requests(TEMPLATES[format])))
    (record,) = [record for record in records if record["event"] == "open"]
    assert "2027-01-01T05:00" <= record["time"] < "2027-01-01T05:05"
    reason = record["reasons"][0]
    assert (reason["feature"], reason["kind"], reason["category"]) == ("status", "share", "502")


@pytest.mark.parametrize("format", TEMPLATES)
def test_runs_between_rotations_equal_an_uninterrupted_run(tmp_path, format):
    lines = make_requests(TEMPLATES[format])[:900]
    with closing(LogWriter(tmp_path / "app.log")) as writer:
        for start, rotate in (0, writer.rename), (300, writer.copytruncate), (600, writer.rename):
            writer.write(lines[start : start + 200])
            odavg("score", "app.log", "--state", "state.db", "-o", "out.jsonl")
            writer.write(lines[start + 200 : start + 300])
            rotate(compress=True)
        odavg("score", "app.log", "--state", "state.db", "-o", "out.jsonl")
    expected = odavg("score", "-", "--alerts", input="".join(lines)).stdout
    assert (tmp_path / "out.jsonl").read_text() == expected
    assert len(expected.splitlines()) == 900


@pytest.mark.parametrize(("name", "time_format"), [("index", "%Y-%m-%d %H:%M"), ("day", "%Y%m%d")])
def test_a_record_has_the_time_from_a_column_with_any_name(name, time_format):
    rng = random.Random(0)
    times = [f"{START + dt.timedelta(days=n):{time_format}}" for n in range(400)]
    rows = (f"{time},{rng.gauss(500 if n >= 390 else 50, 1)}\n" for n, time in enumerate(times))
    assert run_watch(f"{name},v\n" + "".join(rows))[-1]["time"] == times[390]


@pytest.mark.parametrize(
    ("format_name", "line", "column"),
    [
        ("access", '::1 - - [15/Jan/2027:08:00:00 +0000] "GET / HTTP/1.1" 200 512', "bytes"),
        ("logfmt", "level=info latency=1.5", "latency"),
    ],
)
def test_the_format_option_overrides_the_extension(tmp_path, format_name, line, column):
    (path := tmp_path / "log.csv").write_text(f"{line}\n" * 3)
    odavg("score", path, "--format", format_name, "-o", output := tmp_path / "out.jsonl")
    assert [column in json.loads(row) for row in output.read_text().splitlines()] == [True] * 3
