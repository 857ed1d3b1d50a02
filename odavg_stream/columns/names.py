"""Hints that a column's name gives about its values."""

import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_CODE_WORDS = {"status", "code", "port", "errno", "zip", "postcode", "sport", "dport", "rcode"}
_COMPOUND_CODE = re.compile(r"(status|http|exit|error|return|response|zip)code|(src|dst)port")
_QUANTITY_WORDS = {"of", "per", "by", "n", "num", "count", "total"}  # lines_of_code, bytes_per_port
_COUNTER_WORDS = {"total", "count", "counter", "sum", "bytes", "octets", "packets"}
_NUMBER_WORDS = {"no", "nr", "num", "number"}
_ENTITY_WORDS = {"account", "customer", "client", "user", "employee", "member", "patient", "order"}
_ENTITY_WORDS |= {"invoice", "ticket", "serial", "phone", "card", "policy", "item", "part"}
_ENTITY_WORDS |= {"tracking"}
_METRIC_WORDS = {"metric", "field", "measurement", "measure", "variable", "kpi", "parameter"}
_LOCATION_WORDS = {"host", "hostname", "instance", "server", "node", "machine", "device", "pod"}
_LOCATION_WORDS |= {"region", "zone", "site", "service", "job", "cluster", "env"}
_LOCATION_WORDS |= {"id", "user", "customer"}
_VALUE_WORDS = {"value", "val", "reading", "v", "y"}


def split_words(name: str) -> list[str]:
    """Split a snake_case, camelCase or dotted name into lowercase words.

    >>> split_words("http.statusCode")
    ['http', 'status', 'code']
    """
    return [word.lower() for word in _WORDS.findall(name)] or [""]


def is_code(name: object) -> bool:
    """Return whether integers in a column called `name` are category labels.

    >>> is_code("status"), is_code("exit_code"), is_code("dstPort"), is_code("lines_of_code")
    (True, True, True, False)
    """
    if not isinstance(name, str):
        return False
    *prefix, last = split_words(name)
    has_code_word = last in _CODE_WORDS or _COMPOUND_CODE.fullmatch(last) is not None
    return has_code_word and _QUANTITY_WORDS.isdisjoint(prefix)


def is_counter(name: str) -> bool:
    """Return whether `name` denotes a counter, as `rx_bytes_total` does."""
    return not _COUNTER_WORDS.isdisjoint(split_words(name))


def find_metric_column(keys: list[str], value_column: str) -> str | None:
    """Return the key column that names the metric in `value_column`, in a long-format table.

    >>> find_metric_column(["metric", "host"], "avg"), find_metric_column(["host", "x"], "value")
    ('metric', 'x')
    >>> find_metric_column(["host"], "value"), find_metric_column(["site", "sensor"], "celsius")
    (None, None)
    """
    candidates = [key for key in keys if not _METRIC_WORDS.isdisjoint(split_words(key))]
    if not candidates and split_words(value_column)[-1] in _VALUE_WORDS:
        others = [key for key in keys if _LOCATION_WORDS.isdisjoint(split_words(key))]
        candidates = [key for key in others if len(keys) > 1 or split_words(key) == ["name"]]
    return candidates[-1] if candidates else None


def is_serial_number(name: str) -> bool:
    """Return whether `name` denotes a numeric identifier, as `customer_no` does."""
    *prefix, last = split_words(name)
    return bool(prefix) and last in _NUMBER_WORDS and prefix[-1] in _ENTITY_WORDS
