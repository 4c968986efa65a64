"""Finds the images of a dataset that are copies of one another, or exposures of one scene.

Shared keypoints propose a few candidates for each image. A candidate is accepted if the fine detail
of its two images correlates once they are aligned.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from fer_lab.data.cache import Cache
from fer_lab.data.duplicates import alignment
from fer_lab.data.duplicates.candidates import propose_candidates
from fer_lab.data.duplicates.keypoints import FEATURES_STEP, get_thumbnail
from fer_lab.data.samples import Dataset
from fer_lab.data.splitting.assignment import join_groups
from fer_lab.errors import DamagedFileError
from fer_lab.execution import Shared
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.types import FloatArray, ImageArray, IntArray, RecordArray

_BLOCK_SIZE = 256

# The search for copies.
_ROUND_COUNT = 3
_CANDIDATES_PER_ROUND = 2
_MIN_SCORE = 0.6  # skips 90% of FER2013's candidates, and 0.2% of its matches

# The search for scenes. A candidate's competitors are the next best candidates of its two groups.
_MIN_GROUP_COUNT = 30
_COMPETITOR_COUNT = 6  # per group
_MIN_SCENE_SCORE = 1.5
_MIN_SCORE_RATIO = 2.5  # to the best competitor's score
# Of 1 - correlation to the best competitor's. If none aligns, this requires a correlation of 0.4.
_MAX_RESIDUAL_RATIO = 0.6


class Matches(NamedTuple):
    """Sample indices of shape (matches, 2), and the correlation of each pair's fine detail."""

    pairs: IntArray
    correlations: FloatArray


@dataclass(frozen=True, eq=False)
class _Verifier:
    """Verifies candidates on the workers, which share the thumbnails."""

    thumbnails: Shared[list[ImageArray]]
    cache: Cache

    def verify(self, candidates: RecordArray, thresholds: alignment.Thresholds) -> FloatArray:
        """Return the correlation of each of `candidates`, or 0 if it is below `thresholds`."""
        thumbnails = self.thumbnails  # the closure is pickled, so it must not capture `self`

        def verify_block(block: RecordArray) -> list[float]:
            images = thumbnails.get()
            return [
                alignment.verify_candidate(images[first], images[second], candidate, thresholds)
                for (first, second), candidate in zip(block["pair"], block, strict=True)
            ]

        count = len(candidates)
        blocks = [candidates[start : start + _BLOCK_SIZE] for start in range(0, count, _BLOCK_SIZE)]
        results = chain.from_iterable(self.cache.workers.local.map(verify_block, blocks))
        return np.fromiter(self.cache.progress.track(results, "Verifying copies", count), float)


def _rank_pairs(pairs: IntArray) -> IntArray:
    """Return, for each element of `pairs`, the number of earlier rows that hold the same value."""
    order = np.argsort(pairs.ravel(), kind="stable")
    sorted_values = pairs.ravel()[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_values, sorted_values)
    return ranks.reshape(pairs.shape)


def _verify_copies(
    verifier: _Verifier, candidates: RecordArray, image_count: int
) -> tuple[FloatArray, IntArray]:
    """Verify each image's best candidates outside its current group, in several rounds.

    In a single round, the copies of one crop would fill each other's candidate lists.

    Returns:
        The correlation of each candidate, which is 0 unless it was accepted, and the resulting
        group of each image.
    """
    pairs = candidates["pair"]
    correlations = np.zeros(len(candidates))
    groups = np.arange(image_count)
    pending_rows = np.flatnonzero(candidates["score"] >= _MIN_SCORE)
    for _ in range(_ROUND_COUNT):
        is_best = (_rank_pairs(pairs[pending_rows]) < _CANDIDATES_PER_ROUND).any(axis=1)
        rows = pending_rows[is_best]
        correlations[rows] = verifier.verify(candidates[rows], alignment.SAME_IMAGE)
        groups = join_groups([None] * image_count, pairs[correlations > 0])
        pending_rows = pending_rows[~is_best]
        first_groups, second_groups = groups[pairs[pending_rows]].T
        pending_rows = pending_rows[first_groups != second_groups]
    return correlations, groups


