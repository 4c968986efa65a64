"""One training step, traced per architecture and batch size. Importing this imports Keras.

Every other hyperparameter is held in a variable, so that a new trial needs no new trace.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from fer_lab.models.recipe import LossName
from fer_lab.training import losses
from fer_lab.training.dropout import replace_dropout

DEVICE = keras.distribution.list_devices()[0]
_IS_TENSORFLOW = keras.backend.backend() == "tensorflow"
_IS_CPU = DEVICE.lower().startswith("cpu")

if _IS_TENSORFLOW:
    import tensorflow as tf

    from fer_lab.training.cpu_kernels import fast_graph, fast_layers

    if not _IS_CPU:
        tf.config.experimental.enable_op_determinism()


class StepMetrics(NamedTuple):
    """One batch's metrics. `loss` excludes label smoothing, penalties and regularizers."""

    loss: float
    accuracy: float


TrainStep = Callable[[NDArray[np.float32], NDArray[Any], float], StepMetrics]
"""Updates the weights, given a batch's inputs, its targets and the learning rate."""


class Trainer(keras.Model):  # type: ignore[misc]
    """Runs `network` in training mode, and defines the loss that is minimized.

    That loss is the data loss with label smoothing, plus the weight penalty, plus the network's
    own regularizers and `add_loss` terms.

    Args:
        network: A built Sequential or Functional model.
        loss_name: See `Architecture.loss`.
        l2_everywhere: See `Architecture.l2_everywhere`.
        overrides_dropout: Whether `keep_probability` replaces the network's dropout rates.
        cpu_kernels: See `Recipe.cpu_kernels`.
    """

    def __init__(
        self,
        network: Any,
        loss_name: LossName = "classes",
        l2_everywhere: bool = False,
        overrides_dropout: bool = False,
        cpu_kernels: bool = True,
    ) -> None:
        super().__init__(name="trainer", dtype="float32")
        self.network = network
        self.loss_name = loss_name
        self.from_logits = False  # true while the population trainer removes the final softmax
        self.l2_everywhere = l2_everywhere
        self.uses_cpu_kernels = cpu_kernels and _IS_TENSORFLOW and _IS_CPU
        self.keep_probability = self.add_weight(shape=(), initializer="ones", trainable=False)
        self.weight_penalty = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.label_smoothing = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.dropout_generator = keras.random.SeedGenerator(0)
        if overrides_dropout:
            network = replace_dropout(network, self._apply_dropout)
        if self.uses_cpu_kernels:
            network = fast_graph.accelerate_network(network)
        self.training_network = network
        self.built = True

    def _apply_dropout(self, x: Any, mask_shape: tuple[Any, ...]) -> Any:
        keep_probability = ops.cast(self.keep_probability, x.dtype)
        draws = keras.random.uniform(mask_shape, dtype=x.dtype, seed=self.dropout_generator)
        return x * ops.cast(draws < keep_probability, x.dtype) / keep_probability

    def call(self, x: Any) -> Any:
        if self.uses_cpu_kernels:
            predictions = fast_layers.apply_network(self.training_network, x)
        else:
            predictions = self.training_network(x, training=True)
        # A cast would drop the logits that Keras attaches to a softmax for a stable cross-entropy.
        if keras.backend.standardize_dtype(predictions.dtype) == "float32":
            return predictions
        return ops.cast(predictions, "float32")

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {
            "loss": losses.compute_data_loss(self.loss_name, y, y_pred, self.from_logits),
            "accuracy": losses.compute_accuracy(self.loss_name, y, y_pred),
        }

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        loss = losses.compute_data_loss(self.loss_name, y, y_pred, self.from_logits)
        if self.loss_name == "classes":
            loss = losses.apply_label_smoothing(
                loss, y_pred, self.label_smoothing, self.from_logits
            )
        loss += self.weight_penalty * losses.sum_squared_weights(self._list_penalized_kernels())
        for regularization_loss in self.losses:
            loss += ops.sum(ops.cast(regularization_loss, "float32"))
        return loss

    def _list_penalized_kernels(self) -> list[Any]:
        layer_type = keras.layers.Dense
        if self.l2_everywhere:
            layer_type |= keras.layers.Conv2D
        unique_layers = dict.fromkeys(_iterate_layers(self.network))
        return [layer.kernel for layer in unique_layers if isinstance(layer, layer_type)]


def _iterate_layers(model: Any) -> Iterator[Any]:
    """Yield the layers of `model`, with each nested model replaced by its layers."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _iterate_layers(layer)
        else:
            yield layer


def compile_step(trainer: Trainer, optimizer: Any, setting_names: tuple[str, ...]) -> TrainStep:
    """Attach `optimizer` to `trainer`, and return the training step for the current back end.

    Args:
        trainer: A trainer that is not yet compiled.
        optimizer: A Keras optimizer that is not yet built.
        setting_names: Attributes of `optimizer`, such as "beta_1", to replace with variables.
    """
    for name in setting_names:
        setattr(optimizer, name, optimizer.add_variable((), name=name))
    trainer.compile(optimizer)
    optimizer.build(trainer.trainable_weights)
    return _make_tensorflow_step(trainer) if _IS_TENSORFLOW else _make_keras_step(trainer)


def _make_keras_step(trainer: Trainer) -> TrainStep:
    def train_step(inputs: NDArray[np.float32], targets: NDArray[Any], rate: float) -> StepMetrics:
        trainer.optimizer.learning_rate.assign(rate)
        metrics = trainer.train_on_batch(inputs, targets, return_dict=True)
        return StepMetrics(float(metrics["loss"]), float(metrics["accuracy"]))

    return train_step


def _make_tensorflow_step(trainer: Trainer) -> TrainStep:
    """Avoids `train_on_batch`, which is slower, and whose trace depends on earlier batch sizes."""
    optimizer = trainer.optimizer
    weights = trainer.trainable_weights
    target_dtype = tf.int64 if trainer.loss_name == "classes" else tf.float32

    def update_weights(inputs: Any, targets: Any, rate: Any) -> Any:
        optimizer.learning_rate.assign(rate)
        with tf.GradientTape() as tape:
            predictions = trainer(inputs)
            loss = optimizer.scale_loss(trainer.compute_loss(inputs, targets, predictions))
        optimizer.apply(tape.gradient(loss, weights), weights)
        metrics = trainer.compute_metrics(inputs, targets, predictions)
        return tf.stack([metrics["loss"], metrics["accuracy"]])

    @lru_cache(maxsize=4)
    def trace_update(input_shape: tuple[int, ...], target_shape: tuple[int, ...]) -> Any:
        """Trace once per batch size, since the fastest convolution algorithm depends on it."""
        return tf.function(update_weights, autograph=False).get_concrete_function(
            tf.TensorSpec(input_shape), tf.TensorSpec(target_shape, target_dtype), tf.TensorSpec([])
        )

    def train_step(inputs: NDArray[np.float32], targets: NDArray[Any], rate: float) -> StepMetrics:
        traced_update = trace_update(inputs.shape, targets.shape)
        metrics = traced_update(
            tf.constant(inputs), tf.constant(targets, target_dtype), tf.constant(np.float32(rate))
        )
        loss, accuracy = metrics.numpy().tolist()
        return StepMetrics(loss, accuracy)

    return train_step
