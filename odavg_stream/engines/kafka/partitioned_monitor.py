"""A monitor that decides nothing across keys, since a worker has only some of them."""

from collections.abc import Hashable, Sequence
from typing import Any

from odavg_stream.engines.kafka.message_keys import MessageKeyMutes, MuteSettings, describe_key
from odavg_stream.fleet.groups import GroupMember, GroupTracker
from odavg_stream.fleet.labels import KeyRegistry, Labels
from odavg_stream.monitor import Monitor
from odavg_stream.monitor.settings import OFF, Settings
from odavg_stream.monitor.timeouts import TimeoutTracker


def format_model_key(partition: int, key_repr: Hashable) -> str:
    """Return the monitor's key. Quix state is per partition, so a key has a model in each."""
    return f"{partition}:{key_repr}"


class _PartitionTimeouts(TimeoutTracker):
    """Tracks no key, and reports the silent keys of the partitions."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.by_partition: dict[int, list[Hashable]] = {}

    def record_event(self, key: Hashable, time: float, is_live: bool, can_close: bool) -> None:
        return None

    def list_silent(self) -> list[Hashable]:
        # Iterates over a copy, since a metrics scrape calls this from another thread.
        return [key for keys in self.by_partition.copy().values() for key in keys]


class _DerivedLabels(KeyRegistry):
    """Stores no key: its labels follow from the key itself."""

    def __init__(self, label_names: tuple[str, ...]) -> None:
        super().__init__()
        self._label_names = label_names

    def set_labels(self, key: Hashable, labels: Labels) -> None:
        return None

    def get_labels(self, key: Hashable) -> Labels:
        return describe_key(str(key).partition(":")[2], self._label_names)[1]


class _NoGroups(GroupTracker):
    """Stores no incident, and gives none a group."""

    def open_incident(self, member: GroupMember, interval: float) -> Any:
        return None

    def close_incident(self, closed: GroupMember) -> Any:
        return None


class PartitionedMonitor(Monitor):
    """Has no peers or groups. It leaves silence to `PartitionStates`, but exports its gauges.

    `label_names` name the parts of a message key.
    """

    def __init__(self, label_names: Sequence[str], **settings: Any) -> None:
        if settings.pop("peer_by", None) not in (None, OFF):
            raise ValueError("peer_by is not supported: a worker has only some of the keys")
        super().__init__(peer_by=OFF, **settings)
        self._timeouts = self._partition_timeouts = _PartitionTimeouts(self.settings)
        self.label_names, self.mute_settings = tuple(label_names), MuteSettings()
        if windows := self.settings.mute:
            self.mute_settings = MuteSettings(windows, self.settings.timezone, list(label_names))
        self._fleet.registry = _DerivedLabels(self.label_names)
        self._fleet.groups = _NoGroups(self._fleet.registry)
        self._fleet.modes.mutes = MessageKeyMutes(self.mute_settings, prefix_count=1)

    def set_silent_keys(self, partition: int, key_reprs: list[Hashable]) -> None:
        """Set the silent keys of `partition` for the gauges. None stands for all its keys."""
        keys = [key and format_model_key(partition, key) for key in key_reprs]
        self._partition_timeouts.by_partition[partition] = keys
