"""Applies the kernels of `fast_layers` to a Functional model. Importing this imports TensorFlow."""

from typing import Any

import keras
from keras import layers

from fer_lab.training.cpu_kernels import fast_layers

# Exact types only: a subclass may compute something else.
_ACCELERATED_TYPES = (layers.Conv2D, layers.BatchNormalization, keras.Sequential)


def accelerate_network(network: Any) -> Any:
    """Return a model that equals `network`, and that uses fast kernels in training mode.

    It shares every layer with `network`, which is unchanged. Nested models are included. Anything
    but a plain Functional model is returned as it is.
    """
    if not _is_plain_functional(network):
        return network
    return keras.models.clone_model(
        network, clone_function=lambda layer: layer, call_function=_call_accelerated
    )


def _is_plain_functional(operation: Any) -> bool:
    """A clone would lose a subclass's `call`, and the model's own activity regularizer."""
    return (
        isinstance(operation, keras.Model)
        and isinstance(operation, keras.Function)
        and type(operation).__module__.startswith("keras.")
        and operation.activity_regularizer is None
        and operation.dtype_policy.name == "float32"
    )


def _call_accelerated(operation: Any, *args: Any, **kwargs: Any) -> Any:
    """Add the node `operation(*args, **kwargs)` to the clone."""
    if _is_plain_functional(operation):
        return accelerate_network(operation)(*args, **kwargs)
    options = {name: value for name, value in kwargs.items() if value is not None}
    is_supported = (
        type(operation) in _ACCELERATED_TYPES
        and options.keys() <= {"training"}
        and len(args) == 1
        and _is_unmasked_image(args[0])
    )
    if not is_supported:
        return operation(*args, **kwargs)
    return _AcceleratedLayer(operation)(*args, **options)


def _is_unmasked_image(x: Any) -> bool:
    return (
        isinstance(x, keras.KerasTensor)
        and len(x.shape) == 4
        and getattr(x, "_keras_mask", None) is None
    )


class _AcceleratedLayer(keras.Layer):  # type: ignore[misc]
    """Computes `original`, with fast kernels in training mode."""

    def __init__(self, original: Any) -> None:
        super().__init__(autocast=False)  # `original` casts its own inputs
        self.original = original
        self.built = True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not training:
            return self.original(inputs, training=training)
        if type(self.original) is keras.Sequential:
            return fast_layers.apply_network(self.original, inputs)
        return fast_layers.apply_layers(
            [self.original], inputs, fast_layers.apply_stock_layer, per_tile_output=True
        )

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        return self.original.compute_output_spec(inputs)
