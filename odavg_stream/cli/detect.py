"""`odavg detect`."""

import re
import sys
from contextlib import ExitStack
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import click

from odavg_stream.cli.console import attach_handler, open_progress_bar
from odavg_stream.cli.options import group_options, output_option, read_options, report_option
from odavg_stream.columns.results import REASON, ROW, SCORE
from odavg_stream.formatting import summarise
from odavg_stream.io.options import ReadOptions


def _parse_bounds(ctx: click.Context, option: click.Parameter, value: str | None) -> Any:
    if value is None or value.lower() in ("auto", "data"):
        return value and value.lower()
    try:
        numbers = [float(text) for text in re.findall(r"[^\s,:()\[\]]+", value)]
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        raise click.BadParameter("expected auto, data, or ranges such as 0:10,-1:1") from None


_CHOSEN = "  [default: chosen from the data]"
_method_options = group_options(
    "settings",
    dict,
    (
        "--method",
        click.Choice(["odavg", "omagt", "lof"]),
        "Use one of the paper's methods, on complete rows of numbers. The options from here to "
        "--memory are their settings, and each implies odavg.",
    ),
    ("--n-neighbors", int, "LOF's k." + _CHOSEN),
    ("--n-bins", int, "Equal bins a column, before merging." + _CHOSEN),
    ("--similarity", float, "How alike two bins' counts must be to merge." + _CHOSEN),
    ("--min-points", int, "A cell with more rows is dense, and dropped.  [default: 120]"),
    (
        "--bounds",
        {"callback": _parse_bounds, "metavar": "auto|data|LO:HI,..."},
        "The ranges to cut into bins. A few extreme rows cannot stretch those of auto; data is "
        "the paper's full range. Without auto, nothing else is chosen either: k is 20, with 10 "
        "bins and a similarity of 0.5.  [default: auto]",
    ),
    ("--scale", {"is_flag": True, "default": None}, "Divide each column by its range."),
    ("--memory", {"metavar": "SIZE"}, "The memory budget of the kept rows.  [default: 2GB]"),
)


@click.command("detect")
@click.argument("files", nargs=-1, required=True)
@click.option("--top", type=int, default=10, show_default=True, help="The rows to write.")
@_method_options
@output_option
@report_option
@click.option("--dask", metavar="ADDRESS|local", help="Read the files on a Dask cluster.")
@click.option("--workers", type=int, help="Processes of --dask local.  [default: one a core]")
@read_options
def command(
    files: tuple[str, ...],
    top: int,
    settings: dict[str, Any],
    output: Path | None,
    report: Path | None,
    dask: str | None,
    workers: int | None,
    read: ReadOptions,
) -> None:
    """Write the top outliers of FILES, read as one table; - is standard input.

    Every row is scored, whatever its units, gaps and text. Each that is written comes with
    odavg_row, its number from 0, odavg_score, where about 1 is normal, and odavg_reason.
    """
    from odavg_stream.io.write.output import open_file, open_output, reject_overwrite

    if workers is not None and dask != "local":
        raise click.UsageError("--workers needs --dask local")
    log = BufferingHandler(sys.maxsize)  # the report repeats the run's messages
    with ExitStack() as stack:
        stack.enter_context(attach_handler("odavg_stream.jobs.detect", log))
        writer = stack.enter_context(open_output(output, files))
        if report:
            from odavg_stream.report import BatchReport, RankingReport

            reject_overwrite(report, [*files, output])
            title = ", ".join(Path(file).name for file in files)
            page: Any = BatchReport(title) if settings else RankingReport(title)
            page_file = stack.enter_context(open_file(report))
        options: dict[str, Any] = {"read": read, "progress": open_progress_bar, **settings}
        if dask:
            from odavg_stream.engines.dask import connect

            options["executor"] = stack.enter_context(connect(dask, workers))
        write_rows = _write_detection if settings else _write_ranking
        arguments, keywords = write_rows(writer, files, top, options)
        if report:
            messages = [record.getMessage() for record in log.buffer]
            page_file.write(page.render(*arguments, facts=messages, **keywords))


def _write_ranking(writer: Any, files: tuple[str, ...], top: int, options: dict[str, Any]) -> Any:
    """Write the top rows by the default method, and return the arguments of their report."""
    import pyarrow as pa

    from odavg_stream.jobs.detect.ranking import rank_files

    result = rank_files(files, top, **options)
    reasons = pa.array(map(summarise, result.reasons), pa.string())
    writer.write(result.cells, {ROW: result.rows, SCORE: result.scores, REASON: reasons})
    table = result.features, result.rows, result.scores, result.reasons, result.cells.cells
    return table, {"n_rows": result.n_rows, "n_scored": result.n_scored}


def _write_detection(writer: Any, files: tuple[str, ...], top: int, options: dict[str, Any]) -> Any:
    """Write the top rows by one of the paper's methods, and return their report's arguments."""
    from odavg_stream.jobs.detect import detect

    if options.get("bounds") == "auto":
        del options["bounds"]
    result = detect(files, top, **options)
    writer.write(result.cells, {ROW: result.rows, SCORE: result.scores})
    kept = result.survivors
    grid = None if result.settings.method == "lof" else kept.grid
    table = result.features, kept.rows, kept.points, kept.scores, grid, result.n_rows, kept.top(top)
    return table, {"scale": result.settings.scale, "n_incomplete": result.n_incomplete}
