"""Space-aligned columns with repeated headers, as vmstat and sar print them."""

import re
from collections import Counter

from odavg_stream.columns.values import classify_cell

_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_MONTH = r"[JFMASOND][a-z]{2}"
_AM_PM_TIME = re.compile(rf"(?<!\S){_TIME} [AP]M(?!\S)")
_TIMESTAMP = re.compile(rf"(?<!\S)(?:{_DAY} +)?{_TIME}(?: [AP]M)?(?!\S)")
# The output of `date`, optionally after a marker such as "zzz ***".
_DATE_LINE = re.compile(
    rf"\W*(?:[A-Za-z]+\W+){{0,2}}(?:{_DAY}|{_MONTH} +\d\d?|\d\d? {_MONTH} \d{{4}})[ T]+{_TIME}"
    r"(?: ?[A-Z]{1,5}| ?[+-]\d\d:?\d\d){0,2}(?: (?<=[A-Z] )\d{4})?\W*"
)
_IDENTIFIER_HEADER = re.compile(r"\w[_/]\w|\S  ")
_MAX_DATE_LINE_LENGTH = 80


def quote_timestamps(line: str, joins_dates: bool) -> str:
    """Quote the timestamps in `line`, so that the csv module can split it at spaces."""
    line = line.strip().replace("\t", " ") + "\n"
    pattern = _TIMESTAMP if joins_dates else _AM_PM_TIME
    return line if '"' in line else pattern.sub(r'"\g<0>"', line)


def is_date_line(line: str) -> bool:
    """Return whether a line holds a date and time and nothing else."""
    return ":" in line and len(line) <= _MAX_DATE_LINE_LENGTH and bool(_DATE_LINE.fullmatch(line))


def normalize_heading(line: str) -> str:
    """Remove the timestamps and padding that vary between repeats of a header line."""
    return " ".join(_TIMESTAMP.sub("", line).split())


def is_between_rows(line: str, headings: list[str]) -> bool:
    """Return whether `line` repeats one of the `headings` or contains only a date."""
    return normalize_heading(line) in headings or is_date_line(line)


def _split_data_lines(lines: list[str]) -> list[list[str]]:
    """Return the tokens of each line that has several tokens, including a number."""
    split = [line.split() for line in lines if not is_date_line(line)]
    return [words for words in split if "number" in map(classify_cell, words) and len(words) > 1]


def is_aligned(lines: list[str], top: list[str]) -> bool:
    """Return whether spaces split `lines`, which have no other delimiter, into numeric columns.

    `top` has the file's first lines, which include any header.
    """
    rows = _split_data_lines(lines)
    if not rows or any("," in w and classify_cell(w) != "number" for words in rows for w in words):
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    # A single column can contain spaces too, as in 1 234,5 or 120 ms.
    is_single_number = all(classify_cell(" ".join(words)) == "number" for words in rows)
    others = [line.split() for line in lines if line.split() not in rows]
    # Digit groups are never padded, and a name with spaces is rarely an identifier like kB_read.
    is_padded = any("  " in line.strip() for line in lines)
    names = [line.split() for line in top if _IDENTIFIER_HEADER.search(line.strip())]
    is_named = is_padded or any(len(words) == width for words in others + names)
    has_header = is_named and rows[0][1][0].isdigit()
    headers = [line for line in top if not _split_data_lines([line])]
    has_comma_header = others or (headers and all("," in line for line in headers))
    is_csv = has_comma_header and all("," in line for line in lines)
    return 2 * count > len(rows) and (has_header or not is_single_number) and not is_csv


def has_joined_timestamps(lines: list[str]) -> bool:
    """Return whether the header has a single name for a row's date and time of day."""
    rows = _split_data_lines(lines)
    if not rows:
        return False
    width = len(_TIMESTAMP.sub("x", " ".join(rows[-1])).split())
    return any(len(line.split()) == width for line in lines if line.split() not in rows)
