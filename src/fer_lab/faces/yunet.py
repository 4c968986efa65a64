"""`crop=yunet`: the YuNet detector of human faces (Wu, Peng and Yu 2023), run by OpenCV."""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import cv2
import numpy as np
from annotated_types import Interval

from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box, Face, InputSpec, Species, scale_image
from fer_lab.faces.crop import FaceDetector, OnMiss, SearchSides, limit_sides
from fer_lab.faces.framing import crop_face
from fer_lab.faces.weights import Download, require_weights_file
from fer_lab.io.files import hash_file
from fer_lab.types import FloatArray, ImageArray

YUNET_WEIGHTS = Download(
    name="yunet_s_640_640.onnx",
    url=(
        "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
        "dca340aa082c71081a68d17db8e58b33a58a914b/onnx/yunet_s_640_640.onnx"
    ),
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
_MIN_FACE_SIDE = 14  # pixels, at each of `sides`; the landmarks of a smaller face are imprecise
_ALIGNMENT_SPEC = InputSpec(96, colour=True, margin=0.6)
_LOG_LEVEL_LOCK = threading.Lock()  # the level is shared by all threads
_TILT_GAIN = 1.8  # the landmarks of a rotated portrait turn by only about 55% of its rotation


@lru_cache(maxsize=16)
def _load_network(weights: Path, thread_id: int) -> Any:
    """`thread_id` is in the cache key because a network stores its input's size."""
    # OpenCV 5 warns that it ignores the default target device.
    with _LOG_LEVEL_LOCK:
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            model = np.frombuffer(weights.read_bytes(), np.uint8)
            return cv2.FaceDetectorYN.create("onnx", model, np.empty(0, np.uint8), (0, 0))
        except cv2.error as error:
            raise DataError(f"{weights} does not hold a YuNet model.") from error
        finally:
            cv2.utils.logging.setLogLevel(log_level)


def _to_box(detection: FloatArray) -> Box:
    """Return the square with the area of YuNet's tall box, which is the size of Viola-Jones's."""
    left, top, width, height = detection[:4].tolist()
    return Box.from_square(left + width / 2, top + height / 2, math.sqrt(width * height))


def _compute_tilt(detection: FloatArray) -> float:
    """Return the clockwise rotation of the face, in degrees.

    The line between the eyes and that from the eyes to the mouth are combined by length, because
    in a profile the eyes nearly coincide.
    """
    left_eye, right_eye, _nose, left_lip, right_lip = detection[4:14].reshape(5, 2) @ [1, 1j]
    horizontal_axis = right_eye - left_eye
    vertical_axis = (left_lip + right_lip - left_eye - right_eye) / 2
    return _TILT_GAIN * float(np.angle(horizontal_axis + vertical_axis / 1j, deg=True))


@dataclass(frozen=True)
class YuNetDetector:
    """The `FaceDetector` of `YuNetCrop`. Each thread loads `weights` once."""

    weights: Path
    sides: tuple[int, ...]
    confidence: float
    align: bool

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "detector": "yunet",
            "weights": hash_file(self.weights),
            "sides": list(self.sides),
            "confidence": self.confidence,
            "align": self.align,
        }

    @property
    def files(self) -> list[Path]:
        return [self.weights]

    def __call__(self, image: ImageArray) -> list[Face]:
        """Return the faces in an RGB image, largest first, at the first of `sides` that has any."""
        for side in limit_sides(self.sides, image):
            if faces := self._detect_at_side(image, side):
                return faces
        return []

    def find_small_faces(self, image: ImageArray, side: int) -> list[Face]:
        return self._detect_at_side(image, max(limit_sides([side, *self.sides], image)))

    def _detect_at_side(self, image: ImageArray, side: int) -> list[Face]:
        """Search `image` with its longest side resized to `side`. Boxes are in original pixels."""
        factor = side / max(image.shape[:2])
        faces = []
        for detection in self._run_network(scale_image(image, factor)):
            box = _to_box(detection).scale(1 / factor)
            tilt = self._refine_tilt(image, box, _compute_tilt(detection)) if self.align else 0.0
            faces.append(Face(box, tilt))
        return faces

    def _run_network(self, image: ImageArray) -> list[FloatArray]:
        """Return a row per face, largest first: the box, five (x, y) landmarks and the score."""
        network = _load_network(self.weights, threading.get_ident())
        network.setInputSize((image.shape[1], image.shape[0]))
        network.setScoreThreshold(self.confidence)
        _, rows = network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        if rows is None:
            return []
        detections = [row for row in rows if _to_box(row).width >= _MIN_FACE_SIDE]
        return sorted(detections, key=lambda detection: -_to_box(detection).width)

    def _refine_tilt(self, image: ImageArray, box: Box, tilt: float) -> float:
        """Add the tilt that remains once `tilt` is undone, which halves the error."""
        detections = self._run_network(crop_face(image, Face(box, tilt), _ALIGNMENT_SPEC))
        return tilt + _compute_tilt(detections[0]) if detections else tilt


@dataclass(frozen=True)
class YuNetCrop:
    """The settings of `crop=yunet`.

    Attributes:
        weights: The detector's ONNX file. None uses the one in the weights directory, which is
            downloaded if absent.
        sides: See `SearchSides`. An image is enlarged at most twofold.
        confidence: The lowest score that counts as a face.
        align: Whether to rotate each face upright by its landmarks.
        on_miss: See `OnMiss`.
    """

    weights: Path | None = None
    sides: SearchSides = (320, 640)
    confidence: Annotated[float, Interval(gt=0, lt=1)] = 0.7
    align: bool = True
    on_miss: OnMiss = "skip"
    species: ClassVar[Species] = "human"

    def create_detector(self, weights_directory: Path) -> FaceDetector:
        require_weights_file("crop.weights", self.weights)
        weights = self.weights or YUNET_WEIGHTS.fetch(weights_directory)
        _load_network(weights, threading.get_ident())  # rejects an invalid file before the run
        return YuNetDetector(weights, self.sides, self.confidence, self.align)
