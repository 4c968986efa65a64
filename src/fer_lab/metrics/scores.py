"""Classification scores from confusion matrices, vectorized for resampling."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fer_lab.types import FloatArray, IntArray

CountMetric = Literal["accuracy", "balanced_accuracy", "macro_f1"]
Metric = CountMetric | Literal["neg_log_loss"]

_MIN_PROBABILITY = 1e-7
_MIN_DENOMINATOR = 0.5  # the least that a class which occurs can have


def compute_confusion(labels: IntArray, predicted: IntArray, class_count: int) -> IntArray:
    """Return counts of shape (class_count, class_count), with a row for each true class."""
    counts = np.bincount(labels * class_count + predicted, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def score_confusion(counts: NDArray[Any], metric: CountMetric) -> FloatArray:
    """Return the scores, of shape (...), of confusion matrices of shape (..., classes, classes).

    As in scikit-learn, balanced accuracy averages over the true classes, and macro-F1 over the
    classes that are true or predicted.
    """
    correct_counts = counts.diagonal(axis1=-2, axis2=-1)
    true_counts = counts.sum(axis=-1)
    if metric == "accuracy":
        return np.asarray(correct_counts.sum(axis=-1) / true_counts.sum(axis=-1))
    if metric == "balanced_accuracy":
        denominators = true_counts
    else:
        predicted_counts = counts.sum(axis=-2)
        denominators = (true_counts + predicted_counts) / 2
    class_scores = correct_counts / np.maximum(denominators, _MIN_DENOMINATOR)
    return np.asarray(class_scores.sum(axis=-1) / (denominators > 0).sum(axis=-1))


def compute_log_likelihoods(labels: IntArray, probabilities: FloatArray) -> FloatArray:
    """Return the logarithm of each sample's probability of its label."""
    true_probabilities = probabilities[np.arange(len(labels)), labels]
    return np.asarray(np.log(np.maximum(true_probabilities, _MIN_PROBABILITY)))


def score_predictions(labels: IntArray, probabilities: FloatArray, metric: Metric) -> float:
    """Score `probabilities` of shape (samples, classes). Higher is better for every metric."""
    if metric == "neg_log_loss":
        return float(compute_log_likelihoods(labels, probabilities).mean())
    counts = compute_confusion(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    return float(score_confusion(counts, metric))
