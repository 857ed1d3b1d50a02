"""Seekable access to the content of a compressed file."""

import os
from compression import bz2, gzip, lzma, zlib, zstd
from typing import IO, Any

GZIP_MAGIC = b"\x1f"  # only the first byte, which starts no text: a pipe may not have sent more
READ_ERRORS = OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError

_OPENERS = {".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


def open_decompressed(file: IO[bytes], path: str) -> IO[bytes]:
    """Return a decompressing reader for `file`, or `file` itself if it is not compressed."""
    suffix = os.path.splitext(path)[1]
    opener: Any = gzip.open if file.read(1) == GZIP_MAGIC else _OPENERS.get(suffix)
    file.seek(0)
    return opener(file) if opener else file
