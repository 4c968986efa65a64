"""A population's member as a `Classifier`, whose weights stay on the device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.models.base import Classifier
from fer_lab.training.classifier import NetworkClassifier
from fer_lab.training.population.program import Program, State
from fer_lab.types import FloatArray, IntArray

_BATCH_SIZE = 128


@dataclass(frozen=True, eq=False)
class MemberClassifier(Classifier):
    """Predicts as a `NetworkClassifier` does, and is saved as one. No later fit changes it."""

    program: Program
    state: State
    views: IntArray | None = None

    @property
    def parameter_count(self) -> int:
        return NetworkClassifier(self.program.trainer.network).parameter_count

    def predict(self, images: NDArray[Any]) -> FloatArray:
        outputs = []
        for start in range(0, len(images), _BATCH_SIZE):
            batch = images[start : start + _BATCH_SIZE]
            padded = np.pad(batch, [(0, _BATCH_SIZE - len(batch)), (0, 0), (0, 0), (0, 0)])
            pixels = padded.reshape(_BATCH_SIZE, -1, padded.shape[-1])
            views = [padded] if self.views is None else [pixels.take(v, 1) for v in self.views]
            outputs.append([self.program.predict(self.state, view) for view in views])
        # Reading an output waits for the device, so every call is made first.
        probabilities = [np.mean(np.array(views), axis=0, dtype=np.float64) for views in outputs]
        return np.concatenate(probabilities)[: len(images)]

    def save(self, directory: Path) -> None:
        self.to_network_classifier().save(directory)

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        return self.to_network_classifier().to_keras(shape)

    def to_network_classifier(self) -> NetworkClassifier:
        """Return the stock network with these weights, until another member or fit assigns its."""
        self.program.assign_state(self.state)
        return NetworkClassifier(self.program.trainer.network, self.views)
