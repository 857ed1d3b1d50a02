"""`odavg mute`: add, list or remove the mute windows of a state."""

import math
import time
from typing import Any

import click

from odavg_stream.cli.requests import create_group, print_response

command = create_group(
    "mute", "Change the mute windows of STATE, also while watch or prometheus is running on it."
)


def _format_window(window: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    return window | {n: f"{np.datetime64(round(window[n]), 's')}Z" for n in ("start", "end")}


def _parse_labels(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = [value.partition("=") for value in values]
    if not all(name and value for name, _, value in pairs):
        raise click.BadParameter("expected NAME=VALUE")
    if len(labels := {name: value for name, _, value in pairs}) < len(pairs):
        raise click.BadParameter("a key has one value of a label: add a window for each value")
    return labels or None


@command.command("add")
@click.argument("start")
@click.argument("end")
@click.option("--key", "keys", multiple=True, help="Mute only this key. Repeat it for more.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    callback=_parse_labels,
    metavar="NAME=VALUE",
    help="Mute only the keys with this label. Repeat it to require more.",
)
@click.option("--every", metavar="DURATION", help="Repeat the window at this interval, such as 1w.")
def add_window(start: Any, end: Any, keys: tuple[str, ...], **options: Any) -> None:
    """Neither page nor learn from START until END.

    Both are ISO 8601 or Unix times. If START is the word now, END may be a duration such as 2h.
    """
    from odavg_stream.columns.times import read_duration, read_time

    if start == "now":
        start = int(time.time())
        end = start + read_duration("END", end) if math.isnan(read_time(end)[0]) else end
    print_response(
        "add_mute_window", _format_window, start=start, end=end, keys=keys or None, **options
    )


@command.command("list")
def list_windows() -> None:
    """Print the mute windows as JSON Lines."""
    print_response("list_mute_windows", _format_window)


@command.command("remove")
@click.argument("window_id")
def remove_window(window_id: str) -> None:
    """Remove a window, by the id that add and list print."""
    print_response("remove_mute_window", window_id=window_id)
