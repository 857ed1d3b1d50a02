"""Services on which a trigger opens an alert, and a resolve with the same dedup key closes it."""

import hashlib
from functools import partial
from typing import Any

# The attribute that holds the dedup key, by the name of Apprise's plugin module.
_DEDUP_ATTRIBUTES = {
    "amonit": "alias",
    "firehydrant": "dedup",
    "goalert": "dedup",
    "ilert": "dedup",
    "incidentio": "dedup",
    "jira": "alias",
    "opsgenie": "alias",
    "opsimate": "dedup",
    "pagerduty": "dedup",
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
    "squadcast": "dedup",
    "teampager": "dedup",
}


def _find_dedup_attribute(plugin: Any) -> str | None:
    return _DEDUP_ATTRIBUTES.get(type(plugin).__module__.rpartition(".")[2])


def is_resolved_by_success(plugin: Any) -> bool:
    """Return whether `plugin` is a pager that turns the type "success" into a resolve."""
    return bool(_find_dedup_attribute(plugin)) and getattr(plugin, "action", "map") == "map"


class PagerAdapter:
    """Makes an Apprise plugin trigger and resolve alerts under dedup keys of our choice."""

    def __init__(self, plugin: Any, attribute: str) -> None:
        self._plugin, self._attribute = plugin, attribute
        # Opsgenie and Jira close an alert by the id of its request, which Apprise holds only in
        # memory. By alias, their dedup key, they can close it after a restart too.
        self._closes_by_alias = hasattr(plugin, "_fetch") and attribute == "alias"
        if self._closes_by_alias:
            plugin._fetch = partial(_fetch_by_alias, plugin._fetch)
            plugin.batch_size = plugin.default_batch_size  # one alert, for all responders

    @classmethod
    def from_plugin(cls, plugin: Any, url_parameters: set[str]) -> PagerAdapter | None:
        """Return None unless `plugin` is a pager whose URL leaves action and dedup key to us."""
        attribute = _find_dedup_attribute(plugin)
        if attribute is None:
            return None
        # Splunk's default entity_id is the same for every alert, so it does not count as fixed.
        fixed_key = getattr(plugin, attribute) or ""
        if fixed_key and not fixed_key.startswith(f"{plugin.app_id}/"):
            return None
        if "action" in url_parameters and getattr(plugin, "action", "map") != "map":
            return None
        plugin.action = "map"  # by default, most plugins trigger a second alert for a close
        return cls(plugin, attribute)

    def select_alert(self, title: str) -> None:
        """Address the next message to the alert of the incident with this `title`."""
        # Apprise derives PagerDuty's default key in the same way, so older alerts match it.
        dedup_key = hashlib.sha256(title.encode()).hexdigest()
        setattr(self._plugin, self._attribute, dedup_key)
        if self._closes_by_alias:
            store_key = hashlib.sha1((self._plugin.entity or dedup_key).encode()).hexdigest()[:10]
            self._plugin.store.clear()
            self._plugin.store.set(store_key, [dedup_key])


def _fetch_by_alias(fetch: Any, method: Any, url: str, payload: Any, params: Any = None) -> Any:
    return fetch(method, url, payload, params and params | {"identifierType": "alias"})
