"""Converts the summary and the frozen grid of `ExactODAVG` to and from plain arrays."""

import numpy as np

from odavg_stream.batch.summary import Points, Summary
from odavg_stream.core.cells import CellTable
from odavg_stream.core.steps import Grid, count_key_words, to_keys
from odavg_stream.stream.checkpoint import Arrays
from odavg_stream.stream.exact.frozen import FrozenModel
from odavg_stream.stream.snapshot import read_array, require_valid


def dump_summary(summary: Summary) -> Arrays:
    """Return copies of the unmerged cells with their counts, and of the surviving events."""
    points = summary.points
    return {
        "cells": summary.cells.keys.view(np.uint16)[:, : len(summary.bounds)].copy(),
        "counts": summary.cells.counts.copy(),
        "points": points.values,
        "rows": points.rows,
    }


def add_summary(summary: Summary, arrays: Arrays) -> None:
    """Add what `dump_summary` returned to `summary`, numbering its events after those there."""
    table, values, rows = _read_tables(summary, arrays, "")
    keys, counts, ids = table.keys, table.counts, table.find_ids(summary.compute_keys(values))
    expected = np.where(counts <= summary.min_points, counts, 0)
    require_valid((ids >= 0).all(), "cells")
    require_valid(np.array_equal(np.bincount(ids, minlength=len(keys)), expected), "counts")
    require_valid((rows < counts.sum()).all(), "rows")
    summary.add_cells(keys, counts, Points(values, rows + summary.n_rows, ids))


def dump_frozen(frozen: FrozenModel) -> Arrays:
    """Return the intervals, merged cells and kept events of the last re-merge."""
    return {
        "intervals": frozen.grid.intervals,
        "frozen_cells": frozen.grid.cells.astype(np.uint16),
        "frozen_counts": frozen.grid.counts,
        "frozen_points": frozen.values,
        "frozen_rows": frozen.rows,
    }


def restore_frozen(summary: Summary, arrays: Arrays) -> tuple[Grid, np.ndarray, np.ndarray]:
    """Return the grid, the kept events and their numbers from what `dump_frozen` returned."""
    shape = len(summary.bounds), summary.n_bins
    intervals = read_array(arrays, "intervals", *shape, dtype=np.uint16)
    steps = np.diff(intervals.astype(np.int64), prepend=0)
    require_valid(((steps == 0) | (steps == 1)).all(), "intervals")
    table, values, rows = _read_tables(summary, arrays, "frozen_")
    grid = Grid(summary.bounds, intervals, table, summary.min_points)
    require_valid(grid.counts.sum() <= summary.n_rows, "counts")
    require_valid(len(rows) == grid.counts[~grid.dense].sum(), "counts")
    return grid, values, rows


def _read_tables(
    summary: Summary, arrays: Arrays, prefix: str
) -> tuple[CellTable, np.ndarray, np.ndarray]:
    """Return the counted cells, the events and their numbers from the arrays named `prefix`*."""
    d, m, n = len(summary.bounds), len(arrays[f"{prefix}counts"]), len(arrays[f"{prefix}rows"])
    codes = read_array(arrays, f"{prefix}cells", m, d, dtype=np.uint16)
    counts = read_array(arrays, f"{prefix}counts", m, dtype=np.int64, minimum=1)
    require_valid(counts.sum(dtype=float) < 2**62, "counts")
    table = CellTable(count_key_words(d))
    table.add_keys(to_keys(codes), counts)
    require_valid(len(table) == m and (codes < summary.n_bins).all(), "cells")
    rows = read_array(arrays, f"{prefix}rows", n, dtype=np.int64, minimum=0)
    return table, read_array(arrays, f"{prefix}points", n, d), rows
