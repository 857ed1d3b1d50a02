"""The text and the labels of message keys, and the mute windows that select keys by them."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from odavg_stream.columns.cells import get_key_labels
from odavg_stream.engines.kafka.partitioners import parse_key
from odavg_stream.fleet.calendar import Calendar
from odavg_stream.fleet.labels import Labels, normalize_labels
from odavg_stream.fleet.mute import MuteSchedule

_MAX_CACHED_KEYS = 4096


def decode_key(key: Any) -> Any:
    """Return a message key, as text if it is bytes."""
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else key


@lru_cache(_MAX_CACHED_KEYS)
def describe_key(key_repr: str, label_names: tuple[str, ...]) -> tuple[Any, Labels]:
    """Return a key and its labels: a JSON object's fields, or else its comma-separated parts.

    >>> describe_key(repr(b"web-1,eu"), ("host", "region"))
    ('web-1,eu', {'host': 'web-1', 'region': 'eu'})
    >>> describe_key(repr(b'{"rack": 7}'), ())[1]
    {'rack': '7'}
    """
    fields = key = decode_key(parse_key(key_repr))
    if isinstance(key, str):
        with suppress(orjson.JSONDecodeError):
            fields = orjson.loads(key)
    if not isinstance(fields, dict):
        fields = get_key_labels(label_names, None if key is None else str(key)) or {}
    scalars = {name: v for name, v in fields.items() if not isinstance(v, dict | list)}
    return key, normalize_labels(scalars)


class MuteSettings(NamedTuple):
    """All that decides whether a message key is muted. It equals its JSON form."""

    windows: list[str] | None = None
    timezone: str | None = None
    label_names: list[str] | None = None


class MessageKeyMutes(MuteSchedule):
    """A schedule whose keys are the `repr` of a message key, after `prefix_count` colons."""

    def __init__(self, settings: MuteSettings, prefix_count: int = 0) -> None:
        self.calendar = Calendar(settings.timezone, None)
        super().__init__(self.calendar, settings.windows or ())
        self._label_names, self._prefix_count = tuple(settings.label_names or ()), prefix_count

    def find_end(self, key: Hashable, labels: Labels, since: float, now: float) -> float:
        """Look up the message key and its own labels."""
        if not self.windows:
            return -math.inf
        key_repr = str(key).split(":", self._prefix_count)[-1]
        return super().find_end(*describe_key(key_repr, self._label_names), since, now)
