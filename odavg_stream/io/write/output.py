"""Output destinations: standard output, or a file that is replaced atomically."""

import gzip
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from odavg_stream.io.read.formats import get_extension_format
from odavg_stream.io.write.writers import Writer
from odavg_stream.saving import PathLike, write_atomically

_GZIP_LEVEL = 1  # several times faster than the default level, and about 10% larger
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")  # all but tab and line feed


def reject_overwrite(path: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Raise `ValueError` if `path` is one of `inputs` under any name. None is standard output."""
    target = _identify_file(path, sys.stdout)
    for other in inputs:
        if other is not None and target is not None and target == _identify_file(other, sys.stdin):
            name = "standard output" if path is None else path
            raise ValueError(f"{name} is also read or written by this run; write somewhere else")


def _identify_file(path: PathLike | None, default_stream: IO[str]) -> object:
    try:
        status = os.fstat(default_stream.fileno()) if path in (None, "-") else os.stat(str(path))
    except OSError, ValueError:
        return None if path in (None, "-") else os.path.realpath(str(path))
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def is_stream(path: PathLike | None) -> bool:
    """Return whether `path` is standard output, a pipe or a device, which cannot be replaced."""
    if path is None or str(path) in ("-", "/dev/stdout"):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def find_appended_file() -> Path | None:
    """Return the file to which standard output is redirected with >>, if it can be resolved."""
    if sys.platform != "linux":
        return None
    import fcntl

    with suppress(OSError, ValueError):
        path = Path(f"/proc/self/fd/{sys.stdout.fileno()}").readlink()
        appends = fcntl.fcntl(sys.stdout, fcntl.F_GETFL) & os.O_APPEND
        if appends and path.is_file() and os.access(path, os.R_OK | os.W_OK):
            return path
    return None


def get_output_format(path: PathLike | None) -> str | None:
    """Return the format for an output's extension, or None to keep the input's format."""
    if path is None or is_stream(path):
        return None
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if get_extension_format(str(path)) is None and suffix not in ("", ".txt", ".log", ".out"):
        raise ValueError(f"cannot write {suffix} files; use .csv, .tsv, .jsonl or .parquet")
    return get_extension_format(str(path))


class _TerminalEscaper(io.RawIOBase):
    """Escapes control characters in JSON notation, so that a terminal does not interpret them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        self._file.write(_CONTROL.sub(lambda match: b"\\u%04x" % match[0][-1], data))
        self._file.flush()
        return len(data)


def _escape_if_terminal(file: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], _TerminalEscaper(file)) if file.isatty() else file


@contextmanager
def open_file(
    path: PathLike | None, get_alternate_path: Callable[[], PathLike | None] = lambda: None
) -> Iterator[IO[bytes]]:
    """Open an output. An existing file is replaced only if the block raises no exception.

    `get_alternate_path` is called at the end, and may return another destination.
    """
    if path is None or str(path) in ("-", "/dev/stdout"):
        yield _escape_if_terminal(sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    if is_stream(path):
        with open(path, "wb") as stream:
            yield _escape_if_terminal(stream)
        return
    with write_atomically(path, get_alternate_path) as file:
        if str(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as zipped:
                yield cast(IO[bytes], zipped)
        else:
            yield file


@contextmanager
def open_output(path: PathLike | None, inputs: Iterable[PathLike] = ()) -> Iterator[Writer]:
    """Open a writer of the format that `path` names. None is standard output."""
    reject_overwrite(path, inputs)
    format = get_output_format(path)
    with open_file(path) as file:
        writer = Writer(file, format, growing=is_stream(path))
        try:
            yield writer
            writer.finish_output()
        finally:
            with suppress(OSError):
                writer.close()
