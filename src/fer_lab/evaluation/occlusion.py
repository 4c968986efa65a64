"""Occlusion sensitivity: how a class's probability changes as image patches are masked."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.encoding import Encoder, encode_images
from fer_lab.models.base import Classifier
from fer_lab.types import FloatArray, ImageArray

_PATCH_FRACTION = 0.3  # of the image's height


def _create_patch_masks(height: int, width: int, steps: int) -> NDArray[np.bool_]:
    """Return a mask per patch, shape (patches, height, width), with a grid on each square view."""
    patch_size = round(_PATCH_FRACTION * height)
    offsets = np.linspace(0, height - patch_size, steps).round().astype(int)
    lefts = [view_left + offset for view_left in range(0, width, height) for offset in offsets]
    masks = np.zeros((steps * len(lefts), height, width), bool)
    for mask, (top, left) in zip(masks, product(offsets, lefts), strict=True):
        mask[top : top + patch_size, left : left + patch_size] = True
    return masks


def compute_occlusion_map(
    classifier: Classifier, encoder: Encoder | None, image: ImageArray, steps: int
) -> tuple[int, FloatArray]:
    """Replace each patch of `image` with the mean colour, and measure the effect on the prediction.

    Args:
        classifier: A trained classifier.
        encoder: The encoder that computes the classifier's input from pixels, if it has one.
        image: One or more square views side by side, shape (height, width, channels).
        steps: The number of patch positions along each side of a view.

    Returns:
        The predicted class, and for each pixel the mean decrease in that class's probability over
        the patches that cover the pixel, shape (height, width).
    """
    height, width = image.shape[:2]
    masks = _create_patch_masks(height, width, steps)
    mean_colour = image.mean(axis=(0, 1)).astype(np.uint8)
    occluded_images = np.where(masks[..., None], mean_colour, image)
    batch = np.concatenate([image[None], occluded_images])
    probabilities = classifier.predict(encode_images(encoder, batch))

    predicted = int(probabilities[0].argmax())
    decreases = probabilities[0, predicted] - probabilities[1:, predicted]
    patch_counts = np.maximum(masks.sum(axis=0), 1)
    return predicted, np.tensordot(decreases, masks, axes=1) / patch_counts
