"""`odavg serve`."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import click

from odavg_stream.cli.options import FILE_PATH
from odavg_stream.extras import import_extra
from odavg_stream.formatting import format_count

logger = logging.getLogger(__name__)
_EXTRA_MODULES = "fastapi", "uvicorn", "jinja2", "prometheus_client"


@click.command("serve")
@click.option("--config", "path", type=FILE_PATH, help="The configuration.  [default: odavg.toml]")
@click.option("--demo", is_flag=True, help="Run a simulated fleet, with no file.")
@click.option("--check", is_flag=True, help="Validate the configuration, and exit.")
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="0 is any free one.  [default: 8150]")
def command(path: Path | None, demo: bool, check: bool, **address: Any) -> None:
    """Run the sources of a configuration file, with a dashboard and a JSON API.

    An address that other machines can reach needs a token, such as ODAVG_TOKEN.
    """
    if demo and (path or check):
        raise click.UsageError("--demo uses no file, so it takes neither --config nor --check")
    for module in _EXTRA_MODULES:
        import_extra(module, "server")
    from odavg_stream.cli.source_plans import create_plans
    from odavg_stream.server.config import Redactor, load_config
    from odavg_stream.server.run import check_address, run_server

    overrides, redactor = {n: v for n, v in address.items() if v is not None}, Redactor()
    if demo:
        from odavg_stream.server.demo import create_demo, replay_fleet

        with tempfile.TemporaryDirectory(prefix="odavg-demo-") as directory:
            config, plans = create_demo(Path(directory))
            return run_server(config.model_copy(update=overrides), plans, redactor, replay_fleet)
    path = path or Path("odavg.toml")
    try:
        config = load_config(path, redactor).model_copy(update=overrides)
        check_address(config)
        plans = create_plans(config, path.parent)
    except ValueError as error:
        raise ValueError(redactor.redact_text(f"{path}: {error}")) from None
    if check:
        return logger.info(f"{path} is valid, with {format_count(len(plans), 'source')}")
    run_server(config, plans, redactor)
