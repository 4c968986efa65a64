"""'Same' convolutions of square images, as matrix products or on paired columns.

Images have shape (batch, size, size, channels), and kernels (rows, columns, channels, filters).
"""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fer_lab.training.cpu_kernels.bilinear import Algorithm, Transform, transpose_transform


def convolve_column_pairs(images: Any, kernel: Any) -> Any:
    """Compute a 5x5 convolution as a 5x3 one, on column pairs with twice the channels."""
    size = images.shape[1]
    channels, filters = kernel.shape[2:]
    column_kernels = []
    for column in (0, 1):
        shifted_kernel = tf.pad(kernel, [(0, 0), (column, 1 - column), (0, 0), (0, 0)])
        column_kernels.append(tf.reshape(shifted_kernel, (5, 3, 2 * channels, filters)))
    paired_kernel = tf.concat(column_kernels, 3)
    paired_images = tf.reshape(images, (-1, size, size // 2, 2 * channels))
    paired_outputs = tf.nn.conv2d(paired_images, paired_kernel, 1, "SAME")
    return tf.reshape(paired_outputs, (-1, size, size, filters))


def convolve(algorithm: Algorithm, images: Any, kernel: Any) -> Any:
    """Convolve with `algorithm`, in the forward pass and for both gradients.

    Transforms run per image, which keeps their strides short. Products run per point.
    """
    size = images.shape[1]
    channels, filters = kernel.shape[2:]
    components = algorithm.component_count
    if components == 2:
        # Each point's matrix becomes the real form of a complex one: [[re, im], [-im, re]].
        zeros = tf.zeros_like(kernel)
        kernel = tf.stack([tf.concat([kernel, zeros], 3), tf.concat([zeros, kernel], 3)], 1)
    kernel_depth = components * channels * filters
    kernel_points_shape = (-1, components * channels, components * filters)

    def compute_outputs(images: Any, kernel: Any) -> Any:
        image_points = _transform_to_points(algorithm, algorithm.image_transform, images, channels)
        kernel_points = _apply_transform(
            algorithm.kernel_transform, kernel, kernel_depth, kernel_points_shape
        )

        def compute_gradients(output_gradient: Any) -> Any:
            output_adjoint = transpose_transform(algorithm.output_transform)
            image_adjoint = transpose_transform(algorithm.image_transform)
            kernel_adjoint = transpose_transform(algorithm.kernel_transform)
            upstream = _transform_to_points(algorithm, output_adjoint, output_gradient, filters)
            image_gradient = tf.matmul(upstream, kernel_points, transpose_b=True)
            kernel_gradient = tf.matmul(image_points, upstream, transpose_a=True)
            return (
                _transform_to_images(algorithm, image_adjoint, image_gradient, size, channels),
                _apply_transform(kernel_adjoint, kernel_gradient, kernel_depth, kernel.shape),
            )

        products = tf.matmul(image_points, kernel_points)
        outputs = _transform_to_images(
            algorithm, algorithm.output_transform, products, size, filters
        )
        return outputs, _bind_to_graph(compute_gradients)

    return tf.custom_gradient(compute_outputs)(images, kernel)


def _bind_to_graph(gradient_function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a weak reference to `gradient_function`, which the graph being traced keeps alive.

    TensorFlow registers a traced custom gradient for the life of the process. A strong reference
    from there would leak the graph of every architecture that a search tries.
    """
    if tf.executing_eagerly():
        return gradient_function
    tf.compat.v1.add_to_collection("fer_lab_gradient_functions", gradient_function)
    proxy = weakref.proxy(gradient_function)
    return lambda output_gradient: proxy(output_gradient)


def _apply_transform(transform: Transform, x: Any, depth: int, output_shape: Any) -> Any:
    """Transform the middle axis of `x`, viewed as (-1, positions, depth)."""
    for matrix, span in transform:
        x = tf.reshape(x, (-1, matrix.shape[1], span * depth))
        x = tf.matmul(tf.constant(matrix[None], tf.float32), x)
    return tf.reshape(x, output_shape)


def _transform_to_points(
    algorithm: Algorithm, transform: Transform, images: Any, channels: int
) -> Any:
    """Return shape (points, batch * tiles * tiles, components * channels)."""
    rows, columns = algorithm.point_counts
    depth = algorithm.component_count * channels
    by_image_shape = (-1, rows, algorithm.tile_count, columns, depth)
    by_image = _apply_transform(transform, images, channels, by_image_shape)
    return tf.reshape(tf.transpose(by_image, (1, 3, 0, 2, 4)), (rows * columns, -1, depth))


def _transform_to_images(
    algorithm: Algorithm, transform: Transform, points: Any, size: int, channels: int
) -> Any:
    """Map the layout of `_transform_to_points` to shape (batch, size, size, channels)."""
    rows, columns = algorithm.point_counts
    depth = algorithm.component_count * channels
    by_point = tf.reshape(points, (rows, columns, -1, algorithm.tile_count, depth))
    by_image = tf.transpose(by_point, (2, 0, 3, 1, 4))
    return _apply_transform(transform, by_image, channels, (-1, size, size, channels))
