"""Verifies a candidate pair: refines its warp, then correlates fine detail in the overlap.

A warp is a 3x3 affine matrix from pixels of the first image to pixels of the second. It is refined
by maximizing the enhanced correlation coefficient (ECC).
"""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fer_lab.faces.boxes import scale_image
from fer_lab.types import FloatArray, ImageArray

# Two people in one room match perfectly where only the room overlaps, in up to 40% of the area.
_MIN_OVERLAP_FRACTION = 0.55
_MAX_ZOOM = 5
_MAX_ANISOTROPY = 1.9  # the ratio of a warp's singular values
_MAX_PREFILTER_SCALE = 0.9  # below this scale, an image is reduced before it is warped
_ECC_SIDES = (24, 44)
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 2e-3)
_ECC_BLUR_SIZE = 3
_SHADING_KERNEL_SIZE = (7, 7)
# Fine detail is a difference of Gaussians, divided by its local contrast.
_FINE_SIGMA = 0.8
_COARSE_SIGMA = 1.6
_CONTRAST_SIGMA = 3
_VARIANCE_FLOOR = 0.25
_COMPARISON_SIDES = (48, 80)


class Thresholds(NamedTuple):
    """The minimum correlations of a match.

    Attributes:
        unrefined: Before each ECC refinement.
        refined: After each ECC refinement.
        detail: Of the fine detail, at each of `_COMPARISON_SIDES`. Other sides are interpolated.
    """

    unrefined: float
    refined: float
    detail: tuple[float, float]


# The detail of two people's studio portraits reaches 0.93 at 48 pixels or fewer, and 0.83 at 80.
SAME_IMAGE = Thresholds(unrefined=0.65, refined=0.85, detail=(0.945, 0.88))
ANY_ALIGNMENT = Thresholds(unrefined=0.4, refined=0.5, detail=(0, 0))
# The caller also applies a minimum that depends on the competing candidates.
SAME_SCENE = ANY_ALIGNMENT._replace(detail=(0.85, 0))


def _make_resize_warp(source: ImageArray, target: ImageArray) -> FloatArray:
    """Return the warp from `source` to `target`, which is a resized version of it."""
    x_scale = target.shape[1] / source.shape[1]
    y_scale = target.shape[0] / source.shape[0]
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def _compute_zoom(warp: FloatArray) -> float:
    """Return the factor by which `warp` scales lengths: the square root of its determinant."""
    return float(abs(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]) ** 0.5)


@lru_cache(maxsize=1024)
def _make_ellipse_mask(shape: tuple[int, ...]) -> ImageArray:
    """Return a mask without the corners, which a rotation fills with black or reflected pixels."""
    height, width = shape
    y = (2 * np.arange(height) + 1) / height - 1
    x = (2 * np.arange(width) + 1) / width - 1
    return np.asarray(np.hypot(y[:, None], x) < 1, np.uint8)


