"""Conversions between a problem's search space and the unit cube [0, 1]^d."""

from collections.abc import Mapping

import numpy as np

from fer_lab.optimizers.base import Problem
from fer_lab.types import FloatArray


def normalize_positions(positions: FloatArray, problem: Problem) -> FloatArray:
    """Map `positions` of shape (..., d) into the unit cube. A fixed coordinate maps to 0."""
    width = problem.upper - problem.lower
    return (positions - problem.lower) / np.where(width > 0, width, 1)


def scale_to_bounds(points: FloatArray, problem: Problem) -> FloatArray:
    """Map `points` of shape (..., d) from the unit cube into the search space."""
    return problem.lower + (problem.upper - problem.lower) * points


def round_to_bin_centres(points: FloatArray, categories: Mapping[int, int]) -> FloatArray:
    """Return a copy of unit-cube `points` with each categorical axis at its bin's centre."""
    points = points.copy()
    for axis, bin_count in categories.items():
        bin_indices = np.minimum(points[:, axis] * bin_count // 1, bin_count - 1)
        points[:, axis] = (bin_indices + 0.5) / bin_count
    return points
