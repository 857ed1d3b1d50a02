"""The run behind `odavg detect`."""

from odavg_stream.jobs.detect.run import Detection, detect

__all__ = ["Detection", "detect"]
