"""`odavg score`: every row with its score."""

from typing import Any

import click

from odavg_stream.cli import options
from odavg_stream.cli.running import run_job


@click.command("score")
@click.option("--alerts", is_flag=True, help="Add odavg_alert and odavg_reason.")
@options.job_options
def command(alerts: bool, monitor: dict[str, Any], metrics: dict[str, Any], **job: Any) -> None:
    """Write each row of FILE with odavg_score added. About 1 is normal; outliers score higher.

    FILE is CSV, TSV, JSON Lines or Parquet, gzipped or not, or - for standard input. Each row is
    scored and then learned. --key, --time, --state and any other option for monitoring imply
    --alerts.
    """
    read = job["read"]
    triggers = alerts, monitor, metrics, read.key, read.time, job["state"], job["report"]
    # ODAVG_NOTIFY is set for every run, so it does not imply --alerts.
    notify_source = click.get_current_context().get_parameter_source("notify")
    is_monitored = any(triggers) or notify_source is click.core.ParameterSource.COMMANDLINE
    run_job(metrics, monitor=monitor if is_monitored else None, **job)
