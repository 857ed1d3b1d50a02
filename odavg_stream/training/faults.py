"""Faults. Each changes a span of a series in place, and returns the length of that span."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from odavg_stream.training.signals import Signal, draw_log_uniform

Fault = Callable[[Generator, Signal, int], int]


def _draw_length(rng: Generator, signal: Signal, start: int, low: float, high: float) -> int:
    high = max(min(high, len(signal.values) / 15), low + 1)
    return min(int(draw_log_uniform(rng, low, high)), len(signal.values) - start)


def _draw_size(rng: Generator, signal: Signal, start: int, low: float, high: float) -> float:
    """Return a signed size of `low` to `high` times the scale."""
    size = draw_log_uniform(rng, low, high) * signal.scale[start]
    can_fall = signal.values.min() < 0 or signal.values[start] > size
    return -size if can_fall and rng.random() < 0.5 else size


def inject_spike(rng: Generator, signal: Signal, start: int) -> int:
    """Add a peak or a dip of a few values."""
    length = _draw_length(rng, signal, start, 1, 8)
    size = _draw_size(rng, signal, start, 8 if length < 3 else 5, 40)
    signal.values[start : start + length] += size * np.r_[1, rng.uniform(0.4, 1, length - 1)]
    return length


def inject_shift(rng: Generator, signal: Signal, start: int) -> int:
    """Move the level, at once or over a few values."""
    length = _draw_length(rng, signal, start, 8, 400)
    onset = np.minimum(np.arange(1, length + 1) / rng.choice([1, 1, 3, length / 4]), 1)
    signal.values[start : start + length] += onset * _draw_size(rng, signal, start, 4, 30)
    return length


def inject_record(rng: Generator, signal: Signal, start: int) -> int:
    """Take the values beyond all earlier ones, however calmly and however wide their range."""
    length = _draw_length(rng, signal, start, 3, 60)
    earlier, span = signal.values[:start], signal.values[start : start + length]
    margin = draw_log_uniform(rng, 0.1, 0.7) * np.ptp(earlier)
    can_fall = earlier.min() < 0 or earlier.min() > margin
    is_fall = can_fall and rng.random() < 0.5
    size = earlier.min() - margin - span.min() if is_fall else earlier.max() + margin - span.max()
    span += size * np.minimum(np.arange(1, length + 1) / rng.choice([1, length / 2]), 1)
    return length


def inject_ramp(rng: Generator, signal: Signal, start: int) -> int:
    """Let the level drift away, as a leak does."""
    length = _draw_length(rng, signal, start, 30, 600)
    size = _draw_size(rng, signal, start, 6, 30)
    signal.values[start : start + length] += np.linspace(0, size, length)
    return length


def inject_scaling(rng: Generator, signal: Signal, start: int) -> int:
    """Multiply the values: an outage, a partial one, or a surge."""
    length = _draw_length(rng, signal, start, 2, 200)
    factor = rng.choice([0, rng.uniform(0.05, 0.7), draw_log_uniform(rng, 1.4, 5)])
    signal.values[start : start + length] *= factor
    return length


def inject_noise(rng: Generator, signal: Signal, start: int) -> int:
    """Add noise."""
    length = _draw_length(rng, signal, start, 20, 400)
    size = _draw_size(rng, signal, start, 2.5, 8) / (3 if signal.period else 1)
    signal.values[start : start + length] += size * rng.normal(size=length)
    return length


def inject_flatline(rng: Generator, signal: Signal, start: int) -> int:
    """Hold the last value or the mean, exactly or with a little noise."""
    length = _draw_length(rng, signal, start, max(signal.period / 2, 20), 400)
    recent = signal.values[max(start - 500, 0) : start]
    noise = rng.choice([0, 0.3]) * signal.scale[start] * rng.normal(size=length)
    level = recent.mean() if signal.period and rng.random() < 0.5 else recent[-1]
    signal.values[start : start + length] = level + noise * bool(signal.period)
    return length


def inject_shape(rng: Generator, signal: Signal, start: int) -> int:
    """Change a period or two, with no new level: reverse, flip, warp, clip, shrink or smooth it."""
    length = _draw_length(rng, signal, start, max(signal.period / 2, 8), 3 * signal.period)
    span = signal.values[start : start + length]
    steps, mean = np.arange(length), span.mean()
    match rng.integers(6):
        case 0:
            span[:] = span[::-1]
        case 1:
            span[:] = 2 * mean - span
        case 2:
            span[:] = np.interp(steps * rng.choice([0.5, 2, 3]) % max(length, 1), steps, span)
        case 3:
            span[:] = (np.maximum if rng.random() < 0.5 else np.minimum)(span, mean)
        case 4:
            span[:] = mean + rng.choice([0.3, 0.5, 1.6, 2]) * (span - mean)
        case _:
            span[:] = np.interp(steps, steps[:: length // 4 + 1], span[:: length // 4 + 1])
    return length


# Each fault with its weight, in an ordinary series and in a periodic one.
FAULTS: dict[Fault, tuple[float, float]] = {
    inject_spike: (0.3, 0.13),
    inject_record: (0.18, 0.05),
    inject_shift: (0.22, 0.08),
    inject_ramp: (0.06, 0.02),
    inject_scaling: (0.14, 0.03),
    inject_noise: (0.07, 0.1),
    inject_flatline: (0.05, 0.15),
    inject_shape: (0.0, 0.45),
}
