"""The report of a monitored stream."""

from collections.abc import Hashable
from datetime import timedelta, timezone
from typing import Any

import numpy as np

from odavg_stream.columns.times import read_time, read_times
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.reasons import DerivedReason
from odavg_stream.monitor.records import Incident, Verdicts
from odavg_stream.monitor.table import factorize_keys, get_item
from odavg_stream.report.aggregates import (
    MAX_REASONS,
    GroupCollector,
    IncidentSpan,
    IncidentTracker,
    KeyTracker,
)
from odavg_stream.report.base import MAX_COLUMNS, BaseReport, Facts, Html
from odavg_stream.report.charts import create_metric_chart, create_score_chart
from odavg_stream.report.extent import EventExtent
from odavg_stream.report.formatting import format_text
from odavg_stream.report.grid_data import GridPlotData
from odavg_stream.report.grids import create_grid_chart
from odavg_stream.report.plot import Chart, draw_spans
from odavg_stream.report.timeline import Peak, ScoreSeries, Timeline
from odavg_stream.report.traces import SCORE, EventBlock, TraceRecorder
from odavg_stream.stream.detector import ODAVG

_MAX_PEAKS = _MAX_OUTLIERS = 10
_MAX_LISTED_KEYS = 20


class StreamReport(BaseReport):
    """Gathers a monitor's verdicts, in bounded memory, into one offline HTML page.

    See `BaseReport` for the parameters.

    Examples
    --------
    >>> from odavg_stream import Monitor
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> X[2500:2520, 1] += 40
    >>> report = StreamReport("pump 4")
    >>> with Monitor() as monitor:
    ...     report.add(monitor.observe_many(X, features=["flow", "heat"], expected=True))
    ...     page = report.render(monitor.model(report.key))
    >>> b"1 incident" in page
    True
    """

    def __init__(self, title: object, facts: Facts = ()) -> None:
        super().__init__(title, facts)
        self._timeline, self._keys = Timeline(), KeyTracker()
        self._incidents = IncidentTracker()
        self._event_count = self._alert_count = self._error_count = self._warmup_count = 0
        self._first_time = self._last_time = None
        self._has_keys = False
        self._traces = TraceRecorder()
        self._row_offset = 0  # the monitor's row number minus this report's
        self._groups: GroupCollector | None = None

    def attach_monitor(self, monitor: Monitor) -> None:
        """Follow the incident groups of `monitor`, with which a page about several keys begins."""
        self._groups = GroupCollector(monitor)

    def add(
        self, verdicts: Verdicts, keys: Any = None, times: Any = None, rows: Any = None
    ) -> None:
        """Add the result of `Monitor.observe_many`, with the keys, times and rows it was given.

        With `expected=True` there, incidents are drawn in their metrics, and else in scores.
        Rows must ascend from call to call. By default they count the scored events from 0.
        """
        valid = np.flatnonzero(~np.isnan(verdicts.scores))
        self._error_count += len(verdicts.scores) - len(valid)
        if not len(valid):
            self._add_records(verdicts.incidents)
            self._traces.update_traces(self._incidents.get_candidates())
            return
        scores, thresholds = verdicts.scores[valid], verdicts.thresholds[valid]
        if rows is None:
            rows = self._event_count + np.arange(len(valid))
            self._align_rows(verdicts.incidents, rows, scores)
        else:
            rows = np.asarray(rows)[valid].astype(np.int64, copy=False)
        seconds = np.full(len(valid), np.nan) if times is None else read_times(times)[0][valid]
        names: list[Hashable] = [None]
        codes = np.zeros(len(verdicts.scores), np.intp)
        if keys is not None:
            names, codes = factorize_keys(keys)

        def get_time(index: int) -> Any:
            return None if times is None else get_item(times, index)

        def make_peak(i: int) -> Peak:
            index = int(valid[i])
            reasons = verdicts.reasons.get(index, [])[:MAX_REASONS]
            key = names[codes[index]]
            return Peak(int(rows[i]), scores[i], thresholds[i], key, get_time(index), reasons)

        events = ScoreSeries(scores, thresholds, rows, seconds)
        self._timeline.add_events(events, make_peak)
        self._keys.add_events(names, codes[valid], events)
        self._add_records(verdicts.incidents)
        if self._incidents.open_count:
            for i in np.flatnonzero(verdicts.alerts[valid]).tolist():
                key, reasons = names[codes[valid[i]]], verdicts.reasons.get(int(valid[i]), [])
                self._incidents.add_alert(key, rows[i], scores[i], reasons)
        features = {name: values[valid] for name, values in (verdicts.expected or {}).items()}
        features[SCORE] = np.column_stack([scores, np.zeros(len(valid)), thresholds])
        block = EventBlock(names, codes[valid], rows, seconds, features)
        self._traces.add_block(block, self._incidents.get_candidates())
        if not self._event_count:
            self._first_time = get_time(int(valid[0]))
        self._last_time = get_time(int(valid[-1]))
        self._has_keys |= keys is not None
        self._event_count += len(valid)
        self._alert_count += int(np.count_nonzero(verdicts.alerts))
        self._warmup_count += int(np.count_nonzero(np.isinf(thresholds)))

    def _align_rows(self, records: list[Incident], rows: np.ndarray, scores: np.ndarray) -> None:
        """Find a record's event by its score: a resumed monitor does not count rows from 0."""
        for record in [r for r in records if r.kind == "deviation" and r.event == "open"][:1]:
            matches = rows[scores == record.score]
            if len(matches) and record.row - self._row_offset not in matches:
                self._row_offset = record.row - int(matches[0])

    def _add_records(self, records: list[Incident]) -> None:
        for record in records:
            if self._incidents.add_record(record._replace(row=record.row - self._row_offset)):
                self._keys.count_incident(record.key)

    def skip(self, n: int) -> None:
        """Count `n` bad rows that never reached the monitor."""
        self._error_count += n

    @property
    def key(self) -> Hashable:
        """The top-ranked key, whose model is the one to pass to `render`."""
        return next((record.key for record in self._keys.get_top_keys(1)), None)

    def _repr_html_(self) -> str:
        return Html(self.render())._repr_html_()

    def render(self, model: ODAVG | None = None, facts: Facts = ()) -> bytes:
        """Return the page, with the grid and outliers of `model` and further `facts`."""
        maxima, incidents = self._timeline.maxima, self._incidents.get_displayed()
        keys = self._keys.get_top_keys(_MAX_LISTED_KEYS) if len(self._keys) > 1 else []
        series, offset = maxima.get_series(), read_time(self._last_time)[1]
        # The peaks may stop short of the first event and the last.
        ends = [read_time(time)[0] for time in (self._first_time, self._last_time)]
        rows = np.append(series.rows, [maxima.first, maxima.last])
        extent = EventExtent(rows, np.append(series.seconds, ends))
        return self._render_template(
            "stream.html",
            facts,
            event_count=self._event_count,
            alert_count=self._alert_count,
            error_count=self._error_count,
            warmup_count=self._warmup_count,
            rows=(maxima.first, maxima.last),
            times=(self._first_time, self._last_time),
            bucket=1 << maxima.shift,
            chart=self._event_count and _create_overview(series, extent, incidents, offset),
            timezone=offset and timezone(timedelta(seconds=offset)),
            has_hidden_events=np.isnan(extent.x).any(),
            incident_charts=[self._create_incident_charts(i, incidents, offset) for i in incidents],
            peaks=self._timeline.get_top_peaks(_MAX_PEAKS),
            incident_statistics=self._incidents,
            incidents=incidents,
            has_keys=self._has_keys,
            key=self.key,
            key_statistics=self._keys,
            keys=keys,
            groups=self._groups.list_worst() if keys and self._groups else [],
            group_count=len(self._groups or ()),
            heatmap=keys and self._keys.create_heatmap(incidents, extent.create_row_axis(offset)),
            **_describe_model(model),
        )

    def _create_incident_charts(
        self, incident: IncidentSpan, displayed: list[IncidentSpan], offset: float
    ) -> list[Chart]:
        """Draw each trace of `incident`, with the other `displayed` incidents of its key."""
        latest, charts = incident.latest, []
        others = [i for i in displayed if i is not incident and i.latest.key == latest.key]
        rates = [r for r in latest.reasons if isinstance(r, DerivedReason) and r.kind == "rate"]
        units = {reason.feature: f", rate per {reason.per}" for reason in rates}
        for feature, trace in self._traces.get_traces(incident).items():
            _, rows, seconds, values, expected, distance = trace.points.T
            extent = EventExtent(rows, seconds)
            if latest.kind == "silence":  # extends beyond the key's events
                extent.extend_to_incident(incident)
            axis, title = extent.create_axis(offset), format_text(feature) + units.get(feature, "")
            spans = [
                draw_spans("another incident", list(map(extent.get_span, others))),
                draw_spans("incident", [extent.get_span(incident)]),
            ]
            charts.append(
                create_score_chart(axis, spans, (extent.x, values, distance))
                if feature is SCORE
                else create_metric_chart(title, axis, spans, (extent.x, values, expected, distance))
            )
        return charts


