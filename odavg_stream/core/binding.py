"""Calls of a kernel that skip numba's dispatch, which is slow for structured arrays."""

from collections.abc import Callable
from typing import Any

from numba import typeof


def bind_kernel(kernel: Any, *arguments: Any) -> Callable[..., Any]:
    """Return the code of `kernel` for the types of `arguments`. Later calls are not checked."""
    return kernel.compile(tuple(map(typeof, arguments)))
