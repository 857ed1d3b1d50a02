"""Rejects overlapping calls on a detector, whose kernels would then read out of bounds."""

from collections.abc import Callable
from functools import wraps
from typing import Any

IN_USE = "this detector is in use by another thread: give each thread its own, or hold a lock"


def reject_overlap[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method raise `RuntimeError` while another is running on the same instance.

    The class must have an attribute `_busy`. The interpreter does not switch threads between
    testing and setting it, so it acts as a lock at a fraction of the cost.
    """

    @wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        if self._busy:
            raise RuntimeError(IN_USE)
        self._busy = True
        try:
            return method(self, *arguments, **options)
        finally:
            self._busy = False

    return wrapper  # type: ignore[return-value]
