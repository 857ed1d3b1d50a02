"""`odavg backup`."""

import logging
from pathlib import Path

import click

from odavg_stream.cli.options import FILE_PATH
from odavg_stream.jobs.backup import DEFAULT_TIMEOUT, copy_state

logger = logging.getLogger(__name__)


@click.command("backup", context_settings={"show_default": True})
@click.argument("state", type=FILE_PATH)
@click.argument("copy", type=FILE_PATH)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=DEFAULT_TIMEOUT,
    help="Seconds to wait for the writer to finish a commit.",
)
def command(state: Path, copy: Path, timeout: float) -> None:
    """Copy the last commit of STATE to COPY, also while a command is using STATE.

    Only its owner can read COPY. An earlier copy is replaced when the new one is complete.
    """
    copy_state(state, copy, timeout)
    logger.info(f"copied {state} to {copy} ({copy.stat().st_size:,} bytes)")
