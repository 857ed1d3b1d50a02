"""Isolates the invalid rows of a table, since bulk calls reject a whole table for one row."""

from collections.abc import Callable

_PARTS = 8  # more parts revalidate fewer valid rows, but cost more calls


def retry_in_parts(attempt: Callable[[slice], object], stop: int, start: int = 0) -> dict[int, str]:
    """Call `attempt` on the rows in order, in smaller slices wherever it raises `ValueError`.

    A failed attempt must have no effect. Returns the error message of each rejected row.

    >>> cells, numbers = ["1", "x", "3"], []
    >>> list(retry_in_parts(lambda part: numbers.extend([*map(int, cells[part])]), 3)), numbers
    ([1], [1, 3])
    """
    if start == stop:
        return {}
    try:
        attempt(slice(start, stop))
        return {}
    except ValueError as error:
        if stop - start == 1:
            return {start: str(error).removeprefix("row 0: ")}
    step = -(-(stop - start) // _PARTS)
    causes: dict[int, str] = {}
    for first in range(start, stop, step):
        causes |= retry_in_parts(attempt, min(first + step, stop), first)
    return causes
