"""Records the rows of a table that are left out, and refuses a table that is mostly bad."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from fer_lab.errors import DataError
from fer_lab.io.tables import Row

_MAX_LISTED_REASONS = 10
_MAX_LISTED_LINES = 30
_MAX_VALUE_LENGTH = 100


def format_value(text: str) -> str:
    """Return a cell's text for a message: shortened, and with control characters escaped."""
    text = text.strip()
    shortened = text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "..."
    return shortened if shortened.isprintable() else repr(shortened)[1:-1]


def format_lines(lines: Iterable[int]) -> str:
    """Return `line 3`, or `lines 3, 8 and 40 more`."""
    numbers = sorted(set(lines))
    text = ", ".join(map(str, numbers[:_MAX_LISTED_LINES]))
    if len(numbers) > _MAX_LISTED_LINES:
        text += f" and {len(numbers) - _MAX_LISTED_LINES:,} more"
    return f"lines {text}" if len(numbers) > 1 else f"line {text}"


@dataclass(eq=False)
class RowLog:
    """The rows that one table loses. In a workbook, a line is a row number.

    Attributes:
        table: The table's name in messages.
        notes: Messages for the user on how the table was read.
        unlabelled_lines: The rows without a path or a label, which are not errors.
        bad_rows: The line number and the description of each row with an error.
    """

    table: str
    notes: list[str] = field(default_factory=list)
    unlabelled_lines: list[int] = field(default_factory=list)
    bad_rows: list[tuple[int, str]] = field(default_factory=list)

    def reject_line(self, line: int, reason: str, path: str = "") -> None:
        location = f"line {line}, {format_value(path)}" if path else f"line {line}"
        self.bad_rows.append((line, f"{location}: {reason}"))

    def reject_row(self, row: Row, reason: str) -> None:
        self.reject_line(row.line, reason, row["path"])

    def convert_rows[T](self, rows: Sequence[Row], convert: Callable[[Row], T]) -> list[T]:
        """Return `convert(row)` for each row. Reject the rows for which it raises ValueError."""
        results = []
        for row in rows:
            try:
                results.append(convert(row))
            except ValueError as error:
                self.reject_row(row, str(error))
        return results

    def _describe_bad_rows(self) -> str:
        bad_rows = sorted(self.bad_rows)
        descriptions = [description for _, description in bad_rows[:_MAX_LISTED_REASONS]]
        if other_rows := bad_rows[_MAX_LISTED_REASONS:]:
            descriptions.append(f"also {format_lines(line for line, _ in other_rows)}")
        return "; ".join(descriptions)

    def require_mostly_good_rows(self, good_count: int) -> None:
        """Raise DataError if no row is left, or if more rows were rejected than are left."""
        bad_count = len(self.bad_rows)
        if bad_count > good_count:
            raise DataError(
                f"{bad_count:,} of the {bad_count + good_count:,} rows of {self.table} cannot be "
                f"used: {self._describe_bad_rows()}."
            )
        if good_count == 0:
            raise DataError(f"{self.table} has no row with both a path and a label.")

    def list_notes(self) -> list[str]:
        notes = []
        if self.unlabelled_lines:
            notes.append(
                f"Rows of {self.table} without a path or a label (an empty cell, NA or a "
                f"spreadsheet error) were left out: {len(self.unlabelled_lines):,} "
                f"({format_lines(self.unlabelled_lines)})."
            )
        if self.bad_rows:
            notes.append(
                f"Bad rows of {self.table} were left out: {len(self.bad_rows):,} "
                f"({self._describe_bad_rows()})."
            )
        return notes + self.notes
