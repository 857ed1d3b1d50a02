"""Reasons that are about more than a plain value, and how reasons are written."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

from odavg_stream import formatting
from odavg_stream.stream.results import Reason

EVENTS = "events"  # the feature that the rate of a key's events is reported under
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


class DerivedReason(Reason):
    """A `Reason` with the statistic that decided, and what its `value` and `expected` are.

    Attributes
    ----------
    statistic : str or None
        The name of the statistic that counted most. A silence has none.
    kind : {None, "rate", "share", "still", "shape", "missing", "gap", "limit", "forecast", "peer"}
        A plain value; the rate of a counter or of the events; the share of events with one
        category; a value that has stopped moving; recent values with an unfamiliar shape; a field
        that has stopped coming; the seconds since a key's last event, and its interval; a value
        that is past the limit `expected`, or will be; or a mean value and that of the key's peers.
    crossing_time : str
        Of a forecast: when the limit is expected to be crossed, in ISO 8601.
    per : {"second", "event"}
        Of a rate.
    category : str or None
        Of a share: the value, or None for all the rare ones together.
    """

    statistic: str | None = None
    kind: str | None = None
    per: str
    crossing_time: str
    category: str | None

    def __new__(
        cls, feature: Hashable, share: float, value: Any, expected: Any, **details: Any
    ) -> Self:
        reason = tuple.__new__(cls, (feature, share, value, expected))
        reason.__dict__ = details
        return reason


def as_dict(reason: Reason) -> dict[str, Any]:
    """Return a reason's fields, with those that say its kind."""
    return reason._asdict() | getattr(reason, "__dict__", {})


def from_dict(fields: dict[str, Any]) -> Reason:
    """Undo `as_dict`."""
    return DerivedReason(**fields)


def summarise(reasons: Sequence[Reason]) -> str:
    """Return the main reasons as one short line.

    >>> summarise([Reason("cpu", 0.9, 97.12, 12.3), Reason("disk", 0.1, 3.0, 2.0)])
    'cpu=97.12 (expected 12.3)'
    >>> summarise([DerivedReason("status", 1.0, 0.2, 0.005, kind="share", category="500")])
    'status=500 share 20% (expected 0.5%)'
    """
    return formatting.summarise(reasons, format_reason)


def format_reason(reason: Any) -> str:
    """Return one reason in words: what was seen, and what was expected."""
    feature, _, value, expected = reason
    observed, normal = formatting.format_pair(value, expected)
    match getattr(reason, "kind", None):
        case "rate":
            per = "/s" if reason.per == "second" else "/event"
            return f"{feature} rate={observed}{per} (expected {normal}{per})"
        case "share":
            observed, normal = (f"{round(100 * share, 1):g}%" for share in (value, expected))
            category = reason.category or "(rare values)"
            return f"{feature}={category} share {observed} (expected {normal})"
        case "still":
            return f"{feature} is stuck at {observed}"
        case "shape":
            return f"{feature} has an unusual shape (now {observed}, expected {normal})"
        case "missing":
            return f"{feature} is missing" + ("" if normal is None else f" (expected {normal})")
        case "limit":
            side = "above" if value > expected else "below"
            return f"{feature}={observed} is {side} its limit of {normal}"
        case "forecast":
            time = reason.crossing_time
            return f"{feature}={observed} will reach its limit of {normal} at about {time}"
        case "peer":
            return f"{feature}={observed} (expected {normal} from its peers)"
        case "gap":
            gap, interval = _format_duration(value), _format_duration(expected)
            return f"no events for {gap} (expected every {interval})"
    return formatting.format_reason(reason)


def _format_duration(seconds: float) -> str:
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("s", 1))
    return f"{formatting.format_number(seconds / size, 2)} {unit}"
