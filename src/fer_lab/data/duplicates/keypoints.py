"""Computes the thumbnail and the SIFT keypoints of each image, for the duplicate search.

Positions are complex numbers, x + iy, in pixels from the centre of the thumbnail.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import CacheStep, ImageSource
from fer_lab.data.images import read_image
from fer_lab.faces.boxes import scale_image, to_grey
from fer_lab.types import ImageArray, RecordArray

DESCRIPTOR_LENGTH = 128
_MAX_KEYPOINT_COUNT = 40
_MIN_DECODED_SIDE = 288
_MAX_THUMBNAIL_SIDE = 96
_MAX_TINY_SIDE = 48

# Only the first `count` entries of each array are valid.
_KEYPOINTS_DTYPE = np.dtype(
    [
        ("count", np.int16),
        ("positions", np.complex64, _MAX_KEYPOINT_COUNT),
        ("axes", np.complex64, _MAX_KEYPOINT_COUNT),  # scale as modulus, angle as argument
        ("descriptors", np.uint8, (_MAX_KEYPOINT_COUNT, DESCRIPTOR_LENGTH)),
    ]
)
_FEATURES_DTYPE = np.dtype(
    [
        ("shape", np.int16, 2),  # of the thumbnail, without its zero padding
        ("thumbnail", np.uint8, (_MAX_THUMBNAIL_SIDE, _MAX_THUMBNAIL_SIDE)),
        ("keypoints", _KEYPOINTS_DTYPE),
    ]
)


def _create_sift(side: int) -> cv2.SIFT:
    # Datasets of tiny faces are the largest, and a sparser scale space saves them 25% of the time.
    if side <= _MAX_TINY_SIDE:
        return cv2.SIFT.create(
            nOctaveLayers=2, contrastThreshold=0.02, sigma=1.05, enable_precise_upscale=True
        )
    return cv2.SIFT.create(
        nOctaveLayers=3, contrastThreshold=0.01, sigma=1.2, enable_precise_upscale=True
    )


def _detect_keypoints(grey: ImageArray) -> NDArray[np.void]:
    """Return a record of the strong, large and central keypoints, which survive augmentation."""
    normalized = cv2.normalize(grey, np.empty_like(grey), 0, 255, cv2.NORM_MINMAX)
    points, descriptors = _create_sift(max(grey.shape)).detectAndCompute(normalized, None)
    record = np.zeros((), _KEYPOINTS_DTYPE)
    if not points:
        return record
    attributes = np.array(
        [(*point.pt, point.size, point.angle, point.response) for point in points]
    )
    x, y, sizes, angles, responses = attributes.T
    height, width = grey.shape
    x = x - (width - 1) / 2
    y = y - (height - 1) / 2
    # The weight is constant up to 0.6 of the way to the edge, and falls linearly beyond that.
    centralities = np.clip(1.1 - np.hypot(2 * x / width, 2 * y / height), 0.01, 0.5)
    selected = np.argsort(-responses * sizes * centralities, kind="stable")[:_MAX_KEYPOINT_COUNT]
    count = len(selected)
    record["count"] = count
    record["positions"][:count] = (x + 1j * y)[selected]
    record["axes"][:count] = (sizes * np.exp(1j * np.radians(angles)))[selected]
    record["descriptors"][:count] = descriptors[selected]
    return record


def _compute_features(source: ImageSource) -> tuple[Any, ...]:
    """Return a grey thumbnail with the image's aspect ratio, never enlarged, and its keypoints."""
    grey = to_grey(read_image(source, min_side=_MIN_DECODED_SIDE))
    thumbnail = scale_image(grey, min(_MAX_THUMBNAIL_SIDE / max(grey.shape), 1))
    height, width = thumbnail.shape
    padded = np.zeros((_MAX_THUMBNAIL_SIDE, _MAX_THUMBNAIL_SIDE), np.uint8)
    padded[:height, :width] = thumbnail
    return thumbnail.shape, padded, _detect_keypoints(thumbnail)


# The signature names the directory of existing cache entries.
FEATURES_STEP = CacheStep("Detecting keypoints", _compute_features, _FEATURES_DTYPE, "sketch")


def get_thumbnail(features: np.void) -> ImageArray:
    """Return the thumbnail in a record of `FEATURES_STEP`, without its padding."""
    height, width = features["shape"]
    return np.array(features["thumbnail"][:height, :width])


def get_valid_mask(keypoints: RecordArray) -> NDArray[np.bool_]:
    """Return a mask of shape (images, maximum keypoints) of the entries that hold a keypoint."""
    return np.asarray(np.arange(_MAX_KEYPOINT_COUNT) < keypoints["count"][:, None])
