"""Joins the frames of each track into bouts, and sums the time that it spends in each class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fer_lab.inference.prediction import SECONDS_DIGITS, Prediction

BOUT_COLUMNS = ("path", "track", "label", "start", "end", "seconds", "frames")
TIME_BUDGET_COLUMNS = ("path", "track", "label", "bouts", "seconds", "fraction")

# An ordinary expression lasts at least this long, so a shorter gap cannot hide one.
_MAX_BRIDGED_GAP_SECONDS = 0.5
_FRACTION_DIGITS = 4


@dataclass(frozen=True)
class Bout:
    """A period in which one track has one smoothed label.

    Attributes:
        path: The clip's file, or None for a camera.
        track: The track's number within the clip.
        label: The class, or None while the model abstains.
        start: The time of the first frame, in seconds.
        end: The time at which the last frame ends.
        seconds: The duration.
        frames: The number of classified frames.
    """

    path: Path | None
    track: int
    label: str | None
    start: float
    end: float
    seconds: float
    frames: int

    def format_row(self, path: str) -> dict[str, object]:
        times = (round(time, SECONDS_DIGITS) for time in (self.start, self.end, self.seconds))
        cells = (path, self.track, self.label or "", *times, self.frames)
        return dict(zip(BOUT_COLUMNS, cells, strict=True))


def find_bouts(predictions: Iterable[Prediction]) -> Iterator[Bout]:
    """Yield the bouts in the result of `Predictor.predict` or `stream`, each once it has ended.

    A bout continues across up to half a second in which its face is not found.

    Example:
        for bout in fer_lab.find_bouts(model.stream("clip.mp4", faces="all")):
            print(bout.track, bout.label, bout.start, bout.end)
    """
    open_bouts: dict[int, Bout] = {}
    current_clip = None
    current_start = None
    for prediction in predictions:
        if prediction.frame is None:
            continue
        start, end = prediction.interval
        clip = prediction.image, prediction.path
        if (clip, start) != (current_clip, current_start):
            for bout in list(open_bouts.values()):
                if clip != current_clip or start - bout.end > _MAX_BRIDGED_GAP_SECONDS:
                    yield open_bouts.pop(bout.track)
            current_clip, current_start = clip, start
        if not (track := prediction.track):
            continue
        if track in open_bouts and open_bouts[track].label != prediction.smoothed:
            yield open_bouts.pop(track)
        empty_bout = Bout(prediction.path, track, prediction.smoothed, start, start, 0, 0)
        bout = open_bouts.get(track, empty_bout)
        open_bouts[track] = replace(bout, end=end, seconds=end - bout.start, frames=bout.frames + 1)
    yield from open_bouts.values()


class TimeBudget:
    """The number and the total duration of one clip's bouts, by track and label."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._bout_counts: Counter[tuple[int, str | None]] = Counter()
        self._seconds: dict[int, dict[str | None, float]] = defaultdict(
            lambda: defaultdict(float, dict.fromkeys(self._classes, 0.0))
        )

    def add_bout(self, bout: Bout) -> None:
        self._bout_counts[bout.track, bout.label] += 1
        self._seconds[bout.track][bout.label] += bout.seconds

    @property
    def track_count(self) -> int:
        return len(self._seconds)

    def sum_seconds(self) -> dict[str, float]:
        """Return each class's seconds, summed over the tracks."""
        tracks = self._seconds.values()
        return {name: sum(seconds[name] for seconds in tracks) for name in self._classes}

    def format_rows(self, path: str) -> Iterator[dict[str, object]]:
        """Yield a row for each track and class, and one with no label if the track abstained."""
        for track, seconds_by_label in sorted(self._seconds.items()):
            total_seconds = sum(seconds_by_label.values())
            for label, seconds in seconds_by_label.items():
                cells = (
                    path,
                    track,
                    label or "",
                    self._bout_counts[track, label],
                    round(seconds, SECONDS_DIGITS),
                    round(seconds / total_seconds, _FRACTION_DIGITS),
                )
                yield dict(zip(TIME_BUDGET_COLUMNS, cells, strict=True))
