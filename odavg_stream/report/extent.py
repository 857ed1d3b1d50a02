"""The horizontal extent of a report's chart: in time if the events have it, else in rows."""

import numpy as np

from odavg_stream.columns.times import read_time
from odavg_stream.report.aggregates import IncidentSpan
from odavg_stream.report.axes import Axis, create_number_axis, create_time_axis
from odavg_stream.report.formatting import MIN_UNIX_TIME

_OUTLIER_SHARE = 0.02  # of the times at each end, which may be clock errors
_OUTLIER_SPANS = 10  # they are hidden if this many spans away from the rest
_MAX_DISORDER = 0.05  # of the rows, by which an event may be late for times to label rows
_OPEN_INCIDENT_MARGIN = 0.05  # of the extent, so that a silence that just opened is visible


class EventExtent:
    """Spans the given events. `x` has the coordinate of each: NaN if its time is absent or far."""

    def __init__(self, rows: np.ndarray, seconds: np.ndarray) -> None:
        times = seconds[~np.isnan(seconds)]
        self._has_times = 2 * len(times) > len(rows) and times.min() < times.max()
        self._rows, self.x = rows, rows.astype(float)
        if self._has_times:
            low, high = np.quantile(times, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], method="nearest")
            max_distance = _OUTLIER_SPANS * (high - low) or np.inf
            is_near = (low - max_distance <= seconds) & (seconds <= high + max_distance)
            self.x = np.where(is_near, seconds, np.nan)
        self._first, self._last = np.nanmin(self.x), np.nanmax(self.x)

    def extend_to_incident(self, incident: IncidentSpan) -> None:
        """Include an incident's last record, with a margin if it is still open."""
        last = np.fmax.reduce([self._last, *self._get_endpoints(incident)])
        self._last = last + (0 if incident.closed else _OPEN_INCIDENT_MARGIN * (last - self._first))

    def _get_endpoints(self, incident: IncidentSpan) -> list[float]:
        """Return the times or rows of an incident's two records; NaN if unknown."""
        return [
            np.nan if r is None else read_time(r.time)[0] if self._has_times else r.row
            for r in (incident.opened, incident.closed)
        ]

    def get_span(self, incident: IncidentSpan) -> tuple[float, float] | None:
        """Return the x range of an incident, or None if it is unknown or outside the extent."""
        opened, closed = self._get_endpoints(incident)
        start = opened if incident.opened else self._first
        end = closed if incident.closed else np.fmax(self._last, start)
        is_inside = start <= self._last and end >= self._first
        return (max(start, self._first), min(end, self._last)) if is_inside else None

    def create_axis(self, offset: float) -> Axis:
        """Return the axis, with times in the zone that is `offset` seconds ahead of UTC."""
        if not self._has_times:
            return create_number_axis(self._first, self._last, 1, "row ")
        if self._first > MIN_UNIX_TIME:
            return create_time_axis(self._first, self._last, offset)
        return create_number_axis(self._first, self._last)

    def create_row_axis(self, offset: float) -> Axis:
        """Return an axis in rows, which is labelled with times if those ascend with the rows."""
        first, last, ticks = self._rows.min(), self._rows.max(), self.create_axis(offset).ticks
        order = np.lexsort((self._rows, self.x))[: np.count_nonzero(~np.isnan(self.x))]
        x, rows = self.x[order], self._rows[order]
        if (np.maximum.accumulate(rows) - rows).max() > _MAX_DISORDER * (last - first):
            x = rows = np.array([first, last])
            ticks = create_number_axis(first, last, 1, "row ").ticks
        inside = [(value, label) for value, label in ticks if x[0] <= value <= x[-1]]
        return Axis(first, last, [(np.interp(value, x, rows), label) for value, label in inside])
