"""The commands' log messages and progress bars, both on standard error."""

import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import click

from odavg_stream.cli.redaction import redact_quoted_urls

_BAR_DELAY_SECONDS = 1.0  # shorter work shows no bar
_active_bars: list[Any] = []


class ConsoleHandler(logging.Handler):
    """Writes each message to standard error, above any progress bar.

    URLs that a message quotes from the command's `arguments` are redacted.
    """

    def __init__(self, arguments: Collection[str] = ()) -> None:
        super().__init__()
        self._arguments = arguments

    def emit(self, record: logging.LogRecord) -> None:
        for bar in _active_bars:
            bar.clear()
        click.echo(redact_quoted_urls(self.format(record), self._arguments), err=True)


@contextmanager
def attach_handler(logger_name: str, handler: logging.Handler) -> Iterator[None]:
    """Send a logger's messages of level INFO and above to `handler` during the block."""
    logger = logging.getLogger(logger_name)
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def open_progress_bar(
    total: float | None, desc: str = "", unit: str = " rows", is_enabled: bool = True
) -> Iterator[Any]:
    """Yield a bar with `n` and `update(amount)`. It is drawn only on a terminal."""
    if not (is_enabled and sys.stderr.isatty()):
        yield SimpleNamespace(n=0, update=lambda amount: None)
        return
    from tqdm import tqdm

    with tqdm(
        total=total, unit=unit, desc=desc, unit_scale=True, leave=False, delay=_BAR_DELAY_SECONDS
    ) as bar:
        _active_bars.append(bar)
        try:
            yield bar
        finally:
            _active_bars.pop()
