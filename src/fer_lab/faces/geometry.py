"""The outline and the expressional vector of a human face, from its 68 landmarks."""

import cv2
import numpy as np
from numpy.typing import NDArray

from fer_lab.types import FloatArray, ImageArray

MIRRORED_INDICES = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40,
    54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1,
]  # fmt: skip
"""The index that each landmark has after a horizontal flip."""

LANDMARKS_BY_DISTANCE = {
    "eye opening": (37, 41),
    "inner brow to eye": (21, 39),
    "outer brow to eye": (17, 36),
    "brow to nose": (19, 33),
    "brow to ear": (19, 0),
    "eye to nose": (39, 31),
    "lip corner to eye": (48, 36),
    "lip corner to nose": (48, 33),
    "lip corner to ear": (48, 0),
    "lip corner to upper lip": (48, 51),
    "lip corner to lower lip": (48, 57),
    "lip opening": (61, 67),
}
"""The two landmarks of each distance, on the image's left.

The end of the jaw approximates the ear, and the brow approximates the forehead.
"""

_LEFT_PAIRS = np.array(list(LANDMARKS_BY_DISTANCE.values()))
VECTOR_PAIRS = np.concatenate([_LEFT_PAIRS, MIRRORED_INDICES[_LEFT_PAIRS]])
"""The landmark pairs of the expressional vector, of shape (24, 2): the left, then the right."""

_JAW_LEFT, _CHIN, _JAW_RIGHT = 0, 8, 16
_LEFT_EYE_OUTER_CORNER, _RIGHT_EYE_OUTER_CORNER = 36, 45
_FOREHEAD_HEIGHT_RATIO = 0.55  # of the distance from the jaw's ends to the chin
_FOREHEAD_POINT_COUNT = 11
_SUBPIXEL_BITS = 4


def compute_outline(points: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Return the polygon of the jaw, closed by half an ellipse over the forehead.

    `points` holds the landmarks as x + iy, and so does the result.
    """
    centre = (points[_JAW_LEFT] + points[_JAW_RIGHT]) / 2
    horizontal_axis = (points[_JAW_RIGHT] - points[_JAW_LEFT]) / 2
    vertical_axis = _FOREHEAD_HEIGHT_RATIO * (centre - points[_CHIN])
    angles = np.linspace(0, np.pi, _FOREHEAD_POINT_COUNT + 2)[1:-1]
    forehead = centre + horizontal_axis * np.cos(angles) + vertical_axis * np.sin(angles)
    return np.concatenate([points[: _JAW_RIGHT + 1], forehead])


def make_face_mask(landmarks: FloatArray, size: int) -> ImageArray:
    """Return a (size, size) mask that is 1 inside the outline of `landmarks`, of shape (68, 2)."""
    outline = compute_outline(landmarks @ np.array([1, 1j]))
    vertices = np.column_stack([outline.real, outline.imag])
    fixed_point_vertices = np.rint(2**_SUBPIXEL_BITS * vertices).astype(np.int32)
    mask = np.zeros((size, size), np.uint8)
    cv2.fillPoly(mask, [fixed_point_vertices], (1,), shift=_SUBPIXEL_BITS)
    return mask


def fill_by_symmetry(vectors: FloatArray) -> FloatArray:
    """Replace each NaN in `vectors`, of shape (..., 24), with the other side's distance."""
    return np.where(
        np.isnan(vectors), np.roll(vectors, len(LANDMARKS_BY_DISTANCE), axis=-1), vectors
    )


def compute_expressional_vector(landmarks: FloatArray, size: int) -> FloatArray:
    """Return the distances of `VECTOR_PAIRS`, relative to that between the eyes' outer corners.

    Args:
        landmarks: The (x, y) landmarks, of shape (68, 2).
        size: The side of the image. A distance with a landmark outside the image is NaN.
    """
    points = landmarks @ np.array([1, 1j])
    is_visible = np.abs(landmarks - (size - 1) / 2).max(axis=1) <= size / 2
    eye_distance = abs(points[_RIGHT_EYE_OUTER_CORNER] - points[_LEFT_EYE_OUTER_CORNER])
    first, second = VECTOR_PAIRS.T
    distances = np.abs(points[first] - points[second]) / max(eye_distance, 1e-6)
    return np.where(is_visible[first] & is_visible[second], distances, np.nan)
