"""The common and combined access log formats of nginx and Apache."""

import functools
import re

from odavg_stream.io.options import InputError
from odavg_stream.io.read.formats.logfmt import QUOTED_TEXT

# These identify a client or a request. They can hold secrets, so reasons must not quote them.
ID_FIELDS = ("client", "ident", "user", "query", "referer")

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ADDRESS = r"[\w.:%/\[\]-]++"
_DATE = rf"\d{{2}}/(?:{'|'.join(_MONTHS)})/\d{{4}}"
_CLIENT = rf"{_ADDRESS}(?:, {_ADDRESS}){{0,16}}+"  # X-Forwarded-For also lists the proxies
_SECONDS = r"\d\d:\d\d:\d\d(?:\.\d+)?"
LOCAL_TIME = rf"{_DATE}:{_SECONDS} [+-]\d{{4}}"  # also valid in RE2
_ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_SECONDS}(?:Z|[+-]\d\d:?\d\d)?"  # nginx's $time_iso8601
# nginx does not escape spaces in a user name. Apache's vhost_combined starts with host:port.
_VHOST = r"(?:([\w.-]++:\d++) (?=\S++ \S++ [^\s\[]))?"
_PREFIX = rf'{_VHOST}({_CLIENT}) (\S++) (.{{1,256}}?) \[({LOCAL_TIME}|{_ISO_TIME})\] "'
_RECORD_START = re.compile(_PREFIX)
_LINE = re.compile(
    rf'(?>{_PREFIX})({QUOTED_TEXT})" (\d{{3}}|-) (\d++|-)'
    rf'(?: "({QUOTED_TEXT})" "({QUOTED_TEXT})")?((?:\s.*)?)'
)
_EXTRA_FIELD = re.compile(rf'(?:([A-Za-z_]\w*+)=)?+(?:"({QUOTED_TEXT})"|(?!")(\S++))|(\S.*)')


def is_record_start(line: str) -> bool:
    """Return whether `line` starts with a client, a user and a time."""
    return _RECORD_START.match(line) is not None


def is_continuation(fragment: str, rest: str) -> bool:
    """Return whether `rest` can continue `fragment`. A line has only one time."""
    return not (is_record_start(fragment) and is_record_start(rest))


def parse_line(line: str) -> dict[str, str]:
    """Return the fields of `line`, or raise `InputError`.

    >>> fields = parse_line('::1 - - [01/Jan/2027:05:00:00 +0100] "GET /a?b=1 HTTP/1.1" 304 -')
    >>> [fields[name] for name in ("time", "path", "query", "status", "bytes")]
    ['2027-01-01T05:00:00+01:00', '/a', 'b=1', '304', '0']
    """
    if not (match := _LINE.fullmatch(line)):
        raise InputError("not an access log line in the common or combined format")
    vhost, client, ident, user, time, request, status, size, referer, agent, extra = match.groups()
    method, _, target = request.partition(" ")
    if not (target and method.isalpha()):  # not HTTP, such as a TLS handshake on a plain port
        method, target = "-", request
    url, separator, version = target.rpartition(" HTTP/")
    path, _, query = (url if separator else target).partition("?")
    fields = {
        "client": client,
        "ident": ident,
        "user": user,
        "time": format_iso_time(time) if "/" in time else time,
        "method": method,
        "path": path,
        "query": query,
        "protocol": f"HTTP/{version}" if separator else "-",
        "status": status,
        "bytes": "0" if size == "-" else size,  # Apache writes "-" for an empty body
    }
    if referer is not None:
        fields["referer"], fields["user_agent"] = referer, agent
    if vhost:
        fields["vhost"] = vhost
    if extra:
        _add_extra_fields(extra, fields)
    return fields


def _add_extra_fields(text: str, fields: dict[str, str]) -> None:
    """Add the fields that a custom format appends, named by their key or else by their index."""
    for index, (key, quoted, value, invalid) in enumerate(_EXTRA_FIELD.findall(text), 1):
        if invalid:
            raise InputError("a quote is not closed")
        fields[key if key and key not in fields else f"extra_{index}"] = quoted or value


@functools.lru_cache(256)  # consecutive lines share a time
def format_iso_time(time: str) -> str:
    """Convert 01/Jan/2027:05:00:00 +0100 to ISO 8601, which Arrow parses in bulk."""
    month = _MONTHS.index(time[3:6]) + 1
    return f"{time[7:11]}-{month:02}-{time[:2]}T{time[12:-6]}{time[-5:-2]}:{time[-2:]}"
