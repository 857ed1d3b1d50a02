"""The sinks of a run: scored rows, incident records, run statistics and the report."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

import numpy as np
import orjson
import pyarrow as pa

from odavg_stream.columns.cells import as_times
from odavg_stream.columns.results import ALERT, ERROR, OTHER, REASON, SCORE
from odavg_stream.io.read.source import Source
from odavg_stream.io.rows import Rows
from odavg_stream.io.write.growing import GrowingFile, is_appendable
from odavg_stream.io.write.output import find_appended_file, get_output_format, is_stream, open_file
from odavg_stream.io.write.render import format_csv_header
from odavg_stream.io.write.writers import Writer
from odavg_stream.jobs.score.batch import Results
from odavg_stream.jobs.score.loop import Sink
from odavg_stream.saving import PathLike

if TYPE_CHECKING:
    from odavg_stream.monitor import Incident, Monitor

logger = logging.getLogger(__name__)


def _make_sparse_column(texts: dict[int, str], size: int) -> pa.Array:
    """Return a column of `size` nulls, except at the indices in `texts`."""
    if not texts:
        return pa.nulls(size, pa.string())
    index = np.full(size, len(texts))
    index[list(texts)] = np.arange(len(texts))
    return pa.array([*texts.values(), None], pa.string()).take(index)


def _encode_record(record: Incident) -> bytes:
    # An integer time becomes a float if another in its block has a fraction. Undo that.
    is_integral = isinstance(record.time, float) and record.time.is_integer()
    return (record._replace(time=int(record.time)) if is_integral else record).to_json() + b"\n"


def _get_record_identity(line: bytes) -> Hashable:
    """Return a record's deduplication key. A silence's other fields depend on the wall clock."""
    with suppress(ValueError, KeyError, TypeError):
        if (record := orjson.loads(line))["kind"] == "silence":
            return str(record["id"]), str(record["event"])
    return line


class IncidentSink(Sink):
    """Writes incident records as JSON Lines."""

    def __init__(self, file: IO[bytes], source: Source) -> None:
        self._file, self._source = file, source

    def write(self, results: Results) -> None:
        """Write and flush the records."""
        self._file.write(b"".join(map(_encode_record, results.get_records())))
        self._file.flush()

    def get_position(self) -> dict[str, Any]:
        """Return the output position at which a later run resumes."""
        return _get_file_position(self._file, None)

    def finish_output(self) -> None:
        """Mark the end of the records."""
        if isinstance(self._file, GrowingFile):
            self._file.mark_ended(self._source.is_file and not self._source.stop.is_set())


class RowSink(Sink):
    """Writes each row of a file with its results."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def write(self, results: Results) -> None:
        """Write and flush the rows."""
        rows, size = cast(Rows, results.events), len(results.scores)
        if not size or (rows.previewed and not rows.preview):
            return
        rows = rows if size == len(rows) else rows.take(np.arange(size))
        added: dict[str, Any] = {SCORE: results.scores}
        if results.thresholds is not None:
            from odavg_stream.monitor import summarise

            summaries = {row: summarise(reasons) for row, reasons in results.reasons.items()}
            added |= {ALERT: results.alerts, REASON: _make_sparse_column(summaries, size)}
        errors = {row: rows.format_error(row) for row in rows.errors}
        added[ERROR] = _make_sparse_column(errors, size)
        self._writer.write(rows, added)
        self._writer.file.flush()

    def get_position(self) -> dict[str, Any]:
        """Return the output position and header with which a later run resumes."""
        header = {"columns": self._writer.columns, "delimiter": self._writer.delimiter}
        return _get_file_position(self._writer.file, header)

    def finish_output(self) -> None:
        """Mark the end of the rows."""
        if isinstance(self._writer.file, GrowingFile):
            self._writer.file.mark_ended()


def _get_file_position(file: IO[bytes], header: dict[str, Any] | None) -> dict[str, Any]:
    if isinstance(file, GrowingFile):
        return {"output": file.get_position() | {"header": header}}
    return {}


def _copy_rotated_header(file: GrowingFile, header: dict[str, Any] | None) -> dict[str, Any] | None:
    """Start `file` with the rotated file's header, if that was derived from a first JSON row.

    With other columns, repeated rows would not match the lines in the rotated file.
    """
    if not header or OTHER not in (header["columns"] or ()):
        return None
    file.start(format_csv_header(header["columns"], header["delimiter"]))
    return header


