"""Queries, and the series in their results."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from odavg_stream.engines.prometheus.client import PrometheusClient
from odavg_stream.engines.prometheus.errors import AccessError
from odavg_stream.formatting import quote_text
from odavg_stream.garbage import pause_garbage_collection

_METRIC_NAME = r"[A-Za-z_:][\w:]*"
_NAMED_QUERY = re.compile(rf"\s*({_METRIC_NAME})\s*=(?![=~])(.*)", re.DOTALL)  # invalid PromQL
_STRING_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"|\'(?:[^\'\\]|\\.)*\'|`[^`]*`')
_SELECTOR = re.compile(rf"({_METRIC_NAME})?\s*(\{{[^{{}}]*\}})?")
_SEVERAL_METRICS = re.compile(r"__name__|^\{|\bor\b", re.IGNORECASE)


class Query(NamedTuple):
    """A PromQL expression. The keys of its series do not depend on other queries."""

    text: str
    name: str | None  # None for a selector, whose series keep their metric names
    has_several_metrics: bool  # whether two series may differ only in __name__

    @classmethod
    def from_text(cls, argument: str) -> Self:
        """Parse `expression` or `NAME=expression`."""
        match = _NAMED_QUERY.fullmatch(argument)
        name, text = match.groups() if match else (None, argument)
        without_strings = _STRING_LITERAL.sub("", text).strip()
        if not name and not _SELECTOR.fullmatch(without_strings):
            name = " ".join(text.split())
        return cls(text, name, bool(_SEVERAL_METRICS.search(without_strings)))

    def identify_series(self, labels: dict[str, str]) -> tuple[str, str]:
        """Return the key of a series, and the name of its feature.

        >>> Query.from_text('up{job="db"}').identify_series({"__name__": "up", "job": "db"})
        ('up{job="db"}', 'up')
        >>> Query.from_text("load = avg(node_load1)").identify_series({})
        ('load', 'load')
        """
        name = self.name or labels.get("__name__") or self.text.strip()
        includes_metric = self.name and self.has_several_metrics
        return format_series(name, labels, () if includes_metric else ("__name__",)), name


def format_series(name: str, labels: dict[str, str], excluded: Container[str]) -> str:
    """Return `name` with the `labels` that are not `excluded`, as PromQL writes a series."""
    names = sorted(n for n in labels if n not in excluded)
    pairs = ",".join(f"{n}={json.dumps(labels[n], ensure_ascii=False)}" for n in names)
    return f"{name}{{{pairs}}}" if pairs else name


def parse_queries(arguments: Sequence[str]) -> list[Query]:
    """Return the distinct queries. Raises `ValueError` if two have the same name."""
    queries = list(dict.fromkeys(map(Query.from_text, arguments)))
    names = [query.name for query in queries if query.name]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two queries have the name {quote_text(duplicate)}")
    return queries


class RangeSeries(NamedTuple):
    """The samples of one series, excluding NaN values. Times are in milliseconds.

    `labels` has `__name__` only if `key` has it.
    """

    key: str
    feature: str
    labels: dict[str, str]
    times: np.ndarray
    values: np.ndarray


def fetch_series(
    client: PrometheusClient, query: Query, start: int, end: int, step: int
) -> tuple[list[RangeSeries], list[str]]:
    """Return the series of a range query, and the server's warnings."""
    with pause_garbage_collection():  # parsing allocates one list for each sample
        response = client.query_range(query.text, start, end, step)
        try:
            matrix = list(_parse_matrix(query, response.pop("data")["result"] or []))
            return matrix, response["warnings"]
        except KeyError, TypeError, ValueError, AttributeError:
            raise AccessError(f"{client.name} returned no matrix of numbers") from None


def _parse_matrix(query: Query, result: list[dict[str, Any]]) -> Iterator[RangeSeries]:
    """Yield the series of a response. A series of native histograms has no samples."""
    for series in result:
        pairs = series.get("values") or ()
        flat = np.fromiter(map(float, chain.from_iterable(pairs)), float, 2 * len(pairs))
        times, values = flat[::2], flat[1::2]
        is_number = values == values
        times = np.rint(1000 * times[is_number]).astype(np.int64)
        labels = series["metric"]
        key, feature = query.identify_series(labels)
        if not (query.name and query.has_several_metrics):
            labels.pop("__name__", None)
        yield RangeSeries(key, feature, labels, times, values[is_number])
