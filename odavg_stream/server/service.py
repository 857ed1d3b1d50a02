"""All sources of a server, and the queries that span them."""

import base64
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlencode

import orjson

from odavg_stream.server.catalog import Catalog
from odavg_stream.server.config import Redactor, ServerConfig
from odavg_stream.server.history.database import HistoryDatabase
from odavg_stream.server.history.incidents import Item, Search, list_groups
from odavg_stream.server.sources import SourcePlan, SourceRunner
from odavg_stream.server.status import sort_worst_first

_MAX_ID = "\U0010ffff"


class NotFoundError(Exception):
    """A request names a source, a key or a group that does not exist."""


def get_group_path(source: str, group_id: str) -> str:
    """Return the path of a group's page.

    >>> get_group_path("app", "web-1#20")
    '/group?source=app&id=web-1%2320'
    """
    return f"/group?{urlencode({'source': source, 'id': group_id})}"


def _get_sort_key(item: Item) -> tuple[float, str, str]:
    return item["start"], item["source"], item["id"]


def _decode_cursor(cursor: str) -> tuple[float, str, str]:
    try:
        start, source, item_id = orjson.loads(base64.urlsafe_b64decode(cursor))
        return float(start), str(source), str(item_id)
    except ValueError, TypeError:
        raise ValueError("cursor must be the next_cursor of an earlier response") from None


class Service:
    """`sources` has the runner of each source, by name."""

    def __init__(self, config: ServerConfig, sources: Sequence[SourceRunner]) -> None:
        self.config, self.sources = config, {source.name: source for source in sources}

    def get_source(self, name: str) -> SourceRunner:
        """Return the source `name`, or raise `NotFoundError`."""
        if name not in self.sources:
            raise NotFoundError(
                f"no source is named {name!r}; there are: {', '.join(self.sources)}"
            )
        return self.sources[name]

    def select_sources(self, name: str | None) -> list[SourceRunner]:
        """Return the source `name`, or all without one."""
        return [self.get_source(name)] if name else list(self.sources.values())

    def list_open_groups(self) -> list[Item]:
        """Return the open groups of all sources, worst first."""
        return sort_worst_first(
            group | {"source": name}
            for name, source in self.sources.items()
            for group in list_groups(source.history, Search(is_open=True))
        )

    def list_stored(self, collection: str, source_name: str | None) -> list[Item]:
        """Return the "feedback" or the "mute_windows" of one source or of all, newest first."""
        return [
            item | {"source": source.name}
            for source in self.select_sources(source_name)
            for item in reversed(source.history.read_summary()[collection])
        ]

    def list_page(
        self,
        list_items: Callable[[HistoryDatabase, Search], list[Item]],
        search: Search,
        source_name: str | None = None,
        cursor: str | None = None,
    ) -> Item:
        """Return `search.limit` items after `cursor`, newest first, and the next cursor."""
        start, last_name, last_id = _decode_cursor(cursor) if cursor else (math.inf, "", "")
        items: list[Item] = []
        for source in self.select_sources(source_name):
            # Of items with the cursor's start, a source has all left, some, or none.
            name = source.name
            id_bound = last_id if name == last_name else _MAX_ID if name < last_name else ""
            bounded = replace(search, before=(start, id_bound), limit=search.limit + 1)
            items += [item | {"source": name} for item in list_items(source.history, bounded)]
        items.sort(key=_get_sort_key, reverse=True)
        next_cursor = None
        if len(items) > search.limit:
            position = orjson.dumps(_get_sort_key(items[search.limit - 1]))
            next_cursor = base64.urlsafe_b64encode(position).decode()
        return {"items": items[: search.limit], "next_cursor": next_cursor}


@contextmanager
def run_service(
    config: ServerConfig, plans: Sequence[SourcePlan], redactor: Redactor
) -> Iterator[Service]:
    """Run the sources during the block. At its end, each commits and stops."""
    with closing(Catalog(config.state, {plan.name: plan.type for plan in plans})) as catalog:
        sources = [SourceRunner(plan, config, catalog, redactor) for plan in plans]
        for source in sources:
            source.thread.start()
        try:
            yield Service(config, sources)
        finally:
            for source in sources:
                source.stop.set()
            for source in sources:
                source.thread.join()
