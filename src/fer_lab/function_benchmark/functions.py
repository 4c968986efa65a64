"""The test functions F1 to F13, as in the code of GWO's and WOA's authors.

Every function maps positions of shape (n, dimensions) to values of shape (n,).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import cos, pi, sin

from fer_lab.types import FloatArray

Formula = Callable[[FloatArray], Any]

_SHIFT_FRACTION = 0.8  # a moved optimum lies within this fraction of each axis


@dataclass(frozen=True)
class BenchmarkFunction:
    """A test function on [-half_width, half_width] in each dimension.

    Attributes:
        optimum: The value of every coordinate at the global minimum.
        minimum_per_dimension: The global minimum, divided by the number of dimensions.
        is_noisy: Whether uniform noise in [0, 1) is added to each value.
        wraps_around: Whether shifted positions wrap around the bounds. A function needs this if
            it falls below its minimum outside the bounds.
    """

    title: str
    half_width: float
    formula: Formula
    optimum: float = 0.0
    minimum_per_dimension: float = 0.0
    is_noisy: bool = False
    wraps_around: bool = False

    def make_error_function(
        self, dimensions: int, rng: np.random.Generator, moved: bool = False
    ) -> Formula:
        """Return a function that gives the value minus the global minimum.

        Args:
            dimensions: The number of coordinates.
            rng: Draws the moved optimum, and then the noise.
            moved: Whether to move the optimum to a random point in the central 80% of each axis.
        """
        half_width = self.half_width
        max_shift = _SHIFT_FRACTION * half_width
        moved_optimum = rng.uniform(-max_shift, max_shift, dimensions)

        def compute_errors(x: FloatArray) -> Any:
            if moved:
                x = x - moved_optimum + self.optimum
                if self.wraps_around:
                    x = (x + half_width) % (2 * half_width) - half_width
            errors = self.formula(x) - self.minimum_per_dimension * dimensions
            return errors + rng.random(len(x)) if self.is_noisy else errors

        return compute_errors


def _make_indices(x: FloatArray) -> FloatArray:
    """Return the coordinates' indices i, counted from 1."""
    return np.arange(1.0, x.shape[1] + 1)


def _evaluate_sphere(x: FloatArray) -> Any:
    return (x * x).sum(axis=1)


def _evaluate_schwefel_2_22(x: FloatArray) -> Any:
    return np.abs(x).sum(axis=1) + np.abs(x).prod(axis=1)


def _evaluate_schwefel_1_2(x: FloatArray) -> Any:
    return (x.cumsum(axis=1) ** 2).sum(axis=1)


def _evaluate_schwefel_2_21(x: FloatArray) -> Any:
    return np.abs(x).max(axis=1)


def _evaluate_rosenbrock(x: FloatArray) -> Any:
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (x[:, :-1] - 1) ** 2).sum(axis=1)


def _evaluate_step(x: FloatArray) -> Any:
    return ((x + 0.5) ** 2).sum(axis=1)


def _evaluate_quartic(x: FloatArray) -> Any:
    return (_make_indices(x) * (x * x) ** 2).sum(axis=1)


def _evaluate_schwefel_2_26(x: FloatArray) -> Any:
    return (-x * sin(np.sqrt(np.abs(x)))).sum(axis=1)


def _evaluate_rastrigin(x: FloatArray) -> Any:
    return (x * x - 10 * cos(2 * pi * x) + 10).sum(axis=1)


def _evaluate_ackley(x: FloatArray) -> Any:
    root_mean_square = np.sqrt((x * x).sum(axis=1) / x.shape[1])
    mean_cosine = cos(2 * pi * x).sum(axis=1) / x.shape[1]
    return -20 * np.exp(-0.2 * root_mean_square) - np.exp(mean_cosine) + 20 + np.e


def _evaluate_griewank(x: FloatArray) -> Any:
    return (x * x).sum(axis=1) / 4000 - cos(x / _make_indices(x) ** 0.5).prod(axis=1) + 1


def _compute_penalty(x: FloatArray, a: float) -> Any:
    """Return the sum of u(x, a, 100, 4), which penalizes coordinates outside [-a, a]."""
    excess = np.maximum(np.abs(x) - a, 0)
    return (100 * np.square(excess**2)).sum(axis=1)


def _evaluate_penalized_1(x: FloatArray) -> Any:
    y = 1 + (x + 1) / 4
    sines = 10 * sin(pi * y) ** 2
    middle_terms = ((y[:, :-1] - 1) ** 2 * (1 + sines[:, 1:])).sum(axis=1)
    last_term = (y[:, -1] - 1) ** 2
    return pi / x.shape[1] * (sines[:, 0] + middle_terms + last_term) + _compute_penalty(x, 10)


def _evaluate_penalized_2(x: FloatArray) -> Any:
    sines = sin(3 * pi * x) ** 2
    middle_terms = ((x[:, :-1] - 1) ** 2 * (1 + sines[:, 1:])).sum(axis=1)
    last_term = (x[:, -1] - 1) ** 2 * (1 + sin(2 * pi * x[:, -1]) ** 2)
    return 0.1 * (sines[:, 0] + middle_terms + last_term) + _compute_penalty(x, 5)


FUNCTIONS = {
    "F1": BenchmarkFunction("sphere", 100, _evaluate_sphere),
    "F2": BenchmarkFunction("Schwefel 2.22", 10, _evaluate_schwefel_2_22),
    "F3": BenchmarkFunction("Schwefel 1.2", 100, _evaluate_schwefel_1_2),
    "F4": BenchmarkFunction("Schwefel 2.21", 100, _evaluate_schwefel_2_21),
    "F5": BenchmarkFunction("Rosenbrock", 30, _evaluate_rosenbrock, optimum=1),
    "F6": BenchmarkFunction("step", 100, _evaluate_step, optimum=-0.5),
    "F7": BenchmarkFunction("noisy quartic", 1.28, _evaluate_quartic, is_noisy=True),
    "F8": BenchmarkFunction(
        "Schwefel 2.26",
        500,
        _evaluate_schwefel_2_26,
        optimum=420.968746,
        minimum_per_dimension=-418.9828872724338,
        wraps_around=True,
    ),
    "F9": BenchmarkFunction("Rastrigin", 5.12, _evaluate_rastrigin),
    "F10": BenchmarkFunction("Ackley", 32, _evaluate_ackley),
    "F11": BenchmarkFunction("Griewank", 600, _evaluate_griewank),
    "F12": BenchmarkFunction("penalized 1", 50, _evaluate_penalized_1, optimum=-1),
    "F13": BenchmarkFunction("penalized 2", 50, _evaluate_penalized_2, optimum=1),
}
