"""The functions that the dashboard's templates format values with."""

from collections.abc import Hashable
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from odavg_stream.monitor.reasons import from_dict, summarise
from odavg_stream.series.constants import DAY, HOUR, MINUTE
from odavg_stream.server.history.metrics import format_key

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_duration(seconds: float) -> str:
    """Return a duration in its one or two largest units.

    >>> [format_duration(seconds) for seconds in (12.4, 600, 7500, 86_400, 260_000)]
    ['12 s', '10 min', '2 h 5 min', '24 h', '3 d']
    """
    if seconds < MINUTE:
        return f"{max(seconds, 0):.0f} s"
    if seconds >= 2 * DAY:
        return f"{seconds // DAY:,.0f} d"
    hours, minutes = int(seconds // HOUR), int(seconds % HOUR // MINUTE)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)


def format_instant(seconds: float) -> str:
    """Return a Unix time as a date and a time of day in UTC.

    >>> format_instant(1_800_000_000)
    '2027-01-15 08:00'
    """
    try:
        return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%d %H:%M}"
    except OverflowError:
        return f"{seconds:g}"


def summarise_reasons(reasons: list[dict[str, Any]]) -> str:
    """Return the main reasons of a record's JSON as one line."""
    return summarise(list(map(from_dict, reasons)))


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with the `parameters` that are not None as its query."""
    query = urlencode({n: v for n, v in parameters.items() if v is not None}, doseq=True)
    return f"{path}?{query}" if query else path


def build_key_url(source: str, key: Hashable, **parameters: Any) -> str:
    """Return the path of a key's page."""
    return build_url("/key", source=source, key=format_key(key), **parameters)
