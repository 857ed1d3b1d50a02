"""The text of a notification: the news of one incident group, or a digest of many."""

import re
import zlib
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from odavg_stream.formatting import format_count
from odavg_stream.monitor.reasons import summarise
from odavg_stream.monitor.records import Incident
from odavg_stream.report.formatting import format_text, format_time

_MAX_NAME_LENGTH, MAX_REASON_LENGTH = 200, 400
_MAX_SUFFIX_LENGTH, _MAX_TITLE_KEY_LENGTH = 60, 120  # for an id that cannot be sent unchanged
_FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character to its full-width form
# Chat services read markup and mentions even in plain text, each with escapes of its own. Inside
# a word, as in cpu_user or job:errors:rate5m, the characters on the second line are not markup.
_MARKUP = re.compile(
    r"[@<>&*`~\[\]|\\$]|:(?=//)"
    r"|(?<![^\W_])[_#]|_(?![^\W_])|(?<!\w):(?=[\w+-]+:)"
)
# In an incident's id, neither its final "#123" nor a PromQL range such as "[5m]" is markup.
_ID_MARKUP = re.compile(rf"(#(?=\d[\w-]*$)|\[\d\w*(?::\w*)?\](?![(\[:]))|{_MARKUP.pattern}")
_OUTCOMES = {"recovered": "recovered", "new_normal": "the change has become normal"}
_TYPES_BY_SEVERITY = "failure", "warning", "success"


def escape_markup(value: Any, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return a user's value as one line that no service takes for markup or a mention.

    >>> escape_markup("cpu_user"), ascii(escape_markup("@here\\n*a*"))
    ('cpu_user', "'\\\\uff20here \\\\uff0aa\\\\uff0a'")
    """
    return _MARKUP.sub(_to_full_width, format_text(value, max_length))


def _to_full_width(match: re.Match[str]) -> str:
    return chr(ord(match[0]) + _FULL_WIDTH_OFFSET)


def format_title(source: str, incident_id: str) -> str:
    """Return the title of both messages of an incident. Its dedup key derives from it.

    The text after "incident" is never escaped, so a search for it finds the records. It is the
    whole id if that is safe to send, and otherwise the id's longest safe suffix.

    >>> format_title("app.log", 'rate(errors[5m]){job="db"}#120')
    'app.log: incident rate(errors[5m]){job="db"}#120'
    >>> format_title("app.log", "ann@example.org#120").split()[2]
    'example.org#120'
    """
    prefix = f"{escape_markup(source)}: incident"
    if _is_safe_id(incident_id):
        return f"{prefix} {incident_id}"
    suffixes = (incident_id[-length:] for length in range(_MAX_SUFFIX_LENGTH, 0, -1))
    suffix = next(filter(_is_safe_id, suffixes), "")
    key = escape_markup(incident_id.rpartition("#")[0], _MAX_TITLE_KEY_LENGTH)
    # Ids that differ only in the replaced characters must still have different titles.
    checksum = zlib.crc32(incident_id.encode(errors="backslashreplace"))
    return f"{prefix} {suffix} of {key} ({checksum:08x})"


def _is_safe_id(text: str) -> bool:
    """Return whether `text` is one short line without markup."""
    has_markup = not all(match[1] for match in _ID_MARKUP.finditer(text))
    return not has_markup and format_text(text, _MAX_NAME_LENGTH).strip() == text


def format_event_time(time: Any, row: int) -> str:
    """Return the time of a record, or else its row."""
    return f"row {row}" if time is None else escape_markup(format_time(time))


def format_end(record: Incident, outcome: str) -> str:
    """Return when the closing `record` came, and the `outcome` of its group in words."""
    return f"{format_event_time(record.time, record.row)} ({_OUTCOMES[outcome]})"


class IncidentSummary(NamedTuple):
    """The news of one incident group, as escaped text. `end` is empty until it closes.

    `key` is the scope for a group of several keys. A digest omits `details` and `link`.
    Stored rows of older states end at `end`.
    """

    title: str
    key: str
    reasons: str
    since: str
    end: str
    details: str = ""
    link: str = ""
    is_update: bool = False

    @classmethod
    def from_record(cls, record: Incident, source: str, since: str, title: str) -> IncidentSummary:
        """Format a record. `source`, `since` and `title` are those of the incident's opening."""
        key = escape_markup(source if record.key is None else record.key)
        reasons = escape_markup(summarise(record.reasons), MAX_REASON_LENGTH)
        end = format_end(record, record.outcome) if record.outcome else ""
        return cls(title, key, reasons, since, end)

    @property
    def notify_type(self) -> str:
        """Apprise's type. A change that became normal is no success."""
        if not self.end:
            return "failure"
        return "success" if self.end.endswith(f"({_OUTCOMES['recovered']})") else "warning"

    def format_line(self) -> str:
        """Return the summary as one line, without the title."""
        if self.end:
            return f"CLOSED {self.key}: {self.reasons}, from {self.since} to {self.end}"
        status = "UPDATE" if self.is_update else "OPEN"
        return f"{status} {self.key}: {self.reasons}, since {self.since}"

    def format_body(self, max_length: int) -> str:
        """Return at most `max_length` characters. The link is either whole or absent."""
        link = f"\n{self.link}" if 0 < len(self.link) < max_length // 2 else ""
        return f"{self.format_line()}\n{self.details}"[: max_length - len(link)].rstrip() + link


class Notification(NamedTuple):
    """A message. `notify_type` is Apprise's type, which sets its colour or severity."""

    title: str
    body: str
    notify_type: str


def build_message(
    summaries: Sequence[IncidentSummary], omitted_count: int, max_length: int
) -> Notification:
    """Return the message for one summary, or a digest that also counts omitted records.

    The body has at most `max_length` characters.
    """
    if len(summaries) == 1 and not omitted_count:
        (summary,) = summaries
        return Notification(summary.title, summary.format_body(max_length), summary.notify_type)
    # A close supersedes its opening. Open incidents are listed first.
    latest = sorted({s.title: s for s in summaries}.values(), key=lambda s: bool(s.end))
    closed_count = sum(bool(summary.end) for summary in latest)
    open_count = len(latest) - closed_count
    title = f"{format_count(len(latest), 'incident')}: {open_count:,} open, {closed_count:,} closed"
    if omitted_count:
        title += f"; {format_count(omitted_count, 'earlier record')} not named"
    lines = [summary.format_line() for summary in latest]
    offsets = list(accumulate(len(line) + 1 for line in lines))
    line_count = len(lines) if offsets[-1] <= max_length else bisect(offsets, max_length // 2)
    body = "\n".join(lines[:line_count])
    if rest := latest[line_count:]:
        keys = list(dict.fromkeys(summary.key for summary in rest))
        body += f"\nAnd {len(rest):,} more, of {format_count(len(keys), 'key')}: {', '.join(keys)}"
    body = body.strip() if len(body) <= max_length else body[: max_length - 1].strip() + "…"
    types = {"failure"} if omitted_count else {summary.notify_type for summary in latest}
    return Notification(title, body, min(types, key=_TYPES_BY_SEVERITY.index))
