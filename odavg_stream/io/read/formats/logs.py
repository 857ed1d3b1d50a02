"""Detection and reading of text logs with one event per line."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import orjson

from odavg_stream.io.options import MAX_COLUMNS, InputError
from odavg_stream.io.read.formats import access_block, access_log, logfmt
from odavg_stream.io.read.formats.jsonl import TOO_MANY_FIELDS, parse_by_line
from odavg_stream.io.read.formats.lines import LineBlock
from odavg_stream.io.rows import Layout, Rows

# Each module defines `is_record_start`, `is_continuation` and `parse_line`.
LOG_FORMATS = {"access": access_log, "logfmt": logfmt}


def detect_log_format(lines: list[str]) -> str | None:
    """Return the log format of at least half of the non-blank `lines`, if there is one."""
    lines = list(filter(None, map(str.strip, lines)))
    for name, module in LOG_FORMATS.items():
        if lines and 2 * sum(map(module.is_record_start, lines)) >= len(lines):
            return name
    return None


def parse_log_line(format: str, line: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the fields of a stripped `line` as a dict and as JSON, or raise `InputError`."""
    fields = LOG_FORMATS[format].parse_line(line.decode(errors="backslashreplace"))
    if len(fields) > MAX_COLUMNS:
        raise InputError(TOO_MANY_FIELDS)
    return fields, orjson.dumps(fields)


def read_log(blocks: Iterator[LineBlock], layout: Layout) -> Iterator[Rows | None]:
    """Yield the rows, and None while the input is idle."""
    parse = partial(parse_log_line, layout.format)
    for block in blocks:
        if not block.data:
            yield None
        elif layout.format == "access" and (rows := access_block.parse_block(block, layout)):
            yield rows
        else:
            yield from parse_by_line(block, layout, parse)