def _resample_pair(
    first: ImageArray, second: ImageArray, warp: FloatArray, side: float, interpolation: int
) -> tuple[ImageArray, ImageArray, ImageArray] | None:
    """Resample both images in the frame of `first`, at an area of `side` squared.

    Returns:
        The resized `first`, the warped `second` and the mask of their overlap. None if the zoom is
        implausible, or the overlap is under `_MIN_OVERLAP_FRACTION` of the frame.
    """
    zoom = _compute_zoom(warp)
    if not 1 / _MAX_ZOOM < zoom < _MAX_ZOOM:
        return None
    scale = side / first.size**0.5
    reference = scale_image(first, scale)
    warp = warp @ _make_resize_warp(reference, first)
    size = reference.shape[::-1]

    frame_mask = _make_ellipse_mask(reference.shape)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST
    mask: Any = cv2.warpAffine(_make_ellipse_mask(second.shape), warp[:2], size, flags=flags)
    mask &= frame_mask
    if np.count_nonzero(mask) < _MIN_OVERLAP_FRACTION * np.count_nonzero(frame_mask):
        return None

    # `warpAffine` does not filter, so it would alias when reducing.
    reduced = scale_image(second, scale / zoom) if scale < _MAX_PREFILTER_SCALE * zoom else second
    warp = _make_resize_warp(second, reduced) @ warp
    flags = cv2.WARP_INVERSE_MAP | interpolation
    warped: Any = cv2.warpAffine(
        reduced, warp[:2], size, flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return reference, warped, mask


def _remove_shading(image: ImageArray) -> NDArray[np.float32]:
    values = image.astype(np.float32)
    return np.asarray(values - cv2.blur(values, _SHADING_KERNEL_SIZE))


def _extract_detail(grey: ImageArray) -> NDArray[np.float32]:
    values = grey.astype(np.float32)
    fine = cv2.GaussianBlur(values, (0, 0), _FINE_SIGMA)
    coarse = cv2.GaussianBlur(values, (0, 0), _COARSE_SIGMA)
    detail = fine - coarse
    # Normalization weights faint texture as much as strong edges, which two portraits may share.
    local_variance = cv2.GaussianBlur(detail * detail, (0, 0), _CONTRAST_SIGMA)
    return np.asarray(detail / np.sqrt(local_variance + _VARIANCE_FLOOR))


def _correlate_masked(first: NDArray[Any], second: NDArray[Any], mask: NDArray[Any]) -> float:
    """Return the cosine similarity of two high-pass images inside `mask`."""
    is_inside = mask > 0
    x = first[is_inside]
    y = second[is_inside]
    return float(x @ y) / max(float((x @ x) * (y @ y)) ** 0.5, 1)


def _estimate_correction(
    reference: ImageArray, warped: ImageArray, mask: ImageArray, thresholds: Thresholds
) -> FloatArray | None:
    """Return the residual warp between two roughly aligned images; None if below `thresholds`."""
    template = _remove_shading(reference)
    image = _remove_shading(warped)
    if _correlate_masked(template, image, mask) < thresholds.unrefined:
        return None
    identity = np.eye(2, 3, dtype=np.float32)
    try:
        correlation, correction = cv2.findTransformECC(
            template, image, identity, cv2.MOTION_AFFINE, _ECC_CRITERIA, mask, _ECC_BLUR_SIZE
        )
    except cv2.error:  # raised when the iteration does not converge
        return None
    if correlation >= thresholds.refined:  # false for NaN
        return np.vstack([correction, [0, 0, 1]])
    return None


def _refine_warp(
    first: ImageArray, second: ImageArray, warp: FloatArray, thresholds: Thresholds
) -> FloatArray | None:
    """Return the best affine warp near `warp`, coarse to fine; None if the images do not align."""
    for side in _ECC_SIDES:
        resampled = _resample_pair(first, second, warp, side, cv2.INTER_LINEAR)
        if resampled is None:
            return None
        reference, warped, mask = resampled
        correction = _estimate_correction(reference, warped, mask, thresholds)
        if correction is None:
            return None
        from_reference = _make_resize_warp(reference, first)
        to_reference = _make_resize_warp(first, reference)
        warp = warp @ from_reference @ correction @ to_reference
    return warp if np.linalg.cond(warp[:2, :2]) < _MAX_ANISOTROPY else None


def _match_histogram(image: ImageArray, reference: ImageArray, mask: ImageArray) -> ImageArray:
    """Map `image` to the grey levels of `reference`, so that both clip in the same areas."""
    counts = np.bincount(image[mask > 0], minlength=256)
    median_ranks = np.cumsum(counts) - (counts + 1) // 2
    lookup_table = np.sort(reference[mask > 0]).take(median_ranks, mode="clip")
    return np.asarray(lookup_table[image])


def _correlate_detail(first: ImageArray, second: ImageArray, mask: ImageArray) -> float:
    """Correlate the detail of aligned images, in the better direction of histogram matching."""
    interior = cv2.erode(mask, np.ones((3, 3), np.uint8), borderValue=(0,))
    correlations = []
    for image, reference in ((first, second), (second, first)):
        detail = _extract_detail(_match_histogram(image, reference, mask))
        correlations.append(_correlate_masked(detail, _extract_detail(reference), interior))
    return max(correlations)


def _locate_pixel(image: ImageArray, position: complex) -> FloatArray:
    """Return the (x, y) pixel at `position` from the centre of `image`."""
    height, width = image.shape
    return np.array([position.real + (width - 1) / 2, position.imag + (height - 1) / 2])


def _make_initial_warp(first: ImageArray, second: ImageArray, candidate: np.void) -> FloatArray:
    source = _locate_pixel(first, candidate["source"])
    target = _locate_pixel(second, candidate["target"])
    warp = np.eye(3)
    warp[:2, :2] = candidate["matrix"]
    warp[:2, 2] = target - warp[:2, :2] @ source
    return warp


def verify_candidate(
    first: ImageArray, second: ImageArray, candidate: np.void, thresholds: Thresholds
) -> float:
    """Return the correlation of two images' fine detail once aligned, or 0 if below `thresholds`.

    Args:
        first: A grey thumbnail, of shape (height, width).
        second: Another, of any size.
        candidate: A `candidates.CANDIDATE_DTYPE` record, which gives the initial warp.
        thresholds: The minimum correlation at each stage.
    """
    if candidate["mirrored"]:
        second = np.ascontiguousarray(second[:, ::-1])
    warp = _make_initial_warp(first, second, candidate)
    if first.size * _compute_zoom(warp) ** 2 > second.size:  # use the frame of the tighter crop
        first, second = second, first
        warp = np.linalg.inv(warp)
    refined_warp = _refine_warp(first, second, warp, thresholds)
    if refined_warp is None:
        return 0.0
    side = first.size**0.5 * min(_compute_zoom(refined_warp), 1)  # the coarser image's resolution
    resampled = _resample_pair(first, second, refined_warp, side, cv2.INTER_CUBIC)
    if resampled is None:
        return 0.0
    reference, warped, mask = resampled
    correlation = _correlate_detail(reference, warped, mask)
    min_correlation = np.interp(side, _COMPARISON_SIDES, thresholds.detail)
    return correlation if correlation >= min_correlation else 0.0
