"""A key's recent runs of high scores, whether or not they paged. Feedback is weighed by them."""

import math

import numpy as np

from odavg_stream.core.jit import kernel
from odavg_stream.fleet.constants import MIN_EPISODE_LOGIT
from odavg_stream.scoring.model import compute_logit
from odavg_stream.series.constants import LOGIT_SCALE
from odavg_stream.series.timestamps import Record

EPISODE_COUNT = 48
EPISODE = np.dtype(
    [
        ("start", np.float64),  # Unix time
        ("seconds", np.float32),
        ("logit", np.float32),  # the highest, as it would be without feedback
    ]
)
_MIN_SEVERITY = math.exp(MIN_EPISODE_LOGIT / LOGIT_SCALE)


@kernel(inner=True, forceinline=True)
def record_episode(key: Record, severity: float, max_pause: float) -> None:
    """Add an event's `severity` to the last episode, or after `max_pause` seconds to a new one."""
    if severity < _MIN_SEVERITY:
        return
    time, logit = key.clock.time - key.zone.offset, compute_logit(severity) + key.logit_offset
    episode = key.episodes[(key.episode_count - 1) % EPISODE_COUNT]
    if not (key.episode_count and 0.0 <= time - episode.start <= episode.seconds + max_pause):
        episode = key.episodes[key.episode_count % EPISODE_COUNT]
        key.episode_count += 1
        episode.start, episode.logit = time, logit
    episode.seconds, episode.logit = time - episode.start, max(episode.logit, min(logit, 1e30))
