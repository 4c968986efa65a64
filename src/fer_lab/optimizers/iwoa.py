"""The improved whale optimization algorithm of Mao and Liu (2023), Eqs. 13 to 17 as printed.

Eqs. 15 to 17 are biased towards the origin: Eq. 17 is a difference of positions with no "X +"
term. With its three changes disabled, this is WOA, with the same random draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Leader, Optimizer, Problem, Proposals
from fer_lab.optimizers.woa import update_positions
from fer_lab.types import FloatArray


def _mutate_positions(x: FloatArray, x_best: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return the differential mutation (Eq. 17) of `x`, of shape (population, dimensions)."""
    r1, r2 = rng.random((2, len(x), 1))
    x_random = x[rng.integers(len(x), size=len(x))]
    return np.asarray(r1 * (x_best - x) + r2 * (x_random - x))


@dataclass(frozen=True)
class Iwoa(Optimizer):
    """WOA with three changes, each of which can be disabled.

    Attributes:
        nonlinear_factor: Decrease the convergence factor a along a cosine (Eq. 13).
        adaptive_weight: Multiply the leader's position by a decreasing weight (Eqs. 14 to 16).
        mutation: Evaluate a mutant of each agent, and keep the better of the two (Eq. 17).
        mu: The cosine's frequency in Eq. 13.
        phi: The cosine's phase in Eq. 13.
        spiral: The logarithmic spiral's constant b.
    """

    nonlinear_factor: bool = True
    adaptive_weight: bool = True
    mutation: bool = True
    mu: float = 0.5
    phi: float = math.pi / 2
    spiral: float = 1.0

    @property
    def evaluations_per_agent(self) -> int:
        return 2 if self.mutation else 1

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        x = problem.start
        costs = yield x
        leader = Leader(x, costs)
        iterations = problem.iterations(self.evaluations_per_agent)
        for t in range(iterations):
            x_best = leader.position  # X_best^t: the same in Eqs. 15 to 17
            x = problem.clip(self._move_agents(x, x_best, t / iterations, rng))
            costs = yield x
            leader.update(x, costs)
            if self.mutation:
                mutants = problem.clip(_mutate_positions(x, x_best, rng))
                mutant_costs = yield mutants
                x = np.where((mutant_costs < costs)[:, None], mutants, x)
                leader.update(mutants, mutant_costs)

    def _move_agents(
        self, x: FloatArray, x_best: FloatArray, progress: float, rng: np.random.Generator
    ) -> FloatArray:
        """Apply WOA's update with the coefficients at `progress`, which is t / T."""
        if self.nonlinear_factor:
            a = 2 + 2 * math.cos(self.mu * progress * math.pi + self.phi)  # Eq. 13
        else:
            a = 2 - 2 * progress
        if self.adaptive_weight:
            omega = 1 - math.expm1(progress) / (math.e - 1)  # Eq. 14
            min_l = -1.0  # as printed for Eq. 16; in WOA's code it decreases to -2
        else:
            omega = 1.0
            min_l = -1 - progress
        return update_positions(x, x_best, rng, a=a, min_l=min_l, b=self.spiral, omega=omega)
