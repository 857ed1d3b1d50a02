"""Kernels for the rounds of a cohort, in which its keys are clustered and compared.

A cohort is the keys that have the same numeric features. Each sends a sample, its features' means,
once a period. A round is one sample of each. Keys whose recent samples are alike form a cluster,
and each is then compared with its cluster's median. A round costs O(n log n) for n keys.
"""

import math
from typing import Any

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import MIN_PEERS, PEER_TRIAL_SECONDS
from odavg_stream.fleet.divergence import compare_cluster, has_tracked
from odavg_stream.fleet.similarity import RING_SIZE, compare_keys, compute_level
from odavg_stream.series.timestamps import Record

_NEIGHBOURS = 4  # clusters of a similar level, on each side, that a key is compared with
_CANDIDATES, _MAX_SCANNED = 128, 2048  # members that a new key is compared with, and looked for in
_MAX_ISOLATED_ROUNDS = 96

COHORT = np.dtype(
    [
        ("time", np.float64),  # of the round in progress
        ("round", np.int64),
        ("sampled_count", np.int64),  # keys that have a sample in it
        ("last_cluster", np.int64),
        ("ranked_count", np.int64),  # keys that had peers in the last round
    ]
)

MEMBER = np.dtype(
    [
        # Three columns that are not this member's: a list of the round's members, and one of those
        # that had peers in the last, in the order of their levels.
        ("sampled_slot", np.int64),
        ("ranked_slot", np.int64),
        ("ranked_level", np.float64),
        ("sampled_index", np.int64),  # of this member in the first list
        ("is_sampled", np.bool_),
        ("is_trusted", np.bool_),  # whether its trial in the cluster is over
        ("has_diverged", np.bool_),
        ("is_open", np.bool_),  # whether that has been reported
        ("cluster", np.int64),  # 0 for none
        ("peer_count", np.int64),  # in the last round
        ("isolated_count", np.int64),  # consecutive rounds with too few
        ("joined_at", np.float64),
        ("round", np.int64),  # its last
    ],
    align=True,
)

INDEX_FIELDS = "sampled_slot", "ranked_slot", "sampled_index"


@kernel
def _compute_levels(tracks: np.ndarray, slots: np.ndarray) -> np.ndarray:
    levels, values = np.empty(len(slots)), np.empty(tracks.shape[1])
    for i in range(len(slots)):
        for f in range(len(values)):
            values[f] = tracks[slots[i], f].value
        levels[i] = compute_level(values)
    return levels


@kernel(nogil=False)
def join_cluster(
    members: np.ndarray, tracks: np.ndarray, slot: int, cluster: Any, time: float
) -> None:
    """Begin a member's trial in a cluster, or with 0 take it out of its own."""
    member = members[slot]
    member.cluster, member.joined_at, member.peer_count, member.isolated_count = cluster, time, 0, 0
    member.is_trusted = member.has_diverged = False
    for f in range(tracks.shape[1]):
        track = tracks[slot, f]
        track.count, track.residual, track.distance, track.has_diverged = 0, 0.0, 0.0, False


