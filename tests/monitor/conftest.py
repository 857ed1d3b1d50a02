"""Runs each scenario, which is a test that takes `rng` or `seed`, on several seeds.

Scenarios are statistical, so one seed in ten may fail, rounded up. `SEEDS=100:120` runs twenty.
"""

import inspect
import math
import os

import numpy as np
import pytest

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:4").split(":")))
MAX_FAILURES = math.ceil((len(SEEDS) - 1) / 10)


@pytest.fixture
def seed():
    """A placeholder, which `pytest_pyfunc_call` replaces by each seed in turn."""


@pytest.fixture
def rng():
    """A placeholder for the generator of that seed."""


def pytest_pyfunc_call(pyfuncitem):
    names = inspect.signature(pyfuncitem.obj).parameters
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else ()
    if "seed" in parameters or not {"rng", "seed"} & names.keys():
        return None
    failures = []
    for count, seed in enumerate(SEEDS, 1):
        values = pyfuncitem.funcargs | {"seed": seed, "rng": np.random.default_rng(seed)}
        try:
            pyfuncitem.obj(**{name: values[name] for name in names})
        except (AssertionError, ValueError) as error:  # the second from unpacking the pages
            error.add_note(f"seed {seed}")
            failures.append(error)
        if count - len(failures) == len(SEEDS) - MAX_FAILURES:
            return True
    raise ExceptionGroup(f"{len(failures)} of {len(SEEDS)} seeds failed", failures)
