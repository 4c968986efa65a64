"""FERC (Mehendale 2020): background removal, an expressional vector, and a perceptron.

Keras is imported only to train or load the networks, which are in `ferc_networks`.
"""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge

from fer_lab.data.encoding import Encoder
from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.features.ferc import IMAGE_SIZE, FercEncoder
from fer_lab.models.base import Classifier, Fit, Model, ShouldStop
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Recipe
from fer_lab.training.keras_import import preload_keras
from fer_lab.training.schedules import make_cosine_schedule
from fer_lab.types import Params, PositiveFloat, PositiveFraction, PositiveInt, RecordArray

_BATCH_SIZE = 32
_PERCEPTRON_LEARNING_RATE = 0.005
_OVERHEAD_SECONDS = 4
_SECONDS_PER_IMAGE = 1.5e-3  # for all three networks


@dataclass(frozen=True)
class FercParams:
    background_layers: PositiveInt
    background_filters: PositiveInt
    vector_layers: PositiveInt
    vector_filters: PositiveInt
    learning_rate: PositiveFloat
    keep_probability: PositiveFraction


@dataclass(frozen=True)
class Ferc(Model):
    """Trains three networks in turn, each for `epochs` of `epoch_images`.

    The two CNNs learn from landmarks. Only the perceptron sees labels, and only its training is
    recorded in the curve and can be stopped early.
    """

    epochs: PositiveInt = 20
    epoch_images: PositiveInt = 1600
    enlarge_to: Annotated[int, Ge(0)] = 4000
    cpu_kernels: bool = True
    input: ClassVar[InputSpec] = InputSpec(
        IMAGE_SIZE, True, margin=0.4, landmarks=True, species="human"
    )

    def encoder(self, weights: Path, saved: Path | None = None) -> Encoder:
        return FercEncoder()

    def check(self, params: Params) -> None:
        validate_params(params, FercParams)

    def import_libraries(self) -> None:
        preload_keras()

    def estimate_seconds(self, task: Task) -> float:
        return _OVERHEAD_SECONDS + _SECONDS_PER_IMAGE * self.epochs * self.epoch_images

    def fit(self, params: Params, task: Task[RecordArray], should_stop: ShouldStop) -> Fit:
        from fer_lab.models.ferc_networks import BackgroundArchitecture, VectorArchitecture
        from fer_lab.models.ferc_training import FercTrainer

        candidate = validate_params(params, FercParams)
        start_time = time.perf_counter()
        cnn_recipe = self._make_recipe(candidate.learning_rate, candidate.keep_probability)
        trainer = FercTrainer(task)
        trainer.train_background_network(
            BackgroundArchitecture(candidate.background_layers, candidate.background_filters),
            cnn_recipe,
        )
        trainer.train_vector_network(
            VectorArchitecture(candidate.vector_layers, candidate.vector_filters), cnn_recipe
        )
        fit = trainer.train_perceptron(self._make_recipe(_PERCEPTRON_LEARNING_RATE), should_stop)
        seconds = time.perf_counter() - start_time
        return Fit(trainer.classifier, fit.curve, fit.stop, fit.device, seconds)

    def load(self, directory: Path) -> Classifier:
        from fer_lab.models.ferc_networks import FercClassifier

        return FercClassifier.load(directory)

    def _make_recipe(self, peak_rate: float, keep_probability: float | None = None) -> Recipe:
        steps_per_epoch = math.ceil(self.epoch_images / _BATCH_SIZE)
        return Recipe(
            epochs=self.epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=_BATCH_SIZE,
            learning_rate=make_cosine_schedule(peak_rate, self.epochs * steps_per_epoch),
            keep_probability=keep_probability,
            cpu_kernels=self.cpu_kernels,
        )