@kernel
def _assign_clusters(
    cohort: Record,
    members: np.ndarray,
    tracks: np.ndarray,
    slots: np.ndarray,
    is_leader: np.ndarray,
    order: np.ndarray,
) -> None:
    """Put each member that has no cluster with a leader that is like it, or make it a leader.

    `order` sorts the `slots` by their levels.
    """
    leaders, count = np.empty((2, len(slots)), np.int64), 0
    for i in order:
        leaders[0, count] = slots[i]
        count += is_leader[i]
    passed_count = new_count = 0
    for i in order:
        slot, passed_count = slots[i], passed_count + is_leader[i]
        if members[slot].cluster:
            continue
        cluster = 0
        for step in range(4 * _NEIGHBOURS):  # the old leaders, nearest first, and then the new
            is_new = step >= 2 * _NEIGHBOURS
            j = passed_count + (step // 2 if step % 2 else -1 - step // 2)
            j = new_count - 1 - step + 2 * _NEIGHBOURS if is_new else j
            if not cluster and 0 <= j < (new_count if is_new else count):
                leader = leaders[int(is_new), j]
                if compare_keys(tracks, slot, leader, cohort.round) > 0:
                    cluster = members[leader].cluster
        if not cluster:
            cluster = cohort.last_cluster = cohort.last_cluster + 1
            leaders[1, new_count], new_count = slot, new_count + 1
        join_cluster(members, tracks, slot, cluster, cohort.time)


@kernel
def _finish_round(cohort: Record, members: np.ndarray, tracks: np.ndarray) -> None:
    count = cohort.sampled_count
    cohort.round += 1
    ranks, slots = np.empty(count), np.empty(count, np.int64)
    for i in range(count):
        slot = members[i].sampled_slot
        member = members[slot]
        for f in range(tracks.shape[1]):
            track = tracks[slot, f]
            for missed in range(max(member.round + 1, cohort.round - RING_SIZE), cohort.round):
                track.recent[missed % RING_SIZE] = math.nan
            track.recent[cohort.round % RING_SIZE] = track.value
        member.round = cohort.round
        # Within a cluster, its leader comes first: a member that is known to track the others.
        rank = 0.0 if member.is_trusted and not member.has_diverged else 0.5
        ranks[i] = member.cluster + rank + i / (4.0 * count)
    order, is_leader = np.argsort(ranks), np.zeros(count, np.bool_)
    for i in range(count):
        slots[i] = members[order[i]].sampled_slot
    is_due, start = not cohort.round % (RING_SIZE // 2), 0
    while start < count:
        stop, cluster = start + 1, members[slots[start]].cluster
        while stop < count and members[slots[stop]].cluster == cluster:
            stop += 1
        is_enough = is_leader[start] = cluster > 0 and stop - start >= MIN_PEERS
        if is_enough:
            compare_cluster(members, tracks, slots[start:stop], cohort.time)
        for slot in slots[start : stop if cluster else start]:
            member = members[slot]
            member.peer_count = (stop - start - 1) * is_enough
            member.isolated_count = 0 if is_enough else member.isolated_count + 1
            member.has_diverged = False
            for f in range(tracks.shape[1]):
                member.has_diverged |= tracks[slot, f].has_diverged
            must_leave = member.isolated_count > _MAX_ISOLATED_ROUNDS
            if is_due and not member.is_trusted:
                is_unlike = compare_keys(tracks, slot, slots[start], cohort.round) < 0
                must_leave = not is_enough or (is_unlike and slot != slots[start])
                member.is_trusted = cohort.time - member.joined_at >= PEER_TRIAL_SECONDS
                untracked_count = 0
                for f in range(tracks.shape[1] if member.is_trusted else 0):
                    untracked_count += not has_tracked(tracks[slot, f])
                must_leave |= 3 * untracked_count >= tracks.shape[1]
            if must_leave:
                join_cluster(members, tracks, slot, np.int64(0), cohort.time)
        start = stop
    levels = _compute_levels(tracks, slots)
    order, cohort.ranked_count = np.argsort(levels), 0
    if is_due:
        _assign_clusters(cohort, members, tracks, slots, is_leader, order)
    for i in order:
        entry = members[cohort.ranked_count]
        entry.ranked_slot, entry.ranked_level = slots[i], levels[i]
        cohort.ranked_count += members[slots[i]].peer_count > 0


@kernel(nogil=False)
def find_nearest(
    cohorts: np.ndarray, members: np.ndarray, tracks: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the slots of some members that have peers and are near `values`, nearest first."""
    level, low, high = compute_level(values), 0, cohorts[0].ranked_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if members[middle].ranked_level < level else (low, middle)
    slots, distances, count = np.empty(_CANDIDATES, np.int64), np.zeros(_CANDIDATES), 0
    for step in range(min(2 * cohorts[0].ranked_count, _MAX_SCANNED)):
        i = low + (step // 2 if step % 2 else -1 - step // 2)
        if count == _CANDIDATES:
            break
        if not 0 <= i < cohorts[0].ranked_count:
            continue
        slot = slots[count] = members[i].ranked_slot
        if members[slot].peer_count and not members[slot].has_diverged:
            for f in range(len(values)):
                other = tracks[slot, f].value
                distance = abs(other - values[f]) / (abs(other) + abs(values[f]))
                distances[count] += distance if distance == distance else 0.0
            count += 1
    order = np.argsort(distances[:count])
    for i in range(count):
        order[i] = slots[order[i]]
    return order


@kernel(nogil=False)
def remove_member(cohorts: np.ndarray, members: np.ndarray, slot: int) -> None:
    """Take a member out of its cluster and of the round in progress."""
    cohort, member = cohorts[0], members[slot]
    if member.is_sampled:
        cohort.sampled_count -= 1
        last = members[member.sampled_index].sampled_slot = members[
            cohort.sampled_count
        ].sampled_slot
        members[last].sampled_index = member.sampled_index
    member.is_sampled = member.is_trusted = member.has_diverged = member.is_open = False
    member.cluster = member.peer_count = member.isolated_count = member.round = 0


@kernel(nogil=False)
def record_samples(
    cohorts: np.ndarray, members: np.ndarray, tracks: np.ndarray, samples: np.ndarray, start: int
) -> int:
    """Take the `samples` from `start` on. Return the first whose member has a change to report.

    A sample is its member's slot, whether it may report, its event, its time, and its values.
    """
    cohort = cohorts[0]
    for i in range(start, len(samples)):
        slot, time = int(samples[i, 0]), samples[i, 3]
        member = members[slot]
        if member.is_sampled or time > cohort.time:
            if cohort.sampled_count >= MIN_PEERS:
                _finish_round(cohort, members, tracks)
            for j in range(cohort.sampled_count):
                members[members[j].sampled_slot].is_sampled = False
            cohort.sampled_count = 0
        cohort.time = cohort.time if cohort.sampled_count else time
        members[cohort.sampled_count].sampled_slot, member.is_sampled = slot, True
        member.sampled_index = cohort.sampled_count
        cohort.sampled_count += 1
        for f in range(tracks.shape[1]):
            tracks[slot, f].value = samples[i, 4 + f]
        if samples[i, 1] and member.has_diverged != member.is_open:
            return i
    return len(samples)