def _find_mutual_best(candidates: RecordArray, groups: IntArray) -> tuple[IntArray, IntArray]:
    """Find the candidates that are the best of both groups that they connect.

    Returns:
        Their rows in `candidates`, and the rows of their competitors, of shape
        (rows, 2 * `_COMPETITOR_COUNT`) and padded with -1.
    """
    group_count = groups.max() + 1
    group_pairs = np.sort(groups[candidates["pair"]])
    # `candidates` is sorted by score, so the first row of each pair of groups is its best.
    _, first_rows = np.unique(group_pairs @ np.array([group_count, 1]), return_index=True)
    rows = np.sort(first_rows)
    rows = rows[group_pairs[rows, 0] != group_pairs[rows, 1]]

    ranks = _rank_pairs(group_pairs[rows])
    is_listed = ranks <= _COMPETITOR_COUNT
    listed_rows = rows[np.nonzero(is_listed)[0]]
    rows_by_group_and_rank = np.full((group_count, 1 + _COMPETITOR_COUNT), -1)
    rows_by_group_and_rank[group_pairs[rows][is_listed], ranks[is_listed]] = listed_rows

    best_rows = rows[(ranks == 0).all(axis=1)]
    competitor_rows = rows_by_group_and_rank[group_pairs[best_rows], 1:]
    return best_rows, competitor_rows.reshape(len(best_rows), 2 * _COMPETITOR_COUNT)


def _verify_scenes(verifier: _Verifier, candidates: RecordArray, groups: IntArray) -> FloatArray:
    """Accept the candidates whose two groups resemble each other far more than any third group.

    Two exposures of one scene do, and so do degraded copies. Portraits from one studio may
    correlate as highly, but each resembles several others.

    Returns:
        The correlation of each candidate, which is 0 unless it was accepted.
    """
    correlations = np.zeros(len(candidates))
    if groups.max() + 1 < _MIN_GROUP_COUNT:
        return correlations
    rows, competitor_rows = _find_mutual_best(candidates, groups)

    # Scores and correlations get an extra 0, which the padding value -1 indexes.
    scores = np.append(candidates["score"], 0)
    best_competitor_scores = scores[competitor_rows].max(axis=1)
    min_scores = np.maximum(_MIN_SCORE_RATIO * best_competitor_scores, _MIN_SCENE_SCORE)
    is_distinctive = scores[rows] >= min_scores
    rows = rows[is_distinctive]
    competitor_rows = competitor_rows[is_distinctive]

    tested_rows = np.unique(competitor_rows[competitor_rows >= 0])
    competitor_correlations = np.zeros(len(candidates) + 1)
    competitor_correlations[tested_rows] = verifier.verify(
        candidates[tested_rows], alignment.ANY_ALIGNMENT
    )
    competitor_residuals = 1 - competitor_correlations[competitor_rows].max(axis=1)
    min_correlations = 1 - _MAX_RESIDUAL_RATIO * competitor_residuals

    scene_correlations = verifier.verify(candidates[rows], alignment.SAME_SCENE)
    correlations[rows] = np.where(scene_correlations >= min_correlations, scene_correlations, 0)
    return correlations


def _search_matches(dataset: Dataset, indices: IntArray, cache: Cache) -> Matches:
    features, _ = cache.apply_step(FEATURES_STEP, dataset, indices)
    candidates = propose_candidates(features["keypoints"], cache)
    thumbnails = cache.workers.local.share([get_thumbnail(record) for record in features])
    verifier = _Verifier(thumbnails, cache)
    copy_correlations, groups = _verify_copies(verifier, candidates, len(indices))
    correlations = np.maximum(copy_correlations, _verify_scenes(verifier, candidates, groups))
    is_accepted = correlations > 0
    return Matches(indices[candidates["pair"][is_accepted]], correlations[is_accepted])


def _keep_best_per_pair(matches: Matches) -> Matches:
    """Sort `matches` by pair. A pair that matches both mirrored and not keeps the better one."""
    order = np.argsort(-matches.correlations, kind="stable")
    pairs, first_rows = np.unique(matches.pairs[order], axis=0, return_index=True)
    return Matches(pairs, matches.correlations[order][first_rows])


def find_matches(dataset: Dataset, indices: IntArray, cache: Cache) -> Matches:
    """Return the pairs of near-duplicates among the samples at `indices`. The result is cached.

    `indices` must exclude identical images, which would fill each other's neighbour lists.
    """
    cache_path = cache.get_path("matches", dataset.digests, indices.tolist())
    with suppress(FileNotFoundError, DamagedFileError):
        arrays = read_arrays(cache_path)
        return Matches(arrays["pairs"], arrays["fits"])
    if len(indices) < 2:
        return Matches(np.empty((0, 2), np.int64), np.empty(0))
    matches = _keep_best_per_pair(_search_matches(dataset, indices, cache))
    write_arrays(cache_path, {"pairs": matches.pairs, "fits": matches.correlations})
    return matches
