"""Fits the additive model to simulated streams. No real label enters it.

Each round scores the streams with the model so far, since an open incident freezes what is learned,
and fits the terms again. A fault counts by its highest rows, and each clean block by its highest.
"""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.settings import merge_settings
from odavg_stream.monitor.table import Table
from odavg_stream.scoring.history import INPUTS
from odavg_stream.scoring.model import (
    EVENT_INPUTS,
    KNOT_COUNT,
    SERIES_INPUTS,
    TERM_NAMES,
    build_parameters,
)
from odavg_stream.training.simulator import SimulatedStream, simulate_host, simulate_series

logger = logging.getLogger(__name__)

Terms = dict[str, list[float]]

# The first and last knot of each input.
_RANGES = {
    "over_gate": (0.0, 3.2),
    "z_score": (0.0, 12.0),
    "over_tail": (-0.5, 2.3),
    "rarity": (3.0, 10.2),
    "tail_score": (0.0, 6.0),
    "age": (2.8, 10.0),
    "interval": (0.0, 11.4),
    "spread": (0.0, 1.2),
    "smoothness": (-2.0, 3.0),
    "tail_weight": (0.0, 3.0),
    "size": (-4.0, 1.5),
}
_BLOCK_ROWS = 64  # of clean rows, of which the highest is a negative
_ONSET_ROWS = 80  # of a fault, in which it should be found
_LAG_ROWS = 5  # after a fault, in which a page still counts for it
_LABEL_NOISE = 0.03  # some rows cannot be told, such as a job's first run, and must not dominate
_RIDGE, _SMOOTHING = 1.0, 5.0
# At first, only extreme values alert.
INITIAL_TERMS = {f"{s}.interval": [0.0, 1.0] + [-10.0] * KNOT_COUNT for s in ("series", "event")}


def get_range(name: str) -> tuple[float, float]:
    """Return the first and last knot of the term `name`."""
    return _RANGES[name.split(".")[-1]]


class Samples(NamedTuple):
    """Candidate rows: their inputs, the fault or clean block of each, and which are faults."""

    inputs: np.ndarray
    bags: np.ndarray
    is_fault: np.ndarray


