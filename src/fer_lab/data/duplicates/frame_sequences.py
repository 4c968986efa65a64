"""Finds consecutive video frames among numbered files whose names do not identify their clip."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fer_lab.data.samples import Sample
from fer_lab.data.splitting.grouping import split_frame_number
from fer_lab.types import FloatArray, ImageArray, IntArray

_MIN_SEQUENCE_LENGTH = 10
# The reference distance is this quantile of the distances between random pairs in a sequence.
_REFERENCE_QUANTILE = 0.75
_RANDOM_PAIR_COUNT = 256
_MAX_RELATIVE_DISTANCE = 0.25  # of the reference distance
_MIN_CLOSE_FRACTION = 0.5  # of the consecutive pairs
_LAG = 4  # files
_MAX_LAG_RATIO = 0.5  # of the distance at lag 1 to that at `_LAG`
_GRID_SIDE = 8  # coarse cells, in which noise and small movements average out
_BLOCK_SIZE = 4096


def _compute_distances(thumbnails: ImageArray, pairs: IntArray) -> FloatArray:
    """Return one minus the correlation of each pair of `thumbnails`, on a coarse grid."""
    cell_side = thumbnails.shape[-1] // _GRID_SIDE
    distances = []
    for start in range(0, len(pairs), _BLOCK_SIZE):
        block = thumbnails[pairs[start : start + _BLOCK_SIZE]]
        cells = block.reshape(len(block), 2, _GRID_SIDE, -1, _GRID_SIDE, cell_side)
        vectors = cells.mean(axis=(3, 5), dtype=np.float32).reshape(len(block), 2, -1)
        vectors -= vectors.mean(axis=2, keepdims=True)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-6)
        distances.append(1 - np.einsum("ij,ij->i", vectors[:, 0], vectors[:, 1]))
    return np.concatenate(distances)


def _has_temporal_order(
    thumbnails: ImageArray, indices: list[int], distances: FloatArray, is_close: NDArray[np.bool_]
) -> bool:
    """Return whether distance grows with the lag inside runs of close files, as in a video."""
    starts = np.flatnonzero(sliding_window_view(is_close, _LAG).all(axis=1))
    if len(starts) == 0:
        return False
    lagged_pairs = np.take(indices, np.column_stack([starts, starts + _LAG]))
    lagged_distances = _compute_distances(thumbnails, lagged_pairs)
    return bool(np.median(distances[starts]) < _MAX_LAG_RATIO * np.median(lagged_distances))


def _list_sequences(samples: Sequence[Sample], candidate_indices: IntArray) -> list[list[int]]:
    """Group numbered files by directory, label and stem. Return each group's indices by number."""
    sequences = defaultdict(list)
    for index in candidate_indices.tolist():
        sample = samples[index]
        if stem_and_number := split_frame_number(sample):
            stem, number = stem_and_number
            directory = sample.path.rpartition("/")[0]
            sequences[directory, sample.label, stem].append((number, index))
    return [[index for _, index in sorted(members)] for members in sequences.values()]


def pair_consecutive_frames(
    samples: Sequence[Sample], thumbnails: ImageArray, candidate_indices: IntArray
) -> IntArray:
    """Find consecutive files whose distance is far below that of random files in their sequence.

    A sequence counts as video if most consecutive files are that close, and closer than later
    ones. Portraits from one studio all resemble each other equally, and are not paired.

    Args:
        samples: All samples of the dataset.
        thumbnails: A grey thumbnail per sample, of shape (samples, side, side).
        candidate_indices: The samples to consider.

    Returns:
        Sample indices, of shape (pairs, 2).
    """
    frame_pairs = [np.empty((0, 2), np.int64)]
    for indices in _list_sequences(samples, candidate_indices):
        if len(indices) < _MIN_SEQUENCE_LENGTH:
            continue
        random_pairs = np.random.default_rng(0).choice(indices, (_RANDOM_PAIR_COUNT, 2))
        random_distances = _compute_distances(thumbnails, random_pairs)
        reference_distance = np.quantile(random_distances, _REFERENCE_QUANTILE)

        consecutive_pairs = np.array(list(pairwise(indices)))
        distances = _compute_distances(thumbnails, consecutive_pairs)
        is_close = distances < _MAX_RELATIVE_DISTANCE * reference_distance
        is_mostly_close = is_close.mean() > _MIN_CLOSE_FRACTION
        if is_mostly_close and _has_temporal_order(thumbnails, indices, distances, is_close):
            frame_pairs.append(consecutive_pairs[is_close])
    return np.concatenate(frame_pairs)
