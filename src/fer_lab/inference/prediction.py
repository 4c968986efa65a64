"""The result of classifying one face, and its columns in a CSV table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fer_lab.faces.boxes import Box

Status = Literal["ok", "whole_frame", "abstained", "no_face", "unreadable", "seen_in_training"]
FaceSelection = Literal["all", "largest"]

PROBABILITY_DIGITS = 7
SECONDS_DIGITS = 3
_BOX_DIGITS = 1


@dataclass(frozen=True)
class Prediction:
    """The class of one face, or the reason that an image has no classified face.

    Attributes:
        status: "ok" if a face was classified, and "whole_frame" if the whole image was.
            "abstained" if no class reached `min_confidence`. With any other status, nothing was
            classified.
        predicted: The most probable class. None unless `status` is "ok" or "whole_frame".
        confidence: The highest probability, also when `status` is "abstained".
        probabilities: The probability of each class, by name.
        box: The face's bounding box, in the pixels of the input image.
        image: The index of the image or clip among the inputs.
        path: The input's file, if it has one.
        frame: The frame's index in its clip.
        seconds: The frame's time since the start of its clip.
        reason: The decoding error, if `status` is "unreadable".
        end_seconds: The time of the next classified frame, or of the clip's end.
        track: The individual's number in its clip, from 1.
        smoothed: The track's class after smoothing over time, or None where that abstains. The
            other attributes describe this frame alone.
    """

    status: Status
    predicted: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    box: Box | None = None
    image: int = 0
    path: Path | None = None
    frame: int | None = None
    seconds: float | None = None
    reason: str | None = None
    end_seconds: float | None = None
    track: int | None = None
    smoothed: str | None = None

    @property
    def interval(self) -> tuple[float, float]:
        """`seconds` and `end_seconds`, which only the frame of a clip has."""
        assert self.seconds is not None and self.end_seconds is not None
        return self.seconds, self.end_seconds


def _format_number(value: float | None, digits: int) -> object:
    return "" if value is None else round(value, digits)


def format_columns(prediction: Prediction, classes: Sequence[str]) -> dict[str, object]:
    """Return the box, status, class and probability cells of a row. An absent value is empty."""
    edges = prediction.box._asdict() if prediction.box else dict.fromkeys(Box._fields)
    columns = {name: _format_number(edge, _BOX_DIGITS) for name, edge in edges.items()}
    columns["status"] = prediction.status
    columns["predicted"] = prediction.predicted or ""
    columns["confidence"] = _format_number(prediction.confidence, PROBABILITY_DIGITS)
    for name in classes:
        probability = prediction.probabilities.get(name)
        columns[f"p_{name}"] = _format_number(probability, PROBABILITY_DIGITS)
    return columns
