"""Vectorized parsing of a block of access log lines. The result equals that of `parse_line`."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.io.options import InputError
from odavg_stream.io.read.formats.access_log import LOCAL_TIME, format_iso_time, parse_line
from odavg_stream.io.read.formats.lines import LineBlock
from odavg_stream.io.rows import Layout, Rows

_MIN_LINES = 200  # to amortize the cost of the Arrow calls
_MAX_QUOTED_FIELDS = 16
# Printable ASCII without quotes or backslashes, which needs no escaping in JSON.
_WORD, _QUOTED = r"[!#-\[\]-~]", r' "[ !#-\[\]-~]*"'
_PLAIN_LINE = (
    rf"^[\w.:-]+ [\w.@-]+ [\w.@-]{{1,64}} \[{LOCAL_TIME}\] "
    rf'"[A-Z]+ {_WORD}+ HTTP/[\d.]+" \d{{3}} (\d+|-)'
)


def parse_block(block: LineBlock, layout: Layout) -> Rows | None:
    """Return the rows of `block`, or None unless all its lines have the same fields."""
    lines = block.data.splitlines()
    quoted_count = lines[0].count(b'"') // 2 - 1
    if len(lines) < _MIN_LINES or quoted_count not in (0, *range(2, _MAX_QUOTED_FIELDS)):
        return None
    data = pa.array(lines, pa.binary())
    is_plain = pc.match_substring_regex(data, f"{_PLAIN_LINE}{_QUOTED * quoted_count}$")
    if is_plain.true_count < is_plain.false_count:
        return None
    cells = _split_fields(pc.if_else(is_plain, data, None).cast(pa.string()), quoted_count)
    parts = [part for name, column in cells.items() for part in (f'","{name}":"', column)]
    original = pc.binary_join_element_wise("{" + parts[0][2:], *parts[1:], '"}', "")
    if is_plain.false_count:  # such as escapes and malformed requests, which most logs have
        mask = pc.invert(is_plain)
        others = (
            line.strip().decode(errors="backslashreplace") for line in data.filter(mask).to_pylist()
        )
        try:
            events = list(map(parse_line, others))
        except InputError:
            return None
        if any(list(event) != list(cells) for event in events):
            return None
        for name, column in cells.items():
            cells[name] = pc.replace_with_mask(column, mask, pa.array([e[name] for e in events]))
        texts = pa.array(map(orjson.dumps, events), pa.string())
        original = pc.replace_with_mask(original, mask, texts)
    line_numbers = np.arange(block.line, block.line + len(lines))
    return Rows(layout, cells, line_numbers, original, position=block.position)


def _split_cells(column: pa.Array, separator: str, count: int) -> list[pa.Array]:
    parts = pc.split_pattern(column, separator)
    return [pc.list_element(parts, index) for index in range(count)]


def _split_fields(lines: pa.Array, quoted_count: int) -> dict[str, pa.Array]:
    """Return the columns of `lines`, which match `_PLAIN_LINE` or are null."""
    prefix, request, response, *quoted = _split_cells(lines, '"', 3 + 2 * quoted_count)
    client, ident, user, time, zone = _split_cells(prefix, " ", 5)
    method, url, protocol = _split_cells(request, " ", 3)
    _, status, size = _split_cells(response, " ", 3)
    times = pc.binary_join_element_wise(time, zone, " ").dictionary_encode()
    iso_times = pa.array([format_iso_time(text[1:-1]) for text in times.dictionary.to_pylist()])
    cells = {"client": client, "ident": ident, "user": user, "time": iso_times.take(times.indices)}
    cells |= {"method": method, "path": pc.replace_substring_regex(url, r"\?.*", "")}
    cells |= {"query": pc.replace_substring_regex(url, r"^[^?]*\??", ""), "protocol": protocol}
    cells |= {"status": status, "bytes": pc.replace_substring(size, "-", "0")}
    names = ["referer", "user_agent", *(f"extra_{n}" for n in range(1, quoted_count - 1))]
    return cells | dict(zip(names, quoted[::2], strict=False))
