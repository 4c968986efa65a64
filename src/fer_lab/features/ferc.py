"""The input planes of the FERC model, and the training targets of its two CNNs."""

from dataclasses import dataclass
from typing import Any, ClassVar

import cv2
import numpy as np

from fer_lab.data.encoding import Encoder
from fer_lab.faces.boxes import to_grey
from fer_lab.faces.geometry import (
    VECTOR_PAIRS,
    compute_expressional_vector,
    fill_by_symmetry,
    make_face_mask,
)
from fer_lab.types import FloatArray, ImageArray

IMAGE_SIZE = 64

# Indices into a record's planes. Planes 0 to 2 are red, green and blue.
SKIN_PLANE = 3
HOUGH_PLANE = 4
_PLANE_COUNT = 5

# Inclusive bounds, in the channel order Y, Cr, Cb.
_MIN_SKIN_COLOUR = np.array([81, 135, 85])
_MAX_SKIN_COLOUR = np.array([255, 200, 140])

_HEAD_RADII = np.rint(np.arange(0.2, 0.46, 0.05) * IMAGE_SIZE).astype(np.intp)  # in pixels
_CANNY_LOW_THRESHOLD = 40
_CANNY_HIGH_THRESHOLD = 100
_VOTE_EPSILON = 1e-9  # avoids a division by zero for an image without edges


def compute_skin_mask(image: ImageArray) -> ImageArray:
    """Return 255 where an RGB `image` has Y > 80, 85 <= Cb <= 140 and 135 <= Cr <= 200, else 0."""
    ycrcb = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    return np.asarray(cv2.inRange(ycrcb, _MIN_SKIN_COLOUR, _MAX_SKIN_COLOUR))


def compute_hough_map(image: ImageArray) -> ImageArray:
    """Return the circular Hough transform of an RGB `image`, of shape (height, width).

    A pixel's value is the largest fraction of a head-sized circle around it that lies on edges.
    The values are scaled so that the maximum is 255.
    """
    from skimage.transform import hough_circle

    blurred = cv2.GaussianBlur(to_grey(image), (0, 0), sigmaX=1)
    edges = cv2.Canny(blurred, _CANNY_LOW_THRESHOLD, _CANNY_HIGH_THRESHOLD)
    votes = hough_circle(edges > 0, _HEAD_RADII).max(axis=0)
    return np.asarray(255 * votes / max(votes.max(), _VOTE_EPSILON), np.uint8)


@dataclass(frozen=True)
class FercEncoder(Encoder):
    """Encodes an RGB face crop as a record with three fields.

    `planes` is the model's input: RGB, the skin mask and the Hough map. `mask` is the target of
    the background CNN, and `vector` that of the expressional-vector CNN. Both targets come from
    the landmarks. Without landmarks, `mask` is 0 and `vector` is NaN.
    """

    dtype: ClassVar[np.dtype[np.void]] = np.dtype(
        [
            ("planes", np.uint8, (IMAGE_SIZE, IMAGE_SIZE, _PLANE_COUNT)),
            ("mask", np.uint8, (IMAGE_SIZE, IMAGE_SIZE)),
            ("vector", np.float32, len(VECTOR_PAIRS)),
        ]
    )
    signature: ClassVar[object] = {"encoder": "ferc"}

    def __call__(self, image: ImageArray, landmarks: FloatArray | None = None) -> tuple[Any, ...]:
        planes = np.dstack([image, compute_skin_mask(image), compute_hough_map(image)])
        if landmarks is None:
            return planes, 0, np.nan
        vector = fill_by_symmetry(compute_expressional_vector(landmarks, IMAGE_SIZE))
        return planes, make_face_mask(landmarks, IMAGE_SIZE), vector
