"""The interfaces of a model and of its trained classifier, and the result of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.encoding import Encoder
from fer_lab.data.task import ModelInput, Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.io.files import hash_value
from fer_lab.metrics.scores import score_predictions
from fer_lab.types import FloatArray, IntArray, Params

Curve = dict[str, list[float]]
"""A learning curve: one value per epoch, by metric.

The metrics are `loss`, `accuracy`, `learning_rate` and, with validation data, `validation_loss`
and `validation_accuracy`.
"""

OUTPUT_RANGE = "output_range"
"""A metric for early stopping only, which `Fit.curve` omits: the largest difference between two
validation images in the probability of one class. It is 0 if the outputs ignore the input."""
_MIN_OUTPUT_RANGE_IMAGES = 10


class Stop(NamedTuple):
    """A decision to stop training early, with the trial status and the reason to record."""

    status: str
    reason: str


ShouldStop = Callable[[Curve, int], Stop | None]
"""Called after each epoch with the curve so far and the planned epoch count. None continues."""


class Inspection(NamedTuple):
    """Diagnostic statistics and arrays of a classifier's intermediate steps, for the report."""

    statistics: dict[str, float]
    arrays: dict[str, NDArray[Any]]


class Classifier(ABC):
    """A trained model. A plug-in need not subclass this, and needs only the abstract members."""

    @abstractmethod
    def predict(self, images: ModelInput) -> FloatArray:
        """Return class probabilities of shape (n, classes), for n images or encoder records."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the files that `Model.load` reads. They must not be pickles."""

    @property
    def parameter_count(self) -> int | None:
        """The number of fitted values that prediction uses, or None if it is unknown."""
        return None

    def inspect(self, images: ModelInput) -> Inspection | None:
        """Return diagnostics for the report. Called only if the model's input has landmarks."""
        return None

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        """Return an equivalent Keras model for images of `shape`, or None if there is none."""
        return None


@dataclass(frozen=True)
class Fit:
    """The result of `Model.fit`.

    Attributes:
        classifier: It may share its weights with the process's next fit, so it is valid only
            until that fit starts.
        curve: The learning curve. It is empty for a model that does not train in epochs.
        stop: The result of `should_stop`, if training stopped early.
        device: The device that ran the training.
        seconds: The training time without a process's one-time costs, such as importing a
            library. If None, the caller times the whole trial.
    """

    classifier: Classifier
    curve: Curve = field(default_factory=dict)
    stop: Stop | None = None
    device: str = "cpu"
    seconds: float | None = None


class Model(ABC):
    """A trainable model, built from a `model` config.

    A plug-in need not subclass this, and needs only the abstract members. A subclass may narrow
    `Task` to the input that it receives, such as `Task[RecordArray]` if it has an encoder.
    """

    enlarge_to: int = 0
    """With an encoder, augmented copies are added up to about this many training rows."""

    @property
    @abstractmethod
    def input(self) -> InputSpec:
        """The size and colour of the crops that the model takes."""

    @abstractmethod
    def fit(self, params: Params, task: Task, should_stop: ShouldStop) -> Fit:
        """Train a classifier. Equal arguments must give equal results, whatever ran before.

        Args:
            params: A candidate's parameters.
            task: The data and the seed.
            should_stop: The early-stopping callback, for a model that trains in epochs.
        """

    @property
    def supports_population(self) -> bool:
        """Whether `fit_population` on a GPU is faster than one `fit` per candidate."""
        return False

    def fit_population(
        self, candidates: Sequence[Params], task: Task, should_stop: ShouldStop
    ) -> Iterator[tuple[int, Fit]]:
        """Yield the index and the fit of each of `candidates`, in any order.

        A fit equals that of `fit` up to rounding, and is valid until the next one is requested.
        """
        for index, params in enumerate(candidates):
            checkpoint = derive_checkpoint_path(task.checkpoint, [index])
            yield index, self.fit(params, replace(task, checkpoint=checkpoint), should_stop)

    @abstractmethod
    def load(self, directory: Path) -> Classifier:
        """Read the classifier that `Classifier.save` wrote to `directory`."""

    @property
    def optional_params(self) -> Params:
        """Defaults of parameters that `model.space` may name although `model.params` does not."""
        return {}

    def import_libraries(self) -> None:
        """Import what `fit` and `load` need. A worker calls this first, and more than once."""
        return

    def check(self, params: Params) -> None:
        """Raise ImpossibleCandidate, without training, if `params` cannot work."""
        return

    def count_parameters(self, params: Params, task: Task) -> int | None:
        """Return the `parameter_count` that a fit will have, or None if only training tells."""
        return None

    def estimate_seconds(self, task: Task) -> float | None:
        """Return the approximate time of one fit on one core, or None if it is unknown."""
        return None

    def encoder(self, weights: Path, saved: Path | None = None) -> Encoder | None:
        """Return an encoder, whose records `fit` and `predict` then receive instead of images.

        Args:
            weights: The directory in which downloaded weights are kept.
            saved: The saved model's directory, when the encoder is for prediction.
        """
        return None

    @property
    def seconds_to_encode(self) -> float:
        """The approximate time to encode one image on one core."""
        return 0.0

    def uses_face_crop(self, params: Params) -> bool:
        """Return False if a classifier with `params` uses only the whole frame."""
        return True


def derive_checkpoint_path(checkpoint: Path | None, indices: list[int]) -> Path | None:
    """Return the checkpoint of the candidates at `indices` of a population's `checkpoint`.

    Those that include the first candidate use `checkpoint` itself.
    """
    if checkpoint is None or 0 in indices:
        return checkpoint
    return checkpoint.with_name(hash_value([checkpoint.name, indices])[:32])


def create_encoder(model: Model, weights: Path, saved: Path | None = None) -> Encoder | None:
    """Return `model.encoder(weights, saved)`, with every member that `Encoder` declares."""
    encoder = model.encoder(weights, saved)
    return None if encoder is None else adapt_plug_in(encoder, Encoder)


def compute_epoch_metrics(labels: IntArray, probabilities: FloatArray) -> dict[str, float]:
    """Return an epoch's validation metrics, from `probabilities` of shape (images, classes)."""
    metrics = {
        "validation_accuracy": score_predictions(labels, probabilities, "accuracy"),
        "validation_loss": -score_predictions(labels, probabilities, "neg_log_loss"),
    }
    if len(labels) >= _MIN_OUTPUT_RANGE_IMAGES:
        metrics[OUTPUT_RANGE] = float(np.ptp(probabilities, axis=0).max())
    return metrics
