"""Turns per-frame predictions into one event for each expression that is stable over time."""

from collections import deque
from typing import NamedTuple

_MIN_AGREEMENT = 0.8  # below 1, so that a blink or one misclassified frame does not restart `hold`
_MIN_FRAME_COUNT = 3


class _Observation(NamedTuple):
    seconds: float
    expression: str | None


class Debouncer:
    """Reports a stable expression once, and again only after another one or a time with no face.

    Args:
        hold_seconds: The length of the window in which the frames must agree.
        forget_seconds: The time with no face after which the same expression is reported again.
    """

    def __init__(self, hold_seconds: float, forget_seconds: float) -> None:
        self._hold_seconds = hold_seconds
        self._forget_seconds = forget_seconds
        self._window: deque[_Observation] = deque()
        self._last_reported: str | None = None
        self._no_face_since: float | None = None

    def reset_timers(self) -> None:
        """Call after a gap in the frames, which counts towards neither duration."""
        self._window.clear()
        self._no_face_since = None

    def add_frame(
        self, seconds: float, expression: str | None, has_face: bool = True
    ) -> str | None:
        """Return `expression` if this frame makes it stable and it is new, and otherwise None.

        Args:
            seconds: The frame's time, on a monotonic clock.
            expression: The predicted class, or None if there is no face or the model abstained.
            has_face: False if the frame is known to have no face.
        """
        self._track_absence(seconds, has_face)
        self._slide_window(_Observation(seconds, expression))
        if expression in (None, self._last_reported) or not self._is_latest_stable():
            return None
        self._last_reported = expression
        return expression

    def _track_absence(self, seconds: float, has_face: bool) -> None:
        if has_face:
            self._no_face_since = None
        elif self._no_face_since is None:
            self._no_face_since = seconds
        elif seconds - self._no_face_since >= self._forget_seconds:
            self._last_reported = None

    def _slide_window(self, latest: _Observation) -> None:
        """Keep the fewest frames that span `hold_seconds`, and at least `_MIN_FRAME_COUNT`."""
        self._window.append(latest)
        while (
            len(self._window) > _MIN_FRAME_COUNT
            and latest.seconds - self._window[1].seconds >= self._hold_seconds
        ):
            self._window.popleft()

    def _is_latest_stable(self) -> bool:
        window = self._window
        latest = window[-1]
        span_seconds = latest.seconds - window[0].seconds
        if len(window) < _MIN_FRAME_COUNT or span_seconds < self._hold_seconds:
            return False
        vote_count = sum(frame.expression == latest.expression for frame in window)
        return vote_count >= _MIN_AGREEMENT * len(window)
