"""The settings that decide a monitor's results, and so are stored with its state."""

import json
import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

from odavg_stream import checks
from odavg_stream.columns.times import read_duration
from odavg_stream.fleet.calendar import Calendar, load_holidays, load_zone
from odavg_stream.fleet.mute import parse_window
from odavg_stream.scoring.model import DEFAULT_RATE, compute_alert_severity, compute_threshold
from odavg_stream.series.constants import ADAPT_SECONDS, DAY
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.snapshot import as_name

_DIRECTIONS = {"up": 1.0, "down": -1.0, "both": 0.0}
OFF = "off"

Pairs = list[list[Any]]  # of a feature's name, or None for all the others, and its value


class FeatureSettings(NamedTuple):
    """The settings of one series, in the form that its record holds them."""

    direction: float
    min_change: float
    min_share: float
    sensitivity: float
    adapt_seconds: float
    bounds: tuple[float, float]


class Settings(NamedTuple):
    """See `Monitor`. One of `false_alarm_rate` and `threshold` is None. Durations are seconds."""

    detector: dict[str, Any]
    false_alarm_rate: float | None = DEFAULT_RATE
    threshold: float | None = None
    open_after: int | None = None
    close_after: int | None = None
    direction: Pairs | None = None
    min_change: Pairs | None = None
    silence: float | None = None  # 0 is off
    forget_after: float | None = None
    feature_thresholds: Pairs | None = None  # from a dict for either of the first two
    max_value: Pairs | None = None
    min_value: Pairs | None = None
    forecast_horizon: float = DAY  # 0 is off
    adapt_after: Pairs | None = None
    peer_by: list[str] | str | None = None
    holidays: list[str] | None = None
    timezone: str | None = None
    mute: list[str] | None = None

    def new_detector(self) -> ODAVG:
        """Return an empty detector for one key."""
        return ODAVG(**self.detector)

    def create_calendar(self) -> Calendar:
        """Return the calendar of `timezone` and `holidays`."""
        return Calendar(self.timezone, self.holidays)

    @property
    def alert_above(self) -> float:
        """The threshold, as given or from the rate."""
        return self.threshold or compute_threshold(self.false_alarm_rate or DEFAULT_RATE)

    def resolve_feature(self, feature: Hashable, has_unit: bool) -> FeatureSettings:
        """Return a feature's settings. Those with a unit for all features need `has_unit`."""

        def get_value(pairs: Pairs | None, default: Any, is_shared: bool = True) -> Any:
            values = {as_name(name): value for name, value in pairs or ()}
            # A Prometheus feature such as load{mode="idle"} also goes by its metric's name.
            metric = feature.partition("{")[0] if isinstance(feature, str) else feature
            names = (feature, metric, None) if is_shared else (feature, metric)
            return next((values[name] for name in names if name in values), default)

        change = get_value(self.min_change, 0.0)
        is_share = isinstance(change, str)
        adapt_after, sensitivity = get_value(self.adapt_after, ADAPT_SECONDS), 1.0
        if threshold := get_value(self.feature_thresholds, None):
            severity, shared = map(compute_alert_severity, (threshold, self.alert_above))
            sensitivity = shared / max(severity, 1e-3)
        return FeatureSettings(
            _DIRECTIONS[get_value(self.direction, "both")],
            0.0 if is_share else get_value(self.min_change, 0.0, has_unit),
            float(change[:-1]) / 100 if is_share else 0.0,
            sensitivity,
            math.inf if adapt_after == "never" else adapt_after,
            (-get_value(self.min_value, -math.inf), get_value(self.max_value, math.inf)),
        )


def _get_parameters(detector: Any) -> dict[str, Any]:
    if not isinstance(detector, ODAVG):
        raise ValueError(f"detector must be an ODAVG, not {type(detector).__name__}")
    return _to_stored_form(detector._get_params())


@cache
def _get_default_parameters() -> dict[str, Any]:
    return _get_parameters(ODAVG())


def _to_stored_form(value: Any) -> Any:
    """Return a value as it comes back from a store, so that the two compare equal."""
    return json.loads(json.dumps(value, default=_to_list))


def _to_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else sorted(value, key=repr)


