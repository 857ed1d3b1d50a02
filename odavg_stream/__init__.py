"""Outlier detection with a variable grid and LOF (ODAVG), on streams and in batch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from odavg_stream import batch
    from odavg_stream.jobs.detect.ranking.frames import find_outliers
    from odavg_stream.monitor import Monitor
    from odavg_stream.series.transformers import Baseline, WindowStatistics
    from odavg_stream.stream.detector import ODAVG
    from odavg_stream.stream.exact import ExactODAVG

__all__ = [
    "ODAVG",
    "Baseline",
    "ExactODAVG",
    "Monitor",
    "WindowStatistics",
    "batch",
    "find_outliers",
]

_HOMES = {
    "ODAVG": "stream.detector",
    "ExactODAVG": "stream.exact",
    "Monitor": "monitor",
    "Baseline": "series.transformers",
    "WindowStatistics": "series.transformers",
    "find_outliers": "jobs.detect.ranking.frames",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that a command loads only what it runs."""
    if name == "batch":
        return import_module("odavg_stream.batch")
    if name in _HOMES:
        return getattr(import_module(f"odavg_stream.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
