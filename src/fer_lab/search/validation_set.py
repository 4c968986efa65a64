"""The held-out labels on which candidates are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fer_lab.metrics.intervals import compute_gain_interval
from fer_lab.metrics.scores import Metric, compute_log_likelihoods
from fer_lab.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """The label and the group of each validation prediction, of shape (images,).

    With repeated folds an image has a row in each repeat, and those rows share its group.
    """

    labels: IntArray
    groups: IntArray
    metric: Metric = "accuracy"
    is_cross_validated: bool = False

    @cached_property
    def image_weights(self) -> FloatArray:
        """Weights with a mean of 1. For a mean over classes, each class has an equal sum."""
        if self.metric in ("accuracy", "neg_log_loss"):
            return np.ones(len(self.labels))
        weights = 1 / np.bincount(self.labels)[self.labels]
        return np.asarray(weights / weights.mean())

    def score_images(self, probabilities: FloatArray) -> FloatArray:
        """Return values whose mean is the metric. Balanced accuracy stands in for macro-F1."""
        if self.metric == "neg_log_loss":
            return compute_log_likelihoods(self.labels, probabilities)
        return np.asarray((probabilities.argmax(axis=1) == self.labels) * self.image_weights)

    def is_significantly_better(
        self, probabilities: FloatArray, reference: FloatArray, candidate_count: int
    ) -> bool:
        """Whether the 95% interval of the paired gain over `reference` lies above 0.

        On folds it allows for a selection among `candidate_count` candidates. One validation split
        is so small that hardly any gain would pass that test.
        """
        gains = self.score_images(probabilities) - self.score_images(reference)
        comparison_count = candidate_count if self.is_cross_validated else 1
        return compute_gain_interval(gains, self.groups, comparison_count)[0] > 0
