"""What `odavg feedback` and `odavg mute` share: the state, and the request to its monitor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import orjson

from odavg_stream.cli.options import FILE_PATH


def create_group(name: str, help_text: str) -> click.Group:
    """Return a command whose arguments are a state, and then a subcommand."""

    @click.group(name, help=help_text)
    @click.argument("state", type=FILE_PATH)
    @click.option(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=30,
        show_default=True,
        help="Seconds to wait for a command that is running on STATE.",
    )
    @click.pass_context
    def group(ctx: click.Context, state: Path, timeout: float) -> None:
        ctx.obj = state, timeout

    return group


def print_response(method: str, format_item: Callable[[Any], Any] = dict, **arguments: Any) -> None:
    """Call a method of the state's monitor, and print each item that it returns as JSON."""
    from odavg_stream.jobs.inbox import run_request

    state, timeout = click.get_current_context().obj
    for item in run_request(state, timeout, method, **arguments):
        click.echo(orjson.dumps(format_item(item), option=orjson.OPT_SERIALIZE_NUMPY).decode())
