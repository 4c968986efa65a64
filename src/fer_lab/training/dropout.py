"""Dropout whose rate is a variable, so that a search changes it without a new trace."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

DropoutFunction = Callable[[Any, tuple[Any, ...]], Any]
"""Maps a tensor and the shape of its dropout mask to the tensor after dropout."""

_DROPOUT_TYPES = (
    layers.Dropout,
    layers.SpatialDropout1D,
    layers.SpatialDropout2D,
    layers.SpatialDropout3D,
)


def replace_dropout(network: Any, apply_dropout: DropoutFunction) -> Any:
    """Return a model that calls `apply_dropout` in place of each stock dropout layer.

    It shares every other layer with `network`, which is unchanged. Nested models are included.
    """

    def replace_layer(layer: Any) -> Any:
        # Exact types only: a subclass may compute something else.
        return _DelegatedDropout(layer, apply_dropout) if type(layer) in _DROPOUT_TYPES else layer

    return keras.models.clone_model(network, clone_function=replace_layer, recursive=True)


def _get_mask_shape(layer: Any, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the shape of the mask that `layer` draws. Axes of size 1 are broadcast."""
    if type(layer) is layers.Dropout:
        if layer.noise_shape is None:
            return input_shape
        trailing_sizes = input_shape[len(input_shape) - len(layer.noise_shape) :]
        return tuple(
            input_size if mask_size is None else mask_size
            for mask_size, input_size in zip(layer.noise_shape, trailing_sizes, strict=True)
        )
    spatial_sizes = (1,) * (len(input_shape) - 2)
    if type(layer) is not layers.SpatialDropout1D and layer.data_format == "channels_first":
        return (*input_shape[:2], *spatial_sizes)
    return (input_shape[0], *spatial_sizes, input_shape[-1])


class _DelegatedDropout(keras.Layer):  # type: ignore[misc]
    """Has the mask shape of `original`, and leaves the rate and the draws to `apply_dropout`."""

    def __init__(self, original: Any, apply_dropout: DropoutFunction) -> None:
        super().__init__(name=original.name, dtype=original.dtype_policy)
        self.activity_regularizer = original.activity_regularizer
        self.supports_masking = True
        self.original = original
        self.apply_dropout = apply_dropout
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return inputs
        return self.apply_dropout(inputs, _get_mask_shape(self.original, ops.shape(inputs)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape
