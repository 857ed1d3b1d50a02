"""Kernels that measure how far each member of a cluster is from the cluster's median."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import (
    MIN_PEERS,
    PEER_MIN_SHARE,
    PEER_RATE,
    PEER_SPREADS,
    PEER_TRIAL_SECONDS,
)
from odavg_stream.fleet.similarity import RING_SIZE, is_tracking
from odavg_stream.series.timestamps import Record

_QUIET_ROUNDS = 4  # within half the limit, that end a divergence
# Random walks move apart with the root of time. Where a cluster's members drifted in their trial,
# the limit is this many times as far, and grows likewise until `peer_spread` has caught up.
_DRIFT_SPREADS, _MAX_DRIFT_GROWTH = 20.0, 4.0
_MAX_DISTANCE = 1.5  # of one sample, in limits: a short fault cannot open a peer incident

# One for each member and feature.
TRACK = np.dtype(
    [
        ("value", np.float64),
        ("expected", np.float64),  # from its peers
        # Means over the trial: its difference from the median, the median's size, the residual's.
        ("difference", np.float64),
        ("size", np.float64),
        ("spread", np.float64),
        ("noise", np.float64),  # and the size of the residual's steps, and the median's variation
        ("variation", np.float64),
        ("last_residual", np.float64),
        ("count", np.int64),
        ("residual", np.float64),  # this and the next two are moving averages
        ("peer_spread", np.float64),
        ("distance", np.float64),  # in limits; it has diverged past 1
        ("excess", np.float64),  # the same for the last sample alone
        ("quiet_count", np.int64),
        ("has_diverged", np.bool_),
        ("recent", np.float32, RING_SIZE),  # by round; NaN for a missed one
    ],
    align=True,
)


@kernel
def _find_quantile(values: np.ndarray, share: float) -> float:
    """Return a quantile of the values that are not NaN, or NaN for too few."""
    count = 0
    for value in values:
        values[count] = value
        count += value == value
    if count < MIN_PEERS:
        return math.nan
    return values[np.argsort(values[:count])[int(share * (count - 1))]]


@kernel(inner=True)
def has_tracked(track: Record) -> bool:
    """Return whether a feature followed the median during its trial."""
    return is_tracking(track.spread, track.noise, track.size, track.variation)


@kernel(inner=True)
def _update_distance(
    track: Record, residual: float, median: float, peer_spread: float, min_limit: float
) -> None:
    limit = max(
        PEER_MIN_SHARE * max(abs(median), track.size / 2),
        PEER_SPREADS * max(peer_spread, track.peer_spread, track.spread / 2),
        max(min_limit, 1e-300),
    )
    track.excess = abs(residual) / limit
    distance = min(max(residual / limit, -_MAX_DISTANCE), _MAX_DISTANCE)
    track.distance += PEER_RATE * (distance - track.distance)
    track.quiet_count = track.quiet_count + 1 if track.excess < 0.5 else 0
    if track.has_diverged and track.quiet_count >= _QUIET_ROUNDS:
        track.has_diverged, track.distance = False, 0.0
    track.has_diverged |= abs(track.distance) > 1.0 and track.excess > 1.0


@kernel
def compare_cluster(
    members: np.ndarray, tracks: np.ndarray, slots: np.ndarray, time: float
) -> None:
    """Compare each member at `slots` with their median, allowing for its usual difference."""
    scratch = np.empty(len(slots))
    for f in range(tracks.shape[1]):
        for i in range(len(slots)):
            scratch[i] = tracks[slots[i], f].value
        median = _find_quantile(scratch, 0.5)
        for i in range(len(slots)):
            scratch[i] = abs(tracks[slots[i], f].residual)
        peer_spread = _find_quantile(scratch, 0.75)  # if more keys differ, none is an outlier
        for i in range(len(slots)):
            track = tracks[slots[i], f]
            scratch[i] = track.spread * (track.spread > 1.5 * track.noise)
        drift_limit = _DRIFT_SPREADS * _find_quantile(scratch, 0.5)
        for slot in slots:
            track = tracks[slot, f]
            if math.isnan(track.value - median):
                continue
            share = min(max(track.difference / max(track.size, 1e-300), -1.0), 2.0)
            track.expected = median + share * abs(median)
            residual = track.value - (track.expected if track.count else track.value)
            if not track.has_diverged:
                clipped = min(
                    abs(residual), PEER_SPREADS * track.spread + PEER_MIN_SHARE * track.size
                )
                track.residual += (
                    2 * PEER_RATE * (math.copysign(clipped, residual) - track.residual)
                )
            track.peer_spread += PEER_RATE / 16 * (peer_spread - track.peer_spread)
            if members[slot].is_trusted and track.count >= RING_SIZE:
                if has_tracked(track):
                    growth = math.sqrt(abs(time - members[slot].joined_at) / PEER_TRIAL_SECONDS)
                    min_limit = drift_limit * min(growth, _MAX_DRIFT_GROWTH)
                    _update_distance(track, residual, median, peer_spread, min_limit)
                continue
            track.count += 1
            track.difference += (track.value - median - track.difference) / track.count
            track.size += (abs(median) - track.size) / track.count
            track.spread += (abs(residual) - track.spread) / track.count
            step = abs(residual - track.last_residual) if track.count > 1 else 0.0
            track.noise += (step - track.noise) / track.count
            track.variation += (abs(abs(median) - track.size) - track.variation) / track.count
            track.last_residual = residual
