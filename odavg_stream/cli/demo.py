"""`odavg demo`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from odavg_stream.cli.options import report_option

if TYPE_CHECKING:
    from odavg_stream.jobs.demo import Evaluation, IncidentPair, LabelledEvents

logger = logging.getLogger(__name__)


@click.command("demo", context_settings={"show_default": True})
@click.option("--top", type=click.IntRange(min=1), default=10, help="Outliers to list.")
@report_option
def command(top: int, report: Path | None) -> None:
    """Show the pages for a water main and a simulated wave, then accuracy and speed on Shuttle.

    The water main and Shuttle ship with river. The report is about the water main.
    """
    from odavg_stream.jobs import demo

    if report:
        from odavg_stream.io.write.output import open_file
        from odavg_stream.report import StreamReport

        stream_report = StreamReport(demo.WATER_TITLE)
        with open_file(report) as file:
            incidents, html = demo.monitor_water_flow(stream_report)
            file.write(html)
    else:
        incidents, _ = demo.monitor_water_flow()
    click.echo(_format_incidents(demo.WATER_TITLE, demo.WATER_FAULTS, incidents))
    click.echo(_format_incidents(demo.WAVE_TITLE, demo.WAVE_FAULTS, demo.monitor_wave()))
    events = demo.load_shuttle()
    click.echo(_format_evaluation(events, demo.evaluate_detector(events, top)))
    if report:
        logger.info(f"report: {report}")


def _format_incidents(title: str, faults: str, incidents: list[IncidentPair]) -> str:
    from odavg_stream.monitor import summarise

    lines = [title, f"{faults} On default settings, the monitor pages:", ""]
    for opened, closed in incidents:
        end = f"{closed.outcome} {closed.time:%b %d %H:%M}" if closed else "still open"
        lines.append(f"  {opened.time:%b %d %H:%M}  {summarise(opened.reasons):<30}  {end}")
    return "\n".join(lines if incidents else [*lines, "  (no page)"]) + "\n"


def _format_evaluation(events: LabelledEvents, result: Evaluation) -> str:
    from odavg_stream.jobs.demo import SHUTTLE_TITLE, WARMUP_EVENTS
    from odavg_stream.monitor import summarise

    lines = [
        SHUTTLE_TITLE,
        f"{len(events.dicts):,} events of {len(events.features)} features, "
        f"{events.is_anomaly.sum():,} of them labelled as anomalies.",
        "Each is scored and then learned, on default settings and without its label.",
        "",
        f"ROC-AUC  {result.roc_auc:.3f}  (the first {WARMUP_EVENTS:,} events left out)",
        f"         {result.hit_count:,} of the {result.anomaly_count:,} highest scores are "
        "labelled anomalies.",
        f"Speed    {result.single_rate:,.0f} events a second  (score_one + learn_one, on dicts)",
        f"         {result.bulk_rate:,.0f} events a second  (score_learn_many, on an array)",
        "         One thread; compiling and reading the data are not timed.",
        "",
        "Top outliers, with the data set's own label",
        f"{'row':>7}  {'score':>8}  {'label':<7}  why",
    ]
    for row, score, reasons in result.top_outliers:
        label = "anomaly" if events.is_anomaly[row] else "normal"
        lines.append(f"{row:>7}  {score:>8.1f}  {label:<7}  {summarise(reasons)}")
    return "\n".join(lines)
