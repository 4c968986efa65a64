"""Fingerprints every image of a dataset, and groups the images that must stay in one split."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import Cache
from fer_lab.data.duplicates.exposures import are_separate_exposures
from fer_lab.data.duplicates.fingerprints import FINGERPRINT_STEP
from fer_lab.data.duplicates.frame_sequences import pair_consecutive_frames
from fer_lab.data.duplicates.matching import Matches, find_matches
from fer_lab.data.samples import Dataset, Sample, remove_face_number
from fer_lab.data.splitting.assignment import join_groups, pair_equal_keys
from fer_lab.data.splitting.grouping import OPT_OUT_HINT
from fer_lab.types import IntArray, RecordArray

# Below this correlation, a pair may be two exposures, which can correctly have different labels.
_MIN_COPY_CORRELATION = 0.95
_MAX_BURST_GAP_SECONDS = 5
# More images with one timestamp than a camera can take indicate that its clock was not set.
_MAX_IMAGES_PER_TIMESTAMP = 30
_MIN_BLACK_CORNER_COUNT = 2


@dataclass(frozen=True, eq=False)
class DatasetIndex:
    """The labels, groups and duplicates of a dataset of n samples.

    Attributes:
        labels: The class index of each sample, of shape (n,).
        groups: The group of each sample, of shape (n,). A group is never divided between splits.
        fingerprints: The `FINGERPRINT` record of each sample.
        copies: Index pairs of exact or augmented copies, of shape (pairs, 2).
        similar: Index pairs of near-duplicates that may be separate exposures.
        bursts: Index pairs of images that one camera model captured within seconds.
        unreadable: The reason for each unreadable image, by sample index.
        notes: Messages for the user about the grouping.
    """

    labels: IntArray
    groups: IntArray
    fingerprints: RecordArray
    copy_pairs: IntArray
    similar_pairs: IntArray
    burst_pairs: IntArray
    unreadable: dict[int, str]
    notes: tuple[str, ...] = ()

    @property
    def has_black_corners(self) -> NDArray[np.bool_]:
        """Whether each image has the black corners that a rotation leaves."""
        return np.asarray(self.fingerprints["black_corners"] >= _MIN_BLACK_CORNER_COUNT)

    @property
    def readable_indices(self) -> IntArray:
        """The indices of the readable images."""
        return np.setdiff1d(np.arange(len(self.labels)), list(self.unreadable))


def _pair_identical_images(fingerprints: RecordArray, unreadable: dict[int, str]) -> IntArray:
    """Pair each readable image with the first one that has the same pixels."""
    digests = fingerprints["pixels_digest"].tolist()
    for index in unreadable:
        digests[index] = None
    return pair_equal_keys(digests)


def _are_faces_of_one_image(first: Sample, second: Sample) -> bool:
    has_equal_path = remove_face_number(first.path) == remove_face_number(second.path)
    return has_equal_path and first.box != second.box


def _select_copies(
    matches: Matches, labels: IntArray, fingerprints: RecordArray
) -> NDArray[np.bool_]:
    """Return whether each match is a copy, unlike two expressions posed for a fixed camera."""
    is_copy = matches.correlations >= _MIN_COPY_CORRELATION
    first, second = matches.pairs.T
    has_equal_size = (fingerprints["size"][first] == fingerprints["size"][second]).all(axis=1)
    for row in np.flatnonzero(is_copy & has_equal_size & (labels[first] != labels[second])):
        is_copy[row] = not are_separate_exposures(*fingerprints["thumbnail"][matches.pairs[row]])
    return is_copy


def _pair_bursts(dataset: Dataset, fingerprints: RecordArray, indices: IntArray) -> IntArray:
    """Pair images without a subject that one camera model captured within seconds, by EXIF time."""
    indices = indices[[dataset.samples[index].subject is None for index in indices]]
    indices = indices[np.isfinite(fingerprints["taken"][indices])]
    captures = np.column_stack([fingerprints["camera"][indices], fingerprints["taken"][indices]])
    _, capture_ranks, counts = np.unique(captures, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(capture_ranks, kind="stable")  # by camera, then by time
    order = order[counts[capture_ranks[order]] <= _MAX_IMAGES_PER_TIMESTAMP]
    camera_differences, gap_seconds = np.diff(captures[order], axis=0).T
    is_burst = (camera_differences == 0) & (gap_seconds <= _MAX_BURST_GAP_SECONDS)
    consecutive_pairs = np.column_stack([indices[order[:-1]], indices[order[1:]]])
    return np.asarray(consecutive_pairs[is_burst])


def _pair_video_frames(dataset: Dataset, fingerprints: RecordArray, indices: IntArray) -> IntArray:
    """Pair consecutive video frames among the images that have no subject and no named group."""
    samples = dataset.samples
    is_ungrouped = [not (samples[index].subject or samples[index].group) for index in indices]
    return pair_consecutive_frames(samples, fingerprints["thumbnail"], indices[is_ungrouped])


def _describe_video_frames(frame_pairs: IntArray) -> str:
    return (
        f"{len(np.unique(frame_pairs)):,} numbered files resemble the next or previous one as "
        f"video frames do, and stay in one split with it. {OPT_OUT_HINT}"
    )


def index_dataset(dataset: Dataset, cache: Cache, join_copies: bool = True) -> DatasetIndex:
    """Read each image of `dataset`, and group the images by subject, named group and duplicate.

    Args:
        dataset: The dataset to index.
        cache: Stores the fingerprints and the matches.
        join_copies: Whether near-duplicates, bursts and video frames join groups. Subjects, named
            groups and identical images always do.
    """
    samples = dataset.samples
    labels = np.searchsorted(dataset.classes, [sample.label for sample in samples])
    all_indices = np.arange(len(samples))
    fingerprints, unreadable = cache.apply_step(FINGERPRINT_STEP, dataset, all_indices)
    identical_pairs = _pair_identical_images(fingerprints, unreadable)
    copy_pairs = identical_pairs[
        [not _are_faces_of_one_image(samples[i], samples[j]) for i, j in identical_pairs]
    ]
    similar_pairs = burst_pairs = frame_pairs = np.empty((0, 2), np.int64)
    if join_copies:
        readable_indices = np.setdiff1d(all_indices, list(unreadable))
        distinct_indices = np.setdiff1d(readable_indices, identical_pairs[:, 1])
        matches = find_matches(dataset, distinct_indices, cache)
        is_copy = _select_copies(matches, labels, fingerprints)
        copy_pairs = np.concatenate([copy_pairs, matches.pairs[is_copy]])
        similar_pairs = matches.pairs[~is_copy]
        burst_pairs = _pair_bursts(dataset, fingerprints, distinct_indices)
        if dataset.group_video_frames:
            frame_pairs = _pair_video_frames(dataset, fingerprints, readable_indices)

    named_group_pairs = pair_equal_keys([sample.group for sample in samples])
    original_pairs = pair_equal_keys([sample.original for sample in samples])
    image_pairs = [identical_pairs, copy_pairs, similar_pairs, burst_pairs, frame_pairs]
    pairs = np.concatenate([*image_pairs, named_group_pairs, original_pairs])
    return DatasetIndex(
        labels=labels,
        groups=join_groups([sample.subject for sample in samples], pairs),
        fingerprints=fingerprints,
        copy_pairs=copy_pairs,
        similar_pairs=similar_pairs,
        burst_pairs=burst_pairs,
        unreadable=unreadable,
        notes=(_describe_video_frames(frame_pairs),) if len(frame_pairs) else (),
    )
