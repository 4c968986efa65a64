"""The clock that `search.timeout` is measured on."""

import time
from collections.abc import Callable

_SAVE_INTERVAL_SECONDS = 1


class SearchClock:
    """Counts the wall time of a search, over all the commands that resumed or extended it.

    Args:
        timeout: The seconds after which no trial starts, or None.
        earlier_seconds: The time that earlier commands spent.
        save_seconds: Stores the total so far.
        min_trial_count: The number of trials that start whatever the time.
    """

    def __init__(
        self,
        timeout: float | None = None,
        earlier_seconds: float = 0,
        save_seconds: Callable[[float], None] = lambda seconds: None,
        min_trial_count: int = 1,
    ) -> None:
        self.min_trial_count = min_trial_count
        self._timeout = timeout
        self._start_time = time.monotonic() - earlier_seconds
        self._saved_seconds = earlier_seconds
        self._save_seconds = save_seconds

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float | None:
        """0 once the timeout has passed, and None without one."""
        return None if self._timeout is None else max(self._timeout - self.elapsed_seconds, 0)

    def save(self) -> None:
        self._saved_seconds = self.elapsed_seconds
        self._save_seconds(self._saved_seconds)

    def save_if_due(self) -> None:
        if self.elapsed_seconds - self._saved_seconds >= _SAVE_INTERVAL_SECONDS:
            self.save()
