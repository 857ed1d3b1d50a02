"""Request headers and the client certificate. Files are reread, so that secrets can be rotated."""

import os
import re
import ssl
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from odavg_stream.engines.prometheus.errors import AccessError

ENV_PREFIX = "ODAVG_PROMETHEUS_"
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+):\s*([!-~][ -~]*)", re.ASCII)


def read_secret(name: str) -> str:
    """Return the variable `name`, or the content of the file that `name`_FILE names, or ""."""
    if not (path := os.environ.get(f"{ENV_PREFIX}{name}_FILE")):
        return os.environ.get(ENV_PREFIX + name, "")
    try:
        return Path(path).read_text("utf-8-sig", errors="replace").rstrip("\r\n")
    except OSError as error:  # without the path, which may be the secret itself by mistake
        raise AccessError(f"cannot read {ENV_PREFIX}{name}_FILE: {error.strerror}") from None


@dataclass(frozen=True)
class PrometheusCredentials:
    """The credentials given as options, which complement those in the environment."""

    header_lines: Sequence[str] = field(default=(), repr=False)
    client_cert: Path | None = None
    client_key: Path | None = None

    def __post_init__(self) -> None:
        if self.client_key and not self.client_cert:
            raise ValueError("--client-key needs --client-cert")

    def build_headers(self, user: str, password: str) -> dict[str, str]:
        """Return a request's headers, with lower-case names. Custom ones take precedence."""
        headers = {}
        if user or password:
            pair = f"{user}:{password}".encode(errors="surrogateescape")
            headers["authorization"] = f"Basic {b64encode(pair).decode()}"
        if token := read_secret("TOKEN").strip():
            headers["authorization"] = f"Bearer {token}"
        if tenant := read_secret("TENANT").strip():
            headers["x-scope-orgid"] = tenant
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise AccessError(f"{ENV_PREFIX}TOKEN and _TENANT must each be one line of ASCII")
        for line in filter(str.strip, [*read_secret("HEADERS").splitlines(), *self.header_lines]):
            if not (match := _HEADER.fullmatch(line.rstrip())):
                raise AccessError(
                    f"--header and each line of {ENV_PREFIX}HEADERS must be 'Name: value' in ASCII"
                )
            headers[match[1].lower()] = match[2]
        return headers

    def load_certificate(self, context: ssl.SSLContext) -> None:
        """Load the client certificate, if there is one, for the next connections of `context`."""
        if not self.client_cert:
            return
        try:
            # With no password argument, OpenSSL would prompt for one.
            context.load_cert_chain(self.client_cert, self.client_key, read_secret("KEY_PASSWORD"))
        except OSError as error:
            raise AccessError(
                f"cannot load --client-cert {self.client_cert} with its key: {error.strerror}; "
                f"both must be PEM, and an encrypted key needs {ENV_PREFIX}KEY_PASSWORD"
            ) from None
