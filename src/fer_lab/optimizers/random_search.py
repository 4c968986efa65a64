"""Uniform random search: the baseline for the other optimizers."""

from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.optimizers.unit_cube import scale_to_bounds


@dataclass(frozen=True)
class RandomSearch(Optimizer):
    """Samples one population at a time, independently of all costs."""

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        yield problem.start
        while True:
            yield scale_to_bounds(rng.random(problem.start.shape), problem)
