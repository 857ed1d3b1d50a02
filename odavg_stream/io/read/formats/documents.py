"""Conversion of a JSON document, such as an array or a Prometheus response, to JSON Lines."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from odavg_stream.columns.values import classify_cell
from odavg_stream.formatting import quote_text
from odavg_stream.io.options import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    MAX_LINE_BYTES,
    MAX_PARSED_BYTES,
    InputError,
)
from odavg_stream.io.read.formats.json_array import iter_array_rows

_MIN_HEAD_BYTES, _MAX_HEAD_BYTES = 200, 4096  # to recognize a document
_BLANKS = re.compile(rb"(?:\s++|\xef\xbb\xbf)++")  # whitespace or a byte order mark
# The approximate memory of the Python objects that each character stands for.
_TOKEN_BYTES = (b"{", 200), (b"[", 90), (b",", 50), (b":", 30)
_DOCUMENT = re.compile(
    rb'\[\s*[\[{]|[\[{][ \t]*[\r\n]|\[\s*\]\s*$|\{\s*"status"\s*:\s*"\w+"\s*,\s*'
    rb'("isPartial"\s*:\s*\w+\s*,\s*)?("errorType"|"data"\s*:\s*\{\s*"resultType")'
)
_MIN_COLUMN_LENGTH = 16  # shorter arrays are more likely the fields of one event
_BLOCK_ROWS = 4096
_ENCODER = json.JSONEncoder(separators=(",", ":"))


def as_lines(
    text: Iterator[bytes],
    read_all: Callable[[Iterator[bytes]], bytes],
    select_events: Callable[[Iterable[Any]], Iterable[Any]],
    is_complete: bool,
) -> Iterator[bytes]:
    """Yield `text` unchanged, unless it is one document, which `read_all` loads.

    `select_events` replaces a document's other rows by `...`, and each becomes an empty line.
    A single line can only be distinguished from the first of many if the input `is_complete`.
    """
    buffer, head, is_one_line = bytearray(), b"", is_complete
    start, line_end = 0, -1
    for block in text:  # each byte is scanned once
        scanned = len(buffer)
        buffer += block
        start = _skip_blanks(buffer, start)
        head = bytes(buffer[start : start + _MAX_HEAD_BYTES])
        line_end = line_end if line_end >= 0 else buffer.find(b"\n", max(start, scanned))
        has_more = line_end >= 0 and _skip_blanks(buffer, max(line_end, scanned)) < len(buffer)
        is_one_line &= head[:1] in b"{" and not has_more and not _DOCUMENT.match(head)
        if (len(head) >= _MIN_HEAD_BYTES or line_end >= 0) and not is_one_line:
            break
        if len(buffer) > MAX_DOCUMENT_BYTES:
            raise InputError(DOCUMENT_TOO_LARGE)
        if not block:
            yield b""
    if _DOCUMENT.match(head):
        loaded = _load_rows(read_all(itertools.chain([bytes(buffer)], text)))
        yield from _encode_rows(select_events(map(_name_cells, loaded)))
    elif is_one_line and head and (rows := _unwrap_rows(buffer)):
        yield from _encode_rows(select_events(map(_name_cells, rows)))
    else:
        for offset in range(0, len(buffer), MAX_LINE_BYTES):
            yield bytes(buffer[offset : offset + MAX_LINE_BYTES])
        yield from text


def _skip_blanks(data: bytearray, start: int) -> int:
    return match.end() if (match := _BLANKS.match(data, start)) else start


def _name_cells(row: Any) -> Any:
    return {f"column_{j}": cell for j, cell in enumerate(row, 1)} if type(row) is list else row


def _encode_rows(rows: Iterable[Any]) -> Iterator[bytes]:
    """Yield `rows` as blocks of JSON Lines, limited both in rows and in bytes."""
    lines, size = list[str](), 0
    for row in rows:
        lines.append("\n" if row is ... else _ENCODER.encode(row) + "\n")
        size += len(lines[-1])
        if len(lines) == _BLOCK_ROWS or size > MAX_LINE_BYTES:
            yield "".join(lines).encode()
            lines, size = [], 0
    yield from filter(None, ["".join(lines).encode()])


def _load_rows(data: bytes | bytearray) -> Iterator[Any]:
    """Yield the rows of a document. One that is too large to load is parsed row by row."""
    try:
        if sum(size * data.count(token) for token, size in _TOKEN_BYTES) > MAX_PARSED_BYTES:
            yield from iter_array_rows(data.decode("utf-8-sig"))
        else:
            yield from _extract_rows(json.loads(data))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"neither one JSON document nor one object a line ({error})") from None


def _unwrap_rows(line: bytearray) -> Iterator[Any] | None:
    """Return the rows nested in a one-line file, or None if the line is itself an event."""
    rows = _load_rows(line)
    try:
        first_rows = list(itertools.islice(rows, 2))
    except InputError:
        if len(line) > MAX_LINE_BYTES:
            raise
        return None  # the JSON Lines reader reports the error
    return itertools.chain(first_rows, rows) if len(first_rows) > 1 else None


def _extract_rows(document: Any) -> Iterable[Any]:
    if isinstance(document, list):
        return document
    if document.get("status") == "error" and "errorType" in document:
        raise InputError(f"Prometheus returned an error: {quote_text(str(document.get('error')))}")
    inner = document.get("data")
    if isinstance(inner, dict) and "resultType" in inner:
        return _extract_samples(inner.get("result"))
    if columns := _extract_columns(document):
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    values = list(document.values())
    while values:  # breadth first, as in {"result": {"items": [...]}}
        arrays = (value for value in values if type(value) is list and len(value) > 1)
        if tables := [rows for rows in arrays if all(type(row) is dict for row in rows)]:
            return max(tables, key=len)
        values = [item for value in values if type(value) is dict for item in value.values()]
    return [document]


def _extract_columns(document: dict[str, Any]) -> dict[str, Any]:
    """Return the columns of a table in pandas' "split" or "columns" orientation."""
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names, rows = document["columns"], document["data"]
        if all(type(row) is list and len(row) == len(names) for row in rows):
            return {str(name): [row[j] for row in rows] for j, name in enumerate(names)}
    shapes = {
        tuple(c) if type(c) is dict else len(c) if type(c) is list else 0 for c in document.values()
    }
    columns = {n: list(c.values()) if type(c) is dict else c for n, c in document.items()}
    first: Any = next(iter(columns.values()), None)
    is_table = len(shapes) == 1 and type(first) is list and len(first) >= _MIN_COLUMN_LENGTH
    return columns if is_table and type(first[0]) is not dict else {}


def _extract_samples(result: Any) -> Iterator[dict[str, Any]]:
    """Return the samples of a Prometheus result in time order, with labels and selector."""
    samples = []
    try:
        for series in result:
            labels = dict(series["metric"])
            name = labels.pop("__name__", "")
            selector = ",".join(f"{label}={json.dumps(text)}" for label, text in labels.items())
            # A numeric label such as le="0.5" is only in the selector, or it would be scored.
            text_labels = {
                label: text
                for label, text in labels.items()
                if classify_cell(text) == "text" and label not in ("time", "value")
            }
            text_labels["series"] = f"{name}{{{selector}}}"
            for time, text in series["values"] if "values" in series else [series["value"]]:
                value = float(text)
                samples.append((time, text_labels, None if math.isnan(value) else value))
        samples.sort(key=lambda sample: sample[0])
    except KeyError, TypeError, ValueError:
        raise InputError("the Prometheus response contains no numeric series") from None
    return ({"time": time, **labels, "value": value} for time, labels, value in samples)
