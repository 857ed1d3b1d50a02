"""Listens on a port, and runs the sources until a signal."""

import logging
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

import uvicorn

from odavg_stream.server.config import TOKEN_VARIABLE, Redactor, ServerConfig
from odavg_stream.server.service import Service, run_service
from odavg_stream.server.sources import SourcePlan
from odavg_stream.server.web.app import create_app
from odavg_stream.server.web.guards import is_loopback

logger = logging.getLogger(__name__)
_SHUTDOWN_TIMEOUT = 10  # seconds, for requests in progress


def check_address(config: ServerConfig) -> None:
    """Raise `ValueError` if other machines could use the server without a token."""
    if not (config.token or is_loopback(config.host)):
        raise ValueError(
            f"host = {config.host!r} is open to other machines, so it needs a token: "
            f"set {TOKEN_VARIABLE}, or listen on 127.0.0.1"
        )


def run_server(
    config: ServerConfig,
    plans: Sequence[SourcePlan],
    redactor: Redactor,
    run_beside: Callable[[Service], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Serve until SIGINT or SIGTERM, inside the context that `run_beside` returns."""
    check_address(config)
    is_ipv6 = ":" in config.host
    host = f"[{config.host}]" if is_ipv6 else config.host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {host}:{config.port}: {error.strerror}") from None
    with ExitStack() as stack:
        stack.enter_context(listener)
        service = stack.enter_context(run_service(config, plans, redactor))
        stack.enter_context(run_beside(service))
        settings = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
        )
        server = uvicorn.Server(settings)
        # Uvicorn raises its signal again when it ends, which would skip the last commits.
        for number in signal.SIGINT, signal.SIGTERM:
            stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        logger.info(f"the dashboard is at http://{host}:{listener.getsockname()[1]}")
        server.run([listener])
