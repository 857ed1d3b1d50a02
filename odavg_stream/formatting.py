"""Text formatting that messages and reports share."""

from collections.abc import Callable, Sequence
from typing import Any

_MAX_NAMES = 40  # in one message
_MIN_REASON_SHARE = 0.2  # a second or third reason is shown from this share of the score


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural.

    >>> format_count(1, "row"), format_count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quote_text(text: str, width: int = 60) -> str:
    """Truncate `text` to `width` characters and quote it, with control characters escaped."""
    return repr(text if len(text) <= width else text[:width] + "...")


def join_names(names: list[str]) -> str:
    """Join `names` into one line of bounded length."""
    shown = [n if n.isprintable() and len(n) <= 80 else quote_text(n) for n in names[:_MAX_NAMES]]
    omitted_count = len(names) - len(shown)
    return ", ".join(shown) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_number(value: float, digits: int = 4, grouping: str = "") -> str:
    """Format `value` with `digits` significant digits, or its whole integer part if that is longer.

    >>> format_number(3.14159), format_number(19999.0), format_number(9999.7)
    ('3.142', '19999', '10000')
    >>> format_number(1234567.8, grouping=",")
    '1,234,568'
    """
    is_long = 10 ** (digits - 1) <= abs(value) < 1e15
    return f"{value:{grouping}.0f}" if is_long else f"{value:{grouping}.{digits}g}"


def format_pair(value: Any, expected: Any, grouping: str = "") -> tuple[Any, Any]:
    """Format two floats with enough digits to distinguish them. Other types pass unchanged.

    >>> format_pair(1000.01, 1000.02), format_pair("tcp", None)
    (('1000.01', '1000.02'), ('tcp', None))
    """
    pairs = [
        [
            format_number(v, digits, grouping) if isinstance(v, float) else v
            for v in (value, expected)
        ]
        for digits in (4, 8, 17)
    ]
    value, expected = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
    return value, expected


def format_reason(reason: Any) -> str:
    """Format a reason as its feature, its value and the expected value."""
    feature, _, value, expected = reason
    value, expected = format_pair(value, expected)
    return f"{feature}={value}" + ("" if expected in (None, value) else f" (expected {expected})")


def select_main_reasons(reasons: Sequence[Any]) -> list[Any]:
    """Return the first reason, and up to two more whose share is at least `_MIN_REASON_SHARE`."""
    return [*reasons[:1], *(reason for reason in reasons[1:3] if reason[1] >= _MIN_REASON_SHARE)]


def summarise(reasons: Sequence[Any], format_reason: Callable[[Any], str] = format_reason) -> str:
    """Format the main reasons as one line.

    >>> summarise([("price", 0.9, 19999.0, 12.3), ("disk", 0.1, 3.0, 2.0)])
    'price=19999 (expected 12.3)'
    """
    return "; ".join(map(format_reason, select_main_reasons(reasons)))
