"""Per-feature statistics: the centre, scale and tail of a number, or the category counts.

The stream is divided into blocks, and the statistics are winsorized means over the latest blocks.
They follow recurring behaviour, ignore any single episode, and do not depend on scores.
"""

import math

import numpy as np

from odavg_stream.core.jit import kernel

BLOCKS = 9  # retained blocks; an episode on a boundary affects two
RECURRENT = 3  # behaviour in this many blocks is recurring
WARM_UP_EVENTS = 32  # events before the first score; also the values that a late feature needs
LATE_WARM_UP = 256  # events before a late feature is scored, to impute every entry
SKETCH_WIDTH = 2048  # counters per categorical feature
CORE = 3.0  # scales from the centre beyond which a value is in the tail
HUGE = 1e300  # values are clipped here, so that differences stay finite
_CLIPS = 3  # rounds of sigma clipping, which keep a heavy tail from setting the scale
_ROUNDING = 1e-15  # smaller relative differences are rounding errors

# Columns of `state`: is categorical, is scored, the decayed value count, and the event count at the
# last re-merge that saw a value.
TEXT, LIVE, SEEN, LAST_SEEN, STATES = range(5)
# Statistics of a block. The excess is the mean of what squared deviations have beyond the core.
COUNT, MEAN, SPREAD, EXCESS, LOW, HIGH, STATISTICS = range(7)


@kernel(inline="always")
def get_counters(code: float) -> tuple[int, int]:
    """Return the two counters that a category adds to. The lower is the better estimate."""
    return int(code) & (SKETCH_WIDTH - 1), (int(code) >> 24) & (SKETCH_WIDTH - 1)


@kernel(inline="always")
def compute_deviation(value: float, centre: float) -> float:
    """Return `value - centre`, kept finite, and 0 where they differ by rounding alone."""
    offset = min(max(value - centre, -HUGE), HUGE)
    return offset if abs(offset) > _ROUNDING * abs(centre) else 0.0


# This and its caller are inlined into the cached kernel. Otherwise a process that compiles them
# would call a separately optimized copy, whose sums round differently.
@kernel(inner=True, forceinline=True, fastmath={"reassoc", "nsz"})
def _compute_moments(values: np.ndarray, mean: float, limit: float) -> tuple[float, float, float]:
    """Return the mean and spread of values clipped to `limit` around `mean`, and the excess."""
    total = squares = beyond = 0.0
    for i in range(len(values)):
        offset = values[i] - mean
        clipped = min(max(offset, -limit), limit)
        total += clipped
        squares += clipped * clipped
        beyond += max(offset * offset - limit * limit, 0.0)
    shift, n = total / len(values), len(values)
    return mean + shift, math.sqrt(max(squares / n - shift * shift, 0.0)), beyond / n


@kernel(inner=True, forceinline=True)
def _describe_column(column: np.ndarray, values: np.ndarray, block: np.ndarray) -> None:
    """Write the statistics of `column` to `block`. `values` is scratch space."""
    n, low, high = 0, HUGE, -HUGE
    for i in range(len(column)):
        values[n] = value = column[i]
        n += value == value
        low, high = value if value < low else low, value if value > high else high
    low, high = max(low, -HUGE), min(high, HUGE)
    block[COUNT], block[MEAN], block[LOW], block[HIGH] = n, low, low, high
    block[SPREAD] = block[EXCESS] = 0.0
    if compute_deviation(high, low) * HUGE > 1.0:
        unit, origin = high - low, min(max(0.0, low), high)
        for i in range(n):  # normalize, so that squares neither overflow nor underflow
            values[i] = (min(max(values[i], low), high) - origin) * (1.0 / unit)
        mean, spread = 0.0, 1.0
        for _ in range(_CLIPS + 1):
            mean, spread, _ = _compute_moments(values[:n], mean, CORE * spread)
        beyond = _compute_moments(values[:n], mean, CORE * spread)[2]
        block[MEAN], block[SPREAD] = origin + mean * unit, spread * unit
        block[EXCESS] = min(beyond / (spread * spread), HUGE) if beyond else 0.0


@kernel(inner=True)
def _merge_statistics(block: np.ndarray, other: np.ndarray) -> None:
    """Pool the statistics `other` into `block`."""
    block[COUNT] += other[COUNT]
    new, step = other[COUNT] / block[COUNT], other[MEAN] - block[MEAN]
    within = math.hypot(math.sqrt(1 - new) * block[SPREAD], math.sqrt(new) * other[SPREAD])
    block[SPREAD] = math.hypot(within, math.sqrt(new * (1 - new)) * step)
    block[MEAN] += new * step
    block[EXCESS] += new * (other[EXCESS] - block[EXCESS])
    block[LOW], block[HIGH] = min(block[LOW], other[LOW]), max(block[HIGH], other[HIGH])


