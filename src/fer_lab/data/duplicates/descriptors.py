"""Approximate nearest-neighbour search among all SIFT descriptors of a dataset, up to mirroring.

Each descriptor is decomposed into an even component, which mirroring preserves, and an odd one,
which it negates. One comparison therefore covers both orientations. Descriptors are compared
within the leaves of several random projection trees.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import Cache
from fer_lab.data.duplicates.keypoints import DESCRIPTOR_LENGTH, get_valid_mask
from fer_lab.types import IntArray, RecordArray

# `pair` indexes the valid keypoints of all images, concatenated in order.
_MATCH_DTYPE = np.dtype([("pair", np.int32, 2), ("mirrored", bool), ("weight", np.float32)])

# A descriptor has 4x4 cells of 8 orientations. Mirroring an image permutes it: it reverses the rows
# and negates the orientations.
_MIRROR_ORDER = np.arange(DESCRIPTOR_LENGTH).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
_COMPONENT_COUNT = 20
_PCA_IMAGE_COUNT = 1000
_WHITENING_EXPONENT = 0.25  # 0.5 would whiten fully
_BLOCK_SIZE = 256

_LEAF_SIZE = 512
_DIRECTION_SAMPLE_SIZE = _LEAF_SIZE // 4
# More trees miss fewer neighbours. Between these counts, trees times images equals the budget.
_MIN_TREE_COUNT = 2
_MAX_TREE_COUNT = 8
_TREE_BUDGET = 40_000

_NEIGHBOUR_COUNT = 4
_REFERENCE_RANK = 12  # the neighbour that is assumed to be unrelated
_MIN_WEIGHT = 0.2
_MIN_DISTANCE = 1e-5  # so that many equal descriptors get no weight
_MAX_DISTANCE = 2

_Vectors = NDArray[np.float32]


def _decompose_descriptors(keypoints: RecordArray) -> _Vectors:
    """Return the even and odd components of the RootSIFT descriptors, of shape (2, n, 128)."""
    values = keypoints["descriptors"][get_valid_mask(keypoints)].astype(np.float32)
    values = np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1))
    mirrored = values[:, _MIRROR_ORDER]
    return np.stack([values + mirrored, values - mirrored])


def _fit_pca(keypoints: RecordArray) -> tuple[_Vectors, _Vectors]:
    """Return the mean and the projection of both components, from a sample of the images."""
    nonempty_indices = np.flatnonzero(keypoints["count"])
    stride = len(nonempty_indices) // _PCA_IMAGE_COUNT + 1
    sample = _decompose_descriptors(keypoints[nonempty_indices[::stride]])
    mean = sample.mean(axis=1, keepdims=True)
    mean[1] = 0  # so that mirroring still negates the odd component
    sample -= mean
    variances, directions = np.linalg.eigh(sample.mT @ sample / sample.shape[1])
    # Partial whitening keeps the coarse shape, which all faces share, from dominating.
    directions /= np.maximum(variances, 1e-6)[:, None] ** _WHITENING_EXPONENT
    return mean, directions[..., -_COMPONENT_COUNT:]


def _embed_descriptors(keypoints: RecordArray) -> _Vectors:
    """Return a unit-length embedding of each descriptor, of shape (2, n, `_COMPONENT_COUNT`)."""
    mean, projection = _fit_pca(keypoints)
    blocks = np.array_split(keypoints, len(keypoints) // _BLOCK_SIZE + 1)
    vectors = np.hstack([(_decompose_descriptors(block) - mean) @ projection for block in blocks])
    vectors /= np.sqrt(np.einsum("pnc,pnc->n", vectors, vectors) + 1e-12)[:, None]
    return vectors


def _split_into_leaves(
    vectors: _Vectors, rows: IntArray, rng: np.random.Generator
) -> Iterator[IntArray]:
    """Yield the leaves of a random projection tree, which bisects `rows` at each node."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    sample = vectors[rng.choice(rows, _DIRECTION_SAMPLE_SIZE)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ sample[0])  # one power iteration, towards high variance
    order = np.argpartition(vectors.take(rows, axis=0) @ direction, len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _split_into_leaves(vectors, half, rng)


def _match_leaf(vectors: _Vectors, rows: IntArray) -> RecordArray:
    """Return the matches among `rows`, weighted by a ratio test against an unrelated descriptor."""
    even, odd = vectors[:, rows]
    odd_products = odd @ odd.T.copy()
    # Proportional to the squared distance, in the closer of the two orientations.
    distances = 1 - even @ even.T.copy() - np.abs(odd_products)
    np.maximum(distances, _MIN_DISTANCE, out=distances)
    np.fill_diagonal(distances, _MAX_DISTANCE)

    rank = min(_REFERENCE_RANK, len(rows))
    nearest_distances = np.sort(np.partition(distances, rank - 1)[:, :rank])
    reference_distances = nearest_distances[:, -1]
    last_neighbour_distances = nearest_distances[:, min(_NEIGHBOUR_COUNT, rank) - 1]
    limits = np.minimum(reference_distances * (1 - _MIN_WEIGHT) ** 2, last_neighbour_distances)
    first, second = np.divmod(np.flatnonzero(distances <= limits[:, None]), len(rows))

    matches = np.empty(len(first), _MATCH_DTYPE)
    matches["pair"] = np.sort(np.column_stack([rows[first], rows[second]]))
    matches["mirrored"] = odd_products[first, second] < 0
    matches["weight"] = 1 - np.sqrt(distances[first, second] / reference_distances[first])
    return matches


def _match_tree(vectors: _Vectors, seed: int) -> RecordArray:
    even, odd = vectors
    mirror_invariants = np.hstack([even, np.abs(odd)])
    leaves = _split_into_leaves(
        mirror_invariants, np.arange(len(even)), np.random.default_rng(seed)
    )
    return np.concatenate([_match_leaf(vectors, rows) for rows in leaves])


def match_descriptors(keypoints: RecordArray, cache: Cache) -> RecordArray:
    """Return each pair of similar descriptors once, by descending weight.

    Args:
        keypoints: The "keypoints" field of each image's `FEATURES_STEP` record.
        cache: Provides the workers and the progress display.

    Returns:
        Records with the fields `pair`, `mirrored` and `weight`.
    """
    workers = cache.workers.local
    vectors = workers.share(_embed_descriptors(keypoints))
    tree_count = int(np.clip(_TREE_BUDGET // len(keypoints), _MIN_TREE_COUNT, _MAX_TREE_COUNT))
    trees = workers.map(lambda seed: _match_tree(vectors.get(), seed), range(tree_count))
    matches = np.concatenate(list(cache.progress.track(trees, "Matching keypoints", tree_count)))
    pair_keys = matches["pair"] @ np.array([2**32, 1])
    _, first_rows = np.unique(pair_keys, return_index=True)
    matches = matches[first_rows]
    return matches[np.argsort(-matches["weight"], kind="stable")]
