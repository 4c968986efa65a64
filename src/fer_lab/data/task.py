"""The training and validation data that a model receives. It never includes test data.

The type parameter of `Examples` and `Task` states what `Examples.images` holds:

    Task[ImageArray]    Pixels of shape (n, size, size, channels).
    Task[FaceAndFrame]  Pixels of shape (n, size, 2 * size, channels), for `InputSpec.with_frame`.
    Task[RecordArray]   Records of shape (n, copies), for a model with an encoder.
    Task                Any of these, in code that is independent of the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar  # `default` is in `typing` from Python 3.13

from fer_lab.data.augmentation import Augment, apply_warps
from fer_lab.types import FloatArray, ImageArray, IntArray, RecordArray

ModelInput = NDArray[Any]
"""What a classifier takes: pixels, or records if its model has an encoder."""

InputT = TypeVar("InputT", bound=ModelInput, default=ModelInput, covariant=True)

# Identifiers of independent random streams, each seeded with [task.seed, identifier].
_TRAINING_STREAM = 1
_SUBSET_STREAM = 4


@dataclass(frozen=True, eq=False)
class Examples(Generic[InputT]):
    """Model inputs and their labels.

    Attributes:
        images: One row per image. Records have one column per copy: column 0 encodes the image
            itself, and the others encode augmented copies of it.
        labels: Class indices, of shape (n,).
    """

    images: InputT
    labels: IntArray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_encoded(self) -> bool:
        """True if `images` holds records, and False if it holds pixels."""
        return self.images.dtype.names is not None

    def select(self, indices: IntArray) -> "Examples[InputT]":
        """Return a copy of the rows at `indices`."""
        return Examples(cast(InputT, self.images[indices]), self.labels[indices])


@dataclass(frozen=True, eq=False)
class Task(Generic[InputT]):
    """The data and settings of one fit.

    Attributes:
        train: The training examples, without augmentation.
        validation: None in a final fit, which trains on the validation examples as well.
        classes: The number of classes. `train` may lack some of them.
        augment: The augmentation and class balancing of the training examples.
        seed: The seed of every random draw in the fit.
        checkpoint: A file in which a long fit may save its state, in order to resume.
    """

    train: Examples[InputT]
    validation: Examples[InputT] | None
    classes: int
    augment: Augment
    seed: int
    checkpoint: Path | None = None

    def merge_validation(self) -> Self:
        """Return the task of a final fit, with the validation examples appended to `train`."""
        if self.validation is None:
            return self
        images = np.concatenate([self.train.images, self.validation.images])
        labels = np.concatenate([self.train.labels, self.validation.labels])
        return replace(self, train=Examples(cast(InputT, images), labels), validation=None)

    def sample_subset(self, size: int | None) -> Self:
        """Return the task with a stratified sample of about `size` training examples.

        Every class keeps at least one example. If `size` is None, all examples are kept.
        """
        if size is None or size >= len(self.train):
            return self
        labels = self.train.labels
        rng = np.random.default_rng([self.seed, _SUBSET_STREAM])
        class_samples = []
        for label in np.unique(labels):
            class_indices = rng.permutation(np.flatnonzero(labels == label))
            sample_size = max(round(size * len(class_indices) / len(labels)), 1)
            class_samples.append(class_indices[:sample_size])
        indices = np.sort(np.concatenate(class_samples))
        return replace(self, train=self.train.select(indices))

    def replace_labels(self, labels: IntArray) -> Self:
        """Return the task with `labels` as its training labels."""
        return replace(self, train=replace(self.train, labels=labels))

    def records(self: "Task[RecordArray]") -> tuple[RecordArray, IntArray]:
        """Return the record and the label of every copy of every training image.

        Both have shape (n * copies,). With `augment.balance`, n includes repeated images.
        """
        rng = np.random.default_rng([self.seed, _TRAINING_STREAM])
        train = self.train.select(self.augment.sample_indices(self.train.labels, rng))
        copy_count = train.images.shape[1]
        return train.images.ravel(), train.labels.repeat(copy_count)

    def batches(self: "Task[ImageArray]", size: int) -> Iterator[Examples[ImageArray]]:
        """Yield shuffled and augmented batches of `size` training examples, without end.

        The sequence depends only on the task and `size`, so trials are comparable.
        """
        for indices, warps in self.plan_batches(size):
            batch = self.train.select(indices)
            yield Examples(apply_warps(batch.images, warps), batch.labels)

    def plan_batches(self, size: int) -> Iterator[tuple[IntArray, FloatArray | None]]:
        """Yield the row indices and the warps of each of `batches`, without reading a pixel."""
        rng = np.random.default_rng([self.seed, _TRAINING_STREAM])
        pending_indices = np.empty(0, np.int64)
        while True:
            while len(pending_indices) < size:
                epoch_indices = rng.permutation(self.augment.sample_indices(self.train.labels, rng))
                pending_indices = np.concatenate([pending_indices, epoch_indices])
            indices, pending_indices = pending_indices[:size], pending_indices[size:]
            yield indices, self.augment.draw_warps(size, self.train.images.shape[1], rng)

    @property
    def chance_level_loss(self) -> float:
        """The training cross-entropy of a model that always predicts the class prior."""
        _, class_counts = np.unique(self.train.labels, return_counts=True)
        if self.augment.balance:
            return float(np.log(len(class_counts)))
        prior = class_counts / class_counts.sum()
        return float(-prior @ np.log(prior))
