"""Labelled streams of one feature or many, each drawn from a seed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from odavg_stream.series.constants import DAY, HOUR, MINUTE
from odavg_stream.training import faults, signals
from odavg_stream.training.signals import Signal, draw_log_uniform

_START_TIME = 1_777_939_200  # in May, months from any change of clocks
# Each interval with its probability, the range of its streams' lengths, and the rows per fault.
_INTERVALS = {
    1.0: (0.12, 800, 15_000, 10_000),
    MINUTE: (0.3, 1500, 20_000, 3000),
    5 * MINUTE: (0.3, 1000, 12_000, 1700),
    HOUR: (0.21, 200, 3000, 330),
    DAY: (0.07, 40, 700, 120),
}
_UNIFORM_HOST_FAMILIES = {
    signals.simulate_plain: 0.55,
    signals.simulate_walk: 0.3,
    signals.simulate_volatile: 0.15,
}
_SWELLING_FAMILIES = signals.simulate_metric, signals.simulate_periodic


class FaultSpan(NamedTuple):
    """The rows of a fault. One that `is_abrupt` should page at its first."""

    start: int
    stop: int
    is_abrupt: bool = False


class SimulatedStream(NamedTuple):
    """Unix times, a row of values for each, and each fault."""

    times: np.ndarray
    values: np.ndarray
    faults: list[FaultSpan]


def _choose_weighted(rng: Generator, weights: dict[Any, float]) -> Any:
    chances = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(weights), p=chances / chances.sum())]


def _draw_times(rng: Generator, max_count: int) -> np.ndarray:
    interval = _choose_weighted(rng, {key: value[0] for key, value in _INTERVALS.items()})
    count = min(int(draw_log_uniform(rng, *_INTERVALS[interval][1:3])), max_count)
    return _START_TIME + HOUR * rng.integers(168) + interval * np.arange(count)


def _draw_starts(rng: Generator, times: np.ndarray, max_rows: float = np.inf) -> list[int]:
    """Return where faults may begin: mostly a few in a stream, and sometimes many."""
    count, rows_per_fault = len(times), min(_INTERVALS[times[1] - times[0]][3], max_rows)
    fault_count = rng.poisson(count / rows_per_fault * rng.lognormal(0, 0.9))
    starts = rng.integers(min(count // 2, 60), count - 1, min(fault_count, 25))
    repeats = starts[rng.random(len(starts)) < 0.25]  # a fault often comes back soon
    starts = np.r_[starts, repeats + rng.integers(40, 300, len(repeats))]
    return np.sort(starts[starts < count - 1]).tolist()


def _add_disturbances(rng: Generator, signal: Signal) -> None:
    """Add spikes and shifts that are too small to page for, beside the series' range."""
    count, values = len(signal.values), signal.values
    low, high = np.quantile(values, [0.01, 0.99])
    for start in rng.integers(
        count - 1, size=rng.poisson(count / draw_log_uniform(rng, 300, 3000))
    ):
        size = min(rng.uniform(3, 9) * signal.scale[start], 0.35 * (high - low))
        length = int(draw_log_uniform(rng, 1, 5 if rng.random() < 0.7 else 200))
        values[start : start + length] += size * rng.choice([-1, 1]) / min(length, 10) ** 0.2


def _add_swells(rng: Generator, signal: Signal) -> None:
    """Add gradual rises and falls of the level. They are frequent, and a few of them are large."""
    count, length = len(signal.values), draw_log_uniform(rng, 4, 100)
    activity = np.exp(rng.uniform(0.5, 1.3) * signals.smooth_noise(rng, count, 3 * length))
    swells = activity * signals.smooth_noise(rng, count, length)
    decay = np.exp(-3 / length)
    swells = lfilter([1 - decay], [1, -decay], swells) * draw_log_uniform(rng, 0.2, 1.5)
    signal.values[:] += swells * signal.scale
    signal.scale[:] *= max(np.abs(swells).max() / 8, 1)


def _inject_fault(rng: Generator, signal: Signal, start: int, fault: faults.Fault) -> FaultSpan:
    """Apply a fault and return its span, which is empty if it changed too little and was undone."""
    before = signal.values.copy()
    length = fault(rng, signal, start)
    span = slice(start, start + length)
    if signal.is_integer:
        signal.values[span] = np.maximum(signal.values[span].round(), 0)
    change = np.abs(signal.values[span] - before[span]) / signal.scale[span]
    if signal.is_integer and np.abs(signal.values - before).sum() < 4:
        change[:] = 0
    if change.max() > 4 or (
        length > 8 and change.mean() > (2 if fault is faults.inject_scaling else 0.8)
    ):
        return FaultSpan(start, start + length, change[0] > 11 and not signal.period)
    signal.values[:] = before
    return FaultSpan(start, start)


def _draw_fault(rng: Generator, signal: Signal) -> faults.Fault:
    return _choose_weighted(rng, {f: w[bool(signal.period)] for f, w in faults.FAULTS.items()})


def _finish_values(signal: Signal) -> np.ndarray:
    return signal.values.round() if signal.is_integer else signal.values


def _reverse_swings(rng: Generator, signal: Signal, start: int) -> int:
    """Mirror a feature's values about their mean, which only correlated features show."""
    span = signal.values[start : start + int(draw_log_uniform(rng, 15, 100))]
    span[:] = 2 * span.mean() - span
    return len(span)


