"""The optimizer interface: a generator that yields positions and receives their costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fer_lab.types import FloatArray

Proposals = Generator[FloatArray, FloatArray, None]
"""`costs = yield positions`, one row per candidate. Lower is better, and a failure is +inf."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A box-bounded minimization problem.

    Attributes:
        lower: Lower bounds, of shape (dimensions,).
        upper: Upper bounds, of shape (dimensions,).
        start: The initial population, of shape (agents, dimensions). Under one seed it is the
            same for every optimizer.
        budget: The total number of evaluations.
        categories: By axis, the number of equal bins that stand for unordered choices.
        hints: Positions that are likely to be good, such as a model's defaults.
    """

    lower: FloatArray
    upper: FloatArray
    start: FloatArray
    budget: int
    categories: Mapping[int, int] = field(default_factory=dict)
    hints: Sequence[FloatArray] = ()

    @property
    def hinted_start(self) -> FloatArray:
        """`start`, with its first rows replaced by the hints."""
        return np.vstack([*self.hints, self.start[len(self.hints) :]])

    def clip(self, positions: FloatArray) -> FloatArray:
        return np.minimum(np.maximum(positions, self.lower), self.upper)

    def iterations(self, evaluations_per_agent: int = 1) -> int:
        """Return T, the number of iterations after `start`. The budget may truncate the last."""
        agent_count = len(self.start)
        per_iteration = agent_count * evaluations_per_agent
        return max(math.ceil((self.budget - agent_count) / per_iteration), 1)


class Optimizer(ABC):
    """What an `optimizer` config builds. A plug-in need not subclass this: `propose` suffices."""

    ahead: int = 0
    """With k, each yield receives the costs of the batch that was yielded k batches earlier.

    It receives an empty array until there is such a batch.
    """

    @abstractmethod
    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        """Yield positions of shape (n, dimensions), and receive their costs, of shape (n,)."""

    @property
    def evaluations_per_agent(self) -> int:
        """How often each agent is evaluated in one iteration."""
        return 1

    @property
    def moves_the_population(self) -> bool:
        """False for an optimizer that has no generations to count."""
        return True

    def count_concurrent_trials(self, population: int) -> int:
        """Return about how many candidates can be evaluated at the same time."""
        return self.ahead + 1 if self.ahead else population


def compute_generation(evaluation: int, population: int, optimizer: Optimizer) -> int:
    """Return the generation of `evaluation`. Both count from 0."""
    return (evaluation - population) // (population * optimizer.evaluations_per_agent) + 1


class Leader:
    """The best position evaluated so far. The earliest wins a tie."""

    def __init__(self, positions: FloatArray, costs: FloatArray) -> None:
        self.position: FloatArray = positions[0].copy()
        self.cost = math.inf
        self.update(positions, costs)

    def update(self, positions: FloatArray, costs: FloatArray) -> None:
        best = costs.argmin()
        if costs[best] < self.cost:
            self.position = positions[best].copy()
            self.cost = float(costs[best])
