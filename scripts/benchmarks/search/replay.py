"""Replays every contestant on the recordings over many seeds, and summarizes the results."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.search import simulation, summary
from benchmarks.search.deployment import History, compute_history, sample_history
from benchmarks.search.optuna_study import PRUNER_NAMES
from benchmarks.search.recording import Recording
from benchmarks.search.summary import Curves
from benchmarks.search.table import ReplayObjective, TrialTable
from benchmarks.search.tasks import HELD_OUT_TASKS, read_task_settings
from benchmarks.search.timings import Timings
from fer_lab.execution import LocalExecutor, Workers
from fer_lab.optimizers import METHODS
from fer_lab.optimizers.surrogate import SurrogateScreening
from fer_lab.optimizers.tpe import Tpe
from fer_lab.pipeline.config import Settings
from fer_lab.search.settings import SearchSettings
from fer_lab.search.trial import select_best_trial
from fer_lab.types import FloatArray

SWARM_NAMES = ("woa", "iwoa", "ngo", "pso", "gwo", "ssa")
SWARM_BUDGET = 30

_OURS, _OURS_SINGLE = "fer_lab", "fer_lab without its ensemble"
_OPTUNA, _OPTUNA_ENSEMBLE, _MEALPY = "Optuna", "Optuna with our ensemble", "mealpy's WOA"
_COMPARISONS = {
    "optuna": (_OURS, _OPTUNA),
    "mealpy": (_OURS, _MEALPY),
    "without_ensemble": (_OURS_SINGLE, _OPTUNA),
    "peer_with_ensemble": (_OURS, _OPTUNA_ENSEMBLE),
}


@dataclass(frozen=True, eq=False)
class ReplayTask:
    table: TrialTable
    timings: Timings
    settings: Settings
    horizon: int

    @classmethod
    def read(cls, task_name: str, directory: Path, horizon: int, with_test: bool) -> "ReplayTask":
        settings = read_task_settings(task_name, timeout=horizon)
        table = TrialTable(Recording.read(task_name, directory, with_test), settings.space)
        return cls(table, Timings.read(task_name, directory), settings, horizon)

    def replay_fer_lab(self, seed: int) -> dict[str, History]:
        objective = ReplayObjective(self.table, seed)
        search = self.settings.search
        finished, baselines = simulation.simulate_fer_lab(objective, self.timings, self.settings)
        return {
            name: compute_history(finished, selection, objective, baselines, self.timings.command)
            for name, selection in (
                (_OURS, search),
                (_OURS_SINGLE, replace(search, ensemble_size=1)),
            )
        }

    def replay_peers(self, seed: int) -> dict[str, History]:
        """A peer deploys its best trial as it is."""
        with_ensemble = replace(self.settings.search, keep_defaults=False)
        best_trial = replace(with_ensemble, ensemble_size=1)
        objective = ReplayObjective(self.table, seed)
        finished = simulation.simulate_mealpy(objective, self.timings, self.horizon)
        histories = {_MEALPY: compute_history(finished, best_trial, objective)}
        for pruner in PRUNER_NAMES:
            objective = ReplayObjective(self.table, seed)
            finished = simulation.simulate_optuna(objective, self.timings, pruner, self.horizon)
            for name, selection in ((_OPTUNA, best_trial), (_OPTUNA_ENSEMBLE, with_ensemble)):
                histories[f"{name}, {pruner}"] = compute_history(finished, selection, objective)
        return histories

    def replay_seed(self, seed: int) -> dict[str, FloatArray]:
        histories = self.replay_fer_lab(seed) | self.replay_peers(seed)
        return {name: sample_history(steps, self.horizon) for name, steps in histories.items()}

    def replay_swarms(self, seed: int) -> dict[str, FloatArray]:
        """Return each optimizer's best validation accuracy, and that trial's test accuracy.

        All start from the defaults and the same random points.
        """
        population = self.settings.search.population
        settings = SearchSettings(SWARM_BUDGET, population, initial_points=({},))
        swarms = {name: SurrogateScreening(METHODS[name]()) for name in SWARM_NAMES}
        results = {}
        for name, optimizer in {"tpe": Tpe(), **swarms}.items():
            objective = ReplayObjective(self.table, seed, with_replacement=True)
            best = select_best_trial(simulation.evaluate_optimizer(objective, optimizer, settings))
            is_correct = objective.predict_test(best).argmax(axis=1) == objective.test_labels
            results[name] = np.array([best.score, is_correct.mean()])
        return results


def _stack_seeds(workers: Workers, task: ReplayTask, method: Any, seeds: range) -> Curves:
    shared = workers.share(task)
    results = list(workers.map(lambda seed: method(shared.get(), seed), seeds))
    return {name: np.array([result[name] for result in results]) for name in results[0]}


def _select_pruners(curves: Curves) -> tuple[Curves, str]:
    """Give Optuna, with and without an ensemble, the pruner with the best final test accuracy."""

    def find_best_pruner(name: str) -> str:
        return max(PRUNER_NAMES, key=lambda pruner: curves[f"{name}, {pruner}"][:, -1].mean())

    selected = {name: curves[name] for name in (_OURS, _OURS_SINGLE)}
    for name in (_OPTUNA, _OPTUNA_ENSEMBLE):
        selected[name] = curves[f"{name}, {find_best_pruner(name)}"]
    return selected | {_MEALPY: curves[_MEALPY]}, find_best_pruner(_OPTUNA)


def _add_task_means(by_task: Mapping[str, Curves]) -> dict[str, Curves]:
    """Add each seed's mean over the held-out tasks, and over all tasks."""
    task_groups = {
        "held out": [name for name in by_task if name in HELD_OUT_TASKS],
        "all": list(by_task),
    }
    means: dict[str, Curves] = {
        title: {
            contestant: np.mean([by_task[name][contestant] for name in names], axis=0)
            for contestant in by_task[names[0]]
        }
        for title, names in task_groups.items()
        if names
    }
    return dict(by_task) | means


