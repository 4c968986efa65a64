"""The features of Hassen et al. (2022), from the eyes, mouth, lips and teeth of a face crop."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fer_lab.data.encoding import Encoder
from fer_lab.faces.boxes import Box, to_grey
from fer_lab.faces.viola_jones import find_eyes
from fer_lab.types import FloatArray, ImageArray

Mask = NDArray[np.bool_]

# Positions and sizes, as fractions of the crop's side.
_DEFAULT_EYE_BOXES = (Box(0.2, 0.28, 0.42, 0.5), Box(0.58, 0.28, 0.8, 0.5))
_MOUTH_CENTRE_ROW_RANGE = (0.7, 0.88)
_MOUTH_COLUMN_RANGE = (0.25, 0.75)
_MOUTH_HEIGHT = 0.24

_CLOSING_KERNEL = np.ones((3, 3), np.uint8)
_CONTOUR_ITERATIONS = 3
_MIN_TEETH_CONTRAST = 0.25  # as a fraction of the mouth's median lightness


class Regions(NamedTuple):
    """The regions of one face.

    Attributes:
        eyes: The greyscale pixels of both eyes, flattened and concatenated.
        mouth: The greyscale crop of the mouth.
        lips: A mask with the shape of `mouth`.
        teeth: A mask with the shape of `mouth`, disjoint from `lips`.
        eye_openings: A flat mask of the dark pixels of both eyes, without the brows.
    """

    eyes: ImageArray
    mouth: ImageArray
    lips: Mask
    teeth: Mask
    eye_openings: Mask


def _crop_region(image: ImageArray, box: Box) -> ImageArray:
    left, top, right, bottom = map(round, box)
    return image[top:bottom, left:right]


def _apply_otsu_threshold(values: NDArray[Any]) -> Mask:
    """Return a mask of the `values` above Otsu's threshold."""
    levels = cv2.normalize(values.astype(np.float32), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    _, binary = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
    return np.asarray(binary > 0)


def _crop_eyes(grey: ImageArray) -> list[ImageArray]:
    """Return both eyes. One that Viola-Jones does not detect is cropped at its default box."""
    eyes = []
    for detected_box, default_box in zip(find_eyes(grey), _DEFAULT_EYE_BOXES, strict=True):
        box = default_box.scale(len(grey)) if detected_box is None else detected_box
        eyes.append(_crop_region(grey, box))
    return eyes


def _segment_eye_opening(eye: ImageArray) -> Mask:
    """Return a flat mask of the dark pixels, without the top quarter and the bottom fifth."""
    without_brow = eye[len(eye) // 4 : -len(eye) // 5]
    return ~_apply_otsu_threshold(without_brow).ravel()


def _find_mouth(grey: ImageArray) -> Box:
    """Return a box around the row with the strongest horizontal edges.

    OpenCV's only cascade for mouths detects smiles, so using it would leak the label.
    """
    side = len(grey)
    left, right = (round(fraction * side) for fraction in _MOUTH_COLUMN_RANGE)
    first_row, end_row = (round(fraction * side) for fraction in _MOUTH_CENTRE_ROW_RANGE)
    vertical_gradient = cv2.Sobel(grey, cv2.CV_32F, dx=0, dy=1)
    row_strengths = np.abs(vertical_gradient)[:, left:right].mean(axis=1)
    smoothed_strengths = np.convolve(row_strengths, np.hanning(side // 6), "same")
    centre_row = first_row + int(smoothed_strengths[first_row:end_row].argmax())
    half_height = _MOUTH_HEIGHT * side / 2
    return Box(left, centre_row - half_height, right, centre_row + half_height)


def _segment_lips(lightness: FloatArray, redness: FloatArray, yellowness: FloatArray) -> Mask:
    """Refine a threshold of the lip colour, after morphological closing, by an active contour."""
    from skimage.segmentation import morphological_chan_vese

    lip_score = cv2.GaussianBlur(2 * redness - yellowness - 0.25 * lightness, (0, 0), sigmaX=0.8)
    thresholded = _apply_otsu_threshold(lip_score).astype(np.uint8)
    initial_mask = cv2.morphologyEx(thresholded, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    level_set = morphological_chan_vese(lip_score, _CONTOUR_ITERATIONS, initial_mask, smoothing=0)
    return np.asarray(level_set > 0)


def _segment_teeth(lightness: FloatArray, redness: FloatArray, lips: Mask) -> Mask:
    """Return a mask of the white bands that have lip pixels both above and below them."""
    has_lip_above = np.maximum.accumulate(lips)
    has_lip_below = np.maximum.accumulate(lips[::-1])[::-1]
    whiteness = cv2.GaussianBlur(lightness - 3 * redness, (0, 0), sigmaX=0.6)
    # The top-hat transform keeps the bright bands that are thinner than half the mouth's height.
    vertical_kernel = np.ones((len(lips) // 2, 1), np.uint8)
    contrast = cv2.morphologyEx(whiteness, cv2.MORPH_TOPHAT, vertical_kernel)
    is_white_band = contrast > _MIN_TEETH_CONTRAST * np.median(lightness)
    return np.asarray(has_lip_above & has_lip_below & is_white_band)


def _segment_mouth(mouth: ImageArray) -> tuple[Mask, Mask]:
    """Return disjoint masks of the lips and the teeth in an RGB crop of the mouth."""
    lab = cv2.cvtColor(mouth, cv2.COLOR_RGB2LAB).astype(np.float64)
    lightness, redness, yellowness = np.moveaxis(lab, 2, 0)
    lips = _segment_lips(lightness, redness, yellowness)
    teeth = _segment_teeth(lightness, redness, lips)
    return lips & ~teeth, teeth


def find_regions(face: ImageArray) -> Regions:
    """Segment `face`, an RGB crop of shape (side, side, 3) that a human face fills."""
    grey = to_grey(face)
    eyes = _crop_eyes(grey)
    mouth_box = _find_mouth(grey)
    lips, teeth = _segment_mouth(_crop_region(face, mouth_box))
    return Regions(
        eyes=np.concatenate([eye.ravel() for eye in eyes]),
        mouth=_crop_region(grey, mouth_box),
        lips=lips,
        teeth=teeth,
        eye_openings=np.concatenate([_segment_eye_opening(eye) for eye in eyes]),
    )


def compute_statistics(grey: ImageArray) -> list[float]:
    """Return six statistics of the grey levels.

    They are the mean, the standard deviation, the skewness, the excess kurtosis, and the
    histogram's energy and entropy in bits.
    """
    values = grey.ravel().astype(float)
    z_scores = (values - values.mean()) / (values.std() or 1)
    skewness = np.mean(z_scores**3)
    excess_kurtosis = np.mean(z_scores**4) - 3
    _, level_counts = np.unique(grey, return_counts=True)
    histogram = level_counts / grey.size
    energy = float(histogram @ histogram)
    entropy = float(-histogram @ np.log2(histogram))
    return [values.mean(), values.std(), skewness, excess_kurtosis, energy, entropy]


@dataclass(frozen=True)
class RegionEncoder(Encoder):
    """Encodes an RGB face crop as a record with two fields.

    `regions` holds the paper's 21 features: six statistics each of the face, the eyes and the
    mouth, then the areas of the lips, the teeth and the eye openings as fractions of the crop.
    `ratios` holds its two area ratios: teeth to lips, and teeth to both together.
    """

    dtype: ClassVar[np.dtype[np.void]] = np.dtype([("regions", "f4", 21), ("ratios", "f4", 2)])
    signature: ClassVar[object] = {"encoder": "regions"}

    def __call__(self, image: ImageArray, landmarks: FloatArray | None = None) -> tuple[Any, ...]:
        grey = to_grey(image)
        regions = find_regions(image)
        lip_area = int(regions.lips.sum())
        teeth_area = int(regions.teeth.sum())
        eye_area = int(regions.eye_openings.sum())
        features = []
        for pixels in (grey, regions.eyes, regions.mouth):
            features += compute_statistics(pixels)
        features += [area / grey.size for area in (lip_area, teeth_area, eye_area)]
        ratios = [teeth_area / max(lip_area, 1), teeth_area / max(teeth_area + lip_area, 1)]
        return features, ratios
