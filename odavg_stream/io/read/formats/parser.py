"""Format detection, and dispatch to each format's reader."""

import itertools
import logging
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from odavg_stream.formatting import quote_text
from odavg_stream.io.data_gaps import data_gap_logger
from odavg_stream.io.options import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    MAX_LINE_BYTES,
    InputError,
    ReadOptions,
)
from odavg_stream.io.read.formats import converted, documents, last_line, logs, parquet, workbook
from odavg_stream.io.read.formats.delimited import decode_lines, escape_undecodable, read_delimited
from odavg_stream.io.read.formats.jsonl import read_jsonl
from odavg_stream.io.read.formats.layout import HEAD_LINES, find_layout
from odavg_stream.io.read.formats.lines import LineBlock, PrefixChecksums, split_line_blocks
from odavg_stream.io.read.formats.parquet_table import inspect_table
from odavg_stream.io.read.source import Source, as_utf8
from odavg_stream.io.rows import Layout, Rows

logger = logging.getLogger(__name__)

_WIDE_COLUMNS = 100  # wider tables get larger blocks, to amortize the per-column overhead
_HEAD_CHARACTERS = 1 << 19  # limits the lines sampled from a very wide table
_EXTENSIONS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet", ".pq": "parquet"}
_EXTENSIONS |= dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl")
LINE_READERS = {"csv": read_delimited, "jsonl": read_jsonl}
LINE_READERS |= dict.fromkeys(logs.LOG_FORMATS, logs.read_log)


def get_extension_format(path: str | Path) -> str | None:
    """Return the format for a file's extension, ignoring a final .gz."""
    return _EXTENSIONS.get(Path(str(path).lower().removesuffix(".gz")).suffix)


def _peek_head(blocks: Iterator[bytes], size: int) -> Generator[None, None, tuple[bytes, Iterator]]:
    """Wait for `size` bytes or a complete line. Return those bytes, and all of `blocks`."""
    head = b""
    for block in blocks:
        head += block
        if len(head) >= size or b"\n" in head:
            break
        yield None
    return head, itertools.chain([head] if head else [], blocks)


