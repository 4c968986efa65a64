"""Trains FERC's three networks, each on the outputs of the one before. This imports Keras."""

from typing import Any, cast

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.faces.geometry import LANDMARKS_BY_DISTANCE
from fer_lab.models.base import Fit, ShouldStop
from fer_lab.models.ferc_networks import (
    Array,
    FercClassifier,
    PerceptronArchitecture,
    TrainingStatistics,
    map_batches,
)
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.classifier import NetworkClassifier
from fer_lab.training.loop import train_network
from fer_lab.types import RecordArray

_DEVIATION_EPSILON = 1e-6
_MAX_STANDARD_SCORE = 4


class FercTrainer:
    """Adds networks to `classifier`. Call the three `train_` methods in their order below."""

    def __init__(self, task: Task[RecordArray]) -> None:
        self._task = task
        self._records, self._labels = task.records()
        self.classifier = FercClassifier({}, _compute_statistics(self._records))

    def train_background_network(self, architecture: Architecture, recipe: Recipe) -> None:
        def make_inputs(planes: Array) -> Any:
            return np.uint8(self.classifier.append_mean_mask(planes))

        inputs = map_batches(make_inputs, self._records["planes"])
        true_masks = self._records["mask"][..., None].astype(np.float32)
        self._train_cnn("background", architecture, recipe, inputs, true_masks)

    def train_vector_network(self, architecture: Architecture, recipe: Recipe) -> None:
        def make_inputs(planes: Array) -> Any:
            return self.classifier.remove_background(planes, self.classifier.predict_masks(planes))

        inputs = map_batches(make_inputs, self._records["planes"])
        statistics = self.classifier.statistics
        standard_scores = (self._records["vector"] - statistics.mean) / statistics.deviation
        targets = np.nan_to_num(standard_scores).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        self._train_cnn("vector", architecture, recipe, inputs, targets)

    def train_perceptron(self, recipe: Recipe, should_stop: ShouldStop) -> Fit:
        validation = None
        if self._task.validation is not None:
            planes = self._task.validation.images["planes"][:, 0]
            vectors = self.classifier.compute_vectors(planes)
            validation = Examples(vectors, self._task.validation.labels)
        train = Examples(self.classifier.compute_vectors(self._records["planes"]), self._labels)
        task = Task(train, validation, self._task.classes, Augment(), self._task.seed)
        fit = train_network(PerceptronArchitecture(), recipe, task, should_stop)
        self._store_network("perceptron", fit)
        return fit

    def _train_cnn(
        self, name: str, architecture: Architecture, recipe: Recipe, inputs: Array, targets: Array
    ) -> None:
        """The task's labels are `targets`, and its class count is the size of their last axis."""
        task = Task(Examples(inputs, targets), None, targets.shape[-1], Augment(), self._task.seed)
        fit = train_network(architecture, recipe, task, should_stop=lambda curve, epochs: None)
        self._store_network(name, fit)

    def _store_network(self, name: str, fit: Fit) -> None:
        self.classifier.networks[name] = cast(NetworkClassifier, fit.classifier).network


def _compute_statistics(records: RecordArray) -> TrainingStatistics:
    # Both sides of the face share one scale, so that either can substitute for the other.
    side_vectors = records["vector"].reshape(-1, len(LANDMARKS_BY_DISTANCE))
    return TrainingStatistics(
        mask=records["mask"].mean(axis=0),
        mean=np.tile(np.nanmean(side_vectors, axis=0), 2),
        deviation=np.tile(np.nanstd(side_vectors, axis=0), 2) + _DEVIATION_EPSILON,
    )
