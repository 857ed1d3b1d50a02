"""Which messages an incident group gets: one soon after it opens, updates, and one at its close."""

import math
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from odavg_stream.engines.notify.group_text import format_details, format_scope, format_symptoms
from odavg_stream.engines.notify.messages import (
    IncidentSummary,
    escape_markup,
    format_end,
    format_event_time,
    format_title,
)
from odavg_stream.fleet.groups import Group
from odavg_stream.monitor.records import Incident

if TYPE_CHECKING:
    from odavg_stream.monitor import Monitor

HOLD_SECONDS = 5.0  # that a message waits for further incidents of its group
_WORSE_RATIO = 3.0  # of peak scores, at which a symptom that has been reported is worse


@dataclass
class Announcement:
    """What has been sent about one open group. The field names are stored."""

    source: str
    since: str
    title: str
    opening: list[Any] | None = None  # the summary of its first record, until a message is sent
    due_at: float | None = None  # the Unix time at which a held message is sent
    checked_count: int = 1  # members that have been compared with the last message
    # As of the last message: the keys, their highest score and their symptoms.
    key_count: int = 1
    peak: float = 0.0
    features: list[str] = field(default_factory=list)
    merged_titles: list[str] = field(default_factory=list)  # of the groups that close with it


class GroupAnnouncer:
    """Turns incident records into the summaries of their groups, in amortized linear time.

    A record whose group is unknown, as without `attach_monitor`, is a group of its own.
    """

    def __init__(self, source: str, saved: dict[str, Any], get_link: Callable[[str], str]) -> None:
        self._source, self._get_link = source, get_link
        self._announcements = _restore_announcements(saved)
        self._held = {i: a for i, a in self._announcements.items() if a.due_at is not None}
        self._monitor: Monitor | None = None
        self._groups: dict[str, Group] = {}  # by each `group_id` that a record can still have
        self._ended: list[Group] = []  # closed or merged since the last `take_summaries`
        self._keys: dict[str, set[Hashable]] = {}  # of the checked members, by group id
        self._records: list[Incident] = []

    def attach_monitor(self, monitor: Monitor) -> None:
        """Follow the groups of `monitor`."""
        self._monitor, groups = monitor, monitor.subscribe_groups(self._track_group)
        self._groups = {m.group_id: group for group in groups for m in group.members.values()}

    def _track_group(self, group: Group) -> None:
        self._groups[group.id] = group
        if group.merged_into or not group.open_count:
            self._ended.append(group)

    def add_records(self, records: Iterable[Incident]) -> None:
        """Keep records for the next `take_summaries`."""
        self._records += records

    def list_open_titles(self) -> set[str]:
        """Return the titles that have not been closed."""
        return {t for a in self._announcements.values() for t in (a.title, *a.merged_titles)}

    def dump_state(self) -> dict[str, Any]:
        """Return the constructor's `saved`. Call `take_summaries` first."""
        return {"groups": {i: asdict(item) for i, item in self._announcements.items()}}

    def take_summaries(self, can_hold: bool) -> list[IncidentSummary]:
        """Return the summaries that are due. All of the monitor's records must have been added."""
        records, self._records, now = self._records, [], time.time()
        if records and self._monitor:
            can_hold &= len(self._monitor.list_keys()) > 1
        for record in records:
            if record.event == "open":
                self._open_announcement(record, now)
        ended, self._ended = self._ended, []
        for group in ended:
            self._merge_announcement(group.id)
        group_ids = [self._find_root_id(record.group_id or record.id) for record in records]
        for group_id in dict.fromkeys(group_ids):
            self._check_growth(group_id, now)
        last_records = dict(zip(group_ids, records, strict=True))
        summaries = []
        for group_id, record in zip(group_ids, records, strict=True):
            if record.event == "open":
                summaries += self._release_message(group_id, now if can_hold else math.inf)
            elif record is last_records[group_id] and not self._is_open(group_id):
                summaries += self._release_message(group_id, math.inf)
                summaries += self._close_announcement(group_id, record)
        for group_id in list(self._held):
            summaries += self._release_message(group_id, now if can_hold else math.inf)
        for group in ended:
            self._keys.pop(group.id, None)
            for member in () if group.merged_into else group.members.values():
                self._groups.pop(member.group_id, None)
        return summaries

    def _is_open(self, group_id: str) -> bool:
        return group_id in self._groups and self._groups[group_id].open_count > 0

    def _find_root_id(self, group_id: str) -> str:
        """Return the id of the group that now holds the incidents of `group_id`."""
        group = self._groups.get(group_id)
        while group and group.merged_into:
            group = group.merged_into
        return group.id if group else group_id

    def _hold_message(self, group_id: str, now: float) -> None:
        announcement = self._held[group_id] = self._announcements[group_id]
        announcement.due_at = announcement.due_at or now + HOLD_SECONDS

    def _open_announcement(self, record: Incident, now: float) -> None:
        if (group_id := record.group_id or record.id) not in self._announcements:
            since = format_event_time(record.time, record.row)
            fields = self._source, since, format_title(self._source, group_id)
            opening = list(IncidentSummary.from_record(record, *fields))
            self._announcements[group_id] = Announcement(*fields, opening)
            self._hold_message(group_id, now)

    def _merge_announcement(self, group_id: str) -> None:
        """Hand over the titles of a merged group. Its alert stays open while the fault lasts."""
        root, merged = map(self._announcements.get, (self._find_root_id(group_id), group_id))
        if root and merged and root is not merged:
            del self._announcements[group_id]
            self._held.pop(group_id, None)
            root.merged_titles += merged.merged_titles + ([] if merged.opening else [merged.title])

    def _check_growth(self, group_id: str, now: float) -> None:
        """Hold an update if the group's keys have doubled, or has gained a worse symptom."""
        announcement, group = self._announcements.get(group_id), self._groups.get(group_id)
        if not (announcement and group):
            return
        new_count = max(len(group.members) - announcement.checked_count, 0)
        announcement.checked_count = len(group.members)
        if group_id not in self._keys:
            self._keys[group_id] = {member.key for member in group.members.values()}
        keys, is_due = self._keys[group_id], False
        for member in islice(reversed(group.members.values()), new_count):
            keys.add(member.key)
            is_known = all(str(f) in announcement.features for f in member.list_features()[:1])
            is_due |= member.peak > announcement.peak * (_WORSE_RATIO if is_known else 1)
        if is_due or len(keys) >= 2 * announcement.key_count:
            self._hold_message(group_id, now)

    def _release_message(self, group_id: str, now: float) -> list[IncidentSummary]:
        """Return a held message if it is due. A close makes an update redundant."""
        announcement, group = self._held.get(group_id), self._groups.get(group_id)
        if announcement is None:
            return []
        # The deadline is further away than `HOLD_SECONDS` only if the clock has been set back.
        if self._is_open(group_id) and now < (announcement.due_at or 0) <= now + HOLD_SECONDS:
            return []
        del self._held[group_id]
        opening, announcement.opening, announcement.due_at = announcement.opening, None, None
        if group:
            members = group.members.values()
            announcement.key_count, announcement.peak = len({m.key for m in members}), group.peak
            announcement.features = sorted({str(f) for m in members for f in m.list_features()})
        if group and len(group.members) > 1 and (opening or group.open_count):
            summary = self._summarize_group(group, announcement)._replace(is_update=not opening)
        elif opening:
            summary = IncidentSummary(*opening)
        else:
            return []
        return [summary._replace(link=self._get_link(group_id))]

    def _close_announcement(self, group_id: str, record: Incident) -> list[IncidentSummary]:
        """Return the closes of a group and of those merged into it, given its last `record`."""
        announcement = self._announcements.pop(group_id, None) or Announcement(
            self._source, "an earlier run", format_title(self._source, group_id)
        )
        if (group := self._groups.get(group_id)) and len(group.members) > 1:
            summary = self._summarize_group(group, announcement, record)
        else:
            fields = announcement.source, announcement.since, announcement.title
            summary = IncidentSummary.from_record(record, *fields)
        summary = summary._replace(link=self._get_link(group_id))
        return [summary._replace(title=t) for t in (summary.title, *announcement.merged_titles)]

    def _summarize_group(
        self, group: Group, announcement: Announcement, close: Incident | None = None
    ) -> IncidentSummary:
        assert self._monitor
        overview = self._monitor.summarize_group(group)
        return IncidentSummary(
            announcement.title,
            format_scope(overview, announcement.source),
            format_symptoms(overview),
            announcement.since,
            format_end(close, overview.outcome) if close and overview.outcome else "",
            format_details(overview, group.members[overview.incident_ids[0]]),
        )


def _restore_announcements(saved: dict[str, Any]) -> dict[str, Announcement]:
    """Read `saved`. Older states have "opened" incidents, each of which is a group of its own."""
    announcements = {i: Announcement(**fields) for i, fields in saved.get("groups", {}).items()}
    for incident_id, (source, since, *title) in saved.get("opened", {}).items():
        # Where the title is not stored, it is rebuilt as it was sent: a close has to match it.
        sent_id = escape_markup(incident_id.removeprefix("#"))
        title = title or [f"{escape_markup(source)}: incident {sent_id}"]
        announcements[incident_id] = Announcement(source, since, title[0])
    return announcements
