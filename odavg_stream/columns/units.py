"""Scale factors of unit suffixes. Dashboards switch units with a value's magnitude."""

import re

_PREFIXES = {"n": 1e-9, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "m": 1e-3, "": 1.0}
_PREFIXES |= {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_MILLISECONDS = {
    1e-6: "ns",
    1e-3: "us \u00b5s \u03bcs",
    1.0: "ms msec",
    1e3: "s sec secs second seconds",
    6e4: "min mins minute minutes",
    3.6e6: "h hr hrs hour hours",
    8.64e7: "d day days",
    6.048e8: "week weeks",
}
_DATA = "B b bit bits byte bytes Byte Bytes bps Bps"
_METRIC = "V A W Wh VA J Hz Pa bar g m l L N \u03a9"
_UNSCALED = "°C °F ° ℃ ℉ dB dBm ppm ppb rpm psi lux mph lb lbs req ops rps iops qps fps px"


def _build_factors() -> dict[str, float]:
    factors = dict.fromkeys(_UNSCALED.split(), 1.0)
    factors |= {"cm": 1e-2, "hPa": 1e2, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
    factors |= {"Mil": 1e6, "Bil": 1e9, "Tri": 1e12}  # Grafana's short format
    for symbol in _METRIC.split():
        factors |= {prefix + symbol: factor for prefix, factor in _PREFIXES.items()}
    for symbol in _DATA.split():
        factors[symbol], factors["k" + symbol] = 1.0, 1e3
        for power, prefix in enumerate("KMGTP", 1):
            factors[prefix + symbol] = 1000.0**power
            factors[f"{prefix}i{symbol}"] = factors[f"{prefix}i"] = 1024.0**power
    factors |= {u + per: factor for u, factor in factors.items() for per in ("/s", "/sec", "/h")}
    return factors | {unit: f for f, units in _MILLISECONDS.items() for unit in units.split()}


# This pattern has the same meaning in Python and in Arrow (RE2).
WITH_UNIT = "^(?P<number>.*[0-9])(?P<unit>[ \u00a0\u202f]?[A-Za-z/°℃℉\u00b5\u03bc\u03a9]+)$"
# Keyed by the pattern's `unit` group. Durations scale to milliseconds, others to the base unit.
FACTORS = {
    space + unit: factor
    for unit, factor in _build_factors().items()
    for space in ("", " ", "\u00a0", "\u202f")
    if space + unit != "m"  # 5m may be metres, minutes or thousandths
}

_UNIT_LABEL = re.compile(r"\[.+\]|\(.+\)|[%‰$€£].*|°.*|deg ?[CF]?|[CF]|[^\d\s]+[²³23]?/\w+|m[²³23]")


def is_unit(text: str) -> bool:
    """Return whether a cell is a unit without a number, as in a row of units below a header.

    >>> [is_unit(text) for text in ("kPa", "[bar]", "%", "m3/h", "timeout")]
    [True, True, True, True, False]
    """
    return f" {text.strip()}" in FACTORS or bool(_UNIT_LABEL.fullmatch(text.strip()))
