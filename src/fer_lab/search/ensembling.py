"""Decides how many of the best trials to average."""

from collections.abc import Sequence

import numpy as np

from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import FloatArray


def _compute_brier_scores(probabilities: FloatArray, validation: ValidationSet) -> FloatArray:
    """Return each image's squared error, weighted as the metric weights images."""
    targets = np.eye(probabilities.shape[1])[validation.labels]
    return np.asarray(np.square(probabilities - targets).sum(axis=1) * validation.image_weights)


def _compute_upper_bound(gains: FloatArray, standard_error_count: int) -> float:
    return float(gains.mean() + standard_error_count * gains.std() / np.sqrt(len(gains)))


def select_ensemble_size(predictions: Sequence[FloatArray], validation: ValidationSet) -> int:
    """Return how many of the first `predictions` to average. 1 means that averaging does not help.

    The first is the winner's, whose own score is optimistic since it was selected by it. So among
    the sizes that score about as well as the winner, the far less noisy Brier score decides.

    On folds, where each member costs a refit, the lowest Brier score wins. One validation split is
    too small to rank sizes, and more members are better on average. There, if any ensemble beats
    the winner, the largest size wins whose Brier score is within two standard errors of the lowest.

    Args:
        predictions: Each candidate's probabilities, of shape (validation images, classes).
    """
    standard_error_count = 1 if validation.is_cross_validated else 2
    means = np.cumsum(predictions, axis=0) / np.arange(1, len(predictions) + 1)[:, None, None]
    winner_scores = validation.score_images(means[0])
    brier_scores = {}
    for size, mean in enumerate(means, 1):
        gains = validation.score_images(mean) - winner_scores
        if _compute_upper_bound(gains, standard_error_count) >= 0:
            brier_scores[size] = _compute_brier_scores(mean, validation)
    best_size = min(brier_scores, key=lambda size: brier_scores[size].mean())
    if validation.is_cross_validated or best_size == 1:
        return best_size
    close_sizes = [
        size
        for size, scores in brier_scores.items()
        if _compute_upper_bound(brier_scores[best_size] - scores, standard_error_count) > 0
    ]
    return max([best_size, *close_sizes])
