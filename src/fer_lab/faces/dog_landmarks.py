"""Frames a detected dog's head by its landmarks."""

import math
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.faces.boxes import Box, Face, InputSpec
from fer_lab.faces.framing import crop_face
from fer_lab.faces.landmarks import find_landmarks, load_predictor
from fer_lab.types import FloatArray, ImageArray

_PREDICTOR_OFFSET = 729_946  # bytes; in dlib's file, the predictor follows the detector
_WINDOW_SPEC = InputSpec(256, colour=True, margin=1)
_WINDOW_BOX = Box(64, 64, 192, 192)  # the detection, in a window of that specification
_MAX_ALIGNMENT_STEPS = 3
_TILT_TOLERANCE_DEGREES = 10

# dlib's six landmarks are the crown, the ears' bases, the eyes and the nose. None marks the mouth.
_RIGHT_EYE, _NOSE, _LEFT_EYE = 2, 3, 5  # on the image's right and left
_SPREAD_PER_SIZE = 0.32  # the landmarks' RMS distance from their mean, over a detection's side
# Chosen by cross-validation on Dog Emotion, without its test images.
_NOSE_WEIGHT = 0.25
_DOWNWARD_SHIFT_PER_SIZE = 0.2
_SIDE_PER_SIZE = 1.1

# For any other predictor, in multiples of the landmarks' span.
_SIDE_PER_SPAN = 1.4
_DOWNWARD_SHIFT_PER_SPAN = 0.2
_MIN_ADJUSTED_IOU = 0.25


@cache
def load_embedded_predictor(path: Path) -> Any:
    """Return the shape predictor in dlib's file of a dog detector and a predictor."""
    with tempfile.TemporaryDirectory() as directory:  # dlib reads a predictor only from a file
        predictor_path = Path(directory, "predictor.dat")
        predictor_path.write_bytes(path.read_bytes()[_PREDICTOR_OFFSET:])
        return load_predictor.__wrapped__(predictor_path)


def _find_head_landmarks(predictor: Any, image: ImageArray, box: Box, tilt: float) -> FloatArray:
    """Return the (x, y) landmarks of the head in `box`, which is rotated by `tilt` degrees."""
    window = crop_face(image, Face(box, tilt), _WINDOW_SPEC)
    # The half converts from pixel centres to box edges. Points are complex: x + iy.
    window_points = (find_landmarks(predictor, window, _WINDOW_BOX) + 0.5) @ [1, 1j]
    transform = box.width / _WINDOW_BOX.width * np.exp(1j * np.radians(tilt))
    points = box.centre + (window_points - _WINDOW_BOX.centre) * transform
    return np.column_stack([points.real, points.imag])


def fit_square(box: Box, landmarks: FloatArray) -> Face:
    """Return a square that levels the eyes and includes an open mouth, from dlib's six landmarks.

    The head's size is the geometric mean of two estimates: the detection's and the landmarks'.
    """
    points = landmarks @ np.array([1, 1j])
    size = math.sqrt(box.width * points.std() / _SPREAD_PER_SIZE)
    angle = np.angle(points[_RIGHT_EYE] - points[_LEFT_EYE])
    downward = 1j * np.exp(1j * angle)
    between_eyes = (points[_LEFT_EYE] + points[_RIGHT_EYE]) / 2
    centre = complex(
        between_eyes
        + _NOSE_WEIGHT * (points[_NOSE] - between_eyes)
        + _DOWNWARD_SHIFT_PER_SIZE * size * downward
    )
    square = Box.from_square(centre.real, centre.imag, _SIDE_PER_SIZE * size)
    return Face(square, math.degrees(angle))


def align_head(predictor: Any, image: ImageArray, box: Box, tilt: float) -> Face:
    """Return the square of `fit_square` for the head in `box`, starting from a `tilt` in degrees.

    The predictor underestimates a large tilt, so it runs again on the levelled head.
    """
    for _ in range(_MAX_ALIGNMENT_STEPS):
        face = fit_square(box, _find_head_landmarks(predictor, image, box, tilt))
        if abs(face.tilt - tilt) < _TILT_TOLERANCE_DEGREES:
            break
        tilt = face.tilt
    return face


def adjust_box(box: Box, landmarks: FloatArray) -> Box:
    """Return a square around any set of `landmarks`, or `box` if the two overlap too little."""
    minimum = landmarks.min(axis=0)
    maximum = landmarks.max(axis=0)
    span = float((maximum - minimum).max())
    x, y = ((minimum + maximum) / 2).tolist()
    adjusted = Box.from_square(x, y + _DOWNWARD_SHIFT_PER_SPAN * span, _SIDE_PER_SPAN * span)
    return adjusted if adjusted.compute_iou(box) > _MIN_ADJUSTED_IOU else box