def _check_direction(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in _DIRECTIONS:
        raise ValueError(f"{name} must be 'up', 'down' or 'both', not {value!r}")
    return value


def _check_change(name: str, value: Any) -> float | str:
    if not isinstance(value, str):
        return 0.0 if value == 0 else checks.validate_positive(name, value)
    with suppress(ValueError):
        if value.strip().endswith("%") and 0 <= (percent := float(value.strip()[:-1])) < math.inf:
            return f"{percent}%"
    raise ValueError(f"{name} must be a number, or a percentage such as '20%', not {value!r}")


def _check_limit(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _check_rate(name: str, value: Any) -> float:
    return checks.validate_fraction(name, value, inclusive=False)


def _check_optional_duration(name: str, value: Any) -> float:
    return 0.0 if value in (OFF, False) else read_duration(name, value)


def _make_feature_check(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Pairs]:
    def check_pairs(name: str, setting: Any) -> Pairs:
        setting = {} if isinstance(setting, str) and setting == OFF else setting
        values = setting if isinstance(setting, Mapping) else {None: setting}
        pairs = [
            [feature, check(name if feature is None else f"{name} of {feature!r}", value)]
            for feature, value in values.items()
        ]
        return _to_stored_form(pairs)

    return check_pairs


def _check_texts(name: str, value: Any) -> list[str]:
    if not isinstance(value, str | list | tuple):
        raise ValueError(f"{name} must be text or a list, not {value!r}")
    texts = [value] if isinstance(value, str) else list(map(str, value))
    return [] if texts == [OFF] else texts


def _check_holidays(name: str, value: Any) -> list[str]:
    for item in (items := _check_texts(name, value)):
        load_holidays(item)
    return items


def _check_windows(name: str, value: Any) -> list[str]:
    for text in (texts := _check_texts(name, value)):
        parse_window(text, Calendar(None, None))
    return texts


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "detector": lambda _, detector: _get_parameters(detector),
    "false_alarm_rate": _make_feature_check(_check_rate),
    "threshold": _make_feature_check(checks.validate_positive),
    "open_after": checks.validate_integer,
    "close_after": checks.validate_integer,
    "direction": _make_feature_check(_check_direction),
    "min_change": _make_feature_check(_check_change),
    "silence": _check_optional_duration,
    "forget_after": read_duration,
    "max_value": _make_feature_check(_check_limit),
    "min_value": _make_feature_check(_check_limit),
    "forecast_horizon": _check_optional_duration,
    "adapt_after": _make_feature_check(lambda n, v: v if v == "never" else read_duration(n, v)),
    "peer_by": lambda n, v: OFF if v in (OFF, [OFF], (OFF,)) else _check_texts(n, v),
    "holidays": _check_holidays,
    "timezone": lambda _, name: None if name == OFF else load_zone(str(name)).key,
    "mute": _check_windows,
}


def check_overrides(**arguments: Any) -> dict[str, Any]:
    """Return the settings that are not None, validated and in the form that is stored."""
    if unknown := sorted(set(arguments) - set(_CHECKS)):
        raise ValueError(f"{unknown[0]} is not a setting; these are: {', '.join(_CHECKS)}")
    overrides = {name: _CHECKS[name](name, v) for name, v in arguments.items() if v is not None}
    if "threshold" in overrides and "false_alarm_rate" in overrides:
        raise ValueError("give false_alarm_rate or a fixed threshold, not both")
    name = "threshold" if "threshold" in overrides else "false_alarm_rate"
    if (pairs := overrides.pop(name, None)) is not None:
        to_threshold = float if name == "threshold" else compute_threshold
        overrides["feature_thresholds"] = [[f, to_threshold(v)] for f, v in pairs if f is not None]
        if not pairs:  # "off"
            overrides |= {"threshold": None, "false_alarm_rate": DEFAULT_RATE}
        for value in (value for feature, value in pairs if feature is None):
            overrides |= {"threshold": None, "false_alarm_rate": None} | {name: value}
    return overrides


def merge_settings(overrides: dict[str, Any], stored: dict[str, Any] | None) -> Settings:
    """Complete `overrides` from `stored` and the defaults. A stored detector cannot change."""
    defaults = Settings(dict(_get_default_parameters()))._asdict()
    if stored is not None:
        defaults |= stored | {"detector": defaults["detector"] | stored["detector"]}
        for name, value in overrides.get("detector", {}).items():
            if value != (known := defaults["detector"][name]):
                raise ValueError(
                    f"the state was made with {name}={known!r}, not {value!r}: "
                    "use the same settings, or start a new state"
                )
    settings = Settings(**defaults | overrides)
    for feature, _ in [*(settings.max_value or ()), *(settings.min_value or ())]:
        low, high = settings.resolve_feature(as_name(feature), True).bounds
        if -low >= high:
            subject = "" if feature is None else f" of {feature!r}"
            raise ValueError(f"min_value{subject}, {-low}, must be below its max_value, {high}")
    return settings
