"""Logistic regression and an RBF SVM over an encoder's features.

scikit-learn fits them. They are saved as plain arrays, and predict with NumPy alone.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fer_lab.data.task import Task
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.models.base import Classifier
from fer_lab.types import FloatArray, IntArray, RecordArray

MAX_PRECOMPUTED_KERNEL_ROWS = 10_000  # the kernel matrix then takes 800 MB

_HEAD_FILE = "head.npz"
_LIBSVM_CACHE_MEGABYTES = 800
_MAX_LINEAR_ITERATIONS = 300
_STD_EPSILON = 1e-6
_BLOCK_ROWS = 1024
# The sigmoid that maps an SVM margin to a probability. Platt scaling would fit its slope, at five
# times the cost.
_SIGMOID_SLOPE = 3.5
_MAX_MARGIN = 50  # keeps the sigmoid's exponential finite

Arrays = dict[str, Any]
"""Arrays and scalars by name, as an .npz file holds them."""


def select_features(records: RecordArray, fields: Iterable[str]) -> FloatArray:
    """Concatenate `fields` into a matrix of shape (n, features).

    `records` has shape (n,) or (n, copies). Only the first copy of each row is used.
    """
    first_copies = records.reshape(len(records), -1)[:, 0]
    return np.asarray(structured_to_unstructured(first_copies[list(fields)]), np.float64)


def count_values(arrays: Arrays, names: Iterable[str]) -> int:
    """Return the total size of those of `names` that `arrays` holds."""
    return sum(int(np.size(arrays[name])) for name in names if name in arrays)


def apply_in_blocks(
    function: Callable[[RecordArray], FloatArray], records: RecordArray
) -> FloatArray:
    """Apply `function` to blocks of rows, to bound the size of a kernel or distance matrix."""
    starts = range(0, len(records), _BLOCK_ROWS)
    return np.concatenate([function(records[start : start + _BLOCK_ROWS]) for start in starts])


def compute_softmax(scores: FloatArray) -> FloatArray:
    """Return the softmax of each row of `scores`, of shape (n, classes)."""
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def compute_squared_distances(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the squared Euclidean distances between rows, of shape (len(a), len(b))."""
    # |a - b|^2 = -2 (a.b - |a|^2 / 2 - |b|^2 / 2), computed in place to allocate one matrix.
    distances = a @ b.T
    distances -= (a**2).sum(axis=1)[:, None] / 2
    distances -= (b**2).sum(axis=1) / 2
    distances *= -2
    return np.asarray(distances)


def compute_rbf_kernel(a: FloatArray, b: FloatArray, gamma: float) -> FloatArray:
    """Return exp(-gamma * squared distance) between rows, of shape (len(a), len(b))."""
    exponents = compute_squared_distances(a, b)
    exponents *= -gamma
    return np.asarray(np.exp(exponents, out=exponents))


def export_pairwise_weights(svm: Any) -> Arrays:
    """Return the one-vs-one decision functions of a fitted scikit-learn `SVC`.

    Returns:
        `weights` of shape (support vectors, pairs) and `bias` of shape (pairs,), with the class
        pairs in the order of `itertools.combinations`. The margins are `kernel @ weights + bias`,
        and a positive margin favours the pair's first class.
    """
    class_count = len(svm.classes_)
    support_classes = np.arange(class_count).repeat(svm.n_support_)
    sign = -1 if class_count == 2 else 1  # scikit-learn negates a binary decision function
    pair_weights = [
        svm.dual_coef_[second - 1] * (support_classes == first)
        + svm.dual_coef_[first] * (support_classes == second)
        for first, second in combinations(range(class_count), 2)
    ]
    return {"weights": sign * np.transpose(pair_weights), "bias": sign * svm.intercept_}


def _fit_svm(
    features: FloatArray, labels: IntArray, row_weights: FloatArray | None, c: float, gamma: float
) -> Arrays:
    from sklearn.svm import SVC

    if len(features) <= MAX_PRECOMPUTED_KERNEL_ROWS:  # many times as fast as libsvm's own kernel
        kernel = compute_rbf_kernel(features, features, gamma)
        svm = SVC(C=c, kernel="precomputed")
        svm.fit(kernel, labels, sample_weight=row_weights)
    else:
        svm = SVC(C=c, gamma=gamma, cache_size=_LIBSVM_CACHE_MEGABYTES)
        svm.fit(features, labels, sample_weight=row_weights)
    return export_pairwise_weights(svm) | {"support": features[svm.support_], "gamma": gamma}


