"""The segments of a log in row order, synchronized with its directory."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from odavg_stream.io.data_gaps import data_gap_logger
from odavg_stream.io.options import ReadOptions
from odavg_stream.io.read.follow.directory import FileEntry, LogDirectory
from odavg_stream.io.read.follow.file import FileTruncatedError, LogFile
from odavg_stream.io.read.follow.matcher import FileMatcher
from odavg_stream.io.read.follow.segment import LogSegment
from odavg_stream.io.read.follow.trim import OverlapFinder, poll_during_copy
from odavg_stream.io.read.source import Source, Stopped

logger = logging.getLogger(__name__)

INPUT_KEYS = ("rows", "name", "members", "adopted")  # stored for each input
_MAX_OTHER_INPUTS = 32  # limited, because every commit writes their positions


def _summarize_listing(entries: list[FileEntry]) -> object:
    """Return a value that changes when the log is rotated, but not when it grows."""
    return [(e.path, e.signature[:1] if e.is_active else e.signature) for e in entries]


class SegmentTracker:
    """Tracks which files are read, started or new. See `LogFollower` for the parameters."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        stored: dict[str, Any],
        excluded_paths: Iterable[str | os.PathLike[str]],
    ) -> None:
        self.source, self.options, self._name = source, options, os.path.basename(source.path)
        self._other_inputs: dict[str, Any] = dict(stored.get("inputs", {}))  # by file name
        self._previous = {key: stored[key] for key in INPUT_KEYS if key in stored}
        if earlier := self._other_inputs.pop(self._name, None):
            self._save_previous_input()
            stored = earlier
        self.row_count: int = stored.get("rows", 0)
        self.is_listed = False
        self._is_same_input = stored.get("name") == self._name  # so its older files are known
        self._is_other_input = stored.get("name", self._name) != self._name
        segments = map(LogSegment.from_dict, stored.get("members", ()))
        self.segments = [s for s in segments if self._is_same_input or s.is_active]
        if stored and "members" not in stored:  # the position of a pipe, or of release 0.1.0
            self.segments = [LogSegment(stored, is_active=True)]
        self._directory = LogDirectory(source.path, excluded_paths)
        self._directory.extra_paths += stored.get("adopted", ()) if self._is_same_input else ()
        self._listing: object = None
        self._listed_inodes: set[int] = set()
        self._unreadable_paths: set[str] = set()

    def to_dict(self) -> dict[str, Any]:
        """Return the state to pass to the constructor as `stored`."""
        segments = [segment.to_dict() for segment in self.segments if segment.is_started]
        values = self.row_count, self._name, segments, self._directory.extra_paths
        return dict(zip(INPUT_KEYS, values, strict=True)) | {"inputs": self._other_inputs}

    def _save_previous_input(self) -> None:
        """Keep the previous input's position, for a later run that returns to it."""
        inputs = [*self._other_inputs.items(), (self._previous["name"], self._previous)]
        self._other_inputs = dict(inputs[-_MAX_OTHER_INPUTS:])

    def _close_previous_input(self) -> None:
        """Schedule the previous input's last line for scoring, unless it is likely to grow."""
        for segment in self.segments:
            if segment.is_fragment_truncated or segment.terminates_lines:
                segment.fragment = ""
        if any(segment.fragment for segment in self.segments):
            self._previous["members"] = [
                s | {"ahead": s.get("ahead", 0) + 1, "fragment": ""} if s.get("live") else s
                for s in self._previous["members"]
            ]
        self._save_previous_input()

    def has_changed(self) -> bool:
        """Return whether files were added, removed or renamed since the last `update`."""
        return _summarize_listing(self._directory.list_files()) != self._listing

    def update(self, force: bool = False) -> None:
        """Synchronize the segments with the directory, if that has changed."""
        entries = self._directory.list_files()
        active = next((segment for segment in self.segments if segment.is_active), None)
        is_unchanged = active and entries and entries[0].signature == active.signature
        is_current = not active or active.file or is_unchanged
        if not force and _summarize_listing(entries) == self._listing and is_current:
            return
        is_moved = False
        while True:
            matcher = FileMatcher(entries, self.segments, self.options, self.source.stop)
            if not is_moved and active and active not in matcher.matches:
                is_moved = self._find_moved_file(active)
                if not is_moved and not any(entry.is_active for entry in entries):
                    with suppress(OSError):  # `cat tmp > app.log` empties the log briefly
                        path = self.source.path
                        any(os.path.getsize(path) for _ in poll_during_copy(path))
            # Retry after a concurrent rotation, which makes files appear new or missing.
            listing, entries = _summarize_listing(entries), self._directory.list_files()
            is_stable = listing == _summarize_listing(entries)
            if is_stable and all(map(LogFile.is_intact, matcher.files.values())):
                break
            matcher.close_files()
            if self.source.stop.is_set():
                raise Stopped
        self._listing, self._listed_inodes = listing, {entry.signature[0] for entry in entries}
        self._apply_matches(matcher, is_moved)
        matcher.close_files(keep=[segment.file for segment in self.segments])

    def skip_overlap(self, segment: LogSegment) -> bool:
        """If the file after a replaced `segment` is its trimmed version, skip the rows read."""
        later = self.segments[self.segments.index(segment) + 1 :]
        successor, name = next((s for s in later if s.file), None), self.source.name
        if not successor or not (file := successor.file) or not (end := segment.position):
            return False
        finder = OverlapFinder(file, self.options, end, segment.recent, self.source.follow)
        try:
            overlap = None if successor.is_started else finder.find_overlap()
            position = overlap and finder.get_position(overlap)
        except FileTruncatedError:  # the next read raises it too, and causes a retry
            return False
        segment.is_replaced = False
        still_exists = segment.signature and segment.signature[0] in self._listed_inodes
        is_overwritten = successor.is_active and not still_exists
        if not overlap or not position or not (overlap.is_unique or is_overwritten):
            if segment.file and not still_exists:  # another file can have existed in between
                data_gap_logger.warning(f"{name} was replaced with no copy; some rows may be gone")
            return False
        successor.skip_to(end | position, file)
        successor.terminates_lines = segment.terminates_lines
        if overlap.is_last:
            successor.recent, successor.extra_rows = segment.recent, segment.extra_rows
            successor.released_size = segment.released_size
        logger.info(f"{name} was trimmed; continuing at its line {position['line']:,}")
        if not overlap.is_unique:
            data_gap_logger.warning(f"lines of {name} repeat; some may be skipped or read twice")
        elif not overlap.is_last and not segment.file:
            data_gap_logger.warning(f"{name} was written during its trim; some rows may be gone")
        if not segment.file:
            segment.position, segment.fragment = None, ""
        elif overlap.is_last and not segment.file.has_writer():
            segment.mark_finished(segment.file)
        return True

    def _find_moved_file(self, segment: LogSegment) -> bool:
        """Search outside the rotated names for the file of `segment`, and list it from now on."""
        if self._is_other_input or not segment.position:
            return False
        inode = segment.signature[0] if segment.signature else None
        entries = self._directory.find_moved_files(inode)
        matcher = FileMatcher(entries, [segment], self.options, self.source.stop)
        matcher.close_files()
        if is_match := segment in matcher.matches and segment not in matcher.partial_matches:
            self._directory.add_path(matcher.matches[segment])
        return is_match

    def _apply_matches(self, matcher: FileMatcher, is_moved: bool) -> None:
        """Rebuild `segments` from the result of `matcher`, and report what happened."""
        matches, name = matcher.matches, self.source.name
        was_active = [s for s in self.segments if s.is_active and s.position]
        continued = [matches[segment] for segment in was_active if segment in matches]
        is_unrotated = any(entry.is_active for entry in continued)
        rotated = [entry for entry in matcher.new_entries if not entry.is_active]
        if self._is_other_input and not continued:
            self._close_previous_input()
        if is_moved or not self._is_same_input:  # read only files newer than the one read last
            mtimes = [] if self._is_other_input else [entry.signature[2] for entry in continued]
            unread = [entry for entry in rotated if mtimes and entry.signature[2] >= mtimes[0]]
        else:
            unread = [entry for entry in rotated if not (entry.is_ambiguous and is_unrotated)]
        interrupted = [s for s in self.segments if s.is_replaced and len(s.signature or ()) == 1]
        missing = {s: s.position for s in was_active + interrupted if s not in matches}
        self._rebuild_segments(matcher, unread)

        replaced = (segment for segment in self.segments if segment.is_replaced)
        trimmed = [s for s in replaced if not s.file and self.skip_overlap(s)]
        for segment, position in missing.items():
            is_lost = not (self._is_other_input or segment.file or segment in trimmed)
            if is_lost and position and "line" in position:
                data_gap_logger.warning(
                    f"{name} was replaced, and no rotated copy of it is found: any "
                    f"rows from its line {position['line']:,} on are gone"
                )
        for path in matcher.unreadable_paths - self._unreadable_paths:
            data_gap_logger.warning(f"{path} cannot be opened; its rows of {name} are not scored")
        if not self.is_listed and (trimmed or continued):
            logger.info(f"resuming {name} after {self.row_count:,} rows")
        elif not self.is_listed and was_active and not unread:
            logger.info(f"{name} is not the input read last; all is new")
            self.row_count = 0
        elif was_active and not is_unrotated and not trimmed:
            logger.info(f"{name} was rotated or rewritten; reading its new rows")
        self._unreadable_paths = matcher.unreadable_paths
        self._is_same_input, self._is_other_input, self.is_listed = True, False, True

    def _rebuild_segments(self, matcher: FileMatcher, unread: list[FileEntry]) -> None:
        """Order the segments: skipped, started, not started (oldest first), and the active one."""
        was_active = [s for s in self.segments if s.is_active and s.position]
        is_copied, skipped = self._has_kept_inode(was_active), []
        for segment in was_active:
            segment.is_copy = is_copied
        kept = [s for s in self.segments if self._attach_file(s, matcher, bool(unread))]
        queue = {s: e for s, e in matcher.matches.items() if not (s.is_started or e.is_active)}
        for entry in matcher.duplicates + matcher.new_entries:
            file = matcher.files[entry.path]
            if entry.is_active:
                kept.append(LogSegment(is_active=True, file=file))
            elif entry in unread:
                queue[LogSegment(is_copy=is_copied, file=file)] = entry
            else:
                skipped.append(LogSegment())
                skipped[-1].mark_finished(file)
        order = matcher.sort_entries(list(queue.values()))
        segments = skipped + [segment for segment in kept if segment not in queue]
        segments += sorted(queue, key=lambda segment: order.index(queue[segment]))
        self.segments = sorted(segments, key=lambda segment: segment.is_active)

    def _has_kept_inode(self, was_active: list[LogSegment]) -> bool:
        """Return whether the log kept its inode or, if that is unknown, did so earlier."""
        inodes = [segment.signature[0] for segment in was_active if segment.signature]
        if not inodes:
            return any(segment.is_copy for segment in self.segments)
        return os.path.exists(self.source.path) and os.stat(self.source.path).st_ino in inodes

    def _attach_file(self, segment: LogSegment, matcher: FileMatcher, has_unread: bool) -> bool:
        """Give `segment` its current file, and return whether the segment is still needed."""
        entry = matcher.matches.get(segment)
        file = matcher.files.get(entry.path) if entry else None
        is_located = self._is_other_input or bool(entry and (entry.is_active or entry.sequence))
        segment.is_replaced |= segment.is_active
        segment.is_replaced &= bool(segment.recent) and not is_located
        segment.is_active = bool(entry and entry.is_active)
        segment.is_copy &= not segment.is_active
        is_superseded = segment.is_active and file  # by a longer copy, as rsync writes it
        is_open = segment.file and segment.file.is_intact() and not is_superseded
        if is_open and (entry or segment.position or not has_unread):
            return True
        if not entry or file:
            segment.close()
        is_continued = bool(segment.position and (segment.fragment or segment.is_replaced))
        if file and (segment.digest or (segment in matcher.partial_matches and not is_continued)):
            segment.mark_finished(file)
        elif file and segment in matcher.partial_matches:
            segment.digest, segment.signature = file.hash_head(), file.signature
        elif file:
            segment.file = file
        elif not entry:
            segment.signature = None
        return bool(entry or is_continued)
