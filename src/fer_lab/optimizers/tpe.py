"""Optuna's tree-structured Parzen estimator.

Optuna is only the sampler. Its study stays in memory, and the run's journal stores the trials.
"""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fer_lab.optimizers.base import Optimizer, Problem, Proposals
from fer_lab.types import FloatArray, PositiveInt


def _compute_bin_centres(problem: Problem) -> dict[int, FloatArray]:
    """Return, for each categorical axis, the coordinates that represent its choices."""
    bin_centres = {}
    for axis, bin_count in problem.categories.items():
        low, high = problem.lower[axis], problem.upper[axis]
        bin_centres[axis] = low + (high - low) * (np.arange(bin_count) + 0.5) / bin_count
    return bin_centres


def _make_distributions(problem: Problem, bin_centres: dict[int, FloatArray]) -> dict[str, Any]:
    """Return an Optuna distribution for each axis, named by its index."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    distributions: dict[str, Any] = {}
    for axis, (low, high) in enumerate(zip(problem.lower, problem.upper, strict=True)):
        if axis in bin_centres:
            distributions[str(axis)] = CategoricalDistribution(bin_centres[axis].tolist())
        else:
            distributions[str(axis)] = FloatDistribution(low, high)
    return distributions


def _round_to_bin_centres(positions: FloatArray, bin_centres: dict[int, FloatArray]) -> FloatArray:
    positions = positions.copy()
    for axis, centres in bin_centres.items():
        positions[:, axis] = centres[np.abs(positions[:, [axis]] - centres).argmin(axis=1)]
    return positions


@dataclass(frozen=True)
class Tpe(Optimizer):
    """Evaluates the initial population, and then samples from Optuna's `TPESampler`.

    Attributes:
        batch: The number of candidates proposed at a time.
        multivariate: Model the axes jointly.
        candidates: The number of samples from which each proposal is selected.
    """

    batch: PositiveInt = 2
    multivariate: bool = True
    candidates: PositiveInt = 24
    moves_the_population: ClassVar[bool] = False

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        import optuna

        study = self._create_study(len(problem.start), seed=int(rng.integers(2**32)))
        bin_centres = _compute_bin_centres(problem)
        distributions = _make_distributions(problem, bin_centres)
        initial_positions = _round_to_bin_centres(problem.start, bin_centres)
        costs = yield problem.start
        for position, cost in zip(initial_positions.tolist(), costs, strict=True):
            params = dict(zip(distributions, position, strict=True))
            study.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=cost)
            )
        while True:
            trials = [study.ask(distributions) for _ in range(self.batch)]
            positions = [[trial.params[name] for name in distributions] for trial in trials]
            costs = yield np.array(positions)
            for trial, cost in zip(trials, costs, strict=True):
                study.tell(trial, cost)

    def _create_study(self, startup_trial_count: int, seed: int) -> Any:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Some Optuna releases warn that these options are experimental.
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=startup_trial_count,
                n_ei_candidates=self.candidates,
                multivariate=self.multivariate,
                constant_liar=self.batch > 1,
                seed=seed,
            )
        return optuna.create_study(sampler=sampler)
