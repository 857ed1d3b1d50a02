"""Options that several commands share. Each group reaches the command as one argument."""

import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import Context, Parameter

from odavg_stream.io.options import ReadOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def group_options(
    argument: str, build: Callable[..., Any], *options: tuple[str, Any, str]
) -> Decorator:
    """Return a decorator that adds `options`, and passes `build(**specified)` as `argument`.

    Each option is a flag, a type or a dict of `click.option` keywords, and a help text.
    """
    names = [flag.split("/")[0].removeprefix("--").replace("-", "_") for flag, _, _ in options]

    def decorator(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def wrapper(*args: Any, **values: Any) -> Any:
            parsed = {name: values.pop(name) for name in names}
            specified = {name: value for name, value in parsed.items() if value not in (None, ())}
            return command(*args, **values, **{argument: build(**specified)})

        for flag, kind, text in reversed(options):
            settings = kind if isinstance(kind, dict) else {"type": kind}
            click.option(flag, help=text, **settings)(wrapper)
        return wrapper

    return decorator


def _parse_names(ctx: Context, option: Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    rows = csv.reader(values, skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def _parse_delimiter(ctx: Context, option: Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value.lower(), value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n' or value.isalnum():
        raise click.BadParameter("expected one character such as ';', or the word tab or space")
    return value


def _validate_encoding(ctx: Context, option: Parameter, value: str | None) -> str | None:
    try:
        "".encode(value or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{value!r} is not a known text encoding") from None
    return value


NAME_LIST: dict[str, Any] = {"multiple": True, "callback": _parse_names, "metavar": "A,B"}
_FLAG = {"is_flag": True, "default": None}
_COLUMN_OPTIONS = (
    ("--features", NAME_LIST, "Score only these columns."),
    ("--ignore", NAME_LIST, "Do not score these columns."),
    ("--categorical", NAME_LIST, "Score these columns as categories, such as a port."),
    ("--numeric", NAME_LIST, "Score these columns as numbers, whatever they look like."),
)
_FILE_OPTIONS = (
    (
        "--format",
        click.Choice(["csv", "tsv", "jsonl", "parquet", "access", "logfmt"]),
        "The input's format.",
    ),
    ("--delimiter", {"callback": _parse_delimiter, "metavar": "CHARACTER"}, "The field separator."),
    ("--encoding", {"callback": _validate_encoding, "metavar": "NAME"}, "The text encoding."),
    ("--decimal", click.Choice([".", ","]), "The decimal mark."),
    ("--header/--no-header", {"default": None}, "Whether the first row names the columns."),
    ("--skip-rows", click.IntRange(min=0), "Lines above the table."),
    ("--sheet", {"metavar": "NAME"}, "The sheet of a workbook.  [default: the first table]"),
    ("--strict", _FLAG, "Stop at the first bad row."),
)
_KEY_OPTIONS = (
    ("--key", NAME_LIST, "Keep one model for each value of these columns."),
    ("--time", {"metavar": "COLUMN"}, "The column of the events' timestamps."),
    (
        "--time-format",
        click.Choice(["dmy", "mdy", "ymd", "days", "seconds"]),
        "The order in a date like 01/02/03, or what a time like 45123.5 counts.",
    ),
)

column_options = group_options("read", ReadOptions, *_COLUMN_OPTIONS)
read_options = group_options("read", ReadOptions, *_COLUMN_OPTIONS, *_FILE_OPTIONS)
keyed_read_options = group_options(
    "read", ReadOptions, *_KEY_OPTIONS, *_COLUMN_OPTIONS, *_FILE_OPTIONS
)

model_options = group_options(
    "model",
    dict,
    ("--n-neighbors", int, "The neighbours that LOF compares an event with."),
    ("--n-bins", int, "Equal bins a feature, before merging."),
    ("--similarity", float, "How alike two bins' counts must be to merge."),
    ("--min-points", float, "The count above which a cell is dense."),
    ("--buffer-size", int, "Events kept from sparse cells."),
    ("--remerge-every", int, "Events between two merges of the grid."),
    ("--half-life", float, "Events after which an event counts half."),
    ("--smoothing", float, "How far correlated scores move towards the recent ones, 0 to 1."),
    ("--seed", int, "The seed of the buffer's sampling."),
)


def _make_per_feature_option(convert: Callable[[str], Any], metavar: str) -> dict[str, Any]:
    """Return the keywords of an option whose values apply to one feature (cpu:5) or to all (5)."""

    def parse_values(ctx: Context, option: Parameter, values: tuple[str, ...]) -> Any:
        if (items := _parse_names(ctx, option, values)) == ("off",):
            return "off"
        parts = (item.rpartition(":") for item in items)
        try:
            return {name or None: convert(value) for name, _, value in parts} or None
        except click.BadParameter, ValueError:  # it quotes a fragment, perhaps of a secret
            raise click.BadParameter(f"expected [FEATURE:]{metavar}, or off") from None

    return {"multiple": True, "callback": parse_values, "metavar": f"[FEATURE:]{metavar}"}


def _parse_change(text: str) -> float | str:
    return f"{float(text[:-1])}%" if text.endswith("%") else float(text)


def _parse_peer_labels(ctx: Context, option: Parameter, values: tuple[str, ...]) -> Any:
    """Return None if the option is absent. An empty value gives no labels, to clear stored ones."""
    return list(_parse_names(ctx, option, values)) if values else None


# The settings that one key's events decide, which Kafka supports too.
_PER_KEY_OPTIONS = (
    (
        "--false-alarm-rate",
        _make_per_feature_option(float, "RATE"),
        "The share of normal events that may alert.  [default: 0.0001]",
    ),
    (
        "--threshold",
        _make_per_feature_option(float, "N"),
        "Alert above this score, in place of a false-alarm rate.",
    ),
    ("--open-after", int, "Alerts that open an incident."),
    ("--close-after", int, "Quiet events that close an incident."),
    (
        "--direction",
        _make_per_feature_option(click.Choice(["up", "down", "both"]), "up|down"),
        "Alert only on a change in this direction, for one feature or for all.",
    ),
    (
        "--min-change",
        _make_per_feature_option(_parse_change, "N[%]"),
        "Alert only on a change of this much: in the feature's units, or of the expected value.",
    ),
    ("--max-value", _make_per_feature_option(float, "N"), "A value above this is an incident."),
    ("--min-value", _make_per_feature_option(float, "N"), "A value below this is an incident."),
    (
        "--forecast-horizon",
        {"metavar": "off|DURATION"},
        "Page for a trend that will cross a limit within this time.  [default: 24h]",
    ),
    (
        "--adapt-after",
        _make_per_feature_option(str, "never|DURATION"),
        "When a lasting change becomes normal.  [default: 20h]",
    ),
    (
        "--holidays",
        NAME_LIST | {"metavar": "US,DE-BY,DATE"},
        "Days on which a lower level is no incident, and nothing is learned.",
    ),
    (
        "--timezone",
        {"metavar": "ZONE"},
        "The IANA zone of holidays, recurring mute windows and times without a zone.",
    ),
    (
        "--mute",
        {"multiple": True, "metavar": "START/END[/EVERY][@KEY]"},
        "Neither page nor learn in this window. Repeat it for more.",
    ),
    (
        "--silence",
        {"metavar": "off|DURATION"},
        "How long a key or field may be absent, such as 10m.  [default: from its interval]",
    ),
    ("--max-live-keys", int, "Keys whose models stay in memory.  [default: 1 GB of them]"),
)
_FLEET_OPTIONS = (
    (
        "--peer-by",
        {"multiple": True, "callback": _parse_peer_labels, "metavar": "off|LABEL,..."},
        "Keys are peers only if they agree in these labels.",
    ),
    ("--forget-after", {"metavar": "DURATION"}, "Drop a key absent for this long."),
)
monitor_options = group_options("monitor", dict, *_PER_KEY_OPTIONS)

metrics_options = group_options(
    "metrics",
    dict,
    ("--metrics-port", click.IntRange(0, 65535), "Serve Prometheus metrics on this port."),
    ("--metrics-host", {"metavar": "HOST"}, "Where to serve them.  [default: 127.0.0.1]"),
    ("--metrics-keys", click.IntRange(min=0), "The most keys with gauges.  [default: 1000]"),
)

FILE_PATH = click.Path(dir_okay=False, readable=False, path_type=Path)
output_option = click.option(
    "-o",
    "--output",
    type=FILE_PATH,
    help="Write here, in the format that the extension names.  [default: standard output]",
)
report_option = click.option("--report", type=FILE_PATH, help="Also write an HTML report here.")
state_option = click.option(
    "--state", type=FILE_PATH, help="Save the models and input position here, and resume from them."
)
history_option = click.option(
    "--history",
    multiple=True,
    metavar="FILE",
    help="Learn this file first, without alerts. If it is the input, continue from its end.",
)


def _create_notifier(notify: tuple[str, ...] = ()) -> Any:
    if not notify:
        return None
    from odavg_stream.engines.notify import Notifier

    return Notifier(notify)


notify_option = group_options(
    "notifier",
    _create_notifier,
    (
        "--notify",
        {"multiple": True, "envvar": "ODAVG_NOTIFY", "metavar": "URL"},
        "Send a message to this Apprise URL for each incident group.  [env: ODAVG_NOTIFY]",
    ),
)


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return a decorator that adds the options of all `decorators`, in order."""
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


# The options of every command that runs a scoring job, whatever its source.
run_options = combine_decorators(
    output_option,
    state_option,
    group_options("monitor", dict, *_PER_KEY_OPTIONS, *_FLEET_OPTIONS),
    report_option,
    notify_option,
    metrics_options,
    model_options,
)
_file_argument = click.argument("path", metavar="FILE")
job_options = combine_decorators(_file_argument, keyed_read_options, history_option, run_options)
