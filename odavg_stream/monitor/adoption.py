"""Gives a new key what one of its peers has learned."""

import numpy as np

from odavg_stream.fleet.constants import PEER_MIN_SHARE
from odavg_stream.monitor.engine import RESTART_SERIES
from odavg_stream.monitor.key_state import KeyState
from odavg_stream.monitor.series_set import LEARNED_FIELDS
from odavg_stream.scoring.statistics import SPIKE


def read_values(state: KeyState) -> tuple[np.ndarray, np.ndarray]:
    """Return each numeric feature's last value as scored, or NaN, and the error normal for it."""
    table, indices = state.series.table, state.series.numbers
    values = np.where(table["forecast"]["count"][indices] > 0, table["value"][indices], np.nan)
    gates, bounds = (table["statistics"][name][indices, SPIKE] for name in ("gate", "lower_bound"))
    return values, 1.5 * np.maximum(gates, bounds)


def adopt_counters(state: KeyState, donor: KeyState) -> bool:
    """After a key's first event, take the donor's counters for counters. Return whether it has any.

    A counter's name may not show it to be one, and its first rate comes with the second event.
    """
    target, other = state.series, donor.series
    for s, source in zip(target.numbers, other.numbers, strict=True):
        counter = target.table[s]["counter"]
        if other.table[source]["counter"]["is_counter"] and not counter["is_counter"]:
            counter["is_counter"], target.table[s]["forecast"]["count"] = True, -1
            target.key["request"] = RESTART_SERIES
    has_counters = bool(target.table["counter"]["is_counter"].any())
    if has_counters:  # or the next step might count as a gap, which has no rate
        _adopt_interval(state, donor)
    return has_counters


def _adopt_interval(state: KeyState, donor: KeyState) -> None:
    for field in "interval", "jitter", "step_count":
        state.series.key["clock"][field] = donor.series.key["clock"][field]


def find_fitting(state: KeyState, donor: KeyState) -> np.ndarray:
    """Return whether each numeric feature's last value is one that the donor could have had."""
    table, indices = donor.series.table, donor.series.numbers
    values, (_, margins) = read_values(state)[0], read_values(donor)
    expected, deviations = table["expected"][indices], table["deviation"]
    is_close = abs(values - expected) <= margins + PEER_MIN_SHARE * abs(expected)
    is_counter = state.series.table["counter"]["is_counter"][state.series.numbers]
    is_settled = ~deviations["is_open"][indices] & ~deviations["is_paused"][indices]
    is_same_kind = is_counter == table["counter"]["is_counter"][indices]
    return is_close & is_settled & is_same_kind & np.isfinite(margins)


def adopt_model(state: KeyState, donor: KeyState, is_fitting: np.ndarray) -> None:
    """Copy the donor's series of the features that fit, moved to the new key's level."""
    target, other = state.series, donor.series
    clock, donor_clock = target.key["clock"], other.key["clock"]
    for s, source in zip(target.numbers[is_fitting], other.numbers[is_fitting], strict=True):
        for field in (*LEARNED_FIELDS, "loadings"):
            target.table[field][s] = other.table[field][source]
        series, forecast = target.table[s], target.table[s]["forecast"]
        forecast["origin"] += series["value"] - other.table[source]["expected"]
        forecast["inherited_count"] = forecast["count"]
        series["deviation"]["changed_at"] += clock["elapsed"] - donor_clock["elapsed"]
        series["deviation"]["adapted_incident"] = 0
        series["counter"]["rise_count"] = other.table[source]["counter"]["rise_count"]
    target.keys["joint"], target.keys["zone"] = other.keys["joint"], other.keys["zone"]
    _adopt_interval(state, donor)
    target.key["warm_at"] = target.key["event_count"]
    state.refresh_status()
