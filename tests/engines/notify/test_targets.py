"""Each destination of a URL has its own queue, however its plugin stores the targets."""

import inspect
import socketserver
import threading
from contextlib import contextmanager, suppress

import apprise
import pytest
from apprise.plugins.irc.base import NotifyIRC
from apprise.plugins.irc.client import IRCClient

from odavg_stream.engines.notify import Notifier, notifier, outbox, targets
from odavg_stream.engines.notify.service import create_services
from tests.cli.running import wait_until
from tests.engines.notify.endpoint import HANG, count_pending, join_workers, make_records

PHONES = [f"155576543{n:02}" for n in range(12)]
SIGNAL = "signal://{address}/15551234567/" + "/".join(PHONES)


@contextmanager
def deliver_two_records(url):
    sender = Notifier([url])
    with sender.run_delivery("log", None, True):
        sender.add_records(make_records("ab"))
        sender.queue_messages()
        sender.release_messages()
        yield lambda: sorted(count_pending(sender.dump_state()))


@pytest.fixture(autouse=True)
def no_drain(monkeypatch):
    monkeypatch.setattr(notifier, "_DRAIN_TIMEOUT", 0.0)
    monkeypatch.setattr(outbox, "_ATTEMPT_TIMEOUT", 0.0)


@pytest.mark.parametrize(
    ("url", "attribute", "expected"),
    [
        ("slack://xoxb-1234-1234-abc124/#a/#b", "channels", [["#a"], ["#b"]]),
        ("slack://xoxb-1234-1234-abc124/#a/#b?retry=2", "channels", [["#a"], ["#b"]]),
        (
            " mailto://u:p@mail.invalid?to=a@x.invalid,b@x.invalid",
            "targets",
            [[(False, "a@x.invalid")], [(False, "b@x.invalid")]],
        ),
        ("ifttt://id@a/b", "events", [["a"], ["b"]]),
        ("clickatell://key/15557654321/15557654321", "targets", [["15557654321"]]),
        # Alone, the invalid target would send the message to the account's owner.
        (f"pushplus://{'a' * 32}/!!/#a/#b", "topics", [["a"], ["b"]]),
        # One post mentions both, and a post for each would duplicate it.
        ("mastodon://token@host.invalid/@ann/@bob", "targets", [["@ann", "@bob"]]),
    ],
)
def test_a_url_has_a_service_for_each_request(url, attribute, expected):
    assert [getattr(part.plugin, attribute) for part in create_services(url, 1)] == expected


def test_every_plugin_that_loops_over_targets_counts_its_requests():
    for plugin in apprise.plugins.N_MGR.plugins():
        if "targets" in plugin.template_tokens and plugin.__len__ is apprise.NotifyBase.__len__:
            has_loop = "is_delivered(" in inspect.getsource(inspect.getmodule(plugin))
            assert has_loop == (plugin.__name__ in targets._TARGET_ATTRIBUTES), plugin


@pytest.mark.parametrize("status", [HANG, 503])
@pytest.mark.parametrize(
    ("url", "broken", "working"),
    [
        ("ifttt://id@broken/working?", "/broken/", "/working/"),
        ("humhub://token@{address}/11/22?", "container/11", "container/22"),
        (SIGNAL + "?batch=yes", PHONES[0], PHONES[-1]),
        (f"signal://{{address}}/15551234567/{PHONES[0]}/1x/{PHONES[1]}?", *PHONES[:2]),
    ],
    ids=["events", "no len", "batches", "invalid target"],
)
def test_a_broken_destination_causes_no_delay_and_no_copy(pager, status, url, broken, working):
    pager.status = lambda message: status if broken in str(message) else 200
    with deliver_two_records(url.format(address=pager.address) + "&rto=600") as list_pending:
        wait_until(lambda: list_pending() == [0, 2])
        wait_until(lambda: pager.attempts.count(status) > (0 if status == HANG else 4))
    pager.has_stopped.set()
    assert [working in str(message) for message in pager.accepted] == [True, True]


def test_batches_are_those_of_the_whole_url():
    parts = create_services(SIGNAL.format(address="host.invalid") + "?batch=yes", 1)
    recipients = [f"+{phone}" for phone in PHONES]
    assert [part.plugin.targets for part in parts] == [recipients[:10], recipients[10:]]


class IrcHandler(socketserver.StreamRequestHandler):
    """Disconnects a client that joins #broken."""

    def handle(self):
        with suppress(ConnectionError):
            for line in self.rfile:
                command, _, argument = line.decode().strip().partition(" ")
                if command == "USER":
                    self.wfile.write(b":irc 001 bot :Welcome\r\n:irc 376 bot :End\r\n")
                elif command == "JOIN" and argument == "#broken":
                    self.server.events.append("disconnect")
                    return
                elif command == "JOIN":
                    self.wfile.write(f":irc 366 bot {argument} :End\r\n".encode())
                elif command == "PRIVMSG" and ":OPEN " in argument:
                    self.server.events.append(argument.split()[0])


@pytest.mark.parametrize("login", ["bot", "bot:s3cret"])
def test_a_failing_irc_channel_blocks_no_later_one(login, monkeypatch):
    monkeypatch.setattr(NotifyIRC, "request_rate_per_sec", 0)
    monkeypatch.setattr(IRCClient, "pump_interval", 0.02)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), IrcHandler) as server:
        server.events = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"irc://{login}@127.0.0.1:{server.server_address[1]}/#broken/#working"
            with deliver_two_records(url) as list_pending:
                wait_until(lambda: list_pending() == [0, 2] and "disconnect" in server.events)
            join_workers()
        finally:
            server.shutdown()
    assert server.events.count("#working") == 2


def test_targets_of_an_exclusive_login_take_turns(monkeypatch):
    active, calls = [], []

    def record_call(plugin, *arguments, **options):
        active.append(plugin)
        threading.Event().wait(0.01)
        calls.append((len(active), *plugin.channels, *plugin.users))
        return bool(active.pop())

    monkeypatch.setattr(NotifyIRC, "request_rate_per_sec", 0)
    monkeypatch.setattr(NotifyIRC, "send", record_call)
    with deliver_two_records("irc://bot:s3cret@127.0.0.1/#a/@b") as list_pending:
        wait_until(lambda: list_pending() == [0, 0])
    assert sorted(calls) == [(1, "a"), (1, "a"), (1, "b"), (1, "b")]


def test_a_setting_that_is_inferred_from_all_targets_is_kept():
    services = create_services("pingram://pingram_sk_abc/id1/a@example.com/id2", 1)
    assert [service.plugin.channels for service in services] == [{"email"}] * 2
