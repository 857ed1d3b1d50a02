"""The logger of data gaps: input that may be lost. A scoring job counts its records in a metric."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

data_gap_logger = logging.getLogger(__name__)
# Called for each gap. It depends on the context, because a server runs several jobs at once.
gap_callback = ContextVar[Callable[[], object]]("gap_callback", default=lambda: None)


def _count_gap(record: logging.LogRecord) -> bool:
    gap_callback.get()()
    return True


data_gap_logger.addFilter(_count_gap)
