"""Test-time augmentation. A view is an array of pixel indices, so it exports as a gather."""

from typing import Literal

import numpy as np

from fer_lab.types import IntArray

ViewSet = Literal["centre", "flip", "turns", "ten_crop"]
"""`turns` adds three zoomed rotations to the centre, and `ten_crop` the four corner crops. Every
set but `centre` also has the horizontal flip of each view."""

_ROTATION_DEGREES = (-8, 0, 8)
_ROTATION_SCALE = 0.9  # a rotated view's side, as a fraction of the crop's


def make_views(name: ViewSet, image_size: int, crop_size: int | None = None) -> IntArray | None:
    """Return the views of a square image, starting with its centre crop.

    Args:
        name: Which views to make.
        image_size: The image's side, in pixels.
        crop_size: Each view's side. The default is `image_size`.

    Returns:
        Flat pixel indices of shape (views, crop_size, crop_size), or None if the only view is the
        whole image.
    """
    crop_size = crop_size or image_size
    if name == "centre" and crop_size == image_size:
        return None
    # Coordinates are complex numbers x + iy, relative to the image's centre.
    offsets = np.arange(crop_size) - (crop_size - 1) / 2
    grid = offsets + 1j * offsets[:, None]
    views = [grid]
    if name == "turns":
        rotations = [np.exp(1j * np.radians(degrees)) for degrees in _ROTATION_DEGREES]
        views += [_ROTATION_SCALE * grid * rotation for rotation in rotations]
    if name == "ten_crop":
        margin = (image_size - crop_size) / 2
        views += [grid + margin * complex(x, y) for x in (-1, 1) for y in (-1, 1)]
    if name != "centre":
        views += [view[:, ::-1] for view in views]
    coordinates = np.array(views) + (image_size - 1) / 2 * (1 + 1j)
    columns = np.floor(coordinates.real + 0.5).clip(0, image_size - 1)
    rows = np.floor(coordinates.imag + 0.5).clip(0, image_size - 1)
    return np.asarray(rows * image_size + columns, np.int64)
