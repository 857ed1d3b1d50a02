"""Generators of test streams."""

import numpy as np


def generate_noise(n, d=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def as_events(X, names=None):
    names = range(X.shape[1]) if names is None else names
    return [dict(zip(names, row, strict=True)) for row in X.tolist()]


def score_learn_each(model, events):
    scores = []
    for x in events:
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)


def generate_mixed_events(n, seed=0):
    """Numbers with gaps, a category, an id, and a feature that appears late."""
    rng = np.random.default_rng(seed)
    events = as_events(rng.normal(size=(n, 3)), "abc")
    for i, x in enumerate(events):
        x |= {"method": str(rng.choice(["get", "put", "post"])), "request": f"r{i}"}
        if rng.random() < 0.1:
            del x[str(rng.choice(list(x)))]
        if i > n // 2:
            x["late"] = rng.normal(100, 5)
    return events


def generate_stream(seed, n=None):
    """Return a clean stream and its period, from a random phase of a cycle of up to four modes."""
    rng = np.random.default_rng(seed)
    period = int(rng.choice([100, 288, 720, 1440, 3000]))
    n = n or max(9 * period, 6000)
    time = (np.arange(n) + rng.integers(period)) % period / period
    mode = np.sort(rng.random(rng.integers(1, 4))).searchsorted(time)
    kinds = [
        lambda: rng.normal(size=n) + rng.choice([5, 20, 1000]) * rng.normal(size=4)[mode],
        lambda: rng.normal(size=n) + 10 * mode,
        lambda: rng.lognormal(0, 2, 4)[mode] * rng.normal(10, 1, n),
        lambda: rng.normal(size=n) + 20 * np.sin(2 * np.pi * time),
        lambda: rng.normal(size=n),
        lambda: rng.random(n) < 10 ** rng.uniform(-3, -0.5),
        lambda: rng.poisson(10 ** rng.uniform(-1.5, 1.5), n),
        lambda: rng.lognormal(0, rng.uniform(0.5, 2), n),
        lambda: rng.standard_t(rng.uniform(1, 4), n),
        lambda: rng.pareto(rng.uniform(1, 3), n),
        lambda: (rng.random(n) < 0.05) * rng.exponential(100, n),
        lambda: np.full(n, 7.0),
    ]
    picks = rng.integers(len(kinds), size=rng.choice([1, 2, 3, 5, 10]))
    return np.column_stack([kinds[pick]() for pick in picks]).astype(float), period
