"""Partitioning of an Apprise URL's targets into destinations, each of which takes one request."""

from typing import Any

from odavg_stream import extras

# A plugin's `len` is its number of requests for a message, but these send one for all targets.
_SINGLE_REQUEST_PLUGINS = {"NotifyDingTalk", "NotifyMastodon", "NotifyMSG91", "NotifySMSC"}
# The attributes with the valid targets, for plugins that lack `__len__` or may share a session.
_TARGET_ATTRIBUTES = {
    "NotifyAprs": ["targets"],
    "NotifyHumHub": ["targets"],
    "NotifyIRC": ["channels", "users"],
    "NotifyMQTT": ["topics"],
    "NotifyPushplus": ["topics", "friends"],
    "NotifySessionOGS": ["rooms"],
    "NotifySMPP": ["targets"],
    "NotifyXMPP": ["targets"],
}


def create_plugin(url: str, overrides: dict[str, list[str]], asset: Any = None) -> Any:
    """Return the plugin for `url` with `overrides` as arguments, or None if they are invalid."""
    apprise = extras.import_extra("apprise", "notify")
    urls = apprise.utils.parse.parse_urls(url)
    if len(urls) != 1 or not (arguments := apprise.plugins.url_to_dict(urls[0])):
        return None
    # The outbox retries. Apprise's own retries would replace the tracker, and multiply `len`.
    return apprise.Apprise.instantiate(arguments | overrides | {"retry": 0}, asset)


def partition_targets(url: str, plugin: Any) -> list[dict[str, list[str]]]:
    """Return the `overrides` of `create_plugin` for each request that `plugin` makes for a message.

    A target joins the previous ones if that adds no request, which holds within a batch and for an
    invalid target. Alone, the latter would select the plugin's default recipient. The result is
    empty if there is only one request.
    """
    if (request_count := _count_requests(plugin)) < 2:
        return []
    argument = plugin.template_args.get("to", {}).get("alias_of", "targets")

    def count_batch_requests(batch: list[str]) -> int:
        return _count_requests(create_plugin(url, {argument: batch}))

    # The normalized URL lists each target separately, however the user has given them.
    normalized = extras.import_extra("apprise", "notify").plugins.url_to_dict(plugin.url()) or {}
    batches: list[list[str]] = [[]]
    for target in normalized.get(argument) or ():
        batch = batches[-1]
        if batch and count_batch_requests([*batch, target]) > max(count_batch_requests(batch), 1):
            batches.append([])
        batches[-1].append(target)
    if len(batches) < 2 or sum(map(count_batch_requests, batches)) != request_count:
        return []
    return [{argument: batch} for batch in batches]


def _count_requests(plugin: Any) -> int:
    if plugin is None:
        return 0
    if attributes := get_target_attributes(plugin):
        return sum(map(len, attributes.values()))
    return 1 if type(plugin).__name__ in _SINGLE_REQUEST_PLUGINS else len(plugin)


def get_target_attributes(plugin: Any) -> dict[str, Any]:
    """Return the attributes that hold the targets, if `plugin` is in `_TARGET_ATTRIBUTES`."""
    return {n: getattr(plugin, n) for n in _TARGET_ATTRIBUTES.get(type(plugin).__name__, ())}


def copy_inferred_settings(plugin: Any, part: Any) -> None:
    """Give `part` the settings that `plugin` has inferred from all its targets together."""
    if type(plugin).__name__ == "NotifyPingram":
        part.channels = plugin.channels


def has_exclusive_session(plugin: Any) -> bool:
    """Return whether `plugin` logs in under an identity that a concurrent login would take over."""
    match type(plugin).__name__:
        case "NotifyAprs" | "NotifySMPP":
            return True
        case "NotifyIRC":
            return bool(plugin.password)  # otherwise Apprise picks another nickname
        case "NotifyMQTT":
            return bool(plugin.client_id)
        case "NotifyXMPP":
            return "/" in plugin.jid  # a fixed resource
    return False
