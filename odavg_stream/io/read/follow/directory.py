"""Discovery of a log's rotated files by their names."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import time
from typing import NamedTuple

_SEQUENCE = r"[-._](\d[\dT:._-]*Z?)"
_COMPRESSED = r"(?:\.gz|\.bz2|\.xz|\.zst)?"
_SQLITE_SUFFIXES = ("-journal", "-wal", "-shm")  # auxiliary files of a state database
_MTIME_RESOLUTION = 2  # seconds, on the coarsest file systems
_MAX_EXTRA_PATHS = 4  # a log has few rotation schemes
_DATE_DIGITS = 6  # a shorter number in a name is a rotation count

_Parsed = tuple[tuple[int, ...], bool]  # the `sequence` and `is_ambiguous` of a `FileEntry`
_Name = tuple[str, tuple[int, ...], bool]  # the same, after its path


def get_signature(status: os.stat_result) -> list[int]:
    """Return the inode, size and modification time, which a rename preserves."""
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class FileEntry(NamedTuple):
    """A file with the log's name (the active file), or with a name derived from it."""

    path: str
    signature: list[int]
    is_active: bool
    sequence: tuple[int, ...] = ()  # the count or date in its name, if any
    is_ambiguous: bool = False  # named like data-2.csv, which can be an unrelated table

    @property
    def is_dated(self) -> bool:
        """Whether `sequence` is a date."""
        return len("".join(map(str, self.sequence))) >= _DATE_DIGITS


def sort_oldest_first(files: list[FileEntry], older: Sequence[tuple] = ()) -> list[FileEntry]:
    """Sort dates ascending, and counts descending unless the `older` sequences are all lower."""
    counts_up = bool(older) and all(entry.sequence > max(older) for entry in files)
    is_ascending = counts_up or all(entry.is_dated for entry in files)
    return sorted(files, key=lambda entry: entry.sequence, reverse=not is_ascending)


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def _strip_compression(name: str) -> str:
    return re.sub(f"{_COMPRESSED}$", "", name)


def _is_similar(*names: str) -> bool:
    """Return whether `names` differ only in their numbers and compression suffixes."""
    return len({re.sub(r"\d+", "0", _strip_compression(name)) for name in names}) == 1


def _parse_sequence(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _parse_rotated_name(log: Path, name: str) -> _Parsed | None:
    if not name.startswith(log.stem):
        return None
    stem, suffix = re.escape(log.stem), re.escape(log.suffix)
    appended = re.fullmatch(f"{stem}{suffix}(?:{_SEQUENCE}{_COMPRESSED}|[-._].+)", name)
    match = appended or re.fullmatch(f"{stem}{_SEQUENCE}{suffix}{_COMPRESSED}", name)
    return (_parse_sequence(match[1] or ""), not appended) if match else None


class LogDirectory:
    """Lists a log's files, other than `excluded_paths`, which are this run's state and outputs."""

    def __init__(self, path: str, excluded_paths: Iterable[str | os.PathLike[str]]) -> None:
        self._path, self._log = path, Path(path)
        self._excluded_paths = {os.path.realpath(name) for name in excluded_paths}
        self._listings: dict[Path, tuple[int, list[_Name]]] = {}
        self.extra_paths: list[str] = []  # other rotation targets, relative to the log's directory

    def list_files(self) -> list[FileEntry]:
        """Return the non-empty files, one entry for each inode, with the active file first."""
        names = [(self._path, (), False), *self._list_names(self._log, _parse_rotated_name)]
        if self._log.is_symlink():
            names += self._list_names(self._log.resolve(), _parse_rotated_name)
        for extra in (self._log.parent / name for name in self.extra_paths):
            if self._is_rotated_name(extra.name):
                names += self._list_names(extra, self._parse_similar_name)
            else:
                names.append((str(extra), (), False))
        paths, by_inode = {name[0] for name in names}, dict[int, FileEntry]()
        for path, sequence, ambiguous in names:
            uncompressed, is_active = _strip_compression(path), path == self._path
            if uncompressed != path and uncompressed in paths and not is_active:
                continue  # it is still being compressed
            with suppress(FileNotFoundError):
                if (status := os.stat(path)).st_size and stat.S_ISREG(status.st_mode):
                    entry = FileEntry(path, get_signature(status), is_active, sequence, ambiguous)
                    by_inode.setdefault(status.st_ino, entry)
        return list(by_inode.values())

    def find_moved_files(self, inode: int | None) -> list[FileEntry]:
        """Return unlisted files, also in subdirectories, that the log can have been moved to."""
        log, candidates = self._log, []
        subdirectories = [Path(entry) for entry in _scan_directory(log.parent) if entry.is_dir()]
        linked = [log.resolve().parent] if log.is_symlink() else []
        for directory in dict.fromkeys([log.parent, *linked, *subdirectories]):
            for entry in _scan_directory(directory):
                is_likely = entry.inode() == inode or self._is_rotated_name(entry.name)
                if is_likely and entry.is_file() and not self._is_excluded(entry.path):
                    with suppress(OSError):
                        signature = get_signature(entry.stat())
                        candidates.append(FileEntry(str(Path(entry)), signature, False))
        listed_inodes = {entry.signature[0] for entry in self.list_files()}
        return [entry for entry in candidates if entry.signature[0] not in listed_inodes]

    def add_path(self, moved: FileEntry) -> None:
        """Include a result of `find_moved_files`, and similarly named files, in `list_files`."""
        name = os.path.relpath(moved.path, self._log.parent)
        self.extra_paths = [*self.extra_paths, name][-_MAX_EXTRA_PATHS:]

    def _is_rotated_name(self, name: str) -> bool:
        """Return whether `name` is like that of a rotated file, or of the log's symlink target."""
        if any(_parse_rotated_name(self._log, name) or ()):
            return True
        return self._log.is_symlink() and _is_similar(name, self._log.readlink().name)

    def _parse_similar_name(self, sibling: Path, name: str) -> _Parsed | None:
        sequence = _parse_sequence(_strip_compression(name).removeprefix(self._log.stem))
        return (sequence, False) if _is_similar(name, sibling.name) else None

    def _list_names(self, sibling: Path, parse: Callable[..., _Parsed | None]) -> list[_Name]:
        """Return the names beside `sibling` that `parse` accepts, cached by mtime."""
        if not (directory := sibling.parent).is_dir():
            return []
        mtime = directory.stat().st_mtime_ns
        listed_mtime, names = self._listings.get(sibling, (None, []))
        if listed_mtime != mtime:
            is_stable = time() - mtime / 1e9 > _MTIME_RESOLUTION
            parsed = ((str(Path(e)), parse(sibling, e.name)) for e in _scan_directory(directory))
            names = [(p, *parts) for p, parts in parsed if parts and not self._is_excluded(p)]
            self._listings[sibling] = mtime if is_stable else -1, names
        return names

    def _is_excluded(self, path: str) -> bool:
        # Closing any descriptor of the state file would release this process's lock on it.
        for excluded in self._excluded_paths:
            with suppress(OSError):
                if os.path.samefile(path, excluded):
                    return True
        return path.endswith(_SQLITE_SUFFIXES)
