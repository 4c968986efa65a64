"""Changes how a network's stock layers compute while JAX traces them, but not what they compute."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
from keras import layers

_MAX_PATCH_CHANNELS = 3
_MATRIX_ALIGNMENT = 8  # tensor cores need dimensions that are multiples of this


def _pad_images(images: jax.Array, layer: Any, window: tuple[int, int], value: float) -> jax.Array:
    padding = jax.lax.padtype_to_pads(
        images.shape[1:3], window, layer.strides, layer.padding.upper()
    )
    return jnp.pad(images, [(0, 0), *padding, (0, 0)], constant_values=value)


def pool_by_reshaping(layer: Any, images: jax.Array) -> jax.Array:
    """Max pooling whose gradient needs no scatter, which is slow if it must be deterministic."""
    images = _pad_images(images, layer, layer.pool_size, -math.inf)
    count, height, width, channels = images.shape
    pool_height, pool_width = layer.pool_size
    rows, columns = height // pool_height, width // pool_width
    images = images[:, : rows * pool_height, : columns * pool_width]
    return images.reshape(count, rows, pool_height, columns, pool_width, channels).max((2, 4))


def convolve_patches(layer: Any, images: jax.Array, kernel: Any) -> jax.Array:
    """Convolution as a matrix product, for a first layer.

    `vmap` turns a convolution into a grouped one, which is slow with few channels in a group.
    """
    height, width, _, filters = kernel.shape
    images = _pad_images(images, layer, (height, width), 0)
    row_limit, column_limit = images.shape[1] - height + 1, images.shape[2] - width + 1
    row_stride, column_stride = layer.strides
    shifted_images = [
        images[:, top : top + row_limit : row_stride, left : left + column_limit : column_stride]
        for top in range(height)
        for left in range(width)
    ]
    matrix = keras.ops.convert_to_tensor(kernel).reshape(-1, filters)
    padding = (0, -len(matrix) % _MATRIX_ALIGNMENT)
    patches = jnp.pad(jnp.concatenate(shifted_images, -1), [(0, 0)] * 3 + [padding])
    # One product per image, so that the kernel's gradient is spread over the whole GPU.
    matrices = jnp.broadcast_to(
        jnp.pad(matrix, [padding, (0, 0)]).astype(jnp.float32),
        (len(images), patches.shape[-1], filters),
    )
    return jnp.einsum("nhwk,nkf->nhwf", patches, matrices.astype(patches.dtype))


def _is_tiled_max_pooling(layer: Any) -> bool:
    return (
        type(layer) is layers.MaxPooling2D
        and layer.data_format == "channels_last"
        and tuple(layer.strides) == tuple(layer.pool_size)
    )


def _is_narrow_convolution(layer: Any) -> bool:
    return (
        type(layer) is layers.Conv2D
        and layer.data_format == "channels_last"
        and layer.groups == 1
        and layer.dilation_rate == (1, 1)
        and layer.kernel.shape[2] <= _MAX_PATCH_CHANNELS
    )


@contextmanager
def adapt_layers(trainer: Any, dtype_policy: str) -> Iterator[None]:
    """Temporarily prepare the network of a `Trainer` for a training step under `vmap`.

    Hidden layers compute in `dtype_policy`. A final softmax is left to the loss: on JAX, Keras
    would clip the probabilities, and so lose the gradient of a confident error.
    """
    with ExitStack() as stack:

        def replace_attribute(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        *hidden_layers, output_layer = trainer.training_network.layers
        for layer in hidden_layers:
            if not isinstance(layer, layers.InputLayer):
                replace_attribute(layer, "dtype_policy", dtype_policy)
            if _is_tiled_max_pooling(layer):
                replace_attribute(layer, "call", partial(pool_by_reshaping, layer))
            elif _is_narrow_convolution(layer):
                replace_attribute(layer, "convolution_op", partial(convolve_patches, layer))
        if getattr(output_layer, "activation", None) is keras.activations.softmax:
            replace_attribute(output_layer, "activation", keras.activations.linear)
            replace_attribute(trainer, "from_logits", True)
        yield
