"""logfmt: one event per line, as space-separated key=value pairs."""

import json
import re
from contextlib import suppress

from odavg_stream.io.options import InputError

QUOTED_TEXT = r'[^"\\]*+(?:\\.[^"\\]*+)*+'  # between double quotes, with backslash escapes
_TOKEN = re.compile(rf'([^\s="]++)(=?+)(?:"({QUOTED_TEXT})"|(?!")(\S*+))(?:\s++|$)|(.+)')
_SIGNATURE = re.compile(r'(?:[\w.@/-]++=(?:"' + QUOTED_TEXT + r'"|\S*+)(?:\s++|$)){2}')
_GO_DURATION = re.compile(r"(?:(\d{1,9})h)?(\d\d?)m(\d\d?(?:\.\d{1,9})?)s")


def is_record_start(line: str) -> bool:
    """Return whether `line` starts with two key=value pairs."""
    return _SIGNATURE.match(line) is not None


def is_continuation(fragment: str, rest: str) -> bool:
    """Return whether `rest` can continue `fragment`. A new line starts with the same key."""
    return fragment.partition("=")[0] != rest.partition("=")[0]


def parse_line(line: str) -> dict[str, str]:
    """Return the fields of `line`, or raise `InputError`. A key without a value is true.

    >>> parse_line('level=info msg="request done" cached took=1m30s')
    {'level': 'info', 'msg': 'request done', 'cached': 'true', 'took': '90.0s'}
    """
    fields, flag_count = dict[str, str](), 0
    for key, equals, quoted, value, invalid in _TOKEN.findall(line):
        if invalid or not (equals or fields):
            raise InputError("not logfmt: expected key=value pairs with balanced quotes")
        if not equals:
            value, flag_count = "true", flag_count + 1
        elif quoted:
            value = _unescape_value(quoted) if "\\" in quoted else quoted
        if value[-1:] == "s" and (duration := _GO_DURATION.fullmatch(value)):
            hours, minutes, seconds = map(float, duration.groups("0"))
            value = f"{round(3600 * hours + 60 * minutes + seconds, 9)}s"
        fields[key] = value
    if 2 * flag_count > len(fields):
        raise InputError("not logfmt: most words have no value; quote text that contains spaces")
    return fields


def _unescape_value(text: str) -> str:
    """Decode JSON escapes. Text with any other escape is returned unchanged."""
    with suppress(ValueError):
        return json.loads(f'"{text}"', strict=False).encode().decode()  # rejects lone surrogates
    return text
