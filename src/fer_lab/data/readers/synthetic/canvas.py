"""Drawing primitives for the synthetic datasets.

A point is a complex number x + yj in half-widths of the image, with the origin at the centre and
y pointing down. Colours are RGB, from 0 to 255.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fer_lab.types import FloatArray, ImageArray

IMAGE_SIZE = 96
_LINE_COLOUR = (24, 18, 18)
_SUBPIXEL_BITS = 4  # fractional bits of the coordinates that OpenCV gets
_ELLIPSE_VERTEX_COUNT = 28


class Drawing(NamedTuple):
    """An image with shape (96, 96, 3), and its landmarks in pixels, with shape (point_count, 2)."""

    pixels: ImageArray
    landmarks: FloatArray


class Canvas:
    """A random smooth background, on which shapes get one random scale, rotation and offset."""

    def __init__(self, rng: np.random.Generator) -> None:
        coarse_background = rng.uniform(50, 190) + rng.normal(0, 22, (4, 4, 3))
        background = cv2.resize(
            coarse_background, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC
        )
        self.pixels = background.clip(0, 255).astype(np.uint8)
        scale = rng.uniform(0.85, 1.12)
        angle = np.radians(rng.normal(0, 11))
        self._scaled_rotation = scale * np.exp(1j * angle)
        offset_x, offset_y = rng.normal(0, 0.06, 2)
        self._offset = complex(offset_x, offset_y)

    def project(self, points: ArrayLike) -> FloatArray:
        """Return the pixel coordinates (x, y) of `points`, with shape (point_count, 2)."""
        transformed = np.asarray(points) * self._scaled_rotation + self._offset
        coordinates = (transformed + 1 + 1j) * IMAGE_SIZE / 2
        return np.column_stack([coordinates.real, coordinates.imag])

    def fill_polygon(self, points: ArrayLike, colour: ArrayLike) -> None:
        vertices = self._to_fixed_point(points)
        clipped_colour = np.clip(colour, 0, 255).tolist()
        cv2.fillPoly(self.pixels, [vertices], clipped_colour, cv2.LINE_AA, shift=_SUBPIXEL_BITS)

    def fill_ellipse(
        self, centre: complex, radius_x: float, radius_y: float, colour: ArrayLike, angle: float = 0
    ) -> None:
        """Fill an ellipse that is rotated clockwise by `angle`, in radians."""
        phases = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
        outline = radius_x * np.cos(phases) + 1j * radius_y * np.sin(phases)
        self.fill_polygon(centre + outline * np.exp(1j * angle), colour)

    def draw_polyline(self, points: ArrayLike, thickness: int) -> None:
        """Draw a dark open line. `thickness` is in pixels."""
        cv2.polylines(
            self.pixels,
            [self._to_fixed_point(points)],
            isClosed=False,
            color=_LINE_COLOUR,
            thickness=thickness,
            lineType=cv2.LINE_AA,
            shift=_SUBPIXEL_BITS,
        )

    def _to_fixed_point(self, points: ArrayLike) -> NDArray[np.int32]:
        return np.asarray(np.rint(self.project(points) * 2**_SUBPIXEL_BITS), np.int32)


def apply_lighting(pixels: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Return `pixels` with a random brightness, a linear lighting gradient and sensor noise."""
    ramp = np.linspace(-1, 1, IMAGE_SIZE)
    brightness = rng.uniform(0.7, 1.1)
    horizontal_gradient = rng.normal(0, 0.1) * ramp
    vertical_gradient = rng.normal(0, 0.1) * ramp[:, None]
    gain = brightness + horizontal_gradient + vertical_gradient
    noise = rng.normal(0, 5, (IMAGE_SIZE, IMAGE_SIZE, 1))
    return np.asarray((pixels * gain[..., None] + noise).clip(0, 255), np.uint8)
