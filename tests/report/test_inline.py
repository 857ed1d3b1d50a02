import numpy as np

from odavg_stream.report import StreamReport
from tests.report.pages import ParsedReport, make_verdicts


def test_a_notebook_gets_the_page_in_a_frame_of_its_own():
    report = StreamReport('"><script>')
    report.add(make_verdicts(np.ones(50)))
    page = report.render()
    for shown in (report, page):
        frame = ParsedReport(shown._repr_html_().encode())
        assert frame.tags == {"iframe"}
        assert dict(frame.attributes)["srcdoc"].encode() == page
