"""Journaling and recovery of a key's model in Quix state."""

import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import orjson
import pytest

from odavg_stream import Monitor
from odavg_stream.engines.kafka import journal as kafka_journal
from odavg_stream.engines.kafka import log
from odavg_stream.engines.kafka.journal import Journal
from odavg_stream.engines.kafka.log import StateError
from tests.engines.kafka.messages import State, create_scorer, score_events
from tests.monitor import released_feed
from tests.monitor.feeds import create_host_events, create_request_events, observe_with_timeouts
from tests.monitor.streams import create_noise, to_event

pytestmark = pytest.mark.slow


def test_keys_beyond_max_live_keys_keep_their_scores():
    states, rows = {key: State() for key in "abc"}, create_noise(150)
    with Monitor(max_live_keys=2) as monitor:
        for row in rows:
            scores = [
                score_with_journal(monitor, states[key], [to_event(row)], key) for key in states
            ]
    assert scores == [[Monitor().observe_many(rows).scores[-1]]] * 3


def score_with_journal(monitor, state, events, key="k"):
    journal, scores = Journal(monitor), []
    for x in events:
        key_log = journal.load_model(key, state)
        scores.append(monitor.observe(x, key).score)
        journal.append_event(key, key_log, orjson.dumps([None, x]) + b"\n")
    return scores


def test_a_large_model_is_stored_in_chunks_and_recovers():
    rows = np.random.default_rng(0).normal(size=(400, 500)).tolist()
    events = [{f"f{j}": value for j, value in enumerate(row)} for row in rows]
    state, monitor = State(), Monitor()
    score_with_journal(monitor, state, events[:390])
    assert len(monitor.snapshot("k")) > 1_000_000 > max(map(len, state.values()))
    expected = [monitor.observe(x, "k").score for x in events[390:]]
    assert score_with_journal(Monitor(), state, events[390:]) == expected


def test_models_are_not_serialised_for_each_event(monkeypatch):
    monitor, snapshot_keys = Monitor(), []
    snapshot = monitor.snapshot
    monkeypatch.setattr(monitor, "snapshot", lambda key: snapshot_keys.append(key) or snapshot(key))
    score_with_journal(monitor, State(), map(to_event, create_noise(8000)))
    assert 1 <= len(snapshot_keys) <= 3


def test_incompatible_state_stops_the_worker(monkeypatch):
    state = State()
    score_with_journal(Monitor(), state, map(to_event, create_noise(200)))
    with pytest.raises(StateError, match="other settings"):
        Journal(Monitor(open_after=5)).load_model("k", state)
    del state[b"odavg page 1"]
    with pytest.raises(StateError, match="missing"):
        Journal(Monitor()).load_model("k", state)
    monkeypatch.setattr(log, "VERSION", 0)
    with pytest.raises(StateError, match="newer release"):
        Journal(Monitor()).load_model("k", state)


@pytest.fixture
def v1_state():
    """The entries that release 0.1.0 wrote, on default settings, for 1,019 events of one key.

    They are a snapshot in two chunks, two pages and a head. Feature "a" is 40 too high from
    event 850 on, and the resulting incident is still open.
    """
    with zipfile.ZipFile(Path(__file__).with_name("journal-v1.zip")) as entries:
        return State({name.encode(): entries.read(name) for name in entries.namelist()})


def test_version_1_loads_completely_and_resumes(v1_state):
    monitor = Monitor()
    Journal(monitor).load_model("k", v1_state)
    assert monitor.status("k")[:2] == ("incident", 1019)
    score_with_journal(monitor, v1_state, map(to_event, create_noise(5)))

    restarted = Monitor()
    Journal(restarted).load_model("k", v1_state)
    assert restarted.status("k") == monitor.status("k")
    records = restarted.observe_many(
        create_noise(1000, 1), ["k"] * 1000, features=list("abc")
    ).incidents
    assert (records[0].event, records[0].id) == ("close", "k#852")


