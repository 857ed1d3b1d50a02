import ssl
import subprocess
from base64 import b64encode

import pytest

from odavg_stream.engines.prometheus import feed
from tests.cli.running import get_error, odavg
from tests.engines.prometheus.fake_server import make_matrix, serve_queries

SECRET = "correct-horse"
BASIC_TOKEN = b64encode(f"ann:{SECRET}".encode()).decode()


def build_command(url, *options):
    return "prometheus", "--url", url, "--query", "a", "--since", "1h", *options


@pytest.mark.parametrize(
    ("source", "value", "header", "expected"),
    [
        ("TOKEN", SECRET, "Authorization", f"Bearer {SECRET}"),
        ("TOKEN_FILE", f"\ufeff{SECRET}\r\n", "Authorization", f"Bearer {SECRET}"),
        ("PASSWORD", SECRET, "Authorization", f"Basic {BASIC_TOKEN}"),
        ("url", f"//ann:{SECRET}@", "Authorization", f"Basic {BASIC_TOKEN}"),
        ("HEADERS_FILE", f"A: 1\r\n\r\nX-Key: {SECRET}\n", "X-Key", SECRET),
        ("--header", f"authorization: Key {SECRET}", "Authorization", f"Key {SECRET}"),
    ],
)
@pytest.mark.slow
def test_credentials_are_sent_and_never_shown(
    server, monkeypatch, tmp_path, source, value, header, expected
):
    if source.endswith("_FILE"):
        (tmp_path / "secret").write_text(value, "utf-8")
        value = str(tmp_path / "secret")
    monkeypatch.setenv(f"ODAVG_PROMETHEUS_{source}", value)
    monkeypatch.setenv("ODAVG_PROMETHEUS_USER", "ann" if source == "PASSWORD" else "")
    url = server.url.replace("//", value) if source == "url" else server.url
    command = build_command(url, *([source, value] if source == "--header" else []))
    paths = tmp_path / "state.db", tmp_path / "report.html"
    run = odavg(*command, "--state", paths[0], "--report", paths[1])
    assert server.headers.get_all(header) == [expected]
    server.make_response = lambda times: (401, f"{server.headers[header]}\nis not allowed")
    error = get_error(*command)
    assert "401" in error and "*** is not allowed" in error
    for text in error, run.output, *(path.read_text("latin-1") for path in paths):
        assert SECRET not in text and BASIC_TOKEN not in text


def test_a_parameter_of_the_url_is_sent_and_never_shown(server):
    server.make_response = lambda times: (403, f"wrong authKey {server.params['authKey']}")
    assert "wrong authKey ***" in get_error(*build_command(f"{server.url}?authKey={SECRET}"))


def test_headers_do_not_follow_a_redirect_to_another_server(server):
    with serve_queries() as other:
        path = "/api/v1/query_range?start=0&end=0&step=1"
        server.make_response = lambda times: (302, "", ("Location", other.url + path))
        other.make_response = lambda times: make_matrix()
        odavg(*build_command(server.url, "--header", f"X-Key: {SECRET}"))
    assert server.headers["X-Key"] == SECRET and "X-Key" not in other.headers


@pytest.mark.integration
def test_a_client_certificate_is_presented(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = "-addext", "subjectAltName=IP:127.0.0.1", "-passout", f"pass:{SECRET}"
    subprocess.run([*request.split(), *options, "-out", cert, "-keyout", key], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key, SECRET)
    context.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setattr(feed, "_OUTAGE_TIMEOUT", 0)
    with serve_queries(context) as server:
        command = build_command(server.url, "--client-cert", cert, "--client-key", key)
        assert "KEY_PASSWORD" in get_error(*command)
        monkeypatch.setenv("ODAVG_PROMETHEUS_KEY_PASSWORD", SECRET)
        assert "CERTIFICATE_VERIFY_FAILED" in get_error(*command)
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert server.url in get_error(*build_command(server.url)) and not server.ranges
        assert "scored" in odavg(*command).stderr and server.ranges
