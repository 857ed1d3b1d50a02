"""Distribute incident records to the outboxes of several services."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from odavg_stream.engines.notify.announcer import GroupAnnouncer
from odavg_stream.engines.notify.dead_letters import DeadLetterLog
from odavg_stream.engines.notify.message_queue import transfer_state
from odavg_stream.engines.notify.outbox import Outbox
from odavg_stream.engines.notify.service import create_services
from odavg_stream.formatting import format_count
from odavg_stream.monitor.records import Incident

if TYPE_CHECKING:
    from odavg_stream.monitor import Monitor
    from odavg_stream.monitor.metrics import Metrics

# Seconds that an ending run waits for a service that accepts nothing: with a state, and without.
_DRAIN_TIMEOUT, _STATELESS_DRAIN_TIMEOUT = 5.0, 30.0
_MAX_COMMIT_DELAY = 1.0  # seconds, so that a replay with many incidents commits few times

logger = logging.getLogger(__name__)


class UndeliveredMessage(NamedTuple):
    """A message that waits for the service `url`, which is a name and holds no secret."""

    url: str
    title: str
    message: str
    failure_count: int


class Notifier:
    """Sends incident groups to Apprise URLs. A failing target delays no other, and no caller.

    The caller commits `dump_state` with the incidents, and then calls `release_messages` (a
    transactional outbox). `get_link` maps a group's id to a URL, which ends each of its messages.
    """

    def __init__(self, urls: Sequence[str], get_link: Callable[[str], str] | None = None) -> None:
        distinct_urls = enumerate(dict.fromkeys(urls), 1)
        self._services = [s for number, url in distinct_urls for s in create_services(url, number)]
        self._outboxes: list[Outbox] = []
        self._get_link = get_link or (lambda group_id: "")
        self._dead_letters, self._metrics_lock = DeadLetterLog(None), threading.Lock()
        self._is_durable, self._is_drained = False, False
        self._staged_at = math.inf  # when the oldest unreleased message was queued

    @contextmanager
    def run_delivery(
        self,
        source: str,
        saved: dict[str, Any] | None,
        durable: bool,
        *,
        metrics: Metrics | None = None,
        state_path: Path | None = None,
    ) -> Iterator[None]:
        """Deliver during the block, starting with what an earlier run `saved`.

        Unless the state is `durable`, records are released at once, and any that are undelivered
        at the end raise `OSError`. Abandoned messages are written beside `state_path`.
        """
        source = source.rpartition("://")[2]  # a scheme would be escaped as markup
        self._is_durable, self._is_drained, self._metrics = durable, False, metrics
        self._announcer = GroupAnnouncer(source, saved or {}, self._get_link)
        states = self._assign_states(saved["outboxes"] if saved else {})
        self._dead_letters = DeadLetterLog(state_path)
        self._outboxes = [
            Outbox(s, states.get(s.id), self._dead_letters, self._record_counts)
            for s in self._services
        ]
        for service in self._services:
            self._record_counts(service.number, 0, 0)
        try:
            yield
        except Exception:
            if not durable:
                self.drain_outboxes()
            raise
        else:
            self.drain_outboxes()
        finally:
            for outbox in self._outboxes:
                outbox.close()
        self._report_undelivered()

    def attach_monitor(self, monitor: Monitor) -> None:
        """Send messages by the groups of `monitor`, whose records `add_records` will be given."""
        self._announcer.attach_monitor(monitor)

    def add_records(self, records: Sequence[Incident]) -> None:
        """Take the records of incidents that have opened or closed."""
        self._announcer.add_records(records)

    def queue_messages(self, can_hold: bool = True) -> None:
        """Queue the messages that are due. Call it often, once all records so far are added.

        Unless it `can_hold` them, no message waits for further incidents of its group.
        """
        if not (summaries := self._announcer.take_summaries(can_hold)):
            return
        self._staged_at = min(self._staged_at, monotonic())
        for outbox in self._outboxes:
            outbox.add_summaries(summaries)
        if not self._is_durable:
            self.release_messages()

    def is_urgent(self) -> bool:
        """Return whether a queued message has waited too long for its commit."""
        return monotonic() - self._staged_at >= _MAX_COMMIT_DELAY

    def list_undelivered(self) -> list[UndeliveredMessage]:
        """Return the messages that wait for a service. Any thread may call this."""
        return [
            UndeliveredMessage(outbox.service.name, summary.title, summary.format_line(), count)
            for outbox in self._outboxes
            for summary, count in outbox.list_undelivered()
        ]

    def list_abandoned(self) -> list[dict[str, str]]:
        """Return the last 100 entries of the state's file of abandoned messages, oldest first."""
        return self._dead_letters.list_entries()

    def dump_state(self) -> dict[str, Any]:
        """Return what a later run needs, in JSON types."""
        self.queue_messages()
        outboxes = {outbox.service.id: outbox.dump_state() for outbox in self._outboxes}
        return self._announcer.dump_state() | {"outboxes": outboxes}

    def release_messages(self) -> None:
        """Allow the delivery of the messages in the last `dump_state`, which is committed."""
        self._staged_at = math.inf
        for outbox in self._outboxes:
            outbox.release_summaries()

    def has_changed(self) -> bool:
        """Return whether any queue has changed since the last `dump_state`."""
        return any(outbox.has_changed for outbox in self._outboxes)

    def drain_outboxes(self) -> None:
        """At the end of a run, wait for as long as the services accept messages."""
        if self._is_drained:
            return
        self._is_drained = True
        self.queue_messages(can_hold=False)
        for outbox in self._outboxes:
            outbox.start_drain()
        for outbox in self._outboxes:
            outbox.drain_queue(_DRAIN_TIMEOUT if self._is_durable else _STATELESS_DRAIN_TIMEOUT)

    def _record_counts(self, url_number: int, delivered_count: int, failed_count: int) -> None:
        """Update the metrics of a URL, which are sums over its targets."""
        if self._metrics:
            with self._metrics_lock:
                total = sum(
                    o.retrying_count for o in self._outboxes if o.service.number == url_number
                )
                self._metrics.record_notifications(url_number, delivered_count, failed_count, total)

    def _assign_states(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Return the saved queues by service id. A new service inherits that of a removed one.

        It prefers its own URL's queue from an older state, then one of its type, then the longest.
        """
        ids = {service.id for service in self._services}
        open_titles = self._announcer.list_open_titles()
        removed = {i: transfer_state(saved[i], open_titles) for i in saved if i not in ids}
        inherited = {}
        for service in self._services:
            if removed and service.id not in saved:
                ranks = (
                    (
                        i == service.url_id,
                        saved[i].get("service") == service.type_name,
                        len(state["waiting"]),
                        i,
                    )
                    for i, state in removed.items()
                )
                inherited[service.id] = removed[max(ranks)[-1]]
        dropped = [state for state in removed.values() if state not in inherited.values()]
        if dropped_count := sum(len(state["waiting"]) for state in dropped):
            count = format_count(dropped_count, "message")
            logger.warning("dropped %s for a notification URL that is no longer given", count)
        return saved | inherited

    def _report_undelivered(self) -> None:
        counts = {
            outbox.service.name: len(outbox) + (0 if self._is_durable else outbox.abandoned_count)
            for outbox in self._outboxes
        }
        text = ", ".join(
            f"{format_count(n, 'message')} for {name}" for name, n in counts.items() if n
        )
        if text and not self._is_durable:
            raise OSError(f"could not deliver {text}; --state would keep them")
        if text:
            logger.warning("kept in the state for the next run: %s", text)
