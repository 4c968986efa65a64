"""A decision rule that gives every class an equal prior, for imbalanced data.

Probabilities are divided by their mean over held-out images, which estimates the classifier's
implicit prior. This needs no labels, and also works for an uncalibrated classifier.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.task import ModelInput
from fer_lab.models.base import Classifier, Inspection, Model
from fer_lab.types import FloatArray

CLASS_WEIGHTS_FILE = "class_weights.npy"
_MIN_PRIOR = 1e-6


def estimate_class_weights(probabilities: FloatArray) -> FloatArray:
    """Return a weight per class from held-out `probabilities` of shape (images, classes)."""
    return np.asarray(1 / np.maximum(probabilities.mean(axis=0), _MIN_PRIOR))


def apply_class_weights(probabilities: FloatArray, weights: FloatArray) -> FloatArray:
    """Multiply `probabilities` of shape (images, classes) by `weights`, and renormalize."""
    weighted = probabilities * weights
    return np.asarray(weighted / weighted.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class WeightedClassifier(Classifier):
    """Applies `weights`, of shape (classes,), to the probabilities of `classifier`."""

    classifier: Classifier
    weights: FloatArray

    def predict(self, images: ModelInput) -> FloatArray:
        return apply_class_weights(self.classifier.predict(images), self.weights)

    def save(self, directory: Path) -> None:
        self.classifier.save(directory)
        np.save(directory / CLASS_WEIGHTS_FILE, self.weights)

    def inspect(self, images: ModelInput) -> Inspection | None:
        return self.classifier.inspect(images)

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        network = self.classifier.to_keras(shape)
        if network is None:
            return None
        import keras

        weighted = network.output * self.weights.astype(np.float32)
        total = keras.ops.sum(weighted, axis=1, keepdims=True)
        return keras.Model(network.input, weighted / total)


def load_weighted_classifier(model: Model, directory: Path) -> Classifier:
    """Load a saved classifier, with its class weights if it has any."""
    classifier: Classifier = adapt_plug_in(model.load(directory), Classifier)
    weights_path = directory / CLASS_WEIGHTS_FILE
    if not weights_path.exists():
        return classifier
    return WeightedClassifier(classifier, np.load(weights_path))
