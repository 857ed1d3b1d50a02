"""Validation of public parameters. Each error names the parameter and its value."""

import math
from numbers import Integral, Real


def validate_integer(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int if it is an integer from `low` to `high` inclusive.

    >>> validate_integer("n_bins", 2.5)
    Traceback (most recent call last):
    ValueError: n_bins must be an integer of at least 1, not 2.5
    """
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    limits = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise ValueError(f"{name} must be an integer {limits}, not {value!r}")


def validate_fraction(name: str, value: object, *, inclusive: bool = True) -> float:
    """Return `value` as a float if it is between 0 and 1; `inclusive` allows both limits."""
    number = _to_float(value)
    if 0 < number < 1 or (inclusive and number in (0, 1)):
        return number
    limits = "from 0 to 1" if inclusive else "above 0 and below 1"
    raise ValueError(f"{name} must be a number {limits}, not {value!r}")


def validate_positive(name: str, value: object, *, finite: bool = True) -> float:
    """Return `value` as a float if it is above 0; `finite=False` allows infinity."""
    number = _to_float(value)
    if number > 0 and (number < math.inf or not finite):
        return number
    raise ValueError(f"{name} must be a {'finite ' if finite else ''}number above 0, not {value!r}")


def _to_float(value: object) -> float:
    """Convert a real number to float, and anything else to NaN, which fails every comparison."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
