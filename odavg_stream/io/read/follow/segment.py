"""The read state of one file of a log."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Self

from odavg_stream.io.read.follow.file import LogFile
from odavg_stream.io.read.follow.trim import decode_recent, encode_recent
from odavg_stream.io.read.formats import SourceParser
from odavg_stream.io.rows import Rows

# The attribute for each key of a stored segment.
_ATTRIBUTES = {"position": "position", "fragment": "fragment", "digest": "digest"}
_ATTRIBUTES |= {"ahead": "extra_rows", "taken": "released_size", "stamp": "signature"}
_ATTRIBUTES |= {"unfinished": "is_fragment_truncated", "abandoned": "idle_fragment"}
_ATTRIBUTES |= {"ends_lines": "terminates_lines", "copied": "is_copy", "live": "is_active"}
_ATTRIBUTES |= {"replaced": "is_replaced"}


@dataclass(eq=False)
class LogSegment:
    """One file of a log under any of its names, and how far it has been read."""

    position: dict[str, Any] | None = None
    extra_rows: int = 0  # yielded after `position`, before an incomplete multi-line record
    fragment: str = ""  # the unterminated last line, decoded as Latin-1
    released_size: int = 0  # bytes of a last line that were read without a terminator
    is_fragment_truncated: bool = False  # whether it appears truncated, or had a writer
    terminates_lines: bool = False  # whether the writer is known to terminate complete lines
    idle_fragment: str = ""  # `fragment`, if it was seen in the active file with no writer
    is_copy: bool = False  # made by copytruncate, so it can end at any byte
    is_replaced: bool = False  # overwritten, so the next file can be a trimmed version of it
    recent: bytes = b""  # the text before `position`, to find in a trimmed version
    is_active: bool = False  # whether it had the log's own name when last seen
    signature: list[int] | None = None  # only the inode until the file is fully read
    digest: str | None = None  # of its head, once it is finished

    replayed_rows: int = 0  # yielded by `rows` after `position`
    is_mid_record: bool = False  # whether reading stopped inside a multi-line record
    is_complete: bool | None = None  # the result of `is_line_complete` for its last line
    checked_signature: list[int] | None = None  # for which `is_complete` was computed
    file: LogFile | None = None
    parser: SourceParser | None = None
    rows: Generator[Rows | None] | None = None

    @property
    def is_started(self) -> bool:
        """Whether it must be stored, so that a later run does not read it again."""
        return bool(self.position or self.digest)

    def to_dict(self) -> dict[str, Any]:
        """Return the persistent fields."""
        stored = {key: value for key, name in _ATTRIBUTES.items() if (value := getattr(self, name))}
        if self.recent and (self.is_active or self.is_replaced):
            stored["recent"] = encode_recent(self.recent)
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        fields = {name: stored[key] for key, name in _ATTRIBUTES.items() if key in stored}
        return cls(**fields, recent=decode_recent(stored["recent"]) if "recent" in stored else b"")

    def skip_to(self, position: dict[str, Any], file: LogFile) -> None:
        """Start this segment's `file` at `position`: another segment had the text before it."""
        # The skipped prefix can be too short to identify the file, so add its head's checksum.
        self.position = position | {"start": [len(file.head), file.hash_head()]}
        if self.rows:
            self.rows.close()
        self.rows = None

    def close(self) -> None:
        """Close the file and reset the transient fields."""
        if self.rows:
            self.rows.close()
        if self.file:
            self.file.close()
        self.file = self.parser = self.rows = self.checked_signature = None
        self.replayed_rows, self.is_mid_record = 0, False

    def mark_finished(self, file: LogFile) -> None:
        """Mark this segment's `file` as never to be read again."""
        self.position, self.digest, self.signature = None, file.hash_head(), file.get_signature()
        self.extra_rows, self.fragment = 0, ""
        self.close()
