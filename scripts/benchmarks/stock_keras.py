"""A trial in stock Keras: fer_lab's network, optimizer, batches and views, under `model.fit`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.task import Examples, Task
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.types import FloatArray, ImageArray, IntArray

_PREDICTION_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class StockClassifier:
    """Predicts in batches of one shape, so that the epochs and the final score share one trace."""

    network: Any
    views: IntArray | None

    def _run_network(self, images: ImageArray) -> FloatArray:
        padding = [(0, -len(images) % _PREDICTION_BATCH_SIZE), (0, 0), (0, 0), (0, 0)]
        batches = np.pad(images, padding).reshape(-1, _PREDICTION_BATCH_SIZE, *images.shape[1:])
        outputs = [self.network.predict_on_batch(batch.astype(np.float32)) for batch in batches]
        return np.concatenate(outputs)[: len(images)]

    def predict(self, images: ImageArray, view_count: int | None = None) -> FloatArray:
        """Return the mean probabilities of the first `view_count` views, or of all."""
        if self.views is None:
            return self._run_network(images)
        pixels = images.reshape(len(images), -1, images.shape[-1])
        outputs = [self._run_network(pixels[:, view]) for view in self.views[:view_count]]
        return np.asarray(np.mean(outputs, axis=0))

    def measure_accuracy(self, examples: Examples, view_count: int | None = None) -> float:
        predicted = self.predict(examples.images, view_count).argmax(axis=1)
        return float(np.mean(predicted == examples.labels))

    def save_weights(self, path: Path) -> None:
        np.savez(path, *self.network.get_weights())

    def load_weights(self, path: Path) -> None:
        self.network.set_weights(list(np.load(path).values()))


ShouldPrune = Callable[[int, StockClassifier], bool]
"""Given the one-based epoch that has ended and the classifier, returns whether to stop training."""


def disable_autotune(dataset: Any) -> Any:
    """Return the `tf.data` dataset without autotuning.

    Otherwise `fit` ends by joining the tuner's thread, whose sleep doubles: 21 s become 41 s.
    """
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def _configure_optimizer(optimizer: Any, recipe: Recipe) -> Any:
    """Return an optimizer like `optimizer`, with the recipe's schedule and settings."""
    import keras

    step_count = recipe.epochs * recipe.steps_per_epoch
    rates = [recipe.learning_rate(step) for step in range(step_count)]
    rate_table = keras.ops.convert_to_tensor(rates, "float32")

    class TabulatedSchedule(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
        def __call__(self, step: Any) -> Any:
            return keras.ops.take(rate_table, keras.ops.minimum(step, step_count - 1))

    configured = type(optimizer)(**optimizer.get_config() | {"learning_rate": TabulatedSchedule()})
    for name, value in recipe.optimizer_settings.items():
        setattr(configured, name, value)
    return configured


def _make_training_dataset(task: Task, recipe: Recipe, image_shape: tuple[int, ...]) -> Any:
    """Whole epochs are loaded, so that Python is not called at every step."""
    import tensorflow as tf

    augment = task.augment.scale(recipe.augment_strength)
    batches = replace(task, augment=augment).batches(recipe.batch_size)
    one_hot_rows = np.eye(task.classes, dtype=np.float32)

    def collect_epoch() -> tuple[NDArray[Any], NDArray[Any]]:
        epoch_batches = [next(batches) for _ in range(recipe.steps_per_epoch)]
        images = np.array([batch.images for batch in epoch_batches])
        labels = np.array([batch.labels for batch in epoch_batches])
        return images, one_hot_rows[labels]

    def load_epoch(_: Any) -> tuple[Any, Any]:
        images, labels = tf.numpy_function(collect_epoch, [], [tf.uint8, tf.float32])
        batch_shape = (recipe.steps_per_epoch, recipe.batch_size)
        images.set_shape(batch_shape + image_shape)
        labels.set_shape((*batch_shape, task.classes))
        return images, labels

    # Not `from_generator`, which lowers glibc's trim threshold and so adds page faults.
    epochs = tf.data.Dataset.range(1).repeat().map(load_epoch)
    return disable_autotune(epochs.unbatch())


def fit_network(
    architecture: Architecture, recipe: Recipe, task: Task, should_prune: ShouldPrune
) -> StockClassifier:
    """Train until the last epoch, a non-finite loss or `should_prune`."""
    import keras

    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(task.seed)
    network = architecture.build(task.classes)
    network.compile(
        _configure_optimizer(architecture.optimizer(), recipe),
        keras.losses.CategoricalCrossentropy(label_smoothing=recipe.label_smoothing),
        steps_per_execution=recipe.steps_per_epoch,
    )
    classifier = StockClassifier(network, recipe.views)

    def check_stopping(epoch: int, logs: dict[str, float]) -> None:
        has_diverged = not math.isfinite(logs["loss"])
        network.stop_training = has_diverged or should_prune(epoch + 1, classifier)

    network.fit(
        _make_training_dataset(task, recipe, network.input_shape[1:]),
        epochs=recipe.epochs,
        steps_per_epoch=recipe.steps_per_epoch,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=check_stopping)],
        shuffle=False,
        verbose=0,
    )
    return classifier
