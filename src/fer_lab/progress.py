"""Progress reporting for the lower layers, which know nothing of terminals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}
_MIN_UNIT_COUNT = 1.5


class Progress:
    """Discards all progress. The command line overrides `log_message` and `count_steps`."""

    def log_message(self, message: str) -> None:
        """Show one line."""

    @contextmanager
    def count_steps(
        self,
        title: str,
        total: int,
        done: int = 0,
        costs: Sequence[float] = (),
        timeout: float | None = None,
    ) -> Iterator[Callable[[str], None]]:
        """Yield a function to call after each step, with a status text that may be empty.

        Args:
            title: The label of the progress bar.
            total: The number of steps, including those that are `done`.
            done: The number of steps that were completed earlier.
            costs: Each step's relative duration, for the estimate of the remaining time.
            timeout: The seconds after which no step starts, which limits that estimate.
        """
        yield lambda status: None

    def track[T](
        self, steps: Iterable[T], title: str, total: int, costs: Sequence[float] = ()
    ) -> Iterator[T]:
        """Yield each of `steps`, and count it. If `total` is 0, `steps` is not read."""
        if not total:
            return
        with self.count_steps(title, total, costs=costs) as advance:
            for step in steps:
                advance("")
                yield step


def format_duration(seconds: float) -> str:
    """Round to the largest unit that fits at least 1.5 times, as in "80 s" or "2 min"."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= _MIN_UNIT_COUNT * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"
