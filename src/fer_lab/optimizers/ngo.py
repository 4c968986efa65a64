"""Northern goshawk optimization (Dehghani, Hubalovsky and Trojovsky 2021), as in the authors' code.

Agents move in sequence, and each reads the updated positions of those before it. Agents that do
not depend on one another share a batch, which gives the same positions as moving one at a time.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.types import IntArray


def _group_independent_agents(prey: IntArray) -> list[IntArray]:
    """Return batches of agent indices, given the index of each agent's `prey`.

    An agent whose prey has a lower index, and so moves first, is in the batch after its prey's.
    """
    depths: list[int] = []
    batches: dict[int, list[int]] = {}
    for agent, prey_index in enumerate(prey.tolist()):
        depth = depths[prey_index] + 1 if prey_index < agent else 0
        depths.append(depth)
        batches.setdefault(depth, []).append(agent)
    return [np.array(batch) for batch in batches.values()]


@dataclass(frozen=True)
class Ngo(Optimizer):
    """Each agent attacks a random other (phase 1), then searches locally (phase 2).

    A move is kept only if it lowers the agent's cost.

    Attributes:
        radius: The initial radius R of phase 2, as a fraction of each coordinate's value. It
            decreases linearly to 0.
    """

    radius: float = 0.02
    evaluations_per_agent: ClassVar[int] = 2

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        positions = problem.start.copy()
        costs = yield problem.start
        population = len(positions)
        iterations = problem.iterations(self.evaluations_per_agent)
        for t in range(iterations):
            prey = rng.integers(population, size=population)
            intensity = 1.0 + rng.integers(2, size=(population, 1))  # the paper's I: 1 or 2
            r1, r2 = rng.random((2, *positions.shape))
            R = self.radius * (1 - t / iterations)
            chase_factor = 1 + R * (2 * r2 - 1)
            for batch in _group_independent_agents(prey):
                x = positions[batch]
                x_costs = costs[batch]
                prey_indices = prey[batch]
                x_prey = positions[prey_indices]
                is_prey_better = (costs[prey_indices] < x_costs)[:, None]
                attack = np.where(is_prey_better, x_prey - intensity[batch] * x, x - x_prey)
                for phase in (1, 2):
                    x_new = x + r1[batch] * attack if phase == 1 else x * chase_factor[batch]
                    x_new = problem.clip(x_new)
                    new_costs = yield x_new
                    x = np.where((new_costs < x_costs)[:, None], x_new, x)
                    x_costs = np.minimum(new_costs, x_costs)
                positions[batch] = x
                costs[batch] = x_costs
