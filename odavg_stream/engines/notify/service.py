"""The targets of an Apprise URL. The URL is a secret, so it is neither logged nor saved."""

import hashlib
import itertools
import re
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from odavg_stream import extras
from odavg_stream.engines.notify.messages import Notification
from odavg_stream.engines.notify.pagers import PagerAdapter, is_resolved_by_success
from odavg_stream.engines.notify.targets import (
    copy_inferred_settings,
    create_plugin,
    get_target_attributes,
    has_exclusive_session,
    partition_targets,
)

if TYPE_CHECKING:
    from apprise.plugins.base import NotifyBase

# Seconds. Apprise's default of 4 would time out on, and so repeat, a message that did arrive.
CONNECT_TIMEOUT, READ_TIMEOUT = 10.0, 30.0
_MAX_BODY_LENGTH = 4000  # characters; more than is readable in a chat
_MIN_BODY_LENGTH = _TITLE_RESERVE = 100  # a service without titles puts the title in the body
# Apprise returns no status, so it is parsed from log messages, which may also contain the URL.
_STATUS = re.compile(r"error=(\d{3})\b")
_NETWORK_ERROR = re.compile(r"connection error|I/O error", re.IGNORECASE)
_TRANSIENT_CLIENT_STATUSES = 408, 425, 429


class DeliveryFailure(NamedTuple):
    """Why a message was not accepted. It is permanent if no retry can help any of its targets."""

    cause: str
    is_permanent: bool


class _TargetTracker:
    """Stands in for the set in which Apprise records the targets that accepted a message.

    It serves a destination that takes several requests, such as the parts of a long message. It
    stores hashes, because a target may be a secret.
    """

    def __init__(self, hashes: set[str]) -> None:
        self._hashes = hashes

    def __contains__(self, target: object) -> bool:
        return _hash_secret(repr(target)) in self._hashes

    def add(self, target: object) -> None:
        self._hashes.add(_hash_secret(repr(target)))


def create_services(url: str, number: int) -> list[NotificationService]:
    """Return a service for each destination of the user's `number`-th URL: a target or a batch.

    Apprise sends to a URL's targets in sequence, so one that hangs would delay the others.
    """
    unsplit = NotificationService(url, number)
    parts = [
        NotificationService(url, number, overrides, target_number)
        for target_number, overrides in enumerate(partition_targets(url, unsplit.plugin), 1)
    ]
    for part in parts:
        copy_inferred_settings(unsplit.plugin, part.plugin)
    if has_exclusive_session(unsplit.plugin):
        for part in parts:
            part.share_session(unsplit)
    return list({part.id: part for part in parts}.values()) or [unsplit]  # a target may repeat


class NotificationService:
    """The service behind `url`, or only the targets in `overrides`. Both numbers count from 1."""

    def __init__(
        self,
        url: str,
        number: int,
        overrides: dict[str, list[str]] | None = None,
        target_number: int = 0,
    ) -> None:
        apprise = extras.import_extra("apprise", "notify")
        # Apprise's own threads and time limit would delay the exit. Its sockets time out anyway.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        overrides = overrides or {}
        plugin: NotifyBase | None = create_plugin(url, overrides, asset)
        if plugin is None:
            raise ValueError(
                f"notification URL {number} is not one address that Apprise supports, such as "
                "slack://TOKEN_A/TOKEN_B/TOKEN_C or, for a plain webhook, jsons://HOST/PATH"
            )
        self._client = apprise.Apprise([plugin], asset=asset)
        self._session_lock, self._session_targets = threading.Lock(), dict[str, Any]()
        parameters = set(re.findall(r"[?&;](\w+)=", url.lower()))
        if "cto" not in parameters:
            plugin.socket_connect_timeout = max(plugin.socket_connect_timeout, CONNECT_TIMEOUT)
        if "rto" not in parameters:
            plugin.socket_read_timeout = max(plugin.socket_read_timeout, READ_TIMEOUT)
        self.plugin, self._pager = plugin, PagerAdapter.from_plugin(plugin, parameters)
        self._tracker_variable = apprise.plugins.base._delivery_tracker
        self.number, self.is_pager = number, self._pager is not None
        targets = "/".join(itertools.chain(*overrides.values()))
        self.url_id, self.id = _hash_secret(url), _hash_secret(url + targets)
        self.type_name = str(plugin.service_name)
        self.name = f"URL {number} ({self.type_name}{targets and f', target {target_number}'})"
        body_length = max(plugin.body_maxlen - _TITLE_RESERVE, _MIN_BODY_LENGTH)
        self.max_body_length = min(body_length, _MAX_BODY_LENGTH)

    def share_session(self, owner: NotificationService) -> None:
        """Send through the plugin of `owner`, taking turns with its other targets."""
        self._session_targets = get_target_attributes(self.plugin)
        self._client, self._session_lock = owner._client, owner._session_lock

    def send_message(
        self, message: Notification, alert: str, delivered_targets: set[str]
    ) -> DeliveryFailure | None:
        """Send `message`, and return None if every target has accepted it.

        Targets in `delivered_targets` are skipped, and those that accept are added to it. On a
        pager, `alert` is the title that identifies the alert.
        """
        if self._pager:
            self._pager.select_alert(alert)
        title, body, notify_type = message
        if notify_type == "warning" and is_resolved_by_success(self.plugin):
            notify_type = "success"  # Apprise has no other way to resolve an alert
        if self.plugin.title_maxlen <= 0:
            body = body[: max(self.plugin.body_maxlen - len(title) - 2, _MIN_BODY_LENGTH)]
        log: list[str] = []
        with self._session_lock, self._tracker_variable.set(_TargetTracker(delivered_targets)):
            vars(self._client[0]).update(self._session_targets)
            is_accepted = self._client.notify(
                body,
                title,
                notify_type,
                body_format="text",
                log_callback=lambda entry, _: log.append(entry.message),
            )
        return None if is_accepted else _classify_failure(" ".join(log))


def _classify_failure(log: str) -> DeliveryFailure:
    statuses = sorted(set(map(int, _STATUS.findall(log))))
    if not statuses:
        return DeliveryFailure("no response, or a rejection", is_permanent=False)
    is_permanent = not _NETWORK_ERROR.search(log) and all(
        200 <= status < 500 and status not in _TRANSIENT_CLIENT_STATUSES for status in statuses
    )
    return DeliveryFailure(f"HTTP status {', '.join(map(str, statuses))}", is_permanent)


def _hash_secret(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
