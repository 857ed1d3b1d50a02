"""Log following. `LogFollower` yields each row of a log once, across rotations and restarts."""

from odavg_stream.io.read.follow.file import LogFile
from odavg_stream.io.read.follow.follower import LogFollower

__all__ = ["LogFile", "LogFollower"]