def test_version_1_alerts_immediately_and_only_closes_its_open_incident(v1_state):
    assert create_scorer()({"a": 40, "b": 0, "c": 500}, State(v1_state))["odavg_alert"]
    X = create_noise(600, 1)
    X[:300, 0] += 40
    outputs = []
    for part in np.split(X, 6):
        score_event = create_scorer()
        outputs += [score_event(to_event(row), v1_state) for row in part]
    ((index, record),) = [
        (i, o["odavg_incident"]) for i, o in enumerate(outputs) if "odavg_incident" in o
    ]
    assert (record["id"], record["outcome"]) == ("k#852", "recovered") and index >= 300


@pytest.mark.parametrize(
    ("fault", "closes"), [(range(490, 500), ["k#492"]), (range(450, 460), ["k#452"]), ([499], [])]
)
def test_version_1_lines_restore_open_incidents(fault, closes):
    """Version 1 opened an incident at the third alert, and closed it 50 events after the last."""
    state, monitor, X = State(), Monitor(), create_noise(500)
    X[fault, 0] += 10_000
    journal = Journal(monitor)
    key_log = journal.load_model("k", state)
    for row in X:
        journal.append_event("k", key_log, orjson.dumps(to_event(row)) + b"\n")
    journal.load_model("k", state)
    records = monitor.observe_many(
        create_noise(200, 1), ["k"] * 200, features=list("abc")
    ).incidents
    assert [record.id for record in records if record.start < 500] == closes


@pytest.mark.parametrize("time_field", [False, True])
@pytest.mark.parametrize("make_rows", [create_host_events, create_request_events])
def test_recovery_gives_the_results_of_one_monitor(make_rows, time_field, monkeypatch):
    monkeypatch.setattr(log, "PAGES_PER_CHUNK", 4)
    rows = [("k", time, x) for key, time, x in make_rows() if key in ("c", "web")]
    state, outputs = State(), []
    for i, (_, time, x) in enumerate(rows):
        if i % 211 in (0, 20):
            score_event = create_scorer()
        message, timestamp = (x | {"ts": time}, 0) if time_field else (x, 1000 * (time or 0))
        outputs.append(score_event(message, state, i, timestamp))
    scores, records = observe_with_timeouts(Monitor(), rows, advance=False)
    assert [output["odavg_score"] for output in outputs] == scores
    actual = [output["odavg_incident"] for output in outputs if "odavg_incident" in output]
    assert actual and [r | {"time": 0} for r in actual] == [
        r.to_dict() | {"time": 0, "group_id": None} for r in records
    ]


@pytest.mark.parametrize("page_count", [2, 64])
@pytest.mark.parametrize("is_suppressed_first", [False, True])
@pytest.mark.parametrize(
    "suppression", [{"direction": "down"}, {"min_change": 99}, {"silence": "off"}]
)
def test_events_replay_with_their_original_settings(
    suppression, is_suppressed_first, page_count, monkeypatch
):
    monkeypatch.setattr(log, "PAGES_PER_CHUNK", page_count)
    events = list(map(to_event, create_noise(600)))
    for x in events[400:420]:
        if "silence" in suppression:
            del x["a"]
        else:
            x["a"] += 40
    before, after = (suppression, {}) if is_suppressed_first else ({}, suppression)
    state, records = State(), []
    for start, stop, options in (0, 420, before), (420, 422, after), (422, 600, after):
        score_event = create_scorer(**options)
        outputs = [score_event(events[i], state, i, 60_000 * (i + 1)) for i in range(start, stop)]
        records += [output["odavg_incident"] for output in outputs if "odavg_incident" in output]
    assert [record["event"] for record in records] == (
        [] if is_suppressed_first else ["open", "close"]
    )
    assert len({record["id"] for record in records}) <= 1


