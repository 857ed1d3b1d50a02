"""Atomic file replacement, and a commit schedule that bounds the time spent committing."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import IO

PathLike = str | os.PathLike[str]
COMMIT_SHARE = 0.05  # maximum fraction of the running time spent in commits


@contextmanager
def write_atomically(
    path: PathLike, divert: Callable[[], PathLike | None] = lambda: None, private: bool = False
) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` on success. A failure leaves `path` unchanged.

    `divert` is called last, and may return another destination. A `private` file has mode 0600;
    any other keeps the mode of the file that it replaces.
    """
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        file = open(temporary_path, "xb", opener=partial(os.open, mode=0o600 if private else 0o666))  # noqa: SIM115
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if not private and target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(divert() or target)
    finally:
        temporary_path.unlink(missing_ok=True)


class CommitTimer:
    """Schedules a commit every `seconds`, or less often if commits are slow."""

    def __init__(self, seconds: float) -> None:
        self._interval = seconds
        self._deadline = perf_counter() + seconds

    def is_due(self) -> bool:
        """Return whether a commit is due."""
        return perf_counter() >= self._deadline

    @contextmanager
    def measure_commit(self) -> Iterator[None]:
        """Time a commit, and schedule the next."""
        start = perf_counter()
        yield
        now = perf_counter()
        self._deadline = now + max(self._interval, (now - start) / COMMIT_SHARE)
