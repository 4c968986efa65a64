"""The matrices of fast convolution algorithms, for square images with 'same' padding.

Each algorithm transforms the image and the kernel to points at which convolution is a matrix
product over the channels only, and transforms the products back. A 2-D transform is a vertical
stage followed by a horizontal one, or both merged into one stage.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from fer_lab.types import FloatArray, IntArray

# Reciprocal pairs lose the least precision. More points than these and infinity lose too much.
_INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
# Up to this many input positions, a second pass over memory costs more than it saves.
_MAX_MERGED_POSITIONS = 64

# Re(1 * z) and Re(-i * z) are the real and imaginary components of z.
_REAL_AND_IMAGINARY: list[complex] = [1, -1j]
# The values that the real and imaginary components of an input stand for.
_COMPLEX_BASIS: list[complex] = [1, 1j]


class Stage(NamedTuple):
    """`matrix` multiplies the middle axis of an array of shape (-1, columns, span * channels)."""

    matrix: FloatArray
    span: int


Transform = tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Algorithm:
    """A convolution as `output_transform(image_transform(x) @ kernel_transform(kernel))`.

    Attributes:
        image_transform: Gives (tiles, vertical points, tiles, horizontal points, components).
        kernel_transform: Gives (vertical points, horizontal points, components). With two
            components, its input is (row, component, column): the kernel, and the kernel times i.
        output_transform: Maps the layout of `image_transform` back to pixels.
        point_counts: The numbers of vertical and horizontal points.
        tile_count: The number of tiles along each axis.
        component_count: 2 if the points are complex, and otherwise 1.
    """

    image_transform: Transform
    kernel_transform: Transform
    output_transform: Transform
    point_counts: tuple[int, int]
    tile_count: int = 1
    component_count: int = 1


def transpose_transform(transform: Transform) -> Transform:
    return tuple(Stage(matrix.T, span) for matrix, span in reversed(transform))


def _make_transform(vertical: FloatArray, horizontal: FloatArray, group_count: int) -> Transform:
    """`horizontal` acts on each of `group_count` equal groups of the rows that `vertical` gives."""
    width = group_count * horizontal.shape[1] // len(vertical)
    input_count = vertical.shape[1] * width
    output_count = group_count * len(horizontal)
    if input_count > _MAX_MERGED_POSITIONS or output_count > 2 * _MAX_MERGED_POSITIONS:
        return Stage(vertical, width), Stage(horizontal, 1)
    merged = np.kron(np.eye(group_count), horizontal) @ np.kron(vertical, np.eye(width))
    return (Stage(merged, 1),)


@cache
def make_winograd_algorithm(
    image_size: int, kernel_size: int, per_tile_output: bool = False
) -> Algorithm:
    """Return Toom-Cook convolution over the fewest tiles that cover the image.

    Output tiles do not overlap. With `per_tile_output`, each is transformed on its own if they
    divide the image, which skips the zeros of a block-diagonal matrix.
    """
    max_tile_size = len(_INTERPOLATION_POINTS) + 2 - kernel_size
    tile_count = math.ceil(image_size / max_tile_size)
    tile_size = math.ceil(image_size / tile_count)
    point_count = tile_size + kernel_size - 1

    def make_vandermonde_matrix(term_count: int) -> FloatArray:
        finite_points = np.array(_INTERPOLATION_POINTS[: point_count - 1], float)
        finite_rows = np.vander(finite_points, term_count, increasing=True)
        infinity_row = np.arange(term_count) == term_count - 1
        return np.vstack([finite_rows, infinity_row])

    def make_tiled_transform(matrix: FloatArray, first_position: int) -> Transform:
        tile_starts = first_position + tile_size * np.arange(tile_count)
        positions = tile_starts[:, None] + np.arange(matrix.shape[1])
        # Positions outside the image select no pixel, which is zero padding.
        selection = positions[..., None] == np.arange(image_size)
        axis_matrix = np.einsum("pi,tix->tpx", matrix, selection).reshape(-1, image_size)
        return _make_transform(axis_matrix, axis_matrix, len(axis_matrix))

    image_matrix = np.linalg.inv(make_vandermonde_matrix(point_count)).T.astype(float)
    kernel_matrix = make_vandermonde_matrix(kernel_size)
    output_matrix = make_vandermonde_matrix(tile_size)
    output_transform = transpose_transform(make_tiled_transform(output_matrix, 0))
    if per_tile_output and tile_count > 1 and tile_count * tile_size == image_size:
        output_transform = (
            Stage(output_matrix.T, tile_count * point_count),
            Stage(output_matrix.T, 1),
        )
    return Algorithm(
        image_transform=make_tiled_transform(image_matrix, -(kernel_size // 2)),
        kernel_transform=_make_transform(kernel_matrix, kernel_matrix, point_count),
        output_transform=output_transform,
        point_counts=(point_count, point_count),
        tile_count=tile_count,
    )


class _RealDft:
    """Builds the real matrices of the 2-D DFT that convolves an image with a kernel."""

    def __init__(self, image_size: int, kernel_size: int) -> None:
        self.period = image_size + kernel_size // 2  # the wrap-around falls in the padding
        # For real data, the other vertical frequencies are the conjugates of these.
        self.vertical_count = self.period // 2 + 1
        self.pixel_positions = np.arange(image_size)
        self.kernel_positions = kernel_size // 2 - np.arange(kernel_size)

    def make_matrix(
        self,
        frequency_count: int,
        positions: IntArray,
        output_factors: list[complex],
        input_factors: list[complex],
    ) -> FloatArray:
        """Return Re(output factor * twiddle factor * input factor) for each combination.

        Rows are (frequency, output factor), and columns are (input factor, position).
        """
        frequencies = np.arange(frequency_count)[:, None]
        twiddle_factors = np.exp(-2j * np.pi / self.period * frequencies * positions)
        terms = np.einsum("fx,p,i->fpix", twiddle_factors, output_factors, input_factors)
        return np.asarray(terms.real).reshape(frequency_count * len(output_factors), -1)

    def make_transform(
        self, positions: IntArray, output_factors: list[complex], scale: FloatArray | int = 1
    ) -> Transform:
        vertical = self.make_matrix(self.vertical_count, positions, _REAL_AND_IMAGINARY, [1])
        horizontal = self.make_matrix(self.period, positions, output_factors, _COMPLEX_BASIS)
        return _make_transform(vertical * scale, horizontal, self.vertical_count)

    def make_inverse_transform(self, output_factors: list[complex]) -> Transform:
        # A frequency counts twice if it also stands for its conjugate.
        multiplicities = np.where(2 * np.arange(self.vertical_count) % self.period, 2, 1)
        scale = np.repeat(multiplicities, 2)[:, None] / self.period**2
        return transpose_transform(self.make_transform(self.pixel_positions, output_factors, scale))


@cache
def make_complex_dft_algorithm(image_size: int, kernel_size: int) -> Algorithm:
    """Return DFT convolution in which a complex product is a product of 2x2 real blocks."""
    dft = _RealDft(image_size, kernel_size)
    # Components come out as a block's rows, not its columns. Conjugating transposes the block.
    positions = -dft.kernel_positions
    vertical = dft.make_matrix(dft.vertical_count, positions, _REAL_AND_IMAGINARY, _COMPLEX_BASIS)
    vertical = vertical.reshape(-1, 2, kernel_size).swapaxes(1, 2)
    vertical = vertical.reshape(2 * dft.vertical_count, -1)
    horizontal = dft.make_matrix(dft.period, positions, _REAL_AND_IMAGINARY, _COMPLEX_BASIS)
    return Algorithm(
        image_transform=dft.make_transform(dft.pixel_positions, _REAL_AND_IMAGINARY),
        kernel_transform=_make_transform(vertical, horizontal, dft.vertical_count),
        output_transform=dft.make_inverse_transform(_REAL_AND_IMAGINARY),
        point_counts=(dft.vertical_count, dft.period),
        component_count=2,
    )


@cache
def make_gauss_dft_algorithm(image_size: int, kernel_size: int) -> Algorithm:
    """Return DFT convolution in which a complex product is Gauss's three real products."""
    dft = _RealDft(image_size, kernel_size)
    # (a + bi)(c + di) = (a + b)c (1 + i) + a(d - c) i - b(c + d)
    return Algorithm(
        image_transform=dft.make_transform(dft.pixel_positions, [1 - 1j, 1, -1j]),
        kernel_transform=dft.make_transform(dft.kernel_positions, [1, -1 - 1j, 1 - 1j]),
        output_transform=dft.make_inverse_transform([1 - 1j, -1j, -1]),
        point_counts=(dft.vertical_count, 3 * dft.period),
    )
