"""Buckets of events, over which category shares and the event rate are measured."""

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.series.constants import BUCKET_SECONDS, HOUR, RATE_BUCKET_EVENTS
from odavg_stream.series.timestamps import Record

BUCKET = np.dtype(
    [
        ("event_count", np.int64),
        ("start", np.float64),  # on the clock's `elapsed`
        ("min_seconds", np.float64),
        ("min_events", np.float64),
    ]
)


@kernel(inner=True, forceinline=True)
def fill_bucket(bucket: Record, clock: Record, min_events: int) -> tuple[int, float]:
    """Count an event. If that fills the bucket, empty it and return its events and seconds."""
    bucket.event_count += 1
    event_count, seconds = bucket.event_count, clock.elapsed - bucket.start
    is_short = seconds < max(bucket.min_seconds, BUCKET_SECONDS)
    if is_short or event_count < max(min_events, bucket.min_events):
        return 0, 0.0
    bucket.event_count, bucket.start = 0, clock.elapsed
    return event_count, seconds


@kernel(inner=True, forceinline=True)
def hold_bucket_size(bucket: Record, event_count: int, seconds: float) -> None:
    """Require about the last hour's events of a bucket, so that a fall adds no noise to shares."""
    target = 0.8 * event_count * BUCKET_SECONDS / seconds
    bucket.min_events += min(4 * seconds / HOUR, 1.0) * (target - bucket.min_events)


@kernel(inner=True, forceinline=True)
def resize_bucket(bucket: Record, event_count: int, seconds: float) -> None:
    """Move the bucket's length towards `RATE_BUCKET_EVENTS`, so that its noise stays constant.

    That takes about an hour: it follows a daily cycle, and not an outage.
    """
    target = max(RATE_BUCKET_EVENTS * seconds / event_count, BUCKET_SECONDS)
    bucket.min_seconds *= (target / bucket.min_seconds) ** min(seconds / HOUR, 0.5)
