"""Runs one optimizer on one test function over several seeds, and samples its curves."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fer_lab.function_benchmark.curves import Curves
from fer_lab.function_benchmark.functions import FUNCTIONS, Formula
from fer_lab.optimizers.base import Optimizer, compute_generation
from fer_lab.optimizers.driver import run_optimizer
from fer_lab.types import FloatArray

_BBOB_HALF_WIDTH = 5.0
_BBOB_INSTANCE_COUNT = 100_000
_CHECKPOINT_INTERVAL_COUNT = 100


@dataclass(frozen=True)
class Unit:
    """One worker task: an optimizer on a function, over all seeds.

    Attributes:
        function: A key of `FUNCTIONS`, or "f1" to "f24" in the suite "bbob".
        budget: The number of evaluations for each seed.
    """

    suite: str
    function: str
    optimizer: Optimizer
    dimensions: int
    population: int
    budget: int
    seeds: range

    @property
    def half_width(self) -> float:
        return _BBOB_HALF_WIDTH if self.suite == "bbob" else FUNCTIONS[self.function].half_width

    def make_error_function(self, seed: int) -> Formula:
        """Return the function minus its minimum. Under one seed, all optimizers get the same."""
        function_number = int(self.function[1:])
        if self.suite != "bbob":
            rng = np.random.default_rng([seed, function_number])
            is_moved = self.suite == "moved"
            return FUNCTIONS[self.function].make_error_function(self.dimensions, rng, is_moved)
        import ioh

        instance = seed % _BBOB_INSTANCE_COUNT + 1
        problem = ioh.get_problem(function_number, instance=instance, dimension=self.dimensions)
        return lambda x: np.array(problem(x.tolist())) - problem.optimum.y


def _run_seed(unit: Unit, seed: int, generations: list[int]) -> tuple[FloatArray, list[float]]:
    """Return the lowest error after each evaluation, and the diversity of each of `generations`.

    Diversity is the candidates' standard deviation, in half-widths, averaged over the axes.
    """
    half_width = unit.half_width
    upper = np.full(unit.dimensions, half_width)
    error_function = unit.make_error_function(seed)
    batches = run_optimizer(
        unit.optimizer, error_function, -upper, upper, unit.budget, unit.population, seed
    )
    sampled_generations = set(generations)
    positions_by_generation: dict[int, list[FloatArray]] = defaultdict(list)
    batch_errors = []
    evaluation_count = 0
    for positions, errors in batches:
        first = compute_generation(evaluation_count, unit.population, unit.optimizer)
        evaluation_count += len(errors)
        last = compute_generation(evaluation_count - 1, unit.population, unit.optimizer)
        for generation in sampled_generations.intersection(range(first, last + 1)):
            positions_by_generation[generation].append(positions / half_width)
        batch_errors.append(errors)
    diversities = [
        float(np.concatenate(positions_by_generation[generation]).std(axis=0).mean())
        for generation in generations
    ]
    return np.minimum.accumulate(np.concatenate(batch_errors)), diversities


def run_unit(unit: Unit) -> Curves:
    """Run every seed of `unit`, and return its curves at evenly spaced generations."""
    last_generation = compute_generation(unit.budget - 1, unit.population, unit.optimizer)
    checkpoints = np.linspace(0, last_generation, _CHECKPOINT_INTERVAL_COUNT + 1)
    generations = np.unique(checkpoints.round().astype(int))
    evaluations = unit.population * (1 + generations * unit.optimizer.evaluations_per_agent)
    evaluations = np.minimum(evaluations, unit.budget)
    error_curves = []
    diversity_curves = []
    for seed in unit.seeds:
        best_errors, diversities = _run_seed(unit, seed, generations.tolist())
        error_curves.append(best_errors[evaluations - 1])
        diversity_curves.append(diversities)
    return {
        "iterations": generations,
        "evaluations": evaluations,
        "error": np.maximum(error_curves, 0),
        "diversity": np.array(diversity_curves),
    }
