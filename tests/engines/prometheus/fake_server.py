"""A stand-in for Prometheus on 127.0.0.1, for what a real server does only rarely."""

import json
import logging
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from odavg_stream.cli.console import attach_handler
from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.feed import PrometheusFeed
from odavg_stream.io.data_gaps import data_gap_logger

START = 1_700_000_040
DISCONNECT = None, None  # a response that closes the connection instead


class QueryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.params, server.headers = dict(parse_qsl(urlsplit(self.path).query)), self.headers
        start, end, step = (int(float(server.params[name])) for name in ("start", "end", "step"))
        server.ranges.append(times := range(start, end + 1, step))
        status, body, *headers = server.make_response(times)
        if status is None:
            return
        with suppress(ConnectionError):  # the client has timed out
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.clock_skew)

    def log_message(self, *_):
        pass


@contextmanager
def serve_queries(ssl_context=None):
    """Yield a server whose `make_response(times)` returns a status, a body and any headers.

    It records all requested `ranges`, and the last request's `params` and `headers`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), QueryHandler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}"
        server.make_response, server.ranges, server.clock_skew = (
            lambda times: make_matrix(a=times),
            [],
            0,
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_matrix(fields=None, get_value=lambda name, time: time % 7, **times_by_metric):
    result = [
        {"metric": {"__name__": name}, "values": [[t, str(get_value(name, t))] for t in times]}
        for name, times in times_by_metric.items()
    ]
    return 200, {"status": "success", "data": {"result": result}} | (fields or {})


def make_error(status, error_type, message):
    return status, {"status": "error", "errorType": error_type, "error": message}


class SimulatedClock(threading.Event):
    """A stop event whose `wait` advances `seconds` instead of sleeping."""

    def __init__(self):
        super().__init__()
        self.seconds, self.delays = 0.0, []

    def wait(self, timeout):
        self.seconds += timeout
        self.delays.append(timeout)


def open_feed(client, saved, stop, **options):
    feed = PrometheusFeed(client, ["{job='x'}"], **options)
    saved |= feed.open(saved, None, stop)
    return feed


def read_samples(server, last_minute, clock, saved=None, gaps=None, **client_options):
    """Return the key and minute of each sample up to `last_minute`. Update `saved` and `gaps`."""
    saved, samples = {} if saved is None else saved, []
    time_range = {"since": str(START), "until": str(START + 60 * last_minute)}
    with (
        closing(PrometheusClient(server.url, **client_options)) as client,
        capture_gaps() as logged,
    ):
        feed = open_feed(client, saved, clock, **time_range)
        for events in feed.get_events(saved):
            if events:
                minutes = [(t - START) // 60 for t in events.times.to_pylist()]
                samples += zip(events.keys.to_pylist(), minutes, strict=True)
            if events is not None:
                saved |= json.loads(json.dumps(events.position))
    if gaps is None:
        assert not logged
    else:
        gaps += logged
    return samples


@contextmanager
def capture_gaps():
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    with attach_handler(data_gap_logger.name, handler):
        yield messages


def list_samples(minute_count, keys="a"):
    return [(key, minute) for minute in range(minute_count) for key in keys]
