"""The record of messages that were abandoned."""

import logging
import os
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import orjson

from odavg_stream.engines.notify.messages import Notification

_FILE_SUFFIX = "-undelivered"
_FILE_MODE = 0o600  # like the state, the file holds keys and values
_MAX_LISTED = 100

logger = logging.getLogger(__name__)


class DeadLetterLog:
    """Logs abandoned messages, and appends them as JSON Lines to a file beside `state_path`."""

    def __init__(self, state_path: Path | None) -> None:
        self._path = state_path and f"{state_path}{_FILE_SUFFIX}"

    def list_entries(self) -> list[dict[str, str]]:
        """Return the file's latest entries, oldest first. A line cut by a crash is skipped."""
        entries = []
        if self._path:
            with suppress(FileNotFoundError), open(self._path, "rb") as file:
                for line in deque(file, _MAX_LISTED):
                    with suppress(orjson.JSONDecodeError):
                        entries.append(orjson.loads(line))
        return entries

    def report_message(self, service_name: str, cause: str, message: Notification) -> None:
        """Record that `message` will not be retried. A write error is logged, not raised."""
        title, body, notify_type = message
        location = f" (kept in {self._path})" if self._path else ""
        text = " | ".join([title, *body.splitlines()])
        logger.error("gave up on a message for %s: %s%s: %s", service_name, cause, location, text)
        if not self._path:
            return
        entry = {"time": datetime.now(UTC), "url": service_name, "cause": cause}
        entry |= {"title": title, "message": body, "type": notify_type}
        try:
            with open(self._path, "ab", opener=partial(os.open, mode=_FILE_MODE)) as file:
                file.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
        except OSError as error:
            logger.error("cannot write %s: %s", self._path, error.strerror)
