"""Normal behaviour: families of clean series, drawn at random."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from odavg_stream.series.constants import DAY, HOUR


class Signal(NamedTuple):
    """A clean series. Faults are sized by `scale`, the spread of what is not predictable in it."""

    values: np.ndarray
    scale: np.ndarray
    period: float = 0.0  # in values, if its shape repeats
    is_integer: bool = False


def widen_scale(signal: Signal) -> Signal:
    """Raise the scale to that of the series' own bursts, so that a fault stands out from them."""
    steps = np.abs(np.diff(signal.values)) / signal.scale[1:]
    peak, median = np.quantile(steps, [0.999, 0.5])
    # Beside a heavy tail it must stand out further. Normal noise has a ratio of 4.9.
    tail_ratio = peak / max(median, 0.5)
    signal.scale[:] *= (
        max(peak / (12 if signal.period else 6), 1) * np.clip(tail_ratio / 5, 1, 3) ** 0.5
    )
    return signal


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, count: int, memory: float) -> np.ndarray:
    """Return AR(1) noise of unit variance that is correlated over `memory` values."""
    decay, noise = np.exp(-1 / max(memory, 1e-3)), rng.normal(size=count)
    noise[0] /= np.sqrt(1 - decay**2)
    return lfilter([np.sqrt(1 - decay**2)], [1, -decay], noise)


def draw_noise(rng: Generator, count: int) -> np.ndarray:
    """Return noise of about unit spread, with or without heavy tails, memory and volatility."""
    match rng.choice(4, p=[0.45, 0.35, 0.15, 0.05]):
        case 0:
            noise = rng.normal(size=count)
        case 1:
            noise = rng.standard_t(draw_log_uniform(rng, 2.5, 10), count)
        case 2:
            noise = rng.lognormal(0, rng.uniform(0.3, 1), count)
            noise = (noise - noise.mean()) / noise.std()
        case _:
            noise = rng.uniform(-1.7, 1.7, count)
    if rng.random() < 0.4:
        decay = rng.uniform(0.2, 0.9)
        noise = lfilter([np.sqrt(1 - decay**2)], [1, -decay], noise)
    if rng.random() < 0.45:
        volatility = smooth_noise(rng, count, draw_log_uniform(rng, 10, 500))
        noise = noise * np.exp(rng.uniform(0.1, 0.9) * volatility)
    return noise


def draw_bursts(rng: Generator, count: int) -> np.ndarray:
    """Return frequent harmless bursts, of every size up to a large one."""
    is_burst = rng.random(count) < draw_log_uniform(rng, 0.006, 0.1)
    heights = draw_log_uniform(rng, 1.5, 8) * rng.lognormal(0, rng.uniform(0.4, 1.4), count)
    return lfilter([1], [1, -rng.choice([0, 0.4, 0.75, 0.9])], is_burst * heights)


def draw_cycle(rng: Generator, times: np.ndarray) -> np.ndarray:
    """Return a daily cycle from about 0 to 1, often with lower weekends and uneven days."""
    phase = times / DAY + rng.random()
    if rng.random() < 0.15:
        cycle = 1.0 * (phase % 1 < rng.uniform(0.3, 0.6))
    else:
        sizes = rng.random(5) / np.arange(1, 6) ** rng.uniform(1, 3) * [2, 1, 1, 1, 1] + [
            0.5,
            0,
            0,
            0,
            0,
        ]
        cycle = sizes @ np.cos(2 * np.pi * (np.outer(np.arange(1, 6), phase) + rng.random((5, 1))))
        cycle = (cycle + sizes.sum()) / (2 * sizes.sum())
    if rng.random() < 0.45:
        is_weekend = (np.floor(phase) + rng.integers(7)) % 7 >= 5
        weekly = np.where(is_weekend, rng.uniform(0.3, 0.95), 1.0)
        decay = np.exp(-(times[1] - times[0]) / (3 * HOUR))
        cycle = cycle * (1 + lfilter([1 - decay], [1, -decay], weekly - 1))
    if rng.random() < 0.7:
        memory = draw_log_uniform(rng, 2 * HOUR, 4 * DAY) / (times[1] - times[0])
        cycle = cycle * np.exp(rng.uniform(0, 0.15) * smooth_noise(rng, len(times), memory))
    return cycle


def draw_jobs(rng: Generator, times: np.ndarray) -> np.ndarray:
    """Return a scheduled job of height about 1, which starts a little early or late."""
    interval, jobs = times[1] - times[0], np.zeros(len(times))
    period = max(rng.choice([HOUR, 6 * HOUR, DAY, DAY, DAY]), 12 * interval)
    length = max(round(draw_log_uniform(rng, 0.002, 0.05) * period / interval), 1)
    jitter = rng.choice([0, 0.003]) * period / interval
    for start in np.arange(rng.random() * period / interval, len(times), period / interval):
        start = max(int(start + rng.uniform(-jitter, jitter)), 0)
        jobs[start : start + length] = rng.uniform(0.85, 1.15)
    return jobs


