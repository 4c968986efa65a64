"""Surrogate screening: a swarm proposes many candidates, and a Gaussian process selects one.

For each evaluation, the swarm restarts from the best evaluated positions and maximizes the
expected improvement, which takes no evaluation. Its best new proposal is then evaluated.
Array shapes use d for the number of dimensions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fer_lab.adapter import unwrap_plug_in
from fer_lab.errors import ConfigError
from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.optimizers.bayes import Bayes
from fer_lab.optimizers.driver import run_optimizer
from fer_lab.optimizers.gaussian_process import AugmentedExpectedImprovement, standardize_costs
from fer_lab.optimizers.tpe import Tpe
from fer_lab.optimizers.unit_cube import normalize_positions, round_to_bin_centres
from fer_lab.types import FloatArray

SURROGATE_SUFFIX = "+surrogate"
"""Follows a screened swarm's name in labels."""

_AGENTS_PER_BATCH_ROW = 10

_MAX_OBSERVATIONS = 40  # the process is fitted to this many of the lowest costs
_PRIOR_MEAN_FRACTION = 0.6  # of the way from the mean cost to the highest
_CENTRE_POINT_COUNT = 3  # the trust region's centre is the mean of this many of the best points
_TRUST_RADIUS = 0.5  # a Gaussian's standard deviation, in widths of the box
_UNIFORM_VARIANCE = 1 / 12
_MIN_SCALE = 1e-12

# The swarm's run on the surrogate.
_SWARM_POPULATION = 30
_SWARM_BUDGET = 270
_INCUMBENT_COUNT = 10  # agents that start at the best evaluated positions; the rest are random

_CostFunction = Callable[[FloatArray], FloatArray]


class _History:
    """The positions yielded so far.

    Attributes:
        positions: The best evaluated positions, best first, of shape (n, d).
        costs: Their costs, of shape (n,).
        pending: The positions whose costs are outstanding, oldest first, of shape (p, d).
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._keys: set[bytes] = set()
        self.positions = self.pending = np.empty((0, len(problem.lower)))
        self.costs = np.empty(0)

    def encode_positions(self, positions: FloatArray) -> FloatArray:
        """Return unit-cube points, which are equal for positions that differ only within a bin."""
        points = normalize_positions(positions, self._problem)
        return round_to_bin_centres(points, self._problem.categories)

    def __contains__(self, position: FloatArray) -> bool:
        return self.encode_positions(position[None]).tobytes() in self._keys

    def add_pending(self, position: FloatArray) -> None:
        self._keys.add(self.encode_positions(position[None]).tobytes())
        self.pending = np.vstack([self.pending, position])

    def record_costs(self, costs: FloatArray) -> None:
        """Record the `costs` of the oldest pending positions."""
        positions = np.vstack([self.positions, self.pending[: len(costs)]])
        self.pending = self.pending[len(costs) :]
        costs = np.append(self.costs, costs)
        best_indices = np.argsort(costs, kind="stable")[:_MAX_OBSERVATIONS]
        self.positions, self.costs = positions[best_indices], costs[best_indices]


def _fit_surrogate(history: _History, rng: np.random.Generator) -> _CostFunction:
    """Return the function that the swarm minimizes: from positions to negative acquisition values.

    With few observations in several dimensions, plain expected improvement is highest in the
    corners of the box. A pessimistic prior mean and a soft trust region prevent that.
    """
    x = history.encode_positions(history.positions)
    pending = history.encode_positions(history.pending)
    costs = history.costs
    if len(x) == 0:  # the population is smaller than the number of pending candidates
        x, pending, costs = pending, x, np.zeros(len(pending))
    y = standardize_costs(costs)
    prior_mean = _PRIOR_MEAN_FRACTION * y.max()
    centre = x[:_CENTRE_POINT_COUNT].mean(axis=0)
    scale = 1.0
    if len(x) == _MAX_OBSERVATIONS:  # the model's resolution follows the convergence of `x`
        scale = max(math.sqrt(x.var(axis=0).mean() / _UNIFORM_VARIANCE), _MIN_SCALE)
    compute_improvement = AugmentedExpectedImprovement(
        (x - centre) / scale, y - prior_mean, (pending - centre) / scale, rng
    )

    def compute_costs(positions: FloatArray) -> FloatArray:
        offsets = (history.encode_positions(positions) - centre) / scale
        trust = np.exp(-np.square(offsets / _TRUST_RADIUS).sum(axis=1) / 2)
        return np.asarray(-trust * compute_improvement(offsets))

    return compute_costs


@dataclass(frozen=True)
class SurrogateScreening(Optimizer):
    """Evaluates the initial population, and then the proposals that a surrogate selects.

    Attributes:
        optimizer: The swarm: an `Optimizer`, or any object with `propose`.
        ahead: The number of batches that may be pending while the next is selected. A batch has
            one candidate for every ten agents.
    """

    optimizer: Optimizer
    ahead: int = 2
    moves_the_population: ClassVar[bool] = False

    def __post_init__(self) -> None:
        optimizer = unwrap_plug_in(self.optimizer)
        if isinstance(optimizer, Bayes | Tpe | SurrogateScreening):
            raise ConfigError(
                f"surrogate=true requires a swarm, such as optimizer=pso. The optimizer "
                f"{type(optimizer).__name__} already has a surrogate model."
            )
        if self.ahead < 0:
            raise ConfigError(f"ahead={self.ahead} must be at least 0.")

    def count_concurrent_trials(self, population: int) -> int:
        return (self.ahead + 1) * math.ceil(population / _AGENTS_PER_BATCH_ROW)

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        batch_size = math.ceil(len(problem.start) / _AGENTS_PER_BATCH_ROW)
        history = _History(problem)
        # A dry run raises a plug-in's errors before the initial population is evaluated.
        self._run_swarm(problem, lambda x: np.zeros(len(x)), history.positions, seed=0)
        initial_positions = iter(problem.start)
        while True:
            for _ in range(batch_size):
                position = next(initial_positions, None)
                if position is None:
                    position = self._select_position(problem, history, rng)
                history.add_pending(position)
            history.record_costs((yield history.pending[-batch_size:].copy()))

    def _select_position(
        self, problem: Problem, history: _History, rng: np.random.Generator
    ) -> FloatArray:
        """Run the swarm on the surrogate, and return its best new proposal, of shape (d,)."""
        compute_costs = _fit_surrogate(history, rng)
        incumbents = history.positions[:_INCUMBENT_COUNT]
        ranked = self._run_swarm(problem, compute_costs, incumbents, seed=int(rng.integers(2**63)))
        return np.asarray(next((row for row in ranked if row not in history), ranked[0]))

    def _run_swarm(
        self, problem: Problem, compute_costs: _CostFunction, incumbents: FloatArray, seed: int
    ) -> FloatArray:
        """Return the swarm's proposals after its initial population, by ascending cost."""
        batches = run_optimizer(
            self.optimizer,
            compute_costs,
            problem.lower,
            problem.upper,
            _SWARM_BUDGET,
            _SWARM_POPULATION,
            seed,
            problem.categories,
            initial_positions=incumbents,
        )
        positions, costs = (
            np.concatenate(arrays)[_SWARM_POPULATION:] for arrays in zip(*batches, strict=True)
        )
        return np.asarray(positions[np.argsort(costs, kind="stable")])
