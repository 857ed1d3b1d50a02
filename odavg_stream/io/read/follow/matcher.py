"""Matching of a log's known segments to the files that now exist."""

from collections.abc import Container
from threading import Event
from typing import Any

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.follow.directory import FileEntry, sort_oldest_first
from odavg_stream.io.read.follow.file import FileTruncatedError, LogFile
from odavg_stream.io.read.follow.segment import LogSegment
from odavg_stream.io.read.formats import SourceParser
from odavg_stream.io.read.formats.lines import PrefixChecksums

_SINGLE_BACKUP_SUFFIXES = (".old", ".prev", ".previous", ".last")


def _has_overwritten(entry: FileEntry, segment: LogSegment) -> bool:
    """Return whether `entry` is a later rotation to the single backup name of `segment`."""
    signature = segment.file.get_signature() if segment.file else segment.signature or []
    is_newer = len(signature) > 2 and entry.signature[2] >= signature[2]
    return is_newer and entry.path.endswith(_SINGLE_BACKUP_SUFFIXES)


class FileMatcher:
    """Matches `segments` to `entries` by inode, then by content. It modifies no segment."""

    def __init__(
        self,
        entries: list[FileEntry],
        segments: list[LogSegment],
        options: ReadOptions,
        stop: Event,
    ) -> None:
        self._options, self._unmatched = options, list(entries)
        self.matches: dict[LogSegment, FileEntry] = {}
        self.partial_matches: set[LogSegment] = set()  # their file ends before their position
        self.files: dict[str, LogFile] = {}  # opened for comparison, by path
        self.duplicates: list[FileEntry] = []  # copies of other rotated files
        self.unreadable_paths: set[str] = set()
        for segment in segments:
            self._match_by_inode(segment)
        for entry in list(self._unmatched):
            try:
                self.files[entry.path] = LogFile(entry.path, stop)
            except FileNotFoundError:
                pass  # the caller lists the directory again
            except OSError:
                if entry.is_active:
                    raise
                if entry.sequence:
                    self.unreadable_paths.add(entry.path)
            if entry.path not in self.files or not (entry.is_active or self.files[entry.path].head):
                self._unmatched.remove(entry)
        active = [self.files.get(entry.path) for entry in entries if entry.is_active]
        active += [segment.file for segment, entry in self.matches.items() if entry.is_active]
        self._drop_copies(next(filter(None, active), None), segments)
        for is_full in True, False:
            for segment in reversed(segments):
                if segment not in self.matches:
                    self._match_by_content(segment, is_full)
        missing = [s for s in segments if s.is_active and s not in self.matches]
        self.new_entries = [  # that no run has read
            entry
            for entry in self._unmatched
            if entry.sequence or entry.is_active or any(_has_overwritten(entry, s) for s in missing)
        ]

    def close_files(self, keep: Container[LogFile | None] = ()) -> None:
        """Close the files that were opened for comparison, except those in `keep`."""
        for file in self.files.values():
            if file not in keep:
                file.close()

    def _add_match(self, segment: LogSegment, entry: FileEntry) -> None:
        self.matches[segment] = entry
        self._unmatched.remove(entry)

    def _match_by_inode(self, segment: LogSegment) -> None:
        """Match a segment that is open or unchanged, without reading it again."""
        inode = segment.file.signature[0] if segment.file and segment.file.is_intact() else None
        for entry in self._unmatched:
            is_unchanged = entry.signature == segment.signature and not entry.is_active
            if entry.signature[0] == inode or is_unchanged:
                return self._add_match(segment, entry)

    def _drop_copies(self, active: LogFile | None, segments: list[LogSegment]) -> None:
        """Exclude backups, and the copy that copytruncate makes before it truncates the log."""
        known_inodes = {segment.signature[0] for segment in segments if segment.signature}
        inactive = [entry for entry in self._unmatched if not entry.is_active]
        rotated_files = [self.files[entry.path] for entry in inactive if entry.sequence]
        for entry in inactive:
            file = self.files[entry.path]
            if entry.sequence and entry.signature[0] in known_inodes:
                continue
            if active and file.is_prefix_of(active, is_proper=False):
                self._unmatched.remove(entry)
            elif any(file.is_prefix_of(other, is_proper=True) for other in rotated_files):
                self._unmatched.remove(entry)
                self.duplicates.append(entry)

    def _match_by_content(self, segment: LogSegment, is_full: bool) -> None:
        """Match a file that has all of the segment's text or, unless `is_full`, a prefix."""
        inode, position = segment.signature and segment.signature[0], segment.position
        rotated = self.sort_entries([entry for entry in self._unmatched if entry.sequence])
        rotated.sort(key=lambda entry: entry.signature[0] != inode)
        for entry in rotated + [entry for entry in self._unmatched if not entry.sequence]:
            file = self.files[entry.path]
            if segment.digest:
                is_match = not (is_full or entry.is_active) and file.hash_head() == segment.digest
            elif not position or (entry.is_active and not (segment.is_active and is_full)):
                is_match = False
            elif "marks" not in position:
                is_match = entry.is_active  # Parquet, whose reader verifies the content
            else:
                is_candidate = is_full or segment.is_active
                is_match = is_candidate and self._has_text(file, position, is_full)
            if is_match:
                if not is_full:
                    self.partial_matches.add(segment)
                return self._add_match(segment, entry)

    def _has_text(self, file: LogFile, position: dict[str, Any], is_full: bool) -> bool:
        size, digest = position.get("start", (0, file.hash_head(0)))
        if file.hash_head(size) != digest:
            return False
        checksums, text = PrefixChecksums(), SourceParser(file, self._options).iter_text()
        steps = checksums.verify_prefix(position, text, is_file=True)
        try:
            while True:
                next(steps)
        except StopIteration as result:
            # A prefix must reach the second mark: the first is the header, which every file has.
            is_prefix = checksums.is_truncated and checksums.offset >= position["marks"][:2][-1][0]
            return result.value[0] if is_full else is_prefix
        except InputError, OSError, FileTruncatedError:
            return False

    def sort_entries(self, entries: list[FileEntry]) -> list[FileEntry]:
        """Sort `entries` oldest first, in the numbering direction of the files already read."""
        styles = {entry.is_ambiguous for entry in entries}
        started = [entry for segment, entry in self.matches.items() if segment.is_started]
        sequences = [e.sequence for e in started if e.sequence and e.is_ambiguous in styles]
        return sort_oldest_first(entries, sequences)
