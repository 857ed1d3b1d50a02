"""Which message one service gets next. This module has no threads and no timers."""

import time
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from odavg_stream.engines.notify.messages import IncidentSummary

BURST = 6  # messages in a row; more records than that make one digest
MAX_WAITING = 5000  # far more than a digest can name; older records are only counted
_MAX_ABANDONED = 100  # records kept for a URL that replaces this one
# A close replaces its opening after this many failures: at once if one of them was isolated, and
# otherwise after this many seconds.
_SUPERSEDE_FAILURES, _SUPERSEDE_PERIOD = 6, 600.0
# A message is abandoned after this many isolated failures, but not before this many seconds.
_MAX_ISOLATED_FAILURES, _MIN_RETRY_PERIOD = 10, 3600.0


@dataclass(eq=False)
class Delivery:
    """One message, from its first attempt until it is accepted or abandoned.

    A failure is isolated if the service is evidently up: another target has accepted this message,
    or another message has been accepted since the previous attempt.
    """

    alert: str  # the title of the alert that it triggers or resolves on a pager
    summaries: list[IncidentSummary]
    omitted_count: int = 0
    failure_count: int = 0
    isolated_failure_count: int = 0
    delivered_targets: list[str] = field(default_factory=list)
    created_at: float = field(default_factory=time.time)
    is_due: bool = True
    is_service_up: bool = False

    @property
    def is_stalled(self) -> bool:
        """Whether the closes of its incidents should no longer wait for it."""
        is_old = time.time() - self.created_at >= _SUPERSEDE_PERIOD
        has_evidence = is_old or self.isolated_failure_count > 0
        return has_evidence and self.failure_count >= _SUPERSEDE_FAILURES

    @property
    def has_expired(self) -> bool:
        """Whether retrying is pointless. An outage of the whole service expires nothing."""
        is_old = time.time() - self.created_at >= _MIN_RETRY_PERIOD
        return is_old and self.isolated_failure_count >= _MAX_ISOLATED_FAILURES


