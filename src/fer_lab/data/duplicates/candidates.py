"""Proposes pairs of images that share SIFT keypoints, with the warp that the keypoints imply.

Each descriptor is looked up among those of the whole dataset, so neither a crop nor a change of
colour hides a copy. One match gives a position, a scale and an angle, which determine a warp.
Positions are complex numbers, x + iy, in pixels from the centre of the thumbnail.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import Cache
from fer_lab.data.duplicates.descriptors import match_descriptors
from fer_lab.data.duplicates.keypoints import get_valid_mask
from fer_lab.types import FloatArray, IntArray, RecordArray

# `source` in the first image corresponds to `target` in the second, which is mirrored beforehand
# if `mirrored`. `matrix` maps (x, y) offsets from `source` to offsets from `target`.
CANDIDATE_DTYPE = np.dtype(
    [
        ("pair", np.int64, 2),
        ("mirrored", bool),
        ("source", np.complex64),
        ("target", np.complex64),
        ("matrix", np.float32, (2, 2)),
        ("score", np.float32),
    ]
)

# The tolerances within which a match agrees with the warp of its candidate's best match.
_MAX_FACTOR_ERROR = 0.35  # relative, in scale and rotation
_MAX_POSITION_ERROR = 2  # pixels
_MAX_RELATIVE_POSITION_ERROR = 0.3  # added, as a fraction of the distance from the best match


class _Correspondences(NamedTuple):
    """A row per keypoint match between two images, by descending weight.

    Where `mirrored` is true, `targets` and `target_axes` refer to the mirrored second image.
    """

    image_pairs: IntArray
    mirrored: NDArray[np.bool_]
    weights: NDArray[np.float32]
    sources: NDArray[np.complex64]
    targets: NDArray[np.complex64]
    source_axes: NDArray[np.complex64]
    target_axes: NDArray[np.complex64]


def _find_correspondences(keypoints: RecordArray, cache: Cache) -> _Correspondences:
    is_valid = get_valid_mask(keypoints)
    image_indices = np.nonzero(is_valid)[0]  # of each keypoint
    matches = match_descriptors(keypoints, cache)
    first_images, second_images = image_indices[matches["pair"].T]
    matches = matches[first_images != second_images]

    mirrored = matches["mirrored"]
    sources, targets = keypoints["positions"][is_valid][matches["pair"].T]
    source_axes, target_axes = keypoints["axes"][is_valid][matches["pair"].T]
    targets.real[mirrored] *= -1
    target_axes.real[mirrored] *= -1
    return _Correspondences(
        image_pairs=image_indices[matches["pair"]],
        mirrored=mirrored,
        weights=matches["weight"],
        sources=sources,
        targets=targets,
        source_axes=source_axes,
        target_axes=target_axes,
    )


def _find_inliers(matches: _Correspondences, best_rows: IntArray) -> NDArray[np.bool_]:
    """Return whether each match agrees with the similarity transform of its row in `best_rows`."""
    factors = matches.target_axes / matches.source_axes  # scale and rotation
    factor_errors = np.abs(factors / factors[best_rows] - 1)
    expected_offsets = factors[best_rows] * (matches.sources - matches.sources[best_rows])
    position_errors = np.abs(matches.targets - matches.targets[best_rows] - expected_offsets)
    tolerances = _MAX_POSITION_ERROR + _MAX_RELATIVE_POSITION_ERROR * np.abs(expected_offsets)
    return np.asarray((factor_errors < _MAX_FACTOR_ERROR) & (position_errors < tolerances))


def _fit_warps(
    candidates: RecordArray,
    matches: _Correspondences,
    candidate_indices: IntArray,
    weights: NDArray[np.float32],
) -> FloatArray:
    """Fill in the warp of each of `candidates` by weighted least squares. Return its total weight.

    `candidate_indices` and `weights` have an entry for each row of `matches`.
    """

    def sum_weighted(values: Any) -> NDArray[np.complex128]:
        sums = np.zeros(len(candidates), complex)
        np.add.at(sums, candidate_indices, (weights * values).astype(complex))
        return sums

    total_weights = sum_weighted(1).real
    candidates["source"] = sum_weighted(matches.sources) / total_weights
    candidates["target"] = sum_weighted(matches.targets) / total_weights
    sources = matches.sources - candidates["source"][candidate_indices]
    targets = matches.targets - candidates["target"][candidate_indices]
    source_axes, target_axes = matches.source_axes, matches.target_axes

    # Solve target = factor * source + stretch * conj(source). The keypoints' own axes are included,
    # so that a single match gives a warp without stretch.
    norm = sum_weighted(np.abs(sources) ** 2 + np.abs(source_axes) ** 2)
    skew = sum_weighted(sources**2)
    direct = sum_weighted(targets * sources.conj() + target_axes * source_axes.conj())
    conjugate = sum_weighted(targets * sources)
    factor = (direct * norm - conjugate * skew.conj()) / (norm**2 - np.abs(skew) ** 2)
    stretch = (conjugate - factor * skew) / norm
    columns = np.column_stack([factor + stretch, 1j * (factor - stretch)])
    candidates["matrix"] = np.stack([columns.real, columns.imag], axis=1)
    return total_weights


def propose_candidates(keypoints: RecordArray, cache: Cache) -> RecordArray:
    """Return a candidate for each pair of images and mirroring with a match, by descending score.

    The score sums the weights of the matches that agree with the best one about the warp.

    Args:
        keypoints: The "keypoints" field of each image's `FEATURES_STEP` record.
        cache: Provides the workers and the progress display.

    Returns:
        Records of `CANDIDATE_DTYPE`, whose `pair` indexes `keypoints`.
    """
    if np.count_nonzero(keypoints["count"]) < 2:
        return np.empty(0, CANDIDATE_DTYPE)
    matches = _find_correspondences(keypoints, cache)
    candidate_keys = 2 * (matches.image_pairs @ np.array([len(keypoints), 1])) + matches.mirrored
    # The matches are sorted by weight, so the first row of each candidate is its best match.
    _, best_rows, candidate_indices = np.unique(
        candidate_keys, return_index=True, return_inverse=True
    )
    inlier_weights = matches.weights * _find_inliers(matches, best_rows[candidate_indices])

    candidates = np.empty(len(best_rows), CANDIDATE_DTYPE)
    candidates["pair"] = matches.image_pairs[best_rows]
    candidates["mirrored"] = matches.mirrored[best_rows]
    scores = _fit_warps(candidates, matches, candidate_indices, inlier_weights)
    candidates["score"] = scores
    return candidates[np.argsort(-scores, kind="stable")]
