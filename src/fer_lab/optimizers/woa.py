"""The whale optimization algorithm (Mirjalili and Lewis 2016), as in the authors' code.

Equation numbers are those of Mao and Liu (2023).
"""

from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Leader, Optimizer, Problem, Proposals
from fer_lab.types import FloatArray


def update_positions(
    x: FloatArray,
    x_best: FloatArray,
    rng: np.random.Generator,
    *,
    a: float,
    min_l: float,
    b: float,
    omega: float = 1.0,
) -> FloatArray:
    """Return every agent's position after one iteration, before clipping to the bounds.

    Args:
        x: Positions, of shape (population, dimensions).
        x_best: The leader's position, of shape (dimensions,).
        rng: Draws r1, r2, l and p for each agent.
        a: The convergence factor.
        min_l: The spiral's parameter l is uniform between this and 1.
        b: The logarithmic spiral's constant.
        omega: IWOA's weight on `x_best`.
    """
    population, dimensions = x.shape
    r1, r2, r3, p = rng.random((4, population, 1))
    A = 2 * a * r1 - a  # Eq. 8
    C = 2 * r2  # Eq. 9
    spiral_l = 1 - (1 - min_l) * r3
    spiral_factor = np.exp(b * spiral_l) * np.cos(2 * np.pi * spiral_l)
    encircling_step = -A * np.abs(C * x_best - x)  # Eqs. 10 and 15
    spiral_step = np.abs(x_best - x) * spiral_factor  # Eqs. 11 and 16
    x_next: FloatArray = omega * x_best + np.where(p < 0.5, encircling_step, spiral_step)

    exploring = np.flatnonzero((p < 0.5) & (np.abs(A) >= 1))
    if len(exploring):
        # The authors' code draws a random agent for each coordinate, and updates `x` in place.
        # This follows Eq. 7 in reading the positions from before the iteration.
        random_agents = rng.integers(population, size=(len(exploring), dimensions))
        x_random = x[random_agents, np.arange(dimensions)]
        D = np.abs(C[exploring] * x_random - x[exploring])
        x_next[exploring] = x_random - A[exploring] * D  # Eq. 7
    return x_next


@dataclass(frozen=True)
class Woa(Optimizer):
    """Each agent encircles the leader, spirals around it, or explores near a random agent.

    Attributes:
        spiral: The logarithmic spiral's constant b.
    """

    spiral: float = 1.0

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        x = problem.start
        costs = yield x
        leader = Leader(x, costs)
        iterations = problem.iterations()
        for t in range(iterations):
            progress = t / iterations
            a = 2 - 2 * progress
            x = update_positions(x, leader.position, rng, a=a, min_l=-1 - progress, b=self.spiral)
            x = problem.clip(x)
            costs = yield x
            leader.update(x, costs)
