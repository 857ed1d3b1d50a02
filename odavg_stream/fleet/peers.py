"""Each key's peers: the cohorts that `tracking` works on, and the incidents that it finds."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from odavg_stream.core.binding import bind_kernel
from odavg_stream.fleet import tracking
from odavg_stream.fleet.constants import MIN_PEERS
from odavg_stream.fleet.divergence import TRACK
from odavg_stream.fleet.labels import KeyRegistry
from odavg_stream.fleet.tracking import COHORT, MEMBER
from odavg_stream.stream.snapshot import as_name

_EMPTY_TRACK = np.zeros((), TRACK)
_EMPTY_TRACK["value"] = _EMPTY_TRACK["recent"] = np.nan
_DONOR_COUNT = 3  # peers whose models a new key is compared with

type CohortId = tuple[tuple[Hashable, ...], tuple[str, ...]]  # features, and labels of `peer_by`


class PeerIncident(NamedTuple):
    """A key's divergence from its peers. A reason is a feature, a share, a value and the peers'."""

    start: int
    time: float
    excess: float  # how many times as far from them as the limit
    reasons: list[Any]


class KeySamples(NamedTuple):
    """Samples of one key, as `tracking.record_samples` takes them, and the row that ended each."""

    key: Hashable
    features: tuple[Hashable, ...]
    samples: np.ndarray
    rows: np.ndarray


class PeerChange(NamedTuple):
    """The opening or closing of a `PeerIncident`."""

    key: Hashable
    incident: PeerIncident
    is_open: bool
    has_recovered: bool


class Cohort:
    """The keys that have the same features and the same labels of `peer_by`."""

    def __init__(self, features: tuple[Hashable, ...]) -> None:
        self.features = features
        self.header, self.members = np.zeros(1, COHORT), np.zeros(0, MEMBER)
        self.tracks = np.zeros((0, len(features)), TRACK)
        self.keys: list[Hashable] = []  # by slot; None for a free one
        self.slots: dict[Hashable, int] = {}
        self._free_slots: list[int] = []  # a heap, so that a restored cohort picks the same

    def add_key(self, key: Hashable) -> int:
        """Return the slot of a new member."""
        if not self._free_slots:
            count = len(self.keys)
            added_count = count // 2 + 1
            self.members = np.concatenate([self.members, np.zeros(added_count, MEMBER)])
            added = np.zeros((added_count, len(self.features)), TRACK)
            self.tracks = np.concatenate([self.tracks, added])
            self.keys += [None] * added_count
            self._free_slots = list(range(count, count + added_count))
        slot = self.slots[key] = heappop(self._free_slots)
        self.keys[slot], self.tracks[slot] = key, _EMPTY_TRACK
        return slot

    def remove_key(self, key: Hashable) -> None:
        """Free a member's slot, and take it out of the round in progress."""
        slot = self.slots.pop(key)
        tracking.remove_member(self.header, self.members, slot)
        self.keys[slot] = None
        heappush(self._free_slots, slot)

    def set_cluster(self, slot: int, cluster: int) -> None:
        """Begin a member's trial in a cluster."""
        tracking.join_cluster(self.members, self.tracks, slot, cluster, self.header["time"][0])

    def list_donors(self, values: np.ndarray) -> list[Hashable]:
        """Return a few members with peers whose last samples are near `values`, nearest first."""
        slots = tracking.find_nearest(self.header, self.members, self.tracks, values)
        return [self.keys[slot] for slot in slots[:_DONOR_COUNT].tolist()]

    def restore_slots(self, keys: list[Any]) -> None:
        """Take the stored `keys`, by slot."""
        self.keys = list(map(as_name, keys))
        self.slots = {key: slot for slot, key in enumerate(self.keys) if key is not None}
        self._free_slots = [slot for slot, key in enumerate(self.keys) if key is None]
        header, members = self.header[0], self.members
        indices = np.concatenate([members[name] for name in tracking.INDEX_FIELDS])
        is_valid = ((indices >= 0) & (indices < len(keys))).all()
        is_valid &= 0 <= header["ranked_count"] <= len(keys)
        if not (is_valid and header["sampled_count"] == members["is_sampled"].sum()):
            raise ValueError("corrupt state: a cohort's round does not match its members")


@cache
def _bind_recorder() -> Callable[..., int]:
    cohort = Cohort(())
    arrays = cohort.header, cohort.members, cohort.tracks, np.zeros((0, 0))
    return bind_kernel(tracking.record_samples, *arrays, 0)


