"""`odavg prometheus`: the incidents in the series of a Prometheus server."""

from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from odavg_stream.cli import options
from odavg_stream.cli.running import run_job


class _PrometheusCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`. A usage error never quotes the rest of an unquoted --header value."""
        flags = {flag for parameter in self.get_params(ctx) for flag in parameter.opts}
        followers = [
            follower
            for index, argument in enumerate(args)
            if argument.partition("=")[0] == "--header"
            for follower in args[index + (1 if "=" in argument else 2) :][:1]
        ]
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            if all(follower.partition("=")[0] in flags for follower in followers):
                raise
            raise click.UsageError(
                "unexpected argument after --header; quote the header as 'Name: value'"
            ) from None


def _print_rules(ctx: click.Context, option: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        rules = files("odavg_stream.engines.prometheus") / "rules.yml"
        click.echo(rules.read_text("utf-8"), nl=False)
        ctx.exit()


_URL = {"required": True, "envvar": "ODAVG_PROMETHEUS_URL", "metavar": "URL"}
_QUERY = {"required": True, "multiple": True, "metavar": "[NAME=]PROMQL"}
_HEADER = {"multiple": True, "metavar": "'NAME: VALUE'"}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TIME, _DURATION = {"metavar": "DURATION|TIME"}, {"metavar": "DURATION"}
_feed_options = options.group_options(
    "server",
    dict,
    ("--url", _URL, "The server, such as http://localhost:9090.  [env: ODAVG_PROMETHEUS_URL]"),
    ("--query", _QUERY, "Keep one model for each series of this query. Repeat it for more."),
    (
        "--key",
        options.NAME_LIST | {"metavar": "LABEL,..."},
        "Join all queries' series into one model for each value of these labels.",
    ),
    ("--since", _TIME, "Where history begins, unless --state has a position.  [default: 14d]"),
    ("--until", _TIME, "Where it ends.  [default: now]"),
    ("--step", _DURATION, "The time between two samples.  [default: 1m]"),
    ("--delay", _DURATION, "How long to wait for a step's samples.  [default: a step, 5s to 1m]"),
    ("--header", _HEADER, "Send this HTTP header with each request. Repeat it for more."),
    ("--client-cert", _FILE, "A TLS client certificate in PEM format."),
    ("--client-key", _FILE, "Its private key.  [default: in the certificate's file]"),
    ("--allow-partial", {"is_flag": True}, "Score partial responses instead of retrying."),
)
job_options = options.combine_decorators(_feed_options, options.run_options)


def pop_client_arguments(server: dict[str, Any]) -> tuple[str, Any, bool]:
    """Remove the arguments of `PrometheusClient` from the option group `server`."""
    from odavg_stream.engines.prometheus.credentials import PrometheusCredentials

    certificate = server.pop("client_cert", None), server.pop("client_key", None)
    credentials = PrometheusCredentials(server.pop("header", ()), *certificate)
    return server.pop("url"), credentials, server.pop("allow_partial")


@click.command("prometheus", cls=_PrometheusCommand)
@click.option("--follow", is_flag=True, help="Learn the history without paging, and then poll.")
@job_options
@click.option(
    "--rules",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_rules,
    help="Print the alerting rules for the gauges of --metrics-port, and exit.",
)
def command(server: dict[str, Any], follow: bool, metrics: dict[str, Any], **job: Any) -> None:
    """Write a line of JSON when an incident in a series opens, and another when it closes.

    Credentials come from ODAVG_PROMETHEUS_TOKEN, from ODAVG_PROMETHEUS_USER and
    ODAVG_PROMETHEUS_PASSWORD, or from the lines of ODAVG_PROMETHEUS_HEADERS. With _FILE appended,
    each variable names a file that holds the value. A series that has no samples for a day is
    dropped, unless --forget-after says otherwise.
    """
    from odavg_stream.engines.prometheus.client import PrometheusClient
    from odavg_stream.engines.prometheus.feed import PrometheusFeed

    server |= {"has_report": bool(job["report"]), "peer_by": job["monitor"].get("peer_by", ())}
    with closing(PrometheusClient(*pop_client_arguments(server))) as client:
        feed = PrometheusFeed(client, server.pop("query"), follow=follow, **server)
        run_job(metrics, path=client.name, feed=feed, incidents=True, follow=follow, **job)
