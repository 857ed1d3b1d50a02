import numpy as np
import pytest

from demos.benchmarks.pages import count_pages
from odavg_stream import Monitor
from odavg_stream.scoring import model
from odavg_stream.training import fit
from odavg_stream.training.simulator import simulate_host, simulate_series

FIRST_UNUSED_SEED = 1_000_000  # the fit counts its seeds from 0


def compute_f1(simulate, stream_count):
    counts = np.zeros(4)
    for seed in range(FIRST_UNUSED_SEED, FIRST_UNUSED_SEED + stream_count):
        times, values, faults = simulate(seed)
        labels = np.zeros(len(times), bool)
        for start, stop, _ in faults:
            labels[start:stop] = True
        records = Monitor().observe_many(values, times=times).incidents
        counts += count_pages(labels, 0, np.array([r.row for r in records if r.event == "open"]))
    return 2 * counts[0] / counts[:3].sum()


@pytest.mark.parametrize(
    ("simulate", "stream_count", "min_f1"), [(simulate_series, 150, 0.6), (simulate_host, 30, 0.45)]
)
@pytest.mark.slow
def test_the_shipped_model_finds_simulated_faults_that_it_has_not_seen(
    simulate, stream_count, min_f1
):
    assert compute_f1(simulate, stream_count) >= min_f1


@pytest.mark.parametrize("simulate", [simulate_series, simulate_host])
def test_a_seed_gives_one_stream(simulate):
    assert np.array_equal(simulate(5).values, simulate(5).values)
    assert not np.array_equal(simulate(5).values[:20], simulate(6).values[:20])


def test_the_shipped_parameters_are_complete_and_monotone():
    parameters = dict(zip(model.TERM_NAMES, model.load_parameters(), strict=True))
    assert all(row[:2].tolist() == list(fit.get_range(name)) for name, row in parameters.items())
    assert all((np.diff(r[2:]) >= 0).all() for name, r in parameters.items() if name.count(".") > 1)


@pytest.mark.slow
def test_a_small_fit_learns_more_than_the_extreme_bound_knows(monkeypatch):
    def compute_f1_with(terms):
        parameters = model.build_parameters(terms)
        monkeypatch.setattr("odavg_stream.monitor.key_state.load_parameters", lambda: parameters)
        return compute_f1(simulate_series, 60)

    terms = fit.fit_stage(fit.INITIAL_TERMS, "series", range(150))
    terms = fit.fit_stage(terms, "event", range(20))
    assert compute_f1_with(terms) > compute_f1_with(fit.INITIAL_TERMS) + 0.05
