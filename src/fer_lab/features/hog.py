"""Histograms of oriented gradients (Dalal and Triggs 2005)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fer_lab.data.encoding import Encoder
from fer_lab.faces.boxes import resize_image, to_grey
from fer_lab.types import FloatArray, ImageArray

IMAGE_SIZE = 48
_ORIENTATION_COUNT = 9
_CELLS_PER_BLOCK_SIDE = 2


def get_hog_field_name(cell_size: int) -> str:
    """Return the name of the record field that holds the descriptor for `cell_size`."""
    return f"hog_{cell_size}"


def _compute_descriptor_length(cell_size: int) -> int:
    blocks_per_side = IMAGE_SIZE // cell_size - _CELLS_PER_BLOCK_SIDE + 1  # the stride is one cell
    return blocks_per_side**2 * _CELLS_PER_BLOCK_SIDE**2 * _ORIENTATION_COUNT


@dataclass(frozen=True)
class HogEncoder(Encoder):
    """Computes one descriptor per cell size, so that the search can choose among them.

    Attributes:
        cell_sizes: The sides of a cell, in pixels of the image resized to `IMAGE_SIZE`.
    """

    cell_sizes: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[np.void]:
        fields = [
            (get_hog_field_name(cell_size), np.float32, _compute_descriptor_length(cell_size))
            for cell_size in self.cell_sizes
        ]
        return np.dtype(fields)

    @property
    def signature(self) -> object:
        return {"encoder": "hog", "cells": list(self.cell_sizes)}

    def __call__(self, image: ImageArray, landmarks: FloatArray | None = None) -> tuple[Any, ...]:
        from skimage.feature import hog

        grey = image[..., 0] if image.shape[2] == 1 else to_grey(image)
        grey = resize_image(grey, IMAGE_SIZE, IMAGE_SIZE)
        return tuple(
            hog(
                grey,
                orientations=_ORIENTATION_COUNT,
                pixels_per_cell=(cell_size, cell_size),
                cells_per_block=(_CELLS_PER_BLOCK_SIDE, _CELLS_PER_BLOCK_SIDE),
            )
            for cell_size in self.cell_sizes
        )
