"""An append-only output file in which a resumed run writes no duplicate lines."""

import io
import os
import tempfile
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from odavg_stream.io.read.follow.directory import LogDirectory
from odavg_stream.io.read.formats import get_extension_format
from odavg_stream.io.read.source import BLOCK_BYTES
from odavg_stream.io.write import rotated
from odavg_stream.saving import PathLike

Identity = Callable[[bytes], Hashable]
_HINT = "move it, or write to another file"


def is_appendable(path: PathLike) -> bool:
    """Return whether `path` names an uncompressed text format."""
    return get_extension_format(str(path)) != "parquet" and Path(path).suffix.lower() != ".gz"


class _UncommittedLines:
    """The lines after a saved position. Some may have been written by a killed run."""

    def __init__(self, identity: Identity | None) -> None:
        # Keep a copy, because the files can be rotated again during the replay.
        self.lines = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
        self._identity, self._size = identity, 0
        self._identities: set[Hashable] = set()

    def start_matching(self, offset: int) -> None:
        """Mark `lines` as complete, and as already matched up to `offset`."""
        self._size = self.lines.tell()
        self.lines.seek(offset)
        if self._identity:
            self._identities = {self._identity(line) for line in self.lines if line.endswith(b"\n")}

    def get_offset(self) -> int | None:
        """Return the offset for a later run's `start_matching`, or None if no line is left."""
        if self._identity:
            return 0 if self._identities else None
        return self.lines.tell() if self.lines.tell() < self._size else None

    def remove_written(self, data: bytes) -> bytes:
        """Return the lines of `data` that have not been written yet."""
        if self.get_offset() is None:
            return data
        if self._identity:
            unwritten = []
            for line in io.BytesIO(data):
                if (identity := self._identity(line)) not in self._identities:
                    unwritten.append(line)
                self._identities.discard(identity)
            return b"".join(unwritten)
        offset = 0
        for line in io.BytesIO(data):
            if line not in iter(self.lines.readline, b""):
                break
            offset += len(line)
        return data[offset:]

    def clear(self) -> None:
        """Stop matching lines."""
        self._size = 0
        self._identities.clear()