def _fit_logistic_regression(
    features: FloatArray, labels: IntArray, row_weights: FloatArray | None, c: float
) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    # With weak regularization the solver may not converge. The result is scored all the same.
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(alpha=1 / c, max_iter=_MAX_LINEAR_ITERATIONS)
        model.fit(features.astype(np.float32), labels, sample_weight=row_weights)
    weights = model.coef_.T
    bias = model.intercept_
    if len(bias) == 1:  # a binary model has one logit: prepend a zero logit for the first class
        weights = weights * [0, 1]
        bias = bias * [0, 1]
    return {"weights": weights, "bias": bias}


def _couple_pairwise_margins(margins: FloatArray, class_count: int) -> FloatArray:
    """Convert `margins` of shape (n, pairs) to logits of shape (n, `class_count`).

    This is pairwise coupling, after Price et al. (1995).
    """
    first, second = np.triu_indices(class_count, 1)
    odds = np.ones((len(margins), class_count, class_count))  # odds[:, i, j] = P(j) / P(i)
    odds[:, first, second] = np.exp(-_SIGMOID_SLOPE * margins.clip(-_MAX_MARGIN, _MAX_MARGIN))
    odds[:, second, first] = 1 / odds[:, first, second]
    return np.asarray(-np.log(odds.sum(axis=2)))


@dataclass(frozen=True, eq=False)
class Head(Classifier):
    """Logistic regression or an RBF SVM, on standardized features with a mean squared norm of 1.

    Attributes:
        arrays: The content of head.npz.
            `fields`: The record fields that form the features.
            `mean`, `scale`: The standardization, each of shape (features,).
            `present`: The classes that occur in the training data.
            `classes`: The number of classes, including absent ones.
            `weights`, `bias`: The map from the features, or from the kernel, to the scores.
            `support`, `gamma`: The support vectors and the kernel coefficient, only for an SVM.
    """

    arrays: Arrays

    @classmethod
    def fit(
        cls, task: Task[RecordArray], fields: list[str], c: float, gamma: float | None = None
    ) -> "Head":
        """Fit a head to every copy of the training images.

        Args:
            task: The encoded training data.
            fields: The record fields to use as features.
            c: The inverse of the regularization strength.
            gamma: The RBF kernel coefficient of an SVM, or None for logistic regression.
        """
        # Row weights balance the classes as repeated rows would, without enlarging the kernel.
        unbalanced_task = replace(task, augment=replace(task.augment, balance=False))
        records, labels = unbalanced_task.records()
        class_counts = np.bincount(labels)
        row_weights = class_counts.max() / class_counts[labels] if task.augment.balance else None

        features = select_features(records, fields)
        mean = features.mean(axis=0)
        scale = (features.std(axis=0) + _STD_EPSILON) * np.sqrt(features.shape[1])
        features = (features - mean) / scale

        arrays: Arrays = {
            "fields": fields,
            "mean": mean,
            "scale": scale,
            "present": np.unique(labels),
            "classes": task.classes,
        }
        if gamma is None:
            return cls(arrays | _fit_logistic_regression(features, labels, row_weights, c))
        return cls(arrays | _fit_svm(features, labels, row_weights, c, gamma))

    @classmethod
    def load(cls, directory: Path) -> "Head":
        return cls(read_arrays(directory / _HEAD_FILE))

    def save(self, directory: Path) -> None:
        write_arrays(directory / _HEAD_FILE, self.arrays)

    @property
    def is_svm(self) -> bool:
        return "support" in self.arrays

    @property
    def parameter_count(self) -> int:
        """The weights, biases and support vectors. The encoder is not counted."""
        return count_values(self.arrays, ("weights", "bias", "support"))

    def compute_scores(self, records: RecordArray) -> FloatArray:
        """Return logits of shape (n, present classes), or an SVM's margins of shape (n, pairs)."""
        arrays = self.arrays
        features = (select_features(records, arrays["fields"]) - arrays["mean"]) / arrays["scale"]
        if self.is_svm:
            features = compute_rbf_kernel(features, arrays["support"], arrays["gamma"])
        return np.asarray(features @ arrays["weights"] + arrays["bias"])

    def predict(self, images: RecordArray) -> FloatArray:
        scores = apply_in_blocks(self.compute_scores, images)
        present_classes = self.arrays["present"]
        if self.is_svm:
            scores = _couple_pairwise_margins(scores, len(present_classes))
        probabilities = np.zeros((len(scores), int(self.arrays["classes"])))
        probabilities[:, present_classes] = compute_softmax(scores)
        return probabilities