def simulate_metric(rng: Generator, times: np.ndarray, load: np.ndarray | None = None) -> Signal:
    """Return a service metric: noise on a level, with any of cycles, drift, bursts and jobs."""
    count = len(times)
    level = np.full(count, draw_log_uniform(rng, 3, 100))
    if load is not None or rng.random() < 0.6:
        cycle = draw_cycle(rng, times) if load is None else load
        level = level * draw_log_uniform(rng, 0.1, 1) + draw_log_uniform(rng, 3, 120) * cycle
    level = np.maximum(level, 0.3)
    scale = (level / level.mean()) ** rng.choice([0, 0.5, 0.5, 1])
    if rng.random() < 0.1:
        scale = scale * (1 + rng.uniform(1, 9) * (((times / DAY + rng.random()) % 1) < 0.5))
    values = level + scale * draw_noise(rng, count)
    if rng.random() < 0.5:
        drift = smooth_noise(rng, count, draw_log_uniform(rng, 10, 3000))
        values += scale * draw_log_uniform(rng, 0.3, 4) * drift
    if rng.random() < 0.25:  # minor changes of level, such as those of a deploy
        is_step = rng.random(count) < draw_log_uniform(rng, 5e-4, 1e-2)
        steps = is_step * rng.normal(size=count) * min(0.03 * np.ptp(level) + 0.5, 5)
        values += lfilter([1], [1, -0.995], steps)
    if rng.random() < 0.1:
        values += np.arange(count) * draw_log_uniform(rng, 1e-3, 5e-2)
    if rng.random() < 0.3:
        values += scale * draw_bursts(rng, count)
    if rng.random() < 0.15:
        values += draw_log_uniform(rng, 5, 50) * draw_jobs(rng, times)
    return Signal(np.maximum(values, 0) if rng.random() < 0.7 else values, 1.2 * scale)


def simulate_walk(rng: Generator, times: np.ndarray) -> Signal:
    """Return a sensor that wanders, sometimes smoothly, and is sometimes read in coarse steps."""
    count, memory = len(times), draw_log_uniform(rng, 20, 200_000)
    values = np.sqrt(memory / 2) * smooth_noise(rng, count, memory)
    if rng.random() < 0.3:
        decay = rng.uniform(0.7, 0.98)
        values = lfilter([1 - decay], [1, -decay], values - values[0])
    values = values + rng.choice([0.02, 0.3, 1]) * rng.normal(size=count)
    scale = np.full(count, np.std(values[8:] - values[:-8]))
    if rng.random() < 0.1:  # a disk that fills
        values = 0.01 * values + np.arange(count) * scale * draw_log_uniform(rng, 0.005, 0.2)
    if rng.random() < 0.25:
        step = draw_log_uniform(rng, 0.5, 5) * scale[0]
        return Signal(
            (values / step).round() + 1000, np.maximum(scale / step, 0.6), is_integer=True
        )
    return Signal(values + 1000, scale)


def simulate_heavy_tailed(rng: Generator, times: np.ndarray) -> Signal:
    """Return independent noise with a power-law tail, whose single values are often far out."""
    return Signal(rng.standard_t(rng.uniform(2.5, 4), len(times)), np.full(len(times), 3.0))


def simulate_volatile(rng: Generator, times: np.ndarray) -> Signal:
    """Return noise whose size rises and falls by itself, so that its largest values cluster."""
    count, strength = len(times), rng.uniform(0.4, 0.9)
    volatility = np.exp(strength * smooth_noise(rng, count, draw_log_uniform(rng, 15, 200)))
    values = rng.choice([0.0, 50]) + volatility * rng.normal(size=count)
    return Signal(values, np.full(count, np.exp(2 * strength)))


def simulate_counts(rng: Generator, times: np.ndarray) -> Signal:
    """Return counts, from those of rare errors to those of requests."""
    mean = np.full(len(times), draw_log_uniform(rng, 0.001, 100))
    if rng.random() < 0.4:
        mean = mean * (0.2 + 1.6 * np.maximum(draw_cycle(rng, times), 0))
    shape = draw_log_uniform(rng, 1, 1000)
    if rng.random() < 0.45:
        mean = mean + (mean + 1) * draw_bursts(rng, len(times))
    values = rng.poisson(mean * rng.gamma(shape, 1 / shape, len(times))).astype(float)
    mean = np.full(len(times), np.median(mean))
    return Signal(values, np.sqrt(mean + mean**2 / shape) + 0.25, is_integer=True)


