"""Compressed files, which can be corrupt or still growing."""

import gzip
import zlib
from compression import bz2, lzma, zstd

import pytest

from odavg_stream.io.options import InputError
from odavg_stream.io.read.follow.file import LogFile
from odavg_stream.io.read.source import Source

TEXT = b"".join(b"%d\n" % i for i in range(20_000))


def test_concatenated_gzip_members_are_one_stream(tmp_path):
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(TEXT) * 3 + bytes(9))
    assert b"".join(Source(str(path)).iter_blocks()) == TEXT * 3


@pytest.mark.parametrize(
    ("suffix", "cause"), [(b"", "data is truncated"), (bytes(range(99)), "damaged")]
)
def test_corrupt_gzip_errors_name_their_cause(tmp_path, suffix, cause):
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(TEXT)[:-8] + suffix)
    with pytest.raises(InputError, match=cause):
        list(Source(str(path)).iter_blocks())


@pytest.mark.parametrize("as_log", [False, True])
@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_corrupt_first_block_is_reported(tmp_path, suffix, as_log):
    compressed = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}[suffix].compress(TEXT)
    (path := tmp_path / f"log.{suffix}").write_bytes(
        compressed[:12] + b"\xff" * 40 + compressed[52:]
    )
    source = Source(str(path))
    if as_log:
        source._read_blocks = LogFile(str(path)).iter_blocks
    with pytest.raises(InputError, match=r"damaged|data is truncated"):
        list(source.iter_blocks())


def test_a_gzip_file_is_followed_while_it_is_written(tmp_path):
    writer = zlib.compressobj(wbits=31)
    path = tmp_path / "log.gz"
    path.write_bytes(writer.compress(b"") + writer.flush(zlib.Z_SYNC_FLUSH))
    log = LogFile(str(path))
    log.is_waiting = log.follow = True
    blocks = log.iter_blocks()
    for _ in range(3):
        with path.open("ab") as file:
            file.write(writer.compress(TEXT) + writer.flush(zlib.Z_SYNC_FLUSH))
        assert b"".join(iter(blocks.__next__, b"")) == TEXT
    log.close()
