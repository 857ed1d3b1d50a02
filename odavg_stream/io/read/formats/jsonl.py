"""JSON Lines. Arrow parses blocks with a uniform schema, and orjson all others."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.results import INPUT
from odavg_stream.formatting import quote_text
from odavg_stream.io.options import (
    MAX_BLOCK_CELLS,
    MAX_COLUMNS,
    MAX_DEPTH,
    MAX_LINE_BYTES,
    InputError,
)
from odavg_stream.io.read.formats.lines import LINE_TOO_LONG, NOT_UTF8, LineBlock
from odavg_stream.io.read.formats.parquet import flatten_batch
from odavg_stream.io.rows import Layout, Rows

_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_DEPTH}"
TOO_MANY_FIELDS = f"the line has more fields than the limit of {MAX_COLUMNS:,}"
_NESTED = frozenset([dict, list])
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_SAMPLE_LINES = 200  # enough to include the common fields, and fast to parse individually
_MAX_EXTRA_FIELDS = 256  # per block, beyond one line's fields; each adds a null to every row
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_PAST_64_BITS = re.compile(rb"0{20}|-0{19}")  # orjson reads such an integer as a float
_PAST_53_BITS = re.compile(rb":\s*-?\d{16,}\s*[,}]")  # Arrow rounds it in a column of floats


def parse_event(message: bytes, parse_int: Callable[[str], Any] = int) -> dict[str, Any]:
    """Return a JSON object with nested objects under dotted names, or raise `InputError`.

    >>> parse_event(b'{"cpu": {"user": 0.5}, "host": "a"}')
    {'cpu.user': 0.5, 'host': 'a'}
    """
    return _flatten_event(load_object(message, parse_int))


def parse_long_integer(digits: str) -> int | str:
    """Parse an integer, keeping it as text if it exceeds the 64 bits that orjson can write."""
    return number if -(1 << 63) <= (number := int(digits)) < 1 << 64 else digits


def load_object(message: bytes, parse_int: Callable[[str], Any] = int) -> dict[str, Any]:
    """Return a nested JSON object, or raise `InputError`. `parse_int` parses long integers."""
    if len(message) > MAX_LINE_BYTES:
        raise InputError(LINE_TOO_LONG)
    zeroed = message.translate(_ZEROED)
    try:
        is_long = b"0" * 19 in zeroed and _PAST_64_BITS.search(zeroed)
        value = _load_with_stdlib(message, parse_int) if is_long else orjson.loads(message)
    except orjson.JSONDecodeError:
        value = _load_with_stdlib(message, parse_int)
    if not isinstance(value, dict):
        raise InputError("not a JSON object")
    return value


def _load_with_stdlib(message: bytes, parse_int: Callable[[str], Any]) -> Any:
    """Parse with the json module, which accepts NaN and keeps every digit."""
    try:
        value = json.loads(message.decode("utf-8-sig"), parse_int=parse_int)
        json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON ({error.msg}: character {error.pos + 1})") from None
    except ValueError:
        raise InputError("the JSON has an unpaired surrogate or an oversized integer") from None
    return value


def _flatten_event(value: dict[str, Any]) -> dict[str, Any]:
    if not _NESTED.isdisjoint(map(type, value.values())):
        flat: dict[str, Any] = {}
        _flatten_into(value, "", 1, flat)
        value = flat
    if len(value) > MAX_COLUMNS:
        raise InputError(TOO_MANY_FIELDS)
    return value


def _flatten_into(value: dict[str, Any], prefix: str, depth: int, flat: dict[str, Any]) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    # Each dotted name repeats its prefix, so a short line could expand to gigabytes.
    if len(prefix) * (len(value) + len(flat)) > MAX_LINE_BYTES:
        raise InputError(f"with nested names expanded, {LINE_TOO_LONG}")
    for key, item in value.items():
        name = prefix + key
        if type(item) is dict:
            _flatten_into(item, name + ".", depth + 1, flat)
            continue
        if type(item) is list:
            _check_depth(item, depth + 1)
        if name in flat:
            raise InputError(f"two fields are named {quote_text(name)}")
        flat[name] = item


def _check_depth(items: Iterable[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    for item in items:
        if type(item) in _NESTED:
            _check_depth(item.values() if type(item) is dict else item, depth + 1)


def read_jsonl(blocks: Iterator[LineBlock], layout: Layout) -> Iterator[Rows | None]:
    """Yield the rows, and None while the input is idle."""
    schema = None
    for block in blocks:
        if not block.data:
            yield None
            continue
        lines = block.data.splitlines()
        rows = None
        if len(lines) > _SAMPLE_LINES:
            rows = _parse_with_arrow(block, lines, schema, layout)
            if rows is None:
                schema = _infer_schema(lines[:: len(lines) // _SAMPLE_LINES])
                rows = _parse_with_arrow(block, lines, schema, layout)
            if rows is not None and len(rows.cells) <= MAX_COLUMNS:
                rows.position = block.position
                yield rows
                continue
        yield from parse_by_line(block, layout, lambda line: (parse_event(line), line))


def _infer_schema(lines: list[bytes]) -> pa.Schema | None:
    """Return a schema that fits all `lines`, or None."""

    def infer_type(values: list[Any]) -> pa.DataType:
        values = [value for value in values if value is not None]
        types = set(map(type, values))
        if types == {dict}:
            keys = dict.fromkeys(key for value in values for key in value)
            return pa.struct({key: infer_type([v.get(key) for v in values]) for key in keys})
        if types == {int, float}:
            return pa.float64()
        (value_type,) = types or {str}
        return _TYPES[value_type]

    try:
        events = [load_object(line) for line in lines]
        names = {name for event in events for name in _flatten_event(event)}
        if len(names) * len(events) > 4 * sum(map(len, lines)):
            return None  # too sparse: Arrow stores a null for every absent field
        return pa.schema(infer_type(events))
    except ValueError, KeyError:
        return None


def _parse_with_arrow(
    block: LineBlock, lines: list[bytes], schema: pa.Schema | None, layout: Layout
) -> Rows | None:
    if not schema:
        return None
    from pyarrow import json as arrow_json

    read = arrow_json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
    parse = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        text = pc.ascii_trim_whitespace(pa.array(lines, pa.binary()).cast(pa.string()))
        if pc.and_(pc.starts_with(text, "{"), pc.ends_with(text, "}")).false_count:
            return None
        table = arrow_json.read_json(pa.BufferReader(block.data), read, parse)
        if len(table) != len(lines):
            return None
        table.validate(full=True)  # an escape can encode an unpaired surrogate
        cells = flatten_batch(table.combine_chunks().to_batches()[0])
    except pa.ArrowInvalid, InputError:
        return None
    floats = [column for column in cells.values() if pa.types.is_floating(column.type)]
    is_huge = any((pc.max(pc.abs(column)).as_py() or 0) >= 1 << 53 for column in floats)
    if is_huge and _PAST_53_BITS.search(block.data):
        return None
    return Rows(layout, cells, np.arange(block.line, block.line + len(lines)), original=text)


def parse_by_line(
    block: LineBlock, layout: Layout, parse: Callable[[bytes], tuple[dict[str, Any], bytes]]
) -> Iterator[Rows]:
    """Yield the rows of `block`. `parse` returns a line's fields and its JSON form."""
    events: list[dict[str, Any]] = []
    texts: list[bytes] = []
    line_numbers: list[int] = []
    errors: dict[int, str] = {}
    columns: dict[str, Any] = {}

    def build_rows(position: dict[str, Any] | None) -> Rows:
        cells = {name: _build_column([event.get(name) for event in events]) for name in columns}
        original = pa.array(texts, pa.string())
        numbers = np.array(line_numbers, np.int64)
        return Rows(layout, cells, numbers, original, errors=errors, position=position)

    for number, line in enumerate(block.data.splitlines(), block.line):
        if not (line := line.strip().removeprefix(b"\xef\xbb\xbf")):
            continue
        try:
            if block.error:
                raise InputError(block.error)
            event, line = parse(line)
        except InputError as error:
            errors[len(events)] = str(error)
            event = {INPUT: line.decode(errors="backslashreplace")}
            line = orjson.dumps(event)
        columns.update(event)
        events.append(event)
        texts.append(line)
        line_numbers.append(number)
        is_sparse = len(columns) >= len(event) + _MAX_EXTRA_FIELDS
        if is_sparse or len(events) * len(columns) >= MAX_BLOCK_CELLS:
            yield build_rows(None)
            events, texts, line_numbers, errors, columns = [], [], [], {}, {}
    yield build_rows(block.position)


def _build_column(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if types == {int, float}:
        types = {float}
    if len(types) == 1 and (data_type := _TYPES.get(types.pop())):
        try:
            return pa.array(values, data_type)
        except OverflowError, pa.ArrowInvalid:
            pass  # an integer that neither type represents exactly
    # Format floats as Arrow does, so that a value's text does not depend on its block.
    floats = pa.array([value for value in values if type(value) is float], pa.float64())
    formatted = iter(floats.cast(pa.string()).to_pylist())

    def format_value(value: Any) -> str | None:
        if value is None or type(value) is str:
            return value
        return next(formatted) if type(value) is float else json.dumps(value, ensure_ascii=False)

    return pa.array([format_value(value) for value in values], pa.string())
