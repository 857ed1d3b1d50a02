"""`odavg watch`: only the incidents."""

from typing import Any

import click

from odavg_stream.cli import options
from odavg_stream.cli.running import run_job


@click.command("watch")
@click.option("--follow", is_flag=True, help="Keep reading as FILE grows or is rotated.")
@options.job_options
def command(metrics: dict[str, Any], **job: Any) -> None:
    """Write a line of JSON when an incident in FILE opens, and another when it closes.

    FILE is CSV, TSV, JSON Lines or Parquet, gzipped or not, or - for standard input.
    """
    run_job(metrics, incidents=True, **job)
