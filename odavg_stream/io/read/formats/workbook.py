"""Conversion of a workbook's sheet to CSV, so that the CSV layout detection applies to it."""

import csv
import io
import itertools
import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from odavg_stream.columns.values import classify_cell
from odavg_stream.formatting import join_names, quote_text
from odavg_stream.io.options import InputError
from odavg_stream.io.read.source import BLOCK_BYTES

logger = logging.getLogger(__name__)

_ZIP_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # xlsx, xlsb and ods are zip files
_SAMPLE_ROWS = 100  # of each sheet, to find the table
_MIN_ROW_SHARE = 0.25  # a sheet with no more data rows than this, relative to another, is skipped


def is_workbook(head: bytes) -> bool:
    """Return whether a file that starts with `head` is a workbook."""
    return head.startswith((_ZIP_MAGIC, _XLS_MAGIC))


def as_csv(data: bytes, sheet: str | None) -> Iterator[bytes]:
    """Yield the sheet named `sheet`, by default the first that contains a table."""
    from odavg_stream.io.read.isolation import iter_isolated

    for item in iter_isolated(_convert_sheet, data, sheet):
        if isinstance(item, str):
            logger.info(item)
        else:
            yield item


def _convert_sheet(data: bytes, sheet: str | None) -> Iterator[bytes | str]:
    """Yield any message for the user, and then blocks of CSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names
        if sheet is not None and sheet not in names:
            raise InputError(
                f"--sheet names {quote_text(sheet)}, but there are: {join_names(names)}"
            )
        load_sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))
        name = _choose_sheet(names if sheet is None else [sheet], load_sheet)
        selected = None if name is None else load_sheet(name)
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook ({error})") from None
    if selected is None:
        return
    if sheet is None and len(names) > 1:
        yield f"reading sheet {quote_text(selected.name)}; --sheet selects {join_names(names)}"
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in selected.iter_rows():
        writer.writerow(map(_format_cell, row))
        if text.tell() > BLOCK_BYTES:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _choose_sheet(names: list[str], load_sheet: Callable[[str], Any]) -> str | None:
    """Return the first sheet with a substantial number of data rows, skipping notes and covers."""
    counts = {}
    for name in names:
        if (sheet := load_sheet(name)).height > 1:
            rows = itertools.islice(sheet.iter_rows(), _SAMPLE_ROWS)
            counts[name] = sum(any(map(_is_value, row)) for row in rows)
            if counts[name] > _MIN_ROW_SHARE * _SAMPLE_ROWS:
                break
    min_count = _MIN_ROW_SHARE * max(counts.values(), default=0)
    return next((n for n, count in counts.items() if count > min_count or not min_count), None)


def _is_value(cell: Any) -> bool:
    return not isinstance(cell, str) or classify_cell(cell) in ("number", "date")


def _format_cell(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)  # a workbook stores integers as floats
    return f"{cell.total_seconds()} s" if isinstance(cell, timedelta) else cell
