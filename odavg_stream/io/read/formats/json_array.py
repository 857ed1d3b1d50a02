"""Row-by-row parsing of a JSON array that is too large to load as Python objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from odavg_stream.io.options import MAX_LINE_BYTES, InputError

_DECODER = json.JSONDecoder()
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_OBJECT_ARRAY = re.compile(r"\[\s*\{")
_TOO_COMPLEX = (
    "the JSON document has too many values to load, and is not one array of rows of up to "
    f"{MAX_LINE_BYTES >> 20} MiB each; save it as CSV, JSON Lines or Parquet"
)


class _JsonScanner:
    """Decodes consecutive values through a sliding window, which limits the size of each."""

    def __init__(self, text: str) -> None:
        self.text, self.index = text, 0
        self._window, self._window_start = "", 0

    def skip_whitespace(self) -> None:
        if match := _WHITESPACE.match(self.text, self.index):
            self.index = match.end()

    def accept_token(self, token: str) -> bool:
        """Skip the character `token` if it comes next, and return whether it did."""
        self.skip_whitespace()
        is_next = self.text.startswith(token, self.index)
        self.index += is_next
        return is_next

    def decode_value(self) -> Any:
        """Return the next value. Raise `InputError` if it is invalid or exceeds the window."""
        self.skip_whitespace()
        if not self._window or self.index - self._window_start > MAX_LINE_BYTES:
            self._window = self.text[self.index : self.index + 2 * MAX_LINE_BYTES]
            self._window_start = self.index
        try:
            value, end = _DECODER.raw_decode(self._window, self.index - self._window_start)
        except json.JSONDecodeError as error:
            raise InputError(f"{_TOO_COMPLEX} (character {self.index + 1}: {error.msg})") from None
        self.index = self._window_start + end
        return value


def iter_array_rows(text: str) -> Iterator[Any]:
    """Yield the elements of a top-level array, or of an object's one large array of objects.

    >>> list(iter_array_rows('[{"a": 1}, {"a": 2}]'))
    [{'a': 1}, {'a': 2}]
    """
    scanner = _JsonScanner(text)
    if scanner.accept_token("{"):
        _skip_small_members(scanner)
    prefix = text[: scanner.index]
    if not scanner.accept_token("["):
        raise InputError(_TOO_COMPLEX)
    yield scanner.decode_value()
    while scanner.accept_token(","):
        yield scanner.decode_value()
    if len(text) - scanner.index > MAX_LINE_BYTES:
        raise InputError(_TOO_COMPLEX)
    json.loads(f"{prefix}[{text[scanner.index :]}")  # validates the text around the rows


def _skip_small_members(scanner: _JsonScanner) -> None:
    """Advance to the first member value that exceeds the window: an array of objects."""
    while scanner.index <= MAX_LINE_BYTES:
        scanner.decode_value()
        scanner.accept_token(":")
        try:
            scanner.decode_value()
        except InputError:
            if _OBJECT_ARRAY.match(scanner.text, scanner.index):
                return
            raise
        scanner.accept_token(",")
    raise InputError(_TOO_COMPLEX)
