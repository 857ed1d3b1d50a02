"""The log messages of a batch run."""

from collections.abc import Iterator

import numpy as np

from odavg_stream.batch.regions import find_regions
from odavg_stream.batch.result import Survivors
from odavg_stream.formatting import format_count, join_names, quote_text
from odavg_stream.io.options import InputError
from odavg_stream.io.read.dataset import Dataset
from odavg_stream.jobs.detect.grid import ColumnRanges
from odavg_stream.jobs.detect.passes import FirstPass
from odavg_stream.jobs.detect.settings import DetectSettings, UserSettings

_MAX_SPREAD_RATIO = 10  # above this, a wide column's noise masks a narrow column's outliers
_MIN_BINS_PER_SPREAD = 2  # with fewer, only a column's extremes are distinguished


def describe_skipped(first_pass: FirstPass, data: Dataset) -> Iterator[str]:
    """Describe the rows that are not scored. Raise `InputError` if those are all the rows."""
    total = sum(first_pass.counts.row_counts)
    skipped_count = total - first_pass.statistics.n_rows
    counts = first_pass.missing_counts
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    missing = join_names([f"{data.features[j]} ({counts[j]:,})" for j in order])
    causes = [f"values are missing in {missing}"] if missing else []
    error_count = first_pass.counts.error_count
    causes += [f"{error_count:,} cannot be read"] if error_count else []
    if skipped_count == total:
        raise InputError(
            f"none of the {total:,} rows is complete: {'; '.join(causes)}. "
            "Leave columns out with --ignore"
        )
    if skipped_count:
        rows = format_count(skipped_count, "incomplete row")
        yield f"left out {rows} of {total:,}: {'; '.join(causes)}"
    yield from first_pass.counts.describe_examples(data.parts, skipped_count)


def describe_settings(
    requested: UserSettings,
    settings: DetectSettings,
    columns: ColumnRanges,
    features: list[str],
    n_rows: int,
    n_kept: int,
) -> Iterator[str]:
    """Describe the settings as Python arguments, and the rows that the grid dropped."""
    if settings.scale is not None:
        yield f"dividing each column by its range: scale={settings.scale.tolist()}"
    arguments = ", ".join(f"{name}={value}" for name, value in settings.arguments().items())
    yield f"settings of batch.{settings.method}: {arguments}"
    if settings.method == "lof":
        yield f"scoring all {format_count(n_rows, 'row')}"
    else:
        dropped = n_rows - n_kept
        percent = 1000 * dropped // n_rows / 10  # rounded down, so that 100 means all
        rows = format_count(n_rows, "row")
        yield f"the grid dropped {dropped:,} of {rows} ({percent}%) and kept {n_kept:,}"
    varied = np.flatnonzero(columns.spread > 0)
    if not len(varied):
        return
    spread = columns.spread[varied]
    if settings.scale is None and spread.max() / _MAX_SPREAD_RATIO > spread.min():
        wide, narrow = (quote_text(features[varied[j]]) for j in (spread.argmax(), spread.argmin()))
        yield (
            f"note: {wide} varies over {_MAX_SPREAD_RATIO} times as much as {narrow}, and "
            "distances are on raw values; --scale gives each column the same weight"
        )
    widths = np.diff(settings.bounds[varied])[:, 0] / settings.n_bins
    is_coarse = np.median(widths / spread) > 1 / _MIN_BINS_PER_SPREAD
    if is_coarse and requested.is_adaptive and requested.n_bins is None:
        yield (
            "note: the grid is coarse, so that few enough rows are left to score quickly, and it "
            "keeps those with extreme values; fewer --features or more --n-bins look deeper"
        )


def describe_result(settings: DetectSettings, kept: Survivors, top: int) -> Iterator[str]:
    """Describe OMAGT's regions, and why there are fewer than `top` rows if so."""
    if settings.method == "omagt":
        n_regions = int(find_regions(kept.grid).max()) + 1
        yield f"the dense cells form {format_count(n_regions, 'region')}"
    if len(kept.rows) < min(top, kept.n_rows):
        advice = "a higher --min-points or --n-bins keeps more"
        yield f"fewer than {top:,} rows lie in sparse cells; {advice}"
