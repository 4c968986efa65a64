"""Selects the fastest algorithm for training a convolution.

The choice comes from a cost model and never from timing, so that runs are reproducible.
"""

import math
from functools import partial
from typing import NamedTuple

import cv2

from fer_lab.training.cpu_kernels.bilinear import (
    Algorithm,
    Transform,
    make_complex_dft_algorithm,
    make_gauss_dft_algorithm,
    make_winograd_algorithm,
    transpose_transform,
)

# Nanoseconds for the forward and both backward passes, fitted to 100 shapes on one AMD Zen 3 core.
_DIRECT_COST_PER_PRODUCT = 0.078
_DIRECT_COST_PER_WEIGHT = 7.0
_DIRECT_OVERHEAD = 4e5
_TRANSFORM_COST_PER_PRODUCT = 0.051
_POINTWISE_COST_PER_PRODUCT = 0.092
_POINTWISE_COST_PER_VALUE = 2.0
_POINTWISE_COST_PER_WEIGHT = 4.2

_MIN_DIRECT_COST = 1e6  # below this, the saving does not repay the longer trace
_MIN_SPEEDUP = 1.15  # allows for the cost model's error, in favour of the stock layer
_VECTOR_LANES = 8  # fewer channels cost as much as a full vector
_MAX_UNPADDED_CHANNELS = 3  # oneDNN has a dedicated kernel for an image's one to three channels
_MAX_TRANSFORMED_WEIGHTS = 2**25  # a transformed kernel and its gradient each stay within 128 MB
_MIN_PAIRED_IMAGE_SIZE = 12
_CPU_AVX512_SKX = 256  # OpenCV's feature identifier


class ConvolutionShape(NamedTuple):
    """A 'same' convolution at stride 1, of square images with an odd, square kernel."""

    batch_size: int
    image_size: int
    channels: int
    filters: int
    kernel_size: int


def select_algorithm(shape: ConvolutionShape, per_tile_output: bool = False) -> Algorithm | None:
    """Return the fastest algorithm, or None if direct convolution is about as fast.

    `per_tile_output` is that of `make_winograd_algorithm`.
    """
    algorithms = [
        make_winograd_algorithm(shape.image_size, shape.kernel_size, per_tile_output),
        make_complex_dft_algorithm(shape.image_size, shape.kernel_size),
        make_gauss_dft_algorithm(shape.image_size, shape.kernel_size),
    ]
    candidates = [
        algorithm
        for algorithm in algorithms
        if _count_transformed_weights(shape, algorithm) <= _MAX_TRANSFORMED_WEIGHTS
    ]
    if not candidates:
        return None
    fastest = min(candidates, key=partial(_estimate_transformed_cost, shape))
    # On images smaller than the kernel, oneDNN falls back to a loop that is 100 times slower.
    if shape.image_size < shape.kernel_size:
        return fastest
    direct_cost = _estimate_direct_cost(shape)
    transformed_cost = _estimate_transformed_cost(shape, fastest)
    is_faster = _MIN_SPEEDUP * transformed_cost < direct_cost + _DIRECT_OVERHEAD
    return fastest if is_faster and direct_cost > _MIN_DIRECT_COST else None


def should_pair_columns(shape: ConvolutionShape) -> bool:
    """AVX-512 has 16 lanes, of which direct convolution leaves half idle on 8 channels."""
    return (
        shape.kernel_size == 5
        and shape.channels <= _VECTOR_LANES
        and shape.filters <= 2 * _VECTOR_LANES
        and shape.image_size % 2 == 0
        and shape.image_size >= _MIN_PAIRED_IMAGE_SIZE
        and cv2.checkHardwareSupport(_CPU_AVX512_SKX)
    )


def _round_up_to_lanes(channels: int) -> int:
    return _VECTOR_LANES * math.ceil(channels / _VECTOR_LANES)


def _count_transformed_weights(shape: ConvolutionShape, algorithm: Algorithm) -> int:
    weights_per_point = algorithm.component_count**2 * shape.channels * shape.filters
    return math.prod(algorithm.point_counts) * weights_per_point


def _estimate_direct_cost(shape: ConvolutionShape) -> float:
    batch_size, image_size, channels, filters, kernel_size = shape
    # Rows of padding are skipped, but columns of padding are not.
    vertical_products = image_size * kernel_size - (kernel_size**2 - 1) // 4
    horizontal_products = image_size * kernel_size
    input_lanes = channels if channels <= _MAX_UNPADDED_CHANNELS else _round_up_to_lanes(channels)
    channel_products = input_lanes * _round_up_to_lanes(filters)
    product_count = batch_size * vertical_products * horizontal_products * channel_products
    weight_count = kernel_size**2 * channels * filters
    return _DIRECT_COST_PER_PRODUCT * product_count + _DIRECT_COST_PER_WEIGHT * weight_count


def _estimate_transform_cost(transform: Transform, image_size: int, channels: int) -> float:
    """Return the cost of `transform`, from pixels to points, for one image."""
    value_count = image_size**2
    product_count = 0
    for matrix, _ in transform:
        product_count += value_count * len(matrix)
        value_count = value_count // matrix.shape[1] * len(matrix)
    return _round_up_to_lanes(channels) * (
        _TRANSFORM_COST_PER_PRODUCT * product_count + _POINTWISE_COST_PER_VALUE * value_count
    )


def _estimate_transformed_cost(shape: ConvolutionShape, algorithm: Algorithm) -> float:
    output_adjoint = transpose_transform(algorithm.output_transform)
    input_cost = _estimate_transform_cost(
        algorithm.image_transform, shape.image_size, shape.channels
    )
    output_cost = _estimate_transform_cost(output_adjoint, shape.image_size, shape.filters)
    weight_count = _count_transformed_weights(shape, algorithm)
    pointwise_cost = _POINTWISE_COST_PER_PRODUCT * weight_count * algorithm.tile_count**2
    cost_per_image = input_cost + output_cost + pointwise_cost
    return shape.batch_size * cost_per_image + _POINTWISE_COST_PER_WEIGHT * weight_count
