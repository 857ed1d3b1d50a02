"""The most anomalous rows of any table, with reasons: the default of `odavg detect`."""

from odavg_stream.jobs.detect.ranking.run import Ranking, rank_files

__all__ = ["Ranking", "rank_files"]
