"""Particle swarm optimization (Kennedy and Eberhart 1995), with a decreasing inertia weight."""

from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Leader, Optimizer, Problem, Proposals
from fer_lab.types import PositiveFloat


@dataclass(frozen=True)
class Pso(Optimizer):
    """Accelerates each particle towards its personal best and the global best.

    Attributes:
        inertia_start: The initial inertia weight w.
        inertia_end: The value that w approaches linearly.
        cognitive: The coefficient c1, of the personal best.
        social: The coefficient c2, of the global best.
        max_speed: The limit of each velocity component, as a fraction of the search space's
            width. Mirjalili's code uses an absolute limit of 6 for any bounds.
    """

    inertia_start: float = 0.9
    inertia_end: float = 0.2
    cognitive: float = 2.0
    social: float = 2.0
    max_speed: PositiveFloat = 0.2

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        x = problem.start
        velocity = np.zeros_like(x)
        max_velocity = self.max_speed * (problem.upper - problem.lower)
        personal_best = x.copy()
        personal_best_costs = yield x
        leader = Leader(x, personal_best_costs)
        iterations = problem.iterations()
        for t in range(iterations):
            inertia = self.inertia_start + (self.inertia_end - self.inertia_start) * t / iterations
            r1, r2 = rng.random((2, *x.shape))
            velocity = (
                inertia * velocity
                + self.cognitive * r1 * (personal_best - x)
                + self.social * r2 * (leader.position - x)
            ).clip(-max_velocity, max_velocity)
            x = problem.clip(x + velocity)
            costs = yield x
            has_improved = costs < personal_best_costs
            personal_best[has_improved] = x[has_improved]
            personal_best_costs[has_improved] = costs[has_improved]
            leader.update(x, costs)