def _create_overview(
    series: ScoreSeries, extent: EventExtent, incidents: list[IncidentSpan], offset: float
) -> Chart:
    """Draw all scores, with the incidents and their numbers."""
    spans, x = list(map(extent.get_span, incidents)), extent.x[: len(series.rows)]
    axis, marks = extent.create_axis(offset), [draw_spans("incident", spans)]
    chart = create_score_chart(axis, marks, (x, series.scores, series.thresholds))
    labels = [(span[0], chart.y_axis.high, str(n)) for n, span in enumerate(spans, 1) if span]
    return chart._replace(labels=labels)


def _describe_model(model: ODAVG | None) -> dict[str, Any]:
    """Return the plot of a model's grid, and its outliers in the features where they deviate."""
    if model is None or not model.warm:
        return {"grid": None, "outliers": []}
    view, outliers = model.grid_view(), model.outliers(_MAX_OUTLIERS)
    plot_data = GridPlotData.from_model(view, outliers) if view.features else None
    names = dict.fromkeys(name for outlier in outliers for name in outlier.x)
    ranked = [view.features[j] for j in plot_data.rank_features()] if plot_data else []
    selected = set([*dict.fromkeys([*ranked, *names])][:MAX_COLUMNS])
    columns = [name for name in names if name in selected]
    return {
        "grid": plot_data
        and [create_grid_chart(plot_data, f, "buffered event") for f in plot_data.select_panels()],
        "n_features": len(view.features),
        "columns": columns,
        "outliers": [(None, None, [o.x.get(name) for name in columns]) for o in outliers],
    }
