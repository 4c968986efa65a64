"""The grey wolf optimizer (Mirjalili, Mirjalili and Lewis 2014), as in the authors' code."""

import math
from dataclasses import dataclass

import numpy as np

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.types import FloatArray

_LEADER_COUNT = 3


class _Leaders:
    """Alpha, beta and delta. A better agent overwrites one of them, which is not demoted."""

    def __init__(self, initial_position: FloatArray) -> None:
        self._positions = np.tile(initial_position, (_LEADER_COUNT, 1))
        self._costs = [math.inf] * _LEADER_COUNT

    def update(self, positions: FloatArray, costs: FloatArray) -> None:
        for agent, cost in enumerate(costs.tolist()):
            for rank, leader_cost in enumerate(self._costs):
                if cost < leader_cost:
                    self._positions[rank] = positions[agent]
                    self._costs[rank] = cost
                if cost <= leader_cost:
                    break

    @property
    def positions(self) -> FloatArray:
        """Shape (3, dimensions). A vacant rank is at alpha; the authors' code uses the origin."""
        ranks = [rank if cost < math.inf else 0 for rank, cost in enumerate(self._costs)]
        return self._positions[ranks]


@dataclass(frozen=True)
class Gwo(Optimizer):
    """Moves each agent to the mean of three steps, one relative to each leader.

    Attributes:
        a_start: The initial value of the coefficient a, which decreases linearly to 0.
    """

    a_start: float = 2.0

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        x = problem.start
        costs = yield x
        leaders = _Leaders(x[0])
        leaders.update(x, costs)
        iterations = problem.iterations()
        for t in range(iterations):
            a = self.a_start * (1 - t / iterations)
            r1, r2 = rng.random((2, _LEADER_COUNT, *x.shape))
            A = 2 * a * r1 - a
            C = 2 * r2
            x_leaders = leaders.positions[:, None]
            x = problem.clip((x_leaders - A * np.abs(C * x_leaders - x)).mean(axis=0))
            costs = yield x
            leaders.update(x, costs)
