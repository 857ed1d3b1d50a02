"""One offline HTML page about a run. It needs the extra `report`."""

from odavg_stream.report.batch import BatchReport
from odavg_stream.report.ranking import RankingReport
from odavg_stream.report.stream import StreamReport

__all__ = ["BatchReport", "RankingReport", "StreamReport"]
