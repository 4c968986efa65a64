"""A per-image record, from which duplicates, bursts and shortcut features are detected."""

import hashlib
import zlib
from typing import Any

import numpy as np

from fer_lab.data.cache import CacheStep, ImageSource
from fer_lab.data.images import decode_image
from fer_lab.faces.boxes import Box, InputSpec, crop_box
from fer_lab.types import ImageArray

_MIN_DECODED_SIDE = 256
_THUMBNAIL_SIDE = 48
_DIGEST_BYTES = 16
_MAX_BLANK_RANGE = 2  # grey levels from the thumbnail's darkest pixel to its lightest
_BLACK_THRESHOLD = 12
_MIN_BLACK_FRACTION = 0.98
_CORNER_SIDE_DIVISOR = 40  # of the image's shorter side
_MIN_CORNER_SIDE = 2

_FINGERPRINT_DTYPE = np.dtype(
    [
        ("thumbnail", np.uint8, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)),  # greyscale
        ("pixels_digest", f"V{_DIGEST_BYTES}"),
        ("size", np.int32, 2),  # upright width and height, at full resolution
        ("black_corners", np.int8),
        ("border", np.float32, 4),  # the mean RGB and the standard deviation of the edge pixels
        ("blank", bool),
        ("taken", np.float64),  # the capture time in seconds, or NaN
        ("camera", np.uint32),  # a checksum of the make and model
    ]
)


def _count_black_corners(image: ImageArray) -> int:
    """Return how many of the four corners are black, as they are after a rotation."""
    side = max(min(image.shape[:2]) // _CORNER_SIDE_DIVISOR, _MIN_CORNER_SIDE)
    ends = slice(side), slice(-side, None)
    black_masks = [image[rows, columns] < _BLACK_THRESHOLD for rows in ends for columns in ends]
    return sum(
        int(np.count_nonzero(mask)) >= _MIN_BLACK_FRACTION * mask.size for mask in black_masks
    )


def _compute_fingerprint(source: ImageSource) -> tuple[Any, ...]:
    decoded = decode_image(source, min_side=_MIN_DECODED_SIDE)
    image = decoded.pixels
    height, width = image.shape[:2]
    thumbnail = crop_box(image, Box.from_image(image), InputSpec(_THUMBNAIL_SIDE))[..., 0]
    digest = hashlib.sha256(f"{image.shape}".encode() + image.tobytes()).digest()
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    return (
        thumbnail,
        digest[:_DIGEST_BYTES],
        [width * decoded.reduction_factor, height * decoded.reduction_factor],
        _count_black_corners(image),
        [*border.mean(axis=0), border.std()],
        np.ptp(thumbnail) <= _MAX_BLANK_RANGE,
        np.nan if decoded.capture_time is None else decoded.capture_time,
        zlib.crc32(decoded.camera.encode(errors="replace")),
    )


FINGERPRINT_STEP = CacheStep(
    "Reading images", _compute_fingerprint, _FINGERPRINT_DTYPE, "fingerprint"
)
