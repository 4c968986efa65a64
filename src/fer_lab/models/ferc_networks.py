"""FERC's three networks, and the classifier that chains them. Importing this imports Keras.

`planes` has shape (n, SIDE, SIDE, 5): red, green, blue, the skin mask and the Hough map. `masks`
has shape (n, SIDE, SIDE, 1), and holds each pixel's probability of belonging to the face.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from fer_lab.faces.geometry import LANDMARKS_BY_DISTANCE
from fer_lab.features.ferc import IMAGE_SIZE, SKIN_PLANE
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.models.base import Classifier, Inspection
from fer_lab.models.network_model import make_standardization_layer
from fer_lab.models.recipe import Architecture, LossName
from fer_lab.training.classifier import run_network
from fer_lab.training.serialization import load_network, save_network
from fer_lab.types import FloatArray, RecordArray

Array = NDArray[Any]
NetworkCaller = Callable[[Any, Any], Any]
"""Applies a network to its inputs: eagerly to predict, or symbolically to export."""

_NETWORK_NAMES = ("background", "vector", "perceptron")
_STATISTICS_FILE = "usual.npz"
_PLANE_COUNT = 5
_DILATION_RATES = (1, 2, 4, 1)
_POOLING_COUNT = 2
_PERCEPTRON_UNITS = 32
_MIN_SIDE_AREA_RATIO = 0.5  # a side with less of the other side's area counts as occluded
_MASK_THRESHOLD = 0.5
_AREA_EPSILON = 1e-6
_MAP_BATCH_SIZE = 256
_INSPECTED_IMAGE_COUNT = 6
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class _FercArchitecture(Architecture):
    def optimizer(self) -> Any:
        return keras.optimizers.Adam(global_clipnorm=1.0)


def _make_convolution(filters: int, dilation_rate: int = 1) -> Any:
    return layers.Conv2D(
        filters,
        kernel_size=3,
        padding="same",
        dilation_rate=dilation_rate,
        activation="leaky_relu",  # with so few filters, one dead ReLU could block the network
        kernel_initializer="he_normal",
    )


@dataclass(frozen=True)
class BackgroundArchitecture(_FercArchitecture):
    """Predicts the face mask.

    With half the resolution and dilations, four small layers cover most of a head.
    """

    layer_count: int
    filters: int
    loss: ClassVar[LossName] = "mask"

    def build(self, classes: int) -> Any:
        stack = [
            keras.Input((IMAGE_SIZE, IMAGE_SIZE, _PLANE_COUNT + 1)),  # with the mean mask
            layers.AveragePooling2D(2),
            layers.Rescaling(1 / 128, -1),
        ]
        for depth in range(self.layer_count):
            dilation_rate = _DILATION_RATES[depth % len(_DILATION_RATES)]
            stack.append(_make_convolution(self.filters, dilation_rate))
        stack.append(layers.Conv2D(1, 1))
        stack.append(layers.UpSampling2D(interpolation="bilinear"))
        stack.append(layers.Activation("sigmoid"))
        return keras.Sequential(stack)


@dataclass(frozen=True)
class VectorArchitecture(_FercArchitecture):
    """Regresses the standardized expressional vector from a face without its background."""

    layer_count: int
    filters: int
    loss: ClassVar[LossName] = "values"

    def build(self, classes: int) -> Any:
        stack = [keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1)), make_standardization_layer()]
        for depth in range(max(self.layer_count, _POOLING_COUNT)):
            if depth < self.layer_count:
                stack.append(_make_convolution(self.filters))
            if depth < _POOLING_COUNT:
                stack.append(layers.MaxPooling2D())
        stack.append(layers.Flatten())
        stack.append(layers.Dropout(0.5))  # `keep_probability` replaces this rate
        stack.append(layers.Dense(classes, kernel_initializer="zeros"))
        return keras.Sequential(stack)


@dataclass(frozen=True)
class PerceptronArchitecture(_FercArchitecture):
    """Classifies the standardized expressional vector."""

    def build(self, classes: int) -> Any:
        return keras.Sequential(
            [
                keras.Input((2 * len(LANDMARKS_BY_DISTANCE),)),
                layers.Dense(_PERCEPTRON_UNITS, activation="tanh"),
                layers.Dense(classes, activation="softmax"),
            ]
        )


def map_batches(function: Callable[[Array], Any], planes: Array) -> Array:
    """Apply `function` to `planes` in batches, which bounds the memory that it uses."""
    starts = range(0, len(planes), _MAP_BATCH_SIZE)
    return np.concatenate([function(planes[start : start + _MAP_BATCH_SIZE]) for start in starts])


def _call_eagerly(network: Any, inputs: Any) -> Any:
    return ops.convert_to_tensor(run_network(network, np.asarray(inputs)))


def _compute_mean_iou(masks: Array, true_masks: Array) -> float:
    intersections = np.logical_and(masks, true_masks).sum(axis=(1, 2))
    unions = np.logical_or(masks, true_masks).sum(axis=(1, 2))
    return float(np.mean(intersections / np.maximum(unions, 1)))


class TrainingStatistics(NamedTuple):
    """The training faces' mean mask, and the mean and standard deviation of their vectors."""

    mask: Array
    mean: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class FercClassifier(Classifier):
    """The steps between the networks are Keras operations, so that they are exported too."""

    networks: dict[str, Any]
    statistics: TrainingStatistics

    @classmethod
    def load(cls, directory: Path) -> Self:
        networks = {name: load_network(directory / f"{name}.keras") for name in _NETWORK_NAMES}
        return cls(networks, TrainingStatistics(**read_arrays(directory / _STATISTICS_FILE)))

    def save(self, directory: Path) -> None:
        for name, network in self.networks.items():
            save_network(network, directory / f"{name}.keras")
        write_arrays(directory / _STATISTICS_FILE, self.statistics._asdict())

    @property
    def parameter_count(self) -> int:
        return sum(int(network.count_params()) for network in self.networks.values())

    def append_mean_mask(self, planes: Any) -> Any:
        """Add the mean mask as a sixth plane, which tells a convolution each pixel's position."""
        planes = ops.cast(planes, "float32")
        mean_mask = np.float32(np.floor(255 * self.statistics.mask[..., None]))
        mask_plane = 0 * planes[..., :1] + mean_mask  # broadcasts to a symbolic batch size
        return ops.concatenate([planes, mask_plane], axis=-1)

    def predict_masks(self, planes: Any, call: NetworkCaller = _call_eagerly) -> Any:
        return call(self.networks["background"], self.append_mean_mask(planes))

    def remove_background(self, planes: Any, masks: Any) -> Any:
        """Return grey faces of shape (n, SIDE, SIDE, 1), with zero mean and a zero background."""
        weighted_colours = ops.cast(planes[..., :3], "float32") * _LUMA_WEIGHTS
        grey = ops.sum(weighted_colours, axis=-1, keepdims=True)
        face_sum = ops.sum(grey * masks, axis=(1, 2), keepdims=True)
        face_area = ops.sum(masks, axis=(1, 2), keepdims=True)
        return (grey - face_sum / (face_area + _AREA_EPSILON)) * masks

    def predict_vectors(self, planes: Any, masks: Any, call: NetworkCaller = _call_eagerly) -> Any:
        """Return standardized vectors. An occluded side of the face is copied from the other."""
        vectors = call(self.networks["vector"], self.remove_background(planes, masks))
        left, right = ops.split(vectors, 2, axis=1)
        left_masks, right_masks = ops.split(masks, 2, axis=2)
        left_area = ops.sum(left_masks, axis=(1, 2))
        right_area = ops.sum(right_masks, axis=(1, 2))
        filled_left = ops.where(left_area < _MIN_SIDE_AREA_RATIO * right_area, right, left)
        filled_right = ops.where(right_area < _MIN_SIDE_AREA_RATIO * left_area, left, right)
        return ops.concatenate([filled_left, filled_right], axis=1)

    def compute_vectors(self, planes: Array) -> Array:
        """Run both CNNs, and return standardized vectors of shape (n, 24)."""
        return map_batches(
            lambda batch: self.predict_vectors(batch, self.predict_masks(batch)), planes
        )

    def predict(self, images: RecordArray) -> FloatArray:
        vectors = self.compute_vectors(images["planes"][:, 0])
        return run_network(self.networks["perceptron"], vectors).astype(np.float64)

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        """Return one model from the five planes to class probabilities. `shape` is ignored."""
        planes = keras.Input((IMAGE_SIZE, IMAGE_SIZE, _PLANE_COUNT), name="planes")
        masks = self.predict_masks(planes, operator.call)
        vectors = self.predict_vectors(planes, masks, operator.call)
        return keras.Model(planes, self.networks["perceptron"](vectors))

    def inspect(self, images: RecordArray) -> Inspection:
        records = images[:, 0]
        planes = records["planes"]
        true_masks = records["mask"]
        true_vectors = records["vector"]
        statistics = self.statistics
        masks = map_batches(self.predict_masks, planes)[..., 0]
        vectors = self.compute_vectors(planes) * statistics.deviation + statistics.mean
        squared_error = np.nanmean((vectors - true_vectors) ** 2)
        baseline_squared_error = np.nanmean((statistics.mean - true_vectors) ** 2)
        scores = {
            "mask_iou": _compute_mean_iou(masks > _MASK_THRESHOLD, true_masks),
            "skin_threshold_iou": _compute_mean_iou(planes[..., SKIN_PLANE] > 0, true_masks),
            "mean_mask_iou": _compute_mean_iou(statistics.mask[None] > _MASK_THRESHOLD, true_masks),
            "vector_r2": float(1 - squared_error / baseline_squared_error),
        }
        sample_size = min(_INSPECTED_IMAGE_COUNT, len(planes))
        indices = np.linspace(0, len(planes) - 1, sample_size).astype(int)
        arrays = {
            "ferc_planes": planes[indices],
            "ferc_masks": masks[indices],
            "ferc_true_masks": true_masks[indices],
            "ferc_vectors": vectors[indices],
            "ferc_true_vectors": true_vectors[indices],
        }
        return Inspection(scores, arrays)