class MessageQueue:
    """The undelivered records of one service. A message waits only for its incident's opening.

    A record is staged until it is committed, then waits for the rate limit, and then becomes part
    of a `Delivery`. On a pager only openings form digests, and closes become resolves.
    """

    def __init__(self, is_pager: bool) -> None:
        self._is_pager = is_pager
        self._staged: list[IncidentSummary] = []
        self._waiting: list[IncidentSummary] = []
        self._omitted_count = 0
        # On a pager: the alerts that may be open, each with the incidents that keep it open. Both
        # are titles. A digest's alert has that of its first incident.
        self._alerts: dict[str, set[str]] = {}
        self._abandoned: deque[IncidentSummary] = deque(maxlen=_MAX_ABANDONED)
        self.deliveries: list[Delivery] = []

    def __len__(self) -> int:
        in_delivery = sum(len(d.summaries) + d.omitted_count for d in self.deliveries)
        return len(self._staged) + len(self._waiting) + self._omitted_count + in_delivery

    @property
    def has_work(self) -> bool:
        """Whether any committed record is undelivered."""
        return bool(self._waiting or self.deliveries)

    def list_undelivered(self) -> list[tuple[IncidentSummary, int]]:
        """Return each committed record that is undelivered, with its count of failed attempts."""
        attempted = [(s, d.failure_count) for d in self.deliveries for s in d.summaries]
        return attempted + [(summary, 0) for summary in self._waiting]

    def stage_summaries(self, summaries: Iterable[IncidentSummary]) -> None:
        """Append records. Past `MAX_WAITING`, drop the oldest, but never a pager's close."""
        self._staged += summaries
        excess = len(self._staged) + len(self._waiting) - MAX_WAITING
        for queue in (self._waiting, self._staged) if excess > 0 else ():
            kept = []
            for summary in queue:
                if excess > 0 and not self._is_resolve(summary):
                    excess, self._omitted_count = excess - 1, self._omitted_count + 1
                else:
                    kept.append(summary)
            queue[:] = kept

    def release_staged(self) -> None:
        """Make the staged records available for delivery."""
        self._waiting += self._staged
        self._staged = []

    def list_ready(self) -> list[IncidentSummary]:
        """Return the records that only the rate limit delays, after applying a pager's closes."""
        self._drop_superseded_openings()
        blocked = {s.title for d in self.deliveries for s in d.summaries if not s.end}
        if self._is_pager:
            blocked.update(summary.title for summary in self._waiting if not summary.end)
            closes = [s for s in self._waiting if s.end and s.title not in blocked]
            self._remove_waiting(closes)
            for close in closes:
                alerts = self._close_incident(close.title)
                self.deliveries += [Delivery(a, [close._replace(title=a)]) for a in alerts]
        return [s for s in self._waiting if not (s.end and s.title in blocked)]

    def create_delivery(self, ready: list[IncidentSummary], token_count: float) -> Delivery:
        """Take the first of `ready`, or all as a digest if they exceed `token_count`."""
        summaries = ready if self._omitted_count or len(ready) > token_count else ready[:1]
        self._remove_waiting(summaries)
        self.deliveries.append(Delivery(summaries[0].title, summaries, self._omitted_count))
        self._omitted_count = 0
        return self.deliveries[-1]

    def find_due(self) -> Delivery | None:
        """Return the oldest delivery that is due. First attempts precede retries."""
        due = (delivery for delivery in self.deliveries if delivery.is_due)
        return min(due, key=lambda delivery: delivery.failure_count > 0, default=None)

    def start_retry_round(self) -> None:
        """Make every delivery due. The backlog of an outage is merged into one digest."""
        backlog = [
            delivery
            for delivery in self.deliveries
            if not (delivery.isolated_failure_count or self._is_resolve(delivery.summaries[0]))
        ]
        if len(backlog) > BURST:
            digest, *others = backlog
            for delivery in others:
                digest.summaries += delivery.summaries
                digest.omitted_count += delivery.omitted_count
                self.deliveries.remove(delivery)
            digest.omitted_count += max(len(digest.summaries) - MAX_WAITING, 0)
            digest.summaries = digest.summaries[-MAX_WAITING:]
            self._register_alert(digest)  # now, so that no close resolves it before it is sent
        for delivery in self.deliveries:
            delivery.is_due = True

    def start_attempt(self, delivery: Delivery) -> None:
        """Mark `delivery` as attempted in this round, and its alert as possibly open."""
        delivery.is_due = False
        self._register_alert(delivery)

    def record_success(self, delivery: Delivery) -> None:
        """Remove a delivery that every target has accepted."""
        self.deliveries.remove(delivery)
        for other in self.deliveries:
            other.is_service_up = other.failure_count > 0

    def record_failure(self, delivery: Delivery, delivered_targets: Iterable[str]) -> None:
        """Count a failed attempt. `delivered_targets` have accepted the message all the same."""
        delivery.delivered_targets = sorted(delivered_targets)
        delivery.failure_count += 1
        if delivery.is_service_up or delivery.delivered_targets:
            delivery.isolated_failure_count += 1
        delivery.is_service_up = False

    def abandon_delivery(self, delivery: Delivery) -> None:
        """Remove a delivery that will not be retried with this URL."""
        self.deliveries.remove(delivery)
        self._abandoned += delivery.summaries

    def dump_state(self) -> dict[str, Any]:
        """Return all that is undelivered, in JSON types."""
        return {
            "waiting": [*map(list, self._waiting), *map(list, self._staged)],
            "unnamed": self._omitted_count,
            "deliveries": [
                vars(delivery) | {"summaries": list(map(list, delivery.summaries))}
                for delivery in self.deliveries
            ],
            "alerts": {alert: sorted(titles) for alert, titles in self._alerts.items()},
            "abandoned": list(map(list, self._abandoned)),
        }

    def restore_state(self, saved: dict[str, Any]) -> None:
        """Load what `dump_state` returned. Older states have only "waiting" and "unnamed"."""
        self._waiting, self._omitted_count = _parse_summaries(saved["waiting"]), saved["unnamed"]
        self.deliveries = [
            Delivery(
                **fields | {"summaries": _parse_summaries(fields["summaries"]), "is_due": True}
            )
            for fields in saved.get("deliveries", ())
        ]
        self._abandoned += _parse_summaries(saved.get("abandoned", ()))
        if self._is_pager:
            self._alerts = {alert: set(titles) for alert, titles in saved.get("alerts", {}).items()}
            # After the last commit, a burst of these may have been sent, and then a digest.
            for summary in [s for s in self._waiting if not s.end][: BURST + 1]:
                self._register_alert(Delivery(summary.title, [summary]))

    def _is_resolve(self, summary: IncidentSummary) -> bool:
        return self._is_pager and bool(summary.end)

    def _register_alert(self, delivery: Delivery) -> None:
        """Record that a trigger is sent. Even one that fails may have arrived."""
        if self._is_pager and not delivery.summaries[0].end:
            titles = self._alerts.setdefault(delivery.alert, set())
            titles.update(summary.title for summary in delivery.summaries)

    def _close_incident(self, title: str) -> list[str]:
        """Return the alerts to resolve. For an unknown incident, that is its own alert."""
        alerts = sorted(alert for alert, titles in self._alerts.items() if title in titles)
        for alert in alerts:
            self._alerts[alert].remove(title)
            if not self._alerts[alert]:
                del self._alerts[alert]
        return [alert for alert in alerts or [title] if alert not in self._alerts]

    def _remove_waiting(self, summaries: list[IncidentSummary]) -> None:
        removed = set(summaries)
        self._waiting = [summary for summary in self._waiting if summary not in removed]

    def _drop_superseded_openings(self) -> None:
        """Drop each opening that keeps failing while its close waits. The close repeats it."""
        closed = {summary.title for summary in self._waiting if summary.end}
        for delivery in self.deliveries:
            if delivery.is_stalled:
                delivery.summaries = [
                    s for s in delivery.summaries if s.end or s.title not in closed
                ]
        self.deliveries = [delivery for delivery in self.deliveries if delivery.summaries]


def transfer_state(saved: dict[str, Any], open_titles: Collection[str]) -> dict[str, Any]:
    """Return the saved queue of a removed URL as that of its replacement.

    Everything is sent anew, including abandoned closes and the abandoned openings of incidents in
    `open_titles`.
    """
    deliveries = saved.get("deliveries", ())
    abandoned = _parse_summaries(saved.get("abandoned", ()))
    waiting = [summary for summary in abandoned if summary.end or summary.title in open_titles]
    waiting += [fields for delivery in deliveries for fields in delivery["summaries"]]
    return {
        "waiting": waiting + saved["waiting"],
        "unnamed": saved["unnamed"] + sum(delivery["omitted_count"] for delivery in deliveries),
        "alerts": saved.get("alerts", {}),
    }


def _parse_summaries(rows: Iterable[Iterable[Any]]) -> list[IncidentSummary]:
    return [IncidentSummary(*row) for row in rows]