@kernel(_nrt=False)
def _update_features(
    events: np.ndarray,
    state: np.ndarray,
    history: np.ndarray,
    sketch: np.ndarray,
    decay: float,
    min_count: float,
    block_start: int,
    now: int,
    scratch: np.ndarray,
) -> bool:
    new, values, row, is_complete = scratch[:STATISTICS], scratch[STATISTICS:], 0, True
    for j in range(len(state)):
        feature, blocks = state[j], history[j]
        if feature[TEXT]:
            new[COUNT] = 0.0
            for counter in range(SKETCH_WIDTH):
                sketch[row, counter] *= decay
            for code in events[:, j]:
                if code == code:
                    new[COUNT] += 1.0
                    for counter in get_counters(code):
                        sketch[row, counter] += 1.0
            row += 1
        else:
            _describe_column(events[:, j], values, new)
            if new[COUNT] and feature[LAST_SEEN] > block_start:
                _merge_statistics(blocks[0], new)
            elif new[COUNT]:
                for age in range(BLOCKS - 1, -1, -1):
                    for k in range(STATISTICS):
                        blocks[age, k] = blocks[age - 1, k] if age else new[k]
        # A feature that first appears in the last few events has too few values for imputation.
        established = feature[SEEN] > 0.0 or 2 * new[COUNT] >= min(len(events), LATE_WARM_UP)
        is_complete &= feature[LIVE] > 0 and new[COUNT] == len(events)
        feature[SEEN] = feature[SEEN] * decay + new[COUNT]
        if new[COUNT]:
            feature[LAST_SEEN] = now
            feature[LIVE] = feature[LIVE] > 0 or (established and feature[SEEN] >= min_count)
    return is_complete


@kernel(inner=True)
def _average_winsorized(values: np.ndarray, counts: np.ndarray, squared: bool) -> float:
    """Return the mean, or the root mean square, with non-recurring extremes clipped."""
    n = len(values)
    clip_count = min(RECURRENT - 1, (n - 1) // 2)
    low, high = math.inf, -math.inf
    for i in range(n):
        under = over = 0
        for j in range(n):
            under += values[j] <= values[i]
            over += values[j] >= values[i]
        low = min(low, values[i] if under > clip_count else math.inf)
        high = max(high, values[i] if over > clip_count else -math.inf)
    if low >= high:
        return low
    total = count = 0.0
    for i in range(n):
        value = min(max(values[i], low), high)
        total += counts[i] * ((value / high) ** 2 if squared else (value - low) / (high - low))
        count += counts[i]
    return high * math.sqrt(total / count) if squared else low + total / count * (high - low)


@kernel(_nrt=False)
def _summarize_history(history: np.ndarray, summary: np.ndarray, scratch: np.ndarray) -> None:
    for j in range(len(history)):
        n = 0
        while n < BLOCKS and history[j, n, COUNT] > 0.0:
            n += 1
        blocks, values = history[j, :n], scratch[:n]
        for k in MEAN, LOW, HIGH, SPREAD, EXCESS:
            for i in range(n):
                values[i] = blocks[i, k]
                if k == SPREAD:
                    shift = compute_deviation(blocks[i, MEAN], summary[j, MEAN])
                    values[i] = math.hypot(values[i], shift)
                elif k == EXCESS and blocks[i, SPREAD] < summary[j, SPREAD]:
                    values[i] *= (blocks[i, SPREAD] / summary[j, SPREAD]) ** 2
            summary[j, k] = _average_winsorized(values, blocks[:, COUNT], k == SPREAD) if n else 0.0


class FeatureStatistics:
    """The `state` of each column and the statistics of its blocks, newest first.

    Each categorical column also has a row of `sketch`, in column order.
    """

    def __init__(self) -> None:
        self.state = np.zeros((0, STATES))
        self.history = np.zeros((0, BLOCKS, STATISTICS))
        self.sketch = np.zeros((0, SKETCH_WIDTH), np.float32)

    @property
    def is_numeric(self) -> np.ndarray:
        """For each column, whether it is a number that is scored."""
        return self.state[:, LIVE] > self.state[:, TEXT]

    def add_columns(self, categorical: list[bool]) -> None:
        """Add unused columns, until there is one for each of `categorical`."""
        self.state = pad_rows(self.state, len(categorical))
        self.state[:, TEXT] = categorical
        self.history = pad_rows(self.history, len(categorical))
        self.sketch = pad_rows(self.sketch, sum(categorical))

    def keep_columns(self, kept: np.ndarray) -> None:
        """Drop the columns that are not `kept`."""
        self.sketch = self.sketch[kept[self.state[:, TEXT] > 0]]
        self.state, self.history = self.state[kept], self.history[kept]

    def make_numeric(self, column: int) -> None:
        """Reset a categorical column as a numeric one."""
        self.sketch = np.delete(self.sketch, int(self.state[:column, TEXT].sum()), axis=0)
        self.state[column] = 0.0

    def learn_events(
        self, events: np.ndarray, decay: float, total: float, block_start: int, now: int
    ) -> bool:
        """Multiply the counts by `decay`, and add `events` to the block at `block_start`.

        `total` is the decayed event count and `now` the plain one, including `events`. Returns
        whether every feature was already scored and has no missing value.
        """
        parts = events, self.state, self.history, self.sketch
        scratch = np.empty(STATISTICS + len(events))
        return _update_features(
            *parts, decay, min(WARM_UP_EVENTS, total / 2), block_start, now, scratch
        )

    def summarize_blocks(self) -> np.ndarray:
        """Return each column's statistics over its blocks. Its spread includes that of means."""
        summary = np.zeros((len(self.state), STATISTICS))
        _summarize_history(self.history, summary, np.empty(BLOCKS))
        return summary


def pad_rows(array: np.ndarray, length: int) -> np.ndarray:
    """Return a copy that is zero-padded to `length` along the first axis."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
