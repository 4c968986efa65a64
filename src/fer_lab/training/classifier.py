"""A trained network as a `Classifier`. Importing this imports Keras."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from fer_lab.models.base import Classifier
from fer_lab.training.serialization import load_network, save_network
from fer_lab.types import FloatArray, IntArray

_NETWORK_FILE = "network.keras"
_VIEWS_FILE = "views.npy"
_BATCH_SIZE = 32
# Up to `_MAX_SMALL_INPUT_COUNT` inputs run in small batches, with little padding. Not one at a
# time: at a batch size of 1, oneDNN's convolution falls back to a loop that is 1000 times slower.
_SMALL_BATCH_SIZE = 2
_MAX_SMALL_INPUT_COUNT = 4


def run_network(network: Any, inputs: NDArray[Any]) -> NDArray[np.float32]:
    """Return the outputs of `network` in inference mode, one row per input.

    Batches are padded to a fixed size. That avoids retracing, and makes an output's rounding
    independent of the other inputs in its batch.
    """
    batch_size = _SMALL_BATCH_SIZE if len(inputs) <= _MAX_SMALL_INPUT_COUNT else _BATCH_SIZE
    padded_batch = np.zeros((batch_size, *inputs.shape[1:]), np.float32)
    outputs = []
    for start in range(0, len(inputs), batch_size):
        batch = inputs[start : start + batch_size]
        padded_batch[: len(batch)] = batch
        outputs.append(network.predict_on_batch(padded_batch)[: len(batch)])
    return np.concatenate(outputs)


@dataclass(frozen=True, eq=False)
class NetworkClassifier(Classifier):
    """A Keras network, optionally with test-time augmentation.

    Attributes:
        network: Maps images to class probabilities.
        views: Flat pixel indices of shape (views, height, width), from `make_views`. If given,
            probabilities are averaged over the views.
    """

    network: Any
    views: IntArray | None = None

    @classmethod
    def load(cls, directory: Path) -> Self:
        views_path = directory / _VIEWS_FILE
        views = np.load(views_path) if views_path.exists() else None
        return cls(load_network(directory / _NETWORK_FILE), views)

    def save(self, directory: Path) -> None:
        save_network(self.network, directory / _NETWORK_FILE)
        if self.views is not None:
            np.save(directory / _VIEWS_FILE, self.views)

    @property
    def parameter_count(self) -> int:
        """All weights, as `keras.Model.count_params` counts them: moving statistics too."""
        return int(self.network.count_params())

    def predict(self, images: NDArray[Any]) -> FloatArray:
        if self.views is None:
            return run_network(self.network, images).astype(np.float64)
        pixels = images.reshape(len(images), -1, images.shape[-1])
        probabilities = []
        for start in range(0, len(images), _BATCH_SIZE):
            # Shape (images, views, height, width, channels).
            view_images = pixels[start : start + _BATCH_SIZE, self.views]
            outputs = run_network(self.network, view_images.reshape(-1, *view_images.shape[2:]))
            outputs_by_view = outputs.reshape(len(view_images), len(self.views), -1)
            probabilities.append(outputs_by_view.mean(axis=1, dtype=np.float64))
        return np.concatenate(probabilities)

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        # `training=False` is explicit because random augmentation layers default to True.
        images = keras.Input(shape, name="pictures")  # the input name of exported ONNX graphs
        if self.views is None:
            return keras.Model(images, self.network(images, training=False))
        height, width, channels = shape
        view_count, view_height, view_width = self.views.shape
        pixels = ops.reshape(images, (-1, height * width, channels))
        view_pixels = ops.take(pixels, self.views.ravel(), axis=1)
        view_images = ops.reshape(view_pixels, (-1, view_height, view_width, channels))
        outputs = self.network(view_images, training=False)
        outputs_by_view = ops.reshape(outputs, (-1, view_count, outputs.shape[-1]))
        return keras.Model(images, ops.mean(outputs_by_view, axis=1))
