"""Turns the `[[source]]` tables of `odavg serve` into jobs, with the commands' own options."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from odavg_stream.cli import options, prometheus, watch
from odavg_stream.cli.running import check_peer_labels
from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.errors import PrometheusError
from odavg_stream.engines.prometheus.feed import PrometheusFeed
from odavg_stream.jobs.score.run import Job
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.gauges import MAX_KEYS
from odavg_stream.server.config import ServerConfig, SourceConfig, describe_setting, suggest_key
from odavg_stream.server.service import get_group_path
from odavg_stream.server.sources import SourcePlan
from odavg_stream.stream.detector import ODAVG

# The server decides these itself, or they apply only to a run that ends.
_UNSUPPORTED = {"state", "follow", "report", "until", "rules", "metrics_port", "metrics_host"}
_FILE_ONLY = {"path", "history", "format", "delimiter", "encoding", "decimal", "header", "sheet"}
_FILE_ONLY |= {"skip_rows", "strict"}
_PATH_KEYS = {"path", "history", "output", "client_cert", "client_key"}


class _ReportingClient(PrometheusClient):
    """Reports each request's outcome, since the feed retries without failing."""

    report_outcome: Callable[[Exception | None], None]

    def query_range(self, *arguments: Any) -> dict[str, Any]:
        try:
            payload = super().query_range(*arguments)
        except PrometheusError as error:
            self.report_outcome(error)
            raise
        self.report_outcome(None)
        return payload


@contextmanager
def _open_prometheus(
    settings: dict[str, Any], report_outcome: Callable[[Exception | None], None]
) -> Iterator[PrometheusFeed]:
    settings = settings | {"follow": True, "has_report": True}
    with closing(_ReportingClient(*prometheus.pop_client_arguments(settings))) as client:
        client.report_outcome = report_outcome
        yield PrometheusFeed(client, settings.pop("query"), **settings)


def _format_arguments(option: click.Parameter, value: Any, directory: Path) -> list[str]:
    """Return the command-line form of a TOML value."""
    flag = max(option.opts, key=len)
    if getattr(option, "is_flag", False):
        if not isinstance(value, bool):
            raise click.BadParameter("write true or false", param=option)
        return [flag] if value else option.secondary_opts
    if isinstance(value, list | dict) and not option.multiple:
        raise click.BadParameter("write one value, not a list or a table", param=option)
    items = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        separator = "=" if option.name == "query" else ":"
        items = [f"{name}{separator}{item}" for name, item in value.items()]
        if "FEATURE" in (option.metavar or ""):  # parsed as CSV, and a name may hold a comma
            csv.writer(line := io.StringIO(), lineterminator="").writerow(items)
            items = [line.getvalue()]
    if option.name in _PATH_KEYS:
        items = [directory.absolute() / str(item) for item in items]
    return [f"{flag}={item}" if isinstance(option, click.Option) else str(item) for item in items]


def _parse_options(source: SourceConfig, values: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return the parameters that the source's command would get."""
    command = prometheus.command if source.type == "prometheus" else watch.command
    excluded = _UNSUPPORTED | (_FILE_ONLY if source.type == "http" else set())
    known = {str(p.name): p for p in command.params if p.name not in excluded}
    arguments = [source.name] if source.type == "http" else []
    try:
        for key, value in values.items():
            if key not in known:
                raise ValueError(f"{key}: {suggest_key(key, known)}")
            arguments += _format_arguments(known[key], value, directory)
        return command.make_context(source.type, arguments).params
    except click.MissingParameter as error:
        raise ValueError(f"{error.param and error.param.name} is missing: add it") from None
    except click.BadParameter as error:
        key = str(error.param and error.param.name)
        raise ValueError(f"{describe_setting(key, values.get(key))}: {error.message}") from None


def _create_plan(source: SourceConfig, config: ServerConfig, directory: Path) -> SourcePlan:
    defaults = {"notify": config.notify} if config.notify else {}
    parameters = _parse_options(source, defaults | source.options, directory)
    # As on the command line, one environment variable may hold several URLs.
    urls = [url for text in parameters["notify"] for url in text.split()]
    del parameters["follow"]
    add_options = prometheus.job_options if source.type == "prometheus" else options.job_options
    fields = add_options(lambda **grouped: grouped)(**parameters | {"notify": ()})
    Monitor(detector=ODAVG(**fields["model"]), **fields["monitor"]).close()  # validates them
    if urls:
        from odavg_stream.engines.notify import Notifier

        def get_link(group_id: str) -> str:
            return f"{config.external_url}{get_group_path(source.name, group_id)}"

        fields["notifier"] = Notifier(urls, get_link if config.external_url else None)
    max_keys, open_feed = fields.pop("metrics").get("metrics_keys", MAX_KEYS), None
    peer_labels = fields["monitor"].get("peer_by", [])
    if source.type == "prometheus":
        open_feed = partial(_open_prometheus, fields.pop("server") | {"peer_by": peer_labels})
        with open_feed(lambda error: None):  # validates the settings, and sends no request
            fields["path"] = source.name
    else:
        check_peer_labels(peer_labels, fields["read"].key)
    job = Job(**fields, incidents=True, follow=True)
    return SourcePlan(source.name, source.type, job, open_feed, max_keys)


def create_plans(config: ServerConfig, directory: Path) -> list[SourcePlan]:
    """Return the validated plan of each source. Relative paths start at `directory`."""
    plans: list[SourcePlan] = []
    for source in config.source:
        try:
            plan = _create_plan(source, config, directory)
            if plan.job.output and any(other.job.output == plan.job.output for other in plans):
                raise ValueError(f"another source writes {plan.job.output}: choose another output")
        except (ValueError, click.UsageError) as error:
            raise ValueError(f"source {source.name}: {error}") from None
        plans.append(plan)
    return plans
