"""The paper's three algorithms on whole tables: ODAVG, and its baselines OMAGT and LOF."""

from odavg_stream.batch.algorithms import lof, odavg, omagt
from odavg_stream.batch.result import Result
from odavg_stream.core.steps import Grid

__all__ = ["Grid", "Result", "lof", "odavg", "omagt"]
