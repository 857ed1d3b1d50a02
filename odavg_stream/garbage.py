"""Control of the cyclic garbage collector, whose full collections traverse every key's model."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Defer collections to the end of a block that allocates many objects."""
    if not gc.isenabled():  # by the application, or by another thread's block
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
