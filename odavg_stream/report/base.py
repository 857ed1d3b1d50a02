"""The templates, and the base class of the reports."""

import html
from collections.abc import Iterable
from typing import Any

from odavg_stream import extras
from odavg_stream.formatting import format_count
from odavg_stream.monitor.reasons import format_reason, from_dict, summarise
from odavg_stream.report import formatting

MAX_COLUMNS = 12  # what fits across the page
MAX_ROWS = 200
_MAX_FACTS = 40
_MAX_FACT_LENGTH = 1000

Facts = Iterable[str | tuple[str, Any]]


class Html(bytes):
    """A page in UTF-8, which a notebook shows inline."""

    def _repr_html_(self) -> str:
        # An iframe isolates the page's styles and content security policy.
        source = html.escape(self.decode())
        style = "width: 100%; height: 80vh; min-height: 600px; border: 0"
        return f'<iframe sandbox title="ODAVG report" style="{style}" srcdoc="{source}"></iframe>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<ODAVG report of {len(self):,} bytes>")


def create_environment(*loaders: Any) -> Any:
    """Return a Jinja environment with the templates of `loaders`, and then those of the reports."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PackageLoader("odavg_stream.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "format_text": formatting.format_text,
        "format_time": formatting.format_time,
        "format_number": formatting.format_number,
        "format_pair": formatting.format_pair,
        "format_reason": format_reason,
        "read_reason": from_dict,
        "summarise": summarise,
        "format_count": format_count,
        "format_integer": "{:,}".format,
    }
    return environment


class BaseReport:
    """One offline HTML page. The constructor requires the extra `report`.

    Parameters
    ----------
    title
        The name of the data, such as a file name.
    facts
        Lines, or pairs of a label and a value, to list at the end of the page.
    """

    def __init__(self, title: object, facts: Facts = ()) -> None:
        extras.import_extra("jinja2", "report")
        self._title = title
        self._facts = list(facts)

    def _render_template(self, template: str, facts: Facts, **values: Any) -> bytes:
        pairs = [("", fact) if isinstance(fact, str) else fact for fact in [*self._facts, *facts]]
        shown = [
            (name, formatting.format_text(fact, _MAX_FACT_LENGTH))
            for name, fact in pairs[:_MAX_FACTS]
        ]
        values |= {"title": self._title, "facts": shown}
        page = create_environment().get_template(template).render(values)
        return Html(page.encode())