class GrowingFile:
    """A text file that other programs may also append to, or rotate.

    A killed run leaves lines after its last saved `position`. The next run keeps them, and skips
    them when it produces them again. Lines are matched by content and order or, with `identity`,
    by its result in any order. `excluded_paths` are never treated as rotated files.

    `resumed` is whether this is the file of `position`, and `was_rotated` whether rotated files
    may contain lines that this run will produce.
    """

    def __init__(
        self,
        path: PathLike,
        position: dict[str, Any] | None,
        identity: Identity | None = None,
        excluded_paths: Iterable[PathLike] = (),
    ) -> None:
        self.path, self._display_name = Path(path).resolve(), path
        if not is_appendable(self.path):
            raise ValueError(f"cannot append to {path}; use .csv, .tsv or .jsonl")
        self._is_new = not self.path.exists()
        self._header = b""
        self._has_ended = self.resumed = self.was_rotated = False
        self._directory = LogDirectory(str(self.path), excluded_paths)
        self._saved_position = position or {}
        self._open_file()
        self._uncommitted = _UncommittedLines(identity)
        try:
            if position:
                self._resume_from(position)
        except BaseException:
            self.close()
            raise

    def _open_file(self) -> None:
        self._file = open(self.path, "a+b")  # noqa: SIM115
        self._has_written = False

    def _read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _resume_from(self, saved: dict[str, Any]) -> None:
        """Collect the lines written after position `saved`. Reject a file that was replaced."""
        size, end = saved["size"], self._file.seek(0, os.SEEK_END)
        is_same_name = Path(saved["path"]).name == self.path.name
        was_blank = saved.get("blank", not size)
        # The checksum identifies a moved file, unless that file was empty.
        has_tail = rotated.hash_tail(self._read_at, size) == saved["tail"]
        self.resumed = bool(end and has_tail and (size or is_same_name))
        if self.resumed and (saved.get("header") or {}).get("columns"):
            self._file.seek(0)
            self._header = self._file.readline()
        if not (self.resumed or is_same_name):
            return
        may_be_rotated = is_same_name and (was_blank or not has_tail)
        files = rotated.find_files_since(self._directory, saved) if may_be_rotated else []
        if end and not (has_tail or was_blank or files or "passed" in saved):
            raise ValueError(f"{self._display_name} has changed since the state was saved; {_HINT}")
        if not saved.get("ended"):
            lines = self._uncommitted.lines
            rotated.copy_rotated(files, lines)
            self.was_rotated = lines.tell() > 0
            rotated.copy_from(self._read_at, size if has_tail and not was_blank else 0, lines)
            is_located = has_tail or was_blank or any(start for _, start in files)
            self._uncommitted.start_matching(saved.get("passed", 0) if is_located else 0)

    def start(self, header: bytes) -> None:
        """Write `header` if it is absent. Raise `ValueError` if the file has another header."""
        existing = self._read_at(0, len(header))
        if not header.startswith(existing):
            raise ValueError(f"{self._display_name} has other columns than this run; {_HINT}")
        self._file.write(header[len(existing) :])
        self._file.flush()
        self._header, self._is_new = header, False

    def write(self, data: bytes) -> int:
        """Append the complete lines of `data` that the file does not contain yet."""
        if unwritten := self._uncommitted.remove_written(data):
            self._reopen_if_rotated()
            if not self._has_written:
                unwritten = self._complete_last_line(unwritten)
            # A single write, so that another writer cannot interleave within a line.
            self._file.write(unwritten)
            self._file.flush()
            self._has_written = True
        return len(data)

    def _complete_last_line(self, data: bytes) -> bytes:
        """Terminate an incomplete last line, with its remainder if `data` starts with it."""
        first = data[: data.find(b"\n") + 1]
        start = max(self._file.seek(0, os.SEEK_END) - len(first), 0)
        fragment = self._read_at(start, len(first)).rpartition(b"\n")[2]
        if not fragment or (self._saved_position and first.startswith(fragment)):
            return data[len(fragment) :]
        return b"\n" + data

    def _reopen_if_rotated(self) -> None:
        """Reopen the path if the file was rotated, or replaced by an editor."""
        status = os.fstat(self._file.fileno())
        with suppress(FileNotFoundError):
            if os.path.samestat(self.path.stat(), status) and status.st_size:
                return
        if self._has_written:  # the replay is complete, so the remaining lines are another writer's
            self._uncommitted.clear()
        self._file.close()
        self._open_file()
        if self._header:
            self.start(self._header)

    def flush(self) -> None:
        """Do nothing: `write` already flushes."""

    def mark_ended(self, is_caught_up: bool = False) -> None:
        """Record that nothing will be written after the next `get_position`.

        If `is_caught_up`, a killed run's lines are all replayed, so the rest are another writer's.
        """
        self._has_ended = True
        if is_caught_up:
            self._uncommitted.clear()

    def get_position(self) -> dict[str, Any]:
        """Sync the file, and return the position after which a later run looks for its lines."""
        os.fsync(self._file.fileno())
        if (offset := self._uncommitted.get_offset()) is not None:
            return self._saved_position | {"path": str(self.path), "passed": offset}
        digests, status = rotated.list_digests(self._directory), os.fstat(self._file.fileno())
        return {
            "path": str(self.path),
            "size": status.st_size,
            "tail": rotated.hash_tail(self._read_at, status.st_size),
            "inode": status.st_ino,
            "blank": status.st_size <= len(self._header),  # empty or only a header
            "rotated": digests,
            "ended": self._has_ended,
        }

    def close(self) -> None:
        """Close the file, and delete it if this run created it and failed before writing."""
        is_empty = not self._file.seek(0, os.SEEK_END)
        self._file.close()
        self._uncommitted.lines.close()
        if self._is_new and is_empty and not self._has_ended:
            self.path.unlink(missing_ok=True)
