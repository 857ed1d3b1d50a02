from urllib.parse import urlsplit

import apprise
import pytest
import requests

from odavg_stream.engines.notify import outbox
from tests.engines.notify.endpoint import join_workers, serve_endpoint


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(outbox, "_MIN_RETRY_DELAY", 0.005)
    monkeypatch.setattr(outbox, "_MAX_RETRY_DELAY", 0.05)
    monkeypatch.setattr(apprise.NotifyBase, "request_rate_per_sec", 0)  # its pause between requests


@pytest.fixture
def webhook():
    with serve_endpoint() as server:
        yield server


@pytest.fixture
def pager(monkeypatch):
    """An endpoint that receives every request addressed to a hosted service."""
    send_request = requests.Session.request
    with serve_endpoint() as server:

        def redirect_request(session, method, url, **options):
            if (parts := urlsplit(url)).hostname != "127.0.0.1":
                url = parts._replace(scheme="http", netloc=server.address).geturl()
            return send_request(session, method, url, **options)

        monkeypatch.setattr(requests.Session, "request", redirect_request)
        yield server
        join_workers()  # while their requests are still redirected
