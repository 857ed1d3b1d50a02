"""The sink that turns incidents into messages."""

from typing import TYPE_CHECKING, Any

from odavg_stream.jobs.score.batch import Results
from odavg_stream.jobs.score.loop import Sink

if TYPE_CHECKING:
    from odavg_stream.engines.notify import Notifier  # slow to import, and needs an extra
    from odavg_stream.monitor import Monitor

NOTIFY_POSITION_KEY = "notify"  # its key in a saved position


class NotifySink(Sink):
    """Commits each message with its incident, and only then releases it for delivery."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier

    def attach_monitor(self, monitor: Monitor) -> None:
        """Follow the groups of `monitor`."""
        self._notifier.attach_monitor(monitor)

    def write(self, results: Results) -> None:
        """Pass on the incident records."""
        self._notifier.add_records(results.get_records())

    def is_urgent(self) -> bool:
        """Return whether a message waits for nothing but a commit."""
        return self._notifier.is_urgent()

    def finish_output(self) -> None:
        """Queue the held messages, since no further incident will come."""
        self._notifier.queue_messages(can_hold=False)

    def get_position(self) -> dict[str, Any]:
        """Return the pending messages."""
        return {NOTIFY_POSITION_KEY: self._notifier.dump_state()}

    def on_commit(self) -> None:
        """Release the committed messages."""
        self._notifier.release_messages()

    def has_changed(self) -> bool:
        """Queue the messages that are due, and return whether the pending ones have changed."""
        self._notifier.queue_messages()
        return self._notifier.has_changed()

    def drain_pending(self) -> None:
        """Wait for the delivery of the last messages."""
        self._notifier.drain_outboxes()
