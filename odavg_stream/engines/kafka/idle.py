"""Decides when the wall clock may advance the event time of an idle partition.

Only the end offsets distinguish an idle partition from a lagging worker, so they are polled from
halfway to a deadline. If none advances, the topic has stalled. Every worker sees the same offsets,
so their sum is the id of that incident in all partitions, with no coordination between workers.
"""

import math
from time import monotonic, time

from odavg_stream.engines.kafka.liveness import IdleWait, PartitionLiveness
from odavg_stream.engines.kafka.offsets import InputOffsets

_POLL_SECONDS = 5.0  # between offset requests, each of which may queue behind a fetch
_MIN_POLLS_PER_TIMEOUT = 4
_WAIT_GROWTH = 1.25  # a wait is recorded again at this ratio, so that regular delays are learned


class IdleDetector:
    """Produces an `IdleWait` for each partition that is idle and consumed to its end."""

    def __init__(self, offsets: InputOffsets) -> None:
        self._offsets = offsets
        self._end_offsets: dict[int, int] = {}
        self._requested_at = self._fetched_at = -math.inf
        self._changed_after, self._changed_before = -math.inf, math.inf  # of the end offsets
        self._resumed_at: dict[int, float] = {}  # by the offset sum at which the topic stalled

    def list_waits(
        self, states: list[PartitionLiveness], has_timeouts: bool
    ) -> list[tuple[PartitionLiveness, IdleWait, bool]]:
        """Return the waits after which a no-data timeout has expired or grown, or a scan is due.

        The flag is true for a timeout. Unless the step `has_timeouts`, there are only scans.
        """
        now, timestamp = monotonic(), round(1000 * time())
        late = {state for state in states if has_timeouts and _is_late(state, now)}
        if not late:
            self._resumed_at.clear()
        due = [s for s in states if s in late or s.is_scan_due(now - s.last_seen)]
        periods = (s.silences.get_next_deadline()[1] / _MIN_POLLS_PER_TIMEOUT for s in late)
        if due and now - self._requested_at >= min([_POLL_SECONDS, *periods]):
            self._refresh_end_offsets(now)
        waits = []
        for state in due:
            if (end := self._end_offsets.get(state.partition)) is None:
                continue
            wait = IdleWait(self._fetched_at - state.last_seen, end, timestamp)
            timeout_wait = self._classify_wait(state, wait) if state in late else None
            is_due = timeout_wait or state.is_scan_due(wait.seconds)
            if is_due and self._offsets.get_position(state.partition) >= end:
                waits.append((state, timeout_wait or wait, bool(timeout_wait)))
        return waits

    def _refresh_end_offsets(self, now: float) -> None:
        ends, self._requested_at = self._offsets.fetch_end_offsets(), monotonic()
        if ends is not None:
            if ends != self._end_offsets:
                self._changed_after, self._changed_before = self._fetched_at, now
            self._end_offsets, self._fetched_at = ends, now

    def _classify_wait(self, state: PartitionLiveness, wait: IdleWait) -> IdleWait | None:
        """Return `wait` with the status of the topic, or None if it need not be recorded."""
        feed, (deadline, timeout) = state.silences.feed, state.silences.get_next_deadline()
        offset_sum = sum(self._end_offsets.values())
        recorded_seconds = state.last_wait.seconds if state.last_wait else 0.0
        if wait.seconds <= recorded_seconds:
            return None
        if state.stalled_at is not None and state.stalled_at != offset_sum:
            # Keys return one by one, and one stray message must not end the topic's incident.
            resumed_at = self._resumed_at.setdefault(state.stalled_at, self._fetched_at)
            if self._changed_after - resumed_at >= timeout:
                return wait._replace(has_topic_resumed=True)
        elif not feed["silent_seconds"] and feed["now"] + wait.seconds > deadline:
            halfway = deadline - timeout / 2 - feed["now"]
            if halfway < 0 or self._changed_after >= state.last_seen + halfway:
                return wait
            if self._fetched_at - self._changed_before < timeout / 2:
                return None
            used_partition_count = sum(map(bool, self._end_offsets.values()))
            return wait._replace(stalled_at=offset_sum, is_topic_wide=used_partition_count > 1)
        return wait if 0 < _WAIT_GROWTH * recorded_seconds <= wait.seconds else None


def _is_late(state: PartitionLiveness, now: float) -> bool:
    """Whether a partition has been idle for long enough to poll the end offsets."""
    idle_seconds, wait = now - state.last_seen, state.last_wait
    if state.stalled_at is not None or (wait and idle_seconds >= _WAIT_GROWTH * wait.seconds):
        return True
    feed, (deadline, timeout) = state.silences.feed, state.silences.get_next_deadline()
    if feed["silent_seconds"] or deadline == math.inf:
        return False
    remaining = deadline - feed["now"]
    # With under half of the timeout remaining, other keys came since: the topic has not stalled.
    return bool(idle_seconds > (remaining - timeout / 2 if remaining >= timeout / 2 else remaining))
