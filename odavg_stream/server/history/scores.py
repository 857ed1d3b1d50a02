"""Each key's highest score, in one row for each bucket of time."""

from collections.abc import Iterator

import numpy as np

from odavg_stream.monitor.storage.store import Store
from odavg_stream.server.history.database import HistoryDatabase

BUCKET_SECONDS = 300
_ENTRY = np.dtype([("key_id", "<u4"), ("score", "<f2")])
_MAX_SCORE = 60_000  # fits in 16 bits
_READ_BUCKETS = 72  # in one statement, during which scoring cannot write


def merge_scores(
    store: Store, key_ids: np.ndarray, seconds: np.ndarray, scores: np.ndarray
) -> None:
    """Raise the stored maxima to at least one event's score."""
    buckets = (seconds // BUCKET_SECONDS).astype(np.int64)
    entries = np.empty(len(scores), _ENTRY)
    entries["key_id"], entries["score"] = key_ids, np.minimum(scores, _MAX_SCORE)
    order = buckets.argsort(kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
        bucket = int(buckets[indices[0]])
        rows = store.execute("SELECT scores FROM history_scores WHERE bucket = ?", bucket)
        merged = np.frombuffer(
            b"".join([*(r[0] for r in rows), entries[indices].tobytes()]), _ENTRY
        )
        # The bits of non-negative floats sort as the floats do.
        codes = np.sort(merged["key_id"].astype(np.int64) << 16 | merged["score"].view("<u2"))
        codes = codes[np.diff(codes >> 16, append=-1) != 0]
        maxima = np.empty(len(codes), _ENTRY)
        maxima["key_id"], maxima["score"] = codes >> 16, codes.astype("<u2").view("<f2")
        store.execute("REPLACE INTO history_scores VALUES (?, ?)", bucket, maxima.tobytes())


def delete_scores(store: Store, before: float) -> None:
    """Delete the buckets that ended before a Unix time."""
    store.execute("DELETE FROM history_scores WHERE bucket < ?", before // BUCKET_SECONDS)


def list_bucket_times(database: HistoryDatabase, limit: int) -> list[int]:
    """Return the start times of the latest buckets that have a score, newest first."""
    query = "SELECT bucket FROM history_scores ORDER BY bucket DESC LIMIT ?"
    return [bucket * BUCKET_SECONDS for (bucket,) in database.query_rows(query, limit)]


def iter_scores(
    database: HistoryDatabase, start: float, end: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the entries from `start` to `end` in chunks: their buckets' times, key ids, scores."""
    query = "SELECT * FROM history_scores WHERE bucket BETWEEN ? AND ? ORDER BY bucket LIMIT ?"
    first, last = start // BUCKET_SECONDS, end // BUCKET_SECONDS
    while rows := database.query_rows(query, first, last, _READ_BUCKETS):
        first = rows[-1][0] + 1
        entries = np.frombuffer(b"".join(blob for _, blob in rows), _ENTRY)
        counts = [len(blob) // _ENTRY.itemsize for _, blob in rows]
        times = np.repeat([bucket * BUCKET_SECONDS for bucket, _ in rows], counts)
        yield times, entries["key_id"], entries["score"].astype(np.float32)
