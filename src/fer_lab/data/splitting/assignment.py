"""Groups images by subject and duplicate, and assigns whole groups to splits and folds."""

import warnings
from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.samples import SPLIT_NAMES, SplitName
from fer_lab.errors import ConfigError, DataError
from fer_lab.types import IntArray

SplitArray = NDArray[np.object_]
"""The name of each sample's split."""

# A fifth for test, then a quarter of the remainder for validation, gives 60/20/20.
_HOLDOUT_FOLD_COUNTS: dict[SplitName, int] = {"test": 5, "validation": 4}
# Combined with the seed, so that each use of it has an independent random stream.
_SPLIT_STREAM = 0
_FOLD_STREAM = 3


def pair_equal_keys(keys: Sequence[Hashable | None]) -> IntArray:
    """Return a (first index, index) row for each repeated key. None equals no key."""
    first_indices: dict[Hashable, int] = {}
    pairs = []
    for index, key in enumerate(keys):
        if key is None:
            continue
        first_index = first_indices.setdefault(key, index)
        if first_index != index:
            pairs.append((first_index, index))
    return np.array(pairs, np.int64).reshape(-1, 2)


def join_groups(subjects: Sequence[str | None], pairs: IntArray) -> IntArray:
    """Return each sample's group: its connected component under equal `subjects` and `pairs`.

    Args:
        subjects: The subject of each sample, or None if it is unknown.
        pairs: Sample indices to join, of shape (pairs, 2).
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.concatenate([pairs, pair_equal_keys(subjects)])
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(subjects), len(subjects)))
    _, groups = connected_components(graph, directed=False)
    return np.asarray(groups, np.int64)


def _make_stratified_folds(
    labels: IntArray, groups: IntArray, fold_count: int, rng: np.random.Generator
) -> list[IntArray]:
    """Return the indices of each fold, in whole groups, or no folds if the samples are too few."""
    from sklearn.model_selection import StratifiedGroupKFold

    if len(labels) == 0 or np.bincount(labels).max() < fold_count or len(set(groups)) < fold_count:
        return []
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings(action="ignore"):  # `require_every_class` reports small classes
        return [fold for _, fold in splitter.split(labels, labels, groups)]


def assign_folds(
    labels: IntArray, groups: IntArray, fold_count: int, seed: int, config_key: str
) -> IntArray:
    """Return each sample's fold, from 0. Folds are stratified and consist of whole groups.

    Raises:
        ConfigError: A fold would be empty. The message names `config_key` as the setting.
    """
    rng = np.random.default_rng([seed, _FOLD_STREAM])
    folds = _make_stratified_folds(labels, groups, fold_count, rng)
    if not folds or any(len(fold) == 0 for fold in folds):
        raise ConfigError(
            f"{config_key}={fold_count} is too many folds for {len(labels)} images in "
            f"{len(set(groups))} groups of one subject or of copies."
        )
    fold_numbers = np.empty(len(labels), np.int64)
    for fold_number, indices in enumerate(folds):
        fold_numbers[indices] = fold_number
    return fold_numbers


def _sample_holdout(
    labels: IntArray, groups: IntArray, fold_count: int, rng: np.random.Generator
) -> IntArray:
    """Return the indices of about 1/`fold_count` of each class, in whole groups."""
    folds = _make_stratified_folds(labels, groups, fold_count, rng)
    if not folds:
        return np.empty(0, np.int64)
    # The first fold always gets the largest group, so choose at random among the folds that cover
    # the most classes.
    shuffled_folds = [folds[index] for index in rng.permutation(fold_count)]
    return np.asarray(max(shuffled_folds, key=lambda fold: len(set(labels[fold]))))


def assign_splits(
    labels: IntArray,
    groups: IntArray,
    official_splits: Sequence[SplitName | None],
    seed: int,
    existing_splits: Collection[SplitName | None] = (),
) -> SplitArray:
    """Split the samples 60/20/20 into train, validation and test, stratified and in whole groups.

    Args:
        labels: The class index of each sample.
        groups: The group of each sample.
        official_splits: The split that the dataset gives each sample, if any. These are kept, and
            a split that the dataset lacks is sampled from `train`.
        seed: Determines the assignment.
        existing_splits: Official splits that hold none of these samples, and must not be sampled.
    """
    splits = np.array([split or "train" for split in official_splits], object)
    rng = np.random.default_rng([seed, _SPLIT_STREAM])
    for split, fold_count in _HOLDOUT_FOLD_COUNTS.items():
        if split in official_splits or split in existing_splits:
            continue
        train_indices = np.flatnonzero(splits == "train")
        holdout = _sample_holdout(labels[train_indices], groups[train_indices], fold_count, rng)
        splits[train_indices[holdout]] = split
    return splits


def extend_splits(
    previous_splits: Sequence[SplitName | None],
    labels: IntArray,
    groups: IntArray,
    official_splits: Sequence[SplitName | None],
    seed: int,
) -> SplitArray:
    """Keep `previous_splits`, and assign the new samples, for which it holds None.

    A new sample in a known group joins that group's split. New groups go to `assign_splits`.
    """
    assignments = list(zip(groups, previous_splits, strict=True))
    split_by_group = {group: split for group, split in assignments if split}
    splits = np.array([split or split_by_group.get(group) for group, split in assignments], object)
    new_indices = [index for index, split in enumerate(splits) if split is None]
    if new_indices:
        splits[new_indices] = assign_splits(
            labels[new_indices],
            groups[new_indices],
            [official_splits[index] for index in new_indices],
            seed,
            existing_splits=set(official_splits),
        )
    return splits


def find_leaks(splits: SplitArray, groups: IntArray) -> dict[int, str]:
    """Return the samples to skip so that no group spans two splits, with a reason by index.

    A group stays in the last of its splits, in the order train, validation, test.
    """
    leaks = {}
    for split in ("validation", "test"):
        in_earlier_split = np.isin(splits, SPLIT_NAMES[: SPLIT_NAMES.index(split)])
        shares_group = np.isin(groups, groups[splits == split])
        for index in np.flatnonzero(in_earlier_split & shares_group):
            leaks[int(index)] = f"copy or subject of a {split} image"
    return leaks


def require_every_class(
    classes: Sequence[str],
    labels: IntArray,
    groups: IntArray,
    splits: SplitArray,
    required_splits: Sequence[SplitName],
    advice: str,
) -> None:
    """Raise DataError unless every class occurs in each of `required_splits`.

    The message names the failing class with the fewest groups, and ends with `advice`.
    """
    group_counts = [len(set(groups[labels == label])) for label in range(len(classes))]
    for label in np.argsort(group_counts, kind="stable"):
        in_class = labels == label
        missing_splits = [split for split in required_splits if split not in splits[in_class]]
        if missing_splits:
            is_usable = in_class & np.isin(splits, SPLIT_NAMES)
            raise DataError(
                f"Class '{classes[label]}' is too small to split: its {is_usable.sum()} usable "
                f"image(s), in {len(set(groups[is_usable]))} group(s) of one subject or of copies, "
                f"leave none for {' or '.join(missing_splits)}. {advice}"
            )
