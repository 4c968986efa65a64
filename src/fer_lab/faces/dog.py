"""`crop=dog`: dlib's dog-head detector, with each box adjusted by the head's landmarks."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np

from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box, Face, InputSpec, Species, scale_image
from fer_lab.faces.crop import FaceDetector, OnMiss, SearchSides
from fer_lab.faces.dog_landmarks import (
    adjust_box,
    align_head,
    load_embedded_predictor,
)
from fer_lab.faces.framing import crop_face
from fer_lab.faces.landmarks import find_landmarks, load_predictor
from fer_lab.faces.mmod import MmodDetector
from fer_lab.faces.mmod_file import MmodWeights, parse_mmod_weights
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.faces.weights import Download, require_weights_file
from fer_lab.io.files import hash_file
from fer_lab.types import ImageArray

DOG_WEIGHTS = Download(
    name="mmod_dog_hipsterizer.dat",
    url=(
        "https://raw.githubusercontent.com/davisking/dlib-models/"
        "fd81b6308a6a73d4ce08859eb2f4b628a21e27a2/mmod_dog_hipsterizer.dat.bz2"
    ),
    sha256="9a901b82a805b75787cb248a680933c43011d839a1535b05c3f5d303d246aa5b",
)
"""dlib's detector and landmark predictor, in one file under CC0."""

_MIN_VISIBLE_FRACTION = 0.25  # of a detection's area, inside the image
_RETRY_SIDE = 560
_RETRY_TILTS = (35, -35)  # degrees
_ROTATION_FILL = (122, 117, 104)  # the mean colour of the detector's training images

# dlib's threshold is 0, and a clear head scores about 1. Rotated and very large images yield more
# false detections.
_STRICT_CONFIDENCE = 0.3
_WEAK_CONFIDENCE = -0.4
_UNAMBIGUOUS_CONFIDENCE = 0.7  # a human face scores less, unless it is rotated
_HUMAN_WINDOW_SPEC = InputSpec(80, colour=True, margin=0.6)
_HUMAN_DETECTOR = ViolaJones(sides=(_HUMAN_WINDOW_SPEC.size,))


class _Head(NamedTuple):
    box: Box
    tilt: float
    confidence: float


def _is_human_face(image: ImageArray, head: _Head) -> bool:
    if head.confidence >= _UNAMBIGUOUS_CONFIDENCE and not head.tilt:
        return False
    return bool(_HUMAN_DETECTOR(crop_face(image, Face(head.box), _HUMAN_WINDOW_SPEC)))


def _read_weights(path: Path) -> MmodWeights:
    try:
        return parse_mmod_weights(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} does not hold the dog-head detector: {error}.") from error


@cache
def _load_detector(path: Path) -> MmodDetector:
    return MmodDetector(_read_weights(path))


