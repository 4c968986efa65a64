"""The salp swarm algorithm (Mirjalili et al. 2017), as in the authors' code. Not Sparrow Search."""

import math
from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Leader, Optimizer, Problem, Proposals


@dataclass(frozen=True)
class Ssa(Optimizer):
    """The first half of the agents sample around the best position, and the rest follow in a chain.

    The step's scale at iteration t of T is c1 = reach * exp(-(narrowing * t / T)^2).
    """

    reach: float = 2.0
    narrowing: float = 4.0

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        x = problem.start
        costs = yield x
        best = Leader(x, costs)  # the paper's food source F
        leader_count = max(len(x) // 2, 1)
        iterations = problem.iterations()
        for t in range(iterations):
            c1 = self.reach * math.exp(-((self.narrowing * t / iterations) ** 2))
            c2, c3 = rng.random((2, leader_count, x.shape[1]))
            step = c1 * ((problem.upper - problem.lower) * c2 + problem.lower)
            # A follower moves to the mean of its own position and its predecessor's new one.
            # All own halves are computed at once, and the loop adds to each row in place.
            x = x / 2
            x[:leader_count] = best.position + np.where(c3 < 0.5, step, -step)
            for follower, predecessor in zip(x[leader_count:], x[leader_count - 1 :], strict=False):
                follower += predecessor / 2
            x = problem.clip(x)
            costs = yield x
            best.update(x, costs)
