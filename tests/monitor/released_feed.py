"""The events from which release 0.2.0 wrote `store-v2-seasonal.db` and `journal-v2.zip`.

The fixtures hold the first `STORED_ROWS` rows, so this generator must never change.
"""

import numpy as np

START_TIME, INTERVAL, ROWS_PER_DAY = 1_767_225_600, 300, 288
STORED_ROWS = 16 * ROWS_PER_DAY + 100
FAULT_ROWS = range(STORED_ROWS - 20, STORED_ROWS + 30)
STOPPED_ROWS = range(STORED_ROWS - 40, STORED_ROWS + 10)
_ROW_COUNT = 24 * ROWS_PER_DAY


def iter_events(start, stop):
    """Yield `(key, time, event)` for the rows from `start` to `stop` of three keys.

    "healthy" has a daily cycle, a counter and a category. "faulty" has a daily cycle, and its
    latency is too high in `FAULT_ROWS`. "stopped" sends nothing in `STOPPED_ROWS`.
    """
    rng = np.random.default_rng(0)
    cycle = 550 - 450 * np.cos(2 * np.pi * np.arange(_ROW_COUNT) / ROWS_PER_DAY)
    loads = (cycle * rng.normal(1, 0.04, (2, _ROW_COUNT))).round(1).tolist()
    latencies = rng.normal(120, 8, _ROW_COUNT).round(1).tolist()
    totals = np.cumsum(rng.poisson(3000, _ROW_COUNT)).tolist()
    modes = rng.choice(["idle", "busy"], _ROW_COUNT).tolist()
    for row in range(start, stop):
        time = START_TIME + INTERVAL * row
        healthy = {"load": loads[0][row], "sent_total": totals[row], "mode": modes[row]}
        yield "healthy", time, healthy
        latency = latencies[row] + 300 * (row in FAULT_ROWS)
        yield "faulty", time, {"load": loads[1][row], "latency": latency}
        if row not in STOPPED_ROWS:
            yield "stopped", time, {"up": 1.0}
