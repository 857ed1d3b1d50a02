"""`odavg status`."""

import os
from pathlib import Path

import click

from odavg_stream.cli.options import FILE_PATH

_DEFAULT_URL = "http://127.0.0.1:8150"


@click.command("status")
@click.option("--url", metavar="URL", help=f"A running server.  [default: {_DEFAULT_URL}]")
@click.option("--state", type=FILE_PATH, help="Read this state of serve, watch or prometheus.")
@click.option("--json", "is_json", is_flag=True, help="Print one JSON object.")
def command(url: str | None, state: Path | None, is_json: bool) -> None:
    """Print the open incident groups, worst first, and the health of each source.

    A server's token comes from ODAVG_TOKEN.
    """
    if url and state:
        raise click.UsageError("give --url or --state, not both")
    from odavg_stream.server.history.database import encode_json
    from odavg_stream.server.status import fetch_status, format_status, read_status

    token = os.environ.get("ODAVG_TOKEN")
    status = read_status(state) if state else fetch_status(url or _DEFAULT_URL, token)
    click.echo(encode_json(status) if is_json else format_status(status))
