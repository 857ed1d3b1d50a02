"""However timed events reach a monitor, the results are the same."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from odavg_stream import Monitor
from tests.monitor.feeds import (
    as_table,
    assert_paired,
    create_host_events,
    create_request_events,
    observe_with_timeouts,
)


@pytest.fixture(
    scope="module",
    params=[create_host_events, partial(create_request_events, 8000)],
    ids=["metrics", "requests"],
)
def run(request):
    rows = request.param()
    return rows, observe_with_timeouts(Monitor(), rows)


def split_table(table, n_cuts):
    cuts = [0, *np.sort(np.random.default_rng(0).integers(len(table), size=n_cuts)), len(table)]
    return [table[a:b] for a, b in pairwise(cuts)]


def send_table(monitor, table, **options):
    """Return the verdicts on a table, whose keys get no labels, as in `singly`."""
    return monitor.observe_many(table, "key", "time", labels={}, advance=True, **options)


def join_results(parts):
    scores = np.concatenate([part.scores for part in parts]).tolist()
    return scores, [record for part in parts for record in part.incidents]


def test_every_incident_opens_once_and_closes_once(run):
    rows, (_, records) = run
    assert_paired(records)
    kinds = {record.reasons[0].kind or "value" for record in records}
    assert kinds >= ({"share"} if rows[0][0] == "web" else {"value", "rate", "gap", "missing"})


@pytest.mark.parametrize(("n_cuts", "live"), [(0, None), (20, 1), (250, 2)])
@pytest.mark.slow
def test_bulk_calls_and_evictions(run, n_cuts, live):
    rows, expected = run
    with Monitor(max_live_keys=live) as monitor:
        tables = split_table(as_table(rows), n_cuts)
        parts = [send_table(monitor, table) for table in tables]
    assert join_results(parts) == expected


@pytest.mark.slow
def test_restarts_between_single_and_bulk_calls(run, tmp_path):
    rows, expected = run
    scores, records = [], []
    for i, start in enumerate(range(0, len(rows), 97)):
        part = rows[start : start + 97]
        with Monitor(tmp_path / "state.db") as monitor:
            if i % 2:
                result = observe_with_timeouts(monitor, part)
            else:
                table = as_table(part).to_pandas()
                result = join_results([send_table(monitor, table)])
        scores, records = scores + result[0], records + result[1]
    assert (scores, records) == expected


def test_asking_for_expected_values_changes_nothing(run):
    rows, expected = run
    result = send_table(Monitor(), as_table(rows), expected=True)
    assert join_results([result]) == expected
    assert result.expected.keys() & {"cpu", "latency"}


@pytest.mark.slow
def test_history_is_learned_alike_in_both_calls(run):
    rows, _ = run
    one, many = Monitor(), Monitor()
    for key, time, x in rows[:1000]:
        one.learn_one(x, key, time)
    assert many.learn_many(as_table(rows[:1000]), "key", "time", labels={}) == {}
    scores, records = observe_with_timeouts(one, rows[1000:])
    assert (scores, records) == observe_with_timeouts(many, rows[1000:])
    assert_paired(records)


@pytest.mark.parametrize("invalid_offset", [0, 10**8])
@pytest.mark.slow
def test_keys_are_forgotten_alike_in_any_chunking(invalid_offset):
    rows = create_host_events()
    rows[100] = rows[100][0], rows[100][1] + invalid_offset, rows[100][2]
    table, results = as_table(rows), []
    for n_cuts in 0, 100:
        monitor = Monitor(forget_after="20m")
        parts = [send_table(monitor, t) for t in split_table(table, n_cuts)]
        results.append(join_results(parts))
        assert monitor.status("b").events < 600 < monitor.status("a").events
    assert results[0] == results[1]
    assert_paired(results[0][1])
