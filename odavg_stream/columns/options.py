"""User options that assign roles to columns."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """Explicit column roles. The roles of other columns are inferred.

    Parameters
    ----------
    features, ignore
        The only columns to score, and columns not to score.
    categorical, numeric
        Columns to score as categories or as numbers, regardless of their values.
    key, time
        The column or columns that identify a row's series, and its time column.
    """

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    time: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.key, str):
            object.__setattr__(self, "key", (self.key,))
