"""Bayesian optimization with a Gaussian process and expected improvement (Snoek et al. 2012).

It suits expensive, noisy functions of a few parameters. The process is fitted in the unit cube.
Array shapes use d for the number of dimensions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Interval

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.optimizers.gaussian_process import compute_expected_improvement, standardize_costs
from fer_lab.optimizers.unit_cube import normalize_positions, round_to_bin_centres, scale_to_bounds
from fer_lab.types import FloatArray

_MIN_OBSERVATIONS = 2
_MAX_OBSERVATIONS = 64  # the process is fitted to this many of the lowest costs

_CANDIDATE_COUNT = 400  # uniform candidates, and as many local ones
_INCUMBENT_COUNT = 3  # local candidates surround this many of the best points
_LOCAL_STANDARD_DEVIATION = 0.15


def _sample_candidates(incumbents: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return uniform points in the unit cube, followed by as many around the `incumbents`."""
    shape = (_CANDIDATE_COUNT, incumbents.shape[1])
    centres = incumbents[rng.integers(len(incumbents), size=_CANDIDATE_COUNT)]
    local_points = centres + rng.normal(0, _LOCAL_STANDARD_DEVIATION, shape)
    return np.vstack([rng.random(shape), local_points.clip(0, 1)])


def _select_next_point(
    points: FloatArray, costs: FloatArray, categories: Mapping[int, int], rng: np.random.Generator
) -> FloatArray:
    """Return the sampled candidate with the highest expected improvement, of shape (d,).

    `points` holds every proposal so far. Those from index `len(costs)` on are pending.
    """
    best_indices = np.argsort(costs, kind="stable")[:_MAX_OBSERVATIONS]
    x = points[best_indices]
    y = standardize_costs(costs[best_indices])
    pending = points[len(costs) :]
    candidates = round_to_bin_centres(_sample_candidates(x[:_INCUMBENT_COUNT], rng), categories)
    improvement = compute_expected_improvement(x, y, pending, candidates, rng)
    return np.asarray(candidates[improvement.argmax()])


@dataclass(frozen=True)
class Bayes(Optimizer):
    """Proposes one candidate at a time. The problem's hints replace the first initial points.

    Attributes:
        ahead: The number of candidates that may be pending while the next is selected, so that
            no worker waits for a generation to end.
    """

    ahead: Annotated[int, Interval(ge=0, le=256)] = 2
    moves_the_population: ClassVar[bool] = False

    def count_concurrent_trials(self, population: int) -> int:
        return self.ahead + 1

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        dimensions = len(problem.lower)
        initial_points = normalize_positions(problem.hinted_start, problem)
        initial_points = round_to_bin_centres(initial_points, problem.categories)
        points = np.empty((0, dimensions))
        costs = np.empty(0)
        while True:
            if len(points) < len(initial_points):
                point = initial_points[len(points)]
            elif len(costs) < _MIN_OBSERVATIONS:
                point = rng.random(dimensions)
            else:
                point = _select_next_point(points, costs, problem.categories, rng)
            points = np.vstack([points, point])
            new_costs = yield scale_to_bounds(point[None], problem)
            costs = np.append(costs, new_costs)
