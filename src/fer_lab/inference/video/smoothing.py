"""Labels each track with the sequence of classes that fits it best, given a cost per change.

The sequence maximizes the integral over time of the label's probability, minus `smoothing` / 2 for
each change. The Viterbi algorithm finds it. Unlike a moving average, that neither shifts a change
in time nor alternates between two classes that are nearly tied.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fer_lab.inference.prediction import Prediction
from fer_lab.inference.video.settings import VideoSettings
from fer_lab.types import FloatArray

_MAX_DELAY_TO_SMOOTHING_RATIO = 8


class _ViterbiDecoder:
    """Keeps, for each state, the best path that ends in it, over the undecided frames."""

    def __init__(self, state_count: int, change_cost: float) -> None:
        self._change_cost = change_cost
        self._states = np.arange(state_count)
        self._scores = np.zeros(state_count)
        self._paths = np.empty((state_count, 0), int)
        self._last_state = -1

    def add_frame(self, rewards: FloatArray) -> None:
        best = self._scores.argmax()
        changed_score = self._scores[best] - self._change_cost
        previous_states = np.where(self._scores > changed_score, self._states, best)
        self._paths = np.column_stack([self._paths[previous_states], self._states])
        self._scores = np.maximum(self._scores, changed_score) + rewards

    @property
    def is_decided(self) -> bool:
        """Whether no later frame can change the state of the oldest undecided frame."""
        return bool((self._paths[:, 0] == self._paths[0, 0]).all())

    def pop_state(self) -> int:
        """Return the oldest undecided frame's state on the best path so far."""
        best = self._scores.argmax()
        state = int(self._paths[best, 0])
        if state != self._last_state:
            # Otherwise a nearly tied path could undo this change without paying for it.
            is_contradicted = self._paths[:, 0] != state
            self._scores[is_contradicted] = -np.inf
            self._paths[is_contradicted] = self._paths[best]
        self._last_state = state
        self._paths = self._paths[:, 1:]
        return state


def smooth_labels(
    frames: Iterable[list[Prediction]],
    classes: Sequence[str],
    min_confidence: float,
    settings: VideoSettings,
) -> Iterator[list[Prediction]]:
    """Yield each frame's predictions with `smoothed` set, once later frames cannot change it.

    Args:
        frames: The predictions of consecutive frames, with their times and tracks.
        classes: The class names.
        min_confidence: The constant probability of one further state, which is abstention.
        settings: No frame is delayed by more than `_MAX_DELAY_TO_SMOOTHING_RATIO` x `smoothing`.
    """
    labels = [*classes, None]
    max_delay = _MAX_DELAY_TO_SMOOTHING_RATIO * settings.smoothing
    decoders: dict[int, _ViterbiDecoder] = {}
    last_end_seconds: dict[int, float] = {}
    pending: deque[list[Prediction]] = deque()

    def pop_frame() -> list[Prediction]:
        return [
            replace(face, smoothed=labels[decoders[face.track].pop_state()]) if face.track else face
            for face in pending.popleft()
        ]

    def is_ready(predictions: list[Prediction], now: float) -> bool:
        is_overdue = now - predictions[0].interval[1] >= max_delay
        return is_overdue or all(
            decoders[face.track].is_decided for face in predictions if face.track
        )

    for predictions in frames:
        start, now = predictions[0].interval
        pending.append(predictions)
        for face in predictions:
            if face.track:
                if face.track not in decoders:
                    decoders[face.track] = _ViterbiDecoder(len(labels), settings.smoothing / 2)
                probabilities = [*(face.probabilities[name] for name in classes), min_confidence]
                decoders[face.track].add_frame(np.array(probabilities) * (now - start))
                last_end_seconds[face.track] = now
        while pending and is_ready(pending[0], now):
            yield pop_frame()
        for track, end_seconds in list(last_end_seconds.items()):
            if now - end_seconds > max(settings.max_gap, max_delay):
                del decoders[track], last_end_seconds[track]
    while pending:
        yield pop_frame()