def simulate_intermittent(rng: Generator, times: np.ndarray) -> Signal:
    """Return work that comes in clusters, such as disk writes, with nearly nothing in between."""
    count = len(times)
    activity = np.exp(rng.uniform(0, 2) * smooth_noise(rng, count, draw_log_uniform(rng, 10, 300)))
    is_active = rng.random(count) < draw_log_uniform(rng, 0.002, 0.1) * activity
    heights = is_active * np.minimum(
        rng.lognormal(0, rng.uniform(0.3, 2), count), rng.choice([1, 50])
    )
    values = lfilter([100], [1, -rng.choice([0, 0, 0.5])], heights)
    return Signal(values + rng.choice([0, 1, 3]) * rng.random(count), np.full(count, 10.0))


def simulate_constant(rng: Generator, times: np.ndarray) -> Signal:
    """Return a flag or a setting, which either never changes or switches all the time."""
    values = np.full(len(times), float(rng.choice([0, 1, 1, 3, 100])))
    if rng.random() < 0.35:
        is_switch = rng.random(len(times)) < draw_log_uniform(rng, 0.003, 0.1)
        values += rng.integers(rng.integers(2, 5), size=len(times))[is_switch.cumsum() - 1]
    return Signal(values, np.full(len(times), 0.2 + values.std() / 2), is_integer=True)


def simulate_periodic(rng: Generator, times: np.ndarray) -> Signal:
    """Return a repeating shape of any period: waves, sawtooths, pulses or heartbeats."""
    count = len(times)
    period = draw_log_uniform(rng, 12, max(min(400, count / 25), 13))
    wobble = rng.choice([0, 0, 0.01, 0.04, 0.1]) * smooth_noise(rng, count, 3 * period)
    phase = (np.cumsum(1 + wobble) / period + rng.random()) % 1
    match rng.integers(5):
        case 0:
            shape = np.sin(2 * np.pi * phase)
        case 1:
            shape = phase
        case 2:
            shape = 1.0 * (phase < rng.uniform(0.1, 0.6))
        case _:
            centres, widths = rng.random((4, 1)), np.exp(rng.uniform(-4, -1.5, (4, 1)))
            distances = (phase - centres + 0.5) % 1 - 0.5
            shape = rng.normal(size=4) @ np.exp(-((distances / widths) ** 2))
    shape = (shape - shape.min()) / np.ptp(shape)
    shape *= np.exp(rng.choice([0, 0.03, 0.1]) * smooth_noise(rng, count, 2 * period))
    shape += rng.choice([0, 0, 0.03, 0.1]) * smooth_noise(rng, count, 4 * period)
    if rng.random() < 0.2:  # a second kind of beat, which comes every few periods
        cycles = np.cumsum(np.diff(phase, prepend=0) < 0)
        is_other = (rng.random(cycles[-1] + 1) < rng.uniform(0.08, 0.3))[cycles]
        shape += is_other * rng.normal() * np.exp(-(((phase - 0.5) / rng.uniform(0.03, 0.2)) ** 2))
    spread = draw_log_uniform(rng, 0.002, 0.06)
    values = shape + spread * rng.normal(size=count) + rng.choice([0, 0.5, 5])
    return Signal(100 * values, np.full(count, 100 * (spread + 0.02)), period)


def simulate_plain(rng: Generator, times: np.ndarray) -> Signal:
    """Return plain noise, on a level that is constant, grows steadily or follows the day."""
    count = len(times)
    level: np.ndarray = np.full(count, rng.choice([0.0, 10, 20, 50]))
    match rng.integers(5):
        case 0:
            level += np.arange(count) * draw_log_uniform(rng, 1e-3, 0.1)
        case 1:
            level += draw_log_uniform(rng, 3, 30) * (1 - np.cos(2 * np.pi * times / DAY))
    noise = rng.normal(size=count) if rng.random() < 0.55 else draw_noise(rng, count)
    scale = level / level.mean() if level.min() > 5 and rng.random() < 0.5 else np.ones(count)
    if rng.random() < 0.15:  # a habit, such as a garbage collector's pauses
        is_spike = rng.random(count) < draw_log_uniform(rng, 0.003, 0.02)
        noise += is_spike * rng.uniform(0.7, 1.3, count) * draw_log_uniform(rng, 8, 60)
    return Signal(level + scale * noise, 0.75 * scale)


# Each family with its probability.
FAMILIES: dict[Callable[[Generator, np.ndarray], Signal], float] = {
    simulate_metric: 0.42,
    simulate_plain: 0.22,
    simulate_periodic: 0.18,
    simulate_walk: 0.13,
    simulate_counts: 0.12,
    simulate_intermittent: 0.07,
    simulate_constant: 0.05,
    simulate_volatile: 0.05,
}
