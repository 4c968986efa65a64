"""A faster training-mode forward pass for CPUs. Importing this imports TensorFlow.

A kernel uses the stock layer's weights, and replaces the layer only where both compute the same
function. Their outputs and gradients differ by rounding.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from fer_lab.training.cpu_kernels import fast_lstm
from fer_lab.training.cpu_kernels.convolution_plan import (
    ConvolutionShape,
    select_algorithm,
    should_pair_columns,
)
from fer_lab.training.cpu_kernels.fast_convolution import convolve, convolve_column_pairs

_MONOTONIC_ACTIVATIONS = (keras.activations.linear, keras.activations.relu, keras.activations.tanh)


def apply_network(network: Any, inputs: Any) -> Any:
    """Return `network(inputs, training=True)`, with fast kernels if it is a plain Sequential."""
    is_plain_sequential = (
        type(network) is keras.Sequential
        and network.activity_regularizer is None
        and network.inputs[0].dtype == "float32"
        and inputs.shape.is_compatible_with(network.input_shape)
    )
    if not is_plain_sequential:
        return network(inputs, training=True)
    return apply_layers(network.layers, inputs, apply_stock_layer)


def apply_stock_layer(layer: keras.Layer, x: Any) -> Any:
    return layer(x, training=True)


def apply_layers(
    layers: Sequence[keras.Layer],
    x: Any,
    fallback: Callable[[keras.Layer, Any], Any],
    per_tile_output: bool = False,
) -> Any:
    """Apply `layers` in order, in training mode.

    Args:
        layers: Built layers.
        x: A batch. Its static size determines which convolution algorithm is the fastest.
        fallback: Applies a layer that has no faster kernel.
        per_tile_output: See `make_winograd_algorithm`. It is faster, but changes the rounding, so
            Sequential networks, which include the papers', keep their results without it.
    """
    remaining = deque(layers)
    while remaining:
        layer = remaining.popleft()
        if not (_is_replaceable(layer) and _is_supported_input(x)):
            x = fallback(layer, x)
        elif convolution := _select_convolution(layer, x, per_tile_output):
            x = convolution(x, tf.convert_to_tensor(layer.kernel))
            if remaining and _can_pool_before_activation(layer, remaining[0]):
                x = fallback(remaining.popleft(), x)
            if layer.use_bias:
                x = tf.nn.bias_add(x, layer.bias)
            x = layer.activation(x)
        elif _is_fusable_batch_normalization(layer, x):
            x = _apply_fused_batch_normalization(layer, x)
        elif fast_lstm.is_supported(layer, batch_size=x.shape[0]):
            x = fast_lstm.apply_bidirectional(layer, x)
        else:
            x = fallback(layer, x)
    return x


def _is_replaceable(layer: Any) -> bool:
    """A kernel bypasses `Layer.__call__`, which casts inputs and regularizes outputs."""
    return layer.dtype_policy.name == "float32" and layer.activity_regularizer is None


def _is_supported_input(x: Any) -> bool:
    return (
        tf.is_tensor(x)
        and x.dtype == tf.float32
        and x.shape.is_fully_defined()
        and getattr(x, "_keras_mask", None) is None  # set by layers such as Masking
    )


def _can_pool_before_activation(convolution: Any, next_layer: Any) -> bool:
    """Max pooling commutes with a bias and a monotonic activation, and leaves less to activate."""
    return (
        convolution.activation in _MONOTONIC_ACTIVATIONS
        and type(next_layer) is keras.layers.MaxPooling2D
        and next_layer.data_format == "channels_last"
        and _is_replaceable(next_layer)
    )


def _select_convolution(
    layer: Any, x: Any, per_tile_output: bool
) -> Callable[[Any, Any], Any] | None:
    """Return a faster function of (images, kernel), or None if `layer` has none."""
    is_supported = (
        type(layer) is keras.layers.Conv2D
        and layer.data_format == "channels_last"
        and layer.padding == "same"
        and layer.kernel_size in ((3, 3), (5, 5))
        and layer.strides == layer.dilation_rate == (1, 1)
        and layer.groups == 1
        and x.shape[1] == x.shape[2]
    )
    if not is_supported:
        return None
    batch_size, image_size, _, channels = x.shape
    shape = ConvolutionShape(batch_size, image_size, channels, layer.filters, layer.kernel_size[0])
    if algorithm := select_algorithm(shape, per_tile_output):
        return partial(convolve, algorithm)
    return convolve_column_pairs if should_pair_columns(shape) else None


def _is_fusable_batch_normalization(layer: Any, x: Any) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and len(x.shape) == 4
        and layer.axis in (-1, 3)
        and layer.trainable
        and layer.center
        and layer.scale
        and not layer.renorm
    )


def _apply_fused_batch_normalization(layer: Any, x: Any) -> Any:
    """Normalize `x`, and update the layer's moving statistics."""
    fused = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=layer.gamma, offset=layer.beta, mean=[], variance=[], epsilon=layer.epsilon
    )
    values_per_channel = tf.cast(tf.size(x) // x.shape[3], tf.float32)
    # The op applies Bessel's correction, and Keras does not.
    variance = fused.batch_variance * ((values_per_channel - 1) / values_per_channel)
    _update_moving_average(layer.moving_mean, fused.batch_mean, layer.momentum)
    _update_moving_average(layer.moving_variance, variance, layer.momentum)
    return fused.y


def _update_moving_average(average: Any, value: Any, momentum: float) -> None:
    average.assign(average * momentum + value * (1 - momentum))