@dataclass(frozen=True)
class DogDetector:
    """The `FaceDetector` of `DogCrop`. It holds only paths, and each process loads them once.

    `landmarks` equals `weights` if the predictor is the one in `DOG_WEIGHTS`.
    """

    weights: Path
    landmarks: Path | None
    sides: tuple[int, ...]
    retry: bool = False

    @property
    def signature(self) -> dict[str, Any]:
        signature = {
            "detector": "dog",
            "weights": hash_file(self.weights),
            "landmarks": hash_file(self.landmarks) if self.landmarks else None,
            "sides": list(self.sides),
        }
        # Formats 1 to 5 had no `retry`, and their runs keep their identity.
        return signature | {"retry": True} if self.retry else signature

    @property
    def files(self) -> list[Path]:
        return [self.weights, self.landmarks] if self.landmarks else [self.weights]

    def __call__(self, image: ImageArray) -> list[Face]:
        """Return the dogs' heads in an RGB image, largest detection first."""
        return [self._frame_head(image, head) for head in self._search_heads(image)]

    def find_small_faces(self, image: ImageArray, side: int) -> list[Face]:
        heads = self._detect_heads(image, max(side, *self._list_sides()), _STRICT_CONFIDENCE)
        return [self._frame_head(image, head) for head in heads]

    def _list_sides(self) -> tuple[int, ...]:
        if self.retry and max(self.sides) < _RETRY_SIDE:
            return (*self.sides, _RETRY_SIDE)
        return self.sides

    def _search_heads(self, image: ImageArray) -> list[_Head]:
        """Return the heads at the first side that has any, or else the best of the retries."""
        weak_heads = []
        for side in self._list_sides():
            heads = self._detect_heads(image, side, _WEAK_CONFIDENCE)
            if confident_heads := [head for head in heads if head.confidence > 0]:
                return confident_heads
            weak_heads += heads
        if not self.retry:
            return []
        tilted_heads = [
            head
            for tilt in _RETRY_TILTS
            for head in self._detect_heads(image, self.sides[0], _STRICT_CONFIDENCE, tilt)
        ]
        return sorted(tilted_heads + weak_heads, key=lambda head: -head.confidence)[:1]

    def _detect_heads(
        self, image: ImageArray, side: int, min_confidence: float, tilt: float = 0.0
    ) -> list[_Head]:
        """Return the heads that are tilted clockwise by about `tilt` degrees, largest first.

        The image is searched with its longest side at `side`. Boxes are in original pixels.
        """
        factor = side / max(image.shape[:2])
        pixels = scale_image(image, factor)
        centre = Box.from_image(pixels).centre
        if tilt:
            warp = cv2.getRotationMatrix2D((centre.real, centre.imag), tilt, 1)
            size = pixels.shape[1], pixels.shape[0]
            pixels = np.asarray(cv2.warpAffine(pixels, warp, size, borderValue=_ROTATION_FILL))
        heads = []
        for box, confidence in _load_detector(self.weights)(pixels, min_confidence):
            shift = (box.centre - centre) * complex(np.exp(1j * np.radians(tilt)) - 1)
            original_box = box.translate(shift.real, shift.imag).scale(1 / factor)
            head = _Head(original_box, tilt, confidence)
            is_visible = original_box.compute_visible_fraction(image) > _MIN_VISIBLE_FRACTION
            if is_visible and not (self.retry and _is_human_face(image, head)):
                heads.append(head)
        return sorted(heads, key=lambda head: -head.box.area)

    def _frame_head(self, image: ImageArray, head: _Head) -> Face:
        box, tilt, _ = head
        if self.landmarks == self.weights:
            predictor = load_embedded_predictor(self.weights)
            return align_head(predictor, image, box, tilt)
        if self.landmarks:
            box = adjust_box(box, find_landmarks(load_predictor(self.landmarks), image, box))
        return Face(box, tilt)


@dataclass(frozen=True)
class DogCrop:
    """The settings of `crop=dog`.

    Attributes:
        weights: The detector's file. None uses `DOG_WEIGHTS`, which is downloaded if absent.
        landmarks: A dlib shape predictor that replaces the one in `DOG_WEIGHTS`.
        sides: See `SearchSides`.
        retry: Whether an image without a detection is searched again: enlarged, rotated, and
            with a lower threshold. Detections of human faces are then dropped.
        align: Whether to frame each head by the landmarks in `weights`, if that is `DOG_WEIGHTS`.
        on_miss: See `OnMiss`.
    """

    weights: Path | None = None
    landmarks: Path | None = None
    sides: SearchSides = (320,)
    retry: bool = True
    align: bool = True
    on_miss: OnMiss = "skip"
    species: ClassVar[Species] = "dog"

    def create_detector(self, weights_directory: Path) -> FaceDetector:
        require_weights_file("crop.weights", self.weights)
        require_weights_file("crop.landmarks", self.landmarks)
        weights = self.weights or DOG_WEIGHTS.fetch(weights_directory)
        _read_weights(weights)  # rejects an invalid file before the run starts
        landmarks = self.landmarks
        if landmarks is None and self.align and hash_file(weights) == DOG_WEIGHTS.sha256:
            landmarks = weights
        return DogDetector(weights, landmarks, self.sides, self.retry)
