"""Reading a log's segments in order, and deciding when an unterminated last line is scored."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import asdict
from time import sleep, time
from typing import Any, cast

import numpy as np

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read.follow.file import FileTruncatedError, LogFile
from odavg_stream.io.read.follow.segment import LogSegment
from odavg_stream.io.read.follow.tracker import INPUT_KEYS, SegmentTracker
from odavg_stream.io.read.formats import LINE_READERS, SourceParser, last_line
from odavg_stream.io.read.formats.lines import PrefixChecksums, split_line_blocks
from odavg_stream.io.read.source import POLL_SECONDS, Source, Stopped, as_utf8
from odavg_stream.io.rows import Layout, Rows

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 60  # a file that changed more recently can still have a writer
_LOG_KEYS = (*INPUT_KEYS, "inputs", "waited")  # a position's other keys are its last file's


def _reject_unterminated_row(rows: Rows) -> None:
    if rows and rows.position and rows.position["unended"]:
        rows.errors[len(rows) - 1] = last_line.TRUNCATED_LINE


class LogFollower:
    """Yields the rows of a log and of its rotated files, and None while it is idle.

    `position` is from an earlier run's rows. `excluded_paths` are the files that this run writes.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        position: dict[str, Any] | None,
        excluded_paths: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.source, self.options, stored = source, options, position or {}
        self._tracker = SegmentTracker(source, options, stored, excluded_paths)
        self._file_position = {key: value for key, value in stored.items() if key not in _LOG_KEYS}
        self._unterminated_signature = stored.get("waited")  # when it last ended mid-line
        self._yielded_position: object = None
        self.layout = Layout(**stored["layout"]) if "layout" in stored else None
        self.is_resumed = False  # whether the latest rows continue a file that was started earlier
        self.may_be_empty = bool(self._file_position)

    def open(self) -> dict[str, Any] | None:
        """List the log's files, and return the position from which they will be read."""
        if not self._tracker.is_listed:
            self._tracker.update()
        return self._get_position()

    def __iter__(self) -> Iterator[Rows | None]:
        self.open()
        try:
            while True:
                try:
                    yield from self._read_segments()
                except FileTruncatedError:
                    self._tracker.update(force=True)
                    continue
                if self.layout and self._yielded_position != self._get_position():
                    yield self._assign_position(Rows(self.layout, {}, np.empty(0, np.int64)))
                if not self.source.follow:
                    return
                yield None
                if self.source.stop.is_set():
                    raise Stopped
                sleep(POLL_SECONDS)
                self._tracker.update()
        except Stopped:
            segments = self._tracker.segments
            if self.source.follow and any(s.fragment or s.is_mid_record for s in segments):
                logger.warning(last_line.describe_deferred_line(self.source.name))
            raise
        finally:
            self.close()

    def close(self) -> None:
        """Close the log's files."""
        for segment in self._tracker.segments:
            segment.close()

    def _get_position(self) -> dict[str, Any] | None:
        if any(segment.extra_rows and not segment.position for segment in self._tracker.segments):
            return None
        waited = {"waited": self._unterminated_signature}
        return self._file_position | self._tracker.to_dict() | waited

    def _assign_position(self, rows: Rows) -> Rows:
        rows.first = self._tracker.row_count
        self._tracker.row_count += len(rows)
        rows.position = self._yielded_position = self._get_position()
        return rows

    def _read_segments(self) -> Iterator[Rows]:
        for index, segment in enumerate(self._tracker.segments):
            later = self._tracker.segments[index + 1 :]
            successor = next((s for s in later if s.file or s.fragment), None)
            if segment.is_active and not segment.is_started and self._tracker.has_changed():
                raise FileTruncatedError  # a file with only a header cannot show a truncation
            if file := segment.file:
                try:
                    if not (yield from self._read_segment(segment, file, successor)):
                        return
                except InputError as error:
                    prefix = "" if segment.is_active else f"its rotated file {file.name}: "
                    raise InputError(f"{prefix}{error}") from None
            elif segment.fragment and not segment.is_active:
                yield from self._join_fragment(segment, successor, is_final=True)

    def _read_segment(
        self, segment: LogSegment, file: LogFile, successor: LogSegment | None
    ) -> Generator[Rows, None, bool]:
        """Read a segment to its end. Return False if later segments must wait for it."""
        follow = self.source.follow
        if not segment.parser or not segment.rows:
            file.is_waiting, file.follow = True, follow and segment.is_active
            file.is_growing |= follow or not segment.is_active
            segment.parser = SourceParser(file, self.options, True, self.layout)
            segment.rows = segment.parser.iter_rows(segment.position)
        parser, signature = segment.parser, file.get_signature()
        segment.signature = signature[:1]
        yield from self._read_available(segment)
        is_behind = segment.position and "start" not in segment.position and not parser.is_resumed
        if is_behind and file.fragment and not parser.layout:
            file.release_fragment(segment.released_size or None)  # as an earlier run did
            yield from self._read_available(segment)
        segment.fragment = "" if file.is_binary else file.fragment.decode("latin-1")
        if segment.is_replaced and self._tracker.skip_overlap(segment) and not segment.file:
            return True

        is_pending = bool(file.fragment.strip(b"\0\r\n\t ") or segment.is_mid_record)
        if segment.checked_signature != signature:
            segment.checked_signature = signature
            segment.is_complete = not is_pending or self._check_last_line(segment, file)
        is_complete, is_idle = segment.is_complete, time() - signature[2] / 1e9 > _IDLE_SECONDS
        has_writer = False if file.is_compressed and not file.follow else file.has_writer()
        segment.is_fragment_truncated = is_complete is False or bool(has_writer and not is_complete)
        if segment.fragment and not segment.is_active and not has_writer:
            is_decided = yield from self._join_fragment(segment, successor, is_final=False)
            if segment.digest:
                return True
            if not is_decided and not is_complete:
                self._report_deferred_line(file)
                return False  # the next file can still receive the rest of the line
        if segment.is_active:
            segment.idle_fragment = "" if has_writer else segment.fragment
            is_unterminated = is_pending or file.released_size
            previous = self._unterminated_signature
            has_grown = previous and file.has_extended_line(previous)
            segment.terminates_lines |= bool(has_grown or not is_unterminated)
            is_idle |= signature == previous
            self._unterminated_signature = signature if is_unterminated else None
        if not is_pending:  # keep a rotated file open until it is idle, for late writes
            is_done = not follow or (is_idle and not has_writer and not segment.is_active)
        elif segment.is_active:
            is_done = self._can_score_fragment(file, is_complete, has_writer, is_idle)
        else:
            is_done = has_writer is False or (not has_writer and (is_idle or bool(is_complete)))
        is_invalid = is_complete is False and not self._is_ended_by_rotation(segment)
        if is_done := is_done and file.get_signature() == signature:
            file.release_fragment()
            segment.fragment, segment.released_size = "", file.released_size
        elif follow:
            return True
        elif is_pending:
            self._report_deferred_line(file)
        if is_done or not segment.is_mid_record:
            file.is_waiting = False
            yield from self._read_available(segment, is_done and is_invalid)
        if is_done:
            segment.signature = signature
        segment.close()
        return True

    def _check_last_line(self, segment: LogSegment, file: LogFile) -> bool | None:
        """Return whether an unterminated last row is complete, or None if that is unknown."""
        if file.is_binary or (file.is_compressed and not file.follow and not segment.is_copy):
            return True
        layout = segment.parser and segment.parser.layout
        if not layout and file.head.lstrip().startswith((b"[", b"{")):  # a JSON document
            return file.fragment.rstrip().endswith((b"]", b"}")) or None
        layout, text = layout or self.layout, max(file.tail, file.fragment, key=len)
        return last_line.is_line_complete(text, layout, segment.is_mid_record) if layout else None

    def _can_score_fragment(
        self, file: LogFile, is_complete: bool | None, has_writer: bool | None, is_idle: bool
    ) -> bool:
        """Return whether the unterminated last row of the active file can be scored."""
        if self.source.requires_terminator or is_complete is False:
            return False
        if is_complete:
            return not has_writer or file.fragment.rstrip().endswith(b"}")  # JSON cannot grow
        terminates_lines = any(s.terminates_lines and s.signature for s in self._tracker.segments)
        return is_idle and not has_writer and not terminates_lines

    def _is_ended_by_rotation(self, segment: LogSegment) -> bool:
        """Return whether a line that appears truncated is complete, as no file continues it."""
        if not (layout := self.layout) or segment.is_mid_record:
            return False
        # The rest of a copy's last line can have been written just before the truncation, and be
        # lost. With a single column, it can also pass for the first row of the next file.
        is_uncertain = segment.idle_fragment != segment.fragment or len(layout.names) == 1
        line = segment.fragment.encode("latin-1")
        return not (segment.is_copy and is_uncertain) and last_line.has_all_cells(line, layout)

    def _report_deferred_line(self, file: LogFile) -> None:
        if not self.source.follow:
            logger.warning(last_line.describe_deferred_line(file.name))
            self.may_be_empty = True

    def _read_available(self, segment: LogSegment, reject_last: bool = False) -> Iterator[Rows]:
        file, parser = cast(LogFile, segment.file), cast(SourceParser, segment.parser)
        for rows in segment.rows or ():
            if rows is None:
                if file.is_at_end and file.is_waiting:
                    return
                continue
            if reject_last:
                _reject_unterminated_row(rows)
            self.source.bytes_read = file.bytes_read
            self.layout, self.is_resumed = rows.layout, parser.is_resumed
            skip = min(segment.extra_rows - segment.replayed_rows, len(rows))
            segment.replayed_rows += len(rows)
            segment.extra_rows = max(segment.extra_rows, segment.replayed_rows)
            segment.fragment = segment.idle_fragment = ""
            segment.is_mid_record = not rows.position
            if position := rows.position:
                segment.position = self._file_position = position
                checksums = parser.checksums
                segment.recent = checksums.get_text_before(position) if checksums else b""
                segment.extra_rows -= segment.replayed_rows
                segment.replayed_rows = 0
            yield self._assign_position(rows.take(np.arange(skip, len(rows))) if skip else rows)

    def _join_fragment(
        self, segment: LogSegment, successor: LogSegment | None, is_final: bool
    ) -> Generator[Rows, None, bool]:
        """Join a rotated file's last line to the next file's first, if they form one row.

        Otherwise, if `is_final`, parse the fragment alone. Return False if it is too early to know.
        """
        line, position = segment.fragment.encode("latin-1"), segment.position or {}
        layout = Layout(**position["layout"]) if position else self.layout  # without a complete row
        if not layout or position.get("unended"):
            segment.fragment = "" if is_final else segment.fragment
            return True
        next_file = successor.file if successor and not successor.position else None
        rest = next_file.read_first_line() if next_file else None
        if rest is None and (not successor or (next_file and successor.is_active)) and not is_final:
            return False
        if successor and next_file and rest and last_line.is_split_row(line, rest, layout):
            line += rest
            (checksums := PrefixChecksums()).add_text(rest)
            start = checksums.get_position(2, False) | {"layout": asdict(layout)}
            successor.skip_to(start, next_file)
        elif not is_final:
            return True
        text = as_utf8(iter([line]), self.options.encoding)
        lines = split_line_blocks(text, position.get("line", 1), PrefixChecksums())
        blocks = list(filter(None, LINE_READERS[layout.format](lines, layout)))
        if blocks and segment.is_fragment_truncated:
            _reject_unterminated_row(blocks[-1])
        if segment.file:
            segment.mark_finished(segment.file)
        segment.position, segment.fragment = None, ""
        self.layout, self.is_resumed = layout, True
        yield from map(self._assign_position, blocks)
        return True