def simulate_series(seed: int) -> SimulatedStream:
    """Return a stream whose last feature has faults. Sometimes a correlated one comes first."""
    rng = np.random.default_rng([1, seed])
    times = _draw_times(rng, 25_000)
    family = _choose_weighted(rng, signals.FAMILIES)
    signal, companions = signals.widen_scale(family(rng, times)), []
    if family is signals.simulate_metric and rng.random() < 0.5:
        _add_disturbances(rng, signal)
    if family in _SWELLING_FAMILIES and rng.random() < 0.35:
        _add_swells(rng, signal)
    if not signal.is_integer and not signal.period and rng.random() < 0.15:
        noise = draw_log_uniform(rng, 0.1, 3) * signal.scale * signals.draw_noise(rng, len(times))
        gain = np.exp(rng.choice([0, 0.1]) * signals.smooth_noise(rng, len(times), 500))
        companions.append((signal.values - signal.values.mean()) * gain + noise)
    is_coupled = bool(companions) and np.std(noise / signal.scale) < 0.4
    spans, fault = [FaultSpan(0, 0)], _draw_fault(rng, signal)
    for start in _draw_starts(rng, times):
        fault = fault if rng.random() < 0.5 else _draw_fault(rng, signal)  # faults tend to recur
        if start <= spans[-1].stop + 30:
            continue
        if is_coupled and rng.random() < 0.7:
            spans.append(FaultSpan(start, start + _reverse_swings(rng, signal, start)))
        elif (span := _inject_fault(rng, signal, start, fault)).stop > start:
            spans.append(span)
    return SimulatedStream(times, np.column_stack([*companions, _finish_values(signal)]), spans[1:])


def _simulate_features(rng: Generator, times: np.ndarray) -> list[Signal]:
    """Return a host's metrics. Some follow one load, and share its noise and its bursts."""
    count, width = len(times), int(draw_log_uniform(rng, 2, 30))
    if rng.random() < 0.3:
        family = _choose_weighted(rng, _UNIFORM_HOST_FAMILIES)
        return [signals.widen_scale(family(rng, times)) for _ in range(min(width, 12))]
    # A deploy or a batch of work moves several metrics at once, by no more than others have.
    has_events = rng.random() < 0.6
    events = rng.random(count) < draw_log_uniform(rng, 1 / 1200, 1 / 150)
    events = lfilter([1], [1, -rng.choice([0, 0.6, 0.9])], events * rng.lognormal(0, 0.5, count))
    load, shared_noise = signals.draw_cycle(rng, times), signals.draw_noise(rng, count)
    if rng.random() < 0.25:
        shared_noise += signals.draw_bursts(rng, count)
    coupled_share, coupling, features = rng.random(), draw_log_uniform(rng, 0.3, 7), []
    blip_count = min(width / 10, 1) * count / draw_log_uniform(rng, 700, 7000)
    for _ in range(width):
        if rng.random() < coupled_share:
            signal = signals.simulate_metric(rng, times, load)
            signal.values[:] += coupling * signal.scale * shared_noise
            signal.scale[:] *= np.hypot(1, coupling / 2)
        else:
            signal = _choose_weighted(rng, signals.FAMILIES)(rng, times)
        if has_events and rng.random() < 0.5:
            size = draw_log_uniform(rng, 3, 25) * np.median(signal.scale)
            signal.values[:] += size * events * np.exp(0.5 * signals.smooth_noise(rng, count, 100))
        signals.widen_scale(signal)
        # Among many metrics, one has a blip of its own now and then, which is no fault.
        for start in rng.integers(count // 8, count - 1, rng.poisson(blip_count)):
            faults.inject_spike(rng, signal, start)
        features.append(signal)
    if rng.random() < 0.6:
        _add_joint_disturbances(rng, features)
    return features


def _add_joint_disturbances(rng: Generator, features: list[Signal]) -> None:
    """Add rare changes to several features, clear of their noise but small beside their ranges."""
    count, ranges = len(features[0].values), [np.ptp(signal.values) for signal in features]
    for start in rng.integers(count // 8, count - 1, rng.poisson(count / 1500)):
        span, share = slice(start, start + int(draw_log_uniform(rng, 1, 30))), rng.uniform(0.1, 0.6)
        for signal, value_range in zip(features, ranges, strict=True):
            size = min(rng.uniform(4, 12) * signal.scale[start], 0.25 * value_range)
            signal.values[span] += size * (rng.random() < share)


def _inject_joint_shift(rng: Generator, features: list[Signal], start: int) -> FaultSpan:
    """Make many features jump at once, each by no more than its usual range."""
    span = slice(start, min(start + int(draw_log_uniform(rng, 1, 30)), len(features[0].values)))
    for index in rng.choice(len(features), rng.integers(4, len(features) + 1), replace=False):
        values = features[index].values
        low, high = np.quantile(values, [0.001, 0.999])
        sign = 1 if values[start] < (low + high) / 2 else -1
        values[span] += sign * rng.uniform(0.4, 1) * (high - low)
    return FaultSpan(start, span.stop)


def simulate_host(seed: int) -> SimulatedStream:
    """Return a stream of several features, in which a fault hits one of them or many."""
    rng = np.random.default_rng([2, seed])
    times = _draw_times(rng, 10_000)
    features, spans = _simulate_features(rng, times), [FaultSpan(0, 0)]
    for start in _draw_starts(rng, times, min(2500, len(times))):
        if start <= spans[-1].stop + 30:
            continue
        if len(features) > 4 and rng.random() < 0.35:
            spans.append(_inject_joint_shift(rng, features, start))
            continue
        hit_count = 1 if rng.random() < 0.35 else 1 + rng.integers(len(features))
        fault, fault_seed = _draw_fault(rng, features[0]), rng.integers(2**32)
        parts = [
            _inject_fault(np.random.default_rng(fault_seed), features[index], start, fault)
            for index in rng.choice(len(features), hit_count, replace=False)
            if fault is not faults.inject_shape or features[index].period
        ]
        if parts and (span := max(parts)).stop > start:
            spans.append(span)
    return SimulatedStream(times, np.column_stack([*map(_finish_values, features)]), spans[1:])
