"""What the streaming commands share: signal handling, metrics, progress and the final summary."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from odavg_stream.cli.console import open_progress_bar
from odavg_stream.formatting import format_count, join_names

if TYPE_CHECKING:
    from odavg_stream.monitor.metrics import Metrics

logger = logging.getLogger(__name__)
_SIGNAL_EXIT_BASE = 128  # a shell reports this plus the number of the terminating signal


@contextmanager
def _handle_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Set `stop` on the first SIGTERM or SIGINT, and raise `KeyboardInterrupt` on a second."""
    received: list[int] = []

    def handle_signal(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield received


@contextmanager
def serve_metrics(options: dict[str, Any]) -> Iterator[Metrics | None]:
    """Serve metrics during the block, if `options` has a `metrics_port`."""
    if "metrics_port" not in options:
        if options:
            raise click.UsageError("--metrics-host and --metrics-keys need --metrics-port")
        yield None
        return
    from odavg_stream.monitor.metrics import MAX_KEYS, Metrics

    host, port = options.get("metrics_host", "127.0.0.1"), options["metrics_port"]
    with Metrics(options.get("metrics_keys", MAX_KEYS)).serve(port, host) as metrics:
        logger.info(f"metrics are at http://{host}:{metrics.port}/metrics")
        yield metrics


def check_peer_labels(names: list[str], key_columns: Sequence[str]) -> None:
    """Raise `UsageError` unless each of `names` is a label, which in a file is a key column."""
    unknown = [name for name in names if name not in key_columns]
    if unknown and names != ["off"]:
        raise click.UsageError(
            f"--peer-by names {join_names(unknown)}, but only the columns of --key are labels: "
            f"give --key {','.join([*key_columns, *unknown])}"
        )


def run_job(metrics: dict[str, Any], **fields: Any) -> None:
    """Run `Job(**fields)` with the options `metrics`, and log a summary."""
    stop = threading.Event()
    with ExitStack() as stack:
        signals = stack.enter_context(_handle_signals(stop))
        from odavg_stream.io.read.source import Stopped
        from odavg_stream.jobs.inbox import serve_inbox
        from odavg_stream.jobs.score.run import Job, execute_job

        job = Job(**fields)
        if job.monitor and not job.feed:
            check_peer_labels(job.monitor.get("peer_by", []), job.read.key)
        if exporter := stack.enter_context(serve_metrics(metrics)):
            job = replace(job, monitor={**(job.monitor or {}), "metrics": exporter})
        if job.state:
            stack.enter_context(serve_inbox(job.state, job.operations))
        size = os.path.getsize(job.path) if os.path.isfile(job.path) else None
        # A bar would garble results on the same terminal, and a live input has no known size.
        writes_to_terminal = job.output is None and sys.stdout.isatty()
        has_bar = size is not None and not job.follow and not writes_to_terminal
        bar = stack.enter_context(open_progress_bar(size, unit="B", is_enabled=has_bar))
        try:
            totals = execute_job(
                job, on_progress=lambda offset: bar.update(offset - bar.n), stop=stop
            )
        except Stopped:
            raise click.exceptions.Exit(_SIGNAL_EXIT_BASE + signals[0]) from None
    if signal.SIGINT in signals:
        raise KeyboardInterrupt
    scored_count = totals.row_count - totals.error_count
    parts = [f"scored {format_count(scored_count, 'row')}"]
    if job.monitor is not None:
        incidents = format_count(totals.opened_count, "incident")
        if totals.opened_count > totals.closed_count:
            incidents += f" ({totals.opened_count - totals.closed_count:,} still open)"
        parts.append(f"{format_count(totals.alert_count, 'alert')}, {incidents}")
    if totals.error_count:
        hint = "" if job.incidents else ", see odavg_error"
        parts.append(f"{format_count(totals.error_count, 'bad row')} not scored{hint}")
    if scored_count and not totals.is_warm:
        effect = "every score is 0" if job.monitor is None else "nothing can alert yet"
        parts.append(f"still warming up, so {effect}")
    logger.info("; ".join(parts))
