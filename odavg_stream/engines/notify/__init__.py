"""Incidents as messages to chat, mail and pagers, through Apprise. It needs the extra `notify`."""

from odavg_stream.engines.notify.notifier import Notifier

__all__ = ["Notifier"]
