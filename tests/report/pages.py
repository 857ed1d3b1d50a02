"""Synthetic verdicts, and a parser for the reports."""

from html.parser import HTMLParser

import numpy as np

from odavg_stream.monitor import Incident, Verdicts


def make_verdicts(scores, thresholds=3.0, incidents=(), reasons=None):
    scores = np.asarray(scores, float)
    thresholds = np.broadcast_to(np.asarray(thresholds, float), scores.shape)
    return Verdicts(scores, thresholds, scores > thresholds, reasons or {}, list(incidents), {})


def make_incident(event, row, key=None, peak=9.0, reasons=(), time=None, start=None):
    outcome = "recovered" if event == "close" else None
    start = row if start is None else start
    return Incident(event, key, row, time, peak, 3.0, list(reasons), start, 3, peak, outcome)


class ParsedReport(HTMLParser):
    """A page's tags, attributes, text, tables by section, and the labels of its charts."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.tables, self._text = set(), [], {}, []
        self._section = self._cell = None
        self.feed(page.decode())
        self.text = " ".join("".join(self._text).split())
        self.images = [
            value
            for name, value in self.attributes
            if name == "aria-label" and value.startswith("Chart of ")
        ]
        self.marks = {value for name, value in self.attributes if name == "data-mark"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "section":
            self._section = self.tables.setdefault(dict(attributes)["id"], [])
        elif tag == "tr":
            self._section.append([])
        elif tag in ("td", "th"):
            self._cell = len(self._text)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._section[-1].append(" ".join("".join(self._text[self._cell :]).split()))

    def handle_data(self, data):
        self._text.append(data)

    def get_rows(self, section):
        names, *rows = self.tables[section]
        return [dict(zip(names, row, strict=True)) for row in rows]