def _open_appended_stdout(position: Any, excluded_paths: Iterable[PathLike]) -> GrowingFile | None:
    """Open the file that standard output appends to, to deduplicate a crashed run's records."""
    if path := find_appended_file():
        for start in position, None:  # not an explicit output, so a mismatch is not an error
            with suppress(ValueError):
                return GrowingFile(path, start, _get_record_identity, excluded_paths)
    return None


@contextmanager
def open_sink(
    path: Path | None,
    source: Source,
    incidents: bool,
    resumable: bool,
    position: Any,
    excluded_paths: Iterable[PathLike] = (),
) -> Iterator[Sink]:
    """Open the output `path` for rows or for `incidents`.

    It is appended to if the run is `resumable` or follows a log, or if the input is live and `path`
    is new. Otherwise it is replaced atomically. `excluded_paths` are the run's other files.
    """

    def get_partial_path() -> Path | None:
        if path is None or not source.stop.is_set() or not path.exists():
            return None
        partial_path = path.with_name(f"partial-{path.name}")
        logger.warning(f"stopped early, so {path} is unchanged; the results are in {partial_path}")
        return partial_path

    format = get_output_format(path)
    if incidents and format not in (None, "jsonl"):
        raise ValueError(f"incidents are written as JSON Lines, so {path} should end in .jsonl")
    with ExitStack() as stack:
        is_live = path and not source.is_file and is_appendable(path) and not path.exists()
        header = None
        is_resumed_stdout = path is None and incidents and resumable
        if is_resumed_stdout and (stdout := _open_appended_stdout(position, excluded_paths)):
            file = cast(IO[bytes], stack.enter_context(closing(stdout)))
        elif path is None or is_stream(path) or not (resumable or source.follow or is_live):
            file = stack.enter_context(open_file(path, get_partial_path))
        else:
            get_identity = _get_record_identity if incidents else None
            growing_file = GrowingFile(path, position, get_identity, excluded_paths)
            file = cast(IO[bytes], stack.enter_context(closing(growing_file)))
            header = position["header"] if growing_file.resumed else None
            if growing_file.was_rotated and not growing_file.resumed and not incidents:
                header = _copy_rotated_header(growing_file, position["header"])
        if incidents:
            yield IncidentSink(file, source)
            return
        writer = stack.enter_context(closing(Writer(file, format, resumable or is_stream(path))))
        if header:
            writer.columns, writer.delimiter = header["columns"], header["delimiter"]
        yield RowSink(writer)
        writer.finish_output()


@dataclass
class RunStatistics(Sink):
    """The counts of one run."""

    row_count: int = 0
    error_count: int = 0
    alert_count: int = 0
    opened_count: int = 0
    closed_count: int = 0
    is_warm: bool = False  # whether any row was scored after its warm-up

    def write(self, results: Results) -> None:
        """Count the results."""
        if not results.events.preview:
            self.row_count += len(results.events)
            self.error_count += len(results.events.errors)
            self.alert_count += len(results.reasons)
            self.opened_count += sum(record.event == "open" for record in results.incidents)
            self.closed_count += sum(record.event == "close" for record in results.incidents)
            thresholds = results.thresholds
            is_warm = results.scores > 0 if thresholds is None else np.isfinite(thresholds)
            self.is_warm |= bool(is_warm.any())


class ReportSink(Sink):
    """Collects a run's results, and writes them as an HTML report."""

    def __init__(self, file: IO[bytes], title: str) -> None:
        from odavg_stream.report import StreamReport

        self._file, self._report = file, StreamReport(title)

    def attach_monitor(self, monitor: Monitor) -> None:
        """Follow the monitor's incident groups."""
        self._report.attach_monitor(monitor)

    def write(self, results: Results) -> None:
        """Add the results to the report."""
        from odavg_stream.monitor import Verdicts

        events, scores, thresholds = results.events, results.scores, results.thresholds
        alerts = results.alerts
        if thresholds is None or alerts is None or events.preview or len(scores) < len(events):
            return
        verdicts = Verdicts(scores, thresholds, alerts, results.reasons, results.incidents, {})
        verdicts.expected = results.expected
        rows = events.first + np.arange(len(scores))
        self._report.add(verdicts, events.keys, as_times(events.parsable_times), rows)

    def write_report(self, monitor: Monitor, facts: list[str]) -> None:
        """Render and write the report."""
        self._file.write(self._report.render(monitor.model(self._report.key), facts))