def test_version_2_keeps_its_model_its_open_incident_and_its_timeouts():
    """Release 0.2.0 wrote the entries, for the key "faulty" of `released_feed`."""
    states = {"key": State(), "partition": State()}
    with zipfile.ZipFile(Path(__file__).with_name("journal-v2.zip")) as entries:
        for path in entries.namelist():
            owner, name = path.split("/")
            states[owner][name.encode()] = entries.read(path)
    state, first = states["key"], released_feed.STORED_ROWS
    state.liveness, monitor = states["partition"], Monitor()
    Journal(monitor).load_model("k", state)
    assert monitor.status("k")[:2] == ("incident", 4708)
    events = [item[1:] for item in released_feed.iter_events(first, 5000) if item[0] == "faulty"]
    records = []
    for offset, (time, x) in enumerate(events, first):
        if offset % 100 == first % 100:
            score_event = create_scorer()
        records += filter(None, [score_event(x, state, offset, 1000 * time).get("odavg_incident")])
    assert [(r["id"], r["outcome"]) for r in records if r["peak"] > 10] == [("k#4688", "recovered")]
    assert records[0]["row"] >= released_feed.FAULT_ROWS.stop
    assert log.StateLog(b"odavg paces", state.liveness, "").line_count >= 5000


def test_version_1_loads_with_text_in_a_numeric_field():
    state, monitor = State(), Monitor()
    journal = Journal(monitor)
    key_log = journal.load_model("k", state)
    for line in b'{"a":1,"b":"45%"}\n', b'{"a":2,"b":"full"}\n':
        journal.append_event("k", key_log, line)
    journal.load_model("k", state)
    assert monitor.n_events("k") == 2


def test_version_1_rejects_other_settings(v1_state):
    with pytest.raises(StateError, match="other settings"):
        Journal(Monitor(close_after=7)).load_model("k", v1_state)


def test_new_settings_and_new_defaults_keep_a_group_running(monkeypatch):
    def create_later_monitor(**overrides):
        values = Monitor().settings._asdict() | {"open_after": 8, "close_after": 9, "new": 1}
        detector = values["detector"] | {"newer": 2}
        settings = SimpleNamespace(detector=detector, _asdict=lambda: values | overrides)
        return SimpleNamespace(settings=settings)

    def compute_digest(**overrides):
        return kafka_journal._compute_digests(Monitor(**overrides))[0]

    compatible = {
        compute_digest(open_after=3, close_after=50),
        compute_digest(open_after=8, close_after=50),
    }
    other = compute_digest(open_after=4, close_after=50)
    monkeypatch.setattr(kafka_journal, "Monitor", create_later_monitor)
    accepted = set(kafka_journal._compute_digests(create_later_monitor()))
    assert compatible <= accepted and other not in accepted
    assert compatible.isdisjoint(kafka_journal._compute_digests(create_later_monitor(open_after=5)))


@pytest.mark.parametrize("event_count", [1, 20, 300])
def test_a_missing_head_stops_the_worker(event_count, v1_state):
    state = State()
    score_events(map(to_event, create_noise(event_count)), state)
    for entries in state, v1_state:
        del entries[b"odavg"]
        with pytest.raises(StateError, match=r"head record .* is missing"):
            score_events([{"a": 1}], entries)


def test_a_tombstone_deletes_every_entry_and_resets_the_key(v1_state):
    score_event, events = create_scorer(), list(map(to_event, create_noise(60)))
    score_event(events[0], v1_state)
    assert "deleted" in score_event(None, v1_state)["odavg_error"]
    assert not v1_state
    assert [score_event(x, v1_state)["odavg_score"] for x in events] == score_events(events)


def test_a_replaced_model_with_the_same_event_count_is_reloaded():
    state, first, second = State(), create_scorer(), create_scorer()
    old, new = list(map(to_event, create_noise(60))), list(map(to_event, 9 * create_noise(61, 1)))
    for offset, x in enumerate(old):
        first(x, state, offset)
    for offset, x in enumerate([None, *new[:60]], 60):
        second(x, state, offset)
    assert first(new[60], state, 121)["odavg_score"] == score_events(new)[60]


def test_integers_over_64_bits_are_scored_and_recovered():
    events = [{"a": x, "n": 2**64 + 10**17 * (i % 7)} for i, x in enumerate(create_noise(90)[:, 0])]
    state = State()
    assert score_events(events[:70], state) + score_events(events[70:], state) == score_events(
        events
    )