def _summarize_curves(curves: Mapping[str, Curves]) -> dict[str, Any]:
    comparisons = {}
    for key, (ours, peer) in _COMPARISONS.items():
        comparisons[key] = {
            name: summary.compare_curves(task_curves[ours], task_curves[peer])
            for name, task_curves in _add_task_means(curves).items()
        }
        summary.print_comparisons(f"{ours} against {peer}", comparisons[key])
    return comparisons


def _summarize_swarms(results: Mapping[str, Curves]) -> dict[str, Any]:
    gains: dict[str, Any] = {}
    with_means = _add_task_means(results)
    for column, split in enumerate(("validation", "test")):
        gains[split] = {
            swarm: {
                name: summary.estimate_points((scores[swarm] - scores["tpe"])[:, column])
                for name, scores in with_means.items()
            }
            for swarm in SWARM_NAMES
        }
        rows = [
            [f"{swarm} with the surrogate", *map(summary.format_interval, by_task.values())]
            for swarm, by_task in gains[split].items()
        ]
        summary.print_table([f"Points of {split} accuracy over TPE", *with_means], rows)
    return gains


def replay_tasks(
    tasks: Mapping[str, ReplayTask],
    seed_counts: Sequence[int],
    output_directory: Path,
    worker_count: int | None,
) -> dict[str, Any]:
    """`seed_counts` holds the number of seeds against the clock, and that of the swarms."""
    if not simulation.has_mealpy():
        print("mealpy is not installed, so fer_lab's own WOA stands in for it.")
    race_seeds, swarm_seeds = map(range, seed_counts)
    curves, pruners, swarm_results = {}, {}, {}
    with closing(LocalExecutor().start(worker_count)) as workers:
        for name, task in tasks.items():
            replay = partial(_stack_seeds, workers, task)
            curves[name], pruners[name] = _select_pruners(
                replay(ReplayTask.replay_seed, race_seeds)
            )
            print(f"Replayed {name}. Optuna is best with: {pruners[name]}.", flush=True)
            if swarm_seeds:
                swarm_results[name] = replay(ReplayTask.replay_swarms, swarm_seeds)
    panels = {
        f"{name}{' (held out)' * (name in HELD_OUT_TASKS)}; Optuna: {pruners[name]}": task_curves
        for name, task_curves in curves.items()
    }
    summary.plot_curves(panels, output_directory / "replay", f"{len(race_seeds)} replayed seeds")
    result = {"pruners": pruners, "has_mealpy": simulation.has_mealpy()} | _summarize_curves(curves)
    return result | ({"swarms": _summarize_swarms(swarm_results)} if swarm_results else {})
