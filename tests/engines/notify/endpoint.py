"""HTTP endpoints on 127.0.0.1 that can hang, fail and recover, and records to send to them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from odavg_stream.engines.notify import Notifier
from odavg_stream.monitor import Incident
from odavg_stream.stream.results import Reason

HANG = "hang"  # no response until the endpoint stops
DISCONNECT = "disconnect"  # the message is accepted, but the connection closes with no response


class EndpointHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message["path"] = self.path
        status = server.status(message) if callable(server.status) else server.status
        if status in (200, DISCONNECT):
            server.accepted.append(message)
        server.attempts.append(status)
        if status == HANG:
            server.has_stopped.wait()
        elif status != DISCONNECT:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'{"requestId": "request-1"}')

    def log_message(self, *args):
        pass


@contextmanager
def serve_endpoint(status=200):
    """Yield a server that responds with `status`, which may be a function of the message.

    It has a webhook `url`, the statuses of all `attempts`, and the `accepted` messages.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), EndpointHandler) as server:
        server.status, server.attempts, server.accepted = status, [], []
        server.has_stopped, server.address = threading.Event(), f"127.0.0.1:{server.server_port}"
        server.url = f"json://user:s3cret@{server.address}/s3cret"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.has_stopped.set()
            server.shutdown()


def make_record(key, event="open", time=1_800_000_000, feature="cpu"):
    outcome = "recovered" if event == "close" else None
    reasons = [Reason(feature, 1.0, 95.0, 10.0)]
    return Incident(event, key, 7, time, 9.0, 3.0, reasons, 5, 1, 9.0, outcome)


def make_records(keys, event="open"):
    return [make_record(key, event) for key in keys]


def dump_as_json(notifier):
    return json.loads(json.dumps(notifier.dump_state()))


def run_notifier(url, records=(), saved=None, source="log", **options):
    """Deliver `records` in one run with a state, and return the state at its end."""
    notifier = Notifier([url])
    with notifier.run_delivery(source, saved, True, **options):
        notifier.add_records(records)
        notifier.queue_messages()
        notifier.release_messages()
    return dump_as_json(notifier)


def commit_undelivered(url, records):
    """Return the state of a run that was killed before it released `records`."""
    notifier = Notifier([url])
    with notifier.run_delivery("log", None, True):
        notifier.add_records(records)
    return dump_as_json(notifier)


def count_pending(state):
    """Return the number of undelivered records in each outbox of `state`."""
    return [
        len(outbox["waiting"]) + sum(len(d["summaries"]) for d in outbox["deliveries"])
        for outbox in state["outboxes"].values()
    ]


def join_workers():
    for thread in threading.enumerate():
        if thread.name == "odavg-outbox":
            thread.join()
