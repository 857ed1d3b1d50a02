"""Memory readings that do not depend on which tests ran before."""

import gc
import tracemalloc
from contextlib import contextmanager


@contextmanager
def trace_allocations():
    """Trace allocations, with Python's free lists emptied: reuse from them is not traced."""
    gc.collect()
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def get_reachable_bytes():
    """Return the traced bytes in use. Garbage and blocks in free lists do not count."""
    gc.collect()
    return tracemalloc.get_traced_memory()[0]
