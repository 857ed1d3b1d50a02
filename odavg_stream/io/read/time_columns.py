"""Selection of a table's time column, or of its date and time-of-day columns."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import trim_cells
from odavg_stream.columns.inference import ID, ROW_NUMBER, classify_name
from odavg_stream.columns.names import split_words
from odavg_stream.columns.values import classify_cell

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M|Z|[+-][\d:]+)?", re.IGNORECASE)
_MIDNIGHT = r"[ T]00:00:00(\.0+)?$"  # a date exported by a library that only has timestamps
_PREFERRED_NAMES = (["time"], ["timestamp"], ["datetime"])


def find_time_columns(times: dict[str, list[str]], requested: str | None) -> list[str]:
    """Choose among `times`, the first values of each candidate. `requested` is from --time."""
    last = {name: cells[-1] for name, cells in times.items() if cells}  # the first can be a unit
    dates = [name for name, cell in last.items() if _is_date(cell)]
    times_of_day = [name for name, cell in last.items() if _TIME_OF_DAY.fullmatch(cell)]
    # A column named like an id or an index is the time only if there is no other.
    first = requested or min(
        times, key=lambda n: classify_name(n)[0] in (ID, ROW_NUMBER), default=None
    )
    if first in dates and times_of_day:
        return [first, times_of_day[0]]
    if first in times_of_day and dates:
        return [dates[0], first]
    if first and not requested and len(set(times[first])) == 1:  # such as a query's start time
        first = next((name for name in times if split_words(name) in _PREFERRED_NAMES), first)
    return [first] if first else []


def _is_date(cell: str) -> bool:
    return classify_cell(cell) == "date" and ":" not in re.sub(_MIDNIGHT, "", cell)


def join_time_columns(cells: dict[str, pa.Array], time_columns: list[str]) -> pa.Array | None:
    """Return the time column, or the date and time-of-day columns joined as text."""
    columns = [cells[name] for name in time_columns if name in cells]
    if len(columns) < 2:
        return columns[0] if columns else None
    dates, times_of_day = map(trim_cells, columns)
    dates = pc.replace_substring_regex(dates, _MIDNIGHT, "")
    return pc.binary_join_element_wise(dates, times_of_day, " ")
