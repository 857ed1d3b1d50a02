"""`odavg kafka`: score a topic."""

from pathlib import Path
from typing import Any

import click

from odavg_stream.cli import options
from odavg_stream.cli.running import serve_metrics
from odavg_stream.io.options import ReadOptions

_SECONDS = click.FloatRange(0, 3600, min_open=True)
_TOPIC: dict[str, Any] = {"metavar": "TOPIC"}
_START = click.Choice(["earliest", "latest"])


@click.command("kafka", context_settings={"show_default": True})
@click.option("--brokers", required=True, metavar="HOST:PORT,...", help="Where to connect.")
@click.option("--group", required=True, metavar="NAME", help="Workers of one group share the work.")
@options.group_options(
    "topics",
    dict,
    ("--input", _TOPIC | {"required": True}, "JSON messages to score."),
    ("--output", _TOPIC | {"required": True}, "For the messages with scores."),
    ("--incidents", _TOPIC, "For incident records.  [default: in the output alone]"),
    ("--errors", _TOPIC, "For refused messages.  [default: OUTPUT-errors]"),
)
@click.option(
    "--config",
    type=options.FILE_PATH,
    help="librdkafka settings, such as TLS and SASL, as name=value lines. The environment can "
    "give them too: ODAVG_KAFKA_SASL_PASSWORD sets sasl.password.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep a local copy of the models here, for faster restarts.  [default: temporary]",
)
@click.option("--start", type=_START, default="earliest", help="Where a new group begins.")
@click.option("--timeout", type=_SECONDS, default=15, help="Seconds to wait for the brokers.")
@click.option(
    "--commit-interval",
    type=_SECONDS,
    default=5,
    help="Seconds between commits. A crash repeats the output since the last.",
)
@click.option("--time", metavar="FIELD", help="The field of the events' timestamps.")
@click.option(
    "--key", help="Label names for the comma-separated parts of a message key.", **options.NAME_LIST
)
@options.column_options
@options.monitor_options
@options.model_options
@options.metrics_options
def command(
    topics: dict[str, str],
    config: Path | None,
    read: ReadOptions,
    monitor: dict[str, Any],
    model: dict[str, Any],
    metrics: dict[str, Any],
    **settings: Any,
) -> None:
    """Score the JSON messages of a topic, with one model for each message key.

    Runs until SIGTERM or Ctrl-C. To scale, start more workers with the same --group.
    """
    from odavg_stream.engines.kafka.app import run
    from odavg_stream.engines.kafka.config import read_config
    from odavg_stream.engines.kafka.topics import Topics
    from odavg_stream.stream.detector import ODAVG

    topics["errors"] = topics.get("errors") or f"{topics['output']}-errors"
    with serve_metrics(metrics) as exporter:
        run(
            topics=Topics(**topics),
            config=read_config(config),
            features=read.features,
            ignore=read.ignore,
            numeric=read.numeric,
            detector=ODAVG(**model, categorical=read.categorical),
            metrics=exporter,
            **monitor,
            **settings,
        )
