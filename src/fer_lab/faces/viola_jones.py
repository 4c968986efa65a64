"""`crop=viola_jones`: OpenCV's Haar cascades for human faces and eyes."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np

from fer_lab.faces.boxes import Box, Face, InputSpec, Species, crop_box, scale_image, to_grey
from fer_lab.faces.crop import FaceDetector, OnMiss, SearchSides, limit_sides
from fer_lab.types import ImageArray, PositiveInt

_FACE_CASCADE = "frontalface_alt2"
_FACE_SCALE_STEP = 1.2  # the ratio of consecutive window sizes
_MIN_FACE_SIDE = 24  # pixels, at each of `sides`
_SMALL_FACE_NEIGHBOUR_FACTOR = 2  # a large image has more windows that resemble a face by chance
_PADDING_FRACTION = 0.08  # of the longest side, so that a face at the image's edge fits a window
_MIN_VISIBLE_FRACTION = 0.5  # of a detection's area, inside the image

_EYE_CASCADE = "eye"
_EYE_SCALE_STEP = 1.1
_EYE_MIN_NEIGHBOURS = 2
_MIN_EYE_FRACTION = 1 / 8  # of the face's side
_EYE_REGIONS = (Box(0.04, 0.15, 0.52, 0.62), Box(0.48, 0.15, 0.96, 0.62))  # fractions of that side
_EYE_SEARCH_SPEC = InputSpec(128)
_MAX_TILT_DEGREES = 30


@lru_cache(maxsize=16)
def _load_cascade(name: str, thread_id: int) -> Any:
    """`thread_id` is in the cache key because a cascade stores the image that it is searching."""
    directory = cv2.data.haarcascades  # type: ignore[attr-defined]
    return cv2.CascadeClassifier(f"{directory}haarcascade_{name}.xml")


def _run_cascade(
    name: str, grey: ImageArray, scale_step: float, min_neighbours: int, min_side: int
) -> list[Box]:
    """Return the detections, largest first. OpenCV's own order depends on its threads."""
    cascade = _load_cascade(name, threading.get_ident())
    rectangles = cascade.detectMultiScale(
        grey, scale_step, min_neighbours, minSize=(min_side, min_side)
    )
    boxes = [
        Box(left, top, left + width, top + height)
        for left, top, width, height in np.reshape(rectangles, (-1, 4)).tolist()
    ]
    return sorted(boxes, key=lambda box: (-box.area, box))


def _find_eye(face: ImageArray, region: Box) -> Box | None:
    """Return the largest eye in `region`, whose edges are fractions of the side of `face`."""
    left, top, right, bottom = map(round, region.scale(len(face)))
    min_side = int(_MIN_EYE_FRACTION * len(face))
    boxes = _run_cascade(
        _EYE_CASCADE, face[top:bottom, left:right], _EYE_SCALE_STEP, _EYE_MIN_NEIGHBOURS, min_side
    )
    return boxes[0].translate(left, top) if boxes else None


def find_eyes(face: ImageArray) -> list[Box | None]:
    """Return the eyes on the left and the right of a square grey `face`; None if not found."""
    return [_find_eye(face, region) for region in _EYE_REGIONS]


@dataclass(frozen=True)
class ViolaJones:
    """The settings of `crop=viola_jones`, and its `FaceDetector`.

    Attributes:
        sides: See `SearchSides`. An image is enlarged at most twofold.
        neighbours: The number of overlapping windows that must confirm a face.
        align: Whether to rotate each face so that its eyes are level.
        on_miss: See `OnMiss`.
    """

    sides: SearchSides = (320, 640)
    neighbours: PositiveInt = 3
    align: bool = False
    on_miss: OnMiss = "skip"
    species: ClassVar[Species] = "human"
    files: ClassVar[list[Path]] = []

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "detector": "viola_jones",
            "sides": list(self.sides),
            "neighbours": self.neighbours,
            "align": self.align,
        }

    def create_detector(self, weights_directory: Path) -> FaceDetector:
        return self

    def __call__(self, image: ImageArray) -> list[Face]:
        """Return the faces in an RGB image, largest first, at the first of `sides` that has any."""
        for side in limit_sides(self.sides, image):
            if faces := self._detect_at_side(image, side, self.neighbours):
                return faces
        return []

    def find_small_faces(self, image: ImageArray, side: int) -> list[Face]:
        side = max(limit_sides([side, *self.sides], image))
        return self._detect_at_side(image, side, _SMALL_FACE_NEIGHBOUR_FACTOR * self.neighbours)

    def _detect_at_side(self, image: ImageArray, side: int, neighbours: int) -> list[Face]:
        """Search `image` with its longest side resized to `side`. Boxes are in original pixels."""
        factor = side / max(image.shape[:2])
        padding = round(_PADDING_FRACTION * side)
        padded = np.pad(scale_image(to_grey(image), factor), padding, mode="edge")
        detections = _run_cascade(
            _FACE_CASCADE, padded, _FACE_SCALE_STEP, neighbours, _MIN_FACE_SIDE
        )
        boxes = [box.translate(-padding, -padding).scale(1 / factor) for box in detections]
        return [
            Face(box, self._measure_tilt(image, box))
            for box in boxes
            if box.compute_visible_fraction(image) > _MIN_VISIBLE_FRACTION
        ]

    def _measure_tilt(self, image: ImageArray, box: Box) -> float:
        """Return the angle of the line between the eyes, or 0 if it is unknown or implausible."""
        if not self.align:
            return 0.0
        left_eye, right_eye = find_eyes(crop_box(image, box, _EYE_SEARCH_SPEC)[..., 0])
        if left_eye is None or right_eye is None:
            return 0.0
        degrees = float(np.angle(right_eye.centre - left_eye.centre, deg=True))
        return degrees if abs(degrees) <= _MAX_TILT_DEGREES else 0.0
