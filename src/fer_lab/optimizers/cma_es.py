"""CMA-ES from the `cmaes` package, run in the unit cube."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.optimizers.unit_cube import normalize_positions, scale_to_bounds
from fer_lab.types import PositiveFloat

_MIN_POPULATION = 4
_MAX_RESAMPLING_COUNT = 10
# `should_stop` subtracts costs, which gives NaN for two infinities.
_MAX_ABSOLUTE_COST = 1e300


@dataclass(frozen=True)
class CmaEs(Optimizer):
    """Starts at the best initial position, and restarts at a random one after converging.

    Attributes:
        sigma: The initial step size, as a fraction of the search space's width.
    """

    sigma: PositiveFloat = 0.25
    moves_the_population: ClassVar[bool] = False

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        from cmaes import CMA

        population = max(len(problem.start), _MIN_POPULATION)
        dimensions = len(problem.lower)
        costs = yield problem.start
        mean = normalize_positions(problem.start[costs.argmin()], problem)
        while True:
            strategy = CMA(
                mean,
                self.sigma,
                bounds=np.tile([0.0, 1.0], (dimensions, 1)),
                n_max_resampling=_MAX_RESAMPLING_COUNT,
                seed=int(rng.integers(2**32)),
                population_size=population,
            )
            while strategy.generation == 0 or not strategy.should_stop():
                points = [strategy.ask() for _ in range(population)]
                costs = yield scale_to_bounds(np.array(points), problem)
                finite_costs = costs.clip(-_MAX_ABSOLUTE_COST, _MAX_ABSOLUTE_COST)
                strategy.tell(list(zip(points, finite_costs.tolist(), strict=True)))
            mean = rng.random(dimensions)
