"""Detects shortcuts: cues other than the expression, such as image size, that predict the class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.dataset_index import DatasetIndex
from fer_lab.types import IntArray, RecordArray

# A cue is a shortcut if its balanced accuracy exceeds chance by both of these margins.
_MIN_GAIN = 0.04
_MIN_STANDARD_ERRORS = 3.5

_MAX_IMAGE_COUNT = 10_000
_FOLD_COUNT = 5


class Cue(NamedTuple):
    """`extract_features` maps image fingerprints to an array of shape (images, features)."""

    description: str
    extract_features: Callable[[RecordArray], NDArray[Any]]


def _compute_aspect_ratios(fingerprints: RecordArray) -> NDArray[Any]:
    sizes = fingerprints["size"]
    return np.asarray(sizes[:, :1] / sizes[:, 1:])


CUES = {
    "size": Cue("the size in pixels", lambda fingerprints: fingerprints["size"]),
    "shape": Cue("the ratio of width to height", _compute_aspect_ratios),
    "black_corners": Cue(
        "the number of black corners", lambda fingerprints: fingerprints["black_corners"][:, None]
    ),
    "borders": Cue("the colour of the border", lambda fingerprints: fingerprints["border"]),
}


@dataclass(frozen=True)
class Probe:
    """The cross-validated score of a shallow decision tree that sees only one cue.

    Attributes:
        cue: A key of `CUES`.
        balanced_accuracy: The tree's out-of-fold score.
        chance: The balanced accuracy of guessing.
        found: Whether the cue is a shortcut.
    """

    cue: str
    balanced_accuracy: float
    chance: float
    found: bool

    def describe(self) -> str:
        """Return the warning for a cue that is a shortcut."""
        return (
            f"Shortcut: {CUES[self.cue].description} alone predicts the class, with "
            f"{self.balanced_accuracy:.1%} balanced accuracy against {self.chance:.1%} by chance."
        )


def _predict_out_of_fold(features: NDArray[Any], labels: IntArray, folds: IntArray) -> IntArray:
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(
        max_depth=4, min_samples_leaf=3, class_weight="balanced", random_state=0
    )
    predicted = np.empty_like(labels)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        tree.fit(features[~is_held_out], labels[~is_held_out])
        predicted[is_held_out] = tree.predict(features[is_held_out])
    return predicted


def _probe_cue(cue: str, fingerprints: RecordArray, labels: IntArray, folds: IntArray) -> Probe:
    # Renumber the labels, since a class may have no probed image.
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    class_count = len(class_sizes)
    predicted = _predict_out_of_fold(CUES[cue].extract_features(fingerprints), labels, folds)
    chance = 1 / class_count
    recalls = np.bincount(labels, predicted == labels) / class_sizes
    gain = np.mean(recalls) - chance
    # If the cue is uninformative, a class's recall is a binomial proportion whose mean is the
    # rate at which that class is predicted.
    rates = np.bincount(predicted, minlength=class_count) / len(predicted)
    standard_error = np.sqrt(np.sum(rates * (1 - rates) / class_sizes)) / class_count
    is_shortcut = gain >= max(_MIN_GAIN, _MIN_STANDARD_ERRORS * standard_error)
    return Probe(cue, float(gain + chance), chance, bool(is_shortcut))


def probe_shortcuts(index: DatasetIndex, sample_indices: IntArray) -> list[Probe]:
    """Probe every cue on the given samples. Return no probes if they are too few.

    One image per group and class is used, and a group stays in one fold, so that copies cannot
    leak the label.
    """
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(sample_indices)
    group_label_pairs = np.column_stack([index.groups[shuffled], index.labels[shuffled]])
    first_occurrences = np.unique(group_label_pairs, axis=0, return_index=True)[1]
    selected = shuffled[np.sort(first_occurrences)][:_MAX_IMAGE_COUNT]

    labels = index.labels[selected]
    groups, group_indices = np.unique(index.groups[selected], return_inverse=True)
    if len(groups) < _FOLD_COUNT or len(set(labels)) < 2:
        return []
    folds = rng.permutation(len(groups))[group_indices] % _FOLD_COUNT
    fingerprints = index.fingerprints[selected]
    return [_probe_cue(cue, fingerprints, labels, folds) for cue in CUES]
