"""Checks that every request passes first, and the headers of every response."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from odavg_stream.server.config import ServerConfig

_RESPONSE_HEADERS = {
    # Styles position the charts' parts. Scripts are limited to the server's own files.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache, private",
}


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def is_loopback(host: str) -> bool:
    """Return whether only this machine can reach `host`.

    >>> [is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "example.com")]
    [True, True, False, False]
    """
    return host == "localhost" or bool((address := _parse_address(host)) and address.is_loopback)


def _read_token(authorization: str) -> bytes:
    """Return a bearer token, or the password that a browser has asked for."""
    scheme, _, credentials = authorization.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""


def _create_error(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


class RequestGuard:
    """Middleware that refuses a foreign host or origin, and a wrong token."""

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self._app, self._config = app, config
        names = [config.host, urlsplit(config.external_url or "").hostname, *config.allowed_hosts]
        self._host_names = {name.lower() for name in names if name}

    def _is_allowed_host(self, authority: str) -> bool:
        try:
            host = urlsplit(f"//{authority}").hostname or ""
        except ValueError:
            return False
        # An address cannot be rebound by DNS, and a server on all interfaces has several.
        is_allowed_address = not is_loopback(self._config.host) and _parse_address(host) is not None
        return host in self._host_names or is_loopback(host) or is_allowed_address

    def _check_headers(self, headers: Headers, path: str) -> Response | None:
        host, token = headers.get("host", ""), self._config.token.encode()
        if not self._is_allowed_host(host):
            return _create_error(400, "unknown Host; add it to allowed_hosts or set external_url")
        allowed_origins = None, f"http://{host}", f"https://{host}", self._config.external_url
        if headers.get("origin") not in allowed_origins:
            return _create_error(403, "requests from another Origin are refused")
        sent_token = _read_token(headers.get("authorization", ""))
        if token and path != "/healthz" and not hmac.compare_digest(sent_token, token):
            detail = "send the token as 'Authorization: Bearer TOKEN', or as the password"
            return _create_error(401, detail, {"WWW-Authenticate": 'Basic realm="odavg"'})
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                response_headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    response_headers.setdefault(name, value)
            await send(message)

        refusal = self._check_headers(Headers(scope=scope), scope["path"])
        await (refusal or self._app)(scope, receive, send_with_headers)
