"""What an operator's feedback changes, and what it cannot."""

import numpy as np
import pytest

from odavg_stream import Monitor
from tests.monitor.streams import DAY, START


def observe_values(monitor, values, first=0, key="web"):
    """Return the records for values that are a minute apart, from the minute `first` on."""
    times = START + 60 * (first + np.arange(len(values)))
    return monitor.observe_many(values[:, None], [key] * len(values), times).incidents


def count_pages(monitor, x, starts, give_feedback):
    """Return whether each fault paged. `give_feedback` gets its start and records 100 rows on."""
    has_paged, first = [], 0
    for start in starts:
        records = observe_values(monitor, x[first : start + 100], first)
        records = [record for record in records if record.time >= START + 60 * start]
        has_paged.append(bool(records))
        give_feedback(start, records)
        first = start + 100
    return has_paged


def make_faults(size, length, count=8, spacing=2300):
    x = np.random.default_rng(0).normal(50, 1, 3000 + count * spacing)
    starts = 3000 + spacing * np.arange(count)
    for start in starts:
        x[start : start + length] += size
    return x, starts.tolist()


def get_offset(monitor, key="web"):
    return float(monitor._keys.live[key].series.key["logit_offset"])


def test_false_pages_make_a_key_less_sensitive_and_no_other():
    for size in np.arange(3, 10, 0.5):  # the mildest at which most faults page
        x, starts = make_faults(size, 15)
        unaided_count = sum(count_pages(Monitor(), x, starts, lambda *_: None))
        if 2 * unaided_count > len(starts):
            break
    monitor = Monitor()
    observe_values(monitor, x[:500], key="other")

    def reject_pages(_, records):
        for record in records:
            monitor.add_feedback(record.id, is_incident=False)

    assert sum(count_pages(monitor, x, starts, reject_pages)) < unaided_count
    assert get_offset(monitor) > 0 == get_offset(monitor, "other")


def test_reported_misses_make_such_faults_page():
    monitor, (x, starts) = Monitor(), make_faults(6, 1, count=16)

    def report_miss(start, records):
        if not records:
            monitor.add_missed_incident("web", START + 60 * start, START + 60 * start)

    unaided_count = sum(count_pages(Monitor(), x, starts, lambda *_: None))
    assert sum(count_pages(monitor, x, starts, report_miss)) >= unaided_count + 3


def test_no_feedback_mutes_an_extreme_fault():
    monitor, (x, starts) = Monitor(), make_faults(6, 20, count=30)
    x[starts[-1] : starts[-1] + 20] += 100

    def reject_pages(_, records):
        for record in records:
            monitor.add_feedback(record.id, is_incident=False)

    assert count_pages(monitor, x, starts, reject_pages)[-1]


def test_a_confirmed_nightly_fault_is_not_learned_as_a_job():
    monitor, (x, starts) = Monitor(), make_faults(20, 20, count=10, spacing=DAY)

    def confirm_pages(_, records):
        for record in records[-1:]:
            monitor.add_feedback(record.id, is_incident=True)

    assert not any(count_pages(Monitor(), x, starts, lambda *_: None)[-3:])
    assert all(count_pages(monitor, x, starts, confirm_pages))


@pytest.mark.parametrize("delay", [100, 1500], ids=["while open", "once normal"])
def test_a_confirmed_change_does_not_become_normal_until_that_is_withdrawn(delay):
    monitor, x = Monitor(), np.random.default_rng(0).normal(50, 1, 14_000)
    x[3000:] += 30
    page, *_ = observe_values(monitor, x[: 3000 + delay])
    monitor.add_feedback(page.id, is_incident=True)
    records = observe_values(monitor, x[3000 + delay : 12_000], 3000 + delay)
    assert [record.event for record in records] == ["open"] * (delay > 1200)
    assert monitor.status("web").state == "incident"
    assert monitor.expected("web")[0] == pytest.approx(50, abs=2)
    monitor.remove_feedback(page.id)
    assert observe_values(monitor, x[12_000:], 12_000)[0].outcome == "new_normal"


def test_feedback_is_stored_listed_replaced_and_withdrawn(tmp_path):
    x, _ = make_faults(5, 30, count=2)
    with Monitor(tmp_path / "state") as monitor:
        page, *_ = observe_values(monitor, x)
        monitor.add_feedback(page.id, True)
        rejection = monitor.add_feedback(page.id, False)
        miss = monitor.add_missed_incident("web", START + 600, START + 900)
        offset = get_offset(monitor)
    with Monitor(tmp_path / "state") as monitor:
        assert monitor.list_feedback() == [rejection, miss]
        assert monitor.status("web").events and get_offset(monitor) == offset != 0
        for item in rejection, miss:
            monitor.remove_feedback(item.id)
        assert (monitor.list_feedback(), get_offset(monitor)) == ([], 0)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_feedback", ("web#7", True), "'web#7'"),
        ("add_feedback", ("nonsense", False), "'nonsense'"),
        ("add_feedback", ("web#3000", "no"), "is_incident"),
        ("add_missed_incident", ("db", START, START), "'db'"),
        ("add_missed_incident", ("web", START + 60, START), "in order"),
        ("add_missed_incident", ("web", "noon", START), "'noon'"),
        ("add_missed_incident", ("web", START + 1e7, START + 2e7), "after the last event"),
        ("remove_feedback", ("web#3000",), "'web#3000'"),
    ],
)
def test_bad_feedback_is_named_and_changes_nothing(method, arguments, message):
    monitor = Monitor()
    observe_values(monitor, make_faults(50, 5, count=1)[0])
    snapshot = monitor.snapshot("web")
    with pytest.raises(ValueError, match=message):
        getattr(monitor, method)(*arguments)
    assert (monitor.list_feedback(), monitor.snapshot("web")) == ([], snapshot)
