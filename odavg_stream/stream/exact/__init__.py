"""The streaming detector whose result equals the batch algorithm's."""

from odavg_stream.stream.exact.detector import ExactODAVG

__all__ = ["ExactODAVG"]
