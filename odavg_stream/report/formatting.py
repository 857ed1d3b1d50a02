"""Users' values as short text."""

import re
from datetime import UTC, datetime
from typing import Any

from odavg_stream import formatting
from odavg_stream.columns.times import read_time

_MAX_LENGTH = 120  # a cell of a megabyte must not become a page of a gigabyte
MIN_UNIX_TIME = 1e8  # Unix seconds, in 1973: a smaller number has another epoch


def format_text(value: Any, max_length: int = _MAX_LENGTH) -> str:
    """Return `value` as one printable line of at most `max_length` characters.

    >>> format_text("a\\tb"), format_text("abcdefgh", 5), format_text(None)
    ('a b', 'ab…gh', '')
    """
    is_integral = isinstance(value, float) and value.is_integer()
    line = "" if value is None else str(int(value) if is_integral else value)
    if len(line) > max_length:
        # Names of hosts and features often differ only in their ends.
        tail = (max_length - 1) // 2
        line = f"{line[: max_length - 1 - tail]}…{line[-tail:]}"
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in line)


def format_time(time: Any) -> str:
    """Return a time as the input wrote it, except that Unix time is formatted as a date.

    >>> format_time(1_800_000_000), format_time("2027-01-15T09:00+01:00"), format_time(12.5)
    ('2027-01-15 08:00:00 UTC', '2027-01-15T09:00+01:00', '12.5')
    """
    is_numeric = re.fullmatch(r"[\d.]+(e\+\d+)?", str(time))
    if is_numeric and (seconds := read_time(time)[0]) > MIN_UNIX_TIME:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return format_text(time)


def format_number(value: Any, digits: int = 4) -> str:
    """Return a number with few digits, and anything else as `format_text`.

    >>> tuple(map(format_number, [3.14159, 1234567.8, 2.5e20, float("nan"), "tcp"]))
    ('3.142', '1,234,568', '2.5e+20', '', 'tcp')
    """
    if not isinstance(value, float):
        return format_text(value)
    if value != value:
        return ""
    return formatting.format_number(value, digits, ",")


def format_pair(value: Any, expected: Any) -> tuple[str, str]:
    """Return both as text, with enough digits to distinguish them.

    >>> format_pair(1000.01, 1000.02)
    ('1,000.01', '1,000.02')
    """
    value, expected = formatting.format_pair(value, expected if expected == expected else None, ",")
    return format_text(value), format_text(expected)
