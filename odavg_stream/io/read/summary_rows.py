"""Detection of spreadsheet summary rows, which would otherwise be the top outliers."""

import pyarrow as pa
import pyarrow.compute as pc

from odavg_stream.columns.cells import is_text, mask_missing
from odavg_stream.formatting import quote_text
from odavg_stream.io.rows import Rows

_WORDS = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean")
# Enumerating the variants avoids a case conversion of every row.
SUMMARY_LABELS = [
    f"{case(word)}{suffix}"
    for word in _WORDS
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for suffix in ("", ":", " ")
]


def find_summary_rows(rows: Rows, id_column: str | None, first_column: str) -> dict[int, str]:
    """Return an error for each row with a word like "Total" as its id, or first and with no id.

    `id_column` holds each event's time, id or row number. Without one, the word can be a category.
    `first_column` applies unless the file has a header of its own.
    """
    if rows.layout.is_log or id_column is None:
        return {}
    if id_column not in rows.cells and not rows.layout.is_sparse:
        return {}
    errors = {}
    for name in {next(iter(rows.layout.names), first_column), id_column}:
        if (labels := rows.cells.get(name)) is None or not is_text(labels.type):
            continue
        is_summary = pc.is_in(labels, pa.array(SUMMARY_LABELS))
        if is_summary.true_count and name != id_column:
            is_summary = pc.and_(is_summary, mask_missing(rows.get_column(id_column)).is_null())
        for row in pc.indices_nonzero(is_summary).to_pylist():
            label = quote_text(labels[row].as_py())
            errors[row] = f"{label} marks a summary of other rows, not an event"
    return errors