class SourceParser:
    """Parses one source. If `resumable`, rows get a `position` from which a later run resumes.

    `layout` is that of the previous file, whose column names apply if this one has no header.
    `report` gets the messages about a missing header and about rows that are not events.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        resumable: bool = False,
        layout: Layout | None = None,
        report: Callable[[str], None] = logger.info,
    ) -> None:
        self.source, self.options, self.resumable = source, options, resumable
        self._format = options.format or get_extension_format(source.path)
        self._previous_layout = layout
        self.checksums: PrefixChecksums | None = None
        self.layout: Layout | None = None
        self.is_resumed, self._report = False, report

    def iter_rows(self, position: dict[str, Any] | None = None) -> Generator[Rows | None]:
        """Yield the rows after `position`, or all if the input changed, and None while idle."""
        position = position or {}
        head, blocks = yield from _peek_head(self.source.iter_blocks(), len(parquet.MAGIC))
        if self._format == "parquet" or (head.startswith(parquet.MAGIC) and b"\x15" in head[:8]):
            yield from self._read_parquet(blocks, position)
            return
        if workbook.is_workbook(head):
            self.options, self._format = replace(self.options, format="csv", delimiter=","), "csv"
        text = self.iter_text(blocks)
        checksums = PrefixChecksums() if self.resumable else None
        if "marks" in position and checksums:
            is_file = self.source.is_file
            self.is_resumed, text = yield from checksums.verify_prefix(position, text, is_file)
            if not self.is_resumed:
                checksums, text = PrefixChecksums(), self.iter_text() if is_file else text
        self.checksums = checksums
        if "layout" in position:
            self._previous_layout = Layout(**position["layout"])
        if self.is_resumed:
            yield None
            self.layout, line = self._previous_layout, position["line"]
            should_repeat = partial(self._should_repeat_line, line)
            lines = split_line_blocks(text, line, checksums, position["unended"], should_repeat)
        else:
            lines = yield from self._detect_layout(split_line_blocks(text, 1, checksums))
        if (layout := self.layout) is None:
            return
        if checksums and self.source.is_growing and not self.source.is_file:
            lines = itertools.takewhile(partial(self._can_parse_now, layout, checksums), lines)
        if len(layout.names) > _WIDE_COLUMNS:
            self.source.block_bytes = MAX_LINE_BYTES
        stored_layout = {"layout": asdict(layout)}
        for rows in LINE_READERS[layout.format](lines, layout):
            if rows is not None and rows.position:
                rows.position = rows.position | stored_layout
            yield rows

    def iter_text(self, blocks: Iterator[bytes] | None = None) -> Iterator[bytes]:
        """Yield the source as UTF-8. A workbook becomes CSV, and a JSON document JSON Lines."""
        blocks, options = blocks or self.source.iter_blocks(), self.options
        while (first := next(blocks, None)) == b"":
            yield b""
        if first is None:
            return
        blocks = itertools.chain([first], blocks)
        if workbook.is_workbook(first):
            yield from workbook.as_csv(self._read_all(blocks), options.sheet)
        elif self._format in ("csv", "tsv", *logs.LOG_FORMATS):
            yield from as_utf8(blocks, options.encoding)
        else:
            is_complete = self.source.is_file and not self.source.is_growing
            text = as_utf8(blocks, options.encoding)
            yield from documents.as_lines(text, self._read_all, self._select_events, is_complete)

    def _select_events(self, rows: Iterable[Any]) -> Iterable[Any]:
        self._format = "jsonl"  # even if all of the first lines are empty
        may_have_header = self.options.header is not False
        return converted.select_events(rows, may_have_header, self.source.name, self._report)

    def _can_parse_now(self, layout: Layout, checksums: PrefixChecksums, block: LineBlock) -> bool:
        """Return False for a truncated last line of a pipe, which is left to a later run."""
        if block.position and block.position["unended"] and block.data.strip():
            # An unpaired quote can also close a multi-line cell.
            in_quote = layout.format == "csv" and block.data.count(b'"') % 2 == 1
            if last_line.is_line_complete(checksums.recent, layout, in_quote) is False:
                logger.warning(last_line.describe_deferred_line(self.source.name))
                return False
        return True

    def _should_repeat_line(self, line: int, prefix: bytes, rest: bytes) -> bool:
        """Report a line that has grown. It is read again only if `prefix` was not scored."""
        message = f"line {line:,} of {self.source.name} has grown"
        if self.layout and last_line.is_row(prefix, self.layout):
            suffix = quote_text(rest.decode(errors="replace").rstrip())
            data_gap_logger.warning(f"{message} by {suffix} after scoring, and is not rescored")
            return False
        logger.info(f"{message} since it was read; reading it again")
        return True

    def _read_all(self, blocks: Iterator[bytes]) -> bytes:
        """Load an input that cannot be parsed incrementally."""
        if self.source.follow:
            raise InputError("--follow cannot read a workbook or JSON document: it does not grow")
        self.source.stop_waiting()
        data = bytearray()
        for block in blocks:
            data += block
            if len(data) > MAX_DOCUMENT_BYTES:
                raise InputError(DOCUMENT_TOO_LARGE)
        return bytes(data)

    def _read_parquet(self, blocks: Iterator[bytes], position: dict) -> Iterator[Rows | None]:
        self.layout, path = Layout("parquet"), self.source.path
        if self.source.follow:
            raise InputError("--follow cannot read a Parquet file: it does not grow")
        with tempfile.TemporaryDirectory(prefix="odavg-") as spool_directory:
            if not self.source.is_file or not parquet.is_parquet(path):
                path = str(Path(spool_directory, "input"))  # the metadata is at the file's end
                with open(path, "wb") as spool:
                    for block in blocks:
                        spool.write(block)
                        yield None
            digest = parquet.hash_file(path) if self.resumable else None
            self.is_resumed = digest is not None and position.get("digest") == digest
            yield None
            with parquet.open_parquet(path) as file:
                row_bytes = Path(path).stat().st_size / max(file.metadata.num_rows, 1)
                table = inspect_table(path, file, self.options)
            skip = position["done"] if self.is_resumed else 0
            for row_count, rows in table.iter_events(
                parquet.read_parquet(path, skip=skip), self.source.name, self._report
            ):
                self.source.bytes_read = round(row_count * row_bytes)
                rows.position = {"digest": digest, "done": row_count} if digest else None
                yield rows
                if self.source.stop.is_set():
                    return

    def _detect_layout(self, blocks: Iterator[LineBlock]) -> Generator[None, None, Iterator]:
        """Set `layout` from the first lines, and return the blocks below the header."""
        options, examined_count = self.options, 0
        blocks = _skip_lines(blocks, options.skip_rows)
        is_table = self._format or options.delimiter or options.header is not None
        # A log's next file can start with a few other lines, such as the end of a stack trace.
        follows_log = self._previous_layout and self._previous_layout.is_log
        head: list[LineBlock] = []
        lines: list[str] = []
        for block in itertools.chain(blocks, [None]):
            if block and block.data:
                if block.error and not any(map(str.strip, lines)):
                    raise InputError(f"line {block.line}: {block.error}")
                head.append(block)
                sample = block.data.splitlines(keepends=True)[: HEAD_LINES - len(lines)]
                lines += map(escape_undecodable, decode_lines(b"".join(sample)))
            first = next(filter(None, map(str.strip, lines)), "")
            is_json = self._format == "jsonl" or (first[:1] == "{" and not options.format)
            is_full = len(lines) >= HEAD_LINES or sum(map(len, lines[2:])) > _HEAD_CHARACTERS
            if (first or is_full) and (is_json or self._format in logs.LOG_FORMATS):
                self.layout = Layout("jsonl" if is_json else str(self._format))
                return itertools.chain(head, blocks)
            if block is None or is_full or (not block.data and len(lines) > examined_count):
                if not is_table and (log_format := logs.detect_log_format(lines)):
                    self.layout = Layout(log_format)
                    return itertools.chain(head, blocks)
                layout, header_end, has_data = find_layout(lines, options, self._format == "tsv")
                examined_count = len(lines)
                if layout.names and ((has_data and not follows_log) or is_full or block is None):
                    layout.titles += options.skip_rows
                    self.layout = self._inherit_names(layout)
                    blocks = itertools.chain(head, blocks)
                    return _skip_lines(blocks, options.skip_rows + header_end)
                if is_full:
                    raise InputError(f"no table starts in {len(lines)} lines; give --skip-rows")
            yield None
        return iter(())

    def _inherit_names(self, layout: Layout) -> Layout:
        """Give a file without a header the column names of the previous file."""
        previous, name = self._previous_layout, self.source.name
        if previous and not layout.has_header and len(previous.names) == len(layout.names):
            return replace(layout, names=previous.names, header=previous.header)
        if not layout.has_header and self.options.header is None:
            self._report(f"{name} has no header; if its first row is one, give --header")
        if layout.titles > self.options.skip_rows:
            self._report(f"the table in {name} starts at line {layout.titles + 1}")
        return layout


def _skip_lines(blocks: Iterator[LineBlock], line_count: int) -> Iterator[LineBlock]:
    for block in blocks:
        skip = max(line_count + 1 - block.line, 0)
        if not skip or not block.data:
            yield block
        elif skip < block.line_count:
            data = b"".join(block.data.splitlines(keepends=True)[skip:])
            remaining = block.line_count - skip
            yield block._replace(data=data, line=block.line + skip, line_count=remaining)
