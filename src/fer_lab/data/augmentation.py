"""Random rotation, shift, zoom, flip and crop, combined into one affine warp per image."""

from dataclasses import dataclass, replace
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Interval

from fer_lab.faces.face_and_frame import FaceAndFrame, join_face_and_frame, split_face_and_frame
from fer_lab.faces.geometry import MIRRORED_INDICES
from fer_lab.types import FloatArray, Fraction, ImageArray, IntArray, PositiveInt

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_MAX_ROTATION = 180
_MAX_SCALED_FRACTION = 0.5  # `Augment.scale` raises no shift, zoom or crop above this


def _warp_image(image: ImageArray, warp: FloatArray) -> ImageArray:
    """Apply the 2x3 `warp` to a square image, or to each half of an `InputSpec.with_frame` pair."""
    side = len(image)
    if image.shape[1] > side:
        face, frame = split_face_and_frame(FaceAndFrame(image))
        return join_face_and_frame(_warp_image(face, warp), _warp_image(frame, warp))
    # Borders are reflected, because black corners would identify an image as augmented.
    warped = cv2.warpAffine(image, warp, (side, side), None, _WARP_FLAGS, cv2.BORDER_REFLECT_101)
    return np.asarray(warped, np.uint8).reshape(image.shape)


def apply_warps(images: ImageArray, warps: FloatArray | None) -> ImageArray:
    """Warp each image by its 2x3 matrix, which maps output pixels to input pixels."""
    if warps is None:
        return images
    return np.array([_warp_image(image, warp) for image, warp in zip(images, warps, strict=True)])


@dataclass(frozen=True)
class Augment:
    """Augmentation settings. Each image draws its transform uniformly within these limits.

    Attributes:
        rotation: The maximum rotation, in degrees.
        shift: The maximum translation, as a fraction of the image's side.
        zoom: The maximum change of scale, as a fraction of the side.
        crop: The maximum fraction of the side that a random crop removes.
        flip: Whether to mirror half of the images horizontally.
        balance: Whether to oversample smaller classes to the size of the largest.
        copies: The factor by which augmentation enlarges the training split.
    """

    # The repr of an instance is part of cache keys, so the class and field names are fixed.
    rotation: Annotated[float, Interval(ge=0, le=_MAX_ROTATION)] = 0
    shift: Fraction = 0
    zoom: Fraction = 0
    crop: Fraction = 0
    flip: bool = False
    balance: bool = False
    copies: PositiveInt = 1

    @property
    def changes_pixels(self) -> bool:
        return any((self.rotation, self.shift, self.zoom, self.crop, self.flip))

    def scale(self, strength: float) -> "Augment":
        """Return a copy with `rotation`, `shift`, `zoom` and `crop` multiplied by `strength`."""

        def scale_fraction(fraction: float) -> float:
            return min(strength * fraction, max(fraction, _MAX_SCALED_FRACTION))

        return replace(
            self,
            rotation=min(strength * self.rotation, _MAX_ROTATION),
            shift=scale_fraction(self.shift),
            zoom=scale_fraction(self.zoom),
            crop=scale_fraction(self.crop),
        )

    def __call__(self, images: ImageArray, rng: np.random.Generator) -> ImageArray:
        """Return a random warp of each of `images`, of shape (n, height, width, channels)."""
        return apply_warps(images, self.draw_warps(len(images), images.shape[1], rng))

    def draw_warps(self, count: int, side: int, rng: np.random.Generator) -> FloatArray | None:
        """Return `count` warps for `apply_warps`, or None if no pixel would change."""
        return self._sample_warps(count, side, rng) if self.changes_pixels else None

    def apply_with_landmarks(
        self, image: ImageArray, landmarks: FloatArray | None, rng: np.random.Generator
    ) -> tuple[ImageArray, FloatArray | None]:
        """Apply one random warp to `image` and to its `landmarks`, of shape (68, 2).

        A flip also reorders the landmarks, so that each index stays on its side of the image.
        """
        [warp] = self._sample_warps(1, len(image), rng)
        if landmarks is not None:
            matrix, translation = warp[:, :2], warp[:, 2]
            landmarks = np.linalg.solve(matrix, (landmarks - translation).T).T
            if np.linalg.det(matrix) < 0:
                landmarks = landmarks[MIRRORED_INDICES]
        return _warp_image(image, warp), landmarks

    def _sample_warps(self, count: int, side: int, rng: np.random.Generator) -> FloatArray:
        """Return matrices of shape (count, 2, 3) that map output pixels to input pixels."""
        rotation_draws, zoom_draws, flip_draws = rng.uniform(-1, 1, (3, count))
        shift_draws, crop_offset_draws = rng.uniform(-1, 1, (2, count, 2))
        crop_sides = np.asarray(1 - self.crop * rng.random(count))

        # Axes and positions are complex numbers, x + iy.
        scales = crop_sides / (1 + self.zoom * zoom_draws)
        x_axes = scales * np.exp(1j * np.radians(self.rotation * rotation_draws))
        y_axes = 1j * x_axes
        x_axes[self.flip & (flip_draws < 0)] *= -1

        crop_offsets = (1 - crop_sides[:, None]) / 2 * crop_offset_draws
        pixel_offsets = side * (self.shift * shift_draws + crop_offsets)
        origins = (side - 1) / 2 * (1 + 1j - x_axes - y_axes) + pixel_offsets @ [1, 1j]
        columns = np.column_stack([x_axes, y_axes, origins])
        return np.stack([columns.real, columns.imag], axis=1)

    def sample_indices(self, labels: IntArray, rng: np.random.Generator) -> IntArray:
        """Return each index once, or with `balance`, each class repeated to the largest's size."""
        if not self.balance:
            return np.arange(len(labels))
        class_indices = [
            rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)
        ]
        max_class_size = max(map(len, class_indices))
        return np.concatenate([np.resize(indices, max_class_size) for indices in class_indices])
