"""The row and error counts of a first pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

_MAX_EXAMPLES = 5


@dataclass
class ReadCounts:
    """The rows of each part, the rows with errors, and the first few problems as examples."""

    rows_by_part: dict[int, int]
    error_count: int = 0
    examples: list[tuple[int, int, str]] = field(default_factory=list)  # part index, row, cause

    @property
    def row_counts(self) -> list[int]:
        """The number of rows of each part, in order."""
        return [count for _, count in sorted(self.rows_by_part.items())]

    def add_chunk(self, size: int, error_count: int, problems: Iterator[tuple[int, str]]) -> None:
        """Count the next chunk of a single part. `problems` yields row indices with causes."""
        ((part_index, offset),) = self.rows_by_part.items()
        for row, cause in islice(problems, _MAX_EXAMPLES - len(self.examples)):
            self.examples.append((part_index, offset + row, cause))
        self.rows_by_part[part_index] += size
        self.error_count += error_count

    def __add__(self, other: ReadCounts) -> ReadCounts:
        rows_by_part = self.rows_by_part | other.rows_by_part
        examples = sorted(self.examples + other.examples)[:_MAX_EXAMPLES]
        return ReadCounts(rows_by_part, self.error_count + other.error_count, examples)

    def describe_examples(self, parts: Sequence[Any], problem_count: int) -> Iterator[str]:
        """Yield a line for each example, and one for the rest of `problem_count`."""
        for index, row, cause in self.examples:
            yield f"  row {row + sum(self.row_counts[:index])} ({parts[index].name}): {cause}"
        if problem_count > len(self.examples):
            yield f"  and {problem_count - len(self.examples):,} more"
