"""Bounding boxes, the specification of a model's input, and basic image operations."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

from fer_lab.types import ImageArray

Species = Literal["dog", "human"]


class Box(NamedTuple):
    """An axis-aligned box. Its edges are in pixels, and may lie outside the image."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_square(cls, x: float, y: float, side: float) -> "Box":
        """Return the square centred on (`x`, `y`)."""
        return cls(x - side / 2, y - side / 2, x + side / 2, y + side / 2)

    @classmethod
    def from_image(cls, image: ImageArray) -> "Box":
        """Return the box that covers the whole of `image`."""
        return cls(0, 0, image.shape[1], image.shape[0])

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        """The area, which is 0 if the width or the height is negative."""
        return max(self.width, 0) * max(self.height, 0)

    @property
    def centre(self) -> complex:
        """The centre, as x + iy."""
        return complex(self.left + self.right, self.top + self.bottom) / 2

    def expand(self, fraction: float) -> "Box":
        """Return the box with the same centre, and each side longer by `fraction` of itself."""
        dx = fraction / 2 * self.width
        dy = fraction / 2 * self.height
        return Box(self.left - dx, self.top - dy, self.right + dx, self.bottom + dy)

    def scale(self, factor: float) -> "Box":
        """Return the corresponding box in an image that is resized by `factor`."""
        return Box(*(edge * factor for edge in self))

    def translate(self, dx: float, dy: float) -> "Box":
        return Box(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def compute_intersection(self, other: "Box") -> float:
        """Return the area of the intersection with `other`."""
        intersection = Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )
        return intersection.area

    def compute_visible_fraction(self, image: ImageArray) -> float:
        """Return the fraction of the area that lies inside `image`."""
        return self.compute_intersection(Box.from_image(image)) / self.area

    def compute_iou(self, other: "Box") -> float:
        """Return the intersection over union with `other`."""
        intersection = self.compute_intersection(other)
        return intersection / (self.area + other.area - intersection)


class Face(NamedTuple):
    """The position of a face. The repr is part of cache keys, so these names are fixed.

    Attributes:
        box: None if the face is the whole image.
        tilt: The clockwise rotation of `box` about its centre, in degrees. Cropping undoes it.
    """

    box: Box | None = None
    tilt: float = 0.0


@dataclass(frozen=True)
class InputSpec:
    """The images that a model takes as input.

    Attributes:
        size: The side of the square crop, in pixels.
        colour: Whether the crop is RGB rather than greyscale.
        margin: The fraction of its side by which a face's box is expanded.
        with_frame: Whether the whole image is appended to the right of the face, at the same size.
        landmarks: Whether training needs the 68 landmarks of a human face.
        species: The species that the model is restricted to, if any.
    """

    size: int
    colour: bool = False
    margin: float = 0.0
    with_frame: bool = False
    landmarks: bool = False
    species: Species | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) of one input."""
        width = 2 * self.size if self.with_frame else self.size
        channel_count = 3 if self.colour else 1
        return self.size, width, channel_count


def resize_image(image: ImageArray, width: int, height: int) -> ImageArray:
    """Resize to at least one pixel, by area averaging if reducing and bilinearly otherwise."""
    is_reducing = width * height < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_reducing else cv2.INTER_LINEAR
    size = max(width, 1), max(height, 1)
    return np.asarray(cv2.resize(image, size, interpolation=interpolation))


def scale_image(image: ImageArray, factor: float) -> ImageArray:
    """Resize both sides of `image` by `factor`."""
    height, width = image.shape[:2]
    return resize_image(image, round(width * factor), round(height * factor))


def to_grey(image: ImageArray) -> ImageArray:
    """Convert RGB of shape (height, width, 3) to greyscale of shape (height, width)."""
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def crop_box(image: ImageArray, box: Box, spec: InputSpec) -> ImageArray:
    """Crop `box` from an RGB image, to shape (spec.size, spec.size, channels).

    Where `box` extends beyond the image, the edge pixels are replicated.
    """
    left, top, right, bottom = map(round, box)
    height, width = image.shape[:2]
    region = image[max(top, 0) : bottom, max(left, 0) : right]
    row_padding = max(-top, 0), max(bottom - height, 0)
    column_padding = max(-left, 0), max(right - width, 0)
    if any(row_padding) or any(column_padding):
        region = np.pad(region, (row_padding, column_padding, (0, 0)), mode="edge")
    crop = resize_image(region, spec.size, spec.size)
    return crop if spec.colour else to_grey(crop)[..., None]
