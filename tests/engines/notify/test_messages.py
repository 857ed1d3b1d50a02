import json
import re

import pytest

from odavg_stream.engines.notify.messages import (
    IncidentSummary,
    build_message,
    escape_markup,
    format_title,
)
from tests.engines.notify.endpoint import make_record, make_records, run_notifier


def test_messages_have_the_key_the_reason_and_the_times(webhook):
    run_notifier(webhook.url, [make_record("web-1"), make_record("web-1", "close", None)])
    opened, closed = webhook.accepted
    assert opened["title"] == closed["title"] == "log: incident web-1#5"
    assert (opened["type"], closed["type"]) == ("failure", "success")
    assert opened["message"] == "OPEN web-1: cpu=95 (expected 10), since 2027-01-15 08:00:00 UTC"
    assert closed["message"].endswith("from 2027-01-15 08:00:00 UTC to row 7 (recovered)")


def test_a_close_in_a_later_file_keeps_the_title_and_time_of_its_opening(webhook):
    saved = run_notifier(webhook.url, [make_record("a")])
    run_notifier(webhook.url, [make_record("a", "close", None)], saved, "another log")
    assert [message["title"] for message in webhook.accepted] == ["log: incident a#5"] * 2
    assert "from 2027-01-15 08:00:00 UTC" in webhook.accepted[1]["message"]


@pytest.mark.parametrize(
    "key", [None, "web-1", "eu,web(1)", 'load{host="a"}', 'rate(errors_total[5m]){job="db"}']
)
def test_the_id_in_a_title_equals_that_in_the_record(webhook, key):
    record = make_record(key)
    run_notifier(webhook.url, [record])
    assert webhook.accepted[0]["title"] == f"log: incident {record.to_dict()['id']}"


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("ann@example.org", "example.org#5"),
        ("/api/*/items", "/items#5"),
        ("/api/*", "#5"),
        ("a_:fire:", "fire:#5"),
        ("line\nbreak", "break#5"),
        ("a" * 300, "a" * 58 + "#5"),
    ],
)
def test_a_title_has_a_searchable_part_of_an_id_with_markup(webhook, key, expected):
    record = make_record(key)
    run_notifier(webhook.url, [record])
    assert webhook.accepted[0]["title"].startswith(f"log: incident {expected} of ")
    assert expected in json.dumps(record.to_dict())


def test_long_ids_that_differ_only_in_the_middle_have_different_titles():
    first, second = (format_title("log", f"{'a' * 200}{n}{'b' * 200}#5") for n in (1, 2))
    assert first != second and len(first) < 250


def test_many_records_make_one_digest_with_open_incidents_first(webhook):
    keys = [f"h{i}" for i in range(200)]
    run_notifier(webhook.url, [*make_records(keys), make_record("h0", "close")])
    (digest,) = webhook.accepted
    assert digest["title"] == "200 incidents: 199 open, 1 closed"
    assert digest["message"].startswith("OPEN h1: cpu=95")
    assert set(re.findall(r"h\d+", digest["message"])) == set(keys)


@pytest.mark.parametrize("max_length", [100, 160, 1900])
def test_a_digest_fits_the_service(max_length):
    records = make_records(f"{i}" * 50 for i in range(300))
    summaries = [IncidentSummary.from_record(r, "log", "noon", r.id) for r in records]
    assert 0 < len(build_message(summaries, 0, max_length).body) <= max_length


@pytest.mark.parametrize(
    "text",
    [
        "@everyone",
        "<!channel> <@U123> <at>Bo</at>",
        "&lt;!here&gt;",
        "*a* _b_ __c__ ~d~ `e` ||f||",
        "[a](http://example.com) [1](example.com)",
        "a\n# b\r\u2028\u202e",
        "#general #1st :fire:",
    ],
)
def test_text_from_the_data_is_no_markup(webhook, text):
    run_notifier(webhook.url, [make_record(text, time=text, feature=text)])
    (message,) = webhook.accepted
    for part in message["title"].replace("#5", "", 1), message["message"]:
        assert part.isprintable() and not re.search(r"[@<>&*_~`|\[\]#]|://|:fire:", part)


def test_common_names_are_not_escaped():
    names = ['job:http_errors:rate5m{instance="db:9100"}', "2027-01-02T03:04:05+01:00", "温度"]
    assert list(map(escape_markup, names)) == names
