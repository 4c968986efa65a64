"""The class probabilities of a clip's largest face over time, and its bouts, in bounded memory."""

import heapq

import numpy as np

from fer_lab.inference.prediction import PROBABILITY_DIGITS, Prediction, Status
from fer_lab.inference.video.bouts import Bout
from fer_lab.types import FloatArray

_MAX_BIN_COUNT = 2048
_MAX_BOUT_COUNT = 4096  # of more bouts, the shortest are narrower than a pixel of the plot

# The columns of a bin. Each is a sum over the bin's frames.
_FRAME_COUNT = 0
_SECONDS = 1
_FACE_COUNT = 2  # frames that have probabilities
_FIRST_PROBABILITY = 3  # then one column per class


class Timeline:
    """Sums consecutive frames into bins. At `_MAX_BIN_COUNT`, adjacent bins merge in pairs."""

    def __init__(self, classes: tuple[str, ...], min_confidence: float = 0) -> None:
        self.classes = classes
        self._min_confidence = min_confidence
        self._bins: list[FloatArray] = []
        self._frames_per_bin = 1
        self._longest_bouts: list[tuple[float, float, int, str]] = []  # a heap

    def add_frame(self, seconds: float, prediction: Prediction) -> None:
        """Add the next frame, given its time and the prediction for its largest face."""
        probabilities = [prediction.probabilities.get(name, 0) for name in self.classes]
        has_face = bool(prediction.probabilities)
        row = np.array([1, seconds, has_face, *probabilities], float)
        if self._bins and self._bins[-1][_FRAME_COUNT] < self._frames_per_bin:
            self._bins[-1] += row
            return
        if len(self._bins) == _MAX_BIN_COUNT:
            self._bins = list(np.add(self._bins[::2], self._bins[1::2]))
            self._frames_per_bin *= 2
        self._bins.append(row)

    def add_bout(self, bout: Bout) -> None:
        if bout.label is not None:
            heapq.heappush(self._longest_bouts, (bout.seconds, bout.start, bout.track, bout.label))
        if len(self._longest_bouts) > _MAX_BOUT_COUNT:
            heapq.heappop(self._longest_bouts)

    def list_bouts(self) -> list[tuple[int, str, float, float]]:
        """Return the track, class, start and duration of the longest bouts."""
        return [
            (track, label, start, seconds) for seconds, start, track, label in self._longest_bouts
        ]

    def compute_curves(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean time and the mean probabilities of each bin.

        Returns:
            Seconds of shape (bins,), and probabilities of shape (bins, classes), which are NaN
            for a bin with no face.
        """
        bins = np.array(self._bins)
        seconds = bins[:, _SECONDS] / bins[:, _FRAME_COUNT]
        face_counts = np.where(bins[:, _FACE_COUNT] > 0, bins[:, _FACE_COUNT], np.nan)
        return seconds, bins[:, _FIRST_PROBABILITY:] / face_counts[:, np.newaxis]

    def summarize(self) -> dict[str, object]:
        """Return the clip's row of the `clips` table.

        Its class is the one with the highest mean probability over the frames with a face.
        """
        empty_bin = np.zeros(_FIRST_PROBABILITY + len(self.classes))
        totals = np.sum([empty_bin, *self._bins], axis=0)
        frame_count = int(totals[_FRAME_COUNT])
        face_count = int(totals[_FACE_COUNT])
        means = totals[_FIRST_PROBABILITY:] / max(face_count, 1)
        status = self._get_status(frame_count, face_count, means.max())
        row: dict[str, object] = {
            "frames": frame_count,
            "frames_with_a_face": face_count,
            "status": status,
            "predicted": self.classes[means.argmax()] if status == "ok" else "",
        }
        for name, mean in zip(self.classes, means.round(PROBABILITY_DIGITS).tolist(), strict=True):
            row[f"p_{name}"] = mean if face_count else ""
        return row

    def _get_status(self, frame_count: int, face_count: int, confidence: float) -> Status:
        if frame_count == 0:
            return "unreadable"
        if face_count == 0:
            return "no_face"
        return "ok" if confidence >= self._min_confidence else "abstained"