def _read_reasons(cohort: Cohort, slot: int) -> tuple[list[Any], float]:
    """Return the `reasons` and the `excess` of a `PeerIncident` for a member that has diverged."""
    tracks = cohort.tracks[slot]
    excesses = np.minimum(tracks["excess"], 1e6) * (abs(tracks["distance"]) > 0.5)
    shares = (excesses + 1e-9) / (excesses + 1e-9).sum()
    columns = shares.tolist(), tracks["value"].tolist(), tracks["expected"].tolist()
    reasons = [list(row) for row in zip(cohort.features, *columns, strict=True) if row[1] > 1e-6]
    return sorted(reasons, key=lambda reason: -reason[1]), max(float(excesses.max()), 1.0)


class PeerTracker:
    """All cohorts, and the open incidents of keys that have left their peers.

    Attributes
    ----------
    label_names : sequence of str or None
        The labels in which peers agree. None turns peers off.
    """

    def __init__(self, registry: KeyRegistry) -> None:
        self._registry = registry
        self.label_names: Sequence[str] | None = ()
        self.cohorts: dict[CohortId, Cohort] = {}
        self.incidents: dict[Hashable, PeerIncident] = {}
        self._memberships: dict[Hashable, list[CohortId]] = {}  # a key's features may change

    def is_sampling(self) -> bool:
        """Return whether the keys are to take samples: only once there are enough to compare."""
        has_enough_keys = len(self._registry.labels) >= MIN_PEERS or bool(self.cohorts)
        return self.label_names is not None and has_enough_keys

    def is_newcomer(self, key: Hashable) -> bool:
        """Return whether a key is unknown, and may have peers."""
        return key not in self._registry.labels and self.label_names is not None and key is not None

    def find_stop(self, keys: Sequence[Hashable], codes: np.ndarray) -> int:
        """Return the number of rows until sampling starts. `codes` index each row's key."""
        known_keys = self._registry.labels
        missing_count = MIN_PEERS - len(known_keys)
        if self.label_names is None or self.is_sampling() or len(keys) < missing_count:
            return len(codes)
        distinct, first_rows = np.unique(codes, return_index=True)
        rows = np.sort(first_rows[[keys[code] not in known_keys for code in distinct]])
        return int(rows[missing_count - 1]) + 1 if len(rows) >= missing_count else len(codes)

    def get_cohort_id(self, key: Hashable, features: tuple[Hashable, ...]) -> CohortId:
        """Return the cohort of a key with these numeric `features`."""
        if not self.label_names:
            return features, ()
        labels = self._registry.get_latest_labels(key)
        return features, tuple(labels.get(name, "") for name in self.label_names)

    def locate_key(self, key: Hashable, cohort_id: CohortId) -> tuple[Cohort, int]:
        """Return a cohort and the key's slot in it, either new if need be."""
        if (cohort := self.cohorts.get(cohort_id)) is None:
            cohort = self.cohorts[cohort_id] = Cohort(cohort_id[0])
        if (slot := cohort.slots.get(key)) is None:
            slot = cohort.add_key(key)
            cohort.members[slot]["is_open"] = key in self.incidents
            self._memberships.setdefault(key, []).append(cohort_id)
        return cohort, slot

    def record_sample(
        self, key: Hashable, features: tuple[Hashable, ...], sample: np.ndarray, can_report: bool
    ) -> PeerChange | None:
        """Take an array of one sample, and return the change of the key's incident, if any."""
        cohort, sample[0, 0] = self.locate_key(key, self.get_cohort_id(key, features))
        sample[0, 1] = can_report
        if _bind_recorder()(cohort.header, cohort.members, cohort.tracks, sample, 0):
            return None
        return self._report_change(cohort, sample[0])

    def record_samples(
        self, parts: Iterable[KeySamples], can_report: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[int, PeerChange]]:
        """Do `record_sample` in the order of the rows, and yield the changes with their rows."""
        by_cohort: dict[Cohort, list[KeySamples]] = {}
        for part in sorted(parts, key=lambda part: part.rows[0]):
            cohort_id = self.get_cohort_id(part.key, part.features)
            cohort, part.samples[:, 0] = self.locate_key(part.key, cohort_id)
            by_cohort.setdefault(cohort, []).append(part)
        for cohort, cohort_parts in by_cohort.items():
            rows = np.concatenate([part.rows for part in cohort_parts])
            order = rows.argsort()
            samples = np.concatenate([part.samples for part in cohort_parts])
            rows, samples = rows[order], np.ascontiguousarray(samples[order])
            samples[:, 1] = can_report(rows)
            arrays, index = (cohort.header, cohort.members, cohort.tracks, samples), -1
            while (index := _bind_recorder()(*arrays, index + 1)) < len(samples):
                if change := self._report_change(cohort, samples[index]):
                    yield int(rows[index]), change

    def _report_change(self, cohort: Cohort, sample: np.ndarray) -> PeerChange | None:
        """Open or close the incident of a member for which the kernel has stopped at `sample`."""
        slot, _, event, time = sample[:4].tolist()
        key, member = cohort.keys[int(slot)], cohort.members[int(slot)]
        member["is_open"] = is_open = bool(member["has_diverged"])
        if is_open == (key in self.incidents):
            return None
        if not is_open:
            return PeerChange(key, self.incidents.pop(key), False, bool(member["is_trusted"]))
        reasons, excess = _read_reasons(cohort, int(slot))
        self.incidents[key] = PeerIncident(int(event), time, excess, reasons)
        return PeerChange(key, self.incidents[key], True, False)

    def has_clusters(self) -> bool:
        """Return whether any key has peers."""
        return any(cohort.members["peer_count"].any() for cohort in self.cohorts.values())

    def list_peers(self, key: Hashable) -> list[Hashable]:
        """Return the other keys of a key's cluster."""
        for cohort in (self.cohorts[name] for name in self._memberships.get(key, [])[-1:]):
            member = cohort.members[cohort.slots[key]]
            slots = np.flatnonzero(cohort.members["cluster"] == member["cluster"]).tolist()
            if member["peer_count"]:
                return [cohort.keys[slot] for slot in slots if cohort.keys[slot] != key]
        return []

    def reset_key(self, key: Hashable) -> None:
        """Take a key out of its cluster, so that it finds its peers anew."""
        for cohort in (self.cohorts[name] for name in self._memberships.get(key, ())):
            cohort.set_cluster(cohort.slots[key], 0)

    def remove_key(self, key: Hashable) -> PeerIncident | None:
        """Drop a key, and return its open incident if it has one."""
        for cohort_id in self._memberships.pop(key, ()):
            self.cohorts[cohort_id].remove_key(key)
            if not self.cohorts[cohort_id].slots:
                del self.cohorts[cohort_id]
        return self.incidents.pop(key, None)

    def dump_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the fields and the structured arrays to store."""
        fields = {
            "cohorts": [[*cohort_id, cohort.keys] for cohort_id, cohort in self.cohorts.items()],
            "incidents": list(self.incidents.items()),
        }
        tables = create_tables({"cohorts": []})
        for name, attribute in ("cohorts", "header"), ("members", "members"), ("tracks", "tracks"):
            parts = [getattr(c, attribute).ravel().view(np.uint8) for c in self.cohorts.values()]
            tables[name] = np.concatenate([np.empty(0, np.uint8), *parts]).view(tables[name].dtype)
        return fields, tables

    def restore_state(self, fields: dict[str, Any], tables: dict[str, np.ndarray]) -> None:
        """Restore what `dump_state` returned."""
        member_start = track_start = 0
        for index, (features, partition, keys) in enumerate(fields["cohorts"]):
            cohort_id = tuple(map(as_name, features)), tuple(partition)
            cohort = self.cohorts[cohort_id] = Cohort(cohort_id[0])
            member_stop = member_start + len(keys)
            track_stop = track_start + len(keys) * len(features)
            cohort.header = tables["cohorts"][index : index + 1]
            cohort.members = tables["members"][member_start:member_stop]
            cohort.tracks = tables["tracks"][track_start:track_stop].reshape(len(keys), -1)
            cohort.restore_slots(keys)
            for key in cohort.slots:
                self._memberships.setdefault(key, []).append(cohort_id)
            member_start, track_start = member_stop, track_stop
        self.incidents = {as_name(key): PeerIncident(*row) for key, row in fields["incidents"]}


def create_tables(fields: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return empty arrays of the sizes that the stored `fields` of a `PeerTracker` need."""
    sizes = [(len(keys), len(features)) for features, _, keys in fields["cohorts"]]
    return {
        "cohorts": np.zeros(len(sizes), COHORT),
        "members": np.zeros(sum(count for count, _ in sizes), MEMBER),
        "tracks": np.zeros(sum(count * width for count, width in sizes), TRACK),
    }
