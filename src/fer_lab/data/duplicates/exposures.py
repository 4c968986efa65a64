"""Tells two exposures from a fixed camera from two copies of one exposure.

Both correlate highly. A copy differs by a change to the whole image, such as a warp, a filter or
compression. Two exposures agree pixel for pixel, except where the subject has moved.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fer_lab.types import FloatArray, ImageArray

_WINDOW_SIZE = (3, 3)
_NOISE_FLOOR = 1  # grey levels
# In a tenth of the textured pixels, the difference is at most this fraction of the local contrast.
_STILL_QUANTILE = 0.1
_MAX_STILL_DIFFERENCE = 0.15
_MIN_PEAK_RATIO = 5  # of the largest residual to the median; compression stays under 4


def _compute_local_rms(values: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt(cv2.blur(values**2, _WINDOW_SIZE).clip(min=0)))


def _has_still_region(first: FloatArray, second: FloatArray) -> bool:
    contrast = _compute_local_rms(first - cv2.blur(first, _WINDOW_SIZE))
    differences = _compute_local_rms(first - second) / contrast.clip(min=_NOISE_FLOOR)
    is_textured = contrast >= np.median(contrast)
    return bool(np.quantile(differences[is_textured], _STILL_QUANTILE) <= _MAX_STILL_DIFFERENCE)


def _has_local_change(source: FloatArray, target: FloatArray) -> bool:
    """Return whether the best linear filter from `source` to `target` fails in only one region."""
    windows = sliding_window_view(np.pad(source, 1, mode="edge"), _WINDOW_SIZE)
    design = np.column_stack([windows.reshape(source.size, -1), np.ones(source.size)])
    fitted = design @ np.linalg.lstsq(design, target.ravel())[0]
    residuals = _compute_local_rms(target - fitted.reshape(target.shape))
    return bool(residuals.max() > _MIN_PEAK_RATIO * max(float(np.median(residuals)), _NOISE_FLOOR))


def are_separate_exposures(first: ImageArray, second: ImageArray) -> bool:
    """Return whether two grey thumbnails of one shape show a still scene with a local change."""
    x, y = first.astype(np.float64), second.astype(np.float64)
    return _has_still_region(x, y) and _has_local_change(x, y) and _has_local_change(y, x)
