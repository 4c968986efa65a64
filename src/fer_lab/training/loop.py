"""The training loop of every network. Importing this imports Keras."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.task import Examples, Task
from fer_lab.models.base import OUTPUT_RANGE, Curve, Fit, ShouldStop, compute_epoch_metrics
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.checkpoint import Checkpoint
from fer_lab.training.classifier import NetworkClassifier
from fer_lab.training.serialization import require_loadable
from fer_lab.training.state import prepare_training_state
from fer_lab.training.step import DEVICE, TrainStep
from fer_lab.types import IntArray

_MIN_VALIDATION_SAMPLE_SIZE = 256  # of the sample that each epoch is scored on
_TRAINING_IMAGES_PER_VALIDATION_IMAGE = 10
_CROP_RANDOM_STREAM = 5  # distinct from the streams that `Task` derives from its seed


class _TrainingTimer:
    """Measures training from the end of its first step, which may trace the network."""

    def __init__(self, restored_seconds: float) -> None:
        self._restored_seconds = restored_seconds
        self._start_time: float | None = None

    def start_once(self) -> None:
        if self._start_time is None:
            self._start_time = time.perf_counter()

    @property
    def seconds(self) -> float:
        if self._start_time is None:
            return self._restored_seconds
        return self._restored_seconds + time.perf_counter() - self._start_time


def train_network(
    architecture: Architecture,
    recipe: Recipe,
    task: Task,
    should_stop: ShouldStop,
    check_loadable: bool = False,
) -> Fit:
    """Train a network, resuming from `task.checkpoint` if that exists.

    Args:
        architecture: The network. It may be duck-typed.
        recipe: The hyperparameters.
        task: The examples and the seed.
        should_stop: Called after each epoch.
        check_loadable: Whether to refuse at once a network that `load_network` would refuse.

    Returns:
        A fit with a `NetworkClassifier`, whose weights the next fit of an equal architecture
        overwrites.
    """
    state = prepare_training_state(adapt_plug_in(architecture, Architecture), recipe, task)
    network = state.trainer.network
    if check_loadable:
        require_loadable(network)
    checkpoint = Checkpoint(task.checkpoint, state.variables)
    curve = checkpoint.restore()
    first_epoch = len(curve.get("loss", ()))
    task = replace(task, augment=task.augment.scale(recipe.augment_strength))
    batches = _generate_batches(task, recipe.batch_size, network.input_shape[1])
    batches = islice(batches, first_epoch * recipe.steps_per_epoch, None)
    validation_sample = sample_validation_examples(task, recipe)
    # Epochs are scored on the first view only, at a fraction of the cost of all views.
    first_view = None if recipe.views is None else recipe.views[:1]
    epoch_classifier = NetworkClassifier(network, first_view)
    timer = _TrainingTimer(checkpoint.restored_seconds)

    stop = None
    for epoch in range(first_epoch, recipe.epochs):
        metrics = _train_epoch(state.train_step, recipe, epoch, batches, timer)
        if validation_sample is not None:
            probabilities = epoch_classifier.predict(validation_sample.images)
            metrics |= compute_epoch_metrics(validation_sample.labels, probabilities)
        append_to_curve(curve, metrics)
        stop = should_stop(curve, recipe.epochs)
        if stop:
            break
        if epoch + 1 < recipe.epochs:
            checkpoint.save_if_due(curve, timer.seconds)

    curve.pop(OUTPUT_RANGE, None)
    # As in `keras.Model.fit`: an optimizer with `use_ema` leaves the averaged weights.
    state.trainer.optimizer.finalize_variable_values(state.trainer.trainable_weights)
    return Fit(NetworkClassifier(network, recipe.views), curve, stop, DEVICE, timer.seconds)


def _train_epoch(
    train_step: TrainStep,
    recipe: Recipe,
    epoch: int,
    batches: Iterator[Examples],
    timer: _TrainingTimer,
) -> dict[str, float]:
    """Return the mean loss and accuracy, and the last rate. A non-finite loss ends the epoch."""
    step_metrics = []
    first_step = epoch * recipe.steps_per_epoch
    for step in range(first_step, first_step + recipe.steps_per_epoch):
        learning_rate = recipe.learning_rate(step)
        batch = next(batches)
        metrics = train_step(batch.images.astype(np.float32), batch.labels, learning_rate)
        step_metrics.append(metrics)
        timer.start_once()
        if not math.isfinite(metrics.loss):
            break
    loss, accuracy = np.mean(step_metrics, axis=0).tolist()
    return {"loss": loss, "accuracy": accuracy, "learning_rate": learning_rate}


def append_to_curve(curve: Curve, metrics: dict[str, float]) -> None:
    for name, value in metrics.items():
        curve.setdefault(name, []).append(value)


def generate_crop_offsets(task: Task, batch_size: int, input_size: int) -> Iterator[IntArray]:
    """Yield the (left, top) of each random crop of a batch, as an array of shape (n, 2)."""
    rng = np.random.default_rng([task.seed, _CROP_RANDOM_STREAM])
    while True:
        yield rng.integers(task.train.images.shape[1] - input_size + 1, size=(batch_size, 2))


def _generate_batches(task: Task, batch_size: int, input_size: int | None) -> Iterator[Examples]:
    """Yield the task's batches, randomly cropped if the network's `input_size` is smaller."""
    if input_size is None or input_size == task.train.images.shape[1]:
        yield from task.batches(batch_size)
        return
    crop_offsets = generate_crop_offsets(task, batch_size, input_size)
    for batch, offsets in zip(task.batches(batch_size), crop_offsets, strict=True):
        crops = [
            image[top : top + input_size, left : left + input_size]
            for image, (left, top) in zip(batch.images, offsets, strict=True)
        ]
        yield replace(batch, images=np.array(crops))


def sample_validation_examples(task: Task, recipe: Recipe) -> Examples | None:
    """Return evenly spaced validation examples. They only draw the curve, not the trial's score."""
    if task.validation is None:
        return None
    epoch_size = recipe.steps_per_epoch * recipe.batch_size
    sample_size = max(
        epoch_size // _TRAINING_IMAGES_PER_VALIDATION_IMAGE, _MIN_VALIDATION_SAMPLE_SIZE
    )
    validation_size = len(task.validation)
    positions = np.linspace(0, validation_size - 1, min(sample_size, validation_size))
    return task.validation.select(positions.round().astype(int))
