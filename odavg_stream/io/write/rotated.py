"""Recovery of the lines that were written after a saved output position, across rotations."""

import hashlib
import itertools
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from typing import IO, Any

from odavg_stream.io.read.compression import READ_ERRORS
from odavg_stream.io.read.follow import LogFile
from odavg_stream.io.read.follow.directory import FileEntry, LogDirectory, sort_oldest_first
from odavg_stream.io.read.source import BLOCK_BYTES

_TAIL_BYTES = 4096  # enough to identify the file that an earlier run wrote
_MAX_CACHED_DIGESTS = 1 << 14

ReadAt = Callable[[int, int], bytes]  # takes an offset and a size


def hash_tail(read: ReadAt, size: int) -> str:
    """Return a checksum of the bytes just before offset `size`."""
    return hashlib.sha256(read(max(size - _TAIL_BYTES, 0), min(size, _TAIL_BYTES))).hexdigest()


def copy_from(read: ReadAt, offset: int, target: IO[bytes]) -> bytes:
    """Copy everything after `offset` to `target`, and return the last byte."""
    block = b""
    while data := read(offset, BLOCK_BYTES):
        offset, block = offset + target.write(data), data
    return block[-1:]


@lru_cache(_MAX_CACHED_DIGESTS)  # every commit lists the rotated files
def _hash_head(path: str, *signature: int) -> str:
    with closing(LogFile(path)) as file:
        return file.hash_head()


def _get_digest(entry: FileEntry) -> str:
    with suppress(*READ_ERRORS):
        return _hash_head(entry.path, *entry.signature)
    return ""


def list_digests(directory: LogDirectory) -> list[str]:
    """Return checksums that identify the rotated files after renaming or compression."""
    return [_get_digest(entry) for entry in directory.list_files() if entry.sequence]


def find_files_since(directory: LogDirectory, saved: dict[str, Any]) -> list[tuple[FileEntry, int]]:
    """Return the rotated files written after `saved`, oldest first, each with its start offset."""
    files, inode = [e for e in directory.list_files() if not e.is_active], saved.get("inode")
    new = sort_oldest_first([entry for entry in files if entry.sequence])
    for digest in saved.get("rotated", list_digests(directory)):
        if same := [entry for entry in new if _get_digest(entry) == digest]:
            new.remove(same[0])
    # A manually moved file can have any name.
    moved = [e for e in files + directory.find_moved_files(inode) if e.signature[0] == inode]
    if saved.get("blank"):  # a blank file has no identifying content
        first, offset = [entry for entry in moved if not entry.sequence], 0
    else:
        others = sorted(files, key=lambda entry: (not entry.sequence, -entry.signature[2]))
        matching = (entry for entry in [*moved, *new, *others] if _has_tail(entry, saved))
        first, offset = list(itertools.islice(matching, 1)), saved["size"]
    # A name like out-2.csv could also be the output of another run.
    if not any(entry.is_ambiguous for entry in [*first, *moved]):
        new = [entry for entry in new if entry.is_dated or not entry.is_ambiguous]
    read_sequences = [entry.sequence for entry in first if entry.sequence]
    later = sort_oldest_first([entry for entry in new if entry not in first], read_sequences)
    return [(entry, offset) for entry in first] + [(entry, 0) for entry in later]


def _has_tail(entry: FileEntry, saved: dict[str, Any]) -> bool:
    with suppress(*READ_ERRORS), closing(LogFile(entry.path)) as file:
        return hash_tail(file.read_at, saved["size"]) == saved["tail"]
    return False


def copy_rotated(files: list[tuple[FileEntry, int]], target: IO[bytes]) -> None:
    """Copy the lines that `find_files_since` located to `target`."""
    for entry, offset in files:
        with suppress(*READ_ERRORS), closing(LogFile(entry.path)) as file:
            if copy_from(file.read_at, offset, target) not in b"\n":
                target.write(b"\n")