def collect_samples(
    simulate: Callable[[int], SimulatedStream], parameters: np.ndarray, terms: slice, seed: int
) -> Samples:
    """Score one stream, and return the inputs to the `terms` of the rows that could have paged."""
    stream, state = simulate(seed), KeyState(merge_settings({}, None))
    state.parameters = parameters
    times = np.array([stream.times, np.zeros(len(stream.times))])
    runs = state.observe_table(Table.from_input(stream.values, None), times, False, 1)
    trace = np.concatenate([run.trace[..., 0] for run in runs], dtype=np.float32)
    was_open = np.r_[False, trace[:-1, -1] > 0]
    bags, is_fault = np.arange(len(trace)) // _BLOCK_ROWS, np.zeros(len(trace), bool)
    is_used = ~was_open
    for number, (start, stop, deadline) in enumerate(stream.faults):
        onset = slice(start, min(stop + 2, start + max(_ONSET_ROWS, (stop - start) // 2)))
        is_used[start : stop + _LAG_ROWS] = False
        bags[onset], is_fault[onset], is_used[onset] = -2 - 2 * number, True, not was_open[start]
        bags[start : start + deadline] += 1  # these rows must count by themselves
    inputs = trace[:, terms]
    # Keep the few highest rows of a clean block by each of two simple rankings.
    gates = np.maximum(inputs[:, [name.endswith(INPUTS[0]) for name in TERM_NAMES[terms]]], 0)
    is_used &= ~np.isnan(inputs[:, 0])
    is_candidate = is_fault.copy()
    for ranking in gates.sum(axis=1), gates.max(axis=1):
        is_candidate[_select_top(np.where(is_used, ranking, -np.inf), bags, 1)] = True
    is_used &= is_candidate | (trace[:, -1] > 0)
    return Samples(inputs[is_used], bags[is_used] + seed * 2**20, is_fault[is_used])


def _select_top(scores: np.ndarray, bags: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest scores in each bag."""
    order = np.lexsort((-scores, bags))
    ranks = np.arange(len(order)) - np.searchsorted(bags[order], bags[order])
    return order[ranks < count]


def _build_design(inputs: np.ndarray, names: list[str]) -> sparse.csr_array:
    """Return the matrix that maps the terms' values at their knots to each row's logit."""
    low, high = np.transpose([*map(get_range, names)])
    is_active = np.ones(inputs.shape, bool)
    context_count = sum("." not in name for name in names)
    is_above = inputs[:, context_count :: len(INPUTS)] > -np.inf
    is_active[:, context_count:] = is_above.repeat(len(INPUTS), axis=1)
    rows, terms = np.nonzero(is_active)
    shares = np.clip((inputs[rows, terms] - low[terms]) / (high - low)[terms], 0, 1 - 1e-9)
    knots, shares = np.divmod(shares * (KNOT_COUNT - 1), 1)
    columns = terms * KNOT_COUNT + knots.astype(int)
    entries = np.r_[1 - shares, shares], (np.r_[rows, rows], np.r_[columns, columns + 1])
    return sparse.csr_array(entries, (len(inputs), len(names) * KNOT_COUNT))


def fit_terms(samples: Samples, names: list[str], rounds: int = 3) -> np.ndarray:
    """Return each term's values at its knots, by logistic regression on their increments."""
    design, shape = _build_design(samples.inputs, names), (len(names), KNOT_COUNT)
    is_monotone = np.array(["." in name or name == "size" for name in names])
    lower = np.where(is_monotone[:, None], 0.0, -np.inf) * np.ones(shape)
    bounds = optimize.Bounds(np.nan_to_num(lower, neginf=-50).ravel(), 50)
    steps = np.full(shape, 0.05) * is_monotone[:, None]
    steps[:, 0] = 0
    bias = np.zeros(shape)
    bias[names.index("interval"), 0] = -8.0  # the penalty then leaves the intercept nearly free
    for _ in range(rounds):
        scores = design @ (steps + bias).cumsum(axis=1).ravel()
        top, top_two = (_select_top(scores, samples.bags, count) for count in (1, 2))
        rows = np.r_[top, top_two[samples.is_fault[top_two]]]
        matrix, labels = design[rows], samples.is_fault[rows]
        loss = partial(_compute_loss, matrix, matrix.T.tocsr(), labels, bias)
        options = {"maxiter": 150}
        result = optimize.minimize(loss, steps.ravel(), jac=True, bounds=bounds, options=options)
        steps = result.x.reshape(shape)
        logger.info("loss %.0f on %d rows, %d of faults", result.fun, len(rows), labels.sum())
    return (steps + bias).cumsum(axis=1)


def _compute_loss(
    matrix: sparse.csr_array,
    transposed: sparse.csr_array,
    labels: np.ndarray,
    bias: np.ndarray,
    flat_steps: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the penalized logistic loss and its gradient. A fault has three rows."""
    steps = flat_steps.reshape(bias.shape)
    logits = matrix @ (steps + bias).cumsum(axis=1).ravel()
    weights, bends = np.where(labels, 0.33, 1.0), np.diff(steps[:, 1:], axis=1)
    signs = np.where(labels, 1.0, -1.0)
    chances = special.expit(signs * logits)
    loss = -weights @ np.log(_LABEL_NOISE + chances)
    slopes = -weights * signs * chances * (1 - chances) / (_LABEL_NOISE + chances)
    loss += _RIDGE * np.sum(steps**2) + _SMOOTHING * np.sum(bends**2)
    by_knot = (transposed @ slopes).reshape(bias.shape)
    gradient = by_knot[:, ::-1].cumsum(axis=1)[:, ::-1] + 2 * _RIDGE * steps
    gradient[:, 2:] += 2 * _SMOOTHING * bends
    gradient[:, 1:-1] -= 2 * _SMOOTHING * bends
    return float(loss), gradient.ravel()


def fit_stage(terms: Terms, stage: str, seeds: Iterable[int], map_seeds: Callable = map) -> Terms:
    """Return `terms` with those of the `stage`, "series" or "event", fitted again."""
    simulate, names, first = {
        "series": (simulate_series, SERIES_INPUTS, 0),
        "event": (simulate_host, EVENT_INPUTS, len(SERIES_INPUTS)),
    }[stage]
    columns = slice(first, first + len(names))
    collect = partial(collect_samples, simulate, build_parameters(terms), columns)
    samples = Samples(*map(np.concatenate, zip(*map_seeds(collect, seeds), strict=True)))
    values = fit_terms(samples, names).round(3).tolist()
    return terms | {
        f"{stage}.{name}": [*get_range(name), *row] for name, row in zip(names, values, strict=True)
    }


def fit_model(series_count: int, host_count: int) -> Terms:
    """Return the terms for so many simulated streams of one feature, and of several."""
    terms = INITIAL_TERMS
    with ProcessPoolExecutor() as pool:
        for stage, count in ("series", series_count), ("event", host_count):
            for seeds in range(count // 6), range(2 * count // 3), range(count):
                terms = fit_stage(terms, stage, seeds, partial(pool.map, chunksize=10))
    return terms
