"""The input of a model with `InputSpec.with_frame`: a face crop and its frame, side by side.

The frame is the whole image, resized to the size of the crop.
"""

from typing import NewType

import numpy as np

from fer_lab.types import ImageArray

FaceAndFrame = NewType("FaceAndFrame", ImageArray)
"""Pixels of shape (..., size, 2 * size, channels), with the face on the left."""

_WIDTH_AXIS = -2


def join_face_and_frame(face: ImageArray, frame: ImageArray) -> FaceAndFrame:
    """Join two arrays of shape (..., size, size, channels)."""
    return FaceAndFrame(np.concatenate([face, frame], axis=_WIDTH_AXIS))


def split_face_and_frame(pixels: FaceAndFrame) -> tuple[ImageArray, ImageArray]:
    """Return views of the face and the frame, each of shape (..., size, size, channels)."""
    face, frame = np.split(pixels, 2, axis=_WIDTH_AXIS)
    return face, frame
