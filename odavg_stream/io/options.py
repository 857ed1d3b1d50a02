"""User options for reading an input, and size limits."""

from dataclasses import dataclass

from odavg_stream.columns.options import ColumnOptions

# The limits are far above normal use, and low enough that no input can exhaust memory.
MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_CELL_LINES = 200
MAX_EMPTY_ROWS = 100_000  # at the start of an input, before any feature has a value
MAX_BLOCK_CELLS = 1 << 20  # in one block of rows, including the padding of short rows
MAX_DOCUMENT_BYTES = 256 << 20  # a JSON document or workbook is loaded into memory
MAX_PARSED_BYTES = 1 << 30  # of a parsed document, or of a process that decodes a file

DOCUMENT_TOO_LARGE = (
    "a workbook or JSON document is loaded into memory, up to a limit of "
    f"{MAX_DOCUMENT_BYTES >> 20} MiB; save it as CSV, JSON Lines or Parquet"
)


class InputError(ValueError):
    """The input cannot be read. The message names the cause and the fix."""


@dataclass(frozen=True)
class ReadOptions(ColumnOptions):
    """Options for reading an input, beside those of `ColumnOptions`. Unset ones are detected.

    `format` is "csv", "tsv", "jsonl", "parquet", "access" or "logfmt". `decimal` is the decimal
    mark, `header` whether the first row names the columns, and `skip_rows` the number of lines
    above the table. `sheet` names a workbook's sheet. `time_format` is "dmy", "mdy" or "ymd" for
    dates like 01/02/03, and "days" or "seconds" for numbers. With `strict`, the first invalid row
    ends the run.
    """

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    strict: bool = False
    sheet: str | None = None
    time_format: str | None = None
