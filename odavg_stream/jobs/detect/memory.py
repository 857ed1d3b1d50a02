"""The memory budget of a batch run, and the errors for a run that exceeds it."""

import re

from odavg_stream import checks
from odavg_stream.core.lof import choose_k
from odavg_stream.jobs.detect.grid import Binning, ColumnRanges, estimate_survivors
from odavg_stream.jobs.detect.settings import DetectSettings

DEFAULT_MEMORY = "2GB"  # fits a laptop, and several million kept rows
_SIZE_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)
# Peak bytes of scoring: the values are copied for the summary, the distinct rows and the tree.
_BYTES_PER_ROW, _BYTES_PER_VALUE, _BYTES_PER_NEIGHBOUR = 160, 64, 14
_SUMMARY_COPIES = 5  # two summaries and their sum, each with spare capacity


class TooManySurvivorsError(ValueError):
    """The rows in sparse cells do not fit the memory budget. The message names the remedies."""


class MemoryBudget:
    """The bytes that the kept rows may take, given as a number or as text such as "500MB"."""

    def __init__(self, memory: int | str) -> None:
        if isinstance(memory, str):
            if not (size := _SIZE_PATTERN.fullmatch(memory.strip())):
                raise ValueError(f"memory must be a size such as 500MB or 4GB, not {memory!r}")
            power = " kmgt".index((size[2] or " ").lower())
            memory = int(float(size[1][:30]) * (1024 if size[3] else 1000) ** power)
        self.nbytes = checks.validate_integer("memory", memory)
        self.summary_bytes = self.nbytes // _SUMMARY_COPIES

    def check_plan(self, settings: DetectSettings, columns: ColumnRanges, n_rows: int) -> None:
        """Raise before the second pass, if the first shows that the run exceeds the budget."""
        if settings.method == "lof":
            self.check_scoring(settings, columns, n_rows)
            return
        binning = Binning(settings.bounds, settings.n_bins)
        _, min_rows = estimate_survivors(columns, binning, settings.min_points)
        if min_rows * (8 * len(settings.bounds) + 12) > self.summary_bytes:
            cause = f"at least {min_rows:,.0f} of {n_rows:,} rows would survive the grid"
            raise self.make_error(settings, cause)

    def check_scoring(self, settings: DetectSettings, columns: ColumnRanges, n_rows: int) -> None:
        """Raise if LOF on `n_rows` of the table's rows exceeds the budget."""
        n_distinct = min(n_rows, len(columns.sample) / columns.share)
        k = choose_k(settings.n_neighbors, n_rows)
        required = n_rows * (_BYTES_PER_ROW + _BYTES_PER_VALUE * len(settings.bounds))
        required += round(n_distinct * min(k + 1, n_distinct) * _BYTES_PER_NEIGHBOUR)
        if required > self.nbytes:
            rows = "rows" if settings.method == "lof" else "rows that survive the grid"
            cause = f"LOF with k={k:,} on {n_rows:,} {rows} needs about {_format_size(required)}"
            raise self.make_error(settings, cause)

    def make_error(self, settings: DetectSettings, cause: str) -> TooManySurvivorsError:
        """Return the error for a run that exceeds the budget because of `cause`."""
        if settings.method == "lof":
            advice = "Use --method odavg, which drops dense rows first, or lower --n-neighbors"
        else:
            advice = (
                f"Lower --n-bins (now {settings.n_bins:,}), --min-points (now "
                f"{settings.min_points:,}) or --n-neighbors"
            )
        return TooManySurvivorsError(
            f"{cause}: too much for the memory budget of {_format_size(self.nbytes)}. {advice}, "
            f"score fewer columns than {len(settings.bounds):,} with --features, or raise --memory"
        )


def _format_size(nbytes: float) -> str:
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1))
    name, unit = next(pair for pair in units if nbytes >= pair[1])
    return f"{nbytes / unit:,.1f}".removesuffix(".0") + f" {name}"
