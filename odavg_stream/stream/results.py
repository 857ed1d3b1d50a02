"""The result types of the detectors."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np


class Outlier(NamedTuple):
    """A learned event: its number, counted from 0, its score and its values."""

    index: int  # type: ignore[assignment]
    score: float
    x: dict[Hashable, float | str]


class Reason(NamedTuple):
    """One feature's share of a score, its value, and the value of its normal neighbours."""

    feature: Hashable
    share: float
    value: float | str
    expected: float | str | None


class GridView(NamedTuple):
    """The edges of each feature's intervals, and the reference set in those features.

    Row i of `points` has the mass `mass[i]`. It is a centroid of a dense cell if `dense[i]`,
    and otherwise a buffered event.
    """

    features: list[Hashable]
    edges: list[np.ndarray]
    points: np.ndarray
    mass: np.ndarray
    dense: np.ndarray
