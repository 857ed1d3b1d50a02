"""A thread that runs for the duration of a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


@contextmanager
def run_in_background(target: Callable[[Event], object], name: str) -> Iterator[None]:
    """Run `target` on a thread. At the block's end, set the event that it got and join it."""
    stop = Event()
    thread = Thread(target=target, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
