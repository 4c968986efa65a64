"""The base class of single-network models. Keras is imported only to train or load one."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from fer_lab.data.task import Task
from fer_lab.execution.allocation import is_population_enabled
from fer_lab.models.base import Classifier, Fit, Model, ShouldStop
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.keras_import import preload_keras
from fer_lab.types import Params, PositiveInt

# For time estimates only: each epoch scores about this many validation images.
_VALIDATION_SAMPLE_SIZE = 256
_TRAINING_TO_INFERENCE_COST_RATIO = 3


def make_standardization_layer() -> Any:
    """Return a layer that standardizes each image by its own mean and standard deviation.

    It uses no dataset statistics, so nothing can leak between splits.
    """
    from keras import layers

    return layers.LayerNormalization(axis=(1, 2, 3), center=False, scale=False)


def scale_width(unit_count: int, width: float) -> int:
    """Return `unit_count * width`, rounded to the positive even number `mirror_weights` needs."""
    return 2 * max(round(unit_count * width / 2), 1)


@dataclass(frozen=True, kw_only=True)
class NetworkModel(Model):
    """A model that is one Keras network. A subclass defines `input` and `design`.

    An epoch has `augment.copies` times as many images as the training split, within these limits.

    Attributes:
        epoch_images: The maximum number of images in an epoch.
        epoch_copies: The maximum size of an epoch, as a multiple of the training split's.
        cpu_kernels: See `Recipe.cpu_kernels`.
    """

    is_vectorizable: ClassVar[bool] = False
    """Whether `training.population` can train this model when Keras runs on JAX."""

    epochs: PositiveInt = 200
    epoch_images: PositiveInt | None = None
    epoch_copies: PositiveInt | None = None
    cpu_kernels: bool = True

    @abstractmethod
    def design(self, params: Params, task: Task) -> tuple[Architecture, Recipe]:
        """Return the network and the hyperparameters that `params` describe."""

    @property
    def seconds_per_image(self) -> float | None:
        """The training time per image on one AMD Zen 3 core, or None if it is unknown."""
        return None

    def estimate_seconds(self, task: Task) -> float | None:
        if self.seconds_per_image is None:
            return None
        validation_size = 0 if task.validation is None else len(task.validation)
        sample_size = min(validation_size, _VALIDATION_SAMPLE_SIZE)
        validation_cost = sample_size / _TRAINING_TO_INFERENCE_COST_RATIO
        images_per_epoch = self._count_epoch_images(task) + validation_cost
        return self.seconds_per_image * self.epochs * images_per_epoch

    def import_libraries(self) -> None:
        preload_keras()

    def count_parameters(self, params: Params, task: Task) -> int | None:
        from fer_lab.training.state import count_network_parameters

        architecture, _ = self.design(params, task)
        return count_network_parameters(architecture, task)

    def fit(self, params: Params, task: Task, should_stop: ShouldStop) -> Fit:
        from fer_lab.training.loop import train_network

        if self._uses_population_trainer():
            [(_, fit)] = self.fit_population([params], task, should_stop)
            return fit
        architecture, recipe = self.design(params, task)
        recipe = replace(recipe, cpu_kernels=self.cpu_kernels and recipe.cpu_kernels)
        uses_default_loader = type(self).load is NetworkModel.load
        return train_network(
            architecture, recipe, task, should_stop, check_loadable=uses_default_loader
        )

    @property
    def supports_population(self) -> bool:
        uses_default_fit = type(self).fit is NetworkModel.fit
        return self.is_vectorizable and uses_default_fit and is_population_enabled()

    def fit_population(
        self, candidates: Sequence[Params], task: Task, should_stop: ShouldStop
    ) -> Iterator[tuple[int, Fit]]:
        if not self._uses_population_trainer():
            return super().fit_population(candidates, task, should_stop)
        from fer_lab.training.population.loop import train_population

        designs = [self.design(params, task) for params in candidates]
        return train_population(designs, task, should_stop)

    def _uses_population_trainer(self) -> bool:
        import keras

        return self.supports_population and keras.backend.backend() == "jax"

    def load(self, directory: Path) -> Classifier:
        from fer_lab.training.classifier import NetworkClassifier

        return NetworkClassifier.load(directory)

    def steps_per_epoch(self, task: Task, batch_size: int) -> int:
        """Return the number of batches that cover one epoch."""
        return math.ceil(self._count_epoch_images(task) / batch_size)

    def _count_epoch_images(self, task: Task) -> int:
        copy_count = task.augment.copies
        if self.epoch_copies is not None:
            copy_count = min(copy_count, self.epoch_copies)
        image_count = len(task.train) * copy_count
        return image_count if self.epoch_images is None else min(image_count, self.epoch_images)
