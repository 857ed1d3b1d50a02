"""The bytes of a file or pipe, as they arrive.

Streams yield ``b""`` while a live input is idle, so that the consumer can commit or stop.
"""

import codecs
import gzip
import io
import itertools
import os
import queue
import re
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import IO, Any

from odavg_stream.io.options import MAX_LINE_BYTES, InputError
from odavg_stream.io.read.compression import GZIP_MAGIC, READ_ERRORS, open_decompressed

BLOCK_BYTES = 1 << 20  # amortizes the per-block overhead, and fits in the CPU cache
POLL_SECONDS = 0.05  # a live input without data for this long is idle
_PIPE_READS = 16  # a pipe delivers 64 KB per read, so this many fill a block
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # tried in order if there is no byte order mark
_LINE_END = re.compile(rb"([\r\n])")
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


class Stopped(Exception):
    """Reading was asked to stop before the input ended."""


def iter_prefetched[T](items: Iterable[T], depth: int, wait: bool = True) -> Generator[list[T]]:
    """Iterate over `items` on a thread, and yield lists of those ready: empty ones while idle.

    With `wait`, closing the generator waits for the item that is being produced.
    """
    buffer, errors = queue.Queue[T](depth), list[BaseException]()

    def produce_items() -> None:
        try:
            with suppress(queue.ShutDown):
                for item in items:
                    buffer.put(item)
        except BaseException as error:
            errors.append(error)
        buffer.shutdown()

    thread = threading.Thread(target=produce_items, daemon=True, context=copy_context())
    thread.start()
    try:
        with suppress(queue.ShutDown):
            while True:
                ready = []
                with suppress(queue.Empty):
                    ready.append(buffer.get(timeout=POLL_SECONDS))
                yield ready + [buffer.get() for _ in range(buffer.qsize())]
        if errors:
            raise errors[0]
    finally:
        buffer.shutdown(immediate=True)
        thread.join(None if wait else 0)


class Source:
    """A file, a pipe, or standard input as "-". Setting `stop` makes reading raise `Stopped`."""

    def __init__(self, path: str, follow: bool = False, stop: threading.Event | None = None):
        self.path = path
        self.name = "standard input" if path == "-" else path
        self.is_file = path != "-" and os.path.isfile(path)
        self.follow = follow and self.is_file
        self.stop = stop or threading.Event()
        self.block_bytes = BLOCK_BYTES
        self.is_growing = self.follow  # whether this or a later run will read appended rows
        self.requires_terminator = follow  # whether an unterminated last line is always held back
        self.bytes_read = 0

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield the decompressed content."""
        self.bytes_read = 0
        try:
            for block in self._read_blocks():
                yield block
                if self.stop.is_set():
                    raise Stopped
        except EOFError:
            raise InputError("the compressed data is truncated") from None
        except READ_ERRORS as error:
            if getattr(error, "errno", None):  # from the system; bz2 and gzip raise without one
                raise
            raise InputError(f"the compressed data is damaged ({error})") from None

    def stop_waiting(self) -> None:
        """Treat the end of the file as final, because it is a document and not a log."""

    def _read_blocks(self) -> Iterator[bytes]:
        if self.path == "-":
            # Unbuffered, or the reading thread would hold the buffer's lock at interpreter exit.
            yield from self._read_pipe(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
            return
        with open(self.path, "rb", buffering=0) as file:
            yield from self._read_file(file) if self.is_file else self._read_pipe(file)

    def _read_pipe(self, file: Any) -> Iterator[bytes]:
        def iter_chunks() -> Iterator[bytes]:
            pipe = io.BufferedReader(file)
            content = gzip.GzipFile(fileobj=pipe) if pipe.peek(1).startswith(GZIP_MAGIC) else pipe
            yield from iter(lambda: content.read1(BLOCK_BYTES // _PIPE_READS), b"")

        yield from map(b"".join, iter_prefetched(iter_chunks(), _PIPE_READS, wait=False))

    def _read_file(self, file: IO[bytes]) -> Iterator[bytes]:
        content = open_decompressed(file, self.path)
        while block := content.read(self.block_bytes):
            self.bytes_read = file.tell()
            yield block


def as_utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Transcode to UTF-8. Without `encoding`, detect it from the first non-ASCII line."""
    buffer = b""
    if encoding is None:
        for block in blocks:
            buffer += block
            if buffer.isascii():
                yield buffer
                buffer = b""
            elif _LINE_END.search(buffer, _find_non_ascii(buffer)) or len(buffer) > MAX_LINE_BYTES:
                break
            elif not block:
                yield b""
        if not buffer:
            return
        encoding = _detect_encoding(buffer)
    blocks = itertools.chain([buffer] if buffer else [], blocks)
    if codecs.lookup(encoding).name == "utf-8":
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for block in blocks:
        yield decoder.decode(block).encode()
    yield decoder.decode(b"", final=True).encode()


def _find_non_ascii(data: bytes) -> int:
    return next(_NOT_ASCII.finditer(data)).start()


def _detect_encoding(data: bytes) -> str:
    from bs4 import UnicodeDammit

    line = b"".join(_LINE_END.split(data[_find_non_ascii(data) :], 1)[:2])
    units = line[: len(line) // 2 * 2].ljust(4)  # complete UTF-16 code units, longer than a BOM
    return str(UnicodeDammit(units, user_encodings=_ENCODINGS).original_encoding)
