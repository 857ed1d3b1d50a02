"""Range queries over Prometheus's HTTP API."""

import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

import orjson

from odavg_stream import extras
from odavg_stream.engines.prometheus.credentials import (
    ENV_PREFIX,
    PrometheusCredentials,
    read_secret,
)
from odavg_stream.engines.prometheus.errors import (
    AccessError,
    EvaluationError,
    TransientError,
    classify_error,
    find_partial_cause,
)
from odavg_stream.formatting import quote_text

if TYPE_CHECKING:
    import httpx
else:
    httpx = extras.import_extra("httpx", "prometheus")

MAX_RESPONSE_BYTES = 32 << 20  # about a million samples, which take ten times this to parse
_TIMEOUT = httpx.Timeout(130, connect=10)  # seconds; Prometheus ends a query after 120
_MIN_CLOCK_SKEW = 3.0  # seconds; the Date header's resolution hides a smaller skew
_MAX_CAUSE_LENGTH = 500  # characters
_MIN_SECRET_LENGTH = 6  # redacting a header or parameter value such as "1" would garble an error
# VictoriaMetrics repeats an older value at the steps of its last 30 seconds, unless told not to.
# The feed waits for --delay itself. Other servers ignore the parameter.
_DEFAULT_PARAMS = {"latency_offset": "1ms"}


class PrometheusClient:
    """A client of one server. Neither `name`, its address, nor any error contains a credential.

    Unless `allow_partial` is set, a partial response raises `TransientError`.
    """

    def __init__(
        self,
        url: str,
        credentials: PrometheusCredentials | None = None,
        allow_partial: bool = False,
    ) -> None:
        self._url = _parse_url(url)
        root = self._url.path.rstrip("/").removesuffix("/api/v1")
        self.name = str(httpx.URL(scheme=self._url.scheme, netloc=self._url.netloc, path=root))
        self._credentials = credentials or PrometheusCredentials()
        self._allow_partial = allow_partial
        self._clock_skew = 0.0
        self._headers: dict[str, str] = {}
        self._secrets: list[str] = []
        self._ssl_context = httpx.create_ssl_context()
        self._reload_credentials()
        self._http = httpx.Client(
            timeout=_TIMEOUT,
            verify=self._ssl_context,
            follow_redirects=True,
            event_hooks={"request": [self._strip_cross_origin_headers]},
        )

    def get_server_time(self) -> float:
        """Return the Unix time by the server's clock, which assigns the samples' timestamps."""
        return time.time() + self._clock_skew

    def query_range(self, query: str, start: int, end: int, step: int) -> dict[str, Any]:
        """Return the response from `start` to `end`. All three times are in milliseconds."""
        times = {"start": start, "end": end, "step": step}
        params = {name: f"{milliseconds / 1000:.3f}" for name, milliseconds in times.items()}
        response, body = self._send_request(params | {"query": query})
        payload, status = _parse_body(body), response.status_code
        subject = f"for the query {quote_text(query)}, {self.name}"
        if payload.get("status") == "success" and isinstance(payload.get("data"), dict):
            payload["warnings"] = list(map(self._sanitize_text, payload.get("warnings") or ()))
            if not self._allow_partial and (cause := find_partial_cause(payload)):
                raise TransientError(
                    f"{subject} returned a partial response, which needs --allow-partial: {cause}"
                )
            return payload
        if response.is_success and "error" not in payload:
            raise AccessError(f"{self.name} did not return a Prometheus API response")
        plain_text = "" if b"<" in body[:100] else body.decode(errors="replace")
        cause = str(payload.get("error") or plain_text or response.reason_phrase)
        hint = f"; see {ENV_PREFIX}TOKEN, _USER and _PASSWORD" if status in (401, 403) else ""
        raise classify_error(status, payload.get("errorType"), cause)(
            f"{subject} returned status {status}: {self._sanitize_text(cause)}{hint}",
            self._parse_retry_after(response.headers.get("retry-after", "")),
        )

    def close(self) -> None:
        """Release the connections."""
        self._http.close()

    def _send_request(self, params: dict[str, str]) -> tuple[httpx.Response, bytes]:
        self._reload_credentials()
        url = f"{self.name}/api/v1/query_range"
        all_params = httpx.QueryParams(_DEFAULT_PARAMS).merge(self._url.params).merge(params)
        try:
            with self._http.stream(
                "GET", url, params=all_params, headers=self._headers
            ) as response:
                self._update_clock_skew(response.headers.get("date", ""))
                return response, b"".join(_limit_size(response.iter_bytes()))
        except (httpx.ReadTimeout, httpx.RemoteProtocolError) as error:
            cause = self._sanitize_text(error)
            raise TransientError(f"no complete response from {self.name}: {cause}") from None
        except httpx.HTTPError as error:
            cause = self._sanitize_text(error) or type(error).__name__
            raise AccessError(f"cannot reach {self.name}: {cause}") from None

    def _reload_credentials(self) -> None:
        user = read_secret("USER") or self._url.username
        password = read_secret("PASSWORD") or self._url.password
        self._headers = self._credentials.build_headers(user, password)
        self._credentials.load_certificate(self._ssl_context)
        values = [*self._headers.values(), *self._url.params.values()]
        token = self._headers.get("authorization", "").partition(" ")[2]
        secrets = [password, token, *(v for v in values if len(v) >= _MIN_SECRET_LENGTH)]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def _strip_cross_origin_headers(self, request: httpx.Request) -> None:
        """Keep custom headers from a redirect's target. httpx strips only Authorization."""
        source, target = self._url, request.url
        is_same_origin = (source.scheme, source.netloc) == (target.scheme, target.netloc)
        is_upgrade = (source.scheme, target.scheme, source.host) == ("http", "https", target.host)
        if not (is_same_origin or is_upgrade):
            for name in self._headers.keys() - {"host"}:
                request.headers.pop(name, None)

    def _sanitize_text(self, value: object) -> str:
        """Return a server's text as one short, printable line with every secret redacted."""
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_MAX_CAUSE_LENGTH]

    def _parse_retry_after(self, header: str) -> float:
        """Return the seconds of a Retry-After header, which holds a number or a date, or 0."""
        with suppress(ValueError):
            if header.replace(".", "", 1).isdigit():
                return float(header)
            return parsedate_to_datetime(header).timestamp() - self.get_server_time()
        return 0.0

    def _update_clock_skew(self, date_header: str) -> None:
        with suppress(ValueError):
            skew = parsedate_to_datetime(date_header).timestamp() - time.time()
            self._clock_skew = skew if abs(skew) > _MIN_CLOCK_SKEW else 0.0


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        # An @ after the host means that a / in the password has ended the host early.
        has_stray_password = "@" in url.path + url.fragment + url.query.decode()
        if url.scheme in ("http", "https") and url.host and not has_stray_password:
            return url
    raise ValueError(
        "--url must be an address such as http://localhost:9090; "
        f"give a password in {ENV_PREFIX}PASSWORD"
    )


def _limit_size(chunks: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
            raise EvaluationError(f"a response exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
        yield chunk


def _parse_body(body: bytes) -> dict[str, Any]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(payload := orjson.loads(body), dict):
            return payload
    return {}
